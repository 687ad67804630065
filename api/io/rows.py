"""Cuts text into rows of any lengths. `pyarrow.csv` takes only rows of one length, and no comments between them."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data.cells import SPREADSHEET_ERROR, as_mask, matches
from coresift.data.errors import InputError, Option
from coresift.io.text import Block
from coresift.kernels.types import I64Array

BLANKS = " "
"""As a separator: any run of spaces and tabs."""

# While lines are cut, characters that Unicode reserves for a program's own use stand for those within quotes.
_QUOTED, _NEWLINE, _SEPARATOR, _TAB = "\ufdd0\ufdd1\ufdd2\ufdd3"
_QUOTED_CELL = re.compile(r'"((?:[^"]++|"")*+)"')
# Blanks and separators alone, a rule under a header, or psql's count of rows
EMPTY_ROW = rf"[\s\pZ\x0b\x1c-\x1f\x85,;|{_QUOTED}]*|[\s,;|+:]*[-=]{{2}}[\s,;|+:=-]*|(-[\s,;|]+)+-?|\([0-9]+ rows?\)"
# What may follow a row: a comment after a number or, between blanks, any comment or NetworkX's attributes
REMARK = rf"([\s,;|:]{_QUOTED}?[-+]?[0-9][0-9.eE+-]*)\s+#.*$"
_REMARK_BETWEEN_BLANKS = r"(\S)\s+(#\s.*|\{.*\})\s*$"
DATE_THEN_CLOCK = r"(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}) (\d\d?:[0-9:.]+)(?: ([-+]\d\d:?\d\d|UTC|[AP]M))?"


@dataclass(frozen=True)
class Syntax:
    """How lines are cut into cells."""

    separator: str
    comment_marks: str = "#%"
    has_quotes: bool = True
    joins_clocks: bool = False
    """Whether a date and the time of day after it are one cell, though a blank parts them."""
    is_wrapped: bool = False
    """Whether each line stands in brackets or quotes, as Python prints a list and a spreadsheet saves one column."""


@dataclass(frozen=True)
class Rows:
    """Rows of text cells: row i is ``cells[starts[i] : starts[i] + widths[i]]``, and starts on line ``lines[i]``."""

    file: Path
    cells: pa.Array
    starts: I64Array
    widths: I64Array
    lines: I64Array
    texts: pa.Array
    is_comment: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, chosen: Any) -> "Rows":
        texts = self.texts[chosen] if isinstance(chosen, slice) else self.texts.filter(chosen)
        arrays = {name: getattr(self, name)[chosen] for name in ("starts", "widths", "lines", "is_comment")}
        return replace(self, texts=texts, **arrays)

    def row(self, i: int, most: int = 2**31) -> list[str]:
        return list(self.cells.slice(self.starts[i], min(self.widths[i], most)).to_pylist())

    def text(self, i: int) -> str:
        """Return a row's line. A quoted cell starts with a quote, but does not end with one."""
        return str(self.texts[i].as_py()).translate({ord(_QUOTED): '"', ord(_NEWLINE): " ", ord(_SEPARATOR): " "})

    def column(self, i: int) -> pa.Array:
        """Return a column, with "" where a row is too short."""
        return self.cells.take(pa.array(self.starts + i, mask=self.widths <= i)).fill_null("")

    def lists(self) -> pa.Array:
        """Return each row as a list, without its empty cells."""
        ends = np.cumsum(self.widths)
        cells = self.cells.take(np.repeat(self.starts - ends + self.widths, self.widths) + np.arange(self.widths.sum()))
        filled = np.asarray(pc.binary_length(cells)) > 0
        offsets = np.append(0, np.cumsum(filled))[np.append(0, ends)]
        return pa.ListArray.from_arrays(offsets.astype(np.int32), cells.filter(filled))

    def filled_beyond(self, width: int) -> NDArray[np.bool_]:
        """Say which rows have text after their first `width` cells."""
        if not (self.widths > width).any():
            return np.zeros(len(self), np.bool_)
        rest = replace(self, starts=self.starts + width, widths=np.maximum(self.widths - width, 0))
        return np.asarray(pc.list_value_length(rest.lists())) > 0

    def error(self, i: int, *problem: str | Option) -> InputError:
        return InputError(*problem, file=self.file, line=self.lines[i])

    def refuse(self, bad: NDArray[np.bool_], problem: str, *advice: str | Option) -> None:
        """Raise for the first bad row, if there is one."""
        if bad.any():
            text = self.text(i := int(bad.argmax()))
            raise self.error(i, f"{problem}, but found {text[:60] + '...' * (len(text) > 60)!r}", *advice)


