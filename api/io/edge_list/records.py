"""Cuts an edge list into cells: finds its separator, and minds quotes and remarks."""

import csv
import re
from dataclasses import replace

import pyarrow.compute as pc

from coresift.io.cells import SPACES, Cells, is_integer, split_minding_quotes
from coresift.io.columns import Wanted, named_columns
from coresift.io.rows import DELIMITERS, TOP
from coresift.io.text import Lines

_NUMBERS_THEN_COMMENT = r"^(\s*-?[0-9]+[\s,;|]+-?[0-9][0-9\s,;|.eE+-]*)\s#.*$"
_REMARK = r"\s+(#\s.*|\{.*\})\s*$"  # after an edge: a comment, or NetworkX's dictionary of attributes


def _without(lines: Lines, pattern: str, kept: str = "") -> Lines:
    if not pc.any(pc.match_substring_regex(lines.text, pattern)).as_py():
        return lines
    return replace(lines, text=pc.replace_substring_regex(lines.text, pattern, kept))


def find_separator(lines: Lines, wanted: Wanted) -> str:
    """Take the delimiter that splits most lines; or blanks, if none does or they lay bare more pairs of integers."""
    top = replace(lines[:TOP], text=pc.utf8_slice_codeunits(lines.text[:TOP], 0, 10_000))
    sample = [line.replace("\n", " ") for line in _without(top, _REMARK).text.to_pylist()]
    rows = {mark: [next(csv.reader([line], delimiter=mark), []) for line in sample] for mark in DELIMITERS}

    def score(rows: list[list[str]]) -> tuple[int, int]:
        return sum(len(row) > 1 and all(map(is_integer, row[:2])) for row in rows), sum(len(row) > 1 for row in rows)

    headed = [mark for mark in DELIMITERS if any(named_columns(row, wanted) for row in rows[mark] if len(row) > 1)]
    scores = {mark: score(rows[mark]) for mark in headed or DELIMITERS}
    integer_pairs, splits = best = max(scores.values())
    tied = [mark for mark in scores if scores[mark] == best]
    if score([line.split() for line in sample])[0] > integer_pairs:
        return SPACES
    if not (headed or integer_pairs) and 2 * splits < max(len(sample), 1):
        return SPACES
    if tied == [","] and all(re.fullmatch(r"[^,\s]+\s+[^,\s]+\s+-?[0-9]+,[0-9]+\s*", line) for line in sample):
        tied.append(SPACES)  # the comma may be a decimal one
    if len(tied) > 1 and "\t" not in tied:
        raise lines.error(0, f"the fields could be separated by {tied[0]!r} or by {tied[1]!r}; give separator")
    return tied[0]


def cut(lines: Lines, separator: str) -> Cells:
    if lines.hold("#{"):
        lines = _without(lines, _NUMBERS_THEN_COMMENT, r"\1")
        lines = _without(lines, _REMARK) if separator == SPACES else lines
    return split_minding_quotes(lines, separator)
