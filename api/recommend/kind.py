"""`guess_kind`: tells counts of what users did from ratings, and so which model to fit."""

from typing import Any, Literal, NamedTuple

import numpy as np

from coresift.data.ratings import Ratings, WorkerRatings, as_ratings_in_place
from coresift.data.roles import names_counts
from coresift.data.shards.ratings import MAX_SAMPLE, RatingShards
from coresift.data.worker_parts import reading_executor
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.settings import current
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.types import F32Array

MAX_STARS = 10  # the top of the usual scales of stars
MAX_PERCENT = 100  # the top of any usual scale
VALUE_BYTES = 8  # for the copy of a value that the median sorts, and for masks


class KindGuess(NamedTuple):
    """What `guess_kind` returns."""

    kind: Literal["implicit", "explicit"]
    reason: str
    """A clause that can follow "because"."""


def _guess(values: F32Array, name: str) -> KindGuess:
    lowest, highest = float(values.min()), float(values.max())
    if lowest == highest:
        return KindGuess("implicit", "there are no values" if lowest == 1 else f"every value is {lowest:g}")
    ones = int(np.count_nonzero(values == 1))
    if lowest == 0 and ones == np.count_nonzero(values):
        return KindGuess("implicit", "the values are only 0 and 1")
    named_as_counts = names_counts(name)
    if named_as_counts is not None:
        return KindGuess("implicit" if named_as_counts else "explicit", f"the values are named {name!r}")
    # Ratings spread over a small scale. Counts are mostly small, with a long tail.
    if highest <= MAX_STARS:
        are_counts = lowest == 1 and 2 * ones > len(values)
    else:
        are_counts = highest > MAX_PERCENT or (lowest >= 0 and 3 * float(np.median(values)) < highest)
    subject = f"the values, from {lowest:g} to {highest:g},"
    if are_counts:
        return KindGuess("implicit", f"{subject} look like counts")
    return KindGuess("explicit", f"{subject} look like ratings")


def _spaced_values(ratings: Ratings, _: SerialExecutor, comm: Communicator, stride: int) -> F32Array:
    """The spacing runs through all ranks, so that the sample does not depend on their number."""
    n_before = sum(comm.all_gather(ratings.n_ratings)[: comm.rank])
    return ratings.values[-n_before % stride :: stride].copy()


def _sample(ratings: WorkerRatings) -> F32Array:
    """Return evenly spaced values, or all if they are few."""
    with reading_executor(ratings._placed(current())) as executor:
        stride = ratings.n_ratings // MAX_SAMPLE + 1
        return np.concatenate(executor.group(_spaced_values, ratings._all_intervals(executor), stride=stride).collect())


def guess_kind(r: Any, *, name: str | None = None) -> KindGuess:
    """Guess whether values are counts, for `ImplicitALS`, or ratings, for `ExplicitALS`, as ``coresift train`` does.

    The first of these rules that applies decides:

    1. Values that are all equal, or only 0 and 1, are counts.
    2. A `name` such as ``plays`` or ``clicks`` means counts, and one such as ``rating`` or ``stars`` means ratings.
    3. Values up to 10 are counts if 1 is the lowest and more than half of them are 1.
    4. Larger values are counts if they pass 100; or if none is negative and the median is under a third of the top.

    Parameters
    ----------
    r : Ratings, shards or SciPy sparse matrix
        Large shards, and many ratings on the workers, are judged by an evenly spaced sample.
    name : str, optional
        The name of the column of values. Ratings from a file or a frame, and shards, know their own.

    Returns
    -------
    kind : {"implicit", "explicit"}
    reason : str

    Examples
    --------
    >>> import coresift as cs
    >>> r = cs.Ratings.from_arrays([1, 1, 2], ["tea", "jam", "tea"], [5, 2, 4])
    >>> cs.guess_kind(r)
    KindGuess(kind='explicit', reason='the values, from 2 to 5, look like ratings')
    >>> cs.guess_kind(r, name="plays").kind
    'implicit'
    """
    if not isinstance(name, str | None):
        raise TypeError(f"name must be the name of the column of values, as text, not {type(name).__name__}")
    ratings = r if isinstance(r, RatingShards) else as_ratings_in_place(r, "r")
    if not ratings.n_ratings:
        raise ValueError("r has no ratings")
    if isinstance(ratings, RatingShards):
        return _guess(ratings._sample(), ratings._value_name if name is None else name)
    if isinstance(ratings, WorkerRatings):
        return _guess(_sample(ratings), ratings._value_name if name is None else name)
    current().require(VALUE_BYTES * ratings.n_ratings, f"looking at the values of {ratings}")
    return _guess(ratings.values, ratings._value_name if name is None else name)
