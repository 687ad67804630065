"""Ratings in delimited text.

Arrow's CSV parser reads each passage whose lines are all plain rows. A passage that holds anything else (comments,
empty rows, a header, a line break in quotes, uneven rows) goes through the rules that all text readers share.
"""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coresift.io.cells import SPACES
from coresift.io.passages import Passage, read_passages, read_top
from coresift.io.plain import has_empty, parsed_columns
from coresift.io.ratings.block import Block
from coresift.io.ratings.layout import COLONS, cut, find_header, find_separator, header_in_comment
from coresift.io.ratings.netflix import netflix_sample, with_movies
from coresift.io.ratings.pieces import Collector
from coresift.io.ratings.roles import Places, Sample, Wanted
from coresift.io.rows import LAYOUT_ROWS, TOP, filled_rows, opens_json, part_comments
from coresift.io.tables.layout import Layout
from coresift.io.tables.numerals import decimal_mark
from coresift.io.text import UNPACKERS, Lines, true_where

SEARCHED_ROWS = 1000  # in which the words of a doubtful header are looked for
CAUTION = 2  # lines further down a sorted file have longer ids, so it may have this many times fewer

_NO_ROW = r'\n[ \t"]*([#%]|[-=+|:]{2}|-[ \t,;|]+-)'  # how a comment or a rule starts


def _comment_or_rating(doubtful: Lines, i: int) -> ValueError:
    return doubtful.error(i, f"{doubtful.line(i)[:60]!r} could be a comment or a rating; give comments")


class TextFile:
    """The layout that the top of a file shows. `sample` is None if the file has no rows at all."""

    def __init__(self, path: Path, passages: Iterator[Passage], wanted: Wanted, layout: Layout) -> None:
        self.path, self._layout = path, layout
        self.sample: Sample | None = None
        self._by_movie = False
        passages, again = itertools.tee(passages)
        self._piped = None if path.is_file() else again  # a pipe cannot be opened twice
        top = read_top(passages, layout.comments, LAYOUT_ROWS, SEARCHED_ROWS)
        if len(top.rows):
            self._find_layout(top.rows, top.comment, layout.separator or top.separator, wanted)
        elif len(top.doubtful):
            raise _comment_or_rating(top.doubtful, 0)

    def _find_layout(self, lines: Lines, comments: Lines, separator: str | None, wanted: Wanted) -> None:
        if opens_json(lines):
            raise lines.error(0, "this looks like JSON; pass its columns to Ratings.from_arrays, or save them as CSV")
        if sample := netflix_sample(lines[:TOP]):
            self.sample, self._by_movie, self._separator = sample, True, ","
            self._above = int(lines.numbers[0])
            return
        self._separator = separator or find_separator(lines, wanted)
        cells = cut(lines[:SEARCHED_ROWS], self._separator)
        header, first = find_header(cells, self._separator, wanted, self._layout.header)
        self._above = int(cells.numbers[first - 1]) if first else 0  # lines of title and header
        if header is None and not first and self._layout.header is None:
            header = header_in_comment(comments, cells, self._separator, wanted)
            self._above = int(cells.numbers[0]) - 1 if header else 0
        top = cells[first : first + TOP]
        width = len(header) if header else mode(top.widths.tolist())
        self.sample = Sample(self.path, header, [top.column(i).to_pylist() for i in range(width)])

    def read(self, sample: Sample, places: Places, text_ids: bool, pieces: Collector) -> None:
        used = [i for i in places if i is not None]
        figures = [cell for i in used[2:] for cell in sample.columns[i]]
        usual = decimal_mark(pa.array(figures, pa.large_string()))
        left = 0 if self.path.suffix.lower() in UNPACKERS else self.path.stat().st_size
        passages = self._piped or read_passages(self.path, self._layout.encoding)
        for passage in with_movies(passages) if self._by_movie else passages:
            if plain := self._plain_columns(passage, sample, used):
                columns, numbers = plain, np.arange(passage.first, passage.first + passage.line_count)
            else:
                columns, numbers = self._columns(passage, sample, used)
            if len(numbers):
                # Semicolons come from countries where "1.200" is likely to be a thousand and more.
                in_doubt = self._separator == ";" and "." in passage.text
                decimal = self._layout.decimal, usual or ("," if in_doubt else None)
                pieces.add(Block(self.path, sample.header, columns, numbers, False, decimal).piece(places, text_ids))
            if (left := left - len(passage.text) - 1) > 0:
                pieces.admit(str(self.path), left * len(numbers) // (CAUTION * (len(passage.text.encode()) + 1)))

    def _plain_columns(self, passage: Passage, sample: Sample, used: list[int]) -> dict[int, pa.Array] | None:
        """Return the `used` columns, if each line of the passage is a plain row."""
        text, mark = passage.text, self._separator
        if passage.first <= max(self._above, 1):
            return None
        if any(character in text for character in "#%-=") and re.search(_NO_ROW, f"\n{text}"):
            return None
        if mark == COLONS:
            text, mark = text.replace(COLONS, "\t"), "\t"
        if mark != SPACES and '"' in text and f'{mark} "' in text:
            return None
        if (columns := parsed_columns(text, passage.line_count, mark, len(sample.columns), used)) is None:
            return None
        if mark != SPACES and (not text.isascii() or any(blank in text for blank in " \t" if blank != mark)):
            columns = {i: pc.utf8_trim_whitespace(column) for i, column in columns.items()}
        return None if has_empty(columns.values()) or _repeats_header(sample, columns, used).any() else columns

    def _columns(self, passage: Passage, sample: Sample, used: list[int]) -> tuple[dict[int, pa.Array], np.ndarray]:
        """Return the `used` columns, and the line of each row."""
        lines, _ = filled_rows(passage.lines())
        lines, _, doubtful = part_comments(lines[lines.numbers > self._above], self._layout.comments)
        width = len(sample.columns)
        if len(doubtful) and (fitting := cut(doubtful, self._separator).widths == width).any():
            raise _comment_or_rating(doubtful, int(fitting.argmax()))
        if not len(lines):
            return {}, lines.numbers
        cells = cut(lines, self._separator)
        short = cells.widths < (width if self._separator == SPACES else max(used[:2]) + 1)
        cells.refuse(short | cells.filled_beyond(width), f"expected {width} fields")
        columns = {i: cells.column(i) for i in used}
        if (repeats := _repeats_header(sample, columns, used)).any():
            return {i: column.filter(~repeats) for i, column in columns.items()}, cells.numbers[~repeats]
        return columns, cells.numbers


def _repeats_header(sample: Sample, columns: dict[int, pa.Array], used: list[int]) -> np.ndarray:
    """Files joined end to end repeat their header."""
    if not sample.header or all(sample.header[i].isdecimal() for i in used[:2]):
        return np.zeros(len(columns[used[0]]), np.bool_)
    user, item = (true_where(pc.equal(pc.ascii_lower(columns[i]), sample.header[i].lower())) for i in used[:2])
    return np.logical_and(user, item)
