"""NetworkX's closeness and harmonic centrality, with its arguments and its errors."""

from typing import Any

import networkx as nx
import numpy as np

from coresift.graph import centrality
from coresift.kernels.types import Vertices
from coresift.nx_backend.conversion import Distance, Numbered
from coresift.nx_backend.native import Given, numbered


def closeness_centrality(
    G: Given, u: Any = None, distance: Distance = None, wf_improved: bool = True
) -> dict[Any, float] | float:
    graph, wf_improved = numbered(G), bool(wf_improved)
    if u is not None and u not in graph:
        raise nx.NodeNotFound(f"Source {u} is not in G")
    vertices = None if u is None else graph.places([u])
    if distance is None:
        scores = centrality.closeness(graph.hops, vertices, wf_improved=wf_improved)
    else:
        finite, whole = graph.measured(distance, backwards=True)
        sums = centrality.farness(finite, vertices, direction="out")
        scores = sums.closeness(finite.n_vertices, wf_improved=wf_improved)
        if whole is not None:  # NetworkX adds an infinite distance to the total
            scores[centrality.farness(whole, vertices, direction="out").reached > sums.reached] = 0
    return dict(zip(graph.nodes, scores.tolist(), strict=True)) if u is None else float(scores[0])


def _bunch(graph: Numbered, nbunch: Any) -> Vertices:
    return np.unique(graph.places(graph.bunch(nbunch)))


def harmonic_centrality(
    G: Given, nbunch: Any = None, distance: Distance = None, sources: Any = None
) -> dict[Any, float]:
    graph = numbered(G)
    scored, others = _bunch(graph, nbunch), _bunch(graph, sources)
    vertices, ends = (None if len(places) == len(graph.nodes) else places for places in (scored, others))
    if distance is None:
        scores = centrality.harmonic(graph.hops, vertices, sources=ends)
    else:
        # NetworkX searches from the smaller set, and that decides which way round `distance` gets an edge.
        backwards = len(scored) < len(others)
        finite, _ = graph.measured(distance, backwards)
        scores = centrality.harmonic(finite, vertices, direction="out" if backwards else "in", sources=ends)
    return dict(zip(map(graph.nodes.__getitem__, scored.tolist()), scores.tolist(), strict=True))
