"""Betweenness and eccentricity, against NetworkX."""

import random

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift.graph import search
from tests.graphs import skewed_graph, to_networkx

LENGTHS = {"hops": None, "whole": [1, 2, 3], "fractions": [0.1, 0.2, 0.3, 0.7]}
EDGES = st.lists(st.tuples(st.integers(0, 13), st.integers(0, 13), st.integers(1, 3)), min_size=1, max_size=24)


def sample_graph(directed, lengths, n=90, m=150):
    source, target, _ = skewed_graph(n, m).edges()
    weights = LENGTHS[lengths] and np.random.default_rng(0).choice(LENGTHS[lengths], len(source))
    return cs.Graph.from_edges(source, target, weights, directed)


def by_networkx(g, edges, normalized=True):
    """On the simple graph, since NetworkX's search counts a multigraph's paths in the same way."""
    simple = to_networkx(g.simple(repeats="min"))
    simple, weight = (nx.DiGraph if g.directed else nx.Graph)(simple), "weight" if g.weighted else None
    if not edges:
        return list(nx.betweenness_centrality(simple, None, normalized, weight, backend="networkx").values())
    scores = nx.edge_betweenness_centrality(simple, None, normalized, weight, backend="networkx")
    scores |= {} if g.directed else {pair[::-1]: score for pair, score in scores.items()}
    source, target, weights = g.edges()
    weights = np.ones(g.n_edges) if weights is None else weights
    listed = [(*((u, v) if g.directed else sorted((u, v))), w) for u, v, w in zip(source, target, weights, strict=True)]
    return [
        scores[u, v] / listed.count((u, v, w)) if u != v and w == simple[u][v]["weight"] else 0 for u, v, w in listed
    ]


def farthest_by_networkx(g):
    found = nx.all_pairs_dijkstra_path_length(to_networkx(g))
    return [max(distances.values()) for _, distances in found]


@pytest.mark.parametrize("edges", [False, True])
@pytest.mark.parametrize(
    ("directed", "lengths"), [(False, "hops"), (True, "hops"), (False, "whole"), (True, "fractions")]
)
def test_betweenness_is_networkxs(device, directed, lengths, edges):
    g = sample_graph(directed, lengths, 50, 90)
    np.testing.assert_allclose(
        cs.betweenness(g, edges=edges, compress=True, device=device), by_networkx(g, edges), 1e-12
    )


@given(EDGES, st.booleans(), st.sampled_from([None, 1, 0.1]), st.booleans(), st.booleans())
def test_betweenness_of_any_small_graph(triples, directed, unit, edges, compress):
    source, target, lengths = np.array(triples).T
    g = cs.Graph.from_edges(source, target, unit and lengths * unit, directed)
    found = cs.betweenness(g, edges=edges, normalized=False, compress=compress)
    np.testing.assert_allclose(found, by_networkx(g, edges, normalized=False), 1e-12, 1e-12)


@pytest.mark.parametrize("lengths", LENGTHS)
def test_neither_threads_nor_returns_change_a_bit(lengths, monkeypatch):
    g = sample_graph(False, lengths, 300, 700)
    with cs.config(threads=1):
        expected = cs.betweenness(g)
    np.testing.assert_allclose(expected, cs.betweenness(g, compress=False), 1e-12)
    monkeypatch.setattr("coresift.kernels.bfs.cpu.paths.ARCS_PER_RETURN", 50)
    monkeypatch.setattr("coresift.graph.brokerage.HOP_SECONDS", 1e-3)
    with cs.config(threads=3):
        np.testing.assert_array_equal(cs.betweenness(g), expected)


@pytest.mark.parametrize("edges", [False, True])
def test_samples_have_no_bias(edges):
    g = cs.Graph.from_networkx(nx.karate_club_graph())
    mean = np.mean([cs.betweenness(g, 8, edges=edges, random_state=seed) for seed in range(300)], axis=0)
    np.testing.assert_allclose(mean, cs.betweenness(g, edges=edges), atol=0.01)
    np.testing.assert_array_equal(cs.betweenness(g, 34), cs.betweenness(g))


