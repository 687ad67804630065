"""Dense float32 matrices that come from sparse ones: the contract that the backends `cpu` and `cuda` both keep.

Matrices are C-contiguous, and on the device. The arrays of a `CSR` may be on the device or the host, and its values are
float32. A row of a product depends on that row of its left side alone, whose entries are added in their order.
"""

from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.hardware import Hardware, ThreadPool, load_backend
from coresift.kernels.rankings import Keys
from coresift.kernels.sparse import CSR

Matrix = Any
"""A two-dimensional float32 array on the device."""


class Backend(Protocol):
    """What `cpu` and `cuda` each provide."""

    INVERSE_COPIES: int
    """How many matrices of its size `gram_inverse` holds at once."""
    BATCH_SCORES: int
    """How many numbers a batch of rows should have, for the device to be fastest."""

    def add_sparse_product(
        self, hardware: Hardware, left: CSR | Matrix, right: CSR, out: Matrix, thread_pool: ThreadPool
    ) -> None:
        """Add ``left @ right`` to `out`. No row of `right` repeats a column."""
        ...

    def dense_product(self, hardware: Hardware, left: CSR | Matrix, right: Matrix, thread_pool: ThreadPool) -> Matrix:
        """Return ``left @ right``."""
        ...

    def gram_inverse(
        self, hardware: Hardware, rows: CSR, n_columns: int, penalty: float, thread_pool: ThreadPool
    ) -> Matrix:
        """Return the inverse of ``rows @ rows.T + penalty * I``. The rows are on the host, and the penalty is positive.

        If rounding has made the matrix singular, it raises `numpy.linalg.LinAlgError`, or returns any numbers.
        """
        ...

    def best_in_rows(
        self,
        hardware: Hardware,
        scores: Matrix,
        allowed: NDArray[np.bool_],
        excluded: CSR,
        size: int,
        thread_pool: ThreadPool,
    ) -> Keys:
        """Return each row's `size` best columns on the host, as keys of `rankings`. The scores may be overwritten.

        A column must be `allowed`, not `excluded` for the row, and have a score above −inf, which NaN is not.
        """
        ...


def get_backend(hardware: Hardware) -> Backend:
    return cast(Backend, load_backend(__name__, hardware))


def diagonal_matrix(values: NDArray[Any]) -> CSR:
    return CSR(np.arange(len(values) + 1), np.arange(len(values), dtype=np.uint32), values.astype(np.float32))


def zero_matrix(hardware: Hardware, n_rows: int, n_columns: int) -> Matrix:
    return hardware.zeros(n_rows * n_columns, np.float32).reshape(n_rows, n_columns)
