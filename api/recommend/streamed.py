"""Solves rows whose entries are on disk, a block at a time. A row's result does not depend on its block."""

from collections.abc import Iterator

import numpy as np

from coresift.data.partitions.streaming import MAX_RUN_EDGES, blocks, loaded, prefetched
from coresift.kernels import als
from coresift.kernels.als import Factors, NormalEquations, Solver
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F64Array, U32Array

ENTRY_BYTES = 48  # of room: three blocks are alive at once, one of them with its solver's scratch


class StreamedSolver:
    """A `Solver`. Given `places`, the column c is row ``places[c]`` of the other side. Rows that fit are kept."""

    def __init__(
        self, hardware: Hardware, rows: CSR, system: NormalEquations, places: U32Array | None, room: int
    ) -> None:
        self._hardware, self._rows, self._system, self._indices = hardware, rows, system, places
        most = room // ENTRY_BYTES
        self._held = self._solver(self._loaded(0, rows.n)) if len(rows.values) <= most else None
        self._blocks = blocks(rows.counts, min(most, 2 * MAX_RUN_EDGES))

    def _loaded(self, first: int, last: int) -> CSR:
        rows = loaded(self._rows.run(first, last))
        return rows if self._indices is None else rows._replace(columns=self._indices[rows.columns])

    def _solver(self, rows: CSR) -> Solver:
        return als.get_backend(self._hardware).solver(self._hardware, rows, self._system)

    def _solvers(self) -> Iterator[tuple[slice, Solver]]:
        for block, rows in zip(self._blocks, prefetched(self._loaded(*block) for block in self._blocks), strict=True):
            yield slice(*block), self._solver(rows)

    def solve(self, gram: F64Array, other: Factors, start: Factors, thread_pool: ThreadPool) -> Factors:
        if self._held:
            return self._held.solve(gram, other, start, thread_pool)
        hardware = self._hardware
        out = hardware.allocate((self._rows.n, self._system.width), np.float32)
        for some, solver in self._solvers():
            hardware.put(out, some, solver.solve(gram, other, hardware.take(start, some), thread_pool))
            thread_pool.tick(0)
        return out

    def losses(self, own: Factors, other: Factors | None, thread_pool: ThreadPool) -> F64Array:
        if self._held:
            return self._held.losses(own, other, thread_pool)
        return np.concatenate(
            [solver.losses(self._hardware.take(own, some), other, thread_pool) for some, solver in self._solvers()]
        )
