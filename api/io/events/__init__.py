"""Reads a stream of insertions and deletions of edges, one a line, without ever waiting for a later line.

The layout is found from the lines that have arrived with the first event. Where those cannot settle something, the
error names the option that does.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coresift.data.events import Event, Time
from coresift.io.cells import SPACES, Cells
from coresift.io.edge_list import Layout, header_in_comment, refuse_possible_edges
from coresift.io.edge_list.doubts import check_text_ids
from coresift.io.edge_list.records import cut, find_separator
from coresift.io.events.doubts import Spellings, Suspect, check_positions, suspects_of
from coresift.io.events.fields import (
    Choice,
    Fields,
    Reader,
    attempt,
    by_position,
    columns_used,
    find_reader,
    has_integer_ends,
    is_plain_integer,
    rows_of,
)
from coresift.io.events.heading import Heading, find_heading
from coresift.io.events.times import parse_time
from coresift.io.rows import TITLE_ROWS, TOP, check_separator, filled_rows, opens_json, part_comments
from coresift.io.text import Lines

_DATE_THEN_CLOCK = r"([0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}) ([0-9]{1,2}:[0-9:.]+)(?: ([-+][0-9]{2}:?[0-9]{2}|UTC))?"


class Reading(NamedTuple):
    """What a user needs to check that the stream is read as it was meant."""

    skipped: list[int]
    """The lines that were taken for a title, or for a header of unusual names."""
    columns: str


class _Form(NamedTuple):
    """What the top of the stream settles for all its lines."""

    separator: str
    header: list[str] | None
    read: Reader
    first_line: int
    text_ids: bool
    first_time: Time | None
    reading: Reading
    suspects: list[Suspect]
    """Each leaves the list once a row has cleared it."""


def read_events(
    arrivals: Iterable[Lines | None],
    choice: Choice,
    layout: Layout,
    spellings: Spellings | None = None,
    report: Callable[[Reading], None] = lambda _: None,
) -> Iterator[Event | None]:
    """Yield the events of `arriving_lines`, and pass on its None before each wait.

    ``layout.text_ids`` says whether the graph's ids are text; None leaves that to the first events. Text ids must agree
    with the `spellings`. `report` is called before the first event.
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
            if form := _find_form(lines, choice, layout, complete=False):
                report(form.reading)
        if form is not None:
            yield from _events(lines, form, layout.comments, spellings)
    if form is None and held is not None and (form := _find_form(held, choice, layout, complete=True)):
        report(form.reading)
        yield from _events(held, form, layout.comments, spellings)
    for suspect in form.suspects if form else []:
        suspect.end()


def _joined(above: Lines | None, below: Lines) -> Lines:
    if above is None:
        return below
    above = above[-TOP:]  # so many lines without an event are comments
    return replace(below, text=pa.concat_arrays([above.text, below.text]), numbers=np.r_[above.numbers, below.numbers])


def _cut(lines: Lines, separator: str) -> Cells:
    if separator == SPACES and lines.hold(":"):
        lines = replace(lines, text=pc.replace_substring_regex(lines.text, _DATE_THEN_CLOCK, r"\1T\2\3"))
    return cut(lines, separator)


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
    header, cells, skipped = Heading(header, cells, []) if header else find_heading(cells, separator, choice, layout)
    if not len(cells):
        return None
    rows = rows_of(cells)
    read = find_reader(lines.path, choice, header, rows[:TOP], separator)
    found = [attempt(read, row) for row in rows]
    events = [fields for fields in found if fields]
    possible = layout.text_ids is not False or any(map(has_integer_ends, events))
    if not (events and possible) and not complete and len(cells) <= TITLE_ROWS:
        return None
    if read is by_position:
        check_positions(cells, events)
    text_ids = not all(map(has_integer_ends, events)) if layout.text_ids is None else layout.text_ids
    if text_ids and layout.text_ids is None:
        for suspect in suspects_of(read, choice, header):  # operations are a likelier cause of text than ids are
            suspect.holds(cells, _without_header(rows, header))
        ends = [pa.array([fields[end] for fields in events], pa.large_string()) for end in (0, 1)]
        check_text_ids(cells[np.array([fields is not None for fields in found])], ends)
    first_time = parse_time(events[0].time) if events and events[0].time else None
    reading = Reading(skipped, columns_used(read, header, rows[0]))
    first_line, suspects = int(cells.numbers[0]), suspects_of(read, choice, header)
    return _Form(separator, header, read, first_line, text_ids, first_time, reading, suspects)


def _without_header(rows: list[list[str]], header: list[str] | None) -> dict[int, list[str]]:
    """Return the rows by their places. Files joined end to end repeat their header."""
    names = [name for name in header or [] if name]
    return {i: row for i, row in enumerate(rows) if not names or [cell for cell in row if cell] != names}


def _events(lines: Lines, form: _Form, comments: bool | None, spellings: Spellings | None) -> Iterator[Event]:
    lines, _, doubtful = part_comments(lines, comments)
    if form.text_ids:
        below_header = doubtful[doubtful.numbers > form.first_line] if form.header else doubtful
        refuse_possible_edges(below_header, form.separator, 2)
    if not len(lines := lines[lines.numbers >= form.first_line]):
        return
    cells = _cut(lines, form.separator)
    rows, numbers = _without_header(rows_of(cells), form.header), cells.numbers.tolist()
    form.suspects[:] = [suspect for suspect in form.suspects if suspect.holds(cells, rows)]
    for i, row in rows.items():
        try:
            event = _event(numbers[i], form.read(row), form, spellings)
        except ValueError as error:
            found = cells.line(i)
            raise cells.error(i, f"{error}; found {found[:60] + '...' * (len(found) > 60)!r}") from None
        yield event


def _event(line: int, fields: Fields, form: _Form, spellings: Spellings | None) -> Event:
    time, first = parse_time(fields.time) if fields.time else None, form.first_time
    if (time and time.is_date) != (first and first.is_date):
        expected = "no time" if first is None else "a date" if first.is_date else "a number as the time"
        raise ValueError(f"expected {expected}, as in the first event")
    if form.text_ids:
        if spellings:
            spellings.check(fields.source)
            spellings.check(fields.target)
        return Event(line, fields.source, fields.target, fields.inserts, time)
    for end in fields[:2]:
        if not is_plain_integer(end):
            raise ValueError(
                f"the ids so far are plain integers, and {end[:60]!r} is not (if it is an id, give text_ids)"
            )
    return Event(line, int(fields.source), int(fields.target), fields.inserts, time)
