"""Sends one side's new factors to the ranks that mirror them, from device to device.

A rank solves its rows in a few *runs*, so that one run's factors travel while the next is solved. A *route* lists the
rows of one run that one rank mirrors. Rows travel without their padding.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from coresift.data.partitions.rows import by_interval
from coresift.dispatch.communicator import Communicator
from coresift.kernels.als import Factors, NormalEquations
from coresift.kernels.types import I64Array


class Routes:
    """Where a rank's rows of one side go, and how its mirrors of that side arrive. All ranks make theirs together.

    `mirror` has the rows of that side that this rank needs, ascending. `part_bounds` says which rank owns them, and
    `run_bounds` cuts this rank's own rows.
    """

    def __init__(
        self,
        comm: Communicator,
        mirror: I64Array,
        part_bounds: I64Array,
        run_bounds: I64Array,
        equations: NormalEquations,
    ) -> None:
        self._hardware = comm.hardware
        self._columns, self._width = equations.columns, equations.width
        self._run_bounds = run_bounds
        self._wanted = comm.all_to_all(by_interval(mirror, part_bounds))
        self.n_mirrors = len(mirror)
        self.n_sent = sum(len(rows) for rank, rows in enumerate(self._wanted) if rank != comm.rank)

    @functools.cached_property
    def _on_device(self) -> list[list[Any]]:
        """For each run, its route to each rank, or None where that is the whole run."""
        by_run = zip(*(by_interval(rows, self._run_bounds) for rows in self._wanted), strict=True)
        return [
            [None if len(route) == length else self._hardware.upload(route) for route in routes]
            for length, routes in zip(np.diff(self._run_bounds), by_run, strict=True)
        ]

    @functools.cached_property
    def _padding(self) -> Any:
        return self._hardware.upload(np.zeros((1, self._width - self._columns), np.float32))

    def messages(self, run: int, factors: Factors) -> list[Any]:
        """Return what each rank mirrors of a run's `factors`. These are copies, so the factors may change later."""
        hardware, routes = self._hardware, self._on_device[run]
        rows = factors[:, : self._columns]
        whole = hardware.call(np.copy, rows) if any(route is None for route in routes) else None
        return [whole if route is None else hardware.take(rows, route) for route in routes]

    def mirrors(self, arrived: Sequence[Sequence[Any]]) -> Factors:
        """Join what came from each rank in each run, as the solvers take it."""
        hardware = self._hardware
        out = hardware.allocate((self.n_mirrors, self._width), np.float32)
        hardware.put(out[:, self._columns :], slice(None), self._padding)
        begin = 0
        for rows in itertools.chain.from_iterable(zip(*arrived, strict=True)):
            end = begin + rows.shape[0]
            hardware.put(out[:, : self._columns], slice(begin, end), rows)
            begin = end
        return out
