"""Events of a changing graph, their times, and spans of time.

Times and spans are decimals, so that an edge leaves a window exactly when it should: as floats, 0.3 - 0.1 < 0.2.
"""

import datetime
import itertools
import re
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from coresift.data.errors import InputError, Option
from coresift.kernels.types import I64Array

NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_UNITS = {"s|secs?|seconds?": 1, "m|mins?|minutes?": 60, "h|hours?": 3600, "d|days?": 86400, "w|weeks?": 604800}
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


class Time(NamedTuple):
    """When an event happened: a number in any unit, or a date."""

    value: Decimal
    """For a date, the seconds since 1970. One that names no zone is in UTC."""
    text: str
    """As the user wrote it."""
    is_date: bool


class Span(NamedTuple):
    """A length of time."""

    length: Decimal
    in_seconds: bool
    """Otherwise, it is in the unit of the times."""

    def __str__(self) -> str:
        return f"{self.length}s" if self.in_seconds else str(self.length)


class Event(NamedTuple):
    """The insertion or deletion of one edge."""

    line: int
    """Where it stands in its file, from 1."""
    source: int | str
    target: int | str
    inserts: bool
    time: Time | None


class Insertions(NamedTuple):
    """Consecutive events whose ids and times are all integers, as columns."""

    lines: I64Array
    source: I64Array
    target: I64Array
    time: I64Array | None

    def run(self, first: int, last: int) -> "Insertions":
        return Insertions._make(None if column is None else column[first:last] for column in self)

    def events(self) -> list[Event]:
        moments = [None] * len(self.lines) if self.time is None else map(as_time, self.time.tolist())
        columns = self.lines.tolist(), self.source.tolist(), self.target.tolist(), itertools.repeat(True), moments
        return list(
            map(tuple.__new__, itertools.repeat(Event), zip(*columns, strict=False))
        )  # three times as fast as `Event`


def _is_number(value: Any) -> bool:
    if isinstance(value, bool | np.timedelta64):  # both are kinds of integer
        return False
    return isinstance(value, int | float | Decimal | np.integer | np.floating)


def _seconds(duration: datetime.timedelta | np.timedelta64) -> Decimal:
    """Return a duration in seconds, exact to the nanosecond."""
    if isinstance(duration, datetime.timedelta):
        microseconds = duration // datetime.timedelta(microseconds=1)
        return Decimal(microseconds).scaleb(-6)
    whole = duration.astype("m8[s]")
    nanoseconds = int((duration - whole) // np.timedelta64(1, "ns"))
    return int(whole.astype(np.int64)) + Decimal(nanoseconds).scaleb(-9)


def as_time(value: Any) -> Time | None:
    """Return a number, a date, a datetime or a datetime64 as a `Time`; or None for all else, NaN and NaT included."""
    if isinstance(value, Time):
        return value
    if _is_number(value):
        number = Decimal(str(value))
        return Time(number, str(value), is_date=False) if number.is_finite() else None
    # A pandas Timestamp has nanoseconds, which it would lose as a datetime.
    moment = value.to_datetime64() if hasattr(value, "to_datetime64") else value
    if isinstance(moment, np.datetime64):
        return None if np.isnat(moment) else Time(_seconds(moment - np.datetime64(0, "s")), str(value), is_date=True)
    if not isinstance(moment, datetime.date):
        return None
    if not isinstance(moment, datetime.datetime):
        moment = datetime.datetime.combine(moment, datetime.time())
    return Time(_seconds(moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH), str(value), is_date=True)


def parse_span(text: str, name: str) -> Span:
    """Read a span such as ``3600``, ``12h`` or ``7 days``. `name` is the argument that it came in."""
    text = text.strip()
    number = NUMBER.match(text)
    if number and Decimal(number[0]) > 0:
        length = Decimal(number[0])
        unit = text[number.end() :].strip()
        if not unit:
            return Span(length, in_seconds=False)
        for spellings, seconds in _UNITS.items():
            if unit != "M" and re.fullmatch(spellings, unit.lower()):  # M may be meant for months
                return Span(length * seconds, in_seconds=True)
    raise InputError(Option(name), f" must be a positive number, alone or with s, m, h, d or w, as in 7d; not {text!r}")


def as_span(value: Any, name: str) -> Span:
    """Check a span that is given as text, as a number in the unit of the times, or as a timedelta."""
    if isinstance(value, str) or _is_number(value):
        return parse_span(str(value), name)
    if not isinstance(value, datetime.timedelta | np.timedelta64):
        raise TypeError(f"{name} must be text such as '7d', a number or a timedelta, not {type(value).__name__}")
    if isinstance(value, np.timedelta64) and (
        np.isnat(value) or np.datetime_data(value.dtype)[0] in ("Y", "M", "generic")
    ):
        raise InputError(Option(name), f" must have a fixed length, in weeks or a smaller unit; not {value!r}")
    return parse_span(f"{_seconds(value).normalize():f}s", name)
