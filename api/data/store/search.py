"""Queries about single vertices. Each is one kernel call, on arrays that are kept from query to query."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.store.stack import Stack
from coresift.kernels.store import BOTH, IN, OUT, queries
from coresift.kernels.types import I64Array

DIRECTIONS = {"out": OUT, "in": IN, "both": BOTH}
SPARE = 1.25  # arrays grow by at least this factor


class TwoHop(NamedTuple):
    """The friends of a vertex's friends, those with most paths first."""

    labels: NDArray[Any]
    counts: I64Array
    """How many friends lead to each."""


class Searcher:
    """Searches one stack after another, for one thread at a time. Pages that no query touches take no memory."""

    def __init__(self) -> None:
        self.table = self.work = np.empty((0, 0), np.int64)
        self.out = np.empty(0, np.int64)
        self._marks = np.zeros((4, 0), np.uint32)
        self._state = np.zeros((2, 3), np.int64)

    def use(self, stack: Stack) -> None:
        """Prepare for a stack, which the caller keeps alive."""
        longest = sum(run.longest for run in stack.runs) + 1
        if longest > self.work.shape[1]:
            self.work = np.empty((queries.WORK_ROWS, int(SPARE * longest)), np.int64)
        if stack.n >= len(self.out):
            size = int(SPARE * stack.n) + 1
            self._marks, self.out = np.zeros((4, size), np.uint32), np.empty(size, np.int64)
        self.table = stack.table

    def two_hop(self, vertex: int, direction: int, edge_type: int, keep_friends: bool) -> tuple[I64Array, I64Array]:
        """Return vertices and their counts."""
        size = queries.two_hop(self.table, self.work, direction, vertex, edge_type, keep_friends, self._marks, self.out)
        ranked = self.out[:size]
        ranked.sort()
        counts = np.empty(size, np.int64)
        queries.split_ranked(ranked, counts)
        return ranked, counts

    def shortest_path(self, source: int, target: int, direction: int, edge_type: int) -> I64Array:
        """Return the vertices of a path between two different ones, or none."""
        size = queries.UNFINISHED
        try:
            while size == queries.UNFINISHED:
                size = queries.shortest_path(
                    self.table, self.work, direction, source, target, edge_type, self._marks, self._state, self.out
                )
        except BaseException:
            self._marks[:] = self._state[:] = 0
            raise
        return self.out[:size]
