"""How good the lists are with no options: `ImplicitALS`, the other models, `tune` and ``coresift train``; and `update`.

What they are held against is chosen on the test set itself, which favours it. The defaults were chosen on validation
splits, and `tune` sees only the training ratings.
"""

import copy
import functools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import coresift as cs
from bench import ratings
from bench.machine import median_seconds
from bench.size import sized

FILES = ratings.FILES | {"restaurants": "restaurants/rating_final.csv", "gowalla": "gowalla/train.txt.gz"}
SEEDS = {"restaurants": 20, "gowalla": 1}  # splits whose scores are averaged: fewer, the more ratings each holds out
USUAL_SEEDS = 2
MAX_SCORED_USERS = 6000  # of Gowalla's 30,000, for the time that scoring takes
# Of the search, as factors on the confidence and the penalty. The best penalty grows with the confidence.
STEPS = [(1, 1.3), (2, 1.7)]
TUNE_SEEDS = 5
# For the paper's EASE, the best of 100, 200 and 500; for ALS, six settings around the best. Both on the first test set.
EASE_PENALTIES = {"lastfm": 100, "ml-latest-small": 200, "movietweetings": 500}
ALS_SETTINGS = {
    "lastfm": ("log", {5: (0.003, 0.0039), 10: (0.0056, 0.0073), 20: (0.01, 0.013)}),
    "ml-latest-small": ("binary", {5: (0.0085, 0.011), 10: (0.014, 0.018), 20: (0.02, 0.026)}),
    "movietweetings": ("binary", {10: (0.0058, 0.0075), 20: (0.011, 0.014), 40: (0.019, 0.025)}),
}
UNTUNED = {
    "the popular items": cs.PopularItems(),
    "ImplicitALS(alpha=1)": cs.ImplicitALS(alpha=1),
    "ImplicitALS()": cs.ImplicitALS(),
    "EASE()": cs.EASE(),
    "ItemSimilarity()": cs.ItemSimilarity(),
    "CLiMF()": cs.CLiMF(),
}
NEW_SHARE = 0.05
UPDATE_MARGIN = 0.02  # by which an update may score worse than a fit


def load(data, folder):
    if data not in FILES:
        return ratings.load(data, folder)
    return cs.read_ratings(folder / "ratings" / FILES[data]) if folder else pytest.skip("needs --data")


def of_first_users(r):
    users, items, values, _ = r.to_arrays()
    some = np.isin(users, r.user_ids[:MAX_SCORED_USERS])
    return cs.Ratings.from_arrays(users[some], items[some], values[some])


def steps_from(options, has_values):
    """Yield the settings that are one step away, at the same number of factors."""
    for step in STEPS:
        for power in (1, -1):
            pairs = zip(("confidence", "penalty"), step, strict=True)
            yield options | {name: float(f"{options[name] * factor**power:.2g}") for name, factor in pairs}
    if has_values:
        yield from (options | {"weighting": weighting} for weighting in ("linear", "log", "binary", "bm25"))


@pytest.mark.parametrize("data", sized([*FILES], ["restaurants", "generated-100k"]))
def test_defaults(figure, folder, data):
    everything = load(data, folder)
    splits = [cs.split(everything, random_state=seed) for seed in range(sized(SEEDS.get(data, USUAL_SEEDS), 1))]
    if data == "gowalla":
        splits = [(train, of_first_users(test)) for train, test in splits]

    def ndcg(model):
        return np.mean([cs.evaluate(model.fit(train), test)["ndcg"] for train, test in splits])

    model = cs.ImplicitALS()
    default, popular = ndcg(model), ndcg(cs.PopularItems())
    best, found = None, model.chosen
    scores = {str(found): default}
    while found != best:  # a hill climb
        best = found
        for options in (tried := list(steps_from(best, data != "gowalla"))):
            if str(options) not in scores:
                scores[str(options)] = ndcg(cs.ImplicitALS(**options))
        found = max([best, *tried], key=lambda options: scores[str(options)])
    if data != "gowalla":  # its fits are long, and it has 512 factors already
        wider = best | {"factors": 2 * best["factors"]}
        scores[str(wider)] = ndcg(cs.ImplicitALS(**wider))
        best = max(best, wider, key=lambda options: scores[str(options)])
    print(data, model.chosen, default, popular, best, scores[str(best)], len(scores))

    work = f"NDCG@10, {data}"
    figure(work, "ImplicitALS()", default)
    figure(work, "the popular items", popular)
    figure(work, "the best tuned ALS", scores[str(best)])
    figure(work, "against the popular items", default / popular, "%")
    figure(work, "against the best tuned ALS", default / scores[str(best)], "%")
    assert default >= popular


