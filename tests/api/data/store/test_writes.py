"""What a store takes and refuses, and what its queries give beyond what the state machine sees."""

import datetime
import threading
import uuid

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import coresift as cs
from coresift.data.store import stack
from coresift.kernels.store import queries

MOMENT = datetime.datetime(2024, 5, 6, 7, 8, 9)
VALUES = {"flag": True, "count": -(2**62), "share": 0.25, "name": "é\0", "raw": b"\xff", "day": MOMENT.date()}
VALUES |= {"local": MOMENT, "utc": MOMENT.replace(tzinfo=datetime.UTC)}


@pytest.fixture
def store(tmp_path):
    with cs.GraphStore(tmp_path / "store") as store:
        yield store


def test_every_kind_of_property_comes_back_from_the_log_and_from_a_run(store):
    store.insert(1, 2, **VALUES)
    store.set_vertices(1, **VALUES)
    for _ in range(2):
        with cs.GraphStore(store.folder, read_only=True) as reader:
            assert reader.edge(1, 2) == reader.vertex(1) == VALUES
            assert reader.vertex(2) == {}
        store.compact()


@pytest.mark.parametrize(
    "labels",
    [[2**63 + 1, -5], [-(2**63), 2**63 - 1], [(0, 1), (1, 1)], [uuid.UUID(int=1), b"x"], ["", "é"], [MOMENT, 3]],
    ids=str,
)
def test_ids_come_back_as_they_were(store, labels):
    store.insert(labels[:1], labels[1:])
    with cs.GraphStore(store.folder, read_only=True) as reader:
        for each in (store, reader):
            assert each.neighbors(labels[0]).tolist() == labels[1:]
            assert each.edge(*labels) == {}


def test_columns_of_any_library_go_in_and_series_go_by_their_index(store):
    frame = pd.DataFrame({"u": [1, 2], "v": [2, 3], "kind": pd.Categorical(["a", None]), "w": [np.nan, 2.0]})
    store.insert(
        frame.u, frame.v[::-1], frame.kind, w=frame.w[::-1], tag=pl.Series(["x", "y"]), n=pa.chunked_array([[5], [6]])
    )
    assert (store.edge(1, 2, "a"), store.edge(2, 3)) == ({"tag": "x", "n": 5}, {"w": 2.0, "tag": "y", "n": 6})


