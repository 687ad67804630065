"""A snapshot gives what the same graph or ratings in memory give, and its changes can be followed."""

import pickle

import networkx as nx
import numpy as np
import pytest

import coresift as cs
from coresift.data.store import stack
from coresift.graph import ranks

CALLS = {
    "pagerank": cs.pagerank,
    "pagerank in parts": lambda g: cs.pagerank(g, parts=3),
    "without weights": lambda g: cs.pagerank(g, weight=None),
    "components": cs.connected_components,
    "core numbers": cs.core_numbers,
    "strong components": cs.strong_components,
    "triangles": cs.triangles,
    "closeness": lambda g: cs.closeness(g, weight=None),
    "degree": lambda g: g.degree("in", weighted=True),
    "neighbours": lambda g: np.concatenate([g.neighbors(7, side) for side in ("out", "in", "both")]),
    "matrix": lambda g: g.to_sparse().toarray(),
    "simple": lambda g: g.simple(repeats="max").edges(),
    "view": lambda g: cs.pagerank(g.subgraph(g.labels[::2], np.arange(g.n_edges) % 3 > 0), parts=2),
}


def churn(store, rng, steps):
    for _ in range(steps):
        source, target = rng.integers(0, 90, (2, 60))
        store.apply(source, target, rng.random(60) < 0.8, rng.choice(["a", "b"], 60), weight=rng.integers(1, 5, 60))


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(stack, "BLOCK_ENTRIES", 50)
    with cs.GraphStore(tmp_path / "store", buffer_size=300) as store:
        churn(store, np.random.default_rng(0), 15)
        yield store


def in_memory(store, edge_type, directed):
    graph = nx.MultiDiGraph() if directed else nx.MultiGraph()
    graph.add_nodes_from(store.labels.tolist())
    columns = store.edges(type=edge_type).select(["source", "target", "weight"]).to_pydict().values()
    graph.add_weighted_edges_from(zip(*columns, strict=True))
    return cs.Graph.from_networkx(graph, weight=True)


@pytest.mark.parametrize(("edge_type", "directed", "removed"), [(None, True, []), ("a", True, [3]), (None, False, [3])])
def test_calls_give_what_they_give_in_memory_while_writes_go_on(store, edge_type, directed, removed):
    store.remove_vertices(removed)
    snapshot, graph = store.snapshot(edge_type, directed=directed), in_memory(store, edge_type, directed)
    churn(store, np.random.default_rng(1), 10)
    store.compact()
    store.close()
    assert np.array_equal(snapshot.labels, graph.labels)
    for name, call in CALLS.items():
        expected = call(snapshot.load() if name == "view" else graph)  # a mask follows the order of the edges
        assert np.array_equal(call(snapshot), expected), name
    with cs.config(memory_limit="30kB"):
        assert np.array_equal(cs.pagerank(pickle.loads(pickle.dumps(snapshot))), cs.pagerank(snapshot))
    assert cs.shard(snapshot, store.folder.with_name("shards")).n_edges == graph.n_edges


def test_a_snapshot_converts_as_a_graph_does(tmp_path):
    with cs.GraphStore(tmp_path) as store:
        store.insert(["a", "b"], ["b", "c"], weight=[2, 3])
        snapshot = store.snapshot()
    assert list(snapshot.to_networkx().edges(data="weight")) == [("a", "b", 2), ("b", "c", 3)]
    assert snapshot.to_edge_frame().to_numpy().tolist() == [["a", "b", 2], ["b", "c", 3]]
    assert snapshot.edges()[1].tolist() == ["b", "c"]


def test_an_empty_store_is_an_empty_graph(tmp_path):
    with cs.GraphStore(tmp_path) as store:
        assert (len(cs.pagerank(store.snapshot())), len(store.edges()), len(store.sample(3))) == (0, 0, 0)
        store.set_vertices(["a", "b"])
        assert cs.pagerank(store.snapshot()).tolist() == [0.5, 0.5]


def test_a_snapshot_stands_for_ratings(tmp_path):
    rng = np.random.default_rng(0)
    users, items = np.divmod(rng.choice(600, 300, replace=False), 20)
    order = np.lexsort([items, users])
    users, items, stars = users[order], items[order] + 100, rng.integers(1, 6, 300)
    ratings = cs.Ratings.from_arrays(users, items, stars, np.arange(300))
    with cs.GraphStore(tmp_path) as store:
        store.insert(users, items, "rated", stars=stars, timestamp=np.arange(300))
        store.insert(1, 2, "knows")
        with pytest.raises(cs.InputError, match="1 of 301 edges have no 'stars'"):
            cs.PopularItems().fit(store.snapshot())
        snapshot = store.snapshot("rated")
        assert store.snapshot("knows").to_ratings().values.tolist() == [1]
    for found, expected in zip(snapshot.to_ratings().to_arrays(), ratings.to_arrays(), strict=True):
        assert np.array_equal(found, expected)
    models = [cs.ImplicitALS(4, iterations=2).fit(given) for given in (snapshot, ratings)]
    assert np.array_equal(*(model.item_factors for model in models))
    assert cs.guess_kind(snapshot).kind == "explicit"
    popular = cs.PopularItems().fit(cs.split(snapshot)[0])
    assert cs.evaluate(popular, snapshot) == cs.evaluate(popular, ratings)


@pytest.mark.parametrize("directed", [True, False])
def test_dynamic_closeness_follows_the_changes(store, directed):
    rng, before = np.random.default_rng(2), store.snapshot(weight=None, directed=directed)
    dynamic = cs.DynamicCloseness(before)
    for step in range(3):
        churn(store, rng, 1)
        store.delete(*store.sample(40).columns[:3])
        store.set_vertices(1000 + step)
        store.remove_vertices([step, 999 + step])
        after = store.snapshot(weight=None, directed=directed)
        dynamic.follow(after.changes_since(before))
        expected = dict(zip(after.labels, cs.farness(after).total, strict=True))
        assert dict(zip(dynamic.labels, dynamic.farness().total, strict=True)) == expected
        before = after


def test_changes_need_snapshots_of_one_store_and_kind(store, tmp_path):
    with cs.GraphStore(tmp_path / "other") as other, pytest.raises(ValueError, match="another store"):
        store.snapshot().changes_since(other.snapshot())
    with pytest.raises(ValueError, match="another type"):
        store.snapshot().changes_since(store.snapshot("a"))


@pytest.mark.parametrize("directed", [True, False])
def test_pagerank_from_the_earlier_ranks_takes_fewer_steps(store, monkeypatch, directed):
    before = store.snapshot(directed=directed)
    earlier = cs.pagerank(before)
    store.insert(7, 500)
    store.remove_vertices(8)
    after, steps, iterate = store.snapshot(directed=directed), [], ranks.iterate

    def counting(*arguments):
        found, schedule = iterate(*arguments)
        steps.append(schedule.steps)
        return found, schedule

    monkeypatch.setattr(ranks, "iterate", counting)
    carried = after.changes_since(before).carry(earlier)
    by_label = dict(zip(before.labels.tolist(), earlier, strict=True))
    assert carried.tolist() == [by_label.get(label, 0) for label in after.labels.tolist()]
    cold, warm, mapped = (cs.pagerank(after, start=start) for start in (None, carried, by_label))
    assert steps[1] < steps[0]
    assert np.abs(warm - cold).sum() < 2e-6
    assert np.array_equal(warm, mapped)
    with pytest.raises(ValueError, match="start must give"):
        cs.pagerank(after, start={"absent": 1})
