"""The screen: `GROUP` rows against a panel of `PANEL` rows, with all sums in registers.

A panel holds its rows column by column, so each column is one vector. The metric must be a constant where the steps
are inlined.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import vectors as v
from coresift.kernels.distance import Indices, Reals
from coresift.kernels.distance.cpu.exact import EUCLIDEAN, HAMMING, HAVERSINE, JACCARD, MANHATTAN, MISMATCH, Rows
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.vectors import Vector

GROUP = 6
PANEL = v.SINGLES

Singles = NDArray[np.float32]
Packed = tuple[Singles, Singles]
"""The fields of `Panels`: values as ``(panels, columns, rows)``, and norms as ``(panels, rows)``."""


@kernel
def pack_numbers(
    cloud: Rows, among: Indices, centre: Reals, unit: float, squares: bool, first: int, last: int, out: Packed
) -> None:
    lanes = out[0].shape[2]
    for place in range(first * lanes, last * lanes):
        panel, lane = np.uint64(place // lanes), np.uint64(place % lanes)
        row, kept, norm = np.uint64(among[min(place, len(among) - 1)]), unit * (place < len(among)), 0.0
        for column in range(len(centre)):
            value = (cloud[0][row, column] * cloud[1][row] - centre[column]) * kept
            out[0][panel, column, lane] = value
            norm += value * value / 2 if squares else abs(value)
        out[1][panel, lane] = min(norm, 1e30)  # the rows of `MISMATCH` are not scaled, and 0 times their norm must be 0


def pack_bits(rows: NDArray[np.uint32], lanes: int, out: Packed) -> None:
    padded: NDArray[Any] = np.pad(rows, [(0, -len(rows) % lanes), (0, 0)])
    out[0].view(np.uint32)[:] = padded.reshape(-1, lanes, rows.shape[1]).transpose(0, 2, 1)
    out[1][:] = np.bitwise_count(padded).sum(axis=1).reshape(-1, lanes)


@step
def _add(metric: int, total: Vector, a: float, b: Vector) -> Vector:
    if metric <= HAVERSINE:
        return v.subtract_product(total, b, a)
    if metric == MANHATTAN:
        return total + v.absolute(b - a)
    if metric == MISMATCH:
        return total + v.differ(b, a)
    return v.add_common_bits(total, a, b)


@step
def sums(metric: int, lean: np.float32, a: Packed, group: Integer, b: Packed, panel: Integer) -> tuple[Vector, ...]:
    """Return the sums of each row of a group of `a` with a panel of `b`."""
    columns, values, norms = a[0].shape[1], a[0][np.uint64(group)], a[1][np.uint64(group)]
    start = v.singles(b[1], panel * PANEL) * lean
    s0, s1, s2 = start + norms[0] * lean, start + norms[1] * lean, start + norms[2] * lean
    s3, s4, s5 = start + norms[3] * lean, start + norms[4] * lean, start + norms[5] * lean
    for column in range(columns):
        x, y = values[column], v.singles(b[0], (panel * columns + column) * PANEL)
        s0, s1, s2 = _add(metric, s0, x[0], y), _add(metric, s1, x[1], y), _add(metric, s2, x[2], y)
        s3, s4, s5 = _add(metric, s3, x[3], y), _add(metric, s4, x[4], y), _add(metric, s5, x[5], y)
    return s0, s1, s2, s3, s4, s5


@step
def _arcsine(square: Vector) -> Vector:
    """Of a root: Taylor's series up to 1/2, where it is short by under 1e-7, and the half-angle identity beyond."""
    small = square < 0.25
    square = v.where(small, square, v.maximum(0.5 - v.sqrt(square) * 0.5, 0.0))
    series = square * (6435 / 557056)
    for coefficient in (143 / 10240, 231 / 13312, 63 / 2816, 35 / 1152, 5 / 112, 3 / 40, 1 / 6):
        series = (series + coefficient) * square
    angle = (series + 1.0) * v.sqrt(square)
    return v.where(small, angle, np.pi / 2 - angle * 2.0)


@step
def screened(metric: int, total: Vector, norms: Vector) -> Vector:
    """Turn sums into distances times `Space.gauge`. `norms` are those of both rows, added."""
    if metric == HAMMING:
        return norms - total * 2.0
    if metric == JACCARD:
        return (norms - total * 2.0) / v.maximum(norms - total, 1.0)
    total = v.maximum(total, 0.0)
    return _arcsine(total * 0.5) if metric == HAVERSINE else v.sqrt(total) if metric == EUCLIDEAN else total
