"""No launch grows with the square of its input: such work is cut, and the pieces give the same bits."""

import numpy as np
import pytest

import coresift as cs
from coresift.kernels import als, distance, pace
from coresift.kernels.distance import Metric, Points
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.distance.probe import sample_points
from coresift.kernels.gpu import Gpu
from coresift.kernels.jobs import ONE_THREAD
from coresift.recommend.sides import padded
from tests.kernels.test_als_contract import problem

ROWS = np.random.default_rng(0).random((300, 3))


def pairs():
    cloud = Points.unscaled(ROWS[:60])
    return distance.distances(Gpu(), Metric.EUCLIDEAN, 3, cloud, cloud, range(60), ONE_THREAD)


def nearest():
    ground = DevicePoints(sample_points(), Gpu())
    return ground.nearest(ground.host, range(150), 2, np.inf, ONE_THREAD)


def steps():
    """The pools stop at different steps."""
    return [found.indices for found in (cs.farthest_points(ROWS[:60], 9), cs.diverse_neighbors(ROWS, ROWS[:2], 4))]


def determinant():
    return cs.LogDet(ROWS[:40]).gains(range(9), range(9, 40))


def losses():
    gpu, (rows, system, y, start) = Gpu(), problem(4, True, 3, [0, 9, 30, 0, 30, 2, 0])
    own, other = (gpu.upload(padded(array, system)) for array in (start, y))
    return als.get_backend(gpu).solver(gpu, rows, system).losses(own, other, ONE_THREAD)


def gram():
    factors = Gpu().upload(ROWS.astype(np.float32).ravel()[:512].reshape(-1, 16))
    equations, blocks = als.NormalEquations(16, True, 0, 0.0, 1.0, 0.0), als.Blocks.upload(np.arange(0, 33, 8), Gpu())
    return als.get_backend(Gpu()).gram(Gpu(), factors, equations, blocks, ONE_THREAD).get()


def picks_of_lists():
    return cs.FeatureBased(ROWS.reshape(-1, 30)).gains(range(0, 30, 3))


@pytest.mark.parametrize(
    ("call", "kernel"),
    [
        (pairs, "pairs"),
        (nearest, "nearest"),
        (steps, "steps"),
        (determinant, "explained_variances"),
        (losses, "losses"),
        (gram, "form_segments"),
        (picks_of_lists, "add_picks"),
    ],
)
def test_long_work_is_cut_into_launches(make_shim, monkeypatch, call, kernel):
    with cs.config(device="cuda"):
        whole = make_shim()
        expected = call()
        monkeypatch.setattr(pace, "PRODUCTS_PER_WAIT", 10_000)
        monkeypatch.setattr("coresift.kernels.gain.cuda.MAX_READS", 100)
        cut = make_shim()
        np.testing.assert_equal(call(), expected)
    assert cut.launches[kernel] >= 3 * whole.launches[kernel] > 0
    assert cut.meter.longest_launch <= whole.meter.longest_launch


def test_a_long_loop_comes_back_to_the_host(shim):
    ticks = []
    thread_pool = type("Crew", (), {"tick": staticmethod(ticks.append)})
    assert list(pace.Pace(Gpu(), thread_pool).runs(7, pace.PRODUCTS_PER_WAIT // 5, multiple=2)) == [(0, 4), (4, 7)]
    assert len(ticks) == 2
