"""Exact distances in float64, one pair of rows at a time. Each loop takes whole vectors, and then the remainder."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import vectors as v
from coresift.kernels.distance import EARTH_RADIUS, SAME_DIRECTION, Metric
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.types import F64Array, I64Array

EUCLIDEAN, SQEUCLIDEAN, COSINE, HAVERSINE, MANHATTAN, MISMATCH, HAMMING, JACCARD, DOT, GIVEN = map(int, Metric)

WIDE = 32  # columns in a turn of the loop for wide rows, which keeps four running sums
MIN_WIDE = 128  # columns: with fewer, the next pair hides the latency of a single sum
CACHED_ROWS = 256  # of fewer columns, which stay in L1 or L2 while all queries meet them

ScaledRows = tuple[NDArray[Any], F64Array]
"""The `rows` and `scale` of some `Points`, as a tuple that Numba takes."""


@step
def _wide_squares(a: NDArray[Any], i: int, a_scale: Any, b: NDArray[Any], j: int, b_scale: Any) -> float:
    """As `_squares`, for rows of a multiple of `WIDE` columns that start at the flat indices `i` and `j`."""
    even = odd = v.minimum(v.absolute(v.sixteen_doubles(a, i)), 0.0)  # zeros
    for column in range(0, a.shape[1], WIDE):
        gap = v.sixteen_doubles(a, i + column) * a_scale - v.sixteen_doubles(b, j + column) * b_scale
        even = v.add_product(even, gap, gap)
        gap = v.sixteen_doubles(a, i + column + 16) * a_scale - v.sixteen_doubles(b, j + column + 16) * b_scale
        odd = v.add_product(odd, gap, gap)
    return v.total(even + odd)


@step
def _squares(scaled: bool, a: ScaledRows, i: Integer, b: ScaledRows, j: Integer) -> float:
    """Return the squared Euclidean distance. The rows' scales count only if `scaled`."""
    width = a[0].shape[1]
    whole = width - width % v.DOUBLES
    a_scale = a[1][i] if scaled else 1.0
    b_scale = b[1][j] if scaled else 1.0
    total = 0.0
    if whole:
        a_first, b_first = np.int64(i) * width, np.int64(j) * width
        if width >= MIN_WIDE and not width % WIDE:
            return _wide_squares(a[0], a_first, a_scale, b[0], b_first, b_scale)
        gap = v.doubles(a[0], a_first) * a_scale - v.doubles(b[0], b_first) * b_scale
        sums = gap * gap
        for column in range(v.DOUBLES, whole, v.DOUBLES):
            gap = v.doubles(a[0], a_first + column) * a_scale - v.doubles(b[0], b_first + column) * b_scale
            sums = v.add_product(sums, gap, gap)
        total = v.total(sums)
    for column in range(whole, width):
        total += (a[0][i, np.uint64(column)] * a_scale - b[0][j, np.uint64(column)] * b_scale) ** 2
    return total


@step
def _other_sum(metric: int, a: ScaledRows, i: Integer, b: ScaledRows, j: Integer) -> float:
    """Return the sum over the columns for `MANHATTAN`, `DOT` or `MISMATCH`."""
    width = a[0].shape[1]
    whole = width - width % v.DOUBLES
    total = 0.0
    if whole:
        a_first, b_first = np.int64(i) * width, np.int64(j) * width
        sums = v.doubles(a[0], a_first) * 0.0
        for column in range(0, whole, v.DOUBLES):
            x, y = v.doubles(a[0], a_first + column), v.doubles(b[0], b_first + column)
            if metric == MANHATTAN:
                term = v.absolute(x - y)
            elif metric == DOT:
                term = x * y
            else:
                term = v.differ(x, y)
            sums = sums + term
        total = v.total(sums)
    for column in range(whole, width):
        p, q = np.float64(a[0][i, np.uint64(column)]), np.float64(b[0][j, np.uint64(column)])
        if metric == MANHATTAN:
            last_term = abs(p - q)
        elif metric == DOT:
            last_term = p * q
        else:
            last_term = np.float64(p != q)
        total += last_term
    return total


