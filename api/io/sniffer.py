"""Finds the dialect of delimited text from the top of a file: its separator, its titles and its header.

All tolerance of how people save tables is here, and is the same for graphs, ratings, tables, sets and events. The
evidence is the usual names of columns, and the columns that hold figures (numbers or dates) further down. A row whose
words occur again as cells is never dropped. Where the file cannot settle something, the error names the option
that does.
"""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from coresift.data import cells, roles
from coresift.data.cells import DELIMITERS, DecimalMark, is_integer
from coresift.data.dates import looks_like_date
from coresift.data.errors import InputError, Option
from coresift.data.table import SAMPLE_ROWS
from coresift.io.options import FileOptions
from coresift.io.rows import BLANKS, DATE_THEN_CLOCK, Rows, Syntax, split
from coresift.io.text import Block

MAX_TITLE_ROWS = 20
MAX_COLUMNS = 100  # that are looked at
SMALL_FILE_ROWS = 20  # in so few rows, a first one that shares no word with the rest is nothing unusual
MIN_LIST_LENGTHS = 3  # rows of fewer different lengths may be a table with a damaged row
YEARS = range(1800, 2200)

_QUANTITY, _NO_VALUE = re.compile(cells.QUANTITY), re.compile(cells.NO_VALUE)
_NUMBER = re.compile(cells.NUMBER)
_DOUBTFUL_COMMENT = r"\s*[#%][^\s#%=*-].*"
_ROW_NAMES = re.compile(r"(.+ )?(id|name)|index|label|class|sample|unnamed 0")
_HEADER_OR_ROW = (
    "; pass ",
    Option("header", True),
    " if it holds names, or ",
    Option("header", False),
    " if it is a row",
)


@dataclass(frozen=True)
class Dialect:
    """The layout of a delimited file."""

    syntax: Syntax
    width: int | None
    """The number of columns, or None if each row is a list of any length."""
    first_line: int = 1
    """The first line below the titles and the header."""
    header: list[str] | None = None
    decimal: DecimalMark = field(default_factory=DecimalMark)
    titles: tuple[int, ...] = ()
    """The lines that were skipped as titles."""
    has_usual_header: bool = False
    doubts_comments: bool = False
    """Whether a line such as ``#love,art`` could be a row, which is then an error."""
    unproved: tuple[str, ...] = ()
    """The words of a first row that may be a header. It is a row only if one of them occurs again."""
    promised_rows: int | None = None
    """The number of rows that a first line ``n m`` gives."""
    directed: bool | None = None
    bipartite: bool = False


def _is_figure(cell: str) -> bool:
    return (bool(_QUANTITY.fullmatch(cell)) and not _NO_VALUE.fullmatch(cell)) or looks_like_date(cell)


def _is_word(cell: str) -> bool:
    return not (_NO_VALUE.fullmatch(cell) or _is_figure(cell))


def _filled(row: list[str]) -> list[str]:
    return [cell for cell in row if cell]


def _usual(values: list[int]) -> int:
    """Return the most common value, or the last of several."""
    return Counter(reversed(values)).most_common(1)[0][0]


