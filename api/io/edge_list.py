"""Reads a text file with one edge a line, as people and programs really write them.

The separator, a title and a header are found from the top of the file. Where the file itself cannot settle one of them,
the error names the option that does.
"""

import csv
import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coresift.graph.structure import Graph
from coresift.io.cells import SPACES, Cells, are_numbers, plain_integers, split
from coresift.io.columns import Wanted, is_header, pick
from coresift.io.text import Lines, true_where

DELIMITERS = "\t,;|"
TOP = 100  # lines that show the layout
TITLE_ROWS = 20  # at most
SMALL_FILE_ROWS = 20  # in so few edges, a first one that shares no vertex with the rest is nothing unusual

_REMARK = r"\s+(#\s.*|\{.*\})\s*$"  # after an edge: a comment, or NetworkX's dictionary of attributes


class Layout(NamedTuple):
    """What the caller says of the file. None is to find out."""

    separator: str | None
    header: bool | None
    comments: bool | None


def _is_integer(cell: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]+", cell.strip()))


def _holds(lines: Lines, characters: str) -> bool:
    """Look through the bytes behind the lines at once. They may include dropped lines, so this can err towards yes."""
    data = lines.text.buffers()[2].to_pybytes()
    return any(character.encode() in data for character in characters)


def _separator(lines: Lines) -> str:
    """Take the delimiter that splits most lines; or blanks, if none does or they lay bare more pairs of integers."""
    sample = [re.sub(_REMARK, "", line[:10_000]) for line in lines.text[:TOP].to_pylist()]

    def score(rows: list[list[str]]) -> tuple[int, int]:
        return sum(len(row) > 1 and all(map(_is_integer, row[:2])) for row in rows), sum(len(row) > 1 for row in rows)

    scores = {mark: score([next(csv.reader([line], delimiter=mark), []) for line in sample]) for mark in DELIMITERS}
    best = max(scores.values())
    integer_pairs, _ = score([line.split() for line in sample])
    if integer_pairs > best[0] or 2 * best[1] < len(sample) - (TITLE_ROWS if best[0] else 0) or not best[1]:
        return SPACES
    tied = [mark for mark in DELIMITERS if scores[mark] == best]
    if len(tied) > 1 and "\t" not in tied:
        raise lines.error(0, f"the fields could be separated by {tied[0]!r} or by {tied[1]!r}; give separator")
    return tied[0]


def _cells(lines: Lines, separator: str) -> Cells:
    if separator == SPACES and _holds(lines, "#{") and pc.any(pc.match_substring_regex(lines.text, _REMARK)).as_py():
        lines = replace(lines, text=pc.replace_substring_regex(lines.text, _REMARK, ""))
    quoted = (
        _holds(lines, '"')
        and pc.any(pc.match_substring_regex(lines.text, rf'(^|[\s\x{{{ord(separator):x}}}])"')).as_py()
    )
    return split(lines, separator, quoted)


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _header(cells: Cells, separator: str, wanted: Wanted, header: bool | None) -> tuple[list[str] | None, Cells]:
    """Return the header if there is one, and the rows below it."""
    top = [cells.row(i) for i in range(min(len(cells), TOP))]
    if header is False:
        return None, cells
    for i, row in enumerate(top[: TITLE_ROWS + 1]):
        if is_header(row, wanted):
            return row, cells[i + 1 :]
        if sum(map(_is_integer, row)) == _filled(row):  # data, which no header can follow
            break

    # Above the table may stand a title: rows of another shape, which do not start with a number.
    shapes = [_filled(row) for row in top]
    usual = max(reversed(shapes), key=shapes.count)
    first = 0
    while first < TITLE_ROWS and (shapes[first] != usual and (shapes[first] < 2 or separator == SPACES)):
        if _is_integer(top[first][0]):
            break
        first += 1
    if header or wanted.names or _heads(cells[first:], separator):
        return top[first], cells[first + 1 :]
    # Without a header, only integer ids tell a title from a broken edge.
    return None, cells[first:] if sum(map(_is_integer, top[first][:2])) == 2 else cells


