"""Rows in the form that the CPU kernels take, and what those cost."""

import numpy as np

from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.distance.cpu import exact, tile
from coresift.kernels.distance.cpu.tile import GROUP, PANEL, Packed
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import I64Array
from coresift.kernels.vectors import aligned

CHUNK_NUMBERS = 2**16  # packed at once, so that they are still in L2 when they are used


def exact_seconds(metric: Metric, width: int) -> float:
    """Return the time of one exact distance."""
    return 3e-9 + (0 if metric == Metric.GIVEN else 1e-10 * width)


def filter_seconds(width: int) -> float:
    return (width + 10) * 1e-11


def rows_of(cloud: Points) -> exact.ScaledRows:
    return cloud.rows, cloud.scale


def chunks(first: int, last: int, width: int, granule: int) -> list[slice]:
    step = (CHUNK_NUMBERS // width // granule + 1) * granule
    return [slice(left, min(left + step, last)) for left in range(first, last, step)]


def groups_of(space: MetricSpace, cloud: Points, among: I64Array) -> Packed:
    """Return some rows for the short side of the tile."""
    count = -(-len(among) // GROUP)
    out = np.empty((count, GROUP, cloud.width), np.float32), np.empty((count, GROUP), np.float32)
    tile.pack_groups(int(space.metric), rows_of(cloud), among, (space.centre, space.unit), out)
    return out


def panels_of(space: MetricSpace, cloud: Points, among: I64Array, thread_pool: ThreadPool) -> Packed:
    count = -(-len(among) // PANEL)
    values, norms = aligned((count, cloud.width, PANEL), np.float32), aligned((count, PANEL), np.float32)

    def job(first: int, last: int) -> None:
        for some in chunks(first, last, cloud.width * PANEL, 1):
            own = among[some.start * PANEL : some.stop * PANEL]
            tile.transpose(groups_of(space, cloud, own), len(own), (values[some], norms[some]))

    spread_range(thread_pool, count, values.size * 1e-9, job)
    return values, norms
