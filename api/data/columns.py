"""Columns of pandas, polars and Arrow, where a call needs something other than an array of numbers from them."""

from typing import Any

import numpy as np
import pyarrow as pa

from coresift.data import frames
from coresift.data.chunks import DaskColumn
from coresift.data.errors import InputError, Option
from coresift.data.ids import as_array, as_ids, object_array


def is_positional_column(value: Any) -> bool:
    """Return whether `value` is a polars Series or an Arrow array. Unlike a pandas Series, these have no index."""
    is_polars = type(value).__module__.partition(".")[0] == "polars" and not frames.is_frame(value)
    return isinstance(value, pa.Array | pa.ChunkedArray) or (is_polars and hasattr(value, "to_list"))


def column_to_list(value: Any) -> Any:
    """Return a polars or Arrow column as a list of Python values, and anything else as it is."""
    if not is_positional_column(value):
        return value
    return value.to_pylist() if hasattr(value, "to_pylist") else value.to_list()


def column_index(table: Any) -> Any:
    """Return the names of a frame's columns in the form of `row_index`, or None if `table` is no frame."""
    names = table.column_names if isinstance(table, pa.Table | pa.RecordBatch) else getattr(table, "columns", None)
    return object_array(names) if isinstance(names, list) else names


def has_default_names(names: Any) -> bool:
    """Return whether a `column_index` is the one that pandas or polars makes up for an array."""
    if isinstance(names, np.ndarray):
        return all(name == f"column_{j}" for j, name in enumerate(names))
    return type(names).__name__ == "RangeIndex"


def _check_length(column: Any, name: str, n: int) -> None:
    if len(column) != n:
        raise InputError(
            Option(name), f" must have one entry for each of the {n:,} candidates, but has {len(column):,}"
        )


def _chunk_of_ids(chunk: Any, first_row: int, name: str) -> Any:
    return as_array(chunk, f"{name}, counted from row {first_row}," if first_row else name)


def one_for_each(values: Any, name: str, n: int) -> Any:
    """Check that the argument `name` is a column with an id or a label for each of `n` candidates.

    Return `Ids`, or a `DaskColumn` for one. Its chunks are checked when they are read.
    """
    column = values.converted(_chunk_of_ids, name) if isinstance(values, DaskColumn) else as_ids(values, name)
    _check_length(column, name, n)
    return column
