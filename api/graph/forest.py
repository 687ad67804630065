"""A minimum spanning forest by Borůvka's rounds, in each of which every tree takes the lightest edge that leaves it.

A scan of the edges finds those in any order, and so needs no working copy. The vertex program finds them too.
"""

from typing import Any

import numpy as np

from coresift import dispatch
from coresift.data.arrays import choice
from coresift.data.graph import Graph
from coresift.data.graph_arguments import Weight
from coresift.dispatch.settings import flag
from coresift.graph.sweep.passes import METHODS, HostGraph, sweeper_of
from coresift.kernels.edges import Arcs
from coresift.kernels.edges.host import arcs
from coresift.kernels.edges.host.forest import Forest

VERTEX_BYTES = 32  # of memory for each vertex, beside a sweep's own
CROSSING_BYTES = 32  # for each edge that is held between rounds: twice its size, since runs are read beside it

VALUE = np.dtype([("weight", np.float64), ("other_end", np.int64)])


def find_lightest_edge(v: Any, tree_of: Any, sign: float) -> None:
    """The vertex program. Edges are sorted by neighbour, so of equal weights the first is `Forest`'s choice."""
    own = v.value
    own.other_end = -1
    for edge in v.edges:
        leaves_tree = tree_of[edge.neighbor] != tree_of[v.index]
        if leaves_tree and (own.other_end < 0 or sign * edge.weight < sign * own.weight):
            own.weight, own.other_end = edge.weight, edge.neighbor


def _grow_by_program(graph: HostGraph, forest: Forest, sign: float) -> None:
    values, on_border = np.zeros(graph.n, VALUE), np.ones(graph.n, np.bool_)
    with sweeper_of(graph, directed=False) as sweeper:
        while on_border.any():
            sweeper.run(find_lightest_edge, values, on_border, (forest.tree_of, sign))
            on_border = values["other_end"] >= 0
            ends = np.flatnonzero(on_border).astype(np.uint32)
            forest.offer(Arcs(ends, values["other_end"][ends].astype(np.uint32), values["weight"][ends]), sign)
            forest.join()


def _grow_by_scans(graph: HostGraph, forest: Forest, sign: float) -> None:
    """Once the edges that still join two trees fit in memory, the later rounds read only those."""
    held: Arcs | None = None
    n_crossing = graph.n_edges
    with dispatch.host_threads(graph.settings) as thread_pool:
        while n_crossing:
            runs = graph.runs() if held is None else graph.runs_of(held)
            if held is None and n_crossing * CROSSING_BYTES <= graph.free_bytes:
                held = arcs.empty(n_crossing, graph.weighted)
            n_crossing = 0
            for run in runs:
                n_crossing += forest.offer(run, sign, None if held is None else held.run(n_crossing, held.size))
                thread_pool.tick(0)
            held = None if held is None else held.run(0, n_crossing)
            forest.join()


def spanning_forest(g: Any, *, maximum: bool = False, weight: Weight = "auto", method: str = "auto") -> Graph:
    """Return the edges of least total weight that connect each component, as an undirected Graph on the same vertices.

    Directions are ignored. Among equal weights, edges between earlier vertices of ``g.labels`` come first, so the
    result does not depend on the order of the edges.

    Parameters
    ----------
    g : Graph, shards, SciPy sparse matrix or NetworkX graph
    maximum : bool, default False
        Whether to find the greatest total weight instead.
    weight : "auto", None, True or str, default "auto"
        As in `pagerank`. Weights may be negative. Without any, all edges weigh the same.
    method : {"auto", "sweep"}, default "auto"
        ``"auto"`` scans the edges, at most about log₂ n times. The vertex program gives the same result more slowly.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.spanning_forest(cs.Graph.from_edges([0, 1, 0], [1, 2, 2], [1.5, 1.0, 4.0])).edges()
    (array([0, 1]), array([1, 2]), array([1.5, 1. ]))
    """
    sign = -1.0 if flag(maximum, "maximum") else 1.0
    grow = _grow_by_scans if choice(method, "method", METHODS) == "auto" else _grow_by_program
    graph = HostGraph(g, VERTEX_BYTES, weight)
    forest, weighted = Forest(graph.n), graph.weighted
    grow(graph, forest, sign)
    edges = forest.edges(sign, weighted)
    return Graph(graph.g._labels, edges.tails, edges.heads, edges.weights if weighted else None)
