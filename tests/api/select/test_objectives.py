import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift.dispatch.devices import Device
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.gpu import Gpu
from coresift.kernels.hardware import Cpu
from tests import subsets

ROWS = np.random.default_rng(0).integers(0, 9, (30, 4))


def outcome(f, **options):
    found = cs.maximize(f, 4, **options)
    return found.indices.tolist(), pytest.approx(found.value, 1e-12)


@pytest.mark.parametrize("name", subsets.CASES)
def test_values_and_gains_follow_the_definition(name):
    f, value = subsets.case(name, 25)
    assert (f.n, f.value([])) == (25, 0)
    assert f.value([7, 3, 7, 20]) == pytest.approx(value([3, 7, 20]), 1e-11)
    for selected in ([], [4], [9, 4], [2], [2]):
        np.testing.assert_allclose(f.gains(selected), subsets.gains(value, selected, range(25)), 1e-9, 1e-9)
    np.testing.assert_array_equal(f.gains([2], [8, 2, 8, 1]), f.gains([2])[[8, 2, 8, 1]])
    assert f.gains([2], []).shape == (0,)
    assert outcome(pickle.loads(pickle.dumps(f))) == outcome(f)


@given(st.sampled_from(subsets.CASES), st.integers(0, 99), st.permutations(range(12)), st.integers(0, 5))
def test_returns_diminish(name, seed, order, size):
    f, _ = subsets.case(name, 12, seed)
    before, after = f.gains(order[:size], order[8:]), f.gains(order[:8], order[8:])
    assert (after <= before + 1e-9).all()
    assert after.min() >= 0 or not f.monotone


def test_long_rows_of_features_with_and_without_gaps_have_their_gains():
    rng = np.random.default_rng(0)
    rows, weights = rng.random((40, 27)) * (rng.random((40, 27)) < 0.93), rng.random(27)
    picks = cs.maximize(cs.FeatureBased(rows, weights=weights), 6)
    values = np.sqrt(rows[picks.indices].cumsum(axis=0)) @ weights
    np.testing.assert_allclose(picks.gains.cumsum(), values, 1e-12)
    with_each = np.sqrt(rows[picks.indices[:-1]].sum(axis=0) + rows) @ weights
    with_each[picks.indices[:-1]] = 0
    assert picks.indices[-1] == with_each.argmax()


