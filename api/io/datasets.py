"""`read_rows`: a file as the matrix or the sets that selection and clustering take."""

import logging
import re
from dataclasses import dataclass, replace
from typing import Any, Unpack

import pyarrow.compute as pc

from coresift.data import features
from coresift.data.dataset import Dataset, MappedColumns, filled_columns
from coresift.data.errors import InputError, Option
from coresift.data.table import Source, Table, no_rows, whole_table
from coresift.data.text_columns import with_embeddings
from coresift.dispatch.settings import flag
from coresift.io.files import find_files, open_sources
from coresift.io.options import FileKeywords, Paths, checked_options
from coresift.io.worker_datasets import dataset_on_workers, first_rows_settle_columns
from coresift.io.worker_files import are_for_workers

MAX_LISTED = 12  # names in a note

_log = logging.getLogger("coresift")


def _sets_as_text(table: Table) -> Table:
    """Return the rows to hand back, for a file that has a set on each line."""
    lists = table.columns[0]
    has_blanks = pc.any(pc.match_substring(pc.list_flatten(lists), " ")).as_py()
    return replace(table, columns={0: pc.binary_join(lists, ", " if has_blanks else " ")}, typed=True)


def _matrix(table: Table, given: list[int] | None, taken: set[int], metric: str | None) -> tuple[Any, list[int]]:
    """Return the dense rows, and their columns: those `given`, or else the features that are not `taken`."""
    array = table.columns.array if isinstance(table.columns, MappedColumns) else None
    if array is not None:
        given = given or [i for i in table.columns if i not in taken]
    if metric == "haversine":
        used = features.coordinates(table, given, taken)
    else:
        used = given or features.default_features(table, taken)
    matrix = features.matrix_of(table, used) if array is None else features.mapped_matrix(table, array, used)
    return matrix, used


def _describe(table: Table, used: list[int], roles: dict[str, int]) -> str:
    def listed(columns: list[int]) -> str:
        names = [str(table.name(i)) for i in columns]
        return ", ".join(
            names if len(names) <= MAX_LISTED else [*names[:3], "...", f"{names[-1]} ({len(names):,} in all)"]
        )

    parts = [f"columns used: {listed(used)}", *(f"{role} {table.name(i)!r}" for role, i in roles.items())]
    if left_out := sorted(set(filled_columns(table)) - {*used, *roles.values()}):
        parts.append(f"left out: {listed(left_out)}")
    return "; ".join(parts)


