"""Sums the Gram matrix Σ y yᵀ of some rows, in register tiles. Only its upper triangle is filled.

The products of a few rows are added in the type of the `Scratch`, and those sums in float64. So even in float32 the
error does not grow with the number of rows.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from coresift.kernels import vectors as v
from coresift.kernels.als.cpu.tile import HEIGHT, add_tiles
from coresift.kernels.jit import kernel, step
from coresift.kernels.types import F32Array, F64Array, I64Array

DEPTH_BYTES = 512  # of each column at once: a tile's sums are seldom stored, and its operands stay in L1


class Scratch(NamedTuple):
    """One job's working memory."""

    gathered: NDArray[Any]
    """Some rows of factors."""
    band: NDArray[Any]
    """`HEIGHT` rows of their Gram matrix."""


def new_scratch(stride: int, dtype: DTypeLike) -> Scratch:
    itemsize = np.dtype(dtype).itemsize
    lanes = v.LINE // itemsize
    pitch = (-(-stride // lanes) | 1) * lanes  # an odd number of lines, or a column would fall into a few cache sets
    return Scratch(*(v.aligned_zeros((rows, pitch), dtype) for rows in (DEPTH_BYTES // itemsize, HEIGHT)))


@step
def _add_rows(factors: F32Array, scratch: Scratch, out: F64Array) -> None:
    """Add the Gram matrix of as many rows as `scratch` holds, or fewer."""
    gathered, band = scratch
    stride, pitch = len(out), gathered.shape[1]
    lanes = v.LINE // band.itemsize
    for i in range(len(factors)):
        for k in range(stride):
            gathered[i, k] = factors[i, k]
    for top in range(0, stride, HEIGHT):
        left = top & -lanes
        add_tiles((gathered, top, 1, pitch), (gathered, pitch, 1), len(factors), left, stride, (band, 0, pitch))
        for i in range(HEIGHT):
            for k in range(top, stride, HEIGHT):
                at = (top + i) * stride + k
                v.store(out, at, v.line(out, at) + v.doubles(band, i * pitch + k))
            for k in range(left, stride, lanes):
                v.store(band, i * pitch + k, v.zeros(band))


@kernel
def sum_blocks(factors: F32Array, bounds: I64Array, scratch: Scratch, stack: F64Array) -> None:
    """Sum each block of rows, and then the blocks in pairs, into ``stack[0]``. The stack starts at zero.

    It works as a binary counter does: each trailing 1 of a block's number is a pair to add.
    """
    stride, depth = stack.shape[2], len(scratch.gathered)
    level = 0
    for block in range(len(bounds) - 1):
        for first in range(bounds[block], bounds[block + 1], depth):
            _add_rows(factors[first : min(first + depth, bounds[block + 1])], scratch, stack[level])
        carries = block
        while carries & 1:
            for i in range(stride):
                for j in range(i * stride + (i & -HEIGHT), (i + 1) * stride, HEIGHT):
                    v.store(stack[level - 1], j, v.line(stack[level - 1], j) + v.line(stack[level], j))
                    v.store(stack[level], j, v.zeros(stack))
            level -= 1
            carries >>= 1
        level += 1
