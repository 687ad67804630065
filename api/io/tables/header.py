"""Tells a table's titles and header from its rows, by the columns that hold numbers further down."""

import re
from collections.abc import Sequence
from statistics import mode

from coresift.io.cells import SPACES, Cells
from coresift.io.columns import places_named, words_of
from coresift.io.rows import TITLE_ROWS, TOP
from coresift.io.tables.numerals import NO_VALUE, is_word

WIDEST = 100  # columns that are looked at
YEARS = range(1800, 2200)
_FIRST_NAME = r"(.+ )?(id|name)|index|label|class|sample|unnamed 0"
_ADVICE = "give --header or --no-header"


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _is_number(cell: str) -> bool:
    return not is_word(cell) and not re.fullmatch(NO_VALUE, cell)


def _integers(cells: list[str]) -> list[int]:
    return [int(cell) for cell in cells] if all(re.fullmatch("[0-9]{1,9}", cell) for cell in cells) else []


class Top:
    """The first rows of a table. Those in the lower half are taken to be data."""

    def __init__(self, cells: Cells, separator: str) -> None:
        self.cells, self.separator = cells, separator
        self.rows = [cells.row(i)[:WIDEST] for i in range(min(len(cells), TOP))]
        half = min(TITLE_ROWS, len(self.rows) // 2)
        self.width = int(mode(cells.widths[half:TOP].tolist()))
        self.data = [row + [""] * (WIDEST - len(row)) for row in self.rows[half:]]
        columns = list(zip(*self.data, strict=True))
        self.used = [j for j, column in enumerate(columns) if any(column)]
        self.numeric = [j for j in self.used if sum(map(_is_number, columns[j])) > sum(map(is_word, columns[j]))]

    def _over_numbers(self, i: int) -> list[str]:
        return [self.rows[i][j] for j in self.numeric if j < len(self.rows[i])]

    def words_over_numbers(self, i: int) -> int:
        return sum(map(is_word, self._over_numbers(i)))

    def _numbers(self, i: int) -> int:
        return sum(map(_is_number, self._over_numbers(i)))

    def _fits(self, i: int) -> bool:
        return bool(self.cells.widths[i] == self.width) or lacks_row_names(self.cells[i:])

    def _is_title(self, i: int) -> bool:
        row = self.rows[i]
        if not any(map(is_word, row)) or (self._numbers(i) and not self.words_over_numbers(i)):
            return False
        alone = _filled(row) == 1 and len(self.used) > 1 and any(row[: self.used[0] + 1])
        return alone or not self._fits(i)

    def _names_are_numbers(self, i: int) -> bool | None:
        """Say whether numbers name the columns, as years do, or pandas' 0, 1, 2. None if that is in doubt."""
        row = self.rows[i]
        named = bool(re.fullmatch(_FIRST_NAME, words_of(row[0]))) and all(row[0] != other[0] for other in self.data)
        places = [j for j in self.numeric if j < len(row) and _is_number(row[j])]
        if not (names := _integers([row[j] for j in places])) or i + 1 == len(self.rows):
            return False
        below = [other[j] for other in self.rows[i + 1 :] for j in places if j < len(other)]
        if len(names) > 1 and names == sorted(set(names)) and all(name in YEARS for name in names):
            return not any(value in YEARS for value in _integers(below[: len(names)]))
        if names != list(range(names[0], names[0] + len(names))) or names[0] > 1:
            return None if named else False
        if named or (names[0] == 0 and not row[0] and 0 in self.used):
            return True
        fractions = names[0] == 0 and len(names) > 1 and any("." in cell or "," in cell for cell in below)
        if fractions and len(names) + self.words_over_numbers(i) > 2:
            return True
        unlike = len(names) > 4 and len(self.rows) > TITLE_ROWS
        return None if fractions or unlike else False

    def find(self, header: bool | None, names: Sequence[str]) -> tuple[bool, int]:
        """Return whether there is a header, and the first row that is no title. `header` is the caller's word."""
        rows = range(min(TITLE_ROWS + 1, len(self.rows)))
        first = next((i for i in rows if not self._is_title(i)), 0)
        if header is False:
            return False, first
        whole = next((i for i in rows[first:] if self._numbers(i) == len(self.numeric)), rows[-1])
        for i in rows[first : whole + 1]:
            if any(places_named(self.rows[i], name) for name in names):
                return True, i
        if (worded := self._worded(rows[: whole + 1])) is not None:
            return True, worded
        if header or not self.numeric:
            return True, first
        found = self._names_are_numbers(first)
        if found is None or (not found and self.words_over_numbers(first)):
            raise self.cells.error(first, f"{self.rows[first][:4]} could be a header or a row; {_ADVICE}")
        return found, first

    def _worded(self, rows: range) -> int | None:
        """Return the row that best puts words over the columns of numbers."""
        # Cut at a delimiter, several words make a header even if there are too few or too many: that is an error.
        found = [
            i
            for i in rows
            if self.words_over_numbers(i) > self._numbers(i)
            and (not self._is_title(i) or (self.separator != SPACES and sum(map(is_word, self.rows[i])) > 1))
        ]
        found.sort(key=lambda i: (self._fits(i), _filled(self.rows[i])))
        for a, b in zip(found[-2:-1], found[-1:], strict=False):
            alike = self._fits(a) and _filled(self.rows[a]) == _filled(self.rows[b])
            if alike and self.cells.numbers[a] + 1 == self.cells.numbers[b]:
                raise self.cells.error(a, "this line or the next could be the header; start the other with '# '")
        return found[-1] if found else None


def lacks_row_names(cells: Cells) -> bool:
    """R quotes the names of the columns and of the rows, and gives the latter no place in the header."""
    wider = len(cells) > 1 and bool(cells.widths[1] == cells.widths[0] + 1)
    return wider and cells.line(0)[0] == cells.line(1)[0] == '"' and bool(cells.row(1)[-1])
