"""Numbers as people and programs spell them in text: with a decimal point or comma, and marks between thousands.

Each pattern is valid both for Python's ``re``, which looks at single cells, and for Arrow, which looks at columns.
"""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.kernels.types import F64Array

TRIAL_CELLS = 100  # A cast that fails is slow, since Arrow writes a message for each bad cell. So it starts small.
FEW_CELLS = 2000  # Python searches so many in less time than Arrow takes to compile three patterns
MIN_FLAG_SHARE = 0.9  # a bare majority would take a column of M and F for truth values

DELIMITERS = ("\t", ",", ";", "|", "::")

_OTHER_MARK = {".": ",", ",": "."}
_GROUP_MARKS = " \xa0\u202f'\u2019"


def _plain(mark: str) -> str:
    ending = r"|\." if "." in mark else ""  # "2." is a number, but "2," is one with a separator
    return rf"[-+−]?([0-9]+([{mark}][0-9]+{ending})?|[{mark}][0-9]+)([eE][-+−]?[0-9]+)?"


def _grouped(mark: str) -> str:
    return rf"[-+−]?[1-9][0-9]{{0,2}}([{_OTHER_MARK[mark]}{_GROUP_MARKS}][0-9]{{3}})+([{mark}][0-9]+)?"


_NOT_FINITE = r"[-+]?(?i:nan|inf|infinity)"
NUMBER = "|".join([_plain(".,"), _grouped("."), _grouped(","), _NOT_FINITE])
QUANTITY = rf"[-+(]?[$€£¥]?\s?({NUMBER})[{_GROUP_MARKS}]?[-%$€£]?\)?"
"""Meant as a number, though perhaps not readable as one: ``$5``, ``12%``, ``0.54-``."""
DECIMALS_OR_THOUSANDS = r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}"
INTEGER = r"0|-?[1-9][0-9]{0,18}"
WHOLE_FLOAT = r"-?(0|[1-9][0-9]*)(\.0*|,0)|-?[0-9]\.[0-9]{18}e\+[0-9]+"
"""An integer that was held as a float, as pandas and ``numpy.savetxt`` write it."""
SPREADSHEET_ERROR = r"#(N/A|REF!|DIV/0!|VALUE!|NAME\?|NULL!|NUM!)"
MISSING = rf"(?i:na|n/a|nan|null|none|<na>|\\N|\?|-|{SPREADSHEET_ERROR})"
NO_VALUE = rf"|{MISSING}"
TOTAL = r"(?i:(grand )?totals?|sum):?"
YES, NO = "(?i:true|yes|t|y)", "(?i:false|no|f|n)"

_NUMBER = re.compile(NUMBER)
# For cells that are joined by NUL: all have at most one point, and one's cannot be a mark of thousands.
_POINTS_ALONE = re.compile(r"(?:-?[0-9]++(?:\.[0-9]++)?(?:\0|\Z))++")
_SURE_POINT = re.compile(r"\.(?![0-9]{3}(?:\0|\Z))")


class DecimalMark(NamedTuple):
    """What is known of a file's decimal mark: the caller's word, and the mark that the file's first rows use."""

    given: str | None = None
    usual: str | None = None
    doubts_points: bool = False
    """Semicolons come from countries where 1.200 is likely to be a thousand and more."""
    found: set[str] | None = None
    """For a column that is read in blocks, the marks that its cells have shown so far. Two are an error."""
    has_thousands: bool = False
    """For such a column, whether its first rows show marks between thousands."""

    def settled(self, top: pa.Array) -> "DecimalMark":
        """Return the mark of a column that starts with `top`, and is read in blocks.

        Only `top` then decides what ``1,234`` is, so that no result depends on where a block ends.
        """
        if try_cast(top, pa.int64()) is not None:
            return self._replace(found=set())
        # Other columns may be unused lists of ids, so their commas count only between semicolons.
        mark = self.given or decimal_mark(top) or (self.usual if self.usual == "." or self.doubts_points else None)
        return self._replace(usual=mark, found=set(), has_thousands=bool(_proves_thousands(top, mark or ".").any()))


def as_mask(flags: pa.Array) -> NDArray[np.bool_]:
    """Return Arrow's booleans as NumPy's. Null is False."""
    return np.asarray((flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False))


def matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Say which cells match `pattern` as a whole."""
    return as_mask(pc.match_substring_regex(text, f"^({pattern})$"))


def is_integer(cell: str) -> bool:
    return cell.isascii() and cell.removeprefix("-").isdigit()


def is_numeral(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def are_flags(cells: list[str]) -> bool:
    """Say whether cells are truth values, such as yes and no."""
    if not any(map(str.isalpha, cells)):
        return False
    filled = [cell for cell in cells if not re.fullmatch(NO_VALUE, cell)]
    return sum(bool(re.fullmatch(f"{YES}|{NO}", cell)) for cell in filled) > MIN_FLAG_SHARE * len(filled)


def try_cast(text: pa.Array, kind: pa.DataType) -> NDArray[Any] | None:
    """Return a column as Arrow's own parser reads it, or None if it refuses a cell."""
    try:
        if len(text) > TRIAL_CELLS:
            text[:TRIAL_CELLS].cast(kind)
        return np.asarray(text.cast(kind))
    except pa.ArrowInvalid:
        return None


