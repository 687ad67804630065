"""Coverage."""

import array
import functools
import itertools
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays, labels, points
from coresift.dispatch.settings import current
from coresift.kernels.gain import Kind
from coresift.kernels.types import F64Array
from coresift.select.objective import Objective
from coresift.select.result import row_index
from coresift.select.table import (
    Sparse,
    Table,
    as_lists,
    by_column,
    numbered_items,
    positive_entries,
    used_columns,
    weights_in_order,
)

SETS_AT_ONCE = 256  # their items are then still in cache when they are converted
SET_BYTES, ITEM_BYTES, WORD_BYTES = 40, 80, 48  # while a table is built
BITS_PAY = 3  # items in a word: it takes the room of three


def _numbered(sets: list[Any], gaps_allowed: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the distinct items, and each entry as its place among them. Small integers can stand for themselves."""
    try:  # five times as fast as Arrow
        small = array.array("I")
        for first in range(0, len(sets), SETS_AT_ONCE):
            small.fromlist(functools.reduce(operator.iadd, sets[first : first + SETS_AT_ONCE], []))
        items: Any = np.frombuffer(small, np.uintc)
        if gaps_allowed and (largest := int(items.max(initial=0))) < min(len(items), 2**31):
            return np.arange(largest + 1), items.view(np.intc)
    except (TypeError, OverflowError):
        items = list(itertools.chain.from_iterable(sets))
    return numbered_items(items)


def _from_sets(sets: Iterable[Any], weights: Any) -> tuple["Sparse[Any]", F64Array | None]:
    sets = list(sets)
    current().require(SET_BYTES * len(sets), f"a table of {len(sets):,} sets")
    if not (kinds := {*map(type, sets)}) <= {list, tuple, set, frozenset}:
        for row, items in enumerate(sets):
            if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
                raise TypeError(f"sets has {items!r:.40} in row {row}, where a set or list of items should be")
        sets = [items.tolist() if isinstance(items, np.ndarray) else list(items) for items in sets]
    if not sets:
        raise ValueError("sets is empty")
    bounds = np.append(0, np.cumsum(np.fromiter(map(len, sets), np.int64, len(sets))))
    current().require(SET_BYTES * len(sets) + ITEM_BYTES * int(bounds[-1]), f"a table of {bounds[-1]:,} items")
    labels, items = _numbered(sets, weights is None)
    rows = Sparse((np.ones(len(items), np.bool_), items, bounds), (len(sets), max(len(labels), 1)))
    if weights is not None or not kinds <= {set, frozenset}:  # the order of a set's text differs between processes
        rows.sum_duplicates()
    if weights is None or not len(labels):
        return rows, None
    if hasattr(weights, "keys"):
        return rows, weights_in_order(weights, labels.tolist())
    column = arrays.as_column(weights, "weights", None, "item")
    if labels.dtype != np.int64 or not 0 <= labels[0] <= labels[-1] < len(column):
        raise ValueError(f"weights must map each item to its weight, unless the items are 0 to {len(column) - 1}")
    return rows, column[labels]


def _bit_table(words: "Sparse[Any]") -> Table:
    state = np.zeros(words.shape[1], np.uint64)
    np.bitwise_or.at(state, words.indices, words.data)
    lists = as_lists(
        Kind.BITS, words.indptr, words.indices, words.data.view(np.float64), np.empty(0), state.view(np.float64)
    )
    return Table(lists, True, float(np.bitwise_count(state).sum()))


def _refuse_other_than_flags(matrix: NDArray[Any]) -> None:
    for slab in arrays.slabs(matrix) if matrix.dtype != np.bool_ else []:
        rows = matrix[slab]
        if (other := (rows != 0) & (rows != 1)).any():
            found = f"sets has {rows.flat[other.argmax()]:g} in row {slab.start + other.argmax() // rows.shape[1]}"
            raise ValueError(f"{found}; give a matrix of 0 and 1 (sets > 0), or lists of items (sets.tolist())")


def _packed(matrix: NDArray[Any]) -> "Sparse[Any]":
    shape = len(matrix), -(-matrix.shape[1] // 64)
    current().require(WORD_BYTES * math.prod(shape), "packing sets into bits")
    words = np.empty(shape, np.uint64)
    for slab in arrays.slabs(matrix):
        words[slab] = points.packed_bits(matrix[slab], np.uint64)
    return Sparse(words)


def _is_indicator(sets: Any) -> bool:
    """Lists of one length that hold only booleans, or repeat the items 0 and 1, are the rows of a matrix."""
    if (
        not isinstance(sets, list)
        or not sets
        or not all(isinstance(row, list) and len(row) == len(sets[0]) for row in sets)
    ):
        return False
    cells = itertools.chain.from_iterable(sets)
    return bool(sets[0]) and all(type(cell) is bool or (len(sets[0]) > 2 and cell in (0, 1)) for cell in cells)


def _coverage(sets: Any, weights: Any) -> Table:
    if _is_indicator(sets):
        sets = np.array(sets)
    if len(getattr(sets, "shape", ())) == 2:
        weights = by_column(weights, sets)
    if arrays.is_sparse(sets):
        rows = positive_entries(sets, "sets")
    elif len(getattr(sets, "shape", ())) == 2:
        matrix = arrays.as_table(sets, "sets")
        arrays.check_values(matrix, "sets", signed=False)
        _refuse_other_than_flags(matrix)
        if weights is None:
            return _bit_table(_packed(matrix))
        rows = positive_entries(matrix, "sets")
    elif isinstance(sets, str | bytes) or not isinstance(sets, Iterable):
        raise TypeError(f"sets must be a matrix or a sequence of sets, not {type(sets).__name__}")
    else:
        rows, weights = _from_sets(sets, weights)
    items, worth = used_columns(rows, weights, "column of sets")
    if weights is None and rows.nnz > 8 * BITS_PAY * rows.shape[0]:
        bits = np.uint64(1) << (items % 64).astype(np.uint64)
        words = Sparse((bits, items // 64, rows.indptr.copy()), (rows.shape[0], len(worth) // 64 + 1))
        words.sum_duplicates()
        if BITS_PAY * words.nnz <= rows.nnz:
            return _bit_table(words)
    present = np.zeros(len(worth), np.bool_)
    present[items] = True
    lists = as_lists(Kind.COVER, rows.indptr, items, np.empty(0), np.empty(0), worth)
    return Table(lists, arrays.are_whole(worth), float(worth[present].sum()))


class Coverage(Objective):
    """The number, or the total weight, of the items that the picked sets hold.

    Parameters
    ----------
    sets : sequence or mapping of sets or lists, sparse matrix, or array of 0 and 1
        Items are integers, text or tuples. A matrix has a row for each set and a column for each item.
        A mapping's keys, or the index of a Series, are the picks' ids.
    weights : array or mapping, optional
        One for each item. An array goes by the item's column, or by the item if items are integers.

    Examples
    --------
    >>> import coresift as cs
    >>> picks = cs.maximize(cs.Coverage([{"a", "b"}, {"b", "c", "d"}, {"a", "e"}]), 2)
    >>> picks.indices, picks.value, picks.upper_bound
    (array([1, 2]), 5.0, 5.0)
    """

    def __init__(self, sets: Any, *, weights: Any = None) -> None:
        index, is_mapping = row_index(sets), labels.is_mapping(sets)
        table = _coverage(sets.values() if is_mapping else sets, weights)
        super().__init__(table, index=index, index_is_ids=is_mapping)
