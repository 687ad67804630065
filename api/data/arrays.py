"""Checks numbers at the door: tables of them, columns of them, and single ones."""

import math
import numbers
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
from numpy.typing import NDArray

from coresift.data.ids import to_host
from coresift.dispatch import load
from coresift.dispatch.settings import current
from coresift.kernels.gpu import Gpu
from coresift.kernels.memory import MemoryLimitError, require

LARGEST = 1e75  # a weight times a sum of squares must still fit float64
MAX_ROWS = 2**31 - 1
ASYMMETRY = 1e-6  # of the largest entry: what rounding in float32 can leave between a[i, j] and a[j, i]
DLPACK_CUDA = 2
TILE = 256
ARROW_TABLES = (pa.Table, pa.RecordBatch)
CELLS_AT_ONCE = 2**22  # where a check needs temporary arrays
EXACT_INTEGERS = 2**53  # float64 holds every integer up to this
HARMLESS_ROUNDING = 1e-9  # of a column's range: distances that differ by less count as equal anyway


def is_dask(values: Any) -> bool:
    return hasattr(values, "__dask_graph__") and hasattr(values, "chunks")


def is_sparse(values: Any) -> bool:
    return scipy.sparse.issparse(values)


def _card_of(values: Any) -> int | None:
    if isinstance(values, np.ndarray | pa.Array) or not hasattr(values, "__dlpack_device__"):
        return None
    kind, index = values.__dlpack_device__()
    return int(index) if kind == DLPACK_CUDA else None


def _stored_type(dtype: Any) -> type[np.floating]:
    """The smaller float that holds every value of `dtype`, which may be PyTorch's."""
    return np.float32 if str(dtype).endswith(("8", "16", "float32", "bool")) and "128" not in str(dtype) else np.float64


def _described(cell: Any) -> str:
    if isinstance(cell, list | tuple | np.ndarray):
        return "a list; if that column holds the embeddings, pass it alone"
    return f"{'text, ' * isinstance(cell, str)}{cell!r:.60}"


def _refuse_rounding(column: NDArray[Any], name: str) -> None:
    """Refuse large integers, such as times in nanoseconds, that lie so close together that float64 would blur them."""
    lowest, highest = int(column.min()), int(column.max())
    largest = max(highest, -lowest)
    if largest <= EXACT_INTEGERS or not 0 < HARMLESS_ROUNDING * (highest - lowest) < math.ulp(largest):
        return
    if (column.astype(np.longdouble) != column.astype(np.float64)).any() or np.finfo(np.longdouble).nmant < 63:
        raise ValueError(
            f"{name} has a column of integers from {lowest} to {highest}, which float64 cannot tell apart;"
            " subtract the column's least value first"
        )


def _is_wide_integer(dtype: Any) -> bool:
    return str(dtype).lower().startswith(("int64", "uint64"))


def _from_frame(frame: Any, name: str) -> Any:
    """Return a pandas, polars or Arrow table as NumPy can take it. A single column may hold embeddings."""
    is_arrow = isinstance(frame, ARROW_TABLES)
    dtypes = frame.schema.types if is_arrow else list(frame.dtypes)

    def column(j: int) -> NDArray[Any]:
        return np.asarray(frame.column(j) if is_arrow else frame.iloc[:, j] if hasattr(frame, "iloc") else frame[:, j])

    if len(dtypes) == 1 and len(frame) and np.ndim((only := column(0))[0]):
        return only
    if not is_arrow and len(set(map(str, dtypes))) <= 1:
        return frame
    current().require(16 * len(frame) * len(dtypes), f"converting {name} to an array")  # its columns, and the result
    columns = [column(j) for j in range(len(dtypes))]
    for own in columns:
        if _is_wide_integer(own.dtype) and len(own):
            _refuse_rounding(own, name)
    dtype = (
        np.result_type(bool, *{own.dtype for own in columns})
        if all(own.dtype.kind in "biuf" for own in columns)
        else np.dtype(object)
    )
    table = np.empty((len(frame), len(columns)), float if is_arrow and dtype.kind != "O" else dtype)
    for j, own in enumerate(columns):
        table[:, j] = own if own.dtype.kind not in "Mm" else list(own)  # a time must not pass for its integer
    return table


