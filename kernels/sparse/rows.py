"""Operations on the rows of a CSR matrix that leave its entries in their order."""

import math

import numpy as np

from coresift.kernels.jit import kernel
from coresift.kernels.sparse import CSR, CSRBlock
from coresift.kernels.types import F64Array, I64Array


def stack_blocks(blocks: list[CSRBlock]) -> CSRBlock:
    """Return the rows of one block after the other, as a single block. A lone block is not copied."""
    if len(blocks) == 1:
        return blocks[0]
    offsets = np.cumsum(np.concatenate([[0], *(block.rows.counts for block in blocks)]))
    columns = np.concatenate([block.rows.columns for block in blocks])
    values = np.concatenate([block.rows.values for block in blocks])
    return CSRBlock(blocks[0].first, CSR(offsets, columns, values))


def count_products(left: CSR, right_offsets: I64Array) -> I64Array:
    """Return the multiplications in each row of ``left @ right``: the total length of the rows that it names."""
    counts = np.empty(left.n, np.int64)
    _count_products(left, right_offsets, counts)
    return counts


@kernel
def _count_products(left: CSR, right_offsets: I64Array, out: I64Array) -> None:
    for row in range(len(out)):
        total = 0
        for column in left.columns[left.offsets[row] : left.offsets[row + 1]]:
            total += right_offsets[np.uint64(column) + np.uint64(1)] - right_offsets[column]
        out[row] = total


def normalize_rows(rows: CSR, length: float = 1.0, *, roughly: bool = False) -> F64Array:
    """Scale each row's values in place to a Euclidean `length`, unless all are 0. Return the old lengths.

    `roughly` divides by the power of 2 above the old length instead, which rounds no value.
    """
    norms = np.empty(rows.n)
    _normalize_rows(rows, length, roughly, norms)
    return norms


@kernel
def _normalize_rows(rows: CSR, length: float, roughly: bool, norms: F64Array) -> None:
    for row in range(len(norms)):
        values = rows.values[rows.offsets[row] : rows.offsets[row + 1]]
        square = 0.0
        for value in values:
            square += np.float64(value) * value
        norm = norms[row] = np.sqrt(square)
        divisor = math.ldexp(1.0, math.frexp(norm)[1]) if roughly else norm
        for entry in range(len(values) if norm else 0):
            values[entry] = values[entry] / divisor * length


@kernel
def cumsum_rows(rows: CSR) -> None:
    """Replace the values of each row, if there are any, by their running sum."""
    if not len(rows.values):
        return
    for row in range(len(rows.offsets) - 1):
        values = rows.values[rows.offsets[row] : rows.offsets[row + 1]]
        for entry in range(1, len(values)):
            values[entry] += values[entry - 1]
