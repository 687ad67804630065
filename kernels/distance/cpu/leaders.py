"""The float32 filter of a k-means step, with the tile turned around: rows are its panels, and centres its groups.

No lane is then padding, and each lane keeps its row's two lowest bounds, with no step across lanes. The centre with the
lowest is measured exactly, which mostly rules out the second lowest, and so all others.
"""

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance import MetricSpace, Points, exact_seconds
from coresift.kernels.distance.centres import Labels, Membership
from coresift.kernels.distance.cpu import tile
from coresift.kernels.distance.cpu.choice import ceiling, squared_distance
from coresift.kernels.distance.cpu.exact import SQEUCLIDEAN, ScaledRows
from coresift.kernels.distance.cpu.packing import filter_seconds, groups_of, rows_of
from coresift.kernels.distance.cpu.tile import GROUP, PANEL, Frame, Packed
from coresift.kernels.jit import kernel, step
from coresift.kernels.types import F32Array, I64Array
from coresift.kernels.vectors import Vector

MAX_CENTRES = 2**24  # a lane holds a centre's index as a float32
MAX_COLUMNS = 1024  # so that a panel, and the rows that it is made from, stay in L2
PACKING_SECONDS = 3e-10  # for each number of a row

Leaders = tuple[Vector, Vector, Vector]
"""For each lane: the lowest bound, the second lowest, and the centre that has the lowest."""


def applies(width: int, k: int) -> bool:
    return k <= MAX_CENTRES and width <= MAX_COLUMNS


def useful_neighbours(width: int, k: int) -> int:
    """Return how many of a centre's neighbours a row can try in less time than this filter takes."""
    return int((width * PACKING_SECONDS + k * filter_seconds(width)) / exact_seconds(SQEUCLIDEAN, width))


@step
def _with_centre(leaders: Leaders, bounds: Vector, centre: int) -> Leaders:
    lowest, second, best = leaders
    return (
        v.minimum(bounds, lowest),
        v.minimum(v.maximum(bounds, lowest), second),
        v.where(bounds < lowest, centre, best),
    )


@step
def _find_leaders(error_bias: float, groups: Packed, panel: Packed, out: F32Array) -> None:
    """Write the last two `Leaders` of a panel's rows to the rows of `out`."""
    none = v.singles(panel[1], 0) + np.inf
    leaders = none, none, v.minimum(none, 0)
    for group in range(len(groups[0])):
        s0, s1, s2, s3, s4, s5 = tile.sums(SQEUCLIDEAN, np.float32(error_bias), groups, group, panel, 0)
        top = group * GROUP
        leaders = _with_centre(_with_centre(_with_centre(leaders, s0, top), s1, top + 1), s2, top + 2)
        leaders = _with_centre(_with_centre(_with_centre(leaders, s3, top + 3), s4, top + 4), s5, top + 5)
    v.store(out, 0, leaders[1])
    v.store(out, PANEL, leaders[2])


@kernel
def _assign(
    rows: ScaledRows,
    first: int,
    undecided: I64Array,
    frame: Frame,
    centres: ScaledRows,
    groups: Packed,
    error_bias: float,
    filter_scale: float,
    membership: Membership,
    scratch: tuple[F32Array, Packed, F32Array],
    labels: Labels,
) -> int:
    packed_rows, panel, leaders = scratch
    n_left = 0
    for top in range(0, len(undecided), PANEL):
        some = undecided[top : top + PANEL]
        tile.pack_panel(SQEUCLIDEAN, rows, some, frame, packed_rows, panel, 0)
        _find_leaders(error_bias, groups, panel, leaders)
        for lane in range(len(some)):
            row, best = np.uint64(some[lane]), np.uint32(leaders[1, lane])
            is_known = best == membership.labels[row]
            least = membership.distances[row] if is_known else squared_distance(rows, row, centres, best)
            if leaders[0, lane] < ceiling(least, filter_scale):
                undecided[n_left] = row
                n_left += 1
            else:
                labels[row - np.uint64(first)], membership.distances[row] = best, least
    return n_left


class LeaderFilter:
    """One step's filter for some points."""

    def __init__(self, space: MetricSpace, points: Points, centres: Points) -> None:
        self._points = points
        groups = groups_of(space, centres, np.arange(len(centres)))
        groups[1].reshape(-1)[len(centres) :] = np.inf  # so that the padding never leads
        self._step = (space.centre, space.unit), rows_of(centres), groups, space.error_bias(-1), space.filter_scale

    def assign(self, first: int, undecided: I64Array, membership: Membership, _: F32Array, labels: Labels) -> int:
        """As `ByteFilter.assign`."""
        width = self._points.width
        panel = v.aligned((1, width, PANEL), np.float32), np.empty((1, PANEL), np.float32)
        scratch = np.empty((PANEL, width), np.float32), panel, np.empty((2, PANEL), np.float32)
        return _assign(rows_of(self._points), first, undecided, *self._step, membership, scratch, labels)