def _heads(cells: Cells, separator: str) -> bool:
    """Say whether the first row, whose words are not the usual ones, is a header."""
    row, below = cells.row(0), cells[1:]
    ends = [i for i, cell in enumerate(row) if cell][:2]
    names = pa.array([row[i] for i in ends], pa.large_string())
    if not len(below) or len(ends) < 2 or are_numbers(names).any():
        return False
    if any(pc.any(pc.is_in(below.column(i), names)).as_py() for i in ends):
        return False
    for i, cell in enumerate(row):
        if cell and not are_numbers(pa.array([cell]))[0] and are_numbers(below[:TOP].column(i)).all():
            return True
    forms = [re.sub(r"[0-9]+", "0", cell) for cell in (row[ends[0]], below[:1].column(ends[0])[0].as_py())]
    if forms[0] == forms[1] or (separator == SPACES and len(cells) <= SMALL_FILE_ROWS):
        return False
    raise cells.error(0, f"{row[:4]} could be a header or an edge; give header")


def _check_widths(cells: Cells, width: int, separator: str) -> None:
    if separator == SPACES:
        cells.refuse(cells.widths != width, f"expected {width} fields")
    else:
        long = cells[cells.widths > width]
        extra = replace(long, starts=long.starts + width, widths=long.widths - width).one_by_one()
        filled = extra.numbers[true_where(pc.not_equal(extra.column(0), ""))]
        long.refuse(np.isin(long.numbers, filled), f"expected {width} fields")


def read_edge_list(lines: Lines, wanted: Wanted, layout: Layout, directed: bool) -> Graph:
    lines = lines[~lines.matching(r'^[\s,;|"\x{a0}]*$', ' \t,;|"\xa0')]
    if layout.comments is not False:
        lines = lines[~lines.matching(r"^\s*[#%]" + ("" if layout.comments else r"([\s#%=*-]|$)"), " \t#%")]
    if len(lines) and (declared := re.fullmatch(r"sep=(.)", lines.line(0))):  # Excel's convention
        lines, layout = lines[1:], layout._replace(separator=layout.separator or declared[1])
    # "#love" may start a comment, or be a vertex.
    marked = lines.matching(r"^\s*[#%]", " \t#%") & (layout.comments is None)
    doubtful, lines = lines[marked], lines[~marked]
    if not len(lines) and not len(doubtful):
        return Graph.from_edges([], [], None if wanted.weight is None else [], directed)
    separator = layout.separator or _separator(lines if len(lines) else doubtful)
    if not len(lines):
        raise _comment_or_edge(doubtful, 0)

    header, cells = _header(_cells(lines, separator), separator, wanted, layout.header)
    top = [cells.row(i) for i in range(min(len(cells), TOP))]
    width = len(header) if header else int(np.bincount(cells.widths[:TOP]).argmax())
    if not header and (len(top) < 3 or width < 2):
        width = max(len(top[0]), 2)
    usable = [i for i in range(width) if (header[i] if header else any(any(row[i : i + 1]) for row in top))]
    _check_widths(cells, width, separator)
    columns = pick(lines.path, wanted, header, usable if len(usable) > 1 else list(range(width)), width)

    ends = [cells.column(i) for i in columns[:2]]
    if header:  # files joined end to end repeat it
        repeats = true_where(pc.and_(*(pc.equal(end, header[i]) for end, i in zip(ends, columns, strict=False))))
        if repeats.any():
            cells, ends = cells[~repeats], [end.filter(~repeats) for end in ends]
    integers = [plain_integers(end) for end in ends]
    if all(column is not None for column in integers):
        ends = integers
    else:
        cells.refuse(true_where(pc.or_(*(pc.equal(end, "") for end in ends))), "expected a source and a target")
        fitting = np.flatnonzero(split(doubtful, separator).widths >= (width if separator == SPACES else 2))
        if len(fitting):
            raise _comment_or_edge(doubtful, int(fitting[0]))
    return Graph.from_edges(ends[0], ends[1], cells.reals(columns[2]) if len(columns) > 2 else None, directed)


def _comment_or_edge(lines: Lines, i: int) -> ValueError:
    return lines.error(i, f"{lines.line(i)[:60]!r} could be a comment or an edge; give comments")
