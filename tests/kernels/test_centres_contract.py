import collections

import numpy as np
import pytest

from coresift.data.metric_rows import as_metric_rows
from coresift.dispatch.devices import Device
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import vectors
from coresift.kernels.distance import Points, centres
from coresift.kernels.distance.cpu import byte_filter
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.hardware import Cpu
from tests import subsets

EXECUTOR = SerialExecutor(Device(None), lambda _: None)


def check_steps(hardware, rows, *sets_of_centres, cache_bytes=2**30):
    """The changes in the sums must add up to the sums of the last labels."""
    space, encoded = as_metric_rows(np.vstack([rows, *sets_of_centres]).astype(rows.dtype), "sqeuclidean", Settings())
    n = len(rows)
    weights, before, total = np.arange(n) % 4 / 2, np.full(n, centres.NO_LABEL, np.uint32), 0
    membership = centres.Membership(*map(hardware.upload, (weights, before.copy(), np.zeros(n))))
    scales, encoded = (
        np.array([centres.scale_for(2 * n * space.radius), centres.scale_for(2 * n)]),
        encoded.take(slice(n)),
    )
    cache, encoded = centres.StepCache(cache_bytes), encoded.on(hardware)
    for points in sets_of_centres:
        between_centres = subsets.distances(points, points, "sqeuclidean")
        positions = np.argsort(between_centres, axis=1, kind="stable")[:, : centres.NEIGHBOURS].copy()
        near = map(hardware.upload, (np.take_along_axis(between_centres, positions, 1), positions))
        means = centres.Means(Points(points, np.ones(len(points))).on(hardware), *near)
        backend = centres.get_backend(hardware)
        sums, changed = backend.assign(hardware, space, encoded, means, membership, scales, cache, EXECUTOR)
        matrix, total = subsets.distances(rows, points, "sqeuclidean"), total + hardware.download(sums)
        labels, member = matrix.argmin(axis=1), np.eye(len(points))[matrix.argmin(axis=1)].T * weights
        np.testing.assert_array_equal(hardware.download(membership.labels), labels)
        np.testing.assert_allclose(hardware.download(membership.distances), matrix.min(axis=1), 1e-12, equal_nan=False)
        found, tolerance = centres.from_fixed_point(total), 1e-12 * space.radius
        np.testing.assert_allclose(found[:, :-1] / scales[0], member @ (rows - space.centre), 1e-9, tolerance, False)
        np.testing.assert_array_equal(found[:, -1] / scales[1], member.sum(axis=1))
        assert changed == (labels != before).sum()
        before = labels
        moved = backend.move_centres(hardware, space, hardware.upload(total), scales, means.points.rows)
        assert (moved is None) == (member.sum(axis=1).min() == 0)
        if moved is not None:
            expected = space.centre + found[:, :-1] / scales[0] / member.sum(axis=1)[:, None]
            np.testing.assert_array_equal(hardware.download(moved[0]), expected)
            assert moved[1] == pytest.approx(((expected - points) ** 2).sum(), 1e-12)


@pytest.mark.parametrize(("n", "columns", "k"), [(1, 1, 1), (129, 2, 33), (70, 17, 130), (9, 530, 3), (260, 5, 65)])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_steps_at_awkward_sizes(hardware, n, columns, k, kind):
    rows, rng = subsets.rows_for("euclidean", n + k, columns).astype(kind), np.random.default_rng(1)
    first = rows[n:].astype(np.float64)
    check_steps(hardware, rows[:n], first, first + rng.normal(size=first.shape) / 5, first[::-1].copy())


def wandering(rows, k, seed=0):
    """Centres that jump, creep, stand still and change places."""
    rng = np.random.default_rng(seed)
    sets = [rows[rng.choice(len(rows), k)].astype(np.float64)]
    for share in (0.5, 0.1, 0.02, 0, 0.02):
        moves = rows[rng.choice(len(rows), k)] - sets[-1]
        sets.append(sets[-1] + share * moves * rng.integers(2, size=(k, 1)))
    return [*sets, sets[-1][::-1].copy(), sets[-1]]


def creeping(rows, k):
    """Centres that all move a little in each step, so that a few rows change sides."""
    rng = np.random.default_rng(0)
    first, goal = rows[rng.choice(len(rows), (2, k))].astype(np.float64)
    return [first + step / 256 * (goal - first) for step in (50, 51, 52, 54, 57, 60, 60)]


WIDE_KINDS = ["Gaussian", "of low rank", "in tight, far groups", "with ties", "of all sizes", "with extreme bytes"]


