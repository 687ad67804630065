"""Reads a stream of insertions and deletions of edges, one a line, without ever waiting for a later line.

The layout is found from the lines that have arrived with the first event. Where those cannot settle something, the
error names the option that does.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coresift.io.cells import SPACES, Cells, is_integer
from coresift.io.edge_list import Layout, doubts, header_in_comment, refuse_possible_edges
from coresift.io.edge_list.header import find_header
from coresift.io.edge_list.records import cut, find_separator
from coresift.io.events.fields import OPERATIONS, Choice, Fields, Reader, by_position, check_positions, find_reader
from coresift.io.events.times import Time, parse_time
from coresift.io.rows import TITLE_ROWS, TOP, check_separator, filled_rows, opens_json, part_comments
from coresift.io.text import Lines

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_DATE_THEN_CLOCK = r"([0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}) ([0-9]{1,2}:[0-9:.]+)(?: ([-+][0-9]{2}:?[0-9]{2}|UTC))?"


class Event(NamedTuple):
    line: int
    source: int | str
    target: int | str
    inserts: bool
    time: Time | None


class _Form(NamedTuple):
    """What the top of the stream settles for all its lines."""

    separator: str
    header: list[str] | None
    read: Reader
    first_line: int
    text_ids: bool
    first_time: Time | None


def read_events(arrivals: Iterable[Lines | None], choice: Choice, layout: Layout) -> Iterator[Event | None]:
    """Yield the events of `arriving_lines`, and pass on its None before each wait.

    ``layout.text_ids`` says whether the graph's ids are text; None leaves that to the first events.
    """
    check_separator(layout.separator)
    form, held = None, None
    for lines in arrivals:
        if lines is None:
            yield None
            continue
        lines, declared = filled_rows(lines)
        if form is None:
            layout = layout._replace(separator=layout.separator or declared)
            held = lines = _joined(held, lines)
            form = _find_form(lines, choice, layout, complete=False)
        if form is not None:
            yield from _events(lines, form, layout.comments)
    if form is None and held is not None and (form := _find_form(held, choice, layout, complete=True)):
        yield from _events(held, form, layout.comments)


def _joined(above: Lines | None, below: Lines) -> Lines:
    if above is None:
        return below
    above = above[-TOP:]  # so many lines without an event are comments
    return replace(below, text=pa.concat_arrays([above.text, below.text]), numbers=np.r_[above.numbers, below.numbers])


def _cut(lines: Lines, separator: str) -> Cells:
    if separator == SPACES and lines.hold(":"):
        lines = replace(lines, text=pc.replace_substring_regex(lines.text, _DATE_THEN_CLOCK, r"\1T\2\3"))
    return cut(lines, separator)


def _rows(cells: Cells) -> list[list[str]]:
    """Return the rows without the empty cells at their ends."""
    text = cells.text.to_pylist()
    rows = [text[start:end] for start, end in np.c_[cells.starts, cells.starts + cells.widths].tolist()]
    for row in rows:
        while row and not row[-1]:
            row.pop()
    return rows


def _find_form(top: Lines, choice: Choice, layout: Layout, complete: bool) -> _Form | None:
    """Return None if `top` holds no event and, unless the stream is `complete`, may be no more than its heading."""
    lines, comments, _ = part_comments(top, layout.comments)
    if not len(lines):
        return None
    if opens_json(lines):
        raise lines.error(0, "this looks like JSON; save the events as CSV")
    separator = layout.separator or find_separator(lines, choice.ends)
    cells = _cut(lines, separator)
    header = header_in_comment(comments, cells, separator, choice.ends) if layout.header is None else None
    if not header and (layout.header or not _is_surely_event(_rows(cells[:1])[0])):
        header, cells = find_header(cells, separator, choice.ends, layout.header)
    if not len(cells):
        return None
    read = find_reader(lines.path, choice, header, _rows(cells[:TOP]), separator)
    if read is by_position:
        cells = cells[_title_rows(_rows(cells[: TITLE_ROWS + 1])) :]

    found = [_attempt(read, row) for row in _rows(cells)]
    events = [fields for fields in found if fields]
    possible = layout.text_ids is not False or any(map(_has_integer_ends, events))
    if not (events and possible) and not complete and len(cells) <= TITLE_ROWS:
        return None
    if read is by_position:
        check_positions(cells, events)
    text_ids = not all(map(_has_integer_ends, events)) if layout.text_ids is None else layout.text_ids
    if text_ids and layout.text_ids is None:
        ends = [pa.array([fields[end] for fields in events], pa.large_string()) for end in (0, 1)]
        doubts.check_text_ids(cells[np.array([fields is not None for fields in found])], ends)
    first_time = parse_time(events[0].time) if events and events[0].time else None
    return _Form(separator, header, read, int(cells.numbers[0]), text_ids, first_time)


def _attempt(read: Reader, row: list[str]) -> Fields | None:
    try:
        fields = read(row)
        if fields.time:
            parse_time(fields.time)
    except ValueError:
        return None
    return fields


def _has_integer_ends(fields: Fields) -> bool:
    return _is_plain_integer(fields.source) and _is_plain_integer(fields.target)


def _is_plain_integer(cell: str) -> bool:
    return bool(_PLAIN_INTEGER.fullmatch(cell)) and -(2**63) <= int(cell) < 2**63


def _is_surely_event(row: list[str]) -> bool:
    """A title or a header may have two words, but not two integers, an operation or a time."""
    fields = _attempt(by_position, row)
    return fields is not None and (len(row) > 2 or _has_integer_ends(fields))


def _title_rows(rows: list[list[str]]) -> int:
    """Count the rows of words above the first event. A row that starts as an event does is a broken one."""
    for i, row in enumerate(rows):
        if _is_surely_event(row):
            # Two words above text ids without a time may well be an edge.
            fields = by_position(row)
            sure = fields.time or _has_integer_ends(fields) or not any(_attempt(by_position, row) for row in rows[:i])
            return i if sure else 0
        if any(is_integer(cell) or cell.lower() in OPERATIONS for cell in row[:1]):
            break
    return 0


def _events(lines: Lines, form: _Form, comments: bool | None) -> Iterator[Event]:
    lines, _, doubtful = part_comments(lines, comments)
    if form.text_ids:
        below_header = doubtful[doubtful.numbers > form.first_line] if form.header else doubtful
        refuse_possible_edges(below_header, form.separator, 2)
    if not len(lines := lines[lines.numbers >= form.first_line]):
        return
    cells = _cut(lines, form.separator)
    header = [name for name in form.header or [] if name]
    for i, (line, row) in enumerate(zip(cells.numbers.tolist(), _rows(cells), strict=True)):
        if header and [cell for cell in row if cell] == header:  # files joined end to end repeat it
            continue
        try:
            event = _event(line, form.read(row), form)
        except ValueError as error:
            found = cells.line(i)
            raise cells.error(i, f"{error}; found {found[:60] + '...' * (len(found) > 60)!r}") from None
        yield event


def _event(line: int, fields: Fields, form: _Form) -> Event:
    time, first = parse_time(fields.time) if fields.time else None, form.first_time
    if (time and time.is_date) != (first and first.is_date):
        expected = "no time" if first is None else "a date" if first.is_date else "a number as the time"
        raise ValueError(f"expected {expected}, as in the first event")
    if form.text_ids:
        return Event(line, fields.source, fields.target, fields.inserts, time)
    for end in fields[:2]:
        if not _is_plain_integer(end):
            raise ValueError(
                f"the ids so far are plain integers, and {end[:60]!r} is not (if it is an id, give text_ids)"
            )
    return Event(line, int(fields.source), int(fields.target), fields.inserts, time)
