import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift.select.diverse import max_min, max_sum, scores
from tests import subsets
from tests.subsets import in_chunks

OBJECTIVES = ["max_min", "max_sum"]
TRUE_METRICS = ["euclidean", "manhattan", "haversine", "jaccard", "precomputed"]


@pytest.mark.parametrize("name", subsets.ALL_METRICS)
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_small_inputs_are_solved_exactly(device, name, objective):
    rows, metric, matrix = subsets.points_case(name, 14)
    found = cs.diversify(rows, 4, objective, metric, device=device)
    assert found.indices.tolist() == cs.diversify(rows, 4, objective, metric, device="cpu").indices.tolist()
    assert found.value == pytest.approx(subsets.dispersion(matrix, found.indices, objective), 1e-12)
    assert found.value == pytest.approx(subsets.max_dispersion(matrix, 4, objective), 1e-8)
    assert found.value == pytest.approx(cs.diversity(rows, found.indices, objective, metric, device=device), 1e-12)
    assert found.upper_bound is None or found.upper_bound >= found.value


@given(st.integers(0, 10**6), st.sampled_from(OBJECTIVES), st.sampled_from(["direct", "coreset"]))
def test_selected_quotas_and_relevance(seed, objective, method):
    rows, _, matrix = subsets.points_case("euclidean", 12, 2, seed)
    groups, bonus = np.arange(12) % 3, np.random.default_rng(seed).normal(size=12) * 9 * (objective == "max_sum")
    options = {"relevance": bonus} if objective == "max_sum" else {}
    options |= {"method": method, "parts": 3, "coreset_size": 1} if method == "coreset" else {}
    found = cs.diversify(rows, 4, objective, selected=[5], groups=groups, quotas={0: 1, 1: 1, 2: 3}, **options)

    def value(picks):
        return subsets.dispersion(matrix, [5, *picks], objective) + bonus[[5, *picks]].sum()

    sets = [
        p
        for p in itertools.combinations(set(range(12)) - {5}, 4)
        if (np.bincount(groups[list(p)], minlength=3) <= [1, 1, 3]).all()
    ]
    assert tuple(sorted(found.indices)) in sets
    assert found.value == pytest.approx(value(found.indices))
    assert method == "coreset" or found.value == pytest.approx(max(map(value, sets)), 1e-7)


@pytest.fixture
def small_pools(monkeypatch):
    for search in (max_min, max_sum):
        monkeypatch.setattr(search, "MAX_MOVABLE", 4)
        monkeypatch.setattr(search, "MAX_SPARE", 6)
    monkeypatch.setattr(max_sum, "MIN_FILTERED_PAIRS", 0)
    monkeypatch.setattr(scores, "BATCH", 4)


@pytest.mark.parametrize("name", ["euclidean", "haversine", "hamming", "precomputed"])
@pytest.mark.parametrize("quota", [3, 9])
def test_no_swap_improves_max_sum_however_small_the_pool(device, small_pools, name, quota):
    rows, metric, matrix = subsets.points_case(name, 70)
    groups, bonus = np.arange(70) % 4, np.random.default_rng(0).random(70) * matrix.mean()
    options = {"groups": groups, "quotas": quota, "relevance": bonus, "selected": [3], "effort": 50}
    picks = cs.diversify(rows, 9, "max_sum", metric, device=device, **options).indices
    assert picks.tolist() == cs.diversify(rows, 9, "max_sum", metric, device="cpu", **options).indices.tolist()
    loads, counts = matrix[:, [3, *picks]].sum(axis=1) + bonus, np.bincount(groups[picks], minlength=4)
    gains = loads[:, None] - loads[picks] - matrix[:, picks]
    allowed = (counts[groups, None] < quota) | (groups[:, None] == groups[picks])
    assert (counts.max() <= quota, len(set(picks) - {3})) == (True, 9)
    assert np.delete(np.where(allowed, gains, -1), [3, *picks], axis=0).max() <= 1e-7 * matrix.max()


def test_max_min_starts_from_greedy_and_never_falls_below_it(device, small_pools):
    rows, _, matrix = subsets.points_case("euclidean", 80, 2)
    plain, start = cs.farthest_points(rows, 7), cs.diversify(rows, 7, effort=0, device=device)
    found = cs.diversify(rows, 7, device=device)
    assert start.indices.tolist() == plain.indices.tolist()
    assert start.value <= found.value == pytest.approx(subsets.dispersion(matrix, found.indices, "max_min"))


def test_search_pays_on_many_rows_and_ignores_unit_origin_and_threads():
    rows, found = np.random.default_rng(0).integers(0, 2**20, (20_000, 2)) / 1024, []
    for objective in OBJECTIVES:
        for threads, moved in [(1, rows), (3, rows * 1e-9), (2, rows + 5e6)]:
            with cs.config(threads=threads):
                found.append(cs.diversify(moved, 30, objective, effort=5000))
        assert found[-1].indices.tolist() == found[-2].indices.tolist() == found[-3].indices.tolist()
    assert found[0].value > 1.08 * cs.farthest_points(rows, 30).value


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("method", ["direct", "coreset"])
def test_small_cases(device, objective, method):
    def picks(rows, k, **options):
        return cs.diversify(rows, k, objective, method=method, device=device, **options)

    assert len(set(picks(np.ones((5, 2)), 4).indices)) == 4
    assert sorted(picks([0, 0, 1, 1], 4).indices) == [0, 1, 2, 3]
    assert len(picks([7], 1)) == 1
    assert picks([0, 1, 9], 1, selected=["a"], ids=list("abc")).ids.tolist() == ["c"]
    if objective == "max_sum":
        assert picks([[1, 2], [1, 2]], 1, relevance=[0, 1]).indices.tolist() == [1]


