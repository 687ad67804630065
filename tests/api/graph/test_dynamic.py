import contextlib
import gc
import itertools
import json
import os
import pickle
import threading
import types

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import coresift as cs
from coresift.graph.dynamic import filters, replica, state
from coresift.kernels.bfs.host import rows
from tests import shim as fake_cupy
from tests.graphs import grid_edges, knotted_graphs, random_graph

FILTERS = ["levels", "smaller_side", "blocks", "twins"]
PATH = cs.Graph.from_edges([0, 1, 2], [1, 2, 3])


@pytest.fixture
def all_large(monkeypatch):
    """Sends every search to the batched kernels, one source to a worker."""
    monkeypatch.setattr(filters, "MAX_NARROW_SOURCES", 1)
    monkeypatch.setattr(replica, "BATCH", 1)
    with contextlib.suppress(ImportError):  # a host with a GPU may lack Dask
        monkeypatch.setattr("coresift.dispatch.remote.DaskExecutor.min_task_seconds", 1e-12)
    yield
    gc.collect()  # a copy on the shim must go before the shim does


def assert_exact(d):
    with cs.config(device="cpu"):
        np.testing.assert_array_equal(d.farness(), cs.farness(d.graph, direction=d.direction), strict=True)
        np.testing.assert_array_equal(d.harmonic(), cs.harmonic(d.graph, direction=d.direction))


def assert_like(d, graph):
    """Against NetworkX, on a graph that is kept apart."""
    assert (d.labels.tolist(), d.n_edges) == (list(graph), graph.size())
    inward = graph.reverse() if d.directed and d.direction == "out" else graph
    assert d.closeness().tolist() == list(nx.closeness_centrality(inward).values())
    assert dict(zip(graph, d.harmonic(), strict=True)) == pytest.approx(nx.harmonic_centrality(inward), 1e-12)
    assert_exact(d)


def machine(**fixed):
    vertices = st.integers(0, 40)

    class Machine(RuleBasedStateMachine):
        @initialize(
            graph=knotted_graphs(), kind=st.sampled_from(["undirected", "undirected", "in", "out"]), data=st.data()
        )
        def start(self, graph, kind, data):
            self.graph = graph if kind == "undirected" else graph.to_directed()
            self.graph.remove_edges_from(
                [*nx.selfloop_edges(graph), *list(self.graph.edges)[:: 3 if kind == "in" else 99]]
            )
            options = {name: data.draw(st.booleans()) for name in [*FILTERS, "recompute"] if name not in fixed}
            self.d = cs.DynamicCloseness(self.graph, "out" if kind == "out" else "in", **options, **fixed)

        def known(self, i):
            return list(self.graph)[i % len(self.graph)] if len(self.graph) else i

        def mirror(self, u, v, inserts):
            if inserts:
                self.graph.add_nodes_from([u, v])
            (self.graph.add_edges_from if inserts else self.graph.remove_edges_from)([(u, v)] * (u != v))

        @rule(u=vertices, v=vertices, new=st.booleans())
        def insert(self, u, v, new):
            self.d.insert(u := self.known(u), v := v if new else self.known(v))
            self.mirror(u, v, True)

        @precondition(lambda self: self.graph.size())
        @rule(i=st.integers(0, 999), again=st.booleans())
        def delete(self, i, again):
            self.d.delete(*(edge := list(self.graph.edges)[i % self.graph.size()]))
            self.mirror(*edge, False)
            if again:
                self.exact()
                self.d.insert(*edge)
                self.mirror(*edge, True)

        @rule(events=st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.booleans()), min_size=1, max_size=8))
        def apply(self, events):
            assert self.d.apply(*zip(*events, strict=True), missing="ignore").events == len(events)
            for event in events:
                self.mirror(*event)

        @precondition(lambda self: len(self.graph) % 3 == 1)
        @rule(some=st.lists(vertices, max_size=2))
        def remove(self, some):
            self.d.remove_vertices(some := list(map(self.known, some)))
            self.graph.remove_nodes_from(some)

        @invariant()
        def exact(self):
            assert_like(self.d, self.graph)

    return Machine


def play(examples, **fixed):
    run_state_machine_as_test(machine(**fixed), settings=settings(max_examples=examples, stateful_step_count=12))


