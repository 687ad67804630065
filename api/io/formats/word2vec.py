"""The text of word2vec and node2vec: a line ``rows columns``, and then an id and its vector on each line."""

from collections.abc import Iterator

from coresift.data.table import SAMPLE_ROWS, Source, Table
from coresift.io.delimited import read_tables, table_of
from coresift.io.formats import numbered
from coresift.io.sniffer import Dialect
from coresift.io.text import TextFile

_SYNTAX = numbered.plain_syntax("")  # words may be any signs, # and " included


def open_source(file: TextFile, _: str) -> Source:
    rows = numbered.first_rows(file, _SYNTAX)
    header, vectors = rows[:1], rows[1 : SAMPLE_ROWS + 1]
    n, length = map(int, numbered.stated_sizes(header, 2, 2, "'rows columns'"))
    vectors.refuse(vectors.widths != length + 1, f"expected an id and {length:,} numbers")
    width = length + 1 if len(vectors) else 1
    dialect = Dialect(_SYNTAX, width, int(header.lines[0]) + 1, ["id", *[""] * (width - 1)])

    def read(used: list[int]) -> Iterator[Table]:
        n_rows = 0
        for table in read_tables(file, dialect):
            yield table
            n_rows += table.n_rows
        numbered.check_count(header, n, n_rows, "rows")

    return Source(table_of(vectors, dialect), read, can_reread=file.can_reread)
