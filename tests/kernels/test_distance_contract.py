import numpy as np
import pytest

import coresift as cs
from coresift.data import points
from coresift.data.metric_rows import as_metric_rows
from coresift.dispatch.devices import Device
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import distance
from coresift.kernels.distance import cuda, host
from coresift.kernels.distance.cpu import scan
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.distance.host.farthest import Quotas, farthest
from coresift.kernels.hardware import Cpu
from coresift.kernels.retry import AdaptiveSize
from tests import subsets
from tests.kernels.test_centres_contract import WIDE_KINDS, wide_rows

EXECUTOR = SerialExecutor(Device(None), lambda _: None)


@pytest.mark.parametrize("name", [*subsets.METRICS, "mismatch"])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (33, 7), (65, 17), (5, 530)])
def test_exact_distances_at_awkward_sizes(hardware, name, rows, columns):
    a, b = subsets.rows_for(name, 3, columns, 1).astype(np.float32), subsets.rows_for(name, rows, columns)
    name = name.replace("mismatch", "hamming")
    metric, width, (first, second) = points.as_points(name, a=a, b=b)
    indices = np.arange(rows)[::-1].copy()
    found = distance.distances(hardware, metric, width, first, second, indices, EXECUTOR)
    np.testing.assert_allclose(found, subsets.distances(a, b[indices], name), 1e-12, 1e-14, equal_nan=False)


def test_one_location_has_no_distance_to_itself(hardware):
    indices = np.arange(2)
    for name, rows in [("haversine", [[10, 180], [10, -180]]), ("cosine", [[0.1, 0.7, 0.3], [0.3, 2.1, 0.9]])]:
        metric, width, (encoded,) = points.as_points(name, X=rows)
        assert not distance.distances(hardware, metric, width, encoded, encoded, indices, EXECUTOR).any()


def test_a_cosine_distance_on_a_gpu_is_the_same_both_ways(shim):
    rows = 1 + 1e-9 * np.random.default_rng(0).random((9, 5))
    metric, width, (encoded,) = points.as_points("cosine", X=rows)
    found = distance.distances(Device(0).open(), metric, width, encoded, encoded, range(9), EXECUTOR)
    np.testing.assert_array_equal(found, found.T)


def upload(hardware, rows, metric):
    return DevicePoints(as_metric_rows(rows, metric, Settings()), hardware)


def check_nearest(hardware, name, n, queries, size, columns=9):
    rows, metric, matrix = subsets.points_case(name, n, columns)
    device_points, asked, indices = (
        upload(hardware, rows, metric),
        np.arange(queries) * 7 % n,
        np.arange(n)[::-1].copy(),
    )
    distances, positions = device_points.nearest(device_points.host.take(asked), indices, size, np.inf, EXECUTOR)
    expected = np.argsort(matrix[np.ix_(asked, indices)].round(10), axis=1, kind="stable")[:, :size]
    np.testing.assert_allclose(distances, matrix[asked[:, None], indices[expected]], 1e-12, 1e-14, equal_nan=False)
    if size > 1:  # a list of one does not say which of equals it holds
        np.testing.assert_array_equal(positions, expected)


@pytest.mark.parametrize("name", subsets.ALL_METRICS)
@pytest.mark.parametrize("size", [1, 5])
def test_nearest_rows_are_filtered_under_each_metric(hardware, name, size):
    check_nearest(hardware, name, 70, 13, size)


@pytest.mark.parametrize(("n", "queries", "size"), [(1, 1, 1), (33, 1, 33), (129, 7, 70), (65, 129, 2), (1025, 6, 1)])
def test_nearest_rows_at_awkward_sizes(hardware, n, queries, size):
    check_nearest(hardware, "euclidean", n, queries, size, 3)


def check_swaps(hardware, name, n, k):
    rows, metric, matrix = subsets.points_case(name, n)
    device_points, picks, rng = upload(hardware, rows, metric), np.arange(k), np.random.default_rng(0)
    prices = np.append(np.inf, matrix[1:k, :k].sum(axis=1))
    swaps = distance.Swaps(prices, picks % 3.0, rng.choice([-1.0, 1.0, 7.0], n))
    allowed = (swaps.row_groups[:, None] < 0) | (swaps.row_groups[:, None] == swaps.pick_groups)
    expected = matrix[:, :k].sum(axis=1) - np.where(allowed, matrix[:, :k] + prices, np.inf).min(axis=1)
    found = device_points.backend.swap_bounds(
        hardware, device_points.space, device_points.uploaded, picks, swaps, EXECUTOR
    )
    assert (found >= expected).all()
    np.testing.assert_allclose(found, expected, 0, 1e-3 * k * matrix.max(), equal_nan=False)


@pytest.mark.parametrize("name", subsets.METRICS)
def test_swap_gains_are_filtered_from_above(hardware, name):
    check_swaps(hardware, name, 40, 9)


@pytest.mark.parametrize(("n", "k"), [(2, 2), (131, 65), (140, 129)])
def test_swap_gains_at_awkward_sizes(hardware, n, k):
    check_swaps(hardware, "euclidean", n, k)


def test_blocks_of_the_filter_join_up(shim, monkeypatch):
    monkeypatch.setattr(cuda, "MAX_BLOCK_WIDTH", 128)
    monkeypatch.setattr(cuda, "BLOCK_PAIRS", 1)
    monkeypatch.setattr("coresift.kernels.pace.PRODUCTS_PER_WAIT", 1)
    check_nearest(Device(0).open(), "euclidean", 260, 130, 3, 2)
    check_swaps(Device(0).open(), "euclidean", 140, 130)
    batches = subsets.rows_for("", 30).reshape(3, 10, 5)
    found = [[each.indices.tolist() for each in cs.farthest_points(batches, 4, device=d)] for d in ("cuda", "cpu")]
    assert found[0] == found[1]