class _Top:
    """The first rows of a file under one syntax. Those in the lower half are taken to be data."""

    def __init__(self, block: Block, syntax: Syntax, names: list[str]) -> None:
        self.syntax, self.names, self.is_blank_separated = syntax, names, syntax.separator == BLANKS
        rows = split(block, syntax, is_cut_off=not block.is_last)
        self.comments = rows[rows.is_comment]
        self.source = rows[~rows.is_comment][: MAX_TITLE_ROWS + 2 + SAMPLE_ROWS]
        self.rows = [self.source.row(i, MAX_COLUMNS) for i in range(len(self.source))] or [[""]]
        self.widths: list[int] = self.source.widths.tolist() or [1]
        with_figure = next((i for i, row in enumerate(self.rows) if any(map(_is_figure, row))), 0)
        lower = min(MAX_TITLE_ROWS, max(len(self.rows) // 2, with_figure))
        self.data = self.rows[lower:]
        self.width = _usual(self.widths[lower:] if self.is_blank_separated else sorted(self.widths[lower:]))
        self.columns = [[row[j] for row in self.data if j < len(row)] for j in range(min(self.width, MAX_COLUMNS))]
        self.used = [j for j, column in enumerate(self.columns) if any(column)]
        some = [column[:MAX_TITLE_ROWS] for column in self.columns]
        self.figures = [j for j in self.used if sum(map(_is_figure, some[j])) > sum(map(_is_word, some[j]))]

    def over_figures(self, i: int) -> list[str]:
        return [self.rows[i][j] for j in self.figures if j < len(self.rows[i])]

    def words_over_figures(self, i: int) -> list[str]:
        """Among codes such as 71053 and 85123A, a word with a digit is one more code."""
        row = self.rows[i]
        words = [j for j in self.figures if j < len(row) and _is_word(row[j])]
        return [row[j] for j in words if not re.search("[0-9]", row[j]) or not any(map(_is_word, self.columns[j]))]

    def lacks_row_names(self, i: int) -> bool:
        """Say whether row i is a header without a cell for the names of the rows, as R and pandas print it."""
        if i + 1 >= len(self.rows) or not 1 < self.widths[i] == self.widths[i + 1] - 1 or not self.rows[i + 1][-1]:
            return False
        own, below = self.source.text(i), self.source.text(i + 1)
        return own[0] == below[0] == '"' or (self.is_blank_separated and own[0] == " " and self.rows[i + 1][0] == "0")

    def is_sentence(self, i: int) -> bool:
        """Say whether a row is punctuated as a sentence, or ends in a date, where the rows of data do not."""
        row, texts = self.rows[i], [self.source.text(j) for j in (i, len(self.source) - 1)]
        if i >= len(self.rows) - 1 or i > MAX_TITLE_ROWS or not _is_word(row[0]):
            return False
        own, last = (bool(re.search(r"[,:;] ", text)) for text in texts)
        if own and not last and (self.is_blank_separated or self.widths[i] != self.width or any(map(_is_figure, row))):
            return True
        is_dated = looks_like_date(row[-1]) and not any(looks_like_date(other[-1]) for other in self.rows[i + 1 :])
        return self.is_blank_separated and is_dated and all(map(_is_word, row[:-1]))

    def fits(self, i: int) -> bool:
        """Say whether a row has the table's shape. Between delimiters, any row of several cells has."""
        if self.is_blank_separated or self.width == 1:
            has_shape = self.widths[i] == self.width or self.lacks_row_names(i)
        else:
            has_shape = len(_filled(self.rows[i])) >= min(2, len(self.used))
        return has_shape and not (self.is_sentence(i) and not self.recurs(self.rows[i], i))

    def is_over_codes(self, i: int) -> bool:
        """Say whether a row has no digit, although all cells below have, as U17, hashes and addresses do."""
        below = [cell for row in self.rows[i + 1 :] for cell in _filled(row)]
        has_digits = [any(map(str.isdigit, cell)) for cell in below]
        return len(self.rows) > i + 2 and all(has_digits) and not any(map(str.isdigit, "".join(self.rows[i])))

    def is_data(self, i: int) -> bool:
        over = self.over_figures(i)
        starts_as_row = self.figures[:1] == self.used[:1] and _is_figure("".join(over[:1]))
        return self.fits(i) and bool(over) and (starts_as_row or all(map(_is_figure, over)))

    def count_names(self, row: list[str]) -> int:
        """Count the usual names in a row. One that the caller gave counts twice, and so does a numbered pair."""
        given = sum(2 for name in self.names if roles.columns_named(row, name))
        pair = roles.numbered_pair(row)
        forms = {
            re.sub("[0-9]+", "0", cells[pair[0]]) for cells in (row, self.data[-1]) if pair and pair[0] < len(cells)
        }
        return given + roles.count_usual_names(row) + 2 * (len(forms) > 1 and len(row[pair[0]]) > 1)

    def recurs(self, words: list[str], i: int, columns: list[int] | None = None) -> bool:
        """Say whether one of the words is a cell below row i, in any or in some `columns`, other than in its repeat."""
        own, wanted = [cell.lower() for cell in self.rows[i]], set(filter(_is_word, words))
        for row in self.rows[i + 1 :]:
            found = row if columns is None else [row[j] for j in columns if j < len(row)]
            if not wanted.isdisjoint(found) and [cell.lower() for cell in row] != own:
                return True
        return False

    def is_set_apart(self, i: int) -> bool:
        return i + 1 < len(self.rows) and bool(self.source.lines[i + 1] > self.source.lines[i] + 1)

    def first_doubtful_line(self) -> int:
        """Return the first line that may be a row: below the last comment at the top that surely is one."""
        above = self.comments[self.comments.lines < self.source.lines[0]]
        sure = above.lines[~cells.matches(above.texts, _DOUBTFUL_COMMENT)] if len(above) else above.lines
        return int(sure[-1]) + 1 if len(sure) else int(min([self.source.lines[0], *above.lines]))

    def count_titles(self) -> int:
        """Count the first rows that start with a word, are not of the table's shape, and are no broken rows."""
        last = min(MAX_TITLE_ROWS, len(self.rows) - 1)
        for i, row in enumerate(self.rows[:last]):
            filled = _filled(row)
            if self.fits(i) or not filled or not _is_word(filled[0]) or 2 * sum(map(_is_word, filled)) < len(filled):
                return i
            is_sure = self.figures[:1] == self.used[:1] or self.is_set_apart(i) or self.is_sentence(i)
            if not is_sure and (" " not in self.source.text(i).strip() or self.recurs(filled, i)):
                return i
        return last


class _Evidence(NamedTuple):
    """What a separator lays bare, the weightiest first."""

    has_names: bool
    figure_digits: int
    even_rows: int


def _evidence(top: _Top) -> _Evidence:
    rows = range(min(len(top.rows), MAX_TITLE_ROWS + 1))
    has_names = any(top.widths[i] > 1 and top.count_names(top.rows[i]) > 1 and top.fits(i) for i in rows)
    digits = sum(len(cell) for row in top.data[:MAX_TITLE_ROWS] for cell in row if _is_figure(cell))
    return _Evidence(has_names, digits, top.widths[-len(top.data) :].count(top.width))


def _blanks_win(blanks: _Top, delimited: _Top) -> bool | None:
    """Say whether blanks separate the cells of rows that a delimiter cuts too. None if either could."""
    own, other, mark = _evidence(blanks), _evidence(delimited), delimited.syntax.separator
    is_even = own.even_rows >= other.even_rows or own.even_rows == len(blanks.data)
    if blanks.width < 2 or other.has_names or not is_even or own.figure_digits <= other.figure_digits:
        return False
    if mark == "\t":
        return other.even_rows < own.even_rows or delimited.width < 2  # tabs and spaces, mixed
    if own.has_names or all(_NUMBER.fullmatch(cell) for row in blanks.data for cell in row[:2]):
        return True
    # Words and numbers: the delimiter must be no more than a decimal comma, or stand within quotes.
    has_quotes = any('"' in blanks.source.text(i) for i in range(len(blanks.source)))
    if not all(
        _NUMBER.fullmatch(cell) or (has_quotes and " " in cell) for row in blanks.data for cell in row if mark in cell
    ):
        return False
    has_header = blanks.fits(0) and len(blanks.words_over_figures(0)) > 0 and delimited.widths[0] == 1
    return True if has_quotes or has_header or delimited.width != 2 else None  # as in Room 101,5


def _find_separator(block: Block, syntax: Syntax, names: list[str]) -> _Top:
    """Take the delimiter that cuts most rows, with the best evidence. Text holds blanks, so they need better still."""
    tops, errors = [], []
    for separator in (*DELIMITERS, BLANKS):
        if separator.encode() in block.data or separator == BLANKS:
            try:
                tops.append(_Top(block, replace(syntax, separator=separator), names))
            except InputError as error:  # quotes may make sense under another separator
                errors.append(error)
    is_cut = [[len(row) > 1 for row in top.rows[len(top.rows) // 2 :]] for top in tops]
    most_cut = max(map(sum, is_cut), default=0)
    blanks = tops.pop() if tops and tops[-1].is_blank_separated else None
    tops = [top for top, cut in zip(tops, is_cut, strict=False) if 2 * sum(cut) >= most_cut > 0]
    if not tops:
        if errors or blanks is None:
            raise errors[0]
        return blanks if most_cut or blanks.figures else _Top(block, replace(syntax, separator=","), names)

    evidence = [_evidence(top) for top in tops]
    best, *tied = [top for top, own in zip(tops, evidence, strict=True) if own == max(evidence)]
    if blanks and (wins := _blanks_win(blanks, best)) is not False:
        if wins:
            return blanks
        tied.append(blanks)
    if tied and best.syntax.separator != "\t":
        first, second = (Option("separator", top.syntax.separator) for top in (best, tied[0]))
        raise best.source.error(0, "the fields could be separated in two ways; pass ", first, " or ", second)
    return best


def _names_are_numbers(top: _Top, i: int, is_matrix: bool) -> bool:
    """Say whether numbers name the columns: years, the ids of a matrix, or pandas' 0, 1, 2."""
    row, below = top.rows[i], top.rows[i + 1 :]
    numbers = [int(cell) for cell in row if re.fullmatch("[0-9]{1,9}", cell)]
    if not below or not numbers or len(numbers) < sum(map(_is_figure, row)):
        return False
    first_column = [other[0] for other in below]
    is_led = bool(_ROW_NAMES.fullmatch(roles.words_of(row[0]))) and row[0] not in first_column
    is_indexed = not row[0] and all(first_column) and len(numbers) > 1
    if len(numbers) > 1 and numbers == sorted(set(numbers)) and all(number in YEARS for number in numbers):
        return not any(is_integer(cell) and int(cell[:9]) in YEARS for cell in top.over_figures(i + 1))
    if is_indexed and is_matrix:
        return True
    is_counted = numbers[0] < 2 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    if is_counted and (is_led or (is_indexed and numbers[0] == 0)):
        return True
    in_doubt = is_led
    if is_counted and numbers[0] == 0 and len(numbers) > 1:
        columns = [_filled([other[j] for other in below if j < len(other)]) for j in range(len(row))]
        counted = [column for cell, column in zip(row, columns, strict=True) if cell.isdecimal()]
        if any(column and all(map(_is_word, column)) for column in counted):
            return True
        # As an edge, 0 1 2 has integers in its first two columns, and perhaps fractions in its third.
        deciding = counted if len(counted) > 3 else counted[:2]
        has_fractions = any(re.search("[0-9][.,][0-9]", cell) for column in deciding for cell in column)
        if has_fractions and len(_filled(row)) > 2:
            return True
        in_doubt = has_fractions or (len(numbers) > 4 and len(top.rows) > SMALL_FILE_ROWS)
    if in_doubt:
        raise top.source.error(i, f"{row[:4]} could be a header or a row", *_HEADER_OR_ROW)
    return False


def _find_header(top: _Top, first: int, options: FileOptions) -> int | None:
    """Return the row that holds the names of the columns. `first` is the first that is no title."""
    last = min(MAX_TITLE_ROWS, len(top.rows) - 1)
    corner, *labels = top.rows[first][:4]
    if (
        len(labels) > 1
        and labels == [row[0] for row in top.rows[first + 1 :]][: len(labels)]
        and not _is_figure(corner)
    ):
        return first  # of a matrix, whose rows have the names of its columns
    data = next((i for i in range(last) if top.is_data(i)), last)
    candidates = [i for i in range(data + 1) if top.fits(i)]

    def is_unique(i: int) -> bool:
        """The names that the caller gave need no proof, but the rows that they would make titles of do."""
        own = [] if options.header or top.names else top.words_over_figures(i) or top.rows[i]
        return not top.recurs([*own, *(cell for above in candidates if above < i for cell in top.rows[above])], i)

    named = [i for i in candidates if top.count_names(top.rows[i]) > 1 and (top.names or not top.is_data(i))]
    if named := [i for i in named if is_unique(i) or (top.figures and top.words_over_figures(i) and i > first)]:
        return min(named, key=lambda i: (top.widths[i] != top.width, -top.count_names(top.rows[i])))
    worded = [i for i in candidates if len(top.words_over_figures(i)) > sum(map(_is_figure, top.over_figures(i)))]
    worded = [i for i in worded if options.header or not top.recurs(top.words_over_figures(i), i, top.figures)]
    worded = worded or [i for i in candidates[:2] if not top.figures and top.is_over_codes(i)]
    worded.sort(key=lambda i: (top.widths[i] == top.width, len(_filled(top.rows[i]))))
    if len(worded) > 1 and not top.is_blank_separated:  # between blanks, a title may have as many words as the header
        upper, lower = worded[-2:]
        is_alike = upper + 1 == lower and len(_filled(top.rows[upper])) == len(_filled(top.rows[lower]))
        if is_alike and not top.is_set_apart(upper) and top.width > 1:
            raise top.source.error(upper, "this line or the next could be the header; start the other with '# '")
    if worded:
        return worded[-1]
    return first if options.header or _names_are_numbers(top, first, options.format == "matrix") else None


def _unproved_words(top: _Top, i: int) -> tuple[str, ...]:
    """Return the words of row i if only their occurring again can tell it from a header."""
    row = _filled(top.rows[i])
    if i + 1 == len(top.rows) or any(map(_is_figure, row)) or top.recurs(row, i):
        return ()
    forms = [re.sub("[0-9]+", "0", "".join(_filled(cells)[:1])) for cells in top.rows[i : i + 2]]
    is_like_others = forms[0] == forms[1] or all(re.search("[0-9]", cell) for cell in row)
    is_small = top.is_blank_separated and len(top.rows) <= SMALL_FILE_ROWS
    if (is_like_others or is_small) and not (roles.numbered_pair(row) and len(row[0]) > 1):
        return ()
    return tuple(filter(_is_word, row))


def _header_in_comment(top: _Top) -> list[str] | None:
    """SNAP and ``numpy.savetxt`` name the columns in the last comment above the rows. Most comments are sentences."""
    above = top.comments[top.comments.lines < top.source.lines[0]][-1:]
    if not len(above):
        return None
    row, text = above.row(0), above.text(0).lstrip()
    row[0] = row[0].lstrip("#% \t")
    row = row[1:] if top.is_blank_separated and not row[0] else row
    if len(row) != top.widths[0] or not all(map(_is_word, row[1:MAX_COLUMNS])):
        return None
    if top.count_names(row[:MAX_COLUMNS]) > 1 or (top.figures and _ROW_NAMES.fullmatch(roles.words_of(row[0]))):
        return row
    is_sentence = top.is_blank_separated or f"{top.syntax.separator} " in text
    return row if top.figures and not is_sentence else None


def _sniff_lists(top: _Top, options: FileOptions) -> Dialect | None:
    """Return the dialect of a file with a list on each line, if it is one, or if the caller says so."""
    rows = [_filled(row) for row in top.rows]
    has_words = [not all(is_integer(cell.rstrip(":")) for cell in row) for row in rows]
    n_titles = sum(has_words)
    has_letters = all(any(map(str.isalpha, "".join(row))) for row in rows[:n_titles])
    if (
        any(has_words[n_titles:])
        or not has_letters
        or n_titles > min(MAX_TITLE_ROWS, len(rows) // 2)
        or options.header is False
    ):
        n_titles = 0  # only above integers can words be told from lists
    are_integers = not any(has_words[n_titles:])
    if options.format not in ("lists", "sets"):
        lengths = Counter(top.widths[n_titles:])
        is_ragged = len(lengths) >= MIN_LIST_LENGTHS and 2 * max(lengths.values()) <= len(rows) - n_titles
        has_repeats = any(len(set(row[1:])) < len(row[1:]) for row in top.rows[n_titles:])
        is_headed = n_titles > 0 and top.widths[n_titles - 1] == max(lengths)
        is_prose = top.is_blank_separated and len(rows) < SMALL_FILE_ROWS
        are_words = not any(_is_figure(cell) for row in rows for cell in row) and not is_prose
        if not (is_ragged and not has_repeats and not is_headed and (are_integers or are_words)):
            if not options.prefers_lists:
                return None
            _refuse_table(top)
        elif are_integers and options.min_columns > 1:
            _refuse_metis(top, rows)

    gaps = [i + 1 for i in range(len(rows)) if top.is_set_apart(i)]
    apart = gaps[0] if len(gaps) == 1 and gaps[0] <= min(MAX_TITLE_ROWS, len(rows) // 2) else 0
    if options.header:
        n_titles = n_titles or max(apart, 1)
    is_in_doubt = apart and options.header is None and not are_integers
    if is_in_doubt and not top.recurs([cell for row in rows[:apart] for cell in row], apart - 1):
        raise top.source.error(0, "this could be a title or a list", *_HEADER_OR_ROW)
    for i, row in enumerate(rows[n_titles:] if not options.separator else [], n_titles):
        if any(
            re.fullmatch(r"\S+[,;|]|[0-9]+[\s,;|]+[0-9][0-9\s,;|]*", cell) and '"' not in top.source.text(i)
            for cell in row
        ):
            raise top.source.error(i, "the items could be separated in two ways; pass ", Option("separator"))
    titles = tuple(top.source.lines[:n_titles].tolist())
    doubts = options.comments is None and not are_integers
    return Dialect(
        top.syntax,
        None,
        max(max(titles, default=0) + 1, top.first_doubtful_line()),
        titles=titles,
        doubts_comments=doubts,
    )


def _refuse_table(top: _Top) -> None:
    """Refuse what would parse as sets, but is more likely a table."""
    if top.width < 2 or len(top.rows) < 2 or set(top.widths[-len(top.data) :]) != {top.width}:
        return
    figures = [cell for j in top.figures for cell in top.columns[j]]
    below = [cell for row in top.rows[1:] for cell in row]
    is_headed = any(top.fits(i) and top.words_over_figures(i) for i in range(min(len(top.rows), MAX_TITLE_ROWS)))
    is_headed |= not figures and len(set(below)) < len(below) and not top.recurs(top.rows[0], 0)
    is_binary = top.width > 2 and set(figures) <= {"0", "1"}
    if is_headed or (figures and (top.figures != top.used or is_binary or not all(map(is_integer, _filled(figures))))):
        advice = Option("format", "table"), " or ", Option("format", "sets")
        raise top.source.error(0, "this could be a table or one set a line; pass ", *advice)


def _refuse_metis(top: _Top, rows: list[list[str]]) -> None:
    """METIS lists the neighbours of vertex i on line i, below a line that counts the vertices."""
    numbers = [int(cell.rstrip(":")[:18]) for row in rows[1:] for cell in row]
    n = int(rows[0][0][:18]) if 2 <= len(rows[0]) <= 4 and is_integer(rows[0][0]) else 0
    if n >= len(rows) - 1 and min(numbers) > 0 and (len(rows[0]) > 2 or max(numbers) <= n):
        advice = Option("format", "metis"), " or ", Option("format", "lists")
        raise top.source.error(0, "this could be the header of a METIS file, or a list; pass ", *advice)


def _refuse_doubtful_cuts(top: _Top, first: int, options: FileOptions) -> None:
    """Refuse a separator that was found, but may well have cut cells in two."""
    if top.is_blank_separated and 1 not in top.figures:
        aligned = {len(re.split(r"\s{2,}|\t", top.source.text(i).strip())) for i in range(first, len(top.source))}
        if len(aligned) == 1 and 2 <= min(aligned) < top.width and not top.syntax.joins_clocks:
            raise top.source.error(
                first, "the cells may hold blanks; put them in quotes, or pass ", Option("separator")
            )
    texts = [top.source.text(i) for i in range(first, len(top.source))]
    has_one_name = first and re.fullmatch(r"[^\s,]+", top.source.text(first - 1))
    is_suspect = options.min_columns == 1 and (has_one_name or any(re.search("^-0,|,0[0-9]", text) for text in texts))
    if is_suspect and all(re.fullmatch("-?[0-9]+,[0-9]+", text) for text in texts):
        advice = Option("separator", ","), " or ", Option("separator", ";")
        raise top.source.error(first, "this could be two integers, or one number with a decimal comma; pass ", *advice)


def _declared_graph(comments: Rows, first_line: int) -> tuple[bool | None, bool]:
    """Return the direction that SNAP's or KONECT's first comment declares, and whether the graph is bipartite."""
    for i in np.flatnonzero(comments.lines < first_line)[:MAX_TITLE_ROWS]:
        if found := re.match(r"\s*(?:#\s*((?:un)?directed) graph\b|%\s*(a?sym|bip)\b)", comments.text(i).lower()):
            kind = found[1] or found[2]
            return kind in ("directed", "asym"), kind == "bip"
    return None, False


def _top_of(block: Block, options: FileOptions) -> _Top:
    """Return the first rows under the syntax that fits them."""
    separator = options.separator
    if declared := re.match(rb"\s*sep=([^\r\n\x80-\xff\"])[,;\t]*\r?\n", block.data):  # Excel's line
        separator = separator or declared[1].decode()
        block = block.from_line(block.first_line + declared[0].count(b"\n"))
    syntax = Syntax(separator or BLANKS, comment_marks="" if options.comments is False else "#%")
    if options.prefers_lists or options.format in ("lists", "sets"):
        in_brackets = re.fullmatch(rb"(\s*+[\[{(].*[\]})])++\s*", block.data)
        in_quotes = b'"' in block.data and re.fullmatch(rb'((?:"[^"\n]*+"|[^"\s,;|]*+)\r?\n)++', block.data)
        syntax = replace(syntax, is_wrapped=bool(in_brackets or in_quotes))
    names = [column for column in options.columns if isinstance(column, str) and not column.isdecimal()]
    top = _Top(block, syntax, names) if separator else _find_separator(block, syntax, names)
    if top.is_blank_separated and re.search(DATE_THEN_CLOCK, " ".join(top.data[-1])):
        has_clock_column = any(top.widths[i] == top.width and all(map(_is_word, row)) for i, row in enumerate(top.rows))
        if not has_clock_column:
            top = _Top(block, replace(top.syntax, joins_clocks=True), names)
    return top


def sniff(block: Block, options: FileOptions) -> tuple[Dialect, Rows]:
    """Return the dialect of the file that starts with `block`, and its first rows of data."""
    top = _top_of(block, options)
    if not len(top.source):
        first_line = int(top.comments.lines[0]) if len(top.comments) else block.first_line + block.n_lines
        if not block.is_last and not top.comments:
            raise block.error(0, "a quote is never closed" if b'"' in block.data else "has no rows near its top")
        return Dialect(
            top.syntax, max(options.min_columns, 1), first_line, doubts_comments=not options.comments
        ), top.source
    may_be_lists = options.format in ("lists", "sets") or (options.format is None and not options.columns)
    if not (may_be_lists and (dialect := _sniff_lists(top, options))):
        dialect = _sniff_table(top, options, declares_separator=block.data.lstrip().startswith(b"sep="))
    rows = top.source[top.source.lines >= dialect.first_line][:SAMPLE_ROWS]
    directed, bipartite = _declared_graph(top.comments, int(top.source.lines[0]))
    figures = pa.array([cell for row in top.data for cell in row if "," in cell or "." in cell], pa.string())
    decimal = DecimalMark(
        options.decimal, cells.decimal_mark(figures) if len(figures) else None, top.syntax.separator == ";"
    )
    return replace(dialect, decimal=decimal, directed=directed, bipartite=bipartite), rows


def _sniff_table(top: _Top, options: FileOptions, declares_separator: bool) -> Dialect:
    first = top.count_titles()
    header_row = None if options.header is False else _find_header(top, first, options)
    header, unproved, promised_rows = None, tuple[str, ...](), None
    if header_row is not None:
        header = [""] * top.lacks_row_names(header_row) + top.source.row(header_row)
        titles, first = top.source.lines[:header_row], header_row + 1
        first_line = int(top.source.lines[header_row]) + 1 + sum(name.count("\n") for name in header)
    else:
        counts = top.rows[first][:2]
        is_counts = len(_filled(top.rows[first])) == 2 < top.width and all(
            re.fullmatch("[0-9]{1,18}", cell) for cell in counts
        )
        if is_counts and first + 1 < len(top.rows) and all(len(_filled(row)) > 2 for row in top.rows[first + 1 :]):
            promised_rows, first = int(counts[1]), first + 1
        titles, first_line = top.source.lines[:first], int(top.source.lines[first])
        if options.header is None and not first:
            header = _header_in_comment(top)
        if options.header is None and not header:
            unproved = _unproved_words(top, first)
        if not header:
            first_line = max(int(titles[-1]) + 1 if first else 0, top.first_doubtful_line())
    if not (options.separator or declares_separator) and first < len(top.rows):
        _refuse_doubtful_cuts(top, first, replace(options, min_columns=2) if header else options)
    return Dialect(
        top.syntax,
        len(header) if header else _usual(top.widths[first:][::-1]),
        first_line,
        header,
        titles=tuple(titles.tolist()),
        has_usual_header=bool(header and top.count_names(header[:MAX_COLUMNS]) > 1),
        doubts_comments=options.comments is None and 0 not in top.figures,
        unproved=unproved,
        promised_rows=promised_rows,
    )


def header_doubt(dialect: Dialect, rows: Rows) -> InputError:
    """Return the error for a first row whose `unproved` words never occurred again."""
    return rows.error(0, f"{rows.row(0, 4)} could be a header or a row", *_HEADER_OR_ROW)


def refuse_doubtful_comments(comments: Rows, dialect: Dialect) -> None:
    """Refuse a comment such as ``#love,art``, which has the table's shape and no blank after its mark."""
    if dialect.doubts_comments and len(comments):
        doubtful = cells.matches(comments.texts, _DOUBTFUL_COMMENT)
        if dialect.width is not None:
            is_blank_separated = dialect.syntax.separator == BLANKS
            doubtful &= (
                comments.widths == dialect.width if is_blank_separated else comments.widths >= min(dialect.width, 2)
            )
        if doubtful.any():
            text = comments.text(i := int(doubtful.argmax()))[:60]
            advice = Option("comments", True), " or ", Option("comments", False)
            raise comments.error(i, f"{text!r} could be a comment or a row; pass ", *advice)
