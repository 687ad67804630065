"""A Graph or its shards, as the algorithms that pass over edges see it."""

import functools
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from coresift.data.graph import Graph, Weight, as_graph, uses_weights
from coresift.data.partitions.edges import Direction, Edges, HeldEdges
from coresift.data.partitions.parts import Part, parts_of
from coresift.data.partitions.streaming import run_length
from coresift.data.shards.graph import GraphShards
from coresift.dispatch.settings import Settings, positive_integer
from coresift.dispatch.verbs import Executor
from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.edges.host.arcs import Degrees, extremes_of, no_degrees, tally
from coresift.kernels.types import I64Array

WEAKEST, STRONGEST = 1e-100, 1e100  # of a weight that is not 0, so that no share of a sum overflows
PASSING_BYTES = 2**26  # a GPU needs no more for the edges that stream through it
LEAST_SHARE = 0.25  # of the limit, for the edges. The estimates for the vertices leave that much room
MOST_PARTS = 64  # unless there are more threads. Each pair of parts trades messages in every round
ROUTE_BYTES = 24  # for each vertex and part, beside its value: the part may mirror it


class _Held:
    """What is derived from a Graph's edges, for as long as it lives."""

    def __init__(self, g: Graph) -> None:
        self._arcs = Arcs(g._source, g._target, NO_WEIGHTS if g._weights is None else g._weights)
        self._edges: Edges = HeldEdges(g.n_vertices, self._arcs, g.directed, g.weighted)

    @functools.cached_property
    def _degrees(self) -> Degrees:
        tally(self._arcs, self._edges.directed, degrees := no_degrees(self._edges.n))
        return degrees

    @functools.cached_property
    def _extremes(self) -> tuple[float, float]:
        return extremes_of(self._arcs.weights)


class _UnweightedEdges(Edges):
    """Edges whose weights are dropped as they are read."""

    def __init__(self, edges: Edges) -> None:
        self._edges, self.n, self.directed, self.weighted = edges, edges.n, edges.directed, False

    def __len__(self) -> int:
        return len(self._edges)

    def stored(self, size: int) -> Iterator[Arcs]:
        return (run._replace(weights=NO_WEIGHTS) for run in self._edges.stored(size))

    def arcs(self, first: int, last: int, way: Direction, size: int) -> Iterator[Arcs]:
        return (run._replace(weights=NO_WEIGHTS) for run in self._edges.arcs(first, last, way, size))

    def stretch(self, begin: int, end: int) -> Edges:
        return _UnweightedEdges(self._edges.stretch(begin, end))


class _UnweightedShards:
    """Shards with weights, for a call that ignores them. The stored strengths are sums of weights, so count again."""

    _extremes = (1.0, 1.0)

    def __init__(self, g: GraphShards, settings: Settings) -> None:
        self._edges: Edges = _UnweightedEdges(g._edges)
        self._degrees = no_degrees(g.n_vertices)
        for run in self._edges.stored(run_length(settings.free_memory())):
            tally(run, g.directed, self._degrees)


_held: "weakref.WeakKeyDictionary[Graph, _Held]" = weakref.WeakKeyDictionary()


def ignoring_weights(g: Any) -> Weight:
    """Return the cheapest `weight` for a call that never looks at them: what has them already keeps them."""
    return "auto" if isinstance(g, Graph | GraphShards) else None


class Passes:
    def __init__(self, g: Any, settings: Settings, vertex_bytes: int, weight: Weight = "auto") -> None:
        """Refuse the call unless `vertex_bytes` fit for each vertex. For shards, they come on top of the limit."""
        self.g: Graph | GraphShards = g if isinstance(g, GraphShards) else as_graph(g, weight, weighted_by_default=True)
        self._source: GraphShards | _UnweightedShards | _Held
        if isinstance(self.g, GraphShards):
            self.g._verify()
            as_stored = uses_weights(self.g, weight) == self.g.weighted
            self._source = self.g if as_stored else _UnweightedShards(self.g, settings)
        else:
            self._source = _held.setdefault(self.g, _Held(self.g))
        self.edges, self.n = self._source._edges, self.g.n_vertices
        self.settings = settings.unlimited if isinstance(g, GraphShards) else settings
        """For what grows with the vertices."""
        self.for_edges = settings
        """For the executor: its limit is what the vertices, and a graph that had to be converted, leave."""
        converted = 0 if isinstance(g, Graph | GraphShards) else self.edges.nbytes + self.g.labels.nbytes
        self._reserved, self.gpu_bytes = converted, min(PASSING_BYTES, 16 * len(self.edges))
        self.reserve(vertex_bytes * self.n, "holding values for the vertices")

    def reserve(self, size: int, purpose: str) -> None:
        """Set aside so many more bytes for the vertices, or refuse the call."""
        self._reserved += size
        self.gpu_bytes += size
        self.settings.require(self._reserved, f"{purpose} in {self.g}")
        if self.settings.memory_limit:
            self.for_edges = self.settings.beside(self._reserved, LEAST_SHARE)

    @property
    def degrees(self) -> Degrees:
        return self._source._degrees

    def counts(self, way: Direction) -> I64Array:
        """Return a bound on the number of arcs into each vertex."""
        sides = [self.degrees.out if turned else self.degrees.into for turned, _ in self.edges.turns(way)]
        return sides[0] if len(sides) == 1 else np.add(*sides)

    @property
    def extremes(self) -> tuple[float, float]:
        """The least and the greatest of 1 and the weights that are not 0."""
        return self._source._extremes

    def check_strengths(self) -> None:
        lowest, highest = self.extremes
        if lowest < WEAKEST or highest > STRONGEST:
            rule = "not be negative" if lowest < 0 else f"be 0, or between {WEAKEST:g} and {STRONGEST:g}"
            raise ValueError(f"g has the weight {lowest if lowest < WEAKEST else highest:g}; a strength must {rule}")

    def parts(
        self, run: Executor, way: Direction, given: int | None, seconds: float, rounds: int, width: int
    ) -> list[Part]:
        """Share out so many `seconds` of one core's work, in `rounds` that each move `width` bytes for a vertex."""
        if given is not None:
            # Edges in memory are copied to the parts at both of their ends.
            fitting = (self.for_edges.free_memory() - 3 * self.edges.nbytes) // ((width + ROUTE_BYTES) * self.n)
            fitting = self.n if isinstance(self.g, GraphShards) else fitting
            wanted = min(positive_integer(given, "parts"), self.n, max(MOST_PARTS, run.slots), max(fitting, 1))
            return parts_of(self.edges, way, self.counts(way), wanted, wanted)
        wanted = run.shards(seconds, rounds, self.edges.list_bytes * len(self.edges), rounds * width * self.n)
        return parts_of(self.edges, way, self.counts(way), wanted, 1)
