"""Lines cut into cells, and cells turned into numbers or ids, with errors that name the line."""

import csv
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.io.text import Lines, true_where

SPACES = " "
"""As a separator: any run of spaces and tabs."""

ROWS_AT_ONCE = 65536

_INTEGER = r"^[0-9]{1,18}$"
_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$"


@dataclass(frozen=True)
class Cells:
    """Rows of text cells: row ``i`` is ``text[starts[i]:starts[i] + widths[i]]``, from line ``numbers[i]``."""

    lines: Lines
    text: pa.Array
    numbers: NDArray[np.int64]
    starts: NDArray[np.int64]
    widths: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Any) -> "Cells":
        return replace(self, numbers=self.numbers[rows], starts=self.starts[rows], widths=self.widths[rows])

    def row(self, i: int) -> list[str]:
        return list(self.text.slice(self.starts[i], self.widths[i]).to_pylist())

    def rows(self) -> list[list[str]]:
        return [self.row(i) for i in range(len(self))]

    def column(self, i: int) -> pa.Array:
        """Return a column, with "" where a row is too short."""
        present = self.widths > i
        if present.all():
            return self.text.take(self.starts + i)
        return self.text.take(pa.array(self.starts + i, mask=~present)).fill_null("")

    def one_by_one(self) -> "Cells":
        """Return every cell as a row of its own."""
        places = np.repeat(self.starts - np.cumsum(self.widths) + self.widths, self.widths) + np.arange(
            self.widths.sum()
        )
        return replace(self, numbers=np.repeat(self.numbers, self.widths), starts=places, widths=np.ones_like(places))

    def filled_beyond(self, width: int) -> NDArray[np.bool_]:
        """Say which rows have text after their first `width` cells."""
        long = self[self.widths > width]
        extra = replace(long, starts=long.starts + width, widths=long.widths - width).one_by_one()
        return np.isin(self.numbers, extra.numbers[true_where(pc.not_equal(extra.column(0), ""))])

    def error(self, i: int, problem: str) -> ValueError:
        return self.lines.error(self._line(i), problem)

    def line(self, i: int) -> str:
        return self.lines.line(self._line(i))

    def _line(self, i: int) -> int:
        return int(np.searchsorted(self.lines.numbers, self.numbers[i]))

    def refuse(self, bad: NDArray[np.bool_], problem: str) -> None:
        """Raise for the first bad row, if there is one."""
        if bad.any():
            raise self.error(i := int(bad.argmax()), found_instead(problem, self.line(i)))

    def lines_at(self, rows: NDArray[Any]) -> pa.Array:
        return self.lines.text.take(np.searchsorted(self.lines.numbers, self.numbers[rows]))

    def vertices(self, i: int, n: int, what: str = "a vertex") -> NDArray[np.uint32]:
        """Read a column of vertices numbered from 1 to `n`, and number them from 0."""
        text, problem = self.column(i), f"expected {what} from 1 to {n}"
        if (values := plain_integers(text)) is None:
            self.refuse(~true_where(pc.match_substring_regex(text, _INTEGER)), problem)
            values = np.asarray(text.cast(pa.int64()))
        self.refuse((values < 1) | (values > n), problem)
        return (values - 1).astype(np.uint32)

    def reals(self, i: int) -> NDArray[np.float64]:
        text, problem = self.column(i), f"expected a finite number, with a point for decimals, in field {i + 1}"
        if (values := plain_reals(text)) is not None:
            return values
        self.refuse(~are_numbers(text), problem)
        values = np.asarray(text.cast(pa.float64()))
        self.refuse(~np.isfinite(values), problem)
        return values


def found_instead(problem: str, line: str) -> str:
    return f"{problem}, but found {line[:60] + '...' * (len(line) > 60)!r}"


def is_integer(cell: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]+", cell.strip()))


def are_numbers(text: pa.Array) -> NDArray[np.bool_]:
    return true_where(pc.match_substring_regex(text, _NUMBER))


def _bytes(text: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int64]] | None:
    """Return the cells' bytes and where each starts and the last one ends, if Arrow holds them in the usual way."""
    if not isinstance(text, pa.LargeStringArray) or text.null_count or not len(text):
        return None
    _, offsets, data = text.buffers()
    return np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int64)[text.offset :][: len(text) + 1]


def _are_unsigned_and_unpadded(data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> bool:
    """Say whether integers in decimal have no sign, and start with 0 only if they are 0."""
    if data[offsets[0] : offsets[-1]].min() < ord("0"):
        return False
    zeros = np.flatnonzero(data.take(offsets[:-1]) == ord("0"))
    return bool((offsets[zeros + 1] - offsets[zeros] == 1).all())


def plain_reals(text: pa.Array) -> NDArray[np.float64] | None:
    """Return the column as numbers if all are finite, and written with a point for decimals."""
    try:
        values = np.asarray(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
    return values if np.isfinite(values).all() else None


def plain_integers(text: pa.Array) -> NDArray[np.int64] | None:
    """Return the column as integers if writing them gives the same text back, which ``007`` and ``0x7`` do not."""
    if held := _bytes(text):  # a cast that fails is slow: Arrow writes a message for each bad cell
        data, offsets = held
        if data[offsets[0] : offsets[-1]].max(initial=0) > ord("9") or not is_integer(text[0].as_py()):
            return None
    try:
        integers = text.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return (
        np.asarray(integers)
        if (held and _are_unsigned_and_unpadded(*held)) or integers.cast(text.type).equals(text)
        else None
    )


def split(lines: Lines, separator: str = SPACES, quoted: bool = False) -> Cells:
    """Cut lines into cells without the blanks around them. `quoted` applies the quoting rules of CSV."""
    if quoted:
        rows = _split_quoted(lines, separator)
    elif separator == SPACES:
        rows = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines.text))
    else:
        rows = pc.split_pattern(lines.text, separator)
    text, offsets = rows.values, np.asarray(rows.offsets).astype(np.int64)
    if separator != SPACES:
        text = pc.utf8_trim_whitespace(text)
    return Cells(lines, text, lines.numbers, offsets[:-1], np.diff(offsets))


def split_minding_quotes(lines: Lines, separator: str) -> Cells:
    opening = rf'(^|[\s\x{{{ord(separator):x}}}])"'
    return split(lines, separator, lines.hold('"') and pc.any(pc.match_substring_regex(lines.text, opening)).as_py())


def _split_quoted(lines: Lines, separator: str) -> pa.Array:
    text = pc.utf8_trim(pc.replace_substring(lines.text, "\t", " "), " ") if separator == SPACES else lines.text
    pieces = []
    for first in range(0, len(lines), ROWS_AT_ONCE):  # as Python objects, rows take twenty times the room
        rows: list[list[str]] = []
        for line in text.slice(first, ROWS_AT_ONCE).to_pylist():
            try:
                rows.append(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
            except csv.Error as error:
                raise lines.error(first + len(rows), f"cannot be read as CSV ({error})") from error
        pieces.append(pa.array(rows, pa.large_list(pa.large_string())))
    return pa.concat_arrays(pieces)
