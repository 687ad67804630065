"""The oracle of log det(I + K / noise), by an incremental Cholesky factor (Chen, Zhang and Zhou, NeurIPS 2018).

A candidate's gain is ln(1 + r / noise). Its *residual* r is its diagonal entry of K less the part that the picks
explain. The oracle keeps the inverse of the picks' Cholesky factor, which grows by a row for each pick. A candidate's
own row of the factor is computed when it is needed and not kept, so memory is k² and not n × k.
"""

from typing import NamedTuple

import numpy as np

from coresift.kernels import distance
from coresift.kernels.distance import Array, Metric, Points
from coresift.kernels.gain import get_backend
from coresift.kernels.gain.host import Oracle, OracleFactory
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array, I64Array

BATCH_PRODUCTS = 2**21  # the most kernel values, picks times candidates, that are held at once
PRODUCT_BYTES = 16  # so that a batch takes at most half of the memory
FACTOR_BYTES = 32  # for each entry of the factor, counting the copies that exist while it grows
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
    return lambda _, n_concurrent: DeterminantOracle(gram, points, hardware, (free_bytes - needed) // n_concurrent)


class DeterminantOracle(Oracle):
    """The picks so far, and the inverse of their Cholesky factor. `points` are the rows of `gram` on the device."""

    def __init__(self, gram: Gram, points: Points, hardware: Hardware, memory: int) -> None:
        self._gram = gram
        self._points = points
        self._hardware = hardware
        self._memory = memory
        self._picks = np.empty(0, np.int64)
        self._inverse = np.zeros((0, 0))  # on the host, with spare rows and columns
        self._uploaded: tuple[Points, Array] | None = None  # the picks' rows and the inverse, until the next pick
        self._min_residual = -INDEFINITE * gram.diagonal.max()

    def _products(self, rows: Points, columns: I64Array, thread_pool: ThreadPool) -> Array:
        """Return `Gram.metric` between `rows` and the candidates `columns`, on the device."""
        pairs = distance.get_backend(self._hardware).pairs
        return pairs(self._hardware, self._gram.metric, 0, rows, self._points, columns, thread_pool)

    def _gains_of(self, residuals: F64Array) -> F64Array:
        if self._gram.metric == Metric.GIVEN and residuals.min(initial=0) < self._min_residual:
            raise ValueError("X is not positive semidefinite, so it is no kernel matrix")
        return np.log1p(np.maximum(residuals, 0) / self._gram.noise)

    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        gram, hardware = self._gram, self._hardware
        residuals = gram.diagonal[candidates]
        size = len(self._picks)
        if size:
            if self._uploaded is None:
                rows = gram.points.take(self._picks).on(hardware)
                self._uploaded = rows, hardware.upload(self._inverse[:size, :size])
            rows, inverse = self._uploaded

            def explained(first: int, last: int) -> F64Array:
                products = self._products(rows, candidates[first:last], thread_pool)
                return get_backend(hardware).squared_projections(hardware, products, gram.decay, inverse, thread_pool)

            batch_size = AdaptiveSize(max(min(BATCH_PRODUCTS, self._memory // PRODUCT_BYTES) // size, 1))
            residuals -= np.concatenate([np.empty(0), *batch_size.runs(explained, 0, len(candidates))])
        return self._gains_of(residuals)

    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        gram = self._gram
        before = len(self._picks)
        self._picks = np.append(self._picks, picks)
        self._uploaded = None
        size = len(self._picks)
        if size > len(self._inverse):
            require(FACTOR_BYTES * size**2, self._memory, f"the Cholesky factor of {size:,} picks")
            self._inverse = np.pad(self._inverse, (0, size + size // 4 - len(self._inverse)))

        products = self._products(gram.points.take(picks).on(self._hardware), self._picks, thread_pool)
        residuals = np.empty(len(picks))
        for i, row in enumerate(self._hardware.download(products), before):
            # einsum, because the order of BLAS's sums depends on its threads
            inverse = self._inverse[:i, :i]
            factor_row = np.einsum("ij,j", inverse, np.exp(-gram.decay * row[:i]) if gram.decay else row[:i])
            residual = gram.diagonal[self._picks[i]] - np.einsum("i,i", factor_row, factor_row)
            residuals[i - before] = residual
            self._inverse[i, : i + 1] = np.append(-np.einsum("i,ij", factor_row, inverse), 1)
            self._inverse[i, : i + 1] /= np.sqrt(max(residual, 0) + gram.noise)
            thread_pool.tick(0)
        return self._gains_of(residuals)