def test_the_callers_arrays_can_be_used_again(store):
    ends, numbers, shares = np.array([1, 2]), np.array([5, 6]), np.array([0.5, 1.5])
    store.insert(ends, 9, n=numbers, x=shares)
    ends[:] = numbers[:] = shares[:] = 0
    assert store.edges().to_pydict() == {"source": [1, 2], "target": [9, 9], "n": [5, 6], "x": [0.5, 1.5]}


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda s: s.insert([1, 2], [3, 4, 5]), "source has 2 ids, but target has 3"),
        (lambda s: s.insert([7, None], [3, 4]), "source has no id at position 1"),
        (lambda s: s.insert(7, 1.5), "not an exact integer id"),
        (lambda s: s.insert("1", "x"), "holds '1', but that vertex is known as 1"),
        (lambda s: s.insert(7, "7"), "both 7 and '7'"),
        (lambda s: s.insert([7], [frozenset()]), "cannot be saved"),
        (lambda s: s.insert(7, 8, 1.5), "a type must be text"),
        (lambda s: s.insert(7, 8, ["a", "b"]), "one for each of the 1 edges"),
        (lambda s: s.insert(np.arange(2**15), 0, np.arange(2**15)), "at most 32,766 types"),
        (lambda s: s.insert(7, 8, "new", size="big"), "of the kind 'integer', and takes no 'text'"),
        (lambda s: s.insert([7, 8], 9, x=[1, "a"]), "values of one kind"),
        (lambda s: s.insert([7, 8], 9, x=[1, 2, 3]), "one value, or 2"),
        (lambda s: s.insert([7], [9], x=[[1, 2]]), "holds list"),
        (lambda s: s.insert([7, 8], 9, x={"a": 1, "b": 2}), "needs a value for each edge"),
        (lambda s: s.insert([7, 8], 9, x={1, 2}), "no order"),
        (lambda s: s.insert(7, 8, at=np.datetime64(1, "ns")), "round times to the microsecond"),
        (lambda s: cs.pagerank(s), r"pass its snapshot\(\)"),
        (lambda s: cs.PopularItems().fit(s), r"pass its snapshot\(\)"),
        (lambda s: s.apply([7], [9], ["+"]), "True or False"),
        (lambda s: s.update([1, 2], [2, 1], size=5), "no edge from 2 to 1 without a type"),
        (lambda s: s.set_vertices(7, vertex=1), "cannot have the name 'vertex'"),
        (lambda s: s.neighbors(7), "v is 7, which is not a vertex"),
        (lambda s: s.neighbors([1]), "not a vertex"),
        (lambda s: s.two_hop(1, "up"), "direction"),
        (lambda s: s.shortest_path(1, "2"), "its labels are like 1"),
        (lambda s: s.sample(0), "n must be"),
        (lambda s: s.snapshot(weight="cost"), r"it can name are \['size'\]"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(store, write, message):
    store.insert(1, 2, size=3)
    with pytest.raises((TypeError, ValueError), match=message):
        write(store)
    assert store.edges().to_pylist() == [{"source": 1, "target": 2, "size": 3}]
    assert (store.labels.tolist(), store.types, store.edge_properties) == ([1, 2], [], {"size": "integer"})


def test_no_later_float_rounds_a_large_integer(store):
    store.insert([1, 2], 3, code=[5, 6], share=0.5)
    store.update(1, 3, code=2**60 + 1)
    for values in ({"code": 0.5}, {"share": 2**60 + 1}):
        with pytest.raises(TypeError, match="large integer"):
            store.update(2, 3, **values)
    store.insert(3, 4, code=7)
    assert store.edges()["code"].to_pylist() == [2**60 + 1, 6, 7]


def test_values_with_labels_go_to_those_vertices(store):
    ages = {6: 60, 5: 50}
    store.set_vertices([5, 6], a=ages, b=pd.Series(ages))
    store.set_vertices(pd.Series([5, 6], ["x", "y"]), c=ages, d=pd.Series([60, 50], ["y", "x"]))
    assert store.vertex(5) == dict.fromkeys("abcd", 50)


def test_a_new_property_rewrites_no_file(store):
    store.insert(np.arange(1000), np.arange(1000) + 1, old=1)
    store.compact()
    files = {path: path.stat().st_mtime_ns for path in store.folder.glob("*.out.*")}
    store.update(5, 6, new="x")
    store.close()
    assert files == {path: path.stat().st_mtime_ns for path in store.folder.glob("*.out.*")}
    with cs.GraphStore(store.folder) as again:
        assert (again.edge(5, 6), again.edge(6, 7)) == ({"old": 1, "new": "x"}, {"old": 1})


def test_a_large_graph_agrees_with_networkx_across_blocks_and_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(stack, "BLOCK_ENTRIES", 500)  # fewer than the hub has
    rng, graph = np.random.default_rng(0), nx.DiGraph()
    with cs.GraphStore(tmp_path, buffer_size=3000) as store:
        store.set_vertices(np.arange(150_000))  # more than one block's rows
        for step in range(30):
            source, target = (rng.random((2, 1000)) ** 6 * 3000).astype(int) * 50
            store.insert(source, target, step=step)
            graph.add_edges_from(zip(source.tolist(), target.tolist(), strict=True), step=step)
            store.delete(target[:200], source[:200])
            graph.remove_edges_from(zip(target[:200].tolist(), source[:200].tolist(), strict=True))
        gone = list(graph)[5:400]
        store.remove_vertices(gone)
        graph.remove_nodes_from(gone)
        assert store.n_edges == graph.number_of_edges()
        assert list(zip(*store.edges().to_pydict().values(), strict=True)) == sorted(graph.edges(data="step"))
        for u, v in rng.choice(list(graph), (60, 2)).tolist():
            assert store.neighbors(u, "in").tolist() == sorted(graph.predecessors(u))
            path = store.shortest_path(u, v)
            assert len(path) == len(nx.shortest_path(graph, u, v)) if nx.has_path(graph, u, v) else path is None


def test_a_search_that_is_interrupted_leaves_no_marks(store, monkeypatch):
    store.insert([0, 1, 2], [1, 2, 3])
    with monkeypatch.context() as patch:

        def interrupted(*arguments):
            arguments[6][:] = arguments[7][:] = 1
            raise KeyboardInterrupt

        patch.setattr(queries, "shortest_path", interrupted)
        with pytest.raises(KeyboardInterrupt):
            store.shortest_path(0, 3)
    assert store.shortest_path(0, 3).tolist() == [0, 1, 2, 3]


def test_two_hop_can_keep_the_friends(store):
    store.insert(["a", "a", "b", "b", "c", "c"], ["b", "c", "c", "d", "d", "a"])
    assert [column.tolist() for column in store.two_hop("a")] == [["d"], [2]]
    assert [column.tolist() for column in store.two_hop("a", keep_friends=True)] == [["d", "c"], [2, 1]]


def test_a_vertex_lists_its_edges_with_a_loop_once(store):
    store.insert([1, 1, 2, 1], [1, 2, 1, 2], ["x", "x", "y", "y"], n=[0, 1, 2, 3])
    found = {way: store.edges(1, way)["n"].to_pylist() for way in ("out", "in", "both")}
    assert found == {"out": [0, 1, 3], "in": [0, 2], "both": [0, 1, 3, 2]}
    assert store.edges(1, "both", "y")["n"].to_pylist() == [3, 2]


def test_samples_are_uniform_and_do_not_depend_on_the_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(stack, "BLOCK_ENTRIES", 16)
    with cs.GraphStore(tmp_path, buffer_size=64) as store:
        store.insert(np.arange(200) // 50 * np.arange(200), np.arange(200), n=np.arange(200))
        drawn = [store.sample(50, random_state=seed)["n"].to_pylist() for seed in range(40)]
        store.compact()
        assert store.sample(50, random_state=0)["n"].to_pylist() == drawn[0]
        assert sorted(store.sample(500)["n"].to_pylist()) == list(range(200))
        assert set(store.sample(10, 0)["source"].to_pylist()) == {0}
    assert all(len(set(each)) == 50 for each in drawn)
    assert np.abs(np.bincount(np.ravel(drawn) // 50) - 500).max() < 70


def test_threads_share_a_store_and_a_reader_sees_whole_batches(tmp_path):
    with cs.GraphStore(tmp_path, buffer_size=200) as store, cs.GraphStore(tmp_path, read_only=True) as reader:
        store.set_vertices([-1, -2])

        def write(hub):
            for first in range(0, 2000, 50):
                store.insert(hub, np.arange(first, first + 50))

        writers = [threading.Thread(target=write, args=[hub]) for hub in (-1, -2)]
        for writer in writers:
            writer.start()
        while any(writer.is_alive() for writer in writers):
            least = len(store.neighbors(-1))
            found = np.sort(reader.neighbors(-1))
            assert len(found) % 50 == 0
            assert len(found) >= least
            assert np.array_equal(found, np.arange(len(found)))
            assert reader.vertex(-1) == {}
        assert reader.n_edges == 4000
