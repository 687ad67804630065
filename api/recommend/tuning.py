"""`tune`: chooses a model and its settings on held-out ratings. `search` runs the trials."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from coresift.data import arrays
from coresift.data.errors import InputError, Option
from coresift.data.ratings import Ratings, as_ratings
from coresift.dispatch.settings import current, positive_integer, using
from coresift.kernels.memory import MemoryLimitError
from coresift.recommend.evaluation import NothingToScoreError
from coresift.recommend.hits import RANKING_SCORES
from coresift.recommend.holdout import split
from coresift.recommend.kind import guess_kind
from coresift.recommend.loading import model_class
from coresift.recommend.model import Model
from coresift.recommend.rating_model import RatingModel
from coresift.recommend.search import Validation, search
from coresift.recommend.search_space import Task, space_of
from coresift.recommend.trials import ERRORS, Trial, Trials

if TYPE_CHECKING:
    from distributed import Client

# The earlier model wins a tie. `CLiMF` seldom wins, and `FactorizationMachine` takes as long as all of these together.
MODELS_FOR_LISTS = ("PopularItems", "ImplicitALS", "EASE", "ItemSimilarity")
MODELS_FOR_ERRORS = ("ExplicitALS", "SVDpp")
USUAL_TRIALS = 16  # for up to
MANY_RATINGS = 10**6  # beyond which their number falls with the square root,
MIN_TRIALS = 6  # down to each model's defaults, and one knob of the best
MAX_SCORED_USERS = 10_000  # they tell two models apart to about 1%


class Goal(NamedTuple):
    """The checked options of `tune`, but for those of the split."""

    models: Sequence[Model[Any]]
    metric: str
    k: int
    threshold: float | None
    kind: str | None
    trials: int | None
    seed: int
    fixed: Mapping[str, Any] = {}
    """Options that every model keeps, even if they are its defaults."""


def _checked_models(models: Any, metric: str) -> list[Model[Any]]:
    if models is None:
        return [model_class(name)() for name in (MODELS_FOR_ERRORS if metric in ERRORS else MODELS_FOR_LISTS)]
    checked = []
    for given in models if isinstance(models, list | tuple) else [models]:
        model = given() if isinstance(given, type) and issubclass(given, Model) else given
        if not isinstance(model, Model):
            raise TypeError(f"models must hold models or their classes, such as coresift.EASE, not {given!r}")
        if type(model).__name__ == "AlternatingLeastSquares":
            raise TypeError("models cannot hold AlternatingLeastSquares, which has implicit's loss; pass ImplicitALS")
        if metric in ERRORS and not isinstance(model, RatingModel):
            raise InputError(
                Option("metric", metric), f" needs models that predict ratings, not {model._name_in_file()}"
            )
        checked.append(model)
    if not checked:
        raise ValueError("models is empty")
    return checked


def checked_goal(
    metric: str,
    models: Any = None,
    k: int = 10,
    threshold: float | None = None,
    kind: str | None = None,
    trials: int | None = None,
    random_state: Any = 0,
) -> Goal:
    metric = arrays.choice(metric, "metric", (*RANKING_SCORES, *ERRORS))
    return Goal(
        _checked_models(models, metric),
        metric,
        positive_integer(k, "k"),
        None if threshold is None else float(arrays.as_column([threshold], "threshold", 1, "call", signed=True)[0]),
        None if kind is None else arrays.choice(kind, "kind", ("implicit", "explicit")),
        None if trials is None else positive_integer(trials, "trials"),
        arrays.seed_of(random_state),
    )


def _default_trials(n_ratings: int, n_models: int) -> int:
    usual = round(USUAL_TRIALS * math.sqrt(min(MANY_RATINGS / n_ratings, 1)))
    return max(usual, MIN_TRIALS, n_models)


def _of_some_users(test: Ratings, seed: int) -> Ratings:
    """Return the ratings of at most `MAX_SCORED_USERS` random users."""
    counts = test._rows.counts
    users = np.flatnonzero(counts)
    if len(users) <= MAX_SCORED_USERS:
        return test
    is_scored = np.zeros(test.n_users, np.bool_)
    is_scored[np.random.default_rng(seed).choice(users, MAX_SCORED_USERS, replace=False)] = True
    return test._where(is_scored.repeat(counts))


def _weightings(train: Ratings, goal: Goal) -> tuple[str, ...]:
    """Unless only high stars are relevant, a list should hold what a user will rate, however they rate it."""
    if (goal.kind or guess_kind(train).kind) == "explicit":
        return ("binary",) if goal.threshold is None else ("binary", "linear")
    return ("log", "binary", "bm25", "linear") if train.values.min() < train.values.max() else ("log", "bm25")


def run_trials(train: Ratings, test: Ratings, goal: Goal, method: str) -> Trials:
    """Search for the model that does best on `test`, which the `method` of `split` held out of `train`."""
    if not (train.n_ratings and test.n_ratings):
        raise NothingToScoreError("there are too few ratings to tune on: some must be held out, and some left")
    validation = Validation(train, _of_some_users(test, goal.seed), goal.metric, goal.k, goal.threshold)
    task = Task(train, _weightings(train, goal), looks_ahead=method != "random" and train.has_times)
    spaces = [space_of(model, task, goal.seed, goal.fixed) for model in goal.models]
    try:
        return search(spaces, validation, goal.trials or _default_trials(train.n_ratings, len(spaces)), current())
    except NothingToScoreError:
        raise NothingToScoreError(
            "none of the held-out ratings is of a relevant item, so no trial has a score"
        ) from None


def model_of(trial: Trial, goal: Goal) -> Model[Any]:
    """Return a trial's model, not fitted."""
    return next(type(model) for model in goal.models if type(model).__name__ == trial.model)(**trial.options)


