"""Shortest paths from many sources at once: the contract that the `cpu` and `cuda` backends both keep.

A search returns no distances, only three sums over them: how many vertices were reached, the total of their distances
(farness), and the total of the inverses (harmonic centrality). In hops, the last is in fixed point: `unit` stands for
1, and a distance ``d`` adds ``unit // d``. All three are then integers, and no order of addition can change them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.hardware import Hardware, load_backend
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import F64Array, I64Array, Vertices

Tick = Callable[[int], None]
"""Reports how many more sources are finished. It may raise to stop the search."""

BATCH = 512
"""Sources come best in multiples of this."""

REACHED, TOTAL, HARMONIC = range(3)
"""The rows of an array of sums."""
LEAF_HARMONIC = 3
"""One more row, for a `LeafyGraph`."""

NO_VERTICES = np.empty(0, np.uint32)
UNREACHABLE = 2**40
"""In place of a distance: there is no path."""

LENGTHS_BATCH = 64
"""Sources come best in multiples of this, where arcs have lengths."""

PATHS_BATCH = 32
"""The sources whose dependencies are added up as floats, before they go into fixed point."""
FIRST_COUNT = 2.0**-960
"""Stands for a source's one path to itself, so that float64 can count up to 10⁵⁹⁷ shortest paths."""


class Adjacency(NamedTuple):
    """A graph as the search sees it. In an undirected one, `backward` is the same object as `forward`."""

    forward: MutableCSR
    backward: MutableCSR
    weight: NDArray[np.uint32]
    """How many vertices each vertex stands for: at least 1."""

    @property
    def n(self) -> int:
        return len(self.weight)

    @property
    def directed(self) -> bool:
        return self.forward is not self.backward

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.forward) * (1 + self.directed) + self.weight.nbytes


class LeafyGraph(NamedTuple):
    """A graph whose leaves are only counted, which costs far less than visiting them."""

    graph: Adjacency
    leaves: NDArray[np.uint32]
    """For each vertex, the weight that lies one arc beyond it, and that no other arc leads to."""

    @property
    def n(self) -> int:
        return self.graph.n

    @property
    def nbytes(self) -> int:
        return self.graph.nbytes + self.leaves.nbytes


class EdgeSide(NamedTuple):
    """The vertices near one end of an edge that is about to be added.

    Each stands for itself and for others that need no search of their own, which are grouped into *classes* by depth.
    Vertex i has the classes from ``bounds[i]`` up to ``bounds[i + 1]``. The j-th of them has ``counts[bounds[i] + j]``
    members, each j hops further from the other side than the vertex itself.
    """

    vertices: Vertices
    depths: I64Array
    """The distances to this side's end of the edge."""
    bounds: I64Array
    counts: I64Array

    def slice(self, first: int, last: int) -> "EdgeSide":
        """Return the vertices from index `first` up to `last`, with their classes numbered from 0."""
        classes = slice(self.bounds[first], self.bounds[last])
        bounds = self.bounds[first : last + 1] - classes.start
        return EdgeSide(self.vertices[first:last], self.depths[first:last], bounds, self.counts[classes])


class LengthGraph(NamedTuple):
    """A graph whose arcs have lengths, which are finite and not negative. Loops and repeats are allowed."""

    rows: MutableCSR
    lengths: F64Array
    """One for each entry of ``rows.targets``."""

    @property
    def n(self) -> int:
        return len(self.rows.begin)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.rows) + self.lengths.nbytes


class PathGraph(NamedTuple):
    """A graph without loops or repeats, as betweenness sees it. Its lengths are positive or, for hops, empty."""

    forward: LengthGraph
    backward: LengthGraph
    """If the graph is undirected, the same object."""
    weight: NDArray[np.uint32]
    """How many targets each vertex stands for."""
    multiplicity: F64Array
    """And how many sources."""
    scores_arcs: bool
    """Whether the forward arcs are scored, and not the vertices."""

    @property
    def n(self) -> int:
        return len(self.weight)

    @property
    def n_scores(self) -> int:
        return len(self.forward.rows.targets) if self.scores_arcs else self.n

    @property
    def nbytes(self) -> int:
        return self.forward.nbytes * (1 + (self.backward is not self.forward)) + 12 * self.n


