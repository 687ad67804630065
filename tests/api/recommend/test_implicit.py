import inspect
import itertools
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import threadpoolctl
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from tests import factors as oracle

M = scipy.sparse.csr_matrix([[1, 1, 0], [0, 1, 1], [0, 0, 0]])
PLAYS = oracle.random_ratings(60, 45, values=(1, 1, 2, 5, -3))


@pytest.fixture
def peer():
    als = pytest.importorskip("implicit.als")  # an offline GPU machine may lack it
    with threadpoolctl.threadpool_limits(1, "blas"):
        yield als.AlternatingLeastSquares


def never_rises(losses):
    return all(after <= before * (1 + 1e-6) for before, after in itertools.pairwise(losses))


@pytest.mark.parametrize("use_cg", [True, False])
def test_the_same_seed_gives_implicits_factors_and_loss(peer, device, use_cg):
    options = {"factors": 10, "regularization": 0.5, "alpha": 2.0, "iterations": 3, "random_state": 5, "use_cg": use_cg}
    theirs, losses = peer(**options, calculate_training_loss=True, use_gpu=False), []
    theirs.fit(PLAYS, False, lambda *report: losses.append(report[2]))
    ours = cs.AlternatingLeastSquares(**options, calculate_training_loss=True).fit(PLAYS, device=device)
    for name in ("user_factors", "item_factors"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=2e-3 * getattr(theirs, name).max())
    # What implicit reports has a constant more: the confidence of each negative value.
    constant = 2 * -PLAYS.minimum(0).sum() / (2 * abs(PLAYS).sum() + np.prod(PLAYS.shape) - PLAYS.nnz)
    np.testing.assert_allclose(np.add(ours.losses, constant), losses, rtol=1e-4)


def test_the_constructor_is_implicits(peer):
    ours, theirs = (inspect.signature(maker).parameters for maker in (cs.AlternatingLeastSquares, peer))
    assert list(ours) == list(theirs)
    assert [name for name in ours if ours[name].default != theirs[name].default] == ["use_gpu"]


def test_implicits_methods_give_implicits_answers(peer):
    theirs, ours = peer(8, 0.1, 3.0, random_state=1, use_gpu=False), cs.AlternatingLeastSquares(8, 0.1, 3.0)
    theirs.fit(PLAYS, False)
    ours.user_factors, ours.item_factors = theirs.user_factors, theirs.item_factors
    users, turned = np.flatnonzero((PLAYS > 0).sum(axis=1))[:20], PLAYS.T.tocsr()
    calls = [
        lambda m: m.recommend(userid=users, user_items=PLAYS[users], N=3),
        lambda m: m.recommend(users[0], PLAYS[users[0]], 4, False, [1, 2, 3]),
        lambda m: m.recommend(users, PLAYS[users], N=3, recalculate_user=True, items=list(range(5, 40))),
        lambda m: m.similar_items([3, 4], N=4, filter_items=[3]),
        lambda m: m.similar_items(itemid=3, N=2, items=[9, 8, 7], recalculate_item=True, item_users=turned[3]),
        lambda m: m.similar_users(users[1], 5, users=users),
        lambda m: (m.explain(users[2], PLAYS, 7)[0], *itertools.chain(*m.explain(users[2], PLAYS, itemid=7, N=2)[1])),
        lambda m: m.partial_fit_users([62, 0], PLAYS[users[3:5]]) or m.user_factors,
        lambda m: m.partial_fit_items([45], turned[1]) or m.item_factors,
    ]
    for call in calls:
        for found, expected in zip(call(ours), call(theirs), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-4)


@settings(max_examples=25)
@given(
    st.integers(1, 20),
    st.sampled_from([0.01, 1, 40]),
    st.sampled_from(["cg", "cholesky"]),
    st.sampled_from([9, 352_698]),
)
def test_the_loss_is_the_papers_and_never_rises(factors, alpha, solver, most):
    plays = oracle.random_ratings(30, 25, 0.3, factors, (1, 2, -1, most))
    m = cs.ImplicitALS(factors, 0.01, alpha, 8, solver=solver, calculate_training_loss=True).fit(plays)
    assert m.losses[-1] == pytest.approx(oracle.implicit_loss(plays, m.user_factors, m.item_factors, alpha, 0.01), 1e-7)
    assert never_rises(m.losses)


