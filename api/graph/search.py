"""Sums over the distances from many sources: one batched search, spread over the dispatcher."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch import executor
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor
from coresift.kernels import bfs
from coresift.kernels.bfs import BATCH, LENGTHS_BATCH, Adjacency, Weighted
from coresift.kernels.bfs.host import order, rows
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.types import F64Array, I64Array, Vertices

Sums = NDArray[Any]
"""Three rows: integers for hops, and floats where arcs have lengths."""

ORDER_PAYS_SOURCES = 2 * BATCH  # renumbering costs about as much as two batches
GPU_BYTES_PER_VERTEX = 300  # for the narrowest batch
HELD_BYTES_PER_VERTEX = 120  # beside the batches: the sums, the order, and what leads back from a compressed graph
LEAST_SHARE = 0.7  # of the limit, for the batches. A GPU or a worker holds nothing else
ARRIVAL_PARTS = 16  # each returns sums for all vertices. The number is fixed: it decides the order of float sums

# A batch visits each vertex that it reaches in about depth / 2 levels, within these bounds.
FEWEST_VISITS, MOST_VISITS = 2, 40
ARCS_PER_VISIT = 6  # a visit's own cost, beside that of the vertex's arcs
SECONDS_PER_ARC = 1e-9
SECONDS_PER_LENGTH = 3e-9  # for one source


class TooLongError(Exception):
    """A search was not started, since it would take one core so many `seconds`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


def pass_seconds(graph: Adjacency) -> float:
    """Return one core's time for a batch to visit every vertex once."""
    return (len(graph.forward.targets) + ARCS_PER_VISIT * graph.n) * SECONDS_PER_ARC


def search(
    graph: Adjacency,
    sources: Vertices,
    unit: int,
    settings: Settings,
    thread_pool: ThreadPool,
    arrivals: bool = False,
    most_seconds: float = math.inf,
) -> I64Array:
    """Return `bfs.Searcher.level_sums` for distinct `sources`, or else its `arrival_sums`."""
    place = None
    if len(sources) > ORDER_PAYS_SOURCES:
        near = order.locality_order(graph)
        place, seconds = rows.inverse(near.vertices), seconds_of(graph, near).take(sources)
        if seconds.sum() > most_seconds:
            raise TooLongError(float(seconds.sum()))
        graph = rows.renumbered(graph, near.vertices, place, graph.weight.take(near.vertices), thread_pool)
    else:
        seconds = np.full(len(sources), pass_seconds(graph) * FEWEST_VISITS / BATCH)
    return _spread(graph, place, sources, seconds, arrivals, settings, unit=unit)


def measure(
    graph: Weighted, place: Vertices, sources: Vertices, settings: Settings, arrivals: bool = False
) -> F64Array:
    """As `search`, where vertex v is ``place[v]`` of a graph with lengths."""
    seconds = np.full(len(sources), (len(graph.lengths) + graph.n) * SECONDS_PER_LENGTH)
    return _spread(graph, place, sources, seconds, arrivals, settings)


def _spread(
    graph: Adjacency | Weighted,
    place: Vertices | None,
    sources: Vertices,
    seconds: F64Array,
    arrivals: bool,
    settings: Settings,
    **shared: int,
) -> Sums:
    prepare, batch, kind = (
        (bfs.measurer, LENGTHS_BATCH, float) if isinstance(graph, Weighted) else (bfs.searcher, BATCH, int)
    )
    sources = sources if place is None else place.take(sources)
    turn = rows.inverse(sources) if len(sources) == graph.n else np.argsort(sources).astype(np.uint32)
    sums = np.zeros((3, graph.n if arrivals else 0), kind)
    if arrivals:
        width = batch * (len(sources) // (batch * ARRIVAL_PARTS) + 1)
        parts = [sources[turn[first : first + width]] for first in range(0, len(sources), width)]
        settings.require(len(parts) * sums.nbytes, f"the sums of {graph.n:,} vertices")
        settings = settings.beside(len(parts) * sums.nbytes)
    settings = settings.beside(graph.nbytes + HELD_BYTES_PER_VERTEX * graph.n, LEAST_SHARE)
    with executor(settings, seconds.sum(), graph.nbytes + GPU_BYTES_PER_VERTEX * graph.n, ("bfs",)) as run:
        if not arrivals:
            parts = run.partition(sources.take(turn), seconds.take(turn), batch)
        found = run.map(_search_part, parts, searcher=run.replicate(graph, prepare), arrivals=arrivals, **shared)
    if arrivals:
        return np.asarray(sum(found, sums))[:, slice(None) if place is None else place]
    return np.hstack([sums, *found]).take(rows.inverse(turn), axis=1)


def _search_part(sources: Vertices, run: Executor, searcher: Any, arrivals: bool, **shared: int) -> Any:
    return (searcher.arrival_sums if arrivals else searcher.level_sums)(sources, *shared.values(), run.tick)


def seconds_of(graph: Adjacency, near: order.Order) -> F64Array:
    """Count each vertex's work as a source, from the size and depth of its component."""
    vertices, arcs, depths = near.totals.sum(axis=0, keepdims=True).T if graph.directed else near.totals.T
    visits = np.clip(depths / vertices / 2, FEWEST_VISITS, MOST_VISITS)
    seconds: F64Array = (arcs + ARCS_PER_VISIT * vertices) * visits * SECONDS_PER_ARC / BATCH
    return seconds.repeat(graph.n) if graph.directed else seconds.take(near.tree)
