"""What every algorithm that passes over edges starts from: a graph, wherever it is, and a division of the memory limit.

Values for the vertices stay in memory. Edges get what those leave, and are streamed if that is too little.
"""

import collections
import itertools
import os
import platform
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from coresift import dispatch
from coresift.data.graph import Graph, GraphView
from coresift.data.graph_arguments import Weight, as_graph_anywhere, uses_weights
from coresift.data.partitions.edges import Direction, Edges, MemoryEdges
from coresift.data.partitions.parts import NO_COUNTS, NO_STRENGTHS, GraphCopy, GraphPartition, cut_intervals
from coresift.data.partitions.shuffled import share_edges, shuffle_edges
from coresift.data.partitions.streaming import run_length
from coresift.data.stored_graph import StoredGraph
from coresift.data.worker_graph import WorkerGraph
from coresift.dispatch.costs import Profile
from coresift.dispatch.parts import Partition, Recipe
from coresift.dispatch.settings import Settings, positive_integer
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.edges.host.arcs import Degrees, add_degrees, zero_degrees
from coresift.kernels.hardware import Cpu
from coresift.kernels.memory import require

MIN_WEIGHT, MAX_WEIGHT = 1e-100, 1e100  # of a weight that is not 0, so that no share of a sum overflows
PROFILE = Profile(host_share=0.1)  # an estimate: the host cuts the blocks of edges, and holds the vertices' values
EDGE_BYTES = 16  # both ends and a weight
MAX_STREAMING_BYTES = 2**26  # a GPU needs no more for the edges that stream through it
MIN_EDGE_SHARE = 0.25  # of the memory limit. The estimates for the vertices are generous enough to leave that much
MAX_EDGES_CUT_HERE = 2**21  # cutting so many takes about as long as starting a group
MAX_PARTITIONS = 64  # unless there are more threads. Each pair of partitions trades messages in every round
ROUTE_BYTES = 24  # for each vertex and partition, beside its value: the partition may mirror it
READING_SECONDS = 1e-7  # of one core, to load a row of a Dask frame and look up its ids
JOINING_COPIES = 2  # of a worker's edges while it joins them: the pieces, and the whole
SHUFFLE_COPIES = 3  # beside its range, for each end by which an edge is dealt out: as sent, as received and as joined


class _InMemory:
    """A Graph's edges, degrees and range of weights, under the names that `StoredGraph` has for them."""

    def __init__(self, g: Graph) -> None:
        self._edges = MemoryEdges(g.n_vertices, g._arcs(), g.directed, g.weighted)

    @property
    def _degrees(self) -> Degrees:
        return self._edges.degrees

    @property
    def _weight_range(self) -> tuple[float, float]:
        return self._edges.weight_range


_in_memory: "weakref.WeakKeyDictionary[Graph, _InMemory]" = weakref.WeakKeyDictionary()
"""So that later calls on a Graph reuse what earlier ones derived from it."""


class UnweightedEdges(Edges):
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
        return UnweightedEdges(self._edges.subrange(begin, end))


class _UnweightedShards:
    """Shards with weights, for a call that ignores them. The stored strengths sum weights, so degrees are recounted."""

    _weight_range = (1.0, 1.0)

    def __init__(self, g: StoredGraph, settings: Settings) -> None:
        self._edges: Edges = UnweightedEdges(g._edges)
        self._degrees = zero_degrees(g.n_vertices)
        for run in self._edges.runs(run_length(settings.free_memory())):
            add_degrees(run, g.directed, self._degrees)


def cheapest_weight(g: Any, settings: Settings) -> Weight:
    """Return the `weight` for a call that never reads weights. They stay only where that saves counting degrees."""
    return "auto" if isinstance(g, StoredGraph) or (isinstance(g, Graph) and settings.client is None) else None


def check_strengths(weight_range: tuple[float, float]) -> None:
    """Refuse weights that a random walk cannot follow in proportion."""
    lowest, highest = weight_range
    if lowest < MIN_WEIGHT or highest > MAX_WEIGHT:
        weight = lowest if lowest < MIN_WEIGHT else highest
        rule = "not be negative" if weight < 0 else f"be 0, or between {MIN_WEIGHT:g} and {MAX_WEIGHT:g}"
        raise ValueError(f"g has the weight {weight:g}; a strength must {rule}")


def _free_bytes(_: int, executor: SerialExecutor) -> tuple[tuple[str, int], int]:
    """Return what tells this process from others, and its free main memory."""
    return (platform.node(), os.getpid()), Cpu(executor.device.memory_limit).free_memory()