def test_huge_confidences_still_lower_the_loss(device):
    m = cs.ImplicitALS(4, alpha=1e11, iterations=5, calculate_training_loss=True).fit(PLAYS, device=device)
    assert never_rises(m.losses)
    assert m.losses[-1] < 0.8 * m.losses[0]
    with pytest.raises(ValueError, match="lower alpha"):
        cs.ImplicitALS(4, alpha=1e12).fit(PLAYS)


def test_alpha_gives_the_same_loss_on_every_device(device):
    losses = [
        cs.ImplicitALS(2, alpha=40, calculate_training_loss=True).fit(M, device=d).losses[-1] for d in ("cpu", device)
    ]
    assert losses[1] == pytest.approx(losses[0], 1e-3)


@pytest.mark.parametrize("solver", ["cg", "cholesky"])
@pytest.mark.parametrize("regularization", [0.01, 0])
def test_more_factors_than_rows_stay_finite(device, solver, regularization):
    m = cs.ImplicitALS(15, regularization, iterations=4, solver=solver).fit(scipy.sparse.eye(10), device=device)
    np.testing.assert_allclose(m.user_factors @ m.item_factors.T, np.eye(10), atol=0.1)


def test_1024_factors_work_and_1025_are_refused():
    assert cs.ImplicitALS(1024, iterations=1).fit(M).recommend(0)[0].tolist() == [2]
    with pytest.raises(ValueError, match="at most 1,024"):
        cs.ImplicitALS(1025)


def test_repeats_add_and_zero_is_no_signal():
    plain = cs.ImplicitALS(3).fit(cs.Ratings.from_arrays([1, 1, 2], ["a", "b", "c"], [3, 1, 1]))
    noisy = cs.ImplicitALS(3).fit(cs.Ratings.from_arrays([1, 2, 1, 1, 2], ["a", "a", "b", "a", "c"], [1, 0, 1, 2, 1]))
    np.testing.assert_array_equal(noisy.user_factors, plain.user_factors)
    assert sorted(noisy.recommend(2)[0]) == ["a", "b"]


def test_a_fit_starts_afresh_unless_factors_were_assigned_or_it_is_the_drop_in():
    whole, m = (cs.ImplicitALS(5, alpha=1, iterations=n).fit(PLAYS) for n in (4, 2))
    half = m.user_factors.copy()
    np.testing.assert_array_equal(m.fit(PLAYS).user_factors, half)
    m.user_factors, m.item_factors = m.user_factors, m.item_factors
    twice = cs.AlternatingLeastSquares(5, iterations=2, random_state=0).fit(PLAYS).fit(user_items=PLAYS)
    for continued in (m.fit(PLAYS), twice):
        np.testing.assert_array_equal(continued.user_factors, whole.user_factors)
    m.user_factors = np.ones((3, 5))
    with pytest.raises(ValueError, match=r"user_factors has shape \(3, 5\)"):
        m.fit(PLAYS)


def test_writing_into_the_factors_is_seen():
    m = cs.AlternatingLeastSquares(4, dtype=np.float64, random_state=0).fit(PLAYS)
    before = m.recalculate_user(0, PLAYS[0])
    m.item_factors[:] *= -1
    np.testing.assert_allclose(m.recalculate_user(0, PLAYS[0]), -before, atol=1e-6)
    m.item_factors[0] = np.nan
    with pytest.raises(ValueError, match="item_factors must be finite"):
        m.recommend(0)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_writing_into_a_kept_view_of_the_factors_is_seen(dtype):
    def answers(m):
        return m.recommend(range(60)), m.recommend_for([1, 2]), m.similar_items([1, 2]), m.explain(1, PLAYS, 2), m.YtY

    m = cs.AlternatingLeastSquares(4, dtype=dtype, random_state=0).fit(PLAYS)
    kept = m.item_factors[1:]
    for change in (np.negative, np.flipud, np.square):
        answers(m)
        kept[:] = change(kept)
        np.testing.assert_equal(answers(m), answers(pickle.loads(pickle.dumps(m))))
    kept[0] = np.nan
    del kept
    for _ in range(2):
        with pytest.raises(ValueError, match="item_factors must be finite"):
            m.recommend(0)


