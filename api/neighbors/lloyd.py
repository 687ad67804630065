"""Lloyd's k-means as MapReduce: each rank assigns its own rows and sums them by centre, and all add up the sums.

Sums are in fixed point, so the result has the same bits however the rows are partitioned. Between steps, a rank keeps
its rows' labels and contributes only the change in the sums. Sums and centres stay on the device.
Invariant: all ranks call the same methods of `Lloyd` with the same arguments, and get the same results.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
import scipy
from numpy.typing import NDArray

from coresift.data.points import evenly_spaced
from coresift.dispatch.communicator import Communicator
from coresift.kernels import distance
from coresift.kernels.distance import Array, Points
from coresift.kernels.distance.centres import (
    LOW_BITS,
    NEIGHBOURS,
    Means,
    from_fixed_point,
    get_backend,
    scale_for,
    unscale,
)
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.distance.sparse_rows import SparsePoints
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.memory import repeated
from coresift.kernels.types import F64Array, I64Array
from coresift.neighbors.partition import DeviceRowPartition, FarRows, RowPartition

Value = TypeVar("Value")

MAX_RESCALINGS = 12  # passes for one cost; each shrinks the bound on it by up to 58 bits
RANGE_PROBES = 64  # rows from which `check_range` judges the spacing of the data
MIN_SHARED_CENTRES = 128  # for fewer, each rank finds all their neighbours sooner than it could gather them
MIN_LENGTH = 1e-9  # of a mean of unit vectors: a shorter one is rounding
NO_SUMS = np.empty(0)  # as the scales of a step: label the rows, and sum nothing


class Descent(NamedTuple):
    """Lloyd's steps from one start, so far. The labels and the sums follow from it."""

    centres: F64Array
    steps: int = 0
    min_shift: float | None = None
    """The sum of squared moves at which the steps stop. It is found before the first."""


class Fit(NamedTuple):
    """Where Lloyd's steps ended, from one start."""

    cost: float
    centres: F64Array
    steps: int


