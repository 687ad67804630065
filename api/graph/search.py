"""Runs a search from many sources on the threads, GPU or workers of a call.

The vertices are renumbered so that near sources share a batch, the graph is sent to every worker, and the sources are
cut into parts by their estimated work.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift import dispatch
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor
from coresift.kernels import bfs
from coresift.kernels.bfs import BATCH, LENGTHS_BATCH, Adjacency, LeafyGraph, LengthGraph
from coresift.kernels.bfs.host import order, rows
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.types import F64Array, I64Array, Vertices

Sums = NDArray[Any]
"""The three rows of sums of `kernels.bfs`: integers for hops, and floats where arcs have lengths."""

ORDER_PAYS_SOURCES = 2 * BATCH  # renumbering costs about as much as two batches
SECOND_ORDER_PAYS_SOURCES = 32 * BATCH  # a directed graph's order for its targets costs a batch, and saves up to 25%
GPU_BYTES_PER_VERTEX = 300  # for the narrowest batch
HELD_BYTES_PER_VERTEX = 120  # beside the batches: the sums, the order, and what leads back from a compressed graph
MIN_BATCH_SHARE = 0.7  # of the memory limit, left for the batches, since a GPU or a worker holds nothing else
ARRIVAL_PARTS = 16  # each returns sums for all vertices. The number is fixed: it decides the order of float sums

# The model of a search's cost. A batch visits each vertex that it reaches about depth / 2 times, within these bounds.
MIN_VISITS, MAX_VISITS = 2, 40
ARCS_PER_VISIT = 6  # a visit's own cost, beside that of the vertex's arcs
SECONDS_PER_ARC = 1e-9  # for a whole batch, in hops
SECONDS_PER_LENGTH = 3e-9  # for one source and one arc with a length


class TooLongError(Exception):
    """A search was not started, since it would take one core so many `seconds`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


def pass_seconds(graph: Adjacency) -> float:
    """Return one core's time for a *pass*: a batch's visiting every vertex once."""
    return (len(graph.forward.targets) + ARCS_PER_VISIT * graph.n) * SECONDS_PER_ARC


def source_seconds(graph: Adjacency, forest: order.Order) -> F64Array:
    """Estimate one core's time for each vertex as a source, from the size and depth of its component."""
    # In a directed graph the trees are not components, so every source is taken to reach the whole graph.
    totals = forest.totals.sum(axis=0, keepdims=True) if graph.directed else forest.totals
    vertices, arcs, depths = totals.T
    visits = np.clip(depths / vertices / 2, MIN_VISITS, MAX_VISITS)
    seconds: F64Array = (arcs + ARCS_PER_VISIT * vertices) * visits * SECONDS_PER_ARC / BATCH
    return seconds.repeat(graph.n) if graph.directed else seconds.take(forest.tree)


def search(
    graph: Adjacency | LeafyGraph,
    sources: Vertices,
    unit: int,
    settings: Settings,
    thread_pool: ThreadPool,
    arrivals: bool = False,
    max_seconds: float = math.inf,
    cutoff: float = math.inf,
) -> I64Array:
    """Return `bfs.Searcher.level_sums` of distinct `sources` or, with `arrivals`, their `arrival_sums`.

    Raise `TooLongError` if there are many sources, and they would take one core over `max_seconds`.
    """
    plain = graph.graph if isinstance(graph, LeafyGraph) else graph
    if len(sources) <= ORDER_PAYS_SOURCES:
        seconds = np.full(len(sources), pass_seconds(plain) * MIN_VISITS / BATCH)
        return _run(graph, None, sources, seconds, arrivals, settings, cutoff, (unit,))

    locality = order.locality_order(plain)
    seconds = source_seconds(plain, locality).take(sources)
    if seconds.sum() > max_seconds:
        raise TooLongError(float(seconds.sum()))
    vertices, ranks = locality.vertices, None
    if plain.directed and len(sources) > SECOND_ORDER_PAYS_SOURCES and locality.depth.mean() < order.DEEP:
        vertices, ranks = order.arrival_order(plain), rows.inverse(vertices).take(sources)
    new_index = rows.inverse(vertices)
    plain = rows.renumber(plain, vertices, new_index, plain.weight.take(vertices), thread_pool)
    graph = LeafyGraph(plain, graph.leaves.take(vertices)) if isinstance(graph, LeafyGraph) else plain
    return _run(graph, new_index, sources, seconds, arrivals, settings, cutoff, (unit,), ranks)


