"""Data frames of pandas, polars and Arrow, in and out, through narwhals; and Dask's, as parts for the workers."""

import functools
import importlib.util
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data.errors import InputError
from coresift.data.table import SAMPLE_ROWS, Location, Source, Table, typed_table
from coresift.data.worker_parts import RowPart, reading_executor
from coresift.dispatch.parts import Recipe, is_dask
from coresift.dispatch.settings import current
from coresift.dispatch.verbs import SerialExecutor

FrameLibrary = Literal["pandas", "polars", "pyarrow"]
LIBRARIES = ("pandas", "polars", "pyarrow")
BLOCK_ROWS = 2**19  # of a Dask partition, that are converted together: their copies stay small beside it


def is_frame(value: Any) -> bool:
    """Return whether `value` is a table of pandas, polars or Arrow. No library is imported to find out."""
    if type(value).__module__.partition(".")[0] not in LIBRARIES:
        return False
    import narwhals

    return isinstance(value, pa.RecordBatch) or narwhals.dependencies.is_into_dataframe(value)


def is_dask_frame(value: Any) -> bool:
    """Return whether `value` is a Dask DataFrame. Dask is not imported to find out."""
    return is_dask(value) and hasattr(type(value), "columns") and getattr(value, "ndim", None) == 2


def _wrapped(frame: Any) -> Any:
    import narwhals

    try:
        return narwhals.from_native(pa.table(frame) if isinstance(frame, pa.RecordBatch) else frame, eager_only=True)
    except narwhals.exceptions.DuplicateError as error:
        raise InputError("several columns of the frame have one name; rename them, or leave them out") from error


def column_names(frame: Any) -> list[str]:
    return list(map(str, _wrapped(frame).columns))


def categorical_names(frame: Any) -> list[str]:
    """Return the columns that a frame declares as categories. Its `source_of` has only their values."""
    import narwhals

    return [str(name) for name, kind in _wrapped(frame).schema.items() if kind in (narwhals.Categorical, narwhals.Enum)]


def _several_types(name: Any, where: str = "") -> TypeError:
    return TypeError(f"{where}column {name!r} holds values of several types; convert them to one")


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
        column = columns[i] if n_rows >= len(whole) else columns[i].head(n_rows)
        try:
            return column.to_arrow()
        except (pa.ArrowException, OverflowError) as error:
            if strict:
                raise _several_types(names[i]) from error
            return pa.array(map(str, column.to_list()), pa.string())

    def read(used: list[int]) -> Iterator[Table]:
        yield typed_table(None, header, {i: converted(i, len(whole), True) for i in used}, len(whole))

    top = {i: converted(i, SAMPLE_ROWS, False) for i in range(len(columns))}
    sample = typed_table(None, header, top, min(len(whole), SAMPLE_ROWS))
    return Source(replace(sample, index=tuple(range(len(whole.columns), len(columns)))), read, n_rows=len(whole))


def dask_partitions(frame: Any) -> list[Any]:
    """Return a Dask frame's partitions as delayed values, which load no column that the frame lacks.

    Dask's full optimizer would also join small files, and the partitions would no longer be the caller's.
    """
    return list(frame.simplify().to_delayed(optimize_graph=False))


def _first_rows(partition: Any, _: SerialExecutor) -> Any:
    """A categorical column would bring all its categories along."""
    top = partition.head(SAMPLE_ROWS).copy()
    for name in top.select_dtypes("category"):
        top[name] = top[name].cat.remove_unused_categories()
    if hasattr(top.index, "remove_unused_categories"):
        top.index = top.index.remove_unused_categories()
    return top


def _first_partitions(frame: Any) -> list[Any]:
    """Return the first rows of as many partitions as fill a sample."""
    recipes = list(map(Recipe.of, dask_partitions(frame)))
    tops: list[Any] = []
    with reading_executor(current()) as executor:
        while len(tops) < len(recipes) and sum(map(len, tops)) < SAMPLE_ROWS:
            tops += executor.map(_first_rows, recipes[len(tops) : 2 * len(tops) + 1]).collect()
    return tops


def _bytes_of(partition: Any, _: SerialExecutor) -> int:
    return int(partition.memory_usage(deep=True).sum())


