import logging

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift.dispatch.devices import Device
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.gain import cpu
from coresift.kernels.gain.host import Oracle, lists
from coresift.select import ranking
from tests import subsets

MONOTONE = [name for name in subsets.CASES if not name.startswith("cut")]
METHODS = ["greedy", "stochastic", "sample", "coreset"]


@pytest.mark.parametrize("name", subsets.CASES)
def test_picks_are_plain_greedys(device, name):
    f, value = subsets.case(name, 40)
    found, expected = cs.maximize(f, 7, selected=[3], device=device), subsets.greedy(value, 40, 7, [3])
    assert found.indices.tolist() == found.ids.tolist() == expected
    np.testing.assert_allclose(found.gains, np.diff([value([3, *expected[:i]]) for i in range(8)]), 1e-8)
    assert found.value == pytest.approx(value([3, *expected]), 1e-10)


@pytest.mark.parametrize("name", ["facility-euclidean", "coverage-lists", "features-log", "sum"])
def test_quotas_and_a_budget(device, name):
    f, value = subsets.case(name, 30)
    groups, costs = np.arange(30) % 3, np.random.default_rng(1).integers(1, 9, 30) / 4
    found = cs.maximize(f, 6, groups=groups, quotas=2, device=device)
    assert found.indices.tolist() == subsets.greedy(value, 30, 6, groups=groups, quota=2)
    both = [subsets.greedy(value, 30, 30, costs=costs, budget=4, by_ratio=ratio) for ratio in (True, False)]
    assert cs.maximize(f, costs=costs, budget=4, device=device).indices.tolist() == max(both, key=value)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "haversine", "hamming"])
def test_thousands_of_rows_with_repeats_under_any_threads_and_memory(metric):
    rows = subsets.rows_for(metric, 1500, 3)[np.random.default_rng(0).integers(1500, size=2100)]
    f, results = cs.FacilityLocation(rows, metric), []
    for settings in [{"threads": 1}, {"threads": 3}, {"memory_limit": "1MB"}]:
        with cs.config(device="cpu", **settings):
            found = cs.maximize(f, 90)
        results.append((found.indices.tolist(), found.gains.tolist(), found.upper_bound, found.cost))
    assert results[0][0] == subsets.matrix_greedy(subsets.distances(rows, rows, metric), f.max_distance, 90)
    assert results[0] == results[1] == results[2]


def test_lists_spare_most_scans(caplog):
    f, passes = cs.FacilityLocation(subsets.rows_for("", 4000, 8)), []
    for limit in ("1GB", "800kB"):
        with cs.config(device="cpu", memory_limit=limit), caplog.at_level(logging.DEBUG, "coresift"):
            cs.maximize(f, 600)
        passes.append(caplog.records[-1].args[0])
    assert passes[0] < 0.7 * passes[1]


@given(st.integers(0, 10**6), st.integers(1, 40), st.sampled_from([1, 3, 2048]), st.sampled_from([None, 1, 3]))
def test_heavy_ties_go_to_the_lowest_index(seed, n, pool, quota):
    rng = np.random.default_rng(seed)
    member, rows, groups = rng.random((n, 12)) < 0.15, rng.integers(0, 4, (n, 2)), rng.integers(0, 9, n)
    k = n if quota is None else int(np.minimum(np.bincount(groups), quota).sum())
    limits = {} if quota is None else {"groups": groups, "quotas": quota}
    f = cs.FacilityLocation(rows, "manhattan")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Oracle, "pool_size", pool)
        patch.setattr(cpu, "MAX_POOL", pool)
        patch.setattr(ranking, "MIN_FRONT", pool)
        patch.setattr(lists, "BATCH_ENTRIES", pool)
        for objective, value in [
            (cs.Coverage([row.nonzero()[0] for row in member]), subsets.coverage(member)),
            (f, subsets.facility(subsets.distances(rows, rows, "manhattan"), f.max_distance)),
        ]:
            expected = subsets.greedy(value, n, k, groups=limits.get("groups"), quota=quota)
            assert cs.maximize(objective, k, fill=True, **limits).indices.tolist() == expected


def test_near_ties_are_ties_but_integers_compare_exactly(device):
    assert cs.maximize(cs.Modular([1 - 2e-9, 1 - 5e-10, 1.0]), 1).indices.tolist() == [1]
    for weights, winner in [([1e12, 1e12 + 1], 1), ([1e12, 1e12 + 1.5], 0)]:
        assert cs.maximize(cs.Coverage([[0], [1]], weights=weights), 1, device=device).indices.tolist() == [winner]


