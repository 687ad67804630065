"""Scores a model on ratings that it has not seen."""

import itertools
import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from coresift.data import arrays
from coresift.data.ranked import Ranked
from coresift.data.rating_parts import cut_for_workers, sent
from coresift.data.ratings import Ratings, WorkerRatings, as_ratings, as_ratings_in_place
from coresift.data.shards.ratings import RatingShards
from coresift.dispatch.parts import Recipe
from coresift.dispatch.settings import Settings, current, flag, positive_integer, using
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.sparse import CSR
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.types import F64Array, I64Array
from coresift.recommend.excerpts import USER_WORK, map_excerpts, serving_executor
from coresift.recommend.function_model import FunctionModel, ScoreFunction
from coresift.recommend.given import check_not_transposed, check_same_ids
from coresift.recommend.hits import (
    ENTRY_BYTES,
    RANKING_SCORES,
    is_in_sorted,
    is_liked,
    of_listed_users,
    scores_of_hits,
    scores_of_lists,
)
from coresift.recommend.id_table import IdTable
from coresift.recommend.links import as_links, is_graph
from coresift.recommend.model import Model
from coresift.recommend.popular import PopularItems
from coresift.recommend.rating_model import RatingModel
from coresift.recommend.rating_rows import pair_keys
from coresift.recommend.scorer import Scorer
from coresift.recommend.sides import ITEMS, USERS
from coresift.recommend.worker_matrix import distinct_rows

if TYPE_CHECKING:
    from distributed import Client

MAX_TASK_ENTRIES = 2**22  # that a worker scores before it looks whether the job was stopped
ID_BYTES = 96  # for a user's counts and scores, or an item's index


class NothingToScoreError(ValueError):
    """No user of a test set has a relevant item."""


def _model_indices(test: Ratings, users: IdTable, items: IdTable) -> tuple[I64Array, I64Array]:
    """Return the model's index of each of the test's users, and of each of its items; or −1."""
    if test._numbered and not items.numbered:
        if (test.n_users, test.n_items) != (len(users), len(items)):
            raise ValueError(
                "test is a matrix, so it must have a row for each of user_ids and a column for each of item_ids"
            )
        return test.user_ids, test.item_ids
    if test._numbered:
        check_not_transposed(test.n_items, "test", users, items)
    check_same_ids(test, "test", users, items)
    user_indices, item_indices = users.indices_of(test.user_ids, "test"), items.indices_of(test.item_ids, "test")
    if items.numbered and not test._numbered and 2 * np.count_nonzero(item_indices < 0) > test.n_items:
        raise ValueError(
            f"most items of test are not among the column numbers, 0 to {len(items) - 1:,}, of the matrix that the "
            "model was fitted on; fit it on Ratings, which keep their ids, or pass test as a matrix too"
        )
    return user_indices, item_indices


def _error_sums(scorer: Scorer[Any], rows: CSR, users: I64Array, items: I64Array, constant: float | None) -> F64Array:
    """Return each row's sum of squared errors, and below that its sum of absolute errors.

    `users` has the model's index for each row of test ratings, and `items` has it for each entry. A `constant` is
    predicted in place of the scorer's ratings.
    """
    owners = np.repeat(np.arange(rows.n), rows.counts)
    errors = rows.values.astype(np.float64) - (
        scorer.pair_scores(users[owners], items) if constant is None else constant
    )
    return np.array([np.bincount(owners, errors**2, rows.n), np.bincount(owners, np.abs(errors), rows.n)])


def _ranking_scores(
    scorer: Scorer[Any], liked: I64Array, users: I64Array, k: int, baseline: bool, settings: Settings
) -> F64Array:
    """Return `scores_of_hits` for those `users` who have a relevant item.

    `liked` has the `pair_keys` of their good test ratings: the row is a position in `users`, and the column an item.
    """
    relevant = np.sort(liked[~is_in_sorted(liked, pair_keys(scorer.history.of_users(users)))])
    rows, n_relevant = np.unique(relevant >> 32, return_counts=True)
    if not len(rows):
        return np.empty((len(RANKING_SCORES), 0))
    known, n_items = scorer.known(users[rows]), len(scorer.table(ITEMS))
    top, _ = scorer.rank(
        known._replace(warm=known.warm & (not baseline)), np.arange(n_items), min(k, n_items), settings
    )
    hits = is_in_sorted(rows[:, None] << 32 | top, relevant) & (top >= 0)
    return scores_of_hits(hits, n_relevant, k)


