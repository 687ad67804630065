"""Float64 inner products and norms of float32 rows, on the host; and a checksum that notices changed factors."""

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import vectors as v
from coresift.kernels.als import Catalogue
from coresift.kernels.distance import Points
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.types import F32Array, F64Array, I64Array

UNDERFLOW = 1e-34  # the most that a float32 inner product of 1,026 columns can lose to underflow


@step
def dot(a: F32Array, i: Integer, b: F32Array, j: Integer) -> float:
    """Return the inner product of ``a[i]`` and ``b[j]``, in float64."""
    width = a.shape[1]
    whole = width - width % v.DOUBLES  # the columns that fill whole vectors
    a_at, b_at = np.int64(i) * width, np.int64(j) * width
    total = 0.0
    if whole:
        sums = v.doubles(a, a_at) * v.doubles(b, b_at)
        for column in range(v.DOUBLES, whole, v.DOUBLES):
            sums = v.add_product(sums, v.doubles(a, a_at + column), v.doubles(b, b_at + column))
        total = v.total(sums)
    for column in range(np.uint64(whole), np.uint64(width)):
        total += np.float64(a[np.uint64(i), column]) * b[np.uint64(j), column]
    return total


@kernel
def _dots(a: F32Array, a_rows: I64Array, b: F32Array, b_rows: I64Array, out: F64Array) -> None:
    for pair in range(len(out)):
        out[pair] = dot(a, a_rows[pair], b, b_rows[pair])


def dots(a: F32Array, a_rows: I64Array, b: F32Array, b_rows: I64Array) -> F64Array:
    """Return the inner product of ``a[a_rows[i]]`` and ``b[b_rows[i]]`` for each i."""
    out = np.empty(len(a_rows))
    _dots(a, a_rows, b, b_rows, out)
    return out


def row_norms(rows: F32Array) -> F64Array:
    every = np.arange(len(rows))
    return np.sqrt(dots(rows, every, rows, every))


def scaled_norms(points: Points) -> F64Array:
    """Return each row's norm times its scale."""
    return np.asarray(row_norms(points.rows) * points.scale)


def by_falling_norm(catalogue: Catalogue) -> tuple[I64Array, F64Array]:
    """Return the candidates from the largest norm to the smallest, and those norms.

    By Cauchy and Schwarz, neither a candidate nor any after it can score more than its norm times the query's.
    """
    norms = scaled_norms(catalogue.items)[catalogue.candidates]
    order = np.argsort(-norms)
    return catalogue.candidates[order], norms[order]


@kernel
def fingerprint(words: NDArray[np.unsignedinteger]) -> int:
    """Return a checksum that changes with the words and with their order, at the speed of reading them.

    Each word is multiplied by an odd hash of its position.
    """
    total = np.uint64(0)
    for position in range(len(words)):
        key = np.uint32(np.uint32(position) * np.uint32(0x9E3779B1))
        total += np.uint64(words[position]) * np.uint64(np.uint32(key ^ key >> np.uint32(15) | np.uint32(1)))
    return int(total)
