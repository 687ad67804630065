"""What the formats share that state their sizes and number their vertices from 1."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from coresift.data import cells
from coresift.data.errors import InputError
from coresift.data.table import Source, Table, typed_table
from coresift.io.rows import BLANKS, Rows, Syntax, split
from coresift.io.text import TextFile
from coresift.kernels.memory import host_memory, require
from coresift.kernels.sparse import MAX_VERTICES

BYTES_PER_VERTEX = 100  # the least that any call takes
COLUMNS = ["source", "target", "weight"]


def first_rows(file: TextFile, syntax: Syntax, first_line: int = 1) -> Rows:
    """Return the rows at the top of a file, from `first_line` on, without comments."""
    rows = split(file.top.from_line(first_line), syntax)
    return rows[~rows.is_comment]


def plain_syntax(comment_marks: str) -> Syntax:
    return Syntax(BLANKS, comment_marks, has_quotes=False)


def stated_sizes(rows: Rows, fewest: int, most: int, form: str) -> list[str]:
    """Return the first row, which must be of `fewest` to `most` whole numbers."""
    if not len(rows):
        raise InputError(f"the file ends before its header; expected {form}", file=rows.file)
    words = rows.row(0, most + 1)
    is_sizes = fewest <= len(words) <= most and all(re.fullmatch("[0-9]{1,30}", word) for word in words)
    rows.refuse(np.array([not is_sizes]), f"expected {form}")
    return words


def check_vertices(header: Rows, n: int) -> None:
    """Refuse a number of vertices that no call could work on, before anything is allocated for them."""
    origin = f"{header.file}, line {header.lines[0]}"
    require(n * BYTES_PER_VERTEX, host_memory(), f"{origin}: a graph of {n:,} vertices")
    if n > MAX_VERTICES:
        raise header.error(0, f"{n:,} vertices are more than the limit of {MAX_VERTICES:,}")


def check_count(header: Rows, promised: int, found: int, what: str) -> None:
    if promised != found:
        raise header.error(0, f"the header promises {promised:,} {what}, but the file has {found:,}")


def vertices(table: Table, i: int, n: int, what: str = "a vertex") -> pa.Array:
    """Return a column of numbers from 1 to `n`."""
    text, expected = table.columns[i], f"{what} from 1 to {n}"
    if (numbers := cells.plain_integers(text)) is None:
        table.refuse(~cells.matches(text, "[0-9]{1,18}"), i, expected)
        numbers = np.asarray(text.cast(pa.int64()))
    table.refuse((numbers < 1) | (numbers > n), i, expected)
    return pa.array(numbers)


def entries(table: Table, columns: list[pa.Array]) -> Table:
    """Return sources, targets and perhaps weights as a table whose rows stand where those of `table` do."""
    return replace(table, header=COLUMNS[: len(columns)], columns=dict(enumerate(columns)), typed=True)


def numbered_source(
    file: TextFile,
    kind: str,
    read: Callable[[], Iterator[Table]],
    shape: tuple[int, int],
    has_weights: bool,
    directed: bool,
) -> Source:
    width = 3 if has_weights else 2
    sample = typed_table(file.path, COLUMNS[:width], dict.fromkeys(range(width), pa.array([], pa.int64())), 0)
    is_bipartite = shape[0] != shape[1]
    return Source(sample, lambda _: read(), [], 0, file.can_reread, kind, directed, is_bipartite, shape)
