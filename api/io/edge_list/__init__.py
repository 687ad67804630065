"""Reads a text file with one edge a line, as people and programs really write them.

The separator, a title and a header are found from the top of the file. Where the file itself cannot settle something,
the error names the option that does.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from coresift.graph.structure import Graph
from coresift.io.cells import SPACES, Cells, plain_integers, split
from coresift.io.columns import Wanted, named_columns, pick
from coresift.io.edge_list import doubts
from coresift.io.edge_list.header import Header, find_header, repeats_header
from coresift.io.edge_list.records import cut, find_separator
from coresift.io.rows import TOP, filled_rows, opens_json, part_comments
from coresift.io.text import Lines, true_where


class Layout(NamedTuple):
    """What the caller says of the file. None is to find out."""

    separator: str | None
    header: bool | None
    comments: bool | None
    text_ids: bool | None


def read_edge_list(lines: Lines, wanted: Wanted, layout: Layout, directed: bool) -> Graph:
    lines, declared = filled_rows(lines)
    layout = layout._replace(separator=layout.separator or declared)
    lines, comments, doubtful = part_comments(lines, layout.comments)
    if not len(lines):
        refuse_possible_edges(doubtful, layout.separator or find_separator(doubtful, wanted), 2)
        return Graph.from_edges([], [], None if wanted.weight is None else [], directed)

    if opens_json(lines):
        raise lines.error(0, "this looks like JSON; pass its ids to Graph.from_edges, or save them as CSV")
    separator = layout.separator or find_separator(lines, wanted)
    cells = cut(lines, separator)
    header = header_in_comment(comments, cells, separator, wanted) if layout.header is None else None
    if header:
        doubtful = doubtful[doubtful.numbers > cells.numbers[0]]
    else:
        header, cells = find_header(cells, separator, wanted, layout.header)
    width, usable = _columns(header, cells)
    _check_widths(cells, width, separator)
    if wanted.leaves_ends_open:
        doubts.check_shape(header, cells, usable)
    if separator == SPACES and not layout.separator and len(cells):
        doubts.check_alignment(cells, width)
    columns = pick(lines.path, wanted, header, usable, width)

    ends = [cells.column(i) for i in columns[:2]]
    integers = [plain_integers(end) for end in ends]
    if header and any(column is None for column in integers):
        edges = ~true_where(repeats_header(header, columns, ends))
        cells, ends = cells[edges], [end.filter(edges) for end in ends]
        integers = [plain_integers(end) for end in ends]
    if any(column is None for column in integers):
        cells.refuse(true_where(pc.or_(*(pc.equal(end, "") for end in ends))), "expected a source and a target")
        refuse_possible_edges(doubtful, separator, width)
        if not layout.text_ids:
            doubts.check_text_ids(cells, ends)
    elif not layout.text_ids:
        ends = integers
    return Graph.from_edges(ends[0], ends[1], cells.reals(columns[2]) if len(columns) > 2 else None, directed)


def header_in_comment(comments: Lines, cells: Cells, separator: str, wanted: Wanted) -> Header:
    """SNAP and ``numpy.savetxt`` name the columns in the last comment above the edges."""
    above = comments[comments.numbers < cells.numbers[0]][-1:]
    if not len(above) or named_columns(cells.row(0), wanted):
        return None
    row = split(replace(above, text=pc.utf8_ltrim(above.text, "#% \t")), separator).row(0)
    return row if len(row) == cells.widths[0] and named_columns(row, wanted) else None


def _columns(header: Header, cells: Cells) -> tuple[int, list[int]]:
    """Return the table's width, and the columns that have a name or, without a header, a value."""
    if header:
        width, filled = len(header), {i for i, name in enumerate(header) if name}
    else:
        width = max(2, int(np.bincount(cells.widths[:TOP]).argmax() if len(cells) > 2 else cells.widths[0]))
        filled = {i for row in cells[:TOP].rows() for i, cell in enumerate(row[:width]) if cell}
    return width, sorted(filled) if len(filled) > 1 else list(range(width))


def _check_widths(cells: Cells, width: int, separator: str) -> None:
    bad = cells.widths != width if separator == SPACES else cells.filled_beyond(width)
    cells.refuse(bad, f"expected {width} fields")


def refuse_possible_edges(doubtful: Lines, separator: str, width: int) -> None:
    fitting = split(doubtful, separator).widths >= (width if separator == SPACES else 2)
    if fitting.any():
        i = int(fitting.argmax())
        raise doubtful.error(i, f"{doubtful.line(i)[:60]!r} could be a comment or an edge; give comments")
