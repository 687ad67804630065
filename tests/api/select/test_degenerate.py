"""Far groups, repeats, exact budgets and changed data, against greedy in exact arithmetic."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import kneighbors_graph

import coresift as cs
from tests import subsets

METHODS = ["greedy", "stochastic", "sample", "coreset"]
FAR = np.array([0, 1, 2, 1e6, 1e6 + 10, 1e6 + 11, 1e6 + 12, 1e6 + 13, -1, -2, 3])
SEEDS = st.integers(0, 10**6)


def whole_distances(rows, metric):
    """Python's integers do not round."""
    apart = rows.astype(object)[:, None] - rows.astype(object)
    return (abs(apart) if metric == "manhattan" else apart**2).sum(axis=2)


def least_cost_greedy(matrix, k):
    picks = [int(matrix.sum(axis=0).argmin())]
    while len(picks) < k:
        nearest = matrix[:, picks].min(axis=1)
        costs = np.minimum(matrix, nearest[:, None]).sum(axis=0)
        if costs.min() == nearest.sum():
            break
        picks.append(int(costs.argmin()))
    return picks


def test_a_tie_is_judged_on_the_remaining_cost(device):
    matrix = subsets.distances(FAR[:, None], FAR[:, None], "sqeuclidean")
    f = cs.FacilityLocation(FAR, "sqeuclidean")
    for objective in (f, cs.FacilityLocation(matrix, "precomputed"), f + cs.Modular(np.full(11, 0.5))):
        assert cs.maximize(objective, 2, device=device).indices.tolist() == [10, 4]
    sparse = cs.FacilityLocation(scipy.sparse.csr_array(matrix / 2), "precomputed")
    assert cs.maximize(sparse, 2, device=device).cost == 169 / 2
    assert cs.maximize(f, costs=np.ones(11), budget=2, device=device).cost == 169
    assert [cs.maximize(f, 2, method=method, device=device).cost for method in METHODS] == [169] * 4


@pytest.mark.parametrize("apart", [10**4, 10**6, 10**9, 10**12])
def test_each_of_several_far_groups_gets_its_best_row(device, apart):
    corners = np.repeat(apart * np.eye(4, dtype=np.int64), 5, axis=0)
    rows = np.column_stack([corners, np.tile([0, 10, 11, 12, 13], 4)])
    found = cs.maximize(cs.FacilityLocation(rows, "sqeuclidean"), 4, device=device)
    assert sorted(found.indices // 5) == [0, 1, 2, 3]
    assert set(found.indices % 5) <= {1, 2}  # an early pick also serves the other groups, and leans their way


@given(SEEDS, st.sampled_from(["manhattan", "sqeuclidean"]), st.integers(3, 12), st.integers(2, 5))
def test_groups_far_apart(seed, metric, digits, groups):
    """A pick that serves several groups has rivals within 1e-9 of their cost, so only later ones are compared."""
    rng = np.random.default_rng(seed)
    member = rng.permutation(np.arange(6 * groups) % groups)
    rows = rng.integers(0, 30, (len(member), 2)) + 10**digits * 3 ** member[:, None]
    matrix, found = whole_distances(rows, metric), cs.maximize(cs.FacilityLocation(rows, metric), groups + 2)
    assert found.cost == pytest.approx(float(matrix[:, found.indices].min(axis=1).sum()), 1e-12)
    for step in range(groups - 1, groups + 2):
        nearest = matrix[:, found.indices[:step]].min(axis=1)
        assert found.indices[step] == np.minimum(matrix, nearest[:, None]).sum(axis=0).argmin()


@given(SEEDS, st.integers(1, 30), st.sampled_from(["manhattan", "sqeuclidean"]), st.sampled_from([1, 2, 5]))
def test_repeats_and_equal_distances(seed, n, metric, values):
    rows = np.random.default_rng(seed).integers(0, values, (n, 2))
    found = cs.maximize(cs.FacilityLocation(rows / 10, metric, weights=np.full(n, 0.3)), n)
    assert found.indices.tolist() == least_cost_greedy(whole_distances(rows, metric), n)
    assert (len(found), found.cost) == (len(np.unique(rows, axis=0)), 0)


@given(SEEDS, st.sampled_from(["manhattan", "sqeuclidean"]))
def test_heavy_tails(seed, metric):
    rows = np.random.default_rng(seed).lognormal(5, 5, (30, 2)).astype(np.int64)
    matrix, picks = whole_distances(rows, metric), cs.maximize(cs.FacilityLocation(rows, metric), 12).indices
    for step, pick in enumerate(picks):
        nearest = matrix[:, picks[:step]].min(axis=1, initial=matrix.max())
        costs = np.minimum(matrix, nearest[:, None]).sum(axis=0)
        assert costs[pick] <= costs.min() * (1 + 1e-5)


def test_no_filler_follows_the_last_gain(device):
    f = cs.FacilityLocation([[50.0]], candidates=np.arange(100.0)[:, None])
    for method in METHODS:
        assert cs.maximize(f, 4, method=method, device=device).indices.tolist() == [50]
    assert cs.maximize(f, 4, fill=True, device=device).indices.tolist() == [50, 0, 1, 2]
    rows = np.random.default_rng(0).normal(size=(5, 3))[np.arange(40) % 5]
    for metric in ("euclidean", "cosine"):
        assert len(cs.maximize(cs.FacilityLocation(rows, metric, weights=np.full(40, 0.7)), 9, device=device)) == 5


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "objective",
    [
        cs.Coverage([[], [1], [1, 2], [2]]),
        cs.FeatureBased([[0], [0], [3], [0]]),
        cs.Modular([0, 0, 1, 0]),
        cs.Modular([0, -1, 1, 0]),
        cs.LogDet([[0], [0], [3], [0]], "linear"),
    ],
)
def test_every_objective_stops_when_its_gains_run_out(objective, method):
    assert cs.maximize(objective, 3, method=method).indices.tolist() == [2]


