"""The CPU's shortcuts for facility location, stored distances and clumps, against the definition."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from coresift.kernels.gain.cpu import clumps, stored
from coresift.kernels.gain.host import Contest
from coresift.kernels.hardware import Cpu
from coresift.kernels.jobs import ONE_THREAD
from tests import subsets


@pytest.fixture(scope="module", autouse=True)
def _small_inputs_count():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clumps, "MIN_ROWS", 1)
        patch.setattr("coresift.kernels.gain.host.facility.CANDIDATES_PER_QUICK_PICK", 1)
        yield


def oracle_of(f, n_candidates):
    return f._prepared.oracles(Cpu(), ONE_THREAD)(n_candidates, 1)


def true_gains(f, matrix, weights, picks):
    nearest = matrix[:, picks].min(axis=1, initial=f.max_distance, keepdims=True)
    return weights @ np.maximum(nearest - matrix, 0)


def scattered(name, n, seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n, 3 if name == "cosine" else 2)) * rng.choice([0.3, 2], (n, 1))
    return rows.round(rng.choice([0, 1, 9])) + 20 + 3 * rng.integers(3, size=(n, 1))


@settings(max_examples=40)
@given(
    name=st.sampled_from(["euclidean", "sqeuclidean", "cosine", "haversine"]),
    n=st.sampled_from([5, 129, 2500]),
    unit=st.sampled_from([1e-30, 1, 1e30]),
    n_picks=st.sampled_from([0, 1, 4, 25]),
    seed=st.integers(0, 99),
)
def test_clumps_bound_gains_from_above_and_tightly_above_the_floor(name, n, unit, n_picks, seed):
    demand, candidates = (scattered(name, size, seed + size) * (1 if name == "haversine" else unit) for size in (n, 60))
    weights = np.random.default_rng(seed).choice([0, 1e-30, 1, 7], n) + np.eye(1, n)[0]
    f = cs.FacilityLocation(demand, name, candidates=candidates, weights=weights)
    oracle, everyone = oracle_of(f, 60), np.arange(60)
    oracle.extend(everyone[:n_picks], ONE_THREAD)
    expected = true_gains(f, subsets.distances(demand, candidates, name), weights, everyone[:n_picks])
    whole = f.max_distance * weights.sum()
    for floor in (np.inf, 1.1 * np.median(expected), -np.inf):
        found, _ = oracle.leading_bounds(everyone, Contest(np.ones(60), floor, n_winners=60), ONE_THREAD)
        assert (found >= expected - 1e-13 * whole).all()
        assert (found <= np.maximum(floor, expected + 1e-4 * whole)).all()
    assert oracle.scans == 0 or n == 5


def test_clumps_alone_rule_out_most_candidates():
    rows = np.random.default_rng(0).random((8000, 2))
    oracle, some = oracle_of(cs.FacilityLocation(rows), 8000), np.arange(300)
    oracle.extend(np.arange(300, 303), ONE_THREAD)
    gains = oracle.gains(some, ONE_THREAD)
    found, _ = oracle.leading_bounds(some, Contest(np.ones(300)), ONE_THREAD)
    assert found.max() == pytest.approx(gains.max(), 1e-4)
    assert (found > gains * 1.001).mean() > 0.7


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (np.r_[scattered("", 300, 0), [[1e9, 0]]], {}),
        (scattered("", 300, 0), {"max_distance": 1e9}),
        (np.random.default_rng(0).uniform(-80, 80, (300, 2)), {"metric": "haversine"}),
    ],
    ids=["an outlier", "a far cap", "the whole globe"],
)
def test_scans_take_over_where_clumps_would_be_loose(rows, options):
    oracle = oracle_of(cs.FacilityLocation(rows, **options), 300)
    oracle.leading_bounds(np.arange(300), Contest(np.ones(300)), ONE_THREAD)
    assert oracle.scans == 300


@pytest.mark.parametrize("name", ["euclidean", "cosine", "manhattan"])
def test_stored_distances_give_the_bounds_of_a_scan(name):
    rows = subsets.rows_for(name, 1100, stored.MIN_WIDTH)
    weights = np.random.default_rng(0).random(1100).round(1)
    f = cs.FacilityLocation(rows, name, candidates=rows[:250], weights=weights)
    oracle, plain = oracle_of(f, 230), oracle_of(f, 0)
    for picks, asked in [([], range(7, 208)), ([3], range(220)), ([9, 1], range(190, 250))]:  # the last do not fit
        for each in (oracle, plain):
            each.extend(np.array(picks, np.int64), ONE_THREAD)
        (found, is_exact), (expected, _) = (each.bounds(np.array(asked), ONE_THREAD) for each in (oracle, plain))
        np.testing.assert_allclose(found[~is_exact], expected[~is_exact], 1e-5)
        np.testing.assert_allclose(*(each.gains(np.array(asked), ONE_THREAD) for each in (oracle, plain)), 1e-12)
    assert oracle._on_device.stored._size == 220


def test_a_symmetric_matrix_is_mirrored():
    f, everyone = cs.FacilityLocation(subsets.rows_for("", 2 * stored.BAND + 41, stored.MIN_WIDTH)), np.arange(809)
    oracle, plain = oracle_of(f, 800), oracle_of(f, 0)
    for picks, asked in [([], everyone[::20]), ([], everyone[::-1]), ([3], everyone)]:
        for each in (oracle, plain):
            each.extend(np.array(picks, np.int64), ONE_THREAD)
        np.testing.assert_allclose(*(each.bounds(asked, ONE_THREAD)[0] for each in (oracle, plain)), 1e-4, 0.1)
    assert np.array_equal(oracle._on_device.stored._slots, everyone)


@pytest.mark.parametrize("columns", [2, stored.MIN_WIDTH])
@pytest.mark.parametrize("limits", [{}, {"costs": 1.0 + np.arange(400) % 3, "budget": 20.0}], ids=["size", "budget"])
def test_picks_are_those_without_a_shortcut(monkeypatch, columns, limits):
    rows = subsets.rows_for("", 400, columns)
    found = cs.maximize(cs.FacilityLocation(rows), 15, bound=True, **limits)
    monkeypatch.setattr(clumps, "MAX_COLUMNS", 0)
    monkeypatch.setattr(stored, "MAX_BYTES", 0)
    expected = cs.maximize(cs.FacilityLocation(rows), 15, bound=True, **limits)
    assert (found.indices.tolist(), found.upper_bound) == (expected.indices.tolist(), expected.upper_bound)
