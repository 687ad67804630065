"""The safety margins that both backends give the float32 filter."""

from coresift.kernels.distance import MARGIN, SLACK, MetricSpace
from coresift.kernels.gain import FilterMode


def filter_margins(space: MetricSpace, mode: FilterMode) -> tuple[float, float, float]:
    """Return the filter's error bias, and the scale and slack that turn a true distance into a threshold for it.

    A bound must miss no row, so the filter's distances err low and the thresholds high. An estimate errs neither way.
    """
    if mode is FilterMode.ESTIMATE:
        return space.error_bias(0), space.filter_scale, 0.0
    return space.error_bias(-1), space.filter_scale * (1 + MARGIN), SLACK
