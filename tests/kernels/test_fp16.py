"""The filter's tile on tensor cores: its bound, how tight that is, where it is used, and each kernel that uses it."""

import dataclasses

import numpy as np
import pytest

import coresift as cs
from coresift.data.metric_rows import as_metric_rows
from coresift.dispatch.settings import Settings
from coresift.kernels.distance import MARGIN, SLACK, Subset, cuda
from coresift.kernels.distance.cuda import fp16
from coresift.kernels.distance.probe import worst_rounding
from coresift.kernels.gpu import Gpu
from coresift.kernels.tensor_cores import Fp16Gpu
from tests import subsets
from tests.kernels.test_als_contract import check_ranking
from tests.kernels.test_centres_contract import check_steps
from tests.kernels.test_distance_contract import check_nearest
from tests.kernels.test_gain_contract import THREAD_POOL, check_facility, oracle_of

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=["shim", "shim-backwards", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request):
    """A GPU on which the test must pack some rows in FP16."""
    if request.param == "cuda":
        request.getfixturevalue("real_gpu")
        yield Fp16Gpu()
        return
    shim = request.getfixturevalue("make_shim")(backwards=request.param.endswith("backwards"))
    yield Fp16Gpu()
    assert shim.launches["pack_fp16"]


def lower_bounds(gpu, a, b, metric="sqeuclidean", space=None):
    """Return the FP16 tile's bound on the distance of each pair."""
    own, points = as_metric_rows(np.vstack([a, b]), metric, Settings())
    space, points = own._replace(**space or {}), points.on(gpu)
    sides = Subset(points, gpu.upload(range(len(a)))), Subset(points, gpu.upload(range(len(a), len(points))))
    _, block = next(cuda._blocks(gpu, space, *sides, space.error_bias(-1), in_fp16=True))
    values = gpu.download(block.fields["values"]).reshape(-1, block.fields["stride"])[: len(a), : len(b)]
    return (values.astype(np.float64) - SLACK) / (space.filter_scale * (1 + MARGIN))


def hard_rows(columns):
    """Return pairs of near rows, about the origin, on which each term of the bound is needed."""
    rng = np.random.default_rng(columns)
    signs = rng.choice([-1.0, 1.0], (6, columns))
    apart = [signs * (1 + 2.0**-11 + side * 2.0 ** -rng.integers(12, 30, (6, 1))) for side in (-1, 1)]
    stretched = [signs * (1 + 2.0**-11 - 2.0**-30), signs * (2 - 2.0**-11 + 2.0**-30)]  # where THETA is tightest
    small = np.outer(2.0 ** -np.arange(9, 16), [2047 / 2048, 1448 / 1024]).reshape(-1, 1)
    cut = np.column_stack([np.ones(len(small)), np.tile(small, columns - 1)])
    ranges = rng.normal(size=(8, columns)) * 2.0 ** rng.integers(-45, 1, (8, columns))  # some would be subnormal
    lengths = rng.normal(size=(8, columns)) * 2.0 ** np.arange(0, -200, -25)[:, None]
    shared = [cut, ranges, lengths, np.zeros((1, columns))]
    return tuple(np.vstack([apart[side], stretched[side], *shared]) for side in (0, 1))


@pytest.mark.parametrize(("columns", "unit"), [(1, 1.0), (33, 2.0**-100), (48, 2.0**100), (400, 1.0)])
def test_the_bound_holds_on_the_worst_rows(gpu, columns, unit):
    a, b = (rows * unit for rows in hard_rows(columns))
    found = lower_bounds(gpu, a, b, space={"centre": np.zeros(columns)})
    assert (found <= subsets.distances(a, b, "sqeuclidean")).all()


def test_the_bound_holds_outside_the_ball(gpu):
    a, b = hard_rows(20)
    found = lower_bounds(gpu, a, b, space={"centre": np.zeros(20), "radius": 2.0**-18})
    assert (found <= subsets.distances(a, b, "sqeuclidean")).all()


def test_the_worst_cases_of_the_first_use_pass(gpu):
    assert worst_rounding(gpu) == 0


@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean", "cosine"])
def test_the_bound_is_tight_beside_a_far_outlier(gpu, metric):
    a, b = np.split(np.random.default_rng(0).normal(size=(270, 40)), [130])
    a[0] *= 1e9
    ratios = lower_bounds(gpu, a, b, metric) / subsets.distances(a, b, metric)
    assert 0.998 < ratios.min() <= ratios.max() <= 1


