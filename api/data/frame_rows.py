"""Frames as rows: the columns that an argument names, and Dask frames and Series, which stay on their workers.

A Dask frame becomes a Dask array with one chunk for each partition. That takes one pass, which finds the length of each
partition and checks its cells as those of a pandas frame are checked.
"""

import contextlib
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data import conversion
from coresift.data.chunks import Chunks, DaskColumn
from coresift.data.errors import InputError, Option
from coresift.data.frames import dask_partitions
from coresift.data.table import is_list
from coresift.dispatch import load, load_each
from coresift.dispatch.parts import Recipe, is_dask, listed
from coresift.dispatch.settings import Settings

LISTED_NAMES = 12  # in the error for a column that is not there


def is_dask_array(values: Any) -> bool:
    return is_dask(values) and hasattr(values, "chunks")


def is_dask_pandas(values: Any) -> bool:
    """Return whether `values` is a Dask DataFrame, Series or Index."""
    return is_dask(values) and hasattr(type(values), "known_divisions")


def column_names(table: Any) -> list[str] | None:
    """Return the column names of a pandas, polars, Arrow or Dask frame, and None for any other table."""
    if is_dask_pandas(table) and table.ndim == 1:
        return None
    names = table.column_names if isinstance(table, conversion.ARROW_TABLES) else getattr(table, "columns", None)
    return None if names is None else [str(name) for name in names]


def named_column(frame: Any, column: str, option: str) -> Any:
    """Return the column of a frame that the argument `option` names. That may be the name of its index."""
    names = column_names(frame) or []
    if column in names:
        return frame[column]
    if getattr(getattr(frame, "index", None), "name", None) == column:
        return frame.index
    known = ", ".join(map(repr, names[:LISTED_NAMES])) + (", ..." if len(names) > LISTED_NAMES else "")
    raise InputError(Option(option), f" names the column {column!r}, but X has only {known}")


def without_columns(frame: Any, unwanted: list[str]) -> Any:
    """Return a frame without those of its columns that are among `unwanted`."""
    dropped = [name for name in column_names(frame) or [] if name in unwanted]
    if not dropped:
        return frame
    if isinstance(frame, conversion.ARROW_TABLES):
        return frame.drop_columns(dropped)
    return frame.drop(columns=dropped) if hasattr(frame, "iloc") else frame.drop(dropped)


def split_columns(X: Any, **options: Any) -> tuple[Any, list[Any]]:
    """Return the features of `X`, and the value of each option. If `X` is a frame, text is the name of a column."""
    named = {option: value for option, value in options.items() if isinstance(value, str)}
    if not named or column_names(X) is None:
        return X, list(options.values())
    columns = {option: named_column(X, column, option) for option, column in named.items()}
    return without_columns(X, list(named.values())), list((options | columns).values())


def dask_index(table: Any) -> Any:
    """Return the index of a Dask frame or Series, or None if that only counts the rows of each file or partition."""
    index = table.index
    is_counter = not table.known_divisions and index.name is None and index.dtype.kind in "iu"
    return None if is_counter else index


def as_dask_column(values: Any, name: str, settings: Settings) -> Any:
    """Return a Dask Series, Index or flat array as a `DaskColumn`, and anything else as it is."""
    if not is_dask_array(values) and not is_dask_pandas(values):
        return values
    if values.ndim != 1:
        raise ValueError(f"{name} must have one dimension, but has {values.ndim}")
    parts = list(values.to_delayed()) if is_dask_array(values) else dask_partitions(values)
    if is_dask_array(values) and not np.isnan(values.shape[0]):
        sizes = values.chunks[0]
    else:
        sizes = load(settings, Recipe(listed, *(Recipe(len, part) for part in parts)))
    return DaskColumn(Chunks.of(parts, sizes), name, values.dtype, settings)


