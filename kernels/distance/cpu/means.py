"""One step of k-means: each row's nearest centre, and the centres' sums, while the rows are in cache.

A row first tries its last centre and that one's neighbours, which the triangle inequality often proves to be enough
(Phillips, ALENEX 2002). The other rows go through the tile. Only rows that change centre are summed.
"""

import threading

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance import MARGIN, SLACK, MetricSpace, Points
from coresift.kernels.distance.centres import BEYOND, LOW_BITS, NO_LABEL, Labels, Means, Members, Words
from coresift.kernels.distance.cpu import tile
from coresift.kernels.distance.cpu.exact import SQEUCLIDEAN, ScaledRows, distance
from coresift.kernels.distance.cpu.packing import chunks, filter_seconds, groups_of, panels_of, rows_of
from coresift.kernels.distance.cpu.tile import GROUP, PANEL, Packed
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.jobs import spread_range
from coresift.kernels.masks import lowest_bit
from coresift.kernels.types import F32Array, F64Array, I64Array

LINE, MOST_LINES = 64, 16  # bytes in a cache line, and lines that are asked for at once
LONGER = 4  # than other chunks: each takes four calls from Python, and its rows are fetched ahead


@step
def _apart(rows: ScaledRows, row: Integer, centres: ScaledRows, centre: Integer) -> float:
    return distance(SQEUCLIDEAN, 0, rows, np.uint64(row), centres, np.uint64(centre))


@kernel
def _by_neighbours(
    rows: ScaledRows,
    first: int,
    centres: ScaledRows,
    apart: F64Array,
    places: I64Array,
    members: Members,
    found: Labels,
    left: I64Array,
) -> int:
    """Decide the rows from `first` that can be, into `found`. List the others in `left`, and return their number."""
    size, last = 0, np.uint64(apart.shape[1] - 1)
    for i in range(len(found)):
        row = np.uint64(first + i)
        best = own = members.labels[row]
        if own != NO_LABEL:
            least = members.distances[row] = _apart(rows, row, centres, own)
            reach = least * BEYOND
            if apart[own, last] > reach or apart.shape[1] == len(apart):
                for slot in range(last + np.uint64(1)):
                    if apart[own, slot] > reach:
                        break
                    other = np.uint32(places[own, slot])
                    there = least if other == best else _apart(rows, row, centres, other)
                    nearer = (there < least) | ((there == least) & (other < best))
                    best, least = other if nearer else best, min(there, least)
                found[i], members.distances[row] = best, least
                continue
        left[size], size = row, size + 1
    return size


