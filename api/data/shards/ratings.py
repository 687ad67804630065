"""The shards of ratings: the rows of intervals of users, and those of intervals of items, as ALS takes them."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from coresift.data.archive import expect
from coresift.data.arrays import MAX_ROWS
from coresift.data.partitions.streaming import VALUES_AT_ONCE, load_rows, pieces
from coresift.data.ratings import BYTES_PER_ID, Ratings, RatingsBase, as_ratings
from coresift.data.records import MAX_VALUE
from coresift.data.shards.folder import Shards, decode_ids
from coresift.dispatch.settings import current
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.sparse.cuts import cut_blocks

GIVEN = "given"
"""The name of the matrix with each user's ratings as they came, repeats included."""

VIEWS = ("latest", "summed")
"""The ways to merge the repeats of a pair of user and item: keep the latest value, or add them up."""

LOADED_RATING_BYTES, LOADED_TIME_BYTES = 12, 12  # at the peak of building Ratings
MAX_SAMPLE = 4 * VALUES_AT_ONCE  # about so many values stand for all


class RatingShards(Shards, RatingsBase):
    """The `Shards` of ratings: some named sparse matrices, whose entries are on disk.

    One is `GIVEN`. For each of the `VIEWS`, the manifest names one by user and one by item, with sorted rows and one
    entry for each pair. Matrices that would be equal are stored once.
    """

    kind = "ratings"

    def _open(self, vertices: Mapping[str, NDArray[Any]]) -> None:
        self._user_ids, self._item_ids = (decode_ids(vertices[name]) for name in ("user_ids", "item_ids"))
        shape = self.n_users, self.n_items
        expect(max(shape) <= MAX_ROWS)

        views = [self._manifest[view] for view in VIEWS]
        shapes = {GIVEN: shape}
        for by_user, by_item in views:
            shapes[by_user] = shape
            shapes[by_item] = self.n_items, self.n_users
        self._rows = {
            name: self._open_matrix(name, vertices[name], shapes[name], distinct=any(name in view for view in views))
            for name in shapes
        }
        expect(all((self._rows[by_user].n, self._rows[by_item].n) == shape for by_user, by_item in views))

        self._times = self._columns.get("times")
        expect(self._times is None or (len(self._times), self._times.dtype.itemsize) == (self.n_ratings, 8))
        self._numbered = bool(self._manifest["numbered"])
        self._value_name = str(self._manifest["value_name"])
        self.n_shards = len(self._manifest["files"][f"{GIVEN}.values"]["crc32"])

    def _open_matrix(self, name: str, counts: NDArray[Any], shape: tuple[int, ...], distinct: bool) -> CSR:
        """Return a matrix on disk, after checking every entry. If `distinct`, its rows must strictly ascend."""
        columns, values = (cast(NDArray[Any], self._columns[f"{name}.{part}"]) for part in ("columns", "values"))
        expect([array.dtype.str for array in (counts, columns, values)] == ["<i8", "<u4", "<f4"])
        expect(counts.shape == shape[:1])
        rows = CSR(np.append(0, np.cumsum(counts)), columns, values)
        expect(counts.min(initial=0) >= 0 and counts.max(initial=0) <= rows.offsets[-1] == len(columns) == len(values))
        largest = np.finfo(np.float32).max if distinct else MAX_VALUE  # a sum may exceed what one rating can be
        for block in cut_blocks(counts, VALUES_AT_ONCE):
            block_rows = load_rows(rows.run(*block))
            expect(not len(block_rows.columns) or block_rows.columns.max() < shape[1])
            expect(not distinct or sorts.ascends(block_rows.offsets, block_rows.columns))
            expect(np.abs(block_rows.values).max(initial=0) <= largest)
        return rows

    def _sides(self, adding: bool) -> tuple[CSR, CSR]:
        """Return the summed view if `adding`, and otherwise the latest: by user, and by item."""
        self._verify()
        by_user, by_item = self._manifest[VIEWS[adding]]
        return self._rows[by_user], self._rows[by_item]

    def _sample(self) -> NDArray[Any]:
        """Return evenly spaced values, or all if they are few."""
        stride = self.n_ratings // MAX_SAMPLE + 1
        return np.concatenate([values[::stride].copy() for values in pieces(self._rows[GIVEN].values)])

    @property
    def n_ratings(self) -> int:
        return len(self._rows[GIVEN].values)

    def __repr__(self) -> str:
        return f"<Shards: {self._size}, in {self.n_shards:,}>"

    def load(self) -> Ratings:
        rating_bytes = LOADED_RATING_BYTES + LOADED_TIME_BYTES * self.has_times
        needed = rating_bytes * self.n_ratings + BYTES_PER_ID * (self.n_users + self.n_items)
        current().require(needed, f"this call takes all the ratings: loading {self.folder}")
        self._verify()
        rows = self._rows[GIVEN].mapped(np.array)
        times = None if self._times is None else np.array(self._times)
        return Ratings._of_rows(self._user_ids, self._item_ids, rows, times, self._numbered)


def as_ratings_or_shards(r: Any, name: str) -> RatingsBase:
    """Like `as_ratings`, for a call that can leave shards on disk."""
    return r if isinstance(r, RatingShards) else as_ratings(r, name)
