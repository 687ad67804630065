"""The oracle of log det(I + K / noise), by an incremental Cholesky factor (Chen, Zhang and Zhou, NeurIPS 2018).

A candidate's gain is ln(1 + r / noise). Its *residual* r is its diagonal entry of K less the part that the picks
explain, which is the squared length of its row of the factor. Where memory allows, the rows are kept, and a candidate
pays only for the picks since it was last asked about. Otherwise its row is made anew, and memory is k² and not n × k.
"""

from typing import NamedTuple

import numpy as np

from coresift.kernels import distance
from coresift.kernels import vectors as v
from coresift.kernels.distance import Metric, Points
from coresift.kernels.gain import SLAB, KeptRows, PickedFactor, get_backend
from coresift.kernels.gain.host import Oracle, OracleFactory
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import kernel, step
from coresift.kernels.memory import repeated, require
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array, I64Array

BATCH_ENTRIES = 2**21  # the most entries of rows, picks times candidates, that a batch holds
ENTRY_BYTES = 32  # so that a batch takes at most a quarter of the memory
FACTOR_BYTES = 32  # for each entry of the factor, counting the copies that exist while it grows
KEPT_SHARE = 0.25  # of the memory, for the kept rows; and as much again while they grow
KEPT_GROWTH = 4  # so that copying them costs little
MAX_KEPT_BYTES = 2**31
INDEFINITE = 1e-4  # of the largest diagonal entry: a residual further below 0 is not the rounding of float32 input


class Gram(NamedTuple):
    """A kernel matrix K, as a recipe: `metric` between the rows or, if `decay` is not 0, ``exp(-decay * metric)``."""

    metric: Metric
    points: Points
    decay: float
    diagonal: F64Array
    noise: float


def determinant_oracles(gram: Gram, hardware: Hardware) -> OracleFactory:
    """Upload the rows, and return a factory of oracles that share them."""
    needed = gram.points.bytes_to_reach(hardware)
    free_bytes = hardware.free_memory()
    require(needed, free_bytes, f"a kernel on {len(gram.points):,} rows")
    points = gram.points.on(hardware)

    def start(n_candidates: int, n_concurrent: int) -> Oracle:
        return DeterminantOracle(gram, points, hardware, n_candidates, (free_bytes - needed) // n_concurrent)

    return start


@step
def _dot(a: F64Array, b: F64Array, size: int) -> float:
    whole = size - size % 16
    sums = v.sixteen_doubles(a, 0) * 0.0
    for column in range(0, whole, 16):
        sums = v.add_product(sums, v.sixteen_doubles(a, column), v.sixteen_doubles(b, column))
    total = v.total(sums)
    for column in range(np.uint64(whole), np.uint64(size)):
        total += a[column] * b[column]
    return total


@kernel
def _append_pick(factor: F64Array, size: int, diagonal: float, noise: float) -> float:
    """Finish row `size` of the factor, which holds the pick's kernel values with those before. Return its residual."""
    row = factor[size]
    for column in range(size):
        row[column] = (row[column] - _dot(factor[column], row, column)) * factor[column, column]
    residual = diagonal - _dot(row, row, size)
    row[size] = 1 / np.sqrt(max(residual, 0.0) + noise)
    return residual


class DeterminantOracle(Oracle):
    """The picks so far, and their Cholesky factor. `points` are the rows of `gram` on the device."""

    batch = 128
    eager_share = 0.1  # a gain takes little longer than ranking its bound, since the kept rows hold most of it

    def __init__(self, gram: Gram, points: Points, hardware: Hardware, n_candidates: int, memory: int) -> None:
        self._gram = gram
        self._points = points
        self._hardware = hardware
        self._memory = memory
        self._min_residual = -INDEFINITE * gram.diagonal.max()

        self._picks = np.empty(0, np.int64)
        self._factor = np.zeros((0, 0))  # on the host
        self._uploaded = PickedFactor(gram.metric, points, gram.decay, self._picks, self._factor)  # it may lag behind

        slab_bytes = (8 * SLAB + 4) * len(points)
        self._max_slabs = int(min(KEPT_SHARE * memory, MAX_KEPT_BYTES) // slab_bytes) if n_candidates else 0
        lengths = hardware.upload(repeated(np.uint32(0), len(points) if self._max_slabs else 1))
        self._kept = KeptRows(hardware.allocate((0, len(points), SLAB), np.float64), lengths)

    def _gains_of(self, residuals: F64Array) -> F64Array:
        if self._gram.metric == Metric.GIVEN and residuals.min(initial=0) < self._min_residual:
            raise ValueError("X is not positive semidefinite, so it is no kernel matrix")
        return np.log1p(np.maximum(residuals, 0) / self._gram.noise)

    def _upload_new_picks(self) -> None:
        hardware, factor = self._hardware, self._uploaded.factor
        new = slice(self._uploaded.picks.shape[0], len(self._picks))
        if new.start == new.stop:
            return
        if factor.shape != self._factor.shape:
            factor = hardware.upload(self._factor)
        else:
            hardware.put(factor, new, self._factor[new])
        self._uploaded = self._uploaded._replace(picks=hardware.upload(self._picks), factor=factor)

    def _make_room(self) -> None:
        """Let the kept rows hold an entry for each pick, if memory allows."""
        old = self._kept.entries
        n_slabs = min(max(KEPT_GROWTH * old.shape[0], -(-len(self._picks) // SLAB)), self._max_slabs)
        if len(self._picks) <= SLAB * old.shape[0] or n_slabs == old.shape[0]:
            return
        try:
            entries = self._hardware.allocate((n_slabs, *old.shape[1:]), np.float64)
        except MemoryError:  # another process took what was free; kept rows only save time
            self._max_slabs = old.shape[0]
            return
        self._hardware.put(entries, slice(old.shape[0]), old)
        self._kept = self._kept._replace(entries=entries)

    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        residuals = self._gram.diagonal[candidates]
        if len(self._picks):
            self._upload_new_picks()
            self._make_room()
            explained_variances = get_backend(self._hardware).explained_variances

            def explained(first: int, last: int) -> F64Array:
                batch = candidates[first:last]
                return explained_variances(self._hardware, self._uploaded, self._kept, batch, thread_pool)

            batch_size = AdaptiveSize(max(min(BATCH_ENTRIES, self._memory // ENTRY_BYTES) // len(self._picks), 1))
            residuals -= np.concatenate([np.empty(0), *batch_size.runs(explained, 0, len(candidates))])
        return self._gains_of(residuals)

    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        gram, hardware = self._gram, self._hardware
        before = len(self._picks)
        self._picks = np.append(self._picks, picks)
        size = len(self._picks)
        if size > len(self._factor):
            require(FACTOR_BYTES * size**2, self._memory, f"the Cholesky factor of {size:,} picks")
            old, side = self._factor, -(-(size + size // 4) // SLAB) * SLAB
            self._factor = v.aligned_zeros((side, side), np.float64)
            self._factor[: len(old), : len(old)] = old

        new_rows, pairs = gram.points.take(picks).on(hardware), distance.get_backend(hardware).pairs
        products = pairs(hardware, gram.metric, 0, new_rows, self._points, self._picks, thread_pool)
        residuals = np.empty(len(picks))
        for i, row in enumerate(hardware.download(products), before):
            self._factor[i, :i] = np.exp(-gram.decay * row[:i]) if gram.decay else row[:i]
            residuals[i - before] = _append_pick(self._factor, i, gram.diagonal[self._picks[i]], gram.noise)
            thread_pool.tick(0)
        return self._gains_of(residuals)
