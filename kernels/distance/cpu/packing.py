"""Packs rows into the layouts that the CPU kernels take, and estimates how long those kernels run."""

import numpy as np

from coresift.kernels.distance import MetricSpace, Points
from coresift.kernels.distance.cpu import exact, tile
from coresift.kernels.distance.cpu.tile import GROUP, PANEL, Packed
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import I64Array
from coresift.kernels.vectors import aligned

CHUNK_NUMBERS = 2**16  # packed at once, so that they are still in L2 when they are used


def filter_seconds(width: int) -> float:
    """Return the time of one filtered distance."""
    return (width + 10) * 1e-11


def rows_of(points: Points) -> exact.ScaledRows:
    return points.rows, points.scale


def chunks(first: int, last: int, width: int, granule: int, numbers: int = CHUNK_NUMBERS) -> list[slice]:
    """Cut a range of rows into slices of about so many `numbers`, in multiples of `granule` rows."""
    step = (numbers // width // granule + 1) * granule
    return [slice(left, min(left + step, last)) for left in range(first, last, step)]


def groups_of(space: MetricSpace, points: Points, indices: I64Array) -> Packed:
    """Return the filter's copy of some rows, laid out for the short side of the tile."""
    count = -(-len(indices) // GROUP)
    out = np.empty((count, GROUP, points.width), np.float32), np.empty((count, GROUP), np.float32)
    tile.pack_groups(int(space.metric), rows_of(points), indices, (space.centre, space.unit), out)
    return out


def panels_of(space: MetricSpace, points: Points, indices: I64Array, thread_pool: ThreadPool) -> Packed:
    """Return the filter's copy of some rows, laid out for the long side of the tile."""
    count = -(-len(indices) // PANEL)
    values, norms = aligned((count, points.width, PANEL), np.float32), aligned((count, PANEL), np.float32)

    def job(first: int, last: int) -> None:
        rows, out = indices[first * PANEL : last * PANEL], (values[first:last], norms[first:last])
        scratch = np.empty((min(len(rows), PANEL), points.width), np.float32)
        tile.pack_panels(int(space.metric), rows_of(points), rows, (space.centre, space.unit), scratch, out)

    spread_range(thread_pool, count, values.size * 4e-10, job)
    return values, norms
