"""A table as selection and clustering see it: a matrix of features, columns in other roles, and rows to hand back."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data import arrays, cells, features
from coresift.data.errors import InputError, Option
from coresift.data.table import Table, arrow_column, is_text
from coresift.data.text_columns import numerals_field, unread_cells
from coresift.kernels.types import F64Array, I64Array

_NO_QUANTITY = r"-?0[0-9].*|\+[0-9]+|-?[0-9]{16,}"  # a float would not give these back
INTEGERS, NUMERALS, TEXT = range(3)
"""How a column of delimited text is handed back. Each of these spellings can hold the cells of those before it."""


class MappedColumns(Mapping[int, pa.Array]):
    """The columns of a mapped matrix, each copied only when it is asked for."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array

    def __getitem__(self, i: int) -> pa.Array:
        return arrow_column(self.array[:, i])

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return int(self.array.shape[1])


def filled_columns(table: Table) -> list[int]:
    """Return the columns that have a name or a value. A separator that ends each line makes one that has neither."""
    return [i for i in table.columns if table.typed or table.name(i) != i or not table.lacks_id(i).all()]


def _distinct(names: list[str]) -> list[str]:
    """Give each repeat of a name a suffix."""
    given, distinct = set(names), dict[str, None]()
    for name in names:
        spare = (new for i in itertools.count(1) if (new := f"{name}_{i}") not in given and new not in distinct)
        distinct[next(spare) if name in distinct else name] = None
    return list(distinct)


@dataclass(frozen=True)
class Dataset:
    """A whole table, and the matrix that was made of some of its columns."""

    table: Table
    matrix: Any
    """Dense rows, or `features.Sets`."""
    used: list[int]
    """The columns of the matrix."""
    roles: dict[str, int]
    """The column that each option, such as ``id`` or ``weight``, names."""
    notes: list[str]
    """What was read and what was not, so that a wrong default shows."""
    spellings: Mapping[int, int] = field(default_factory=dict, kw_only=True)
    """If the table is one block of a file, what the others' columns need."""

    @property
    def holds_sets(self) -> bool:
        return arrays.is_sparse(self.matrix)

    @property
    def size(self) -> str:
        rows, columns = self.matrix.shape
        return f"{rows:,} sets of {columns:,} items" if self.holds_sets else f"{rows:,} rows, {columns:,} columns"

    def amounts(self, role: str, signed: bool = False) -> F64Array | None:
        """Return the weights or costs of a role, if it has a column."""
        if role not in self.roles:
            return None
        values = self.table.numbers(self.roles[role]).astype(np.float64)
        if not signed:
            self.table.refuse(values < 0, self.roles[role], "a number from 0 up", "; it is the ", Option(role))
        return values

    def labels(self, role: str, are_distinct: bool = True) -> pa.Array | None:
        """Return the ids or groups of a role as text, if it has a column. By default, ids must be distinct."""
        if role not in self.roles:
            return None
        table, i = self.table, self.roles[role]
        if pa.types.is_nested(table.columns[i].type):
            raise InputError(Option(role), " needs a column of labels, not of lists", file=table.file)
        table.refuse(table.lacks_id(i), i, "a label", "; it is the ", Option(role))
        text = pa.chunked_array(table.columns[i].cast(pa.large_string())).combine_chunks()
        if role == "id" and are_distinct:
            first_rows = np.asarray(pc.index_in(text, text))
            for row in np.flatnonzero(first_rows != np.arange(len(text)))[:1]:
                raise table.error(row, i, f"{text[row].as_py()!r} is also the id of {table.locate(first_rows[row])}")
        return text

    def find(self, names: list[str]) -> I64Array:
        """Return the rows of some ids or, without a column of ids, of row numbers."""
        ids = self.labels("id")
        known = pa.array(np.arange(self.table.n_rows)).cast(pa.large_string()) if ids is None else ids
        rows = pc.index_in(pa.array(names, pa.large_string()), known)
        if not rows.null_count:
            return np.asarray(rows).astype(np.int64)
        unknown = names[cells.as_mask(rows.is_null()).argmax()]
        if ids is not None:
            raise InputError(f"{unknown!r} is not among the ids", file=self.table.file)
        problem = f"{unknown!r} is not a row number from 0 to {len(known) - 1}; for ids, pass "
        raise InputError(problem, Option("id"), file=self.table.file)

    def located(self, error: InputError) -> InputError:
        """Return an error about a row of the matrix as one about its place in the file."""
        if error.file is not None or error.row is None or error.row >= self.table.n_rows:
            return error
        return self.table.locate(error.row).error(*error.args)

    def rows(self, rows: I64Array, before: dict[str, Any], after: dict[str, Any] | None = None) -> pa.Table:
        """Return rows of the file between new columns, which keep their names. The id follows those `before`."""
        if isinstance(self.table.columns, MappedColumns):
            arrays = list(map(arrow_column, self.table.columns.array[rows].T))
            fields = [pa.field(str(i), array.type) for i, array in enumerate(arrays)]
        else:
            columns = sorted({*filled_columns(self.table), *self.spellings})
            if before:
                columns.sort(key=lambda i: i != self.roles.get("id"))
            fields, arrays = map(list, zip(*(self._cells(i, rows) for i in columns), strict=True))
        front, back = pa.table(before), pa.table(after or {})
        names = _distinct([*front.column_names, *back.column_names, *(own.name for own in fields)])
        fields = [own.with_name(name) for own, name in zip(fields, names[-len(fields) :], strict=True)]
        schema = pa.schema([*front.schema, *fields, *back.schema])
        return pa.table([*front.columns, *arrays, *back.columns], schema=schema)

    def with_columns(self, added: dict[str, Any]) -> Iterator[pa.Table]:
        """Yield all rows, with new columns after them."""
        yield self.rows(np.arange(self.table.n_rows), {}, added)

    def _spelling(self, i: int, taken: pa.Array) -> int:
        table, least = self.table, self.spellings.get(i, INTEGERS)
        if table.typed or not is_text(table.columns[i].type) or least == TEXT:
            return TEXT
        if least == INTEGERS and cells.plain_integers(table.columns[i]) is not None:
            return INTEGERS
        if i in (self.roles.get("id"), self.roles.get("group")) or cells.matches(taken, _NO_QUANTITY).any():
            return TEXT
        is_numeric = least == NUMERALS or features.is_numeric(table, i)
        return NUMERALS if is_numeric and not len(unread_cells(table, i)) else TEXT

    def all_spellings(self) -> dict[int, int]:
        """Return `spellings` with this block's rows taken in."""
        return {**self.spellings, **{i: self._spelling(i, self.table.columns[i]) for i in filled_columns(self.table)}}

    def _cells(self, i: int, rows: I64Array) -> tuple[pa.Field, pa.Array]:
        """Return cells as the file has them. Text that spells numbers is marked, so that each writer can type it."""
        column, name = self.table.columns[i], str(self.table.name(i))
        taken = column.take(rows)
        spelling = self._spelling(i, taken)
        if spelling == TEXT:
            return pa.field(name, column.type), taken
        if spelling == INTEGERS and (integers := cells.plain_integers(column)) is not None:
            return pa.field(name, pa.int64()), pa.array(integers[rows])
        plain = cells.parse_numbers(column, self.table.decimal)[0].take(rows)
        return numerals_field(name), pc.coalesce(plain, taken).cast(pa.large_string())
