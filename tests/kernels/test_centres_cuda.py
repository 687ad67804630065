"""How much work the CUDA kernels for clustering do. `test_centres_contract` holds their results."""

import numpy as np

from coresift.kernels.gpu import Gpu
from tests import subsets
from tests.kernels.test_centres_contract import check_steps


def test_a_doubt_between_two_centres_costs_one_more_exact_distance(shim):
    """Each centre has a copy too near for the filter, and the rows are too far for the triangle inequality."""
    n, k, columns = 64, 300, 30
    rng = np.random.default_rng(0)
    rows, centres = rng.normal(size=(n, columns)), rng.normal(size=(k // 2, columns))
    check_steps(Gpu(), rows, rng.permutation(np.vstack([centres, centres + 1e-9 * rng.normal(size=centres.shape)])))
    doubts = shim.meter.accesses_by_kernel["assign"]
    shim.meter.accesses_by_kernel.clear()
    check_steps(Gpu(), rows, rng.normal(size=(k, columns)))
    exact_distance = 2 * columns
    assert 0.9 < (doubts - shim.meter.accesses_by_kernel["assign"]) / (n * exact_distance) < 1.5


def test_a_share_with_more_candidates_than_it_keeps_is_searched_whole(make_shim):
    """The first eight centres of each panel are one thread's, and any of them may be the nearest."""
    make_shim(backwards=True)
    rows, centres = subsets.rows_for("euclidean", 40, 4), np.full((261, 4), 50.0)
    own = np.flatnonzero(np.arange(261) % 128 < 8)
    centres[own] = 1e-9 * np.random.default_rng(0).normal(size=(len(own), 4))
    check_steps(Gpu(), rows, centres)
