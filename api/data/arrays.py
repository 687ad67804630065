"""Checks the numbers that a user passes: tables of them, columns of them, and single ones.

Throughout, `name` is the argument that an error message names.
"""

import functools
import math
import numbers
import sys
from collections.abc import Collection
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import scipy  # which loads scipy.sparse on first use
from numpy.typing import NDArray

from coresift.data import conversion
from coresift.data.chunks import Column, DaskColumn, gathered
from coresift.data.conversion import ARROW_TABLES as ARROW_TABLES
from coresift.data.conversion import EXACT_INTEGERS as EXACT_INTEGERS
from coresift.data.errors import InputError, Option
from coresift.data.frame_rows import as_dask_array, as_dask_column, is_dask_pandas
from coresift.data.frame_rows import column_names as column_names
from coresift.data.frame_rows import is_dask_array as is_dask_array
from coresift.data.ids import to_host
from coresift.dispatch import load
from coresift.dispatch.parts import is_dask
from coresift.dispatch.settings import Settings, current
from coresift.kernels.gpu import Gpu
from coresift.kernels.memory import require

MAX_MAGNITUDE = 1e75  # a weight times a sum of squares must still fit float64
MAX_ROWS = 2**31 - 1
MAX_ASYMMETRY = 1e-6  # of the largest entry: what rounding in float32 can leave between a[i, j] and a[j, i]
DLPACK_CUDA = 2  # the DLPack protocol's code for a CUDA device
SYMMETRY_TILE = 256  # the side of a square that stays in cache while it is compared with its transpose
MAX_SLAB_CELLS = 2**22  # see `slabs`
LIMIT_BYTES_PER_CELL = 256  # a slab has one cell for so many bytes of the memory limit


def is_sparse(values: Any) -> bool:
    return "scipy.sparse" in sys.modules and scipy.sparse.issparse(values)  # importing it would take 0.1 s


def _device_id_of(values: Any) -> int | None:
    """Return the index of the GPU that holds an array of CuPy, PyTorch or the like, or None."""
    if isinstance(values, np.ndarray | pa.Array) or not hasattr(values, "__dlpack_device__"):
        return None
    kind, index = values.__dlpack_device__()
    return int(index) if kind == DLPACK_CUDA else None


@functools.cache
def _stored_type(dtype: Any) -> type[np.floating]:
    """Return float32 if that holds every value of `dtype`, or else float64. It goes by name, to serve PyTorch too."""
    is_narrow = str(dtype).endswith(("8", "16", "float32", "bool")) and "128" not in str(dtype)
    return np.float32 if is_narrow else np.float64


def is_plain(values: Any) -> bool:
    """Return whether `values` is a NumPy array of real numbers, of no subclass, and so needs no conversion."""
    return type(values) is np.ndarray and values.ndim > 0 and values.dtype.kind in "biuf"


def on_host(values: Any, name: str) -> NDArray[Any]:
    """Return `values` as a dense NumPy array of booleans, integers or floats. It may share their memory."""
    if is_plain(values):
        return np.asarray(values)
    if is_sparse(values):
        size = math.prod(values.shape) * _stored_type(values.dtype)().itemsize
        require(size, current().free_memory(), f"making {name} dense")
        values = as_sparse(values, name).astype(_stored_type(values.dtype)).toarray()
    return conversion.to_numbers(values, name)


def _as_allowed_array(values: Any, name: str, lazy: bool, on_gpu: bool, sparse: bool, settings: Settings | None) -> Any:
    """Convert the `values` of `as_table` to one of the kinds of array that its caller can take."""
    if is_dask_pandas(values):
        values = as_dask_array(values, name, settings or current())
    if is_dask_array(values):
        if values.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold real numbers, not {values.dtype}")
        if any(math.isnan(size) for size in values.shape):
            raise ValueError(f"{name} has chunks of unknown size; call compute_chunk_sizes() on it first")
        if not lazy:
            settings = settings or current()
            require(values.nbytes, settings.free_memory(), f"gathering {name}")
            values = load(settings, values)
    if hasattr(values, "detach"):  # PyTorch; NumPy and CuPy have no bfloat16
        values = values.detach().float() if "bfloat" in str(values.dtype) else values.detach()
    stays_sparse = sparse and is_sparse(values) and values.ndim == 2
    if not is_dask_array(values) and not stays_sparse:
        stays_on_gpu = on_gpu and _device_id_of(values) is not None and "complex" not in str(values.dtype)
        values = as_floats(values) if stays_on_gpu and len(values.shape) == 2 else on_host(values, name)
    return values


