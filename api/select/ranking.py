"""Finding the highest of many scores, again and again, while scores only fall."""

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.gain.host.front import keep_leading, take_highest
from coresift.kernels.types import F64Array, I64Array

FRONT_SHARE = 32  # the front holds 1 in this many scores: finding it reads them all, and using it reads only those
MIN_FRONT = 2048  # reading fewer scores saves nothing beside NumPy's overhead
CLOSED = -np.inf  # the score of a candidate that may not be picked


def highest(scores: F64Array, count: int) -> I64Array:
    """Return the indices of the `count` highest scores, in ascending order. The lower index wins a tie."""
    if len(scores) <= count:
        return np.arange(len(scores))
    if count == 1:
        return np.array([scores.argmax()])
    ordered, indices = scores.astype(np.float64), np.empty(count, np.int64)
    ordered.partition(-count)
    return indices[: take_highest(np.ascontiguousarray(scores, np.float64), ordered[-count:], indices)]


class Ranking:
    """The scores ``gains / divisors`` at some ascending `indices`. *Slot* i has the score of ``indices[i]``.

    It keeps a *front* of the leading slots, so that most queries need not read all scores.
    Invariant: ordered by falling score and then by slot, no slot outside the front comes before `_cutoff`.
    """

    def __init__(self, indices: I64Array, gains: F64Array, divisors: F64Array) -> None:
        self.indices = indices
        self._divisors = divisors[indices]
        self.scores = gains[indices] / self._divisors
        self._front = np.empty(0, np.int64)
        self._cutoff = np.inf, -1  # the score and the slot that came last when the front was chosen

    def update(self, slots: I64Array | NDArray[np.bool_], gains: F64Array) -> None:
        self.scores[slots] = gains / self._divisors[slots]

    def top(self, count: int) -> I64Array:
        """Return the slots of the `count` highest scores that are not `CLOSED`, in ascending order."""
        cutoff_score, cutoff_slot = self._cutoff
        scores = np.empty(len(self._front))
        n_leading = keep_leading(self.scores, self._front, cutoff_score, cutoff_slot, scores)
        self._front, scores = self._front[:n_leading], scores[:n_leading]

        size = max(4 * count, len(self.scores) // FRONT_SHARE, MIN_FRONT)
        is_too_small = len(scores) < count and cutoff_score > CLOSED
        if is_too_small or len(scores) > 4 * size:
            front = highest(self.scores, size)
            self._front = front[self.scores[front] > CLOSED]
            scores = self.scores[self._front]
            self._cutoff = CLOSED, -1
            if len(scores) == size:
                last = size - 1 - int(scores[::-1].argmin())
                self._cutoff = scores[last], int(self._front[last])
        return self._front[highest(scores, count)]

    def at_least(self, score: float) -> I64Array:
        """Return the slots that reach a finite `score`, in ascending order."""
        if score > self._cutoff[0]:
            return self._front[self.scores[self._front] >= score]
        return (self.scores >= score).nonzero()[0]
