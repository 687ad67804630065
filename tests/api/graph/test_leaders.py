"""The best vertices, and the best groups."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from coresift.graph import distances, group, leaders
from tests.graphs import any_graphs, grid_edges, knotted_graphs, random_graph, with_lengths

directions = st.sampled_from(["in", "out"])


@pytest.fixture
def small_rounds(monkeypatch):
    """So that the bounds decide in small graphs too."""
    for name, value in [("SHALLOW_ROUND", 2), ("DEEP_ROUND", 2), ("SHALLOW_YIELD", 0), ("DEEP_YIELD", 0)]:
        monkeypatch.setattr(leaders, name, value)
    monkeypatch.setattr("coresift.graph.search.ORDER_PAYS_SOURCES", 0)
    for name, value in [("MIN_BUDGET_PASSES", 0), ("BUDGET_SHARE", 1e3)]:
        monkeypatch.setattr(leaders, name, value)


def assert_top(g, k, **options):
    scores = cs.closeness(g, direction=options.get("direction", "in"), device="cpu")
    best = np.argsort(-scores, kind="stable")[:k]
    np.testing.assert_equal(cs.top_closeness(g, k, **options), (g.labels[best], scores[best]))


@settings(max_examples=200)
@given(with_lengths(any_graphs() | knotted_graphs()), st.sampled_from([None, "length"]), st.integers(1, 4), directions)
def test_the_top_is_that_of_all_scores(small_rounds, graph, weight, k, direction):
    assert_top(cs.Graph.from_networkx(graph, weight=weight), min(k, len(graph)), direction=direction)


@pytest.mark.parametrize(
    "g",
    [
        cs.Graph.from_networkx(nx.barabasi_albert_graph(12_000, 3, 0)),
        cs.Graph.from_edges(*grid_edges(190, 170)),
        cs.Graph.from_edges(*grid_edges(90, 70), np.arange(12440) % 7 + 0.5),
        cs.Graph.from_edges(*np.hstack([grid_edges(190, 170), grid_edges(190, 170)[::-1, 1:]]), directed=True),
    ],
    ids=["small world", "grid", "lengths", "directed"],
)
def test_most_searches_are_spared(g, monkeypatch):
    assert_top(g, 10)
    if g.weighted:  # or a hierarchy would give all scores sooner
        monkeypatch.setattr("coresift.graph.leaders.MIN_BUDGET_PASSES", 0)
    asked, sums = [], distances.Distances.sums
    monkeypatch.setattr(distances.Distances, "sums", lambda own, sources: asked.extend(sources) or sums(own, sources))
    with cs.config(threads=1):
        cs.top_closeness(g, 10)
    assert 0 < len(asked) < g.n_vertices / 2


@pytest.mark.parametrize(
    "parents",
    [np.arange(30_000), np.zeros(30_000, int), np.arange(30_000) // 3 * 3 // 2 * 2],
    ids=["path", "star", "tree"],
)
def test_a_tree_needs_no_search(monkeypatch, parents):
    monkeypatch.setattr(leaders, "_prune", None)
    monkeypatch.setattr("coresift.kernels.bfs.cpu.Searcher", None)
    g = cs.Graph.from_edges(parents, np.arange(1, 30_001))
    assert_top(g, 10)
    assert cs.closeness(g, g.labels[::100]).tolist() == cs.closeness(g)[::100].tolist()


def test_three_lone_vertices():
    np.testing.assert_equal(cs.top_closeness(nx.empty_graph(3), 2), ([0, 1], [0, 0]))
    for call in (cs.top_closeness, cs.group_closeness):
        with pytest.raises(ValueError, match="k is 4, but g has only 3 vertices"):
            call(nx.empty_graph(3), 4)


def greedy(graph, k, direction="in", chosen=()):
    """Return the picks and the cost, from all distances."""
    apart = np.minimum(nx.floyd_warshall_numpy(graph, weight=None), len(graph))
    apart, picks = apart.T if direction == "in" else apart, list(chosen)
    for _ in range(k):
        costs = np.minimum(apart, apart[picks].min(axis=0, initial=len(graph))).sum(axis=1)
        costs[picks] = np.inf
        picks.append(int(costs.argmin()))
    return picks[len(chosen) :], costs.min()


@settings(max_examples=120)
@given(any_graphs() | knotted_graphs(), st.integers(1, 6), directions, st.sampled_from([0, 2]))
def test_a_group_is_plain_greedys(small_rounds, monkeypatch, graph, k, direction, passes):
    monkeypatch.setattr(group, "BATCH_PASSES", passes)
    graph = (nx.DiGraph if graph.is_directed() else nx.Graph)(graph)
    found = cs.group_closeness(graph, k := min(k, len(graph)), direction=direction)
    assert (found.indices.tolist(), found.cost) == greedy(graph, k, direction)
    assert found.ids.tolist() == [list(graph)[i] for i in found.indices]
    assert found.value == found.gains.sum() <= found.upper_bound


@pytest.mark.parametrize(
    "graph", [nx.path_graph(30), nx.empty_graph(4), nx.disjoint_union(nx.balanced_tree(2, 3), nx.star_graph(14))]
)
def test_a_forests_first_pick_needs_no_pruned_search(monkeypatch, graph):
    monkeypatch.setattr(leaders, "_prune", None)
    found = cs.group_closeness(graph, 4)
    assert (found.indices.tolist(), found.cost) == greedy(graph, 4)


def test_every_device_finds_the_same(device, monkeypatch):
    monkeypatch.setattr(group, "BATCH_PASSES", 0)
    graph = nx.gnm_random_graph(120, 200, 0, directed=True)
    assert cs.group_closeness(graph, 3, device=device).indices.tolist() == greedy(graph, 3)[0]
    assert_top(random_graph(200, 300), 5, device=device)


def test_workers_find_the_same(client):
    graph = nx.grid_2d_graph(30, 40)
    assert cs.group_closeness(graph, 3, client=client).indices.tolist() == greedy(graph, 3)[0]


def test_an_unreached_vertex_costs_n():
    graph = nx.Graph([(0, 1), (1, 2), (3, 4)])
    graph.add_node(5)
    found = cs.group_closeness(graph, 1)
    assert (found.ids.tolist(), found.cost) == ([1], 2 + 3 * 6)


def test_the_options_of_maximize_hold():
    graph = nx.relabel_nodes(nx.path_graph(9), dict(enumerate("abcdefghi")))
    assert cs.group_closeness(graph, 2, selected=["a"]).indices.tolist() == greedy(graph, 2, chosen=[0])[0]
    assert cs.group_closeness(graph, 1, groups=[0, 0, *[1] * 7], quotas={0: 1, 1: 0}).ids.tolist() == ["b"]
    with pytest.raises(ValueError, match="g has weights"):
        cs.group_closeness(cs.Graph.from_edges([0], [1], [2]), 1)


@given(any_graphs(), directions)
def test_every_pick_gains_even_when_all_vertices_are_picked(graph, direction):
    found = cs.group_closeness(graph, len(graph), direction=direction)
    assert (found.gains.min() >= 1, found.cost, sorted(found.ids)) == (True, 0, sorted(graph))


def test_a_group_s_costs_and_groups_go_by_label():
    graph = nx.path_graph("abcde")
    costs = pd.Series({"e": 9, "d": 1, "c": 9, "b": 9, "a": 9})
    assert cs.group_closeness(graph, 1, costs=costs, budget=2).ids.tolist() == ["d"]
    assert cs.group_closeness(graph, 1, groups=costs, quotas={1: 1, 9: 0}).ids.tolist() == ["d"]