class PathCounter(Protocol):
    """Counts the shortest paths in a `PathGraph` that has been loaded on one device. Several threads may share it."""

    def dependencies(self, sources: Vertices, unit: int, tick: Tick) -> I64Array:
        """Return, for each vertex or arc, its shares of the shortest paths from distinct `sources`.

        A row has a whole number, and a fraction in which `unit` stands for 1. Each source adds less than 1 to the
        fraction. Paths tie if their lengths, added from the source on, are equal floats. Raise `OverflowError` if there
        are too many to count.
        """
        ...


class Searcher(Protocol):
    """Breadth-first search on a graph that has been loaded on one device. Several threads may share it."""

    def level_sums(self, sources: Vertices, unit: int, tick: Tick, common: Vertices = NO_VERTICES) -> I64Array:
        """Search forward from each source, and return a ``(3, len(sources))`` array.

        Over the vertices ``v`` that a source reaches at a distance ``d > 0``, row `REACHED` sums ``weight[v]``, row
        `TOTAL` sums ``weight[v] * d`` and row `HARMONIC` sums ``weight[v] * (unit // d)``.

        Sources may repeat. Those next to each other in the array share a batch, and share more work the nearer they
        lie in the graph. `tick` is called about every 0.2 s, or sooner, with the number of sources newly finished.
        It may raise to stop the search.

        Each search also starts from all of `common`, at distance 0. If `unit` is 0, row `HARMONIC` instead holds the
        longest ``d``.

        In a `LeafyGraph`, leaves count as vertices, `unit` is not 0, and there is a fourth row: `LEAF_HARMONIC` sums
        ``weight[v] * (unit // (d + 1))``, as a leaf of the source would.
        """
        ...

    def arrival_sums(self, sources: Vertices, unit: int, tick: Tick) -> I64Array:
        """Return the same sums for each vertex, over the sources that reach it, as ``(3, n)``. Weights play no part."""
        ...

    def shortcuts(self, sources: EdgeSide, targets: EdgeSide, unit: int, tick: Tick) -> tuple[I64Array, I64Array]:
        """Return how an edge between two sides would change their sums: a ``(classes, 3)`` array for each side.

        A row is the change for each member of that class. Only pairs of a source and a target count. Their distance
        through the edge is the sum of their depths plus 1. The vertices of a side are distinct.
        """
        ...

    def refresh(self, changed: Vertices) -> None:
        """Take note that the rows of some vertices were changed in place. No search may be running."""
        ...


class LengthSearcher(Protocol):
    """Shortest paths in a `LengthGraph` that has been loaded on one device. Several threads may share it.

    A distance is the least sum of a path's lengths, added from the source on, and so has the same bits on every device.
    `REACHED` counts the other vertices, and `HARMONIC` leaves distances of 0 out.
    """

    def level_sums(self, sources: Vertices, tick: Tick) -> F64Array:
        """As `Searcher.level_sums`. The sums are compensated, so the order of addition almost never shows."""
        ...

    def arrival_sums(self, sources: Vertices, tick: Tick) -> F64Array:
        """As `Searcher.arrival_sums`."""
        ...

    def farthest(self, sources: Vertices, tick: Tick) -> F64Array:
        """Return the longest finite distance from each source."""
        ...


def searcher(graph: Adjacency | LeafyGraph, hardware: Hardware, cutoff: float = math.inf) -> Searcher:
    """Prepare a graph of at least one vertex within the memory of `hardware`, or raise `MemoryLimitError`.

    Its searches treat a vertex that is further than `cutoff` as out of reach. A `LeafyGraph` has only `level_sums`.
    """
    adjacency, leaves = graph if isinstance(graph, LeafyGraph) else (graph, NO_VERTICES)
    return cast(Searcher, load_backend(__name__, hardware).Searcher(adjacency, leaves, hardware, cutoff))


def length_searcher(graph: LengthGraph, hardware: Hardware, cutoff: float = math.inf) -> LengthSearcher:
    """Like `searcher`, for a graph whose arcs have lengths."""
    return cast(LengthSearcher, load_backend(__name__, hardware).LengthSearcher(graph, hardware, cutoff))


def path_counter(graph: PathGraph, hardware: Hardware) -> PathCounter:
    """Like `searcher`, for betweenness."""
    return cast(PathCounter, load_backend(__name__, hardware).PathCounter(graph, hardware))
