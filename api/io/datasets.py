"""`read_rows`: a file as the matrix or the sets that selection and clustering take."""

import logging
from dataclasses import replace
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


def _table_of(sources: list[Source]) -> Table:
    first = sources[0]
    if len(sources) == 1 and first.array is not None:
        return replace(first.sample, columns=MappedColumns(first.array), n_rows=len(first.array))
    table = whole_table(sources)
    if not table.n_rows:
        raise no_rows(first)
    return table


def _dataset_of_lists(table: Table, notes: list[str]) -> Dataset:
    """Return the sets of a file that has one on each line. The rows to hand back have each set as text."""
    lists = table.columns[0]
    has_blanks = pc.any(pc.match_substring(pc.list_flatten(lists), " ")).as_py()
    lines = replace(table, columns={0: pc.binary_join(lists, ", " if has_blanks else " ")}, typed=True)
    return Dataset(lines, features.sets_of(table, None, ())[0], [], {}, notes)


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
    if metric == "precomputed" and matrix.shape[1] != table.n_rows:
        problem = f"precomputed needs a square matrix, not {table.n_rows:,} by {matrix.shape[1]:,}"
        raise InputError(problem, file=table.file)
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


def read_dataset(
    path: Paths,
    columns: str | None,
    roles: dict[str, str | None],
    metric: str | None = None,
    as_sets: bool = False,
    on_workers: bool = False,
    **keywords: Unpack[FileKeywords],
) -> Dataset:
    """Read a whole table, and make its matrix. `as_sets` says that only sets will do.

    `roles` maps options, such as ``id``, to the column given for each. With `on_workers`, the matrix of Parquet files
    is left to the workers, if there are any.
    """
    chosen = {option: text for option, text in {"columns": columns, **roles}.items() if text is not None}
    names = [name.strip() for text in chosen.values() for name in text.split(",")]
    wants_sets = as_sets or keywords.get("format") == "sets"
    on_workers = on_workers and not wants_sets and metric != "precomputed" and are_for_workers(find_files(path))
    sources = open_sources(path, checked_options(keywords, names, prefers_lists=as_sets, on_workers=on_workers), {})
    on_workers = on_workers and sources[0].sample.n_rows > 0 and first_rows_settle_columns(sources)
    table = sources[0].sample if on_workers else _table_of(sources)
    notes = list(dict.fromkeys(note for source in sources for note in source.notes))
    if sources[0].kind == "lists":
        if chosen:
            problem = " does not apply to a file of sets; for a table with a column of items, pass "
            advice = Option("format", "table"), ", and name that column in ", Option("columns")
            raise InputError(Option(next(iter(chosen))), problem, *advice, file=table.file)
        return _dataset_of_lists(table, notes)

    found = {role: features.find_column(table, chosen[role].strip(), role) for role in roles if role in chosen}
    given = None if columns is None else features.find_columns(table, columns)
    if wants_sets:
        table = table if given or isinstance(table.columns, MappedColumns) else with_embeddings(table)
        matrix, used = features.sets_of(table, given, found.values())
    else:
        table = table if isinstance(table.columns, MappedColumns) else with_embeddings(table)
        matrix, used = _matrix(table, given, set(found.values()), metric)
    notes.append(_describe(table, used, found))
    return dataset_on_workers(sources, used, found, notes) if on_workers else Dataset(table, matrix, used, found, notes)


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
    dataset = read_dataset(path, columns, {}, metric, sets, flag(on_workers, "on_workers"), **options)
    for note in dataset.notes:
        _log.info("%s", note)
    return dataset.matrix
