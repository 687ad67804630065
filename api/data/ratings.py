"""Ratings: who rated or used what, as given."""

import abc
import copy
import functools
import itertools
from collections.abc import Iterable, Iterator, Sized
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa
import scipy.sparse
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.ids import DENSE_SPAN, IdIndex, number_column, read_only, to_host
from coresift.data.labels import aligned, index_of, is_pandas
from coresift.data.shards.folder import Shards
from coresift.dispatch.settings import current
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F32Array, I64Array, U32Array

LARGEST_VALUE = 1e30  # a sum of repeats must still fit float32
BYTES_PER_ID = 40  # its label, its offset and its count, with the copies that a call makes
SAMPLED_IDS = 1024  # tell whether a column's integers lie close together
RATINGS_AT_ONCE = 2**22  # that are sorted together, at most
SORTED_BYTES = 256  # of the memory limit for each of those: their copies take a quarter of it
IDS_LOST = "_coresift_ids_lost"
"""Marks a matrix whose row and column numbers stand for other ids."""

_FIT = f"a value must be finite, and at most {LARGEST_VALUE:g} in size"


def _first_unfit(values: NDArray[Any]) -> int | None:
    if not len(values) or -LARGEST_VALUE <= float(values.min()) <= float(values.max()) <= LARGEST_VALUE:
        return None
    return int(np.argmin(np.abs(values.astype(np.float64)) <= LARGEST_VALUE))


def as_values(values: Any, name: str, size: int) -> F32Array:
    """Check one value for each of `size` ratings. The result may be `values` itself."""
    if values is None:
        return np.ones(size, np.float32)
    if getattr(getattr(values, "dtype", None), "kind", None) in ("M", "m"):
        raise TypeError(f"{name} must be numbers, not dates or durations")
    column = arrays.on_host(values, name)
    if column.shape != (size,):
        raise ValueError(f"{name} must be {size:,} numbers, one for each rating, but has shape {column.shape}")
    if (place := _first_unfit(column)) is not None:
        raise ValueError(f"{name} has {column[place]} at position {place}; {_FIT}")
    return np.ascontiguousarray(column, np.float32)


def _as_times(times: Any, size: int) -> NDArray[Any]:
    if not size and not len(times):
        return np.empty(0, np.int64)
    column = times if isinstance(times, np.ndarray) else to_host(times)
    if not isinstance(column, np.ndarray) or column.dtype.kind in "OU" or np.ma.is_masked(column):
        try:  # Arrow knows pandas' and Python's dates, with their zones
            column = np.asarray(column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column))
        except (pa.ArrowException, OverflowError, TypeError) as error:
            raise TypeError(f"times must be numbers or dates: {error}") from error
    if column.shape != (size,):
        raise ValueError(f"times must be {size:,} values, one for each rating, but has shape {column.shape}")
    if column.dtype.kind not in "iufMm":
        raise TypeError(f"times must be numbers or dates, not {column[:1].tolist()}; pandas.to_datetime reads text")
    if column.dtype.kind in "fMm" and (missing := np.isnan(column)).any():
        raise ValueError(f"times has no time at position {np.argmax(missing)}")
    return column if column.itemsize == 8 else column.astype(np.float64 if column.dtype.kind == "f" else np.int64)


def matched_columns(**columns: Any) -> list[Any]:
    """Return the columns, with each pandas Series in the order of the first one's index."""
    series = [name for name, column in columns.items() if is_pandas(column)]
    for name in series[1:]:
        first, column = columns[series[0]], columns[name]
        if not column.index.equals(first.index):
            if len(column) != len(first) or not first.index.is_unique:
                raise ValueError(
                    f"{series[0]} and {name} have different indexes; pass {name}.to_numpy() if it goes by position"
                )
            columns[name] = aligned(column, index_of(first), name, f"label of {series[0]}")
    return list(columns.values())


