"""NetworkX's betweenness and eccentricity. What ours do not compute is left to NetworkX."""

from typing import Any

import networkx as nx
import numpy as np

from coresift.data.graph import Graph
from coresift.dispatch.settings import current
from coresift.graph import brokerage, centrality, farthest
from coresift.graph.distances import Distances
from coresift.kernels.bfs import REACHED
from coresift.kernels.types import F64Array, Vertices
from coresift.nx_backend.conversion import Distance, IndexedGraph
from coresift.nx_backend.native import BackendGraph, indexed


def _measured(graph: IndexedGraph, weight: Distance) -> Graph:
    if weight is None:
        return graph.unweighted
    finite, with_infinite = graph.with_lengths(weight, backwards=False)
    if with_infinite is not None:
        raise NotImplementedError("some lengths are infinite")
    return finite


def _ends(g: Graph, sources: Vertices | None) -> F64Array:
    """Return how many of the pairs that start at `sources`, and have a path, start or end at each vertex."""
    sources = np.arange(g.n_vertices, dtype=np.uint32) if sources is None else sources
    counts = Distances(g, "in", current()).sums_over(sources)[REACHED].astype(np.float64)
    counts[sources] += centrality.farness(g, sources, direction="out").reached
    return np.asarray(counts)


def _scores(graph: IndexedGraph, g: Graph, k: int | None, normalized: bool, seed: Any, of: str) -> F64Array:
    """Score "vertices", "edges" or vertices "with ends". A callable length makes `g` directed, but not the pairs."""
    try:
        if g.weighted:
            brokerage.check_lengths(g)
    except ValueError as error:
        raise NotImplementedError(str(error)) from None
    sources = None if k is None or k == len(graph.nodes) else graph.indices(seed.sample(graph.nodes, k))
    if sources is not None and not len(sources):
        raise ZeroDivisionError("k is 0, so there is nothing to estimate from")
    shares = brokerage.path_shares(g, sources, of == "edges", None, current())
    if of == "with ends":
        shares += _ends(g._unweighted, sources)
    scores = brokerage.scaled(shares, graph.unweighted, sources, of != "vertices", bool(normalized))
    if sources is not None and k == 1 and of == "vertices" and len(graph.nodes) > 2:
        scores[sources] = np.nan
    return scores


def _by_key(multigraph: Any, scores: dict[Any, float], weight: Distance) -> dict[Any, float]:
    """Share each pair's score among the shortest of its parallel edges."""
    found = dict.fromkeys(multigraph.edges, 0.0)
    for (u, v), score in scores.items():
        parallel = multigraph[u][v]
        lengths = {key: 1 if weight is None else data.get(weight, 1) for key, data in parallel.items()}
        if callable(weight):
            lengths = {key: weight(u, v, {key: data}) for key, data in parallel.items()}
        least = min((length for length in lengths.values() if length is not None), default=None)
        shortest = [key for key in lengths if lengths[key] == least]
        found |= {(u, v, key): score / len(shortest) for key in shortest}
    return found


def betweenness_centrality(
    G: BackendGraph,
    k: int | None = None,
    normalized: bool = True,
    weight: Distance = None,
    endpoints: bool = False,
    seed: Any = None,
) -> dict[Any, float]:
    graph = indexed(G)
    scores = _scores(graph, _measured(graph, weight), k, normalized, seed, "with ends" if endpoints else "vertices")
    return dict(zip(graph.nodes, scores.tolist(), strict=True))


def edge_betweenness_centrality(
    G: BackendGraph, k: int | None = None, normalized: bool = True, weight: Distance = None, seed: Any = None
) -> dict[tuple[Any, Any], float]:
    graph = indexed(G)
    g = _measured(graph, weight)
    scores = _scores(graph, g, k, normalized, seed, "edges")
    found: dict[tuple[Any, Any], float] = {}
    for tail, head, score in zip(*(own.tolist() for own in (*g._arcs()[:2], scores)), strict=True):
        if not graph.unweighted.directed and tail > head:
            tail, head = head, tail
        pair = graph.nodes[tail], graph.nodes[head]
        found[pair] = found.get(pair, 0.0) + score
    if not hasattr(graph, "original"):  # a coresift Graph's edges have no keys
        return found
    found = dict.fromkeys(graph.original.edges(), 0.0) | found
    return _by_key(graph.original, found, weight) if graph.original.is_multigraph() else found


def eccentricity(G: BackendGraph, v: Any = None, sp: Any = None, weight: Distance = None) -> Any:
    if sp is not None:
        raise NotImplementedError("the distances are given")
    graph = indexed(G)
    g, nodes = _measured(graph, weight), list(graph.nbunch_iter(v))
    vertices = graph.indices(nodes)
    # All reach all if one of them does, and they all reach that one.
    reaches_all = not nodes or centrality.farness(g, vertices[:1], direction="out").reached[0] == g.n_vertices - 1
    if reaches_all and g.directed and len(nodes) > 1:
        reach_first = centrality.harmonic(g._unweighted, vertices, direction="out", sources=vertices[:1]) > 0
        reaches_all = (reach_first | (vertices == vertices[0])).all()
    if not reaches_all:
        kind = "digraph is not strongly" if graph.unweighted.directed else "graph is not"
        raise nx.NetworkXError(f"Found infinite path length because the {kind} connected")
    found = dict(zip(nodes, farthest.eccentricity(g, vertices).tolist(), strict=True))
    return found[v] if v in graph else found