@dataclass(frozen=True)
class OpenedDataset:
    """The files of a table, and what the caller says of its columns."""

    sources: list[Source]
    columns: str | None
    roles: dict[str, str]
    metric: str | None
    wants_sets: bool
    on_workers: bool

    @property
    def holds_sets(self) -> bool:
        return self.wants_sets or self.sources[0].kind == "lists"

    @property
    def is_mapped(self) -> bool:
        return len(self.sources) == 1 and self.sources[0].array is not None

    @property
    def can_reread(self) -> bool:
        return all(source.can_reread for source in self.sources)

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for source in self.sources for note in source.notes))

    def laid_out(self, like: Dataset, table: Table) -> Dataset:
        """Return other rows of the files, to hand back. They have no matrix."""
        if self.sources[0].kind == "lists":
            table = _sets_as_text(table)
        elif not isinstance(table.columns, MappedColumns) and not (self.wants_sets and self.columns):
            table = with_embeddings(table)
        return replace(like, table=table, matrix=None)

    def dataset_of(self, table: Table) -> Dataset:
        """Choose the columns of some rows of the files, and make their matrix."""
        if self.sources[0].kind == "lists":
            return Dataset(_sets_as_text(table), features.sets_of(table, None, ())[0], [], {}, self.notes)
        found = {role: features.find_column(table, text.strip(), role) for role, text in self.roles.items()}
        given = None if self.columns is None else features.find_columns(table, self.columns)
        empty = self.laid_out(Dataset(table, None, [], found, []), table)
        if self.wants_sets:
            matrix, used = features.sets_of(empty.table, given, found.values())
        else:
            matrix, used = _matrix(empty.table, given, set(found.values()), self.metric)
        return replace(empty, matrix=matrix, used=used, notes=[*self.notes, _describe(empty.table, used, found)])

    def whole(self) -> Dataset:
        first = self.sources[0]
        if self.on_workers and first.sample.n_rows > 0 and first_rows_settle_columns(self.sources):
            top = self.dataset_of(first.sample)
            return dataset_on_workers(self.sources, top.used, top.roles, top.notes)
        return self.dataset_of(self._all_rows())

    def _all_rows(self) -> Table:
        first = self.sources[0]
        if first.array is not None and self.is_mapped:
            return replace(first.sample, columns=MappedColumns(first.array), n_rows=len(first.array))
        table = whole_table(self.sources)
        if not table.n_rows:
            raise no_rows(first)
        return table

    def matrix_like(self, like: Dataset) -> Any:
        """Return rows to compare with those of `like`: from the columns of the same names, if both have names."""
        if self.holds_sets or like.holds_sets:
            raise InputError("sets from two files cannot be compared; join the files first", file=self.sources[0].file)
        table, names = self._all_rows(), [like.table.name(i) for i in like.used]
        if table.header and all(name in table.header for name in names):
            matrix = features.matrix_of(with_embeddings(table), [table.header.index(str(name)) for name in names])
        elif not (table.header or like.table.header) and len(table.columns) == len(like.table.columns):
            matrix = _matrix(self.laid_out(like, table).table, like.used, set(), self.metric)[0]
        else:
            lacks_the_names = not table.header and re.search(r"[^-,\s0-9]", self.columns or "")
            own = replace(self, columns=None if lacks_the_names else self.columns).dataset_of(table)
            if table.header and like.table.header and self.metric != "haversine" and not self.columns:
                listed = ", ".join(str(table.name(i)) for i in own.used)
                problem = f"has the columns {listed}, and {like.table.file} has others; name them in "
                raise InputError(problem, Option("columns"), file=table.file)
            matrix = own.matrix
        width = like.matrix.shape[1]
        matrix = matrix.T if matrix.shape == (width, 1) else matrix  # one row, saved as a flat array
        if matrix.shape[1] != width:
            raise InputError(f"has {matrix.shape[1]:,} columns, but {like.table.file} has {width:,}", file=table.file)
        return matrix


def open_dataset(
    path: Paths,
    columns: str | None,
    roles: dict[str, str | None],
    metric: str | None = None,
    as_sets: bool = False,
    on_workers: bool = False,
    **keywords: Unpack[FileKeywords],
) -> OpenedDataset:
    """Open a table. `as_sets` says that only sets will do.

    `roles` maps options, such as ``id``, to the column given for each. With `on_workers`, the matrix of Parquet files
    is left to the workers, if there are any.
    """
    chosen = {option: text for option, text in {"columns": columns, **roles}.items() if text is not None}
    names = [name.strip() for text in chosen.values() for name in text.split(",")]
    wants_sets = as_sets or keywords.get("format") == "sets"
    on_workers = on_workers and not wants_sets and metric != "precomputed" and are_for_workers(find_files(path))
    sources = open_sources(path, checked_options(keywords, names, prefers_lists=as_sets, on_workers=on_workers), {})
    if sources[0].kind == "lists" and chosen:
        problem = " does not apply to a file of sets; for a table with a column of items, pass "
        advice = Option("format", "table"), ", and name that column in ", Option("columns")
        raise InputError(Option(next(iter(chosen))), problem, *advice, file=sources[0].sample.file)
    if sources[0].kind == "mtx" and columns is None:
        problem = "holds a matrix's entries, which are no rows; in Python, pass what scipy.io.mmread returns"
        raise InputError(problem, file=sources[0].sample.file)
    filled = {role: chosen[role] for role in roles if role in chosen}
    return OpenedDataset(sources, columns, filled, metric, wants_sets, on_workers)


def read_rows(
    path: Paths,
    columns: str | None = None,
    *,
    metric: str | None = None,
    sets: bool = False,
    on_workers: bool = False,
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
    on_workers : bool, default False
        With a client in force, return the rows of Parquet files as a Dask array, which the workers read.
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
    dataset = open_dataset(path, columns, {}, metric, sets, flag(on_workers, "on_workers"), **options).whole()
    for note in dataset.notes:
        _log.info("%s", note)
    return dataset.matrix
