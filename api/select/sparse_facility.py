"""Facility location on a sparse matrix of distances, where each candidate's list is its column."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.dispatch.settings import current
from coresift.kernels.gain import Kind
from coresift.kernels.types import I64Array
from coresift.select import ties
from coresift.select.lists import ListObjective, Sparse, as_lists

DISTANCE_BYTES = 56  # the peak memory for an entry or a row, while the matrix is checked and transposed


def sparse_distances(X: Any) -> "Sparse[Any]":
    """Check a sparse matrix of distances or similarities, and return it as CSR in float64."""
    current().require(DISTANCE_BYTES * (X.nnz + max(X.shape)), f"a table of X's {X.nnz:,} entries")
    rows: Sparse[Any] = arrays.as_sparse(X, "X").astype(np.float64, copy=False)
    if not all(rows.shape):
        raise ValueError(f"X must have rows and columns, but has shape {rows.shape}")
    arrays.check_values(rows, "X", signed=False)
    return rows


def with_zero_diagonal(rows: "Sparse[Any]") -> "Sparse[Any]":
    """Store zeros on the diagonal of a square matrix that stores nothing there, and return any other as it is.

    Such a matrix, like a graph of nearest neighbours, holds only the distances from each row to the other rows.
    """
    diagonal = np.arange(rows.shape[0], dtype=rows.indices.dtype)
    if rows.shape[0] != rows.shape[1] or (rows.indices == np.repeat(diagonal, np.diff(rows.indptr))).any():
        return rows
    data = np.insert(rows.data, rows.indptr[:-1], 0)
    indices = np.insert(rows.indices, rows.indptr[:-1], diagonal)
    whole: Sparse[Any] = Sparse((data, indices, rows.indptr + np.arange(len(rows.indptr))), rows.shape)
    whole.sort_indices()
    return whole


class SparseFacility(ListObjective):
    """Facility location with a row of X for each demand point. An entry that is not stored counts as `max_distance`."""

    def __init__(self, X: Any, weights: Any, max_distance: float | None) -> None:
        rows = with_zero_diagonal(sparse_distances(X))
        self._weights = arrays.as_weights(weights, rows.shape[0], "row of X")
        self._columns = columns = rows.tocsc()
        self.max_distance = float(rows.data.max(initial=0)) if max_distance is None else max_distance
        state = self._weights * self.max_distance
        values = self._weights[columns.indices] * columns.data
        lists = as_lists(Kind.NEAREST, columns.indptr, columns.indices, values, np.empty(0), state)
        super().__init__(lists, arrays.are_whole(values) and arrays.are_whole(state), float(state.sum()))

    @property
    def n_demand(self) -> int:
        return len(self._weights)

    def stored(self, candidate: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the rows that have a distance to a candidate, and those distances."""
        entries = slice(*self._columns.indptr[candidate : candidate + 2])
        return self._columns.indices[entries], self._columns.data[entries]

    def remaining_cost(self) -> float:
        values = self._lists.values
        return ties.remaining_cost(values[:: len(values) // ties.SAMPLED_CANDIDATES + 1], len(self._weights))

    def cost(self, picks: I64Array) -> float:
        """Return the weighted sum of the distances to the nearest pick. A stored one may exceed `max_distance`."""
        stored = self._columns[:, picks]
        stores_all = np.bincount(stored.indices, minlength=len(self._weights)) == len(picks)
        nearest = np.where(stores_all, np.inf, self.max_distance)
        np.minimum.at(nearest, stored.indices, stored.data)
        return float((self._weights * nearest).sum())
