"""PageRank and `pregel` as ranks of a group: what they save, and what a step costs."""

import collections
import itertools
import pickle

import numpy as np
import pytest

import coresift as cs
from coresift.dispatch import nccl
from coresift.dispatch.communicator import Communicator, MessageCommunicator
from coresift.graph import ranks
from tests import shim as fake_cupy
from tests.graphs import grid_edges, skewed_graph

pytestmark = pytest.mark.filterwarnings("ignore:max_rounds")


@pytest.fixture
def from_checkpoints(monkeypatch):
    """Returns a function that makes a call, and then again from some of its checkpoints. It yields each result."""
    saved = collections.defaultdict(list)
    monkeypatch.setattr(Communicator, "checkpoint", lambda comm, state: saved[comm.rank].append(pickle.dumps(state())))

    def results(call, numbers):
        yield call()
        whole = dict(saved)
        for number in numbers:
            saved.clear()
            resumed = property(lambda comm, number=number: pickle.loads(whole[comm.rank][number]))
            monkeypatch.setattr(Communicator, "resumed", resumed)
            yield call()
            assert len(saved[0]) == len(whole[0][number:]) - 1

    return results


@pytest.mark.parametrize(("directed", "weighted", "parts"), [(False, False, 3), (True, True, 2), (False, True, 1)])
def test_pagerank_goes_on_from_a_checkpoint_with_the_same_bits(from_checkpoints, device, directed, weighted, parts):
    g = skewed_graph(40, 120, directed, weighted)
    whole, *resumed = from_checkpoints(lambda: cs.pagerank(g, tol=1e-3, parts=parts, device=device), [0, 3, -1])
    np.testing.assert_array_equal(resumed, [whole] * 3)


@pytest.mark.parametrize("when", ["source", "either", "always"])
def test_pregel_goes_on_with_the_same_values_and_counters(from_checkpoints, when):
    g = cs.Graph.from_edges(*grid_edges(5, 6))
    start = np.where(g.labels == 0, 0, np.iinfo(np.int64).max)

    def call():
        counters = cs.Counters()
        return cs.pregel(g, start, lambda s, t, w: s + 1, "min", when=when, counters=counters, parts=3), vars(counters)

    whole, *resumed = from_checkpoints(call, [0, 4, -1])
    np.testing.assert_equal(resumed, [whole] * 3)


def test_the_search_for_a_cycle_goes_on_too(from_checkpoints):
    ring = cs.Graph.from_edges(range(7), [*range(1, 7), 0], directed=True)

    def call():
        with pytest.raises(ValueError, match="in a cycle after 71 rounds") as caught:
            cs.pregel(ring, np.arange(7.0), lambda s, t, w: s, "sum", lambda _, heard: heard, parts=2)
        return caught

    assert len(list(from_checkpoints(call, [10, 66]))) == 3


def test_only_scalars_pass_through_the_host_in_a_step(shim, monkeypatch):
    g, step, steps = skewed_graph(300, 2000), ranks.PowerIteration.step, []
    monkeypatch.setattr(ranks.PowerIteration, "step", lambda *given: steps.append(0) or step(*given))
    totals = [(0, 0)]
    for tol in (0.5, 1e-3):
        cs.pagerank(g, tol=tol, parts=3, device="cuda")
        totals.append((len(steps), shim.meter.bytes_up + shim.meter.bytes_down))
    more_steps, more_bytes = np.diff(totals, 2, axis=0)[0]
    assert 0 < more_bytes <= 16 * more_steps


@pytest.mark.parametrize(
    "call",
    [
        lambda g, rounds: ranks.iterate(
            ranks.EdgeSource(g, ranks.current(), 0),
            ranks.Distributions(*[np.array([1 / g.n_vertices])] * 3),
            *(0.85, ranks.PlainSchedule(0, rounds), rounds, 2),
        ),
        lambda g, rounds: cs.pregel(g, g.labels / 7, lambda s, t, w: s, "sum", max_rounds=rounds, parts=2),
    ],
)
def test_a_step_is_one_collective(call, monkeypatch):
    receive, waits, counts = MessageCommunicator._receive, itertools.count(), []
    monkeypatch.setattr(MessageCommunicator, "_receive", lambda *given: (next(waits), receive(*given))[1])
    for rounds in (1, 2, 12):
        call(skewed_graph(40, 120), rounds)
        counts.append(next(waits))
    assert np.diff(counts, 2) == 2 * 10  # for each of two ranks


def test_the_schedulers_tasks_do_not_depend_on_the_steps(client):
    g, counts = skewed_graph(40, 120), [client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)]
    for rounds in (1, 30):
        cs.pagerank(g, tol=0.5**rounds, parts=2, client=client)
        with pytest.warns(RuntimeWarning, match=f"max_rounds={rounds} ended"):
            cs.pregel(g, g.labels / 7, lambda s, t, w: s, "sum", max_rounds=rounds, parts=2, client=client)
        counts.append(client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks))
    assert np.diff(counts, 2) == 0


def test_the_workers_errors_reach_the_caller(client):
    g = cs.Graph.from_edges([0, 1, 2], [1, 2, 3], [1, 1, -2])
    with cs.config(client=client):
        with pytest.raises(ValueError, match="weight -2; a strength must not be negative"):
            cs.pagerank(g, parts=2)
        with pytest.raises(ValueError, match="does not fit int64"):
            cs.aggregate_messages(g, [0, 0, 0, 2**62], lambda s, t, w: 4 * s, "sum", parts=2)


def test_gpu_workers_trade_shares_from_card_to_card(nccl_client, shim):
    g, totals = skewed_graph(300, 2000), []
    for tol in (0.5, 0.5, 1e-3):  # the first call also connects the cards
        found = cs.pagerank(g, tol=tol, parts=2, device="cuda", client=nccl_client)
        meter = min(nccl_client.run(fake_cupy.take_meter).items())[1]
        totals.append((meter.launches["update_ranks"], meter.bytes_down, meter.bytes_sent))
    np.testing.assert_array_equal(found, cs.pagerank(g, tol=tol, device="cuda"))
    more_steps, more_downloaded, more_sent = np.subtract(totals[2], totals[1])
    assert more_downloaded <= more_steps * (16 + 2 * nccl.FIRST_BYTES) < more_sent  # and a vote on a checkpoint
