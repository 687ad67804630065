"""Lloyd's k-means as MapReduce: each partition assigns its own rows and sums them by centre, and the sums are added.

Sums are in fixed point, so the result has the same bits however the rows are partitioned. Between steps, a partition
keeps its rows' labels and reports only the change in the sums. This file is the caller's side; `partition` has the
workers'.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.spatial.distance
from numpy.typing import NDArray

from coresift import dispatch
from coresift.data.points import AnyPoints, evenly_spaced
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Exchange
from coresift.kernels.distance import MetricSpace, Points
from coresift.kernels.distance.centres import LOW_BITS, FixedPoint, Labels, from_fixed_point, scale_for
from coresift.kernels.hardware import Cpu
from coresift.kernels.types import F64Array, I64Array
from coresift.neighbors import partition
from coresift.neighbors.partition import ROW_BYTES, DeviceRowPartition, FarRows, RowPartition

PASS_BYTES = 16  # on the host, for each row while labels are gathered or first centres are drawn
CENTRE_BYTES = 1000  # for a centre's list of neighbours
CENTRE_COLUMN_BYTES = 32  # for the copies of each of a centre's numbers
MAX_RESCALINGS = 12  # passes for one cost; each shrinks the bound on it by up to 58 bits
RANGE_PROBES = 64  # rows from which `check_range` judges the spacing of the data
NO_SUMS = np.empty(0)  # as the scales of a step: label the rows, and sum nothing


def centres_bytes(k: int, columns: int) -> int:
    """Return the memory that `k` centres take during a step."""
    return k * (CENTRE_BYTES + CENTRE_COLUMN_BYTES * columns)


def sums_bytes(k: int, columns: int, settings: Settings) -> int:
    """Return the memory for the centres' sums, of two words each: a set for each thread, and about four more."""
    return 16 * k * (columns + 1) * (settings.thread_count + 4)


class Fit(NamedTuple):
    """Where Lloyd's steps ended, from one start."""

    cost: float
    centres: F64Array
    steps: int


class Lloyd:
    """Weighted rows that are partitioned among workers, with the passes over them that k-means needs.

    `open_lloyd` makes one. Labels and costs are those for the centres of the last `assign`.
    """

    def __init__(
        self, partitions: Exchange, space: MetricSpace, weights: F64Array, advance_progress: Callable[[int], None]
    ) -> None:
        self.weights = weights
        self._partitions = partitions
        self._space = space
        self._advance_progress = advance_progress
        self._total_weight = float(weights.sum())
        self._row_scale = scale_for(self._total_weight * (space.radius or 1.0))
        self._weight_scale = scale_for(self._total_weight)

    def assign(self, centres: F64Array, afresh: bool = True, summing: bool = False) -> tuple[FixedPoint, int]:
        """Label each row with its nearest centre. Return the change in the sums, if `summing`, and the rows that moved.

        With `afresh`, the last labels are forgotten first, so that the change in the sums is the whole of them.
        """
        scales = np.array([self._row_scale, self._weight_scale]) if summing else NO_SUMS
        found = self._partitions.round(partition.assign, means=centres, scales=scales, afresh=afresh)
        return np.sum([sums for sums, _ in found], axis=0), sum(changed for _, changed in found)

    def cost(self) -> float:
        """Return the weighted sum of the squared distances to the centres.

        A fixed-point sum needs a bound on its result. Far outliers make the first bound so loose that few bits are
        left, and the sum is then repeated under a bound that follows from the last result.
        """
        bound = self._total_weight * self._space.diameter
        for _ in range(MAX_RESCALINGS):
            scale = scale_for(bound)
            cost = float(from_fixed_point(np.sum(self._partitions.round(partition.cost, scale=scale), axis=0))) / scale
            if cost > bound * 2.0**-12:
                break
            bound = 2 * cost + bound * 2.0**-58
        return cost

    def check_range(self, cost: float) -> None:
        """Refuse a fit if rounding in the sums rivals both the clusters' spread and the spacing of a few rows."""
        resolution = 2.0**-LOW_BITS / self._row_scale * len(self.weights) / self._total_weight

        def is_blurred(length: float | F64Array, offset: float | F64Array) -> NDArray[np.bool_]:
            """Whether a length is lost to fixed point, or to float64 at that offset from the space's centre."""
            return np.asarray((resolution > 1e-6 * length) | (offset * 2.0**-52 > 1e-3 * length))

        if not is_blurred((cost / self._total_weight) ** 0.5, self._space.radius):
            return
        rows = self.rows_at(evenly_spaced(len(self.weights), RANGE_PROBES))
        gaps = scipy.spatial.distance.cdist(rows, rows, "chebyshev")
        spacing = gaps.min(axis=1, where=gaps > 1e-9 * np.abs(rows).max(axis=1), initial=np.inf)
        if is_blurred(spacing, np.abs(rows - self._space.centre).max(axis=1)).mean() > 0.25:
            raise ValueError(
                f"X has rows {self._space.radius:.3g} from its middle, and others {spacing.min():.3g} apart: too "
                "wide a range for exact means; remove any fill values that stand for missing data"
            )

    def labels(self) -> Labels:
        return np.concatenate(self._partitions.round(partition.labels))

    def rows_at(self, indices: I64Array) -> F64Array:
        """Fetch some rows from the workers. `indices` must ascend."""
        return np.concatenate(self._partitions.round(partition.rows_at, indices=indices))

    def draw(self, seed: int, rate: float) -> F64Array:
        """Return each row with a chance of `rate` times its cost."""
        return np.concatenate(self._partitions.round(partition.draw, seed=seed, rate=rate))

    def _unscale(self, sums: FixedPoint) -> tuple[F64Array, F64Array]:
        """Return each cluster's weighted sum of offsets from the space's centre, and its weight."""
        totals = from_fixed_point(sums)
        return totals[:, :-1] / self._row_scale, totals[:, -1] / self._weight_scale

    def _means(self, sums: FixedPoint, previous: F64Array) -> F64Array:
        """Return the next centres. An empty cluster takes the row that is farthest from its centre, if there is one."""
        offsets, weights = self._unscale(sums)
        empty = np.flatnonzero(weights <= 0)
        if len(empty):
            by_partition = self._partitions.round(partition.far_rows, count=len(empty))
            far = FarRows(*map(np.concatenate, zip(*by_partition, strict=True)))
            for cluster, i in zip(empty, np.argsort(-far.distances, kind="stable"), strict=False):
                weight, donor = far.weights[i], far.labels[i]
                offset = (far.values[i] - self._space.centre) * weight
                offsets[cluster], weights[cluster] = offset, weight
                if weights[donor] > weight * (1 + 1e-9):  # a cluster keeps its only row
                    offsets[donor] -= offset
                    weights[donor] -= weight
        filled = weights[:, None] > 0
        return np.where(filled, self._space.centre + offsets / np.where(filled, weights[:, None], 1), previous)

    def _variance(self, sums: FixedPoint, centres: F64Array) -> float:
        """Return the mean variance of the columns. It follows from the cost and the `sums` of the last `assign`."""
        offsets, weights = self._unscale(sums)
        weights = weights[:, None]
        mean = offsets.sum(axis=0) / self._total_weight
        gaps = centres - self._space.centre - mean
        spread = self.cost() + (2 * gaps * (offsets - weights * mean) - weights * gaps**2).sum()
        return max(float(spread), 0.0) / (self._total_weight * len(mean))

    def descend(self, centres: F64Array, max_steps: int, tolerance: float) -> Fit:
        """Run Lloyd's steps from some first centres.

        Stop as scikit-learn does: when no label changes, or the centres' squared moves add up to at most `tolerance`
        times the columns' mean variance.
        """
        sums, _ = self.assign(centres, summing=True)
        min_shift = tolerance * self._variance(sums, centres) if tolerance else 0.0
        for step in range(1, max_steps + 1):
            previous, centres = centres, self._means(sums, centres)
            change, changed = self.assign(centres, afresh=False, summing=True)
            sums = sums + change
            self._advance_progress(1)
            if ((centres - previous) ** 2).sum() <= min_shift:
                break
            if not changed:  # scikit-learn sees this one step later, and counts that step
                return Fit(self.cost(), centres, min(step + 1, max_steps))
        return Fit(self.cost(), centres, step)