def test_small_samples_and_core_sets_go_on_while_there_are_gains():
    rows = np.append(np.zeros(3000), np.arange(1, 20))
    for options in ({"method": "sample", "samples": 8}, {"method": "coreset", "parts": 2, "coreset_size": 1}):
        found = cs.maximize(cs.FacilityLocation(rows), 30, **options)
        assert (len(found), found.cost) == (20, 0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_three_tenths_fit_a_budget_of_three_tenths(device, method, dtype):
    f, costs = cs.Coverage([[0], [1], [2], [3]]), np.full(4, 0.1, dtype)
    assert len(cs.maximize(f, costs=costs, budget=0.3, method=method, device=device)) == 3
    assert len(cs.maximize(f, costs=costs, budget=0.29999, method=method, device=device)) == 2
    assert len(cs.maximize(f, costs=[10**15, 1, 1, 1], budget=10**15 + 2, method=method, device=device)) == 3


@given(SEEDS, st.integers(1, 12))
def test_exact_budgets(seed, count):
    rng = np.random.default_rng(seed)
    member, cents = rng.random((12, 30)) < 0.2, rng.integers(1, 60, 12)
    value, budget = subsets.coverage(member), int(cents[:count].sum())
    both = [subsets.greedy(value, 12, 12, costs=cents, budget=budget, by_ratio=ratio) for ratio in (True, False)]
    found = cs.maximize(cs.Coverage(member), costs=cents / 100, budget=budget / 100)
    assert found.indices.tolist() == max(both, key=value)


def test_a_graph_of_nearest_neighbours_has_zeros_on_its_diagonal():
    rows = subsets.rows_for("", 40)
    f = cs.FacilityLocation(kneighbors_graph(rows, 5, mode="distance"), "precomputed")
    whole = cs.FacilityLocation(kneighbors_graph(rows, 6, mode="distance", include_self=True), "precomputed")
    assert cs.maximize(f, 40).cost == f.cost(range(40)) == 0
    assert cs.maximize(f, 8).indices.tolist() == cs.maximize(whole, 8).indices.tolist()


@pytest.mark.parametrize("size", [30, 1000])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "precomputed"])
def test_a_cut_gives_each_blob_its_share(size, metric):
    blob = np.arange(3 * size) % 3
    rows = np.random.default_rng(0).normal(size=(3 * size, 2)) + [10, 0] * blob[:, None]
    f = cs.GraphCut(subsets.distances(rows, rows, "euclidean") if metric == "precomputed" else rows, metric)
    found = cs.maximize(f, 30)
    assert len(found) == 30
    assert np.bincount(blob[found.indices], minlength=3).min() >= 8
    assert f.value(found.indices) == pytest.approx(found.value)


