"""Objectives in which each candidate has a sparse list: coverage, features, and a sparse matrix of distances."""

import array
import contextlib
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from coresift import arrays, points
from coresift.dispatch.settings import current
from coresift.ids import as_ids, number_ids
from coresift.kernels.distance import Indices, Reals
from coresift.kernels.gain import Kind, Lists
from coresift.kernels.gain.host import Oracles
from coresift.kernels.gain.host.table import table_bytes, table_oracles
from coresift.kernels.hardware import Crew, Hardware
from coresift.kernels.memory import require
from coresift.select.objective import Objective
from coresift.select.terms import Term

Sparse = scipy.sparse.csr_array
CONCAVE = {"sqrt": Kind.SQRT, "log": Kind.LOG, "sigmoid": Kind.SIGMOID}
BITS_PAY = 3  # items in a word: it takes the room of three
ENTRY_BYTES = 40  # while a table is built
ENTRY_SECONDS = 1.5e-9


class Table(Term):
    def __init__(self, lists: Lists, integral: bool = False, ceiling: float = np.inf) -> None:
        self._lists, self.integral, self.ceiling = lists, integral, ceiling
        self.n, self.nbytes = len(lists.begin), table_bytes(lists)
        self.seconds = ENTRY_SECONDS * (len(lists.items) + 4 * self.n)

    def oracles(self, hardware: Hardware, crew: Crew) -> Oracles:
        return table_oracles(self._lists, hardware)

    def among(self, candidates: Indices) -> Term:
        lists = self._lists
        begin = lists.begin[candidates].astype(np.int64)
        lengths = lists.end[candidates].astype(np.int64) - begin
        bounds = np.append(0, np.cumsum(lengths))
        entries = np.repeat(begin - bounds[:-1], lengths) + np.arange(bounds[-1])
        values = lists.values if lists.kind == Kind.COVER else lists.values[entries]
        return Table(
            _lists(Kind(lists.kind), bounds, lists.items[entries], values, lists.weights, lists.state), self.integral
        )


def _lists(kind: Kind, bounds: NDArray[Any], items: NDArray[Any], values: Reals, weights: Reals, state: Reals) -> Lists:
    offsets = bounds.astype(np.uint64)
    return Lists(int(kind), offsets[:-1], offsets[1:], items.astype(np.uint32), values, weights, state)


def _nonzero(matrix: Any, name: str) -> "Sparse[Any]":
    """Return a dense or sparse matrix's entries above 0, refusing those below."""
    if arrays.is_sparse(matrix):
        matrix = arrays.as_sparse(matrix, name)
        if not all(matrix.shape):
            raise ValueError(f"{name} must have rows and columns, but has shape {matrix.shape}")
    else:
        matrix = arrays.as_table(matrix, name)
    arrays.check_values(matrix, name, signed=False)
    size = matrix.nnz if arrays.is_sparse(matrix) else int(np.count_nonzero(matrix))
    require(ENTRY_BYTES * size, current().free_memory(), f"a table of {name}'s {size:,} entries")
    rows = Sparse(matrix if arrays.is_sparse(matrix) or matrix.dtype == np.bool_ else arrays.as_floats(matrix))
    if not rows.data.all():
        rows = rows.copy()
        rows.eliminate_zeros()
    return rows


def _used_columns(rows: "Sparse[Any]", weights: Any, of: str) -> tuple[NDArray[Any], Reals]:
    """Return each entry's item and each item's weight. Columns may be hashes, far more than there are entries."""
    if weights is None and rows.shape[1] > rows.nnz:
        labels, (items,) = number_ids(rows.indices.astype(np.int64))
        return items, np.ones(max(len(labels), 1))
    return rows.indices, arrays.as_weights(weights, rows.shape[1], of)


def _in_order(weights: Any, items: Iterable[Any]) -> Reals:
    try:
        return arrays.as_column([weights[item] for item in items], "weights", None, "item")
    except KeyError as error:
        raise ValueError(f"weights has no weight for the item {error.args[0]!r}") from None


def _by_column(weights: Any, table: Any) -> Any:
    """A mapping, or a pandas Series beside a DataFrame, goes by the columns' names."""
    if isinstance(weights, Mapping) or (hasattr(weights, "keys") and hasattr(table, "columns")):
        return _in_order(weights, getattr(table, "columns", range(np.shape(table)[-1])))
    return weights


def _from_sets(sets: Iterable[Any], weights: Any) -> tuple["Sparse[Any]", Reals | None]:
    sets = list(sets)
    if not (kinds := {*map(type, sets)}) <= {list, tuple, set, frozenset}:
        for row, items in enumerate(sets):
            if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
                raise TypeError(f"sets has {items!r:.40} in row {row}, where a set or list of items should be")
        sets = [items.tolist() if isinstance(items, np.ndarray) else list(items) for items in sets]
    if not sets:
        raise ValueError("sets is empty")
    bounds = np.append(0, np.cumsum(np.fromiter(map(len, sets), np.int64, len(sets))))
    flat: Any = list(itertools.chain.from_iterable(sets))
    with contextlib.suppress(TypeError, OverflowError):  # three times as fast as Arrow, for integers
        flat = np.frombuffer(array.array("q", flat), np.int64)
    labels, (items,) = number_ids(as_ids(flat, "the items of sets"))
    rows = Sparse((np.ones(len(items), np.bool_), items, bounds), (len(sets), max(len(labels), 1)))
    if weights is not None or not kinds <= {set, frozenset}:  # the order of a set's text differs between processes
        rows.sum_duplicates()
    if weights is None or not len(labels):
        return rows, None
    if hasattr(weights, "keys"):
        return rows, _in_order(weights, labels.tolist())
    column = arrays.as_column(weights, "weights", None, "item")
    if labels.dtype != np.int64 or not 0 <= labels[0] <= labels[-1] < len(column):
        raise ValueError(f"weights must map each item to its weight, unless the items are 0 to {len(column) - 1}")
    return rows, column[labels]


