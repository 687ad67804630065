"""Times, as numbers or as ISO dates."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.io.tables.numerals import matches

_EPOCH = r"[1-9][0-9]{8,18}([.,][0-9]*)?|[1-9]([.,][0-9]+)?[eE]\+?(0?[89]|1[0-8])"  # 1973 on, in seconds or finer
_PACKED = r"(19|20)[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]"
_DATE = r"[0-9]{1,4}[-/. ]([0-9]{1,2}|[A-Za-z]{3,9})[-/. ][0-9]{1,4}([Tt ,].*)?"
_NAIVE, _ZONED = pa.timestamp("us"), pa.timestamp("us", "UTC")
# From what spreadsheets and databases write to the one form that Arrow reads, with its zone.
_RESPELLINGS = (
    (r"^([0-9]{4})[/.]([0-9]+)[/.]", r"\1-\2-"),
    (r"^([0-9]{4})-([0-9])-", r"\1-0\2-"),
    (r"^([0-9-]{8})([0-9])($|[T ])", r"\10\2\3"),
    (r"^([0-9-]{10})$", r"\1T00"),
    (r"[T ]([0-9]):", r"T0\1:"),
    (r"[.,]([0-9]{1,6})[0-9]*", r".\1"),
    (r" ?(UTC|GMT)$| ([-+][0-9:]+)$", r"\2"),
    (r"^([0-9-]{10}[T ][0-9:.]+)$", r"\1Z"),
)


def looks_like_time(cell: str) -> bool:
    return bool(re.fullmatch(f"{_EPOCH}|{_PACKED}|{_DATE}", cell))


def looks_like_date(cell: str) -> bool:
    """Unlike `looks_like_time`, this leaves out plain numbers, which may as well be ids."""
    return bool(re.fullmatch(_DATE, cell))


def are_dates(text: pa.Array) -> NDArray[np.bool_]:
    return matches(text, _DATE)


def _cast(text: pa.Array, kind: pa.DataType) -> NDArray[Any] | None:
    try:
        return np.asarray(text.cast(kind))
    except pa.ArrowInvalid:
        return None


def parse_dates(text: pa.Array) -> NDArray[np.datetime64] | int:
    """Return the times in UTC, the zone of those that name none; or else the first row that is no time."""
    for kind in (_NAIVE, _ZONED):
        if _cast(text[:1], kind) is not None and (times := _cast(text, kind)) is not None:
            return times
    text = pc.ascii_upper(text)
    for pattern, replacement in _RESPELLINGS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    if (times := _cast(text, _ZONED)) is not None:
        return times
    first, end = 0, len(text)
    while end - first > 1:  # Arrow does not say which row it could not read
        middle = (first + end) // 2
        first, end = (first, middle) if _cast(text[first:middle], _ZONED) is None else (middle, end)
    return first
