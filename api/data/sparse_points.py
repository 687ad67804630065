"""Turns SciPy matrices into `SparsePoints`, for the calls that can keep rows sparse."""

from typing import Any

import numpy as np
import scipy  # which loads scipy.sparse on first use

from coresift.data import arrays
from coresift.data.errors import InputError
from coresift.dispatch.settings import current
from coresift.kernels.distance import Metric
from coresift.kernels.distance.sparse_rows import ENTRY_BYTES, METRICS, SparsePoints
from coresift.kernels.types import I64Array

STORED_BYTES = 12  # a column and a value


def stay_sparse(tables: list[Any], metric: Metric) -> bool:
    """Return whether some of the tables are sparse, and would be larger as dense floats or, for Jaccard, as bits."""
    sparse = [table for table in tables if arrays.is_sparse(table)]
    if metric not in METRICS or any(map(arrays.is_dask_array, tables)):
        return False
    cell_bytes = 1 / 8 if metric == Metric.JACCARD else 4
    return sum(STORED_BYTES * own.nnz - cell_bytes * own.shape[0] * own.shape[1] for own in sparse) < 0


def without_empty_columns(table: Any) -> tuple[Any, I64Array | None]:
    """Drop the empty columns of a sparse table, if they are many. Return which are left, if not all."""
    if not arrays.is_sparse(table):
        return table, None
    current().require(ENTRY_BYTES * table.nnz, f"preparing the {table.nnz:,} entries of X")
    rows = arrays.as_sparse(table, "X")
    used, columns = np.unique(rows.indices, return_inverse=True)
    if not 0 < len(used) < rows.shape[1] // 2:
        return rows, None
    return scipy.sparse.csr_array((rows.data, columns, rows.indptr), (rows.shape[0], len(used))), used.astype(np.int64)


def zero_row_error(name: str, row: int) -> InputError:
    return InputError(f"{name} has only zeros in row {row}, which has no cosine distance", row=row)


def encode_sparse(table: Any, metric: Metric, name: str) -> SparsePoints:
    """Check the values of a table, dense or sparse, and copy its rows into the form for `metric`."""
    table = arrays.as_sparse(table, name) if arrays.is_sparse(table) else arrays.on_host(table, name)
    arrays.check_values(table, name, signed=True)
    count = table.nnz if arrays.is_sparse(table) else np.count_nonzero(table)
    current().require(ENTRY_BYTES * count + 32 * table.shape[0], f"preparing the {count:,} entries of {name}")
    rows = scipy.sparse.csr_array(
        table if arrays.is_sparse(table) else arrays.as_floats(table), dtype=np.float64, copy=True
    )
    rows.eliminate_zeros()
    if metric == Metric.JACCARD:
        rows.data[:] = 1
    owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    squares = np.bincount(owners, rows.data**2, rows.shape[0]).astype(np.float64)
    if metric == Metric.COSINE:
        if not squares.all():
            raise zero_row_error(name, int(squares.argmin()))
        rows.data /= np.sqrt(squares)[owners]
        squares[:] = 1
    return SparsePoints(rows, squares, converted=True)