@pytest.mark.parametrize("n", [300, 3000])
def test_huge_relevance_does_not_bury_the_distances(n):
    rows, scores = np.random.default_rng(0).random((n, 2)), np.zeros((2, n))
    scores[:, 0], scores[:, 7] = [-100, -1e13], [100, 1e13]
    modest, huge = (cs.diversify(rows, 10, "max_sum", relevance=each).indices for each in scores)
    assert cs.diversity(rows, huge, "max_sum") == pytest.approx(cs.diversity(rows, modest, "max_sum"), 1e-4)
    assert (0 in huge, 7 in huge) == (False, True)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_a_far_row_does_not_blind_the_max_min_search(metric):
    rows = np.random.default_rng(0).random((200, 2))
    found = cs.diversify(np.vstack([rows, [1e9, 0]]), 21, metric=metric)
    assert found.value == pytest.approx(cs.diversify(rows, 20, metric=metric).value, 0.01)


def test_a_diagonal_means_nothing_and_a_repeat_is_at_distance_zero():
    matrix = np.array([[np.inf, 1, 2], [1, 9, 4], [2, 4, 9]])
    assert [cs.diversify(matrix, 2, objective, "precomputed").value for objective in OBJECTIVES] == [4, 4]
    assert [cs.diversity(matrix, [0, 1, 1], objective, "precomputed") for objective in OBJECTIVES] == [0, 2]
    assert [cs.diversity(matrix, [], objective, "precomputed") for objective in OBJECTIVES] == [np.inf, 0]


@given(st.integers(0, 10**6), st.sampled_from(TRUE_METRICS))
def test_brute_force_confirms_the_factors_for_any_partition(seed, name):
    rows, metric, matrix = subsets.points_case(name, 14, 2, seed)
    parts, options = np.random.default_rng(seed).integers(0, 2, 14), {"metric": metric, "effort": 0}
    best = {objective: subsets.max_dispersion(matrix, 3, objective) * (1 - 1e-8) for objective in OBJECTIVES}
    own = [np.flatnonzero(parts == part) for part in set(parts)]
    union = [
        own[i][c]
        for i in range(len(own))
        for c in [0, *subsets.farthest(matrix[np.ix_(own[i], own[i])], min(2, len(own[i]) - 1), [0])[0]]
    ]
    found = cs.diversify(rows, 3, method="coreset", parts=parts, coreset_size=3, **options)
    assert set(found.indices) <= set(union)
    assert 3 * subsets.max_dispersion(matrix, 3, "max_min", union) >= best["max_min"] <= 6 * found.value
    assert 2 * cs.diversify(rows, 3, "max_sum", **options).value >= best["max_sum"]


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_workers_and_dask_arrays_change_no_pick(client, monkeypatch, objective):
    monkeypatch.setattr("coresift.dispatch.remote.DaskExecutor.count_workers", lambda *_: 2)
    rows = subsets.rows_for("", 600, 8)
    for options in [
        {},
        {"method": "coreset", "parts": 3},
        {"method": "coreset", "parts": np.arange(600) % 4, "selected": [9]},
    ]:
        expected = cs.diversify(rows, 5, objective, effort=300, **options)
        for table, where in [(rows, client), (in_chunks(rows, 200), client), (in_chunks(rows, 200), None)]:
            found = cs.diversify(table, 5, objective, effort=300, client=where, **options)
            assert (found.indices.tolist(), found.value) == (expected.indices.tolist(), expected.value)
    assert cs.farthest_points(rows, 9, client=client).indices.tolist() == cs.farthest_points(rows, 9).indices.tolist()
    assert (
        cs.farthest_points(rows.reshape(3, 200, 8), 4, client=client)[2].value
        == cs.farthest_points(rows[400:], 4).value
    )
    np.testing.assert_array_equal(
        *(cs.diverse_neighbors(rows, rows[:9], 3, objective, client=c) for c in (client, None))
    )


def test_a_dask_arrays_chunks_are_its_parts():
    rows = subsets.rows_for("", 600, 2)
    found = cs.diversify(in_chunks(rows, ((100, 500), 2)), 4, method="coreset")
    assert (
        found.indices.tolist() == cs.diversify(rows, 4, method="coreset", parts=np.arange(600) >= 100).indices.tolist()
    )


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"k": 4}, "k is 4, but there are only 3"),
        ({"objective": "min"}, "objective must be one of"),
        ({"relevance": [1, 2, 3]}, "relevance is for"),
        ({"objective": "max_sum", "relevance": [1, np.nan, 3]}, "relevance has NaN in row 1"),
        ({"effort": -1}, "effort"),
        ({"effort": 0.5}, "effort"),
        ({"parts": 2}, "for method='coreset'"),
        ({"method": "coreset", "parts": 4}, "only 3 rows"),
        ({"method": "coreset", "parts": [0, 1]}, "one entry for each"),
        ({"groups": [0, 0, 0], "quotas": 1}, "quotas cannot be met"),
    ],
)
def test_bad_options_say_what_is_wrong(options, problem):
    with pytest.raises((ValueError, TypeError), match=problem):
        cs.diversify([1, 2, 3], **{"k": 2} | options)
