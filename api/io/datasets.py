"""`read_rows`: a file as the matrix or the sets that selection and clustering take, with the file's own rows."""

import itertools
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data import cells, features
from coresift.data.errors import InputError, Option
from coresift.data.table import Source, Table, is_text, no_rows, whole_table
from coresift.data.text_columns import unread_cells, with_embeddings
from coresift.dispatch.settings import current
from coresift.io.files import open_sources
from coresift.io.formats.arrays import arrow_column
from coresift.io.options import FileKeywords, Paths, checked_options
from coresift.io.output import numerals_field
from coresift.kernels.types import F64Array, I64Array

MAX_LISTED = 12  # names in a note
CELLS_AT_ONCE = 2**22  # of a mapped file, which may be larger than memory

_NO_QUANTITY = r"-?0[0-9].*|\+[0-9]+|-?[0-9]{16,}"  # a float would not give these back
_log = logging.getLogger("coresift")


class _ArrayColumns(Mapping[int, pa.Array]):
    """The columns of a mapped matrix, each copied only when it is asked for."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array

    def __getitem__(self, i: int) -> pa.Array:
        return arrow_column(self.array[:, i])

    def __iter__(self) -> Any:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return int(self.array.shape[1])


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
    """Dense rows, or `features.Sets`."""
    used: list[int]
    roles: dict[str, int]
    """The column that each option, such as ``id`` or ``weight``, names."""
    notes: list[str]
    """What was read and what was not, so that a wrong default shows."""

    @property
    def holds_sets(self) -> bool:
        return isinstance(self.matrix, features.Sets)

    def amounts(self, role: str, signed: bool = False) -> F64Array | None:
        """Return the weights or costs of a role, if it has a column."""
        if (i := self.roles.get(role)) is None:
            return None
        values = self.table.numbers(i).astype(np.float64)
        self.table.refuse((values < 0) & (not signed), i, "a number from 0 up", "; it is the ", Option(role))
        return values

    def labels(self, role: str) -> pa.Array | None:
        """Return the ids or groups of a role as text, if it has a column."""
        if (i := self.roles.get(role)) is None:
            return None
        if pa.types.is_nested(self.table.columns[i].type):
            raise InputError(Option(role), " needs a column of labels, not of lists", file=self.table.file)
        self.table.refuse(self.table.lacks_id(i), i, "a label", "; it is the ", Option(role))
        text = pa.chunked_array(self.table.columns[i].cast(pa.large_string())).combine_chunks()
        if role == "id" and (repeats := (first := np.asarray(pc.index_in(text, text))) != np.arange(len(text))).any():
            row = int(repeats.argmax())
            raise self.table.error(row, i, f"{text[row].as_py()!r} is also the id of {self.table.locate(first[row])}")
        return text

    def find(self, names: list[str]) -> I64Array:
        """Return the rows of some ids or, without a column of ids, of row numbers."""
        ids = self.labels("id")
        known = pa.array(np.arange(self.table.n_rows)).cast(pa.large_string()) if ids is None else ids
        rows = pc.index_in(pa.array(names, pa.large_string()), known)
        if rows.null_count:
            unknown = repr(names[cells.as_mask(rows.is_null()).argmax()])
            as_numbers = f" is not a row number from 0 to {len(known) - 1}; for ids, pass ", Option("id")
            raise InputError(unknown, *(as_numbers if ids is None else [" is not among the ids"]), file=self.table.file)
        return np.asarray(rows).astype(np.int64)

    def located(self, error: InputError) -> InputError:
        """Return an error about a row of the matrix as one about its place in the file."""
        if error.file is not None or error.row is None or error.row >= self.table.n_rows:
            return error
        return self.table.locate(error.row).error(*error.args)

    def rows(self, rows: I64Array, before: dict[str, Any], after: dict[str, Any] | None = None) -> pa.Table:
        """Return rows of the file between new columns, which keep their names. The id follows those `before`."""
        columns = sorted(filled_columns(self.table), key=lambda i: bool(before) and i != self.roles.get("id"))
        if isinstance(self.table.columns, _ArrayColumns):
            own = [
                (pa.field(str(i), pa.from_numpy_dtype(self.matrix.dtype.newbyteorder("="))), arrow_column(column))
                for i, column in enumerate(self.table.columns.array[rows].T)
            ]
        else:
            own = [self._cells(i, rows) for i in columns]
        front, back = (
            [(pa.field(name, (array := pa.array(values)).type), array) for name, values in new.items()]
            for new in (before, after or {})
        )
        names = _distinct([field.name for field, _ in front + back + own])
        n_new = len(front) + len(back)
        own = [(field.with_name(name), array) for (field, array), name in zip(own, names[n_new:], strict=True)]
        fields, arrays = zip(*front, *own, *back, strict=True)
        return pa.table(list(arrays), schema=pa.schema(fields))

    def _cells(self, i: int, rows: I64Array) -> tuple[pa.Field, pa.Array]:
        """Return cells as the file has them. Text that spells numbers is marked, so that each writer can type it."""
        table, name = self.table, str(self.table.name(i))
        column, taken = table.columns[i], table.columns[i].take(rows)
        if table.typed or not is_text(column.type):
            return pa.field(name, column.type), taken
        if (integers := cells.plain_integers(column)) is not None:
            return pa.field(name, pa.int64()), pa.array(integers[rows])
        is_label = i in (self.roles.get("id"), self.roles.get("group")) or cells.matches(taken, _NO_QUANTITY).any()
        if is_label or not features.is_numeric(table, i) or len(unread_cells(table, i)):
            return pa.field(name, column.type), taken
        plain = cells.parse_numbers(column, table.decimal)[0].take(rows)
        return numerals_field(name), pc.coalesce(plain, taken).cast(pa.large_string())


def filled_columns(table: Table) -> list[int]:
    """Return the columns that have a name or a value. A separator that ends each line makes one that has neither."""
    return [i for i in table.columns if table.typed or table.name(i) != i or not table.lacks_id(i).all()]


def _listed(table: Table, columns: list[int]) -> str:
    names = [str(table.name(i)) for i in columns]
    return ", ".join(names if len(names) <= MAX_LISTED else [*names[:3], "...", f"{names[-1]} ({len(names):,} in all)"])


def _mapped_matrix(table: Table, array: NDArray[Any], used: list[int]) -> NDArray[Any]:
    """Return columns of a mapped matrix, which is not copied if all of it is used."""
    if used != list(table.columns):
        current().require(
            len(array) * len(used) * array.itemsize, f"{table.file}: holding {len(used):,} of its columns"
        )
        array = array.take(used, axis=1)
    step = max(CELLS_AT_ONCE // len(used), 1)
    for first in range(0, len(array), step):
        if not (finite := np.isfinite(array[first : first + step])).all():
            row, i = np.argwhere(~finite)[0] + (first, 0)
            raise table.error(row, used[i], f"expected a finite number, but found {array[row, i]}")
    return array


def _table_of(sources: list[Source]) -> Table:
    first = sources[0]
    if len(sources) == 1 and first.array is not None:
        return replace(first.sample, columns=_ArrayColumns(first.array), n_rows=len(first.array))
    if not (table := whole_table(sources)).n_rows:
        raise no_rows(first)
    return with_embeddings(table)


def read_dataset(
    path: Paths,
    columns: str | None,
    roles: dict[str, str | None],
    metric: str | None = None,
    as_sets: bool = False,
    **keywords: Unpack[FileKeywords],
) -> Dataset:
    """`roles` maps options, such as ``id``, to the column given for each. `as_sets` says that only sets will do."""
    given_roles = {role: name for role, name in roles.items() if name is not None}
    names = [name.strip() for listed in [columns or "", *given_roles.values()] for name in listed.split(",") if name]
    sources = open_sources(path, checked_options(keywords, names, prefers_lists=as_sets), {})
    table, notes = _table_of(sources), list(dict.fromkeys(note for source in sources for note in source.notes))
    if sources[0].kind == "lists":
        if names:
            problem = " does not apply to a file of sets; for a table with a column of items, pass "
            advice = Option("format", "table"), ", and name that column in ", Option("columns")
            raise InputError(
                Option("columns" if columns else next(iter(given_roles))), problem, *advice, file=table.file
            )
        lines = {
            0: pc.binary_join(
                table.columns[0],
                ", " if pc.any(pc.match_substring(pc.list_flatten(table.columns[0]), " ")).as_py() else " ",
            )
        }
        return Dataset(replace(table, columns=lines, typed=True), features.sets_of(table, None, ())[0], [], {}, notes)

    found = {role: features.find_column(table, name.strip(), role) for role, name in given_roles.items()}
    given, taken = None if columns is None else features.find_columns(table, columns), set(found.values())
    matrix: Any
    if as_sets or keywords.get("format") == "sets":
        matrix, used = features.sets_of(table, given, taken)
    elif isinstance(table.columns, _ArrayColumns):
        used = given or [i for i in table.columns if i not in taken]
        matrix = _mapped_matrix(
            table, table.columns.array, features.coordinates(table, used, taken) if metric == "haversine" else used
        )
    else:
        used = (
            features.coordinates(table, given, taken)
            if metric == "haversine"
            else given or features.default_features(table, taken)
        )
        matrix = features.matrix_of(table, used)
    if metric == "precomputed" and matrix.shape[1] != table.n_rows:
        raise InputError(
            f"precomputed needs a square matrix, not {table.n_rows:,} by {matrix.shape[1]:,}", file=table.file
        )
    described = [f"{role} {table.name(i)!r}" for role, i in found.items()]
    left_out = [i for i in filled_columns(table) if i not in {*used, *taken}]
    parts = [
        f"columns used: {_listed(table, used)}",
        *described,
        *([f"left out: {_listed(table, left_out)}"] if left_out else []),
    ]
    return Dataset(table, matrix, used, found, [*notes, "; ".join(parts)])


def read_rows(
    path: Paths,
    columns: str | None = None,
    *,
    metric: str | None = None,
    sets: bool = False,
    **options: Unpack[FileKeywords],
) -> Any:
    """Read the matrix that ``coresift select``, ``diversify`` and ``cluster`` work on.

    The ``coresift`` logger says which columns were used and which were left out. `read_table` gives the same rows with
    all their columns.

    Parameters
    ----------
    path : path, or list of paths
        As for `read_table`.
    columns : str, optional
        Names, numbers from 0 or ranges, as in ``"x,y"`` or ``"2-9"``. By default, a column of embeddings, or else all
        columns of numbers but ids, row numbers, zero-padded codes and labels.
    metric : str, optional
        With ``"haversine"``, the columns are those named latitude and longitude.
    sets : bool, default False
        True reads sets: one on each line, from a column of lists or of separated items, or from columns of 0 and 1.
    **options
        Those of `read_table`.

    Returns
    -------
    numpy.ndarray or scipy.sparse.csr_array
        Sets, also those of a file whose lines are plainly sets, have a column for each item. A ``.npy`` file is mapped.

    Examples
    --------
    >>> import coresift as cs, pathlib
    >>> _ = pathlib.Path("towns.csv").write_text("id,name,x,y\\n7,Ash,0,1.5\\n9,Elm,2,3\\n")
    >>> cs.read_rows("towns.csv")
    array([[0. , 1.5],
           [2. , 3. ]])
    """
    if not isinstance(columns, str | None):
        columns = ",".join(map(str, columns))
    dataset = read_dataset(path, columns, {}, metric, sets, **options)
    for note in dataset.notes:
        _log.info("%s", note)
    return dataset.matrix
