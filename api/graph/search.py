"""Sums over the distances from many sources: one batched BFS, spread over the dispatcher."""

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch import executor
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor
from coresift.kernels import bfs
from coresift.kernels.bfs import BATCH, Adjacency, Integers, Vertices
from coresift.kernels.bfs.host import order, rows

ORDER_PAYS_SOURCES = 2 * BATCH  # renumbering costs about as much as two batches
GPU_BYTES_PER_VERTEX = 300  # for the narrowest batch

# A batch visits each vertex that it reaches in about depth / 2 levels, within these bounds.
FEWEST_VISITS, MOST_VISITS = 2, 40
ARCS_PER_VISIT = 6  # a visit's own cost, beside that of the vertex's arcs
SECONDS_PER_ARC = 1e-9


def search(graph: Adjacency, sources: Vertices, unit: int, settings: Settings) -> Integers:
    """Return `bfs.Searcher.level_sums` for distinct `sources`."""
    if len(sources) > ORDER_PAYS_SOURCES:
        near = order.locality_order(graph)
        place, seconds = rows.inverse(near.vertices), _seconds(graph, near)[sources]
        graph, sources = rows.renumbered(graph, near.vertices, place, graph.weight[near.vertices]), place[sources]
    else:
        whole = len(graph.forward.targets) + ARCS_PER_VISIT * graph.n
        seconds = np.full(len(sources), whole * FEWEST_VISITS * SECONDS_PER_ARC / BATCH)
    turn = np.argsort(sources)
    with executor(settings, seconds.sum(), graph.nbytes + GPU_BYTES_PER_VERTEX * graph.n) as run:
        parts = run.partition(sources[turn], seconds[turn], BATCH)
        found = run.map(_search_part, parts, searcher=run.replicate(graph, bfs.searcher), unit=unit)
    sums = np.empty((3, len(sources)), np.int64)
    if found:
        sums[:, turn] = np.hstack(found)
    return sums


def _search_part(sources: Vertices, run: Executor, searcher: bfs.Searcher, unit: int) -> Integers:
    return searcher.level_sums(sources, unit, run.tick)


def _seconds(graph: Adjacency, near: order.Order) -> NDArray[np.float64]:
    """Count each vertex's work as a source, from the size and depth of its component."""
    component = np.zeros_like(near.tree) if graph.directed else near.tree
    arcs = np.bincount(component, graph.forward.degrees + ARCS_PER_VISIT)
    visits = np.clip(np.bincount(component, near.depth) / np.bincount(component) / 2, FEWEST_VISITS, MOST_VISITS)
    return np.asarray(arcs * visits * SECONDS_PER_ARC / BATCH, np.float64)[component]
