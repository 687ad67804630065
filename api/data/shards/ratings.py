"""The shards of ratings: the rows of intervals of users, and those of intervals of items, as ALS takes them."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from coresift.data.archive import expect
from coresift.data.arrays import MAX_ROWS
from coresift.data.partitions.streaming import VALUES_AT_ONCE, blocks, loaded, pieces
from coresift.data.ratings import BYTES_PER_ID, LARGEST_VALUE, Ratings, RatingsBase, as_ratings
from coresift.data.shards.folder import Shards, restored_ids
from coresift.dispatch.settings import current
from coresift.kernels.sparse import CSR, sorts

GIVEN = "given"
VIEWS = ("latest", "summed")


class RatingShards(Shards, RatingsBase):
    """`GIVEN` has each user's ratings as they came. Each of the `VIEWS` names rows by user and by item, with one entry
    for each pair. Rows that would be equal are stored once."""

    kind = "ratings"

    def _open(self, vertices: Mapping[str, NDArray[Any]]) -> None:
        self._user_ids, self._item_ids = (restored_ids(vertices[name]) for name in ("user_ids", "item_ids"))
        shape, views = (self.n_users, self.n_items), [self._manifest[view] for view in VIEWS]
        expect(max(shape) <= MAX_ROWS)
        shapes = {GIVEN: shape} | {
            name: shape[::step] for view in views for name, step in zip(view, (1, -1), strict=True)
        }
        self._rows = {
            name: self._checked(name, vertices[name], own, any(name in view for view in views))
            for name, own in shapes.items()
        }
        expect(all((self._rows[users].n, self._rows[items].n) == shape for users, items in views))
        self._times, self._numbered = self._columns.get("times"), bool(self._manifest["numbered"])
        expect(self._times is None or (len(self._times), self._times.dtype.itemsize) == (self.n_ratings, 8))
        self._value_name = str(self._manifest["value_name"])
        self.n_shards = len(self._manifest["files"][f"{GIVEN}.values"]["crc32"])

    def _checked(self, name: str, counts: NDArray[Any], shape: tuple[int, ...], distinct: bool) -> CSR:
        columns, values = (cast(NDArray[Any], self._columns[f"{name}.{part}"]) for part in ("columns", "values"))
        expect([own.dtype.str for own in (counts, columns, values)] == ["<i8", "<u4", "<f4"])
        expect(counts.shape == shape[:1])
        rows = CSR(np.append(0, np.cumsum(counts)), columns, values)
        expect(counts.min(initial=0) >= 0 and counts.max(initial=0) <= rows.offsets[-1] == len(columns) == len(values))
        for block in blocks(counts, VALUES_AT_ONCE):
            some = loaded(rows.run(*block))
            expect(not len(some.columns) or some.columns.max() < shape[1])
            expect(not distinct or sorts.ascends(some.offsets, some.columns))
            expect(np.abs(some.values).max(initial=0) <= (np.finfo(np.float32).max if distinct else LARGEST_VALUE))
        return rows

    def _sides(self, adding: bool) -> tuple[CSR, CSR]:
        self._verify()
        users, items = self._manifest[VIEWS[adding]]
        return self._rows[users], self._rows[items]

    def _sample(self) -> NDArray[Any]:
        """Return evenly spaced values, or all if they are few."""
        stride = self.n_ratings // (4 * VALUES_AT_ONCE) + 1
        return np.concatenate([values[::stride].copy() for values in pieces(self._rows[GIVEN].values)])

    @property
    def n_ratings(self) -> int:
        return len(self._rows[GIVEN].values)

    def __repr__(self) -> str:
        return f"<Shards: {self._size}, in {self.n_shards:,}>"

    def load(self) -> Ratings:
        needed = (12 + 12 * self.has_times) * self.n_ratings + BYTES_PER_ID * (self.n_users + self.n_items)
        current().require(needed, f"this call takes all the ratings: loading {self.folder}")
        self._verify()
        rows, times = (
            self._rows[GIVEN].mapped(np.array),
            None if self._times is None else np.array(self._times),
        )
        return Ratings._of_rows(self._user_ids, self._item_ids, rows, times, self._numbered)


def as_ratings_or_shards(r: Any, name: str) -> RatingsBase:
    """Like `as_ratings`, for a call that can leave shards on disk."""
    return r if isinstance(r, RatingShards) else as_ratings(r, name)
