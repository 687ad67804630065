"""The worker's side of Lloyd's algorithm: a partition of the rows on its device, and the tasks that run on it.

`lloyd.Lloyd` calls each task on all partitions in one round of an `Exchange`, and combines their results. A task takes
the `DeviceRowPartition` and its executor, and ignores the exchange's other positional arguments.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from coresift.data.points import AnyPoints, DaskPoints, values_at
from coresift.dispatch.parts import to_dask
from coresift.dispatch.verbs import RoundResult, SerialExecutor
from coresift.kernels import distance
from coresift.kernels.distance import Array, MetricSpace, Points, centres
from coresift.kernels.distance.centres import NEIGHBOURS, NO_LABEL, Labels, Means, Membership
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.hardware import Hardware
from coresift.kernels.memory import require
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array, I64Array

ROW_BYTES = 28  # a row's weight, label, distance and scale
BLOCK_ROWS = 2**14  # in a pass with temporary arrays, which then stay in the cache
RESIDENT_SHARE = 0.6  # of the free memory: rows that need more are loaded again in each step
MAX_SORTED = 128  # centres: up to here a sort of all pairs finds their neighbours sooner than heaps, which win by 512


def blocks(n: int) -> Iterator[slice]:
    """Cut `n` rows into slices of `BLOCK_ROWS`."""
    return (slice(first, first + BLOCK_ROWS) for first in range(0, n, BLOCK_ROWS))


class RowPartition(NamedTuple):
    """The consecutive rows from `first` on, as pieces that are in memory or are chunks of a Dask array."""

    space: MetricSpace
    first: int
    pieces: list[AnyPoints]
    weights: F64Array

    @property
    def nbytes(self) -> int:
        return sum(piece.nbytes for piece in self.pieces if isinstance(piece, Points))

    def delayed(self) -> Any:
        """Return a Dask task that loads the chunks on a worker, or None if the rows are in memory."""
        if not isinstance(self.pieces[0], DaskPoints):
            return None
        import dask

        pieces = [to_dask(piece.recipe()) for piece in self.pieces if isinstance(piece, DaskPoints)]
        space = dask.delayed(self.space, traverse=False)
        return dask.delayed(RowPartition)(space, self.first, pieces, np.array(self.weights))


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
        self.space = partition.space
        self.first = partition.first
        self.weights = partition.weights
        self.hardware = hardware
        n = len(partition.weights)
        free = hardware.free_memory()
        require(ROW_BYTES * n, free, f"clustering {n:,} rows")
        self.membership = Membership(hardware.upload(self.weights), self._no_labels(), hardware.allocate(n, np.float64))
        self._pieces = self._fit_pieces(partition, int(RESIDENT_SHARE * (free - ROW_BYTES * n)))
        self._bounds = np.cumsum([0, *map(len, self._pieces)])
        self._batch_size = AdaptiveSize(n)

    def _fit_pieces(self, partition: RowPartition, free_bytes: int) -> list[AnyPoints]:
        """Upload the pieces if they fit in `free_bytes`. Otherwise cut those in memory to a size that does."""
        hardware, pieces = self.hardware, partition.pieces
        needed = sum(piece.bytes_to_reach(hardware) if isinstance(piece, Points) else piece.nbytes for piece in pieces)
        if needed <= free_bytes:
            with contextlib.suppress(MemoryError):
                return [_load(piece).on(hardware) for piece in pieces]
        elif isinstance(pieces[0], Points):
            height = max(free_bytes * len(self.weights) // (2 * partition.nbytes), 1)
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
        return self.hardware.upload(np.broadcast_to(np.uint32(NO_LABEL), len(self.weights)))

    def clear_labels(self) -> None:
        self.membership = self.membership._replace(labels=self._no_labels())

    def distances(self) -> Iterator[tuple[int, F64Array, F64Array]]:
        """Yield, for each block of rows, its first row, its squared distances to the centres, and its weights."""
        distances = self.hardware.download(self.membership.distances)
        for rows in blocks(len(distances)):
            yield rows.start, distances[rows], self.weights[rows]

    def values_at(self, indices: I64Array) -> F64Array:
        """Return some rows, by their indices within the partition."""
        owners = np.searchsorted(self._bounds, indices, "right") - 1
        values = np.empty((len(indices), len(self.space.centre)))
        for owner in np.unique(owners).tolist():
            in_piece = owners == owner
            values[in_piece] = values_at(_load(self._pieces[owner]), indices[in_piece] - self._bounds[owner])
        return values


def _with_neighbours(space: MetricSpace, means: F64Array, hardware: Hardware, executor: SerialExecutor) -> Means:
    """Upload the centres, and list each one's nearest centres."""
    k = len(means)
    points = Points.unscaled(np.array(means)).on(hardware)
    if k > MAX_SORTED:
        distances, neighbours = DevicePoints((space, points), hardware).nearest(
            points, range(k), NEIGHBOURS, np.inf, executor
        )
    else:
        matrix = distance.distances(hardware, space.metric, space.columns, points, points, range(k), executor)
        neighbours = np.ascontiguousarray(matrix.argsort(axis=1)[:, :NEIGHBOURS])
        distances = np.take_along_axis(matrix, neighbours, axis=1)
    return Means(points, hardware.upload(distances), hardware.upload(neighbours))


