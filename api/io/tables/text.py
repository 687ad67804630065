"""A table in a text file. Its cells stay text until they are asked for as numbers."""

import re
from collections.abc import Collection, Sequence
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.io.cells import SPACES, plain_integers, split_minding_quotes
from coresift.io.output import numerals_field
from coresift.io.rows import TOP
from coresift.io.tables import numerals
from coresift.io.tables.layout import Layout, Rows, find_body
from coresift.io.tables.numerals import matches
from coresift.io.tables.table import Table
from coresift.io.text import Lines

CELLS_AT_ONCE = 1 << 19  # so that the copies made in cutting stay small
STRAY_SHARE = 0.02  # so few leading zeros are more likely slips than the mark of codes

_TOTAL = r"(?i:(grand )?totals?|sum):?"
_NO_QUANTITY = r"-?0[0-9].*|\+[0-9]+|-?[0-9]{16,}"  # a float would not give these back


def _cut(lines: Lines, separator: str, header: list[str] | None) -> list[pa.ChunkedArray]:
    """Return the columns. Under a header, a delimited row may leave out empty cells at its end."""
    width = len(header) if header else mode(split_minding_quotes(lines[:TOP], separator).widths.tolist())
    problem = f"expected {width} fields" + " (if each line is a set, give --format sets)" * (not header)
    step, blocks = max(1, CELLS_AT_ONCE // width), []
    for first in range(0, len(lines), step):
        cells = split_minding_quotes(lines[first : first + step], separator)
        bad = (cells.widths < width) & (separator == SPACES or not header)
        cells.refuse(bad | cells.filled_beyond(width), problem)
        blocks.append([cells.column(i) for i in range(width)])
    return [pa.chunked_array(chunks) for chunks in zip(*blocks, strict=True)]


class TextTable(Table):
    def __init__(self, rows: Rows, layout: Layout, names: Sequence[str] = ()) -> None:
        body, separator, header, titles = find_body(rows, layout, names)
        super().__init__(body.path, header, _cut(body, separator, header) if len(body) else [], len(body))
        self._lines, self._decimal = body.numbers, layout.decimal
        self._usual = numerals.decimal_mark(pa.concat_arrays([column.chunk(0)[:TOP] for column in self._columns]))
        self._parsed: dict[int, tuple[pa.ChunkedArray, NDArray[np.float64]]] = {}
        if len(titles):
            self.notes.append(f"skipped {len(titles)} line(s) of title, from line {titles.numbers[0]}")
        if self._ends_in_totals():
            self.notes.append(f"skipped the totals on line {self._lines[-1]}")
            self._columns, self._rows, self._parsed = [column[:-1] for column in self._columns], len(self) - 1, {}

    def _ends_in_totals(self) -> bool:
        if len(self) < 3 or not any(re.fullmatch(_TOTAL, column[-1].as_py()) for column in self._columns):
            return False
        columns = map(self.values, range(len(self.names)))
        return any(values[-1] and np.isclose(np.nansum(values[:-1]), values[-1], 1e-3, 0) for values in columns)

    def _parse(self, i: int) -> tuple[pa.ChunkedArray, NDArray[np.float64]]:
        if i not in self._parsed:
            self._parsed[i] = numerals.parse(self.column(i), self._decimal, self._usual)
        return self._parsed[i]

    def _unread(self, i: int) -> pa.ChunkedArray:
        """Return the cells that are neither numbers nor marks of a missing one."""
        text = self.column(i).filter(self._parse(i)[0].is_null())
        return text.filter(~matches(text, numerals.NO_VALUE))

    def _holds_codes(self, i: int) -> bool:
        """Say whether whole numbers are padded with zeros, as postal codes are: to one length, or often."""
        values = self.values(i)
        if (np.trunc(values) < values).any() or not (padded := matches(self.column(i), numerals.CODE)).any():
            return False
        return bool(padded.mean() > STRAY_SHARE or len(pc.binary_length(self.column(i)).unique()) == 1)

    def _is_mostly_numbers(self, i: int) -> bool:
        words = int((~matches(unread := self._unread(i), numerals.QUANTITY)).sum())
        numbers = len(self) - int(self._parse(i)[0].null_count) + len(unread) - words
        return numbers >= max(words, 1)

    def place(self, row: int) -> str:
        return f"line {self._lines[row]}"

    def is_blank(self, i: int) -> bool:
        return not (self.header and self.header[i]) and not pc.max(pc.binary_length(self.column(i))).as_py()

    def is_numeric(self, i: int) -> bool:
        return self._is_mostly_numbers(i) and not self._holds_codes(i)

    def values(self, i: int) -> NDArray[np.float64]:
        return self._parse(i)[1]

    def numbers(self, i: int) -> NDArray[np.float64]:
        if not (bad := ~np.isfinite(self.values(i))).any():
            return self.values(i)
        cell = self.column(i)[row := int(bad.argmax())].as_py()
        if re.fullmatch(numerals.TWO_FACED, cell):
            raise self.error(row, i, f"{cell!r} could have decimals or thousands; give --decimal")
        if numerals.is_word(cell) and not self._is_mostly_numbers(i):
            raise self.error(row, i, f"the column holds text, such as {cell[:60]!r}, not numbers")
        raise self.error(row, i, f"expected a finite number, but found {repr(cell[:60]) if cell else 'an empty cell'}")

    def take(self, rows: NDArray[np.int64], places: list[int], labels: Collection[int]) -> pa.Table:
        fields, columns = zip(*(self._take(i, rows, i in labels) for i in places), strict=True)
        return pa.table(list(columns), schema=pa.schema(fields))

    def _take(self, i: int, rows: NDArray[np.int64], is_label: bool) -> tuple[pa.Field, pa.Array]:
        name, column = self.names[i], self.column(i)
        if plain_integers(column[:TOP]) is not None and (integers := plain_integers(column)) is not None:
            return pa.field(name, pa.int64()), pa.array(integers[rows])
        plain, text = self._parse(i)[0], column.take(rows)
        if is_label or len(self._unread(i)) or not self.is_numeric(i) or matches(text, _NO_QUANTITY).any():
            return pa.field(name, text.type), text
        return numerals_field(name), pc.coalesce(plain.take(rows), text)