@pytest.mark.parametrize("name", MONOTONE)
def test_brute_force_confirms_the_bound_and_the_guarantee(name):
    f, value = subsets.case(name, 10, seed=5)
    groups, costs, best = np.arange(10) % 3, np.random.default_rng(0).integers(0, 5, 10), subsets.optimum(value, 10, 3)
    found = cs.maximize(f, 3)
    assert found.value >= (1 - 1 / np.e) * found.upper_bound
    for method in METHODS:
        assert cs.maximize(f, 3, method=method, bound=True).upper_bound >= best * (1 - 1e-12)
    found = cs.maximize(f, 3, groups=groups, quotas=1)
    best = subsets.optimum(value, 10, 3, lambda picks: len(set(groups[picks])) == len(picks))
    assert 2 * found.value >= best <= found.upper_bound * (1 + 1e-12)
    found = cs.maximize(f, costs=costs, budget=4)
    best = subsets.optimum(value, 10, 10, lambda picks: costs[picks].sum() <= 4)
    assert found.value / (0.5 - 0.5 / np.e) >= best <= found.upper_bound * (1 + 1e-12)


def test_the_bound_is_the_best_gains_left():
    f, value = subsets.case("facility-euclidean", 60)
    found = cs.maximize(f, 5)
    left = np.sort(subsets.gains(value, found.indices.tolist(), range(60)))[-5:].sum()
    assert found.value < found.upper_bound <= (found.value + left) * (1 + 1e-10)


def test_a_cut_stops_before_it_falls_and_has_no_bound():
    f = cs.GraphCut(cs.Graph.from_edges([0, 0, 0], [1, 2, 3]))
    found = cs.maximize(f, 3)
    assert (found.indices.tolist(), found.value, found.upper_bound) == ([0], 3, None)
    assert cs.maximize(f, 3, fill=True).gains.tolist() == [3, -1, -1]


@pytest.mark.parametrize("method", METHODS)
def test_small_cases(device, method):
    def picks(f, k, **options):
        return cs.maximize(f, k, method=method, device=device, **options).indices.tolist()

    assert picks(cs.FacilityLocation(np.ones((5, 3))), 4) == [0]
    assert len(set(picks(cs.FacilityLocation(np.ones((5, 3))), 4, fill=True))) == 4
    assert picks(cs.Coverage([[0], range(1, 11)]), 2, costs=[0.1, 2], budget=2) == [1]
    assert picks(cs.Coverage([[0], [1]]), 2, costs=[3, 4], budget=2) == []
    assert picks(cs.FacilityLocation([[1, 2], [1, 2]]) + cs.Modular([0, 1]), 1) == [1]
    f = cs.FacilityLocation([0, 1, 10], max_distance=10)
    found = cs.maximize(f, 2, selected=[0], method=method, device=device)
    assert (found.indices.tolist(), found.gains.tolist(), found.value, found.cost) == ([2, 1], [10, 1], 30, 0)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan"])
def test_origin_and_unit_change_no_pick(device, metric):
    line = np.arange(10)[:, None] * 103 / 1024
    found = [cs.maximize(cs.FacilityLocation(x, metric), 6, device=device) for x in (line, line + 5e6, line * 1e-20)]
    assert found[0].indices.tolist() == found[1].indices.tolist() == found[2].indices.tolist()


def test_the_first_pick_is_the_medoid_and_the_cost_ignores_the_cap():
    rows = subsets.rows_for("", 200)
    matrix = subsets.distances(rows, rows, "euclidean")
    assert cs.maximize(cs.FacilityLocation(rows), 1).indices[0] == matrix.sum(axis=0).argmin()
    for cap in (2, 1e5):
        found = cs.maximize(cs.FacilityLocation(rows, max_distance=cap), 4)
        assert found.indices.tolist() == subsets.matrix_greedy(matrix, cap, 4)
        assert found.cost == pytest.approx(matrix[:, found.indices].min(axis=1).sum(), 1e-12)


