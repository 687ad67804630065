"""Reads sets: one on each line of a file, or one in each cell of a column."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from coresift.io.cells import SPACES, Cells, split_minding_quotes
from coresift.io.rows import DELIMITERS, TITLE_ROWS, TOP
from coresift.io.tables.header import Top
from coresift.io.tables.layout import Layout, Rows, find_separator
from coresift.io.tables.numerals import NUMBER, matches
from coresift.io.tables.table import Table, is_list, is_text
from coresift.io.text import Lines, true_where

Sets = scipy.sparse.csr_array
"""A row for each set and a column for each distinct item, True where the set holds the item."""

RARE = 0.25  # a delimiter on a smaller share of the lines may be part of an item
FEWEST_WIDTHS = 3  # rows of fewer different widths may be a table with a damaged row

_INTEGERS = r'[-0-9\s,;|"]*'
_WRAPPED = r"\s*(\[.*\]|\{.*\}|\(.*\))\s*"
_QUOTED = r'"[^"]*"|[^"\s,;|]*'


def _separator(lines: Lines) -> str:
    top = lines.text[: 10 * TOP]
    counts = {mark: int(true_where(pc.match_substring(top, mark)).sum()) for mark in DELIMITERS}
    best = max(counts, key=counts.__getitem__)
    if not counts[best]:
        return SPACES
    if counts[best] < RARE * matches(top, rf".*(\S \S|[{best}]).*").sum():
        line = int(true_where(pc.match_substring(top, best)).argmax())
        raise lines.error(line, f"the items could be separated by {best!r} or by blanks; give --separator")
    return best


def _items(lines: Lines, separator: str | None) -> Cells:
    if matches(lines.text, f"{_WRAPPED}|").all():  # as Python prints a list or a set
        lines = replace(lines, text=pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(lines.text), 1, -1))
    elif lines.hold('"') and matches(lines.text, _QUOTED).all():  # a spreadsheet's one column
        lines = replace(lines, text=pc.utf8_trim(lines.text, '"'))
    if not separator and matches(lines.text, _INTEGERS).all():  # integers hold no separators, so any will do
        separator = SPACES
        for mark in filter(lines.hold, ',;|"'):
            lines = replace(lines, text=pc.replace_substring(lines.text, mark, " "))
    return split_minding_quotes(lines, separator or _separator(lines))


def _matrix(items: pa.Array, widths: Any) -> Sets:
    """Set ``i`` holds the next ``widths[i]`` of the items. Null is no item."""
    encoded = items.dictionary_encode()
    present = true_where(encoded.is_valid())
    places = np.repeat(np.arange(len(widths)), widths)[present], np.asarray(encoded.indices.drop_null())
    return Sets((np.ones(len(places[0]), np.bool_), places), shape=(len(widths), len(encoded.dictionary)))


def _from_cells(cells: Cells) -> Sets:
    items = cells.one_by_one().column(0)
    return _matrix(pc.if_else(pc.equal(items, ""), None, items), cells.widths)


def _titles(lines: Lines) -> int:
    """Count the lines of words above sets of integers. Above sets of words, they cannot be told from sets."""
    words = np.flatnonzero(~matches(lines.text, rf"[\[{{(]?{_INTEGERS}[\]}})]?"))
    return len(words) if len(words) and words[-1] < min(len(words), TITLE_ROWS, len(lines) // 2) else 0


def _set_apart(lines: Lines) -> int:
    """Count the few first lines that stand above the only gap near the top."""
    gaps = np.flatnonzero(np.diff(lines.numbers[:TOP]) > 1) + 1
    return int(gaps[0]) if len(gaps) == 1 and gaps[0] <= min(TITLE_ROWS, len(lines) // 2) else 0


class SetFile(Table):
    """A file of sets, as a table whose one column is the line."""

    def __init__(self, rows: Rows, layout: Layout) -> None:
        if layout.decimal:
            raise ValueError(f"{rows.lines.path}: --decimal does not apply to a file of sets")
        titles = 0 if layout.header is False else _titles(rows.lines)
        apart = _set_apart(rows.lines)
        lines = rows.lines[titles or (max(apart, 1) if layout.header else 0) :]
        super().__init__(lines.path, ["items"], [pa.chunked_array([pc.utf8_trim_whitespace(lines.text)])], len(lines))
        cells = _items(lines, rows.separator)
        integers = len(rows.doubtful) and matches(lines.text, _INTEGERS).all()
        rows.refuse_doubtful(np.full(len(rows.doubtful), not integers))
        self.sets, self._lines = _from_cells(cells), lines.numbers
        doubt = apart and not titles and layout.header is None and not matches(lines.text[:apart], _INTEGERS).all()
        if doubt and not np.isin(self.sets[:apart].indices, self.sets[apart:].indices).any():
            raise lines.error(0, "this could be a title or a set; give --header or --no-header")
        if titles:
            self.notes.append(f"skipped {titles} line(s) of title, from line {rows.lines.numbers[0]}")

    def place(self, row: int) -> str:
        return f"line {self._lines[row]}"


def column_sets(table: Table, i: int) -> Sets:
    """Read a column of text with items between blanks or delimiters, or of lists: of items, or of 0 and 1."""
    column = table.column(i).combine_chunks()
    if is_list(column.type) and not pa.types.is_nested(column.type.value_type):
        items, widths = column.flatten(), np.asarray(pc.list_value_length(column).fill_null(0))
        flags = not is_text(items.type) and widths.min() > 2 and set(items.unique()[:3].to_pylist()) <= {0, 1}
        return indicator_sets(table, [i]) if flags or pa.types.is_floating(items.type) else _matrix(items, widths)
    if not is_text(column.type):
        raise ValueError(f"{table.path}: {table.title(i)} holds values of type {column.type}, not sets")
    lines = Lines(table.path, column.cast(pa.large_string()).fill_null(""), np.arange(len(column)), "")
    delimiter = next(filter(lines.hold, DELIMITERS), SPACES)
    return _from_cells(_items(lines, None if matches(lines.text, _INTEGERS).all() else delimiter))


def indicator_sets(table: Table, places: list[int]) -> Sets:
    """Read columns of 0 and 1, one for each item."""
    matrix = table.matrix(places)
    if (bad := ((matrix != 0) & (matrix != 1)).any(axis=1)).any():
        advice = "give --columns: those of 0 and 1, or one that lists each row's items"
        raise ValueError(f"{table.path}, {table.place(int(bad.argmax()))}: coverage reads only 0 and 1; {advice}")
    return Sets(matrix != 0)


def _is_uneven(lines: Lines, separator: str) -> bool:
    counts = np.bincount(split_minding_quotes(lines, separator).widths)
    return bool(np.count_nonzero(counts) >= FEWEST_WIDTHS and 2 * counts.max() <= len(lines))


def are_ragged(rows: Rows) -> bool:
    """Say whether the lines are plainly sets: of many widths, without repeats, and all integers or all words."""
    titles = _titles(top := rows.lines[:TOP])
    lines = top[titles:]
    marks = [rows.separator] if rows.separator else list(filter(lines.hold, DELIMITERS)) or [SPACES]
    if not all(_is_uneven(lines, mark) for mark in marks):
        return False
    cells = _items(lines, marks[0])
    items = cells.one_by_one().column(0)
    if _from_cells(cells).nnz < len(items):
        return False
    if titles:  # a header as wide as the widest row is that of a table whose rows leave out their last cells
        return bool(split_minding_quotes(top, marks[0]).widths[titles - 1] != cells.widths.max())
    words = not matches(items, NUMBER).any() and (marks != [SPACES] or len(lines) >= TITLE_ROWS)
    return bool(words or matches(items, "-?[0-9]+").all())


def refuse_table(rows: Rows) -> None:
    """Refuse what would parse as sets, but is more likely a table."""
    separator = rows.separator or find_separator(rows.lines)
    top = Top(split_minding_quotes(rows.lines[:TOP], separator), separator)
    if top.width < 2 or len(top.rows) < 2 or (top.cells.widths[-len(top.data) :] != top.width).any():
        return
    cells = [row[j] for row in top.data for j in top.numeric]
    worded = [j for j in top.used if j not in top.numeric]
    headed = any(len(row) == top.width and top.words_over_numbers(i) for i, row in enumerate(top.rows[:TITLE_ROWS]))
    matrix = top.width > 2 and set(cells) <= {"0", "1"}
    below = [cell for row in top.rows[1:] for cell in row]
    named = not cells and len(set(below)) < len(below) and set(below).isdisjoint(top.rows[0])
    if named or (cells and (worded or headed or matrix or not re.fullmatch("[-0-9]*", "".join(cells)))):
        raise rows.lines.error(0, "this could be a table or one set a line; give --format table or --format sets")