@step
def _between_bits(metric: int, columns: int, a: ScaledRows, i: Integer, b: ScaledRows, j: Integer) -> float:
    differing = either = 0
    for column in range(a[0].shape[1]):
        x, y = np.uint32(a[0][i, column]), np.uint32(b[0][j, column])
        differing += v.popcount(x ^ y)
        either += v.popcount(x | y)
    return differing / (columns if metric == HAMMING else max(either, 1))


@step
def distance(metric: int, columns: int, a: ScaledRows, i: Integer, b: ScaledRows, j: Integer) -> float:
    """Return the distance from row `i` of `a` to row `j` of `b`. Both indices are unsigned."""
    if metric <= HAVERSINE:
        squares = _squares(metric == COSINE, a, i, b, j)
        if metric <= SQEUCLIDEAN:
            return math.sqrt(squares) if metric == EUCLIDEAN else squares
        if squares < SAME_DIRECTION:
            return 0.0
        return squares / 2 if metric == COSINE else 2 * EARTH_RADIUS * math.asin(min(math.sqrt(squares) / 2, 1.0))
    if metric == GIVEN:
        return np.float64(a[0][i, j])
    if metric == HAMMING or metric == JACCARD:  # noqa: SIM109
        return _between_bits(metric, columns, a, i, b, j)
    total = _other_sum(metric, a, i, b, j)
    return total / columns if metric == MISMATCH else total * float(a[1][i] * b[1][j])


@step
def _four_squares(a: NDArray[Any], i: int, b: NDArray[Any], indices: I64Array, first: int, out: F64Array) -> None:
    """Write the sums of `_squares` over whole vectors, from row `i` of `a` to four of `b`. They share its loads."""
    width = a.shape[1]
    j0, j1 = v.one(indices, first) * width, v.one(indices, first + 1) * width
    j2, j3 = v.one(indices, first + 2) * width, v.one(indices, first + 3) * width
    s0 = s1 = s2 = s3 = v.zeros(out)
    for column in range(0, width - width % v.DOUBLES, v.DOUBLES):
        own = v.doubles(a, i * width + column)
        g0, g1 = own - v.doubles(b, j0 + column), own - v.doubles(b, j1 + column)
        g2, g3 = own - v.doubles(b, j2 + column), own - v.doubles(b, j3 + column)
        s0, s1 = v.add_product(s0, g0, g0), v.add_product(s1, g1, g1)
        s2, s3 = v.add_product(s2, g2, g2), v.add_product(s3, g3, g3)
    for lane, total in enumerate((v.total(s0), v.total(s1), v.total(s2), v.total(s3))):  # `v.totals` has another order
        out[np.uint64(i), np.uint64(first + lane)] = total


@step
def _euclidean_pairs(
    root: bool, a: NDArray[Any], b: NDArray[Any], indices: I64Array, first: int, last: int, out: F64Array
) -> None:
    """`pairs`, with the bits of `_squares`, for a multiple of four rows of `b` that stay in the cache."""
    width = a.shape[1]
    for i in range(len(out)):
        for index in range(first, last, 4):
            _four_squares(a, i, b, indices, index, out)
        own = out[i, first:last]
        for column in range(np.uint64(width - width % v.DOUBLES), np.uint64(width)):
            value = np.float64(a[i, column])
            for slot in range(len(own)):
                own[slot] += (value - b[np.uint64(v.one(indices, first + slot)), column]) ** 2
        for slot in range(len(own) if root else 0):
            own[slot] = math.sqrt(own[slot])


@kernel
def pairs(
    metric: int, columns: int, a: ScaledRows, b: ScaledRows, indices: I64Array, first: int, last: int, out: F64Array
) -> None:
    """Fill the columns of `out` from `first` up to `last` with the distances from all of `a` to ``b[indices]``."""
    while metric <= SQEUCLIDEAN and a[0].shape[1] < MIN_WIDE and last - first >= 4:
        end = first + min((last - first) // 4 * 4, CACHED_ROWS)
        _euclidean_pairs(metric == EUCLIDEAN, a[0], b[0], indices, first, end, out)
        first = end
    for index in range(first, last):
        for i in range(len(out)):
            out[i, index] = distance(metric, columns, a, np.uint64(i), b, np.uint64(indices[index]))
