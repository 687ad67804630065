"""Reads a text file with one edge a line, as people and programs really write them.

The separator, a title and a header are found from the top of the file. Where the file itself cannot settle something,
the error names the option that does.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data.ids import Ids
from coresift.io.cells import SPACES, Cells, plain_integers, plain_reals, split
from coresift.io.columns import Wanted, named_columns, pick
from coresift.io.edge_list import doubts
from coresift.io.edge_list.header import Header, find_header, repeats_header
from coresift.io.edge_list.records import cut, find_separator
from coresift.io.edge_list.recurrence import Recurrence, RecurrenceError
from coresift.io.passages import Passage, Text, read_top
from coresift.io.plain import plain_columns
from coresift.io.rows import LAYOUT_ROWS, TOP, opens_json, part_comments, without_empty
from coresift.io.text import Lines, true_where


class Layout(NamedTuple):
    """What the caller says of the file. None is to find out."""

    separator: str | None
    header: bool | None
    comments: bool | None
    text_ids: bool | None


class Edges(Protocol):
    """Collects the pieces of an edge list. If the ids of any piece are text, all are."""

    def add(self, source: Ids, target: Ids, weights: NDArray[np.float64] | None) -> None: ...

    def clear(self) -> None: ...


def read_edge_list(text: Text, wanted: Wanted, layout: Layout, edges: Edges) -> doubts.StrayIds:
    """Hand the edges over, a passage at a time. The result has yet to check the ids, once they are numbered."""
    recurrence = Recurrence()
    while True:
        with contextlib.suppress(RecurrenceError):
            return _read(text(), wanted, layout, edges, recurrence)
        edges.clear()


def _read(
    passages: Iterator[Passage], wanted: Wanted, layout: Layout, edges: Edges, recurrence: Recurrence
) -> doubts.StrayIds:
    lines, comment, doubtful, declared = read_top(passages, layout.comments, LAYOUT_ROWS)
    layout = layout._replace(separator=layout.separator or declared)
    if not len(lines):
        refuse_possible_edges(doubtful, layout.separator or find_separator(doubtful, wanted), 2)
        return doubts.StrayIds(lines.path)

    if opens_json(lines):
        raise lines.error(0, "this looks like JSON; pass its ids to Graph.from_edges, or save them as CSV")
    separator = layout.separator or find_separator(lines, wanted)
    cells = cut(lines, separator)
    header = header_in_comment(comment, cells, separator, wanted) if layout.header is None else None
    if header:
        doubtful = doubtful[doubtful.numbers > cells.numbers[0]]
    else:
        try:
            header, cells = find_header(cells, separator, wanted, layout.header, recurrence)
        except ValueError:
            for passage in passages:  # which may yet show that the doubtful row is an edge
                recurrence.watch(passage, separator, layout.comments)
            raise
    width, usable = _columns(header, cells)
    _check_widths(cells, width, separator)
    if wanted.leaves_ends_open:
        doubts.check_shape(header, cells, usable, None)
    if separator == SPACES and not layout.separator and len(cells):
        doubts.check_alignment(cells, width)
    try:
        columns = pick(lines.path, wanted, header, usable, width)
    except ValueError:
        if wanted.leaves_ends_open and next(passages, None) is None:  # a matrix explains it better
            doubts.check_shape(header, cells, usable, len(cells))
        raise

    body = _Body(layout._replace(separator=separator), header, width, columns, edges, doubts.StrayIds(lines.path))
    body.add_rows(cells, doubtful)
    for passage in passages:
        recurrence.watch(passage, separator, layout.comments)
        body.add_passage(passage)
    if wanted.leaves_ends_open:
        doubts.check_shape(header, cells, usable, body.row_count)
    return body.strays


class _Body:
    """Turns rows of a known layout into edges."""

    def __init__(
        self, layout: Layout, header: Header, width: int, columns: list[int], edges: Edges, strays: doubts.StrayIds
    ) -> None:
        self._layout, self._separator = layout, layout.separator or SPACES
        self._header, self._width, self._columns, self._edges = header, width, columns, edges
        self.strays, self.row_count = strays, 0
        self._any_text = self._last_was_text = False
        self._possible_edge: ValueError | None = None
        """A comment such as ``#a b`` is one, but only among ids that are text."""

    def add_passage(self, passage: Passage) -> None:
        if self._last_was_text or not self._add_plain(passage):
            lines, _, doubtful = part_comments(without_empty(passage.lines()), self._layout.comments)
            cells = cut(lines, self._separator)
            _check_widths(cells, self._width, self._separator)
            self.add_rows(cells, doubtful)

    def _add_plain(self, passage: Passage) -> bool:
        """Add the passage if each line is a plain row with two integers."""
        if (columns := plain_columns(passage, self._separator, self._width, self._columns)) is None:
            return False
        numbers = [*map(plain_integers, columns[:2]), *map(plain_reals, columns[2:])]
        if any(column is None for column in numbers):
            return False
        source, target = columns[:2] if self._layout.text_ids else numbers[:2]
        self._edges.add(source, target, np.asarray(numbers[2], np.float64) if numbers[2:] else None)
        self.strays.add_integers(passage.line_count)
        self.row_count += passage.line_count
        return True

    def add_rows(self, cells: Cells, doubtful: Lines) -> None:
        self.row_count += len(cells)
        ends = [cells.column(i) for i in self._columns[:2]]
        integers = [plain_integers(end) for end in ends]
        if self._header and any(column is None for column in integers):
            kept = ~true_where(repeats_header(self._header, self._columns, ends))
            cells, ends = cells[kept], [end.filter(kept) for end in ends]
            integers = [plain_integers(end) for end in ends]
        self._last_was_text = is_text = any(column is None for column in integers)
        self._any_text |= is_text
        if is_text:
            cells.refuse(true_where(pc.or_(*(pc.equal(end, "") for end in ends))), "expected a source and a target")
        self._possible_edge = self._possible_edge or _possible_edge(doubtful, self._separator, self._width)
        if self._any_text and self._possible_edge:
            raise self._possible_edge
        if not is_text:
            self.strays.add_integers(len(cells))
        elif not self._layout.text_ids:
            self.strays.add(cells, ends)
        source, target = ends if is_text or self._layout.text_ids else integers
        self._edges.add(source, target, cells.reals(self._columns[2]) if self._columns[2:] else None)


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


def _possible_edge(doubtful: Lines, separator: str, width: int) -> ValueError | None:
    fitting = split(doubtful, separator).widths >= (width if separator == SPACES else 2)
    if not fitting.any():
        return None
    i = int(fitting.argmax())
    return doubtful.error(i, f"{doubtful.line(i)[:60]!r} could be a comment or an edge; give comments")


def refuse_possible_edges(doubtful: Lines, separator: str, width: int) -> None:
    if error := _possible_edge(doubtful, separator, width):
        raise error
