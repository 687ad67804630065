"""Dates in text, such as 2024-01-31T18:05Z, 31.01.2024 18:05 or Jan 31, 2024 6:05 PM.

The order of year, month and day is never guessed. A column is read in the only order under which all of its cells are
dates, or as the caller's format says.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data.cells import try_cast
from coresift.data.errors import Option
from coresift.kernels.types import I64Array

Dates = NDArray[np.datetime64]

YEAR_FIRST, DAY_FIRST, MONTH_FIRST = FORMATS = ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y")
CENTURY_PIVOT = 69  # as in strptime, a year of two digits is from 1969 to 2068

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]*"
_DAY = rf"(?P<first>\d{{1,4}}|{_MONTH})\.?[-/. ](?P<middle>\d{{1,2}}|{_MONTH})[.,]?[-/. ](?P<last>\d{{1,4}})"
_CLOCK = r"(?:t|,? +)(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
_ZONE = r"(?: ?(?P<half>[ap])m)?(?: ?(?:z|utc|gmt|(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?))?"
_DATE = re.compile(rf"{_DAY}([t ,].*)?", re.IGNORECASE | re.ASCII)
# Unix times from 1973 on, in seconds or finer, and dates such as 20240131
_TIME_AS_NUMBER = re.compile(
    r"[1-9]\d{8,18}([.,]\d*)?|[1-9]([.,]\d+)?[eE]\+?(0?[89]|1[0-8])|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d", re.ASCII
)


def looks_like_date(cell: str) -> bool:
    found = _DATE.fullmatch(cell)
    return found is not None and (len(found["first"]) == 4 or len(found["last"]) in (2, 4))


def looks_like_time(cell: str) -> bool:
    """Unlike `looks_like_date`, this takes in long numbers, which may as well be ids."""
    return bool(_TIME_AS_NUMBER.fullmatch(cell)) or looks_like_date(cell)


def _numbers(field: pa.Array) -> I64Array:
    """Return a field of digits as numbers, with 0 for anything else."""
    return np.asarray(pc.if_else(pc.ascii_is_decimal(field), field, "0").cast(pa.int64()))


def _microseconds(fraction: pa.Array) -> I64Array:
    return _numbers(pc.utf8_slice_codeunits(pc.ascii_rpad(fraction, 6, "0"), 0, 6))


def _from_fields(fields: dict[str, pa.Array], order: str) -> Dates:
    """Return the times that the groups of the patterns spell, with NaT where they spell none. `order` is like "dmy"."""
    parts = dict(zip(order, (fields["first"], fields["middle"], fields["last"]), strict=True))
    year, day = _numbers(parts["y"]), _numbers(parts["d"])
    named = np.asarray(pc.index_in(pc.utf8_slice_codeunits(parts["m"], 0, 3), pa.array(_MONTHS)).fill_null(-1)) + 1
    month = _numbers(parts["m"]) + named
    digits = np.asarray(pc.binary_length(parts["y"]))
    short_year = (digits == 2) & ((named == 0) | (order != "ymd"))  # nobody writes 24-Jan-31 for 2024
    year = year + short_year * np.where(year < CENTURY_PIVOT, 2000, 1900)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months + (day - 1).astype("timedelta64[D]")

    hour, minute, second = (_numbers(fields[name]) for name in ("hour", "minute", "second"))
    has_half, is_pm = np.asarray(pc.not_equal(fields["half"], "")), np.asarray(pc.equal(fields["half"], "p"))
    valid = ((digits == 4) | short_year) & (year > 0) & (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    valid &= (hour <= np.where(has_half, 12, 23)) & (minute < 60) & (second < 60)
    hour = np.where(has_half, hour % 12 + 12 * is_pm, hour)
    offset = 60 * _numbers(fields["zone_hour"]) + _numbers(fields["zone_minute"])
    minutes = 60 * hour + minute + np.where(np.asarray(pc.equal(fields["sign"], "-")), offset, -offset)
    fraction = _microseconds(fields["fraction"])
    times = days + ((60 * minutes + second) * 10**6 + fraction).astype("timedelta64[us]")
    return np.where(valid, times, np.datetime64("NaT", "us"))


def _parse_exactly(text: pa.Array, time_format: str) -> Dates:
    """Arrow's ``strptime`` has no ``%f``, so fractions of seconds are cut off and added again."""
    fraction = np.zeros(len(text), np.int64)
    if re.search("[.,]%f", time_format):
        found = pc.extract_regex(text, r"^.*[.,](?P<digits>\d+)")
        fraction = _microseconds(pc.struct_field(found, "digits").fill_null(""))
        text = pc.replace_substring_regex(text, r"^(.*)[.,]\d+", r"\1")
    times = np.asarray(pc.strptime(text, re.sub("[.,]%f", "", time_format), "us", error_is_null=True))
    return np.asarray(times + fraction.astype("timedelta64[us]"))


