"""Each model of stars with its defaults: how well it predicts ratings, how good its lists are, and what that costs."""

import functools

import pytest

import coresift as cs
from bench import ratings
from bench.machine import median_seconds
from bench.size import sized

MODELS = {
    "ExplicitALS": cs.ExplicitALS(),
    "ExplicitALS, sparsity 0.5": cs.ExplicitALS(sparsity=0.5),
    "SVDpp": cs.SVDpp(),
    "BayesianMF": cs.BayesianMF(),
    "FactorizationMachine": cs.FactorizationMachine(),
}


@pytest.mark.parametrize("data", sized(["ml-latest-small", "movietweetings"], ["ml-latest-small"]))
def test_models_of_stars(figure, folder, data):
    if not folder:
        pytest.skip("needs --data")
    train, test = cs.split(ratings.load(data, folder))
    baseline = cs.evaluate(cs.ExplicitALS().fit(train), test, baseline=True)
    figure(work := f"stars, {data}, the mean and the popular items", "RMSE", baseline["rmse"])
    figure(work, "NDCG@10", baseline["ndcg"])
    for name, model in MODELS.items():
        work = f"stars, {data}, {name}"
        for ranking in ("rating", "choice"):
            seconds, fitted = median_seconds(functools.partial(model.clone(ranking=ranking).fit, train), sized(3, 0))
            scores = cs.evaluate(fitted, test)
            figure(work, f"NDCG@10, by {ranking}", scores["ndcg"])
            figure(work, f"time, by {ranking}", seconds, "s")
        assert scores["rmse"] < baseline["rmse"]
        figure(work, "RMSE", scores["rmse"])