def test_large_float32_calls_are_estimates_unless_exact_ones_are_asked_for():
    rows = subsets.rows_for("", 4000, 40).astype(np.float32)
    matrix, f = subsets.distances(rows, rows, "euclidean"), cs.FacilityLocation(rows)
    expected = np.maximum(matrix[:, :1] - matrix, 0).sum(axis=0)
    np.testing.assert_allclose(f.gains([0]), expected, 1e-5)
    np.testing.assert_allclose(f.gains([0], exact=True), expected, 1e-12)
    np.testing.assert_allclose(cs.FacilityLocation(rows.astype(float)).gains([0]), expected, 1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
def test_the_first_ceilings_are_bounds_and_close(metric):
    rows, weights = subsets.rows_for("", 2500, 8) * 1e3 + 2e3, np.random.default_rng(0).random(2500)
    f, thread_pool = cs.FacilityLocation(rows, metric, weights=weights), SerialExecutor(Device(None), lambda _: None)
    loose_bounds = f._prepared.oracles(Cpu(), thread_pool)(0, 1).loose_bounds(np.arange(2500), thread_pool)
    share = (f.max_distance * weights.sum() - loose_bounds) / (weights @ subsets.distances(rows, rows, metric))
    assert 0.8 < share.min() <= share.max() <= 1


def test_normalized_terms_do_not_depend_on_their_units():
    f, g = cs.FacilityLocation(ROWS), cs.Modular(ROWS[:, 0] + 0.5)
    assert cs.maximize(f.normalized(4), 4).value == pytest.approx(1)
    other = sum([cs.FacilityLocation(ROWS * 1e6).normalized(4), np.float64(0.5) * (g / 7).normalized(4)])
    assert outcome(f.normalized(4) + 0.5 * g.normalized(4)) == outcome(other)
    assert cs.Modular([0, 0]).normalized(1).value([0]) == 0
    assert outcome(0 * f + g) == outcome(g)


def test_your_own_objective_works_alone_and_on_either_side_of_a_sum():
    own, f = subsets.Squares(ROWS[:, 0] + 1.0), cs.FacilityLocation(ROWS)
    assert cs.maximize(own, 2).indices.tolist() == np.argsort(-ROWS[:, 0], kind="stable")[:2].tolist()
    assert outcome(own + f) == outcome(f + own)


def test_every_kind_of_table_gives_the_same_picks(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS.astype(np.float32))
    frame = pd.DataFrame(ROWS, columns=list("abcd"))
    tables = [ROWS.tolist(), frame, frame.convert_dtypes(), pa.Table.from_pandas(frame), pd.Series(list(ROWS))]
    tables += [ROWS.astype(kind) for kind in (np.uint8, np.float16, ">f8", object, np.longdouble)]
    tables += [np.asfortranarray(ROWS), ROWS.repeat(2, axis=1)[:, ::2], np.load(tmp_path / "rows.npy", "r")]
    tables += [scipy.sparse.csc_matrix(ROWS), scipy.sparse.coo_array(ROWS)]
    for objective in (cs.FacilityLocation, cs.FeatureBased, cs.LogDet):
        assert all(outcome(objective(table)) == outcome(objective(ROWS)) for table in tables)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("where", ["shim", pytest.param("real_gpu", marks=pytest.mark.gpu)])
def test_rows_on_a_gpu_stay_there(request, where, dtype):
    request.getfixturevalue(where)
    rows = Gpu().upload(ROWS.astype(dtype))
    for objective in (cs.FacilityLocation, cs.GraphCut, cs.LogDet, lambda x: cs.FacilityLocation(x, "cosine")):
        f = objective(rows)
        assert f._prepared.device_id == 0
        assert (
            outcome(f) == outcome(f, device="cpu") == outcome(pickle.loads(pickle.dumps(f))) == outcome(objective(ROWS))
        )
    with pytest.raises(ValueError, match="NaN in row 1"):
        cs.FacilityLocation(Gpu().upload(np.array([[0], [np.nan]], dtype)))


@pytest.mark.gpu
def test_pytorch_tensors(real_gpu):
    torch = pytest.importorskip("torch")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        rows = torch.tensor(ROWS, dtype=dtype, device="cuda", requires_grad=True)
        for objective in (cs.FacilityLocation, cs.FeatureBased):
            assert outcome(objective(rows)) == outcome(objective(rows.cpu())) == outcome(objective(ROWS))


def test_every_kind_of_sets_gives_the_same_picks():
    member, weights = np.random.default_rng(0).random((30, 70)) < 0.1, np.arange(70) % 5
    lists = [row.nonzero()[0] for row in member]
    stored_zeros = scipy.sparse.csr_array(np.ones(member.shape))
    stored_zeros.data = member.ravel() * 3.0
    kinds = [member, member.astype(int), stored_zeros, scipy.sparse.lil_matrix(member), lists, pd.Series(lists)]
    sparse_ids = [[(i - 9) * 2**30 for i in row.tolist()] for row in lists]
    assert outcome(cs.Coverage(sparse_ids)) == outcome(cs.Coverage(lists))
    kinds += [[[*row.tolist(), *row.tolist()] for row in lists], [set(row.tolist()) for row in lists]]
    for given_weights, value in [(None, subsets.coverage(member)), (weights, subsets.coverage(member, weights))]:
        expected = subsets.greedy(value, 30, 4)
        assert all(outcome(cs.Coverage(sets, weights=given_weights)) == (expected, value(expected)) for sets in kinds)
    words = cs.Coverage([{f"w{i}" for i in row} for row in lists], weights={f"w{i}": w for i, w in enumerate(weights)})
    assert outcome(words) == outcome(cs.Coverage(member, weights=weights))
    assert stored_zeros.nnz == member.size
    assert cs.maximize(cs.Coverage([[], []]), 2).value == 0
    assert cs.Coverage(scipy.sparse.csr_array(([1, 1], [5, 2**40], [0, 2]), (1, 2**41))).value([0]) == 2


def test_a_stored_zero_is_a_distance_and_a_missing_entry_is_the_cap():
    matrix = scipy.sparse.coo_array(([0, 3, 20], ([0, 1, 2], [0, 0, 0])), (4, 2))
    f = cs.FacilityLocation(matrix, "precomputed", max_distance=10)
    assert (f.gains([]).tolist(), f.cost([0]), f.cost([0, 1])) == ([17, 0], 33, 23)
    assert cs.maximize(f, 1).cost == 33


def test_a_cut_takes_similarities_distances_or_a_graph():
    apart = subsets.distances(ROWS, ROWS, "manhattan")
    expected = outcome(cs.GraphCut(ROWS, "manhattan", max_distance=9), fill=True)
    similar = np.maximum(9 - apart, 0)
    g = cs.Graph.from_sparse(scipy.sparse.csr_array(similar), weighted=True)
    for f in [cs.GraphCut(apart, "precomputed", max_distance=9), cs.GraphCut(similar, "similarity"), cs.GraphCut(g)]:
        assert outcome(f, fill=True) == expected


def test_a_graphs_labels_are_the_ids_of_its_cut():
    path = nx.path_graph("abcde")
    for g in (path, cs.Graph.from_networkx(path)):
        assert cs.maximize(cs.GraphCut(g), 2).ids.tolist() == ["b", "d"]
        assert cs.maximize(2 * cs.GraphCut(g), 1, selected=["b"]).ids.tolist() == ["d"]


def test_names_of_columns_count():
    frame = pd.DataFrame({"a": [1, 0], "b": [0, 1]})
    for weights in ({"b": 2, "a": 1}, pd.Series({"b": 2, "a": 1})):
        assert cs.Coverage(frame, weights=weights).gains([]).tolist() == [1, 2]
        assert cs.FeatureBased(frame, weights=weights).gains([]).tolist() == [1, 2]
    with pytest.raises(ValueError, match="different orders"):
        cs.FacilityLocation(frame, candidates=frame[["b", "a"]])


def test_nested_lists_of_flags_are_a_matrix():
    assert cs.Coverage([[True, False], [True, True]]).gains([]).tolist() == [1, 2]
    assert cs.Coverage([[1, 0, 0], [1, 1, 1]]).gains([]).tolist() == [1, 3]
    assert cs.Coverage([[0, 1], [1, 0]]).gains([]).tolist() == [2, 2]


def test_sparse_rows_under_jaccard_and_rounding_in_a_matrix():
    member = subsets.rows_for("jaccard", 30, 9)
    expected = outcome(cs.FacilityLocation(member, "jaccard"))
    assert outcome(cs.FacilityLocation(scipy.sparse.coo_array(member), "jaccard")) == expected
    matrix = subsets.distances(member, member, "jaccard") - 1e-16 * np.eye(30)
    assert outcome(cs.FacilityLocation(matrix, "precomputed", max_distance=1)) == expected


def with_value(value):
    rows = np.ones((6, 2))
    rows[4, 1] = value
    return rows


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e200, r"1e\+200")])
@pytest.mark.parametrize(
    "build",
    [
        *(lambda x, metric=metric: cs.FacilityLocation(x, metric) for metric in [*subsets.METRICS, "precomputed"]),
        lambda x: cs.FacilityLocation(np.ones((2, 2)), candidates=x),
        lambda x: cs.FacilityLocation(scipy.sparse.csr_array(x), "precomputed"),
        lambda x: cs.FacilityLocation(np.ones(6), weights=x[:, 1]),
        lambda x: cs.Modular(x[:, 1]),
        *(cs.Coverage, cs.FeatureBased, cs.GraphCut, cs.LogDet),
    ],
)
def test_a_number_that_is_not_finite_names_its_row(build, value, word):
    with pytest.raises(ValueError, match=f"{word} in row 4"):
        build(with_value(value))


