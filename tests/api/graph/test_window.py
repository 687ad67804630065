"""`DynamicCloseness` under a sliding window, and its `replay` of a stream."""

import contextlib
import datetime
import itertools
import json
import pickle
import types
from decimal import Decimal

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from coresift.data.events import Event
from coresift.graph.dynamic import replay, state, window
from tests.api.graph.test_dynamic import assert_exact

DAYS = [datetime.datetime(2024, 3, day) for day in (1, 4, 8)]


def empty(directed=False, **options):
    return cs.DynamicCloseness(cs.Graph.from_edges([], [], directed=directed), **options)


def apply(d, events, **options):
    source, target, op, time = zip(*events, strict=True)
    return d.apply(source, target, op, time=time, **options)


def assert_holds(d, events, span):
    """Against NetworkX, on the edges whose latest event is a recent insertion."""
    graph = nx.DiGraph() if d.directed else nx.Graph()
    for u, v, inserts, time in events:
        graph.add_edge(u, v, recent=inserts and events[-1][3] - time < span)
    graph = graph.edge_subgraph((u, v) for u, v, recent in graph.edges(data="recent") if recent)
    assert dict(zip(d.labels.tolist(), d.closeness(), strict=True)) == nx.closeness_centrality(graph)
    assert dict(zip(d.labels.tolist(), d.harmonic(), strict=True)) == pytest.approx(nx.harmonic_centrality(graph))
    assert (d.n_events, d.n_vertices, d.n_untimed_edges) == (len(events), len(graph), 0)
    assert d.n_edges == graph.size() - nx.number_of_selfloops(graph)
    np.testing.assert_array_equal(d.farness(), cs.farness(d.graph))


@st.composite
def streams(draw):
    vertices = st.integers(0, 7)
    rows = draw(st.lists(st.tuples(vertices, vertices, st.sampled_from([True, True, False]), st.integers(0, 3))))
    times = itertools.accumulate(pause for *_, pause in rows)
    return [(u, v, inserts, time) for (u, v, inserts, _), time in zip(rows, times, strict=True)]


@settings(max_examples=60)
@given(streams(), st.booleans(), st.integers(1, 5), st.sampled_from([-99, 99]), st.booleans())
def test_the_scores_are_those_of_the_window_s_graph(monkeypatch, events, directed, batch, min_to_compact, copied):
    monkeypatch.setattr(window, "MIN_TO_COMPACT", min_to_compact)
    d = empty(directed, window=6)
    for first in range(0, len(events), batch):
        some = events[first : first + batch]
        assert apply(d, some, missing="ignore").events == len(some)
        assert_holds(d, events[: first + batch], 6)
        d = pickle.loads(pickle.dumps(d)) if copied else d
    d.compact()
    assert_exact(d)


@pytest.mark.parametrize(
    ("span", "times"),
    [
        (0.2, [0.1, 0.2, 0.3]),
        (Decimal("0.2"), np.float32([0.1, 0.2, 0.3])),
        (2, 1_700_000_000_000_000_000 + np.arange(3)),
        ("1m", [0, 59, 60]),
        ("7d", DAYS),
        ("1 week", [day.date() for day in DAYS]),
        (datetime.timedelta(days=7), np.array(DAYS, "M8[D]")),
        (np.timedelta64(2, "ns"), pd.to_datetime(1_700_000_000_000_000_000 + np.arange(3), utc=True)),
        ("60d", np.array(["2024-01", "2024-02", "2024-03"], "M8[M]")),
        (pd.Timedelta(days=7), pd.Series(DAYS).dt.tz_localize("Asia/Tokyo")),
        ("7d", [*DAYS[:2], datetime.datetime.fromisoformat("2024-03-07T19:00-05:00")]),
    ],
)
def test_an_edge_expires_exactly_when_it_is_a_window_old(span, times):
    d = empty(window=span)
    d.apply([1, 2, 3], [2, 3, 4], time=times)
    assert d.labels.tolist() == [2, 3, 4]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("op", [["+", "+", "delete"], [True, True, False], [1, 1, -1]])
@pytest.mark.parametrize("time", [DAYS, [day.date() for day in DAYS], [0, 9, 7 * 86400]])
def test_the_columns_of_a_frame_are_arrays(library, op, time):
    frame = library({"u": ["a", "b", "x"], "v": ["b", "c", "y"], "op": op, "time": time})
    for d, labels in [(empty(window="7d"), ["b", "c"]), (empty(), ["a", "b", "c"])]:
        d.apply(frame["u"], frame["v"], frame["op"], "ignore", time=frame["time"])
        assert d.labels.tolist() == labels


