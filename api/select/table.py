"""Objectives in which each candidate has a sparse list, and facility location on a sparse matrix as one of them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.ids import as_ids, number_ids
from coresift.dispatch.settings import current
from coresift.kernels.gain import Kind, Lists
from coresift.kernels.gain.host import Oracles
from coresift.kernels.gain.host.table import table_bytes, table_oracles
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.types import F64Array, I64Array
from coresift.select import ties
from coresift.select.prepared import PreparedObjective

Sparse = scipy.sparse.csr_array
ENTRY_BYTES = 40  # while a table is built
DISTANCE_BYTES = 56  # the same for an entry or a row of sparse distances, which are also transposed
HASH_BYTES = 240  # for a distinct item, while Arrow's hash table grows
ROW_BYTES = 24  # of the bounds of its list
ENTRY_SECONDS = 1.5e-9


class Table(PreparedObjective):
    def __init__(self, lists: Lists, integral: bool = False, ceiling: float = np.inf) -> None:
        self._lists, self.integral, self.ceiling = lists, integral, ceiling
        self.n, self.nbytes = len(lists.begin), table_bytes(lists)
        self.own_bytes = self.nbytes
        self.seconds = ENTRY_SECONDS * (len(lists.items) + 4 * self.n)

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> Oracles:
        return table_oracles(self._lists, hardware)

    def among_bytes(self, count: int) -> int:
        return ENTRY_BYTES * (len(self._lists.items) + self.n) * min(count, self.n) // self.n

    def replay_bytes(self, piece_bytes: int) -> int:
        return int(self._lists.state.nbytes)

    def state_bytes(self, picks: int) -> int:
        return super().state_bytes(picks) + int(self._lists.state.nbytes)

    def among(self, candidates: I64Array) -> PreparedObjective:
        lists = self._lists
        begin = lists.begin[candidates].astype(np.int64)
        lengths = lists.end[candidates].astype(np.int64) - begin
        bounds = np.append(0, np.cumsum(lengths))
        entries = np.repeat(begin - bounds[:-1], lengths) + np.arange(bounds[-1])
        values = lists.values if lists.kind == Kind.COVER else lists.values[entries]
        return Table(
            as_lists(Kind(lists.kind), bounds, lists.items[entries], values, lists.weights, lists.state), self.integral
        )


def as_lists(
    kind: Kind, bounds: NDArray[Any], items: NDArray[Any], values: F64Array, weights: F64Array, state: F64Array
) -> Lists:
    offsets = bounds.astype(np.uint64)
    return Lists(int(kind), offsets[:-1], offsets[1:], items.astype(np.uint32), values, weights, state)


def positive_entries(matrix: Any, name: str) -> "Sparse[Any]":
    """Return a dense or sparse matrix's entries above 0, refusing those below."""
    if arrays.is_sparse(matrix):
        matrix = arrays.as_sparse(matrix, name)
        if not all(matrix.shape):
            raise ValueError(f"{name} must have rows and columns, but has shape {matrix.shape}")
    else:
        matrix = arrays.as_table(matrix, name)
    arrays.check_values(matrix, name, signed=False)
    size = matrix.nnz if arrays.is_sparse(matrix) else int(np.count_nonzero(matrix))
    current().require(ENTRY_BYTES * size + ROW_BYTES * matrix.shape[0], f"a table of {name}'s {size:,} entries")
    rows = Sparse(matrix if arrays.is_sparse(matrix) or matrix.dtype == np.bool_ else arrays.as_floats(matrix))
    if not rows.data.all():
        rows = rows.copy()
        rows.eliminate_zeros()
    return rows