def test_factors_that_nobody_holds_are_not_read_again(monkeypatch):
    m = cs.ImplicitALS(4).fit(PLAYS)
    assert m.item_factors.shape == (45, 4)
    expected = m.recommend(0)
    monkeypatch.setattr("coresift.recommend.factor_table.fingerprint", None)
    np.testing.assert_equal(m.recommend(0), expected)


def test_a_frame_of_factors_goes_by_its_index():
    m = cs.ImplicitALS(1).fit(cs.Ratings.from_arrays([1, 2], ["a", "b"]))
    m.item_factors = pd.DataFrame([[2.0], [1.0]], index=["b", "a"])
    m.user_factors = {2: [20.0], 1: [10.0]}
    assert (m.item_factors.tolist(), m.user_factors.tolist()) == ([[1], [2]], [[10], [20]])


def test_a_callback_may_change_the_matrix():
    matrix = PLAYS.copy()
    m = cs.ImplicitALS(3, iterations=3).fit(matrix, callback=lambda *_: matrix.indices.fill(2**30))
    np.testing.assert_equal(m.recommend(range(60)), cs.ImplicitALS(3, iterations=3).fit(PLAYS).recommend(range(60)))


def test_weights_of_another_user_do_not_change_an_explanation():
    m = cs.ImplicitALS(4).fit(PLAYS)
    own, other = m.explain(1, PLAYS, 7), m.explain(2, PLAYS, 7)
    assert m.explain(1, PLAYS, 7, other[2])[:2] == own[:2]
    assert m.explain(1, PLAYS, 7, own[2])[2] is own[2]


def test_the_drop_in_lists_all_of_the_items_asked_for():
    m = cs.AlternatingLeastSquares(2, random_state=0).fit(M)
    ids, scores = m.recommend(0, M[0], items=[1, 2, 0])
    assert (ids.tolist(), np.isfinite(scores).tolist()) == ([2, 0, 1], [True, False, False])
    assert m.recommend([0, 1], M[:2], N=2, items=[0, 1, 2])[0].tolist() == [[2, 0], [0, 1]]
    assert m.recommend(0, M[0], items=[0, 1], filter_items=[0])[0].tolist() == [1]
    for unknown in (-1, 3):
        with pytest.raises(IndexError, match=f"items holds {unknown}"):
            m.recommend(0, M[0], items=[2, unknown])


def test_the_drop_in_takes_no_iterations(tmp_path):
    m = cs.AlternatingLeastSquares(2, iterations=0, calculate_training_loss=True, random_state=3).fit(M)
    start = np.random.default_rng(3).random((3, 2), np.float32) * np.float32(0.01)
    m.save(tmp_path / "m")
    np.testing.assert_array_equal(cs.load_model(tmp_path / "m.npz").user_factors, start)
    assert m.losses == []


def test_the_drop_in_saves_its_arguments_before_a_fit(tmp_path):
    m = cs.AlternatingLeastSquares(7, dtype=np.float64, use_cg=False, use_gpu=False, num_threads=3, random_state=4)
    m.save(tmp_path / "m")
    assert vars(cs.AlternatingLeastSquares.load(tmp_path / "m")) == vars(m)


