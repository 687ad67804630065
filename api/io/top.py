"""The first rows of a text file, cut into cells in one way, and the questions that the sniffer asks about them.

A cell is a *figure* (a number or a date), a gap (empty, or a mark such as ``NA``), or else a *word*.
"""

import itertools
import re
from collections import Counter

from coresift.data import cells, roles
from coresift.data.dates import looks_like_date
from coresift.data.table import SAMPLE_ROWS
from coresift.io.rows import BLANKS, Rows, Syntax, split
from coresift.io.text import Block

MAX_TITLE_ROWS = 20
TOP_ROWS = MAX_TITLE_ROWS + 2 + SAMPLE_ROWS
MAX_COLUMNS = 100  # that are looked at
SMALL_FILE_ROWS = 20  # in so few rows, a first one that shares no word with the rest is nothing unusual

_QUANTITY, _NO_VALUE = re.compile(cells.QUANTITY), re.compile(cells.NO_VALUE)
_PLAIN_NUMBER = re.compile(r"-?[0-9]++(?:\.[0-9]++)?")  # most cells are, and this pattern is five times as fast


def is_figure(cell: str) -> bool:
    if _PLAIN_NUMBER.fullmatch(cell):
        return True
    return (bool(_QUANTITY.fullmatch(cell)) and not _NO_VALUE.fullmatch(cell)) or looks_like_date(cell)


def is_word(cell: str) -> bool:
    return not (is_figure(cell) or _NO_VALUE.fullmatch(cell))


def has_word(column: list[str]) -> bool:
    return any(map(is_word, itertools.filterfalse(_PLAIN_NUMBER.fullmatch, column)))


def has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def filled(row: list[str]) -> list[str]:
    return [cell for cell in row if cell]


def form_of(cell: str) -> str:
    """Return what ``U17`` and ``U204`` have in common."""
    return re.sub("[0-9]+", "0", cell)


def most_common(values: list[int]) -> int:
    """Of several that are equally common, return the last."""
    return Counter(reversed(values)).most_common(1)[0][0]


