"""Forward substitution in the picks' Cholesky factor, which gives a candidate's row of that factor.

The order of each entry's sum follows from its position alone. So a row has the same bits whether it is made at once, or
a few entries at a time.
"""

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.jit import kernel, step
from coresift.kernels.types import F64Array

TOGETHER = 4  # entries whose sums run side by side


@step
def substitute(factor: F64Array, row: F64Array, first: int, last: int) -> None:
    """Turn the kernel values from `first` up to `last` of a row into entries of the factor, as the earlier ones are.

    `factor` is as in `PickedFactor`.
    """
    stride = len(factor)
    for top in range(first - first % TOGETHER, last, TOGETHER):
        whole = top - top % v.DOUBLES
        s0 = s1 = s2 = s3 = v.zeros(row)
        for column in range(0, whole, v.DOUBLES):
            known, at = v.line(row, column), top * stride + column
            s0 = v.add_product(s0, known, v.line(factor, at))
            s1 = v.add_product(s1, known, v.line(factor, at + stride))
            s2 = v.add_product(s2, known, v.line(factor, at + 2 * stride))
            s3 = v.add_product(s3, known, v.line(factor, at + 3 * stride))
        sums = v.total(s0), v.total(s1), v.total(s2), v.total(s3)
        for i in range(np.uint64(max(top, first)), np.uint64(min(top + TOGETHER, last))):
            total = sums[np.int64(i) - top]
            for column in range(np.uint64(whole), i):
                total += factor[i, column] * row[column]
            row[i] = (row[i] - total) * factor[i, i]


@step
def squared_length(row: F64Array, size: int) -> float:
    whole = size - size % v.DOUBLES
    sums = v.zeros(row)
    for column in range(0, whole, v.DOUBLES):
        sums = v.add_product(sums, v.line(row, column), v.line(row, column))
    total = v.total(sums)
    for column in range(np.uint64(whole), np.uint64(size)):
        total += row[column] ** 2
    return total


@kernel
def append_pick(factor: F64Array, size: int, diagonal: float, noise: float) -> float:
    """Finish row `size` of the factor, which holds the pick's kernel values with those before. Return its residual."""
    row = factor[size]
    substitute(factor, row, 0, size)
    residual = diagonal - squared_length(row, size)
    row[size] = 1 / np.sqrt(max(residual, 0.0) + noise)
    return residual
