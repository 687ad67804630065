"""The types of columns that were text: integers, codes, floats, truth values, dates, or lists."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coresift.data import cells, dates
from coresift.data.cells import DELIMITERS, as_mask, matches
from coresift.data.table import SAMPLE_ROWS, Table, is_text

MAX_PADDED_SHARE = 0.02  # so few leading zeros are more likely slips than the mark of codes
NUMERALS = {b"coresift": b"numerals"}

_ITEM = r"[-+]?\.?[0-9][-+0-9.eE]*[\s,;]*"
EMBEDDING = rf"[\[{{]\s*({_ITEM})+[\]}}]|\(({_ITEM}[\s,;]){{3,}}{_ITEM}\)"
"""Numbers in brackets. Up to three in round ones are more likely a loss, an interval or a position."""


def numerals_field(name: str) -> pa.Field:
    """Mark a column of text as numbers, which CSV keeps as they are spelled: ``1.10`` does not become ``1.1``."""
    return pa.field(name, pa.large_string(), metadata=NUMERALS)


def split_cells(column: pa.Array) -> pa.Array:
    """Return text such as ``a,b``, ``a b`` or ``['a', 'b']`` as lists, without empty items."""
    text = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
    text = text.cast(pa.large_string()).fill_null("").combine_chunks()
    if is_wrapped := matches(text, r"(?s:[\[({].*[\])}])|").all():
        text = pc.utf8_slice_codeunits(text, 1, -1)
    separator = next((mark for mark in DELIMITERS if pc.any(pc.match_substring(text, mark)).as_py()), None)
    lists = pc.split_pattern(text, separator) if separator else pc.utf8_split_whitespace(text)
    items = pc.utf8_trim_whitespace(lists.values)
    items = pc.utf8_trim(items, "'\"") if is_wrapped else items
    filled = as_mask(pc.not_equal(items, ""))
    return pa.LargeListArray.from_arrays(
        np.append(0, np.cumsum(filled))[np.asarray(lists.offsets)], items.filter(filled)
    )


def has_brackets(table: Table, i: int) -> bool:
    """Say whether the first cells of a column hold a bracket. That is far quicker to tell than an `EMBEDDING`."""
    top = "".join(table.texts(i))
    return any(bracket in top for bracket in "[({")


def with_embeddings(table: Table) -> Table:
    """Return the table with each column of text such as ``[0.1, 0.2]`` as lists of numbers, if all its cells are."""
    columns = dict(table.columns)
    for i, column in table.columns.items():
        if not is_text(column.type) or not has_brackets(table, i) or not matches(column[:SAMPLE_ROWS], EMBEDDING).any():
            continue
        is_gap = matches(column.fill_null(""), cells.NO_VALUE)
        if not (is_gap | matches(column, r"(?s:[\[({].*[\])}])")).all():
            continue
        lists = split_cells(pc.if_else(is_gap, "", column))
        if (values := cells.try_cast(lists.values, pa.float64())) is not None:
            integers = cells.plain_integers(lists.values)
            numbers = values if integers is None else integers
            columns[i] = pa.LargeListArray.from_arrays(lists.offsets, numbers, mask=pa.array(is_gap))
    return replace(table, columns=columns)


def unread_cells(table: Table, i: int) -> pa.Array:
    """Return the cells of a text column that are neither numbers nor marks of a missing one."""
    text = table.columns[i].filter(cells.parse_numbers(table.columns[i], table.decimal)[0].is_null())
    return text.filter(~matches(text, cells.NO_VALUE))


def holds_codes(table: Table, i: int) -> bool:
    """Say whether a text column's whole numbers are padded with zeros, as postal codes are: to one length, or often."""
    column = table.columns[i]
    if re.search("[.,]", "".join(table.texts(i))) or not (padded := matches(column, "0[0-9]+")).any():
        return False
    values = table.values(i)
    is_regular = padded.mean() > MAX_PADDED_SHARE or len(pc.binary_length(column).unique()) == 1
    return bool(is_regular and not (np.trunc(values) < values).any())


def _has_long_integers(text: pa.Array) -> bool:
    """Say whether a cell is a whole number that a float may not give back."""
    return bool(matches(text, "-?[0-9]{16,}").any())


def _plain_floats(table: Table, i: int) -> pa.Array | None:
    """Return a text column as floats in one pass, if it starts with decimals and holds only finite numbers."""
    column = table.columns[i]
    values = cells.parse_plain(column, table.decimal) if "." in "".join(table.texts(i)) else None
    if values is None or not np.isfinite(values).all():
        return None
    is_whole = np.trunc(values) == values
    return None if is_whole.any() and _has_long_integers(column.filter(is_whole)) else pa.array(values)


def typed_column(table: Table, i: int, time_format: str | None) -> pa.Array:
    """Return a text column as integers, floats, truth values or dates if all its cells are such, with gaps as null."""
    column = table.columns[i]
    if (integers := cells.plain_integers(column)) is not None:
        return pa.array(integers)
    if (floats := _plain_floats(table, i)) is not None:
        return floats
    top = [cell for cell in table.texts(i) if not re.fullmatch(cells.NO_VALUE, cell)]
    text = pc.if_else(pc.equal(column, ""), None, column)
    if top and not (re.fullmatch(f"{cells.NUMBER}|(?i:true|false)", top[0]) or dates.looks_like_date(top[0])):
        return text
    is_gap = matches(column.fill_null(""), cells.NO_VALUE)
    filled = column.filter(~is_gap)
    if not len(filled):
        return text
    with_gaps = pc.if_else(is_gap, None, column)
    if cells.plain_integers(filled) is not None:
        return with_gaps.cast(pa.int64())
    if matches(filled[:SAMPLE_ROWS], "(?i:true|false)").all() and matches(filled, "(?i:true|false)").all():
        return pc.equal(pc.ascii_lower(with_gaps), "true")
    if dates.looks_like_date(filled[0].as_py()):
        formats = [time_format] if time_format else dates.possible_formats([filled])
        times = dates.parse_dates(column, formats[0])
        return pa.array(times) if len(formats) == 1 and not np.isnat(times[~is_gap]).any() else text
    # A float would not give a code or a long id back.
    is_exact = not holds_codes(table, i) and not _has_long_integers(filled)
    return pa.array(table.values(i), mask=is_gap) if is_exact and not len(unread_cells(table, i)) else text
