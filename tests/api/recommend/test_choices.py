"""The lists of a model of stars take account of what people choose to rate."""

import numpy as np
import pytest

import coresift as cs
from coresift.recommend.choices import RATING_WEIGHT


def two_crowds(shift=0.0):
    """Each crowd rates most of its own 20 items. The stars follow an item's quality, which is higher in the second."""
    rng = np.random.default_rng(0)
    is_own = (np.arange(120)[:, None] % 2) == (np.arange(40) >= 20)
    users, items = np.nonzero(rng.random(is_own.shape) < np.where(is_own, 0.6, 0.02))
    stars = np.round(1 + items / 10 + rng.normal(0, 0.3, len(items)))
    return cs.Ratings.from_arrays(users, items, stars + shift)


STARS = two_crowds()


@pytest.fixture
def model():
    return cs.ExplicitALS(3, iterations=3).fit(STARS)


@pytest.mark.parametrize("kind", [cs.ExplicitALS, cs.SVDpp, cs.BayesianMF, cs.FactorizationMachine])
def test_a_user_gets_what_their_crowd_chooses_unless_ranked_by_rating(kind):
    first_crowd = np.arange(0, 120, 2)
    by_choice, by_rating = kind(3, iterations=4).fit(STARS), kind(3, iterations=4, ranking="rating").fit(STARS)
    assert (by_choice.recommend(first_crowd, N=3)[0] < 20).mean() > 0.9
    assert (by_rating.recommend(first_crowd, N=3)[0] < 20).mean() < 0.1
    np.testing.assert_array_equal(by_choice.predict(0, np.arange(40)), by_rating.predict(0, np.arange(40)))


def test_lists_follow_the_blend_and_report_predictions(model):
    x, y = (model._table(axis).choices.factors.astype(np.float64) for axis in (0, 1))
    choice = x @ y.T / np.linalg.norm(x, axis=1)[:, None] / np.linalg.norm(y, axis=1).max()
    stars = model.user_factors @ model.item_factors.T + model.item_biases
    blend = choice + RATING_WEIGHT * stars / STARS.values.std()
    items, scores = model.recommend(model.user_ids, N=40, filter_already_liked_items=False)
    assert (np.diff(np.take_along_axis(blend, items, axis=1)) < 1e-5).all()
    np.testing.assert_allclose(scores.ravel(), model.predict(model.user_ids.repeat(40), items.ravel()), 1e-5)


def test_one_user_gets_the_row_of_a_batch(model):
    items, scores = model.recommend([4, 5], N=5)
    for _ in range(3):  # the quick way is prepared by the second call
        np.testing.assert_array_equal(model.recommend(5, N=5), (items[1], scores[1]))


def test_a_rating_of_zero_or_less_is_a_choice_too(model):
    shifted = model.clone().fit(two_crowds(-3))
    np.testing.assert_array_equal(shifted.recommend(model.user_ids)[0], model.recommend(model.user_ids)[0])


def test_new_users_and_items_are_placed_by_their_choices(model):
    rated, stars = [1, 5, 8, 13, 17], [1, 2, 2, 2, 3]
    items, scores = model.recommend_for(rated, stars, N=5)
    assert (items < 20).all()
    model.partial_fit_users([500], cs.Ratings.from_arrays([500] * 5, rated, stars))
    np.testing.assert_allclose(model.recommend(500, N=5), (items, scores), 1e-6)
    model.partial_fit_items([99], cs.Ratings.from_arrays(np.arange(2, 120, 2), [99] * 59, [3] * 59))
    assert 99 in model.recommend(0, N=3)[0]
    assert 99 not in model.recommend(1, N=3)[0]


def test_yes_and_no_are_ranked_by_probability():
    users, items, stars = STARS.to_arrays()[:3]
    model = cs.FactorizationMachine(2, 4, binary=True).fit(cs.Ratings.from_arrays(users, items, stars > 3))
    assert (np.diff(model.recommend(0, N=20)[1]) <= 0).all()


def test_another_ranking_is_refused():
    with pytest.raises(ValueError, match="ranking"):
        cs.ExplicitALS(ranking="popular")
