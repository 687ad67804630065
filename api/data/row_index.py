"""The labels that a table's rows come with, such as a frame's index, and values that are matched to them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data import labels
from coresift.data.chunks import DaskColumn, gathered
from coresift.data.columns import column_index, has_default_names
from coresift.data.frame_rows import as_dask_column, dask_index, is_dask_pandas
from coresift.data.ids import Ids, object_array
from coresift.dispatch.settings import Settings, current


def as_label_array(ids: Ids | DaskColumn) -> NDArray[Any]:
    return np.asarray(ids.to_numpy(zero_copy_only=False) if isinstance(ids, pa.Array) else gathered(ids))


def _chunk_of_labels(index: Any, _: int = 0) -> NDArray[Any]:
    array = labels.index_of(index.to_series())
    assert array is not None
    return array


def lazy_labels(index: Any, settings: Settings) -> NDArray[Any] | DaskColumn:
    """As `index_labels`, but the labels of a Dask index stay on the workers."""
    if isinstance(index, np.ndarray):
        return index
    if is_dask_pandas(index):
        column: DaskColumn = as_dask_column(index, "the index of X", settings)
        return column.converted(_chunk_of_labels)
    return _chunk_of_labels(index)


def lazy_row_index(table: Any) -> Any:
    """As `row_index`, but the index of a Dask frame stays on its workers. `index_labels` takes that."""
    return dask_index(table) if is_dask_pandas(table) else row_index(table)


def row_index(table: Any, settings: Settings | None = None) -> Any:
    """Return the labels that a table's rows come with: a pandas Index, the keys of a mapping as an array, or None.

    An Index is not converted, because a range of millions takes no memory, and a frame's columns share it. That of a
    Dask frame is gathered, as an array.
    """
    if labels.is_mapping(table):
        keys = object_array(table)
        return keys.astype(np.int64) if all(type(key) is int and abs(key) < 2**63 for key in table) else keys
    if is_dask_pandas(table):
        index = dask_index(table)
        return None if index is None else as_label_array(lazy_labels(index, settings or current()))
    return table.index if labels.is_labelled(table) else None


def site_index(X: Any) -> Any:
    """Return the labels of a distance matrix's columns, which are the candidates. A square one may lend its index."""
    columns = column_index(X)
    if columns is None:
        return None
    if has_default_names(columns) and (row_index(X) is None or X.shape[0] == X.shape[1]):
        return row_index(X)
    return columns


def row_count(table: Any) -> int:
    """Return the number of rows of a table that has not been checked yet, or 0 if it does not say."""
    if isinstance(table, list | tuple | Mapping | pa.Array | pa.ChunkedArray):
        shape: Any = getattr(table, "shape", (len(table),))  # SciPy's DOK matrices are mappings with a shape
    else:
        shape = getattr(table, "shape", ())
    return shape[0] if len(shape) and isinstance(shape[0], int) else 0


def index_labels(index: Any) -> NDArray[Any]:
    """Return the labels of a `row_index` as an array of int64 or of objects."""
    return as_label_array(lazy_labels(index, current()))


def same_index(first: Any, second: Any) -> bool:
    """Return whether two results of `row_index` have the same labels in the same order."""
    if hasattr(first, "equals") and hasattr(second, "equals"):
        return bool(first.equals(second))
    return np.array_equal(index_labels(first), index_labels(second))


def align_to_index(values: Any, index: Any, name: str, of: str) -> Any:
    """Put a pandas Series or a mapping in the order of a `row_index`. `labels.aligned` explains the arguments."""
    if not labels.is_labelled(values) or index is None:
        return labels.aligned(values, None, name, of)
    if not isinstance(values, Mapping) and same_index(values.index, index):
        return values
    return labels.aligned(values, index_labels(index), name, of)
