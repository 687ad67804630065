"""A graph's edges, each stored once, from which the arcs into any interval can be read."""

import abc
import itertools
from collections.abc import Iterator
from typing import Any, Literal

from coresift.kernels.edges import Arcs
from coresift.kernels.edges.host import arcs, lists
from coresift.kernels.sparse import CSRBlock

Direction = Literal["in", "out", "both"]
"""Which edges of a vertex are the arcs into it. Those of an undirected graph count both ways, but a loop once."""

LIST_BYTES, WEIGHT_BYTES = 16, 24  # for each arc, while lists are sorted


class Edges(abc.ABC):
    n: int
    directed: bool
    weighted: bool

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def stored(self, size: int) -> Iterator[Arcs]:
        """Yield the edges in runs of at most `size`. None is empty."""

    @abc.abstractmethod
    def arcs(self, first: int, last: int, way: Direction, size: int) -> Iterator[Arcs]:
        """Likewise, yield the arcs into an interval. Repeats keep their order, and reversed ones come after them."""

    @abc.abstractmethod
    def stretch(self, begin: int, end: int) -> "Edges":
        """Return some of the stored edges."""

    def near(self, first: int, last: int, way: Direction) -> "Edges":
        """Return what a worker needs in order to read the arcs into an interval."""
        return self

    def lists(self, first: int, last: int, way: Direction, size: int) -> CSRBlock:
        """Return `lists.by_head` of `arcs`. It must not be changed."""
        return lists.by_head(self.arcs(first, last, way, size), first, last)

    @property
    def nbytes(self) -> int:
        """What sending them to a worker moves."""
        return 0

    @property
    def list_bytes(self) -> int:
        return LIST_BYTES + WEIGHT_BYTES * self.weighted

    def turns(self, way: Direction) -> list[tuple[bool, bool]]:
        """Return, for each way in which edges count, whether they are reversed, and whether loops count."""
        return [(way == "out", True)] if self.directed and way != "both" else [(False, True), (True, False)]


class HeldEdges(Edges):
    """Edges in memory. The lists of all vertices are kept for later calls, if they were ever made at once."""

    def __init__(self, n: int, edges: Arcs, directed: bool, weighted: bool) -> None:
        self.n, self._edges, self.directed, self.weighted = n, edges, directed, weighted
        self._lists: dict[Any, CSRBlock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldEdges, (self.n, self._edges, self.directed, self.weighted)

    def __len__(self) -> int:
        return self._edges.size

    @property
    def nbytes(self) -> int:
        return self._edges.nbytes

    def stored(self, size: int) -> Iterator[Arcs]:
        return (self._edges.run(first, first + size) for first in range(0, len(self), size))

    def arcs(self, first: int, last: int, way: Direction, size: int) -> Iterator[Arcs]:
        for (turned, loops), run in itertools.product(self.turns(way), self.stored(size)):
            run = run.reversed() if turned else run
            if last - first < self.n or (not loops and (run.tails == run.heads).any()):
                out = arcs.empty(run.size, self.weighted)
                run = arcs.trimmed(out, arcs.sift(run, first, last, loops, out))
            if run.size:
                yield run

    def stretch(self, begin: int, end: int) -> Edges:
        return HeldEdges(self.n, self._edges.run(begin, end), self.directed, self.weighted)

    def near(self, first: int, last: int, way: Direction) -> Edges:
        if last - first == self.n:
            return self
        ends = [self._edges.tails if turned else self._edges.heads for turned, _ in self.turns(way)]
        inside = [(end >= first) & (end < last) for end in ends]
        return HeldEdges(self.n, arcs.where(self._edges, inside[0] | inside[-1]), self.directed, self.weighted)

    def lists(self, first: int, last: int, way: Direction, size: int) -> CSRBlock:
        if last - first < self.n:
            return super().lists(first, last, way, size)
        if (key := tuple(self.turns(way))) not in self._lists:
            self._lists[key] = super().lists(first, last, way, size)
        return self._lists[key]
