"""The rows of `KMeans` as its ranks take them: dense or sparse, and under cosine as unit vectors."""

from typing import Any

import numpy as np

from coresift.data import arrays, points
from coresift.data.points import AnyPoints
from coresift.data.sparse_points import encode_sparse, stay_sparse
from coresift.dispatch.settings import Settings, current
from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.types import F64Array


def _unit_chunk(chunk: Any, block_info: Any) -> Any:
    return unit_rows(chunk, "X", block_info[0]["array-location"][0][0])


def unit_rows(table: Any, name: str, first_row: int = 0) -> Any:
    """Return a copy of dense rows, each over its length. A Dask array stays lazy."""
    if arrays.is_dask_array(table):
        dtype = arrays.as_floats(np.zeros((1, 1), table.dtype)).dtype
        return table.rechunk({1: -1}).map_blocks(_unit_chunk, dtype=dtype, meta=np.empty((0, 0), dtype))
    rows = points.on_host(points.encode(table, Metric.COSINE, name, first_row))
    current().require(rows.nbytes * (1 + rows.converted), f"scaling the rows of {name} to length 1")
    return np.multiply(rows.rows, rows.scale[:, None], out=np.empty_like(rows.rows), casting="same_kind")


def as_dense_or_sparse(table: Any) -> Any:
    """Make a sparse table dense if that is no larger."""
    return (
        table if not arrays.is_sparse(table) or stay_sparse([table], Metric.EUCLIDEAN) else arrays.as_table(table, "X")
    )


def enclosed(
    table: Any, centres: F64Array | None, is_cosine: bool, settings: Settings
) -> tuple[MetricSpace, AnyPoints]:
    """Return the table's rows, and a space of squared distances that holds them and any `centres`."""
    if arrays.is_sparse(table):
        sparse = encode_sparse(table, Metric.COSINE if is_cosine else Metric.SQEUCLIDEAN, "X")
        squares = max(sparse.scale.max(), 0.0 if centres is None else np.einsum("ij,ij->i", centres, centres).max())
        columns = table.shape[1]
        return MetricSpace(Metric.SQEUCLIDEAN, columns, np.zeros(columns), float(np.sqrt(squares))), sparse
    tables = {"X": unit_rows(table, "X") if is_cosine else table} | ({} if centres is None else {"centres": centres})
    space, (rows, *_) = points.as_enclosed("sqeuclidean", settings, **tables)
    if is_cosine and isinstance(rows, Points):
        rows = Points(rows.rows, rows.scale, converted=True)
    return space._replace(radius=max(space.radius, 2.0)) if is_cosine else space, rows  # means go back to the sphere
