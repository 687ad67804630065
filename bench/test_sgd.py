"""SVD++ against Surprise's, and CLiMF against the popular items, with their defaults.

Like Surprise's, our SVD++ fits the ratings alone here.
"""

import time

import numpy as np
import pandas as pd
import pytest
import surprise

import coresift as cs
from bench import ratings
from bench.machine import median_seconds
from bench.size import sized


def halves(data, folder):
    if not folder:
        pytest.skip("needs --data")
    return cs.split(ratings.load(data, folder))


def surprise_svdpp(train, test):
    """Return the RMSE and the seconds. It has one thread, and its cost grows with the square of a history."""
    users, items, values, _ = train.to_arrays()
    frame, scale = pd.DataFrame({"u": users, "i": items, "v": values.astype(float)}), (values.min(), values.max())
    trainset = surprise.Dataset.load_from_df(frame, surprise.Reader(rating_scale=scale)).build_full_trainset()
    start = time.perf_counter()
    model = surprise.SVDpp(random_state=0, cache_ratings=True).fit(trainset)
    seconds = time.perf_counter() - start
    users, items, values, _ = test.to_arrays()
    errors = [model.predict(*pair).est for pair in zip(users, items, strict=True)] - values
    return float(np.sqrt(np.mean(errors**2))), seconds


@pytest.mark.parametrize("data", sized(["ml-latest-small", "movietweetings"], ["movietweetings"]))
def test_svdpp(figure, folder, data):
    train, test = halves(data, folder)
    their_error, their_seconds = surprise_svdpp(train, test)
    seconds, model = median_seconds(lambda: cs.SVDpp(ranking="rating").fit(train), 9)
    error = cs.evaluate(model, test)["rmse"]
    assert error < their_error
    figure(work := f"SVD++, {data}", "RMSE", error)
    figure(work, "Surprise's RMSE", their_error)
    figure(work, "time", seconds, "s")
    figure(work, "against Surprise", their_seconds / seconds, "×")


@pytest.mark.parametrize("data", ratings.FILES)
def test_climf(figure, folder, data):
    train, test = halves(data, folder)
    seconds, model = median_seconds(lambda: cs.CLiMF().fit(train), sized(5, 1))
    figure(work := f"CLiMF, {data}", "NDCG@10", cs.evaluate(model, test)["ndcg"])
    figure(work, "NDCG@10 of the popular items", cs.evaluate(cs.PopularItems().fit(train), test)["ndcg"])
    figure(work, "NDCG@10 with the paper's loss", cs.evaluate(cs.CLiMF(negatives=0).fit(train), test)["ndcg"])
    figure(work, "time", seconds, "s")
