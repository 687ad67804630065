"""Turns the cells of events into ids and times, by the rules of all readers, but one batch at a time.

A stream cannot wait for its end. So its ids are integers or text as the graph's are, or else as the first events' are.
"""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from coresift.data import cells, dates, spellings
from coresift.data.errors import InputError, Option
from coresift.data.events import NUMBER, Event, Time
from coresift.data.operations import Fields
from coresift.data.records import IdOptions
from coresift.data.table import Location

Located = list[tuple[Location, Fields]]

_DECIMAL_COMMA = re.compile(r"(?![1-9][0-9]{0,2},[0-9]{3}$)-?[0-9]+,[0-9]+([eE][-+]?[0-9]{1,3})?")  # 1,234 is in doubt
_SHORT_INTEGER = re.compile(r"0|[1-9][0-9]{0,17}")  # as most ids are
_TIME_KINDS = {None: "no time", True: "a date", False: "a number as the time"}


def integer_id(cell: str) -> int | None:
    """Return an id as an integer, by the rule of `spellings.whole_numbers`."""
    if _SHORT_INTEGER.fullmatch(cell):
        return int(cell)
    if re.fullmatch(cells.WHOLE_FLOAT, cell):
        cell = spellings.standard_spelling(cell)
    return int(cell) if re.fullmatch(cells.INTEGER, cell) and -(2**63) <= int(cell) < 2**63 else None


class EventDecoder:
    """Decodes the batches of one stream. `labels` are those of the graph that it is for, if any."""

    def __init__(self, options: IdOptions, labels: Any) -> None:
        known = [] if labels is None else np.asarray(labels, object).tolist()
        self._labels = {label for label in known if isinstance(label, str)}
        if len(self._labels) < len(known) and (options.text_ids or self._labels):
            raise InputError("the graph has integer ids, which events with text ids could not match")
        self.has_text_ids = bool(self._labels) if known else options.text_ids or None
        """None until the first events tell."""
        self.n_skipped = 0
        self._options = options
        self._spellings = {spellings.standard_spelling(label): label for label in self._labels}
        self._time_format = options.time_format
        self._time_kind: str | None = None

    def decode(self, batch: Located, all_times: Callable[[], Iterator[pa.Array]] | None) -> Iterator[Event]:
        """Yield the events up to the first bad one. `all_times` reads the whole file's times, if it can."""
        if self._options.skip_missing:
            kept = [(location, fields) for location, fields in batch if not any(map(self._is_missing, fields[:2]))]
            self.n_skipped += len(batch) - len(kept)
            batch = kept
        if self.has_text_ids is None and batch:
            self.has_text_ids = _are_text(batch)
        for (location, fields), time in zip(batch, self._times(batch, all_times), strict=True):
            source, target = self._id(fields.source, location), self._id(fields.target, location)
            if fields.time and time is None:
                raise location.error(
                    f"the time {fields.time[:60]!r} is not a number, or a date such as 2024-12-31 23:59"
                )
            kind = _TIME_KINDS[time and time.is_date]
            self._time_kind = self._time_kind or kind
            if kind != self._time_kind:
                raise location.error(f"expected {self._time_kind}, as in the first event")
            yield Event(location.line or (location.row or 0) + 1, source, target, fields.inserts, time)

    def expects_integers(self, has_times: bool) -> bool:
        """Say whether the events so far show that integers are read as they stand."""
        kind = _TIME_KINDS[False if has_times else None]
        return self.has_text_ids is False and self._time_kind == kind and not self._time_format

    def _is_missing(self, cell: str) -> bool:
        return not cell or (not self.has_text_ids and bool(re.fullmatch(cells.MISSING, cell)))

    def _id(self, cell: str, location: Location) -> int | str:
        if not cell:
            raise location.error(
                "expected a source and a target; pass ", Option("skip_missing", True), " to skip such rows"
            )
        if not self.has_text_ids:
            if (number := integer_id(cell)) is None:
                problem = f"the ids so far are integers, and {cell[:60]!r} is not; if it is an id, pass "
                raise location.error(problem, Option("text_ids", True))
            return number
        if not self._options.text_ids and cell not in self._labels:
            known = self._spellings.setdefault(spellings.standard_spelling(cell), cell)
            if known != cell:
                raise spellings.two_spellings(location, known, cell)
        return cell

    def _times(self, batch: Located, all_times: Callable[[], Iterator[pa.Array]] | None) -> list[Time | None]:
        """Return each event's time, or None if it has none that can be read."""
        texts = [fields.time for _, fields in batch]
        times: list[Time | None] = [None] * len(texts)
        for i, text in enumerate([] if self._options.time_format or not any(texts) else texts):
            if NUMBER.fullmatch(text) or _DECIMAL_COMMA.fullmatch(text):
                times[i] = Time(Decimal(text.replace(",", ".")), text, is_date=False)
        others = [i for i, text in enumerate(texts) if text and times[i] is None]
        if not others:
            return times
        column = pa.array([texts[i] for i in others])
        self._time_format = self._time_format or dates.find_format(column, all_times, batch[others[0]][0].error)
        for i, date in zip(others, dates.parse_dates(column, self._time_format), strict=True):
            if not np.isnat(date):
                times[i] = Time(Decimal(int(date.astype(np.int64))).scaleb(-6), texts[i], is_date=True)
        return times


def _are_text(batch: Located) -> bool:
    """Apply the rule for ids to the first events."""
    ends = [(cell, location) for location, fields in batch for cell in fields[:2] if cell]

    def holding(ids: pa.Array) -> list[tuple[Location, str]]:
        wanted = set(ids.to_pylist())
        return [(location, cell) for cell, location in ends if cell in wanted]

    distinct = np.array(list(dict(ends)), object)
    integers = spellings.checked_text_ids(
        distinct, len(ends), lambda ids: holding(ids)[0], lambda ids: len(holding(ids))
    )
    return integers is None
