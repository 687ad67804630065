"""One step of k-means: finds each row's nearest centre, and updates the centres' sums while the rows are in cache.

A row first tries its last centre and that centre's neighbours, which the triangle inequality often proves to be enough
(Phillips, ALENEX 2002). The other rows go through the filter's tile. Only rows that change centre touch the sums.
"""

import threading

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance import MARGIN, SLACK, MetricSpace, Points
from coresift.kernels.distance.centres import (
    LOW_BITS,
    NO_LABEL,
    PRUNE_RATIO,
    FixedPoint,
    Labels,
    Means,
    Membership,
    StepCache,
    unscale,
)
from coresift.kernels.distance.cpu import tile
from coresift.kernels.distance.cpu.exact import SQEUCLIDEAN, ScaledRows, distance
from coresift.kernels.distance.cpu.packing import chunks, filter_seconds, groups_of, panels_of, rows_of
from coresift.kernels.distance.cpu.tile import GROUP, PANEL, Packed
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.jobs import spread_range
from coresift.kernels.masks import lowest_bit
from coresift.kernels.types import F32Array, F64Array, I64Array

CACHE_LINE = 64  # bytes
MAX_PREFETCH_LINES = 16  # that are asked for at once
CHUNK_FACTOR = 4  # chunks are this much longer than elsewhere: each takes four calls from Python, and is prefetched


@step
def _squared_distance(rows: ScaledRows, row: Integer, centres: ScaledRows, centre: Integer) -> float:
    return distance(SQEUCLIDEAN, 0, rows, np.uint64(row), centres, np.uint64(centre))


@kernel
def _assign_by_neighbours(
    rows: ScaledRows,
    first: int,
    centres: ScaledRows,
    neighbour_distances: F64Array,
    neighbours: I64Array,
    membership: Membership,
    labels: Labels,
    undecided: I64Array,
) -> int:
    """Label those rows, from `first` on, whose nearest centre is provably their last one or a neighbour of it.

    List the other rows in `undecided`, and return their number.
    """
    size = 0
    last = np.uint64(neighbour_distances.shape[1] - 1)
    for i in range(len(labels)):
        row = np.uint64(first + i)
        best = own = membership.labels[row]
        if own != NO_LABEL:
            least = membership.distances[row] = _squared_distance(rows, row, centres, own)
            reach = least * PRUNE_RATIO
            if neighbour_distances[own, last] > reach or neighbour_distances.shape[1] == len(neighbour_distances):
                for slot in range(last + np.uint64(1)):
                    if neighbour_distances[own, slot] > reach:
                        break
                    other = np.uint32(neighbours[own, slot])
                    to_other = least if other == best else _squared_distance(rows, row, centres, other)
                    nearer = (to_other < least) | ((to_other == least) & (other < best))
                    best = other if nearer else best
                    least = min(to_other, least)
                labels[i], membership.distances[row] = best, least
                continue
        undecided[size] = row
        size += 1
    return size


