"""DIMACS and PACE. After ``p kind n m`` come arcs (``a u v length``), edges (``e u v``) or, in PACE, bare edges."""

import re
from collections.abc import Iterator

import pyarrow.compute as pc

from coresift.data.cells import as_mask
from coresift.data.table import Source, Table
from coresift.io.delimited import read_tables
from coresift.io.formats import FORMATS, numbered
from coresift.io.sniffer import Dialect
from coresift.io.text import TextFile

_SYNTAX = numbered.plain_syntax("cC#%nN")  # "n" lines describe vertices


def open_source(file: TextFile, name: str) -> Source:
    if not (found := re.search(FORMATS[name].mark or b"", file.top.data)):
        raise file.top.error(0, "expected a DIMACS or PACE header, 'p kind vertices edges'")
    rows = numbered.first_rows(file, _SYNTAX, file.top.line_at(found.start()))
    header, (_, problem, *sizes) = rows[:1], rows.row(0)
    n, m = (int(size[:30]) for size in sizes)
    numbered.check_vertices(header, n)
    edge = rows.row(1) if len(rows) > 1 else ["a", "u", "v", "length"] if problem.lower() == "sp" else ["u", "v"]
    tag = edge[0].lower()
    first = int(tag in ("a", "e"))
    dialect = Dialect(_SYNTAX, max(first + 2, len(edge)), int(header.lines[0]) + 1)
    has_weights = len(edge) > first + 2

    def read() -> Iterator[Table]:
        n_edges = 0
        for table in read_tables(file, dialect):
            if first:
                table.refuse(~as_mask(pc.equal(pc.ascii_lower(table.columns[0]), tag)), 0, repr(tag))
            ends = [numbered.vertices(table, i, n) for i in (first, first + 1)]
            yield numbered.entries(table, [*ends, table.columns[first + 2]] if has_weights else ends)
            n_edges += table.n_rows
        numbered.check_count(header, m, n_edges, "edges")

    return numbered.numbered_source(file, name, read, (n, n), has_weights, directed=tag == "a")
