import numpy as np
import pytest
from scipy.spatial.distance import cdist

from coresift.kernels import distance
from coresift.kernels.distance import Metric, Points
from coresift.kernels.hardware import Cpu
from coresift.kernels.jobs import ONE_THREAD


@pytest.mark.parametrize("metric", [Metric.EUCLIDEAN, Metric.SQEUCLIDEAN])
@pytest.mark.parametrize("width", [3, 8, 29, 127])
def test_a_distance_has_the_same_bits_alone_as_among_many(metric, width):
    rng = np.random.default_rng(width)
    a, b, indices = rng.normal(size=(3, width)), rng.normal(size=(400, width)), rng.permutation(400)[:303]

    def to(some):
        return distance.distances(Cpu(), metric, width, Points.unscaled(a), Points.unscaled(b), some, ONE_THREAD)

    np.testing.assert_allclose(to(indices), cdist(a, b[indices], metric.name.lower()), 1e-13, equal_nan=False)
    np.testing.assert_array_equal(to(indices), np.hstack([to(one) for one in indices[:, None]]))