def test_arrow_arrays_are_columns_too():
    d = empty(window="7d")
    d.apply(pa.array([1, 2, 3]), pa.array([2, 3, 4]), pa.array([True] * 3), time=pa.array(DAYS))
    assert d.labels.tolist() == [2, 3, 4]


def test_series_are_matched_by_their_indexes():
    d = empty(window=5)
    d.apply(pd.Series([1, 2]), pd.Series([2, 3]), time=pd.Series({1: 9, 0: 0}))
    assert d.labels.tolist() == [2, 3]


def test_single_events_have_times_and_starting_edges_have_none():
    d = cs.DynamicCloseness(nx.path_graph(4), window=5)
    d.insert(1, 0, time=0)
    assert (d.n_untimed_edges, d.window) == (2, "5")
    assert d.delete(2, 3, time=5).changes == 2
    assert (d.labels.tolist(), d.has_edge(0, 1), d.n_events) == ([1, 2], False, 2)
    with pytest.raises(cs.InputError, match=r"^window needs a time"):
        d.insert(0, 1)


@pytest.mark.parametrize(
    ("op", "time", "option", "message"),
    [
        ("+", [9, None], "window", "window needs a time for each event"),
        ("+", [9, 8], "window", "goes back from 9 to 8"),
        ("+", [9, np.nan], "time", "must be a number"),
        ("+", [9, pd.NaT], "time", "must be a number"),
        ("+", [9, "10"], "time", "must be a number"),
        ("+", [9, True], "time", "must be a number"),
        ("+", [9, DAYS[0]], None, "not of the kind of the last one"),
        (["+", "-"], [9, 9], "missing", r"no edge between 1 and 2 to delete \(missing='ignore' skips it\)"),
    ],
)
def test_a_bad_event_is_named_and_changes_nothing(op, time, option, message):
    d, events = empty(window=5), [(1, 2, True, 0), (2, 3, True, 1)]
    apply(d, events)
    with pytest.raises(cs.InputError, match=message) as caught:
        d.apply([7, 1], [8, 2], op, time=time)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.row, error.position, error.option) == (1, 1, option)
    assert_holds(d, events, 5)
    d.insert(3, 4, time=5)
    assert_holds(d, [*events, (3, 4, True, 5)], 5)


@pytest.mark.parametrize(
    "span",
    [0, -1, np.inf, "soon", True, [7], datetime.timedelta(0), np.timedelta64(1, "M"), np.timedelta64("NaT", "s")],
)
def test_a_bad_window(span):
    with pytest.raises((ValueError, TypeError), match=r"^window must"):
        empty(window=span)


def test_times_must_be_as_many_as_the_events():
    with pytest.raises(ValueError, match="time has 1 times, but there are 2 events"):
        empty(window=5).apply([1, 2], [2, 3], time=[0])


@pytest.mark.parametrize("changes", range(8))
def test_an_interrupt_leaves_a_whole_number_of_events(monkeypatch, changes):
    start = [(v, v + 1, True, 0) for v in range(3)] + [(v, v + 1, True, 4) for v in range(3, 18)]
    events = [
        *start,
        (0, 9, True, 4),
        (5, 20, True, 5),
        (2, 2, True, 5),
        (1, 2, True, 6),
        (5, 6, False, 7),
        (7, 9, 1, 8),
    ]
    d, calls = empty(window=5, recompute=False), itertools.count()
    apply(d, start)

    def interrupt(*_):
        if next(calls) == changes:
            raise KeyboardInterrupt

    monkeypatch.setattr(state.FarnessState, "_record_cost", interrupt)
    with pytest.raises(KeyboardInterrupt) as stop:
        apply(d, events[len(start) :])
    assert f"the first {d.n_events - len(start)} of this call's 6 events" in stop.value.__notes__[0]
    assert_holds(d, events[: d.n_events], 5)
    events.append((0, 1, True, 9))
    apply(d, events[d.n_events :])
    assert_holds(d, events, 5)


def test_a_window_holds_one_entry_for_each_edge():
    d, time = empty(window="1d"), np.arange(1000)
    d.apply(time % 2, 1 - time % 2, time=time)
    assert (len(d._window.times.latest), d._window.times.steps) == (1, [])