@pytest.mark.parametrize("off", [None, *FILTERS])
def test_any_stream_equals_a_recomputation(off):
    play(25, **{name: name != off for name in FILTERS})


def test_any_stream_with_any_filters():
    play(60)


def test_any_stream_on_the_batched_kernels(device, all_large):
    play(60 if device == "cpu" else 6, device=device, recompute=False)


def test_any_stream_on_workers(client, all_large):
    play(5, client=client, recompute=False)


def toggle(d, edges):
    updates = []
    for u, v in edges:
        updates.append((d.delete if d.has_edge(u, v) else d.insert)(u, v))
        assert_exact(d)
    return updates


@pytest.mark.parametrize("directed", [False, True])
def test_sides_of_several_batches(directed):
    edges = np.hstack([grid_edges(70, 30), grid_edges(70, 30)[::-1, ::2], [np.arange(600), np.arange(2100, 2700)]])
    d = cs.DynamicCloseness(cs.Graph.from_edges(*edges, directed=directed), recompute=False)
    searches = [update.searches for update in toggle(d, [(5, 2090), (2090, 5), (40, 500), (5, 2090), (3, 200), (0, 2)])]
    assert min(searches) < 64 < np.median(searches)
    assert max(searches) > 512 + 4


def test_a_small_block_is_searched_alone(device, all_large, monkeypatch):
    sizes, searcher = [], replica.bfs.searcher
    d = cs.DynamicCloseness(nx.compose(nx.cycle_graph(12), nx.path_graph([2, *range(12, 90)])), device=device)
    monkeypatch.setattr(
        replica.bfs, "searcher", lambda graph, *rest, **named: sizes.append(graph.n) or searcher(graph, *rest, **named)
    )
    d.insert(0, 6)
    assert sizes == [12 + 1]
    assert_exact(d)


def test_the_device_gets_only_the_changed_rows(shim, all_large):
    d = cs.DynamicCloseness(nx.cycle_graph(40), recompute=False, device="cuda")
    toggle(d, [(0, 20), (9, 30), (0, 20)])
    assert shim.launches["patch"] == 2


def test_each_filter_is_counted():
    graph = nx.Graph(
        [("u", "a"), ("u", "b"), ("a", "c"), ("b", "c"), ("u", "leaf"), ("c", "m"), ("m", "n"), ("n", "o")]
    )
    nx.add_star(graph, ["v", "o", *range(9)])
    found = {off: cs.DynamicCloseness(graph, **{off: False}).insert("u", "v") for off in [*FILTERS, "recompute"]}
    assert found["recompute"] == (1, 1, 4, False, 1, 12, 1, 1)
    for off in FILTERS:
        assert getattr(found[off], off) == 0
        assert found[off].searches > 4


def test_a_bridge_needs_only_the_searches_from_its_ends():
    d = cs.DynamicCloseness(nx.barbell_graph(20, 30))
    assert [update.searches for update in toggle(d, [(30, 31), (30, 31), (0, "new")])] == [2, 2, 2]


def test_closing_a_path():
    d = cs.DynamicCloseness(PATH)
    assert d.farness().total.tolist() == [6, 4, 4, 6]
    d.insert(0, 3)
    assert d.farness().total.tolist() == [4, 4, 4, 4]


def test_inserting_an_edge_that_exists_changes_nothing():
    graph = nx.MultiGraph([(0, 1), (0, 1), (1, 2)])
    d = cs.DynamicCloseness(graph)
    assert d.insert(1, 0)[:3] == (1, 0, 0)
    assert d.farness().total.tolist() == [3, 2, 3]
    d.delete(0, 1)
    assert (d.farness().total.tolist(), graph.size(), d.n_events) == ([0, 1, 1], 3, 2)


def test_new_labels_of_any_kind_are_appended():
    d = cs.DynamicCloseness(cs.Graph.from_edges([], []))
    d.apply([9, 3, 5], [3, 4, 4], ["+", "Insert", -1], missing="ignore")
    assert (d.labels.tolist(), d.labels.dtype) == ([9, 3, 4], np.int64)
    d.insert("x", (1, 2))
    d.remove_vertices(3)
    assert d.labels.tolist() == [9, 4, "x", (1, 2)]
    with pytest.raises(TypeError, match="holds '9', but that vertex is known as 9"):
        d.insert("9", 4)