def test_ids_and_named_groups():
    f, ids = cs.Modular([5, 4, 3, 2, 1]), ["007", "7", "c", "d", "e"]
    found = cs.maximize(f, 3, ids=ids, selected=["007"], groups=list("xxxyy"), quotas={"x": 1})
    assert (found.ids.tolist(), found.indices.tolist(), found.value) == (["7", "d", "e"], [1, 3, 4], 12)
    assert cs.maximize(f, 1, ids=[9, 8, 0, 1, 2], selected=[9]).ids.tolist() == [8]
    assert cs.maximize(f, 2, groups=[0, 0, 1, 1, 1], quotas=[0, 2]).indices.tolist() == [2, 3]


@pytest.mark.parametrize("method", METHODS)
@given(seed=st.integers(0, 10**6))
def test_limits_hold_under_every_method(method, seed):
    rng = np.random.default_rng(seed)
    f, _ = subsets.case("facility-euclidean", 60, seed)
    groups, costs = np.minimum(rng.integers(0, 30, 60), 4), rng.random(60).round(1)
    options = {"sample": {"samples": 8}, "coreset": {"parts": 3, "coreset_size": int(rng.integers(1, 9))}}.get(
        method, {}
    )
    k = len(set(groups[1:]))
    found = cs.maximize(f, k, method=method, selected=[0], groups=groups, quotas=1, random_state=seed, **options)
    assert len(set(groups[found.indices])) == len(found) == k
    assert 0 not in found.indices
    found = cs.maximize(f, method=method, costs=costs, budget=0.7, random_state=seed, **options)
    assert sum(costs[found.indices].tolist()) <= 0.7 + 1e-15


def test_stochastic_follows_its_seed_and_comes_close():
    f = cs.FacilityLocation(subsets.rows_for("", 1000))
    runs = [cs.maximize(f, 50, method="stochastic", random_state=seed) for seed in (0, 0, 1)]
    assert runs[0].indices.tolist() == runs[1].indices.tolist() != runs[2].indices.tolist()
    exact = cs.maximize(f, 50)
    assert exact.cost < runs[0].cost < 1.05 * exact.cost
    assert cs.maximize(f, 50, method="stochastic", epsilon=1e-30).indices.tolist() == exact.indices.tolist()


def test_a_sample_finds_small_far_clusters_and_reports_on_all_rows():
    rng = np.random.default_rng(0)
    rows = np.vstack([rng.normal(size=(70_000, 3)), 1e4 * np.eye(3).repeat(2, axis=0)])
    found = cs.maximize(cs.FacilityLocation(rows, "sqeuclidean"), 10, method="sample", samples=2000)
    assert np.count_nonzero(found.indices >= 70_000) == 3
    matrix = subsets.distances(rows, rows[found.indices], "sqeuclidean")
    costs = np.minimum.accumulate(matrix, axis=1).sum(axis=0)
    np.testing.assert_allclose([found.cost, *found.gains[1:]], [costs[-1], *-np.diff(costs)], 1e-9)
    assert found.upper_bound is None


def test_a_sample_keeps_the_best_rows_of_other_terms():
    bonus = np.zeros(60_000)
    bonus[[17, 45_678]] = 1e9
    f = cs.FacilityLocation(subsets.rows_for("", 60_000, 2)) + cs.Modular(bonus)
    assert {17, 45_678} <= set(cs.maximize(f, 4, method="sample", samples=500).indices.tolist())


