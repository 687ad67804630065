"""`sweep` gives the result of serial passes: in memory, on threads, from shards, and after it was stopped."""

import dataclasses
import errno
import math
import os
import tempfile

import networkx as nx
import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from coresift.graph.sweep import scratch, windows
from coresift.graph.sweep.checkpoint import Checkpoint
from coresift.kernels.sweep import runner
from tests.graphs import random_edges, skewed_graph, to_networkx
from tests.serial_sweep import SerialSweep

PRIME = 1_000_003
TIGHT = 40_000  # bytes: shards of 2,000 edges then take several intervals


def churn(v, changing):
    """Whatever a program can do, such that any other order of updates or of edges gives other values."""
    digest = v.value + v.pass_number + len(v.in_edges)
    for edge in v.edges:
        digest = (31 * digest + edge.value + 7 * edge.neighbor_value + edge.neighbor + int(8 * edge.weight)) % PRIME
        edge.value = digest
        if digest % 5 == 0:
            edge.schedule()
        if changing and digest % 11 == 0:
            edge.remove()
    if len(v.out_edges):
        digest += v.out_edges[-1].neighbor + v.out_edges[0].value
    v.value = digest
    if digest % 3 == 0:
        v.schedule()
    if digest % 7 == 0:
        v.schedule(digest % v.n_vertices)
    for i in range(digest % 3 if changing else 0):
        v.add_edge(v.index, (digest + i) % v.n_vertices, digest)
    if changing and digest % 13 == 0:
        v.add_edge(digest % v.n_vertices, 0)


def start(g):
    return np.arange(g.n_vertices) * 17, np.arange(g.n_edges) * 3


def assert_serial(result, serial):
    source, target, weights = (result.graph if isinstance(result.graph, cs.Graph) else result.graph.load()).edges()
    ends = [np.searchsorted(result.graph.labels, end).tolist() for end in (source, target)]
    weights = [1.0] * len(source) if weights is None else weights.tolist()
    assert list(zip(*ends, weights, strict=True)) == [(e.source, e.target, e.weight) for e in serial.edges]
    assert result.vertex_values.tolist() == serial.values.tolist()
    assert np.array_equal(result.edge_values, [e.cell[0] for e in serial.edges])
    assert (result.passes, result.converged) == (serial.passes, not serial.later)


@pytest.fixture
def batches(monkeypatch):
    """Makes threads share every batch, and keeps those small. Returns the bounds of each."""
    found, run_batch = [], runner.Runner._run_batch
    monkeypatch.setattr(runner, "FIRST_WORK", 150)
    monkeypatch.setattr(runner, "MIN_GAIN", 0)
    monkeypatch.setattr(runner.Runner, "_pace", lambda *_: None)
    monkeypatch.setattr(runner.Runner, "_run_batch", lambda *args: found.append(args[2]) or run_batch(*args))
    return found


@pytest.fixture
def intervals(monkeypatch):
    """Returns the number of each interval that is loaded from a working copy on disk."""
    found, update = [], windows.WindowedCopy.update
    monkeypatch.setattr(windows.WindowedCopy, "update", lambda *args: found.append(args[1]) or update(*args))
    return found


@settings(max_examples=40)
@given(st.integers(1, 12), st.integers(0, 40), st.integers(0, 99), st.booleans(), st.booleans())
def test_small_graphs_get_serial_passes(n, m, seed, directed, changing):
    g = cs.Graph(np.arange(n), *random_edges(n, m, seed).astype(np.uint32), None, directed)
    assert_serial(cs.sweep(g, churn, *start(g), 4, args=[changing]), SerialSweep(g, churn, *start(g), 4, [changing]))


@pytest.mark.parametrize("changing", [False, True])
@pytest.mark.parametrize("directed", [False, True])
def test_threads_and_windows_get_serial_passes(tmp_path, batches, intervals, directed, changing):
    shards = cs.shard(skewed_graph(900, 2000, directed, weighted=directed), tmp_path / "g", shards=3)
    g = shards.load()
    serial = SerialSweep(g, churn, *start(g), 3, [changing])
    for graph, threads, limit in [(g, 3, None), (shards, 1, TIGHT), (shards, 2, 2 * TIGHT), (shards, 1, None)]:
        intervals.clear()
        with cs.config(threads=threads, memory_limit=limit):
            result = cs.sweep(graph, churn, *start(g), 3, args=[changing], max_new_edges=3)
        assert_serial(result, serial)
        assert (max(intervals, default=0) > 1) == (limit is not None)
        assert (result.graph is graph) != changing
    assert len(batches) > 20


