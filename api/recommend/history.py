"""What each user has rated: recommendations leave it out, and partial fits add to it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.streaming import VALUES_AT_ONCE, blocks, is_stored, loaded, run_length, value_range
from coresift.dispatch.settings import current
from coresift.kernels.edges.host.lists import joined
from coresift.kernels.sparse import CSR, CSRBlock, sorts
from coresift.kernels.types import F32Array, I64Array, U32Array
from coresift.recommend.stored import held_open, read_rows

NO_VALUES = np.empty(0, np.float32)
UNKNOWN = np.float32(np.inf)
"""With its sign, this stands for a value that an older file of a model does not hold."""

ENTRY_BYTES = 64  # for a rating that is merged with others, with the copies on its way
CHANGED_USER_BYTES = 400  # for the Python objects that hold a changed user's row


def no_entries(rows: int) -> CSR:
    return CSR(np.zeros(rows + 1, np.int64), np.empty(0, np.uint32), NO_VALUES)


def where(rows: CSR, chosen: NDArray[np.bool_]) -> CSR:
    """Return some of the entries."""
    kept = np.flatnonzero(chosen)
    values = rows.values[kept] if len(rows.values) else NO_VALUES
    return CSR(np.searchsorted(kept, rows.offsets), rows.columns[kept], values)


def stacked(runs: list[CSR]) -> CSR:
    """Return runs of rows, one below the other."""
    return joined([CSRBlock(0, run) for run in runs]).rows if runs else no_entries(0)


def pair_keys(rows: CSR) -> I64Array:
    """Return a number for each entry that orders by row, and then by column."""
    keys = np.repeat(np.arange(rows.n, dtype=np.int64) << 32, rows.counts)
    return np.asarray(np.bitwise_or(keys, rows.columns, out=keys), np.int64)


def overlaid(old: CSR, new: CSR) -> CSR:
    """Return the entries of both, with the new value where both have one. Columns ascend in all three."""
    if not len(old.columns):
        return new
    order = np.argsort(np.concatenate([pair_keys(old), pair_keys(new)]), kind="stable")
    columns, values = np.append(old.columns, new.columns), np.append(old.values, new.values)
    return sorts.merged(CSR(old.offsets + new.offsets, columns[order], values[order]), adding=False)


def liked_counts(rows: CSR) -> I64Array:
    """Return how many of each row's values are not negative."""
    counts = rows.counts
    if value_range(rows.values)[0] < 0:
        for first, last in blocks(counts, min(run_length(current().free_memory()), VALUES_AT_ONCE)):
            run = rows.run(first, last)
            counts[first:last] -= np.diff(np.searchsorted(np.flatnonzero(np.asarray(run.values) < 0), run.offsets))
    return counts


class History:
    """A row of items and values for each user, ascending, in memory or in shards.

    The users that have changed since the fit are held apart, so that one change does not move all rows.
    """

    def __init__(self, rows: CSR | None = None) -> None:
        self._rows = no_entries(0) if rows is None else held_open(rows)
        self._changed: dict[int, tuple[U32Array, F32Array]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rows": loaded(self._rows)}

    def __bool__(self) -> bool:
        return bool(len(self._rows.columns) or self._changed)

    def detach(self) -> None:
        """Copy the rows, which shared the memory of a matrix that may change."""
        self._rows = self._rows.mapped(np.copy)

    def _changed_among(self, users: I64Array) -> list[int]:
        return [position for position, user in enumerate(users.tolist() * bool(self._changed)) if user in self._changed]

    def counts(self, users: I64Array) -> I64Array:
        """Return the length of each one's row."""
        rows, offsets = np.where(users < self._rows.n, users, -1), self._rows.offsets
        counts = np.where(rows < 0, 0, offsets[rows + 1] - offsets[rows])
        for position in self._changed_among(users):
            counts[position] = len(self._changed[users[position]][0])
        return counts

    def of(self, users: I64Array, *, values: bool = False) -> CSR:
        """Return a row for each user. That of −1 is empty."""
        unchanged, changed = np.where(users < self._rows.n, users, -1), self._changed_among(users)
        unchanged[changed] = -1
        source = self._rows if values else self._rows._replace(values=NO_VALUES)
        rows = read_rows(source, unchanged) if is_stored(source) else sorts.taken(source, unchanged)
        if not changed:
            return rows
        new_columns, new_values = zip(*(self._changed[user] for user in users[changed].tolist()), strict=True)
        counts = rows.counts
        counts[changed] = list(map(len, new_columns))
        before = np.repeat(rows.offsets[changed], counts[changed])
        return CSR(
            np.append(0, np.cumsum(counts)),
            np.insert(rows.columns, before, np.concatenate(new_columns)),
            np.insert(rows.values, before, np.concatenate(new_values)) if values else NO_VALUES,
        )

    def at_hand(self, n_users: int) -> CSR | None:
        """Return the rows of all users, if they are in memory as one matrix."""
        return None if self._changed or n_users != self._rows.n or is_stored(self._rows) else self._rows

    def runs(self, n_users: int) -> Iterator[CSR]:
        """Yield the rows of all users with their values, a few at a time."""
        most = min(run_length(current().free_memory()), VALUES_AT_ONCE)
        for top in range(0, n_users, most):
            users = np.arange(top, min(top + most, n_users))
            for first, last in blocks(self.counts(users), most):
                yield self.of(users[first:last], values=True)

    def of_items(self, items: I64Array, n_users: int, n_items: int) -> CSR:
        """Return a row of users and values for each item. Unless all are −1, this reads the whole history."""
        if not (items >= 0).any():
            return no_entries(len(items))
        wanted, found, size = np.zeros(n_items, np.bool_), [], 0
        wanted[items[items >= 0]] = True
        for run in self.runs(n_users):
            found.append(where(run, wanted[run.columns]))
            size += len(found[-1].columns)
            current().require(32 * (size + n_users + n_items), f"finding the users of {len(items):,} items")
        return sorts.taken(sorts.transposed(stacked(found), n_items), items)

    def set_users(self, users: I64Array, rows: CSR) -> None:
        columns, values = (np.split(column.copy(), rows.offsets[1:-1]) for column in (rows.columns, rows.values))
        self._changed.update(zip(users.tolist(), zip(columns, values, strict=True), strict=False))

    def require_for(self, users: I64Array) -> None:
        """Refuse a change to these users' rows that would not fit."""
        needed = ENTRY_BYTES * int(self.counts(users).sum()) + CHANGED_USER_BYTES * len(users)
        current().require(needed, f"changing the ratings of {len(users):,} users")

    def set_items(self, items: I64Array, raters: CSR, users: I64Array) -> None:
        """`raters` has a row of users for each of `items`. `users`, ascending, rate one now or did before."""
        order = np.argsort(items)
        raters = sorts.taken(raters, order)
        new = sorts.transposed(
            raters._replace(columns=np.searchsorted(users, raters.columns).astype(np.uint32)), len(users)
        )
        new, old = new._replace(columns=items[order][new.columns].astype(np.uint32)), self.of(users, values=True)
        self.set_users(users, overlaid(where(old, ~np.isin(old.columns, items)), new))
