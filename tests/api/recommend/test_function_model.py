"""`evaluate` with a user's own scoring function."""

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics

import coresift as cs
from tests import factors as oracle

MATRIX = oracle.random_ratings(60, 25, 0.3).tocoo()
TRAIN, TEST = cs.split(cs.Ratings.from_arrays([f"u{user:02}" for user in MATRIX.row], MATRIX.col * 10, MATRIX.data))
SCORES = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 25)), TRAIN.user_ids, TRAIN.item_ids)


def own(users):
    return SCORES.loc[users].to_numpy()


def test_ndcg_is_that_of_scikit_learn():
    held = TEST.to_sparse().toarray() > 0
    unseen = np.where(TRAIN.to_sparse().toarray() > 0, -99, SCORES)
    expected = sklearn.metrics.ndcg_score(held[held.any(axis=1)], unseen[held.any(axis=1)], k=5)
    assert cs.evaluate(own, TEST, 5, train=TRAIN)["ndcg"] == pytest.approx(expected)


def test_a_function_of_a_models_factors_scores_as_that_model():
    model = cs.ImplicitALS(3, iterations=3).fit(TRAIN)
    factors = pd.DataFrame(model.user_factors, model.user_ids)
    by_function = cs.evaluate(lambda users: factors.loc[users].to_numpy() @ model.item_factors.T, TEST, train=TRAIN)
    assert by_function == cs.evaluate(model, TEST)
    assert cs.evaluate(own, TEST, train=TRAIN, baseline=True) == cs.evaluate(model, TEST, baseline=True)


def test_a_frame_goes_by_its_labels():
    assert cs.evaluate(lambda _: SCORES.iloc[::-1, ::-1], TEST, train=TRAIN) == cs.evaluate(own, TEST, train=TRAIN)


def test_batches_fit_the_memory_limit():
    sizes = []
    with cs.config(memory_limit=40_000):
        limited = cs.evaluate(lambda users: sizes.append(len(users)) or own(users), TEST, train=TRAIN)
    assert max(sizes) < 30
    assert limited == cs.evaluate(own, TEST, train=TRAIN)


@pytest.mark.parametrize(
    ("function", "train", "error", "message"),
    [
        (own, None, TypeError, "needs train="),
        (cs.PopularItems().fit(TRAIN), TRAIN, TypeError, "a model knows"),
        (cs.ImplicitALS, TRAIN, TypeError, "must be a model"),
        (lambda users: own(users).T, TRAIN, ValueError, "must have the shape"),
        (lambda users: own(users) * np.nan, TRAIN, ValueError, "holds NaN"),
        (lambda users: SCORES.iloc[:3], TRAIN, ValueError, "user"),
    ],
)
def test_misuse_is_named(function, train, error, message):
    with pytest.raises(error, match=message):
        cs.evaluate(function, TEST, train=train)
