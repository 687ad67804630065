"""`update` against a fit on all ratings. `test_every_model` has what holds for each model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from tests import factors as oracle

PLAYS = oracle.random_ratings(30, 25, 0.3)
EVENTS = st.lists(st.tuples(st.integers(0, 6), st.sampled_from("abcde"), st.integers(1, 5)), min_size=1, max_size=25)


def frame(events):
    return pd.DataFrame(events, columns=["user", "item", "rating"])


def tastes(seed=0):
    """Each user picks most items from one of five groups, and rates those higher."""
    rng = np.random.default_rng(seed)
    fits = np.arange(300)[:, None] % 5 == np.arange(100) % 5
    users, items = np.nonzero(rng.random(fits.shape) < np.where(fits, 0.5, 0.05))
    return cs.Ratings.from_arrays(users, items, rng.normal(2 + 2 * fits[users, items], 0.3).clip(1))


def held(model):
    rows = model._history.of_users(np.arange(len(model.user_ids)), values=True)
    return sorted(zip(model.user_ids.repeat(rows.counts), model.item_ids[rows.columns], rows.values, strict=True))


@settings(max_examples=20)
@given(st.lists(EVENTS, min_size=2, max_size=3), st.booleans())
def test_counts_add_and_stars_are_replaced(days, are_counts):
    model = (cs.PopularItems() if are_counts else cs.ExplicitALS(2, iterations=1)).fit(frame(days[0]))
    for day in days[1:]:
        model.update(frame(day))
    pairs = frame([event for day in days for event in day]).groupby(["user", "item"])["rating"]
    assert held(model) == [(*pair, value) for pair, value in (pairs.sum() if are_counts else pairs.last()).items()]


def test_a_closed_form_is_that_of_a_fit():
    old, new = cs.split(PLAYS)
    np.testing.assert_equal(
        cs.EASE().fit(old).update(new).recommend(range(30)), cs.EASE().fit(PLAYS).recommend(range(30))
    )


def test_a_warm_start_reaches_the_loss_of_a_fit_in_a_fifth_of_the_iterations(kind):
    everything = tastes()
    users, items, values, _ = everything.to_arrays()
    is_new = (users >= 290) | (items >= 97) | (np.arange(len(users)) % 20 == 0)
    old, new = (cs.Ratings.from_arrays(users[some], items[some], values[some]) for some in (~is_new, is_new))
    whole, updated = (kind(8, calculate_training_loss=True).fit(r) for r in (everything, old))
    assert len(updated.update(new).losses) == 3
    assert updated.losses[-1] < 1.002 * whole.losses[-1] < whole.losses[2]
    assert (updated.recommend(range(290, 300), N=3)[0] % 5 == np.arange(10)[:, None] % 5).mean() > 0.8


def test_new_users_who_rate_only_new_items_get_factors():
    model = cs.ImplicitALS(8, 0.1).fit(PLAYS)
    model.update(cs.Ratings.from_arrays([30, 30, 31, 31, 32], [25, 26, 25, 26, 25], [9] * 5))
    assert model.recommend(32, N=1)[0] == [26]


def test_with_another_number_of_factors_it_is_a_fit(kind):
    old, new = cs.split(PLAYS)
    updated = kind(2).fit(old).set_params(factors=3).update(new)
    np.testing.assert_array_equal(updated.item_factors, kind(3).fit(PLAYS).item_factors)


def test_a_model_of_a_matrix_takes_a_larger_one_and_goes_on_from_assigned_factors():
    model = cs.ImplicitALS(3).fit(PLAYS)
    model.item_factors = model.item_factors
    model.update(scipy.sparse.coo_matrix(([2, 1], ([0, 33], [27, 1]))))
    assert model.user_ids.tolist() == list(range(34))
    assert model.item_ids.tolist() == list(range(28))
    assert model.knows([32, 33]).tolist() == [False, True]


def test_a_matrix_follows_the_models_ids():
    model = cs.PopularItems().fit(frame([(7, "a", 1), (9, "b", 1)]))
    assert held(model.update(scipy.sparse.csr_matrix([[0, 2], [0, 0]]))) == [(7, "a", 1), (7, "b", 2), (9, "b", 1)]
    with pytest.raises(ValueError, match="one row for each of the model's 2 user_ids"):
        model.update(scipy.sparse.csr_matrix((3, 2)))


def test_shards_and_partial_fits_are_remembered(tmp_path):
    old, new = cs.split(PLAYS)
    one = scipy.sparse.csr_matrix(([7], ([0], [3])), (1, 25))
    model = cs.ImplicitALS(3).fit(cs.shard(old, tmp_path / "old", shards=2))
    model.partial_fit_users([30], one)
    model.update(cs.shard(new, tmp_path / "new"))
    assert held(model) == held(cs.PopularItems().fit(scipy.sparse.vstack([PLAYS, one])))


def test_a_day_without_events_changes_nothing():
    model = cs.ImplicitALS(3).fit(PLAYS)
    before = model.item_factors.copy()
    np.testing.assert_array_equal(model.update(cs.Ratings.from_arrays([], [])).item_factors, before)


def test_what_would_forget_or_confuse_ratings_is_refused():
    numbered, assigned = cs.PopularItems().fit(PLAYS), cs.ImplicitALS()
    assigned.user_factors, assigned.item_factors = np.ones((30, 2)), np.ones((25, 2))
    older = cs.load_model(Path(__file__).parents[2] / "released/0.4.0/ImplicitALS.npz")
    for message, model, new in [
        ("not fitted", cs.PopularItems(), PLAYS),
        ("only factors", assigned, PLAYS),
        ("older file", older, cs.Ratings.from_arrays(older.user_ids[:1], older.item_ids[:1])),
        ("transposed", numbered, PLAYS.T),
        ("'7', but that user is known as 7", numbered, cs.Ratings.from_arrays(["7"], [1])),
        ("new_ratings must be", numbered, [1, 2]),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            model.update(new)
    with cs.config(memory_limit=10**6), pytest.raises(cs.MemoryLimitError, match="holding 1,000,000,001 users"):
        numbered.update(cs.Ratings.from_arrays([10**9], [1]))
