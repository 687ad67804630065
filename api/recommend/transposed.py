"""The rows by item of ratings in memory. A fit is planned from their offsets, and sorts their entries where it runs."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.streaming import pieces
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import I64Array


class UnsortedEntries:
    """Stands for the columns, and for the values, of rows by item. They are still in the rows by user."""

    def __init__(self, size: int, liked: I64Array) -> None:
        self._size = size
        self.nbytes = 4 * size
        """Once they are sorted."""
        self.liked = liked
        """The `liked_counts` of the items."""

    def __len__(self) -> int:
        return self._size


def unsorted_by_item(by_user: CSR, n_items: int) -> CSR:
    """Return the transpose of `by_user`, with `UnsortedEntries`."""
    offsets = sorts.offsets_of(by_user.columns, n_items)
    disliked = np.zeros(n_items, np.int64)
    if by_user.values.min(initial=0) < 0:
        for columns, values in zip(pieces(by_user.columns), pieces(by_user.values), strict=True):
            sorts.count(columns[values < 0], disliked)
    entries = cast(NDArray[Any], UnsortedEntries(len(by_user.values), np.diff(offsets) - disliked))
    return CSR(offsets, entries, entries)


def is_unsorted(rows: CSR) -> bool:
    return isinstance(cast(object, rows.values), UnsortedEntries)


def sorted_on_host(by_item: CSR, by_user: CSR) -> CSR:
    """Return the rows by item with their entries, if they lack them."""
    return sorts.transposed_at(by_user, by_item.offsets) if is_unsorted(by_item) else by_item
