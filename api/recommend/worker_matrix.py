"""The matrix that ALS fits, for ratings that stay on the workers.

As for shards, the client has each side as a `CSR` of which only the offsets are in memory. What a fit needs to know of
the entries, the workers find out, with the bits that one process would get.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.streaming import VALUES_AT_ONCE, pieces, value_range
from coresift.data.rating_parts import cut_for_workers, row_of_each_entry, task_settings
from coresift.data.ratings import Ratings, WorkerRatings
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.parts import Partitions, Recipe, listed
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import I64Array
from coresift.recommend.rating_rows import liked_counts, stack_rows
from coresift.recommend.sides import ITEMS, USERS
from coresift.recommend.transposed import UnsortedEntries

Result = TypeVar("Result")
Scanner = Callable[[Iterator[NDArray[Any]]], Result]
"""Takes all the pieces of some arrays, in order."""


def _distinct(ratings: Ratings, executor: SerialExecutor, adding: bool) -> CSR:
    with task_settings(executor):
        return ratings._distinct(adding)


def distinct_rows(
    executor: Executor, ratings: WorkerRatings, adding: bool, users: I64Array, bounds: I64Array
) -> Partitions:
    """Return `Ratings._distinct` of each interval of `users`, on the workers."""
    return executor.map(_distinct, ratings._intervals(executor, users, bounds), all_threads=True, adding=adding)


class _Counts(NamedTuple):
    """Of some rows of one side."""

    entries: I64Array
    liked: I64Array


def _survey(rows: CSR, executor: SerialExecutor, comm: Communicator, n_items: int) -> Any:
    """Return the `_Counts` of a rank's users and of a share of the items, and the range of its values."""
    items = _Counts(np.zeros(n_items, np.int64), np.zeros(n_items, np.int64))
    sorts.count(rows.columns, items.entries)
    sorts.count(rows.columns[rows.values >= 0], items.liked)
    share = _Counts(*(np.array_split(total, comm.size)[comm.rank] for total in comm.all_reduce(tuple(items))))
    with task_settings(executor):
        return _Counts(rows.counts, liked_counts(rows)), share, value_range(rows.values)


def _scan(rows: CSR, _: SerialExecutor, comm: Communicator, scanner: Scanner[Any], fields: Sequence[str]) -> Any:
    """Hand the first rank the very pieces that one process would see, one at a time."""
    sizes = comm.all_gather(len(rows.columns))
    start = sum(sizes[: comm.rank])

    def all_pieces() -> Iterator[NDArray[Any]]:
        for field, first in itertools.product(fields, range(0, sum(sizes), VALUES_AT_ONCE)):
            own = getattr(rows, field)[max(first - start, 0) : max(first + VALUES_AT_ONCE - start, 0)]
            arrived = comm.all_to_all([own] + [own[:0]] * (comm.size - 1))
            if comm.rank == 0:
                yield np.concatenate(arrived)

    return scanner(all_pieces()) if comm.rank == 0 else list(all_pieces())


def _cut_both_ways(part: list[Any], _: SerialExecutor, bounds: Sequence[I64Array]) -> list[tuple[CSR, CSR]]:
    """Return what each interval of the users, and each of the items, gets of some rows and their first user."""
    rows, first_user = part
    by_item = sorts.transposed(rows, int(bounds[ITEMS][-1]))
    np.add(by_item.columns, np.uint32(first_user), out=by_item.columns)
    user_runs = itertools.pairwise(np.clip(bounds[USERS] - first_user, 0, rows.n))
    item_runs = itertools.pairwise(bounds[ITEMS])
    return [(rows.run(*users), by_item.run(*items)) for users, items in zip(user_runs, item_runs, strict=True)]


def _join_both_ways(arrived: list[tuple[CSR, CSR]], _: SerialExecutor) -> tuple[CSR, CSR]:
    """The pieces come in the order of their users, so each item's users ascend."""
    by_user, by_item = zip(*arrived, strict=True)
    items = np.concatenate([row_of_each_entry(rows.offsets) for rows in by_item])
    offsets = sorts.offsets_of(items, by_item[0].n)
    users = sorts.group_by_key(items, offsets, np.concatenate([rows.columns for rows in by_item]))
    values = sorts.group_by_key(items, offsets, np.concatenate([rows.values for rows in by_item]))
    return stack_rows(list(by_user)), CSR(offsets, users, values)


class WorkerMatrix:
    """One entry for each pair of `ratings`, by user, on the workers of `executor` for as long as that is open."""

    def __init__(self, executor: Executor, ratings: WorkerRatings, adding: bool) -> None:
        self.executor, self.ratings, self.adding = executor, ratings, adding
        self.bounds = cut_for_workers(executor, ratings._work)
        self.parts = distinct_rows(executor, ratings, adding, np.arange(ratings.n_users), self.bounds)
        *sides, ranges = zip(*executor.group(_survey, self.parts, n_items=ratings.n_items).collect(), strict=True)
        self.counts = [_Counts(*map(np.concatenate, zip(*side, strict=True))) for side in sides]
        self.value_range = min(low for low, _ in ranges), max(high for _, high in ranges)

    def rows(self, axis: int) -> CSR:
        entries = cast(NDArray[Any], WorkerEntries(self, axis))
        return CSR(np.append(0, np.cumsum(self.counts[axis].entries)), entries, entries)

    def cut(self, bounds: Sequence[I64Array]) -> Partitions:
        """Return the rows of each interval of the users, with those of the same interval of the items."""
        executor = self.executor
        parts = [Recipe(listed, *pair) for pair in zip(self.parts, self.bounds[:-1].tolist(), strict=True)]
        cut = executor.map(_cut_both_ways, parts, all_threads=True, bounds=tuple(bounds))
        return executor.map(_join_both_ways, executor.shuffle(cut, len(bounds[USERS]) - 1), all_threads=True)


class WorkerEntries:
    """Stands for the columns, and for the values, of one side of a `WorkerMatrix`."""

    def __init__(self, matrix: WorkerMatrix, axis: int) -> None:
        self.matrix, self.axis = matrix, axis
        self._size = int(matrix.counts[axis].entries.sum())

    def __len__(self) -> int:
        return self._size


def matrix_of(rows: CSR) -> WorkerMatrix | None:
    """Return the matrix on the workers that has these rows' entries, if there is one."""
    return rows.values.matrix if isinstance(rows.values, WorkerEntries) else None


def range_of(rows: CSR) -> tuple[float, float]:
    """Return the least and the greatest value, wherever the entries are."""
    return matrix.value_range if (matrix := matrix_of(rows)) else value_range(rows.values)


def likes_of(rows: CSR) -> I64Array:
    """Return `liked_counts`, wherever the entries are."""
    entries: Any = rows.values
    if isinstance(entries, UnsortedEntries):
        return entries.liked.copy()
    return matrix.counts[entries.axis].liked.copy() if (matrix := matrix_of(rows)) else liked_counts(rows)


def scan(by_user: CSR, scanner: Scanner[Result], fields: Sequence[str] = ("values",)) -> Result:
    """Apply `scanner` to the `pieces` of some `fields` of the rows, wherever the entries are.

    It is for sums and hashes whose order is fixed. On workers, all entries then pass through one of them.
    """
    if (matrix := matrix_of(by_user)) is None:
        return scanner(piece for field in fields for piece in pieces(getattr(by_user, field)))
    executor = matrix.executor
    results = executor.group(_scan, matrix.parts, scanner=executor.broadcast(scanner), fields=fields).collect()
    return cast(Result, results[0])
