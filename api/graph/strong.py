"""Strong components: by depth-first search in memory, and otherwise by three vertex programs (Orzan's colouring, 2004).

The programs split the vertices into ever smaller *groups*, none of which cuts a component. Only edges within a group
count. A round has three steps:

1. `trim`: a vertex without an edge in, or without one out, is a component by itself.
2. `spread_color`: each vertex takes the highest rank among those that reach it. The colours are the new groups.
3. `claim`: the vertex of that rank reaches all of its colour, so those that reach it back are its component.

Ranks are random, so that a long chain of components takes few rounds, however its vertices are numbered.
"""

from typing import Any

import numpy as np

from coresift import dispatch
from coresift.data.arrays import choice
from coresift.graph.components import connected_components
from coresift.graph.sweep.passes import METHODS, HostGraph, sweeper_of
from coresift.kernels.edges import Arcs
from coresift.kernels.edges.host.groups import numbered_in_order
from coresift.kernels.edges.host.strong import search_components
from coresift.kernels.sparse import COO, sorts
from coresift.kernels.types import I64Array, Vertices

VERTEX_BYTES = 24  # of memory for each vertex, beside a sweep's own
SEARCH_BYTES = 4  # for each edge

VALUE = np.dtype([("rank", np.uint32), ("group", np.uint32), ("color", np.uint32), ("is_open", np.bool_)], align=True)
"""Once a vertex is no longer open, its colour names its component."""


def trim(v: Any) -> None:
    own = v.value
    if not own.is_open:
        return
    for edges in (v.in_edges, v.out_edges):
        for edge in edges:
            if edge.neighbor_value.is_open and edge.neighbor_value.group == own.group and edge.neighbor != v.index:
                break
        else:
            own.is_open = False
    if not own.is_open:
        for edge in v.edges:
            if edge.neighbor_value.is_open and edge.neighbor_value.group == own.group:
                edge.schedule()


def spread_color(v: Any) -> None:
    own = v.value
    for edge in v.in_edges:
        other = edge.neighbor_value
        if other.is_open and other.group == own.group:
            own.color = max(own.color, other.color)
    for edge in v.out_edges:
        other = edge.neighbor_value
        if other.is_open and other.group == own.group and other.color < own.color:
            edge.schedule()


def claim(v: Any) -> None:
    """It runs first where the rank is the colour, and from there against the edges."""
    v.value.is_open = False
    for edge in v.in_edges:
        if edge.neighbor_value.is_open and edge.neighbor_value.color == v.value.color:
            edge.schedule()


def _by_coloring(graph: HostGraph) -> Vertices:
    values = np.zeros(graph.n, VALUE)
    ranks, colors, is_open = values["rank"], values["color"], values["is_open"]
    ranks[:] = np.random.default_rng(0).permutation(graph.n)
    is_open[:] = True
    with sweeper_of(graph, directed=graph.directed) as sweeper:
        while is_open.any():
            np.copyto(colors, ranks, where=is_open)
            sweeper.run(trim, values, is_open)
            sweeper.run(spread_color, values, is_open)
            sweeper.run(claim, values, is_open & (colors == ranks))
            values["group"] = colors
    return colors


def _by_search(graph: HostGraph, edges: Arcs) -> Vertices:
    with dispatch.host_threads(graph.settings) as thread_pool:
        return search_components(sorts.from_coo([[COO(*edges)]], 0, graph.n), thread_pool)


def in_order_of_search(g: Any) -> I64Array:
    """As `strong_components` of a directed graph in memory, but numbered such that no edge leads to a higher one."""
    graph = HostGraph.ignoring_weights(g, VERTEX_BYTES)
    return _by_search(graph, graph.require_held(SEARCH_BYTES)).astype(np.int64)


def strong_components(g: Any, *, method: str = "auto") -> I64Array:
    """Return the number of each vertex's strong component, in which every vertex has a path to every other.

    Components are numbered from 0, in the order of their first vertices in ``g.labels``. Those of an undirected graph
    are its `connected_components`.

    Parameters
    ----------
    g : Graph, shards, SciPy sparse matrix or NetworkX graph
    method : {"auto", "sweep"}, default "auto"
        ``"auto"`` searches the graph if it fits in memory, and otherwise runs the vertex programs, to the same result.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.strong_components(cs.Graph.from_edges([0, 1, 1], [1, 0, 2], directed=True))
    array([0, 0, 1])
    """
    choice(method, "method", METHODS)
    graph = HostGraph.ignoring_weights(g, VERTEX_BYTES)
    if method == "auto" and not graph.directed:
        return np.asarray(connected_components(graph.g))
    if method == "auto" and (edges := graph.held(SEARCH_BYTES)) is not None:
        return numbered_in_order(_by_search(graph, edges))
    return numbered_in_order(_by_coloring(graph))
