"""Steps on rows under a metric that are the same for both twins."""

import copy
from collections.abc import Iterator

import numpy as np

from coresift.kernels.distance import TIE, Metric, MetricSpace, Nearest, Points, Side, get_backend
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array, I64Array

BLOCK = 1024  # its width is fixed, since the order of a sum follows from it
SLAB_BYTES = 2**27  # of rows that are packed at once for a search of the nearest
LEAST_SLAB = 128  # rows: a panel of the screen
FEWEST_SPREAD = 4096
ROW_BYTES = 96  # for the state of a search, beside the row itself
FEWEST_SCREENED = 4  # pairs for each row of either side: with fewer, packing it costs more than exact distances


class DevicePoints:
    """A cloud on one device. For `Metric.GIVEN` it is square and symmetric, with zeros on its diagonal."""

    def __init__(self, points: tuple[MetricSpace, Points], hardware: Hardware, share: float = 1.0) -> None:
        """`share` is its part of the free memory, where several work at once."""
        (self.space, self.host), self.hardware, self.twin = points, hardware, get_backend(hardware)
        needed = self.host.bytes_to_reach(hardware) + ROW_BYTES * len(self.host)
        require(needed, free := hardware.free_memory(), f"searching {len(self.host):,} rows")
        self.cloud, self._spare = self.host.on(hardware), max(int(free * share) - needed, 0)
        self._left = free - needed

    def __len__(self) -> int:
        return len(self.host)

    @property
    def spare(self) -> int:
        """The bytes that blocks and batches may take."""
        return self._spare

    def beside(self, size: int, purpose: str) -> "DevicePoints":
        """Return this ground for work during which `size` more bytes are held, or refuse that."""
        require(size, self._left, purpose)
        less = copy.copy(self)
        less._spare, less._left = max(self._spare - size, 0), self._left - size
        return less

    def packed_bytes(self, rows: int) -> int:
        """Return the size of the screen's copy of so many rows."""
        return 0 if self.space.metric == Metric.GIVEN else 4 * (self.host.width + 1) * rows

    def part(self, rows: slice) -> Points:
        """Return a run of the rows, on the device."""
        return Points(*(self.hardware.take(array, rows) for array in (self.cloud.rows, self.cloud.scale)))

    def blocks(
        self, rows: I64Array, others: I64Array, thread_pool: ThreadPool
    ) -> Iterator[tuple[slice, slice, F64Array]]:
        """Yield the exact distances between two sets of rows, a block at a time."""
        height = max(min(BLOCK, self._spare // (32 * BLOCK + 8 * self.host.width)), 1)
        for top in range(0, len(rows), height):
            some = slice(top, top + height)
            own = self.host.take(rows[some]).on(self.hardware)
            for left in range(0, len(others), BLOCK):
                those = slice(left, left + BLOCK)
                found = self.twin.pairs(
                    self.hardware, self.space.metric, self.space.columns, own, self.cloud, others[those], thread_pool
                )
                yield some, those, self.hardware.download(found)

    def between(self, rows: I64Array, others: I64Array, thread_pool: ThreadPool) -> F64Array:
        matrix = np.empty((len(rows), len(others)))
        for some, those, block in self.blocks(rows, others, thread_pool):
            matrix[some, those] = block
        return matrix

    def sums(self, rows: I64Array, others: I64Array, thread_pool: ThreadPool) -> F64Array:
        """Return each row's sum of distances to `others`."""
        sums = np.zeros(len(rows))
        for some, _, block in self.blocks(rows, others, thread_pool):
            sums[some] += block.sum(axis=1)
        return sums

    def lists(self, rows: int, size: int, within: float = np.inf) -> Nearest:
        """Return empty lists of the `size` nearest for `rows` rows."""
        filled = [(within, rows * size), (-1, rows * size), (0, rows)]
        distances, places, seen = (self.hardware.upload(np.broadcast_to(*each)) for each in filled)
        return Nearest(distances.reshape(rows, size), places.reshape(rows, size), seen)

    def update(self, a: Side, b: Side, pairs: int, out: Nearest, thread_pool: ThreadPool) -> None:
        """`Backend.nearest`, where `pairs` distances are not yet seen."""
        worth = pairs >= FEWEST_SCREENED * (a.rows.shape[0] + b.rows.shape[0]) and self.space.metric != Metric.GIVEN
        self.twin.nearest(self.hardware, self.space, a, b, worth, out, thread_pool)

    def nearest(
        self, queries: Points, among: I64Array | range, size: int, within: float, thread_pool: ThreadPool
    ) -> tuple[F64Array, I64Array]:
        """Return each query's `size` nearest rows of `among` below `within`, as distances and places; else −1."""
        hardware, kept = self.hardware, None
        a = Side(queries.on(hardware), hardware.upload(range(len(queries))))
        if len(queries) <= FEWEST_SCREENED and len(among) > FEWEST_SPREAD:
            kept = self._near_any(a.cloud, among, size, thread_pool)
            among = among[kept] if isinstance(among, np.ndarray) else among.start + kept

        def search(slab: int) -> tuple[F64Array, I64Array]:
            out = self.lists(len(queries), size, within)
            for first in range(0, len(among), slab):
                out = out._replace(seen=hardware.upload(np.broadcast_to(0, len(queries))), offset=first)
                b = Side(self.cloud, hardware.upload(among[first : first + slab]))
                self.update(a, b, len(queries) * b.rows.shape[0], out, thread_pool)
            return self.twin.in_order(hardware, out)

        slabs = AdaptiveSize(
            max(min(SLAB_BYTES, self._spare // 2) // (4 * self.host.width + 12), LEAST_SLAB), LEAST_SLAB
        )
        distances, places = slabs.retry_on_oom(search, max(len(among), 1))
        return distances, places if kept is None else np.where(places < 0, -1, kept[places])

    def _near_any(self, queries: Points, among: I64Array | range, size: int, thread_pool: ThreadPool) -> I64Array:
        """A list is one thread's or one warp's work. For few queries, all of them first narrow the rows down."""
        found = self.twin.pairs(
            self.hardware, self.space.metric, self.space.columns, queries, self.cloud, among, thread_pool
        )
        apart = self.hardware.download(found)
        cut = np.partition(apart, min(size, len(among)) - 1)[:, min(size, len(among)) - 1, None]
        return np.flatnonzero((apart <= cut * (1 + TIE)).any(axis=0))

    def gaps(self, rows: I64Array, others: I64Array, thread_pool: ThreadPool) -> F64Array:
        """Return each row's least distance to `others`."""
        height, gaps = max(self._spare // (32 * self.host.width + 256), LEAST_SLAB), np.empty(len(rows))
        for top in range(0, len(rows), height):
            some = slice(top, top + height)
            gaps[some] = self.nearest(self.host.take(rows[some]), others, 1, np.inf, thread_pool)[0][:, 0]
        return gaps
