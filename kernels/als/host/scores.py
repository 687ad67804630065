"""Exact scores."""

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import vectors as v
from coresift.kernels.als import Catalogue
from coresift.kernels.distance import Points
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.types import F32Array, F64Array, I64Array

UNDERFLOW = 1e-34  # what a tile of 1,026 columns can lose to it


@step
def dot(a: F32Array, i: Integer, b: F32Array, j: Integer) -> float:
    """Return the inner product of two rows, in float64."""
    width = a.shape[1]
    whole, x, y, total = width - width % v.DOUBLES, np.int64(i) * width, np.int64(j) * width, 0.0
    if whole:
        sums = v.doubles(a, x) * v.doubles(b, y)
        for column in range(v.DOUBLES, whole, v.DOUBLES):
            sums = v.add_product(sums, v.doubles(a, x + column), v.doubles(b, y + column))
        total = v.total(sums)
    for column in range(np.uint64(whole), np.uint64(width)):
        total += np.float64(a[np.uint64(i), column]) * b[np.uint64(j), column]
    return total


@kernel
def _dots(a: F32Array, a_rows: I64Array, b: F32Array, b_rows: I64Array, out: F64Array) -> None:
    for pair in range(len(out)):
        out[pair] = dot(a, a_rows[pair], b, b_rows[pair])


def dots(a: F32Array, a_rows: I64Array, b: F32Array, b_rows: I64Array) -> F64Array:
    """Return the inner product of each pair of rows."""
    out = np.empty(len(a_rows))
    _dots(a, a_rows, b, b_rows, out)
    return out


def lengths(rows: F32Array) -> F64Array:
    every = np.arange(len(rows))
    return np.sqrt(dots(rows, every, rows, every))


def scaled_lengths(cloud: Points) -> F64Array:
    return np.asarray(lengths(cloud.rows) * cloud.scale)


def longest_first(catalogue: Catalogue) -> tuple[I64Array, F64Array]:
    """Return the rows to rank, and their lengths. No later row can score more than its length times the query's."""
    found = scaled_lengths(catalogue.items)[catalogue.among]
    order = np.argsort(-found)
    return catalogue.among[order], found[order]


@kernel
def fingerprint(words: NDArray[np.unsignedinteger]) -> int:
    """Return a sum that changes with the words and with their order, at the speed of reading them."""
    total = np.uint64(0)
    for position in range(len(words)):
        key = np.uint32(np.uint32(position) * np.uint32(0x9E3779B1))
        total += np.uint64(words[position]) * np.uint64(np.uint32(key ^ key >> np.uint32(15) | np.uint32(1)))
    return int(total)
