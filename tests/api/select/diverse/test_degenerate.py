"""Equal distances, groups far apart, heavy tails and duplicates against plain NumPy; and sizes that are too large."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift.select.diverse import stream as module
from tests import subsets

SHAPES = {
    "equal distances": lambda rng, n, d: np.eye(n)[rng.permutation(n)],
    "a grid": lambda rng, n, d: rng.integers(0, 3, (n, d)).astype(float),
    "groups far apart": lambda rng, n, d: rng.integers(0, 3, (n, 1)) * 1e7 + rng.random((n, d)),
    "heavy tails": lambda rng, n, d: rng.lognormal(0, 5, (n, d)),
    "duplicates": lambda rng, n, d: rng.random((4, d))[rng.integers(0, 4, n)],
}


@st.composite
def cases(draw, max_rows, max_picks):
    """Rows, a metric, their distances, and k."""
    rng, n = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.integers(2, max_rows))
    rows = SHAPES[draw(st.sampled_from(list(SHAPES)))](rng, n, draw(st.sampled_from([1, 3, 8])))
    metric, gaps = draw(st.sampled_from(["euclidean", "manhattan"])), abs(rows[:, None] - rows)
    matrix = gaps.sum(axis=2) if metric == "manhattan" else np.sqrt((gaps**2).sum(axis=2))
    return rows, metric, matrix, draw(st.integers(2, min(n, max_picks)))


def score(matrix, picks, objective):
    pairs = matrix[np.ix_(picks, picks)][np.triu_indices(len(picks), 1)]
    return pairs.min() if objective == "max_min" else pairs.sum()


def distinct(rows):
    return len(np.unique(rows, axis=0))


@given(cases(200, 40))
def test_farthest_points_are_plain_greedys(case):
    rows, metric, matrix, k = case
    found = cs.farthest_points(rows, k, metric)
    assert found.indices.tolist() == [0, *subsets.farthest(matrix, k - 1, [0])[0]]
    assert found.radii[-1] == pytest.approx(matrix[found.indices].min(axis=0).max(), 1e-8, 0)
    assert len(cs.farthest_points(rows, radius=0, metric=metric)) == distinct(rows)


@given(cases(10, 5), st.sampled_from(["max_min", "max_sum"]))
def test_diversify_reaches_half_of_the_best_and_scores_truly(case, objective):
    rows, metric, matrix, k = case
    found = cs.diversify(rows, k, objective, metric)
    best = max(score(matrix, picks, objective) for picks in itertools.combinations(range(len(rows)), k))
    assert len(set(found.indices)) == k
    assert found.value == pytest.approx(score(matrix, found.indices, objective), 1e-12, 0)
    assert cs.diversity(rows, found.indices, objective, metric) == pytest.approx(found.value, 1e-12, 0)
    assert best / 2 <= found.value * (1 + 1e-9) and (found.upper_bound is None or best <= found.upper_bound)  # noqa: PT018


@given(cases(150, 8), st.integers(1, 2))
def test_no_copy_is_picked_while_a_distinct_row_is_left(case, parts):
    rows, metric, matrix, k = case
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "MIN_SLICE", 1)
        patch.setattr(module, "SLICE_PER_KEPT", 1)
        streamed = cs.CoresetStream(k, metric=metric, size=2 * k).update(rows).result(effort=50)
    direct = cs.diversify(rows, k, metric=metric, effort=50)
    in_parts = cs.diversify(rows, k, metric=metric, method="coreset", parts=parts, coreset_size=k, effort=50)
    for found in (streamed, direct, in_parts):
        assert (len(set(found.indices)), distinct(rows[found.indices])) == (k, min(k, distinct(rows)))
        assert found.value == pytest.approx(score(matrix, found.indices, "max_min"), 1e-12, 0)
        assert 34 * found.value >= direct.value


@given(cases(60, 6))
def test_no_swap_improves_the_sum(case):
    rows, metric, matrix, k = case
    picks = cs.diversify(rows, k, "max_sum", metric, effort=0).indices
    sums = matrix[picks].sum(axis=0)
    gains = np.delete(sums - sums[picks, None] - matrix[picks], picks, axis=1)
    assert gains.max(initial=0) <= 1e-8 * k * matrix.max()


@given(cases(100, 6), st.integers(0, 20))
def test_neighbours_are_among_the_nearest_and_far_from_each_other(case, more):
    rows, metric, matrix, k = case
    found = cs.diverse_neighbors(rows, rows[:7], k, metric=metric, among=k + more)
    for apart, picks, distances in zip(matrix, *found, strict=False):
        reach = np.sort(apart)[: k + more].max()
        assert (len(set(picks)), distances[0]) == (k, 0)
        np.testing.assert_allclose(distances, apart[picks], 1e-12)
        assert distances.max() <= reach * (1 + 1e-12)
        left = matrix[picks[:-1]].min(axis=0)
        assert left[picks[-1]] >= left[apart < reach * (1 - 1e-12)].max(initial=0) * (1 - 1e-8)


@pytest.mark.parametrize("objective", ["max_min", "max_sum"])
def test_small_core_sets_grow_and_are_not_filled_up_with_the_first_rows(objective):
    rows = np.append(np.arange(50) * 1e-3, np.arange(1, 151))
    found = cs.diversify(rows, 8, objective, method="coreset", parts=2, coreset_size=1)
    assert found.value > 0.6 * cs.diversify(rows, 8, objective).value


def test_core_sets_grow_until_the_quotas_can_be_met():
    rows, groups = [0, 1000, 2000, 3000, 4000, 5000, 4999, 4998, 400], [0, 1, 2, 0, 1, 2, 3, 3, 3]
    found = cs.diversify(rows, 4, method="coreset", parts=1, coreset_size=5, groups=groups, quotas=1)
    assert found.value == cs.diversify(rows, 4, groups=groups, quotas=1).value
    with pytest.raises(ValueError, match="quotas cannot be met"):
        cs.diversify(rows, 5, method="coreset", groups=groups, quotas=1)


def test_huge_sizes_are_refused_or_mean_all_rows():
    rows, huge = np.random.default_rng(0).random((30, 2)), 10**30
    for call in (
        lambda: cs.farthest_points(rows, huge),
        lambda: cs.diversify(rows, huge),
        lambda: cs.diversify(rows, 3, effort=huge),
        lambda: cs.diversify(rows, 3, method="coreset", parts=huge),
        lambda: cs.diverse_neighbors(rows, rows, huge),
        lambda: cs.diversity(rows, range(10**12)),
        lambda: cs.CoresetStream(3).update(rows).result(effort=huge),
    ):
        with pytest.raises(ValueError, match="1,000,000,000,000"):
            call()
    expected = cs.diversify(rows, 3).indices.tolist()
    assert cs.diversify(rows, 3, method="coreset", coreset_size=huge).indices.tolist() == expected
    assert cs.CoresetStream(3, size=huge).update(rows).result().indices.tolist() == expected
    assert len(cs.CoresetStream(huge).update(rows).result()) == 30
    np.testing.assert_equal(*(tuple(cs.diverse_neighbors(rows, rows, 3, among=among)) for among in (30, huge)))


def test_a_part_for_each_row_runs_no_task(monkeypatch):
    monkeypatch.delattr("coresift.select.diverse.parts.shrink")
    rows = np.arange(100_000.0)
    assert cs.diversify(rows, 2, method="coreset", parts=len(rows), effort=0).indices.tolist() == [0, 99_999]


def test_the_advice_for_a_dask_array_over_the_limit_works():
    rows = np.random.default_rng(0).random((600_000, 2), np.float32)
    chunked = pytest.importorskip("dask.array").from_array(rows, (30_000, 2))
    with cs.config(memory_limit="6MB"):
        with pytest.raises(cs.MemoryLimitError, match=r"\(diversify\(X, k, method='coreset', effort=0\) works"):
            cs.farthest_points(chunked, 5)
        with pytest.raises(cs.MemoryLimitError, match=r"\(method='coreset' works"):
            cs.diversify(chunked, 5)
        with pytest.raises(cs.MemoryLimitError, match="gathering the Dask array needs"):
            cs.diverse_neighbors(chunked, rows[:1], 5)
        assert cs.diversify(chunked, 5, method="coreset", effort=0).value > 0.4


@pytest.mark.parametrize("objective", ["max_min", "max_sum"])
def test_a_small_limit_changes_no_pick(objective):
    rows = np.random.default_rng(0).random((20_000, 8))

    def answers():
        found = [cs.diversify(rows, 6, objective, effort=99, method=method) for method in ("direct", "coreset")]
        found.append(cs.CoresetStream(6, objective).update(rows).result(effort=99))
        return [(picks.indices.tolist(), picks.value) for picks in found]

    with cs.config(memory_limit="8MB"):
        limited = answers()
    assert limited == answers()


@pytest.mark.parametrize("name", ["k", "size", "metric", "objective"])
def test_a_streams_parameters_cannot_be_assigned(name):
    with pytest.raises(AttributeError):
        setattr(cs.CoresetStream(2), name, 1)


def test_a_stream_never_blurs_large_integers():
    times = 17 * 10**17 + np.array([[0], [1], [100], [50]])
    with pytest.raises(ValueError, match="cannot tell apart"):
        cs.CoresetStream(2).update(times)
    with pytest.raises(ValueError, match="cannot tell apart"):
        cs.CoresetStream(2).update(times[1:2]).update(times[2:3]).result()
    with pytest.raises(ValueError, match="give all batches one type"):
        cs.CoresetStream(2).update(times[2:3]).update(times[:1].astype(float))
    wide = times + np.arange(4)[:, None] * 10**15
    assert cs.CoresetStream(2).update(wide).result().rows.tolist() == wide[[0, 3]].tolist()