def as_table(
    values: Any,
    name: str,
    *,
    lazy: bool = False,
    on_gpu: bool = False,
    sparse: bool = False,
    settings: Settings | None = None,
) -> Any:
    """Return a two-dimensional array of numbers. A flat one is one column. The values are not checked yet.

    The result is a NumPy array, unless the caller can also take a Dask array (`lazy`), an array on a GPU (`on_gpu`) or
    a SciPy matrix (`sparse`). A Dask frame counts as a Dask array. `settings` say where Dask data is read.
    """
    if not is_plain(values):
        values = _as_allowed_array(values, name, lazy, on_gpu, sparse, settings)
    values = values[:, None] if len(values.shape) == 1 else values
    if len(values.shape) != 2 or not all(values.shape):
        raise ValueError(f"{name} must have rows and columns, at least one of each, but has shape {values.shape}")
    if max(values.shape) > MAX_ROWS:
        raise ValueError(f"{name} has shape {values.shape}; at most {MAX_ROWS:,} rows or columns are supported")
    return values


def refuse_reordered(first: list[str] | None, second: list[str] | None, both: str) -> None:
    """Refuse two frames with the same column names in different orders, since columns are matched by position.

    `both` names the frames, as in "X and queries".
    """
    if first and second and first != second and sorted(first) == sorted(second):
        raise ValueError(f"{both} have their columns in different orders; put them in one order")


