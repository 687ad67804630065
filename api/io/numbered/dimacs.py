"""DIMACS and PACE: a line for each edge."""

import re
from collections.abc import Iterator

import pyarrow.compute as pc

from coresift.io.cells import SPACES, split
from coresift.io.numbered.header import below_first, check_count, first_line, no_weights, origin_of
from coresift.io.numbered.runs import Admit, Numbered, Run, plain_run
from coresift.io.passages import Passage, Text
from coresift.io.plain import plain_columns
from coresift.io.text import true_where

DIMACS_PROBLEM = re.compile(r"\s*p\s+([a-z]{2}\S*)\s+([0-9]{1,30})\s+([0-9]{1,30})\s*", re.IGNORECASE)


def read_dimacs(text: Text, weighted: bool, admit: Admit) -> Numbered:
    """After ``p kind n m`` come arcs (``a u v length``), edges (``e u v``) or, in PACE, bare edges (``u v``)."""
    header, top, passages = first_line(text(), "cC#%")
    if not len(header) or not (problem := DIMACS_PROBLEM.fullmatch(header.line(0))):
        raise top.error(0, "expected a DIMACS or PACE header, 'p kind vertices edges'")
    n, m, no_edges = int(problem[2]), int(problem[3]), "cC#%nN"  # "n" lines describe vertices
    admit(n, origin_of(header))
    line, _, passages = first_line(below_first(passages), no_edges)
    row = split(line).row(0) if len(line) else []
    tag = row[0].lower() if row else "a" * (problem[1].lower() == "sp")
    first = int(tag in ("a", "e"))
    width = max(first + 2, len(row)) if row else first + 3
    if weighted and width == first + 2:
        raise no_weights(header)

    def plain(passage: Passage) -> Run | None:
        columns = plain_columns(passage, SPACES, width, list(range(first + 2 + weighted)))
        if columns is None or (first and not pc.all(pc.equal(columns[0], tag)).as_py()):
            return None
        return plain_run(columns[first:], n, n)

    def checked(passage: Passage) -> Run:
        cells = split(passage.lines().without(no_edges))
        if first:
            tagged = true_where(pc.equal(pc.ascii_lower(cells.column(0)), tag))
            cells.refuse(~tagged, f"expected a line that starts with {tag!r}")
        cells.refuse(cells.widths != width, f"expected {width} fields")
        return Run(cells.vertices(first, n), cells.vertices(first + 1, n), cells.reals(first + 2) if weighted else None)

    def runs() -> Iterator[Run]:
        done = 0
        for passage in passages:
            run = plain(passage) or checked(passage)
            done += len(run.source)
            yield run
        check_count(header, m, done, "edges")

    return Numbered(n, tag == "a", runs())
