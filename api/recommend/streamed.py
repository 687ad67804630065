"""An ALS solver for more ratings than fit in memory: it loads and solves one block of rows at a time."""

from collections.abc import Iterator

import numpy as np

from coresift.data.partitions.streaming import MAX_RUN_EDGES, load_rows, prefetched
from coresift.kernels import als
from coresift.kernels.als import Factors, Gram, NormalEquations, Solver
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.sparse import CSR
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.types import F64Array, U32Array

ENTRY_BYTES = 48  # for each entry of a block: three blocks are alive at once, one of them with its solver's scratch


class StreamedSolver:
    """An `als.Solver` that stays within `free_bytes`. A row's result does not depend on its block.

    If all the rows fit, they are loaded once and kept. If there is a `column_map`, the column c of `rows` stands for
    row ``column_map[c]`` of the other side's factors.
    """

    def __init__(
        self, hardware: Hardware, rows: CSR, equations: NormalEquations, column_map: U32Array | None, free_bytes: int
    ) -> None:
        self._hardware = hardware
        self._rows = rows
        self._equations = equations
        self._column_map = column_map
        max_entries = free_bytes // ENTRY_BYTES
        self._whole = self._new_solver(self._load(0, rows.n)) if len(rows.values) <= max_entries else None
        self._blocks = cut_blocks(rows.counts, min(max_entries, 2 * MAX_RUN_EDGES))

    def _load(self, first: int, last: int) -> CSR:
        rows = load_rows(self._rows.run(first, last))
        return rows if self._column_map is None else rows._replace(columns=self._column_map[rows.columns])

    def _new_solver(self, rows: CSR) -> Solver:
        return als.get_backend(self._hardware).solver(self._hardware, rows, self._equations)

    def _block_solvers(self) -> Iterator[tuple[slice, Solver]]:
        """Yield each block's range of rows and its solver, while another thread loads the next block."""
        for block, rows in zip(self._blocks, prefetched(self._load(*block) for block in self._blocks), strict=True):
            yield slice(*block), self._new_solver(rows)

    def solve(self, gram: Gram, other: Factors, start: Factors, thread_pool: ThreadPool) -> Factors:
        if self._whole:
            return self._whole.solve(gram, other, start, thread_pool)
        hardware = self._hardware
        out = hardware.allocate((self._rows.n, self._equations.width), np.float32)
        for block, solver in self._block_solvers():
            hardware.put(out, block, solver.solve(gram, other, hardware.take(start, block), thread_pool))
            thread_pool.tick(0)
        return out

    def losses(self, own: Factors, other: Factors | None, thread_pool: ThreadPool) -> F64Array:
        if self._whole:
            return self._whole.losses(own, other, thread_pool)
        take = self._hardware.take
        return np.concatenate(
            [solver.losses(take(own, block), other, thread_pool) for block, solver in self._block_solvers()]
        )
