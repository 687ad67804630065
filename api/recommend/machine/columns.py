"""Turns the columns of a frame into features. Each column is one field."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data.archive import expect, pack_ids, unpack_ids
from coresift.data.ids import object_array
from coresift.data.table import decoded, is_list, is_number
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F64Array, I64Array
from coresift.recommend.model_file import Archive
from coresift.recommend.rating_rows import stack_rows

MAX_NUMBER = 1e150  # so that its square is finite


def one_each(features: NDArray[Any], values: NDArray[Any] | float = 1.0) -> CSR:
    """Return rows with one feature each."""
    count = len(features)
    return CSR(np.arange(count + 1), features.astype(np.uint32), np.full(count, values, np.float32))


def unit_length(rows: CSR) -> CSR:
    """Give each of a row's n entries the value 1 / √n."""
    counts = rows.counts
    return rows._replace(values=np.repeat(np.maximum(counts, 1).astype(np.float32) ** -0.5, counts))


def _is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_duration(kind))


def seconds(times: NDArray[Any]) -> F64Array:
    """Return durations in seconds, and dates in seconds since 1970."""
    durations = times - np.datetime64(0, "s") if times.dtype.kind == "M" else times
    return np.asarray(durations / np.timedelta64(1, "s"))


def _wrong_type(cells: pa.Array, name: str, expected: str) -> TypeError:
    return TypeError(f"column {name!r} holds values of type {cells.type}, not {expected}")


def _numbers(cells: pa.Array, name: str) -> F64Array:
    """Return cells as numbers, with NaN for an empty one."""
    if _is_time(cells.type):
        return seconds(np.asarray(cells))
    if not (is_number(cells.type) or pa.types.is_null(cells.type)):
        raise _wrong_type(cells, name, "numbers or dates")
    numbers = np.asarray(cells.cast(pa.float64(), safe=False))
    if (is_huge := np.abs(numbers) > MAX_NUMBER).any():
        row = int(is_huge.argmax())
        raise ValueError(f"column {name!r} has {numbers[row]} in row {row}; a number must be below {MAX_NUMBER:g}")
    return numbers


def _labels(cells: pa.Array, name: str) -> tuple[pa.Array, I64Array]:
    """Return the categories in all cells as text, and how many each cell has. A list may have several."""
    counts = np.ones(len(cells), np.int64)
    labels = cells
    if is_list(cells.type):
        labels, counts = decoded(pc.list_flatten(cells)), np.asarray(pc.list_value_length(cells).fill_null(0), np.int64)
    if is_list(cells.type) and pa.types.is_floating(labels.type):
        raise TypeError(f"column {name!r} holds vectors; give each of their numbers a column of its own")
    if pa.types.is_nested(labels.type) or pa.types.is_binary(labels.type):
        raise _wrong_type(cells, name, "numbers, dates, categories or lists of categories")
    return labels.cast(pa.large_string()), counts


class Column(abc.ABC):
    """How one column's cells become features. `levels` is what a fit found out about them."""

    kind: ClassVar[str]

    def __init__(self, name: str, levels: NDArray[Any]) -> None:
        self.name, self.levels = name, levels

    @property
    def size(self) -> int:
        """The number of features."""
        return len(self.levels) + 1

    @abc.abstractmethod
    def encode(self, cells: pa.Array) -> CSR:
        """Return a row of features for each cell, also for an empty one."""

    def extended(self, cells: pa.Array) -> Self:
        """Return a column that can tell these cells apart too. Its features begin with this one's."""
        return self


class Categories(Column):
    """A feature for each of the `levels`, after one for empty or unknown cells. A list's have unit length."""

    kind = "categories"

    def extended(self, cells: pa.Array) -> Self:
        found = set(_labels(cells, self.name)[0].drop_null().unique().to_pylist())
        return type(self)(self.name, object_array([*self.levels, *sorted(found.difference(self.levels))]))

    def encode(self, cells: pa.Array) -> CSR:
        labels, counts = _labels(cells, self.name)
        features = np.asarray(pc.index_in(labels, pa.array(self.levels, pa.large_string())).fill_null(-1)) + 1
        if not is_list(cells.type):
            return one_each(features)
        features = np.insert(features, np.cumsum(counts)[counts == 0], 0)
        rows = one_each(features)._replace(offsets=np.append(0, np.cumsum(np.maximum(counts, 1))))
        return unit_length(sorts.distinct(rows, self.size, adding=False))


