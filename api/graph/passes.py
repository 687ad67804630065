"""What every algorithm that passes over edges starts from: a Graph or its shards, and a division of the memory limit.

Values for the vertices stay in memory. Edges get what those leave, and are streamed if that is too little.
"""

import functools
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from coresift import dispatch
from coresift.data.graph import Graph
from coresift.data.graph_arguments import Weight, as_graph, uses_weights
from coresift.data.partitions.edges import Direction, Edges, MemoryEdges
from coresift.data.partitions.parts import GraphPartition, partition_graph
from coresift.data.partitions.streaming import run_length
from coresift.data.shards.graph import GraphShards
from coresift.dispatch.settings import Settings, positive_integer
from coresift.dispatch.verbs import Executor
from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.edges.host.arcs import Degrees, add_degrees, weight_range, zero_degrees
from coresift.kernels.types import I64Array

MIN_WEIGHT, MAX_WEIGHT = 1e-100, 1e100  # of a weight that is not 0, so that no share of a sum overflows
EDGE_BYTES = 16  # both ends and a weight
MAX_STREAMING_BYTES = 2**26  # a GPU needs no more for the edges that stream through it
MIN_EDGE_SHARE = 0.25  # of the memory limit. The estimates for the vertices are generous enough to leave that much
MAX_PARTITIONS = 64  # unless there are more threads. Each pair of partitions trades messages in every round
ROUTE_BYTES = 24  # for each vertex and partition, beside its value: the partition may mirror it


class _InMemory:
    """A Graph's edges, degrees and range of weights, under the names that `GraphShards` has for them."""

    def __init__(self, g: Graph) -> None:
        self._arcs = Arcs(g._source, g._target, NO_WEIGHTS if g._weights is None else g._weights)
        self._edges: Edges = MemoryEdges(g.n_vertices, self._arcs, g.directed, g.weighted)

    @functools.cached_property
    def _degrees(self) -> Degrees:
        degrees = zero_degrees(self._edges.n)
        add_degrees(self._arcs, self._edges.directed, degrees)
        return degrees

    @functools.cached_property
    def _weight_range(self) -> tuple[float, float]:
        return weight_range(self._arcs.weights)


_in_memory: "weakref.WeakKeyDictionary[Graph, _InMemory]" = weakref.WeakKeyDictionary()
"""So that later calls on a Graph reuse what earlier ones derived from it."""


class _UnweightedEdges(Edges):
    """Edges whose weights are dropped as they are read."""

    weighted = False

    def __init__(self, edges: Edges) -> None:
        self._edges = edges
        self.n = edges.n
        self.directed = edges.directed

    def __len__(self) -> int:
        return len(self._edges)

    def runs(self, size: int) -> Iterator[Arcs]:
        return (run._replace(weights=NO_WEIGHTS) for run in self._edges.runs(size))

    def arcs_into(self, first: int, last: int, direction: Direction, size: int) -> Iterator[Arcs]:
        return (run._replace(weights=NO_WEIGHTS) for run in self._edges.arcs_into(first, last, direction, size))

    def subrange(self, begin: int, end: int) -> Edges:
        return _UnweightedEdges(self._edges.subrange(begin, end))


class _UnweightedShards:
    """Shards with weights, for a call that ignores them. The stored strengths sum weights, so degrees are recounted."""

    _weight_range = (1.0, 1.0)

    def __init__(self, g: GraphShards, settings: Settings) -> None:
        self._edges: Edges = _UnweightedEdges(g._edges)
        self._degrees = zero_degrees(g.n_vertices)
        for run in self._edges.runs(run_length(settings.free_memory())):
            add_degrees(run, g.directed, self._degrees)


def cheapest_weight(g: Any) -> Weight:
    """Return the `weight` for a call that never reads weights: a graph that has them keeps them, and none gets them."""
    return "auto" if isinstance(g, Graph | GraphShards) else None