class _Question(NamedTuple):
    """The options of `evaluate`, and the model's index of each of the test's items."""

    k: int
    threshold: float | None
    baseline: bool
    items: I64Array
    mean: float | None
    """That of a model of ratings, whose predictions are scored too."""


class _Scores(NamedTuple):
    """Of consecutive users of the test."""

    n_ratings: int
    error_sums: F64Array | None
    ranking_scores: F64Array


def _score_blocks(
    scorer: Scorer[Any], users: I64Array, rows: CSR, question: _Question, max_entries: int, settings: Settings
) -> Iterator[_Scores]:
    """Score `rows` of test ratings, a block at a time. `users` has the model's index for each."""
    k, threshold, baseline, items, mean = question
    entries = rows.counts + scorer.history.counts(users) + min(k, len(scorer.table(ITEMS)))
    for first, last in cut_blocks(entries, min(max_entries, settings.free_memory() // (4 * ENTRY_BYTES))):
        block, some = rows.run(first, last), users[first:last]
        block_items = items[block.columns]
        error_sums = None if mean is None else _error_sums(scorer, block, some, block_items, mean if baseline else None)
        liked = pair_keys(block._replace(columns=block_items.astype(np.uint32)))[is_liked(block, threshold)]
        yield _Scores(len(block.values), error_sums, _ranking_scores(scorer, liked, some, k, baseline, settings))


def _score_excerpt(
    scorer: Scorer[Any], users: I64Array, rows: CSR, executor: SerialExecutor, question: _Question
) -> list[_Scores]:
    scores = []
    for block in _score_blocks(scorer, users, rows, question, MAX_TASK_ENTRIES, current()):
        scores.append(block)
        executor.tick(0)
    return scores


def _score_on_workers(
    m: Model[Any], users: I64Array, test: Ratings, question: _Question, settings: Settings
) -> list[_Scores]:
    """Bring each user's test ratings and history together on one worker. Only each user's scores come back."""
    scorer = m._scorer()
    with serving_executor(scorer, len(users), settings) as executor:
        bounds = cut_for_workers(executor, m._history.counts(users) + USER_WORK)
        if isinstance(test, WorkerRatings):
            parts = distinct_rows(executor, test, m._implicit, np.arange(len(users)), bounds)
        else:
            rows = test._distinct(m._implicit)
            parts = sent(executor, (Recipe(rows.run, *run) for run in itertools.pairwise(bounds)))
        shared = executor.broadcast(question)
        by_part = map_excerpts(executor, _score_excerpt, scorer, users, bounds, parts, question=shared).collect()
    return list(itertools.chain.from_iterable(by_part))


def _as_model(m: Any, train: Any, settings: Settings) -> Model[Any]:
    if isinstance(m, Model):
        if train is not None:
            raise TypeError("train goes with a scoring function; a model knows the ratings of its fit")
        return m
    is_lists = isinstance(m, Ranked)
    if not is_lists and (not callable(m) or isinstance(m, type)):
        raise TypeError(f"m must be a model such as ImplicitALS, lists or a scoring function, not {type(m).__name__}")
    if train is None:
        what = "the baseline of lists" if is_lists else "a scoring function"
        raise TypeError(f"{what} needs train=, the ratings that tell its items and what each user has seen")
    with using(settings):
        model = PopularItems() if is_lists else FunctionModel(m)
        return model.fit(train if isinstance(train, RatingShards) else as_ratings(train, "train"))


def _as_threshold(threshold: Any) -> float | None:
    return None if threshold is None else arrays.as_column([threshold], "threshold", 1, "call", signed=True)[0]


def _mean_scores(by_user: F64Array, threshold: float | None) -> dict[str, float]:
    if not by_user.size:
        good = "positive" if threshold is None else f"at least {threshold:g}"
        raise NothingToScoreError(
            f"test has no relevant item: one whose value is {good}, and that its user had not rated in the fit; "
            "score on ratings that were held out, as by coresift.split"
        )
    return dict(zip(RANKING_SCORES, by_user.mean(axis=1).tolist(), strict=True))


def evaluate(
    m: Model[Any] | ScoreFunction | Ranked,
    test: Any,
    k: int = 10,
    *,
    train: Any = None,
    threshold: float | None = None,
    baseline: bool = False,
    device: str | None = None,
    client: "Client | None" = None,
) -> dict[str, float]:
    """Score a model's top `k` for each user and, for a model of ratings, its predictions.

    An item is relevant to a user if `test` rates it well and the user had not rated it in the fit. Ranking scores are
    means over the users with a relevant item. Unknown users and items count too.

    Parameters
    ----------
    m : a fitted model, lists or a function
        Lists are what `who_to_follow` or ``recommend`` returned. Only the users that they are for are scored.
        ``m(users)`` gets the ids of a batch of users. It returns a row for each, with a score for each of
        ``train.item_ids``; a pandas frame goes by its labels. Scores are compared as float32, and −inf leaves an item
        out. The function runs in this process, and is scored as a model of counts is.
    test : Ratings, a frame, a SciPy sparse matrix or a graph
        If they are on the workers, or those of the fit are, the model is scored there. In a graph, each vertex is a
        user who likes the other vertices that it has an edge to, whatever the weights.
    k : int, default 10
    train : Ratings, shards, a frame, a SciPy sparse matrix or a graph
        What a function has learned from. Lists need it only for `baseline`, or if `test` repeats some of it.
    threshold : float, optional
        The lowest relevant value. By default, any positive one; for a model of ratings, the global mean.
    baseline : bool, default False
        Score the popular items and the global mean instead: what the model has to beat.
    device, client : optional
        As in `config`, for this call.

    Returns
    -------
    dict
        ``"precision"`` (hits / k), ``"recall"``, ``"ndcg"`` and ``"map"``.
        For a model of ratings, also ``"rmse"`` and ``"mae"``, which come alone if no item is relevant.

    Raises
    ------
    ValueError
        If there is nothing to score, as for the ratings of the fit. If `test` has ids of its own, and the model was
        fitted on a matrix whose numbers only stand for those.

    Examples
    --------
    >>> import coresift as cs
    >>> model = cs.ImplicitALS(factors=2).fit(cs.Ratings.from_arrays([1, 1, 2], ["tea", "jam", "tea"]))
    >>> cs.evaluate(model, cs.Ratings.from_arrays([2], ["jam"]), k=2)
    {'precision': 0.5, 'recall': 1.0, 'ndcg': 1.0, 'map': 1.0}
    >>> train = cs.Ratings.from_arrays([1, 1, 1, 2], ["jam", "pie", "tea", "tea"])
    >>> cs.evaluate(lambda users: [[2, 1, 3]] * len(users), cs.Ratings.from_arrays([2], ["pie"]), train=train)["map"]
    0.5
    """
    k = positive_integer(k, "k")
    baseline = flag(baseline, "baseline")
    threshold = _as_threshold(threshold)
    settings = current(device=device, client=client)
    with using(settings):
        test = as_links(test) if is_graph(test, isinstance(m, Model)) else test
        train = as_links(train, with_selves=True) if is_graph(train, isinstance(m, Model)) else train
        if isinstance(m, Ranked):
            test = of_listed_users(as_ratings(test, "test"), m)
            if not baseline:
                seen = None if train is None else as_ratings(train, "train")
                return _mean_scores(scores_of_lists(m, test, seen, k, threshold), threshold)
    m = _as_model(m, train, settings)
    settings = m._begin_call(device=device, client=client)
    with using(settings):
        ratings = (as_ratings if isinstance(m, FunctionModel) else as_ratings_in_place)(test, "test")
    is_on_workers = isinstance(ratings, WorkerRatings)
    settings = m._history.placed(ratings._placed(settings) if isinstance(ratings, WorkerRatings) else settings)
    user_table, item_table = m._table(USERS), m._table(ITEMS)
    if not ratings.n_ratings:
        raise ValueError("test has no ratings")
    mean = m.global_mean if isinstance(m, RatingModel) else None
    threshold = mean if threshold is None else threshold
    needed = ID_BYTES * (ratings.n_users + ratings.n_items + len(item_table))
    settings.require(needed + (0 if is_on_workers else 16 * ratings.n_ratings), f"scoring {ratings}")

    users, items = _model_indices(ratings, user_table, item_table)
    question = _Question(k, threshold, baseline, items, mean)
    m._check_history(users)
    if is_on_workers or m._history.is_on_workers:
        scores = _score_on_workers(m, users, ratings, question, settings)
    else:
        scores = list(
            _score_blocks(m._scorer(), users, ratings._distinct(m._implicit), question, sys.maxsize, settings)
        )

    result = {}
    if error_sums := [block.error_sums for block in scores if block.error_sums is not None]:
        mean_squared, mean_absolute = np.hstack(error_sums).sum(axis=1) / sum(block.n_ratings for block in scores)
        result = {"rmse": math.sqrt(mean_squared), "mae": float(mean_absolute)}
    by_user = np.hstack([block.ranking_scores for block in scores])
    return result | _mean_scores(by_user, threshold) if by_user.size or not result else result
