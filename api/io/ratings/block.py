"""Turns a run of rows, as text or as Parquet types it, into ids, values and times."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data.ids import as_ids
from coresift.data.ratings import LARGEST_VALUE
from coresift.io.cells import plain_integers
from coresift.io.ratings.pieces import Coded, Piece
from coresift.io.ratings.roles import Places
from coresift.io.ratings.spelling import NO, STRAY_ADVICE, YES, are_flags, strays
from coresift.io.ratings.times import are_dates, parse_dates
from coresift.io.rows import TOP
from coresift.io.tables import numerals
from coresift.io.tables.table import Table, is_list, is_text
from coresift.io.text import true_where


def _shown(cell: Any) -> str:
    return "no value" if cell in ("", None) else repr(cell[:60]) if isinstance(cell, str) else str(cell)


class Block(Table):
    """`columns` has the chosen ones, by place. `rows` numbers the lines of text, or else the rows of a typed file."""

    def __init__(
        self,
        path: Path,
        header: list[str] | None,
        columns: dict[int, pa.Array],
        rows: NDArray[np.int64] | range,
        typed: bool,
        decimal: tuple[str | None, str | None] = (None, None),
    ) -> None:
        super().__init__(path, header, columns, len(rows))
        self._numbers, self._typed, self._decimal = rows, typed, decimal

    def place(self, row: int) -> str:
        return f"{'row' if self._typed else 'line'} {self._numbers[row]}"

    def _expected(self, row: int, i: int, what: str, advice: str = "") -> ValueError:
        found = _shown(self.column(i)[row].as_py())
        return self.error(row, i, f"expected {what}, but found {found}" + f"; {advice}" * bool(advice))

    def piece(self, places: Places, text_ids: bool) -> Piece:
        return Piece(
            f"{self.path}, {self.place(0)}",
            self._ids(places.user, text_ids),
            self._ids(places.item, text_ids),
            None if places.value is None else self._ratings(places.value),
            None if places.time is None else self._times(places.time),
        )

    def _ids(self, i: int, text_ids: bool) -> Coded:
        column = self.column(i)
        if pa.types.is_nested(column.type):
            raise ValueError(f"{self.path}: {self.title(i)} holds values of type {column.type}, not ids")
        self.refuse(true_where(column.is_null(nan_is_null=True)), i, "the id is missing")
        if pa.types.is_floating(column.type):
            self.refuse(np.asarray(column) != np.trunc(column), i, "the id is a number, but not a whole one")
        if not text_ids and (integers := self._integers(column)) is not None:
            return Coded(integers, None)
        storage = column.storage if isinstance(column, pa.ExtensionArray) else column
        encoded = storage.dictionary_encode()
        distinct, places = encoded.dictionary, np.asarray(encoded.indices)
        if not is_text(distinct.type):
            distinct = as_ids(distinct if storage is column else column.type.wrap_array(distinct), self._name(i))
            if not text_ids and isinstance(distinct, np.ndarray) and distinct.dtype == np.int64:
                return Coded(distinct[places], None)
            return Coded(pa.array(map(str, distinct), pa.large_string()) if text_ids else distinct, places, text_ids)
        self.refuse(true_where(pc.equal(distinct, ""))[places], i, "the id is missing")
        error = None
        if not (text_ids or self._typed) and (stray := strays(distinct)).any():
            error = str(self._expected(int(stray[places].argmax()), i, "an integer", STRAY_ADVICE))
        return Coded(distinct.cast(pa.large_string()), places, text_ids or self._typed, error)

    def _integers(self, column: pa.Array) -> NDArray[np.int64] | None:
        if not self._typed:
            return plain_integers(column)
        return np.asarray(column, np.int64) if pa.types.is_integer(column.type) and column.type != pa.uint64() else None

    def _name(self, i: int) -> str:
        return f"{self.path}: {self.title(i)}, among its distinct ids,"

    def _reals(self, i: int, what: str, advice: str = "") -> NDArray[Any]:
        column = self.column(i)
        if is_list(column.type):
            raise ValueError(f"{self.path}: {self.title(i)} holds lists, not numbers")
        if is_text(column.type):
            values = numerals.parse(column, *self._decimal)[1]
        else:
            values = self.values(i).astype(np.float64) if pa.types.is_boolean(column.type) else self.values(i)
        if (bad := ~np.isfinite(values)).any():
            if re.fullmatch(numerals.TWO_FACED, cell := str(column[row := int(bad.argmax())].as_py())):
                raise self.error(row, i, f"{cell!r} could have decimals or thousands; give decimal")
            raise self._expected(row, i, what, advice if bad.all() else "")
        return values

    def _ratings(self, i: int) -> NDArray[np.float32]:
        if is_text((column := self.column(i)).type) and are_flags(column[:TOP].fill_null("").to_pylist()):
            yes = numerals.matches(column, YES)
            if (bad := ~(yes | numerals.matches(column, NO))).any():
                raise self._expected(int(bad.argmax()), i, "true or false, or yes or no")
            return yes.astype(np.float32)
        values = self._reals(i, "a finite number", "if this is not the rating, give value, or value=False")
        if (large := np.abs(values) > LARGEST_VALUE).any():
            raise self._expected(int(large.argmax()), i, f"a number of at most {LARGEST_VALUE:g} in size")
        return values.astype(np.float32)

    def _times(self, i: int) -> NDArray[Any]:
        column, advice = self.column(i), "time=False ignores the column"
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            self.refuse(true_where(column.is_null()), i, f"the time is missing; {advice}")
            return np.asarray(column)
        if is_text(column.type):
            column = column.fill_null("")
            if are_dates(column[:TOP]).any():
                if isinstance(times := parse_dates(column), int):
                    raise self._expected(times, i, "a date with the year first, as in 2024-01-31 18:05", advice)
                return times
            if (integers := plain_integers(column)) is not None:
                return integers
        times = self._reals(i, "a number or an ISO date", advice)
        return times.astype(np.int64 if np.can_cast(times.dtype, np.int64) else np.float64)
