"""The scores of ranked lists, by their *hits*: the relevant items on them."""

import numpy as np
from numpy.typing import NDArray

from coresift.data.ids import IdIndex
from coresift.data.ranked import Ranked
from coresift.data.ratings import Ratings
from coresift.dispatch.settings import current
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F64Array, I64Array
from coresift.recommend.rating_rows import pair_keys

RANKING_SCORES = ("precision", "recall", "ndcg", "map")
ENTRY_BYTES = 64  # for a test rating, a seen item or a slot in a list, with the temporary copies


def is_liked(rows: CSR, threshold: float | None) -> NDArray[np.bool_]:
    return np.asarray(rows.values > 0 if threshold is None else rows.values >= np.float32(threshold))


def is_in_sorted(values: I64Array, ascending: I64Array) -> NDArray[np.bool_]:
    """Like `numpy.isin`, for a second array that is sorted already."""
    return np.asarray(np.searchsorted(ascending, values, "right") > np.searchsorted(ascending, values))


def scores_of_hits(hits: NDArray[np.bool_], n_relevant: I64Array, k: int) -> F64Array:
    """Return a row for each of `RANKING_SCORES`, with a column for each user.

    ``hits[u, i]`` says whether the i-th item on user u's list is relevant, and `n_relevant` counts each user's.
    """
    ranks = np.arange(1, hits.shape[1] + 1)
    n_hits = hits.sum(axis=1)
    max_hits = np.minimum(n_relevant, min(k, int(n_relevant.max())))  # k may be too large for int64
    dcg = (hits / np.log2(ranks + 1)).sum(axis=1)
    ideal_dcg = np.cumsum(1 / np.log2(np.arange(max_hits.max()) + 2))[max_hits - 1]
    precisions_at_hits = (hits * np.cumsum(hits, axis=1) / ranks).sum(axis=1)
    return np.array([n_hits / float(k), n_hits / n_relevant, dcg / ideal_dcg, precisions_at_hits / max_hits])


def of_listed_users(test: Ratings, lists: Ranked) -> Ratings:
    """Return the test ratings of the users that have a list."""
    if lists.queries is None:
        raise ValueError("m is the list of a new user, who has no id by which to find it in test")
    current().require(ENTRY_BYTES * (test.n_ratings + len(lists.queries)), f"scoring {test}")
    users = IdIndex(test.user_ids).find_as_spelled(lists.queries, "m", "user of test")
    is_listed = np.zeros(test.n_users, np.bool_)
    is_listed[users[users >= 0]] = True
    return test._where(is_listed.repeat(test._rows.counts))


def _seen_keys(train: Ratings, test: Ratings) -> I64Array:
    """Return the ascending `pair_keys` of the training ratings, in the indices of `test`. Other ids give negatives."""
    users = IdIndex(test.user_ids).find_as_spelled(train.user_ids, "train", "user of test")
    items = IdIndex(test.item_ids).find_as_spelled(train.item_ids, "train", "item of test")
    return np.sort(users.repeat(train._rows.counts) << 32 | items[train._rows.columns])


def scores_of_lists(lists: Ranked, test: Ratings, train: Ratings | None, k: int, threshold: float | None) -> F64Array:
    """Return `scores_of_hits` for the users of `test` who have a relevant item. Each of them must have a list."""
    assert lists.queries is not None
    ids, scores = (table[:, :k] for table in np.atleast_2d(*lists))
    n_seen = 0 if train is None else train.n_ratings + train.n_users + train.n_items
    current().require(ENTRY_BYTES * (test.n_ratings + test.n_users + n_seen + 2 * ids.size), f"scoring {test}")
    rows = test._distinct(adding=False)
    relevant = pair_keys(rows)[is_liked(rows, threshold)]
    if train is not None:
        relevant = relevant[~is_in_sorted(relevant, _seen_keys(train, test))]
    users, n_relevant = np.unique(relevant >> 32, return_counts=True)
    if not len(users):
        return np.empty((len(RANKING_SCORES), 0))

    own_lists = IdIndex(lists.queries).find(test.user_ids[users])
    is_listed = scores[own_lists] > -np.inf
    items = np.full(is_listed.shape, -1)
    items[is_listed] = IdIndex(test.item_ids).find_as_spelled(ids[own_lists][is_listed], "m", "item of test")
    return scores_of_hits(is_in_sorted(users[:, None] << 32 | items, relevant), n_relevant, k)