def fit_best(trials: Trials, goal: Goal, fit: Callable[[Model[Any]], Model[Any]]) -> Model[Any]:
    """Return the best model that has the memory for its `fit` on all ratings, with its `trials`."""
    while True:
        best, *others = trials
        try:
            model = fit(model_of(best, goal))
        except MemoryLimitError as error:
            if not others or others[0].skipped:
                raise
            trials = Trials(trials.metric, [*others, dataclasses.replace(best, score=None, skipped=str(error))])
        else:
            model.trials = trials
            return model


def tune(
    r: Any,
    metric: str = "ndcg",
    trials: int | None = None,
    *,
    models: Sequence[Model[Any] | type[Model[Any]]] | None = None,
    k: int = 10,
    threshold: float | None = None,
    kind: str | None = None,
    test_size: float | None = None,
    method: str = "random",
    random_state: int | np.random.Generator | None = 0,
    device: str | None = None,
    client: "Client | None" = None,
) -> Model[Any]:
    """Try models and settings on a validation split of `r`, and return the best, fitted on all of `r`.

    The trials are spread over the threads or the workers, whose number does not change the result. One that does not
    fit the memory limit is skipped. If over 10,000 users have held-out ratings, a sample of them is scored.

    Parameters
    ----------
    r : Ratings, shards, a frame or a SciPy sparse matrix
        They are loaded if they fit the memory limit, and each worker gets a copy.
    metric : {"ndcg", "recall", "precision", "map", "rmse", "mae"}, default "ndcg"
        A score of `evaluate`.
    trials : int, optional
        The most fits to try. By default 16, which beyond a million ratings falls to 6.
    models : list of models or of their classes, optional
        The candidates. A model keeps those of its options that are not the defaults. By default `PopularItems`,
        `ImplicitALS`, `EASE` and `ItemSimilarity`; or for ``"rmse"`` and ``"mae"``, `ExplicitALS` and `SVDpp`.
    k, threshold : optional
        As in `evaluate`. Without a threshold, any positive value is relevant.
    kind : {"implicit", "explicit"}, optional
        Whether the values are counts, which are weighed, or stars, of which a model for lists learns only that they
        were given. By default, as `guess_kind` says.
    test_size, method : optional
        As in `split`. With times, ``"time"`` and ``"last"`` also search `half_life`.
    random_state : int, numpy.random.Generator or None, default 0
        For the split and the models.
    device, client : optional
        As in `config`, for this call.

    Returns
    -------
    model
        Its `trials` lists what was tried, best first, and has ``to_frame()``.

    Examples
    --------
    Each of 60 users has bought five things from one of two shops.

    >>> import coresift as cs
    >>> pairs = [(user, user % 2 * 10 + (user // 2 + i) % 8) for user in range(60) for i in range(5)]
    >>> model = cs.tune(cs.Ratings.from_arrays(*zip(*pairs)), trials=4)
    >>> sorted(trial.model for trial in model.trials[:3]), model.trials[3].model
    (['EASE', 'ImplicitALS', 'ItemSimilarity'], 'PopularItems')
    """
    goal = checked_goal(metric, models, k, threshold, kind, trials, random_state)
    with using(current(device=device, client=client)):
        ratings = as_ratings(r, "r", own=True)
        tried = run_trials(*split(ratings, test_size, method=method, random_state=goal.seed), goal, method)
        return fit_best(tried, goal, lambda model: model.fit(ratings))
