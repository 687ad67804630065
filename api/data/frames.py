"""Data frames of pandas, polars and Arrow, in and out, through narwhals."""

import importlib.util
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data.errors import InputError
from coresift.data.table import SAMPLE_ROWS, Source, Table, typed_table

FrameLibrary = Literal["pandas", "polars", "pyarrow"]
LIBRARIES = ("pandas", "polars", "pyarrow")


def is_frame(value: Any) -> bool:
    """Return whether `value` is a table of pandas, polars or Arrow. No library is imported to find out."""
    if type(value).__module__.partition(".")[0] not in LIBRARIES:
        return False
    import narwhals

    return isinstance(value, pa.RecordBatch) or narwhals.dependencies.is_into_dataframe(value)


def _wrapped(frame: Any) -> Any:
    import narwhals

    try:
        return narwhals.from_native(pa.table(frame) if isinstance(frame, pa.RecordBatch) else frame, eager_only=True)
    except narwhals.exceptions.DuplicateError as error:
        raise InputError("several columns of the frame have one name; rename them, or leave them out") from error


def column_names(frame: Any) -> list[str]:
    return list(map(str, _wrapped(frame).columns))


def source_of(frame: Any) -> Source:
    """Return a frame as a source of rows, like the Parquet file that it would write. Columns are converted on use."""
    import narwhals

    if not is_frame(frame):
        raise TypeError(f"frame must be a pandas, polars or Arrow table, not {type(frame).__name__}")
    whole = _wrapped(frame)
    columns = [whole.get_column(name) for name in whole.columns]
    if (index := narwhals.maybe_get_index(whole)) is not None:  # pandas may keep columns there
        is_named = [name is not None and name not in whole.columns for name in index.names]
        levels = [index.get_level_values(level).to_series() for level in np.flatnonzero(is_named).tolist()]
        if index.names == [None] and index.inferred_type == "string" and whole.columns != list(range(len(columns))):
            levels = [index.to_series(name="")]  # as in its CSV file: the rows have names, like those of a matrix
        columns += [narwhals.from_native(level, series_only=True) for level in levels]
    names = [column.name for column in columns]
    header = None if names == list(range(len(names))) else list(map(str, names))

    def converted(i: int, n_rows: int, strict: bool) -> pa.Array:
        try:
            return columns[i].head(n_rows).to_arrow()
        except (pa.ArrowException, OverflowError) as error:
            if strict:
                raise TypeError(f"column {names[i]!r} holds values of several types; convert them to one") from error
            return pa.array(map(str, columns[i].head(n_rows).to_list()), pa.string())

    def read(used: list[int]) -> Iterator[Table]:
        yield typed_table(None, header, {i: converted(i, len(whole), True) for i in used}, len(whole))

    top = {i: converted(i, SAMPLE_ROWS, False) for i in range(len(columns))}
    sample = typed_table(None, header, top, min(len(whole), SAMPLE_ROWS))
    return Source(replace(sample, index=tuple(range(len(whole.columns), len(columns)))), read, n_rows=len(whole))


def to_frame(columns: Mapping[str, NDArray[Any]], library: FrameLibrary) -> Any:
    """Return equally long columns as a frame of `library`. It shares no memory with them."""
    import narwhals

    if library not in LIBRARIES:
        raise ValueError(f"library must be 'pandas', 'polars' or 'pyarrow', not {library!r}")
    if importlib.util.find_spec(library) is None:
        raise ImportError(f"to_frame needs {library}; install it, or pass library='pyarrow'")
    return narwhals.from_dict(
        {name: _for_frame(column, library) for name, column in columns.items()}, backend=library
    ).to_native()


def _for_frame(column: NDArray[Any], library: FrameLibrary) -> Any:
    """Return a copy that `library` can hold. Only pandas has columns of mixed types or of huge integers."""
    if column.dtype != object:
        return np.array(column)
    if not len(column):
        return column.astype(str)  # there is no value to infer a type from
    if library != "pandas":
        try:
            pa.array(column)
        except (pa.ArrowException, OverflowError):
            return list(map(str, column))
    return column.tolist()  # each library infers the type from a list; polars would keep an object array opaque