def wide_rows(kind, columns):
    rng = np.random.default_rng(columns)
    noise = rng.normal(size=(150, columns))
    return {
        "Gaussian": noise.astype(np.float32),
        "of low rank": noise[:, :3] @ noise[:3] + noise / 20,
        "in tight, far groups": noise + 1e4 * rng.integers(3, size=(150, 1)),
        "with ties": np.repeat(rng.integers(2, size=(150, 4)), columns // 4, axis=1).astype(float),
        "of all sizes": noise * 10.0 ** rng.integers(-30, 1, (150, 1)),
        "with extreme bytes": np.sign(noise[:, :1]) * (1 + noise / 1000),
    }[kind]


@pytest.mark.parametrize("kind", WIDE_KINDS)
@pytest.mark.parametrize(("columns", "cache_bytes"), [(100, 2**30), (260, 2**30), (260, 70_000), (260, 0)])
def test_steps_on_bytes(kind, columns, cache_bytes):
    rows = wide_rows(kind, columns)
    check_steps(Cpu(), rows, *wandering(rows, 70), cache_bytes=cache_bytes)


@pytest.mark.skipif(not vectors.HAS_BYTE_PRODUCTS, reason="this CPU has no products of bytes")
def test_bytes_and_carried_bounds_each_settle_most_rows(monkeypatch):
    left = collections.defaultdict(list)
    for name in ("_assign_by_bounds", "_assign_by_tile"):

        def counted(*arguments, name=name, kernel=getattr(byte_filter, name)):  # noqa: B008
            n_left = kernel(*arguments)
            left[name].append(n_left / len(arguments[2]))
            return n_left

        monkeypatch.setattr(byte_filter, name, counted)
    rows = wide_rows("of low rank", 260)
    check_steps(Cpu(), rows, *wandering(rows, 130)[:6])
    assert max(left["_assign_by_tile"]) < 0.1
    assert left["_assign_by_bounds"][0] == 1 > 0.1 > left["_assign_by_bounds"][-1]


@pytest.mark.parametrize("kind", ["Gaussian", "in tight, far groups", "with ties", "of all sizes"])
def test_bounds_carried_between_steps_change_no_label(hardware, kind):
    rows = wide_rows(kind, 20)
    check_steps(hardware, rows, *creeping(rows, 9))


def test_more_centres_and_columns_than_lanes_move_to_their_means(hardware):
    rows = subsets.rows_for("euclidean", 140, 37)
    check_steps(hardware, rows, rows[1::4].astype(np.float64))  # each has a row with weight


def test_filtered_ties_go_to_the_lowest_centre(hardware):
    rng = np.random.default_rng(0)
    check_steps(hardware, *(rng.integers(4, size=(size, 3)).astype(float) for size in (150, 40, 40)))


def test_centres_too_close_for_float32_are_told_apart(hardware):
    rng = np.random.default_rng(0)
    rows, *points = (rng.normal(size=(size, 4)) + 1e8 * rng.integers(2, size=(size, 1)) for size in (90, 70, 70))
    check_steps(hardware, rows, *points)


@pytest.mark.parametrize("name", subsets.ALL_METRICS)
@pytest.mark.parametrize(
    ("k", "slack", "limited", "ranks"),
    [(1, 0.0, False, 0), (5, -1.0, False, 0), (35, 0.3, False, 0), (9, np.inf, True, 0), (35, np.inf, True, 3)],
)
def test_arcs_meet_their_definition(hardware, name, k, slack, limited, ranks):
    check_arcs(hardware, name, 45, 3, k, slack, limited, ranks)


def check_arcs(hardware, name, n, columns, k, slack, limited=False, ranks=0):
    """Return the number of arcs."""
    (rows, metric, matrix), rng = subsets.points_case(name, n, columns), np.random.default_rng(0)
    device_points = DevicePoints(as_metric_rows(rows, metric, Settings()), hardware)
    indices = rng.permutation(n)[:k]
    squared = name == "haversine"
    costs = matrix[:, indices] ** (1 + squared)
    factors, prices, slack = rng.random(n) + 0.5, rng.normal(size=k) * costs.mean() / 4, slack * costs.mean()
    limit = costs.min(axis=1).max() * 1.0001 if limited else np.inf
    priced = centres.PricedCentres(
        device_points.uploaded, indices, squared, hardware.upload(factors), prices, slack, limit, ranks
    )
    found = centres.get_backend(hardware).find_arcs(
        hardware, device_points.space, device_points.uploaded, priced, EXECUTOR
    )
    paid = np.where(costs <= limit, costs * factors[:, None] + prices, np.inf)
    others = (paid <= paid.min(axis=1, keepdims=True) + slack) & (paid < np.inf)
    if ranks:
        others &= paid <= np.array([np.unique(row)[:ranks][-1:] for row in paid])
    others[best := (np.arange(n), paid.argmin(axis=1))] = False
    for own, expected in zip(found, [best[1], costs[best], *others.nonzero(), costs[others]], strict=True):
        np.testing.assert_allclose(own, expected, 1e-10, 1e-13, equal_nan=False)
    return n + others.sum()


def find_arcs(hardware, space, points, centre_points, slack, ranks):
    k, factors = len(centre_points), hardware.upload(np.ones(len(points)))
    priced = centres.PricedCentres(
        centre_points.on(hardware), np.arange(k), False, factors, np.zeros(k), slack, np.inf, ranks
    )
    return centres.get_backend(hardware).find_arcs(hardware, space, points.on(hardware), priced, EXECUTOR)


@pytest.mark.parametrize(("slack", "ranks"), [(0.0, 0), (np.inf, 2), (1.0, 3), (np.inf, 99)])
def test_arcs_that_tie_share_a_rank(hardware, slack, ranks):
    rows = np.random.default_rng(0).integers(3, size=(70, 3)).astype(float)
    space, points = as_metric_rows(rows, "sqeuclidean", Settings())
    found, paid = find_arcs(hardware, space, points, points, slack, ranks), subsets.distances(rows, rows, "sqeuclidean")
    others = (paid <= slack) & (paid <= np.array([np.unique(row)[: ranks or None][-1:] for row in paid]))
    others[np.arange(70), paid.argmin(axis=1)] = False
    np.testing.assert_array_equal(found.labels, paid.argmin(axis=1))
    np.testing.assert_array_equal([found.other_rows, found.other_centres], others.nonzero())


def test_arcs_reach_centres_far_outside_the_ball(hardware):
    rows = np.random.default_rng(0).normal(size=(29, 3))
    space, points = as_metric_rows(rows[:9] * 1e-9, "sqeuclidean", Settings())
    found = find_arcs(hardware, space, points, Points.unscaled(rows[9:]), -1.0, 0)
    assert set(found.labels) == {np.linalg.norm(rows[9:], axis=1).argmin()}
