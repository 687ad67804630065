"""One rank's share of the rows for Lloyd's algorithm, and the passes over it. Nothing here talks to another rank."""

import contextlib
import operator
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from coresift.data.points import AnyPoints, values_at
from coresift.kernels.distance import Array, MetricSpace, Points, centres
from coresift.kernels.distance.centres import NO_LABEL, FixedPoint, Labels, Means, Membership, StepCache
from coresift.kernels.distance.sparse_rows import SparsePoints
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.memory import repeated, require
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array, I64Array

ROW_BYTES = 28  # a row's weight, label, distance and scale
BLOCK_ROWS = 2**14  # in a pass with temporary arrays, which then stay in the cache
RESIDENT_SHARE = 0.6  # of the free memory: rows that need more are loaded again in each step
CACHE_SHARE = 0.25  # of the free memory, for what a backend keeps of resident rows between steps


def blocks(n: int) -> Iterator[slice]:
    """Cut `n` rows into slices of up to `BLOCK_ROWS`."""
    return (slice(first, min(first + BLOCK_ROWS, n)) for first in range(0, n, BLOCK_ROWS))


def highest_scores(scores_by_block: Iterable[tuple[slice, F64Array]], count: int) -> tuple[I64Array, F64Array]:
    """Return the rows with the `count` highest scores, and those scores, in descending order. Earlier rows win ties."""
    indices, found = np.empty(0, np.int64), np.empty(0)
    for rows, scores in scores_by_block:
        if len(found) == count:
            higher = np.flatnonzero(scores > found[-1])
        else:
            higher = np.flatnonzero(scores >= np.sort(scores)[-count:][0])
        indices, found = np.append(indices, rows.start + higher), np.append(found, scores[higher])
        kept = np.argsort(-found, kind="stable")[:count]
        indices, found = indices[kept], found[kept]
    return indices, found


class RowPartition(NamedTuple):
    """The consecutive rows from `first` on, as pieces that are in memory or are chunks of a Dask collection."""

    space: MetricSpace
    first: int
    pieces: list[AnyPoints]
    weights: F64Array | float
    """One for each row, or one for all."""

    @property
    def nbytes(self) -> int:
        return sum(piece.nbytes for piece in self.pieces)


class FarRows(NamedTuple):
    """The rows that are farthest from their centres, which empty clusters take."""

    distances: F64Array
    values: F64Array
    weights: F64Array
    labels: Labels


def _load(piece: AnyPoints) -> Points:
    return piece if isinstance(piece, Points) else piece.recipe().compute()


