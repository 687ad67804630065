"""Ratings: who rated or used what, as given."""

import abc
import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sized
from typing import Any, Literal, Self, cast

import numpy as np
import scipy
from numpy.typing import NDArray

from coresift.data import arrays, frames, pairs, rating_parts
from coresift.data.ids import IdIndex, number_column, read_only
from coresift.data.labels import matched_by_index
from coresift.data.rating_columns import VALUE_RULE, are_numbers, as_times, as_values, first_unfit, numbering_bytes
from coresift.data.records import IdOptions, Plan, read_records
from coresift.data.roles import Column
from coresift.data.shards.folder import Shards
from coresift.data.stores import MemoryStore
from coresift.data.vertices import GraphBase
from coresift.data.worker_parts import reading_executor
from coresift.data.worker_records import WorkerRecords, changed_error, rating_records
from coresift.dispatch.parts import Partitions, Recipe, listed
from coresift.dispatch.settings import Settings, current, flag
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.memory import require
from coresift.kernels.sparse import CSR, CSRBlock, sorts
from coresift.kernels.sparse.rows import stack_blocks
from coresift.kernels.types import F32Array, I64Array, U32Array

BYTES_PER_ID = 40  # its label, its offset and its count, with the copies that a call makes
RATING_BYTES = 36  # while ratings are read: their numbered columns, and the same grouped by user
SHUFFLED_COPIES = 5  # of a rating on a worker: as it is read, sent, received, joined and grouped
RATINGS_AT_ONCE = 2**22  # that are sorted together, at most
SORTED_BYTES = 256  # of the memory limit for each of those: their copies take a quarter of it
IDS_LOST = "_coresift_ids_lost"
"""Marks a matrix whose row and column numbers stand for other ids."""


