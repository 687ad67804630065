"""`split`: holds some ratings out of a fit, to score the model on.

Each method returns a mask of the held-out ratings, in the order in which `Ratings` keeps them: user by user.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.ratings import BYTES_PER_ID, Ratings, as_ratings
from coresift.dispatch.settings import current
from coresift.kernels.types import I64Array, U32Array

DEFAULT_TEST_SIZE = 0.2
BYTES_PER_RATING = 24  # for both results, and the indices of the larger


def _pair_keys(users: U32Array, items: U32Array) -> I64Array:
    return np.asarray(users.astype(np.int64) << 32 | items, np.int64)


def _random_pairs(ratings: Ratings, share: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Hold out a random share of the distinct pairs, but never all, each with its repeats.

    The draws go to the pairs in sorted order, so the order of the ratings does not matter.
    """
    n_pairs = len(ratings._distinct(adding=False).columns)
    drawn = np.zeros(n_pairs, np.bool_)
    drawn[: min(round(share * n_pairs), max(n_pairs - 1, 0))] = True
    rng.shuffle(drawn)
    held_out = np.empty(ratings.n_ratings, np.bool_)
    pairs_done = 0
    for batch, users in ratings._runs():
        pairs, pair_of_rating = np.unique(_pair_keys(users, ratings._rows.columns[batch]), return_inverse=True)
        held_out[batch] = drawn[pairs_done + pair_of_rating]
        pairs_done += len(pairs)
    return held_out


def _latest_ratings(ratings: Ratings, share: float) -> NDArray[np.bool_]:
    """Hold out everything after one moment. Ratings at that moment stay together, where that is nearer to the share."""
    times = ratings._times
    if times is None:
        raise ValueError("method='time' needs ratings with times; give them times, or use another method")
    wanted = round(share * len(times))
    if not wanted:
        return np.zeros(len(times), np.bool_)
    moment = np.partition(times, len(times) - wanted)[len(times) - wanted]
    after, since = times > moment, times >= moment
    return np.asarray(after if since.all() or wanted - after.sum() < since.sum() - wanted else since)


def _last_item(ratings: Ratings) -> NDArray[np.bool_]:
    """Hold out each user's last item with its repeats, if the user has another. This needs no sort by item."""
    held_out = np.empty(ratings.n_ratings, np.bool_)
    for batch, users in ratings._runs():
        items = ratings._rows.columns[batch]
        ends = np.flatnonzero(np.diff(users.astype(np.int64), append=-1))  # each user's last position
        counts = np.diff(ends, prepend=-1)
        latest = ends if ratings._times is None else np.lexsort((ratings._times[batch], users))[ends]
        is_last_item = items == np.repeat(items[latest], counts)
        has_another = np.diff(np.cumsum(is_last_item)[ends], prepend=0) < counts
        held_out[batch] = is_last_item & np.repeat(has_another, counts)
    return held_out


def _last_share(ratings: Ratings, share: float) -> NDArray[np.bool_]:
    """Hold out the latest `share` of each user's items: at least one, but not all. An item's last repeat dates it."""
    held_out = np.empty(ratings.n_ratings, np.bool_)
    for batch, users in ratings._runs():
        order = np.arange(len(users)) if ratings._times is None else np.lexsort((ratings._times[batch], users))
        newest_first = order[::-1]
        keys = _pair_keys(users, ratings._rows.columns[batch])[newest_first]
        keys, ages, pair_of_rating = np.unique(keys, return_index=True, return_inverse=True)
        _, first_pairs, counts = np.unique(keys >> 32, return_index=True, return_counts=True)
        by_user_and_age = np.lexsort((ages, keys >> 32))
        wanted = np.minimum(np.maximum(np.rint(share * counts), 1), counts - 1)
        pair_held_out = np.empty(len(keys), np.bool_)
        pair_held_out[by_user_and_age] = np.arange(len(keys)) < np.repeat(first_pairs + wanted, counts)
        held_out[batch][newest_first] = pair_held_out[pair_of_rating]
    return held_out


def split(
    r: Any,
    test_size: float | None = None,
    *,
    method: str = "random",
    random_state: int | np.random.Generator | None = 0,
) -> tuple[Ratings, Ratings]:
    """Return the ratings to fit, and those to score on. Both keep all the ids.

    Parameters
    ----------
    r : Ratings or SciPy sparse matrix
    test_size : float, optional
        The share to hold out. By default 0.2, or for ``"last"`` one item of each user.
    method : {"random", "time", "last"}, default "random"
        Random pairs of a user and an item, each with all its repeats. Or everything after one moment. Or each user's
        last items, by time or else by position: at least one, if the user has another.
    random_state : int, numpy.random.Generator or None, default 0

    Examples
    --------
    >>> import coresift as cs
    >>> train, test = cs.split(cs.Ratings.from_arrays([1, 1, 2], ["tea", "jam", "tea"]), method="last")
    >>> test.to_arrays()[:2]
    (array([1]), array(['jam'], dtype=object))
    """
    ratings = as_ratings(r, "r")
    method = arrays.choice(method, "method", ("random", "time", "last"))
    share = arrays.number(DEFAULT_TEST_SIZE if test_size is None else test_size, "test_size")
    if not 0 < share < 1:
        raise ValueError(f"test_size must be a share between 0 and 1, not {test_size}")
    time_bytes = 8 if ratings.has_times else 0
    rating_bytes = BYTES_PER_RATING + time_bytes
    if ratings is not r:  # they were converted or loaded for this call
        rating_bytes += 8 + time_bytes
    needed = rating_bytes * ratings.n_ratings + BYTES_PER_ID * (ratings.n_users + ratings.n_items)
    current().require(needed, f"splitting {ratings}")
    if method == "random":
        held_out = _random_pairs(ratings, share, np.random.default_rng(arrays.seed_of(random_state)))
    elif method == "time":
        held_out = _latest_ratings(ratings, share)
    else:
        held_out = _last_item(ratings) if test_size is None else _last_share(ratings, share)
    return ratings._where(~held_out), ratings._where(held_out)