class DeviceRowPartition:
    """A partition on its device. Its labels stay there, and so do its rows if they fit; else each step uploads them."""

    def __init__(self, partition: RowPartition, hardware: Hardware) -> None:
        self.given = partition
        self.space = partition.space
        self.first = partition.first
        self.hardware = hardware
        n = sum(map(len, partition.pieces))
        self.weights = (
            repeated(partition.weights, n) if np.isscalar(partition.weights) else np.asarray(partition.weights)
        )
        free = hardware.free_memory()
        require(ROW_BYTES * n, free, f"clustering {n:,} rows")
        self.device_space = self.space._replace(centre=hardware.upload(self.space.centre))
        self.membership = Membership(hardware.upload(self.weights), self._no_labels(), hardware.allocate(n, np.float64))
        self._pieces = self._fit_pieces(partition, int(RESIDENT_SHARE * (free - ROW_BYTES * n)))
        self._bounds = np.cumsum([0, *map(len, self._pieces)])
        self._batch_size = AdaptiveSize(n)
        self._caches: dict[tuple[int, int], StepCache] = {}
        self.cache_bytes = int(CACHE_SHARE * (free - ROW_BYTES * n)) if self._is_resident else 0

    def __len__(self) -> int:
        return len(self.weights)

    def _fit_pieces(self, partition: RowPartition, free_bytes: int) -> list[AnyPoints]:
        """Upload the pieces if they fit in `free_bytes`. Otherwise cut those in memory to a size that does."""
        hardware, pieces = self.hardware, partition.pieces
        needed = sum(piece.bytes_to_reach(hardware) if isinstance(piece, Points) else piece.nbytes for piece in pieces)
        self._is_resident = False
        if needed <= free_bytes:
            with contextlib.suppress(MemoryError):
                uploaded: list[AnyPoints] = [_load(piece).on(hardware) for piece in pieces]
                self._is_resident = True
                return uploaded
        elif isinstance(pieces[0], Points):
            height = max(free_bytes * len(self) // (2 * partition.nbytes), 1)
            return [piece.take(slice(top, top + height)) for piece in pieces for top in range(0, len(piece), height)]
        return pieces

    def batches(self) -> Iterator[tuple[slice, Points]]:
        """Yield all rows on the device, as many at a time as fit, each batch after its slice of the partition."""
        for piece, top in zip(self._pieces, self._bounds.tolist(), strict=False):
            points = _load(piece)

            def upload(first: int, last: int, points: Points = points, top: int = top) -> tuple[slice, Points]:
                return slice(top + first, top + last), points.take(slice(first, last)).on(self.hardware)

            yield from self._batch_size.runs(upload, 0, len(points))

    def _no_labels(self) -> Array:
        return self.hardware.upload(repeated(np.uint32(NO_LABEL), len(self.weights)))

    def whole_pieces(self) -> list[Points]:
        """Return the partition's pieces as they were given, but loaded. Those that are on the device stay there."""
        return list(map(_load, self._pieces if len(self._pieces) == len(self.given.pieces) else self.given.pieces))

    def values_at(self, indices: I64Array) -> F64Array:
        """Return some rows, by their indices within the partition."""
        owners = np.searchsorted(self._bounds, indices, "right") - 1
        values = np.empty((len(indices), len(self.space.centre)))
        for owner in np.unique(owners).tolist():
            in_piece = owners == owner
            values[in_piece] = values_at(_load(self._pieces[owner]), indices[in_piece] - self._bounds[owner])
        return values

    def clear_labels(self) -> None:
        self.membership = self.membership._replace(labels=self._no_labels())

    def assign(self, means: Means, scales: F64Array, thread_pool: ThreadPool) -> tuple[Array, int]:
        """Label the rows. Return the change in the centres' sums, on the device, and how many labels changed."""
        hardware = self.hardware
        backend = centres.get_backend(hardware)
        sums, changed = None, 0
        for rows, points in self.batches():
            membership = Membership(*(hardware.take(array, rows) for array in self.membership))
            cache = StepCache(self.cache_bytes * len(points) // len(self))
            cache = self._caches.setdefault((rows.start, rows.stop), cache)
            step = means, membership, scales, cache
            if isinstance(points, SparsePoints):
                change, moved = backend.assign_sparse(
                    hardware, points, means.points.rows, membership, scales, thread_pool
                )
            else:
                change, moved = backend.assign(hardware, self.device_space, points, *step, thread_pool)
            del points  # before the next batch is uploaded
            sums = change if sums is None else hardware.call(operator.add, sums, change)
            changed += moved
        return sums, changed

    def labels(self) -> Labels:
        return self.hardware.download(self.membership.labels)

    def _distances(self) -> Iterator[tuple[slice, F64Array]]:
        """Yield each block of rows, with its squared distances to the centres."""
        distances = self.hardware.download(self.membership.distances)
        return ((rows, distances[rows]) for rows in blocks(len(self)))

    def cost(self, scale: float) -> FixedPoint:
        """Return the weighted sum of the squared distances, times `scale`."""
        sums = (
            centres.fixed_point_sum(distances * self.weights[rows] * scale) for rows, distances in self._distances()
        )
        return sum(sums, np.zeros(2, np.int64))

    def draw(self, seed: int, rate: float) -> F64Array:
        """Return each row with a chance of `rate` times its cost.

        A row's random number follows from its index among all rows, so the draws do not depend on the partitions.
        """
        rng = np.random.Generator(np.random.PCG64(seed).advance(self.first))
        drawn = [
            rows.start + np.flatnonzero(rng.random(len(distances)) < rate * (distances * self.weights[rows]))
            for rows, distances in self._distances()
        ]
        return self.values_at(np.concatenate(drawn))

    def far_rows(self, count: int) -> FarRows:
        """Return up to `count` rows that have weight and are not on their centres, farthest first."""
        with_weight = ((rows, distances * (self.weights[rows] > 0)) for rows, distances in self._distances())
        indices, distances = highest_scores(with_weight, count)
        indices = indices[distances > 0]
        return FarRows(distances[distances > 0], self.values_at(indices), self.weights[indices], self.labels()[indices])