def test_many_events_are_recomputed_and_few_are_not():
    d, edges = cs.DynamicCloseness(random_graph(3000, 9000)), np.random.default_rng(1).integers(3000, size=(2, 2000))
    assert not d.apply(*edges[:, :2], "insert").recomputed
    assert d.apply(*edges, "insert").recomputed
    assert_exact(d)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([7, 0, 1], [8, 1, 0], [1, 0, 0]), "position 2: there is no edge between 1 and 0 to delete.*0 events"),
        ((["x", 0], ["y", 1], ["insert", "flip"]), "position 1: op must be"),
        ((["x", 9], ["y", 0], [True, False]), "position 1: there is no edge between 9 and 0"),
        (([0, None], [2, 3], "insert"), "position 1: source has no id"),
        (([0, 1], [2], "insert"), "source has 2 ids, but target has 1"),
        (([0], [2], [1, 1]), "op has 2 operations"),
        (([0], [2], "delete", "skip"), "missing must be"),
    ],
)
def test_a_bad_event_changes_nothing(arguments, message):
    d = cs.DynamicCloseness(PATH)
    with pytest.raises(ValueError, match=message):
        d.apply(*arguments)
    assert (d.n_events, d.labels.dtype) == (0, np.int64)
    d.insert(3, 8)
    assert_like(d, nx.path_graph([0, 1, 2, 3, 8]))


def test_bad_calls_are_named():
    with pytest.raises(ValueError, match="g has weights"):
        cs.DynamicCloseness(cs.Graph.from_edges([0], [1], [1.0]))
    d = cs.DynamicCloseness(cs.Graph.from_edges([0], [1], directed=True))
    with pytest.raises(ValueError, match=r"^there is no edge from 1 to 0"):
        d.delete(1, 0)
    with pytest.raises(ValueError, match="labels holds 5"):
        d.remove_vertices([0, 5])
    assert d.delete(1, 5, missing="ignore").changes == 0


@pytest.mark.parametrize(
    "where", ["filters.Planner.plan", "replica.ChangeLog.search", "state.FarnessState._record_cost"]
)
@pytest.mark.parametrize("calls", [0, 2])
def test_an_interrupt_leaves_a_whole_number_of_events(all_large, monkeypatch, where, calls):
    module, owner, name = where.split(".")
    owner, count = getattr(globals()[module], owner), itertools.count()
    real = getattr(owner, name)

    def interrupted(*arguments):
        result = real(*arguments)
        if next(count) == calls:
            raise KeyboardInterrupt
        return result

    monkeypatch.setattr(owner, name, interrupted)
    graph, events = nx.cycle_graph(40), [(0, 20, 1), (5, 6, 0), (5, 6, 1), (10, 99, 1), (10, 30, 1), (3, 25, 1)]
    d = cs.DynamicCloseness(graph, recompute=False)
    with pytest.raises(KeyboardInterrupt) as stop:
        d.apply(*zip(*events, strict=True))
    assert f"the first {d.n_events} of this call's 6 events" in stop.value.__notes__[0]
    for i, (u, v, inserts) in enumerate(events):
        if i == d.n_events:
            assert_like(d, graph)
            d.apply(*zip(*events[i:], strict=True))
        (graph.add_edge if inserts else graph.remove_edge)(u, v)
    assert_like(d, graph)


def test_the_next_event_is_filtered_while_the_last_is_searched(all_large, monkeypatch):
    plan, search, planned = filters.Planner.plan, replica.ChangeLog.search, threading.Semaphore(0)
    monkeypatch.setattr(filters.Planner, "plan", lambda *given: (plan(*given), planned.release())[0])
    overlapped = []

    def wait_for_the_next_plan(*given):
        overlapped.append(len(overlapped) or (planned.acquire(timeout=20) and planned.acquire(timeout=20)))
        search(*given)

    monkeypatch.setattr(replica.ChangeLog, "search", wait_for_the_next_plan)
    (d := cs.DynamicCloseness(nx.cycle_graph(40), recompute=False)).apply([0, 10], [20, 30], "insert")
    assert overlapped == [True, 1]
    assert_exact(d)