def free_bytes_of_ranks(executor: Executor, count: int) -> int:
    """Return the main memory that edges may take in each rank of a group of so many. Some may share a worker."""
    found = executor.map(_free_bytes, range(count), all_threads=True).collect()
    n_ranks = collections.Counter(process for process, _ in found)
    return int(min(free_bytes // n_ranks[process] for process, free_bytes in found))


def _as_source(g: Any, weight: Weight, settings: Settings) -> Graph | StoredGraph | WorkerGraph[Graph]:
    if isinstance(g, StoredGraph):
        g._verify()
        return g
    graph = as_graph_anywhere(g, weight, weighted_by_default=True, client=settings.client)
    return graph.load() if isinstance(graph, WorkerGraph) and settings.client is None else graph


class EdgeSource:
    """The graph of one call, as a source of edges, with the call's memory budget.

    With a client, the workers count the degrees and deal out the edges. Shards have that behind them.
    """

    def __init__(self, g: Any, settings: Settings, vertex_bytes: int, weight: Weight = "auto") -> None:
        """Refuse the call unless `vertex_bytes` fit for each vertex. For shards, they come on top of the limit."""
        self.g = _as_source(g, weight, settings)
        self.n, self.n_edges, self.directed = self.g.n_vertices, self.g.n_edges, self.g.directed
        self._counted: StoredGraph | _UnweightedShards | _InMemory | None = None
        """What has the degrees, unless the workers count them."""
        self._edges: Edges
        """Of a graph on workers, none: they only say of what kind it is."""
        if isinstance(self.g, StoredGraph):
            as_stored = uses_weights(self.g, weight) == self.g.weighted
            self._counted = self.g if as_stored else _UnweightedShards(self.g, settings)
            self._edges = self._counted._edges
        elif isinstance(self.g, WorkerGraph):
            self._edges = self.g._no_edges
        else:
            in_memory = _in_memory.setdefault(self.g, _InMemory(self.g))
            self._counted = in_memory if settings.client is None else None
            self._edges = in_memory._edges
        self.weighted = self._edges.weighted
        edge_bytes = EDGE_BYTES if self._edges.weighted else EDGE_BYTES // 2
        self.nbytes = 0 if isinstance(g, StoredGraph) else edge_bytes * self.n_edges
        """Of the edges, if they have to be sent to workers."""

        self.vertex_settings = settings.unlimited if isinstance(g, StoredGraph) else settings
        """Their memory limit holds for what grows with the vertices."""
        self._edge_settings = settings
        """Their memory limit is what the vertices, and a graph that had to be converted, leave."""
        was_converted = isinstance(g, GraphView) or not isinstance(g, Graph | StoredGraph)
        self._reserved = self._edges.nbytes + self.g.labels.nbytes if was_converted else 0
        self._gpu_bytes = min(MAX_STREAMING_BYTES, EDGE_BYTES * self.n_edges)
        self.reserve(vertex_bytes * self.n, "holding values for the vertices")

    def reserve(self, size: int, purpose: str) -> None:
        """Set aside so many more bytes for the vertices, or refuse the call."""
        self._reserved += size
        self._gpu_bytes += size
        self.vertex_settings.require(self._reserved, f"{purpose} in {self.g}")
        if self.vertex_settings.memory_limit:
            self._edge_settings = self.vertex_settings.beside(self._reserved, MIN_EDGE_SHARE)

    @property
    def free_vertex_bytes(self) -> int:
        """How many more `reserve` would grant."""
        return self.vertex_settings.free_memory() - self._reserved

    def executor(self, seconds: float) -> AbstractContextManager[Executor]:
        """Choose where to run so many `seconds` of one core's work, within the memory that is left for edges."""
        return dispatch.executor(self._edge_settings, seconds, self._gpu_bytes, ("edges",), profile=PROFILE)

    def count_workers(self, executor: Executor, seconds: float, rounds: int, size: int = 0, traffic: int = 0) -> int:
        """As `Executor.count_workers`, with at least one vertex for each. Reading a Dask frame may pay for more."""
        count = executor.count_workers(seconds, rounds, size, traffic)
        if count == 1 and isinstance(self.g, WorkerGraph):
            count = executor.count_workers(READING_SECONDS * self.n_edges, 1, JOINING_COPIES * self.nbytes)
        return min(count, self.n)

    def ranges(self, executor: Executor, count: int, copies: int = JOINING_COPIES, beside: int = 0) -> list[Recipe]:
        """Return so many parts of consecutive `Edges`.

        A Dask frame is refused unless each rank can hold so many `copies` of its range, `beside` so many bytes.
        """
        if not isinstance(self.g, WorkerGraph):
            bounds = itertools.pairwise(self.n_edges * i // count for i in range(count + 1))
            return [Recipe.of(self._edges.subrange(begin, end), end - begin) for begin, end in bounds]
        ranges = self.g._ranges(executor, count)
        needed = copies * self.nbytes * max(map(len, ranges)) // max(self.n_edges, 1) + beside
        purpose = f"unless its frame is sharded first, each of {count:,} part(s) of {self.g}"
        require(needed, free_bytes_of_ranks(executor, count), purpose)
        return ranges

    def copies(self, executor: Executor, direction: Direction, count: int) -> Sequence[Partition]:
        """Return a `GraphCopy` for each of so many workers."""
        if self._counted is None:
            ranges = self.ranges(executor, count, copies=0, beside=JOINING_COPIES * self.nbytes)
            return executor.group(share_edges, ranges, direction=direction)
        counts = self._edges.arc_counts(self._counted._degrees, direction)
        return [Recipe.of(GraphCopy(i, count, self._edges, counts, self._counted._weight_range)) for i in range(count)]

    def count_partitions(
        self, executor: Executor, parts: int | None, seconds: float, rounds: int, value_bytes: int
    ) -> tuple[int, int]:
        """Plan for so many `seconds` of one core's work, in `rounds` that each move every vertex's value.

        If the user gave `parts`, there are that many partitions, as far as they fit. Otherwise there is one for each
        worker that pays. Return their number, and how many may share a worker.
        """
        if parts is None:
            size = self._edges.sorting_bytes * self.n_edges
            return self.count_workers(executor, seconds, rounds, size, rounds * value_bytes * self.n), 1
        if isinstance(self.g, Graph):  # each edge is copied to the partitions at both of its ends
            free_bytes = self._edge_settings.free_memory() - 3 * self.nbytes
            fitting = max(free_bytes // ((value_bytes + ROUTE_BYTES) * self.n), 1)
        else:
            fitting = self.n
        count = min(positive_integer(parts, "parts"), self.n, max(MAX_PARTITIONS, executor.slots), fitting)
        return count, count

    def cut_here_if_small(self) -> None:
        """Let the client make the `partitions` of a Graph, if that is sooner done than a shuffle among the workers."""
        fits = SHUFFLE_COPIES * self.nbytes <= self._edge_settings.free_memory()
        if isinstance(self.g, Graph) and self.n_edges <= MAX_EDGES_CUT_HERE and fits:
            self._counted = _in_memory[self.g]

    def partitions(
        self, executor: Executor, direction: Direction, count: int, n_concurrent: int = 1, with_strengths: bool = False
    ) -> Sequence[Partition]:
        """Return so many `GraphPartition`s of about equal work."""
        if self._counted is None:
            ends = 2 if with_strengths and self._edges.weighted else len(self._edges.orientations(direction))
            ranges = self.ranges(executor, count, 1 + SHUFFLE_COPIES * ends if count > 1 else JOINING_COPIES)
            return executor.group(
                shuffle_edges, ranges, direction=direction, n_concurrent=n_concurrent, with_strengths=with_strengths
            )
        degrees, weight_range = self._counted._degrees, self._counted._weight_range
        counts = self._edges.arc_counts(degrees, direction)
        strengths = degrees.strengths if with_strengths else NO_STRENGTHS
        bounds = cut_intervals(counts, count)
        partitions = []
        for i, edges in enumerate(self._edges.split(bounds, direction)):
            own = slice(bounds[i], bounds[i + 1])
            partition = GraphPartition(
                i, bounds, edges, direction, counts[own], strengths[own], weight_range, n_concurrent
            )
            partitions.append(Recipe.of(partition))
        return partitions

    def partitions_with_strengths(self, executor: Executor, count: int, n_concurrent: int) -> Sequence[Partition]:
        """Return `partitions` by the arcs in. A lone one, of edges in this process, is left for its rank to count."""
        if count > 1 or not isinstance(self._counted, _InMemory):
            return self.partitions(executor, "in", count, n_concurrent, with_strengths=True)
        bounds, weight_range = np.array([0, self.n]), self._counted._weight_range
        return [Recipe.of(GraphPartition(0, bounds, self._edges, "in", NO_COUNTS, NO_STRENGTHS, weight_range, 1))]
