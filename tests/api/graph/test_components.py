"""The methods of `connected_components` that keep only an interval of the vertices in one place."""

import logging
import pickle

import networkx as nx
import numpy as np
import pytest
import scipy.sparse.csgraph
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift.data import parked
from coresift.graph.components import buckets, stars
from coresift.kernels.sparse.integers import ranked_integers
from tests.graphs import any_graphs, random_graph

DIVIDED = ["stars", "stars_table", "async"]
every_method = pytest.mark.parametrize("method", DIVIDED)


def scipy_s(g):
    return scipy.sparse.csgraph.connected_components(g.to_sparse(), directed=False)[1]


def shuffled_path(n):
    rng = np.random.default_rng(0)
    vertices, order = rng.permutation(n), rng.permutation(n - 1)
    return cs.Graph.from_edges(vertices[order], vertices[order + 1])


SHAPES = {
    "sparse": lambda: random_graph(6000, 4000),
    "shuffled path": lambda: shuffled_path(6000),
    "ordered path": lambda: cs.Graph.from_edges(np.arange(6000), np.arange(1, 6001)),
    "first hub": lambda: cs.Graph.from_edges(np.arange(6000), np.zeros(6000, int)),
    "last hub": lambda: cs.Graph.from_edges(np.arange(6000), np.full(6000, 6000)),
}


@given(any_graphs(), st.sampled_from([*DIVIDED, "union_find"]), st.integers(1, 4))
def test_small_graphs(graph, method, parts):
    number = {v: i for i, component in enumerate(nx.connected_components(nx.Graph(graph))) for v in component}
    assert cs.connected_components(graph, method, parts=parts).tolist() == list(map(number.get, graph))


@every_method
@pytest.mark.parametrize("shape", SHAPES)
def test_many_small_batches_that_all_go_to_disk(monkeypatch, method, shape):
    monkeypatch.setattr(buckets, "MAX_BATCH", 500)
    monkeypatch.setattr(buckets, "PARKED_SHARE", 0)
    g = SHAPES[shape]()
    np.testing.assert_array_equal(cs.connected_components(g, method, parts=3), scipy_s(g))
    assert not parked._process.held_bytes
    assert parked._process._pages() is None


@every_method
def test_every_device_and_shards(device, method, tmp_path):
    g = random_graph(300, 250, directed=True)
    np.testing.assert_array_equal(cs.connected_components(g, method, parts=2, device=device), scipy_s(g))
    np.testing.assert_array_equal(cs.connected_components(cs.shard(g, tmp_path / "g"), method, parts=2), scipy_s(g))


def test_rounds_grow_with_the_logarithm_and_the_table_saves_most():
    g, rounds = shuffled_path(2**15), {}
    for method in DIVIDED:
        counters = cs.Counters()
        assert not cs.connected_components(g, method, parts=8, counters=counters).any()
        rounds[method] = counters.rounds
    assert rounds["async"] == 0 < rounds["stars_table"] <= 5 < rounds["stars"] <= 15


def test_the_edges_never_grow_in_number(monkeypatch):
    monkeypatch.setattr(buckets, "MAX_BATCH", 500)
    sizes, hook = [], stars._hook

    def counting(parents, made):
        spare = hook(parents, made)
        n_parents = sum(np.count_nonzero(parents[b] != parents.vertices(b)) for b in parents.own)
        sizes.append(n_parents + sum(batch.links.length for batch in spare))
        return spare

    monkeypatch.setattr(stars, "_hook", counting)
    cs.connected_components(g := random_graph(3000, 6000), "stars")
    assert len(sizes) > 2
    assert (np.diff([g.n_edges, *sizes]) <= 0).all()


@pytest.mark.parametrize("shape", ["first hub", "last hub"])
def test_a_hub_sends_no_rank_more_than_its_own_vertices(monkeypatch, shape):
    loads, shuffle = [], buckets.Shuffler.shuffle

    def weighing(*arguments):
        inbox = shuffle(*arguments)
        loads.append(sum(map(inbox.length, inbox.by_bucket.values())))
        return inbox

    monkeypatch.setattr(buckets.Shuffler, "shuffle", weighing)
    assert not cs.connected_components(SHAPES[shape](), "stars", parts=8).any()
    assert max(loads) < 1.1 * 6000 / 8


def test_auto_takes_the_table_when_a_forest_does_not_fit(caplog):
    expected = scipy_s(g := random_graph(50_000, 40_000))
    with cs.config(memory_limit=20 * g.n_vertices), caplog.at_level(logging.INFO, "coresift"):
        np.testing.assert_array_equal(cs.connected_components(g), expected)
        assert "takes method='stars_table'" in caplog.text
        with pytest.raises(cs.MemoryLimitError, match="a forest"):
            cs.connected_components(g, "union_find")
        with pytest.raises(cs.MemoryLimitError, match="unless method is 'stars'"):
            cs.connected_components(g, "async")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "star"}, ValueError, "method"),
        ({"parts": 0}, ValueError, "parts"),
        ({"counters": {}}, TypeError, "counters"),
        ({"output": "out"}, TypeError, "Dask DataFrame"),
        ({"text_ids": True}, TypeError, "Dask DataFrame"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        cs.connected_components(nx.path_graph(3), **options)


@given(st.lists(st.integers(-300, 300) | st.integers(-(2**63), 2**63 - 1), max_size=9), st.integers(-(2**62), 2**62))
def test_integers_are_ranked(keys, base):
    for column in np.array(keys, np.int64), np.array(keys, np.int64) % 200 + base:
        np.testing.assert_equal(ranked_integers(column), np.unique(column, return_inverse=True))


@pytest.mark.parametrize("room", [0, 2**20])
def test_parked_arrays_come_back_and_their_pages_are_used_again(room):
    numbers = np.arange(30_000)
    kept = parked.Parked(numbers, room)
    for _ in range(5):
        copy = pickle.loads(pickle.dumps(parked.Parked(numbers[1:], room)))
        np.testing.assert_array_equal(copy.load(), numbers[1:])
    np.testing.assert_array_equal(kept.load(8000, 17_000), numbers[8000:17_000])
    assert parked._process.pages()._count <= (0 if room else 16)
