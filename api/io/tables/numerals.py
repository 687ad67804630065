"""Numbers as tables spell them: with a decimal point or comma, and perhaps with marks between the thousands."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.io.rows import MISSING, TOP
from coresift.io.text import true_where

_OTHER = {".": ",", ",": "."}
_BLANKS = " \xa0\u202f'\u2019"


def _plain(mark: str) -> str:
    return rf"[-+−]?([0-9]+[{mark}]?[0-9]*|[{mark}][0-9]+)([eE][-+−]?[0-9]+)?"


def _grouped(mark: str) -> str:
    return rf"[-+−]?[1-9][0-9]{{0,2}}([{_OTHER[mark]}{_BLANKS}][0-9]{{3}})+([{mark}][0-9]+)?"


_NOT_FINITE = r"[-+]?(?i:nan|inf|infinity)"
TWO_FACED = r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}"
NUMBER = "|".join([_plain(".,"), _grouped("."), _grouped(","), _NOT_FINITE])
QUANTITY = rf"[-+(]?[$€£¥]?\s?({NUMBER})[{_BLANKS}]?[%$€£]?\)?"
"""Meant as a number, though perhaps not readable as one."""
NO_VALUE = rf"|{MISSING}"
CODE = r"0[0-9]+"


def matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return true_where(pc.match_substring_regex(text, f"^({pattern})$"))


def is_word(cell: str) -> bool:
    return not re.fullmatch(f"{QUANTITY}|{NO_VALUE}", cell)


def decimal_mark(text: pa.Array) -> str | None:
    """Return the mark that more cells need. ``1,234`` needs neither."""
    text = text.filter(~matches(text, TWO_FACED))
    point, comma = (matches(text, f"{_plain(mark)}|{_grouped(mark)}").sum() for mark in ".,")
    return None if point == comma else "." if point > comma else ","


def _cast(text: pa.ChunkedArray) -> NDArray[np.float64] | None:
    try:
        return np.asarray(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def parse(text: pa.ChunkedArray, given: str | None, usual: str | None) -> tuple[pa.ChunkedArray, NDArray[np.float64]]:
    """Return a column in plain spelling and as numbers, with null and NaN for cells that are not surely numbers.

    The decimal mark is the `given` one, or that of the column's own cells, or the one `usual` in the file.
    """
    mark = given or decimal_mark(text[:TOP])
    if (mark or usual) != "," and (values := _cast(text)) is not None:
        return text, values
    mark = mark or decimal_mark(text) or usual or "."
    valid = matches(text, f"{_plain(mark)}|{_NOT_FINITE}")
    grouped = matches(odd := text.filter(~valid), _grouped(mark))
    if grouped.any() and (given or (grouped & matches(odd, r".*[0-9][^0-9].*[0-9][^0-9].*")).any()):
        valid[~valid] = grouped
        text = pc.replace_substring_regex(text, f"[{_OTHER[mark]}{_BLANKS}]", "")
    text = pc.if_else(valid, pc.replace_substring(pc.replace_substring(text, ",", "."), "−", "-"), None)
    return text, np.asarray(text.cast(pa.float64()))
