"""The CPU twin of the distances."""

import numpy as np

from coresift.kernels.distance import Cloud, Indices, Metric, Panels, Reals, Space
from coresift.kernels.distance.cpu import exact, tile
from coresift.kernels.hardware import Crew, Hardware
from coresift.kernels.jobs import spread_range
from coresift.kernels.vectors import aligned


def exact_seconds(metric: Metric, width: int) -> float:
    """Return the time of one exact distance."""
    return 3e-9 + (0 if metric == Metric.GIVEN else 1e-10 * width)


def pairs(hardware: Hardware, metric: Metric, columns: int, a: Cloud, b: Cloud, among: Indices, crew: Crew) -> Reals:
    out = np.empty((len(a), len(among)))

    def job(first: int, last: int) -> None:
        exact.pairs(int(metric), columns, (a.rows, a.scale), (b.rows, b.scale), among, first, last, out)

    spread_range(crew, len(among), out.size * exact_seconds(metric, a.width), job)
    return out


def pack(hardware: Hardware, space: Space, cloud: Cloud, crew: Crew) -> Panels:
    return pack_among(space, cloud, np.arange(len(cloud)), tile.PANEL, crew)


def pack_among(space: Space, cloud: Cloud, among: Indices, lanes: int, crew: Crew) -> Panels:
    """Return the rows `among` in panels of `lanes` rows."""
    count = -(-len(among) // lanes)
    out = aligned((count, cloud.width, lanes), np.float32), aligned((count, lanes), np.float32)
    rows, unit, squares = (cloud.rows, cloud.scale), space.unit, space.metric <= Metric.HAVERSINE

    def job(first: int, last: int) -> None:
        if cloud.rows.dtype == np.uint32:
            words = cloud.rows[among[first * lanes : last * lanes]]
            tile.pack_bits(words, lanes, (out[0][first:last], out[1][first:last]))
        else:
            tile.pack_numbers(rows, among, space.centre, unit, squares, first, last, out)

    spread_range(crew, count, out[0].size * 1e-9, job)
    return Panels(*out)
