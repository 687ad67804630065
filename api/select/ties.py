"""When two gains count as equal, so that rounding decides no pick and the lower index wins.

A tie is a share of the best gain. But in facility location, the gain of reaching a far group of rows dwarfs the cost
that will remain, and all of the group's rows would tie. So a tie is also held to a share of that cost. Where this is
finer than gains can resolve, the rivals are compared by the cost that each leaves on each row.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from coresift.kernels.distance import TIE
from coresift.kernels.types import F64Array

MOST_GAIN = 1000  # times the remaining cost: larger gains get no wider a tie
NARROWEST = 1e-3  # of the usual tie: the rounding of a gain's sum stays below it
ROUNDING = 1e-14  # of one distance
PROBES, NEIGHBOURS = 32, 256  # the rows, and the candidates, whose distances give the estimate of the remaining cost
LOW_QUANTILE = 0.1  # among many groups, only some probes have a neighbour from their own


def remaining_cost(least_costs: F64Array, rows: int) -> float:
    """Estimate the cost of all `rows` after many picks, from the cost of a few at a near candidate."""
    known = np.sort(least_costs[(least_costs > 0) & (least_costs < math.inf)])
    return rows * float(known[int(LOW_QUANTILE * len(known))]) if len(known) else math.inf


class Ties(NamedTuple):
    share: float
    """Of the best score, usually. It is 0 for whole numbers."""
    remaining: float
    """The estimate of the remaining cost, in the unit of the scores, or infinity."""

    def are_narrowed(self, best: float) -> bool:
        return bool(self.share) and abs(best) > MOST_GAIN * self.remaining

    def are_unresolved(self, best: float) -> bool:
        """Say whether scores that tie with `best` may differ by enough to matter."""
        return self.are_narrowed(NARROWEST * best)

    def least(self, best: float) -> float:
        """Return the least score that ties with `best`."""
        return best - self.share * min(abs(best), max(MOST_GAIN * self.remaining, NARROWEST * abs(best)))


def leaves_least(remainders: Iterable[F64Array]) -> int:
    """Return which rival's `Oracle.remainders` are least, on the rows where they differ. The first wins a tie."""
    rivals = iter(remainders)
    winner, least = 0, next(rivals)
    for rival, left in enumerate(rivals, 1):
        differing = np.abs(left - least) > ROUNDING * np.abs(least)
        if (least - left)[differing].sum() > TIE * np.abs(least[differing]).sum():
            winner, least = rival, left
    return winner
