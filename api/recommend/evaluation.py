"""Scores a model on ratings that it has not seen."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from coresift import arrays
from coresift.dispatch.settings import flag, positive_integer
from coresift.kernels.als import Rows
from coresift.kernels.distance import Indices
from coresift.recommend.explicit import ExplicitALS
from coresift.recommend.model import Model
from coresift.recommend.neighbors import ItemSimilarity
from coresift.recommend.ratings import as_ratings
from coresift.recommend.serving import list_size
from coresift.recommend.training import ITEMS, USERS

if TYPE_CHECKING:
    from distributed import Client


def _pairs(rows: Rows, columns: Indices) -> Indices:
    return np.repeat(np.arange(rows.n), rows.counts) << 32 | columns & 0xFFFFFFFF


def _ranking_scores(hits: NDArray[np.bool_], relevant: Indices, k: int) -> dict[str, float]:
    """`hits` has a row for each user, who has so many `relevant` items."""
    ranks, possible = np.arange(1, hits.shape[1] + 1), np.minimum(relevant, k)
    ideal = np.cumsum(1 / np.log2(np.arange(possible.max(initial=0)) + 2))[possible - 1]
    each = {
        "precision": hits.sum(axis=1) / k,
        "recall": hits.sum(axis=1) / relevant,
        "ndcg": (hits / np.log2(ranks + 1)).sum(axis=1) / ideal,
        "map": (hits * np.cumsum(hits, axis=1) / ranks).sum(axis=1) / possible,
    }
    return {name: float(values.mean()) if len(hits) else math.nan for name, values in each.items()}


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
    means over the users with a relevant item, or NaN if there is none. Unknown users and items count too.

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
        For `ExplicitALS`, also ``"rmse"`` and ``"mae"``.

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
        m._settings(device=device, client=client),
    )
    ratings, sides, found = as_ratings(test, "test"), (m._side(USERS), m._side(ITEMS)), {}
    if not ratings.n_ratings:
        raise ValueError("test has no ratings")
    if ratings._numbered and not sides[ITEMS].numbered:
        if (ratings.n_users, ratings.n_items) != tuple(map(len, sides)):
            raise ValueError(
                "test is a matrix, so it must have a row for each of user_ids and a column for each of item_ids"
            )
        users, items = ratings.user_ids, ratings.item_ids
    else:
        users, items = (
            sides[USERS].places_of(ratings.user_ids, "test"),
            sides[ITEMS].places_of(ratings.item_ids, "test"),
        )
    rows = ratings._distinct(m._implicit)
    if isinstance(m, ExplicitALS):
        predicted = m.global_mean if baseline else m._predicted(np.repeat(users, rows.counts), items[rows.columns])
        errors = rows.values.astype(np.float64) - predicted
        found = {"rmse": math.sqrt(np.mean(errors**2)), "mae": float(np.mean(np.abs(errors)))}
        threshold = m.global_mean if threshold is None else threshold
    if threshold is None:
        liked = rows.values > 0
    else:
        liked = rows.values >= np.float32(arrays.as_column([threshold], "threshold", 1, "call", signed=True)[0])
    seen = m._seen(users)
    pairs = _pairs(rows, items[rows.columns])[liked]
    pairs = np.sort(pairs[~_among(pairs, _pairs(seen, seen.columns.astype(np.int64)))])
    judged, relevant = np.unique(pairs >> 32, return_counts=True)
    top = m._top(users[judged], list_size(k, len(judged), len(sides[ITEMS]), settings), baseline, settings)
    return found | _ranking_scores(_among(judged[:, None] << 32 | top, pairs) & (top >= 0), relevant, k)


def _among(values: Indices, ascending: Indices) -> NDArray[np.bool_]:
    return np.asarray(np.searchsorted(ascending, values, "right") > np.searchsorted(ascending, values))
