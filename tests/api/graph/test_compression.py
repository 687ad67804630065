"""The compression that goes beyond blocks and twins: dominated edges, hanging parts and leaves."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from coresift.dispatch.settings import current
from coresift.graph import distances
from coresift.kernels.bfs import LeafyGraph
from coresift.kernels.bfs.host import rows
from tests import oracles
from tests.graphs import knotted_graphs, random_edges


def assert_exact(graph, sources=None, **options):
    """All three sums must be right at once, since `DynamicCloseness` starts from them."""
    n, directed = len(graph), graph.is_directed()
    tails, heads = np.array(graph.edges, np.uint32).reshape(-1, 2).T.copy()
    sources = np.array(range(n) if sources is None else sorted(sources), np.uint32)
    arcs = rows.from_edges(n, tails, heads, directed)
    found = distances.hop_sums(arcs, sources, current(**options), harmonic=True, compress=True)
    expected = oracles.level_sums(n, tails, heads, directed, arcs.weight, sources, distances.unit_for(n))
    np.testing.assert_array_equal(found, expected)


def website(directed=False):
    """A random core, with cliques, twins, long tails and trees on it."""
    graph = nx.DiGraph(random_edges(60, 200).T.tolist())
    for hub in range(12):
        nx.add_path(graph, [hub, *range(len(graph), len(graph) + hub)])
        graph.add_edges_from([(len(graph), hub), (len(graph), hub + 1), (len(graph), len(graph) + 1)])
        graph.add_edges_from([(len(graph), hub), (len(graph), hub + 1)])
        graph.add_edges_from(nx.complete_graph([hub, *range(len(graph), len(graph) + 4)], nx.DiGraph).edges)
    return graph if directed else nx.Graph(graph)


@pytest.fixture
def searched(monkeypatch):
    """The graphs that reach the search."""
    graphs, search = [], distances.search
    monkeypatch.setattr(distances, "search", lambda g, *args, **kw: graphs.append(g) or search(g, *args, **kw))
    return graphs


@settings(max_examples=200)
@given(knotted_graphs(), st.booleans(), st.data())
def test_every_sum_is_exact(graph, directed, data):
    if directed:
        graph = graph.to_directed()
        graph.remove_edges_from([arc for arc in graph.edges if data.draw(st.integers(0, 3)) == 3])
    assert_exact(graph, data.draw(st.none() | st.sets(st.sampled_from(sorted(graph)))))


def test_twins_on_cycles_of_three_are_merged(searched):
    layers = [range(5), range(5, 8), range(8, 12)]
    assert_exact(nx.DiGraph((u, v) for i in range(3) for u in layers[i - 1] for v in layers[i]))
    assert searched[0].n == 3


@pytest.mark.parametrize("directed", [False, True])
def test_every_device_counts_leaves(device, searched, directed):
    assert_exact(website(directed), device=device)
    assert isinstance(searched[0], LeafyGraph)


def test_workers_count_leaves(client, monkeypatch):
    monkeypatch.setattr("coresift.graph.search.ORDER_PAYS_SOURCES", 0)
    assert_exact(website(), client=client)


@pytest.mark.parametrize("sources", [None, range(0, 200, 3)])
def test_sources_and_targets_may_each_have_an_order(monkeypatch, sources):
    for name in ("ORDER_PAYS_SOURCES", "SECOND_ORDER_PAYS_SOURCES"):
        monkeypatch.setattr(f"coresift.graph.search.{name}", 0)
    graph = website(directed=True)
    assert_exact(graph, sources)
    expected = nx.harmonic_centrality(graph, sources=sources)
    found = cs.harmonic(graph, sources=sources, compress=False)
    np.testing.assert_allclose(found, [expected[v] for v in graph], 1e-12)


def test_only_a_core_and_one_path_are_searched(searched):
    graph = nx.cycle_graph(9)
    for _ in range(3):
        graph.add_edge(0, len(graph))
        graph = nx.compose(graph, nx.complete_graph(range(len(graph) - 1, len(graph) + 5)))
    assert_exact(graph)
    assert searched[0].n == 10
    assert searched[0].leaves.max() == 15


def test_a_clique_with_one_dominator_becomes_a_star(searched):
    graph = nx.lollipop_graph(40, 3)
    assert cs.closeness(graph, compress=True).tolist() == list(nx.closeness_centrality(graph).values())
    assert searched[0].n == 0


def test_it_is_left_out_where_it_would_not_pay_or_fit(searched, monkeypatch):
    g = cs.Graph.from_networkx(website())
    monkeypatch.setattr(distances, "COMPRESSION_PAYS_SOURCES", 0)
    monkeypatch.setattr(distances, "FURTHER_PAYS_SOURCES", 100)

    def is_folded(**options):
        searched.clear()
        with cs.config(device="cpu", **options):
            cs.harmonic(g)
        return isinstance(searched[0], LeafyGraph)

    assert is_folded(threads=1, memory_limit="10MB")
    assert not is_folded(threads=8)
    monkeypatch.setattr(distances, "COPY_BYTES_PER_VERTEX", 6000)
    assert not is_folded(threads=1, memory_limit="10MB")