def _cut(space: MetricSpace, points: AnyPoints, weights: F64Array, count: int) -> list[RowPartition]:
    """Cut the rows into up to `count` partitions of about equal size. A Dask array is cut between its chunks."""
    n = len(points)
    if isinstance(points, Points):
        bounds = sorted({n * i // count for i in range(count + 1)})
        groups = [[slice(first, last)] for first, last in itertools.pairwise(bounds)]
    else:
        groups = [list(cuts) for _, cuts in itertools.groupby(points.cuts(), lambda cut: cut.start * count // n)]
    return [
        RowPartition(space, cuts[0].start, list(map(points.take, cuts)), weights[cuts[0].start : cuts[-1].stop])
        for cuts in groups
    ]


@contextlib.contextmanager
def open_lloyd(
    space: MetricSpace,
    points: AnyPoints,
    weights: F64Array,
    k: int,
    steps: int,
    settings: Settings,
    held_bytes: int = 0,
) -> Iterator[Lloyd]:
    """Choose devices for about `steps` steps with `k` centres, and place the rows there for the length of the block.

    The caller will hold `held_bytes` of the host's memory meanwhile.
    """
    n, columns = len(points), len(space.centre)
    seconds = n * (k + 20) * (columns + 10) * 1e-11 * steps / 2
    size = points.nbytes + ROW_BYTES * n
    device_id = points.device_id if isinstance(points, Points) else None
    with (
        dispatch.executor(settings, seconds, 0, ("distance",), device_id, divisible=size) as executor,
        executor.progress(steps) as advance_progress,
    ):
        host_bytes = held_bytes + PASS_BYTES * n + centres_bytes(k, columns)
        if settings.client is None and executor.device.gpu is None:
            host_bytes += ROW_BYTES * n
        if isinstance(points, Points) and device_id is None:
            host_bytes += points.bytes_to_reach(Cpu())
        settings.require(host_bytes, f"{k:,} clusters of {n:,} rows")
        # A Dask array's chunks are read where the work is, so all workers share them, however short the work.
        count = executor.count_workers(seconds if isinstance(points, Points) else 1e9, steps, size)
        replicas = [executor.broadcast(part, DeviceRowPartition) for part in _cut(space, points, weights, count)]
        with contextlib.closing(executor.exchange(replicas, mail=False)) as partitions:
            yield Lloyd(partitions, space, weights, advance_progress)