def numbered_items(items: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the distinct items, and each entry's number among them."""
    ids, settings = as_ids(items, "the items of sets"), current()
    if settings.memory_limit is not None and HASH_BYTES * len(ids) > settings.memory_limit // 2:
        if isinstance(ids, np.ndarray) and ids.dtype == np.int64:  # sorting is slower, and takes far less
            return np.unique(ids, return_inverse=True)
        settings.require(ENTRY_BYTES * len(ids) + HASH_BYTES * len(set(items)), f"numbering {len(ids):,} items")
    labels, (numbers,) = number_ids(ids)
    return labels, numbers


def used_columns(rows: "Sparse[Any]", weights: Any, of: str) -> tuple[NDArray[Any], F64Array]:
    """Return each entry's item and each item's weight. Columns may be hashes, far more than there are entries."""
    if weights is None and rows.shape[1] > rows.nnz:
        labels, items = numbered_items(rows.indices)
        return items, np.ones(max(len(labels), 1))
    current().require(3 * 8 * rows.shape[1], f"the weights of {rows.shape[1]:,} columns")
    return rows.indices, arrays.as_weights(weights, rows.shape[1], of)


def weights_in_order(weights: Any, items: Iterable[Any]) -> F64Array:
    try:
        return arrays.as_column([weights[item] for item in items], "weights", None, "item")
    except KeyError as error:
        raise ValueError(f"weights has no weight for the item {error.args[0]!r}") from None


def by_column(weights: Any, table: Any) -> Any:
    """A mapping, or a pandas Series beside a DataFrame, goes by the columns' names."""
    if isinstance(weights, Mapping) or (hasattr(weights, "keys") and hasattr(table, "columns")):
        names = getattr(table, "column_names" if isinstance(table, arrays.ARROW_TABLES) else "columns", None)
        return weights_in_order(weights, range(np.shape(table)[-1]) if names is None else names)
    return weights


def sparse_distances(X: Any) -> "Sparse[Any]":
    current().require(DISTANCE_BYTES * (X.nnz + max(X.shape)), f"a table of X's {X.nnz:,} entries")
    rows: Sparse[Any] = arrays.as_sparse(X, "X").astype(np.float64, copy=False)
    if not all(rows.shape):
        raise ValueError(f"X must have rows and columns, but has shape {rows.shape}")
    arrays.check_values(rows, "X", signed=False)
    return rows


def with_zero_diagonal(rows: "Sparse[Any]") -> "Sparse[Any]":
    """A square matrix that stores nothing on its diagonal holds the distances from rows to the other rows."""
    own = np.arange(rows.shape[0], dtype=rows.indices.dtype)
    if rows.shape[0] != rows.shape[1] or (rows.indices == np.repeat(own, np.diff(rows.indptr))).any():
        return rows
    entries = np.insert(rows.data, rows.indptr[:-1], 0), np.insert(rows.indices, rows.indptr[:-1], own)
    whole: Sparse[Any] = Sparse((*entries, rows.indptr + np.arange(len(rows.indptr))), rows.shape)
    whole.sort_indices()
    return whole


class SparseFacility(Table):
    """Facility location on a sparse matrix of distances."""

    def __init__(self, X: Any, weights: Any, cap: float | None) -> None:
        rows = with_zero_diagonal(sparse_distances(X))
        self._weights, self._columns = arrays.as_weights(weights, rows.shape[0], "row of X"), rows.tocsc()
        self.max_distance = float(rows.data.max(initial=0)) if cap is None else cap
        bounds, items, state = self._columns.indptr, self._columns.indices, self._weights * self.max_distance
        values = self._weights[items] * self._columns.data
        lists = as_lists(Kind.NEAREST, bounds, items, values, np.empty(0), state)
        super().__init__(lists, arrays.are_whole(values) and arrays.are_whole(state), float(state.sum()))

    def remaining_cost(self) -> float:
        values = self._lists.values
        return ties.remaining_cost(values[:: len(values) // ties.NEIGHBOURS + 1], len(self._weights))

    def cost(self, picks: I64Array) -> float:
        stored = self._columns[:, picks]
        complete = np.bincount(stored.indices, minlength=len(self._weights)) == len(picks)
        nearest = np.where(complete, np.inf, self.max_distance)
        np.minimum.at(nearest, stored.indices, stored.data)
        return float((self._weights * nearest).sum())
