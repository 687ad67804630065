"""A small matrix product, ``out += a @ b``, with its sums in registers. It serves float32 and float64 alike.

A tile is `HEIGHT` rows of the result, by one or two cache lines. Positions count elements of the flattened array.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import vectors as v
from coresift.kernels.jit import Count, Integer, step

HEIGHT = 8  # rows of a tile: enough independent sums to hide the latency of a multiply-add
ONE_LINE, TWO_LINES = (True,), (True, True)  # as `Count`s
TWO_LINES_FIT = v.SINGLES >= 64  # whether the registers hold a tile of two lines, which needs fewer loads

Left = tuple[NDArray[Any], Integer, Integer, Integer]
"""The matrix `a`: an array, the position of its first element, its row stride, and its column stride."""
Right = tuple[NDArray[Any], Integer, Integer]
"""The matrix `b`: an array, its row stride, and what to multiply a tile's first column by for its position."""
Result = tuple[NDArray[Any], Integer, Integer]
"""The matrix `out`: an array, the position of its first element, and its row stride."""


def in_panels(matrix: NDArray[Any], width: int) -> NDArray[np.float32]:
    """Return a matrix as ``(panels, rows, columns of a tile)``, padded to `width`, so that a tile reads it in order."""
    lanes = v.LINE // 4 * (2 if TWO_LINES_FIT else 1)
    panels = v.aligned_zeros((-(-width // lanes), len(matrix), lanes), np.float32)
    for panel, first in zip(panels, range(0, matrix.shape[1], lanes), strict=False):
        panel[:, : matrix.shape[1] - first] = matrix[:, first : first + lanes]
    return panels


@step
def _add_tile(left: Left, right: Right, depth: Integer, column: Integer, lines: Count, result: Result) -> None:
    """Add the tile of the product that begins at `column`, and is so many cache `lines` wide.

    Without AVX-512 the registers hold only four rows of sums, so the tile is done in two halves.
    """
    a, a_at, down, across = left
    b, b_stride, b_step = right
    out, out_at, stride = result
    for top in range(0, HEIGHT, HEIGHT if TWO_LINES_FIT else HEIGHT // 2):
        at = out_at + top * stride + column
        s0, s1 = v.lines(out, at, lines), v.lines(out, at + stride, lines)
        s2, s3 = v.lines(out, at + 2 * stride, lines), v.lines(out, at + 3 * stride, lines)
        s4 = s5 = s6 = s7 = s0
        if TWO_LINES_FIT:
            s4, s5 = v.lines(out, at + 4 * stride, lines), v.lines(out, at + 5 * stride, lines)
            s6, s7 = v.lines(out, at + 6 * stride, lines), v.lines(out, at + 7 * stride, lines)
        for k in range(depth):
            y = v.lines(b, k * b_stride + column * b_step, lines)
            i = a_at + top * down + k * across
            s0, s1 = v.add_product(s0, y, v.one(a, i)), v.add_product(s1, y, v.one(a, i + down))
            s2, s3 = v.add_product(s2, y, v.one(a, i + 2 * down)), v.add_product(s3, y, v.one(a, i + 3 * down))
            if TWO_LINES_FIT:
                s4, s5 = v.add_product(s4, y, v.one(a, i + 4 * down)), v.add_product(s5, y, v.one(a, i + 5 * down))
                s6, s7 = v.add_product(s6, y, v.one(a, i + 6 * down)), v.add_product(s7, y, v.one(a, i + 7 * down))
        v.store(out, at, s0)
        v.store(out, at + stride, s1)
        v.store(out, at + 2 * stride, s2)
        v.store(out, at + 3 * stride, s3)
        if TWO_LINES_FIT:
            v.store(out, at + 4 * stride, s4)
            v.store(out, at + 5 * stride, s5)
            v.store(out, at + 6 * stride, s6)
            v.store(out, at + 7 * stride, s7)


@step
def add_tiles(a: Left, b: Right, depth: Integer, column: Integer, end: Integer, out: Result) -> None:
    """Add ``a[:HEIGHT, :depth] @ b[:depth]`` to `out`, in the cache lines from `column` up to `end`."""
    lanes = v.LINE // b[0].itemsize
    while TWO_LINES_FIT and column + lanes < end:
        _add_tile(a, b, depth, column, TWO_LINES, out)
        column += 2 * lanes
    while column < end:
        _add_tile(a, b, depth, column, ONE_LINE, out)
        column += lanes
