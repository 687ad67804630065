"""A graph's edges, each stored once, from which the arcs into any interval can be read.

An *edge* is what the user gave. An *arc* is an edge as an algorithm follows it, from a tail to a head. So an undirected
edge makes two arcs, and a directed one can be followed backwards.
"""

import abc
import functools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.edges import Arcs
from coresift.kernels.edges.host import arcs
from coresift.kernels.edges.host.arcs import Degrees
from coresift.kernels.sparse import CSRBlock
from coresift.kernels.types import I64Array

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

    def chosen_arcs_into(
        self, chosen: NDArray[np.bool_] | None, first: int, last: int, direction: Direction, size: int
    ) -> Iterator[Arcs]:
        """As `arcs_into`, of the edges that a mask has `chosen`, or of all. This way reads every edge."""
        for reverse, keep_loops in self.orientations(direction):
            end = 0
            for run in self.runs(size):
                begin, end = end, end + run.size
                run = run if chosen is None else arcs.take(run, chosen[begin:end])
                run = run.reversed() if reverse else run
                if last - first < self.n or (not keep_loops and (run.tails == run.heads).any()):
                    out = arcs.empty(run.size, self.weighted)
                    run = arcs.trim(out, arcs.filter_by_head(run, first, last, keep_loops, out))
                if run.size:
                    yield run

    def split(self, bounds: I64Array, direction: Direction) -> "Sequence[Edges]":
        """Return, for each interval between `bounds`, the edges that a worker needs in order to read its arcs."""
        return [self] * (len(bounds) - 1)

    def arc_counts(self, degrees: Degrees, direction: Direction) -> I64Array:
        """Return a bound on the number of arcs into each vertex. It is too high only where a loop counts twice."""
        sides = [degrees.out if reverse else degrees.into for reverse, _ in self.orientations(direction)]
        return sides[0] if len(sides) == 1 else np.add(*sides)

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

    @property
    def stored(self) -> Arcs:
        """All the edges, as one run."""
        return self._edges

    def runs(self, size: int) -> Iterator[Arcs]:
        return (self._edges.run(first, first + size) for first in range(0, len(self), size))

    def arcs_into(self, first: int, last: int, direction: Direction, size: int) -> Iterator[Arcs]:
        return self.chosen_arcs_into(None, first, last, direction, size)

    def with_edges(self, edges: Arcs) -> "MemoryEdges":
        """Return other edges of the same graph."""
        return MemoryEdges(self.n, edges, self.directed, self.weighted)

    def subrange(self, begin: int, end: int) -> "MemoryEdges":
        return self.with_edges(self._edges.run(begin, end))

    def split(self, bounds: I64Array, direction: Direction) -> "list[MemoryEdges]":
        if len(bounds) == 2:
            return [self]
        (reverse, _), *others = self.orientations(direction)
        pieces = arcs.split(self._edges.reversed() if reverse else self._edges, bounds, by_tail=bool(others))
        return [self.with_edges(piece.reversed() if reverse else piece) for piece in pieces]

    @staticmethod
    def joined(pieces: "Sequence[MemoryEdges]") -> "MemoryEdges":
        """Return the edges of one piece after the other. A lone piece is not copied."""
        if len(pieces) == 1:
            return pieces[0]
        columns = zip(*(piece._edges for piece in pieces), strict=True)
        return pieces[0].with_edges(Arcs._make(map(np.concatenate, columns)))

    def count_degrees(self) -> Degrees:
        degrees = arcs.zero_degrees(self.n)
        arcs.add_degrees(self._edges, self.directed, degrees)
        return degrees

    @functools.cached_property
    def degrees(self) -> Degrees:
        """`count_degrees`, kept for later calls."""
        return self.count_degrees()

    @functools.cached_property
    def weight_range(self) -> tuple[float, float]:
        """The least and the greatest weight, leaving out 0 and counting 1 in."""
        return arcs.weight_range(self._edges.weights)

    def adjacency(self, first: int, last: int, direction: Direction, size: int) -> CSRBlock:
        if last - first < self.n:
            return super().adjacency(first, last, direction, size)
        key = self.orientations(direction)
        if key not in self._adjacency:
            self._adjacency[key] = super().adjacency(first, last, direction, size)
        return self._adjacency[key]