def _start_of_data(rows: list[list[str]]) -> int:
    """Return a row from which on all are data: the middle one, or the first with a figure if titles go further."""
    with_figure = next((i for i, row in enumerate(rows) if any(map(is_figure, row))), 0)
    above = [row for row in map(filled, rows[:with_figure]) if len(row) > 1]
    width = most_common([len(row) for row in above] or [0])
    alike = [row for row in above if len(row) == width]
    words = [word for row in alike for word in set(row)]
    # Rows of one length that share a word, or stand above a single figure, are text ids and no titles.
    are_ids = len(set(words)) < len(words) or (len(alike) > 2 and with_figure == len(rows) - 1)
    return min(MAX_TITLE_ROWS, max(len(rows) // 2, 0 if are_ids else with_figure))


def _has_more_figures_than_words(column: list[str]) -> bool:
    others = list(itertools.filterfalse(is_figure, column))
    return len(column) - len(others) > sum(not _NO_VALUE.fullmatch(cell) for cell in others)


def _first_rows(block: Block, syntax: Syntax) -> Rows:
    """Cut at least `TOP_ROWS` rows that are no comments, or all. With quotes, all: any may rule a syntax out."""
    if block.n_lines > 4 * TOP_ROWS and b'"' not in block.data:
        block.text()  # refuses what is not text
        rows = split(block.head(2 * TOP_ROWS), syntax)
        if len(rows) - rows.is_comment.sum() >= TOP_ROWS:
            return rows
    return split(block, syntax, is_cut_off=not block.is_last)


class Top:
    """The first rows of a file under one syntax. `names` are those by which the caller chose columns.

    Attributes
    ----------
    source : Rows
        The rows that are no comments. `rows` has their first cells as Python lists, and `widths` their lengths.
    data : list of list of str
        The lower rows, which are taken to be data. `width` is their usual length, and `columns` has their cells.
    used, figures : list of int
        The columns that are not empty, and those that hold more figures than words.
    """

    def __init__(self, block: Block, syntax: Syntax, names: list[str]) -> None:
        self.syntax, self.names = syntax, names
        self.is_blank_separated = syntax.separator == BLANKS
        rows = _first_rows(block, syntax)
        self.comments = rows[rows.is_comment]
        self.source = rows[~rows.is_comment][:TOP_ROWS]
        self.rows = self.source.as_lists(MAX_COLUMNS) or [[""]]
        self.widths: list[int] = self.source.widths.tolist() or [1]

        start = _start_of_data(self.rows)
        self.data, self.data_widths = self.rows[start:], self.widths[start:]
        # A delimited row may leave out its empty last cells, so there a tie goes to the wider rows.
        self.width = most_common(self.data_widths if self.is_blank_separated else sorted(self.data_widths))
        self.columns = [[row[j] for row in self.data if j < len(row)] for j in range(min(self.width, MAX_COLUMNS))]
        self.used = [j for j, column in enumerate(self.columns) if any(column)]
        some = [column[:MAX_TITLE_ROWS] for column in self.columns]
        self.figures = [j for j in self.used if _has_more_figures_than_words(some[j])]

    @property
    def n_even_rows(self) -> int:
        """How many rows of data have the usual length."""
        return self.data_widths.count(self.width)

    @property
    def is_even(self) -> bool:
        return self.n_even_rows == len(self.data)

    @property
    def starts_with_figures(self) -> bool:
        return self.figures[:1] == self.used[:1]

    def below(self, i: int, j: int) -> list[str]:
        """Return the filled cells of column j below row i."""
        return [row[j] for row in self.rows[i + 1 :] if j < len(row) and row[j]]

    def over_figures(self, i: int) -> list[str]:
        """Return the cells of row i that stand above columns of figures."""
        return [self.rows[i][j] for j in self.figures if j < len(self.rows[i])]

    def words_over_figures(self, i: int) -> list[str]:
        """Return the words among those. Above codes such as 71053 and 85123A, a word with a digit is one more code."""
        row = self.rows[i]
        words = [j for j in self.figures if j < len(row) and is_word(row[j])]
        return [row[j] for j in words if not has_digit(row[j]) or not has_word(self.columns[j])]

    def count_names(self, row: list[str]) -> int:
        """Count the usual names of columns in a row. One that the caller gave counts twice, and so does a pair.

        ``node1, node2`` is a pair of names above ``ann, bo``, but not above ``node7, node9``.
        """
        if not self.names and not any(map(str.isalpha, "".join(row))):
            return 0
        count = roles.count_usual_names(row) + sum(2 for name in self.names if roles.columns_named(row, name))
        if pair := roles.numbered_pair(row):
            name, last = row[pair[0]], self.data[-1]
            is_letter = len(roles.words_of(name)) == 1
            count += 2 * (not is_letter and pair[0] < len(last) and form_of(name) != form_of(last[pair[0]]))
        return count

    def has_names(self, i: int) -> bool:
        return self.count_names(self.rows[i]) > 1

    def recurs(self, words: list[str], i: int, columns: list[int] | None = None) -> bool:
        """Say whether one of the words is a cell below row i, in any or in some `columns`. A repeat of i is none."""
        own, wanted = [cell.lower() for cell in self.rows[i]], set(filter(is_word, words))
        for row in self.rows[i + 1 :]:
            found = row if columns is None else [row[j] for j in columns if j < len(row)]
            if not wanted.isdisjoint(found) and [cell.lower() for cell in row] != own:
                return True
        return False

    def is_set_apart(self, i: int) -> bool:
        """Say whether an empty line follows row i."""
        return i + 1 < len(self.rows) and bool(self.source.lines[i + 1] > self.source.lines[i] + 1)

    def lacks_row_names(self, i: int) -> bool:
        """Say whether row i is a header without a cell for the names of the rows, as R and pandas print it."""
        if i + 1 >= len(self.rows) or not 1 < self.widths[i] == self.widths[i + 1] - 1 or not self.rows[i + 1][-1]:
            return False
        own, next_line = self.source.text(i), self.source.text(i + 1)
        first, second = self.below(i, 0), self.below(i, 1)
        if own[0] == next_line[0] == '"' or (self.is_blank_separated and own[0] == " " and first[:1] == ["0"]):
            return True
        if self.has_names(i):
            is_path = first[1:] == second[:-1]  # edges 1-2, 2-3, whose third column has no name
            return not is_path and first == [str(number + 1) for number in range(len(first))]
        is_named_matrix = self.figures == self.used[1:] and len(set(first)) == len(first)
        return self.syntax.separator == "\t" and is_named_matrix and all(map(is_word, self.rows[i]))

    def is_sentence(self, i: int) -> bool:
        """Say whether a row is punctuated as a sentence, or ends in a date, where the rows of data do not."""
        row = self.rows[i]
        if i >= len(self.rows) - 1 or i > MAX_TITLE_ROWS or not is_word(row[0]):
            return False
        own, last = (re.search("[,:;] ", self.source.text(j)) for j in (i, len(self.rows) - 1))
        is_cut_by_chance = f"{self.syntax.separator} " in self.source.text(i) and any(map(is_figure, row))  # May, 2024
        if own and not last and (self.is_blank_separated or self.widths[i] != self.width or is_cut_by_chance):
            return True
        is_dated = looks_like_date(row[-1]) and not any(looks_like_date(other[-1]) for other in self.rows[i + 1 :])
        return self.is_blank_separated and is_dated and all(map(is_word, row[:-1]))

    def fits(self, i: int) -> bool:
        """Say whether a row has the table's shape. Between delimiters, any row of several cells has."""
        if self.is_blank_separated or self.width == 1:
            has_shape = self.widths[i] == self.width or self.lacks_row_names(i)
        else:
            has_shape = len(filled(self.rows[i])) >= min(2, len(self.used))
        return has_shape and not (self.is_sentence(i) and not self.recurs(self.rows[i], i))

    def is_data(self, i: int) -> bool:
        """Say whether a row has figures where the rows of data have."""
        over = self.over_figures(i)
        if not over or not self.fits(i):
            return False
        return all(map(is_figure, over)) or (self.starts_with_figures and is_figure(over[0]))