def _as_arrow(partition: Any) -> Any:
    """Return a partition of a Series as an Arrow array of flat lists, if it can be one, and otherwise as a list."""
    with contextlib.suppress(pa.ArrowException, OverflowError):
        column = pa.array(partition, from_pandas=True)
        if is_list(column.type) and not pa.types.is_nested(column.type.value_type):  # Arrow makes lists of tuples
            return column
    return partition.tolist()


def _lists_within(partition: Any, max_bytes: int) -> tuple[int, Any]:
    """Return the bytes of a partition's lists, and those lists unless they take more than `max_bytes`."""
    lists = _as_arrow(partition)
    size = int(partition.memory_usage(index=False, deep=True) if isinstance(lists, list) else lists.nbytes)
    return size, lists if size <= max_bytes else None


def gather_lists(series: Any, name: str, settings: Settings) -> Any:
    """Bring a Dask Series of lists to the client, if it fits: as an Arrow column where it can be one, or as a list.

    A partition within its share of the memory comes at once. Any other is read again, once all sizes are known.
    """
    partitions = dask_partitions(series)
    share = settings.free_memory() // (2 * len(partitions))
    found = load_each(settings, [Recipe(_lists_within, partition, share) for partition in partitions])
    settings.require(sum(size for size, _ in found), f"gathering {name}")
    large = [Recipe(_as_arrow, partition) for partition, (_, own) in zip(partitions, found, strict=True) if own is None]
    later = iter(load_each(settings, large))
    pieces = [next(later) if own is None else own for _, own in found]
    pieces = [piece for piece in pieces if len(piece)]
    if len({getattr(piece, "type", None) for piece in pieces}) == 1 and not isinstance(pieces[0], list):
        return pa.chunked_array([chunk for piece in pieces for chunk in getattr(piece, "chunks", [piece])])
    return [cell for piece in pieces for cell in (piece if isinstance(piece, list) else piece.to_pylist())]


class _Layout(NamedTuple):
    """What a partition becomes as an array. It has no `dtype` if it is empty, or if some cell is not a number."""

    rows: int
    columns: int = 0
    dtype: Any = None


def _to_table(partition: Any, name: str, first_row: int = 0, dtype: Any = None) -> NDArray[Any]:
    numbers = conversion.to_numbers(partition, name, first_row)
    return np.asarray(numbers[:, None] if numbers.ndim == 1 else numbers, dtype)


def _layout(partition: Any, name: str) -> _Layout:
    if not len(partition):
        return _Layout(0)
    try:
        table = _to_table(partition, name)
    except InputError:  # it is raised again once the rows before this partition are counted
        return _Layout(len(partition))
    return _Layout(len(table), table.shape[1], table.dtype)


def as_dask_array(frame: Any, name: str, settings: Settings) -> Any:
    """Check a Dask frame or Series, and return its rows as a Dask array of two dimensions."""
    import dask
    import dask.array

    partitions = dask_partitions(frame)
    layouts = load(settings, Recipe(listed, *(Recipe(_layout, partition, name) for partition in partitions)))
    chunks = Chunks.of(partitions, [layout.rows for layout in layouts])
    layouts = [layout for layout in layouts if layout.rows]
    if not layouts:
        raise ValueError(f"{name} must have rows and columns, at least one of each, but has no rows")
    for partition, cut, layout in zip(chunks.parts, chunks.cuts(), layouts, strict=True):
        if layout.dtype is None:
            load(settings, Recipe(len, Recipe(_to_table, partition, name, cut.start)))
        if layout.columns != layouts[0].columns:
            raise conversion.ragged_error(name, cut.start)

    dtype = np.result_type(*{layout.dtype for layout in layouts})
    blocks = [
        dask.array.from_delayed(dask.delayed(_to_table)(partition, name, cut.start, dtype), layout[:2], dtype)
        for partition, cut, layout in zip(chunks.parts, chunks.cuts(), layouts, strict=True)
    ]
    return dask.array.concatenate(blocks)
