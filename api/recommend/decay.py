"""Lets old events fade. An event's value is halved for each half-life by which it is older than the latest one.

That comes first: repeats then add, and `weighting` turns the sums into weights. A model's history holds the sums as
they are at its latest event. So it needs no times, and an update multiplies it by one number.
"""

import copy
import dataclasses
import datetime
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.errors import InputError, Option
from coresift.data.ratings import Ratings, WorkerRatings
from coresift.data.worker_parts import reading_executor
from coresift.dispatch.settings import current
from coresift.kernels.types import F32Array, F64Array
from coresift.recommend.history import History

MIN_VALUE = 2.0**-20  # nothing fades further: an old event stays seen, and says what a user who has no others likes
EVENTS_AT_ONCE = 2**14  # their temporary arrays are too small to count against a memory limit
SECOND = np.timedelta64(1, "s")

HalfLife = float | datetime.timedelta | np.timedelta64 | None


def checked_half_life(half_life: Any) -> float | None:
    """Check the option, and return it as a number. A duration becomes its seconds."""
    if isinstance(half_life, datetime.timedelta):
        half_life = half_life.total_seconds()
    elif isinstance(half_life, np.timedelta64):
        half_life = half_life.astype("m8[us]") / SECOND
    return None if half_life is None else arrays.number(half_life, "half_life", positive=True)


def _as_numbers(times: NDArray[Any]) -> F64Array:
    """Dates and durations become seconds."""
    if times.dtype.kind == "M":
        times = times - np.datetime64(0, "s")
    return np.asarray(times / SECOND if times.dtype.kind == "m" else times, np.float64)


def _latest_here(ratings: Ratings, _: object = None) -> float:
    assert ratings._times is not None
    return float(_as_numbers(ratings._times.max(keepdims=True))[0]) if ratings.n_ratings else -math.inf


def latest_time(ratings: Ratings, name: str) -> float:
    """Return the time of the last event of the argument `name`, wherever they are."""
    if not ratings.has_times:
        raise InputError(Option("half_life"), f" needs ratings with times, and {name} has none")
    if not isinstance(ratings, WorkerRatings):
        latest = _latest_here(ratings)
    else:
        with reading_executor(ratings._placed(current())) as executor:
            latest = max(executor.map(_latest_here, ratings._all_intervals(executor)).collect())
    if ratings.n_ratings and not math.isfinite(latest):
        raise InputError(Option("half_life"), f" needs finite times, and the latest of {name} is {latest}")
    return latest


def time_span(ratings: Ratings) -> float:
    """Return the time from the first to the last of some ratings in memory, or 0 if that is not finite."""
    assert ratings._times is not None
    first, last = _as_numbers(np.array([ratings._times.min(), ratings._times.max()])).tolist()
    return float(last - first) if math.isfinite(last - first) else 0.0


@dataclasses.dataclass(frozen=True)
class Decay:
    """How the events of one fit have faded."""

    half_life: float
    now: float
    """The time of the latest."""
    is_binary: bool
    """Whether each event starts at 1 or −1, whatever its value."""

    def faded(self, values: F32Array, since: F64Array | float) -> F32Array:
        """Return what is left now of values that held at the time `since`."""
        with np.errstate(over="ignore"):  # an age of infinitely many half-lives leaves 0
            left = np.exp2(np.minimum(np.subtract(since, self.now) / self.half_life, 0))
        sizes = np.abs(values)
        return np.asarray(np.copysign(np.maximum(sizes * left, np.minimum(sizes, MIN_VALUE)), values), np.float32)

    def __call__(self, ratings: Ratings) -> Ratings:
        """Return the same events with their faded values. Those without times, or after `now`, count as new."""
        if isinstance(ratings, WorkerRatings):
            return ratings._changed(self, ratings._counts)
        current().require(ratings._rows.nbytes + 12 * ratings.n_ratings, f"decaying {ratings.n_ratings:,} ratings")
        values, times = ratings._rows.values.copy(), ratings._times
        for first in range(0, len(values), EVENTS_AT_ONCE):
            some = slice(first, first + EVENTS_AT_ONCE)
            fresh = np.sign(values[some]) if self.is_binary else values[some]
            values[some] = self.faded(fresh, self.now if times is None else _as_numbers(times[some]))
        decayed = copy.copy(ratings)
        decayed._rows = ratings._rows._replace(values=values)
        return decayed


def faded_likes(history: History, n_users: int, n_items: int) -> F64Array:
    """Return how many users like each item, if each counts as their faded value, up to 1."""
    likes = np.zeros(n_items)
    for batch in history.batches(n_users):
        np.add.at(likes, batch.columns, batch.values.clip(0, 1).astype(np.float64))
    return likes
