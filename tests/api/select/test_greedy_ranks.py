"""Greedy as one loop in the ranks: what it asks of the scheduler, and how it goes on from a checkpoint."""

import pickle

import numpy as np
import pytest

import coresift as cs
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.verbs import Executor
from tests import subsets

OPTIONS = [{}, {"costs": 1 + np.arange(60) % 7, "budget": 12}, {"method": "stochastic"}]


def select(k=6, **options):
    found = cs.maximize(subsets.case("facility-euclidean", 60)[0], k, **options)
    return found.indices.tolist(), found.gains.tolist(), found.upper_bound


@pytest.mark.parametrize("options", OPTIONS)
def test_greedy_goes_on_from_any_checkpoint_to_the_same_picks(monkeypatch, options):
    saved = []
    monkeypatch.setattr(Communicator, "checkpoint", lambda _, state: saved.append(pickle.dumps(state())))
    expected, checkpoints = select(**options), saved.copy()
    assert len(checkpoints) > 1
    for checkpoint in checkpoints:
        monkeypatch.setattr(Communicator, "resumed", pickle.loads(checkpoint))
        saved.clear()
        assert select(**options) == expected
    assert not saved  # the last one left nothing to pick


@pytest.mark.parametrize("options", OPTIONS[:2])
@pytest.mark.parametrize("ranks", [3, 61])
def test_the_number_of_ranks_changes_no_bit(monkeypatch, options, ranks):
    expected = select(**options)
    monkeypatch.setattr(Executor, "count_workers", lambda *_: ranks)
    assert select(**options) == expected


def test_neither_more_picks_nor_the_bound_take_more_tasks(client, monkeypatch):
    monkeypatch.setattr("coresift.dispatch.remote.DaskExecutor.count_workers", lambda *_: 2)
    counts = [client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)]
    for k, bound in (2, False), (20, True):
        select(k, bound=bound, client=client)
        counts.append(client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks))
    assert counts[2] - counts[1] == counts[1] - counts[0]
