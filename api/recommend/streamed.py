"""Solves rows whose entries are on disk, a block at a time. A row's result does not depend on its block."""

from collections.abc import Iterator

import numpy as np

from coresift.kernels import als
from coresift.kernels.als import Factors, Places, Rows, Solver, System
from coresift.kernels.distance import Reals
from coresift.kernels.hardware import Crew, Hardware
from coresift.partitioned.streaming import MOST_EDGES, ahead, blocks, loaded

ENTRY_BYTES = 48  # of room: three blocks are alive at once, one of them with its solver's scratch


class StreamedSolver:
    """A `Solver`. Given `places`, the column c is row ``places[c]`` of the other side. Rows that fit are kept."""

    def __init__(self, hardware: Hardware, rows: Rows, system: System, places: Places | None, room: int) -> None:
        self._hardware, self._rows, self._system, self._places = hardware, rows, system, places
        most = room // ENTRY_BYTES
        self._held = self._solver(self._loaded(0, rows.n)) if len(rows.values) <= most else None
        self._blocks = blocks(rows.counts, min(most, 2 * MOST_EDGES))

    def _loaded(self, first: int, last: int) -> Rows:
        rows = loaded(self._rows.run(first, last))
        return rows if self._places is None else rows._replace(columns=self._places[rows.columns])

    def _solver(self, rows: Rows) -> Solver:
        return als.twin_of(self._hardware).solver(self._hardware, rows, self._system)

    def _solvers(self) -> Iterator[tuple[slice, Solver]]:
        for block, rows in zip(self._blocks, ahead(self._loaded(*block) for block in self._blocks), strict=True):
            yield slice(*block), self._solver(rows)

    def solve(self, gram: Reals, other: Factors, start: Factors, crew: Crew) -> Factors:
        if self._held:
            return self._held.solve(gram, other, start, crew)
        hardware = self._hardware
        out = hardware.allocate((self._rows.n, self._system.width), np.float32)
        for some, solver in self._solvers():
            hardware.put(out, some, solver.solve(gram, other, hardware.take(start, some), crew))
            crew.tick(0)
        return out

    def losses(self, own: Factors, other: Factors | None, crew: Crew) -> Reals:
        if self._held:
            return self._held.losses(own, other, crew)
        return np.concatenate(
            [solver.losses(self._hardware.take(own, some), other, crew) for some, solver in self._solvers()]
        )
