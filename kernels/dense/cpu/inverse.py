"""Inverts a symmetric positive definite matrix in place, in one sweep (Bientinesi, Gunter and van de Geijn, TOMS 2008).

Each step takes a panel of columns, has LAPACK factor its diagonal block, and subtracts one symmetric product from the
lower triangle. After the last, that holds minus the inverse. The work is n³, as for LAPACK's own inverse. But the
products are cut into fixed tiles for our threads, so the result does not depend on their number, and Ctrl-C is seen.
"""

import numpy as np
from scipy.linalg import lapack

from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jobs import serial_blas
from coresift.kernels.types import F32Array

MIN_PANEL, MAX_PANEL = 96, 384  # columns. Wide panels make BLAS faster, but add work outside the triangle
PANELS = 16
TILE_COLUMNS = 1536  # a tile's product then stays in a cache until it is subtracted


def _inverse_factor(block: F32Array) -> F32Array:
    """Return the inverse of the Cholesky factor of a block, of which only the lower triangle is read."""
    factor, failed = lapack.dpotrf(block, lower=True)
    if failed:
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return np.asarray(lapack.dtrtri(factor, lower=True, overwrite_c=True)[0], np.float32)


def _sweep(matrix: F32Array, pivots: slice, strips: list[slice], panel: F32Array, thread_pool: ThreadPool) -> None:
    """Eliminate the columns `pivots`, which are one of the `strips`. `panel` is space for them."""
    factor = _inverse_factor(matrix[pivots, pivots]).T

    def take_panel(number: int) -> None:
        rows = strips[number]
        block = matrix[rows, pivots] if rows.start >= pivots.start else matrix[pivots, rows].T
        panel[rows] = -factor if rows == pivots else block @ factor
        block[:] = 0

    def update(number: int) -> None:
        rows = strips[-1 - number]  # the longest first
        for first in range(0, rows.stop, TILE_COLUMNS):
            columns = slice(first, min(first + TILE_COLUMNS, rows.stop))
            matrix[rows, columns] -= panel[rows] @ panel[columns].T

    thread_pool.spread(take_panel, len(strips))
    thread_pool.spread(update, len(strips))


def invert(matrix: F32Array, thread_pool: ThreadPool) -> None:
    """Only the lower triangle is read."""
    n = len(matrix)
    width = int(np.clip(n // PANELS // MIN_PANEL * MIN_PANEL, MIN_PANEL, MAX_PANEL))
    strips = [slice(first, min(first + width, n)) for first in range(0, n, width)]

    def negate_and_mirror(number: int) -> None:
        rows = strips[number]
        lower = np.tril(matrix[rows, rows])
        matrix[rows, rows] = -lower - np.tril(lower, -1).T
        for columns in strips[:number]:
            block = matrix[rows, columns]
            block *= -1
            matrix[columns, rows] = block.T

    with serial_blas():
        for pivots in strips:
            _sweep(matrix, pivots, strips, np.empty((n, pivots.stop - pivots.start), np.float32), thread_pool)
    thread_pool.spread(negate_and_mirror, len(strips))
