"""NetworkX's core numbers, strong components, spanning trees and label propagation, with its arguments and errors."""

import array
from collections.abc import Hashable, Iterator
from typing import Any

import networkx as nx
import numpy as np

from coresift.data.graph import Graph
from coresift.graph import cores, strong
from coresift.graph.communities import label_propagation
from coresift.graph.forest import spanning_forest
from coresift.graph.passes import MAX_WEIGHT, MIN_WEIGHT
from coresift.nx_backend.conversion import Converted
from coresift.nx_backend.native import BackendGraph, indexed
from coresift.nx_backend.passes import as_sets

ALGORITHMS = ("kruskal", "prim", "boruvka", "borůvka")


def core_number(G: BackendGraph) -> dict[Any, int]:
    """In a directed graph, NetworkX counts an edge each way as two."""
    graph = indexed(G)
    g = graph.unweighted
    if (g._source == g._target).any():
        raise nx.NetworkXNotImplemented("Input graph has self loops; remove them first")
    numbers = cores.counting_repeats(g) if g.directed else cores.core_numbers(g)
    return dict(zip(graph.nodes, numbers.tolist(), strict=True))


def strongly_connected_components(G: BackendGraph) -> Iterator[set[Any]]:
    """They come in NetworkX's order, in which no component has an edge to a later one."""
    graph = indexed(G)
    return as_sets(graph.nodes, strong.in_order_of_search(graph.unweighted))


def number_strongly_connected_components(G: BackendGraph) -> int:
    return int(strong.strong_components(indexed(G).unweighted).max(initial=-1)) + 1


def asyn_lpa_communities(G: BackendGraph, weight: Hashable = None, seed: Any = None) -> Iterator[set[Any]]:
    graph = indexed(G)
    g = graph.unweighted if weight is None else graph.with_weights(weight, MIN_WEIGHT, MAX_WEIGHT)
    if g is None or graph.unweighted.directed:
        raise NotImplementedError(f"G must be undirected, and each weight 0 or from {MIN_WEIGHT:g} to {MAX_WEIGHT:g}")
    return as_sets(graph.nodes, label_propagation(g, random_state=seed.randint(0, 2**31 - 2) if seed else None))


def _kruskal_edges(G: Converted, weight: Hashable, ignore_nan: bool, maximum: bool) -> list[Any]:
    """Return the edges that NetworkX's Kruskal would take. Each weighs its rank there, which also names it."""
    original, graph = G.original, G.indexed()
    edges = list(original.edges(keys=True, data=True) if original.is_multigraph() else original.edges(data=True))
    try:
        weights = np.asarray(array.array("d", [edge[-1].get(weight, 1) for edge in edges]))
    except (OverflowError, TypeError) as error:
        raise NotImplementedError("each weight must be a number that fits a float") from error
    is_nan = np.isnan(weights)
    if is_nan.any() and not ignore_nan:
        raise ValueError(f"the edge {edges[int(is_nan.argmax())]} has the weight NaN")
    order = np.argsort(-weights if maximum else weights, kind="stable")[: len(edges) - np.count_nonzero(is_nan)]
    sources, targets = (graph.indices((edge[end] for edge in edges), len(edges))[order] for end in (0, 1))
    ranks = spanning_forest(Graph(np.arange(len(graph.nodes)), sources, targets, np.arange(len(order))))._weights
    assert ranks is not None
    return [edges[i] for i in order[np.sort(ranks).astype(np.int64)].tolist()]


def _spanning_tree(G: BackendGraph, weight: Hashable, algorithm: str, ignore_nan: bool, maximum: bool) -> Any:
    original: Any = G.original if isinstance(G, Converted) else G
    is_native = not isinstance(original, nx.Graph)
    if original.directed if is_native else original.is_directed():
        raise nx.NetworkXNotImplemented("not implemented for directed type")
    if algorithm not in ALGORITHMS:
        raise ValueError(f"{algorithm} is not a valid choice for an algorithm.")
    if is_native:
        return spanning_forest(original, maximum=maximum, weight=weight if original.weighted else None)  # type: ignore[arg-type]
    assert isinstance(G, Converted)
    tree = type(original)()
    tree.graph.update(original.graph)
    tree.add_nodes_from(original.nodes(data=True))
    tree.add_edges_from(_kruskal_edges(G, weight, ignore_nan, maximum))
    return tree


def minimum_spanning_tree(
    G: BackendGraph, weight: Hashable = "weight", algorithm: str = "kruskal", ignore_nan: bool = False
) -> Any:
    return _spanning_tree(G, weight, algorithm, ignore_nan, maximum=False)


def maximum_spanning_tree(
    G: BackendGraph, weight: Hashable = "weight", algorithm: str = "kruskal", ignore_nan: bool = False
) -> Any:
    return _spanning_tree(G, weight, algorithm, ignore_nan, maximum=True)
