"""Facility location's gains on the CPU: a float32 filter, and exact sums over the rows that it marks.

The filter is an epilogue on the distance loop of `kernels.distance`. Work goes in tiles: one block of demand rows
against one chunk of candidates. The tiles of a block follow each other, so that the block stays in L2.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import vectors as v
from coresift.kernels.distance.cpu.exact import MANHATTAN, ScaledRows, distance
from coresift.kernels.distance.cpu.tile import GROUP, PANEL, Packed, filtered, sums
from coresift.kernels.gain import BLOCK, NEAR, SKIP, GainLists
from coresift.kernels.jit import Integer, kernel, step, variant
from coresift.kernels.masks import lowest_bit
from coresift.kernels.types import F32Array, F64Array, I64Array

CHUNK = 32 * GROUP  # candidates in a tile: enough to hide the wait for a panel of demand rows
WORDS = BLOCK // 64  # of one candidate's marks in one block
UNROLL = 4  # bits that `_marked_rows` decodes between two tests for the end
LAST_BIT = -(2**63)

Cells = tuple[NDArray[np.uint64], F64Array, I64Array]
"""For each block and candidate: the words of its marks, its sum, and its number of marks."""


@kernel
def set_thresholds(
    state: F64Array, weights: F64Array, diameter: float, scale: float, slack: float, out: F32Array
) -> None:
    """Write for each row the distance, in the filter's scale, below which a candidate would improve it."""
    for i in range(len(state)):
        out[i] = min(state[i] / weights[i], diameter) * scale + slack if state[i] > 0 else 0.0


@step
def _epilogue(
    total: Any, norms: Any, row: tuple[int, bool, Any, Any, float], marks: Any, mark: Integer, folded: Any, i: Integer
) -> None:
    """Turn candidate i's sums for one panel of rows into marks, and add the rows' drops in cost to `folded`."""
    metric, estimate, thresholds, weights, min_drop = row
    near = NEAR if metric <= MANHATTAN else 0.0
    drop = thresholds - filtered(metric, total, norms)
    marked = total < norms * near if estimate else 0.0 < drop  # noqa: SIM300
    v.store_bits(marks, mark, marked)
    drop = v.maximum(drop, min_drop)
    v.fold_into(folded, i * v.FOLDED, weights * (v.where(marked, 0.0, drop) if estimate else drop))


