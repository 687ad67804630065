"""The oracle of log det(I + K / noise), by an incremental Cholesky factor (Chen, Zhang and Zhou, NeurIPS 2018).

The inverse of the picks' factor grows by a row for each pick. A candidate's own row is not kept, but made when it is
asked for, so memory is k² and not n × k.
"""

from typing import NamedTuple

import numpy as np

from coresift.kernels import distance
from coresift.kernels.distance import Array, Metric, Points
from coresift.kernels.gain import get_backend
from coresift.kernels.gain.host import Oracle, Oracles
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array, I64Array

BATCH_PRODUCTS = 2**21
FACTOR_BYTES = 32  # for each entry, while it grows
INDEFINITE = 1e-4  # of the largest diagonal entry: a residual further below 0 is not the rounding of float32 input


class Gram(NamedTuple):
    """K is `metric` between the rows or, if `decay` is not 0, ``exp(-decay * metric)``."""

    metric: Metric
    cloud: Points
    decay: float
    diagonal: F64Array
    noise: float


def determinant_oracles(gram: Gram, hardware: Hardware) -> Oracles:
    needed, free = gram.cloud.bytes_to_reach(hardware), hardware.free_memory()
    require(needed, free, f"a kernel on {len(gram.cloud):,} rows")
    cloud = gram.cloud.on(hardware)
    return lambda _, sharers: DeterminantOracle(gram, cloud, hardware, (free - needed) // sharers)


class DeterminantOracle(Oracle):
    def __init__(self, gram: Gram, cloud: Points, hardware: Hardware, memory: int) -> None:
        self._gram, self._cloud, self._hardware, self._memory = gram, cloud, hardware, memory
        self._picks, self._inverse = np.empty(0, np.int64), np.zeros((0, 0))
        self._here: tuple[Points, Array] | None = None
        self._lowest = -INDEFINITE * gram.diagonal.max()

    def _products(self, rows: Points, among: I64Array, thread_pool: ThreadPool) -> Array:
        pairs = distance.get_backend(self._hardware).pairs
        return pairs(self._hardware, self._gram.metric, 0, rows, self._cloud, among, thread_pool)

    def _gains(self, residuals: F64Array) -> F64Array:
        if self._gram.metric == Metric.GIVEN and residuals.min(initial=0) < self._lowest:
            raise ValueError("X is not positive semidefinite, so it is no kernel matrix")
        return np.log1p(np.maximum(residuals, 0) / self._gram.noise)

    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        residuals, hardware, size = self._gram.diagonal[candidates], self._hardware, len(self._picks)
        if size:
            if self._here is None:
                rows = self._gram.cloud.take(self._picks).on(hardware)
                self._here = rows, hardware.upload(self._inverse[:size, :size])
            rows, inverse = self._here

            def explained(first: int, last: int) -> F64Array:
                products = self._products(rows, candidates[first:last], thread_pool)
                return get_backend(hardware).residuals(hardware, products, self._gram.decay, inverse, thread_pool)

            width = AdaptiveSize(max(min(BATCH_PRODUCTS, self._memory // 16) // size, 1))
            residuals -= np.concatenate([np.empty(0), *width.runs(explained, 0, len(candidates))])
        return self._gains(residuals)

    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        gram, residuals, before = self._gram, np.empty(len(picks)), len(self._picks)
        self._picks, self._here = np.append(self._picks, picks), None
        if (size := len(self._picks)) > len(self._inverse):
            require(FACTOR_BYTES * size**2, self._memory, f"the Cholesky factor of {size:,} picks")
            self._inverse = np.pad(self._inverse, (0, size + size // 4 - len(self._inverse)))
        products = self._products(gram.cloud.take(picks).on(self._hardware), self._picks, thread_pool)
        for size, row in enumerate(self._hardware.download(products), before):
            inverse = self._inverse[:size, :size]
            own = np.einsum("ij,j", inverse, np.exp(-gram.decay * row[:size]) if gram.decay else row[:size])
            residuals[size - before] = residual = gram.diagonal[self._picks[size]] - np.einsum("i,i", own, own)
            # einsum, because the order of BLAS's sums depends on its threads
            self._inverse[size, : size + 1] = np.append(-np.einsum("i,ij", own, inverse), 1)
            self._inverse[size, : size + 1] /= np.sqrt(max(residual, 0) + gram.noise)
            thread_pool.tick(0)
        return self._gains(residuals)