def raw_bytes(text: pa.Array) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """Return Arrow's own buffer of text, and where in it each cell starts and the last one ends."""
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int64 if text.type == pa.large_string() else np.int32)
    return np.frombuffer(data or b"\0", np.uint8), bounds[text.offset : text.offset + len(text) + 1]


def plain_integers(text: pa.Array, narrow: bool = False) -> NDArray[Any] | None:
    """Return the column as integers if writing them gives the same text back, which ``007`` and ``0x7`` do not.

    They are int64, or with `narrow` int32 if they fit.
    """
    integers = try_cast(text, pa.int32()) if narrow else None
    integers = try_cast(text, pa.int64()) if integers is None else integers
    if text.null_count or integers is None:
        return None
    if isinstance(text, pa.Array) and len(text):
        data, bounds = raw_bytes(text)
        digits = data[bounds[0] : bounds[-1]]
        if ord("0") <= digits.min() and digits.max() <= ord("9"):
            zeros = np.flatnonzero(data.take(bounds[:-1]) == ord("0"))
            return integers if (bounds[zeros + 1] - bounds[zeros] == 1).all() else None
    return integers if pc.all(pc.equal(pa.array(integers).cast(text.type), text), min_count=0).as_py() else None


def decimal_mark(text: pa.Array) -> str | None:
    """Return the mark that more cells need to be numbers. ``1,234`` needs neither."""
    if 0 < len(text) <= FEW_CELLS and not text.null_count:
        joined = "\0".join(text.to_numpy(zero_copy_only=False))
        if _POINTS_ALONE.fullmatch(joined) and _SURE_POINT.search(joined):
            return "."
    text = text.filter(~matches(text, DECIMALS_OR_THOUSANDS))
    point, comma = (matches(text, f"{_plain(mark)}|{_grouped(mark)}").sum() for mark in ".,")
    if point == comma:
        return None
    return "." if point > comma else ","


def _proves_thousands(text: pa.Array, mark: str) -> NDArray[np.bool_]:
    """Say which cells are numbers with two marks, as 1,234.5 is."""
    return matches(text, _grouped(mark)) & matches(text, r".*[0-9][^0-9].*[0-9][^0-9].*")


def parse_plain(text: pa.Array, decimal: DecimalMark) -> F64Array | None:
    """Return a column as Arrow's own parser reads it, if that is surely right."""
    expected = decimal.given or decimal.usual
    if expected == "," or (decimal.doubts_points and not expected):
        integers = plain_integers(text)
        return None if integers is None else integers.astype(np.float64)
    values = try_cast(text, pa.float64())
    if values is not None and not expected and decimal.found is not None and (np.trunc(values) != values).any():
        decimal.found.add(".")
        if "," in decimal.found:
            return np.where(np.trunc(values) == values, values, np.nan)
    return values


def parse_numbers(text: pa.Array, decimal: DecimalMark) -> tuple[pa.Array, F64Array]:
    """Return a column in plain spelling and as numbers, with null and NaN for cells that are not surely numbers.

    The decimal mark is the given one, or that of the column's own cells, or the one that is usual in the file.
    """
    if (values := parse_plain(text, decimal)) is not None:
        return text, values
    if decimal.found is None:
        known = mark = decimal.given or decimal_mark(text) or decimal.usual
    else:
        known = decimal.given or decimal.usual
        mark = known or decimal_mark(text)
        if mark and _OTHER_MARK[mark] in decimal.found:
            mark = _OTHER_MARK[mark]
        elif mark:
            decimal.found.add(mark)
    mark = mark or "."
    valid = matches(text, f"{_plain(mark)}|{_NOT_FINITE}")
    if not known and (decimal.doubts_points or mark == ","):
        valid &= ~matches(text, DECIMALS_OR_THOUSANDS)

    # Thousands are believed on the caller's word, or once a cell has two marks.
    others = text.filter(~valid)
    grouped = _proves_thousands(others, mark)
    if decimal.given or decimal.has_thousands or (grouped.any() and decimal.found is None):
        grouped = matches(others, _grouped(mark))
    if grouped.any():
        valid[~valid] = grouped
        text = pc.replace_substring_regex(text, f"[{_OTHER_MARK[mark]}{_GROUP_MARKS}]", "")
    text = pc.if_else(valid, pc.replace_substring(pc.replace_substring(text, ",", "."), "−", "-"), None)
    return text, np.asarray(text.cast(pa.float64()))
