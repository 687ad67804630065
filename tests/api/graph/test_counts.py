"""Components and triangles."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given

import coresift as cs
from tests.graphs import any_graphs, random_graph, skewed_graph, to_networkx


def assert_networkx_s(g, graph, **options):
    simple = nx.Graph(graph)
    assert cs.triangles(g, **options).tolist() == list(map(nx.triangles(simple).get, simple))
    number = {v: i for i, component in enumerate(nx.connected_components(simple)) for v in component}
    assert cs.connected_components(g, **options).tolist() == list(map(number.get, simple))


@given(any_graphs())
def test_small_graphs(graph):
    assert_networkx_s(graph, graph)


@pytest.mark.parametrize("directed", [False, True])
def test_a_graph_with_hubs(device, directed):
    g = skewed_graph(directed=directed, weighted=directed)
    assert_networkx_s(g, to_networkx(g), device=device)


def test_cases(device):
    assert cs.triangles(cs.Graph.from_edges([0, 1, 2, 0], [1, 2, 0, 0]), device=device).tolist() == [1, 1, 1]
    assert cs.connected_components(cs.Graph.from_edges([0, 2], [1, 3]), device=device).tolist() == [0, 0, 1, 1]
    for graph in (nx.Graph(), nx.empty_graph(3), nx.Graph([(0, 0)])):
        assert_networkx_s(graph, graph, device=device)


def test_forests_of_several_threads_are_joined():
    ends = np.random.default_rng(0).integers(0, 40, (2, 400_000)) + np.arange(400_000) // 4000 * 39
    ends[:, 200_000:] += 100
    with cs.config(threads=3):
        found = cs.connected_components(g := cs.Graph.from_edges(*ends))
    np.testing.assert_array_equal(found, g.labels > 50 * 39)


@pytest.mark.parametrize("call", [cs.triangles, cs.connected_components, cs.pagerank])
def test_vertices_that_do_not_fit_are_refused(call):
    g = random_graph(5000, 5000)
    with cs.config(memory_limit="10kB"), pytest.raises(cs.MemoryLimitError, match="needs"):
        call(g)
