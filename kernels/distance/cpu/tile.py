"""The filter's tile: a group of `GROUP` rows against a panel of `PANEL` rows, with all sums in registers.

A panel holds its rows column by column, so each column is one vector. The metric must be a compile-time constant where
these steps are inlined.
"""

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance.cpu.exact import EUCLIDEAN, HAMMING, HAVERSINE, JACCARD, MANHATTAN, MISMATCH, ScaledRows
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.kernels.vectors import Vector

GROUP = 6  # `sums` spells out one accumulator for each row of a group
PANEL = v.SINGLES
BYTES = -1  # in place of a metric: each number holds four bytes, and a sum the bits of their integer inner product

Packed = tuple[F32Array, F32Array]
"""The fields of `Panels`: values as ``(panels, columns, PANEL)`` or ``(groups, GROUP, columns)``, and norms."""
Frame = tuple[F64Array, float]
"""A space's centre and unit."""


@step
def _pack_row(metric: int, points: ScaledRows, row: Integer, frame: Frame, out: F32Array) -> float:
    """Write one row to `out`, centred, scaled and in float32. Return its norm, as `Panels.norms` defines it."""
    rows, scales = points
    centre, unit = frame
    width = len(out)
    norm = 0.0
    if metric >= HAMMING:
        for column in range(width):
            out[column] = np.uint32(rows[row, column]).view(np.float32)
            norm += v.popcount(np.uint32(rows[row, column]))
        return norm
    whole = width - width % v.DOUBLES
    scale = scales[row]
    if whole:
        norms = v.doubles(centre, 0) * 0.0
        for column in range(0, whole, v.DOUBLES):
            values = (v.doubles(rows, np.int64(row) * width + column) * scale - v.doubles(centre, column)) * unit
            v.store(out, column, values)
            norms = v.add_product(norms, values, values) if metric <= HAVERSINE else norms + v.absolute(values)
        norm = v.total(norms)
    for column in range(whole, width):
        value = (rows[row, column] * scale - centre[column]) * unit
        out[column] = value
        norm += value * value if metric <= HAVERSINE else abs(value)
    if metric <= HAVERSINE:
        return norm / 2
    return norm if metric == MANHATTAN else 0.0


