"""NetworkX's closeness and harmonic centrality, with its arguments and its errors.

`indexed` numbers a graph's nodes from 0. It has the graph as a `Graph` in hops, or with the lengths that `distance`
gives. Edges of infinite length are left out of that one; if there are any, a second graph has them too.
"""

from typing import Any

import networkx as nx
import numpy as np

from coresift.graph import centrality
from coresift.kernels.types import Vertices
from coresift.nx_backend.conversion import Distance, IndexedGraph
from coresift.nx_backend.native import BackendGraph, indexed


def closeness_centrality(
    G: BackendGraph, u: Any = None, distance: Distance = None, wf_improved: bool = True
) -> dict[Any, float] | float:
    graph = indexed(G)
    wf_improved = bool(wf_improved)
    if u is not None and u not in graph:
        raise nx.NodeNotFound(f"Source {u} is not in G")
    vertices = None if u is None else graph.indices([u])
    if distance is None:
        scores = centrality.closeness(graph.unweighted, vertices, wf_improved=wf_improved)
    else:
        # Closeness uses the distances to a node, so NetworkX searches from it in the reversed graph.
        finite, with_infinite = graph.with_lengths(distance, backwards=True)
        sums = centrality.farness(finite, vertices, direction="out")
        scores = sums.closeness(finite.n_vertices, wf_improved=wf_improved)
        if with_infinite is not None:  # NetworkX adds an infinite distance to the total
            scores[centrality.farness(with_infinite, vertices, direction="out").reached > sums.reached] = 0
    return dict(zip(graph.nodes, scores.tolist(), strict=True)) if u is None else float(scores[0])


def _nbunch_indices(graph: IndexedGraph, nbunch: Any) -> Vertices:
    """Return the distinct indices, ascending, of the nodes that `nbunch` names."""
    return np.unique(graph.indices(graph.nbunch_iter(nbunch)))


def harmonic_centrality(
    G: BackendGraph, nbunch: Any = None, distance: Distance = None, sources: Any = None
) -> dict[Any, float]:
    graph = indexed(G)
    scored = _nbunch_indices(graph, nbunch)
    summed_over = _nbunch_indices(graph, sources)
    vertices = None if len(scored) == len(graph.nodes) else scored  # None is all
    ends = None if len(summed_over) == len(graph.nodes) else summed_over
    if distance is None:
        scores = centrality.harmonic(graph.unweighted, vertices, sources=ends)
    else:
        # NetworkX searches from the smaller set, and that decides which way round `distance` gets an edge.
        backwards = len(scored) < len(summed_over)
        finite, _ = graph.with_lengths(distance, backwards)
        scores = centrality.harmonic(finite, vertices, direction="out" if backwards else "in", sources=ends)
    return dict(zip(map(graph.nodes.__getitem__, scored.tolist()), scores.tolist(), strict=True))
