"""Cuts text into rows of any lengths. `pyarrow.csv` takes only rows of one length, and no comments between them."""

import itertools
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
_QUOTED, _NEWLINE, _SEPARATOR, _TAB, _HASH = "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4"
_SHOWN = str.maketrans({_QUOTED: '"', _NEWLINE: " ", _SEPARATOR: " ", _TAB: " ", _HASH: "#"})
_QUOTED_CELL = re.compile(r'"((?:[^"]++|"")*+)"')

ROW_COUNT = r"\([0-9]+ rows?( affected)?\)|[0-9]+ rows? (selected\.?|in set.*)|only showing top [0-9]+ rows?"
"""What databases print under a table."""
EMPTY_ROW = rf"[\s\pZ\x0b\x1c-\x1f\x85,;|{_QUOTED}]*|[\s,;|+:]*[-=]{{2}}[\s,;|+:=-]*|{ROW_COUNT}"
"""Blanks and separators alone, a rule such as ``---+---``, or a count of rows."""
_ATTRIBUTES = r"(\S)\s+\{.*\}\s*$"  # as NetworkX writes them after an edge
_WEIGHT = r"\s\{.*'weight': (?:np\.\w+\()?([^,)}]+).*\}\s*$"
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
    head_separator: str | None = None
    """Another separator, which follows the first item of a list."""
    reads_weights: bool = False
    """Whether NetworkX's ``{'weight': 3}`` after an edge is a cell, 3."""

    @property
    def remark(self) -> str:
        """The pattern of a comment after a row. Its two groups hold the end of the row.

        It follows a number, so ``Area 51 #3`` has none. Between blanks, ``#`` and a blank start one after any cell.
        """
        number = rf"{_QUOTED}?[-+]?[0-9][0-9.eE+-]*"
        if self.separator == BLANKS:
            return rf"(\s{number})\s+#.*$|(\S)\s+#\s.*$"
        mark, blank = re.escape(self.separator), " " if self.separator == "\t" else "[ \t]"
        return rf"({mark} *{number}){blank}+#(?: .*|[^{mark}]*)()$"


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

    def _first_cells(self, widths: I64Array) -> tuple[pa.Array, I64Array]:
        """Return so many cells of each row, end to end, and the rows' bounds among them."""
        bounds = np.append(0, np.cumsum(widths))
        return self.cells.take(np.repeat(self.starts - bounds[:-1], widths) + np.arange(bounds[-1])), bounds

    def as_lists(self, most: int = 2**31) -> list[list[str]]:
        cells, bounds = self._first_cells(np.minimum(self.widths, most))
        flat = cells.to_numpy(zero_copy_only=False).tolist()
        return [flat[start:end] for start, end in itertools.pairwise(bounds.tolist())]

    def text(self, i: int) -> str:
        """Return a row's line. A quoted cell starts with a quote, but does not end with one."""
        return str(self.texts[i].as_py()).translate(_SHOWN)

    def column(self, i: int) -> pa.Array:
        """Return a column, with "" where a row is too short."""
        return self.cells.take(pa.array(self.starts + i, mask=self.widths <= i)).fill_null("")

    def lists(self) -> pa.Array:
        """Return each row as a list, without its empty cells."""
        cells, bounds = self._first_cells(self.widths)
        filled = np.asarray(pc.binary_length(cells)) > 0
        offsets = np.append(0, np.cumsum(filled))[bounds]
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
    return [("\n", _NEWLINE), (separator, _SEPARATOR), ("#", _HASH), *([("\t", _TAB)] if separator == BLANKS else [])]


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


def _without_remarks(lines: pa.Array, text: str, syntax: Syntax) -> pa.Array:
    """Return the lines of `text` ready to be cut at each separator."""
    if syntax.comment_marks and "#" in text:
        lines = pc.replace_substring_regex(lines, syntax.remark, r"\1\2")
    if syntax.separator == BLANKS and "{" in text:
        if syntax.reads_weights:
            lines = pc.replace_substring_regex(lines, _WEIGHT, r" \1")
        lines = pc.replace_substring_regex(lines, _ATTRIBUTES, r"\1")
    if syntax.joins_clocks:
        lines = pc.replace_substring_regex(lines, DATE_THEN_CLOCK, r"\1T\2\3")
    if syntax.head_separator:
        lines = pc.replace_substring(lines, syntax.head_separator, syntax.separator)
    return lines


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
    bare = _without_remarks(texts, text, syntax)

    if separator == BLANKS:
        lists = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(bare))
    else:
        lists = pc.split_pattern(bare, separator)
    cells, offsets = lists.values, np.asarray(lists.offsets, np.int64)
    for character, mask in [("", _QUOTED), *_masks(separator)] if is_masked else []:
        cells = pc.replace_substring(cells, mask, character) if mask in text else cells
    if separator != BLANKS or is_masked or not text.isascii():
        cells = pc.utf8_trim_whitespace(cells)
    return Rows(block.file, cells, offsets[:-1], np.diff(offsets), lines, texts, is_comment)
