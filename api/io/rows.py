"""Which lines of a delimited file are rows, whatever the rows hold."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.io.text import Lines, true_where

DELIMITERS = "\t,;|"
TOP = 100  # lines that show the layout
TITLE_ROWS = 20  # at most
LAYOUT_ROWS = TITLE_ROWS + 2 + TOP  # a title, a header, and the rows that show the layout

SPREADSHEET_ERROR = r"#(N/A|REF!|DIV/0!|VALUE!|NAME\?|NULL!|NUM!)"
MISSING = rf"(?i:na|n/a|nan|null|none|<na>|\\N|\?|-|{SPREADSHEET_ERROR})"

# Blanks and separators alone, or with the dashes of a rule under a header.
_EMPTY = r'^[\s\pZ\x0b\x1c-\x1f\x85,;|"]*$|^[\s,;|+:]*[-=]{2}[\s,;|+:=-]*$|^(-[\s,;|]+)+-?$'
_EMPTY_INITIALS = ' \t\v\f\x1c\x1d\x1e\x1f\xa0\u1680\u2000\u3000,;|"+:=-'


def check_separator(separator: Any) -> None:
    if separator is not None and (not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n'):
        raise ValueError(f"separator must be one character, other than a quote or a line end, not {separator!r}")


def row_starts(lines: Lines) -> tuple[NDArray[np.bool_], int | None]:
    """Say which lines start a row, and which line, if any, opens a quote that stays open."""
    odd = np.flatnonzero(np.asarray(pc.count_substring(lines.text, '"')) % 2)
    opens = true_where(pc.match_substring_regex(lines.text.take(odd), r'^([^#%].*([\s,;|]|::)|\s*)"([^"]|"")*$'))
    starts_row, i = np.ones(len(lines), np.bool_), 0
    while i < len(odd):
        if opens[i]:
            if i + 1 == len(odd):
                return starts_row, int(odd[i])
            starts_row[odd[i] + 1 : odd[i + 1] + 1] = False
        i += 1 + opens[i]
    return starts_row, None


def join_quoted(lines: Lines) -> Lines:
    """Make one line of a row whose quoted cell runs over several, before any of them is taken for a comment."""
    if not lines.hold('"'):
        return lines
    starts_row, unclosed = row_starts(lines)
    if unclosed is not None:
        raise lines.error(unclosed, "a quote is never closed")
    rows = pa.LargeListArray.from_arrays(np.append(np.flatnonzero(starts_row), len(lines)), lines.text)
    return replace(
        lines, text=pc.binary_join(rows, pa.scalar("\n", pa.large_string())), numbers=lines.numbers[starts_row]
    )


def without_empty(lines: Lines) -> Lines:
    lines = join_quoted(lines)
    return lines[~lines.matching(_EMPTY, _EMPTY_INITIALS)]


def filled_rows(lines: Lines) -> tuple[Lines, str | None]:
    """Return the rows that are not empty, and the separator that Excel's ``sep=`` line declares."""
    lines = without_empty(lines)
    if len(lines) and (declared := re.fullmatch(r"sep=(.)", lines.line(0))):
        return lines[1:], declared[1]
    return lines, None


def part_comments(lines: Lines, comments: bool | None) -> tuple[Lines, Lines, Lines]:
    """Return the rows, the comments, and those comments that may be rows: ``#love`` could be either."""
    marked = lines.matching(r"^\s*[#%]", " \t#%") & (comments is not False)
    marked[marked] = ~lines[marked].matching(f"^{SPREADSHEET_ERROR}", "#")
    found = lines[marked]
    return lines[~marked], found, found[found.matching(r"^\s*[#%][^\s#%=*-]", " \t#%") & (comments is None)]


def opens_json(lines: Lines) -> bool:
    return bool(re.match(r'\s*(\{\s*("|$)|\[\s*([\[{]|$))', lines.line(0)))
