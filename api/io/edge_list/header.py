"""Tells an edge list's title and header from its edges. A row whose words recur as ids is never dropped."""

import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from coresift.io.cells import SPACES, Cells, are_numbers, is_integer
from coresift.io.columns import Wanted, named_columns, numbered_pair
from coresift.io.rows import MISSING, TITLE_ROWS, TOP
from coresift.io.text import true_where

SMALL_FILE_ROWS = 20  # in so few edges, a first one that shares no vertex with the rest is nothing unusual

Header = list[str] | None
Recur = Callable[[list[list[str]], list[int], Cells], bool]


def find_header(
    cells: Cells, separator: str, wanted: Wanted, header: bool | None, recur: Recur | None = None
) -> tuple[Header, Cells]:
    """Return the header if there is one, and the rows of edges.

    `header` is the caller's word on whether there is. `recur` stands for `words_recur` where `cells` are only the top.
    """
    recur = recur or words_recur
    if header is False:
        return None, cells
    top = cells[:TOP].rows()
    shapes = [sum(map(bool, row)) for row in top]
    usual = max(reversed(shapes), key=shapes.count)

    def fits(i: int) -> bool:
        """Whether row `i` has the table's shape."""
        if separator != SPACES:
            return shapes[i] >= min(usual, 2)
        return shapes[i] == usual or _lacks_row_names(cells[i:])

    for i, row in enumerate(top[: TITLE_ROWS + 1]):
        if shapes[i] > 1 and all(is_integer(cell) for cell in row if cell):
            break  # an edge, which no header can follow
        if fits(i) and (places := named_columns(row, wanted)):
            dropped = [top[above] for above in range(i) if fits(above)] + [row]
            if header or (wanted.names and not i) or not recur(dropped, places, cells[i + 1 :]):
                return _headed(cells[i:])

    def is_title(i: int) -> bool:
        short_header = shapes[i] == usual - 1 and named_columns(top[i], wanted)
        return not (fits(i) or short_header or is_integer(next(filter(None, top[i]), "")))

    last = min(TITLE_ROWS, len(top) - 1)
    first = next((i for i in range(last) if not is_title(i)), last)
    if header or wanted.names or _is_header(cells[first:], separator, recur):
        return _headed(cells[first:])
    # Without a header, only integer ids tell a title from a broken edge.
    return None, cells[first:] if sum(map(is_integer, top[first][:2])) == 2 else cells


def _counts_from(start: int, rows: Cells) -> bool:
    numbers = rows[:TOP].column(0).to_pylist()
    return bool(numbers) and numbers == [str(start + i) for i in range(len(numbers))]


def _lacks_row_names(cells: Cells) -> bool:
    """R numbers the rows in quotes, and gives that column no place in the header."""
    if len(cells) < 2 or cells.widths[1] != cells.widths[0] + 1:
        return False
    return cells.line(1).startswith('"') and _counts_from(1, cells[1:])


def _headed(cells: Cells) -> tuple[Header, Cells]:
    return [""] * _lacks_row_names(cells) + cells.row(0), cells[1:]


def repeats_header(header: list[str], places: list[int], columns: list[pa.Array]) -> pa.Array:
    """Files joined end to end repeat their header."""
    same = [pc.equal(pc.utf8_lower(column), header[i].lower()) for i, column in zip(places[:2], columns, strict=False)]
    return pc.and_(same[0], same[-1])


def words_at(rows: list[list[str]], places: list[int]) -> list[str]:
    return [row[i] for row in rows for i in places if i < len(row) and not is_integer(row[i])]


def words_recur(rows: list[list[str]], places: list[int], below: Cells) -> bool:
    """Say whether a word of `rows` is an id below them, other than in a repeat of the last of `rows`."""
    words = words_at(rows, places)
    columns = [below.column(i) for i in places]
    found = true_where(pc.is_in(pa.concat_arrays(columns), pa.array(words, pa.large_string()))).reshape(len(places), -1)
    suspects = found.any(axis=0)
    return not true_where(repeats_header(rows[-1], places, [column.filter(suspects) for column in columns])).all()


def _is_header(cells: Cells, separator: str, recur: Recur) -> bool:
    """Say whether the first row, whose words are not the usual ones, is a header."""
    row, below = cells.row(0), cells[1:]
    if len(row) > 2 and row == ["", *map(str, range(len(row) - 1))] and _counts_from(0, below):
        return True  # pandas, for columns without names
    ends = [i for i, cell in enumerate(row) if cell][:2]
    words = [bool(cell) and not re.fullmatch(MISSING, cell) for cell in row] & ~are_numbers(pa.array(row))
    if not len(below) or len(ends) < 2 or not words[ends].all() or recur([row], ends, below):
        return False
    sample = below[:TOP]
    if any(2 * are_numbers(sample.column(i)).sum() > len(sample) for i in range(min(len(row), TOP)) if words[i]):
        return True
    forms = [re.sub(r"[0-9]+", "0", cell) for cell in (row[ends[0]], sample.column(ends[0])[0].as_py())]
    if numbered_pair(row) and len(row[ends[0]]) > 1:
        if forms[0] != forms[1]:
            return True
    elif forms[0] == forms[1] or (separator == SPACES and len(cells) <= SMALL_FILE_ROWS):
        return False
    raise cells.error(0, f"{row[:4]} could be a header or an edge; give header")
