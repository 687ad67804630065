"""Matrix Market, sparse or dense. A ``symmetric`` matrix stores each pair once, and is an undirected graph."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from coresift.data.table import Source, Table
from coresift.io.delimited import read_tables
from coresift.io.formats import FORMATS, numbered
from coresift.io.sniffer import Dialect
from coresift.io.text import TextFile
from coresift.kernels.types import I64Array

_SYNTAX = numbered.plain_syntax("%#")
_KINDS = re.compile(
    rb"(?i)[ \t]+matrix[ \t]+(coordinate|array)[ \t]+(real|double|integer|pattern)[ \t]+(general|symmetric)\b"
)


def _dense_entries(positions: I64Array, n: int, is_general: bool) -> list[pa.Array]:
    """Return the rows and columns of entries that go column by column: of the lower triangle, if it is symmetric."""
    if is_general:
        columns, rows = np.divmod(positions, max(n, 1))
    else:
        starts = np.append(0, np.cumsum(np.arange(n, 0, -1)))
        columns = np.searchsorted(starts, positions, "right") - 1
        rows = columns + positions - starts[columns]
    return [pa.array(rows + 1), pa.array(columns + 1)]


def open_source(file: TextFile, name: str) -> Source:
    banner = re.search(FORMATS[name].mark or b"", file.top.data)
    if not banner or not (kinds := _KINDS.match(file.top.data, banner.end())):
        expected = "'%%MatrixMarket matrix', coordinate or array, real, integer or pattern, and general or symmetric"
        raise file.top.error(banner.start() if banner else 0, f"expected {expected}")
    layout, field, symmetry = (kind.lower().decode() for kind in kinds.groups())
    is_dense, is_general = layout == "array", symmetry == "general"
    has_values = is_dense or field != "pattern"
    header = numbered.first_rows(file, _SYNTAX, file.top.line_at(banner.start()))[:1]
    count, form = (2, "'rows columns'") if is_dense else (3, "'rows columns entries'")
    n, m, *stored = map(int, numbered.stated_sizes(header, count, count, form))
    if n != m and not is_general:
        raise header.error(0, f"a symmetric matrix must be square, but this is {n:,} by {m:,}")
    numbered.check_vertices(header, max(n, m))
    promised = stored[0] if stored else n * m if is_general else n * (n + 1) // 2
    dialect = Dialect(_SYNTAX, 1 if is_dense else 2 + has_values, int(header.lines[0]) + 1)

    def read() -> Iterator[Table]:
        done = 0
        for table in read_tables(file, dialect):
            positions = np.arange(done, done + table.n_rows)
            done += table.n_rows
            if not is_dense:
                ends = [numbered.vertices(table, 0, n, "a row"), numbered.vertices(table, 1, m, "a column")]
            elif done <= promised:
                ends = _dense_entries(positions, n, is_general)
            else:
                continue  # only counted, for the error
            values = [pa.array(table.numbers(len(table.columns) - 1))] if has_values else []
            yield numbered.entries(table, ends + values)
        numbered.check_count(header, promised, done, "entries")

    return numbered.numbered_source(file, name, read, (n, m), has_values, directed=is_general)
