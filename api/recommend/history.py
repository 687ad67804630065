"""The items that each user has rated, which recommendations leave out."""

import numpy as np

from coresift.kernels.als import Places, Rows
from coresift.kernels.als.host import sparse
from coresift.kernels.distance import Indices

NO_VALUES = np.empty(0, np.float32)


def no_entries(rows: int) -> Rows:
    return Rows(np.zeros(rows + 1, np.int64), np.empty(0, np.uint32), NO_VALUES)


class History:
    """Sorted rows, and beside them the users that have changed since, so that one change does not move all rows."""

    def __init__(self, offsets: Indices, items: Places) -> None:
        self._rows, self._changed = Rows(offsets, items, NO_VALUES), dict[int, Places]()

    def of(self, users: Indices) -> Rows:
        """Return a row for each place. An unknown one has an empty row."""
        changed = np.isin(users, [user for user in users.tolist() if user in self._changed]) if self._changed else False
        rows = sparse.taken(self._rows, np.where((users >= self._rows.n) | changed, -1, users))
        if not np.any(changed):
            return rows
        new = [self._changed[user] for user in users[changed].tolist()]
        counts = rows.counts
        counts[changed] = sizes = list(map(len, new))
        items = np.insert(rows.columns, np.repeat(rows.offsets[:-1][changed], sizes), np.concatenate(new))
        return Rows(np.concatenate([[0], np.cumsum(counts)]), items, NO_VALUES)

    def whole(self, users: int) -> Rows:
        return self._rows if not self._changed and users == self._rows.n else self.of(np.arange(users))

    def set_users(self, users: Indices, rows: Rows) -> None:
        self._changed.update(zip(users.tolist(), np.split(rows.columns.copy(), rows.offsets[1:-1]), strict=False))

    def set_items(self, items: Indices, raters: Rows, users: int, earlier_items: int) -> None:
        """`raters` has a row of users for each of `items`. Those below `earlier_items` lose the users that they had."""
        touched = raters.columns.astype(np.int64)
        if (items < earlier_items).any():
            whole = self.whole(users)
            entries = np.flatnonzero(np.isin(whole.columns, items))
            touched = np.concatenate([touched, np.searchsorted(whole.offsets, entries, "right") - 1])
        before = self.of(touched := np.unique(touched))
        kept = (np.repeat(touched, before.counts) << 32 | before.columns)[~np.isin(before.columns, items)]
        pairs = np.sort(np.concatenate([kept, raters.columns.astype(np.int64) << 32 | np.repeat(items, raters.counts)]))
        offsets = np.append(np.searchsorted(pairs, touched << 32), len(pairs))
        self.set_users(touched, Rows(offsets, pairs.astype(np.uint32), NO_VALUES))

    def within(self, users: int, items: int) -> "History":
        """Return the history of the first so many users and items."""
        rows = self.whole(min(users, max(self._rows.n, max(self._changed, default=-1) + 1)))
        kept = np.flatnonzero(rows.columns < items)
        return History(np.searchsorted(kept, rows.offsets), rows.columns[kept])
