"""The step that shrinks the rows of a `CoresetStream` to a core-set.

For "max_min", the kept rows start with *anchors*. Invariant: every row seen is within twice the threshold of an
anchor. Anchors are dropped only when the threshold at least doubles (Charikar, Chekuri, Feder and Motwani, STOC 1997),
so the errors form a geometric series. The rest of the core-set holds the next farthest points.

For "max_sum", the anchors are the k picks so far. The rest holds the rows that come nearest to replacing one.
"""

from typing import NamedTuple

import numpy as np

from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import StopCriteria
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.distance.host.farthest import farthest
from coresift.kernels.types import I64Array
from coresift.select.constraints import size_constraint
from coresift.select.diverse.farthest import farthest_from
from coresift.select.diverse.max_sum import best_swaps, max_sum
from coresift.select.diverse.objectives import doubling_factor
from coresift.select.diverse.pool import DiversityProblem


def plain_problem(n: int, k: int, summing: bool, effort: int | None = 0, seed: int = 0) -> DiversityProblem:
    """Return the problem of picking any `k` of `n` rows."""
    return DiversityProblem(size_constraint(n, k), np.empty(0, np.int64), summing, None, effort, seed)


class Shrunk(NamedTuple):
    """The indices of the rows to keep, anchors first; the number of anchors; and the new threshold."""

    kept: I64Array
    anchors: int
    threshold: float


def shrink_max_min(
    points: DevicePoints, executor: SerialExecutor, k: int, size: int, anchors: int, threshold: float
) -> Shrunk:
    """Choose `size` rows to keep. The first `anchors` of the points are the present anchors."""
    # Each search makes one pick too many, whose distance shows whether the others cover all rows.
    if anchors:
        picks = farthest(points, np.arange(anchors), StopCriteria(size - anchors + 1), None, executor)
        if picks.scores[-1] <= threshold:
            new_anchors = int((picks.scores > threshold).sum())
            return Shrunk(np.append(np.arange(anchors), picks.rows[:-1]), anchors + new_anchors, threshold)
    picks = farthest_from(points, executor, 0, StopCriteria(size + 1))
    threshold = max(doubling_factor(points.space.metric) * threshold, float(picks.scores[-1]))
    return Shrunk(picks.rows[:-1], max(k, int((picks.scores[:-1] > threshold).sum())), threshold)


def shrink_max_sum(
    points: DevicePoints, executor: SerialExecutor, k: int, size: int, anchors: int, threshold: float
) -> Shrunk:
    """As `shrink_max_min`. The threshold plays no part."""
    problem = plain_problem(len(points), k, summing=True)
    picks = max_sum(points, executor, problem, np.arange(k) if anchors else None)
    runners_up, _ = best_swaps(points, executor, problem, picks, size - k)
    return Shrunk(np.append(picks, runners_up), k, threshold)
