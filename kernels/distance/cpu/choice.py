"""The end of every filter in a k-means step: exact distances choose among the centres that are not ruled out."""

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance import MARGIN, SLACK
from coresift.kernels.distance.centres import NO_LABEL, Membership
from coresift.kernels.distance.cpu.exact import SQEUCLIDEAN, ScaledRows, distance
from coresift.kernels.distance.cpu.tile import PANEL
from coresift.kernels.jit import Integer, step
from coresift.kernels.masks import lowest_bit
from coresift.kernels.types import F32Array


@step
def squared_distance(rows: ScaledRows, row: Integer, centres: ScaledRows, centre: Integer) -> float:
    return distance(SQEUCLIDEAN, 0, rows, np.uint64(row), centres, np.uint64(centre))


@step
def ceiling(least: float, filter_scale: float) -> float:
    """Return the filtered distance below which a centre may be as near as `least`."""
    return least * filter_scale * (1 + MARGIN) + SLACK


@step
def choose_centre(
    rows: ScaledRows,
    row: Integer,
    centres: ScaledRows,
    filter_scale: float,
    membership: Membership,
    bounds: F32Array,
    max_exact: int,
) -> int:
    """Return a row's nearest centre, and store its distance; or `NO_LABEL`, if that takes over `max_exact` distances.

    `bounds` are its filtered distances, in whole panels. Those that are measured are raised to the exact ones. If the
    row has a label, its stored distance must be that to the labelled centre.
    """
    best, least = np.int64(membership.labels[row]), membership.distances[row]
    lows = v.singles(bounds, 0)
    for at in range(PANEL, len(bounds), PANEL):
        lows = v.minimum(lows, v.singles(bounds, at))
    lowest = v.lowest(lows)
    done = -1  # the centre that the first turn tried
    for turn in range(2):  # first the centre with the lowest bound, which mostly rules out the rest
        if turn and max_exact < len(bounds):
            n_left = 0
            for at in range(0, len(bounds), PANEL):
                n_left += v.popcount(v.as_bits(v.singles(bounds, at) < ceiling(least, filter_scale)))
            if n_left > max_exact:
                return NO_LABEL
        for at in range(0, len(bounds), PANEL):
            panel_bounds = v.singles(bounds, at)
            lanes = (
                v.as_bits(panel_bounds < ceiling(least, filter_scale)) if turn else ~v.as_bits(lowest < panel_bounds)
            )
            lanes &= ~(-2 << PANEL - 1)
            while lanes and (turn or done < 0):
                other = at + lowest_bit(lanes)
                lanes &= lanes - 1
                if other != best and other != done:
                    to_other = squared_distance(rows, row, centres, other)
                    bounds[np.uint64(other)] = to_other * filter_scale * (1 - MARGIN)
                    if best == NO_LABEL or to_other < least or (to_other == least and other < best):
                        best, least = np.int64(other), to_other
                done = done if turn else other
    membership.distances[row] = least
    return int(best)
