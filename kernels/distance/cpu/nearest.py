"""Each query's nearest rows, by exact distances alone or behind the filter.

A query's list is a binary heap with its farthest entry first, which is the distance that a new row must beat.
"""

import functools
from collections.abc import Callable

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance import MARGIN, NEARER, SLACK
from coresift.kernels.distance.cpu.exact import ScaledRows, distance
from coresift.kernels.distance.cpu.tile import GROUP, PANEL, Packed, filter_group
from coresift.kernels.jit import Integer, inner, kernel, step, variant
from coresift.kernels.masks import lowest_bit
from coresift.kernels.types import F32Array, F64Array, I64Array

SubsetFields = tuple[ScaledRows, I64Array]
"""The fields of a `Subset`."""
ListFields = tuple[F64Array, I64Array, I64Array, int]
"""The fields of `NearestLists`: distances, indices, seen and offset."""


@step
def _comes_after(value: float, index: int, other_value: float, other_index: int) -> bool:
    """Order entries by distance, and by index where distances differ only by rounding."""
    return other_value < value * NEARER or (index > other_index and not value < other_value * NEARER)


@inner
def _replace_top(distances: F64Array, indices: I64Array, size: int, value: float, index: int) -> None:
    """Replace the farthest entry of a heap, and sift the new one down."""
    slot = 0
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        if child + 1 < size and _comes_after(
            distances[child + 1], indices[child + 1], distances[child], indices[child]
        ):
            child += 1
        if not _comes_after(distances[child], indices[child], value, index):
            break
        distances[slot], indices[slot] = distances[child], indices[child]
        slot = child
    distances[slot], indices[slot] = value, index


@step
def _insert(out: ListFields, row: Integer, index: Integer, value: float) -> None:
    """Add an entry to the list of `row`, if it is nearer than the farthest there."""
    distances, indices, _, offset = out
    if distances.shape[1] == 1:
        if value < distances[row, 0]:
            distances[row, 0], indices[row, 0] = value, index + offset
    elif value < distances[row, 0] * NEARER:
        _replace_top(distances[row], indices[row], distances.shape[1], value, index + offset)


@kernel
def sort_heaps(distances: F64Array, indices: I64Array) -> None:
    """Sort each list in place, nearest first."""
    for row in range(len(distances)):
        for size in range(distances.shape[1] - 1, 0, -1):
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
        b_points, b_rows = b
        distances, seen = out[0], out[2]
        size = len(b_rows)
        lists_of_one = distances.shape[1] == 1
        for panel in range(len(panels[0])):
            left = panel * PANEL
            for group in range(len(groups[0])):
                members = a_rows[group * GROUP : (group + 1) * GROUP]
                has_unseen = False
                for row in members:
                    has_unseen |= seen[row] < min(left + PANEL, size)
                if not has_unseen:
                    continue
                filter_group(metric, error_bias, groups, group, panels, panel, bounds)
                for i, row in enumerate(members):
                    row_bounds = v.singles(bounds, i * PANEL)
                    first = max(seen[row] - left, 0)
                    # A bit for each lane that is neither seen already nor padding.
                    lanes = 0 if first >= min(PANEL, size - left) else -1 << first & ~(-2 << min(size - left - 1, 63))
                    while True:
                        lanes &= v.as_bits(row_bounds < distances[row, 0] * filter_scale * (1 + MARGIN) + SLACK)
                        if not lanes or distances[row, 0] == 0:
                            break
                        lane = lowest_bit(lanes)
                        # A list of one takes the lowest bound first, which mostly rules out the rest.
                        while lists_of_one and lanes & v.as_bits(row_bounds < bounds[i, lane]):
                            lane = lowest_bit(lanes & v.as_bits(row_bounds < bounds[i, lane]))
                        lanes ^= 1 << lane
                        other = np.uint64(b_rows[left + lane])
                        exact = distance(metric, columns, a_points, np.uint64(row), b_points, other)
                        _insert(out, row, left + lane, exact)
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
