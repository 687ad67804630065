"""Checks the rows of a search and its queries, and brings both into one space."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from coresift.data import arrays, frames, labels, points
from coresift.data.columns import column_index, is_positional_column
from coresift.data.metric_rows import MetricRows, as_matrix, as_metric_rows, reserve
from coresift.data.row_index import align_to_index
from coresift.dispatch.settings import Settings
from coresift.kernels.distance import TIE, Points

TINY = 1e-300  # added to a radius, so that one of 0 still takes in equal rows


def _as_queries(queries: Any, X: Any) -> Any:
    """Turn one query that is keyed by the names of X's columns, such as ``X.loc[label]``, into a frame of one row.

    A polars or Arrow column becomes an array, and other queries stay as they are.
    """
    if is_positional_column(queries):
        return np.asarray(queries)
    names = column_index(X)
    if names is None or len(names) == 1 or not labels.is_labelled(queries) or np.ndim(queries) == 2:
        return queries
    if not isinstance(queries, Mapping) and not queries.index.isin(names).any():
        return queries.to_numpy()
    values = list(align_to_index(queries, names, "queries", "column of X"))
    if labels.is_pandas(X):
        return type(X)([values], columns=names)
    return frames.to_frame({name: np.array([value]) for name, value in zip(names, values, strict=True)}, "pyarrow")


def rows_and_queries(
    X: Any,
    queries: Any,
    metric: str,
    settings: Settings,
    names: tuple[str, str] = ("X", "queries"),
    sparse: bool = True,
) -> tuple[MetricRows, MetricRows]:
    """Return the rows of X and the queries, in memory and in the same space. `names` are their arguments'.

    With `sparse`, the caller can take `SparsePoints`.
    """
    metric = arrays.choice(metric, "metric", points.METRICS)
    if queries is None:
        rows = as_metric_rows(X, metric, settings, sparse=sparse).gather(settings)
        return rows, rows
    own_name, name = names
    queries = _as_queries(queries, X)
    if metric == "haversine":
        X, queries = points.all_latitude_first(**{own_name: X, name: queries}).values()
    arrays.refuse_reordered(arrays.column_names(X), arrays.column_names(queries), " and ".join(names))
    X = arrays.as_table(X, own_name, lazy=True, on_gpu=metric in points.GPU_METRICS, sparse=True, settings=settings)
    queries = arrays.as_row_or_table(queries, X.shape[1], name)
    if metric == "precomputed":
        rows = as_matrix(X, settings)
        given = arrays.as_distances(queries, name)
        if given.shape[1] != rows.n:
            raise ValueError(f"{name} must have a distance to each of X's {rows.n:,} rows, but has shape {given.shape}")
        floats = arrays.as_floats(given, name)
        return rows, MetricRows(rows.space, Points(floats, np.ones(len(floats)), converted=floats is not given))
    space, tables = points.as_enclosed(metric, settings, sparse, **{own_name: X, name: queries})
    rows = MetricRows(space, tables[0]).gather(settings)
    return rows, MetricRows(space, tables[1]).gather(reserve(settings, rows.converted_bytes, "the rows of X"))


def within_of(radius: Any) -> float:
    """Check the option `radius`. A search keeps rows strictly below its result, so a row at the user's has a margin."""
    return math.inf if radius is None else arrays.number(radius, "radius") * (1 + TIE / 1000) + TINY
