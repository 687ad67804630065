"""Objectives in which each candidate has a fixed sparse list of items, and the steps that build such lists."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.columns import column_index
from coresift.data.ids import as_ids, number_ids
from coresift.dispatch.settings import current
from coresift.kernels.gain import GainLists, Kind
from coresift.kernels.gain.host import OracleFactory
from coresift.kernels.gain.host.lists import list_oracles, lists_bytes
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.types import F64Array, I64Array
from coresift.select.prepared import PreparedObjective

Sparse = scipy.sparse.csr_array

ENTRY_BYTES = 40  # the peak memory for an entry, while lists are built
ROW_BYTES = 24  # the same for the bounds of a list
HASH_BYTES = 240  # for a distinct item, while Arrow's hash table grows
ENTRY_SECONDS = 1.5e-9  # one core's time to read an entry


class ListObjective(PreparedObjective):
    """A function whose gains come from `GainLists`, which are on the host and have the state of no picks."""

    def __init__(self, lists: GainLists, integral: bool = False, ceiling: float = np.inf) -> None:
        self._lists = lists
        self.n = len(lists.begin)
        self.integral = integral
        self.ceiling = ceiling
        self.nbytes = self.own_bytes = lists_bytes(lists)
        self.seconds = ENTRY_SECONDS * (len(lists.items) + 4 * self.n)

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> OracleFactory:
        return list_oracles(self._lists, hardware)

    def subset_bytes(self, count: int) -> int:
        return ENTRY_BYTES * (len(self._lists.items) + self.n) * min(count, self.n) // self.n

    def replay_bytes(self, slice_bytes: int) -> int:
        return int(self._lists.state.nbytes)

    def state_bytes(self, picks: int) -> int:
        return super().state_bytes(picks) + int(self._lists.state.nbytes)

    def subset(self, candidates: I64Array) -> PreparedObjective:
        lists = self._lists
        begin = lists.begin[candidates].astype(np.int64)
        lengths = lists.end[candidates].astype(np.int64) - begin
        bounds = np.append(0, np.cumsum(lengths))
        entries = np.repeat(begin - bounds[:-1], lengths) + np.arange(bounds[-1])
        values = lists.values if lists.kind == Kind.COVER else lists.values[entries]
        taken = as_lists(Kind(lists.kind), bounds, lists.items[entries], values, lists.weights, lists.state)
        return ListObjective(taken, self.integral)


def as_lists(
    kind: Kind, bounds: NDArray[Any], items: NDArray[Any], values: F64Array, weights: F64Array, state: F64Array
) -> GainLists:
    """Return the arrays of a CSR matrix as `GainLists`, in the kernels' types."""
    offsets = bounds.astype(np.uint64)
    return GainLists(int(kind), offsets[:-1], offsets[1:], items.astype(np.uint32), values, weights, state)


def _nonzero_entries(matrix: NDArray[Any]) -> "Sparse[Any]":
    """Return a dense matrix as CSR. SciPy goes by way of coordinates, which takes several times as long."""
    every_column = np.arange(matrix.shape[1], dtype=np.min_scalar_type(-matrix.shape[1]))
    values, columns, lengths = [], [], [np.zeros(1, np.int64)]
    for slab in arrays.slabs(matrix):
        kept = matrix[slab] != 0
        values.append(matrix[slab][kept])
        columns.append(np.broadcast_to(every_column, kept.shape)[kept])
        lengths.append(np.count_nonzero(kept, axis=1))
    return Sparse((np.concatenate(values), np.concatenate(columns), np.concatenate(lengths).cumsum()), matrix.shape)


def positive_entries(matrix: Any, name: str) -> "Sparse[Any]":
    """Return the positive entries of a dense or sparse matrix as CSR, and refuse negative ones."""
    if arrays.is_sparse(matrix):
        matrix = arrays.as_sparse(matrix, name)
        if not all(matrix.shape):
            raise ValueError(f"{name} must have rows and columns, but has shape {matrix.shape}")
    else:
        matrix = arrays.as_table(matrix, name)
    arrays.check_values(matrix, name, signed=False)
    size = matrix.nnz if arrays.is_sparse(matrix) else int(np.count_nonzero(matrix))
    current().require(ENTRY_BYTES * size + ROW_BYTES * matrix.shape[0], f"a table of {name}'s {size:,} entries")
    if not arrays.is_sparse(matrix):
        return _nonzero_entries(matrix if matrix.dtype == np.bool_ else arrays.as_floats(matrix))
    rows = Sparse(matrix)
    if not rows.data.all():
        rows = rows.copy()
        rows.eliminate_zeros()
    return rows


def number_items(items: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the distinct items, and each entry's index among them."""
    ids = as_ids(items, "the items of sets")
    settings = current()
    if settings.memory_limit is not None and HASH_BYTES * len(ids) > settings.memory_limit // 2:
        if isinstance(ids, np.ndarray) and ids.dtype == np.int64:  # sorting is slower, but takes far less memory
            return np.unique(ids, return_inverse=True)
        settings.require(ENTRY_BYTES * len(ids) + HASH_BYTES * len(set(items)), f"numbering {len(ids):,} items")
    labels, (numbers,) = number_ids(ids)
    return labels, numbers


def used_columns(rows: "Sparse[Any]", weights: Any, of: str) -> tuple[NDArray[Any], F64Array]:
    """Return each entry's item, and each item's weight. `of` says in an error what a weight belongs to.

    Items are the columns. If those outnumber the entries, as hashes do, only the ones in use are kept, and renumbered.
    """
    if weights is None and rows.shape[1] > rows.nnz:
        labels, items = number_items(rows.indices)
        return items, np.ones(max(len(labels), 1))
    current().require(3 * 8 * rows.shape[1], f"the weights of {rows.shape[1]:,} columns")
    return rows.indices, arrays.as_weights(weights, rows.shape[1], of)


def weights_in_order(weights: Any, items: Iterable[Any]) -> F64Array:
    """Look up the weight of each item in a mapping or a pandas Series."""
    try:
        return arrays.as_column([weights[item] for item in items], "weights", None, "item")
    except KeyError as error:
        raise ValueError(f"weights has no weight for the item {error.args[0]!r}") from None


def by_column(weights: Any, table: Any) -> Any:
    """Put weights in the order of a table's columns, if they are a mapping, or a pandas Series beside a frame."""
    names = column_index(table) if hasattr(weights, "keys") else None
    if names is not None:
        return weights_in_order(weights, names)
    return weights_in_order(weights, range(np.shape(table)[-1])) if isinstance(weights, Mapping) else weights
