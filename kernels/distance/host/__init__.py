"""The steps that both backends share, starting with `DevicePoints`, through which algorithms reach a backend."""

import copy
from collections.abc import Iterator
from typing import cast

import numpy as np

from coresift.kernels.distance import (
    TIE,
    Array,
    Backend,
    Cells,
    Metric,
    MetricSpace,
    NearestLists,
    Points,
    Subset,
    get_backend,
)
from coresift.kernels.distance.host.sparse import SparseBackend
from coresift.kernels.distance.sparse_rows import SparsePoints
from coresift.kernels.hardware import Cpu, Hardware, ThreadPool
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.memory import repeated, require
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array, I64Array

BLOCK = 1024  # rows on a side of a block of exact distances; the width is fixed, since it sets the order of a sum
SLAB_BYTES = 2**27  # of rows that are packed at once for a search of the nearest
SLAB_ROW_BYTES = 200  # for such a row's index, its norms, and the padding of its bytes
MIN_SLAB = 128  # rows: one panel of the filter
MIN_NARROWED = 4096  # rows: a search of more for only a few queries starts with `_narrow_down`
ROW_BYTES = 96  # for the state of a search, beside the row itself
MIN_FILTERED = 4  # pairs for each row of either side: with fewer, packing a row costs more than its exact distances


def nearest_in_matrix(matrix: F64Array, size: int, within: float) -> tuple[F64Array, I64Array]:
    """As `DevicePoints.nearest`, on the host, given each query's distances to all rows."""
    hardware, given, (n_queries, n_rows) = Cpu(), Points.unscaled(matrix), matrix.shape
    backend, space = get_backend(hardware), MetricSpace(Metric.GIVEN, 0, np.empty(0), 0.0)
    out = NearestLists(
        np.full((n_queries, size), within), np.full((n_queries, size), -1), np.zeros(n_queries, np.int64)
    )
    sides = Subset(given, np.arange(n_queries)), Subset(given, np.arange(n_rows))
    backend.update_nearest(hardware, space, *sides, False, out, ONE_THREAD)
    return backend.sorted_lists(hardware, out)


