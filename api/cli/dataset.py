"""A file as the table options describe it: the matrix to work on, and the rows to hand back."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.io import sets
from coresift.io.tables import binary_format, read_binary
from coresift.io.tables.features import coordinates, default_features, find_column, find_columns
from coresift.io.tables.layout import Layout, find_rows
from coresift.io.tables.table import Table, is_list, is_text
from coresift.io.tables.text import TextTable
from coresift.io.text import true_where

LABELS = ("--id", "--group")
MOST_LISTED = 12  # names in a message


def _listed(table: Table, places: list[int]) -> str:
    names = [table.names[i] for i in places]
    return ", ".join(
        names if len(names) <= MOST_LISTED else [*names[:3], "...", f"{names[-1]} ({len(names):,} in all)"]
    )


def _distinct(names: list[str]) -> list[str]:
    """Give each repeat of a name a suffix."""
    given, distinct = set(names), dict[str, None]()
    for name in names:
        spare = (new for i in itertools.count(1) if (new := f"{name}_{i}") not in given and new not in distinct)
        distinct[next(spare) if name in distinct else name] = None
    return list(distinct)


@dataclass(frozen=True)
class Dataset:
    table: Table
    matrix: Any
    """Dense points, or `sets.Sets`."""
    used: list[int]
    roles: dict[str, int]
    """The column that each option, such as ``--id``, names."""

    @property
    def holds_sets(self) -> bool:
        return isinstance(self.matrix, sets.Sets)

    def amounts(self, option: str, signed: bool = False) -> NDArray[np.float64] | None:
        """Return the weights or costs that `option` names."""
        if (i := self.roles.get(option)) is None:
            return None
        if (values := self.table.numbers(i)).ndim != 1:
            raise ValueError(f"{self.table.path}: {option} needs one number in each row, not a list")
        self.table.refuse((values < 0) & (not signed), i, f"{option} cannot be negative")
        return values.astype(np.float64)

    def groups(self) -> pa.Array | None:
        return self.table.labels(self.roles["--group"]) if "--group" in self.roles else None

    def ids(self) -> pa.Array | None:
        if (i := self.roles.get("--id")) is None:
            return None
        ids = self.table.labels(i)
        first = np.asarray(pc.index_in(ids, ids))
        if (repeats := first != np.arange(len(ids))).any():
            row = int(repeats.argmax())
            raise self.table.error(row, i, f"{ids[row].as_py()!r} is also the id of {self.table.place(first[row])}")
        return ids

    def find(self, listed: str | None) -> NDArray[np.int64] | None:
        """Return the rows of a list of ids or, without ``--id``, of row numbers. The ids are checked even if unused."""
        ids = self.ids()
        if listed is None:
            return None
        wanted = [name.strip() for row in csv.reader(listed.splitlines(), skipinitialspace=True) for name in row]
        known = pa.array(np.arange(len(self.table))).cast(pa.large_string()) if ids is None else ids
        rows = pc.index_in(pa.array(wanted, pa.large_string()), known)
        if rows.null_count:
            kind = f"a row number from 0 to {len(known) - 1}; for ids, give --id" if ids is None else "among the ids"
            raise ValueError(f"{self.table.path}: {wanted[true_where(rows.is_null()).argmax()]!r} is not {kind}")
        return np.asarray(rows).astype(np.int64)

    def rows(self, rows: NDArray[np.int64], leading: dict[str, Any]) -> pa.Table:
        """Return the file's rows after the `leading` columns, which keep their names. The id comes next."""
        table, first = self.table, self.roles.get("--id")
        places = sorted((i for i in range(len(table.names)) if not table.is_blank(i)), key=lambda i: i != first)
        own = table.take(rows, places, [self.roles[option] for option in LABELS if option in self.roles])
        front = pa.table(leading)
        names = _distinct(front.column_names + own.column_names)
        fields = [field.with_name(name) for field, name in zip([*front.schema, *own.schema], names, strict=True)]
        return pa.table(front.columns + own.columns, schema=pa.schema(fields))

    def size(self) -> str:
        rows, columns = self.matrix.shape
        return f"{rows:,} sets of {columns:,} items" if self.holds_sets else f"{rows:,} rows, {columns:,} columns"

    def notes(self) -> list[str]:
        """Say what was read and what was not, so that a wrong default shows."""
        table, spoken_for = self.table, {*self.used, *self.roles.values()}
        if isinstance(table, sets.SetFile):
            return table.notes
        left = [i for i in range(len(table.names)) if i not in spoken_for and not table.is_blank(i)]
        left_out = f"; left out: {_listed(table, left)}" if left else ""
        return [*table.notes, f"columns used: {_listed(table, self.used)}{left_out}"]

    @contextlib.contextmanager
    def naming_lines(self) -> Iterator[None]:
        """Make an error that names a row name its place in the file."""
        try:
            yield
        except ValueError as error:
            found = re.search(r"\brow ([0-9]+)\b", str(error))
            if not found or int(found[1]) >= len(self.table) or str(error).startswith(f"{self.table.path},"):
                raise
            raise ValueError(f"{self.table.path}, {self.table.place(int(found[1]))}: {error}") from error


def _table(file: Path, format: str | None, layout: Layout, named: dict[str, str], as_sets: bool) -> Table:
    if kind := binary_format(file, format):
        return read_binary(file, kind, layout)
    if format == "sets" and named:
        advice = "for a table with a column of items, give --format table and name that column in --columns"
        raise ValueError(f"{file}: {next(iter(named))} does not apply to a file of sets; {advice}")
    rows = find_rows(file, layout)
    if not format and not named:
        if as_sets:
            sets.refuse_table(rows)
        if as_sets or sets.are_ragged(rows):
            format = "sets"
    if format == "sets":
        return sets.SetFile(rows, layout)
    names = [name.strip() for names in named.values() for name in names.split(",")]
    return TextTable(rows, layout, [name for name in names if not name.isdecimal()])


def _sets(table: Table, given: list[int] | None, taken: list[int]) -> tuple[Any, list[int]]:
    lists = [i for i in range(len(table.names)) if table.header and is_list(table.column(i).type)]
    places = given or lists or default_features(table, taken)
    if len(places) == 1 and (is_list(kind := table.column(places[0]).type) or is_text(kind)) and (given or lists):
        return sets.column_sets(table, places[0]), places
    return sets.indicator_sets(table, places), places


def read_dataset(
    file: Path,
    format: str | None,
    layout: Layout,
    columns: str | None,
    roles: dict[str, str | None],
    metric: str | None = None,
    as_sets: bool = False,
) -> Dataset:
    """`roles` maps options, such as ``--id``, to the column given for each. `as_sets` says that only sets will do."""
    named = {option: name for option, name in {"--columns": columns, **roles}.items() if name is not None}
    table = _table(file, format, layout, named, as_sets)
    if isinstance(table, sets.SetFile):
        return Dataset(table, table.sets, [], {})
    found = {option: find_column(table, named[option], option) for option in roles if option in named}
    given, taken = None if columns is None else find_columns(table, columns), list(found.values())
    if as_sets or format == "sets":
        return Dataset(table, *_sets(table, given, taken), found)
    used = coordinates(table, given, taken) if metric == "haversine" else given or default_features(table, taken)
    matrix = table.matrix(used)
    if metric == "precomputed" and matrix.shape[1] != len(table):
        raise ValueError(f"{file}: precomputed needs a square matrix, not {len(table):,} by {matrix.shape[1]:,}")
    return Dataset(table, matrix, used, found)
