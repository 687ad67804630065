"""`SVDpp` and `CLiMF` learn what their papers say, and to the same bits however a fit is shared out."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from coresift.dispatch.verbs import Executor
from coresift.recommend import sgd_rounds
from tests import factors as oracle
from tests.api.recommend.test_training import assert_same_bits

STARS = oracle.random_ratings(60, 50, 0.2)


@pytest.fixture(params=[cs.SVDpp, cs.CLiMF])
def kind(request):
    return request.param


def two_camps(own=0.27, other=0.03):
    """Users choose items of their own camp and the other with these chances. They give about 5 stars and 1."""
    rng = np.random.default_rng(0)
    is_own = np.arange(400)[:, None] % 2 == np.arange(60) % 2
    is_rated = rng.random(is_own.shape) < np.where(is_own, own, other)
    stars = np.where(is_own, 5.0, 1.0)
    return scipy.sparse.csr_matrix(is_rated * rng.normal(stars, 2)), stars


def predictions(model):
    users, items = np.meshgrid(model.user_ids, model.item_ids, indexing="ij")
    return model.predict(users.ravel(), items.ravel()).reshape(users.shape)


def test_plain_sgd_reaches_the_minimum_that_als_does():
    ratings, _ = two_camps(0.3, 0.3)
    options = {"factors": 1, "regularization": 0.02, "prior_count": 10}
    by_sgd = cs.SVDpp(**options, iterations=200, implicit_factors=False).fit(ratings)
    by_als = cs.ExplicitALS(**options, iterations=50).fit(ratings)
    assert np.abs(predictions(by_sgd) - predictions(by_als)).mean() < 0.03
    users, items = ratings.nonzero()
    assert by_sgd.losses[-1] == pytest.approx(
        np.mean((by_sgd.predict(users, items) - ratings.data) ** 2) / ratings.data.var(), 0.05
    )


def test_implicit_factors_learn_from_what_users_chose_to_rate():
    ratings, stars = two_camps()
    with_them, without = (cs.SVDpp(4, implicit_factors=flag).fit(ratings) for flag in (True, False))
    assert np.abs(predictions(with_them) - stars).mean() < 0.7 * np.abs(predictions(without) - stars).mean()


def test_a_new_user_of_svdpp_is_the_ridge_solution_about_the_implicit_part(tmp_path):
    model = cs.SVDpp(3, 0.01, prior_count=5).fit(STARS)
    model.save(tmp_path / "m.npz")
    items, stars = np.array([3, 8, 21, 40]), np.array([5, 1, 4, 2.0])
    with np.load(tmp_path / "m.npz") as file:
        z, q = file["implicit_factors"][items].sum(axis=0) / 2, file["item_factors"].astype(float)
    assert np.abs(z).max() > 0.01
    deviation = STARS.data.std()
    rest = (stars - STARS.data.mean()) / deviation - q[items] @ z
    own = np.linalg.solve(*oracle.explicit_equations(q[items, :3], q[items, 4], rest, 0.01 * (4 + 5), 2))
    found, scores = model.recommend_for(items, stars)
    expected = STARS.data.mean() + deviation * q[found] @ (z + np.append(own, 1))
    np.testing.assert_allclose(scores, np.clip(expected, 1, 5), 1e-4)


def test_climf_lists_the_items_of_a_users_camp_also_for_a_new_user():
    model = cs.CLiMF(4).fit(abs(two_camps()[0]))
    items, _ = model.recommend(model.user_ids, N=5)
    assert np.mean(items % 2 == model.user_ids[:, None] % 2) > 0.95
    assert model.losses[-1] < 0.9 * model.losses[0]
    assert (model.recommend_for([1, 3, 5])[0] % 2 == 1).all()
    assert (model.recommend_for([2, 4, 1], [1, 1, -1])[0] % 2 == 0).all()


def test_a_refitted_row_depends_on_its_own_ratings_alone(kind):
    together, alone = (kind(3, 0.02, iterations=3).fit(STARS) for _ in range(2))
    together.partial_fit_users([70, 71], STARS[[4, 9]])
    alone.partial_fit_users([70], STARS[[9]])
    assert alone.user_factors[70].any()
    np.testing.assert_array_equal(together.user_factors[71], alone.user_factors[70])
    together.partial_fit_items([50], scipy.sparse.csr_matrix(([5.0, 4.0], ([0, 0], [2, 71]))))
    assert together.item_factors[50].any()
    assert np.isfinite(together.recommend_for([50, 1], [5, 3])[1]).all()


def test_an_update_goes_on_from_the_fit(kind):
    ratings = abs(two_camps()[0])
    updated = kind(4).fit(ratings[:390, :58])
    new = ratings.tocoo(copy=True)
    new.data[(new.row < 390) & (new.col < 58)] = 0
    new.eliminate_zeros()
    n_iterations = len(updated.update(new).losses)
    whole, as_short = kind(4).fit(ratings), kind(4, iterations=n_iterations).fit(ratings)
    assert n_iterations == whole.iterations // 5
    assert updated.losses[0] < (as_short.losses[0] + whole.losses[-1]) / 2
    assert updated.losses[-1] < 1.05 * whole.losses[-1]
    assert np.abs(updated.user_factors[390:]).mean() > np.abs(updated.user_factors).mean() / 2
    assert updated.set_params(factors=5).update(new).item_factors.shape == (60, 5)


def test_ranks_shards_and_streaming_change_no_bit_and_devices_agree(kind, device, tmp_path, monkeypatch):
    model = kind(5, 0.05, iterations=2)
    on_cpu, whole = (model.clone().fit(STARS, device=own) for own in ("cpu", device))
    np.testing.assert_allclose(whole.item_factors, on_cpu.item_factors, atol=2e-3)
    assert whole.losses == pytest.approx(on_cpu.losses, 1e-3)
    shards = cs.shard(cs.Ratings.from_sparse(STARS), tmp_path / "shards", shards=3)
    assert_same_bits(model.fit(shards, device=device), whole)
    monkeypatch.setattr(sgd_rounds, "HELD_BYTES", 2**60)
    monkeypatch.setattr(sgd_rounds, "MAX_RUN_EDGES", 40)
    monkeypatch.setattr(Executor, "count_workers", lambda *_, **__: 3)
    assert_same_bits(model.fit(shards, device=device), whole)


def test_threads_change_no_bit(kind):
    stars = oracle.random_ratings(9000, 200, 0.3)
    with cs.config(threads=1):
        alone = kind(5, iterations=2).fit(stars)
    with cs.config(threads=5):
        assert_same_bits(kind(5, iterations=2).fit(stars), alone)
    assert not np.array_equal(kind(5, iterations=2, random_state=1).fit(stars).item_factors, alone.item_factors)


def test_a_diverging_fit_is_refused_and_changes_nothing(kind, device):
    model = kind(3, 0.0, iterations=3).fit(STARS, device="cpu")
    before = model.item_factors.copy()
    with pytest.raises(ValueError, match=r"diverged in iteration \d; lower learning_rate, which is 1e\+06"):
        model.set_params(learning_rate=1e6).fit(STARS, device=device)
    np.testing.assert_array_equal(model.item_factors, before)


@settings(max_examples=25)
@given(
    st.sampled_from([cs.SVDpp, cs.CLiMF]),
    st.lists(
        st.tuples(st.integers(0, 5), st.integers(0, 40), st.floats(-1e9, 1e9).filter(lambda v: abs(v) > 1e-9)),
        min_size=1,
        max_size=60,
        unique_by=lambda row: row[:2],
    ),
    st.sampled_from([1e-9, 0.2, 30, 1e12]),
    st.sampled_from([0, 0.1, 1e12]),
)
def test_any_fit_gives_finite_scores_or_says_that_it_diverged(kind, rows, rate, penalty):
    model = kind(2, penalty, iterations=3, learning_rate=rate)
    try:
        model.fit(cs.Ratings.from_arrays(*map(list, zip(*rows, strict=True))))
    except ValueError as error:
        refusal = str(error)
    else:
        assert np.isfinite(predictions(model)).all()
        return
    assert "diverged" in refusal
    assert rate > 1


@pytest.mark.parametrize(
    ("kind", "option", "value"),
    [
        (cs.SVDpp, "learning_rate", 0),
        (cs.SVDpp, "implicit_factors", "no"),
        (cs.SVDpp, "bias_regularization", np.nan),
        (cs.CLiMF, "prior_count", -1),
        (cs.CLiMF, "negatives", 17),
        (cs.CLiMF, "negatives", 0.5),
    ],
)
def test_a_bad_option_is_named(kind, option, value):
    with pytest.raises((ValueError, TypeError), match=option):
        kind(**{option: value})