def test_views_and_graphs_that_do_not_fit_get_serial_passes(tmp_path, intervals):
    g = skewed_graph(100, 3000, directed=True)
    for whole in (g, cs.shard(g, tmp_path / "g")):
        view = whole.subgraph(g.labels[g.labels % 5 > 0])
        loaded = view.compact()
        with cs.config(memory_limit=TIGHT):
            result = cs.sweep(view, churn, *start(loaded), 2, args=[True], max_new_edges=3)
        assert_serial(result, SerialSweep(loaded, churn, *start(loaded), 2, [True]))
        assert max(intervals) > 0
        intervals.clear()


def test_a_snapshot_gets_serial_passes(tmp_path, intervals):
    sources, targets = random_edges(200, 2000)
    with cs.GraphStore(tmp_path / "store") as store:
        store.insert(sources, targets)
        store.delete(sources[:100], targets[:100])
        store.insert(targets[:50], sources[:50])
        snapshot = store.snapshot()
        g = snapshot.load()
        with cs.config(memory_limit=TIGHT):
            result = cs.sweep(snapshot, churn, *start(g), 2, args=[False])
            for call in (cs.core_numbers, cs.label_propagation, cs.strong_components):
                with cs.config(memory_limit="1GB"):
                    expected = call(g)
                assert np.array_equal(call(snapshot), expected)
        numbered = cs.Graph(np.arange(g.n_vertices), g._source, g._target, None, True)
        serial = SerialSweep(numbered, churn, *start(g), 2, [False])
        assert_serial(dataclasses.replace(result, graph=numbered), serial)
    assert max(intervals) > 0


def share_rank(v):
    """Records on the vertices, and rows on the edges."""
    v.value["rank"] = 0.15
    for edge in v.in_edges:
        v.value["rank"] += 0.85 * edge.value[0]
    for edge in v.out_edges:
        edge.value[0] = v.value["rank"] / len(v.out_edges)
        edge.value = edge.value + np.array([0.0, 1.0])
        if edge.neighbor == v.index:
            v.add_edge(v.index, 0, 2 * edge.value)
    v.value["runs"] += 1
    v.schedule()


def test_records_and_rows(tmp_path):
    shards = cs.shard(skewed_graph(directed=True), tmp_path / "g")
    values = np.zeros(shards.n_vertices, np.dtype([("runs", np.uint8), ("rank", float)], align=True))
    on_edges = np.zeros((shards.n_edges, 2))
    for passes in (1, 2):
        with cs.config(memory_limit=2 * TIGHT):
            result = cs.sweep(shards, share_rank, values[0], on_edges, passes, checkpoint=tmp_path / "state")
    assert_serial(result, SerialSweep(shards.load(), share_rank, values, on_edges, 2))
    assert not on_edges.any()
    assert result.to_frame().columns.tolist() == ["vertex", "runs", "rank"]


def relax(v):
    for edge in v.in_edges:
        v.value = min(v.value, edge.neighbor_value + edge.weight)
    for edge in v.out_edges:
        if v.value + edge.weight < edge.neighbor_value:
            edge.schedule()


def test_shortest_paths_by_label_are_networkx_s():
    g = skewed_graph(directed=True, weighted=True)
    origin = g.labels[5]
    values = pd.Series(np.where(g.labels == origin, 0, math.inf), g.labels)[::-1]
    result = cs.sweep(g, relax, values, active=origin)
    expected = nx.single_source_dijkstra_path_length(to_networkx(g), origin)
    assert result.vertex_values == pytest.approx([expected.get(v, math.inf) for v in g.labels.tolist()])
    assert result.converged
    assert result.edge_values is None


