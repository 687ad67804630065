"""Quadratic forms of sparse rows."""

import numpy as np

from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import kernel
from coresift.kernels.jobs import spread_range
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, F64Array

PAIR_SECONDS = 1e-9  # of one core, for an ordered pair of a row's entries


@kernel
def _forms(rows: CSR, begin: int, end: int, matrix: F32Array, out: F64Array) -> None:
    offsets, columns, values = rows
    for row in range(begin, end):
        total = 0.0
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            own, earlier = matrix[columns[entry]], 0.0
            for other in range(np.uint64(offsets[row]), entry):
                earlier += np.float64(own[columns[other]]) * values[other]
            total += (2 * earlier + np.float64(own[columns[entry]]) * values[entry]) * values[entry]
        out[row] = total


def quadratic_forms(rows: CSR, matrix: F32Array, thread_pool: ThreadPool) -> F64Array:
    """Return ``x @ matrix @ x`` for each row x, and a symmetric matrix."""
    out = np.empty(rows.n)
    seconds = float(np.square(rows.counts, dtype=np.float64).sum()) * PAIR_SECONDS
    spread_range(thread_pool, rows.n, seconds, lambda begin, end: _forms(rows, begin, end, matrix, out))
    return out
