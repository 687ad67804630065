"""The register tile of small matrix products, for float32 and float64 alike."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import vectors as v
from coresift.kernels.jit import Integer, step

HEIGHT = 8  # rows of a tile: enough independent sums to hide the latency of a multiply-add


@step
def add_tile(
    a: NDArray[Any],
    at: Integer,
    down: Integer,
    across: Integer,
    b: NDArray[Any],
    left: Integer,
    depth: Integer,
    out: Any,
) -> None:
    """Add to `HEIGHT` rows of `out`, in one cache line from column `left`, their share of a product.

    Row i gains the sum over k below `depth` of ``a[at + i * down + k * across]`` times row k of `b`. Places in `a` count
    through all axes.
    """
    wide, to = b.shape[1], out.shape[1]
    s0, s1, s2, s3 = v.line(out, left), v.line(out, left + to), v.line(out, left + 2 * to), v.line(out, left + 3 * to)
    s4, s5 = v.line(out, left + 4 * to), v.line(out, left + 5 * to)
    s6, s7 = v.line(out, left + 6 * to), v.line(out, left + 7 * to)
    for k in range(depth):
        y, x = v.line(b, k * wide + left), np.int64(at + k * across)
        s0, s1 = v.add_product(s0, y, v.one(a, x)), v.add_product(s1, y, v.one(a, x + down))
        s2, s3 = v.add_product(s2, y, v.one(a, x + 2 * down)), v.add_product(s3, y, v.one(a, x + 3 * down))
        s4, s5 = v.add_product(s4, y, v.one(a, x + 4 * down)), v.add_product(s5, y, v.one(a, x + 5 * down))
        s6, s7 = v.add_product(s6, y, v.one(a, x + 6 * down)), v.add_product(s7, y, v.one(a, x + 7 * down))
    v.store(out, left, s0)
    v.store(out, left + to, s1)
    v.store(out, left + 2 * to, s2)
    v.store(out, left + 3 * to, s3)
    v.store(out, left + 4 * to, s4)
    v.store(out, left + 5 * to, s5)
    v.store(out, left + 6 * to, s6)
    v.store(out, left + 7 * to, s7)
