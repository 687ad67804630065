"""Turns the `items` and `values` of `recommend_for` into one row of ratings.

Most of this is about pandas. A Series passed as `items` may be a column of items, or hold a value for each item in its
index. One passed as `values` may be indexed by item, or like `items`, or merely by row number.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.ids import as_array
from coresift.data.labels import aligned, index_of, is_labelled, matched_by_index
from coresift.data.rating_columns import as_values
from coresift.kernels.sparse import CSR, sorts
from coresift.recommend.given import require_memory_to_match
from coresift.recommend.id_table import IdTable
from coresift.recommend.rating_rows import renumber_columns


def _has_known_item(labels: Any, table: IdTable) -> bool:
    try:
        return bool((table.index.find(as_array(labels, "items")) >= 0).any())
    except (TypeError, ValueError):  # such as 4.5, which is no id
        return False


def _index_only_numbers_rows(series: Any) -> bool:
    """Return whether a Series' index says nothing about items: it is a range, or came with a column of a frame."""
    from_a_frame = getattr(series, "name", None) is not None and series.index.name is None
    return from_a_frame or type(series.index).__name__ == "RangeIndex"


def _holds_values_by_item(series: Any, table: IdTable, values_needed: bool) -> bool:
    """Return True if a Series maps items to values, and False if it is a column of items. Refuse to guess."""
    if series.ndim != 1 or series.dtype.kind not in "biuf":
        return False
    unlabelled = _index_only_numbers_rows(series) or not series.index.is_unique
    if unlabelled and series.dtype.kind in "iu":
        return False
    if not _has_known_item(series, table):
        return series.dtype.kind in "bf" or _has_known_item(series.index, table)
    if unlabelled or not _has_known_item(series.index, table):
        return False
    if values_needed:
        return True
    raise ValueError(
        "items is a Series whose index and whose values could both be items; pass items.to_dict() if it holds a value "
        "for each item, or items.to_numpy() if it holds the items"
    )


def _align_values(items: Any, ids: NDArray[Any], values: Any) -> Any:
    """Return `values` in the order of `items`, whose `ids` those are.

    A mapping is matched by item. A Series is matched by item, by the index of `items`, or by position.
    """
    labels = index_of(values)
    if labels is None:
        return aligned(values, ids, "values", "item")
    items_is_series = index_of(items) is not None
    if items_is_series and values.index.equals(items.index):
        return values
    if (
        not items_is_series
        and _index_only_numbers_rows(values)
        and labels.dtype == np.int64
        and len(labels) == len(ids)
    ):
        return values
    wanted = set(ids.tolist())
    labelled_items = wanted.intersection(labels.tolist())
    labels_every_item = labelled_items == wanted
    if items_is_series and (not labels_every_item or set(values.index) == set(items.index)):
        return matched_by_index("item", items=items, values=values)[1]
    are_row_numbers = labels.dtype == np.int64 and (
        not labelled_items or np.array_equal(labels, np.arange(len(labels)))
    )
    return values if are_row_numbers and not labels_every_item else aligned(values, ids, "values", "item")


def new_user_row(items: Any, values: Any, table: IdTable, implicit: bool) -> CSR:
    """Return the ratings of a user who gave `items` these `values`, as one row. Items not in `table` are left out.

    For `implicit` feedback, values are 1 by default and repeats add. Otherwise values are required.
    """
    if isinstance(items, Mapping):
        if values is not None:
            raise TypeError("items is a mapping, which holds the values too; leave values out")
        items, values = list(items), list(items.values())
    elif values is None and index_of(items) is not None and _holds_values_by_item(items, table, not implicit):
        items, values = items.index, items.to_numpy()
    if values is None and not implicit:
        raise TypeError("values must hold a rating for each of the items")
    if isinstance(items, set | frozenset) and len(items) > 1 and not (values is None or is_labelled(values)):
        raise TypeError("items is a set, which has no order to match values by; pass a mapping from item to value")
    found = table.look_up(items, "items")
    size = len(found.ids)
    require_memory_to_match(size, 0, "items")
    values = as_values([values] if np.isscalar(values) else _align_values(items, found.ids, values), "values", size)
    row = CSR(np.array([0, size]), np.arange(size, dtype=np.uint32), values)
    return sorts.merge_repeats(renumber_columns(row, found.indices, len(table), implicit), implicit)
