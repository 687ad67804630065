"""Label propagation, core numbers, strong components and spanning forests, by kernel and by vertex program."""

import collections

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from tests.graphs import any_graphs, random_graph, skewed_graph, to_networkx, with_lengths

METHODS = ["auto", "sweep"]


def as_sets(labels, numbers):
    """Also checks that the groups are numbered in the order of their first vertices."""
    groups = collections.defaultdict(set)
    for label, number in zip(labels, numbers.tolist(), strict=True):
        groups[number].add(label)
    assert list(groups) == list(range(len(groups)))
    return set(map(frozenset, groups.values()))


def simple(graph):
    found = nx.Graph(graph)
    found.remove_edges_from(list(nx.selfloop_edges(found)))
    return found


@settings(max_examples=60)
@given(any_graphs(), st.sampled_from(METHODS))
def test_cores_and_strong_components_are_networkx_s(graph, method):
    assert cs.core_numbers(graph, method=method).tolist() == list(nx.core_number(simple(graph)).values())
    expected = nx.strongly_connected_components(graph.to_directed())
    assert as_sets(graph, cs.strong_components(graph, method=method)) == set(map(frozenset, expected))


@settings(max_examples=60)
@given(with_lengths(any_graphs()), st.sampled_from(METHODS), st.booleans(), st.sampled_from([1, -1, None]))
def test_a_forest_is_kruskal_s(graph, method, maximum, scale):
    source, target, lengths = cs.Graph.from_networkx(graph, weight="length").edges()
    ends = np.array([source, target], np.uint32)
    g = cs.Graph(np.arange(len(graph)), *ends, scale and scale * lengths, graph.is_directed())
    weights = (scale * lengths if scale else np.ones(len(lengths))).tolist()
    trees, expected = nx.utils.UnionFind(), []
    edges = zip(*np.sort(ends, axis=0).tolist(), weights, strict=True)
    for u, v, weight in sorted(edges, key=lambda edge: (-edge[2] if maximum else edge[2], edge)):
        if trees[u] != trees[v]:
            trees.union(u, v)
            expected.append((u, v, weight))
    forest = cs.spanning_forest(g, maximum=maximum, method=method)
    assert (forest.n_vertices, forest.directed, forest.weighted) == (len(graph), False, bool(scale))
    assert list(to_networkx(forest).edges(data="weight")) == sorted(expected)


@settings(max_examples=60)
@given(with_lengths(any_graphs()), st.sampled_from([None, "length"]), st.integers(0, 9))
def test_no_vertex_would_change_its_label(graph, weight, seed):
    labels = cs.label_propagation(graph, weight=weight, random_state=seed)
    votes = np.zeros((len(graph), len(graph)))
    for u, v, data in graph.edges(data=True):
        votes[u, labels[v]] += (u != v) * data.get(weight, 1)
        votes[v, labels[u]] += (u != v) * data.get(weight, 1)
    assert votes[np.arange(len(graph)), labels] == pytest.approx(votes.max(axis=1))
    components = cs.connected_components(graph)
    assert all(len(set(components[list(group)])) == 1 for group in as_sets(graph, labels))


@settings(max_examples=60)
@given(st.integers(1, 200), st.integers(1, 600), st.integers(0, 99), st.sampled_from([1, 2, None]))
def test_the_kernel_and_the_programs_give_the_same_labels(n, m, seed, max_passes):
    g = skewed_graph(n, m, seed=seed)
    found = [cs.label_propagation(g, max_passes=max_passes, random_state=seed, method=each) for each in METHODS]
    assert np.array_equal(*found)


def test_planted_communities_are_found():
    graph = nx.planted_partition_graph(8, 40, 0.5, 0.005, seed=0)
    assert as_sets(graph, cs.label_propagation(graph)) == set(map(frozenset, graph.graph["partition"]))


@pytest.mark.parametrize("graph", [nx.grid_2d_graph(50, 50), nx.path_graph(2500)])
def test_ties_neither_keep_communities_tiny_nor_let_one_flood(graph):
    assert nx.community.modularity(graph, as_sets(graph, cs.label_propagation(graph))) > 0.78


