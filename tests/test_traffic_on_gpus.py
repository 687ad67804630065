"""On GPU workers, a step of an iterative job moves its arrays from card to card, and only scalars through the host."""

import collections

import numpy as np
import pytest

import coresift as cs
from coresift.dispatch import ranks
from coresift.dispatch.nccl import FIRST_BYTES
from tests import factors, shim
from tests.graphs import random_graph

ROWS = np.random.default_rng(0).standard_normal((100, 48))


def kmeans(steps, **where):
    model = cs.KMeans(12, init=ROWS[:12], max_iter=steps, tol=0).fit(ROWS, **where)
    assert model.n_iter_ == steps
    return model.cluster_centers_


def als(steps, **where):
    model = cs.ImplicitALS(16, iterations=steps).fit(factors.random_ratings(130, 100, 0.04), parts=2, **where)
    return model.user_factors


def pagerank(steps, **where):
    return cs.pagerank(random_graph(2000, 4000), tol=10.0**-steps, parts=2, **where)


def never_checkpoint():
    """A checkpoint does go through the host."""
    ranks.MIN_CHECKPOINT_SECONDS = np.inf


@pytest.mark.parametrize("job", [kmeans, als, pagerank])
def test_more_steps_take_only_scalars_through_the_host(nccl_client, monkeypatch, job):
    monkeypatch.setattr("coresift.dispatch.remote.DaskExecutor.count_workers", lambda *_, **__: 2)
    nccl_client.run(never_checkpoint)

    def measure(steps):
        result = job(steps, client=nccl_client, device="cuda")
        meters = nccl_client.run(shim.take_meter).values()
        return result, sum((m.copies for m in meters), collections.Counter()), sum(m.bytes_sent for m in meters)

    _, copies_before, sent_before = measure(1)
    result, copies, sent = measure(3)
    np.testing.assert_array_equal(result, job(3, device="cuda"))
    more = copies - copies_before
    assert max(more) == FIRST_BYTES  # the headers, which hold the scalars
    assert sent - sent_before > 3 * sum(size * count for size, count in more.items())
