"""A view gives what a graph that was built from its vertices and edges does."""

import pickle
import tracemalloc

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from tests.api.data.shards.test_same import graph_results
from tests.graphs import skewed_graph, to_networkx

pytestmark = pytest.mark.filterwarnings("ignore:max_rounds=2 ended pregel")
PATH = cs.Graph.from_edges(list("abcc"), list("bcde"))


def cut_by_hand(g, vertices, edges):
    """The oracle: a new graph of what two masks keep."""
    source, target, weights = g.edges()
    labels = g.labels[vertices]
    kept = edges & np.isin(source, labels) & np.isin(target, labels)
    tails, heads = (labels.searchsorted(ends[kept]).astype(np.uint32) for ends in (source, target))
    return cs.Graph(labels, tails, heads, None if weights is None else weights[kept], g.directed)


def masks(g, seed=0):
    rng = np.random.default_rng(seed)
    return rng.random(g.n_vertices) < 0.8, rng.random(g.n_edges) < 0.7


def whole_graph_results(g):
    changing = cs.DynamicCloseness(g, weight=None)
    return cs.closeness(g), cs.top_closeness(g, 3, weight=None), changing.closeness(), g.degree(weighted=True)


@pytest.mark.parametrize("directed", [False, True])
def test_every_call_takes_a_view_in_memory(device, directed):
    g = skewed_graph(60, 300, directed, True)
    view, expected = g.subgraph(*masks(g)), cut_by_hand(g, *masks(g))
    np.testing.assert_equal(graph_results(view, device=device), graph_results(expected, device=device))
    np.testing.assert_equal(whole_graph_results(view), whole_graph_results(expected))


@pytest.mark.parametrize("masks_edges", [False, True])
@pytest.mark.parametrize("directed", [False, True])
def test_every_call_takes_a_view_of_shards(tmp_path, monkeypatch, directed, masks_edges):
    monkeypatch.setattr("coresift.data.partitions.masks.VALUES_AT_ONCE", 70)
    shards = cs.shard(skewed_graph(100, 900, directed, True), tmp_path / "all", shards=4)
    vertices, edges = masks(shards)
    expected = cut_by_hand(shards.load(), vertices, edges | (not masks_edges))
    view = shards.subgraph(vertices, edges if masks_edges else None)
    with cs.config(memory_limit="60kB"):
        found = graph_results(view, parts=3)
    np.testing.assert_equal(found, graph_results(expected))
    np.testing.assert_equal(whole_graph_results(view), whole_graph_results(expected))
    np.testing.assert_equal(
        view.subgraph(*masks(view, 1)).compact().edges(), cut_by_hand(expected, *masks(view, 1)).edges()
    )
    np.testing.assert_equal(cs.shard(view, tmp_path / "part").degree("in"), expected.degree("in"))
    for begin, end in [(0, 0), (5, 140), (69, view.n_edges)]:
        heads = [run.heads for run in view._edges.subrange(begin, end).runs(50)]
        np.testing.assert_array_equal(np.concatenate([[], *heads]), expected._target[begin:end])


@given(
    st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=1, max_size=20),
    st.booleans(),
    st.integers(0, 9),
)
def test_views_of_views_are_networkxs(pairs, directed, seed):
    g = cs.Graph.from_edges(*zip(*pairs, strict=True), np.arange(len(pairs)), directed)
    first = g.subgraph(*masks(g, seed))
    second = first.subgraph(*masks(first, seed + 1))
    np.testing.assert_equal(
        second.edges(), cut_by_hand(cut_by_hand(g, *masks(g, seed)), *masks(first, seed + 1)).edges()
    )
    theirs = to_networkx(first)
    largest = max(nx.connected_components(theirs.to_undirected()), key=lambda own: (len(own), -min(own)), default=set())
    assert nx.utils.graphs_equal(to_networkx(first.largest_component()), theirs.subgraph(largest))


def test_a_view_has_the_methods_of_a_graph():
    g = skewed_graph(40, 200, True, True)
    view, expected = pickle.loads(pickle.dumps(g.subgraph(*masks(g)))), cut_by_hand(g, *masks(g))
    assert repr(view) == repr(expected)
    np.testing.assert_equal(view.simple().edges(), expected.simple().edges())
    np.testing.assert_equal(view.to_sparse().toarray(), expected.to_sparse().toarray())
    np.testing.assert_equal(view.neighbors(view.labels[0], "both"), expected.neighbors(view.labels[0], "both"))
    assert nx.utils.graphs_equal(view.to_networkx(), expected.to_networkx())
    assert nx.closeness_centrality(view) == pytest.approx(nx.closeness_centrality(expected.to_networkx()))


@pytest.mark.parametrize(
    "vertices",
    [
        ["d", "b", "c", "b"],
        {"b", "c", "d"},
        [False, True, True, True, False],
        pd.Series([True, True, True, False], list("dcba")),
        pd.Series(list("bcd")),
        {"b": True, "c": True, "d": True, "e": False},
        (label for label in "bcd"),
    ],
)
def test_vertices_come_as_labels_or_as_a_mask(vertices):
    np.testing.assert_equal(PATH.subgraph(vertices).edges()[:2], (["b", "c"], ["c", "d"]))


def test_edges_come_as_pairs_of_labels():
    assert PATH.subgraph(edges=(["e", "a"], ["c", "b"])).degree().tolist() == [1, 1, 1, 0, 1]
    assert (PATH.subgraph(edges=([], [])).n_edges, PATH.subgraph([]).n_vertices) == (0, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PATH.subgraph([True, False]), "one value for each of the 5"),
        (lambda: PATH.subgraph(["z"]), "'z', which is not a vertex"),
        (lambda: PATH.subgraph(["a", "b"]).subgraph(["c"]), "'c', which is not a vertex"),
        (lambda: PATH.subgraph(edges=(["a"], ["e"])), "from 'a' to 'e', which is not in the graph"),
        (lambda: PATH.subgraph(edges=(["a"], ["b", "c"])), "1 sources, but 2 targets"),
        (lambda: PATH.subgraph(edges=[0, 1]), "a boolean for each edge"),
        (lambda: PATH.subgraph(edges=[("a", "b"), ("b", "c")]), "a tuple \\(sources, targets\\)"),
    ],
)
def test_a_bad_choice_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_view_copies_no_edge_and_ignores_later_changes_to_its_mask():
    g = cs.Graph.from_edges(*np.random.default_rng(0).integers(500, size=(2, 400_000)))
    mask = np.arange(g.n_edges) % 10 > 0
    cs.pagerank(g.largest_component())
    tracemalloc.start()
    view = g.subgraph(g.labels[1:], mask).largest_component()
    cs.pagerank(view)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 3 * g.n_edges
    before = view.degree()
    mask[:] = False
    np.testing.assert_array_equal(view.degree(), before)
