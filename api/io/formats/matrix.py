"""A table that is a matrix: an adjacency matrix, or ratings with a row for each user and a column for each item.

A header names the columns, and a first column of text, or one without a name, the rows. Others count from 0. An empty
cell is no entry.
"""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from coresift.data import cells, roles
from coresift.data.table import Source, Table, is_text, whole_table
from coresift.dispatch.settings import current
from coresift.io.delimited import open_delimited
from coresift.io.formats import FORMATS, format_by_name, open_file
from coresift.io.formats.numbered import COLUMNS
from coresift.io.text import TextFile

CELL_BYTES = 64  # as a number, and as an entry with two ids


def _has_row_names(table: Table) -> bool:
    if table.header and re.fullmatch(r"|unnamed 0|(.+ )?(id|name)|user|index", roles.words_of(table.header[0])):
        return True
    return not all(re.fullmatch(f"{cells.NUMBER}|{cells.NO_VALUE}", cell) for cell in table.texts(0))


def _values(table: Table, i: int) -> np.ndarray:
    column, values = table.columns[i], table.values(i).astype(np.float64)
    is_empty = cells.matches(column, cells.NO_VALUE) if is_text(column.type) else np.isnan(values)
    table.refuse(~np.isfinite(values) & ~is_empty, i, "a finite number, or nothing")
    return values


def open_source(file: TextFile, name: str) -> Source:
    plain = replace(file.options, format=None)
    is_binary = not FORMATS[format_by_name(file.path, plain) or "table"].is_text
    table = whole_table([open_file(file.path, plain) if is_binary else open_delimited(file, name)])
    first = int(_has_row_names(table))
    n, m = table.n_rows, len(table.columns) - first
    current().require(CELL_BYTES * n * m, f"{file.path}: reading {n:,} by {m:,} cells")
    matrix = np.reshape([_values(table, first + i) for i in range(m)], (m, n)).T
    targets = pa.array(table.header[first:] if table.header else map(str, range(m)), pa.string())
    sources = targets if n == m else pa.array(map(str, range(n)), pa.string())
    sources = table.columns[0].cast(pa.string()) if first else sources
    sources = sources.combine_chunks() if isinstance(sources, pa.ChunkedArray) else sources
    targets = sources if n == m and not table.header else targets

    is_square = n == m and set(sources.to_pylist()) == set(targets.to_pylist())
    is_symmetric = sources.equals(targets) and np.array_equal(matrix, matrix.T, equal_nan=True)
    rows, columns = np.nonzero(np.triu(~np.isnan(matrix)) if is_symmetric else ~np.isnan(matrix))
    values = np.append(matrix[rows, columns], np.zeros(n))
    rows = np.append(rows, np.arange(n))  # each source once more, without a target, so that it exists
    ends = [sources.take(rows), pa.concat_arrays([targets.take(columns), pa.nulls(n, pa.string())])]
    entries = Table(
        file.path,
        COLUMNS,
        dict(enumerate([*ends, pa.array(values)])),
        len(rows),
        lambda row: table.locate(rows[row]),
        False,
    )
    return Source(
        entries.head(), lambda _: iter([entries]), kind=name, directed=not is_symmetric, bipartite=not is_square
    )