def search_lengths(
    graph: LengthGraph,
    new_index: Vertices,
    sources: Vertices,
    settings: Settings,
    arrivals: bool = False,
    cutoff: float = math.inf,
) -> F64Array:
    """As `search`, in a graph with lengths that is already renumbered: the caller's vertex v is ``new_index[v]``."""
    seconds = np.full(len(sources), (len(graph.lengths) + graph.n) * SECONDS_PER_LENGTH)
    return _run(graph, new_index, sources, seconds, arrivals, settings, cutoff, ())


def _run(
    graph: Adjacency | LeafyGraph | LengthGraph,
    new_index: Vertices | None,
    sources: Vertices,
    seconds: F64Array,
    arrivals: bool,
    settings: Settings,
    cutoff: float,
    arguments: tuple[int, ...],
    ranks: Vertices | None = None,
) -> Sums:
    """Search in parts, and put their sums together in the caller's order.

    `seconds` is each source's work. The searcher gets `arguments` after the sources: the unit, in hops. Sources
    share batches in the order of their distinct `ranks`, which by default are their new indices.
    """
    has_lengths = isinstance(graph, LengthGraph)
    batch = LENGTHS_BATCH if has_lengths else BATCH
    if new_index is not None:
        sources = new_index.take(sources)
    ranks = sources if ranks is None else ranks
    # The ranks of all vertices are a permutation, whose inverse sorts it.
    ascending = rows.inverse(ranks) if len(sources) == graph.n else np.argsort(ranks).astype(np.uint32)
    zeros = np.zeros(
        (4 if isinstance(graph, LeafyGraph) else 3, graph.n if arrivals else 0), float if has_lengths else int
    )
    if arrivals:
        width = batch * (len(sources) // (batch * ARRIVAL_PARTS) + 1)
        parts = [sources[ascending[first : first + width]] for first in range(0, len(sources), width)]
        settings.require(len(parts) * zeros.nbytes, f"the sums of {graph.n:,} vertices")
        settings = settings.beside(len(parts) * zeros.nbytes)
    settings = settings.beside(graph.nbytes + HELD_BYTES_PER_VERTEX * graph.n, MIN_BATCH_SHARE)

    gpu_bytes = graph.nbytes + GPU_BYTES_PER_VERTEX * graph.n
    with dispatch.executor(settings, seconds.sum(), gpu_bytes, ("bfs",)) as executor:
        if not arrivals:
            parts = executor.partition(sources.take(ascending), seconds.take(ascending), batch)
        prepare: Callable[..., Any] = bfs.length_searcher if has_lengths else bfs.searcher
        searcher = executor.broadcast(graph, functools.partial(prepare, cutoff=cutoff))
        part_sums = executor.map(_search_part, parts, searcher=searcher, arrivals=arrivals, arguments=arguments)
        if not arrivals:
            return np.hstack([zeros, *part_sums.collect()]).take(rows.inverse(ascending), axis=1)
        sums: Sums = executor.reduce(part_sums, operator.iadd, zeros)
    return sums if new_index is None else sums[:, new_index]


def _search_part(
    sources: Vertices,
    executor: Executor,
    searcher: bfs.Searcher | bfs.LengthSearcher,
    arrivals: bool,
    arguments: tuple[int, ...],
) -> Sums:
    method: Callable[..., Sums] = searcher.arrival_sums if arrivals else searcher.level_sums
    return method(sources, *arguments, executor.tick)