@kernel
def _by_tile(
    rows: ScaledRows,
    first: int,
    left: I64Array,
    groups: Packed,
    centres: ScaledRows,
    panels: Packed,
    lean: float,
    gauge: float,
    members: Members,
    low: F32Array,
    found: Labels,
) -> None:
    """`low` is a group's screened distances to all centres. While the tile computes, the next rows are fetched."""
    wide, width = low.shape[1], rows[0].shape[1]
    ahead, end = (first + len(found)) * width, min(first + 2 * len(found), len(rows[0])) * width
    lines = min(GROUP * width * rows[0].itemsize // (LINE * len(panels[0])) + 1, MOST_LINES)
    for group in range(len(groups[0])):
        for panel in range(len(panels[0])):
            for _ in range(lines if ahead < end else 0):
                v.prefetch(rows[0], ahead)
                ahead += LINE // rows[0].itemsize
            s0, s1, s2, s3, s4, s5 = tile.sums(SQEUCLIDEAN, np.float32(lean), groups, group, panels, panel)
            v.store(low, panel * PANEL, s0)
            v.store(low, panel * PANEL + wide, s1)
            v.store(low, panel * PANEL + 2 * wide, s2)
            v.store(low, panel * PANEL + 3 * wide, s3)
            v.store(low, panel * PANEL + 4 * wide, s4)
            v.store(low, panel * PANEL + 5 * wide, s5)
        for i, row in enumerate(left[group * GROUP : (group + 1) * GROUP]):
            best, least = np.int64(members.labels[row]), members.distances[row]
            lows = v.singles(low, i * wide)
            for at in range(PANEL, wide, PANEL):
                lows = v.minimum(lows, v.singles(low, i * wide + at))
            lowest, done = v.lowest(lows), -1
            for turn in range(2):  # the lowest first, which mostly rules out the rest
                for at in range(0, wide, PANEL):
                    screened = v.singles(low, i * wide + at)
                    lanes = (
                        v.as_bits(screened < least * gauge * (1 + MARGIN) + SLACK)
                        if turn
                        else ~v.as_bits(lowest < screened)
                    )
                    lanes &= ~(-2 << PANEL - 1)
                    while lanes and (turn or done < 0):
                        other, lanes = at + lowest_bit(lanes), lanes & (lanes - 1)
                        if other != best and other != done:
                            there = _apart(rows, row, centres, other)
                            if best == NO_LABEL or there < least or (there == least and other < best):
                                best, least = np.int64(other), there
                        done = done if turn else other
            found[row - first], members.distances[row] = best, least


@step
def _add(sums: Words, centre: Integer, column: Integer, value: float, sign: int) -> None:
    high = np.int64(value)
    sums[0, centre, column] += sign * high
    sums[1, centre, column] += sign * np.int64((value - high) * 2.0**LOW_BITS)


@kernel
def _move(
    rows: ScaledRows, first: int, origin: F64Array, scales: F64Array, members: Members, found: Labels, sums: Words
) -> int:
    changed, width = 0, np.uint64(len(origin))
    for i in range(len(found)):
        row = np.uint64(first + i)
        if found[i] == members.labels[row]:
            continue
        for centre, sign in ((members.labels[row], -1), (found[i], 1)):
            if len(scales) and centre != NO_LABEL:
                factor = members.weights[row] * scales[0]
                for column in range(width):
                    _add(sums, centre, column, (rows[0][row, column] - origin[column]) * factor, sign)
                _add(sums, centre, width, members.weights[row] * scales[1], sign)
        members.labels[row], changed = found[i], changed + 1
    return changed


def assign(
    hardware: Hardware,
    space: MetricSpace,
    cloud: Points,
    means: Means,
    members: Members,
    scales: F64Array,
    thread_pool: ThreadPool,
) -> tuple[Words, int]:
    k, rows, centres = len(means.cloud), rows_of(cloud), rows_of(means.cloud)
    panels, shape = (
        panels_of(space, means.cloud, np.arange(k), thread_pool),
        (2, k * bool(len(scales)), cloud.width + 1),
    )
    panels[1].reshape(-1)[k:] = np.inf
    sums: dict[int, Words] = {}
    changed, lean, gauge = list[int](), space.lean(-1), space.gauge

    def job(first: int, last: int) -> None:
        if (thread := threading.get_ident()) not in sums:
            sums[thread] = np.zeros(shape, np.int64)
        low = v.aligned((GROUP, panels[1].size), np.float32)
        for some in chunks(first, last, -(-cloud.width // LONGER), GROUP):
            found, left = np.empty(some.stop - some.start, np.uint32), np.empty(some.stop - some.start, np.int64)
            left = left[: _by_neighbours(rows, some.start, centres, means.apart, means.places, members, found, left)]
            if len(left):
                screen = groups_of(space, cloud, left), centres, panels, lean, gauge
                _by_tile(rows, some.start, left, *screen, members, low, found)
            changed.append(_move(rows, some.start, space.centre, scales, members, found, sums[thread]))

    spread_range(thread_pool, len(cloud), len(cloud) * (k + 50) * filter_seconds(cloud.width) / 2, job)
    return sum(sums.values(), np.zeros(shape, np.int64)), sum(changed)
