"""Facility location's gains: an epilogue on the distance tile, and exact sums over the rows that it marks.

Work goes in cells: one block of demand rows against one chunk of candidates. Cells of a block follow each other, so
that it stays in L2. Every array of results has the shape ``(blocks, candidates, ...)``.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import vectors as v
from coresift.kernels.distance.cpu.exact import MANHATTAN, ScaledRows, distance
from coresift.kernels.distance.cpu.tile import GROUP, PANEL, Packed, filtered, sums
from coresift.kernels.gain import BLOCK, NEAR, SKIP, Lists
from coresift.kernels.jit import Integer, kernel, step, variant
from coresift.kernels.masks import lowest_bit
from coresift.kernels.types import F32Array, F64Array, I64Array

CHUNK = 32 * GROUP  # candidates: enough to hide the wait for a panel
WORDS = BLOCK // 64
UNASKED = 4
LAST_BIT = -(2**63)

Cells = tuple[NDArray[np.uint64], F64Array, I64Array]
"""Marks, their sums and their counts."""


@kernel
def reach(state: F64Array, weights: F64Array, cap: float, gauge: float, slack: float, out: F32Array) -> None:
    """Write the screened distance within which a candidate improves each row."""
    for i in range(len(state)):
        out[i] = min(state[i] / weights[i], cap) * gauge + slack if state[i] > 0 else 0.0


@functools.cache
def screener(metric: int, estimate: bool) -> Callable[..., None]:
    near = NEAR if metric <= MANHATTAN else 0.0

    @step
    def epilogue(
        total: Any, norms: Any, row: tuple[Any, Any, float], marks: Any, mark: Integer, folded: Any, i: Integer
    ) -> None:
        within, shares, least = row
        drop = within - filtered(metric, total, norms)
        marked = total < norms * near if estimate else 0.0 < drop  # noqa: SIM300
        v.store_bits(marks, mark, marked)
        drop = v.maximum(drop, least)
        v.fold_into(folded, i * v.FOLDED, shares * (v.where(marked, 0.0, drop) if estimate else drop))

    def screen(
        lean: float,
        least: float,
        a: Packed,
        b: Packed,
        reaches: F32Array,
        shares: F32Array,
        first: int,
        last: int,
        folded: F32Array,
        out: Cells,
    ) -> None:
        marks, batch = out[0], out[0].shape[1]
        chunks, panels = -(-batch // CHUNK), BLOCK // PANEL
        for cell in range(first, last):
            block, top = cell // chunks, cell % chunks * CHUNK
            size = min(CHUNK, batch - top)
            for i in range(size):
                for lane in range(v.FOLDED):
                    folded[i, lane] = 0
                for word in range(WORDS):
                    marks[block, top + i, word] = 0
            for panel in range(block * panels, min((block + 1) * panels, len(b[0]))):
                for group in range(top // GROUP, (top + size) // GROUP):
                    s0, s1, s2, s3, s4, s5 = sums(metric, np.float32(lean), a, group, b, panel)
                    i, own, norms = group * GROUP - top, a[1][np.uint64(group)], v.singles(b[1], panel * PANEL)
                    row = v.singles(reaches, panel * PANEL), v.singles(shares, panel * PANEL), least
                    mark = (block * batch + top + i - block) * panels + panel
                    epilogue(s0, norms + own[0], row, marks, mark, folded, i)
                    epilogue(s1, norms + own[1], row, marks, mark + panels, folded, i + 1)
                    epilogue(s2, norms + own[2], row, marks, mark + 2 * panels, folded, i + 2)
                    epilogue(s3, norms + own[3], row, marks, mark + 3 * panels, folded, i + 3)
                    epilogue(s4, norms + own[4], row, marks, mark + 4 * panels, folded, i + 4)
                    epilogue(s5, norms + own[5], row, marks, mark + 5 * panels, folded, i + 5)
            for i in range(size):
                count = 0
                for word in range(WORDS):
                    count += v.popcount(marks[block, top + i, word])
                out[1][block, top + i] = v.total(
                    v.doubles(folded, i * v.FOLDED) + v.doubles(folded, i * v.FOLDED + v.DOUBLES)
                )
                out[2][block, top + i] = count

    return variant(screen, metric, estimate)


@kernel
def look_up(
    given: NDArray[Any], candidates: I64Array, weights: F64Array, state: F64Array, first: int, last: int, out: Cells
) -> None:
    """The screen of a precomputed matrix, for the candidates from `first` up to `last`."""
    for i in range(first, last):
        row = given[candidates[i]]
        for block in range(len(out[0])):
            gain, count = 0.0, 0
            for word in range(WORDS):
                bits, left = np.uint64(0), block * BLOCK + word * 64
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
    """List the set bits. A word's first few are written unasked, which costs less than a mispredicted loop."""
    size = 0
    for word in range(WORDS):
        bits, left = np.int64(marks[word]), first + word * 64
        place, size = np.uint64(size), size + v.popcount(marks[word])
        while True:
            for ahead in range(UNASKED):
                rows[place + np.uint64(ahead)] = left + lowest_bit(bits | LAST_BIT)
                bits &= bits - 1
            if not bits:
                break
            place += np.uint64(UNASKED)
    return size


@functools.cache
def measurer(metric: int) -> Callable[..., None]:
    def measure(
        columns: int,
        clouds: tuple[ScaledRows, ScaledRows],
        candidates: I64Array,
        starts: I64Array,
        to: Lists,
        add: bool,
        chunk: int,
        cells: Cells,
        first: int,
        last: int,
        rows: NDArray[np.uint32],
        values: F64Array,
    ) -> None:
        """`cells` holds the marks, the sums to write, and each block's offset in its candidate's list."""
        marks, gains, offsets = cells
        chunks = -(-len(candidates) // chunk)
        for cell in range(first, last):
            block, top = cell // chunks, cell % chunks * chunk
            for i in range(top, min(top + chunk, len(candidates))):
                gain, candidate = 0.0, np.uint64(candidates[i])
                size = 0 if starts[i] == SKIP else _marked_rows(marks[block, i], block * BLOCK, rows)
                for j in range(size):
                    values[j] = to.weights[rows[j]] * distance(
                        metric, columns, clouds[0], candidate, clouds[1], rows[j]
                    )
                    gain += max(to.state[rows[j]] - values[j], 0.0)
                for j in range(size if add else 0):
                    to.state[rows[j]] = min(to.state[rows[j]], values[j])
                for j in range(size if starts[i] >= 0 else 0):
                    place = np.uint64(starts[i] + offsets[block, i] + j)
                    to.items[place], to.values[place] = rows[j], values[j]
                gains[block, i] = gain

    return variant(measure, metric)