def _require(n_users: int, n_items: int, size: int, bytes_each: int) -> None:
    """Refuse `size` ratings that take `bytes_each`, if they or their ids do not fit."""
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
    _value_name = ""
    """The name of the column that the values were read from, which tells counts from stars."""
    _ids_lost = False
    """Whether a matrix came from `Ratings.to_sparse`, and its numbers stand for other ids."""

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

    Make one with `from_arrays`, `from_frame`, `from_sparse` or `coresift.read_ratings`. It never changes, and shares no
    memory with its input. For `ImplicitALS` repeats add, and 0 is no signal. For `ExplicitALS` 0 is a rating, and the
    latest of repeats holds: by time if there are times, else by position.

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
        """`users` and `items` are indices into the ids."""
        for indices, ids in [(users, user_ids), (items, item_ids)]:
            if getattr(indices, "dtype", None) != np.uint32 or (len(indices) and indices.max() >= len(ids)):
                raise TypeError("make Ratings with Ratings.from_arrays, Ratings.from_sparse or read_ratings")
        if len(users) != len(items):
            raise ValueError(f"users has {len(users):,} ids, but items has {len(items):,}")
        _require(len(user_ids), len(item_ids), len(users), 12 if times is None else 20)
        offsets = sorts.offsets_of(users, len(user_ids))
        values = as_values(values, "values", len(users))
        self._user_ids, self._item_ids = user_ids, item_ids
        self._rows = CSR(offsets, sorts.group_by_key(users, offsets, items), sorts.group_by_key(users, offsets, values))
        self._times = None if times is None else sorts.group_by_key(users, offsets, as_times(times, len(users)))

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
        entries = np.flatnonzero(chosen)
        some._rows = CSR(np.searchsorted(entries, rows.offsets), rows.columns[entries], rows.values[entries])
        some._times = None if self._times is None else self._times[entries]
        return some

    def _of_users(self, indices: I64Array) -> Self:
        """Return the ratings of some users, where −1 has none. Only the rows are renumbered."""
        offsets, entries = sorts.entries_of(self._rows, indices)
        some = copy.copy(self)
        some._user_ids = indices
        some._rows = CSR(offsets, self._rows.columns[entries], self._rows.values[entries])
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
        users, items, values, times = matched_by_index("rating", users=users, items=items, values=values, times=times)
        if isinstance(users, Sized) and isinstance(items, Sized) and getattr(users, "ndim", 1) == 1:
            each = numbering_bytes(users) + numbering_bytes(items) + 8 + 12 * (times is not None)
            current().require(each * len(users), f"numbering the ids of {len(users):,} ratings")
        (user_ids, users), (item_ids, items) = number_column(users, "users"), number_column(items, "items")
        return cls(user_ids, item_ids, users, items, values, times)

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        user: Column | None = None,
        item: Column | None = None,
        value: Column | Literal[False] | None = None,
        time: Column | Literal[False] | None = None,
        *,
        text_ids: bool = False,
        skip_missing: bool = False,
        time_format: str | None = None,
    ) -> Self:
        """Make ratings from a pandas, polars or Arrow table, or from a Dask DataFrame.

        The arguments are those of `coresift.read_ratings`. With a client, the ratings of a Dask frame stay on the
        workers, which read the frame again for each call. Without one, they are loaded if they fit the memory limit.

        Examples
        --------
        >>> import coresift as cs, pandas
        >>> cs.Ratings.from_frame(pandas.DataFrame({"movieId": [7, 8], "userId": [1, 1], "rating": [4.5, 3]}))
        <Ratings: 2 ratings, 1 users, 2 items>
        """
        wanted = pairs.rating_roles(user, item, value, time)
        options = IdOptions(flag(text_ids, "text_ids"), flag(skip_missing, "skip_missing"), time_format)
        if frames.is_dask_frame(frame):
            return cast(Self, ratings_on_workers(*rating_records(frame, wanted, options, current())))
        return cls._from_plans([pairs.rating_plan(frames.source_of(frame), wanted)], options)[0]

    @classmethod
    def _from_plans(cls, plans: list[Plan], options: IdOptions) -> tuple[Self, list[str]]:
        """Read files or a frame. Return the ratings, and the notes on how they were read."""
        store = MemoryStore(pairs.RATING_IDS, RATING_BYTES)
        records = read_records(plans, options, store)
        user_ids, item_ids = records.labels
        users, items = store.columns["user"], store.columns["item"]
        ratings = cls(user_ids, item_ids, users, items, store.figures("value"), store.figures("time"))
        ratings._value_name = pairs.value_name(plans)
        return ratings, records.notes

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
        offsets = self._rows.offsets
        most = min(RATINGS_AT_ONCE, (current().memory_limit or 2**62) // SORTED_BYTES + 1)
        cuts = np.searchsorted(offsets, np.arange(0, self.n_ratings, most)).tolist()
        for first, last in itertools.pairwise(sorted({*cuts, self.n_users})):
            users = np.repeat(np.arange(first, last, dtype=np.uint32), np.diff(offsets[first : last + 1]))
            yield slice(offsets[first], offsets[last]), users

    def _sides(self, adding: bool) -> tuple[CSR, CSR]:
        _require(self.n_users, self.n_items, self.n_ratings, 8)
        rows = self._distinct(adding)
        return rows, sorts.transposed(rows, self.n_items)

    def _distinct(self, adding: bool, sort: Callable[[CSR, int, bool], CSR] = sorts.distinct) -> CSR:
        """Return one entry for each pair, in ascending order. It may share memory with these ratings.

        `sort` is called only if they are not so already.
        """
        rows = self._rows
        if sorts.ascends(rows.offsets, rows.columns) and (
            not adding or np.count_nonzero(rows.values) == self.n_ratings
        ):
            return rows
        _require(self.n_users, self.n_items, self.n_ratings, 16)
        distinct = sort(rows, self.n_items, adding)
        if adding or self._times is None or len(distinct.columns) == self.n_ratings:
            return distinct
        done = 0
        for some, users in self._runs():
            keys = users.astype(np.int64) << 32 | rows.columns[some]
            order = np.lexsort((self._times[some], keys))
            latest = order[np.diff(keys[order], append=-1) != 0]
            end = done + len(latest)
            distinct.values[done:end] = rows.values[some][latest]
            done = end
        return distinct


Mask = Callable[[Ratings], NDArray[np.bool_]]
"""Chooses among the ratings of any whole users, whose ids are their indices among all users."""

Step = Callable[[Ratings], Ratings]
"""Changes such ratings."""


def _shuffled_bytes(records: WorkerRecords) -> int:
    """Return the memory that bringing users' ratings together takes for each."""
    return SHUFFLED_COPIES * (20 if "time" in records.roles else 12)


def _join_pieces(part: list[Any], executor: SerialExecutor, of_all: tuple[Any, ...], n_items: int) -> Ratings:
    """Make the ratings of one interval of users from the pieces that a shuffle brought."""
    pieces, run = part
    users, counts, steps = of_all
    with rating_parts.task_settings(executor):
        _require(0, 0, int(counts[run].sum()), RATING_BYTES)
        columns = {role: np.concatenate([piece[role] for piece in pieces]) for role in pieces[0]}
        ids = users[run], np.arange(n_items)
        ratings = Ratings(*ids, columns["user"], columns["item"], columns.get("value"), columns.get("time"))
        if not np.array_equal(ratings._rows.counts, counts[run]):
            raise changed_error()
        for step in steps:
            ratings = step(ratings)
    return ratings


def _chosen(mask: Mask, ratings: Ratings) -> Ratings:
    return ratings._where(mask(ratings))


class WorkerRatings(Ratings):
    """`Ratings` that stay on the workers, as the recipe that reads them. The client has the ids, and each user's count.

    They have no `_rows`. A call either takes them as `_intervals` on the workers, or loads them.
    """

    def __init__(
        self,
        records: WorkerRecords,
        value_name: str,
        client: Any,
        counts: tuple[I64Array, I64Array],
        steps: tuple[Step, ...] = (),
    ) -> None:
        """`counts` has each user's number of records, and how many of those the `steps` leave."""
        self._user_ids, self._item_ids = records.labels
        self._records, self._value_name, self._client = records, value_name, client
        self._record_counts, self._counts = counts
        self._steps = steps

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the ratings themselves."""
        return copy.copy, (self._load(),)

    def __copy__(self) -> "WorkerRatings":
        """A copy does not."""
        other = object.__new__(WorkerRatings)
        vars(other).update(vars(self))
        return other

    def __repr__(self) -> str:
        return f"<Ratings: {self._size}, on the workers>"

    @property
    def n_ratings(self) -> int:
        return int(self._counts.sum())

    @property
    def has_times(self) -> bool:
        return "time" in self._records.roles

    @property
    def values(self) -> F32Array:
        return self._load().values

    def to_arrays(self) -> tuple[NDArray[Any], NDArray[Any], F32Array, NDArray[Any] | None]:
        return self._load().to_arrays()

    def to_sparse(self, *, repeats: str = "sum") -> "scipy.sparse.csr_matrix[Any]":
        return self._load().to_sparse(repeats=repeats)

    @property
    def _work(self) -> I64Array:
        """What it takes to bring each user's ratings together."""
        return self._record_counts + 1

    def _placed(self, settings: Settings) -> Settings:
        """Give a call that has no client the one that read these ratings, while that is open."""
        is_open = getattr(self._client, "status", None) == "running"
        return dataclasses.replace(settings, client=self._client) if settings.client is None and is_open else settings

    @property
    def _has_workers(self) -> bool:
        return self._placed(current()).client is not None

    def _masked(self, mask: Mask, counts: I64Array) -> "WorkerRatings":
        """Return the ratings that `mask` chooses, of which each user has `counts`."""
        return self._changed(functools.partial(_chosen, mask), counts)

    def _changed(self, step: Step, counts: I64Array) -> "WorkerRatings":
        """Return the ratings that `step` makes of these, of which each user has `counts`."""
        return WorkerRatings(
            self._records, self._value_name, self._client, (self._record_counts, counts), (*self._steps, step)
        )

    def _intervals(self, executor: Executor, users: I64Array, bounds: I64Array) -> Partitions:
        """Return the `Ratings` of each interval of `users`, on the workers. Their ids are indices."""
        counts = np.where(users < 0, 0, self._record_counts[users])
        if limit := executor.device.memory_limit:
            most = int(np.diff(np.append(0, np.cumsum(counts))[bounds]).max())
            require(_shuffled_bytes(self._records) * most, limit, f"bringing {most:,} ratings together on one worker")
        pieces = rating_parts.shuffle_by_user(executor, self._records, users, bounds)
        runs = itertools.starmap(slice, itertools.pairwise(bounds.tolist()))
        parts = [Recipe(listed, *pair) for pair in zip(pieces, runs, strict=True)]
        of_all = executor.broadcast((users, counts, self._steps))
        return executor.map(_join_pieces, parts, all_threads=True, of_all=of_all, n_items=self.n_items)

    def _all_intervals(self, executor: Executor) -> Partitions:
        return self._intervals(executor, np.arange(self.n_users), rating_parts.cut_for_workers(executor, self._work))

    def _load(self) -> Ratings:
        """Bring all the ratings here, if they fit."""
        needed = RATING_BYTES * self.n_ratings + BYTES_PER_ID * (self.n_users + self.n_items)
        current().require(needed, f"this call takes all the ratings into one process: loading {self.n_ratings:,}")
        with reading_executor(self._placed(current())) as executor:
            parts = self._all_intervals(executor).collect()
        rows = stack_blocks([CSRBlock(0, part._rows) for part in parts]).rows
        times = np.concatenate([part._times for part in parts]) if self.has_times else None
        ratings = Ratings._of_rows(self._user_ids, self._item_ids, rows, times)
        ratings._value_name = self._value_name
        return ratings


def ratings_on_workers(records: WorkerRecords, value_name: str) -> Ratings:
    """Return ratings that stay on the workers of the client in force. Without one, they are loaded if they fit."""
    settings = current()
    n_users, n_items = map(len, records.labels)
    _require(n_users, n_items, records.n_rows, 0 if settings.client else _shuffled_bytes(records))
    with reading_executor(settings) as executor:
        counts = rating_parts.count_by_user(executor, records)
    ratings = WorkerRatings(records, value_name, settings.client, (counts, counts))
    return ratings if settings.client else ratings._load()


def _rows_of(matrix: Any, name: str, own: bool) -> CSR:
    """Return a SciPy matrix as rows, repeats included. They may share its memory, unless they must be their `own`."""
    if not arrays.is_sparse(matrix):
        raise TypeError(f"{name} must be a SciPy sparse matrix, not {type(matrix).__name__}")
    matrix = arrays.checked_sparse(matrix, name)
    copied_bytes = 24
    if matrix.format == "csr":
        copied_bytes = 4 * (own or matrix.dtype != np.float32) + 4 * (own or matrix.indices.itemsize > 4)
    _require(matrix.shape[0], matrix.shape[1], matrix.nnz, copied_bytes)
    if matrix.format == "bsr":  # its blocks are filled up with zeros that nobody gave
        matrix = matrix.tocsr(copy=True)
        matrix.eliminate_zeros()
    elif matrix.format not in ("csr", "coo"):
        matrix = matrix.tocsr()
    values = matrix.data[: matrix.nnz]
    if (position := first_unfit(values)) is not None:
        row, column = (indices[position] for indices in matrix.tocoo().coords)
        raise ValueError(f"{name} has {values[position]} in row {row}, column {column}; {VALUE_RULE}")
    values = np.require(values.astype(np.float32, copy=own), requirements=["C", "W"])
    if matrix.format == "coo":  # SciPy's conversion would add repeats
        users, items = (indices.astype(np.uint32) for indices in matrix.coords)
        offsets = sorts.offsets_of(users, matrix.shape[0])
        if (users[:-1] <= users[1:]).all():  # as `tocoo` leaves them
            return CSR(offsets, items, values)
        return CSR(offsets, sorts.group_by_key(users, offsets, items), sorts.group_by_key(users, offsets, values))
    columns = np.require(matrix.indices[: matrix.nnz].astype(np.int32, copy=own), requirements=["C", "W"])
    return CSR(matrix.indptr.astype(np.int64), columns.view(np.uint32), values)


def is_snapshot(r: Any) -> bool:
    """Say whether this is a snapshot of a store, whose edges can stand for ratings."""
    return isinstance(r, GraphBase) and hasattr(r, "to_ratings")


def as_ratings(r: Any, name: str, own: bool = False) -> Ratings:
    """Return a call's argument as Ratings in memory.

    Those of a SciPy matrix may share its memory, unless they must be their `own`.
    """
    ratings = as_ratings_in_place(r, name, own)
    return ratings._load() if isinstance(ratings, WorkerRatings) else ratings


def as_ratings_in_place(r: Any, name: str, own: bool = False) -> Ratings:
    """Like `as_ratings`, for a call that can leave them on the workers, if there still are any."""
    if isinstance(r, WorkerRatings) and not r._has_workers:
        return r._load()
    if isinstance(r, Ratings):
        return r
    if isinstance(r, Shards) and r.kind == "ratings":
        return cast(Ratings, r.load())
    if is_snapshot(r):
        return cast(Ratings, r.to_ratings())
    if arrays.is_sparse(r):
        return Ratings._of_matrix(r, name, own)
    if frames.is_frame(r) or frames.is_dask_frame(r):
        return Ratings.from_frame(r)
    if hasattr(r, "snapshot"):
        raise TypeError(f"{name} is a store, which can change during the call; pass its snapshot()")
    raise TypeError(
        f"{name} must be coresift.Ratings, their shards, a frame or a SciPy sparse matrix, not {type(r).__name__}; "
        "Ratings.from_arrays and read_ratings make one"
    )