def test_the_default_cut_follows_its_definition(device):
    rows = subsets.rows_for("", 40)
    apart, f = subsets.distances(rows, rows, "euclidean"), cs.GraphCut(rows)
    similar = np.maximum(np.median(apart[apart > 0]) - apart, 0)
    assert cs.maximize(f, 4, selected=[7], device=device).indices.tolist() == subsets.greedy(
        subsets.cut(similar, 40 / 10), 40, 4, [7]
    )
    for picks in ([], [3], [3, 9]):
        expected = subsets.gains(lambda s: subsets.cut(similar, 20 / max(len(s), 1))(s), picks, range(40))
        np.testing.assert_allclose(f.gains(picks, device=device), expected, 1e-9, 1e-9)


@pytest.mark.parametrize(
    "objective",
    [
        cs.FacilityLocation,
        cs.LogDet,
        lambda x: cs.FacilityLocation(x, "precomputed"),
        lambda x: cs.FacilityLocation(x[:3].copy(), candidates=x),
        lambda x: cs.GraphCut(x, "euclidean"),
        lambda x: cs.GraphCut(x, "similarity"),
        lambda x: cs.Modular(np.ones(len(x))) + cs.FacilityLocation(x) / 2,
    ],
)
@pytest.mark.parametrize(
    "change",
    [
        lambda x: np.multiply(x, 100, out=x),
        lambda x: np.negative(x, out=x),
        lambda x: x.__setitem__((41, 77), np.nan),
        lambda x: x.__setitem__([40, 41], x[[41, 40]]),
    ],
)
def test_changed_rows_are_refused(objective, change):
    rows = subsets.rows_for("", 100)
    matrix = subsets.distances(rows, rows, "euclidean")
    f = objective(matrix)
    copy, before = pickle.loads(pickle.dumps(f)), f.gains([0])
    change(matrix)
    for call in (lambda: cs.maximize(f, 5), lambda: f.gains([0]), lambda: f.value([0])):
        with pytest.raises(ValueError, match="has changed since"):
            call()
    np.testing.assert_array_equal(copy.gains([0]), before)


def test_tables_own_their_data():
    matrix = scipy.sparse.csr_array(np.arange(16.0).reshape(4, 4) + np.arange(16.0).reshape(4, 4).T)
    objectives = [cs.Coverage(matrix), cs.FeatureBased(matrix), cs.FacilityLocation(matrix, "precomputed")]
    before, cut = [f.gains([1]).tolist() for f in objectives], cs.GraphCut(matrix)
    matrix.data[:], matrix.indices[:] = np.nan, 10**9
    assert [pickle.loads(pickle.dumps(f)).gains([1]).tolist() for f in objectives] == before
    with pytest.raises(ValueError, match="has changed since"):
        cs.maximize(cut, 2)


def test_a_mapped_file_that_was_cut_off_is_refused(tmp_path):
    np.save(tmp_path / "rows.npy", subsets.rows_for("", 5000))
    f = cs.FacilityLocation(np.load(tmp_path / "rows.npy", "r"))
    (tmp_path / "rows.npy").write_bytes(b"")
    with pytest.raises(ValueError, match="has changed since"):
        cs.maximize(f, 2)


@pytest.mark.parametrize(
    "options",
    [{"method": "sample", "samples": 10**400}, {"method": "coreset", "coreset_size": 10**8, "samples": 10**8}],
)
def test_huge_sizes_are_cut_to_the_data(options):
    with cs.config(memory_limit="8MB"):
        assert cs.maximize(cs.FacilityLocation(FAR, "sqeuclidean"), 2, **options).cost == 169
