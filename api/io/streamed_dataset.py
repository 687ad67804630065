"""A table that is read a block at a time, since it comes through a pipe or does not fit in memory."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from coresift.data import cells, features
from coresift.data.dataset import Dataset, MappedColumns
from coresift.data.errors import InputError
from coresift.data.table import Location, Source, Table, is_list, is_text, no_rows, refuse_other_columns, whole_table
from coresift.data.text_columns import EMBEDDING, split_cells, with_embeddings
from coresift.io.datasets import OpenedDataset
from coresift.kernels.types import I64Array

MAPPED_BYTES = 2**21  # of a mapped matrix, in one block


class Stream(Protocol):
    @property
    def held_indices(self) -> I64Array: ...

    def update(self, X: Any) -> Any: ...


def _joined(tables: list[Table]) -> Table:
    """Return the rows of some tables as one, which holds on to none of them."""
    table = whole_table([Source(tables[0], lambda _: iter(tables))])
    columns = {i: column.combine_chunks() for i, column in table.columns.items()}
    return replace(table, columns=columns, locate=functools.partial(Location, table.file, None))


class StreamedDataset:
    """The first rows settle which columns are used. Of the others, it remembers only those that a stream holds."""

    def __init__(self, opened: OpenedDataset) -> None:
        self._opened = opened
        first = opened.sources[0]
        if not first.sample.n_rows:
            raise no_rows(first)
        self.top = opened.dataset_of(first.sample)
        self.n_rows = 0
        self._tables: list[Table] = []
        self._indices = np.empty(0, np.int64)

    @property
    def holds_sets(self) -> bool:
        return self.top.holds_sets

    @property
    def size(self) -> str:
        if self.holds_sets:
            return f"{self.n_rows:,} sets"
        return f"{self.n_rows:,} rows, {self.top.matrix.shape[1]:,} columns"

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys([*self._opened.notes, *self.top.notes]))

    def _tables_of(self, source: Source) -> Iterator[Table]:
        refuse_other_columns(self._opened.sources[0].sample, source.sample)
        if (array := source.array) is None:
            yield from (table for table in source.read(list(source.sample.columns)) if table.n_rows)
            return
        step = max(MAPPED_BYTES // max(array[:1].nbytes, 1), 1)
        for first in range(0, len(array), step):
            some = array[first : first + step]
            locate = functools.partial(_row_after, source, first)
            yield replace(source.sample, columns=MappedColumns(some), n_rows=len(some), locate=locate)

    def tables(self) -> Iterator[Table]:
        return (table for source in self._opened.sources for table in self._tables_of(source))

    def _items(self, table: Table) -> Any:
        """Return each row's items, if they are listed in a column. Text is split as the first rows are."""
        top, used = self._opened.sources[0].sample, self.top.used or [0]
        if self.top.used and features.item_lists(self.top.table, used, self._opened.columns is not None) is None:
            return None
        column = table.columns[used[0]]
        if is_text(column.type):
            before = top.columns[used[0]].cast(column.type)
            lists = split_cells(pa.chunked_array([before, *getattr(column, "chunks", [column])]))
            if lists[: top.n_rows].to_pylist() != split_cells(before).to_pylist():
                raise table.error(0, used[0], "near here, items are separated otherwise than in the first rows")
            column = lists[top.n_rows :]
        return [[item for item in items or () if item is not None] for items in column.to_pylist()]

    def batch_of(self, table: Table) -> Any:
        """Return a block's rows as a stream takes them."""
        used = self.top.used
        if self.top.holds_sets and (items := self._items(table)) is not None:
            return items
        if isinstance(table.columns, MappedColumns) and not self.top.holds_sets:
            return features.mapped_matrix(table, table.columns.array, used)
        embedded = [i for i in used if is_list(self.top.table.columns[i].type) and is_text(table.columns[i].type)]
        for i in embedded:
            table.refuse(~cells.matches(table.columns[i].fill_null(""), EMBEDDING), i, "a list of numbers")
        table = with_embeddings(table) if embedded else table
        matrix = features.indicators(table, used) if self.top.holds_sets else features.matrix_of(table, used)
        if matrix.shape[1] != (width := self.top.matrix.shape[1]):
            raise table.locate(0).error(f"expected {width} numbers, as in the first rows, but found {matrix.shape[1]}")
        return matrix

    def feed(self, stream: Stream, remembers: bool = True) -> None:
        """Pass all rows to a stream. Unless it `remembers`, no rows can be `picked`."""
        for table in self.tables():
            try:
                stream.update(self.batch_of(table))
            except InputError as error:
                raise replace(self.top, table=table).located(error) from error
            if remembers and not self._opened.is_mapped:
                self._tables.append(table)
                self._indices = np.append(self._indices, self.n_rows + np.arange(table.n_rows))
                if len(held := stream.held_indices) < len(self._indices):
                    self._tables, self._indices = [self._take(np.sort(held))], np.sort(held)
            self.n_rows += table.n_rows

    def _take(self, indices: I64Array) -> Table:
        return _joined([_joined(self._tables).take(self._indices.searchsorted(indices))])

    def picked(self, indices: I64Array) -> Dataset:
        """Return some rows that the stream held at its end, without their matrix."""
        if (array := self._opened.sources[0].array) is not None and self._opened.is_mapped:
            table = replace(self.top.table, columns=MappedColumns(array[indices]), n_rows=len(indices))
            return replace(self.top, table=table, matrix=None)
        return self._opened.laid_out(self.top, self._take(indices))

    def picked_rows(self, indices: I64Array, before: dict[str, Any]) -> pa.Table:
        """As `Dataset.rows`, for rows that the stream held at its end."""
        return self.picked(indices).rows(np.arange(len(indices)), before)

    def with_columns(self, added: dict[str, Any]) -> Iterator[pa.Table]:
        """Yield all rows, with new columns after them. A first pass finds the types that hold every block's cells."""
        spellings: dict[int, int] = {}
        for table in () if all(source.sample.typed for source in self._opened.sources) else self.tables():
            spellings = replace(self._opened.laid_out(self.top, table), spellings=spellings).all_spellings()
        first = 0
        for table in self.tables():
            if first + table.n_rows > self.n_rows:
                raise InputError("grew while it was being read", file=table.file)
            own = {name: values[first : first + table.n_rows] for name, values in added.items()}
            yield from replace(self._opened.laid_out(self.top, table), spellings=spellings).with_columns(own)
            first += table.n_rows
        if first != self.n_rows:
            raise InputError("was cut short while it was being read", file=self.top.table.file)


def _row_after(source: Source, first: int, row: int) -> Location:
    return Location(source.sample.file, row=first + row)