def _from_objects(values: NDArray[Any], name: str, columns: list[Any] | None) -> NDArray[np.float64]:
    table = values.reshape(len(values), -1)
    out = np.empty(table.shape)
    for j, column in enumerate(table.T):
        for i, cell in enumerate(column.tolist()):
            if isinstance(cell, numbers.Number | np.bool_) and not isinstance(cell, complex):
                out[i, j] = float(cell)  # type: ignore[arg-type]
            elif cell is None or type(cell).__name__ == "NAType":
                out[i, j] = np.nan
            else:
                place = f"row {i}" + (f" of column {columns[j] if columns else j!r}" if values.ndim > 1 else "")
                raise TypeError(f"{name} must hold numbers, but {place} is {_described(cell)}")
    return out.reshape(values.shape)


def on_host(values: Any, name: str) -> NDArray[Any]:
    columns = None
    if isinstance(values, ARROW_TABLES) or all(hasattr(values, name) for name in ("columns", "dtypes", "shape")):
        columns = values.column_names if isinstance(values, ARROW_TABLES) else list(values.columns)
        values = _from_frame(values, name)
    elif is_sparse(values):
        size = math.prod(values.shape) * _stored_type(values.dtype)().itemsize
        require(size, current().free_memory(), f"making {name} dense")
        values = as_sparse(values, name).astype(_stored_type(values.dtype)).toarray()
    elif np.ma.is_masked(values):
        values = values.astype(np.float64).filled(np.nan)
    try:
        array = np.asarray(to_host(values))
        if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
            array = np.asarray(values, object)  # one word has turned all numbers into text
        elif array.dtype == object and array.ndim == 1 and len(array) and np.ndim(array[0]):
            current().require(len(array) * np.asarray(array[0]).nbytes, f"stacking the embeddings of {name}")
            array = np.stack(list(array))
    except MemoryLimitError:
        raise
    except ValueError as error:
        raise ValueError(f"{name} must have rows of one length") from error
    if array.ndim == 0:
        raise TypeError(f"{name} must be an array of numbers, not {type(values).__name__}")
    return (
        array
        if array.dtype.kind in "biuf"
        else _from_objects(array, name, columns)
        if array.size
        else array.astype(float)
    )


def as_table(values: Any, name: str, *, lazy: bool = False, on_card: bool = False, sparse: bool = False) -> Any:
    """Return a two-dimensional array of numbers; a flat one is one column. The options say what may stay as it is."""
    if is_dask(values):
        if values.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold real numbers, not {values.dtype}")
        if any(math.isnan(size) for size in values.shape):
            raise ValueError(f"{name} has chunks of unknown size; call compute_chunk_sizes() on it first")
        if not lazy:
            require(values.nbytes, current().free_memory(), f"gathering {name}")
            values = load(current(), values)
    if hasattr(values, "detach"):
        values = values.detach().float() if "bfloat" in str(values.dtype) else values.detach()
    if not is_dask(values) and not (sparse and is_sparse(values) and values.ndim == 2):
        if on_card and _card_of(values) is not None and len(values.shape) == 2 and "complex" not in str(values.dtype):
            values = as_floats(values)
        else:
            values = on_host(values, name)
    values = values[:, None] if len(values.shape) == 1 else values
    if len(values.shape) != 2 or not all(values.shape):
        raise ValueError(f"{name} must have rows and columns, at least one of each, but has shape {values.shape}")
    if max(values.shape) > MAX_ROWS:
        raise ValueError(f"{name} has shape {values.shape}; at most {MAX_ROWS:,} rows or columns are supported")
    return values