def test_removed_vertices_take_their_times_along():
    d = empty(window=5)
    d.apply([0, 1, 2, 2, 4], [9, 2, 3, 2, 5], time=[0, 5, 5, 5, 6])
    with pytest.raises(ValueError, match="labels holds 9"):
        d.remove_vertices([9])
    d.remove_vertices([2])
    assert d.labels.tolist() == [4, 5]
    assert d.insert(5, 6, time=10).changes == 1


def test_a_saved_window_goes_on_shrinks_or_is_dropped(tmp_path):
    d, path = empty(window="10s"), tmp_path / "d.npz"
    d.apply(["z", "a", "b"], ["a", "b", "c"], time=[-10, 0, 5])
    d.save(path)
    with np.load(path) as saved:
        assert json.loads(saved["window"].tobytes()) == [["a", "b", "0"], ["b", "c", "5"]]
        fields = json.loads(saved["header"].tobytes())["window"]
        assert fields == {"length": "10", "in_seconds": True, "now": ["5", "5", False]}
    for span, labels in [(None, "bcd"), ("2s", "cd"), (False, "abcd")]:
        loaded = cs.DynamicCloseness.load(path, window=span)
        loaded.insert("c", "d", time=10)
        assert ("".join(loaded.labels), loaded.n_events) == (labels, 4)
    with pytest.raises(cs.InputError, match=r"d\.npz: was saved with window='10s', and that cannot grow"):
        cs.DynamicCloseness.load(path, window="1m")
    loaded.save(path)
    assert cs.DynamicCloseness.load(path, window="1m").n_untimed_edges == 3


def test_a_window_is_saved_after_its_client_has_closed(tmp_path):
    d = empty(window=5)
    d.apply([1, 3], [2, 4], time=[0, 5])
    with cs.config(client=types.SimpleNamespace(scatter=None, submit=None, status="closed")):
        d.save(tmp_path / "d.npz")
    assert cs.DynamicCloseness.load(tmp_path / "d.npz").labels.tolist() == [3, 4]


def path_events(count):
    return [Event(v + 10, v, v + 1, True, v) for v in range(count)]


def test_a_replay_yields_after_every_so_many_events_at_pauses_and_at_the_end(monkeypatch):
    monkeypatch.setattr(replay, "MAX_BATCH", 3)
    d, events, batches = empty(), path_events(11), []
    stream = [None, *events[:6], None, *events[6:]]
    updates = d.replay(stream, every=5, around_batch=lambda: contextlib.nullcontext(batches.append(d.n_events)))
    assert [(update.changes, d.n_events) for update in updates] == [(0, 0), (5, 5), (1, 6), (4, 10), (1, 11)]
    assert batches == [0, 3, 5, 6, 9, 10]


@pytest.mark.parametrize("every", [1, 2, 100])
def test_a_replay_applies_all_before_the_first_bad_event(every):
    def events():
        yield from [*path_events(3), Event(13, 7, 8, False, 3), Event(14, 0, 1, True, 0)]
        raise ValueError("unreadable")

    d = empty(window=2)
    with pytest.raises(cs.InputError, match=r"position 3 \(line 13\): there is no edge.*3 events of") as caught:
        list(d.replay(events(), every=every))
    assert (caught.value.row, caught.value.line, d.n_events, d.labels.tolist()) == (3, 13, 3, [1, 2, 3])


@given(
    st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6), st.integers(0, 3)), min_size=1, max_size=40),
    st.booleans(),
    st.integers(1, 15),
    st.sampled_from([1, 4, 6.5]),
)
def test_a_leap_ends_where_single_steps_do(rows, directed, batch, span):
    source, target, gaps = np.array(rows).T
    time, (leaping, stepping) = gaps.cumsum(), (empty(directed, window=span) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(window, "MIN_LEAP", 2)
        patch.setattr(state, "START_SECONDS", -1)
        for first in range(0, len(rows), batch):
            own = slice(first, first + batch)
            changes = sum(
                stepping.insert(u, v, time=t).changes for u, v, t in np.c_[source, target, time][own].tolist()
            )
            assert leaping.apply(source[own], target[own], time=time[own]).changes == changes
    assert_holds(
        leaping, list(zip(source.tolist(), target.tolist(), [True] * len(rows), time.tolist(), strict=True)), span
    )
