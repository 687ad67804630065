"""The leaders among scores that only fall."""

import numpy as np

from coresift.kernels.types import F64Array, I64Array

FRONT_SHARE = 32  # finding the front reads all scores, and using it reads this share of them
SMALLEST_FRONT = 2048
CLOSED = -np.inf


def highest(scores: F64Array, count: int) -> I64Array:
    """Return the places of the `count` highest scores, ascending. The lower place wins a tie."""
    if len(scores) <= count:
        return np.arange(len(scores))
    if count == 1:
        return np.array([scores.argmax()])
    cut = np.partition(scores, -count)[-count]
    kept = scores >= cut
    if (extra := np.count_nonzero(kept) - count) > 0:
        kept[(scores == cut).nonzero()[0][-extra:]] = False
    return np.flatnonzero(kept)


class Ranking:
    """Scores of some `places`, which ascend. A front of leaders is kept, so that most queries do not read them all.

    Invariant: by score and then by place, no place outside the front comes before `_last`.
    """

    def __init__(self, places: I64Array, gains: F64Array, divisors: F64Array) -> None:
        self.places, self._divisors = places, divisors[places]
        self.scores = gains[places] / self._divisors
        self._front, self._last = places[:0], (np.inf, -1)

    def update(self, slots: I64Array, gains: F64Array) -> None:
        self.scores[slots] = gains / self._divisors[slots]

    def top(self, count: int) -> I64Array:
        """Return the open slots with the `count` highest scores, ascending. Slot i is that of ``places[i]``."""
        (score, slot), scores = self._last, self.scores[self._front]
        leading = (scores > score) | ((scores == score) & (self._front <= slot))
        self._front, scores = self._front[leading], scores[leading]
        size = max(4 * count, len(self.scores) // FRONT_SHARE, SMALLEST_FRONT)
        if (len(scores) < count and score > CLOSED) or len(scores) > 4 * size:
            front = highest(self.scores, size)
            self._front = front[self.scores[front] > CLOSED]
            scores, self._last = self.scores[self._front], (CLOSED, -1)
            if len(scores) == size:
                last = size - 1 - int(scores[::-1].argmin())
                self._last = scores[last], int(self._front[last])
        return self._front[highest(scores, count)]

    def at_least(self, score: float) -> I64Array:
        """Return the slots that reach a finite score, ascending."""
        if score > self._last[0]:
            return self._front[self.scores[self._front] >= score]
        return (self.scores >= score).nonzero()[0]
