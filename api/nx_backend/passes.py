"""NetworkX's PageRank, components and triangles, with its arguments and its errors.

`indexed` numbers a graph's nodes from 0, and has it as a `Graph`. NotImplementedError leaves a call to NetworkX.
"""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import networkx as nx
import numpy as np

from coresift.dispatch.settings import current
from coresift.graph import components, ranks
from coresift.graph.passes import MAX_WEIGHT, MIN_WEIGHT, EdgeSource
from coresift.graph.triangles import triangles as count_triangles
from coresift.kernels.types import F64Array, I64Array
from coresift.nx_backend.native import BackendGraph, indexed


def _distribution(given: Mapping[Any, Any], nodes: list[Any], name: str) -> F64Array:
    """Return a mapping of nodes as an array that sums to 1."""
    weights = np.array([given.get(node, 0) for node in nodes], np.float64)
    if name == "personalization" and not weights.sum():
        raise ZeroDivisionError  # as NetworkX does
    if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise NotImplementedError(f"{name} must be finite, not negative, and not all 0")
    return np.asarray(weights / weights.sum())


def pagerank(
    G: BackendGraph,
    alpha: float = 0.85,
    personalization: Mapping[Any, Any] | None = None,
    max_iter: int = 100,
    tol: float = 1e-6,
    nstart: Mapping[Any, Any] | None = None,
    weight: Hashable = "weight",
    dangling: Mapping[Any, Any] | None = None,
) -> dict[Any, float]:
    """Run NetworkX's plain power iteration and stop where it does, even if that is far from converged."""
    graph = indexed(G)
    nodes = graph.nodes
    if not nodes:
        return {}
    settings = current()
    uniform = np.array([1 / len(nodes)])  # a single number stands for all nodes
    restart = uniform if personalization is None else _distribution(personalization, nodes, "personalization")
    from_dangling = restart if dangling is None else _distribution(dangling, nodes, "dangling")
    start = uniform if nstart is None else _distribution(nstart, nodes, "nstart")
    g = graph.with_weights(weight, MIN_WEIGHT, MAX_WEIGHT) if 0 <= alpha <= 1 else None
    if g is None:
        raise NotImplementedError(
            f"alpha must be from 0 to 1, and each weight 0 or from {MIN_WEIGHT:g} to {MAX_WEIGHT:g}"
        )
    if max_iter > 0:
        edges = EdgeSource(g, settings, ranks.VERTEX_BYTES)
        distributions = ranks.Distributions(restart, from_dangling, start)
        schedule = ranks.PlainSchedule(len(nodes) * tol, max_iter)
        scores, schedule = ranks.iterate(edges, distributions, float(alpha), schedule, max_iter)
        if schedule.has_converged:
            return dict(zip(nodes, scores.tolist(), strict=True))
    raise nx.PowerIterationFailedConvergence(max_iter)


def as_sets(nodes: list[Any], group_of: I64Array) -> Iterator[set[Any]]:
    """Yield the nodes of each group, in the order of the groups' numbers."""
    by_group = np.argsort(group_of, kind="stable").tolist()
    first = 0
    for size in np.bincount(group_of).tolist():
        end = first + size
        yield set(map(nodes.__getitem__, by_group[first:end]))
        first = end


def connected_components(G: BackendGraph) -> Iterator[set[Any]]:
    graph = indexed(G)
    yield from as_sets(graph.nodes, components.connected_components(graph.unweighted))


def number_connected_components(G: BackendGraph) -> int:
    return int(components.connected_components(indexed(G).unweighted).max(initial=-1)) + 1


def triangles(G: BackendGraph, nodes: Any = None) -> dict[Any, int] | int:
    graph = indexed(G)
    counts = dict(zip(graph.nodes, count_triangles(graph.unweighted).tolist(), strict=True))
    if nodes is None:
        return counts
    if nodes in graph:
        return int(counts[nodes])
    return {node: counts[node] for node in graph.nbunch_iter(nodes)}
