"""Graphs for tests."""

import networkx as nx
import numpy as np
from hypothesis import strategies as st

import coresift as cs


def random_edges(n, m, seed=0):
    return np.random.default_rng(seed).integers(0, n, (2, m))


def grid_edges(rows, columns):
    v = np.arange(rows * columns).reshape(rows, columns)
    return np.array([np.append(v[1:], v[:, 1:]), np.append(v[:-1], v[:, :-1])])


def random_graph(n, m, directed=False):
    return cs.Graph.from_edges(*random_edges(n, m), directed=directed)


def edge_set(g):
    source, target, _ = g.edges()
    return sorted(zip(source.tolist(), target.tolist(), strict=True))


@st.composite
def knotted_graphs(draw):
    """Graphs grown by the steps that compression undoes: leaves, twins of both kinds, cycles and new components."""
    graph = nx.empty_graph(1)
    for step in draw(
        st.lists(st.sampled_from(["leaf", "twin", "adjacent twin", "edge", "cycle", "lone"]), max_size=30)
    ):
        new, (u, v) = len(graph), draw(st.tuples(*[st.integers(0, len(graph) - 1)] * 2))
        if step == "edge":
            graph.add_edge(u, v)
        elif step == "cycle":
            nx.add_cycle(graph, [u, *range(new, new + 2 + v % 3)])
        else:
            neighbours = {"leaf": [u], "twin": [*graph[u]], "adjacent twin": [u, *graph[u]], "lone": []}[step]
            graph.add_node(new)
            graph.add_edges_from((new, w) for w in neighbours)
    shuffled = nx.Graph()
    shuffled.add_nodes_from(draw(st.permutations(list(graph))))
    shuffled.add_edges_from(graph.edges)
    return shuffled


@st.composite
def any_graphs(draw):
    """Small graphs of NetworkX's four classes, with loops, repeats and lone vertices."""
    n = draw(st.integers(1, 25))
    graph = nx.empty_graph(n, draw(st.sampled_from([nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])))
    graph.add_edges_from(draw(st.lists(st.tuples(*[st.integers(0, n - 1)] * 2), max_size=60)))
    return graph


@st.composite
def with_lengths(draw, graphs):
    graph = draw(graphs)
    for *_, data in graph.edges(data=True):
        data["length"] = draw(st.sampled_from([0, 0.1, 0.25, 1, 3, 1e6]))
    return graph


def skewed_graph(n=300, m=2000, directed=False, weighted=False, seed=0):
    """It has hubs, loops, repeats, small components, gaps between its labels and, if weighted, weights of 0."""
    rng = np.random.default_rng(seed)
    ends = np.hstack([(n * rng.random((2, m)) ** 3).astype(int), [[n + 1, n + 2, n + 5], [n + 2, n + 3, n + 5]]])
    weights = rng.random(m + 3) * rng.integers(0, 6, m + 3) if weighted else None
    return cs.Graph.from_edges(*(ends * 7 % 1009 * 3), weights, directed)


def to_networkx(g):
    graph = nx.empty_graph(g.labels.tolist(), nx.MultiDiGraph if g.directed else nx.MultiGraph)
    source, target, weights = g.edges()
    graph.add_weighted_edges_from(
        zip(source.tolist(), target.tolist(), np.ones(g.n_edges) if weights is None else weights, strict=True)
    )
    return graph
