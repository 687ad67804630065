"""One step of k-means: finds each row's nearest centre, and updates the centres' sums while the rows are in cache.

A row first tries its last centre and that centre's neighbours, which the triangle inequality often proves to be enough
(Phillips, ALENEX 2002). The other rows go through a first filter: `byte_filter` if they are wide, and otherwise
`leaders`. Those that it leaves open get all their bounds from the float32 tile. Only rows that change centre touch
the sums.
"""

import functools
import math
import operator
import threading

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance import MetricSpace, Points
from coresift.kernels.distance.centres import (
    LOW_BITS,
    NO_LABEL,
    PRUNE_RATIO,
    FixedPoint,
    Labels,
    Means,
    Membership,
    StepCache,
)
from coresift.kernels.distance.cpu import byte_filter, leaders, tile
from coresift.kernels.distance.cpu.choice import choose_centre, squared_distance
from coresift.kernels.distance.cpu.exact import SQEUCLIDEAN, ScaledRows
from coresift.kernels.distance.cpu.packing import chunks, filter_seconds, groups_of, panels_of, rows_of
from coresift.kernels.distance.cpu.tile import GROUP, PANEL, Packed
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.jobs import ONE_THREAD, spread_range
from coresift.kernels.types import F32Array, F64Array, I64Array

CACHE_LINE = 64  # bytes
MAX_PREFETCH_LINES = 16  # that are asked for at once
CHUNK_FACTOR = 4  # chunks are this much longer than elsewhere: each takes four calls from Python, and is prefetched
MAX_SUMS_BYTES = 2**23  # of all threads' copies of the sums: making and adding more takes longer than sharing them


@kernel
def _assign_by_neighbours(
    rows: ScaledRows,
    first: int,
    centres: ScaledRows,
    neighbour_distances: F64Array,
    neighbours: I64Array,
    n_listed: int,
    membership: Membership,
    labels: Labels,
    undecided: I64Array,
) -> int:
    """Label those rows, from `first` on, whose nearest centre is provably their last one or a neighbour of it.

    Only the first `n_listed` neighbours are tried. List the other rows in `undecided`, and return their number.
    """
    size = 0
    for i in range(len(labels)):
        row = np.uint64(first + i)
        best = own = membership.labels[row]
        if own != NO_LABEL:
            least = membership.distances[row] = squared_distance(rows, row, centres, own)
            reach = least * PRUNE_RATIO
            if n_listed and (neighbour_distances[own, n_listed - 1] > reach or n_listed == len(neighbour_distances)):
                for slot in range(np.uint64(n_listed)):
                    if neighbour_distances[own, slot] > reach:
                        break
                    other = np.uint32(neighbours[own, slot])
                    to_other = least if other == best else squared_distance(rows, row, centres, other)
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
            tile.store_sums(SQEUCLIDEAN, error_bias, groups, group, panels, panel, bounds, 0)
        for i, row in enumerate(undecided[group * GROUP : (group + 1) * GROUP]):
            labels[row - first] = choose_centre(rows, row, centres, filter_scale, membership, bounds[i], padded_k)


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


def wants_neighbours(space: MetricSpace, n: int, k: int, cache_bytes: int) -> bool:
    width = len(space.centre)
    if byte_filter.applies(width, k):
        return not byte_filter.carries_bounds(n, width, k, cache_bytes)
    return not leaders.applies(width, k) or leaders.useful_neighbours(width, k) > 1  # the first is the centre itself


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
    neighbours, n_listed = (means.neighbour_distances, means.neighbours), means.neighbours.shape[1]
    first_filter: byte_filter.ByteFilter | leaders.LeaderFilter | None = None
    if by_bytes := byte_filter.applies(points.width, k):
        first_filter = byte_filter.ByteFilter(space, points, means.points, cache, bool(len(scales)), thread_pool)
    elif leaders.applies(points.width, k):
        first_filter = leaders.LeaderFilter(space, points, means.points)
        n_listed = min(n_listed, leaders.useful_neighbours(points.width, k))
    made: list[Packed] = []

    def panels() -> Packed:
        if not made:
            packed = panels_of(space, means.points, np.arange(k), ONE_THREAD if first_filter else thread_pool)
            packed[1].reshape(-1)[k:] = np.inf  # so that the filter rules the padding out
            made.append(packed)
        return made[0]

    if not first_filter:
        panels()
    shape = 2, k if len(scales) else 0, points.width + 1
    n_copies = min(max(MAX_SUMS_BYTES // max(8 * math.prod(shape), 1), 1), thread_pool.threads)
    copies = [(threading.Lock(), np.zeros(shape, np.int64)) for _ in range(n_copies)]
    copy_of_thread: dict[int, int] = {}
    changed: list[int] = []

    def job(first: int, last: int) -> None:
        lock, sums = copies[copy_of_thread.setdefault(threading.get_ident(), len(copy_of_thread)) % n_copies]
        bounds = v.aligned((byte_filter.ROWS_AT_ONCE if by_bytes else GROUP, -(-k // PANEL) * PANEL), np.float32)
        for chunk in chunks(first, last, -(-points.width // CHUNK_FACTOR), GROUP):
            labels = np.empty(chunk.stop - chunk.start, np.uint32)
            undecided = np.empty(len(labels), np.int64)
            count = _assign_by_neighbours(
                rows, chunk.start, centres, *neighbours, n_listed, membership, labels, undecided
            )
            if count and first_filter:
                count = first_filter.assign(chunk.start, undecided[:count], membership, bounds, labels)
            if count:
                packed = groups_of(space, points, undecided[:count]), centres, panels()
                margins = space.error_bias(-1), space.filter_scale
                _assign_by_tile(rows, chunk.start, undecided[:count], *packed, *margins, membership, bounds, labels)
            with lock:
                changed.append(_apply_labels(rows, chunk.start, space.centre, scales, membership, labels, sums))

    spread_range(thread_pool, len(points), len(points) * (k + 100) * filter_seconds(points.width) / 2, job)
    return functools.reduce(operator.iadd, [sums for _, sums in copies]), sum(changed)


@kernel
def _move_to_means(origin: F64Array, sums: FixedPoint, scales: F64Array, previous: F64Array, out: F64Array) -> float:
    """Write the means, with the bits that `unscale` gives. Return their squared moves, or inf if a cluster is empty."""
    shift, width = 0.0, np.uint64(len(origin))
    for centre in range(np.uint64(len(out))):
        weight = (sums[0, centre, width] + sums[1, centre, width] * 2.0**-LOW_BITS) / scales[1]
        if weight <= 0:
            return np.inf
        for column in range(width):
            offset = (sums[0, centre, column] + sums[1, centre, column] * 2.0**-LOW_BITS) / scales[0]
            out[centre, column] = origin[column] + offset / weight
        shift += squared_distance((out, scales), centre, (previous, scales), centre)
    return shift


def move_centres(
    hardware: Hardware, space: MetricSpace, sums: FixedPoint, scales: F64Array, previous: F64Array
) -> tuple[F64Array, float] | None:
    means = np.empty(previous.shape)
    shift = _move_to_means(space.centre, sums, scales, previous, means)
    return (means, shift) if shift < math.inf else None
