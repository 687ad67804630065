"""`Coverage`: the weight of the items that the picked sets hold.

Every form of input becomes a list of items for each set. Without weights, dense sets are packed 64 items to a word.
"""

import array
import functools
import itertools
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data import arrays, labels, points
from coresift.data.columns import column_to_list
from coresift.data.errors import InputError
from coresift.data.frame_rows import gather_lists, is_dask_pandas
from coresift.data.row_index import row_index
from coresift.data.table import is_list, is_text
from coresift.dispatch.settings import current
from coresift.kernels.gain import Kind
from coresift.kernels.types import F64Array, I64Array
from coresift.select.lists import (
    ListObjective,
    Sparse,
    as_lists,
    by_column,
    number_items,
    positive_entries,
    used_columns,
    weights_in_order,
)
from coresift.select.objective import Objective

SETS_AT_ONCE = 256  # so that their items are still in cache when they are converted
SET_BYTES, ITEM_BYTES, WORD_BYTES = 40, 80, 48  # the peak memory for each, while the lists are built
MIN_ITEMS_PER_WORD = 3  # for packing to pay: an entry of packed bits takes the memory of three plain items
MIN_WORDS_PER_SET = 8  # sets too small to fill so many words are not worth the attempt


def _number_items(sets: list[Any], gaps_allowed: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the distinct items, and each entry as its index among them.

    With `gaps_allowed`, small integers stand for themselves, and the first result may have items that no set holds.
    """
    try:  # five times as fast as Arrow
        small = array.array("I")
        for first in range(0, len(sets), SETS_AT_ONCE):
            small.fromlist(functools.reduce(operator.iadd, sets[first : first + SETS_AT_ONCE], []))
        items: Any = np.frombuffer(small, np.uintc)
        if gaps_allowed:
            largest = int(items.max(initial=0))
            if largest < min(len(items), 2**31):
                return np.arange(largest + 1), items.view(np.intc)
    except (TypeError, OverflowError):
        items = list(itertools.chain.from_iterable(sets))
    return number_items(items)


class _Entries(NamedTuple):
    """The items of all sets, end to end, as indices among their `labels`."""

    bounds: I64Array
    labels: NDArray[Any]
    items: NDArray[Any]
    may_repeat: bool


def _bounds(lengths: NDArray[Any]) -> I64Array:
    """Return where each set starts, if there is memory for all."""
    if not len(lengths):
        raise ValueError("sets is empty")
    bounds = np.append(0, np.cumsum(lengths, dtype=np.int64))
    current().require(SET_BYTES * len(lengths) + ITEM_BYTES * int(bounds[-1]), f"a table of {bounds[-1]:,} items")
    return bounds


def _holds_plain_lists(sets: Any) -> bool:
    """Return whether `sets` is an Arrow column of lists of integers or text, without gaps."""
    if not isinstance(sets, pa.Array | pa.ChunkedArray) or not is_list(sets.type) or sets.null_count:
        return False
    return pa.types.is_integer(sets.type.value_type) or is_text(sets.type.value_type)


def _arrow_entries(sets: Any) -> _Entries:
    bounds = _bounds(np.asarray(pc.list_value_length(sets)))
    return _Entries(bounds, *number_items(pc.list_flatten(sets)), may_repeat=True)


def _python_entries(sets: Iterable[Any], gaps_allowed: bool) -> _Entries:
    sets = list(column_to_list(sets))
    current().require(SET_BYTES * len(sets), f"a table of {len(sets):,} sets")
    kinds = {*map(type, sets)}
    if not kinds <= {list, tuple, set, frozenset}:
        for row, items in enumerate(sets):
            if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
                raise TypeError(f"sets has {items!r:.40} in row {row}, where a set or list of items should be")
        sets = [items.tolist() if isinstance(items, np.ndarray) else list(column_to_list(items)) for items in sets]
    bounds = _bounds(np.fromiter(map(len, sets), np.int64, len(sets)))
    return _Entries(bounds, *_number_items(sets, gaps_allowed), may_repeat=not kinds <= {set, frozenset})


def _from_sets(sets: Iterable[Any], weights: Any) -> tuple["Sparse[Any]", F64Array | None]:
    """Return a sparse matrix with a row for each set and a column for each item, and the columns' weights if any."""
    entries = _arrow_entries(sets) if _holds_plain_lists(sets) else _python_entries(sets, weights is None)
    bounds, labels, items, may_repeat = entries
    rows = Sparse((np.ones(len(items), np.bool_), items, bounds), (len(bounds) - 1, max(len(labels), 1)))
    # Text in sets comes in an order that differs between processes, and this sort keeps that from changing a sum of
    # weights.
    if weights is not None or may_repeat:
        rows.sum_duplicates()
    if weights is None or not len(labels):
        return rows, None
    if hasattr(weights, "keys"):
        return rows, weights_in_order(weights, labels.tolist())
    column = arrays.as_column(weights, "weights", None, "item")
    if labels.dtype != np.int64 or not 0 <= labels[0] <= labels[-1] < len(column):
        raise ValueError(f"weights must map each item to its weight, unless the items are 0 to {len(column) - 1}")
    return rows, column[labels]


def _bit_objective(words: "Sparse[Any]") -> ListObjective:
    """Return unweighted coverage from a sparse matrix of 64-bit words, each of which has a bit for 64 items."""
    state = np.zeros(words.shape[1], np.uint64)
    np.bitwise_or.at(state, words.indices, words.data)
    lists = as_lists(
        Kind.BITS, words.indptr, words.indices, words.data.view(np.float64), np.empty(0), state.view(np.float64)
    )
    return ListObjective(lists, True, float(np.bitwise_count(state).sum()))


def _check_zeros_and_ones(matrix: NDArray[Any]) -> None:
    if matrix.dtype == np.bool_:
        return
    for slab in arrays.slabs(matrix):
        rows = matrix[slab]
        is_other = (rows != 0) & (rows != 1)
        if is_other.any():
            row = slab.start + int(is_other.argmax()) // rows.shape[1]
            raise InputError(
                f"sets has {rows.flat[is_other.argmax()]:g} in row {row}; "
                "give a matrix of 0 and 1 (sets > 0), or lists of items (sets.tolist())",
                row=row,
            )


def _pack_bits(matrix: NDArray[Any]) -> "Sparse[Any]":
    shape = len(matrix), -(-matrix.shape[1] // 64)
    current().require(WORD_BYTES * math.prod(shape), "packing sets into bits")
    words = np.empty(shape, np.uint64)
    for slab in arrays.slabs(matrix):
        words[slab] = points.pack_bits(matrix[slab], np.uint64)
    return Sparse(words)


def is_indicator(sets: Any) -> bool:
    """Return whether a list of lists is a matrix of flags, and not a list of items for each set.

    It is, if the lists have one length and hold only booleans, or only 0 and 1 and are too long not to repeat one.
    """
    if not isinstance(sets, list) or not sets:
        return False
    if not all(isinstance(row, list) and len(row) == len(sets[0]) for row in sets):
        return False
    width = len(sets[0])
    cells = itertools.chain.from_iterable(sets)
    return width > 0 and all(type(cell) is bool or (width > 2 and cell in (0, 1)) for cell in cells)


def _coverage(sets: Any, weights: Any) -> ListObjective:
    """Check any form of `sets`, and return the objective on packed bits where that pays, or else on plain lists."""
    if is_dask_pandas(sets) and sets.ndim == 1:
        sets = gather_lists(sets, "sets", current())
    if is_indicator(sets):
        sets = np.array(sets)
    is_matrix = len(getattr(sets, "shape", ())) == 2
    if is_matrix:
        weights = by_column(weights, sets)
    if arrays.is_sparse(sets):
        rows = positive_entries(sets, "sets")
    elif is_matrix:
        matrix = arrays.as_table(sets, "sets")
        arrays.check_values(matrix, "sets", signed=False)
        _check_zeros_and_ones(matrix)
        if weights is None:
            return _bit_objective(_pack_bits(matrix))
        rows = positive_entries(matrix, "sets")
    elif isinstance(sets, str | bytes) or not isinstance(sets, Iterable):
        raise TypeError(f"sets must be a matrix or a sequence of sets, not {type(sets).__name__}")
    else:
        rows, weights = _from_sets(sets, weights)

    items, item_weights = used_columns(rows, weights, "column of sets")
    if weights is None and rows.nnz > MIN_WORDS_PER_SET * MIN_ITEMS_PER_WORD * rows.shape[0]:
        bits = np.uint64(1) << (items % 64).astype(np.uint64)
        words = Sparse((bits, items // 64, rows.indptr.copy()), (rows.shape[0], len(item_weights) // 64 + 1))
        words.sum_duplicates()
        if MIN_ITEMS_PER_WORD * words.nnz <= rows.nnz:
            return _bit_objective(words)
    present = np.zeros(len(item_weights), np.bool_)
    present[items] = True
    lists = as_lists(Kind.COVER, rows.indptr, items, np.empty(0), np.empty(0), item_weights)
    return ListObjective(lists, arrays.are_whole(item_weights), float(item_weights[present].sum()))


class Coverage(Objective):
    """The number, or the total weight, of the items that the picked sets hold.

    Parameters
    ----------
    sets : sequence or mapping of sets or lists, sparse matrix, or array of 0 and 1
        Items are integers, text or tuples. A matrix has a row for each set and a column for each item.
        A column of lists from pandas, polars, Arrow or Dask is a sequence of sets. A mapping's keys, or the index of a
        Series, are the picks' ids.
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
        is_mapping = labels.is_mapping(sets)
        objective = _coverage(sets.values() if is_mapping else sets, weights)
        super().__init__(objective, index=row_index(sets), index_is_ids=is_mapping)