def test_a_job_that_cannot_fit_is_refused(device):
    with cs.config(device=device, memory_limit="50kB"), pytest.raises(cs.MemoryLimitError, match="needs"):
        cs.maximize(cs.FacilityLocation(subsets.rows_for("", 5000)), 3)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"k": 5}, "k is 5, but there are only 4 candidates"),
        ({"k": 4, "selected": [1]}, "only 3 candidates left"),
        ({"k": 0}, "at least 1"),
        ({"k": 1.5}, "k must be an integer"),
        ({"k": None}, "k is needed"),
        ({"method": "lazy"}, "method must be one of"),
        ({"parts": 2}, "parts is for method='coreset'"),
        ({"method": "stochastic", "epsilon": 1}, "between 0 and 1"),
        ({"method": "coreset", "parts": 2, "replication": 3}, "only 2 parts"),
        ({"method": "coreset", "replication": 10**8}, "replication is 100,000,000, but may be at most"),
        ({"k": 10**8}, "only 4 candidates"),
        ({"method": "coreset", "parts": 10**12}, "only 4 candidates"),
        ({"method": "coreset", "last_round": "pseudo_greedy", "coreset_size": 9}, r"2k \+ 6 = 10"),
        ({"costs": [1, 1, -1, 1], "budget": 2}, "costs must not be negative, but has -1 in row 2"),
        ({"costs": [1, np.nan, 1, 1], "budget": 2}, "costs has NaN in row 1"),
        ({"costs": [1, 1, 1, 1]}, "costs and budget must be given together"),
        ({"costs": [1, 1, 1, 1], "budget": -1}, "budget must be finite and not negative"),
        ({"groups": list("aaaa"), "quotas": 1}, "quotas cannot be met"),
        ({"groups": list("aabb"), "quotas": {"c": 1}}, "group 'c'"),
        ({"groups": list("aab"), "quotas": 1}, "one entry for each of the 4"),
        ({"selected": [-1]}, "selected has -1"),
        ({"selected": [True, False]}, "row numbers"),
        ({"selected": [0], "ids": list("abcd")}, "not among ids"),
        ({"selected": ["a"], "ids": list("abca")}, "several rows"),
        ({"random_state": "x"}, "random_state"),
    ],
)
def test_bad_options_say_what_is_wrong(options, problem):
    with pytest.raises((ValueError, TypeError), match=problem):
        cs.maximize(cs.Modular([1, 2, 3, 4]), **{"k": 2} | options)


def test_stochastic_looks_at_all_candidates_when_a_draw_has_nothing_good():
    f = cs.Coverage([range(5)] * 197 + [[10], [11], [12]])
    assert cs.maximize(f + cs.Modular([-0.5] * 200), 20, method="stochastic").gains.tolist() == [4.5, 0.5, 0.5, 0.5]
    assert cs.maximize(f, costs=np.ones(200), budget=20, method="stochastic").gains.tolist() == [5, 1, 1, 1]


def test_parallel_rows_tie_under_cosine():
    rows = np.random.default_rng(0).uniform(1, 9, (3000, 1)) * [0.3, 0.7, 0.1]
    assert cs.maximize(cs.FacilityLocation(rows, "cosine"), 5, fill=True).indices.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("metric", "outlier"), [("euclidean", 2**31 - 1), ("sqeuclidean", 99_999), ("manhattan", 1e5)])
def test_an_outlier_spoils_neither_the_first_pick_nor_the_filter(device, metric, outlier):
    rows = np.random.default_rng(0).normal(size=(150, 8))
    rows[5, 0] = outlier
    f, matrix = cs.FacilityLocation(rows, metric), subsets.distances(rows, rows, metric)
    assert cs.maximize(f, 2, device=device).indices.tolist() == [matrix.sum(axis=0).argmin(), 5]
    thread_pool = SerialExecutor(Device(None), lambda _: None)
    oracle = f._prepared.oracles(Device(None if device == "cpu" else 0).open(), thread_pool)(0, 1)
    oracle.extend(np.array([0, 5]), thread_pool)
    np.testing.assert_allclose(oracle.bounds(np.arange(6, 150), thread_pool)[0], f.gains([0, 5])[6:], 1e-3)


def test_a_sample_under_a_budget_finds_the_few_cheap_rows():
    costs = np.full(60_000, 10.0)
    costs[[5, 50, 500]] = 1
    found = cs.maximize(cs.FacilityLocation(subsets.rows_for("", 60_000, 2)), costs=costs, budget=3, method="sample")
    assert sorted(found.indices) == [5, 50, 500]


@pytest.mark.parametrize("method", METHODS)
def test_nothing_left_to_buy(method):
    assert not len(cs.maximize(cs.FacilityLocation([1, 2]), costs=[1, 1], budget=5, selected=[0, 1], method=method))


def test_coresets_use_as_many_threads_as_fit():
    f, found = cs.LogDet(subsets.rows_for("", 3000)), []
    for threads in (1, 8):
        with cs.config(threads=threads, memory_limit="1MB"):
            found.append(cs.maximize(f, 100, method="coreset").indices.tolist())
    assert found[0] == found[1]


def test_groups_from_pandas_intervals():
    found = cs.maximize(cs.Modular([1, 2, 3, 4]), 2, groups=pd.cut(pd.Series([1, 2, 8, 9]), 2), quotas=1)
    assert found.indices.tolist() == [3, 1]
