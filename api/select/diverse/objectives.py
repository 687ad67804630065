"""The two objectives of diversity, and what the triangle inequality says of them."""

from typing import Any

from coresift.data import arrays
from coresift.kernels.distance import Metric, MetricSpace

OBJECTIVES = ("max_min", "max_sum")


def is_max_sum(objective: Any) -> bool:
    """Check the option `objective`, and return whether it is "max_sum"."""
    return arrays.choice(objective, "objective", OBJECTIVES) == "max_sum"


def doubling_factor(metric: Metric) -> int:
    """Return how far apart two rows can be if both are within a distance of 1 from a third.

    That is 2 by the triangle inequality, and 4 where the distance is the square of a true metric.
    """
    return 4 if metric in (Metric.SQEUCLIDEAN, Metric.COSINE) else 2


def separation_bound(space: MetricSpace, last_gap: float) -> float | None:
    """Bound the least distance among any k rows, given that of the k-th farthest point to the earlier ones.

    Every row is within `last_gap` of one of those k − 1 picks, so two of any k rows are that near to the same pick.
    A precomputed matrix need not be a metric, and gets no bound.
    """
    return None if space.metric == Metric.GIVEN else doubling_factor(space.metric) * last_gap * (1 + 1e-8)
