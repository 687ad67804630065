"""Checks the columns that ratings are made of."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.ids import DENSE_SPAN, to_host
from coresift.data.records import MAX_VALUE
from coresift.kernels.types import F32Array

SAMPLED_IDS = 1024  # tell whether a column's integers lie close together

VALUE_RULE = f"a value must be finite, and at most {MAX_VALUE:g} in size"


def first_unfit(values: NDArray[Any]) -> int | None:
    """Return the position of the first value that breaks `VALUE_RULE`."""
    if not len(values) or -MAX_VALUE <= float(values.min()) <= float(values.max()) <= MAX_VALUE:
        return None
    return int(np.argmin(np.abs(values.astype(np.float64)) <= MAX_VALUE))


def as_values(values: Any, name: str, size: int) -> F32Array:
    """Check one value for each of `size` ratings. The result may be `values` itself."""
    if values is None:
        return np.ones(size, np.float32)
    if getattr(getattr(values, "dtype", None), "kind", None) in ("M", "m"):
        raise TypeError(f"{name} must be numbers, not dates or durations")
    column = arrays.on_host(values, name)
    if column.shape != (size,):
        raise ValueError(f"{name} must be {size:,} numbers, one for each rating, but has shape {column.shape}")
    if (position := first_unfit(column)) is not None:
        raise ValueError(f"{name} has {column[position]} at position {position}; {VALUE_RULE}")
    return np.ascontiguousarray(column, np.float32)


def as_times(times: Any, size: int) -> NDArray[Any]:
    """Check one number or date for each of `size` ratings, and return them in 8 bytes each."""
    if not size and not len(times):
        return np.empty(0, np.int64)
    column = times if isinstance(times, np.ndarray) else to_host(times)
    if not isinstance(column, np.ndarray) or column.dtype.kind in "OU" or np.ma.is_masked(column):
        try:  # Arrow knows pandas' and Python's dates, with their zones
            column = np.asarray(column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column))
        except (pa.ArrowException, OverflowError, TypeError) as error:
            raise TypeError(f"times must be numbers or dates: {error}") from error
    if column.shape != (size,):
        raise ValueError(f"times must be {size:,} values, one for each rating, but has shape {column.shape}")
    if column.dtype.kind not in "iufMm":
        raise TypeError(f"times must be numbers or dates, not {column[:1].tolist()}; pandas.to_datetime reads text")
    if column.dtype.kind in "fMm" and (missing := np.isnan(column)).any():
        raise ValueError(f"times has no time at position {np.argmax(missing)}")
    return column if column.itemsize == 8 else column.astype(np.float64 if column.dtype.kind == "f" else np.int64)


def numbering_bytes(ids: Any) -> int:
    """Estimate the bytes for each entry of a column while it is numbered, with a third of its ids distinct."""
    if isinstance(ids, np.ndarray) and ids.dtype.kind in "iu" and not np.ma.is_masked(ids):
        sample = ids.flat[:: ids.size // SAMPLED_IDS + 1]
        return 8 if sample.size and int(sample.max()) - int(sample.min()) < DENSE_SPAN * ids.size else 32
    first = next(iter(ids), 0) if isinstance(ids, Iterable) and getattr(ids, "ndim", 1) == 1 else 0
    first = first.as_py() if isinstance(first, pa.Scalar) else first
    return 56 + 2 * len(first) if isinstance(first, str | bytes) else 24


def are_numbers(*sides: NDArray[Any]) -> bool:
    """Return whether each side's ids count from 0, as those of a matrix do."""
    return all(ids.dtype == np.int64 and np.array_equal(ids, np.arange(len(ids))) for ids in sides)