@pytest.mark.parametrize("queries", [2, 9])
def test_nearest_rows_a_slab_at_a_time(hardware, monkeypatch, queries):
    monkeypatch.setattr(host, "SLAB_BYTES", 1)
    monkeypatch.setattr(host, "MIN_NARROWED", 1)
    check_nearest(hardware, "hamming", 300, queries, 4)


@pytest.mark.parametrize("name", subsets.ALL_METRICS)
@pytest.mark.parametrize("pool", [3, 512])
def test_farthest_points_in_rounds(hardware, monkeypatch, name, pool):
    monkeypatch.setattr(distance.get_backend(hardware), "POOL", pool)
    rows, metric, matrix = subsets.points_case(name, 50)
    groups, given = np.arange(50, dtype=np.uint32) % 6, np.arange(40, 46)
    quotas = Quotas(groups, np.full(6, 2, np.uint32))
    found = farthest(upload(hardware, rows, metric), given, distance.StopCriteria(10), quotas, EXECUTOR)
    picks, gaps = subsets.farthest(matrix, 10, given, groups, 2)
    assert found.rows.tolist() == picks
    np.testing.assert_allclose(found.scores, gaps, 1e-12, equal_nan=False)


def test_rounds_raise_the_floor_under_many_ties(hardware, monkeypatch):
    monkeypatch.setattr(distance.get_backend(hardware), "POOL", 2)
    rows = np.random.default_rng(0).integers(0, 2, (150, 7)) * 0.1
    found = farthest(upload(hardware, rows, "euclidean"), np.array([0]), distance.StopCriteria(20), None, EXECUTOR)
    assert found.rows.tolist() == subsets.farthest(subsets.distances(rows, rows, "euclidean"), 20, [0])[0]


@pytest.mark.parametrize("name", ["euclidean", "manhattan", "cosine"])
def test_denormal_rows_have_their_exact_distances_and_picks(hardware, name):
    rows = (np.random.default_rng(0).normal(size=(140, 9)) * 1e-39).astype(np.float32)
    device_points, matrix = upload(hardware, rows, name), subsets.distances(*[rows.astype(float)] * 2, name)
    np.testing.assert_allclose(
        device_points.distance_matrix(np.arange(5), np.arange(5, 140), EXECUTOR), matrix[:5, 5:], 1e-12
    )
    _, nearest = device_points.nearest(device_points.host.take(slice(9)), range(140), 3, np.inf, EXECUTOR)
    np.testing.assert_array_equal(nearest, np.argsort(matrix[:9])[:, :3])


@pytest.mark.parametrize("size", [8, 9, 17, 512, 513])
def test_short_and_long_lists_keep_the_first_of_equal_rows(size):
    rows = np.random.default_rng(size).integers(4, size=(700, 3))
    device_points = upload(Cpu(), rows, "euclidean")
    _, positions = device_points.nearest(device_points.host.take(slice(9)), range(700), size, np.inf, EXECUTOR)
    expected = np.argsort(subsets.distances(rows[:9], rows, "sqeuclidean"), axis=1, kind="stable")
    np.testing.assert_array_equal(positions, expected[:, :size])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", WIDE_KINDS)
@pytest.mark.parametrize("pause", [0, 3])
def test_bytes_rule_out_no_near_row(kind, metric, pause, monkeypatch):
    monkeypatch.setattr(scan, "PAUSE_TILES", pause)
    monkeypatch.setattr(scan, "MIN_SIDE", 1)
    monkeypatch.setattr(scan, "CELL_NUMBERS", 1)
    device_points = upload(Cpu(), wide_rows(kind, 100) + (kind == "with ties"), metric)
    distances, _ = device_points.nearest(device_points.host, range(150), 3, np.inf, EXECUTOR)
    matrix = device_points.distance_matrix(np.arange(150), np.arange(150), EXECUTOR)
    np.testing.assert_allclose(distances, np.sort(matrix)[:, :3], 1e-12, equal_nan=False)


@pytest.mark.parametrize(("name", "columns"), [("euclidean", 3), ("cosine", 50), ("jaccard", 5)])
@pytest.mark.parametrize("slab", [128, 10**6])
def test_a_query_meets_only_its_cells(hardware, name, columns, slab, monkeypatch):
    monkeypatch.setattr(DevicePoints, "_slab_size", lambda _: AdaptiveSize(slab))
    rng = np.random.default_rng(0)
    rows, metric, matrix = subsets.points_case(name, 200, columns)
    order, bounds = rng.permutation(200), np.array([0, 1, 1, 65, 140, 200])
    probes = np.array([rng.permutation(5)[:3] for _ in range(15)])
    device_points = upload(hardware, rows, metric)
    queries = device_points.host.take(slice(15))
    distances, indices = device_points.nearest_in_cells(
        queries, order, distance.Cells(bounds, probes), 9, np.inf, EXECUTOR
    )
    for query, (first, *others) in enumerate(probes):
        met = np.concatenate([order[bounds[cell] : bounds[cell + 1]] for cell in [first, *sorted(others)]])
        expected = met[np.argsort(matrix[query, met].round(10), kind="stable")[:9]]
        np.testing.assert_array_equal(indices[query], expected)
        np.testing.assert_allclose(distances[query], matrix[query, expected], 1e-12, 1e-14, equal_nan=False)
