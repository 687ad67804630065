"""Core numbers: by peeling in memory, and otherwise by a vertex program (Montresor et al., TPDS 2013).

The program keeps an upper bound at each vertex. A vertex of core number k has k neighbours of at least k, so its bound
may fall to the *h-index* of their bounds. When none can fall, all are exact.
"""

from typing import Any

import numpy as np

from coresift import dispatch
from coresift.data.arrays import choice
from coresift.graph.sweep.passes import METHODS, HostGraph, sweeper_of
from coresift.kernels.bfs.host import rows
from coresift.kernels.edges.host.cores import peel
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.sparse import COO, MutableCSR, sorts
from coresift.kernels.types import I64Array

VERTEX_BYTES = 16  # of memory for each vertex, beside a sweep's own
PEELING_BYTES = 16  # for each edge: its two arcs, with repeats and without


def tighten_bound(v: Any) -> None:
    """The vertex program. A value is the bound, and may start at any number that is too high."""
    bound = min(v.value, len(v.edges))
    counts = np.zeros(bound + 1, np.int64)
    previous = -1
    for edge in v.edges:  # they are sorted by neighbour, so repeats lie side by side
        if edge.neighbor != previous and edge.neighbor != v.index:
            counts[min(edge.neighbor_value, bound)] += 1
        previous = edge.neighbor
    at_least = counts[bound]
    while at_least < bound:
        bound -= 1
        at_least += counts[bound]
    if bound < v.value:
        v.value = bound
        for edge in v.edges:
            if edge.neighbor_value > bound:
                edge.schedule()


def counting_repeats(g: Any) -> I64Array:
    """As `core_numbers`, for a graph in memory without loops, in which each repeat of an edge counts."""
    graph = HostGraph.ignoring_weights(g, VERTEX_BYTES)
    both_ways = sorts.from_coo([[COO(*graph.require_held(PEELING_BYTES))]], 0, graph.n, symmetric=True)
    offsets = both_ways.offsets.view(np.uint64)
    return peel(MutableCSR(offsets[:-1], offsets[1:], both_ways.columns), ONE_THREAD)


def core_numbers(g: Any, *, method: str = "auto") -> I64Array:
    """Return each vertex's core number: the highest k for which it lies in a subgraph whose degrees are all k or more.

    Directions, weights, loops and repeats are ignored. The result follows ``g.labels``.

    Parameters
    ----------
    g : Graph, shards, SciPy sparse matrix or NetworkX graph
    method : {"auto", "sweep"}, default "auto"
        ``"auto"`` peels the graph if it fits in memory, and otherwise runs the vertex program, to the same result.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.core_numbers(cs.Graph.from_edges([0, 1, 2, 2], [1, 2, 0, 3]))
    array([2, 2, 2, 1])
    """
    choice(method, "method", METHODS)
    graph = HostGraph.ignoring_weights(g, VERTEX_BYTES)
    if method == "auto" and (edges := graph.held(PEELING_BYTES)) is not None:
        with dispatch.host_threads(graph.settings) as thread_pool:
            return peel(rows.from_edges(graph.n, edges.tails, edges.heads, False, thread_pool).forward, thread_pool)
    bounds = np.full(graph.n, graph.n, np.int32)
    with sweeper_of(graph, directed=False) as sweeper:
        sweeper.run(tighten_bound, bounds)
    return bounds.astype(np.int64)
