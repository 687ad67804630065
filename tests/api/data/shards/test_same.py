"""Results are the same, bit for bit, in memory, from any shards, under any limit, and on workers."""

import contextlib
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from coresift.graph import ranks
from tests import shim as fake_cupy
from tests.dispatch.waiting import eventually, leftovers
from tests.graphs import any_graphs, edge_set, skewed_graph, with_lengths

pytestmark = pytest.mark.filterwarnings("ignore:max_rounds=2 ended pregel")


def graph_results(g, **options):
    values, some = np.random.default_rng(0).random(g.n_vertices), g.labels[::97]
    return {
        "pagerank": cs.pagerank(g, tol=0.1, **options),
        "components": cs.connected_components(g),
        "triangles": cs.triangles(g),
        "follow": cs.who_to_follow(g, some, walks=30, damping=0.5),
        "messages": cs.aggregate_messages(g, values, lambda s, t, w: s * w - t, "sum", direction="out", **options),
        "pregel": cs.pregel(
            g, values, lambda s, t, w: s * w + t, "sum", active=some, when="either", max_rounds=2, **options
        ),
    }


def ratings(kind):
    rng = np.random.default_rng(0)
    users, items = (rng.random((2, 1500)) ** 2 * [[90], [60]]).astype(int)
    if kind == "plain":
        return cs.Ratings.from_arrays(*np.unique([users, items], axis=1))
    return cs.Ratings.from_arrays(
        np.char.mod("u%d", users), items * 2, rng.integers(-1, 6, 1500), rng.integers(0, 9, 1500)
    )


def rating_results(r, **options):
    found = {}
    for kind in (cs.ImplicitALS, cs.ExplicitALS):
        m = kind(3, iterations=1, calculate_training_loss=True).fit(r, **options)
        with cs.config(memory_limit="1GB"):
            found[kind] = m.user_factors, m.item_factors, m.losses, m.recommend(m.user_ids[:9])
    for measure, shrinkage in [("jaccard", 0), ("cosine", 0), ("rp3beta", 5)]:
        m = cs.item_similarity(r, 4, measure, shrinkage=shrinkage)
        with cs.config(memory_limit="100kB"):
            found[measure] = m.neighbors, m.scores, m.recommend(m.user_ids[:9])
    return found


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_graphs(tmp_path, directed, weighted):
    expected = graph_results(g := skewed_graph(directed=directed, weighted=weighted))
    with cs.config(memory_limit="40kB", threads=2):
        np.testing.assert_equal(graph_results(g), expected)
    for count, limit, parts in [(1, None, 1), (16, None, 3), (1, "10kB", 2), (16, "10kB", 1), (5, "60kB", 1)]:
        with cs.config(memory_limit=limit):
            shards = cs.shard(g, tmp_path / "shards", shards=count)
            np.testing.assert_equal(graph_results(shards, parts=parts), expected)
        assert count - 2 <= shards.n_shards <= count


@pytest.mark.parametrize("kind", ["plain", "repeats"])
def test_ratings(tmp_path, kind):
    expected = rating_results(r := ratings(kind))
    for count, limit, parts in [(1, None, 1), (16, None, 3), (1, "10kB", 2), (16, "10kB", 1)]:
        with cs.config(memory_limit=limit):
            shards = cs.shard(r, tmp_path / "shards", shards=count)
            np.testing.assert_equal(rating_results(shards, parts=parts), expected)
        np.testing.assert_equal(shards.load().to_arrays(), r.to_arrays())


def test_every_device_streams(tmp_path, device):
    g, r = skewed_graph(100, 400, weighted=True), ratings("repeats")
    with cs.config(device=device):
        expected = graph_results(g), rating_results(r)
        with cs.config(memory_limit="20kB"):
            shards = cs.shard(g, tmp_path / "g", shards=3), cs.shard(r, tmp_path / "r", shards=3)
            np.testing.assert_equal((graph_results(shards[0]), rating_results(shards[1])), expected)
    on_cpu = graph_results(g)
    for name in ("components", "triangles", "follow"):
        np.testing.assert_equal(expected[0][name], on_cpu[name])


