"""The safety margins that both backends give the float32 filter."""

from coresift.kernels.distance import MARGIN, SLACK, MetricSpace
from coresift.kernels.gain import FilterMode


def filter_margins(space: MetricSpace, mode: FilterMode) -> tuple[float, float, float]:
    """Return the filter's error bias, and the scale and slack that turn a true distance into a threshold for it.

    A bound must miss no row, so the filter's distances err low and the thresholds high. An estimate errs neither way.
    """
    if mode is FilterMode.ESTIMATE:
        return space.lean(0), space.gauge, 0.0
    return space.lean(-1), space.gauge * (1 + MARGIN), SLACK
