"""What each user has rated. Recommendations leave those items out, and partial fits add to them."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from coresift.data.partitions.streaming import is_on_disk, load_rows
from coresift.data.rating_parts import sent
from coresift.dispatch.parts import Partition, Recipe
from coresift.dispatch.settings import Settings, current
from coresift.dispatch.verbs import Executor
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.types import F32Array, I64Array, U32Array
from coresift.recommend.rating_rows import NO_VALUES, empty_rows, entries_at_once, keep_entries, overlay, stack_rows
from coresift.recommend.shard_rows import hold_open, read_rows

UNKNOWN_VALUE = np.float32(np.inf)
"""Stands for the value of a rating that was loaded from an older file, which has none. It is negated for a dislike."""

ENTRY_BYTES = 64  # for a rating that is merged with others, with the temporary copies
CHANGED_USER_BYTES = 400  # for the Python objects that hold a changed user's row

Reader = Callable[[I64Array, bool], CSR]
"""``read(rows, values)`` returns rows of the fit, with their values if asked for. The row −1 is empty."""


class History:
    """A row for each user, of the items that they rated (ascending) and the values. It is in memory or in shards.

    Users and items are indices. The rows of the fit never change. A user who has changed since has a row of their own
    in a dict, so that one change does not move all rows.
    """

    is_on_workers = False

    def __init__(self, rows: CSR | None = None, changed: dict[int, tuple[U32Array, F32Array]] | None = None) -> None:
        self._rows = empty_rows(0) if rows is None else hold_open(rows)
        self._changed = dict(changed or {})

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the ratings themselves, and does not depend on the shard files."""
        return vars(self) | {"_rows": load_rows(self._rows)}

    def __bool__(self) -> bool:
        return bool(len(self._rows.columns) or self._changed)

    def detach(self) -> None:
        """Copy the rows, so that they no longer share memory with a matrix that the caller may change."""
        self._rows = self._rows.mapped(np.copy)

    def placed(self, settings: Settings) -> Settings:
        """Return the settings for a call that reads this history."""
        return settings

    def _changed_positions(self, users: I64Array) -> list[int]:
        """Return the positions in `users` of those who have changed since the fit."""
        if not self._changed:
            return []
        return [position for position, user in enumerate(users.tolist()) if user in self._changed]

    def _fitted_rows(self, users: I64Array) -> I64Array:
        """Return each user's row among those of the fit, or −1 for one who came later."""
        return np.where(users < self._rows.n, users, -1)

    def counts(self, users: I64Array) -> I64Array:
        """Return how many items each user has rated."""
        rows = self._fitted_rows(users)
        offsets = self._rows.offsets
        counts = np.where(rows < 0, 0, offsets[rows + 1] - offsets[rows])
        for position in self._changed_positions(users):
            counts[position] = len(self._changed[users[position]][0])
        return counts

    def columns_in_memory(self, user: int) -> U32Array | None:
        """Return one user's items without a copy, or None if they would have to be read."""
        if user in self._changed:
            return self._changed[user][0]
        offsets, columns, _ = self._rows
        if type(columns) is not np.ndarray or user + 1 >= len(offsets):
            return None
        return columns[offsets[user] : offsets[user + 1]]

    def _unchanged_rows(self, users: I64Array) -> I64Array:
        """Like `_fitted_rows`, with −1 for those who have changed, too."""
        rows = self._fitted_rows(users)
        rows[self._changed_positions(users)] = -1
        return rows

    def _read(self, users: I64Array, values: bool) -> CSR:
        source = self._rows if values else self._rows._replace(values=NO_VALUES)
        return read_rows(source, users) if is_on_disk(source) else sorts.take_rows(source, users)

    def _reader(self) -> contextlib.AbstractContextManager[Reader]:
        """Open a `Reader` for a pass over all users, a few consecutive ones at a time."""
        return contextlib.nullcontext(self._read)

    def of_users(self, users: I64Array, *, values: bool = False) -> CSR:
        """Return a row of items for each user, with their values if asked for. The user −1 has an empty row."""
        return self._of_users(users, values, self._read)

    def _of_users(self, users: I64Array, values: bool, read: Reader) -> CSR:
        rows = read(self._unchanged_rows(users), values)
        changed = self._changed_positions(users)
        if not changed:
            return rows
        new_columns, new_values = zip(*(self._changed[user] for user in users[changed].tolist()), strict=True)
        counts = rows.counts
        counts[changed] = list(map(len, new_columns))
        insert_at = np.repeat(rows.offsets[changed], counts[changed])
        return CSR(
            np.append(0, np.cumsum(counts)),
            np.insert(rows.columns, insert_at, np.concatenate(new_columns)),
            np.insert(rows.values, insert_at, np.concatenate(new_values)) if values else NO_VALUES,
        )

    def as_one_matrix(self, n_users: int) -> CSR | None:
        """Return the rows of all users if they are in memory as one matrix already, and otherwise None."""
        return None if self._changed or n_users != self._rows.n or is_on_disk(self._rows) else self._rows

    def batches(self, n_users: int) -> Iterator[CSR]:
        """Yield the rows of all users with their values, in order, as many at a time as fit in memory."""
        size = entries_at_once()
        with self._reader() as read:
            for top in range(0, n_users, size):
                users = np.arange(top, min(top + size, n_users))
                for first, last in cut_blocks(self.counts(users), size):
                    yield self._of_users(users[first:last], True, read)

    def excerpts(self, executor: Executor, users: I64Array, bounds: I64Array, values: bool) -> Sequence[Partition]:
        """Return the history of each interval of `users` on a worker, with their positions in it as its users."""
        intervals = np.split(users, bounds[1:-1])
        return sent(
            executor, (Recipe(lambda some: History(self.of_users(some, values=values)), some) for some in intervals)
        )

    def item_counts(self, items: I64Array, n_users: int, n_items: int) -> I64Array:
        """Return how many users have rated each item."""
        return self.of_items(items, n_users, n_items).counts

    def of_items(self, items: I64Array, n_users: int, n_items: int) -> CSR:
        """Return a row of users and values for each item. Unless all `items` are −1, this reads the whole history."""
        if not (items >= 0).any():
            return empty_rows(len(items))
        wanted = np.zeros(n_items, np.bool_)
        wanted[items[items >= 0]] = True
        found = []
        entries = 0
        for batch in self.batches(n_users):
            found.append(keep_entries(batch, wanted[batch.columns]))
            entries += len(found[-1].columns)
            current().require(32 * (entries + n_users + n_items), f"finding the users of {len(items):,} items")
        return sorts.take_rows(sorts.transposed(stack_rows(found), n_items), items)

    def require_memory_to_change(self, users: I64Array) -> None:
        """Raise `MemoryLimitError` if a change to these users' rows would not fit."""
        needed = ENTRY_BYTES * int(self.counts(users).sum()) + CHANGED_USER_BYTES * len(users)
        current().require(needed, f"changing the ratings of {len(users):,} users")

    def set_users(self, users: I64Array, rows: CSR) -> None:
        """Replace all ratings of `users` with one of `rows` each."""
        columns = np.split(rows.columns.copy(), rows.offsets[1:-1])
        values = np.split(rows.values.copy(), rows.offsets[1:-1])
        # Not strict: for no users, np.split still gives one empty piece.
        self._changed.update(zip(users.tolist(), zip(columns, values, strict=True), strict=False))

    def set_items(self, items: I64Array, rows: CSR, users: I64Array) -> None:
        """Replace all ratings of `items` with one of `rows` each, whose columns are users.

        `users` lists, in ascending order, everyone who rates one of the items now or did before.
        """
        order = np.argsort(items)
        by_item = sorts.take_rows(rows, order)
        by_item = by_item._replace(columns=np.searchsorted(users, by_item.columns).astype(np.uint32))
        by_user = sorts.transposed(by_item, len(users))
        new = by_user._replace(columns=items[order][by_user.columns].astype(np.uint32))
        old = self.of_users(users, values=True)
        self.set_users(users, overlay(keep_entries(old, ~np.isin(old.columns, items)), new))
