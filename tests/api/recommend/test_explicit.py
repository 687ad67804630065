import itertools

import numpy as np
import pytest

import coresift as cs
from tests import factors as oracle

STARS = oracle.random_ratings(50, 40, 0.3)


def planted(seed=0):
    rng = np.random.default_rng(seed)
    truth = (
        3
        + rng.normal(0, 0.4, (300, 1))
        + rng.normal(0, 0.4, 200)
        + rng.normal(size=(300, 3)) @ rng.normal(0, 0.4, (3, 200))
    )
    users, items = np.nonzero(rng.random(truth.shape) < 0.3)
    return users, items, truth[users, items] + rng.normal(0, 0.3, len(users))


def test_each_half_step_solves_the_papers_equations(device):
    m = cs.ExplicitALS(4, iterations=2, prior_count=10, calculate_training_loss=True).fit(STARS, device=device)
    spread, turned = STARS.data.std(dtype=float), STARS.T.tocsr()
    x, y = m.user_factors / spread**0.5, m.item_factors / spread**0.5
    assert m.global_mean == pytest.approx(STARS.data.mean(dtype=float))
    loss = 2 * ((m.user_biases**2).sum() + (m.item_biases**2).sum()) / spread**2
    loss += 0.05 * (STARS.getnnz(1) + 10) @ (x**2).sum(axis=1) + 0.05 * (STARS.getnnz(0) + 10) @ (y**2).sum(axis=1)
    for item, row in enumerate(turned):
        ratings, biases = (row.data - m.global_mean) / spread, m.user_biases[row.indices] / spread
        a, b = oracle.explicit_equations(x[row.indices], biases, ratings, 0.05 * (row.nnz + 10), 2)
        np.testing.assert_allclose([*y[item], m.item_biases[item] / spread], np.linalg.solve(a, b), atol=1e-5)
        loss += ((ratings - biases - m.item_biases[item] / spread - x[row.indices] @ y[item]) ** 2).sum()
    assert m.losses[-1] == pytest.approx(loss / STARS.nnz, 1e-5)


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_defaults_recover_planted_tastes(solver):
    train, test = cs.split(cs.Ratings.from_arrays(*planted()))
    m = cs.ExplicitALS(solver=solver, calculate_training_loss=True).fit(train)
    assert cs.evaluate(m, test)["rmse"] < 0.42 < 0.85 < cs.evaluate(m, test, baseline=True)["rmse"]
    assert all(after <= before * (1 + 1e-7) for before, after in itertools.pairwise(m.losses))


@pytest.mark.parametrize(("unit", "origin"), [(20, 0), (1e-9, 0), (1e20, 0), (1, -1000)])
def test_any_scale_gives_the_same_model(unit, origin):
    users, items, values = planted()
    a, b = (
        cs.ExplicitALS(iterations=3).fit(cs.Ratings.from_arrays(users, items, v))
        for v in (values, values * unit + origin)
    )
    np.testing.assert_allclose((b.predict(users, items) - origin) / unit, a.predict(users, items), atol=2e-3)


def test_predictions_are_clipped_and_unknown_ids_add_nothing():
    users, items, values = planted()
    m = cs.ExplicitALS(regularization=0.001, ranking="rating")
    m.fit(cs.Ratings.from_arrays(users, items, np.clip(values, 2.5, 3.5)))
    raw = m.global_mean + m.user_biases[7] + m.item_biases + m.item_factors @ m.user_factors[7]
    assert m.rating_range == (2.5, 3.5)
    assert raw.max() > 3.5
    np.testing.assert_allclose(m.predict(7, range(200)), np.clip(raw, 2.5, 3.5), atol=1e-5)
    np.testing.assert_allclose(
        m.predict([-1, 7, -1], [5, 999, 999]) - m.global_mean, [m.item_biases[5], m.user_biases[7], 0], atol=1e-6
    )
    ids, scores = m.recommend([7, -1], filter_already_liked_items=False)
    np.testing.assert_array_equal(ids[0], np.argsort(-raw)[:10])
    np.testing.assert_allclose(scores, [m.predict(7, ids[0]), m.predict(-1, ids[1])], atol=1e-6)
    with pytest.raises(ValueError, match="users has 2 ids, but items has 3"):
        m.predict([1, 2], [1, 2, 3])


def test_zero_is_a_rating_and_the_latest_holds():
    m = cs.ExplicitALS().fit(cs.Ratings.from_arrays([1, 1, 1, 2], list("aabc"), [0, 9, 4, 2], [5, 1, 1, 1]))
    assert (m.global_mean, m.rating_range) == (2, (0, 4))
    assert m.recommend(1)[0].tolist() == ["c"]


def test_equal_ratings_and_users_without_any_stay_finite():
    matrix = (STARS > 0) * 4.0
    matrix.resize(52, 43)
    m = cs.ExplicitALS().fit(matrix)
    assert set(m.predict(range(52), 42)) == {4}
    assert not m.user_factors[-1].any()
    assert np.isfinite(m.item_factors).all()


def test_a_new_user_is_solved_like_a_known_one(device):
    m = cs.ExplicitALS(3, prior_count=1).fit(STARS)
    with cs.config(device=device):
        ids, scores = m.recommend_for([*STARS[4].indices[::-1], 999], [*STARS[4].data[::-1], 1])
        m.partial_fit_users([55], STARS[4])
    np.testing.assert_array_equal(m.recommend(55)[0], ids)
    np.testing.assert_allclose(m.predict(55, ids), scores, atol=1e-6)
    assert m.predict(52, 3) == pytest.approx(m.global_mean + m.item_biases[3])
    with pytest.raises(TypeError, match="values must hold a rating"):
        m.recommend_for([1])


def test_sparsity_holds_a_share_of_every_rows_factors_at_zero(device):
    with cs.config(device=device):
        m = cs.ExplicitALS(8, iterations=2, prior_count=1, sparsity=0.75).fit(STARS)
        np.testing.assert_array_equal(m.clone().fit(STARS, parts=2).item_factors, m.item_factors)
        m.partial_fit_users([50], STARS[4])
    assert set(np.count_nonzero(np.vstack([m.user_factors, m.item_factors]), axis=1)) == {2}
    spread, row = STARS.data.std(dtype=float), STARS[4]
    y, biases = m.item_factors[row.indices] / spread**0.5, m.item_biases[row.indices] / spread
    a, b = oracle.explicit_equations(y, biases, (row.data - m.global_mean) / spread, 0.05 * (row.nnz + 1), 2)
    np.testing.assert_allclose(m.user_factors[50] / spread**0.5, oracle.hard_thresholded(a, b, 6)[:-1], atol=1e-5)


def test_sparse_factors_recover_planted_tastes():
    train, test = cs.split(cs.Ratings.from_arrays(*planted()))
    assert cs.evaluate(cs.ExplicitALS(sparsity=0.8).fit(train), test)["rmse"] < 0.45


def test_sparsity_is_a_share_that_leaves_a_factor():
    assert np.count_nonzero(cs.ExplicitALS(3, iterations=1, sparsity=0.99).fit(STARS).user_factors[4]) == 1
    for refused in [{"sparsity": 1}, {"sparsity": -0.1}, {"sparsity": 0.5, "solver": "cg"}]:
        with pytest.raises(ValueError, match="sparsity"):
            cs.ExplicitALS(**refused)
