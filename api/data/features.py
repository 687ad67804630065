"""Which columns of a table are features, and the matrix or the sets that they hold."""

import itertools
import re
from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy
from numpy.typing import NDArray

from coresift.data import cells, roles
from coresift.data.errors import InputError, Option
from coresift.data.pipeline import by_column
from coresift.data.table import SAMPLE_ROWS, Table, is_list, is_number, is_text
from coresift.data.text_columns import EMBEDDING, has_brackets, holds_codes, split_cells, unread_cells
from coresift.dispatch.settings import current

Sets: TypeAlias = "scipy.sparse.csr_array[Any]"
"""A row for each set and a column for each distinct item, True where the set holds the item."""

CELLS_AT_ONCE = 2**22  # of a mapped file, which may be larger than memory
MIN_COUNTED_ROWS = 10  # fewer rows than this may count up by chance

_ID = r"(.+ )?(id|uuid)|id .+|unnamed 0( [0-9]+)?|(index )?level [0-9]+|row ?(id|no|nr|num|number|names?)"
_ID_IF_WHOLE = r"|index|idx|row|no|nr|column1"
_LABEL = r"label|class|target"


def find_column(table: Table, text: str, option: str, by_position: bool = False) -> int:
    """Find a column by its name, or else by its number from 0."""
    is_number_ = text.isdecimal() and (by_position or not roles.columns_named(table.header or [], text))
    return roles.find_column(table, int(text) if is_number_ else text, option)


def find_columns(table: Table, listed: str) -> list[int]:
    """Read a list such as ``x,y``, ``0,4-7`` or ``first-last``. Its numbers are names only if all of them are."""
    header, found = table.header or [], list[int]()
    by_position = any(word.isdecimal() and word not in header for word in re.split(r"\s*[,-]\s*", listed.strip()))
    for name in [listed] if listed in header else [name.strip() for name in listed.split(",")]:
        sides = [(name[: dash.start()].strip(), name[dash.end() :].strip()) for dash in re.finditer("-", name)]
        ranges = [ends for ends in sides if all(end.isdecimal() or roles.columns_named(header, end) for end in ends)]
        ends = ranges[0] if ranges and name not in header else (name, name)
        first, last = (find_column(table, end, "columns", by_position) for end in ends)
        if first > last:
            raise InputError(Option("columns"), f" has the range {name!r}, which runs backwards", file=table.file)
        found += range(first, last + 1)
    if len(set(found)) < len(found):
        raise InputError(Option("columns"), f" is {listed!r}, which names a column twice", file=table.file)
    return found


def is_numeric(table: Table, i: int) -> bool:
    """Say whether a column is meant as numbers, even if some of its cells are not."""
    column = table.columns[i]
    if table.typed or not is_text(column.type):
        return is_number(column.type.value_type if is_list(column.type) else column.type)
    if table.plain_values(i) is None and cells.try_cast(column, pa.float64()) is None:
        n_words = int((~cells.matches(unread_cells(table, i), cells.QUANTITY)).sum())
        if table.n_rows - int(cells.matches(column, cells.NO_VALUE).sum()) - n_words < max(n_words, 1):
            return False
    return not holds_codes(table, i)


def is_id(table: Table, i: int) -> bool:
    if table.header:
        name = roles.words_of(table.header[i])
        if re.fullmatch(_ID_IF_WHOLE, name) and (name or (not any(table.header[:i] or [""]) and i < 2)):
            return not np.nansum(np.abs(np.modf(table.values(i))[0]))
        return bool(re.fullmatch(_ID, name)) and not is_list(table.columns[i].type)
    if i or table.typed or table.n_rows < MIN_COUNTED_ROWS or len(table.columns) < 2:
        return False
    return any(np.array_equal(table.values(i), np.arange(table.n_rows) + first) for first in (0, 1))


def _holds_embeddings(table: Table, i: int) -> bool:
    """Say whether a column is meant as embeddings. Lists of integers that differ in length are sets, such as genres."""
    column = table.columns[i]
    if is_text(column.type):  # so it has a damaged cell, which is named once the column is read
        if not has_brackets(table, i):
            return False
        top = column[:SAMPLE_ROWS].fill_null("")
        is_embedding = cells.matches(top, EMBEDDING) & cells.matches(top, r"(?s:.*[0-9][\s,;]+[-+.0-9].*)")
        if 2 * is_embedding.sum() >= len(top):
            table.refuse(~cells.matches(column.fill_null(""), EMBEDDING), i, "a list of numbers")
        return False
    if not is_list(column.type) or not is_number(column.type.value_type):
        return False
    lengths = pc.min_max(pc.list_value_length(column)).as_py()
    return table.typed or pa.types.is_floating(column.type.value_type) or 1 < (lengths["min"] or 0) == lengths["max"]


