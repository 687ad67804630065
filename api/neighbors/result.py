"""`Neighbors`: lists of rows for each query, with their distances and their labels."""

from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from coresift.data import frames
from coresift.data.ids import labels_at
from coresift.data.row_index import index_labels
from coresift.kernels.types import I64Array

LABEL_BYTES = 80  # for each entry of a result, while its id is looked up


class Lists(NamedTuple):
    """A row for each query."""

    indices: NDArray[np.int64]
    distances: NDArray[np.float64]

    def take(self, where: Any) -> "Lists":
        """Index both arrays."""
        return Lists(self.indices[where], self.distances[where])

    def first(self) -> "Lists":
        """Return each list's first entry, as flat arrays."""
        return self.take(np.s_[:, 0])


class Neighbors(Lists):
    """A pair of `indices` and `distances`, both ``(queries, k)``, padded with −1 and infinity.

    Its `recall` is the share of the true neighbours that were found for a sample of the queries.
    """

    recall = 1.0
    _n_rows = 0
    _ids: NDArray[Any] | None = None

    @property
    def ids(self) -> NDArray[Any]:
        """The labels in a frame's index, or else `indices` again. They are padded with −1, or with None."""
        return self.indices if self._ids is None else self._ids

    def to_frame(self, library: frames.FrameLibrary = "pandas") -> Any:
        """Return a table with one row for each entry, by query and then in order. Padding is left out.

        The columns are ``query`` (its position), ``rank`` (from 1), ``row`` (`indices`), ``id`` and ``distance``.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}
        """
        is_pick = self.indices >= 0
        queries, ranks = np.nonzero(is_pick)
        columns = {
            "query": queries,
            "rank": ranks + 1,
            "row": self.indices[is_pick],
            "id": self.ids[is_pick],
            "distance": self.distances[is_pick],
        }
        return frames.to_frame(columns, library)

    def to_sparse(self) -> "scipy.sparse.csr_array[Any]":
        """Return the distances as a sparse matrix, with a row for each query and a column for each row of X."""
        is_entry = self.indices >= 0
        offsets = np.append(0, is_entry.sum(axis=1).cumsum())
        entries = self.distances[is_entry], self.indices[is_entry], offsets
        return scipy.sparse.csr_array(entries, (len(self.indices), self._n_rows))


def as_neighbors(lists: Lists, n_rows: int, index: Any, recall: float = 1.0) -> Neighbors:
    """`index` is the `row_index` of the `n_rows` rows that were searched."""
    result = Neighbors(*lists)
    result.recall, result._n_rows = recall, n_rows
    result._ids = None if index is None else labels_of(index, result.indices)
    return result


def labels_of(index: Any, picks: I64Array) -> NDArray[Any]:
    """Look up the picks in a frame's index. Padding is −1 among integers that are never negative, and else None."""
    is_padding = picks < 0
    used, inverse = np.unique(np.maximum(picks, 0), return_inverse=True)
    ids = labels_at(index_labels(index.take(used)), np.where(is_padding, -1, inverse.reshape(picks.shape)))
    if ids.dtype != object and is_padding.any() and index.min() < 0:  # −1 may be the label of a row that was not picked
        return np.where(is_padding, None, ids)  # type: ignore[call-overload, no-any-return]
    return ids
