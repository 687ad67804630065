import numpy as np
import pytest

from coresift import points
from coresift.dispatch.devices import Device
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import distance
from tests import subsets


@pytest.mark.parametrize("name", [*subsets.METRICS, "mismatch"])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (33, 7), (65, 17), (5, 530)])
def test_exact_distances_at_awkward_sizes(hardware, name, rows, columns):
    a, b = subsets.rows_for(name, 3, columns, 1).astype(np.float32), subsets.rows_for(name, rows, columns)
    name = name.replace("mismatch", "hamming")
    metric, width, (first, second) = points.as_points(name, a=a, b=b)
    among, crew = np.arange(rows)[::-1].copy(), SerialExecutor(Device(None), lambda _: None)
    found = distance.distances(hardware, metric, width, first, second, among, crew)
    np.testing.assert_allclose(found, subsets.distances(a, b[among], name), 1e-12, 1e-14, equal_nan=False)


def test_one_place_has_no_distance_to_itself(hardware):
    crew, among = SerialExecutor(Device(None), lambda _: None), np.arange(2)
    for name, rows in [("haversine", [[10, 180], [10, -180]]), ("cosine", [[0.1, 0.7, 0.3], [0.3, 2.1, 0.9]])]:
        metric, width, (cloud,) = points.as_points(name, X=rows)
        assert not distance.distances(hardware, metric, width, cloud, cloud, among, crew).any()
