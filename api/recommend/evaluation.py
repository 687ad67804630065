"""Scores a model on ratings that it has not seen."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.partitions.streaming import blocks
from coresift.data.ratings import Ratings, as_ratings
from coresift.dispatch.settings import Settings, flag, positive_integer
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F64Array, I64Array
from coresift.recommend.explicit import ExplicitALS
from coresift.recommend.given import refuse_other_ids, refuse_turned
from coresift.recommend.history import pair_keys
from coresift.recommend.members import Members
from coresift.recommend.model import Model
from coresift.recommend.neighbors import ItemSimilarity
from coresift.recommend.training import ITEMS, USERS

if TYPE_CHECKING:
    from distributed import Client

RANKING_SCORES = ("precision", "recall", "ndcg", "map")
ENTRY_BYTES = 64  # for a test rating, a seen item or a place in a list, with the copies on its way
ID_BYTES = 96  # for a user's counts and scores, or an item's place


class NothingToScoreError(ValueError):
    """No user of a test set has a relevant item."""


def _among(values: I64Array, ascending: I64Array) -> NDArray[np.bool_]:
    return np.asarray(np.searchsorted(ascending, values, "right") > np.searchsorted(ascending, values))


def _ranking_scores(hits: NDArray[np.bool_], relevant: I64Array, k: int) -> F64Array:
    """Return a row for each of `RANKING_SCORES`. `hits` has a row for each user, who has so many `relevant` items."""
    ranks, possible = np.arange(1, hits.shape[1] + 1), np.minimum(relevant, min(k, int(relevant.max())))
    ideal = np.cumsum(1 / np.log2(np.arange(possible.max()) + 2))[possible - 1]
    gain, precisions = (hits / np.log2(ranks + 1)).sum(axis=1), (hits * np.cumsum(hits, axis=1) / ranks).sum(axis=1)
    return np.array([hits.sum(axis=1) / float(k), hits.sum(axis=1) / relevant, gain / ideal, precisions / possible])


def _indices(test: Ratings, users: Members, items: Members) -> tuple[I64Array, I64Array]:
    """Return where the test's users and items are among the model's, or −1."""
    if test._numbered and not items.numbered:
        if (test.n_users, test.n_items) != (len(users), len(items)):
            raise ValueError(
                "test is a matrix, so it must have a row for each of user_ids and a column for each of item_ids"
            )
        return test.user_ids, test.item_ids
    if test._numbered:
        refuse_turned(test.n_items, "test", users, items)
    refuse_other_ids(test, "test", users, items)
    places = users.places_of(test.user_ids, "test"), items.places_of(test.item_ids, "test")
    if items.numbered and not test._numbered and 2 * np.count_nonzero(places[ITEMS] < 0) > test.n_items:
        raise ValueError(
            f"most items of test are not among the column numbers, 0 to {len(items) - 1:,}, of the matrix that the "
            "model was fitted on; fit it on Ratings, which keep their ids, or pass test as a matrix too"
        )
    return places


def _errors(m: ExplicitALS, rows: CSR, users: I64Array, items: I64Array, baseline: bool) -> F64Array:
    """Return each user's sum of squared errors, and of absolute ones. `items` has the place of each entry."""
    owners = np.repeat(np.arange(rows.n), rows.counts)
    errors = rows.values.astype(np.float64) - (m.global_mean if baseline else m._predicted(users[owners], items))
    return np.array([np.bincount(owners, errors**2, rows.n), np.bincount(owners, np.abs(errors), rows.n)])


def _judged(
    m: Model | ItemSimilarity, liked: I64Array, users: I64Array, k: int, baseline: bool, settings: Settings
) -> F64Array:
    """Return the ranking scores of those `users` who have a relevant item. `liked` has the keys of their pairs."""
    pairs = np.sort(liked[~_among(liked, pair_keys(m._history.of(users)))])
    judged, relevant = np.unique(pairs >> 32, return_counts=True)
    if not len(judged):
        return np.empty((len(RANKING_SCORES), 0))
    top = m._top(users[judged], min(k, len(m._side(ITEMS))), baseline, settings)
    return _ranking_scores(_among(judged[:, None] << 32 | top, pairs) & (top >= 0), relevant, k)


def evaluate(
    m: Model | ItemSimilarity,
    test: Any,
    k: int = 10,
    *,
    threshold: float | None = None,
    baseline: bool = False,
    device: str | None = None,
    client: "Client | None" = None,
) -> dict[str, float]:
    """Score a model's top `k` for each user and, for `ExplicitALS`, its predictions.

    An item is relevant to a user if `test` rates it well and the user had not rated it in the fit. Ranking scores are
    means over the users with a relevant item. Unknown users and items count too.

    Parameters
    ----------
    m : ImplicitALS, ExplicitALS or ItemSimilarity
    test : Ratings or SciPy sparse matrix
    k : int, default 10
    threshold : float, optional
        The lowest relevant value. By default, any positive one; for `ExplicitALS`, the global mean.
    baseline : bool, default False
        Score the popular items and the global mean instead: what the model has to beat.
    device, client : optional
        As in `config`, for this call.

    Returns
    -------
    dict
        ``"precision"`` (hits / k), ``"recall"``, ``"ndcg"`` and ``"map"``.
        For `ExplicitALS`, also ``"rmse"`` and ``"mae"``, which come alone if no item is relevant.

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
    """
    if not isinstance(m, Model | ItemSimilarity):
        raise TypeError(f"m must be an ImplicitALS, an ExplicitALS or an ItemSimilarity, not {type(m).__name__}")
    k, baseline, settings = (
        positive_integer(k, "k"),
        flag(baseline, "baseline"),
        m._begin(device=device, client=client),
    )
    ratings, sides = as_ratings(test, "test"), (m._side(USERS), m._side(ITEMS))
    if not ratings.n_ratings:
        raise ValueError("test has no ratings")
    if threshold is not None:
        threshold = arrays.as_column([threshold], "threshold", 1, "call", signed=True)[0]
    elif isinstance(m, ExplicitALS):
        threshold = m.global_mean
    held = ID_BYTES * (ratings.n_users + ratings.n_items + len(sides[ITEMS])) + 16 * ratings.n_ratings
    settings.require(held, f"scoring {ratings}")
    (users, items), rows = _indices(ratings, *sides), ratings._distinct(m._implicit)
    entries = rows.counts + m._history.counts(users) + min(k, len(sides[ITEMS]))
    errors, scores = [], []
    for first, last in blocks(entries, settings.free_memory() // (4 * ENTRY_BYTES)):
        run = rows.run(first, last)
        places = items[run.columns]
        if isinstance(m, ExplicitALS):
            errors.append(_errors(m, run, users[first:last], places, baseline))
        liked = run.values > 0 if threshold is None else run.values >= np.float32(threshold)
        keys = pair_keys(run._replace(columns=places.astype(np.uint32)))[liked]
        scores.append(_judged(m, keys, users[first:last], k, baseline, settings))
    found = {}
    if errors:
        squared, absolute = np.hstack(errors).sum(axis=1) / len(rows.values)
        found = {"rmse": math.sqrt(squared), "mae": float(absolute)}
    if (each := np.hstack(scores)).size:
        found |= dict(zip(RANKING_SCORES, each.mean(axis=1).tolist(), strict=True))
    if not found:
        least = "positive" if threshold is None else f"at least {threshold:g}"
        raise NothingToScoreError(
            f"test has no relevant item: one whose value is {least}, and that its user had not rated in the fit; "
            "score on ratings that were held out, as by coresift.split"
        )
    return found
