"""Each query's nearest rows, by exact distances alone or behind the filter.

A query's list is a binary heap with its farthest entry first, which is the distance that a new row must beat. A short
list is kept in descending order, which is a heap too.
"""

import functools
from collections.abc import Callable

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance import MARGIN, NEARER, SLACK
from coresift.kernels.distance.cpu.exact import EUCLIDEAN, SQEUCLIDEAN, ScaledRows, distance
from coresift.kernels.distance.cpu.tile import GROUP, PANEL, Packed, filter_group
from coresift.kernels.jit import Integer, inner, kernel, step, variant
from coresift.kernels.masks import lowest_bit
from coresift.kernels.types import F32Array, F64Array, I64Array

MAX_SHORT = 512  # entries: moving half of so many by vectors takes as long as the branches of a heap

SubsetFields = tuple[ScaledRows, I64Array]
"""The fields of a `Subset`."""
ListFields = tuple[F64Array, I64Array, I64Array, int]
"""The fields of `NearestLists`: distances, indices, seen and offset."""


@step
def comes_after(value: float, index: int, other_value: float, other_index: int) -> bool:
    """Order entries by distance, and by index where distances differ only by rounding."""
    return other_value < value * NEARER or (index > other_index and not value < other_value * NEARER)


@inner
def _replace_top(distances: F64Array, indices: I64Array, size: int, value: float, index: int) -> None:
    """Replace the farthest entry of a heap, and sift the new one down."""
    slot = 0
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        if child + 1 < size and comes_after(distances[child + 1], indices[child + 1], distances[child], indices[child]):
            child += 1
        if not comes_after(distances[child], indices[child], value, index):
            break
        distances[slot], indices[slot] = distances[child], indices[child]
        slot = child
    distances[slot], indices[slot] = value, index


@step
def _shift_in(distances: F64Array, indices: I64Array, size: int, value: float, index: int) -> None:
    """Drop the first entry of a descending list, and move up those that are farther than the new one."""
    at, last = 0, size - 1
    while at + v.DOUBLES <= last and value < v.one(distances, at + 1) * NEARER:
        later = v.doubles(distances, at + 1)
        moves = value < later * NEARER
        bits = indices.view(np.float64)
        v.store(distances, at, v.where(moves, later, v.doubles(distances, at)))
        v.store(bits, at, v.where(moves, v.doubles(bits, at + 1), v.doubles(bits, at)))
        count = v.popcount(v.as_bits(moves))
        at += count
        last = last if count == v.DOUBLES else at
    while at < last and value < v.one(distances, at + 1) * NEARER:
        distances[np.uint64(at)], indices[np.uint64(at)] = v.one(distances, at + 1), v.one(indices, at + 1)
        at += 1
    distances[np.uint64(at)], indices[np.uint64(at)] = value, index


@step
def _insert(out: ListFields, row: Integer, index: Integer, value: float) -> None:
    """Add an entry to the list of `row`, if it is nearer than the farthest there."""
    distances, indices, _, offset = out
    if distances.shape[1] == 1:
        if value < distances[row, 0]:
            distances[row, 0], indices[row, 0] = value, index + offset
    elif value < distances[row, 0] * NEARER:
        size = distances.shape[1]
        if size <= MAX_SHORT:
            _shift_in(distances[row], indices[row], size, value, index + offset)
        else:
            _replace_top(distances[row], indices[row], size, value, index + offset)


@step
def without_root(metric: int) -> int:
    """Return the metric that the tile filters by. Squares order the rows as well as their roots do."""
    return SQEUCLIDEAN if metric == EUCLIDEAN else metric


@step
def ceiling(metric: int, farthest: float, filter_scale: float) -> float:
    """Return the filtered distance, by `without_root`, below which a row may be nearer than `farthest`."""
    limit = farthest * filter_scale * (1 + MARGIN) + SLACK
    return limit * limit if metric == EUCLIDEAN else limit


@step
def lanes_between(first: int, last: int) -> int:
    """Return a bit for each lane of a panel from `first` up to `last`. They may lie outside it."""
    return 0 if max(first, 0) >= min(PANEL, last) else -1 << max(first, 0) & ~(-2 << min(last, PANEL) - 1)


