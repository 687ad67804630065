"""The edges that a program works on, and their working copy in memory."""

import abc
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.edges import Edges
from coresift.data.partitions.streaming import run_length
from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.edges.host import arcs
from coresift.kernels.sparse import CSR
from coresift.kernels.sweep import Flags, Subgraph

HELD_EDGE_BYTES = 48  # at the peak of sorting both ends of an edge into rows
VALUE_COPIES = 2  # of an edge's value or weight: the working copy's, and the one that it is made of or compared with
MAX_SLOTS = 2**32 - 1


def row_bytes(values: NDArray[Any] | None) -> int:
    """Return the size of one vertex's or edge's value."""
    return 0 if values is None else values.itemsize * math.prod(values.shape[1:])


class EdgeTable(NamedTuple):
    """Edges with their values, in the stored order. An edge's *id* is its index in that order."""

    edges: Edges
    values: NDArray[Any] | None
    """In memory, mapped or broadcast. It is never written."""

    @property
    def value_bytes(self) -> int:
        """The memory that an edge's value and weight take in a working copy."""
        return VALUE_COPIES * (row_bytes(self.values) + 8 * self.edges.weighted)

    def fits(self, size: int, free_bytes: int) -> bool:
        """Return whether a working copy of so many such edges can be made in memory."""
        return size <= MAX_SLOTS and size * (HELD_EDGE_BYTES + self.value_bytes) <= free_bytes

    def numbered_runs(self, size: int) -> Iterator[tuple[slice, Arcs]]:
        """Yield the runs of edges, each after its ids."""
        first = 0
        for run in self.edges.runs(size):
            yield slice(first, first + run.size), run
            first += run.size


def index_rows(into: list[Arcs], out_of: list[Arcs], first: int, last: int, directed: bool) -> CSR:
    """Return the rows of a `Subgraph`, given its edges in and out, with their slots in place of weights.

    The lists are emptied, so that the sort can free each run as soon as it is through with it.
    """

    def runs() -> Iterator[Arcs]:
        while into:
            run = into.pop(0)
            yield run._replace(heads=2 * run.heads)
        while out_of:
            run = out_of.pop(0)
            yield Arcs(run.heads, 2 * run.tails + directed, run.weights)

    rows = arcs.sort_by_head(runs(), 2 * first, 2 * last).rows
    return rows._replace(values=rows.values.astype(np.uint32, copy=False))  # without edges, they have no type


def with_slots(tails: NDArray[Any], heads: NDArray[Any], first_slot: int) -> Arcs:
    """Return edges that have consecutive slots, for `index_rows`."""
    slots: Any = np.arange(first_slot, first_slot + len(tails), dtype=np.uint32)
    return Arcs(tails, heads, slots)


class WorkingCopy(abc.ABC):
    """Edges whose values can be written, one interval of vertices at a time."""

    bounds: list[int]
    """Of the intervals."""
    removed: Flags | None = None
    """Whether each id is removed, once any is."""

    @abc.abstractmethod
    def update(self, interval: int, run: Callable[[Subgraph], bool]) -> None:
        """Call `run` on an interval's edges, and keep what it writes. It returns whether it has removed any."""

    @abc.abstractmethod
    def values(self) -> NDArray[Any] | None:
        """Return the value of each id. The next `update` may change them."""

    def close(self) -> None:  # noqa: B027
        """Delete any files."""


class HeldCopy(WorkingCopy):
    """All edges in memory, as one interval. An edge's slot is its id."""

    def __init__(self, table: EdgeTable, directed: bool, free_bytes: int) -> None:
        edges, size = table.edges, run_length(free_bytes)
        weights = np.empty(len(edges)) if edges.weighted else NO_WEIGHTS
        runs = []
        for ids, run in table.numbered_runs(size):
            weights[ids] = run.weights
            runs.append(with_slots(run.tails, run.heads, ids.start))
        rows = index_rows(runs, runs.copy(), 0, edges.n, directed)
        values = None if table.values is None else np.array(table.values, order="C")
        self.bounds = [0, edges.n]
        self._subgraph = Subgraph(
            0, *rows, weights, values, np.zeros(len(edges), np.bool_), np.zeros(edges.n, np.uint32)
        )

    def update(self, interval: int, run: Callable[[Subgraph], bool]) -> None:
        if run(self._subgraph):
            self.removed = self._subgraph.removed

    def values(self) -> NDArray[Any] | None:
        return self._subgraph.values