def column_names(table: Any) -> list[str] | None:
    """Return the names of a DataFrame's or an Arrow table's columns."""
    names = table.column_names if isinstance(table, ARROW_TABLES) else getattr(table, "columns", None)
    return None if names is None else [str(name) for name in names]


def refuse_reordered(first: list[str] | None, second: list[str] | None, both: str) -> None:
    """Columns are matched by position."""
    if first and second and first != second and sorted(first) == sorted(second):
        raise ValueError(f"{both} have their columns in different orders")


def slabs(table: Any) -> list[slice]:
    """Cut the rows of an array, so that the temporary arrays of a pass over them stay small beside any limit."""
    cells = min(CELLS_AT_ONCE, (current().memory_limit or MAX_ROWS) // 256)
    height = max(cells // max(math.prod(table.shape[1:]), 1), 1)
    return [slice(first, first + height) for first in range(0, table.shape[0], height)]


def as_row_or_table(values: Any, columns: int) -> Any:
    """Beside a table of several columns, a flat array of as many numbers is one row."""
    if isinstance(values, list | tuple) and len(values) == columns > 1 and np.ndim(values[0]) == 0:
        return [values]
    if columns > 1 and tuple(getattr(values, "shape", ())) == (columns,) and str(values.dtype) != "object":
        return values.to_frame().T if hasattr(values, "to_frame") else values.reshape(1, columns)
    return values


def as_floats(table: Any, name: str = "X") -> Any:
    """Return contiguous float32 or float64 rows, which may be `table` itself."""
    if (device_id := _card_of(table)) is not None:
        return Gpu(device_id).borrow(table, _stored_type(table.dtype))
    stored = np.dtype(_stored_type(table.dtype))
    if table.dtype != stored or not table.flags.c_contiguous:
        current().require(table.size * stored.itemsize, f"converting {name} to contiguous {stored}")
    if _is_wide_integer(table.dtype) and table.size and max(int(table.max()), -int(table.min())) > EXACT_INTEGERS:
        for column in table.reshape(len(table), -1).T:
            _refuse_rounding(column, name)
    return np.ascontiguousarray(table, stored)


def refuse_value(value: float, name: str, row: int, signed: bool = True) -> None:
    if not math.isfinite(value):
        raise ValueError(f"{name} has {'NaN' if math.isnan(value) else 'infinity'} in row {row}")
    if value < 0 and not signed:
        raise ValueError(f"{name} must not be negative, but has {value:g} in row {row}")
    raise ValueError(f"{name} has {value:g} in row {row}; scale it to stay below {LARGEST:g}")


def check_values(values: Any, name: str, *, signed: bool, first_row: int = 0) -> None:
    """Refuse NaN, infinity and, unless `signed`, negative numbers, in a dense or CSR array."""
    numbers_ = values.data if is_sparse(values) else values
    lowest = np.float64(-LARGEST if signed else 0)
    if numbers_.size and not lowest <= numbers_.min() <= numbers_.max() <= np.float64(LARGEST):
        place = np.unravel_index(np.argmin((numbers_ >= lowest) & (numbers_ <= np.float64(LARGEST))), numbers_.shape)
        row = place[0] if numbers_ is values else np.searchsorted(values.indptr, place[0], "right") - 1
        refuse_value(float(numbers_[place]), name, first_row + int(row), signed)


def as_distances(values: Any, name: str) -> NDArray[Any]:
    """Return a dense matrix of distances. A number just below 0, as rounding leaves in ``1 - Y @ Y.T``, is 0."""
    matrix = as_table(values, name)
    if matrix.dtype.kind == "f" and -ASYMMETRY * matrix.max() <= matrix.min() < 0 and matrix.max() < np.inf:
        current().require(matrix.nbytes, f"a copy of {name} without negative numbers")
        matrix = np.maximum(matrix, 0)
    check_values(matrix, name, signed=False)
    return np.asarray(matrix)


def as_column(values: Any, name: str, size: int | None, of: str, *, signed: bool = False) -> NDArray[np.float64]:
    """Return a copy of one number for each of `size` things."""
    column = on_host(load(current(), values) if is_dask(values) else values, name)
    if column.ndim != 1 or size not in (None, len(column)):
        count = "one number for each" if size is None else f"{size:,} numbers, one for each"
        raise ValueError(f"{name} must be {count} {of}, but has shape {column.shape}")
    check_values(column, name, signed=signed)
    return column.astype(np.float64)


def as_weights(weights: Any, size: int, of: str) -> NDArray[np.float64]:
    return np.ones(size) if weights is None else as_column(weights, "weights", size, of)


def are_whole(values: NDArray[Any]) -> bool:
    return bool((values == np.trunc(values)).all())


def checked_sparse(matrix: Any, name: str) -> Any:
    """Return a SciPy matrix, in its own format, that is safe to convert."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a two-dimensional matrix of real numbers")
    if matrix.shape[0] > MAX_ROWS:
        raise ValueError(f"{name} has shape {matrix.shape}; at most {MAX_ROWS:,} rows are supported")
    try:  # SciPy's own conversions trust the indices
        if matrix.format in ("csr", "csc", "bsr", "coo"):
            matrix = type(matrix)(matrix)
        if hasattr(matrix, "check_format"):
            matrix.check_format()
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}") from error
    return matrix


def as_sparse(matrix: Any, name: str) -> "scipy.sparse.csr_array[Any]":
    """Return a CSR array with no entry twice. It may share the matrix's memory."""
    rows: scipy.sparse.csr_array[Any] = scipy.sparse.csr_array(checked_sparse(matrix, name))
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def is_symmetric(matrix: Any, tolerance: float = 0.0) -> bool:
    """`tolerance` is a share of the largest entry."""
    if matrix.shape[0] != matrix.shape[1]:
        return False
    allowed = tolerance and tolerance * max(float(matrix.max()), -float(matrix.min()))
    if is_sparse(matrix):
        return bool(abs(matrix - matrix.T).max() <= allowed)
    cuts = [slice(first, first + TILE) for first in range(0, len(matrix), TILE)]
    return all(np.abs(matrix[a, b] - matrix[b, a].T).max() <= allowed for i, a in enumerate(cuts) for b in cuts[i:])


def number(value: Any, name: str, *, positive: bool = False) -> float:
    """Check a finite number that is not negative."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if LARGEST < float(value) < math.inf:
        raise ValueError(f"{name} is {value}; scale it to stay below {LARGEST:g}")
    if not 0 <= float(value) < math.inf or (positive and not value):
        raise ValueError(f"{name} must be finite and {'positive' if positive else 'not negative'}, but is {value}")
    return float(value)


def choice(value: Any, name: str, options: Any) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def as_indices(values: Any, name: str, n: int) -> NDArray[np.int64]:
    """Check positions among `n` rows."""
    indices = np.asarray(list(values) if isinstance(values, set | frozenset) else to_host(values))
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise TypeError(f"{name} must be a sequence of row numbers, not {values!r:.60}")
    if indices.size and not 0 <= indices.min() <= indices.max() < n:
        raise ValueError(f"{name} has {indices[(indices < 0) | (indices >= n)][0]}, but the rows are 0 to {n - 1}")
    return indices.astype(np.int64)


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, bool) or not isinstance(random_state, numbers.Integral | np.random.Generator | None):
        raise TypeError(f"random_state must be an integer, a numpy.random.Generator or None, not {random_state!r}")
    if isinstance(random_state, numbers.Integral):
        if random_state < 0:
            raise ValueError(f"random_state must not be negative, but is {random_state}")
        return int(random_state)
    return int(np.random.default_rng(random_state).integers(2**63))