def test_a_write_is_seen_in_the_same_pass_and_idle_intervals_are_not_read(tmp_path, intervals):
    shards = cs.shard(cs.Graph.from_edges(np.arange(2000), np.arange(2000) + 1, directed=True), tmp_path / "g")
    with cs.config(memory_limit=TIGHT // 2):
        result = cs.sweep(shards, relax, np.where(shards.labels == 1500, 0, math.inf), active=1500)
    assert (result.passes, result.vertex_values[-1]) == (1, 500)
    assert intervals == list(range(intervals[0], intervals[-1] + 1))
    assert intervals[0] > 3


def test_a_pass_takes_p_squared_transfers_and_writes_only_what_changed(tmp_path, monkeypatch, intervals):
    shards = cs.shard(cs.Graph.from_edges(*random_edges(300, 3000)), tmp_path / "g")
    counts = {"read_into": 0, "write": 0}

    def count(name):
        method = getattr(scratch.ScratchColumn, name)

        def counted(self, first, rows):
            counts[name] += rows.dtype == np.int64
            return method(self, first, rows)

        monkeypatch.setattr(scratch.ScratchColumn, name, counted)

    for name in counts:
        count(name)
    with cs.config(memory_limit=TIGHT):
        cs.sweep(shards, churn, 0, 1, 1, args=[False])
        p = len(intervals)
        assert counts == {"read_into": p * p + p, "write": p + p * p}  # beside making the copy, and the result
        counts["write"] = 0
        cs.sweep(shards, fail, 0, 1, args=[0, -1])
        assert counts["write"] == p > 5


def fail(v, how, at):
    if v.index < at or at < 0:
        return
    for edge in v.edges:
        edge.value = -1
        edge.remove()
    if how == 0:
        raise KeyError("the program's own")
    if how == 1:
        v.value = v.edges[len(v.edges)].value
    elif how == 2:
        v.value = np.zeros(3, np.int64)[v.index]
    elif how == 3:
        v.schedule(v.n_vertices)
    elif how == 4:
        v.add_edge(0, -1)
    elif how == 5:
        v.value = 1 // (how - 5)
    elif how == 6:
        v.add_edge(0, 1, weight=2.0)
    for _ in range(5):
        v.add_edge(0, 1)


@pytest.mark.parametrize("limit", [None, TIGHT])
def test_a_failing_program_names_its_first_vertex_and_changes_nothing(tmp_path, batches, limit):
    shards = cs.shard(skewed_graph(), tmp_path / "g")
    files, on_edges = {path: path.read_bytes() for path in shards.folder.iterdir()}, np.ones(shards.n_edges, int)
    errors = [KeyError, IndexError, IndexError, IndexError, IndexError, ZeroDivisionError, ValueError, ValueError]
    for how, error in enumerate(errors):
        with cs.config(threads=3, memory_limit=limit), pytest.raises(error) as caught:
            cs.sweep(shards, numba.njit(fail), 0, on_edges, args=[how, 150 + how], max_new_edges=4)
        assert caught.value.__notes__ == [f"in the update of the vertex {shards.labels[150 + how]}, in pass 0"]
    assert files == {path: path.read_bytes() for path in shards.folder.iterdir()}
    assert on_edges.all()


def write_argument(v, table):
    table[0] = 1


def test_bad_arguments():
    g = cs.Graph.from_edges([0, 1], [1, 2])
    for error, message, arguments, options in [
        (TypeError, "plain function", (print, 0), {}),
        (TypeError, "take a vertex and the 1 value", (relax, 0), {"args": [1]}),
        (TypeError, "(?s)cannot compile update: Unknown attribute 'degree'.*test_sweep", (lambda v: v.degree, 0), {}),
        (TypeError, "cannot compile update: the edges have no values", (lambda v: v.edges[0].value, 0), {}),
        (TypeError, "cannot compile update: an index must be an integer", (lambda v: v.schedule(0.5), 0), {}),
        (TypeError, "(?s)cannot compile update.*readonly", (write_argument, 0), {"args": [np.zeros(2)]}),
        (TypeError, "vertex_values must be numbers", (relax, None), {}),
        (TypeError, r"args\[0\] must be a number", (write_argument, 0), {"args": ["text"]}),
        (ValueError, "each of the 3 vertices", (relax, [1, 2]), {}),
        (ValueError, "each of the 2 edges", (relax, 0, [1, 2, 3]), {}),
        (ValueError, "max_passes must be at least 1", (relax, 0, None, 0), {}),
        (ValueError, "not a vertex", (relax, 0), {"active": 7}),
        (ValueError, "still scheduled after 10,006 passes", (lambda v: v.schedule(), 0), {}),
    ]:
        with pytest.raises(error, match=message):
            cs.sweep(g, *arguments, **options)


def test_nothing_to_do():
    empty = cs.sweep(cs.Graph.from_edges([], []), relax, 0.0, 0.0)
    assert (empty.vertex_values.shape, empty.edge_values.shape, empty.passes, empty.converged) == ((0,), (0,), 0, True)
    on_edges = np.ones(1)
    idle = cs.sweep(cs.Graph.from_edges([1], [2]), relax, [[0, 1], [2, 3]], on_edges, active=[])
    assert idle.to_frame("pyarrow").to_pydict() == {"vertex": [1, 2], "value_0": [0, 2], "value_1": [1, 3]}
    assert idle.edge_values == on_edges
    assert not np.shares_memory(idle.edge_values, on_edges)


@pytest.mark.parametrize("changing", [False, True])
def test_a_stopped_run_resumes_under_any_limit(tmp_path, monkeypatch, changing):
    shards = cs.shard(skewed_graph(weighted=True), tmp_path / "g")
    g, save, saved = shards.load(), Checkpoint.save, []

    def save_once(self, state):
        if len(saved) == attempt + 1:
            raise KeyboardInterrupt
        saved.append(state.passes)
        save(self, state)

    def run(max_passes=4, values=start(g)):  # noqa: B008
        return cs.sweep(shards, churn, *values, max_passes, args=[changing], checkpoint=tmp_path / "state.npz")

    monkeypatch.setattr(Checkpoint, "save", save_once)
    for attempt, limit in enumerate([TIGHT, None, 2 * TIGHT]):  # noqa: B007
        with cs.config(memory_limit=limit), pytest.raises(KeyboardInterrupt):
            run()
    attempt, serial = 3, SerialSweep(g, churn, *start(g), 4, [changing])
    assert_serial(run(), serial)
    assert_serial(run(), serial)
    assert saved == [1, 2, 3, 4]

    with pytest.raises(ValueError, match="has 4 passes, but max_passes is 3"):
        run(3)
    with pytest.raises(ValueError, match="another graph, program or start"):
        run(values=(0, 1))
    damaged = bytearray((tmp_path / "state.npz").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    (tmp_path / "state.npz").write_bytes(damaged)
    with pytest.raises(ValueError, match=r"state\.npz: is not a checkpoint of coresift\.sweep, or is damaged"):
        run()


def test_a_full_disk_is_named_and_nothing_is_left(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    shards = cs.shard(skewed_graph(), tmp_path / "g")
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.setattr(scratch.ScratchColumn, "write", refuse)
    with cs.config(memory_limit=TIGHT), pytest.raises(OSError, match=r"working copy .*scratch .*set TMPDIR"):
        cs.sweep(shards, relax, 0.0)
    assert not list((tmp_path / "scratch").iterdir())


def test_a_row_takes_an_array_of_any_layout_and_type():
    def take_column(v, table):
        v.value = table[:, v.index]

    table = np.arange(6).reshape(2, 3)
    found = cs.sweep(cs.Graph.from_edges([0, 1], [1, 2]), take_column, np.zeros((3, 2)), args=(table,))
    assert np.array_equal(found.vertex_values, table.T)


def write_field(v):
    v.edges[0].neighbor_value.count = 1


def write_entry(v):
    v.edges[0].neighbor_value[0] = 1


@pytest.mark.parametrize(("update", "dtype"), [(write_field, [("count", np.int64)]), (write_entry, (np.int64, 2))])
def test_a_neighbors_value_cannot_be_written(update, dtype):
    with pytest.raises(TypeError, match=r"read-?only"):
        cs.sweep(cs.Graph.from_edges([0], [1]), update, np.zeros(2, dtype))


STEP = 1


def test_a_global_name_counts_with_its_present_value(tmp_path, monkeypatch):
    def add_step(v):
        v.value += STEP

    g, path = cs.Graph.from_edges([0], [1]), tmp_path / "state.npz"
    assert cs.sweep(g, add_step, 0, checkpoint=path).vertex_values.tolist() == [1, 1]
    monkeypatch.setitem(globals(), "STEP", 2)
    assert cs.sweep(g, add_step, 0).vertex_values.tolist() == [2, 2]
    with pytest.raises(ValueError, match="another graph, program or start"):
        cs.sweep(g, add_step, 0, checkpoint=path)