class EdgeSource:
    """The graph of one call, as a source of edges, with the call's memory budget."""

    def __init__(self, g: Any, settings: Settings, vertex_bytes: int, weight: Weight = "auto") -> None:
        """Refuse the call unless `vertex_bytes` fit for each vertex. For shards, they come on top of the limit."""
        self.g: Graph | GraphShards = g if isinstance(g, GraphShards) else as_graph(g, weight, weighted_by_default=True)
        self._source: GraphShards | _UnweightedShards | _InMemory
        if isinstance(self.g, GraphShards):
            self.g._verify()
            as_stored = uses_weights(self.g, weight) == self.g.weighted
            self._source = self.g if as_stored else _UnweightedShards(self.g, settings)
        else:
            self._source = _in_memory.setdefault(self.g, _InMemory(self.g))
        self.edges = self._source._edges
        self.n = self.g.n_vertices

        self.vertex_settings = settings.unlimited if isinstance(g, GraphShards) else settings
        """Their memory limit holds for what grows with the vertices."""
        self._edge_settings = settings
        """Their memory limit is what the vertices, and a graph that had to be converted, leave."""
        was_converted = not isinstance(g, Graph | GraphShards)
        self._reserved = self.edges.nbytes + self.g.labels.nbytes if was_converted else 0
        self._gpu_bytes = min(MAX_STREAMING_BYTES, EDGE_BYTES * len(self.edges))
        self.reserve(vertex_bytes * self.n, "holding values for the vertices")

    def reserve(self, size: int, purpose: str) -> None:
        """Set aside so many more bytes for the vertices, or refuse the call."""
        self._reserved += size
        self._gpu_bytes += size
        self.vertex_settings.require(self._reserved, f"{purpose} in {self.g}")
        if self.vertex_settings.memory_limit:
            self._edge_settings = self.vertex_settings.beside(self._reserved, MIN_EDGE_SHARE)

    def executor(self, seconds: float) -> AbstractContextManager[Executor]:
        """Choose where to run so many `seconds` of one core's work, within the memory that is left for edges."""
        return dispatch.executor(self._edge_settings, seconds, self._gpu_bytes, ("edges",))

    @property
    def degrees(self) -> Degrees:
        return self._source._degrees

    def arc_counts(self, direction: Direction) -> I64Array:
        """Return a bound on the number of arcs into each vertex. It is too high only where a loop counts twice."""
        sides = [
            self.degrees.out if reverse else self.degrees.into for reverse, _ in self.edges.orientations(direction)
        ]
        return sides[0] if len(sides) == 1 else np.add(*sides)

    @property
    def weight_range(self) -> tuple[float, float]:
        """The least and the greatest weight, leaving out 0 and counting 1 in."""
        return self._source._weight_range

    def check_strengths(self) -> None:
        """Refuse weights that a random walk cannot follow in proportion."""
        lowest, highest = self.weight_range
        if lowest < MIN_WEIGHT or highest > MAX_WEIGHT:
            weight = lowest if lowest < MIN_WEIGHT else highest
            allowed = f"be 0, or between {MIN_WEIGHT:g} and {MAX_WEIGHT:g}"
            rule = "not be negative" if weight < 0 else allowed
            raise ValueError(f"g has the weight {weight:g}; a strength must {rule}")

    def partition(
        self, executor: Executor, direction: Direction, parts: int | None, seconds: float, rounds: int, value_bytes: int
    ) -> list[GraphPartition]:
        """Cut the graph for so many `seconds` of one core's work, in `rounds` that each move every vertex's value.

        If the user gave `parts`, there are that many partitions, as far as they fit. Otherwise there is one for each
        worker that pays.
        """
        if parts is None:
            size = self.edges.sorting_bytes * len(self.edges)
            wanted = executor.count_workers(seconds, rounds, size, rounds * value_bytes * self.n)
            return partition_graph(self.edges, direction, self.arc_counts(direction), wanted, n_concurrent=1)
        if isinstance(self.g, GraphShards):
            fitting = self.n
        else:  # each edge is copied to the partitions at both of its ends
            free_bytes = self._edge_settings.free_memory() - 3 * self.edges.nbytes
            fitting = max(free_bytes // ((value_bytes + ROUTE_BYTES) * self.n), 1)
        wanted = min(positive_integer(parts, "parts"), self.n, max(MAX_PARTITIONS, executor.slots), fitting)
        return partition_graph(self.edges, direction, self.arc_counts(direction), wanted, n_concurrent=wanted)