def _numbering_bytes(ids: Any) -> int:
    """Estimate the bytes for each entry of a column while it is numbered, with a third of its ids distinct."""
    if isinstance(ids, np.ndarray) and ids.dtype.kind in "iu" and not np.ma.is_masked(ids):
        sample = ids.flat[:: ids.size // SAMPLED_IDS + 1]
        return 8 if sample.size and int(sample.max()) - int(sample.min()) < DENSE_SPAN * ids.size else 32
    first = next(iter(ids), 0) if isinstance(ids, Iterable) and getattr(ids, "ndim", 1) == 1 else 0
    first = first.as_py() if isinstance(first, pa.Scalar) else first
    return 56 + 2 * len(first) if isinstance(first, str | bytes) else 24


def are_numbers(*sides: NDArray[Any]) -> bool:
    """Return whether each side's ids count from 0, as those of a matrix do."""
    return all(ids.dtype == np.int64 and np.array_equal(ids, np.arange(len(ids))) for ids in sides)


def _require(n_users: int, n_items: int, size: int, bytes_each: int) -> None:
    purpose = f"holding {size:,} ratings of {n_users:,} users and {n_items:,} items"
    current().require(bytes_each * size + BYTES_PER_ID * (n_users + n_items), purpose)
    if max(n_users, n_items) > arrays.MAX_ROWS:
        raise ValueError(f"at most {arrays.MAX_ROWS:,} users or items are supported, not {max(n_users, n_items):,}")


class RatingsBase(abc.ABC):
    """Users and items, wherever their ratings are."""

    _user_ids: NDArray[Any]
    _item_ids: NDArray[Any]
    _times: Any
    _numbered = False
    """Whether the ids are a matrix's row and column numbers."""
    _ids_lost = False
    """Whether that matrix came from `Ratings.to_sparse`, and its numbers stand for other ids."""

    @property
    def user_ids(self) -> NDArray[Any]:
        return read_only(self._user_ids)

    @property
    def item_ids(self) -> NDArray[Any]:
        return read_only(self._item_ids)

    @property
    def n_users(self) -> int:
        return len(self._user_ids)

    @property
    def n_items(self) -> int:
        return len(self._item_ids)

    @property
    def has_times(self) -> bool:
        return self._times is not None

    @property
    @abc.abstractmethod
    def n_ratings(self) -> int: ...

    @property
    def _size(self) -> str:
        counts = f"{self.n_ratings:,} ratings, {self.n_users:,} users, {self.n_items:,} items"
        return counts + ", with times" * self.has_times

    @abc.abstractmethod
    def _sides(self, adding: bool) -> tuple[CSR, CSR]:
        """Return rows by user and by item, with one entry for each pair, ascending. The entries may be on disk."""


class Ratings(RatingsBase):
    """Users and items with their own ids, and a value and perhaps a time for each rating, repeats included.

    Make one with `from_arrays`, `from_sparse` or `coresift.read_ratings`. It never changes, and shares no memory with
    its input. For `ImplicitALS` repeats add, and 0 is no signal. For `ExplicitALS` 0 is a rating, and the latest of
    repeats holds: by time if there are times, else by position.

    Attributes
    ----------
    user_ids, item_ids : numpy.ndarray
        int64 if all are integers, else objects. Rows of factors follow this order.
    n_users, n_items, n_ratings : int
    has_times : bool
    values : numpy.ndarray
        float32, in the order of `to_arrays`.
    """

    _times: NDArray[Any] | None

    def __init__(
        self,
        user_ids: NDArray[Any],
        item_ids: NDArray[Any],
        users: U32Array,
        items: U32Array,
        values: Any = None,
        times: Any = None,
    ) -> None:
        """`users` and `items` are places in the ids."""
        for places, ids in [(users, user_ids), (items, item_ids)]:
            if getattr(places, "dtype", None) != np.uint32 or (len(places) and places.max() >= len(ids)):
                raise TypeError("make Ratings with Ratings.from_arrays, Ratings.from_sparse or read_ratings")
        if len(users) != len(items):
            raise ValueError(f"users has {len(users):,} ids, but items has {len(items):,}")
        _require(len(user_ids), len(item_ids), len(users), 12 if times is None else 20)
        offsets, values = sorts.offsets_of(users, len(user_ids)), as_values(values, "values", len(users))
        self._user_ids, self._item_ids = user_ids, item_ids
        self._rows = CSR(offsets, sorts.group_by_key(users, offsets, items), sorts.group_by_key(users, offsets, values))
        self._times = None if times is None else sorts.group_by_key(users, offsets, _as_times(times, len(users)))

    @classmethod
    def _of_matrix(cls, matrix: Any, name: str, own: bool) -> Self:
        rows = _rows_of(matrix, name, own)
        ratings = cls._of_rows(np.arange(matrix.shape[0]), np.arange(matrix.shape[1]), rows, None, True)
        ratings._ids_lost = getattr(matrix, IDS_LOST, False)
        return ratings

    @classmethod
    def _of_rows(
        cls,
        user_ids: NDArray[Any],
        item_ids: NDArray[Any],
        rows: CSR,
        times: NDArray[Any] | None,
        numbered: bool = False,
    ) -> Self:
        ratings = cls.__new__(cls)
        ratings._user_ids, ratings._item_ids, ratings._numbered = user_ids, item_ids, numbered
        ratings._rows, ratings._times = rows, times
        return ratings

    def _where(self, chosen: NDArray[np.bool_]) -> Self:
        """Return some of the ratings, with all the ids."""
        some, rows = copy.copy(self), self._rows
        offsets = np.searchsorted(np.flatnonzero(chosen), rows.offsets)
        some._rows = CSR(offsets, rows.columns[chosen], rows.values[chosen])
        some._times = None if self._times is None else self._times[chosen]
        return some

    def _of_users(self, places: I64Array) -> Self:
        """Return the ratings of some users, where −1 has none. Only the rows are renumbered."""
        some, (offsets, entries) = copy.copy(self), sorts.entries_of(self._rows, places)
        some._user_ids, some._rows = places, CSR(offsets, self._rows.columns[entries], self._rows.values[entries])
        some._times = None if self._times is None else self._times[entries]
        return some

    @functools.cached_property
    def _indexes(self) -> tuple[IdIndex, IdIndex]:
        return IdIndex(self._user_ids), IdIndex(self._item_ids)

    @classmethod
    def from_arrays(cls, users: Any, items: Any, values: Any = None, times: Any = None) -> Self:
        """Make ratings from columns.

        Parameters
        ----------
        users, items : sequences of ids
            Integers or text, in lists, NumPy, pandas, Arrow, CuPy or PyTorch arrays. Columns that are pandas Series are
            matched by their index, and others by position.
        values : sequence of numbers, optional
            By default, 1 for each.
        times : sequence of numbers or dates, optional

        Examples
        --------
        >>> import coresift as cs
        >>> cs.Ratings.from_arrays([1, 1000, 1], ["tea", "tea", "jam"], [5, 3, 4])
        <Ratings: 3 ratings, 2 users, 2 items>
        """
        users, items, values, times = matched_columns(users=users, items=items, values=values, times=times)
        if isinstance(users, Sized) and isinstance(items, Sized) and getattr(users, "ndim", 1) == 1:
            each = _numbering_bytes(users) + _numbering_bytes(items) + 8 + 12 * (times is not None)
            current().require(each * len(users), f"numbering the ids of {len(users):,} ratings")
        (user_ids, users), (item_ids, items) = number_column(users, "users"), number_column(items, "items")
        return cls(user_ids, item_ids, users, items, values, times)

    @classmethod
    def from_sparse(cls, matrix: Any) -> Self:
        """Make ratings from the stored entries of a SciPy matrix. The ids are its row and column numbers.

        Examples
        --------
        >>> import coresift as cs, scipy.sparse
        >>> cs.Ratings.from_sparse(scipy.sparse.csr_array([[1, 1, 0], [0, 1, 1], [0, 0, 0]]))
        <Ratings: 4 ratings, 3 users, 3 items>
        """
        return cls._of_matrix(matrix, "matrix", own=True)

    @property
    def values(self) -> F32Array:
        return read_only(self._rows.values)

    @property
    def n_ratings(self) -> int:
        return len(self._rows.values)

    def __repr__(self) -> str:
        return f"<Ratings: {self._size}>"

    def to_arrays(self) -> tuple[NDArray[Any], NDArray[Any], F32Array, NDArray[Any] | None]:
        """Return what `from_arrays` takes, user by user. A user's ratings keep their order.

        Examples
        --------
        >>> import coresift as cs
        >>> cs.Ratings.from_arrays([2, 1], [7, 8], [5, 3]).to_arrays()
        (array([1, 2]), array([8, 7]), array([3., 5.], dtype=float32), None)
        """
        _require(self.n_users, 0, self.n_ratings, 20 + 8 * self.has_times)
        rows, times = self._rows, None if self._times is None else self._times.copy()
        return np.repeat(self._user_ids, rows.counts), self._item_ids[rows.columns], rows.values.copy(), times

    def to_sparse(self, *, repeats: str = "sum") -> "scipy.sparse.csr_matrix[Any]":
        """Return a matrix whose rows follow `user_ids` and whose columns follow `item_ids`.

        With `repeats` of ``"sum"`` it holds what `ImplicitALS` fits, and with ``"latest"`` what `ExplicitALS` fits.

        Examples
        --------
        >>> import coresift as cs
        >>> cs.Ratings.from_arrays(["ann", "ann"], ["tea", "tea"], [5, 3]).to_sparse().toarray()
        array([[8.]], dtype=float32)
        """
        rows = self._distinct(arrays.choice(repeats, "repeats", ("sum", "latest")) == "sum")
        _require(self.n_users, 0, self.n_ratings, 8)
        entries = rows.values, rows.columns.view(np.int32), rows.offsets
        matrix = scipy.sparse.csr_matrix(entries, (self.n_users, self.n_items), copy=rows is self._rows)
        if self._ids_lost or not are_numbers(self._user_ids, self._item_ids):
            setattr(matrix, IDS_LOST, True)
        return matrix

    def _runs(self) -> Iterator[tuple[slice, U32Array]]:
        """Yield the ratings of whole users, some at a time, with each one's user."""
        offsets, most = self._rows.offsets, min(RATINGS_AT_ONCE, (current().memory_limit or 2**62) // SORTED_BYTES + 1)
        cuts = np.searchsorted(offsets, np.arange(0, self.n_ratings, most)).tolist()
        for first, last in itertools.pairwise(sorted({*cuts, self.n_users})):
            users = np.repeat(np.arange(first, last, dtype=np.uint32), np.diff(offsets[first : last + 1]))
            yield slice(offsets[first], offsets[last]), users

    def _sides(self, adding: bool) -> tuple[CSR, CSR]:
        _require(self.n_users, self.n_items, self.n_ratings, 8)
        return (rows := self._distinct(adding)), sorts.transposed(rows, self.n_items)

    def _distinct(self, adding: bool) -> CSR:
        """Return one entry for each pair, in ascending order. It may share memory with these ratings."""
        rows = self._rows
        if sorts.ascends(rows.offsets, rows.columns) and (
            not adding or np.count_nonzero(rows.values) == self.n_ratings
        ):
            return rows
        _require(self.n_users, self.n_items, self.n_ratings, 16)
        distinct = sorts.transposed(sorts.merge_repeats(sorts.transposed(rows, self.n_items), adding), self.n_users)
        if adding or self._times is None or len(distinct.columns) == self.n_ratings:
            return distinct
        done = 0
        for some, users in self._runs():
            pairs = users.astype(np.int64) << 32 | rows.columns[some]
            order = np.lexsort((self._times[some], pairs))
            latest = order[np.diff(pairs[order], append=-1) != 0]
            distinct.values[done : (done := done + len(latest))] = rows.values[some][latest]
        return distinct


def _rows_of(matrix: Any, name: str, own: bool) -> CSR:
    if not arrays.is_sparse(matrix):
        raise TypeError(f"{name} must be a SciPy sparse matrix, not {type(matrix).__name__}")
    matrix = arrays.checked_sparse(matrix, name)
    copied = matrix.format == "csr" and 4 * (own or matrix.dtype != np.float32) + 4 * (
        own or matrix.indices.itemsize > 4
    )
    _require(matrix.shape[0], matrix.shape[1], matrix.nnz, copied if matrix.format == "csr" else 24)
    if matrix.format == "bsr":  # its blocks are filled up with zeros that nobody gave
        matrix = matrix.tocsr(copy=True)
        matrix.eliminate_zeros()
    elif matrix.format not in ("csr", "coo"):
        matrix = matrix.tocsr()
    if (place := _first_unfit(values := matrix.data[: matrix.nnz])) is not None:
        row, column = (places[place] for places in matrix.tocoo().coords)
        raise ValueError(f"{name} has {values[place]} in row {row}, column {column}; {_FIT}")
    values = np.require(values.astype(np.float32, copy=own), requirements=["C", "W"])
    if matrix.format == "coo":  # SciPy's conversion would add repeats
        users, items = (places.astype(np.uint32) for places in matrix.coords)
        offsets = sorts.offsets_of(users, matrix.shape[0])
        return CSR(offsets, sorts.group_by_key(users, offsets, items), sorts.group_by_key(users, offsets, values))
    columns = np.require(matrix.indices[: matrix.nnz].astype(np.int32, copy=own), requirements=["C", "W"])
    return CSR(matrix.indptr.astype(np.int64), columns.view(np.uint32), values)


def as_ratings(r: Any, name: str, own: bool = False) -> Ratings:
    """Let a SciPy matrix stand for Ratings, which may share its memory unless they must be their `own`. Load shards."""
    if isinstance(r, Ratings):
        return r
    if isinstance(r, Shards) and r.kind == "ratings":
        return cast(Ratings, r.load())
    if arrays.is_sparse(r):
        return Ratings._of_matrix(r, name, own)
    raise TypeError(
        f"{name} must be coresift.Ratings, their shards or a SciPy sparse matrix, not {type(r).__name__}; "
        "Ratings.from_arrays and read_ratings make one"
    )
