"""Tells the title and the header of a stream from its first events, bad ones included."""

import re
from typing import NamedTuple

from coresift.data.events import NUMBER
from coresift.io.cells import Cells, is_integer
from coresift.io.columns import named_columns, numbered_pair
from coresift.io.edge_list import Layout
from coresift.io.edge_list.header import find_header
from coresift.io.events.fields import OPERATIONS, Choice, attempt, by_position, has_integer_ends, rows_of
from coresift.io.rows import TITLE_ROWS

WIDEST_EVENT = 4  # cells: two ids, an operation and a time


class Heading(NamedTuple):
    header: list[str] | None
    below: Cells
    skipped: list[int]
    """The lines above the events, apart from a header that is beyond doubt."""


def find_heading(cells: Cells, separator: str, choice: Choice, layout: Layout) -> Heading:
    """Only a header that is beyond doubt makes a title of whatever is above it."""
    if not layout.header and _is_surely_event(rows_of(cells[:1])[0], choice):
        return Heading(None, cells, [])
    header, below = find_header(cells, separator, choice.ends, layout.header)
    count = len(cells) - len(below)
    if header and (layout.header or _is_surely_header(header, choice)):
        return Heading(header, below, cells.numbers[: count - 1].tolist())
    if not header and all(column is None for column in choice):
        count += _title_rows(rows_of(below[: TITLE_ROWS + 1]), choice)
    first = _first_possible_event(cells, count, layout)
    return Heading(header if first == count else None, cells[first:], cells.numbers[:first].tolist())


def _is_surely_header(row: list[str], choice: Choice) -> bool:
    is_named = named_columns(row, choice.ends) or (numbered_pair(row) and len(row[0]) > 1)
    return bool(is_named) or not attempt(by_position, row)


def _is_surely_event(row: list[str], choice: Choice) -> bool:
    """A title or a header may have two words, but not two integers, an operation or a time."""
    if (fields := attempt(by_position, row)) is None:
        return False
    if not fields.time and all(len(cell) > 1 for cell in row) and named_columns(row, choice.ends):
        return False  # source, target, deleted
    return len(row) > 2 or has_integer_ends(fields)


def _title_rows(rows: list[list[str]], choice: Choice) -> int:
    """Count the rows above the first event. A row that starts as an event does is a broken one."""
    for i, row in enumerate(rows):
        if _is_surely_event(row, choice):
            return i
        if any(is_integer(cell) or cell.lower() in OPERATIONS for cell in row[:1]):
            break
    return 0


def _has_number_as_id(row: list[str]) -> bool:
    if len(row) == 1 and all(map(NUMBER.fullmatch, re.split(r"[\s,;|]+", row[0])[:2])):
        return True  # an event with another separator
    return len(row) <= WIDEST_EVENT and any(map(NUMBER.fullmatch, row[:2]))


def _first_possible_event(cells: Cells, count: int, layout: Layout) -> int:
    """Return how many of the first `count` rows, which look like a heading, are not to be read as events."""
    rows = rows_of(cells[: count + 1])
    possible = [i for i, row in enumerate(rows[:count]) if _has_number_as_id(row) or attempt(by_position, row)]
    if not possible:
        return count
    first, event = possible[0], attempt(by_position, rows[-1])
    text_ids = layout.text_ids or (layout.text_ids is None and event and not has_integer_ends(event))
    if text_ids or layout.header is False or _has_number_as_id(rows[first]):
        return first
    is_under_title = 0 < first == count - 1
    if len(possible) == 1 and (layout.text_ids is False or is_under_title):
        return count
    advice = "start a title with #, or give --header or --text-ids"
    raise cells.error(first, f"{rows[first]} could be a title, a header or an event; {advice}")