@step
def offer(
    metric: int,
    columns: int,
    filter_scale: float,
    queries: ScaledRows,
    row: Integer,
    b: SubsetFields,
    left: int,
    lanes: int,
    bounds: F32Array,
    out: ListFields,
) -> None:
    """Measure those `lanes` of the panel at `left` that their `bounds` do not rule out, for the list of `row`."""
    distances, own = out[0], v.singles(bounds, 0)
    while True:
        lanes &= v.as_bits(own < ceiling(metric, distances[row, 0], filter_scale))
        if not lanes or distances[row, 0] == 0:
            break
        lane = lowest_bit(lanes)
        # A list of one takes the lowest bound first, which mostly rules out the rest.
        while distances.shape[1] == 1 and lanes & v.as_bits(own < bounds[lane]):
            lane = lowest_bit(lanes & v.as_bits(own < bounds[lane]))
        lanes ^= 1 << lane
        exact = distance(metric, columns, queries, np.uint64(row), b[0], np.uint64(b[1][left + lane]))
        _insert(out, row, left + lane, exact)


@kernel
def sort_heaps(distances: F64Array, indices: I64Array) -> None:
    """Sort each list in place, nearest first."""
    for row in range(len(distances)):
        last = distances.shape[1] - 1
        for i in range((last + 1) // 2 if last < MAX_SHORT else 0):
            distances[row, i], distances[row, last - i] = distances[row, last - i], distances[row, i]
            indices[row, i], indices[row, last - i] = indices[row, last - i], indices[row, i]
        for size in range(0 if last < MAX_SHORT else last, 0, -1):
            value, index = distances[row, size], indices[row, size]
            distances[row, size], indices[row, size] = distances[row, 0], indices[row, 0]
            _replace_top(distances[row], indices[row], size, value, index)


@functools.cache
def exact_kernel(metric: int) -> Callable[..., None]:
    """Compile the search that computes every distance exactly."""

    def nearest_exact(columns: int, a: SubsetFields, b: SubsetFields, out: ListFields) -> None:
        a_points, a_rows = a
        b_points, b_rows = b
        seen = out[2]
        for row in a_rows:
            for index in range(seen[row], len(b_rows)):
                exact = distance(metric, columns, a_points, np.uint64(row), b_points, np.uint64(b_rows[index]))
                _insert(out, row, index, exact)
            seen[row] = len(b_rows)

    return variant(nearest_exact, metric)


@functools.cache
def filtered_kernel(metric: int) -> Callable[..., None]:
    """Compile the search that computes only the distances whose lower bounds could enter a list."""

    def nearest_filtered(
        columns: int,
        error_bias: float,
        filter_scale: float,
        a: SubsetFields,
        b: SubsetFields,
        groups: Packed,
        panels: Packed,
        bounds: F32Array,
        out: ListFields,
    ) -> None:
        """`groups` and `panels` are the filter's copies of `a` and `b`. `bounds` is scratch for one tile."""
        a_points, a_rows = a
        seen, size = out[2], len(b[1])
        for panel in range(len(panels[0])):
            left = panel * PANEL
            for group in range(len(groups[0])):
                members = a_rows[group * GROUP : (group + 1) * GROUP]
                has_unseen = False
                for row in members:
                    has_unseen |= seen[row] < min(left + PANEL, size)
                if not has_unseen:
                    continue
                filter_group(without_root(metric), error_bias, groups, group, panels, panel, bounds)
                for i, row in enumerate(members):
                    lanes = lanes_between(seen[row] - left, size - left)
                    offer(metric, columns, filter_scale, a_points, row, b, left, lanes, bounds[i], out)
        for row in a_rows:
            seen[row] = size

    return variant(nearest_filtered, metric)


@kernel
def rows_above(distances: F64Array, seen: I64Array, floor: float, rows: I64Array) -> tuple[int, int]:
    """List in `rows` those whose distance is at least `floor`. Return their number, and the sum of their `seen`."""
    count = 0
    whole = len(distances) - len(distances) % v.DOUBLES
    for first in range(0, whole, v.DOUBLES):
        lanes = v.as_bits(v.doubles(distances, first) < floor) ^ 255
        while lanes:
            rows[count] = first + lowest_bit(lanes)
            count += 1
            lanes &= lanes - 1
    for row in range(whole, len(distances)):
        rows[count] = row
        count += distances[row] >= floor
    total_seen = 0
    for row in rows[:count]:
        total_seen += seen[row]
    return count, total_seen
