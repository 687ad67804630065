"""The filter's rows as bytes, which a CPU multiplies two to four times as fast as float32.

A packed row x is s q + e, for bytes q, a scale s and a residual e. For a row of a panel, such as a centre,
c = s′ q′ + e′,

    x·c ≤ s s′ q·q′ + |e| |c| + (|x| + |e|) |e′|,

and q·q′ is exact in integers. So the filter never overstates a distance. The float32 filter's error bias covers the
few roundings.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import vectors as v
from coresift.kernels.distance import MetricSpace, Points
from coresift.kernels.distance.cpu.packing import chunks, groups_of
from coresift.kernels.distance.cpu.tile import GROUP, PANEL, Packed
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import kernel, step
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import F32Array, I64Array
from coresift.kernels.vectors import Vector

MAX_COLUMNS = 2**15  # so that a sum of products fits 32 bits
MIN_LARGEST = 2.0**-60  # a row of smaller numbers is all residual, so that its scale does not underflow
RESIDUAL_MARGIN = 1.01  # for the rounding of its sum of squares

LANES = 16  # float32 numbers in a cache line, and words of four bytes
ROW_LEVELS = 127
PANEL_LEVELS = v.MAX_UNSIGNED_BYTE // 2  # a panel's bytes are unsigned, and have this much added
NORM, SCALE, RESIDUAL, LENGTH, TOTAL = range(5)
"""The facts of a row: half its squared length times the error bias, s, |e|, |x| + |e|, and the sum of q."""


class ByteRows(NamedTuple):
    """Rows as bytes, four to each float32 of `words`, and padded to whole cache lines."""

    words: F32Array
    facts: F32Array


def empty_rows(n: int, width: int) -> ByteRows:
    return ByteRows(v.aligned((n, -(-width // v.LINE) * LANES), np.float32), np.empty((n, TOTAL + 1), np.float32))


@kernel
def _quantize(
    packed: Packed,
    error_bias: float,
    levels: int,
    offset: int,
    padded: F32Array,
    out: NDArray[np.uint8],
    facts: F32Array,
) -> None:
    """Write packed rows as whole numbers up to ±`levels`, plus `offset`. `padded` is a row of zeros, for scratch."""
    for row in range(len(out)):
        values, norm = packed[0][row // GROUP, row % GROUP], packed[1][row // GROUP, row % GROUP]
        for column in range(np.uint64(len(values))):
            padded[column] = values[column]
        sizes = squares = totals = v.zeros(padded)
        for column in range(0, len(padded), LANES):
            sizes = v.maximum(sizes, v.absolute(v.line(padded, column)))
        scale = np.float32(max(v.highest(sizes), MIN_LARGEST) / levels)
        for column in range(0, len(padded), LANES):
            whole = v.rounded(v.line(padded, column) * (1 / scale))
            residuals = v.subtract_product(v.line(padded, column), whole, scale)
            squares, totals = v.add_product(squares, residuals, residuals), totals + whole
            v.store_bytes(out, row * len(padded) + column, whole + offset)
        residual = RESIDUAL_MARGIN * np.sqrt(v.total(squares))
        facts[row, NORM], facts[row, SCALE], facts[row, RESIDUAL] = norm * error_bias, scale, residual
        facts[row, LENGTH], facts[row, TOTAL] = np.sqrt(2.0 * norm) + residual, v.total(totals)


def quantize(space: MetricSpace, packed: Packed, is_unsigned: bool, out: ByteRows) -> None:
    """Write the bytes of rows that are packed in groups. Those for a panel are unsigned."""
    levels = PANEL_LEVELS if is_unsigned else ROW_LEVELS
    padded = v.aligned_zeros((4 * out.words.shape[1],), np.float32)
    _quantize(packed, space.error_bias(-1), levels, levels * is_unsigned, padded, out.words.view(np.uint8), out.facts)


def fill_rows(space: MetricSpace, points: Points, indices: I64Array, is_unsigned: bool, out: ByteRows) -> None:
    quantize(space, groups_of(space, points, indices), is_unsigned, out)


@step
def lower_bounds(
    products: Vector, own: F32Array, norms: Vector, scales: Vector, residuals: Vector, lengths: Vector
) -> Vector:
    """Turn sums of products of bytes into filtered distances, given a row's `own` facts and a panel's."""
    inner = (products - own[TOTAL] * np.float32(PANEL_LEVELS)) * (scales * own[SCALE])
    return norms + own[NORM] - inner - lengths * own[RESIDUAL] - residuals * own[LENGTH]


def byte_panels(
    space: MetricSpace, points: Points, indices: I64Array, thread_pool: ThreadPool
) -> tuple[ByteRows, Packed, F32Array]:
    """Return some rows for the long side of the tile: one by one, in panels, and as a row for each fact.

    The padding has an infinite norm.
    """
    n_panels = -(-len(indices) // PANEL)
    own = empty_rows(n_panels * PANEL, points.width)
    own.words[len(indices) :] = own.facts[len(indices) :] = 0
    own.facts[len(indices) :, NORM] = np.inf
    panels = v.aligned((n_panels, own.words.shape[1], PANEL), np.float32)

    def job(first: int, last: int) -> None:
        for chunk in chunks(first, last, points.width * PANEL, 1):
            rows = slice(chunk.start * PANEL, min(chunk.stop * PANEL, len(indices)))
            fill_rows(space, points, indices[rows], True, ByteRows(own.words[rows], own.facts[rows]))
            panels[chunk] = own.words.reshape(-1, PANEL, panels.shape[1])[chunk].transpose(0, 2, 1)

    spread_range(thread_pool, n_panels, len(indices) * points.width * 1e-9, job)
    return own, (panels, np.zeros((n_panels, PANEL), np.float32)), own.facts.T.copy()