@kernel
def pack_groups(metric: int, points: ScaledRows, indices: I64Array, frame: Frame, out: Packed) -> None:
    """Pack the rows `indices` into groups. Copies of the last row fill up the last group."""
    for index in range(-(-len(indices) // GROUP) * GROUP):
        row = np.uint64(indices[min(index, len(indices) - 1)])
        group, lane = index // GROUP, index % GROUP
        out[1][group, lane] = _pack_row(metric, points, row, frame, out[0][group, lane])


@step
def _fill_panel(rows: F32Array, count: int, panel: F32Array) -> None:
    """Write the first `count` packed `rows` as the columns of a panel. Zeros fill it up."""
    width = len(panel)
    whole = count - count % v.SQUARE if width >= v.SQUARE else 0
    for lane in range(0, whole, v.SQUARE):
        for left in range(0, width, v.SQUARE):
            column = min(left, width - v.SQUARE)  # the last square may overlap
            v.transpose(rows, lane * width + column, width, panel, column * PANEL + lane, PANEL)
    for column in range(width):
        for lane in range(whole, count):
            panel[column, np.uint64(lane)] = v.one(rows, lane * width + column)
        for lane in range(count, PANEL):
            panel[column, np.uint64(lane)] = 0


@step
def pack_panel(
    metric: int, points: ScaledRows, indices: I64Array, frame: Frame, scratch: F32Array, out: Packed, panel: Integer
) -> None:
    """Pack up to `PANEL` rows into one panel. `scratch` has room for as many."""
    for lane in range(len(indices)):
        out[1][panel, lane] = _pack_row(metric, points, np.uint64(indices[lane]), frame, scratch[lane])
    for lane in range(len(indices), PANEL):
        out[1][panel, lane] = 0
    _fill_panel(scratch, len(indices), out[0][panel])


@kernel
def pack_panels(
    metric: int, points: ScaledRows, indices: I64Array, frame: Frame, scratch: F32Array, out: Packed
) -> None:
    """Pack the rows `indices` into panels."""
    for panel in range(len(out[0])):
        pack_panel(metric, points, indices[panel * PANEL : (panel + 1) * PANEL], frame, scratch, out, panel)


@step
def _add(metric: int, total: Vector, a: float, b: Vector) -> Vector:
    """Add one column to the sums of a row with a panel."""
    if metric == BYTES:
        return v.add_byte_products(total, b, a)
    if metric <= HAVERSINE:
        return v.subtract_product(total, b, a)
    if metric == MANHATTAN:
        return total + v.absolute(b - a)
    if metric == MISMATCH:
        return total + v.differ(b, a)
    return v.add_common_bits(total, a, b)


@step
def sums(
    metric: int, error_bias: np.float32, a: Packed, group: Integer, b: Packed, panel: Integer
) -> tuple[Vector, ...]:
    """Return the sums of each row of a group of `a` with a panel of `b`."""
    columns = a[0].shape[2]
    x, norms = a[0][np.uint64(group)], a[1][np.uint64(group)]
    start = v.singles(b[1], panel * PANEL) * error_bias
    s0, s1, s2 = start + norms[0] * error_bias, start + norms[1] * error_bias, start + norms[2] * error_bias
    s3, s4, s5 = start + norms[3] * error_bias, start + norms[4] * error_bias, start + norms[5] * error_bias
    for column in range(columns):
        y = v.singles(b[0], (panel * columns + column) * PANEL)
        s0 = _add(metric, s0, x[0, column], y)
        s1 = _add(metric, s1, x[1, column], y)
        s2 = _add(metric, s2, x[2, column], y)
        s3 = _add(metric, s3, x[3, column], y)
        s4 = _add(metric, s4, x[4, column], y)
        s5 = _add(metric, s5, x[5, column], y)
    return s0, s1, s2, s3, s4, s5


@step
def store_sums(
    metric: int, error_bias: float, a: Packed, group: Integer, b: Packed, panel: Integer, out: F32Array, top: Integer
) -> None:
    """Write `sums` to the rows of `out` from `top` on: in the panel's columns, unless `out` has only one panel."""
    s0, s1, s2, s3, s4, s5 = sums(metric, np.float32(error_bias), a, group, b, panel)
    stride = out.shape[1]
    at = top * stride + (panel * PANEL if stride > PANEL else 0)
    v.store(out, at, s0)
    v.store(out, at + stride, s1)
    v.store(out, at + 2 * stride, s2)
    v.store(out, at + 3 * stride, s3)
    v.store(out, at + 4 * stride, s4)
    v.store(out, at + 5 * stride, s5)


@step
def _arcsine(square: Vector) -> Vector:
    """Return the arcsine of the square root of `square`.

    For a root up to 1/2 this is Taylor's series, which falls short by under 1e-7. The half-angle identity brings larger
    roots into that range.
    """
    small = square < 0.25
    square = v.where(small, square, v.maximum(0.5 - v.sqrt(square) * 0.5, 0.0))
    series = square * (6435 / 557056)
    for coefficient in (143 / 10240, 231 / 13312, 63 / 2816, 35 / 1152, 5 / 112, 3 / 40, 1 / 6):
        series = (series + coefficient) * square
    angle = (series + 1.0) * v.sqrt(square)
    return v.where(small, angle, np.pi / 2 - angle * 2.0)


@step
def filtered(metric: int, total: Vector, norms: Vector) -> Vector:
    """Turn sums into distances times the filter's scale. `norms` are those of both rows, added."""
    if metric == HAMMING:
        return norms - total * 2.0
    if metric == JACCARD:
        return (norms - total * 2.0) / v.maximum(norms - total, 1.0)
    total = v.maximum(total, 0.0)
    if metric == HAVERSINE:
        return _arcsine(total * 0.5)
    return v.sqrt(total) if metric == EUCLIDEAN else total


@step
def filter_group(
    metric: int, error_bias: float, a: Packed, group: Integer, b: Packed, panel: Integer, out: F32Array
) -> None:
    """Write the filtered distances of a group and a panel to `out`, which is ``(GROUP, PANEL)``."""
    s0, s1, s2, s3, s4, s5 = sums(metric, np.float32(error_bias), a, group, b, panel)
    group_norms = a[1][np.uint64(group)]
    norms = v.singles(b[1], panel * PANEL)
    v.store(out, 0, filtered(metric, s0, norms + group_norms[0]))
    v.store(out, PANEL, filtered(metric, s1, norms + group_norms[1]))
    v.store(out, 2 * PANEL, filtered(metric, s2, norms + group_norms[2]))
    v.store(out, 3 * PANEL, filtered(metric, s3, norms + group_norms[3]))
    v.store(out, 4 * PANEL, filtered(metric, s4, norms + group_norms[4]))
    v.store(out, 5 * PANEL, filtered(metric, s5, norms + group_norms[5]))