@pytest.mark.parametrize(("spread", "most"), [(0.0, 1.1), (3.0, 1.3)])
def test_few_centres_are_left_for_each_row(gpu, spread, most):
    """The rows are Gaussian, or in 16 clusters."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(384, 128)) + spread * rng.normal(size=(16, 128))[rng.integers(16, size=384)]
    a, b = np.split(rows, [128])
    nearest = subsets.distances(a, b, "sqeuclidean").min(axis=1, keepdims=True)
    assert 1 <= (lower_bounds(gpu, a, b) <= nearest).sum(axis=1).mean() < most


def test_turing_s_two_instructions_give_the_same_sums(make_shim):
    a, b = hard_rows(40)
    make_shim()
    expected = lower_bounds(Gpu(), a, b)
    shim, line = make_shim(), "#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800"
    assert line in cuda.fp16_program(fp16.METRICS[0]).source
    load = shim.RawModule
    shim.RawModule = lambda code, options: load(code=code.replace(line, "#if 1"), options=options)
    np.testing.assert_array_equal(lower_bounds(Gpu(), a, b), expected)


@pytest.mark.parametrize(("name", "n", "queries", "columns"), [("euclidean", 1030, 7, 5), ("cosine", 70, 129, 33)])
def test_nearest_rows(gpu, name, n, queries, columns):
    check_nearest(gpu, name, n, queries, 3, columns)


def test_gains_are_bounded_from_above(gpu):
    rows = subsets.rows_for("", 1030, 33)
    check_facility(gpu, "euclidean", rows, rows[:20], np.random.default_rng(0).random(1030).round(1))


def test_needless_marks_change_no_bit_of_a_gain(gpu):
    """The candidates are so near the pick that FP16 marks about all rows, and float32 half."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 33))
    f = cs.FacilityLocation(
        rows, "sqeuclidean", candidates=rows[0] + 1e-3 * rng.normal(size=(9, 33)), weights=rng.lognormal(0, 3, 200)
    )
    oracles = oracle_of(f, gpu), oracle_of(f, Gpu())
    for oracle in oracles:
        oracle.extend(np.arange(1), THREAD_POOL)
    np.testing.assert_array_equal(*(oracle.gains(np.arange(1, 9), THREAD_POOL) for oracle in oracles))


def test_steps_of_k_means(gpu):
    rng = np.random.default_rng(0)
    rows, centres = (rng.normal(size=(size, 40)) for size in (140, 131))
    check_steps(gpu, rows.astype(np.float32), centres, centres[np.arange(131) % 40] + 1e-5 * centres)


@pytest.mark.parametrize("unit", [1e-17, 1.0, 1e14])
def test_rankings_whose_factors_all_round_the_same_way(gpu, unit):
    """The items that round down are slightly better than the others, and shorter, so they come late."""
    rng = np.random.default_rng(0)
    down = 1 + 2.0**-11 * (1 - rng.random((150, 20)) / 64)
    longer = 1 + rng.random((150, 20)) / 2**12
    items = np.column_stack([np.vstack([down, longer]), np.repeat([0, 0.25], 150)])
    queries = np.column_stack([down[:5], np.zeros(5)])
    scale = 2.0 ** np.round(np.log2(unit))
    check_ranking(gpu, queries * scale, items * scale, 7, rng, scaled=False)


def _spaced(kind):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 31 if kind == "narrow" else 32))
    if kind == "far groups":
        rows += 100 * rng.normal(size=(5, 32))[rng.integers(5, size=200)]
    if kind == "an outlier and copies":
        rows[0], rows[100:] = 1e9, rows[1]
    return rows


@pytest.mark.parametrize(
    ("kind", "metric", "n_pairs", "expected"),
    [
        ("plain", "euclidean", 2**30, True),
        ("plain", "cosine", 2**30, True),
        ("an outlier and copies", "euclidean", 2**30, True),
        ("far groups", "euclidean", 2**30, False),
        ("narrow", "euclidean", 2**30, False),
        ("plain", "manhattan", 2**30, False),
        ("plain", "euclidean", 2**20, False),
    ],
)
def test_fp16_is_chosen_for_much_work_on_well_spaced_rows(shim, kind, metric, n_pairs, expected):
    space, points = as_metric_rows(_spaced(kind), metric, Settings())
    assert fp16.pays(Gpu(), space, points.on(Gpu()), n_pairs) == expected


ROWS = subsets.rows_for("", 150, 32)
CALLS = {
    "greedy": lambda: dataclasses.astuple(cs.maximize(cs.FacilityLocation(ROWS), 6))[:4],
    "k-means": lambda: cs.KMeans(5, init=ROWS[:5], max_iter=2).fit(ROWS).cluster_centers_,
    "neighbours": lambda: tuple(cs.diverse_neighbors(ROWS, ROWS[:9], 2, metric="sqeuclidean")),
    "farthest points": lambda: cs.farthest_points(ROWS, 4, metric="sqeuclidean", selected=range(9)).indices,
}


@pytest.mark.parametrize("name", CALLS)
def test_a_large_call_takes_fp16_and_gives_the_same_bits(make_shim, monkeypatch, name):
    with cs.config(device="cuda"):
        small = make_shim()
        expected = CALLS[name]()
        monkeypatch.setattr(fp16, "MIN_PRODUCTS", 0)
        large = make_shim()
        np.testing.assert_equal(CALLS[name](), expected)
    assert large.launches["pack_fp16"] > small.launches["pack_fp16"] == 0
