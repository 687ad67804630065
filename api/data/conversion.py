"""Converts frames, Series and nested lists to NumPy arrays of numbers, and names the cell that is not one.

pandas, polars and Arrow are read alike. A missing value becomes NaN, which later checks refuse. A column whose cells
are lists holds embeddings, and becomes a table with one row for each cell. Frames are read by the position of their
columns, and not through narwhals, because pandas allows two columns of one name.
"""

import math
import numbers
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data.errors import InputError
from coresift.data.ids import to_host
from coresift.dispatch.settings import current
from coresift.kernels.memory import MemoryLimitError

ARROW_TABLES = (pa.Table, pa.RecordBatch)
EXACT_INTEGERS = 2**53  # float64 holds every integer up to this
HARMLESS_ROUNDING = 1e-9  # of a column's range: distances that differ by less count as equal anyway

_ARROW_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


class CellTypeError(InputError, TypeError):
    """A cell that should hold a number holds something else."""


class RoundingError(ValueError):
    """A column of integers cannot be held as floats."""


def is_wide_integer(dtype: Any) -> bool:
    """Return whether a type has integers that float64 cannot hold."""
    if isinstance(dtype, np.dtype):
        return dtype.kind in "iu" and dtype.itemsize == 8
    return str(dtype).lower().startswith(("int64", "uint64"))


def refuse_rounding(column: NDArray[Any], name: str) -> None:
    """Refuse large integers, such as times in nanoseconds, that lie so close together that float64 would blur them."""
    lowest, highest = int(column.min()), int(column.max())
    largest = max(highest, -lowest)
    if largest <= EXACT_INTEGERS or not 0 < HARMLESS_ROUNDING * (highest - lowest) < math.ulp(largest):
        return
    can_compare = np.finfo(np.longdouble).nmant >= 63  # on some systems, longdouble is only float64
    if not can_compare or (column.astype(np.longdouble) != column.astype(np.float64)).any():
        raise RoundingError(
            f"{name} has a column of integers from {lowest} to {highest}, which float64 cannot tell apart;"
            " subtract the column's least value first"
        )


def is_polars_or_arrow_column(values: Any) -> bool:
    """Return whether `values` is a polars Series, or an Arrow array."""
    polars = sys.modules.get("polars")
    return isinstance(values, pa.Array | pa.ChunkedArray) or (polars is not None and isinstance(values, polars.Series))


def _arrow_lists(column: Any) -> Any:
    """Return a polars or Arrow column of flat lists as an Arrow array, and None for anything else."""
    if not is_polars_or_arrow_column(column) or not len(column):
        return None
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        if not column.dtype.is_nested():
            return None
        column = column.to_arrow()
    return column if isinstance(column.type, _ARROW_LISTS) and not pa.types.is_nested(column.type.value_type) else None


def ragged_error(name: str, row: int, first_row: int = 0) -> InputError:
    row += first_row
    return InputError(f"{name} must have rows of one length, but row {row} differs from row {first_row}", row=row)


def _from_arrow_lists(lists: Any, name: str, first_row: int) -> NDArray[Any]:
    """Return a column of embeddings as a table, without making a Python object for each row."""
    if lists.null_count:
        row = first_row + pc.index(lists.is_null(), True).as_py()
        raise InputError(f"{name} has no embedding in row {row}", row=row)
    lengths = np.asarray(pc.list_value_length(lists))
    if (lengths != lengths[0]).any():
        raise ragged_error(name, int(np.argmax(lengths != lengths[0])), first_row)
    cells = pc.list_flatten(lists)
    current().require(len(cells) * np.asarray(cells[:1]).itemsize, f"stacking the embeddings of {name}")
    return np.asarray(cells).reshape(len(lists), lengths[0])


def _frame_column(frame: Any, j: int) -> Any:
    if isinstance(frame, ARROW_TABLES):
        return frame.column(j)
    return frame.iloc[:, j] if hasattr(frame, "iloc") else frame[:, j]


def _cells_of(column: Any) -> NDArray[Any]:
    """Return one column of a frame as an array of one dimension."""
    cells = np.asarray(column)
    return cells if cells.ndim == 1 else np.fromiter(cells, object)  # polars stacks lists of a fixed size


def _holds_times(column: NDArray[Any]) -> bool:
    """Return whether these are dates or durations. In nanoseconds, NumPy turns them into Python's plain integers."""
    return column.dtype.kind in "Mm"


