import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift.data.partitions.edges import MemoryEdges
from coresift.graph import ranks
from tests.graphs import any_graphs, grid_edges, skewed_graph, to_networkx, with_lengths


def limit(graph, restart=None, damping=0.85, weight="weight"):
    """By a dense solve."""
    matrix = nx.to_numpy_array(graph, weight=weight)
    restart = np.ones(len(graph)) / len(graph) if restart is None else np.divide(restart, np.sum(restart))
    moves = np.array([row / row.sum() if row.any() else restart for row in matrix])
    return np.linalg.solve(np.eye(len(graph)) - damping * moves.T, (1 - damping) * restart)


def test_a_dead_ends_rank_goes_to_the_restart_vertex(device):
    found = cs.pagerank(cs.Graph.from_edges([0], [1], directed=True), personalization=0, device=device)
    assert np.abs(found - [20 / 37, 17 / 37]).sum() < 1e-6


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_networkx_s_values(device, directed, weighted):
    g = skewed_graph(60, 300, directed, weighted)
    expected = nx.pagerank(to_networkx(g), tol=1e-14, max_iter=999)
    found = cs.pagerank(g, device=device)
    assert np.abs(found - list(expected.values())).sum() < 1e-6
    np.testing.assert_array_equal(found, cs.pagerank(g, device="cpu"))


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_gpu_counts_and_sorts_a_graph_to_the_bits_of_the_host(shim, monkeypatch, directed, weighted):
    g = skewed_graph(60, 900, directed, weighted)
    with cs.config(device="cuda"):
        with monkeypatch.context() as patch:
            patch.delattr(MemoryEdges, "count_degrees")
            whole = cs.pagerank(g, tol=0.1)
        shim.launches.clear()
        with cs.config(memory_limit=20_000):
            np.testing.assert_array_equal(cs.pagerank(g, tol=0.1), whole)
        assert not shim.launches["scatter_digits"]  # the arcs were streamed
        np.testing.assert_array_equal(cs.pagerank(g, tol=0.1, parts=2), whole)


@given(
    with_lengths(any_graphs()), st.sampled_from([0, 0.3, 0.85, 0.97]), st.sampled_from([1e-2, 1e-6, 1e-11]), st.data()
)
def test_the_error_is_within_the_tolerance(graph, damping, tol, data):
    restart = data.draw(
        st.lists(st.sampled_from([0.0, 0.0, 1.0, 7.5]), min_size=len(graph), max_size=len(graph)).filter(any)
    )
    g = cs.Graph.from_networkx(graph, weight="length")
    found = cs.pagerank(g, damping=damping, personalization=np.array(restart), tol=tol)
    assert np.abs(found - limit(graph, restart, damping, "length")).sum() <= tol
    assert found.min() >= 0
    assert found.sum() == pytest.approx(1, abs=1e-14)


def test_momentum_saves_steps_and_is_dropped_where_it_would_overflow(monkeypatch):
    steps, step = [], ranks.PowerIteration.step
    monkeypatch.setattr(
        ranks.PowerIteration, "step", lambda self, d, momentum: steps.append(momentum) or step(self, d, momentum)
    )
    cs.pagerank(cs.Graph.from_edges(*grid_edges(9, 9)), personalization=0)
    assert len(steps) < 35
    slope = cs.Graph.from_edges(np.arange(99), np.arange(1, 100), 10.0 ** np.arange(-98, 100, 2))
    found = cs.pagerank(slope, personalization=0)
    assert steps[-2:] == [0, 0]
    assert np.abs(found - limit(to_networkx(slope), np.arange(100) == 0)).sum() < 1e-6


def test_ways_to_say_where_to_restart():
    g = cs.Graph.from_edges(["a", "b", "c"], ["b", "c", "d"])
    expected = cs.pagerank(g, personalization=np.array([1.0, 0, 1, 0]))
    for restart in (["a", "c"], {"c", "a"}, ["a", "c", "a"], {"a": 2, "c": 2.0, "d": 0}, pd.Series({"c": 1, "a": 1})):
        np.testing.assert_array_equal(cs.pagerank(g, personalization=restart), expected)


def test_graphs_without_edges(device):
    assert cs.pagerank(nx.Graph(), device=device).shape == (0,)
    assert cs.pagerank(nx.empty_graph(4), device=device, parts=9).tolist() == [0.25] * 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"damping": 1}, "damping must be below 1"),
        ({"damping": -0.1}, "damping"),
        ({"tol": 0}, "tol"),
        ({"parts": 0}, "parts"),
        ({"personalization": 9}, "personalization holds 9"),
        ({"personalization": {}}, "some vertex a positive weight"),
        ({"personalization": {0: 0}}, "some vertex a positive weight"),
        ({"personalization": {0: -1}}, "personalization"),
        ({"personalization": {0: np.nan}}, "personalization"),
        ({"personalization": [0.5, 0.5, 0.5]}, "must be 2 numbers"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        cs.pagerank(cs.Graph.from_edges([0], [1]), **options)


@pytest.mark.parametrize(("weight", "message"), [(-1, "not be negative"), (1e-200, "between"), (1e200, "between")])
def test_bad_weights(weight, message, tmp_path):
    g = cs.Graph.from_edges([0, 1], [1, 2], [1, weight])
    for given_ in (g, cs.shard(g, tmp_path / "shards")):
        with pytest.raises(ValueError, match=message):
            cs.pagerank(given_)
        with pytest.raises(ValueError, match=message):
            cs.who_to_follow(given_, 0)


def test_extreme_options():
    g = cs.Graph.from_edges([0, 1, 2, 2], [1, 2, 0, 3], directed=True)
    np.testing.assert_allclose(cs.pagerank(g, tol=5e-324, parts=10**12), cs.pagerank(g), atol=1e-6)
    with pytest.raises(ValueError, match="some vertex"):
        cs.pagerank(g, personalization=[])


@pytest.mark.parametrize("kind", [np.int64, np.uint8, np.bool_, np.float32])
def test_a_number_for_each_vertex_is_a_weight_whatever_its_type(kind):
    graph, restart = nx.cycle_graph(4), np.array([0, 0, 0, 1], kind)
    expected = nx.pagerank(graph, personalization={3: 1}, tol=1e-13, max_iter=999)
    for given_as in (restart, restart.tolist(), pd.Series(restart)[::-1]):
        assert np.abs(cs.pagerank(graph, personalization=given_as) - list(expected.values())).sum() < 1e-6


def test_integers_that_name_every_vertex_are_in_doubt():
    graph = nx.cycle_graph(4)
    with pytest.raises(ValueError, match="could be labels or weights"):
        cs.pagerank(graph, personalization=np.arange(4))
    np.testing.assert_allclose(cs.pagerank(graph, personalization={0, 1, 2, 3}), 0.25)


@pytest.mark.parametrize("restart", [(0, 1), [(0, 1), "a"], [2.5], pd.Series(["a"])])
def test_labels_of_any_type_say_where_to_restart(restart):
    graph = nx.path_graph([(0, 1), "a", 2.5])
    labels = [restart] if isinstance(restart, tuple) else list(restart)
    expected = cs.pagerank(graph, personalization=dict.fromkeys(labels, 1))
    np.testing.assert_array_equal(cs.pagerank(graph, personalization=restart), expected)