def _masks(separator: str) -> list[tuple[str, str]]:
    return [("\n", _NEWLINE), (separator, _SEPARATOR), *([("\t", _TAB)] if separator == BLANKS else [])]


def _mask_quoted(block: Block, text: str, syntax: Syntax, is_cut_off: bool) -> str:
    """Take the quotes off each quoted cell, and hide the separators and line ends within it."""
    masks = _masks(syntax.separator)
    parts: list[str] = []
    done = position = line_start = 0  # copied up to `done`, and searched up to `position`
    breaks = ("\n", syntax.separator, *("\t" * (syntax.separator == BLANKS)))
    comment = re.compile(rf"[ \t]*+(?!{SPREADSHEET_ERROR})[{syntax.comment_marks}]" if syntax.comment_marks else "(?!)")
    while (start := text.find('"', position)) >= 0:
        line_start = text.rfind("\n", position, start) + 1 or line_start
        before = text[position:start] if syntax.separator == BLANKS else text[position:start].rstrip(" ")
        opens_cell = before.endswith(breaks) or (position == 0 and not before)
        position = start + 1
        if not opens_cell or comment.match(text, line_start):
            continue
        cell = _QUOTED_CELL.match(text, start)
        if cell is None and is_cut_off:
            return "".join([*parts, text[done:line_start]])
        if cell is None or ("\n" in cell[1] and not text.startswith((*breaks, " "), cell.end())):
            raise InputError(
                "a quote is never closed", file=block.file, line=block.first_line + text.count("\n", 0, start)
            )
        content = cell[1].replace('""', '"')
        for character, mask in masks:
            content = content.replace(character, mask)
        parts += text[done:start], _QUOTED, content
        done = position = cell.end()
    return "".join([*parts, text[done:]])


def split(block: Block, syntax: Syntax, is_cut_off: bool = False) -> Rows:
    """Cut a block into rows, and those into cells without the blanks around them. Empty rows are left out.

    If the block `is_cut_off`, it may end within a quoted cell, whose row is then dropped.
    """
    text, separator = block.text().replace("\r\n", "\n"), syntax.separator
    if syntax.is_wrapped:
        text = re.sub(r'(?m)^[ \t]*[\[{("]|[\]})"][ \t]*$', "", text)
    is_masked = syntax.has_quotes and '"' in text
    if is_masked:
        text = _mask_quoted(block, text, syntax, is_cut_off)
    texts = pc.split_pattern(pa.array([text]), "\n").values[:-1]
    lines = np.arange(block.first_line, block.first_line + len(texts))
    if is_masked and _NEWLINE in text:
        lines[1:] += np.cumsum(np.asarray(pc.count_substring(texts, _NEWLINE)))[:-1]
    filled = ~matches(texts, EMPTY_ROW)
    texts, lines = texts.filter(filled), lines[filled]

    is_comment = np.zeros(len(texts), np.bool_)
    if any(mark in text for mark in syntax.comment_marks):
        is_comment = as_mask(pc.match_substring_regex(texts, rf"^\s*[{syntax.comment_marks}]"))
        is_comment[is_comment] = ~matches(texts.filter(is_comment), f"{SPREADSHEET_ERROR}.*")
    bare = texts
    if syntax.comment_marks and "#" in text:
        bare = pc.replace_substring_regex(bare, REMARK, r"\1")
    if separator == BLANKS and syntax.has_quotes and ("{" in text or (syntax.comment_marks and "#" in text)):
        bare = pc.replace_substring_regex(bare, _REMARK_BETWEEN_BLANKS, r"\1")
    if syntax.joins_clocks:
        bare = pc.replace_substring_regex(bare, DATE_THEN_CLOCK, r"\1T\2\3")

    if separator == BLANKS:
        lists = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(bare))
    else:
        lists = pc.split_pattern(bare, separator)
    cells, offsets = lists.values, np.asarray(lists.offsets, np.int64)
    for character, mask in [("", _QUOTED), *_masks(separator)] if is_masked else []:
        cells = pc.replace_substring(cells, mask, character) if mask in text else cells
    if separator != BLANKS or is_masked:
        cells = pc.utf8_trim_whitespace(cells)
    return Rows(block.file, cells, offsets[:-1], np.diff(offsets), lines, texts, is_comment)