def parse_dates(text: pa.Array, time_format: str = YEAR_FIRST) -> Dates:
    """Return the times in UTC, which is the zone of those that name none, with NaT for a cell that is no date.

    `time_format` is as for ``strptime``. For the usual spellings, only its order of year, month and day counts.
    """
    letters = "".join(re.findall("%([YymbBd])", time_format.replace("%F", YEAR_FIRST))).lower().replace("b", "m")
    text = text.fill_null("")
    if re.search("%[HI](?!:)", time_format):  # in 10-30, the minutes would pass for a zone
        return _parse_exactly(text, time_format)
    if letters == "ymd":
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
            if (times := try_cast(text, kind)) is not None:
                return times
    times = np.full(len(text), np.datetime64("NaT", "us"))
    is_usual = np.zeros(len(text), np.bool_)
    if sorted(letters) == ["d", "m", "y"]:
        found: Any = pc.extract_regex(pc.ascii_lower(text), f"^{_DAY}(?:{_CLOCK}{_ZONE})?$")
        fields = {field.name: pc.struct_field(found, field.name).fill_null("") for field in found.type}
        times, is_usual = _from_fields(fields, letters), np.asarray(found.is_valid())
    if not is_usual.all():
        times[~is_usual] = _parse_exactly(text.filter(~is_usual), time_format)
    return times


def possible_formats(pieces: Iterable[pa.Array]) -> list[str]:
    """Return the formats under which most cells of a column are dates, or one if they all give the same dates.

    The pieces of the column are read only until one format is left.
    """
    formats, differ = list(FORMATS), False
    for text in pieces:
        distinct = text.unique()
        readings = {time_format: parse_dates(distinct, time_format) for time_format in formats}
        failures = {time_format: int(np.isnat(times).sum()) for time_format, times in readings.items()}
        formats = [time_format for time_format in formats if failures[time_format] == min(failures.values())]
        if len(formats) == 1:
            break
        differ |= any(not np.array_equal(readings[formats[0]], readings[other], equal_nan=True) for other in formats)
    return formats if differ else formats[:1]


def telling_examples(text: pa.Array) -> list[str]:
    """Return a few cells that tell the formats apart as all do: one for each way in which formats fail or agree."""
    distinct = text.unique().drop_null()
    readings = [parse_dates(distinct, time_format) for time_format in FORMATS]
    agreements = [first == second for i, first in enumerate(readings) for second in readings[i:]]  # NaT equals nothing
    firsts = np.unique(np.packbits(agreements, axis=0), axis=1, return_index=True)[1]
    return list(distinct.take(np.sort(firsts)).to_pylist())


def find_format(
    top: pa.Array, read_all: Callable[[], Iterable[pa.Array]] | None, error: Callable[..., Exception]
) -> str:
    """Return the only format of a column that starts with `top`. Unless the year comes first, all of it may be read."""
    formats = possible_formats([top])
    if read_all and formats != [YEAR_FIRST]:
        formats = possible_formats(read_all())
    if len(formats) > 1:
        problem = (
            f"in dates such as {top[0].as_py()!r}, the day, the month and the year could be in several orders; pass "
        )
        raise error(problem, Option("time_format", formats[-2]), " or ", Option("time_format", formats[-1]))
    return formats[0]