class Lloyd:
    """One rank's view of `n` weighted rows, with the passes over all of them that k-means needs.

    Labels and costs are those for the centres of the last `assign` or step.
    """

    def __init__(
        self, partition: RowPartition, thread_pool: ThreadPool, comm: Communicator, n: int, total_weight: float
    ) -> None:
        self.part = DeviceRowPartition(partition, comm.hardware)
        self.comm = comm
        self.n = n
        self._thread_pool = thread_pool
        self._hardware = comm.hardware
        self._backend = get_backend(comm.hardware)
        self._space = partition.space
        self._total_weight = total_weight
        self._wants_neighbours: dict[int, bool] = {}  # by the number of centres, if any rank does
        self._scales = np.array([scale_for(total_weight * (self._space.radius or 1.0)), scale_for(total_weight)])

    def descend(
        self,
        start: Descent,
        max_steps: int,
        tolerance: float,
        after_step: Callable[[Callable[[], Descent]], None] = lambda _: None,
        on_sphere: bool = False,
    ) -> Fit:
        """Run Lloyd's steps. If another follows a step, `after_step` gets a function that says where they stand.

        Stop as scikit-learn does: when no label changes, or the centres' squared moves add up to at most `tolerance`
        times the columns' mean variance. With `on_sphere`, each mean is scaled to length 1 (Dhillon and Modha 2001).
        """
        hardware = self._hardware
        centres, steps, min_shift = hardware.upload(np.array(start.centres)), start.steps, start.min_shift
        self.part.clear_labels()
        sums, _ = self._step(centres)
        if min_shift is None:
            min_shift = tolerance * self._variance(sums, start.centres) if tolerance else 0.0
        while True:
            centres, shift = (self._move_on_sphere if on_sphere else self._move)(sums, centres)
            change, changed = self._step(centres)
            sums = hardware.call(operator.add, sums, change)
            steps += 1
            if shift <= min_shift or steps == max_steps:
                break
            if not changed:
                steps += 1  # scikit-learn sees this one step later, and counts that step
                break
            after_step(lambda: Descent(hardware.download(centres), steps, min_shift))  # noqa: B023
        return Fit(self.cost(), hardware.download(centres), steps)

    def _step(self, centres: Array) -> tuple[Array, int]:
        """Assign all rows. Return the change in the sums, and how many labels changed."""
        return self.comm.all_reduce(self.part.assign(self._with_neighbours(centres), self._scales, self._thread_pool))

    def assign(self, centres: F64Array, afresh: bool = True) -> None:
        """Label each row with its nearest centre.

        Unless `afresh`, a row first tries the centre of its last label, which must still be one of them.
        """
        if afresh:
            self.part.clear_labels()
        self.part.assign(self._with_neighbours(self._hardware.upload(np.array(centres))), NO_SUMS, self._thread_pool)

    def _with_neighbours(self, centres: Array) -> Means:
        """List each centre's nearest centres. That compares all pairs, so each rank makes a share of the lists."""
        hardware, comm, space = self._hardware, self.comm, self.part.device_space
        k = centres.shape[0]
        points = Points(centres, hardware.upload(repeated(1.0, k)))
        if k not in self._wants_neighbours:
            is_dense = not isinstance(self.part.given.pieces[0], SparsePoints)
            own = is_dense and self._backend.wants_neighbours(space, len(self.part), k, self.part.cache_bytes)
            self._wants_neighbours[k] = any(comm.all_gather(own))
        if not self._wants_neighbours[k]:
            return Means(points, hardware.allocate((k, 0), np.float64), hardware.allocate((k, 0), np.int64))
        if k <= self._backend.MAX_SORTED:
            matrix = distance.distances(
                hardware, space.metric, space.columns, points, points, range(k), self._thread_pool
            )
            neighbours = np.ascontiguousarray(matrix.argsort(axis=1)[:, :NEIGHBOURS])
            return Means(points, np.take_along_axis(matrix, neighbours, axis=1), neighbours)

        def lists_of(share: slice) -> tuple[Array, Array]:
            search = DevicePoints((space, points), hardware)
            return search.nearest_on_device(search.part(share), range(k), min(k, NEIGHBOURS), np.inf, self._thread_pool)

        if comm.size == 1 or k <= max(MIN_SHARED_CENTRES, comm.size):
            return Means(points, *lists_of(slice(k)))
        by_rank = comm.all_gather(lists_of(slice(k * comm.rank // comm.size, k * (comm.rank + 1) // comm.size)))
        return Means(points, *map(hardware.concatenate, zip(*by_rank, strict=True)))

    def _move(self, sums: Array, centres: Array) -> tuple[Array, float]:
        """Return the next centres, and the sum of their squared moves."""
        hardware = self._hardware
        if moved := self._backend.move_centres(hardware, self.part.device_space, sums, self._scales, centres):
            return moved
        previous = hardware.download(centres)
        means = self._refill(*unscale(hardware.download(sums), self._scales), previous)
        return hardware.upload(means), float(((means - previous) ** 2).sum())

    def _move_on_sphere(self, sums: Array, centres: Array) -> tuple[Array, float]:
        """As `_move`. A cluster whose directions cancel out keeps its centre."""
        previous, means = map(self._hardware.download, (centres, self._move(sums, centres)[0]))
        lengths = np.sqrt(np.einsum("ij,ij->i", means, means))
        means /= np.maximum(lengths, MIN_LENGTH)[:, None]
        means[lengths < MIN_LENGTH] = previous[lengths < MIN_LENGTH]
        moves = means - previous
        return self._hardware.upload(means), float(np.einsum("ij,ij->", moves, moves))

    def _refill(self, offsets: F64Array, weights: F64Array, previous: F64Array) -> F64Array:
        """Return the means once each empty cluster has taken the row farthest from its centre, if there is one."""
        empty = np.flatnonzero(weights <= 0)
        by_rank = self.comm.all_gather(self.part.far_rows(len(empty)))
        far = FarRows(*map(np.concatenate, zip(*by_rank, strict=True)))
        for cluster, i in zip(empty, np.argsort(-far.distances, kind="stable"), strict=False):
            weight, donor = far.weights[i], far.labels[i]
            offset = (far.values[i] - self._space.centre) * weight
            offsets[cluster], weights[cluster] = offset, weight
            if weights[donor] > weight * (1 + 1e-9):  # a cluster keeps its only row
                offsets[donor] -= offset
                weights[donor] -= weight
        filled = weights[:, None] > 0
        return np.where(filled, self._space.centre + offsets / np.where(filled, weights[:, None], 1), previous)

    def _variance(self, sums: Array, centres: F64Array) -> float:
        """Return the mean variance of the columns. It follows from the cost and the `sums` of the last step."""
        offsets, weights = unscale(self._hardware.download(sums), self._scales)
        weights = weights[:, None]
        mean = offsets.sum(axis=0) / self._total_weight
        gaps = centres - self._space.centre - mean
        spread = self.cost() + (2 * gaps * (offsets - weights * mean) - weights * gaps**2).sum()
        return max(float(spread), 0.0) / (self._total_weight * len(mean))

    def cost(self) -> float:
        """Return the weighted sum of the squared distances to the centres.

        A fixed-point sum needs a bound on its result. Far outliers make the first bound so loose that few bits are
        left, and the sum is then repeated under a bound that follows from the last result.
        """
        bound = self._total_weight * self._space.diameter
        for _ in range(MAX_RESCALINGS):
            scale = scale_for(bound)
            cost = float(from_fixed_point(self.comm.all_reduce(self.part.cost(scale)))) / scale
            if cost > bound * 2.0**-12:
                break
            bound = 2 * cost + bound * 2.0**-58
        return cost

    def check_range(self, cost: float) -> None:
        """Refuse a fit if rounding in the sums rivals both the clusters' spread and the spacing of a few rows."""
        resolution = 2.0**-LOW_BITS / self._scales[0] * self.n / self._total_weight

        def is_blurred(length: float | F64Array, offset: float | F64Array) -> NDArray[np.bool_]:
            """Whether a length is lost to fixed point, or to float64 at that offset from the space's centre."""
            return np.asarray((resolution > 1e-6 * length) | (offset * 2.0**-52 > 1e-3 * length))

        if not is_blurred((cost / self._total_weight) ** 0.5, self._space.radius):
            return
        rows = self.rows_at(evenly_spaced(self.n, RANGE_PROBES))
        gaps = scipy.spatial.distance.cdist(rows, rows, "chebyshev")
        spacing = gaps.min(axis=1, where=gaps > 1e-9 * np.abs(rows).max(axis=1), initial=np.inf)
        if is_blurred(spacing, np.abs(rows - self._space.centre).max(axis=1)).mean() > 0.25:
            raise ValueError(
                f"X has rows {self._space.radius:.3g} from its middle, and others {spacing.min():.3g} apart: too "
                "wide a range for exact means; remove any fill values that stand for missing data"
            )

    def rows_at(self, indices: I64Array) -> F64Array:
        """Return some rows, from whichever ranks have them. `indices` must ascend."""
        own = indices - self.part.first
        return np.concatenate(self.comm.all_gather(self.part.values_at(own[(own >= 0) & (own < len(self.part))])))

    def draw(self, seed: int, rate: float) -> F64Array:
        """Return each row with a chance of `rate` times its cost."""
        return np.concatenate(self.comm.all_gather(self.part.draw(seed, rate)))

    def in_turn(self, total: Value, add_own: Callable[[Value], Value]) -> Value:
        """Pass a total through the ranks, one at a time, so that a sum of floats rounds as in a single pass."""
        for rank in range(self.comm.size):
            sent: list[Value] = [add_own(total)] if rank == self.comm.rank else []
            (total,) = self.comm.all_gather(sent)[rank]
        return total