def default_features(table: Table, taken: Collection[int]) -> list[int]:
    """Return the columns of numbers, other than those `taken` for another use, ids and labels.

    A column of embeddings stands alone: the numbers beside it describe the rows, and would swamp its distances.
    """
    free = [i for i in table.columns if i not in taken]
    are_numeric = list(by_column(lambda i: is_numeric(table, i), free, table.n_rows))
    numeric = [i for i in itertools.compress(free, are_numeric) if not is_id(table, i)]
    embeddings = [i for i in free if _holds_embeddings(table, i)]
    numeric = [i for i in numeric if not is_list(table.columns[i].type)]
    if len(embeddings) > 1:
        problem = f"several columns hold lists of numbers, {[table.name(i) for i in embeddings]}; choose with "
        raise InputError(problem, Option("columns"), file=table.file)
    unlabelled = [i for i in numeric if not re.fullmatch(_LABEL, roles.words_of(str(table.name(i))))]
    if not (embeddings or numeric):
        advice = Option("columns"), " or, if each line is a set, ", Option("format", "sets")
        raise InputError("found no column of numbers to use; pass ", *advice, file=table.file)
    return embeddings or unlabelled or numeric


def coordinates(table: Table, given: list[int] | None, taken: Collection[int]) -> list[int]:
    """Return the columns of latitude and longitude."""
    latitudes, longitudes = roles.coordinate_columns(table.header or [])
    if given is None and len(latitudes) == len(longitudes) == 1 and latitudes != longitudes:
        return latitudes + longitudes
    found = given or ([] if table.header else default_features(table, taken))
    if len(found) != 2 or (found[0] in longitudes and found[1] in latitudes):
        problem = f"haversine needs two columns, latitude and then longitude; {roles.describe_columns(table)}; pass "
        raise InputError(problem, Option("columns"), file=table.file)
    return found


def matrix_of(table: Table, used: list[int]) -> NDArray[Any]:
    """Return columns side by side, as float32 if that holds them exactly."""
    columns = [table.numbers(i, lists=True).reshape(table.n_rows, -1) for i in used]
    kind = np.result_type(np.float32, *{column.dtype for column in columns})
    current().require(kind.itemsize * sum(column.size for column in columns), f"{table.file}: holding its numbers")
    return np.concatenate(columns, axis=1, dtype=kind)


def mapped_matrix(table: Table, array: NDArray[Any], used: list[int]) -> NDArray[Any]:
    """As `matrix_of`, for a table that is a mapped `array`. That is not copied if all of it is used."""
    if used != list(table.columns):
        size = len(array) * len(used) * array.itemsize
        current().require(size, f"{table.file}: holding {len(used):,} of its columns")
        array = array.take(used, axis=1)
    step = max(CELLS_AT_ONCE // max(len(used), 1), 1)
    for first in range(0, len(array), step):
        finite = np.isfinite(array[first : first + step])
        if not finite.all():
            row, i = np.argwhere(~finite)[0] + (first, 0)
            raise table.error(row, used[i], f"expected a finite number, but found {array[row, i]}")
    return array


def item_lists(table: Table, used: list[int], are_given: bool) -> pa.Array | None:
    """Return each row's items, if the columns `used` are one that lists them. Text counts only if it is given."""
    column = table.columns[used[0]]
    if len(used) > 1 or not (is_list(column.type) or (are_given and is_text(column.type))):
        return None
    lists = pa.chunked_array([split_cells(column)] if is_text(column.type) else column).combine_chunks()
    items, lengths = lists.flatten(), np.asarray(pc.list_value_length(lists).fill_null(0))
    if pa.types.is_nested(items.type):
        raise InputError(f"column {table.name(used[0])!r} holds {lists.type}, not sets", file=table.file)
    are_flags = not is_text(items.type) and lengths.min() > 2 and set(items.unique()[:3].to_pylist()) <= {0, 1}
    return None if are_flags or pa.types.is_floating(items.type) else lists


def indicators(table: Table, used: list[int]) -> Sets:
    """Return the sets in columns of 0 and 1."""
    matrix = matrix_of(table, used)
    if (bad := ((matrix != 0) & (matrix != 1)).any(axis=1)).any():
        advice = Option("columns"), ": those of 0 and 1, or one that lists each row's items"
        raise table.locate(int(bad.argmax())).error("sets are read only from 0 and 1; pass ", *advice)
    return scipy.sparse.csr_array(matrix != 0)


def sets_of(table: Table, given: list[int] | None, taken: Collection[int]) -> tuple[Sets, list[int]]:
    """Return the sets in a column of lists or of separated items, or in columns of 0 and 1; and those columns."""
    used = given or [i for i, column in table.columns.items() if is_list(column.type)] or default_features(table, taken)
    if (lists := item_lists(table, used, bool(given))) is None:
        return indicators(table, used), used
    encoded, lengths = lists.flatten().dictionary_encode(), np.asarray(pc.list_value_length(lists).fill_null(0))
    rows = np.repeat(np.arange(table.n_rows), lengths)[cells.as_mask(encoded.is_valid())]
    entries = np.ones(len(rows), np.bool_), (rows, np.asarray(encoded.indices.drop_null()))
    return scipy.sparse.csr_array(entries, shape=(table.n_rows, len(encoded.dictionary))), used
