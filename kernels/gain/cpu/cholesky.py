"""What a Cholesky factor explains of each candidate."""

import math

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.jit import kernel
from coresift.kernels.types import F64Array

RUN = 4 * v.DOUBLES  # candidates whose sums stay in registers


@kernel
def residuals(
    products: F64Array, decay: float, inverse: F64Array, first: int, last: int, scratch: F64Array, out: F64Array
) -> None:
    """Handle the runs from `first` up to `last`. `scratch` is ``(len(inverse), RUN)``, and `out` is padded to runs."""
    for left in range(first * RUN, last * RUN, RUN):
        for i in range(len(inverse)):
            for lane in range(RUN):
                value = products[i, min(left + lane, products.shape[1] - 1)]
                scratch[i, lane] = math.exp(-decay * value) if decay else value
        t0 = t1 = t2 = t3 = zero = v.doubles(scratch, 0) * 0.0
        for j in range(len(inverse)):
            s0 = s1 = s2 = s3 = zero
            for i in range(j + 1):
                factor, place = inverse[j, np.uint64(i)], i * RUN
                s0 = v.add_product(s0, factor, v.doubles(scratch, place))
                s1 = v.add_product(s1, factor, v.doubles(scratch, place + v.DOUBLES))
                s2 = v.add_product(s2, factor, v.doubles(scratch, place + 2 * v.DOUBLES))
                s3 = v.add_product(s3, factor, v.doubles(scratch, place + 3 * v.DOUBLES))
            t0, t1, t2, t3 = t0 + s0 * s0, t1 + s1 * s1, t2 + s2 * s2, t3 + s3 * s3
        for part, squares in enumerate((t0, t1, t2, t3)):
            v.store(out, left + part * v.DOUBLES, squares)
