"""Reads the time of an event from text."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa

from coresift.data.events import NUMBER, Time
from coresift.io.ratings.times import parse_dates

_DECIMAL_COMMA = re.compile(r"(?![1-9][0-9]{0,2},[0-9]{3}$)-?[0-9]+,[0-9]+([eE][-+]?[0-9]{1,3})?")  # 1,234 is in doubt
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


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