def assign(
    part: DeviceRowPartition, executor: SerialExecutor, *_: Any, means: F64Array, scales: F64Array, afresh: bool
) -> RoundResult:
    """Label the rows. Return the change in the centres' sums, and how many labels changed."""
    hardware, space = part.hardware, part.space
    backend = centres.get_backend(hardware)
    device_means = _with_neighbours(space, means, hardware, executor)
    if afresh:
        part.clear_labels()
    sums: centres.FixedPoint | int = 0
    changed = 0
    for rows, points in part.batches():
        membership = Membership(*(hardware.take(array, rows) for array in part.membership))
        change, moved = backend.assign(hardware, space, points, device_means, membership, np.array(scales), executor)
        del points  # before the next batch is uploaded
        sums = sums + change
        changed += moved
    return RoundResult((sums, changed))


def cost(part: DeviceRowPartition, *_: Any, scale: float) -> RoundResult:
    """Return the weighted sum of the squared distances, times `scale`, in fixed point."""
    block_sums = (centres.fixed_point_sum(distances * weights * scale) for _, distances, weights in part.distances())
    return RoundResult(sum(block_sums))


def labels(part: DeviceRowPartition, *_: Any) -> RoundResult:
    return RoundResult(part.hardware.download(part.membership.labels).copy())


def rows_at(part: DeviceRowPartition, *_: Any, indices: I64Array) -> RoundResult:
    """Return those of the rows `indices`, counted among all rows, that are in this partition."""
    local = indices - part.first
    return RoundResult(part.values_at(local[(local >= 0) & (local < len(part.weights))]))


def draw(part: DeviceRowPartition, *_: Any, seed: int, rate: float) -> RoundResult:
    """Return each row with a chance of `rate` times its cost.

    A row's random number follows from its index among all rows, so the draws do not depend on the partitions.
    """
    rng = np.random.Generator(np.random.PCG64(seed).advance(part.first))
    drawn = [
        first + np.flatnonzero(rng.random(len(weights)) < rate * (distances * weights))
        for first, distances, weights in part.distances()
    ]
    return RoundResult(part.values_at(np.concatenate(drawn)))


def far_rows(part: DeviceRowPartition, *_: Any, count: int) -> RoundResult:
    """Return the `FarRows` of this partition: up to `count` rows that have weight, farthest first."""
    indices, found = np.empty(0, np.int64), np.empty(0)
    for first, distances, weights in part.distances():
        threshold = found[-1] if len(found) == count else 0
        farther = np.flatnonzero((distances > threshold) & (weights > 0))
        indices, found = np.append(indices, first + farther), np.append(found, distances[farther])
        kept = np.argsort(-found, kind="stable")[:count]
        indices, found = indices[kept], found[kept]
    all_labels = part.hardware.download(part.membership.labels)
    return RoundResult(FarRows(found, part.values_at(indices), part.weights[indices], all_labels[indices]))