def _bit_table(words: "Sparse[Any]") -> Table:
    state = np.zeros(words.shape[1], np.uint64)
    np.bitwise_or.at(state, words.indices, words.data)
    lists = _lists(
        Kind.BITS, words.indptr, words.indices, words.data.view(np.float64), np.empty(0), state.view(np.float64)
    )
    return Table(lists, True, float(np.bitwise_count(state).sum()))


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
        weights = _by_column(weights, sets)
    if arrays.is_sparse(sets):
        rows = _nonzero(sets, "sets")
    elif len(getattr(sets, "shape", ())) == 2:
        matrix = arrays.as_table(sets, "sets")
        arrays.check_values(matrix, "sets", signed=False)
        if matrix.dtype != np.bool_ and (other := (matrix != 0) & (matrix != 1)).any():
            found = f"sets has {matrix.flat[other.argmax()]:g} in row {other.argmax() // matrix.shape[1]}"
            raise ValueError(f"{found}; give a matrix of 0 and 1 (sets > 0), or lists of items (sets.tolist())")
        if weights is None:
            return _bit_table(Sparse(points.packed_bits(matrix, np.uint64)))
        rows = _nonzero(matrix, "sets")
    elif isinstance(sets, str | bytes | Mapping) or not isinstance(sets, Iterable):
        raise TypeError(f"sets must be a matrix or a sequence of sets, not {type(sets).__name__}")
    else:
        rows, weights = _from_sets(sets, weights)
    items, worth = _used_columns(rows, weights, "column of sets")
    if weights is None and rows.nnz > 8 * BITS_PAY * rows.shape[0]:
        bits = np.uint64(1) << (items % 64).astype(np.uint64)
        words = Sparse((bits, items // 64, rows.indptr.copy()), (rows.shape[0], len(worth) // 64 + 1))
        words.sum_duplicates()
        if BITS_PAY * words.nnz <= rows.nnz:
            return _bit_table(words)
    present = np.zeros(len(worth), np.bool_)
    present[items] = True
    lists = _lists(Kind.COVER, rows.indptr, items, np.empty(0), np.empty(0), worth)
    return Table(lists, arrays.are_whole(worth), float(worth[present].sum()))


class Coverage(Objective):
    """The number, or the total weight, of the items that the picked sets hold.

    Parameters
    ----------
    sets : sequence of sets or lists, sparse matrix, or array of 0 and 1
        Items are integers, text or tuples. A matrix has a row for each set and a column for each item.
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
        super().__init__(_coverage(sets, weights))


class FeatureBased(Objective):
    """Rewards having much of every feature: ``f(S) = Σ w[j] * g(Σ X[i, j] for i in S)``.

    Parameters
    ----------
    X : array, DataFrame or sparse matrix
        The amount of each feature (column) in each row. None may be negative.
    concave : {"sqrt", "log", "sigmoid"}
        g(x) is ``√x``, ``ln(1 + x)`` or ``x / (1 + x)``.
    weights : array, optional
        One for each column.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.maximize(cs.FeatureBased([[9, 0], [9, 0], [0, 4]]), 2).gains
    array([3., 2.])
    """

    def __init__(self, X: Any, concave: str = "sqrt", *, weights: Any = None) -> None:
        kind, rows = CONCAVE[arrays.choice(concave, "concave", CONCAVE)], _nonzero(X, "X")
        items, worth = _used_columns(rows, _by_column(weights, X), "column of X")
        values = rows.data.astype(np.float64)
        super().__init__(Table(_lists(kind, rows.indptr, items, values, worth, np.zeros(len(worth)))))


def sparse_distances(X: Any) -> "Sparse[Any]":
    rows: Sparse[Any] = arrays.as_sparse(X, "X").astype(np.float64, copy=False)
    if not all(rows.shape):
        raise ValueError(f"X must have rows and columns, but has shape {rows.shape}")
    arrays.check_values(rows, "X", signed=False)
    require(ENTRY_BYTES * (rows.nnz + rows.shape[1]), current().free_memory(), f"a table of X's {rows.nnz:,} entries")
    return rows


class SparseFacility(Table):
    """Facility location on a sparse matrix of distances."""

    def __init__(self, X: Any, weights: Any, cap: float | None) -> None:
        rows = sparse_distances(X)
        self._weights, self._columns = arrays.as_weights(weights, rows.shape[0], "row of X"), rows.tocsc()
        self.max_distance = float(rows.data.max(initial=0)) if cap is None else cap
        bounds, items, state = self._columns.indptr, self._columns.indices, self._weights * self.max_distance
        values = self._weights[items] * self._columns.data
        lists = _lists(Kind.NEAREST, bounds, items, values, np.empty(0), state)
        super().__init__(lists, arrays.are_whole(values) and arrays.are_whole(state), float(state.sum()))

    def cost(self, picks: Indices) -> float:
        stored = self._columns[:, picks]
        complete = np.bincount(stored.indices, minlength=len(self._weights)) == len(picks)
        nearest = np.where(complete, np.inf, self.max_distance)
        np.minimum.at(nearest, stored.indices, stored.data)
        return float((self._weights * nearest).sum())
