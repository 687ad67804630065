"""The items that each user has rated, which recommendations leave out."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.als import Places, Rows
from coresift.kernels.als.host import sparse
from coresift.kernels.distance import Indices
from coresift.kernels.edges import Lists
from coresift.kernels.edges.host.lists import joined
from coresift.partitioned.streaming import VALUES_AT_ONCE, blocks, extent, loaded
from coresift.shards.column import Column, release

NO_VALUES = np.empty(0, np.float32)


def no_entries(rows: int) -> Rows:
    return Rows(np.zeros(rows + 1, np.int64), np.empty(0, np.uint32), NO_VALUES)


def where(rows: Rows, chosen: NDArray[np.bool_]) -> Rows:
    """Return some of the entries, without their values."""
    kept = np.flatnonzero(chosen)
    return Rows(np.searchsorted(kept, rows.offsets), rows.columns[kept], NO_VALUES)


def lasting_rows(rows: Rows, lasting: bool) -> Rows:
    """Return rows, without their values, that outlive a call: mapped from disk, or copied unless they are `lasting`."""
    if isinstance(rows.columns, Column):
        return Rows(rows.offsets, rows.columns.on_demand(), NO_VALUES)
    return Rows(rows.offsets, rows.columns if lasting else rows.columns.copy(), NO_VALUES)


def negatives(rows: Rows) -> Rows:
    """Return the entries whose values are below 0, without the values."""
    if extent(rows.values)[0] >= 0:
        return no_entries(rows.n)
    runs = (loaded(rows.run(*block)) for block in blocks(rows.counts, VALUES_AT_ONCE))
    return joined([Lists(0, where(run, run.values < 0)) for run in runs]).rows


class Pairs:
    """Sorted rows, and beside them the users that have changed since, so that one change does not move all rows."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self._changed = rows._replace(values=NO_VALUES), dict[int, Places]()

    def of(self, users: Indices) -> Rows:
        """Return a row for each place. An unknown one has an empty row."""
        changed = np.isin(users, [user for user in users.tolist() if user in self._changed]) if self._changed else False
        rows = sparse.taken(self._rows, np.where((users >= self._rows.n) | changed, -1, users))
        release(self._rows.columns)
        if not np.any(changed):
            return rows
        new = [self._changed[user] for user in users[changed].tolist()]
        counts = rows.counts
        counts[changed] = sizes = list(map(len, new))
        items = np.insert(rows.columns, np.repeat(rows.offsets[:-1][changed], sizes), np.concatenate(new))
        return Rows(np.concatenate([[0], np.cumsum(counts)]), items, NO_VALUES)

    def whole(self, users: int) -> Rows:
        return self._rows if not self._changed and users == self._rows.n else self.of(np.arange(users))

    def set_users(self, users: Indices, rows: Rows) -> Places:
        """Return the items of the pairs that these replace."""
        before = self.of(users).columns
        self._changed.update(zip(users.tolist(), np.split(rows.columns.copy(), rows.offsets[1:-1]), strict=False))
        return before

    def set_items(self, items: Indices, raters: Rows, users: int, any_known: bool) -> Places:
        """`raters` has a row of users for each of `items`. Return the users of the pairs that these replace."""
        lost = np.empty(0, np.int64)
        if any_known:
            whole = self.whole(users)
            lost = np.searchsorted(whole.offsets, np.flatnonzero(np.isin(whole.columns, items)), "right") - 1
        touched = np.unique(np.append(lost, raters.columns)).astype(np.int64)
        before = self.of(touched)
        kept = (np.repeat(touched, before.counts) << 32 | before.columns)[~np.isin(before.columns, items)]
        pairs = np.sort(np.concatenate([kept, raters.columns.astype(np.int64) << 32 | np.repeat(items, raters.counts)]))
        offsets = np.append(np.searchsorted(pairs, touched << 32), len(pairs))
        self.set_users(touched, Rows(offsets, pairs.astype(np.uint32), NO_VALUES))
        return lost.astype(np.uint32)


class History(NamedTuple):
    seen: Pairs
    disliked: Pairs
    """Those of the seen that do not make an item popular."""

    @classmethod
    def empty(cls) -> "History":
        return cls(Pairs(no_entries(0)), Pairs(no_entries(0)))