class DevicePoints:
    """Points that have been uploaded to one device, with searches on them that keep within its memory.

    `host` has the points as they were given, and `uploaded` those on the device. For `Metric.GIVEN` they are a square,
    symmetric matrix with zeros on its diagonal.
    """

    def __init__(self, points: tuple[MetricSpace, Points], hardware: Hardware, memory_share: float = 1.0) -> None:
        """`memory_share` is the fraction of the free memory to use, where several work at once."""
        self.space, self.host = points
        self.hardware = hardware
        dense = get_backend(hardware)
        self.backend = cast(Backend, SparseBackend(dense)) if isinstance(self.host, SparsePoints) else dense
        needed = self.host.bytes_to_reach(hardware) + ROW_BYTES * len(self.host)
        free = hardware.free_memory()
        require(needed, free, f"searching {len(self.host):,} rows")
        self.uploaded = self.host.on(hardware)
        self._spare = max(int(free * memory_share) - needed, 0)
        self._free_bytes = free - needed

    def __len__(self) -> int:
        return len(self.host)

    @property
    def spare(self) -> int:
        """The bytes that blocks and batches may take."""
        return self._spare

    def beside(self, size: int, purpose: str) -> "DevicePoints":
        """Return a view for work during which the caller holds `size` more bytes, or raise `MemoryLimitError`."""
        require(size, self._free_bytes, purpose)
        view = copy.copy(self)
        view._spare = max(self._spare - size, 0)
        view._free_bytes = self._free_bytes - size
        return view

    def shared_by(self, count: int) -> "DevicePoints":
        """Return a view for one of `count` searches that run at once."""
        view = copy.copy(self)
        view._spare = self._spare // count
        return view

    def of(self, others: Points) -> "DevicePoints":
        """Return some other points of the same space, such as centres, within the memory that these leave."""
        view = self.beside(others.nbytes, f"searching {len(others):,} rows")
        view.host, view.uploaded = others, others.on(self.hardware)
        return view

    def packed_bytes(self, rows: int) -> int:
        """Return the size of the filter's copy of that many rows."""
        return 0 if self.space.metric == Metric.GIVEN else 4 * (self.host.width + 1) * rows

    def part(self, rows: slice) -> Points:
        """Return a slice of the rows, on the device."""
        return self.uploaded.part(self.hardware, rows)

    def distances_from(self, queries: Points, indices: I64Array | range, thread_pool: ThreadPool) -> F64Array:
        """Return, on the host, the exact distances from `queries`, which are on the device, to the rows `indices`."""
        metric, columns = self.space.metric, self.space.columns
        found = self.backend.pairs(self.hardware, metric, columns, queries, self.uploaded, indices, thread_pool)
        return self.hardware.download(found)

    def blocks(
        self, rows: I64Array, others: I64Array, thread_pool: ThreadPool
    ) -> Iterator[tuple[slice, slice, F64Array]]:
        """Yield the exact distances between two sets of rows, a block at a time, after its slice of each set."""
        height = max(min(BLOCK, self._spare // (32 * BLOCK + 8 * self.host.width)), 1)
        for top in range(0, len(rows), height):
            row_slice = slice(top, top + height)
            queries = self.host.take(rows[row_slice]).on(self.hardware)
            for left in range(0, len(others), BLOCK):
                other_slice = slice(left, left + BLOCK)
                yield row_slice, other_slice, self.distances_from(queries, others[other_slice], thread_pool)

    def distance_matrix(self, rows: I64Array, others: I64Array, thread_pool: ThreadPool) -> F64Array:
        """Return the matrix of exact distances between two sets of rows."""
        matrix = np.empty((len(rows), len(others)))
        for row_slice, other_slice, block in self.blocks(rows, others, thread_pool):
            matrix[row_slice, other_slice] = block
        return matrix

    def sums(self, rows: I64Array, others: I64Array, thread_pool: ThreadPool) -> F64Array:
        """Return each row's sum of distances to `others`."""
        sums = np.zeros(len(rows))
        for row_slice, _, block in self.blocks(rows, others, thread_pool):
            sums[row_slice] += block.sum(axis=1)
        return sums

    def empty_lists(self, n_queries: int, size: int, within: float | F64Array = np.inf) -> NearestLists:
        """Return an empty list for each query, to hold its `size` nearest rows below its distance `within`."""
        is_one = np.isscalar(within)
        distances = self.hardware.upload(repeated(within, n_queries * size) if is_one else np.repeat(within, size))
        indices = self.hardware.upload(repeated(-1, n_queries * size))
        seen = self.hardware.upload(repeated(0, n_queries))
        return NearestLists(distances.reshape(n_queries, size), indices.reshape(n_queries, size), seen)

    def update_nearest(
        self, a: Subset, b: Subset, unseen_pairs: int, out: NearestLists, thread_pool: ThreadPool
    ) -> None:
        """Call `Backend.update_nearest`, with the filter if there are enough `unseen_pairs` for it to pay."""
        n_packed = a.rows.shape[0] + b.rows.shape[0]
        use_filter = unseen_pairs >= MIN_FILTERED * n_packed and self.space.metric != Metric.GIVEN
        self.backend.update_nearest(self.hardware, self.space, a, b, use_filter, out, thread_pool)

    def nearest(
        self, queries: Points, indices: I64Array | range, size: int, within: float | F64Array, thread_pool: ThreadPool
    ) -> tuple[F64Array, I64Array]:
        """Find each query's `size` nearest among the rows `indices`, below the distance `within`.

        Return their distances and their positions in `indices`, nearest first. Positions are padded with −1.
        """
        hardware = self.hardware
        queries = queries.on(hardware)
        kept = None
        if len(queries) <= MIN_FILTERED and len(indices) > MIN_NARROWED:
            kept = self._narrow_down(queries, indices, size, thread_pool)
            indices = indices[kept] if isinstance(indices, np.ndarray) else indices.start + kept
        distances, positions = map(
            hardware.download, self.nearest_on_device(queries, indices, size, within, thread_pool)
        )
        if kept is not None:
            positions = np.where(positions < 0, -1, kept[positions])
        return distances, positions

    def nearest_on_device(
        self, queries: Points, indices: I64Array | range, size: int, within: float | F64Array, thread_pool: ThreadPool
    ) -> tuple[Array, Array]:
        """As `nearest`, for queries that are on the device. The lists stay there."""
        hardware = self.hardware
        a = Subset(queries, hardware.upload(range(len(queries))))

        def search(slab: int) -> tuple[Array, Array]:
            out = self.empty_lists(len(queries), size, within)
            for first in range(0, len(indices), slab):
                out = out._replace(seen=hardware.upload(repeated(0, len(queries))), offset=first)
                b = Subset(self.uploaded, hardware.upload(indices[first : first + slab]))
                self.update_nearest(a, b, len(queries) * b.rows.shape[0], out, thread_pool)
            return self.backend.sorted_lists(hardware, out)

        return self._slab_size().retry_on_oom(search, max(len(indices), 1))

    def _slab_size(self) -> AdaptiveSize:
        """Return how many rows to pack at once, in float32 and twice as bytes."""
        rows_that_fit = min(SLAB_BYTES, self._spare // 2) // (6 * self.host.width + SLAB_ROW_BYTES)
        return AdaptiveSize(max(rows_that_fit, MIN_SLAB), MIN_SLAB)

    def nearest_in_cells(
        self, queries: Points, order: I64Array, cells: Cells, size: int, within: float, thread_pool: ThreadPool
    ) -> tuple[F64Array, I64Array]:
        """As `nearest`, among each query's `cells` of the rows `order`. Return rows, and not positions.

        A query's first cell goes first, since it rules out most of the others' rows.
        """
        hardware = self.hardware
        queries = queries.on(hardware)

        def search(slab: int) -> tuple[Array, Array]:
            out = self.empty_lists(len(queries), size, within)
            for turn, probes in enumerate([cells.probes[:, :1], cells.probes[:, 1:]]):
                for first in range(0, len(order) if probes.size else 0, slab):
                    b = Subset(self.uploaded, hardware.upload(order[first : first + slab]))
                    own = Cells((cells.bounds - first).clip(0, b.rows.shape[0]), probes)
                    lists = out._replace(offset=turn * len(order) + first)  # an index says what was met first
                    self.backend.nearest_in_cells(hardware, self.space, queries, b, own, lists, thread_pool)
            return self.backend.sorted_lists(hardware, out)

        distances, positions = map(hardware.download, self._slab_size().retry_on_oom(search, len(order)))
        return distances, np.where(positions < 0, -1, order.take(positions, mode="wrap"))

    def _narrow_down(self, queries: Points, indices: I64Array | range, size: int, thread_pool: ThreadPool) -> I64Array:
        """Return the positions in `indices` of the rows that are among some query's `size` nearest, or tie with one.

        One thread or warp fills a query's list, so few queries would leave most idle. This step uses them all.
        """
        distances = self.distances_from(queries, indices, thread_pool)
        rank = min(size, len(indices)) - 1
        cutoffs = np.partition(distances, rank)[:, rank, None]
        return np.flatnonzero((distances <= cutoffs * (1 + TIE)).any(axis=0))

    def min_distances(self, rows: I64Array, others: I64Array, thread_pool: ThreadPool) -> F64Array:
        """Return each row's least distance to `others`."""
        height = max(self._spare // (32 * self.host.width + 256), MIN_SLAB)
        gaps = np.empty(len(rows))
        for top in range(0, len(rows), height):
            batch = slice(top, top + height)
            gaps[batch] = self.nearest(self.host.take(rows[batch]), others, 1, np.inf, thread_pool)[0][:, 0]
        return gaps