@pytest.fixture
def all_workers(monkeypatch):
    monkeypatch.setattr("coresift.dispatch.remote.DaskExecutor.count_workers", lambda *_, **__: 2)
    monkeypatch.setattr("coresift.dispatch.remote.DaskExecutor.min_task_seconds", 1e-9)


def test_on_workers(tmp_path, client, all_workers):
    g, r = skewed_graph(100, 2000, directed=True, weighted=True), ratings("repeats")
    expected = graph_results(g), rating_results(r)
    for graph, rated in [(g, r), (cs.shard(g, tmp_path / "g", shards=3), cs.shard(r, tmp_path / "r", shards=3))]:
        with cs.config(client=client):
            np.testing.assert_equal((graph_results(graph), rating_results(rated)), expected)
    assert eventually(lambda: not any(client.run(leftovers).values()))


def test_workers_run_the_cuda_path(tmp_path, client, shim, all_workers):
    g = cs.shard(skewed_graph(50, 600), tmp_path / "g", shards=3)
    with contextlib.ExitStack() as stack, cs.config(device="cuda"):
        expected = graph_results(g)
        client.run(fake_cupy.install)
        stack.callback(lambda: launches.update(client.run(fake_cupy.uninstall)))
        with cs.config(client=client):
            launches = {}
            np.testing.assert_equal(graph_results(g), expected)
    assert all({"flow", "count_triangles", "reduce_f64"} <= set(each) for each in launches.values())


@pytest.mark.gpu
def test_real_gpu_workers_give_one_cards_bits(tmp_path, real_gpu):
    g = cs.shard(skewed_graph(), tmp_path / "g", shards=3)
    with cs.config(device="cuda"):
        expected = graph_results(g)
        with cs.local_cluster():
            np.testing.assert_equal(graph_results(g, parts=3), expected)


def die_in_a_step_with_momentum():
    """For one worker. The one that takes its place has the plain step."""
    step = ranks.PowerIteration.step
    ranks.PowerIteration.step = lambda self, damping, momentum: os._exit(1) if momentum else step(self, damping, 0.0)


def test_a_lost_worker_costs_only_time(client):
    g, victim = skewed_graph(), min(client.nthreads())
    client.run(die_in_a_step_with_momentum, workers=[victim])
    np.testing.assert_array_equal(cs.pagerank(g, tol=0.1, client=client, parts=2), cs.pagerank(g, tol=0.1))
    assert victim not in client.nthreads()
    client.wait_for_workers(2, timeout=60)


@settings(max_examples=25)
@given(with_lengths(any_graphs()), st.integers(1, 30))
def test_any_small_graph(tmp_path_factory, graph, count):
    g = cs.Graph.from_networkx(graph, weight="length")
    shards = cs.shard(g, tmp_path_factory.mktemp("shards"), shards=count)
    np.testing.assert_equal(graph_results(shards), graph_results(g))
    np.testing.assert_array_equal(cs.closeness(shards), cs.closeness(g))
    assert edge_set(shards.load()) == edge_set(g)


def test_a_vertex_with_more_edges_than_a_shard_holds(tmp_path):
    leaves = np.arange(1, 70_000)  # and sources past 16 bits
    g = cs.Graph.from_edges(
        np.r_[leaves, leaves[:900] * 0, 69_998], np.r_[leaves * 0, leaves[-900:], 69_999], directed=True
    )
    with cs.config(memory_limit="500kB"):
        shards = cs.shard(g, tmp_path / "star", shards=8)
        found = cs.pagerank(shards, tol=0.5), cs.triangles(shards), cs.who_to_follow(shards, 5, walks=99)
    np.testing.assert_equal(found, (cs.pagerank(g, tol=0.5), cs.triangles(g), cs.who_to_follow(g, 5, walks=99)))
    assert edge_set(shards.load()) == edge_set(g)
