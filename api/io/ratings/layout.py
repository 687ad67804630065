"""Finds the separator, the title and the header of ratings in text."""

import re
from dataclasses import replace

import pyarrow.compute as pc

from coresift.io import columns
from coresift.io.cells import SPACES, Cells, split_minding_quotes
from coresift.io.edge_list import records
from coresift.io.ratings.roles import Wanted, named_roles
from coresift.io.ratings.times import looks_like_time
from coresift.io.rows import DELIMITERS, TITLE_ROWS, TOP
from coresift.io.tables import numerals
from coresift.io.tables.header import lacks_row_names
from coresift.io.text import Lines

COLONS = "::"


def cut(lines: Lines, separator: str) -> Cells:
    if separator == COLONS:  # the rules of quoting know only separators of one character
        return split_minding_quotes(replace(lines, text=pc.replace_substring(lines.text, COLONS, "\t")), "\t")
    return split_minding_quotes(lines, separator)


def _is_figure(cell: str) -> bool:
    return bool(re.fullmatch(numerals.NUMBER, cell)) or looks_like_time(cell)


def _names_columns(row: list[str], wanted: Wanted) -> bool:
    return len(named_roles(row[:TOP], wanted)) > 1


def find_separator(lines: Lines, wanted: Wanted) -> str:
    """Take the mark that cuts a header into usual names; or else the one that an edge list would have."""
    top = replace(lines[:TOP], text=pc.utf8_slice_codeunits(lines.text[:TOP], 0, 10_000))
    lower = top.text[min(TITLE_ROWS, len(top) // 2) :]
    for mark in [COLONS, *DELIMITERS, SPACES]:
        if pc.any(pc.match_substring_regex(lower, r"\s" if mark == SPACES else re.escape(mark))).as_py():
            rows = cut(top[: TITLE_ROWS + 2], mark).rows()
            pairs = zip(rows, rows[1:] or rows, strict=False)
            if any(_names_columns(row, wanted) and (mark != SPACES or len(row) == len(below)) for row, below in pairs):
                return mark
    if numerals.matches(lower, r"[^:,;|\t]+::.+").all():
        return COLONS
    if numerals.matches(lower, r"[^,]*;[^,]*;[^,]*([0-9],[0-9][^,]*)*").all():  # any commas are decimal ones
        return ";"
    return records.find_separator(lines, columns.Wanted(None, None, None))


def _is_header(cells: Cells) -> bool:
    """Say whether the first row, whose words are not the usual ones, is a header."""
    row, *below = cells[:TOP].rows()
    under = [[other[i] for other in below if i < len(other)] for i in range(min(len(row), TOP))]
    figures = [2 * sum(map(_is_figure, column)) > len(column) for column in under]
    counted = [str(i) for i in range(len(row))]
    if below and len(row) > 1 and row in (counted, ["", *counted[:-1]]):  # pandas, for columns without names
        return not row[0] or any(not any(cell.isdecimal() for cell in column) for column in under)
    filled = [cell for cell in row if cell]
    if not below or not all(numerals.is_word(cell) and not looks_like_time(cell) for cell in filled):
        return False
    recur = [pc.sum(pc.equal(cells.column(i), row[i])).as_py() > 1 for i in range(min(len(row), 2)) if row[i]]
    if any(figures):
        return not any(recur) or row in below
    forms = [re.sub(r"[0-9]+", "0", cell) for cell in (row[0], below[0][0])]
    if any(recur) or forms[0] == forms[1] or all(re.search("[0-9]", cell) for cell in filled):
        return False
    raise cells.error(0, f"{row[:4]} could be a header or a rating; give header")


def find_header(cells: Cells, separator: str, wanted: Wanted, header: bool | None) -> tuple[list[str] | None, int]:
    """Return the header if there is one, and the first row of ratings. `header` is the caller's word."""
    rows = cells[:TOP].rows()
    shapes = [sum(map(bool, row)) for row in rows]
    usual = max(reversed(shapes), key=shapes.count)

    def headed(i: int) -> tuple[list[str], int]:
        return [""] * lacks_row_names(cells[i:]) + rows[i], i + 1

    def is_title(i: int) -> bool:
        odd = shapes[i] != usual if separator == SPACES else shapes[i] < usual
        words = [cell for cell in rows[i] if cell]
        if separator != SPACES and len(words) > 1 and (cells.widths[i] == cells.widths[i + 1] or len(words) > 2):
            return False
        return odd and numerals.is_word(words[0] if words else "") and not lacks_row_names(cells[i:])

    if header is not False:
        named = []
        for i, row in enumerate(rows[: TITLE_ROWS + 1]):
            if _names_columns(row, wanted):
                named.append(i)
            elif shapes[i] >= usual and any(map(_is_figure, row[:2] if separator == SPACES else row)):
                break  # a rating, which no header can follow
        if named:  # a title may hold usual names too, but not in the table's shape
            return headed(min(named, key=lambda i: (abs(shapes[i] - usual), -len(named_roles(rows[i], wanted)))))
    last = min(TITLE_ROWS, len(rows) - 1)
    first = next((i for i in range(last) if not is_title(i)), last)
    expected = any(isinstance(name, str) for name in wanted) and not any(map(_is_figure, rows[first]))
    if header or (header is None and (expected or _is_header(cells[first:]))):
        return headed(first)
    # Without a header, a short row of text ids is no title but a broken rating, unless a blank line sets it apart.
    apart = first and cells.numbers[first] > cells.numbers[first - 1] + 1
    return None, first if apart or _is_figure(rows[first][0]) else 0


def header_in_comment(comments: Lines, cells: Cells, separator: str, wanted: Wanted) -> list[str] | None:
    """``numpy.savetxt`` names the columns in the last comment above the rows."""
    above = comments[comments.numbers < cells.numbers[0]][-1:]
    if not len(above):
        return None
    row = cut(replace(above, text=pc.utf8_ltrim(above.text, "#% \t")), separator).row(0)
    return row if len(row) == cells.widths[0] and _names_columns(row, wanted) else None
