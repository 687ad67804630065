"""The one rule for ids that were read from text.

Ids are integers if every one is a whole number, such as ``7`` or ``7.0``. Otherwise all stay text, so ``007`` is not
``7``. Two things are refused, because they would silently add a vertex or split one: a stray cell among integers, such
as ``NA``, and two spellings of one id.
"""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data import cells
from coresift.data.cells import as_mask, matches
from coresift.data.errors import Option
from coresift.data.table import Location
from coresift.kernels.types import I64Array

MAX_STRAY_SHARE = 0.02  # so few words among numbers are more likely typing errors, or a footer, than ids
MAX_STRAYS = 100  # cells
EXACT_FLOATS = 2**53  # beyond it, different ids may have been rounded to one float

Search = Callable[[pa.Array], tuple[Location, str]]
"""Finds the first cell of the input that holds one of some ids, and says which."""
Count = Callable[[pa.Array], int]
"""Counts the cells of the input that hold one of some ids."""

_ROUNDED = r"-?[0-9](\.[0-9]+)?[eE]\+[0-9]{1,2}"  # as a spreadsheet shows a long number
_MARKER = rf"{cells.MISSING}|{cells.TOTAL}|{_ROUNDED}|[(\[]-?[0-9]+|-?[0-9]+[)\]:;,]+"
_OTHER_NUMERAL = rf"{cells.WHOLE_FLOAT}|\+[0-9]{{1,18}}|{_ROUNDED}"
_AS_TEXT = "pass ", Option("text_ids", True)


def standard_spelling(label: str) -> str:
    """Return what all spellings of an id have in common. Leading zeros count: codes have them."""
    if re.fullmatch(_OTHER_NUMERAL, label) and abs(number := float(label.replace(",", "."))) < EXACT_FLOATS:
        return str(int(number)) if number.is_integer() else label
    if label.isascii():
        return label
    return re.sub(r"[\xa0\u2000-\u200a\u202f]", " ", re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFC", label)))


def whole_numbers(text: pa.Array) -> I64Array | None:
    """Return ids as integers, if each is one that is written plainly, or as a float that holds it exactly."""
    if not matches(text[:1], f"{cells.INTEGER}|{cells.WHOLE_FLOAT}").all():
        return None
    is_float = matches(text, cells.WHOLE_FLOAT)
    if (plain := cells.plain_integers(text.filter(~is_float))) is None:
        return None
    floats = np.asarray(pc.replace_substring(text.filter(is_float), ",", ".").cast(pa.float64()))
    if not ((np.abs(floats) < EXACT_FLOATS) & (floats == np.trunc(floats))).all():
        return None
    integers = np.empty(len(text), np.int64)
    integers[is_float], integers[~is_float] = floats, plain
    return integers


def checked_text_ids(labels: NDArray[Any], n_cells: int, search: Search, count: Count) -> I64Array | None:
    """Apply the rule to the distinct ids of `n_cells` cells. Return them as integers, or None if they stay text."""
    text = pa.array(labels, pa.large_string())
    if (integers := whole_numbers(text)) is not None:
        return integers
    others = text.filter(~as_mask(pc.ascii_is_decimal(text)))
    data, bounds = cells.raw_bytes(others)
    # Only a cell that starts as a number does can be one. That spares most text ids the patterns.
    is_numeral = np.isin(data.take(bounds[:-1], mode="clip"), list(b"+-.0123456789"))
    numerals = others.filter(is_numeral)
    is_numeral[is_numeral] = matches(numerals, cells.NUMBER) & ~matches(numerals, f"{_ROUNDED}|{cells.MISSING}")
    is_numeral[is_numeral] = ~matches(others.filter(is_numeral), "-?[0-9]{16,}[.,]0*")  # no longer exact
    words = others.filter(~is_numeral)
    if len(words):
        _refuse_strays(words, len(text), n_cells, search, count)
    _refuse_two_spellings(text, others.filter(is_numeral | ~as_mask(pc.string_is_ascii(others))), search)
    return None


def _refuse_strays(words: pa.Array, n_ids: int, n_cells: int, search: Search, count: Count) -> None:
    """`words` are those of the `n_ids` ids that are no numbers. They are strays if all are markers, or if rare."""
    errors = words.filter(as_mask(pc.starts_with(words, "#")))
    strays = errors.filter(matches(errors, cells.SPREADSHEET_ERROR))
    marker = rf"{_MARKER}|-?[0-9]{{16,}}[.,]0*"
    are_markers = matches(words[:1], marker).all() and matches(words, marker).all()
    if are_markers and (len(words) < n_ids or not matches(words, cells.MISSING).all()):
        strays = words
    elif len(words) < n_ids and len(words) <= (most := min(MAX_STRAYS, MAX_STRAY_SHARE * n_cells)):
        strays = words if count(words) <= most else strays
    if len(strays):
        location, found = search(strays)
        problem = f"a stray value, {found!r}, would make all ids text; if it is an id, "
        is_gap = re.fullmatch(cells.MISSING, found)
        skipping = ("; to skip rows without an id, pass ", Option("skip_missing", True)) if is_gap else ()
        raise location.error(problem, *_AS_TEXT, *skipping)


def _refuse_two_spellings(text: pa.Array, unusual: pa.Array, search: Search) -> None:
    """`unusual` are those of the ids that are numerals or not ASCII. The others are in standard spelling."""
    differs = matches(unusual, rf"{_OTHER_NUMERAL}|(?s:.*[\x{{a0}}\x{{2000}}-\x{{200b}}\x{{202f}}\x{{feff}}\pM].*)")
    spelled: dict[str, str] = {}
    for label in unusual.filter(differs).to_pylist():
        if (standard := standard_spelling(label)) != label and spelled.setdefault(standard, label) != label:
            raise two_spellings(search(pa.array([label]))[0], spelled[standard], label)
    standards = pa.array(spelled, pa.large_string())
    if spelled and len(twice := text.filter(pc.is_in(text, standards))):
        label = spelled[twice[0].as_py()]
        raise two_spellings(search(pa.array([label]))[0], twice[0].as_py(), label)


def two_spellings(location: Location, known: str, label: str) -> ValueError:
    return location.error(f"the id {known!a} is spelled {label!a} here; if they are two ids, ", *_AS_TEXT)
