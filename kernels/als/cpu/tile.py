"""The register tile of small matrix products, for float32 and float64 alike."""

from typing import Any

from numpy.typing import NDArray

from coresift.kernels import vectors as v
from coresift.kernels.jit import Count, Integer, step

HEIGHT = 8  # rows of a tile: enough independent sums to hide the latency of a multiply-add
ONE_LINE, TWO_LINES = (True,), (True, True)
ROOMY = v.SINGLES >= 64  # the registers hold a tile of two lines, which needs fewer loads

Left = tuple[NDArray[Any], Integer, Integer, Integer]
"""A product's left side: an array, the place of its first number, and the steps to the next row and the next column."""
Placed = tuple[NDArray[Any], Integer]
"""The right side, with the length of its rows; or the result, whose rows are as long, with the place of its first."""


@step
def _add_tile(a: Left, right: Placed, depth: Integer, column: Integer, count: Count, result: Placed) -> None:
    (x, at, down, across), (b, to), out, left = a, right, result[0], result[1] + column
    s0, s1 = v.lines(out, left, count), v.lines(out, left + to, count)
    s2, s3 = v.lines(out, left + 2 * to, count), v.lines(out, left + 3 * to, count)
    s4, s5 = v.lines(out, left + 4 * to, count), v.lines(out, left + 5 * to, count)
    s6, s7 = v.lines(out, left + 6 * to, count), v.lines(out, left + 7 * to, count)
    for k in range(depth):
        y, i = v.lines(b, k * to + column, count), at + k * across
        s0, s1 = v.add_product(s0, y, v.one(x, i)), v.add_product(s1, y, v.one(x, i + down))
        s2, s3 = v.add_product(s2, y, v.one(x, i + 2 * down)), v.add_product(s3, y, v.one(x, i + 3 * down))
        s4, s5 = v.add_product(s4, y, v.one(x, i + 4 * down)), v.add_product(s5, y, v.one(x, i + 5 * down))
        s6, s7 = v.add_product(s6, y, v.one(x, i + 6 * down)), v.add_product(s7, y, v.one(x, i + 7 * down))
    v.store(out, left, s0)
    v.store(out, left + to, s1)
    v.store(out, left + 2 * to, s2)
    v.store(out, left + 3 * to, s3)
    v.store(out, left + 4 * to, s4)
    v.store(out, left + 5 * to, s5)
    v.store(out, left + 6 * to, s6)
    v.store(out, left + 7 * to, s7)


@step
def add_tiles(a: Left, b: Placed, depth: Integer, left: Integer, right: Integer, out: Placed) -> None:
    """Add `HEIGHT` rows of `a` times the first `depth` rows of `b` to `out`, in the lines from `left` up to `right`."""
    lanes = v.LINE // b[0].itemsize
    while ROOMY and left + lanes < right:
        _add_tile(a, b, depth, left, TWO_LINES, out)
        left += 2 * lanes
    while left < right:
        _add_tile(a, b, depth, left, ONE_LINE, out)
        left += lanes