@functools.cache
def filter_kernel(metric: int, estimate: bool) -> Callable[..., None]:
    """Return the filter, compiled for one metric. `estimate` says whether the mode is `FilterMode.ESTIMATE`."""

    def filter_tiles(
        error_bias: float,
        min_drop: float,
        a: Packed,
        b: Packed,
        thresholds: F32Array,
        weights: F32Array,
        first: int,
        last: int,
        folded: F32Array,
        out: Cells,
    ) -> None:
        """Filter the tiles from `first` up to `last`. `a` has the candidates, `b` the demand; `folded` is scratch."""
        marks = out[0]
        batch = marks.shape[1]
        chunks = -(-batch // CHUNK)
        panels = BLOCK // PANEL
        for tile in range(first, last):
            block, top = tile // chunks, tile % chunks * CHUNK
            size = min(CHUNK, batch - top)
            for i in range(size):
                for lane in range(v.FOLDED):
                    folded[i, lane] = 0
                for word in range(WORDS):
                    marks[block, top + i, word] = 0
            for panel in range(block * panels, min((block + 1) * panels, len(b[0]))):
                for group in range(top // GROUP, (top + size) // GROUP):
                    s0, s1, s2, s3, s4, s5 = sums(metric, np.float32(error_bias), a, group, b, panel)
                    i = group * GROUP - top
                    own = a[1][np.uint64(group)]  # the norms of the group's six candidates
                    norms = v.singles(b[1], panel * PANEL)
                    limits = v.singles(thresholds, panel * PANEL)
                    row = metric, estimate, limits, v.singles(weights, panel * PANEL), min_drop
                    # Where the bits of this block, candidate and panel are, counted in panels.
                    mark = (block * batch + top + i - block) * panels + panel
                    _epilogue(s0, norms + own[0], row, marks, mark, folded, i)
                    _epilogue(s1, norms + own[1], row, marks, mark + panels, folded, i + 1)
                    _epilogue(s2, norms + own[2], row, marks, mark + 2 * panels, folded, i + 2)
                    _epilogue(s3, norms + own[3], row, marks, mark + 3 * panels, folded, i + 3)
                    _epilogue(s4, norms + own[4], row, marks, mark + 4 * panels, folded, i + 4)
                    _epilogue(s5, norms + own[5], row, marks, mark + 5 * panels, folded, i + 5)
            for i in range(size):
                count = 0
                for word in range(WORDS):
                    count += v.popcount(marks[block, top + i, word])
                out[1][block, top + i] = v.total(
                    v.doubles(folded, i * v.FOLDED) + v.doubles(folded, i * v.FOLDED + v.DOUBLES)
                )
                out[2][block, top + i] = count

    return variant(filter_tiles, metric, estimate)


@kernel
def filter_precomputed(
    matrix: NDArray[Any], candidates: I64Array, weights: F64Array, state: F64Array, first: int, last: int, out: Cells
) -> None:
    """Mark rows and sum exact gains from a matrix of distances, for the candidates from `first` up to `last`."""
    for i in range(first, last):
        row = matrix[candidates[i]]
        for block in range(len(out[0])):
            gain, count = 0.0, 0
            for word in range(WORDS):
                bits = np.uint64(0)
                left = block * BLOCK + word * 64
                for bit in range(min(64, len(state) - left)):
                    item = np.uint64(left + bit)
                    drop = state[item] - weights[item] * row[item]
                    bits |= np.uint64(drop > 0) << np.uint64(bit)
                    gain += max(drop, 0.0)
                out[0][block, i, word] = bits
                count += v.popcount(bits)
            out[1][block, i], out[2][block, i] = gain, count


@step
def _marked_rows(marks: Any, first: Integer, rows: NDArray[np.uint32]) -> int:
    """Write the marked rows of the block that starts at row `first` to `rows`, and return their number.

    It writes `UNROLL` rows at a time, even past a word's last bit, which costs less than a mispredicted loop.
    """
    size = 0
    for word in range(WORDS):
        bits = np.int64(marks[word])
        left = first + word * 64
        index = np.uint64(size)
        size += v.popcount(marks[word])
        while True:
            for ahead in range(UNROLL):
                rows[index + np.uint64(ahead)] = left + lowest_bit(bits | LAST_BIT)
                bits &= bits - 1
            if not bits:
                break
            index += np.uint64(UNROLL)
    return size


@functools.cache
def exact_kernel(metric: int) -> Callable[..., None]:
    """Return the kernel of `Backend.exact_gains`, compiled for one metric."""

    def exact_gains(
        columns: int,
        sides: tuple[ScaledRows, ScaledRows],
        candidates: I64Array,
        starts: I64Array,
        to: GainLists,
        add: bool,
        chunk: int,
        cells: Cells,
        first: int,
        last: int,
        rows: NDArray[np.uint32],
        values: F64Array,
    ) -> None:
        """Measure the marked rows of the tiles from `first` up to `last`. `rows` and `values` are scratch.

        `cells` holds the marks, the sums to write, and each block's offset in its candidate's list.
        """
        marks, gains, offsets = cells
        chunks = -(-len(candidates) // chunk)
        for tile in range(first, last):
            block, top = tile // chunks, tile % chunks * chunk
            for i in range(top, min(top + chunk, len(candidates))):
                gain = 0.0
                candidate = np.uint64(candidates[i])
                size = 0 if starts[i] == SKIP else _marked_rows(marks[block, i], block * BLOCK, rows)
                for j in range(size):
                    values[j] = to.weights[rows[j]] * distance(metric, columns, sides[0], candidate, sides[1], rows[j])
                    gain += max(to.state[rows[j]] - values[j], 0.0)
                for j in range(size if add else 0):
                    to.state[rows[j]] = min(to.state[rows[j]], values[j])
                for j in range(size if starts[i] >= 0 else 0):
                    index = np.uint64(starts[i] + offsets[block, i] + j)
                    to.items[index], to.values[index] = rows[j], values[j]
                gains[block, i] = gain

    return variant(exact_gains, metric)