def slabs(table: Any) -> list[slice]:
    """Cut the rows of an array into slices, so that a pass over them needs only small temporary arrays."""
    cells = min(MAX_SLAB_CELLS, (current().memory_limit or MAX_ROWS) // LIMIT_BYTES_PER_CELL)
    height = max(cells // max(math.prod(table.shape[1:]), 1), 1)
    return [slice(first, first + height) for first in range(0, table.shape[0], height)]


def as_row_or_table(values: Any, columns: int, name: str = "queries") -> Any:
    """Return a flat sequence of `columns` numbers, if that is more than one, as one row. A table stays a table."""
    if columns <= 1:
        return values
    if conversion.is_polars_or_arrow_column(values):
        values = on_host(values, name)
    if isinstance(values, list | tuple) and len(values) == columns and np.ndim(values[0]) == 0:
        return [values]
    if tuple(getattr(values, "shape", ())) == (columns,) and str(values.dtype) != "object":
        return values.to_frame().T if hasattr(values, "to_frame") else values.reshape(1, columns)
    return values


def as_floats(table: Any, name: str = "X") -> Any:
    """Return contiguous float32 or float64 rows, which may be `table` itself."""
    device_id = _device_id_of(table)
    if device_id is not None:
        return Gpu(device_id).borrow(table, _stored_type(table.dtype))
    stored = np.dtype(_stored_type(table.dtype))
    if table.dtype != stored or not table.flags.c_contiguous:
        current().require(table.size * stored.itemsize, f"converting {name} to contiguous {stored}")
    may_round = conversion.is_wide_integer(table.dtype) and table.size
    if may_round and max(int(table.max()), -int(table.min())) > EXACT_INTEGERS:
        for column in table.reshape(len(table), -1).T:
            conversion.refuse_rounding(column, name)
    return np.ascontiguousarray(table, stored)


def _refuse_value(value: float, name: str, row: int, signed: bool) -> NoReturn:
    if not math.isfinite(value):
        raise InputError(f"{name} has {'NaN' if math.isnan(value) else 'infinity'} in row {row}", row=row)
    if value < 0 and not signed:
        raise InputError(f"{name} must not be negative, but has {value:g} in row {row}", row=row)
    raise InputError(f"{name} has {value:g} in row {row}; scale it to stay below {MAX_MAGNITUDE:g}", row=row)


def check_values(values: Any, name: str, *, signed: bool, first_row: int = 0) -> None:
    """Refuse NaN, infinity, huge numbers and, unless `signed`, negative ones, in a dense or CSR array.

    If `values` is a slice of the user's table, `first_row` is where it starts.
    """
    entries = values.data if is_sparse(values) else values
    highest = np.float64(MAX_MAGNITUDE)  # a Python float would be cast to the entries' type, and overflow
    lowest = -highest if signed else np.float64(0)
    if entries.size and not lowest <= entries.min() <= entries.max() <= highest:
        index = np.unravel_index(np.argmin((entries >= lowest) & (entries <= highest)), entries.shape)
        row = np.searchsorted(values.indptr, index[0], "right") - 1 if is_sparse(values) else index[0]
        _refuse_value(float(entries[index]), name, first_row + int(row), signed)


def as_distances(values: Any, name: str) -> NDArray[Any]:
    """Return a dense matrix of distances. A number just below 0, as rounding leaves in ``1 - Y @ Y.T``, is 0."""
    matrix = as_table(values, name)
    lowest, highest = float(matrix.min()), float(matrix.max())
    if 0 <= lowest <= highest <= MAX_MAGNITUDE:
        return np.asarray(matrix)
    if matrix.dtype.kind == "f" and 0 < -lowest <= MAX_ASYMMETRY * highest < np.inf:
        current().require(matrix.nbytes, f"a copy of {name} without negative numbers")
        matrix = np.maximum(matrix, 0)
    check_values(matrix, name, signed=False)
    return np.asarray(matrix)


def _wrong_shape(name: str, size: int | None, of: str, shape: tuple[int, ...]) -> ValueError:
    count = "one number for each" if size is None else f"{size:,} numbers, one for each"
    return ValueError(f"{name} must be {count} {of}, but has shape {shape}")


def _chunk_of_numbers(chunk: Any, first_row: int, name: str, of: str, signed: bool) -> NDArray[np.float64]:
    column = conversion.to_numbers(chunk, name, first_row)
    if column.ndim != 1:
        raise _wrong_shape(name, None, of, column.shape)
    check_values(column, name, signed=signed, first_row=first_row)
    return column.astype(np.float64)


def as_lazy_column(values: Any, name: str, size: int | None, of: str, *, signed: bool = False) -> Column:
    """As `as_column`, but values in Dask stay there. Each of their chunks is checked when it is read."""
    if is_dask(values):
        values = as_dask_column(values, name, current())
    if isinstance(values, DaskColumn):
        if size not in (None, len(values)) or not len(values):
            raise _wrong_shape(name, size, of, (len(values),))
        return values.converted(_chunk_of_numbers, name, of, signed)
    column = on_host(values, name)
    if column.ndim != 1 or size not in (None, len(column)):
        raise _wrong_shape(name, size, of, column.shape)
    check_values(column, name, signed=signed)
    return column.astype(np.float64)


def as_column(values: Any, name: str, size: int | None, of: str, *, signed: bool = False) -> NDArray[np.float64]:
    """Check one number for each of `size` things, and return a copy. `of` names the things, such as "row of X"."""
    return np.asarray(gathered(as_lazy_column(values, name, size, of, signed=signed)))


def as_weights(weights: Any, size: int, of: str) -> NDArray[np.float64]:
    """Check the argument ``weights`` with `as_column`. None gives ones."""
    return np.ones(size) if weights is None else as_column(weights, "weights", size, of)


def are_whole(values: NDArray[Any]) -> bool:
    return bool((values == np.trunc(values)).all())


def _is_sound_csr(matrix: Any) -> bool:
    """Return True for most valid CSR matrices, in a fifth of the time of SciPy's own check."""
    if matrix.format != "csr":
        return False
    offsets, columns, (n_rows, n_columns) = matrix.indptr, matrix.indices, matrix.shape
    if not all(type(part) is np.ndarray and part.ndim == 1 for part in (offsets, columns, matrix.data)):
        return False
    if offsets.dtype != columns.dtype or columns.dtype not in (np.int32, np.int64) or len(offsets) != n_rows + 1:
        return False
    if offsets[0] or not 0 < offsets[-1] == len(columns) == len(matrix.data):
        return False
    ascends = n_rows == 1 or (offsets[:-1] <= offsets[1:]).all()
    return bool(ascends and int(columns.view(f"u{columns.itemsize}").max()) < n_columns <= 2**31 - 1)


def checked_sparse(matrix: Any, name: str) -> Any:
    """Check the shape, type and indices of a SciPy matrix, and return it in its own format."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a two-dimensional matrix of real numbers")
    if matrix.shape[0] > MAX_ROWS:
        raise ValueError(f"{name} has shape {matrix.shape}; at most {MAX_ROWS:,} rows are supported")
    if _is_sound_csr(matrix):
        return matrix
    try:  # SciPy's own conversions trust the indices
        if matrix.format in ("csr", "csc", "bsr", "coo"):
            matrix = type(matrix)(matrix)  # the constructor checks too, and `check_format` may modify a matrix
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
    """Return whether a matrix equals its transpose, within a `tolerance` that is a share of its largest entry."""
    if matrix.shape[0] != matrix.shape[1]:
        return False
    allowed = functools.cache(lambda: tolerance and tolerance * max(float(matrix.max()), -float(matrix.min())))
    if is_sparse(matrix):
        return bool(abs(matrix - matrix.T).max() <= allowed())
    cuts = [slice(first, first + SYMMETRY_TILE) for first in range(0, len(matrix), SYMMETRY_TILE)]
    tiles = ((matrix[a, b], matrix[b, a].T) for i, a in enumerate(cuts) for b in cuts[i:])
    return all((tile == mirror).all() or np.abs(tile - mirror).max() <= allowed() for tile, mirror in tiles)


def number(value: Any, name: str, *, positive: bool = False) -> float:
    """Check an argument that is one finite number, and not negative. With `positive`, 0 is refused too."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if MAX_MAGNITUDE < float(value) < math.inf:
        raise InputError(Option(name), f" is {value}; scale it to stay below {MAX_MAGNITUDE:g}")
    if not 0 <= float(value) < math.inf or (positive and not value):
        sign = "positive" if positive else "not negative"
        raise InputError(Option(name), f" must be finite and {sign}, but is {value}")
    return float(value)


def choice(value: Any, name: str, options: Collection[str]) -> str:
    """Check an argument that is one of some words."""
    if not isinstance(value, str) or value not in options:
        raise InputError(Option(name), f" must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def as_indices(values: Any, name: str, n: int) -> NDArray[np.int64]:
    """Check an argument that holds indices of some of `n` rows."""
    indices = np.asarray(list(values) if isinstance(values, set | frozenset) else to_host(values))
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise TypeError(f"{name} must be a sequence of row numbers, not {values!r:.60}")
    if indices.size and not 0 <= indices.min() <= indices.max() < n:
        raise ValueError(f"{name} has {indices[(indices < 0) | (indices >= n)][0]}, but the rows are 0 to {n - 1}")
    return indices.astype(np.int64)


def seed_of(random_state: Any) -> int:
    """Return the integer seed for a ``random_state``: itself, a draw from a generator, or for None a fresh one."""
    if isinstance(random_state, bool) or not isinstance(random_state, numbers.Integral | np.random.Generator | None):
        raise TypeError(f"random_state must be an integer, a numpy.random.Generator or None, not {random_state!r}")
    if isinstance(random_state, numbers.Integral):
        if random_state < 0:
            raise InputError(Option("random_state"), f" must not be negative, but is {random_state}")
        return int(random_state)
    return int(np.random.default_rng(random_state).integers(2**63))