def test_workers_get_the_graph_once_and_a_lost_one_costs_only_time(client, all_large, monkeypatch):
    d, sent, scatter = cs.DynamicCloseness(nx.cycle_graph(60), recompute=False, client=client), [], client.scatter
    monkeypatch.setattr(client, "scatter", lambda *given, **options: sent.append(1) or scatter(*given, **options))
    toggle(d, [(0, 30)])
    sent.clear()
    n_tasks = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    toggle(d, [(15, 45), (0, 30)])
    assert (sent, client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)) == ([], n_tasks)
    os.kill(max(client.run(os.getpid).values()), 9)
    toggle(d, [(7, 37), (15, 45)])
    client.wait_for_workers(2, timeout=60)


@pytest.mark.parametrize("batch", [1, 1000], ids=["all search", "some idle"])
def test_ranks_that_join_a_stream_start_from_its_changes_so_far(all_large, monkeypatch, batch):
    d = cs.DynamicCloseness(nx.cycle_graph(60), recompute=False)
    monkeypatch.setattr(replica, "BATCH", batch)
    for ranks, edge in (1, (0, 30)), (3, (15, 45)), (1, (0, 30)), (2, (7, 37)):
        monkeypatch.setattr("coresift.dispatch.verbs.Executor.count_workers", lambda *_, ranks=ranks: ranks)
        toggle(d, [edge])


def test_a_closed_or_forgotten_object_leaves_nothing_on_the_workers(client, all_large):
    from tests.dispatch.waiting import eventually, leftovers  # a host with a GPU may lack Dask

    def are_empty():
        has_tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
        return not has_tasks and not any(client.run(leftovers).values())

    gc.collect()
    with cs.DynamicCloseness(nx.cycle_graph(60), recompute=False, client=client) as d:
        toggle(d, [(0, 30)])
        assert not are_empty()
    assert eventually(are_empty)
    toggle(d, [(15, 45)])
    assert not are_empty()
    del d
    assert eventually(are_empty)


def test_workers_run_the_cuda_path(client, all_large):
    client.run(fake_cupy.install)
    try:
        toggle(
            cs.DynamicCloseness(nx.cycle_graph(30), recompute=False, client=client, device="cuda"), [(0, 15), (7, 22)]
        )
    finally:
        launches = client.run(fake_cupy.uninstall)
    assert all(each["add_shortcuts"] for each in launches.values())


def test_memory_follows_the_graph_and_not_the_events(all_large, monkeypatch):
    monkeypatch.setattr(state, "MIN_LOG_LIMIT", 8)
    d = cs.DynamicCloseness(nx.cycle_graph(30), recompute=False)
    d.apply(np.repeat(np.arange(100) % 4, 2), np.repeat(np.arange(100) % 23 + 5, 2), [1, 0] * 100)
    held = d._graph.state
    assert held._log is None or len(held._log.entries) <= 8
    monkeypatch.setattr(filters, "MAX_NARROW_SOURCES", 99)
    for hub in range(30):
        d.apply([hub] * 56, np.tile(np.arange(2, 30) + hub, 2) % 30, [1] * 28 + [0] * 28)
    assert len(d._graph.state.mutable.graph.forward.targets) < 400
    assert_exact(d)


@given(knotted_graphs(), st.sampled_from(["in", "out"]))
@settings(max_examples=10)
def test_a_state_comes_back_whole(tmp_path_factory, graph, direction):
    d = cs.DynamicCloseness(nx.DiGraph(list(graph.edges)), direction, twins=False)
    d.insert("007", 0)
    d.save(path := tmp_path_factory.mktemp("state") / "state")
    for loaded in (cs.DynamicCloseness.load(path), pickle.loads(pickle.dumps(d))):
        np.testing.assert_equal((loaded.labels, loaded.graph.edges(), loaded.n_events), (d.labels, d.graph.edges(), 1))
        toggle(loaded, [(0, "007"), (0, 1)])


def write_format(path, version=1, **changes):
    """The first format, spelled out."""
    header = {"dynamic_closeness_format": version, "directed": True, "direction": "in", "events": 4}
    header |= {"filters": dict.fromkeys([*FILTERS, "recompute"], True)}
    arrays = {
        "labels": [5, 6],
        "source": np.uint32([0]),
        "target": np.uint32([1]),
        "sums": [[0, 1], [0, 1], [0, 2**61]],
    }
    np.savez(path, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays | changes)
    return path


