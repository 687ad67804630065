"""Wherever an interrupt lands in a stream of changes, the graph and the sums stay in step."""

import signal
import threading
import time

import networkx as nx
import pytest

import coresift as cs
from coresift.graph.dynamic import filters, replica, state
from tests.api.graph.test_dynamic import assert_exact

PATIENCE = 20  # seconds


@pytest.fixture
def ring(monkeypatch):
    """All its searches are large, so a helper thread filters ahead."""
    monkeypatch.setattr(filters, "MAX_NARROW_SOURCES", 1)
    return cs.DynamicCloseness(nx.cycle_graph(40), recompute=False, device="cpu")


def assert_in_step(d):
    assert d.n_edges == 40 + d.n_events
    assert_exact(d)
    d.apply([0, 5], [20, 27], "insert")
    assert_exact(d)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs signals to a thread")
def test_a_signal_while_the_helper_is_awaited(ring, monkeypatch):
    plan, search, searched, helpers = filters.Planner.plan, replica.ChangeLog.search, threading.Event(), []

    def slow_plan(*given):
        if threading.current_thread() is not threading.main_thread() and not helpers:
            helpers.append(planned := threading.Event())
            searched.wait(PATIENCE)
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.1)
            return plan(*given), planned.set()
        return plan(*given), None

    monkeypatch.setattr(filters.Planner, "plan", lambda *given: slow_plan(*given)[0])
    monkeypatch.setattr(replica.ChangeLog, "search", lambda *given: (search(*given), searched.set()))
    with pytest.raises(KeyboardInterrupt):
        ring.apply([0, 5], [20, 27], "insert")
    assert helpers[0].wait(PATIENCE)
    time.sleep(0.05)
    assert_in_step(ring)


def test_a_helper_that_starts_after_the_interrupt_changes_nothing(ring, monkeypatch):
    late = []

    def submit(_, work, *given):
        late.append(threading.Thread(target=work, args=given))
        signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(state.ThreadPoolExecutor, "submit", submit)
        with pytest.raises(KeyboardInterrupt):
            ring.apply([0, 5], [20, 27], "insert")
    late[0].start()
    late[0].join()
    assert_in_step(ring)


def test_a_single_update_needs_no_helper(ring, monkeypatch):
    monkeypatch.setattr(state, "ThreadPoolExecutor", None)
    ring.insert(0, 20)
    assert_in_step(ring)


@pytest.mark.parametrize("inserts", [True, False])
def test_an_interrupt_as_a_change_is_left_to_a_recomputation(monkeypatch, inserts):
    monkeypatch.setattr(filters, "MAX_NARROW_SOURCES", 1)
    graph, take_back = nx.cycle_graph(40), state.FarnessState._take_back
    graph.add_edges_from([] if inserts else [(0, 20)])
    d = cs.DynamicCloseness(graph, device="cpu")

    def interrupted(*_):
        monkeypatch.setattr(state.FarnessState, "_take_back", take_back)
        raise KeyboardInterrupt

    monkeypatch.setattr(state.FarnessState, "_search_seconds", lambda *_: 1e9)
    monkeypatch.setattr(state.FarnessState, "_take_back", interrupted)
    with pytest.raises(KeyboardInterrupt):
        (d.insert if inserts else d.delete)(0, 20)
    assert (d.n_events, d.has_edge(0, 20)) == (0, not inserts)
    assert_exact(d)
