"""For `LogDet`: how much of each candidate's variance the picks explain, by their inverse Cholesky factor."""

import math

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.jit import kernel
from coresift.kernels.types import F64Array

STRIP = 4 * v.DOUBLES  # columns that are handled together: their sums stay in four vector registers


@kernel
def squared_projections(
    products: F64Array, decay: float, inverse: F64Array, first: int, last: int, scratch: F64Array, out: F64Array
) -> None:
    """`Backend.squared_projections`, for the strips of columns from `first` up to `last`.

    `scratch` is ``(len(inverse), STRIP)``, and `out` is padded to whole strips.
    """
    for left in range(first * STRIP, last * STRIP, STRIP):
        for i in range(len(inverse)):
            for lane in range(STRIP):
                value = products[i, min(left + lane, products.shape[1] - 1)]
                scratch[i, lane] = math.exp(-decay * value) if decay else value
        t0 = t1 = t2 = t3 = zero = v.doubles(scratch, 0) * 0.0
        for j in range(len(inverse)):
            s0 = s1 = s2 = s3 = zero
            for i in range(j + 1):
                factor = inverse[j, np.uint64(i)]
                offset = i * STRIP
                s0 = v.add_product(s0, factor, v.doubles(scratch, offset))
                s1 = v.add_product(s1, factor, v.doubles(scratch, offset + v.DOUBLES))
                s2 = v.add_product(s2, factor, v.doubles(scratch, offset + 2 * v.DOUBLES))
                s3 = v.add_product(s3, factor, v.doubles(scratch, offset + 3 * v.DOUBLES))
            t0, t1, t2, t3 = t0 + s0 * s0, t1 + s1 * s1, t2 + s2 * s2, t3 + s3 * s3
        for part, squares in enumerate((t0, t1, t2, t3)):
            v.store(out, left + part * v.DOUBLES, squares)
