"""The NetworkX backend against NetworkX itself. Each of our calls converts the graph anew."""

import functools
from collections.abc import Iterator

import networkx as nx
import numpy as np

from bench.gaps import Case, as_good, close, of_size
from bench.gaps.of_graphs import edges_of


def same_scores(ours, theirs):
    assert ours.keys() == theirs.keys()
    close([ours[key] for key in theirs], list(theirs.values()), 1e-3)


def same_sets(ours, theirs):
    assert {*map(frozenset, ours)} == {*map(frozenset, theirs)}


def same_tree(ours, theirs):
    same_sets(ours.edges, theirs.edges)


def graph_of(n, kind=nx.Graph):
    edges = edges_of(n).T.tolist()
    lengths = np.random.default_rng(3).uniform(1, 9, len(edges)).tolist()
    return kind((u, v, {"weight": length}) for (u, v), length in zip(edges, lengths, strict=True))


def run(function, graph, backend):
    graph.__networkx_cache__.clear()
    result = function(graph, backend=backend)
    return list(result) if isinstance(result, Iterator) else result


def cases(size):
    n = of_size(size, 40, 3000)
    graph, directed, for_paths = graph_of(n), graph_of(n, nx.DiGraph), graph_of(of_size(size, 40, 120))
    modular = as_good(lambda groups: 1 - nx.community.modularity(graph, groups), 0.5)
    table = [
        (nx.closeness_centrality, for_paths, same_scores),
        (nx.harmonic_centrality, for_paths, same_scores),
        (nx.eccentricity, for_paths, same_scores),
        (nx.betweenness_centrality, for_paths, same_scores),
        (nx.edge_betweenness_centrality, for_paths, same_scores),
        (nx.pagerank, graph, same_scores),
        (nx.triangles, graph, same_scores),
        (nx.core_number, graph, same_scores),
        (nx.connected_components, graph, same_sets),
        (nx.number_connected_components, graph, close),
        (nx.weakly_connected_components, directed, same_sets),
        (nx.number_weakly_connected_components, directed, close),
        (nx.strongly_connected_components, directed, same_sets),
        (nx.number_strongly_connected_components, directed, close),
        (nx.minimum_spanning_tree, graph, same_tree),
        (nx.maximum_spanning_tree, graph, same_tree),
        (nx.community.asyn_lpa_communities, graph, modular),
    ]
    for function, g, check in table:
        ours, theirs = (functools.partial(run, function, g, backend) for backend in ("coresift", "networkx"))
        yield Case(f"nx.{function.__name__}", ours, {"NetworkX": theirs}, check)