def test_the_drop_in_warns_of_a_conversion_as_implicit_does(peer, monkeypatch):
    with pytest.warns(sys.modules["implicit.utils"].ParameterWarning, match="COO matrix"):
        cs.AlternatingLeastSquares(2).fit(M.tocoo())
    monkeypatch.delitem(sys.modules, "implicit.utils")
    with pytest.warns(scipy.sparse.SparseEfficiencyWarning, match="LIL matrix"):
        cs.AlternatingLeastSquares(2).fit(M.tolil())


def test_a_drop_in_without_a_history_cannot_leave_out_what_was_seen():
    fitted, m = cs.ImplicitALS(3).fit(M), cs.AlternatingLeastSquares()
    m.user_factors, m.item_factors = fitted.user_factors, fitted.item_factors
    for call in (lambda: m.recommend(0), lambda: cs.evaluate(m, M)):
        with pytest.raises(ValueError, match="does not know what its users have seen"):
            call()
    assert m.recommend(0, M[0])[0].tolist() == [2]


def test_an_explanation_adds_up_to_the_score():
    r = cs.Ratings.from_arrays(list("aabbbcc"), list("xyxyzzw"), [3, 1, 2, 2, 5, -1, 4])
    m = cs.ImplicitALS(2).fit(r)
    score, shares, weights = m.explain("b", r, "w")
    assert score == pytest.approx(m.recommend("b", r, recalculate_user=True)[1][0], abs=1e-6)
    assert score == pytest.approx(sum(share for _, share in shares))
    assert m.explain("b", r.to_sparse(), "w", weights, N=1)[1] == shares[:1]
    assert [item for item, _ in m.explain("c", r, "x")[1]] == ["w"]


def test_use_gpu_chooses_the_device(shim):
    m = cs.AlternatingLeastSquares(2, iterations=1, use_gpu=False)
    with cs.config(device="cuda"):
        m.fit(M)
    assert not shim.launches
    m.to_gpu().fit(M)
    assert shim.launches["warp_rows"] == 2


@pytest.mark.parametrize(
    "option",
    [
        {"factors": 0},
        {"factors": 2.5},
        {"regularization": -1},
        {"alpha": 0},
        {"iterations": 0},
        {"solver": "lu"},
        {"random_state": "x"},
    ],
)
def test_bad_options_are_named(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        cs.ImplicitALS(**option)


def test_implicits_evaluation_and_files_work_with_the_drop_in(peer, tmp_path):
    evaluation = pytest.importorskip("implicit.evaluation")
    train, test = (half.to_sparse() for half in cs.split(abs(PLAYS) + scipy.sparse.eye(60, 45)))
    options = {"factors": 4, "dtype": np.float64, "iterations": 3, "random_state": 2, "use_gpu": 0}
    theirs, ours = peer(**options), cs.AlternatingLeastSquares(**options).fit(train, show_progress=0)
    theirs.fit(train, False)
    theirs.save(tmp_path / "theirs")
    test = test.multiply(train.getnnz(1)[:, None] > 0).tocsr()
    test.eliminate_zeros()
    for m in (ours, cs.AlternatingLeastSquares.load(tmp_path / "theirs")):
        scores = [evaluation.ranking_metrics_at_k(each, train, test, 3, False) for each in (m, theirs)]
        assert scores[0] == pytest.approx(scores[1])
        for name in ("user_norms", "item_norms", "XtX", "YtY"):
            np.testing.assert_allclose(getattr(m, name), getattr(theirs, name), rtol=1e-3, atol=1e-6)


def test_a_model_of_assigned_factors_serves():
    fitted, m = cs.ImplicitALS(3, alpha=1).fit(M), cs.ImplicitALS()
    m.item_factors = fitted.item_factors
    np.testing.assert_equal(m.recommend(0, M[0], recalculate_user=True), fitted.recommend_for([0, 1]))
    m.user_factors = fitted.user_factors
    assert m.recommend(2, N=1)[0].tolist() == [1]
    fitted.user_factors[2] = fitted.user_factors[0]
    assert sorted(fitted.recommend(2, N=2)[0]) == [0, 1]
    assert fitted.knows(2)
