"""Oracles on each backend, against the definitions."""

import itertools

import numpy as np
import pytest
import scipy.sparse

import coresift as cs
from coresift.dispatch.devices import Device
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import gain
from coresift.kernels.gain import CandidatePool, StepLimits
from coresift.kernels.gain.host import arena, determinant
from tests import subsets

THREAD_POOL = SerialExecutor(Device(None), lambda _: None)
FILTERED_METRICS = [*subsets.METRICS, "mismatch"]


def oracle_of(f, hardware, asked=0):
    return f._prepared.oracles(hardware, THREAD_POOL)(asked, 1)


def assert_close(found, expected, tolerance=1e-11):
    np.testing.assert_allclose(found, expected, tolerance, tolerance * np.abs(expected).max(), equal_nan=False)


def check_facility(hardware, name, demand, candidates, weights, slack=1e-3):
    name = name.replace("mismatch", "hamming")
    f = cs.FacilityLocation(demand, name, candidates=candidates, weights=weights)
    matrix, all_candidates = subsets.distances(demand, candidates, name), np.arange(len(candidates))
    oracle, nearest = oracle_of(f, hardware), np.full((len(demand), 1), f.max_distance)
    assert matrix.max() <= f.max_distance * (1 + 1e-12)
    for picks in (all_candidates[:0], all_candidates[1::5][:7]):
        oracle.extend(picks, THREAD_POOL)
        nearest = np.minimum(nearest, matrix[:, picks].min(axis=1, initial=np.inf, keepdims=True))
        expected, whole = weights @ np.maximum(nearest - matrix, 0), weights @ nearest[:, 0]
        assert_close(oracle.costs, weights * nearest[:, 0])
        np.testing.assert_allclose(
            oracle.gains(all_candidates[:9], THREAD_POOL), expected[:9], 0, 1e-12 * whole, equal_nan=False
        )
        np.testing.assert_allclose(
            oracle.gains(all_candidates[-1:], THREAD_POOL), expected[-1:], 0, 1e-12 * whole, equal_nan=False
        )
        np.testing.assert_allclose(
            oracle.estimates(all_candidates, THREAD_POOL), expected, 0, 1e-5 * whole, equal_nan=False
        )
        excess = oracle.bounds(all_candidates, THREAD_POOL)[0] - expected
        assert -1e-12 * whole <= excess.min() <= excess.max() <= slack * weights.sum() * f.max_distance + 1e-300


@pytest.mark.parametrize("name", FILTERED_METRICS)
def test_the_filter_bounds_gains_from_above_under_each_metric(hardware, name):
    demand, weights = subsets.rows_for(name, 140), np.random.default_rng(0).random(140).round(1)
    check_facility(hardware, name, demand, demand[:20], weights)


@pytest.mark.parametrize(
    ("rows", "candidates", "columns"), [(1, 1, 1), (31, 33, 16), (129, 7, 17), (65, 193, 2), (1025, 6, 3), (33, 4, 70)]
)
def test_facility_at_awkward_sizes(hardware, rows, candidates, columns):
    demand, others = subsets.rows_for("", rows, columns), subsets.rows_for("", candidates, columns, 1)
    check_facility(hardware, "euclidean", demand, others, np.ones(rows), 1e-2)


@pytest.mark.parametrize("name", ["euclidean", "sqeuclidean", "manhattan"])
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_bounds_hold_where_float32_cannot_tell_rows_apart(hardware, name, unit):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(60, 3)) + 1e7 * rng.integers(2, size=(60, 1))) * unit
    check_facility(hardware, name, rows, rows, 10.0 ** rng.integers(-40, 1, 60), 1e-2)


@pytest.mark.parametrize("name", subsets.CASES)
def test_gains_and_picks_follow_the_definition(hardware, name):
    f, value = subsets.case(name, 35)
    oracle, picks, rest = oracle_of(f, hardware, 35), [30, 2, 17, 9, 11], np.arange(18, 30)
    expected = np.diff([value(picks[:i]) for i in range(6)])
    assert_close(oracle.extend(np.array(picks), THREAD_POOL), expected)
    assert_close(oracle.gains(rest, THREAD_POOL), subsets.gains(value, picks, rest), 1e-10)
    assert not len(oracle.gains(rest[:0], THREAD_POOL))


def test_dense_sets_become_bits():
    kinds = [subsets.case(name, 35)[0]._prepared._lists.kind for name in ("coverage-lists", "coverage-bits")]
    assert kinds == [gain.Kind.COVER, gain.Kind.BITS]


