"""Holds some ratings out, to score a model on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.ratings import BYTES_PER_ID, Ratings, as_ratings
from coresift.dispatch.settings import current

SHARE = 0.2
BYTES_PER_RATING = 24  # both results, and the places of the larger


def _at_random(ratings: Ratings, share: float, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Pairs are drawn in sorted order, so the order of the lines does not matter."""
    pairs = len(ratings._distinct(adding=False).columns)
    drawn, chosen, done = np.zeros(pairs, np.bool_), np.empty(ratings.n_ratings, np.bool_), 0
    drawn[: min(round(share * pairs), max(pairs - 1, 0))] = True
    rng.shuffle(drawn)
    for some, users in ratings._runs():
        own, numbers = np.unique(users.astype(np.int64) << 32 | ratings._rows.columns[some], return_inverse=True)
        chosen[some], done = drawn[done + numbers], done + len(own)
    return chosen


def _by_time(ratings: Ratings, share: float) -> NDArray[np.bool_]:
    """Ratings of one time stay together, on the side that comes nearer to the share."""
    if (times := ratings._times) is None:
        raise ValueError("method='time' needs ratings with times")
    if not (wanted := round(share * len(times))):
        return np.zeros(len(times), np.bool_)
    cut = np.partition(times, len(times) - wanted)[len(times) - wanted]
    after, since = times > cut, times >= cut
    return np.asarray(after if since.all() or wanted - after.sum() < since.sum() - wanted else since)


def _last(ratings: Ratings) -> NDArray[np.bool_]:
    """Choose each user's last item, if there is another. Unlike a share, that needs no sort by item."""
    chosen = np.empty(ratings.n_ratings, np.bool_)
    for some, users in ratings._runs():
        items, ends = ratings._rows.columns[some], np.flatnonzero(np.diff(users.astype(np.int64), append=-1))
        latest = ends if ratings._times is None else np.lexsort((ratings._times[some], users))[ends]
        counts = np.diff(ends, prepend=-1)
        held = items == np.repeat(items[latest], counts)
        chosen[some] = held & np.repeat(np.diff(np.cumsum(held)[ends], prepend=0) < counts, counts)
    return chosen


def _last_share(ratings: Ratings, share: float) -> NDArray[np.bool_]:
    """Choose each user's latest items: that share of them, but at least one and not all. Repeats go with the latest."""
    chosen = np.empty(ratings.n_ratings, np.bool_)
    for some, users in ratings._runs():
        order = np.arange(len(users)) if ratings._times is None else np.lexsort((ratings._times[some], users))
        newest_first = order[::-1]
        pairs = (users.astype(np.int64) << 32 | ratings._rows.columns[some])[newest_first]
        pairs, ages, numbers = np.unique(pairs, return_index=True, return_inverse=True)
        _, firsts, counts = np.unique(pairs >> 32, return_index=True, return_counts=True)
        by_age = np.lexsort((ages, pairs >> 32))
        wanted = np.minimum(np.maximum(np.rint(share * counts), 1), counts - 1)
        held = np.empty(len(pairs), np.bool_)
        held[by_age] = np.arange(len(pairs)) < np.repeat(firsts + wanted, counts)
        chosen[some][newest_first] = held[numbers]
    return chosen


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
    ratings, method = as_ratings(r, "r"), arrays.choice(method, "method", ("random", "time", "last"))
    if not 0 < (share := arrays.number(SHARE if test_size is None else test_size, "test_size")) < 1:
        raise ValueError(f"test_size must be a share between 0 and 1, not {test_size}")
    each = BYTES_PER_RATING + 8 * ratings.has_times + 8 * (ratings is not r) * (1 + ratings.has_times)
    current().require(
        each * ratings.n_ratings + BYTES_PER_ID * (ratings.n_users + ratings.n_items), f"splitting {ratings}"
    )
    if method == "random":
        chosen = _at_random(ratings, share, np.random.default_rng(arrays.seed_of(random_state)))
    elif method == "time":
        chosen = _by_time(ratings, share)
    else:
        chosen = _last(ratings) if test_size is None else _last_share(ratings, share)
    return ratings._where(~chosen), ratings._where(chosen)