class Broken:
    n = 3

    def gains(self, selected, candidates):
        return np.full(len(candidates), np.nan)


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda: cs.FacilityLocation([[1, 1], [0, 0]], "cosine"), "only zeros in row 1"),
        (lambda: cs.maximize(cs.FacilityLocation(pd.DataFrame({"x": [1], "name": ["a"]})), 1), "column 'name' is text"),
        (lambda: cs.FacilityLocation([[1, "2"]]), "row 0 of column 1 is text"),
        (lambda: cs.FacilityLocation([[1, 2], [3]]), "rows of one length"),
        (lambda: cs.FacilityLocation([[1, None]]), "NaN in row 0"),
        (lambda: cs.FacilityLocation(np.ma.masked_equal([1, 2], 2)), "NaN in row 1"),
        (lambda: cs.FacilityLocation([[1j]]), "must hold numbers"),
        (lambda: cs.FacilityLocation(np.empty((0, 3))), "at least one"),
        (lambda: cs.FacilityLocation("rows.csv"), "array of numbers"),
        (lambda: cs.FacilityLocation([[100, 40]], "haversine"), "may be swapped"),
        (lambda: cs.FacilityLocation(ROWS, "haversine"), "two columns"),
        (lambda: cs.FacilityLocation(ROWS, "l2"), "metric must be one of"),
        (lambda: cs.FacilityLocation(ROWS, candidates=ROWS[:, 1:]), "X has 4 and candidates has 3"),
        (lambda: cs.FacilityLocation([1, 2], weights=[1, -1]), "weights must not be negative"),
        (lambda: cs.FacilityLocation([1, 2], weights=[1]), "2 numbers"),
        (lambda: cs.FacilityLocation([1, 2], max_distance=0), "max_distance must be finite and positive"),
        (lambda: cs.FacilityLocation([[-1]], "precomputed"), "must not be negative"),
        (lambda: cs.FacilityLocation([1, 2]).cost([]), "empty"),
        (lambda: cs.FacilityLocation([1, 2]).value([2]), "rows are 0 to 1"),
        (lambda: cs.Coverage(["ab", "c"]), "'ab' in row 0"),
        (lambda: cs.Coverage(np.array([[1, 2], [3, 4]])), "matrix of 0 and 1"),
        (lambda: cs.Coverage([["a"]], weights={"b": 1}), "no weight for the item 'a'"),
        (lambda: cs.Coverage([[0], [5]], weights=[1, 1]), "items are 0 to 1"),
        (lambda: cs.Coverage(scipy.sparse.csr_array(([1], [7], [0, 1]), (1, 2))), "not a valid sparse matrix"),
        (lambda: cs.FeatureBased([[1], [-2]]), "-2 in row 1"),
        (lambda: cs.GraphCut(np.eye(3)), "give metric"),
        (lambda: cs.GraphCut(np.tri(3), "similarity"), "symmetric"),
        (lambda: cs.LogDet(ROWS, "linear", bandwidth=1), "bandwidth is for"),
        (lambda: cs.LogDet(ROWS, noise=1e-20), "noise must be at least"),
        (lambda: cs.maximize(cs.LogDet([[1, 5], [5, 1]], "precomputed"), 2), "not positive semidefinite"),
        (lambda: cs.Modular([1]) + cs.Modular([1, 2]), "on 1 and on 2 candidates"),
        (lambda: -1 * cs.Modular([1]), "not negative"),
        (lambda: cs.maximize(ROWS, 2), "must be an objective"),
        (lambda: cs.maximize(Broken(), 2), "Broken.gains returned nan for row 0"),
    ],
)
def test_bad_input_says_what_is_wrong(call, problem):
    with pytest.raises((ValueError, TypeError), match=problem):
        call()
