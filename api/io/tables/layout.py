"""Finds the rows of a text table, their separator and their header."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mode
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from coresift.io.cells import SPACES, split_minding_quotes
from coresift.io.rows import DELIMITERS, TITLE_ROWS, TOP, check_separator, filled_rows, opens_json, part_comments
from coresift.io.tables.header import Top, lacks_row_names
from coresift.io.tables.numerals import NUMBER, is_word, matches
from coresift.io.text import Lines, read_lines, true_where


class Layout(NamedTuple):
    """What the caller says of a text file. None is to find out."""

    separator: str | None = None
    header: bool | None = None
    comments: bool | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"


class Rows(NamedTuple):
    lines: Lines
    comments: Lines
    doubtful: Lines
    """The comments that may be rows."""
    separator: str | None
    """As given or declared."""

    def refuse_doubtful(self, fitting: np.ndarray) -> None:
        if fitting.any():
            found = self.doubtful.line(i := int(fitting.argmax()))[:60]
            raise self.doubtful.error(i, f"{found!r} could be a comment or a row; give --comments or --no-comments")


def find_rows(path: Path, layout: Layout) -> Rows:
    check_separator(layout.separator)
    lines, declared = filled_rows(read_lines(path, layout.encoding))
    rows = Rows(*part_comments(lines, layout.comments), layout.separator or declared)
    if not len(rows.lines):
        rows.refuse_doubtful(np.ones(len(rows.doubtful), np.bool_))
        raise ValueError(f"{path}: has no rows")
    if opens_json(rows.lines):
        raise rows.lines.error(0, "this looks like JSON; save it as CSV or Parquet")
    return rows


def find_separator(lines: Lines) -> str:
    """Of the marks that cut most lines, take the one that lays bare most digits of numbers.

    Text holds blanks, so they win over a delimiter only if they cut the lines as evenly.
    """
    top = replace(lines[:TOP], text=pc.utf8_slice_codeunits(lines.text[:TOP], 0, 10_000))
    scores = {}
    for mark in DELIMITERS + SPACES:
        cells = split_minding_quotes(top, mark)
        width = mode(cells.widths[min(TITLE_ROWS, len(cells) // 2) :].tolist())
        if width > 1 or mark == SPACES:
            text = (even := cells[cells.widths == width]).one_by_one().column(0)
            scores[mark] = (int(np.asarray(pc.binary_length(text))[matches(text, NUMBER)].sum()), len(even), width)
    digits, even_rows, width = scores.pop(SPACES)
    if not scores:
        return SPACES if digits else ","
    best = max(scores, key=lambda mark: scores[mark][0])
    blanks = width > 1 and digits > scores[best][0] and (even_rows >= scores[best][1] or not scores[best][0])
    return SPACES if blanks else best


def _header_in_comment(rows: Rows, separator: str, width: int) -> Lines:
    """``numpy.savetxt`` names the columns in the last comment above the rows."""
    above = rows.comments[rows.comments.numbers < rows.lines.numbers[0]][-1:]
    cells = split_minding_quotes(above := replace(above, text=pc.utf8_ltrim(above.text, "#% ")), separator)
    return above if len(above) and cells.widths[0] == width and all(map(is_word, cells.row(0)[1:])) else above[:0]


def find_body(rows: Rows, layout: Layout, names: Sequence[str]) -> tuple[Lines, str, list[str] | None, Lines]:
    """Return the data's lines, their separator, the header, and the titles above it."""
    lines, separator = rows.lines, rows.separator or find_separator(rows.lines)
    top = Top(split_minding_quotes(lines[:TOP], separator), separator)
    headed, first = top.find(layout.header, names)
    titles, head, body = lines[:first], lines[first : first + headed], lines[first + headed :]
    header = [""] * lacks_row_names(top.cells[first:]) + top.cells.row(first) if headed else None
    if not (headed or first or layout.header is False) and len(head := _header_in_comment(rows, separator, top.width)):
        header = split_minding_quotes(head, separator).row(0)
    fitting = split_minding_quotes(rows.doubtful, separator).widths == top.width
    rows.refuse_doubtful(fitting & (rows.doubtful.numbers > (head.numbers[0] if header else 0)))
    if header:  # files joined end to end repeat it
        body = body[true_where(pc.not_equal(body.text, head.line(0)))]
    one_name = first and not header and layout.header is None and re.fullmatch(r"[^\s,]+", lines.line(first - 1))
    if one_name and not rows.separator and matches(body.text[:TOP], "-?[0-9]+,[0-9]+").all():
        raise body.error(0, "this could be two integers, or one number with a decimal comma; give --separator")
    return body, separator, header, titles
