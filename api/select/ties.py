"""When two gains count as equal, so that rounding decides no pick and the lower index wins.

Usually, gains within a small share of the best are a tie. But in facility location, the gain of reaching a far group of
rows can dwarf the cost that will remain, and then all of the group's rows would tie. So there are two more stages:

- The tie is *narrowed* to that share of a multiple of the remaining cost.
- Where even that is finer than a gain's rounding, the tie is *unresolved*. The rivals are then compared by the cost
  that each leaves on each row.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from coresift.kernels.distance import TIE
from coresift.kernels.types import F64Array

MAX_GAIN_RATIO = 1000  # a gain of more than this many times the remaining cost gets no wider a tie
MIN_TIE_SHARE = 1e-3  # of the usual tie: the narrowest tie that is still wider than the rounding of a gain's sum
DISTANCE_ERROR = 1e-14  # the relative rounding error of one distance

# The remaining cost is estimated from the distances between a few rows and a few candidates.
SAMPLED_ROWS = 32
SAMPLED_CANDIDATES = 256
LOW_QUANTILE = 0.1  # if there are many groups, only some sampled rows have a sampled candidate in their own


def remaining_cost(sampled_costs: F64Array, n_rows: int) -> float:
    """Estimate the cost of `n_rows` rows after many picks, from the costs of a few rows at a near candidate."""
    known = np.sort(sampled_costs[(sampled_costs > 0) & (sampled_costs < math.inf)])
    return n_rows * float(known[int(LOW_QUANTILE * len(known))]) if len(known) else math.inf


class Ties(NamedTuple):
    """The rule for ties in one search."""

    share: float
    """The usual tie, as a share of the best score. It is 0 for whole numbers."""
    remaining: float
    """The estimate of the remaining cost, in the unit of the scores, or infinity."""

    def are_narrowed(self, best: float) -> bool:
        """Return whether the tie with `best` is narrower than the usual one."""
        return bool(self.share) and abs(best) > MAX_GAIN_RATIO * self.remaining

    def are_unresolved(self, best: float) -> bool:
        """Return whether scores that tie with `best` may still differ by enough to matter."""
        return self.are_narrowed(MIN_TIE_SHARE * best)

    def least_tying(self, best: float) -> float:
        """Return the least score that ties with `best`."""
        return best - self.share * min(abs(best), max(MAX_GAIN_RATIO * self.remaining, MIN_TIE_SHARE * abs(best)))


def least_cost_rival(costs_after: Iterable[F64Array]) -> int:
    """Return which rival's `Oracle.costs_after` are least, on the rows where they differ. The first wins a tie."""
    rivals = iter(costs_after)
    winner, least = 0, next(rivals)
    for rival, costs in enumerate(rivals, 1):
        differing = np.abs(costs - least) > DISTANCE_ERROR * np.abs(least)
        if (least - costs)[differing].sum() > TIE * np.abs(least[differing]).sum():
            winner, least = rival, costs
    return winner
