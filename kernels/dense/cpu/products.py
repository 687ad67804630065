"""Products with a dense result, a row at a time: each entry of the left side adds a multiple of a row of the right."""

import numpy as np

from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import kernel
from coresift.kernels.jobs import spread_range
from coresift.kernels.sparse import CSR
from coresift.kernels.sparse.rows import count_products
from coresift.kernels.types import F32Array

SPARSE_SECONDS = 7e-10  # of one core, for a term of a sparse row
DENSE_SECONDS = 1e-10  # and for one of a dense row
TILE = 256  # columns that all rows of a job finish before the next, so that they find the right side in a cache


@kernel
def _compress(matrix: F32Array, rows: CSR) -> None:
    count = np.uint64(0)
    for row in range(len(matrix)):
        for column, value in enumerate(matrix[row]):
            rows.columns[count] = column
            rows.values[count] = value
            count += np.uint64(value != 0)
        rows.offsets[row + 1] = count


def _nonzeros(left: CSR | F32Array) -> CSR:
    """Return the entries of a left side. Those of a dense one are followed by unused space."""
    if isinstance(left, CSR):
        return left
    rows = CSR(np.zeros(len(left) + 1, np.int64), np.empty(left.size, np.uint32), np.empty(left.size, np.float32))
    _compress(left, rows)
    return rows


@kernel
def _add_sparse(left: CSR, begin: int, end: int, right: CSR, out: F32Array) -> None:
    for row in range(begin, end):
        sums = out[row]
        for entry in range(left.offsets[row], left.offsets[row + 1]):
            inner, value = np.uint64(left.columns[entry]), left.values[entry]
            for term in range(np.uint64(right.offsets[inner]), np.uint64(right.offsets[inner + np.uint64(1)])):
                sums[right.columns[term]] += value * right.values[term]


def add_sparse_product(
    hardware: Hardware, left: CSR | F32Array, right: CSR, out: F32Array, thread_pool: ThreadPool
) -> None:
    rows = _nonzeros(left)
    seconds = float(count_products(rows, right.offsets).sum()) * SPARSE_SECONDS
    spread_range(thread_pool, rows.n, seconds, lambda begin, end: _add_sparse(rows, begin, end, right, out))


@kernel
def _multiply(left: CSR, begin: int, end: int, right: F32Array, tile: int, out: F32Array) -> None:
    """Entries go four at a time, which saves loads and stores of the sums."""
    offsets, columns, values = left
    for first in range(0, right.shape[1], tile):
        for row in range(begin, end):
            sums = out[row, first : first + tile]
            sums[:] = 0
            rest = offsets[row + 1] - (offsets[row + 1] - offsets[row]) % 4
            for entry in range(offsets[row], rest, 4):
                a, b, c, d = values[entry], values[entry + 1], values[entry + 2], values[entry + 3]
                p, q = right[columns[entry], first:], right[columns[entry + 1], first:]
                r, s = right[columns[entry + 2], first:], right[columns[entry + 3], first:]
                for i in range(len(sums)):
                    sums[i] = sums[i] + a * p[i] + b * q[i] + c * r[i] + d * s[i]
            for entry in range(rest, offsets[row + 1]):
                a, p = values[entry], right[columns[entry], first:]
                for i in range(len(sums)):
                    sums[i] += a * p[i]


def dense_product(hardware: Hardware, left: CSR | F32Array, right: F32Array, thread_pool: ThreadPool) -> F32Array:
    rows = _nonzeros(left)
    n_entries, width = int(rows.offsets[-1]), right.shape[1]
    out = np.empty((rows.n, width), np.float32)
    tile = TILE if n_entries > 2 * len(right) else width  # without reuse, whole rows stream faster
    spread_range(
        thread_pool,
        rows.n,
        n_entries * width * DENSE_SECONDS,
        lambda begin, end: _multiply(rows, begin, end, right, tile, out),
    )
    return out