class Numbers(Column):
    """One standardised feature. The `levels` are the mean, the deviation, and the range that numbers are kept in."""

    kind = "numbers"

    @classmethod
    def of(cls, name: str, cells: pa.Array) -> Self:
        numbers = _numbers(cells, name)
        numbers = np.zeros(1) if np.isnan(numbers).all() else numbers[~np.isnan(numbers)]
        lowest, highest = numbers.min(), numbers.max()
        return cls(name, np.array([np.clip(numbers.mean(), lowest, highest), numbers.std() or 1, lowest, highest]))

    @property
    def size(self) -> int:
        return 1

    def encode(self, cells: pa.Array) -> CSR:
        mean, deviation, lowest, highest = self.levels
        standardized = (np.clip(_numbers(cells, self.name), lowest, highest) - mean) / deviation
        return one_each(np.zeros(len(cells), np.uint32), np.nan_to_num(standardized))


class Periods(Column):
    """A feature for each period of time, after one for no time. The `levels` are the periods' beginnings."""

    kind = "periods"

    @classmethod
    def of(cls, name: str, cells: pa.Array, count: int) -> Self:
        """Cut the times into at most `count` periods that have about equally many."""
        times = np.sort(_numbers(cells, name))
        count = min(count, len(times))
        return cls(name, np.unique(times[np.arange(count) * len(times) // count]))

    def encode(self, cells: pa.Array) -> CSR:
        times = _numbers(cells, self.name)
        return one_each(np.maximum(np.searchsorted(self.levels, times, "right"), 1) * ~np.isnan(times))


KINDS = {column.kind: column for column in (Categories, Numbers, Periods)}


def column_for(name: str, cells: pa.Array, is_categorical: bool) -> Column:
    """Numbers, dates and durations are amounts, unless the frame says that they are categories."""
    if (is_number(cells.type) or _is_time(cells.type)) and not is_categorical:
        return Numbers.of(name, cells)
    return Categories(name, object_array([])).extended(cells)


class Features(NamedTuple):
    """The features of some users, items or events: a matrix for each column, all with the same rows."""

    columns: tuple[Column, ...] = ()
    matrices: tuple[CSR, ...] = ()

    @classmethod
    def of(cls, columns: list[Column], cells: list[pa.Array]) -> "Features":
        return cls(tuple(columns), tuple(column.encode(own) for column, own in zip(columns, cells, strict=True)))

    @property
    def n_entries(self) -> int:
        return sum(len(matrix.columns) for matrix in self.matrices)

    def take(self, rows: I64Array) -> "Features":
        """Return some rows. The row −1, and any beyond the end, has empty cells."""
        taken = []
        for column, matrix in zip(self.columns, self.matrices, strict=True):
            with_empty = stack_rows([matrix, column.encode(pa.nulls(1))])
            taken.append(sorts.take_rows(with_empty, np.where(rows < 0, matrix.n, np.minimum(rows, matrix.n))))
        return self._replace(matrices=tuple(taken))

    def followed_by(self, cells: list[pa.Array]) -> "Features":
        """Return these rows, and then those of more cells for each column."""
        more = self.of([column.extended(own) for column, own in zip(self.columns, cells, strict=True)], cells)
        pairs = zip(self.matrices, more.matrices, strict=True)
        return more._replace(matrices=tuple(stack_rows(list(pair)) for pair in pairs))

    def packed(self, prefix: str) -> tuple[list[list[str]], dict[str, NDArray[Any]]]:
        """Return a field of a file's header, and arrays whose names begin with `prefix`."""
        arrays = {}
        for number, (column, matrix) in enumerate(zip(self.columns, self.matrices, strict=True)):
            levels = pack_ids(column.levels) if isinstance(column, Categories) else column.levels
            for part, array in {"levels": levels, **matrix._asdict()}.items():
                arrays[f"{prefix}_{number}_{part}"] = array
        return [[column.name, column.kind] for column in self.columns], arrays

    @classmethod
    def unpacked(cls, header: Mapping[str, Any], archive: Archive, prefix: str) -> "Features":
        """Undo `packed`, and check all that a kernel will trust."""
        columns: list[Column] = []
        matrices: list[CSR] = []
        for number, (name, kind) in enumerate(header[prefix]):
            levels = archive[f"{prefix}_{number}_levels"]
            column = KINDS[kind](str(name), unpack_ids(levels) if kind == Categories.kind else levels)
            matrix = CSR(*(archive[f"{prefix}_{number}_{part}"] for part in CSR._fields))
            expect([array.dtype for array in matrix] == [np.int64, np.uint32, np.float32])
            expect(matrix.offsets[0] == 0 and matrix.counts.min(initial=1) > 0)
            expect(matrix.columns.shape == matrix.values.shape == (matrix.offsets[-1],))
            expect(matrix.columns.max(initial=0) < column.size and sorts.ascends(matrix.offsets, matrix.columns))
            expect(np.isfinite(matrix.values).all() and matrix.n == (matrices or [matrix])[0].n)
            columns.append(column)
            matrices.append(matrix)
        return cls(tuple(columns), tuple(matrices))