def _from_frame(frame: Any, name: str) -> Any:
    """Return a frame as something that `numpy.asarray` reads correctly: an array, its only column, or itself."""
    is_arrow = isinstance(frame, ARROW_TABLES)
    dtypes = frame.schema.types if is_arrow else list(frame.dtypes)
    if len(dtypes) == 1 and len(frame):
        only = _frame_column(frame, 0)
        if _arrow_lists(only) is not None or np.ndim(np.asarray(only)[0]):
            return only
    is_polars = not is_arrow and not hasattr(frame, "iloc")
    if not is_arrow and len(set(map(str, dtypes))) <= 1 and (not is_polars or all(t.is_numeric() for t in dtypes)):
        return frame

    current().require(16 * len(frame) * len(dtypes), f"converting {name} to an array")  # its columns, and the result
    columns = [_cells_of(_frame_column(frame, j)) for j in range(len(dtypes))]
    for column in columns:
        if is_wide_integer(column.dtype) and len(column):
            refuse_rounding(column, name)
    if not all(column.dtype.kind in "biuf" for column in columns):
        dtype = np.dtype(object)
    else:
        dtype = np.dtype(float) if is_arrow else np.result_type(bool, *{column.dtype for column in columns})
    table = np.empty((len(frame), len(columns)), dtype)
    for j, column in enumerate(columns):
        table[:, j] = list(column) if _holds_times(column) else column
    return table


def _describe(cell: Any) -> str:
    if isinstance(cell, list | tuple | np.ndarray):
        return "a list; if that column holds the embeddings, pass it alone"
    return f"text, {cell!r:.60}" if isinstance(cell, str) else f"{cell!r:.60}"


def _from_objects(values: NDArray[Any], name: str, names: list[Any] | None, first_row: int) -> NDArray[np.float64]:
    """Convert an array of any type cell by cell. `names` are those of its columns, for the error message."""
    table = values.reshape(len(values), -1)
    if names is None or len(names) != table.shape[1]:  # one column of embeddings has become several
        names = list(range(table.shape[1]))
    out = np.empty(table.shape)
    for j, column in enumerate(table.T):
        for i, cell in enumerate(column if _holds_times(column) else column.tolist()):
            if isinstance(cell, numbers.Number | np.bool_) and not isinstance(cell, complex | np.timedelta64):
                out[i, j] = float(cell)  # type: ignore[arg-type]
            elif cell is None or type(cell).__name__ == "NAType":
                out[i, j] = np.nan
            else:
                row = first_row + i
                where = f"row {row} of column {names[j]!r}" if values.ndim > 1 else f"row {row}"
                raise CellTypeError(f"{name} must hold numbers, but {where} is {_describe(cell)}", row=row)
    return out.reshape(values.shape)


def _first_ragged_row(rows: Any) -> int | None:
    """Return the first row whose length differs from that of row 0, if there is one."""
    if not isinstance(rows, Iterable):
        return None
    lengths = [len(row) if isinstance(row, list | tuple) or np.ndim(row) else None for row in rows]
    return next((i for i, length in enumerate(lengths) if length != lengths[0]), None)


def _as_array(values: Any, name: str, first_row: int) -> NDArray[Any]:
    """Return an array of any type, in which a column of embeddings has become a table."""
    lists = _arrow_lists(values)
    if lists is not None:
        return _from_arrow_lists(lists, name, first_row)
    try:
        array = np.asarray(to_host(values))
        if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
            return np.asarray(values, object)  # one word has turned all numbers into text
        if array.dtype == object and array.ndim == 1 and len(array) and np.ndim(array[0]):
            current().require(len(array) * np.asarray(array[0]).nbytes, f"stacking the embeddings of {name}")
            return np.stack(list(array))
        return array
    except MemoryLimitError:
        raise
    except ValueError as error:
        row = _first_ragged_row(values)
        if row is None:
            raise ValueError(f"{name} must have rows of one length") from error
        raise ragged_error(name, row, first_row) from error


def to_numbers(values: Any, name: str, first_row: int = 0) -> NDArray[Any]:
    """Return dense `values` as a NumPy array of booleans, integers or floats. It may share their memory.

    If `values` is one partition of the user's table, `first_row` is where it starts.
    """
    names = None
    if isinstance(values, ARROW_TABLES) or all(hasattr(values, field) for field in ("columns", "dtypes", "shape")):
        names = values.column_names if isinstance(values, ARROW_TABLES) else list(values.columns)
        values = _from_frame(values, name)
    elif np.ma.is_masked(values):
        values = values.astype(np.float64).filled(np.nan)
    array = _as_array(values, name, first_row)
    if array.ndim == 0:
        raise TypeError(f"{name} must be an array of numbers, not {type(values).__name__}")
    if array.dtype.kind in "biuf":
        return array
    return _from_objects(array, name, names, first_row) if array.size else array.astype(float)