def references(data):
    """Return the models that `tune` has to match. Each has a list of settings, of which the best counts."""
    weighting, penalties = ALS_SETTINGS[data]
    return {
        "the paper's EASE": [cs.EASE(EASE_PENALTIES[data], weighting="binary", normalization=0, neighbors=None)],
        "ALS, the best of six": [
            cs.ImplicitALS(confidence=confidence, penalty=penalty, weighting=weighting)
            for confidence in penalties
            for penalty in penalties[confidence]
        ],
    }


def as_file(r, data, path):
    users, items, values, _ = r.to_arrays()
    pd.DataFrame({"user": users, "item": items, "plays" if data == "lastfm" else "rating": values}).to_csv(
        path, index=False
    )
    return path


@pytest.mark.parametrize("data", sized([*ratings.FILES], ["ml-latest-small"]))
def test_tune(figure, folder, threads, tmp_path, data):
    everything, saved = load(data, folder), tmp_path / "model.npz"
    candidates = {name: [model] for name, model in UNTUNED.items()} | references(data)
    scores, seconds = {name: [] for name in [*candidates, "tune", "coresift train"]}, {"tune": [], "coresift train": []}
    for factors in (16, 64, 256):  # no timed call is to compile a kernel
        cs.tune(everything, trials=1, models=[cs.ImplicitALS(factors, iterations=1)])
    for seed in range(sized(TUNE_SEEDS, 1)):
        train, test = cs.split(everything, random_state=seed)
        for name, models in candidates.items():
            scores[name].append(max(cs.evaluate(model.clone().fit(train), test)["ndcg"] for model in models))
        warm_up = int(seed == 0)
        taken, tuned = median_seconds(functools.partial(cs.tune, train, random_state=seed), warm_up)
        seconds["tune"].append(taken)
        scores["tune"].append(cs.evaluate(tuned, test)["ndcg"])
        command = [sys.executable, "-m", "coresift", "train", as_file(train, data, tmp_path / "train.csv"), "-o", saved]
        command += [f"--seed={seed}", f"--threads={threads}", "--device=cpu"]
        taken, _ = median_seconds(functools.partial(subprocess.run, command, check=True, capture_output=True), warm_up)
        seconds["coresift train"].append(taken)
        scores["coresift train"].append(cs.evaluate(cs.load_model(saved), test)["ndcg"])
        print(data, seed, tuned.trials[0].call, {name: round(values[-1], 4) for name, values in scores.items()})

    work = f"tuning, {data}"
    for name, values in scores.items():
        figure(work, f"NDCG@10, {name}", np.mean(values))
    best = np.array(max((scores[name] for name in references(data)), key=np.mean))
    for name, times in seconds.items():
        figure(work, f"{name}, against the best reference", np.mean(scores[name]) / best.mean(), "%")
        figure(work, f"{name}, against it on the worst split", min(scores[name] / best), "%")
        figure(work, f"{name}, median time", np.median(times), "s")
        figure(work, f"{name}, longest time", max(times), "s")
        assert np.mean(scores[name]) > np.mean(scores["the popular items"])


@pytest.mark.parametrize(("kind", "metric"), [(cs.ImplicitALS, "ndcg"), (cs.ExplicitALS, "rmse")])
@pytest.mark.parametrize("data", sized(["ml-latest-small", "movietweetings"], ["generated-100k"]))
class TestUpdate:
    @staticmethod
    @functools.lru_cache(1)
    def parts(data, folder):
        """Return all training ratings, the old and the new of those, and the test set: each with only its own ids."""
        train, test = cs.split(load(data, folder))
        old, new = cs.split(train, NEW_SHARE, method="time" if train.has_times else "random")
        return [cs.Ratings.from_arrays(*part.to_arrays()) for part in (train, old, new, test)]

    def test_a_fit_on_all(self, benchmark, record, folder, data, kind, metric):
        benchmark.pedantic(kind().fit, self.parts(data, folder)[:1], rounds=5, warmup_rounds=1)
        record("a fit on all ratings", work=f"{kind.__name__}, {NEW_SHARE:.0%} new, {data}")

    def test_coresift(self, benchmark, record, figure, folder, data, kind, metric):
        train, old, new, test = self.parts(data, folder)
        model, work = kind().fit(old), f"{kind.__name__}, {NEW_SHARE:.0%} new, {data}"
        updated = benchmark.pedantic(lambda: copy.copy(model).update(new), rounds=5, warmup_rounds=1)
        ratio = cs.evaluate(updated, test)[metric] / cs.evaluate(kind().fit(train), test)[metric]
        figure(work, f"{metric} against a fit on all ratings", ratio, "%")
        assert ratio > 1 - UPDATE_MARGIN if metric == "ndcg" else ratio < 1 + UPDATE_MARGIN
        record("coresift", work=work)