def test_seeds_and_passes_count():
    g = random_graph(500, 900)
    first, again, other = (cs.label_propagation(g, random_state=seed).tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert cs.label_propagation(g, max_passes=1).max() > cs.label_propagation(g).max()


def forest_edges(g, **options):
    forest = cs.spanning_forest(g, **options)
    with cs.config(memory_limit="1GB"):
        return np.array(forest.edges())


@pytest.mark.parametrize("call", [cs.label_propagation, cs.core_numbers, cs.strong_components, forest_edges])
def test_shards_and_views_give_the_same_under_any_limit(tmp_path, call):
    g = skewed_graph(900, 2500, directed=True, weighted=True)
    shards, kept = cs.shard(g, tmp_path / "g", shards=4), g.labels[g.labels % 7 > 0]
    for ours, theirs in [(shards, g), (shards.subgraph(kept), g.subgraph(kept).compact())]:
        expected = call(theirs)
        for limit in (20_000, 60_000, None):
            with cs.config(memory_limit=limit, threads=2):
                assert np.array_equal(call(ours), expected)
    assert np.array_equal(call(g.subgraph(kept)), expected)
    with cs.config(memory_limit=30_000):
        assert np.array_equal(forest_edges(shards, method="sweep"), forest_edges(shards))


def test_deep_graphs():
    """A cycle that no recursion could follow, and a chain of small ones."""
    n = 1_200_000
    assert not cs.strong_components(cs.Graph.from_edges(np.arange(n), (np.arange(n) + 1) % n, directed=True)).any()
    v = np.arange(600)
    chain = cs.Graph.from_edges(np.append(v[1:], v[::2]), np.append(v[:-1], v[1::2]), directed=True)
    assert cs.strong_components(chain, method="sweep").tolist() == (v // 2).tolist()


def test_no_vertices_and_bad_arguments():
    empty = cs.Graph.from_edges([], [], directed=True)
    for method in METHODS:
        assert cs.core_numbers(empty, method=method).shape == cs.strong_components(empty, method=method).shape == (0,)
        assert cs.spanning_forest(empty, method=method).n_vertices == 0
    assert cs.label_propagation(empty).shape == (0,)
    with pytest.raises(ValueError, match="must not be negative"):
        cs.label_propagation(cs.Graph.from_edges([0], [1], [-1]))
    with pytest.raises(ValueError, match="method"):
        cs.core_numbers(empty, method="fast")


@pytest.mark.filterwarnings("ignore:Note. conversions to backend graphs")
@settings(max_examples=60)
@given(with_lengths(any_graphs()))
def test_the_backend_gives_what_networkx_gives(graph):
    if graph.is_directed():
        ours = nx.strongly_connected_components(graph, backend="coresift")
        assert list(ours) == list(nx.strongly_connected_components(graph, backend="networkx"))
    else:
        for tree in (nx.minimum_spanning_tree, nx.maximum_spanning_tree):
            assert nx.utils.graphs_equal(*(tree(graph, "length", backend=name) for name in ("coresift", "networkx")))
        communities = list(nx.community.asyn_lpa_communities(graph, "length", 1, backend="coresift"))
        assert nx.community.is_partition(graph, communities)
    plain = (nx.DiGraph if graph.is_directed() else nx.Graph)(graph)
    plain.remove_edges_from(list(nx.selfloop_edges(plain)))
    assert nx.core_number(plain, backend="coresift") == nx.core_number(plain, backend="networkx")


def test_the_backend_takes_a_coresift_graph():
    g = cs.Graph.from_edges(["a", "b", "a"], ["b", "c", "c"], [1, 2, 3])
    assert nx.minimum_spanning_tree(g).edges()[2].tolist() == [1, 2]
    assert list(nx.community.asyn_lpa_communities(g, "weight")) == [{"a", "b", "c"}]
    assert nx.number_strongly_connected_components(cs.Graph.from_edges(*g.edges(), directed=True)) == 3