def _itself(partition: Any, _: SerialExecutor) -> Any:
    return partition


def gathered(frame: Any, what: str) -> Any:
    """Bring a Dask frame into this process if it fits, as one of pandas. Anything else is returned as it is."""
    if not is_dask_frame(frame):
        return frame
    import pandas  # type: ignore[import-untyped]

    with reading_executor(current()) as executor:
        recipes = list(map(Recipe.of, dask_partitions(frame)))
        size = sum(executor.map(_bytes_of, recipes).collect())
        current().require(2 * size, f"taking all {what} into one process")  # the partitions, and their union
        whole = pandas.concat(executor.map(_itself, recipes).collect())
    return whole.astype(dict.fromkeys(frame._meta.select_dtypes("category"), "category"))


def _read_partition(
    number: int, header: list[str] | None, getters: dict[int, Callable[[Any], Any]], partition: Any, _: list[str]
) -> Iterator[Table]:
    import narwhals

    for first in range(0, len(partition), BLOCK_ROWS):
        block, columns = partition.iloc[first : first + BLOCK_ROWS], {}
        for i, get in getters.items():
            try:
                columns[i] = narwhals.from_native(get(block), series_only=True).to_arrow()
            except (pa.ArrowException, OverflowError) as error:
                raise _several_types(header[i] if header else i, f"partition {number}: ") from error
        table = typed_table(None, header, columns, len(block))
        yield replace(table, locate=functools.partial(_in_partition, number, first))


def _in_partition(number: int, first: int, row: int) -> Location:
    return Location(None, row=first + int(row), partition=number)


def _index_level(name: Any, partition: Any) -> Any:
    return (partition.index.get_level_values(name) if partition.index.nlevels > 1 else partition.index).to_series()


def source_of_dask(frame: Any) -> Source:
    """Return a Dask frame as a source that has only `parts`. Its first rows come here, as the sample."""
    import pandas

    _wrapped(frame._meta)  # refuses two columns of one name
    tops = _first_partitions(frame)
    top = pandas.concat([top for top in tops if len(top)] or tops[:1])
    sample = source_of(top).sample
    starts = np.cumsum([0, *map(len, tops)])
    names = list(frame.columns)
    levels = [name for name in top.index.names if name is not None and name not in names] or [None]

    def locate(row: int) -> Location:
        number = int(np.searchsorted(starts, row, side="right")) - 1
        return _in_partition(number, 0, row - starts[number])

    def getter(i: int) -> Callable[[Any], Any]:
        if i < len(names):
            return operator.itemgetter(names[i])
        return functools.partial(_index_level, levels[i - len(names)])

    def parts(used: list[int]) -> list[RowPart]:
        getters = {i: getter(i) for i in used}
        partitions = dask_partitions(frame[[names[i] for i in getters if i < len(names)] or names[:1]])
        return [
            RowPart(functools.partial(_read_partition, number, sample.header, getters), partition)
            for number, partition in enumerate(partitions)
        ]

    def read(_: list[int]) -> Iterator[Table]:
        raise AssertionError("only the workers read a Dask frame")

    return Source(replace(sample, locate=locate), read, parts=parts)


def to_dask_frame(partitions: list[Any], empty: Any) -> Any:
    """Return pandas frames, or Dask futures of them, as one Dask frame with the columns of `empty`."""
    import dask.dataframe

    delayed = [
        dask.delayed(partition, traverse=False) if is_frame(partition) else partition for partition in partitions
    ]
    return dask.dataframe.from_delayed(delayed, meta=empty, verify_meta=False)


def to_frame(columns: Mapping[str, NDArray[Any]], library: FrameLibrary) -> Any:
    """Return equally long columns as a frame of `library`. It shares no memory with them."""
    if library not in LIBRARIES:
        raise ValueError(f"library must be 'pandas', 'polars' or 'pyarrow', not {library!r}")
    if importlib.util.find_spec(library) is None:
        raise ImportError(f"to_frame needs {library}; install it, or pass library='pyarrow'")
    plain = {name: _for_frame(column, library) for name, column in columns.items()}
    if library == "pyarrow":  # as commands ask for; importing narwhals would take longer than many of them
        return pa.table(plain)
    import narwhals

    return narwhals.from_dict(plain, backend=library).to_native()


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