@kernel
def _assign_by_tile(
    rows: ScaledRows,
    first: int,
    undecided: I64Array,
    groups: Packed,
    centres: ScaledRows,
    panels: Packed,
    error_bias: float,
    filter_scale: float,
    membership: Membership,
    bounds: F32Array,
    labels: Labels,
) -> None:
    """Label the `undecided` rows, by exact distances to the centres that the filter cannot rule out.

    `bounds` is scratch for a group's filtered distances to all centres. While the tile computes, the rows of the next
    chunk are prefetched.
    """
    padded_k = bounds.shape[1]
    width = rows[0].shape[1]
    ahead = (first + len(labels)) * width  # the next number to prefetch
    end = min(first + 2 * len(labels), len(rows[0])) * width
    lines = min(GROUP * width * rows[0].itemsize // (CACHE_LINE * len(panels[0])) + 1, MAX_PREFETCH_LINES)
    for group in range(len(groups[0])):
        for panel in range(len(panels[0])):
            for _ in range(lines if ahead < end else 0):
                v.prefetch(rows[0], ahead)
                ahead += CACHE_LINE // rows[0].itemsize
            s0, s1, s2, s3, s4, s5 = tile.sums(SQEUCLIDEAN, np.float32(error_bias), groups, group, panels, panel)
            v.store(bounds, panel * PANEL, s0)
            v.store(bounds, panel * PANEL + padded_k, s1)
            v.store(bounds, panel * PANEL + 2 * padded_k, s2)
            v.store(bounds, panel * PANEL + 3 * padded_k, s3)
            v.store(bounds, panel * PANEL + 4 * padded_k, s4)
            v.store(bounds, panel * PANEL + 5 * padded_k, s5)
        for i, row in enumerate(undecided[group * GROUP : (group + 1) * GROUP]):
            best, least = np.int64(membership.labels[row]), membership.distances[row]
            lows = v.singles(bounds, i * padded_k)
            for at in range(PANEL, padded_k, PANEL):
                lows = v.minimum(lows, v.singles(bounds, i * padded_k + at))
            lowest = v.lowest(lows)
            done = -1  # the centre that the first turn tried
            for turn in range(2):  # first the centre with the lowest bound, which mostly rules out the rest
                for at in range(0, padded_k, PANEL):
                    panel_bounds = v.singles(bounds, i * padded_k + at)
                    if turn:
                        lanes = v.as_bits(panel_bounds < least * filter_scale * (1 + MARGIN) + SLACK)
                    else:
                        lanes = ~v.as_bits(lowest < panel_bounds)
                    lanes &= ~(-2 << PANEL - 1)
                    while lanes and (turn or done < 0):
                        other = at + lowest_bit(lanes)
                        lanes &= lanes - 1
                        if other != best and other != done:
                            to_other = _squared_distance(rows, row, centres, other)
                            if best == NO_LABEL or to_other < least or (to_other == least and other < best):
                                best, least = np.int64(other), to_other
                        done = done if turn else other
            labels[row - first], membership.distances[row] = best, least


@step
def _add(sums: FixedPoint, centre: Integer, column: Integer, value: float, sign: int) -> None:
    """Add a scaled value to one fixed-point sum, or with a `sign` of −1 take it off."""
    high = np.int64(value)
    sums[0, centre, column] += sign * high
    sums[1, centre, column] += sign * np.int64((value - high) * 2.0**LOW_BITS)


@kernel
def _apply_labels(
    rows: ScaledRows,
    first: int,
    origin: F64Array,
    scales: F64Array,
    membership: Membership,
    labels: Labels,
    sums: FixedPoint,
) -> int:
    """Store the new `labels`, move each changed row from its old centre's sums to the new one's, and count them."""
    changed = 0
    width = np.uint64(len(origin))
    for i in range(len(labels)):
        row = np.uint64(first + i)
        if labels[i] == membership.labels[row]:
            continue
        for centre, sign in ((membership.labels[row], -1), (labels[i], 1)):
            if len(scales) and centre != NO_LABEL:
                factor = membership.weights[row] * scales[0]
                for column in range(width):
                    _add(sums, centre, column, (rows[0][row, column] - origin[column]) * factor, sign)
                _add(sums, centre, width, membership.weights[row] * scales[1], sign)
        membership.labels[row] = labels[i]
        changed += 1
    return changed


def assign(
    hardware: Hardware,
    space: MetricSpace,
    points: Points,
    means: Means,
    membership: Membership,
    scales: F64Array,
    cache: StepCache,
    thread_pool: ThreadPool,
) -> tuple[FixedPoint, int]:
    k = len(means.points)
    rows, centres = rows_of(points), rows_of(means.points)
    neighbours = means.neighbour_distances, means.neighbours
    panels = panels_of(space, means.points, np.arange(k), thread_pool)
    panel_norms = panels[1].reshape(-1)
    panel_norms[k:] = np.inf  # so that the filter rules the padding out
    error_bias, filter_scale = space.error_bias(-1), space.filter_scale
    shape = 2, k if len(scales) else 0, points.width + 1
    sums_by_thread: dict[int, FixedPoint] = {}
    changed: list[int] = []

    def job(first: int, last: int) -> None:
        thread = threading.get_ident()
        if thread not in sums_by_thread:
            sums_by_thread[thread] = np.zeros(shape, np.int64)
        sums = sums_by_thread[thread]
        bounds = v.aligned((GROUP, len(panel_norms)), np.float32)
        for chunk in chunks(first, last, -(-points.width // CHUNK_FACTOR), GROUP):
            labels = np.empty(chunk.stop - chunk.start, np.uint32)
            undecided = np.empty(len(labels), np.int64)
            count = _assign_by_neighbours(rows, chunk.start, centres, *neighbours, membership, labels, undecided)
            if count:
                tile_inputs = groups_of(space, points, undecided[:count]), centres, panels, error_bias, filter_scale
                _assign_by_tile(rows, chunk.start, undecided[:count], *tile_inputs, membership, bounds, labels)
            changed.append(_apply_labels(rows, chunk.start, space.centre, scales, membership, labels, sums))

    spread_range(thread_pool, len(points), len(points) * (k + 50) * filter_seconds(points.width) / 2, job)
    return sum(sums_by_thread.values(), np.zeros(shape, np.int64)), sum(changed)


def move_centres(
    hardware: Hardware, space: MetricSpace, sums: FixedPoint, scales: F64Array, previous: F64Array
) -> tuple[F64Array, float] | None:
    offsets, weights = unscale(sums, scales)
    if weights.min() <= 0:
        return None
    means = space.centre + offsets / weights[:, None]
    return means, float(((means - previous) ** 2).sum())
