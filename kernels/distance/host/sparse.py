"""The searches of `distance.Backend` for `SparsePoints`: blocks of their distances, searched as precomputed ones."""

import itertools
from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from coresift.kernels.distance import (
    TIE,
    Array,
    Backend,
    Metric,
    MetricSpace,
    NearestLists,
    Picks,
    Points,
    Pools,
    StopCriteria,
    Subset,
    Swaps,
)
from coresift.kernels.distance.sparse_rows import sparse_pairs
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.memory import repeated, require
from coresift.kernels.types import F64Array, I64Array

BLOCK_PAIRS = {"cpu": 2**20, "cuda": 2**26}
SMALL_BLOCK = 2**14  # pairs, for which nobody asks how much memory is free


def block_pairs(hardware: Hardware, wanted: int) -> int:
    """Return how many distances to hold at once."""
    return SMALL_BLOCK if wanted <= SMALL_BLOCK else min(BLOCK_PAIRS[hardware.kind], hardware.free_memory() // 128)


def as_given(space: MetricSpace) -> MetricSpace:
    return MetricSpace(Metric.GIVEN, 0, np.empty(0), space.diameter)


def as_matrix(hardware: Hardware, block: Array) -> Points:
    return Points(block, hardware.upload(repeated(1.0, block.shape[0])))


def _taken(points: Points, indices: I64Array | range) -> Points:
    """All rows in order are the points themselves, which keep their postings."""
    if isinstance(indices, range):
        return points.take(slice(indices.start, indices.stop))
    return points if len(indices) == len(points) and (np.diff(indices) == 1).all() else points.take(indices)


def _blocks(
    hardware: Hardware, metric: Metric, a: Points, rows: I64Array, b: Points, thread_pool: ThreadPool
) -> Iterator[tuple[I64Array, Array]]:
    """Yield some of the `rows` of `a` at a time, with their distances to all of `b`."""
    height = max(block_pairs(hardware, len(rows) * len(b)) // max(len(b), 1), 1)
    for top in range(0, len(rows), height):
        some = rows[top : top + height]
        yield some, sparse_pairs(hardware, metric, a, some, b, thread_pool)
        thread_pool.tick(0)


class SparseBackend:
    """Implements `distance.Backend`, by that of the same device for `dense` rows."""

    POOL = 256  # a pool costs the matrix of its distances
    MAX_SINGLE_POOL = 0

    def __init__(self, dense: Backend) -> None:
        self._dense = dense
        self.sorted_lists, self.rows_above = dense.sorted_lists, dense.rows_above

    def pairs(
        self,
        hardware: Hardware,
        metric: Metric,
        columns: int,
        a: Points,
        b: Points,
        indices: I64Array | range,
        thread_pool: ThreadPool,
    ) -> Array:
        return sparse_pairs(hardware, metric, a, np.arange(len(a)), _taken(b, indices), thread_pool)

    def update_nearest(
        self,
        hardware: Hardware,
        space: MetricSpace,
        a: Subset,
        b: Subset,
        use_filter: bool,
        out: NearestLists,
        thread_pool: ThreadPool,
    ) -> None:
        rows, others = hardware.download(a.rows), hardware.download(b.rows)
        seen = hardware.download(hardware.take(out.seen, rows))
        start = int(seen.min(initial=len(others)))
        if start == len(others):
            return
        unseen, columns = _taken(b.points, others[start:]), hardware.upload(range(len(others) - start))
        for some, block in _blocks(hardware, space.metric, a.points, rows, unseen, thread_pool):
            distances, indices, own_seen = (hardware.take(array, some) for array in out[:3])
            lists = NearestLists(distances, indices, hardware.call(np.subtract, own_seen, start), out.offset + start)
            matrix = as_matrix(hardware, block)
            sides = Subset(matrix, hardware.upload(range(len(some)))), Subset(matrix, columns)
            self._dense.update_nearest(hardware, as_given(space), *sides, False, lists, thread_pool)
            for whole, own in [(out.distances, distances), (out.indices, indices)]:
                hardware.put(whole, some, own)
        hardware.put(out.seen, rows, np.full(len(rows), len(others)))

    def pick_in_pools(
        self,
        hardware: Hardware,
        space: MetricSpace,
        points: Points,
        pools: Pools,
        stops: StopCriteria,
        summing: bool,
        thread_pool: ThreadPool,
    ) -> Picks:
        found = []
        for first, last in itertools.pairwise(pools.bounds.tolist()):
            rows, slots = np.unique(pools.rows[first:last], return_inverse=True)  # in order, so ties go the same way
            if len(rows) ** 2 > SMALL_BLOCK:
                require(8 * len(rows) ** 2, hardware.free_memory(), f"the distances among {len(rows):,} rows")
            own = points.take(rows)
            matrix = as_matrix(
                hardware, sparse_pairs(hardware, space.metric, own, np.arange(len(rows)), own, thread_pool)
            )
            pool = pools._replace(bounds=np.array([0, len(slots)]), rows=slots, scores=pools.scores[first:last])
            own_stops = stops._replace(first_outside=int(np.searchsorted(rows, stops.first_outside, "right")) - 1)
            picks = self._dense.pick_in_pools(hardware, as_given(space), matrix, pool, own_stops, summing, thread_pool)
            found.append((np.append(rows, -1)[picks.rows], picks.scores))
        return Picks(*map(np.concatenate, zip(*found, strict=True)))

    def swap_bounds(
        self,
        hardware: Hardware,
        space: MetricSpace,
        points: Points,
        picks: I64Array,
        swaps: Swaps,
        thread_pool: ThreadPool,
    ) -> F64Array:
        bounds = np.empty(len(points))
        for some, block in _blocks(
            hardware, space.metric, points, np.arange(len(points)), points.take(picks), thread_pool
        ):
            distances, groups = hardware.download(block), swaps.row_groups[some, None]
            may_replace = (groups < 0) | (groups == swaps.pick_groups)
            cheapest = (distances + swaps.prices).min(axis=1, where=may_replace, initial=np.inf)
            bounds[some] = distances.sum(axis=1) * (1 + TIE) - cheapest
        return bounds

    def farthest_in_buckets(self, *_: object) -> None:
        """Decline: a k-d tree is for few columns."""

    def pack(self, *_: object) -> NoReturn:
        raise NotImplementedError("sparse rows have no filter")

    nearest_in_cells = pack
