"""A graph's edges, each stored once, from which the arcs into any interval can be read.

An *edge* is what the user gave. An *arc* is an edge as an algorithm follows it, from a tail to a head. So an undirected
edge makes two arcs, and a directed one can be followed backwards.
"""

import abc
import itertools
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from coresift.kernels.edges import Arcs
from coresift.kernels.edges.host import arcs
from coresift.kernels.sparse import CSRBlock

Direction = Literal["in", "out", "both"]
"""Which edges of a vertex are the arcs into it. Those of an undirected graph count both ways, but a loop once."""

SORTING_BYTES, SORTING_WEIGHT_BYTES = 16, 24  # for each arc, and for its weight, while arcs are sorted into rows


class Orientation(NamedTuple):
    """One way to make an arc of each edge."""

    reverse: bool
    """Whether the arc leads from the edge's target to its source."""
    keep_loops: bool


class Edges(abc.ABC):
    """The edges among `n` vertices, in memory or on disk. They are read in *runs*: `Arcs` of a bounded size."""

    n: int
    directed: bool
    weighted: bool

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def runs(self, size: int) -> Iterator[Arcs]:
        """Yield the edges as they are stored, in runs of at most `size`. No run is empty."""

    @abc.abstractmethod
    def arcs_into(self, first: int, last: int, direction: Direction, size: int) -> Iterator[Arcs]:
        """Like `runs`, for the arcs into an interval. Repeats keep their order, and reversed ones come after them."""

    @abc.abstractmethod
    def subrange(self, begin: int, end: int) -> "Edges":
        """Return the stored edges from `begin` up to `end`, for use with `runs`."""

    def for_interval(self, first: int, last: int, direction: Direction) -> "Edges":
        """Return the edges that a worker must be sent in order to read the arcs into an interval."""
        return self

    def adjacency(self, first: int, last: int, direction: Direction, size: int) -> CSRBlock:
        """Return a row for each vertex of an interval: the tails of its arcs, ascending. It must not be changed."""
        return arcs.sort_by_head(self.arcs_into(first, last, direction, size), first, last)

    @property
    def nbytes(self) -> int:
        """The bytes that move when the edges are sent to a worker."""
        return 0

    @property
    def sorting_bytes(self) -> int:
        """The memory that `adjacency` takes for each arc."""
        return SORTING_BYTES + SORTING_WEIGHT_BYTES * self.weighted

    def orientations(self, direction: Direction) -> tuple[Orientation, ...]:
        """Return the one or two ways in which each edge makes an arc."""
        if self.directed and direction != "both":
            return (Orientation(reverse=direction == "out", keep_loops=True),)
        return Orientation(reverse=False, keep_loops=True), Orientation(reverse=True, keep_loops=False)


class MemoryEdges(Edges):
    """Edges in memory. The `adjacency` of the whole graph is cached, but not sent to workers."""

    def __init__(self, n: int, edges: Arcs, directed: bool, weighted: bool) -> None:
        self.n = n
        self.directed = directed
        self.weighted = weighted
        self._edges = edges
        self._adjacency: dict[tuple[Orientation, ...], CSRBlock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryEdges, (self.n, self._edges, self.directed, self.weighted)

    def __len__(self) -> int:
        return self._edges.size

    @property
    def nbytes(self) -> int:
        return self._edges.nbytes

    def runs(self, size: int) -> Iterator[Arcs]:
        return (self._edges.run(first, first + size) for first in range(0, len(self), size))

    def arcs_into(self, first: int, last: int, direction: Direction, size: int) -> Iterator[Arcs]:
        for (reverse, keep_loops), run in itertools.product(self.orientations(direction), self.runs(size)):
            if reverse:
                run = run.reversed()
            if last - first < self.n or (not keep_loops and (run.tails == run.heads).any()):
                out = arcs.empty(run.size, self.weighted)
                run = arcs.trim(out, arcs.filter_by_head(run, first, last, keep_loops, out))
            if run.size:
                yield run

    def subrange(self, begin: int, end: int) -> Edges:
        return MemoryEdges(self.n, self._edges.run(begin, end), self.directed, self.weighted)

    def for_interval(self, first: int, last: int, direction: Direction) -> Edges:
        if last - first == self.n:
            return self
        ends = [self._edges.tails if reverse else self._edges.heads for reverse, _ in self.orientations(direction)]
        inside = [(end >= first) & (end < last) for end in ends]
        return MemoryEdges(self.n, arcs.take(self._edges, inside[0] | inside[-1]), self.directed, self.weighted)

    def adjacency(self, first: int, last: int, direction: Direction, size: int) -> CSRBlock:
        if last - first < self.n:
            return super().adjacency(first, last, direction, size)
        key = self.orientations(direction)
        if key not in self._adjacency:
            self._adjacency[key] = super().adjacency(first, last, direction, size)
        return self._adjacency[key]
