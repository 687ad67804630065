"""The time of an event, and spans of time. Both are decimals, so that an event expires exactly when it should."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from coresift.io.ratings.times import parse_dates

NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_DECIMAL_COMMA = re.compile(r"(?![1-9][0-9]{0,2},[0-9]{3}$)-?[0-9]+,[0-9]+([eE][-+]?[0-9]{1,3})?")  # 1,234 is in doubt
_UNITS = {"s|secs?|seconds?": 1, "m|mins?|minutes?": 60, "h|hours?": 3600, "d|days?": 86400, "w|weeks?": 604800}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Time(NamedTuple):
    value: Decimal
    """For a date, seconds from 1970 in UTC, the zone of those that name none."""
    text: str
    is_date: bool


class Span(NamedTuple):
    length: Decimal
    in_seconds: bool
    """Otherwise, it is in the unit of the times."""


def parse_time(text: str) -> Time:
    if NUMBER.fullmatch(text) or _DECIMAL_COMMA.fullmatch(text):
        return Time(Decimal(text.replace(",", ".")), text, is_date=False)
    try:
        date = datetime.fromisoformat(text)
        microseconds = (date.replace(tzinfo=date.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    except ValueError:  # Arrow knows more spellings, but is far slower on one value
        if isinstance(dates := parse_dates(pa.array([text], pa.large_string())), int):
            raise ValueError(f"the time {text[:60]!r} is not a number, or a date such as 2024-12-31 23:59") from None
        microseconds = int(dates.astype(np.int64)[0])
    return Time(Decimal(microseconds).scaleb(-6), text, is_date=True)


def parse_span(text: str, name: str) -> Span:
    if (number := NUMBER.match(text := text.strip())) and (length := Decimal(number[0])) > 0:
        if not (unit := text[number.end() :].strip()):
            return Span(length, in_seconds=False)
        for spellings, seconds in _UNITS.items():
            if unit != "M" and re.fullmatch(spellings, unit.lower()):  # M may be meant for months
                return Span(length * seconds, in_seconds=True)
    raise ValueError(f"{name} must be a positive number, alone or with s, m, h, d or w, as in 7d; not {text!r}")
