"""The `History` of a model that was fitted on ratings on the workers. It keeps their recipe, and reads them again."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from coresift.data.rating_parts import cut_for_workers
from coresift.data.worker_parts import reading_executor
from coresift.data.worker_records import changed_error
from coresift.dispatch.parts import Partition, Recipe, listed
from coresift.dispatch.settings import Settings, current
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import I64Array
from coresift.recommend.history import History, Reader
from coresift.recommend.rating_rows import NO_VALUES, empty_rows, stack_rows
from coresift.recommend.sides import ITEMS, USERS
from coresift.recommend.worker_matrix import WorkerMatrix, distinct_rows, matrix_of

FETCHED_BYTES = 24  # for a rating that comes to the client, with its copies


def _run_of(part: list[Any], _: SerialExecutor) -> CSR:
    rows, first, last = part
    return CSR.run(rows, first, last)


def _size(rows: CSR, _: SerialExecutor) -> int:
    return rows.n


class WorkerHistory(History):
    """Only the number of each user's ratings is on the client, and the rows of users who have changed since the fit."""

    is_on_workers = True

    def __init__(self, matrix: WorkerMatrix) -> None:
        super().__init__(matrix.rows(USERS))
        self._ratings, self._adding = matrix.ratings, matrix.adding
        self._item_counts = matrix.counts[ITEMS].entries

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the ratings themselves, and does not depend on the workers."""
        return History, (self._read(np.arange(self._rows.n), values=True), self._changed)

    def placed(self, settings: Settings) -> Settings:
        return self._ratings._placed(settings)

    def _fitted_counts(self, users: I64Array) -> I64Array:
        offsets = self._rows.offsets
        return np.where(users < 0, 0, offsets[users + 1] - offsets[users])

    def _checked(self, rows: CSR, users: I64Array, values: bool) -> CSR:
        if not np.array_equal(rows.counts, self._fitted_counts(users)):
            raise changed_error()
        return rows if values else rows._replace(values=NO_VALUES)

    def _read(self, users: I64Array, values: bool) -> CSR:
        counts = self._fitted_counts(users)
        if not (size := int(counts.sum())):
            return empty_rows(len(users))
        current().require(
            FETCHED_BYTES * size, f"fetching the {size:,} ratings of {len(users):,} users from the workers"
        )
        with reading_executor(self.placed(current())) as executor:
            parts = distinct_rows(executor, self._ratings, self._adding, users, cut_for_workers(executor, counts + 1))
            return self._checked(stack_rows(parts.collect()), users, values)

    @contextlib.contextmanager
    def _reader(self) -> Iterator[Reader]:
        """All ratings are read once, and wait on the workers until their batch is fetched."""
        with reading_executor(self.placed(current())) as executor:
            bounds = cut_for_workers(executor, self._ratings._work)
            parts = distinct_rows(executor, self._ratings, self._adding, np.arange(self._rows.n), bounds)
            executor.map(_size, parts).collect()  # one shuffle makes all parts, and the workers keep those in use

            def read(users: I64Array, values: bool) -> CSR:
                known = users[users >= 0]
                if not len(known):
                    return empty_rows(len(users))
                first, last = known.min(), known.max() + 1
                runs = [
                    Recipe(listed, part, max(first, begin) - begin, min(last, end) - begin)
                    for part, (begin, end) in zip(parts, itertools.pairwise(bounds), strict=True)
                    if begin < last and first < end
                ]
                rows = stack_rows(executor.map(_run_of, runs).collect())
                return self._checked(sorts.take_rows(rows, np.where(users < 0, -1, users - first)), users, values)

            yield read

    def item_counts(self, items: I64Array, n_users: int, n_items: int) -> I64Array:
        return super().item_counts(items, n_users, n_items) if self._changed else self._item_counts[items]

    def excerpts(self, executor: Executor, users: I64Array, bounds: I64Array, values: bool) -> Sequence[Partition]:
        parts = distinct_rows(executor, self._ratings, self._adding, self._unchanged_rows(users), bounds)
        changes = [
            {position: self._changed[some[position]] for position in self._changed_positions(some)}
            for some in np.split(users, bounds[1:-1])
        ]
        return [Recipe(History, *pair) for pair in zip(parts, changes, strict=True)]


def history_of(by_user: CSR) -> History:
    """Return the history of a fit on these rows, wherever their entries are."""
    return WorkerHistory(matrix) if (matrix := matrix_of(by_user)) else History(by_user)
