"""k-means++ on each device, and what clustering leaves to the host under a GPU."""

import threading

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import coresift as cs
from coresift.cluster import search
from coresift.cluster.seeding import plus_plus
from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.gpu import Gpu
from coresift.kernels.jobs import ONE_THREAD

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(2500, 3))
WEIGHTS = RNG.random(2500) * (np.arange(2500) % 3 > 0)


def seeds(hardware, rows, weights, k, squared):
    space = MetricSpace(Metric.EUCLIDEAN, 3, np.zeros(3), 10.0)
    return plus_plus(
        DevicePoints((space, Points.unscaled(rows)), hardware), ONE_THREAD, weights, k, squared, 7
    ).tolist()


@pytest.mark.parametrize("squared", [False, True])
def test_each_centre_is_the_best_of_its_trials(hardware, squared):
    rng, nearest, expected = np.random.default_rng(7), np.inf, []
    for _ in range(6):
        running = np.cumsum(WEIGHTS * nearest if expected else WEIGHTS)
        trials = np.searchsorted(running, rng.random(3 if expected else 1) * running[-1], "right")
        costs = np.minimum(cdist(ROWS[trials], ROWS) ** (1 + squared), nearest)
        best = np.argmin(costs @ WEIGHTS)
        nearest, expected = costs[best], [*expected, trials[best]]
    assert seeds(hardware, ROWS, WEIGHTS, 6, squared) == expected


def test_rows_without_cost_are_taken_in_order(hardware):
    weights = np.isin(np.arange(2500), [1023, 2499]).astype(float)
    first, second, *others = seeds(hardware, ROWS, weights, 4, False)
    assert ({first, second}, others) == ({1023, 2499}, [0, 1])


def test_no_column_of_distances_is_downloaded(shim):
    seeds(Gpu(), ROWS, WEIGHTS, 6, False)
    assert shim.meter.bytes_down < 6 * 100


@pytest.mark.parametrize(("memory_limit", "each"), [(None, None), (10**8, 10**8 // 2)])
def test_restarts_share_a_gpu_on_the_threads_of_the_host(shim, monkeypatch, memory_limit, each):
    model = cs.BalancedClustering(3, n_init=2, max_iter=2)
    expected = model.fit_predict(ROWS[:60], device="cpu")
    restart, together = search._restart, threading.Barrier(2, timeout=20)

    def side_by_side(part, executor, **shared):
        together.wait()
        assert (executor.device.n_concurrent, executor.device.memory_limit) == (2, each)
        return restart(part, executor, **shared)

    monkeypatch.setattr(search, "_restart", side_by_side)
    with cs.config(threads=2, memory_limit=memory_limit):
        np.testing.assert_array_equal(model.fit_predict(ROWS[:60], device="cuda"), expected)