def diamonds(count):
    """2 ** count shortest paths lead from one end to the other."""
    joints = np.arange(count) * 3
    return cs.Graph.from_edges(
        np.r_[joints, joints, joints + 1, joints + 2], np.r_[joints + 1, joints + 2, joints + 3, joints + 3], None, True
    )


def test_more_paths_than_a_float_holds_are_counted_or_refused():
    joints = np.arange(1501) * 3
    np.testing.assert_allclose(cs.betweenness(diamonds(1500), normalized=False)[joints], joints * (4500 - joints))
    with pytest.raises(ValueError, match="too many to count"):
        cs.betweenness(diamonds(2100))


@pytest.mark.parametrize(("length", "message"), [(0, "above 0"), (1e-20, "still count"), (-1, "not be negative")])
def test_a_length_that_adds_nothing_is_named(length, message):
    with pytest.raises(ValueError, match=f"from 'b' to 'c'.*{message}"):
        cs.betweenness(cs.Graph.from_edges(list("aba"), list("bca"), [1, length, 0]))


def test_graphs_without_paths():
    for g in (cs.Graph.from_edges([], []), cs.Graph.from_edges([1], [1])):
        assert cs.betweenness(g).tolist() == cs.betweenness(g, edges=True).tolist() == [0] * g.n_vertices
        assert cs.eccentricity(g).tolist() == [0] * g.n_vertices


@pytest.mark.parametrize(("directed", "lengths"), [(False, "hops"), (True, "hops"), (True, "fractions")])
def test_eccentricity_is_the_longest_distance(device, directed, lengths):
    g = sample_graph(directed, lengths)
    expected = farthest_by_networkx(g)
    assert cs.eccentricity(g, device=device).tolist() == expected
    source, target, weights = g.edges()
    turned = cs.Graph.from_edges(target, source, weights, directed)
    assert cs.eccentricity(turned, g.labels[[5, 2, 5]], direction="in").tolist() == [expected[i] for i in (5, 2, 5)]


@pytest.mark.parametrize("lengths", LENGTHS)
def test_bounds_settle_the_same_eccentricities(lengths, monkeypatch):
    g = sample_graph(False, lengths, 300, 400)
    monkeypatch.setattr(search, "ORDER_PAYS_SOURCES", 10)
    for name in ("SINGLE_HOP_PASSES", "SINGLE_LENGTH_PASSES"):
        monkeypatch.setattr(f"coresift.graph.farthest.{name}", 1e-3)
    assert cs.eccentricity(g).tolist() == farthest_by_networkx(g)


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
@pytest.mark.parametrize("weight", [None, "weight", lambda u, v, _: 1 + u % 3])
@pytest.mark.parametrize("k", [None, 7])
@pytest.mark.filterwarnings("ignore:Note. conversions to backend")
def test_the_backend_gives_networkxs_results(kind, weight, k):
    graph = kind(nx.karate_club_graph())
    graph.add_edge(3, 3)
    for call in (nx.betweenness_centrality, nx.edge_betweenness_centrality):
        ours, theirs = (
            call(graph, k, False, weight, seed=random.Random(1), backend=name) for name in ("coresift", "networkx")
        )
        assert list(ours) == list(theirs)
        assert ours == pytest.approx(theirs)
    for v in (None, 4, [2, 9]):
        assert nx.eccentricity(graph, v, weight=weight, backend="coresift") == nx.eccentricity(graph, v, weight=weight)
    graph.add_edges_from([(0, "end")] if graph.is_directed() else [("far", "away")])
    with pytest.raises(nx.NetworkXError, match="infinite path length"):
        nx.eccentricity(graph, backend="coresift")


@pytest.mark.filterwarnings("ignore:Note. conversions to backend graphs")
@pytest.mark.parametrize("length", [0, 1e-20])
def test_lengths_that_add_nothing_are_left_to_networkx(length):
    graph = nx.Graph([(0, 1, {"weight": length}), (1, 2, {"weight": 1})])
    with pytest.raises(NotImplementedError):
        nx.betweenness_centrality(graph, weight="weight", backend="coresift")
