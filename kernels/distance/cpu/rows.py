"""Epilogues that reduce each row of the tile: its nearest rows, and its best swap."""

import functools
from collections.abc import Callable

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance import MARGIN, NEARER, SLACK
from coresift.kernels.distance.cpu.exact import ScaledRows, distance
from coresift.kernels.distance.cpu.tile import GROUP, PANEL, Packed, screen_group
from coresift.kernels.jit import Integer, inner, kernel, step, variant
from coresift.kernels.masks import lowest_bit
from coresift.kernels.types import F32Array, F64Array, I64Array

Side = tuple[ScaledRows, I64Array]
Lists = tuple[F64Array, I64Array, I64Array, int]
"""The fields of `Nearest`. Each list is a heap."""


@step
def _after(apart: float, place: int, other: float, other_place: int) -> bool:
    return other < apart * NEARER or (place > other_place and not apart < other * NEARER)


@inner
def _sink(distances: F64Array, places: I64Array, size: int, apart: float, place: int) -> None:
    """Put an entry in the place of a heap's first, which is its last in order."""
    slot = 0
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        if child + 1 < size and _after(distances[child + 1], places[child + 1], distances[child], places[child]):
            child += 1
        if not _after(distances[child], places[child], apart, place):
            break
        distances[slot], places[slot], slot = distances[child], places[child], child
    distances[slot], places[slot] = apart, place


@step
def _insert(out: Lists, row: Integer, place: Integer, apart: float) -> None:
    if out[0].shape[1] == 1:
        if apart < out[0][row, 0]:
            out[0][row, 0], out[1][row, 0] = apart, place + out[3]
    elif apart < out[0][row, 0] * NEARER:
        _sink(out[0][row], out[1][row], out[0].shape[1], apart, place + out[3])


@kernel
def sort_heaps(distances: F64Array, places: I64Array) -> None:
    for row in range(len(distances)):
        for size in range(distances.shape[1] - 1, 0, -1):
            apart, place = distances[row, size], places[row, size]
            distances[row, size], places[row, size] = distances[row, 0], places[row, 0]
            _sink(distances[row], places[row], size, apart, place)


@functools.cache
def nearest_exactly(metric: int) -> Callable[..., None]:
    def nearest_exactly(columns: int, a: Side, b: Side, out: Lists) -> None:
        for row in a[1]:
            for place in range(out[2][row], len(b[1])):
                _insert(out, row, place, distance(metric, columns, a[0], np.uint64(row), b[0], np.uint64(b[1][place])))
            out[2][row] = len(b[1])

    return variant(nearest_exactly, metric)


@functools.cache
def nearest_screened(metric: int) -> Callable[..., None]:
    def nearest_screened(
        columns: int,
        lean: float,
        gauge: float,
        a: Side,
        b: Side,
        groups: Packed,
        panels: Packed,
        low: F32Array,
        out: Lists,
    ) -> None:
        """Within a panel, a list of one takes the lowest screened distance first, which mostly rules out the rest."""
        rows, size, last, seen = a[1], len(b[1]), out[0].shape[1] - 1, out[2]
        for panel in range(len(panels[0])):
            left = panel * PANEL
            for group in range(len(groups[0])):
                members, behind = rows[group * GROUP : (group + 1) * GROUP], False
                for row in members:
                    behind |= seen[row] < min(left + PANEL, size)
                if not behind:
                    continue
                screen_group(metric, lean, groups, group, panels, panel, low)
                for i, row in enumerate(members):
                    screened, first = v.singles(low, i * PANEL), max(seen[row] - left, 0)
                    lanes = 0 if first >= min(PANEL, size - left) else -1 << first & ~(-2 << min(size - left - 1, 63))
                    while True:
                        lanes &= v.as_bits(screened < out[0][row, 0] * gauge * (1 + MARGIN) + SLACK)
                        if not lanes or out[0][row, 0] == 0:
                            break
                        lane = lowest_bit(lanes)
                        while last == 0 and lanes & v.as_bits(screened < low[i, lane]):
                            lane = lowest_bit(lanes & v.as_bits(screened < low[i, lane]))
                        lanes ^= 1 << lane
                        apart = distance(metric, columns, a[0], np.uint64(row), b[0], np.uint64(b[1][left + lane]))
                        _insert(out, row, left + lane, apart)
        for row in rows:
            seen[row] = size

    return variant(nearest_screened, metric)


@kernel
def leaders(distances: F64Array, seen: I64Array, floor: float, rows: I64Array) -> tuple[int, int]:
    """`distances` is flat. Return how many rows were listed, and the sum of their `seen`."""
    size, total, whole = 0, 0, len(distances) - len(distances) % v.DOUBLES
    for first in range(0, whole, v.DOUBLES):
        lanes = v.as_bits(v.doubles(distances, first) < floor) ^ 255
        while lanes:
            rows[size], size, lanes = first + lowest_bit(lanes), size + 1, lanes & (lanes - 1)
    for row in range(whole, len(distances)):
        rows[size] = row
        size += distances[row] >= floor
    for row in rows[:size]:
        total += seen[row]
    return size, total


@functools.cache
def swap_bounder(metric: int) -> Callable[..., None]:
    def swap_bounds(
        lean: float,
        groups: Packed,
        panels: Packed,
        picks: F64Array,
        row_groups: F64Array,
        high: F32Array,
        work: F64Array,
        out: F64Array,
    ) -> None:
        """`picks` has three rows, padded to whole panels: 1 for a pick, its gauged price, and its group.

        `work` is ``(GROUP, 2, DOUBLES)``: each row's sums, and its cheapest drops.
        """
        width = picks.shape[1]
        for group in range(len(groups[0])):
            for i in range(GROUP):
                for lane in range(v.DOUBLES):
                    work[i, 0, lane], work[i, 1, lane] = 0.0, np.inf
            for panel in range(len(panels[0])):
                screen_group(metric, lean, groups, group, panels, panel, high)
                for i in range(GROUP):
                    own = row_groups[min(group * GROUP + i, len(out) - 1)]
                    total, cheapest = v.doubles(work, 2 * i * v.DOUBLES), v.doubles(work, (2 * i + 1) * v.DOUBLES)
                    for lane in range(0, PANEL, v.DOUBLES):
                        place, apart = panel * PANEL + lane, v.doubles(high, i * PANEL + lane) * (1 + MARGIN) + SLACK
                        total, price = (
                            v.add_product(total, apart, v.doubles(picks, place)),
                            v.doubles(picks, width + place),
                        )
                        if own >= 0:
                            price = v.where(v.differ(v.doubles(picks, 2 * width + place), own) < 0.5, price, np.inf)
                        cheapest = v.minimum(cheapest, apart + price)
                    v.store(work, 2 * i * v.DOUBLES, total)
                    v.store(work, (2 * i + 1) * v.DOUBLES, cheapest)
            for i in range(min(GROUP, len(out) - group * GROUP)):
                least = np.inf
                for lane in range(v.DOUBLES):
                    least = min(least, work[i, 1, lane])
                out[group * GROUP + i] = v.total(v.doubles(work, 2 * i * v.DOUBLES)) - least

    return variant(swap_bounds, metric)
