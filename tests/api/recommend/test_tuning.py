"""`tune`."""

import threading

import numpy as np
import pytest
import threadpoolctl

import coresift as cs
from coresift.kernels.jobs import serial_blas
from coresift.recommend import search, tuning
from coresift.recommend.evaluation import NothingToScoreError


def tastes(n_users=150, n_items=60, each=10, values=None, seed=0):
    """Each user picks from one third of the items, and rates the even ones higher."""
    rng = np.random.default_rng(seed)
    users = np.arange(n_users).repeat(each)
    items = np.concatenate([3 * rng.choice(n_items // 3, each, replace=False) + user % 3 for user in range(n_users)])
    stars = rng.integers(1, 4, len(users)) + 2 * (items % 2 == 0)
    return cs.Ratings.from_arrays(users, items, stars if values is None else values(rng, len(users)))


STARS = tastes()
PLAYS = tastes(values=lambda rng, n: rng.geometric(0.01, n))


def lists(model):
    return [array.tolist() for array in model.recommend(model.user_ids)]


def made(trial):
    return getattr(cs, trial.model)(**trial.options)


@pytest.mark.parametrize(
    ("metric", "options"),
    [("ndcg", {}), ("recall", {"k": 3, "threshold": 4}), ("rmse", {"models": [cs.ExplicitALS, cs.SVDpp]})],
)
def test_scores_are_those_of_the_public_calls_and_the_best_is_fitted_on_all(metric, options):
    model = cs.tune(STARS, metric, 9, test_size=0.3, random_state=4, **options)
    train, test = cs.split(STARS, 0.3, random_state=4)
    scoring = {name: value for name, value in options.items() if name != "models"}
    scores = [cs.evaluate(made(trial).fit(train), test, **scoring)[metric] for trial in model.trials]
    assert [trial.score for trial in model.trials] == scores == sorted(scores, reverse=metric != "rmse")
    assert len({(trial.model, trial.arguments) for trial in model.trials}) == 9
    assert lists(model) == lists(made(model.trials[0]).fit(STARS))


def test_threads_change_nothing():
    with cs.config(threads=1):
        expected = cs.tune(PLAYS, trials=10)
    with cs.config(threads=3):
        model = cs.tune(PLAYS, trials=10)
    assert (list(model.trials), lists(model)) == (list(expected.trials), lists(expected))


def test_trials_side_by_side_have_serial_blas_at_once_whatever_limit_the_caller_has_set(monkeypatch):
    both = threading.Barrier(2, timeout=60)

    def blas_threads(*_):
        with serial_blas():
            both.wait()
            pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
            return min((pool["num_threads"] for pool in pools), default=1)

    monkeypatch.setattr(search.Validation, "score", blas_threads)
    with cs.config(threads=2), threadpoolctl.threadpool_limits(2):
        assert [trial.score for trial in cs.tune(STARS, trials=2).trials] == [1, 1]


def test_the_search_climbs_to_a_distant_optimum(monkeypatch):
    def bowl(_, model):
        return np.log(model.regularization / 0.17) ** 2 + np.log(model.prior_count / 25) ** 2

    monkeypatch.setattr(search.Validation, "score", bowl)
    model = cs.tune(STARS, "rmse", 24, models=[cs.ExplicitALS])
    assert (model.regularization, model.prior_count) == (0.17, 25)


def test_the_popular_items_win_a_tie():
    everyone_has_all = cs.Ratings.from_arrays(np.arange(200) // 4, np.arange(200) % 4)
    model = cs.tune(everyone_has_all, "recall", 4)
    assert (type(model), model.trials[1].score) == (cs.PopularItems, 1)


def test_stars_count_as_choices_and_plays_are_weighed():
    def weightings(r, **options):
        return {trial.options["weighting"] for trial in cs.tune(r, models=[cs.EASE], trials=9, **options).trials}

    assert weightings(STARS) == weightings(PLAYS, kind="explicit") == {"binary"}
    assert weightings(PLAYS) == weightings(STARS, kind="implicit") == {"log", "binary", "bm25", "linear"}


def test_a_model_keeps_its_own_options_and_does_not_change():
    given = [cs.ImplicitALS(3, confidence=7), cs.ImplicitALS(3, alpha=2)]
    trials = cs.tune(PLAYS, models=given, trials=8).trials
    assert {(t.options["factors"], t.options.get("confidence"), t.options.get("alpha")) for t in trials} == {
        (3, 7, None),
        (3, None, 2),
    }
    assert all("not fitted" in repr(model) for model in given)


def test_models_of_stars_and_of_counts_have_the_same_relevant_items():
    (trial,) = cs.tune(STARS, models=[cs.ExplicitALS], trials=1).trials
    train, test = cs.split(STARS)
    assert trial.score == cs.evaluate(made(trial).fit(train), test, threshold=1)["ndcg"]


def test_a_split_by_time_finds_that_fashions_pass():
    times = np.arange(4000)
    rng = np.random.default_rng(0)
    r = cs.Ratings.from_arrays(
        rng.integers(900, size=4000), rng.integers(9, size=4000) + 9 * (times // 700).clip(0, 4), None, times
    )
    model = cs.tune(r, models=[cs.PopularItems], method="time")
    assert model.half_life < 700
    assert len(cs.tune(r, models=[cs.PopularItems]).trials) == 1


def test_only_a_sample_of_many_users_is_scored(monkeypatch):
    scored = []
    monkeypatch.setattr(tuning, "MAX_SCORED_USERS", 20)
    monkeypatch.setattr(search, "evaluate", lambda m, test, *a, **k: scored.append(test) or cs.evaluate(m, test))
    cs.tune(PLAYS, trials=2)
    first, second = (test.to_sparse() for test in scored)
    users = np.flatnonzero(first.getnnz(axis=1))
    assert len(users) == 20
    assert (first != second).nnz == (first[users] != cs.split(PLAYS)[1].to_sparse()[users]).nnz == 0


class TestMemory:
    WIDE = tastes(1500, 1500, 6)

    def test_dense_weights_give_way_to_sparse_ones(self):
        with cs.config(memory_limit="19MB", threads=1):
            trials = cs.tune(self.WIDE, models=[cs.PopularItems, cs.EASE], trials=3).trials
        assert "EASE with dense weights" in trials[2].skipped
        assert [trial.options["neighbors"] for trial in trials[:2] if trial.model == "EASE"] == [100]
        frame = trials.to_frame()
        assert list(frame) == ["round", "model", "options", "ndcg", "seconds", "skipped"]
        assert (frame.ndcg.isna().tolist(), frame.skipped.astype(bool).tolist()) == ([False, False, True],) * 2

    def test_trials_that_fit_only_one_at_a_time_are_not_skipped(self):
        with cs.config(memory_limit="6MB", threads=2):
            trials = cs.tune(self.WIDE, models=[cs.ImplicitALS(64, iterations=1)] * 2, trials=2).trials
        assert [trial.skipped for trial in trials] == [None, None]

    def test_a_winner_that_cannot_take_all_ratings_gives_way(self, monkeypatch):
        fit = cs.EASE._fit
        needs = lambda r: 2**60 * (r.n_ratings == STARS.n_ratings)  # noqa: E731
        monkeypatch.setattr(cs.EASE, "_fit", lambda m, r, s: (s.require(needs(r), "this"), fit(m, r, s)))
        model = cs.tune(STARS, models=[cs.PopularItems, cs.EASE], trials=3)
        assert type(model) is cs.PopularItems
        assert [bool(trial.skipped) for trial in model.trials] == [False, True, True]

    def test_if_nothing_fits_the_size_is_named(self):
        with cs.config(memory_limit="2MB"), pytest.raises(cs.MemoryLimitError, match=r"needs .* MB"):
            cs.tune(self.WIDE, models=[cs.ImplicitALS(512)])


@pytest.mark.parametrize(
    ("options", "error", "problem"),
    [
        ({"metric": "auc"}, ValueError, "metric must be one of"),
        ({"metric": "rmse", "models": [cs.EASE]}, ValueError, "predict ratings, not EASE"),
        ({"trials": 0}, ValueError, "trials"),
        ({"models": []}, ValueError, "models"),
        ({"models": ["EASE"]}, TypeError, "models"),
        ({"models": [cs.AlternatingLeastSquares]}, TypeError, "pass ImplicitALS"),
        ({"kind": "stars"}, ValueError, "kind"),
        ({"method": "time"}, ValueError, "times"),
        ({"threshold": 6}, NothingToScoreError, "relevant"),
        ({"r": cs.Ratings.from_arrays([1], [2])}, NothingToScoreError, "too few ratings"),
        ({"r": cs.Ratings.from_arrays(range(9), range(9), [0] * 9)}, ValueError, "0"),
    ],
)
def test_bad_arguments(options, error, problem):
    with pytest.raises(error, match=problem):
        cs.tune(**{"r": STARS} | options)