def test_lists_replace_scans_and_survive_moves(hardware, monkeypatch):
    monkeypatch.setattr(arena, "MIN_ENTRIES", 1)
    monkeypatch.setattr(gain.get_backend(hardware), "LIST_DENSITY", 0.5)
    rows = subsets.rows_for("", 1100, 2)
    f, matrix = cs.FacilityLocation(rows, candidates=rows[:60]), subsets.distances(rows, rows[:60], "euclidean")
    oracle, sizes = oracle_of(f, hardware, 60), set()
    oracle.extend(np.arange(8), THREAD_POOL)
    for last in (9, 12, 60):
        oracle.bounds(np.arange(8, last), THREAD_POOL)
        sizes.add(oracle._arena.lists.items.shape[0])
    scans, rest = oracle.scans, np.arange(20, 60)
    oracle.extend(np.arange(8, 20), THREAD_POOL)
    for _ in range(2):
        found, exact = oracle.bounds(rest, THREAD_POOL)
        assert_close(found, np.maximum(matrix[:, :20].min(axis=1, keepdims=True) - matrix[:, rest], 0).sum(axis=0))
    assert (exact.all(), oracle.scans, len(sizes) > 1) == (True, scans, True)
    lists = oracle._arena.lists
    lengths = (hardware.download(lists.end) - hardware.download(lists.begin))[rest]
    assert lengths.tolist() == (matrix[:, rest] < matrix[:, :20].min(axis=1, keepdims=True)).sum(axis=0).tolist()


def greedy_steps(hardware, member, steps, floor=0.0, first_outside=2**32 - 1, budget=np.inf, quota=99):
    n, oracle = len(member), oracle_of(cs.Coverage(scipy.sparse.csr_array(member)), hardware)
    numbers, costs = np.arange(n, dtype=np.uint32), 1.0 + np.arange(n) % 3
    divisors = costs if budget < np.inf else np.ones(n)
    pool = CandidatePool(numbers, np.full(n, 1e9), divisors, costs, numbers % 4, np.full(4, quota, np.uint32))
    picks = oracle.greedy_steps(pool, StepLimits(steps, 0.0, 0.0, budget, floor, first_outside)).tolist()
    rest = np.setdiff1d(numbers, picks)
    assert (pool.gains[rest] >= subsets.gains(subsets.coverage(member), picks, rest)).all()
    return picks


@pytest.mark.parametrize("n", [1, 33, 513])
def test_greedy_steps_at_awkward_sizes(hardware, n):
    member = np.random.default_rng(n).random((n, 40)) < 0.08
    assert greedy_steps(hardware, member, min(n, 12)) == subsets.greedy(subsets.coverage(member), n, min(n, 12))


def test_greedy_steps_keep_quotas_and_the_budget(hardware):
    member = np.random.default_rng(0).random((50, 200)) < 0.08
    limits = {"groups": np.arange(50) % 4, "quota": 2, "costs": 1.0 + np.arange(50) % 3, "budget": 9.0}
    expected = subsets.greedy(subsets.coverage(member), 50, 20, **limits, by_ratio=True)
    assert greedy_steps(hardware, member, 20, budget=9.0, quota=2) == expected


def test_greedy_steps_stop_where_an_outsider_could_win(hardware):
    member = np.repeat(np.eye(4, dtype=bool), [2, 3, 2, 1], axis=1)
    assert greedy_steps(hardware, member, 4, floor=2.5) == [1]
    assert greedy_steps(hardware, member, 4, floor=2.0, first_outside=1) == [1, 0]
    assert greedy_steps(hardware, member, 4, floor=2.0, first_outside=9) == [1, 0, 2]


@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
@pytest.mark.parametrize("max_slabs", [0, 1, 9])
def test_kept_rows_of_the_factor_change_no_bit(hardware, kernel, max_slabs):
    rows = subsets.rows_for("", 80, 20)
    gram = np.exp(-subsets.distances(rows, rows, "sqeuclidean") / 50) if kernel == "rbf" else rows @ rows.T
    f = cs.LogDet(gram if kernel == "precomputed" else rows, kernel, **{"bandwidth": 5} if kernel == "rbf" else {})
    oracle, afresh, rest = oracle_of(f, hardware, 80), oracle_of(f, hardware), np.arange(75, 80)
    oracle._max_slabs = max_slabs
    for first, last in itertools.pairwise([0, 1, 6, 63, 66, 75]):
        oracle.extend(np.arange(first, last), THREAD_POOL)
        found = oracle.gains(rest[: last // 15], THREAD_POOL)
    afresh.extend(np.arange(75), THREAD_POOL)
    np.testing.assert_array_equal(found, afresh.gains(rest, THREAD_POOL))
    assert_close(found, subsets.gains(subsets.log_det(gram, 1.0), list(range(75)), rest), 1e-9)
    assert oracle._kept.entries.shape[0] == min(max_slabs, determinant.KEPT_GROWTH)