def test_the_first_format_opens_and_others_are_named(tmp_path):
    assert_like(cs.DynamicCloseness.load(write_format(tmp_path / "s.npz")), nx.DiGraph([(5, 6)]))
    with pytest.raises(ValueError, match="format version 2"):
        cs.DynamicCloseness.load(write_format(tmp_path / "s.npz", 2))
    for change in [{"target": np.uint32([2])}, {"sums": [[0], [0], [0]]}]:
        with pytest.raises(ValueError, match=r"s\.npz: is not a saved DynamicCloseness"):
            cs.DynamicCloseness.load(write_format(tmp_path / "s.npz", **change))


@pytest.mark.parametrize("unit", ["M8[ns]", "M8[D]", "M8[M]", "m8[ns]", "m8[15m]"])
def test_numpy_times_are_saved_with_their_unit(unit, tmp_path):
    labels = list(np.array([-3, 1, 700]).astype(unit))
    d = cs.DynamicCloseness(nx.Graph())
    d.apply(labels[:2], labels[1:], "insert")
    d.save(tmp_path / "d.npz")
    loaded = cs.DynamicCloseness.load(tmp_path / "d.npz")
    assert [(label, label.dtype) for label in loaded.labels] == [(label, label.dtype) for label in labels]


def test_float_labels_can_be_named():
    d = cs.DynamicCloseness(nx.path_graph([0.5, 1.5, 2.5]))
    d.insert(0.5, 2.5)
    d.apply(np.array([0.5, 2.5]), iter([1.5, 3.5]), [0, 1])
    assert (d.labels.tolist(), d.has_edge(0.5, 2.5), d.has_edge(0.5, 1.5)) == ([0.5, 1.5, 2.5, 3.5], True, False)
    with pytest.raises(ValueError, match="not an exact integer id"):
        cs.DynamicCloseness(PATH).insert(0.5, 1)


@pytest.mark.parametrize("source", [[0, None], [0, "1"], [0, 0.5], [0, [1]], [np.int64(7), "7"]])
def test_a_bad_id_names_its_event(source):
    d = cs.DynamicCloseness(PATH)
    with pytest.raises(ValueError, match="event at position 1") as caught:
        d.apply(source, [3, 2], np.array(1))
    assert (caught.value.position, d.n_events, len(d.labels)) == (1, 0, 4)


def test_a_memory_limit_is_for_the_graph_at_its_largest():
    d = cs.DynamicCloseness(PATH)
    with cs.config(memory_limit="1MB"):
        assert sum(d.apply([0] * 4000, [3] * 4000, [1, 0] * 2000).changes for _ in range(15)) == 60_000
        with pytest.raises(MemoryError, match="60,000 events in one call"):
            d.apply([0] * 60_000, [3] * 60_000, "insert")
    d = cs.DynamicCloseness(nx.path_graph(100))
    with cs.config(memory_limit="10kB"), pytest.raises(MemoryError, match="100 vertices and 100 edges"):
        d.insert(0, 2)


def test_a_closed_client_is_named_and_a_saved_state_goes_on(tmp_path):
    closed = types.SimpleNamespace(scatter=None, submit=None, status="closed")
    cs.DynamicCloseness(PATH).save(tmp_path / "d.npz")
    d = cs.DynamicCloseness.load(tmp_path / "d.npz", client=closed)
    with pytest.raises(RuntimeError, match=r"client is closed.*save.*load"):
        d.insert(0, 9)
    d.save(tmp_path / "d.npz")
    assert cs.DynamicCloseness.load(tmp_path / "d.npz").insert(0, 9).changes == 1


def test_the_copy_of_a_side_stays_within_its_buffer(monkeypatch):
    """Compiled code checks no index, so the kernel runs as Python here."""
    monkeypatch.setattr(rows, "_copy_within", rows._copy_within.py_func)
    graph = nx.Graph([(0, 1), (0, 3), (0, 4), (1, 2), (2, 5), (2, 6)])
    (dynamic := cs.DynamicCloseness(graph)).insert(3, 5)
    graph.add_edge(3, 5)
    assert dynamic.closeness() == pytest.approx(list(nx.closeness_centrality(graph).values()))
