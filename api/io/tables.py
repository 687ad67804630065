"""`read_table`."""

import logging
from typing import Any, Unpack

import pyarrow as pa

from coresift.data import roles
from coresift.data.pipeline import by_column
from coresift.data.roles import Column
from coresift.data.table import is_text, whole_table
from coresift.data.text_columns import typed_column, with_embeddings
from coresift.io.files import open_sources
from coresift.io.options import FileKeywords, Paths, checked_options

_log = logging.getLogger("coresift")


def read_table(path: Paths, columns: list[Column] | None = None, **options: Unpack[FileKeywords]) -> Any:
    """Read a table from delimited text, Parquet, JSON Lines, Excel, or NumPy's and other files of vectors.

    The separator, titles, the header and the decimal mark are found from the file. A column of text becomes integers,
    floats, truth values, dates or lists of numbers if all its cells are such; otherwise it stays text, and so do codes
    such as ``007``. A file with a list of any length on each line gives one column, ``items``.

    Parameters
    ----------
    path : path, or list of paths
        A file, a folder or a pattern such as ``"logs/*.csv"``. Text may be compressed, as ``.gz``, ``.bz2``, ``.xz``,
        ``.zst`` or ``.zip``. The files of a folder or a pattern are read in natural order (``part-2``, ``part-10``),
        and a list in its own. A folder's files must share a numbered name or a header.
    columns : list of str or int, optional
        By name, in any letter case, or by number from 0. By default, all. A column without a name gets its number.
    format : str, optional
        By default, as the file's first lines or its suffix show. The manual's page on files lists all.
    separator : str, optional
        ``" "`` is any run of blanks. By default, tab, comma, semicolon, bar, ``::`` or blanks, as found.
    header : bool, optional
        Whether there is a row of column names. Needed only where an error says so; likewise the next three.
    comments : bool, optional
        Whether lines that start with ``#`` or ``%`` are comments.
    decimal : {".", ","}, optional
    time_format : str, optional
        As for ``strptime``, such as ``"%d/%m/%Y"``.
    encoding : str, default "utf-8-sig"
        The default also reads UTF-16 that starts with a byte-order mark.
    member : str, optional
        The sheet of a workbook, the array of an ``.npz`` or the file of a ``.zip``, if there are several.
    text_ids : bool, default False
        True keeps every id as text, even a stray ``NA`` among integers, which is otherwise an error. Here it keeps
        every column of delimited text as text.
    skip_missing : bool, default False
        For edges, ratings and events: True skips the rows without an id, which are otherwise an error.

    Returns
    -------
    pyarrow.Table

    Examples
    --------
    >>> import coresift as cs, pathlib
    >>> _ = pathlib.Path("shops.csv").write_text("Shops in May\\n\\nzip;sales\\n01067;2,5\\n20095;4\\n")
    >>> cs.read_table("shops.csv").to_pydict()
    {'zip': ['01067', '20095'], 'sales': [2.5, 4.0]}
    """
    if isinstance(columns, str | int):
        columns = [columns]
    chosen = [roles.checked_choice(column, "columns") for column in columns or ()]
    checked = checked_options(options, chosen)
    sources = open_sources(path, checked, {})
    used = None if columns is None else [roles.find_column(sources[0].sample, c, "columns") for c in checked.columns]
    table = whole_table(sources, used and list(dict.fromkeys(used)))
    needs_types = not checked.text_ids and (not table.typed or sources[0].kind != "table")
    if needs_types:
        table = with_embeddings(table)
    wanted = list(table.columns) if used is None else used
    texts = [i for i in dict.fromkeys(wanted) if needs_types and is_text(table.columns[i].type)]
    found = by_column(lambda i: typed_column(table, i, checked.time_format), texts, table.n_rows)
    typed = dict(zip(texts, found, strict=True))
    if used is None:  # a separator may end each line
        wanted = [i for i in wanted if not (i in typed and table.name(i) == i and typed[i].null_count == table.n_rows)]
    for note in dict.fromkeys(note for source in sources for note in source.notes):
        _log.info("%s", note)
    return pa.table([typed.get(i, table.columns[i]) for i in wanted], names=[str(table.name(i)) for i in wanted])
