"""The embeddings of rows, and the prediction from a rating's three."""

from collections.abc import Callable

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.fm import BLOCKS, STRIP, Embeddings
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.jobs import ONE_THREAD, spread_range
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, U32Array

ENTRY_SECONDS = 1.5e-9  # of one core, for one strip of a row's feature or of a prediction


class Work:
    """Cuts the rows of a matrix into jobs, given one core's seconds for an entry and for a row."""

    def __init__(self, matrix: CSR, entry_seconds: float, row_seconds: float) -> None:
        self._before = matrix.offsets * entry_seconds + np.arange(matrix.n + 1) * row_seconds

    def spread(self, thread_pool: ThreadPool, first: int, last: int, job: Callable[[int, int], None]) -> None:
        """Call ``job(begin, end)`` on runs of about equal work, which cover the rows from `first` up to `last`."""
        before, count = self._before[first:last] - self._before[first], last - first
        seconds = self._before[last] - self._before[first]

        def row_at(position: int) -> int:
            return first + int(before.searchsorted(seconds * position / count))

        spread_range(thread_pool, count, seconds, lambda begin, end: job(row_at(begin), row_at(end)))

    def in_order(self, thread_pool: ThreadPool, first: int, last: int, job: Callable[[int, int], None]) -> None:
        """As `spread`, on the calling thread."""

        def ticking(begin: int, end: int) -> None:
            job(begin, end)
            thread_pool.tick(0)

        self.spread(ONE_THREAD, first, last, ticking)


def aligned_copy(array: F32Array) -> F32Array:
    copy = v.aligned(array.shape, np.float32)
    copy[...] = array
    return copy


@kernel
def embed(features: CSR, parameters: Embeddings, out: Embeddings, first: int, last: int) -> None:
    """Compute the embeddings of the rows from `first` up to `last`."""
    width = out.factors.shape[1]
    for row in range(first, last):
        bias = np.float32(0)
        for strip in range(0, width, STRIP):
            total, pairs, linear = v.zeros(out.factors), v.zeros(out.factors), np.float32(0)
            for entry in range(features.offsets[row], features.offsets[row + 1]):
                feature, x = v.one(features.columns, entry), v.one(features.values, entry)
                term = v.line(parameters.factors, feature * width + strip) * x
                pairs = v.add_product(pairs, total, term)
                total = total + term
                linear += x * v.one(parameters.biases, feature)
            v.store(out.factors, row * width + strip, total)
            bias += v.total(pairs) + (np.float32(0) if strip else linear)
        out.biases[row] = bias


@step
def rows_of(rating_rows: U32Array, rating: Integer) -> tuple[int, int, int]:
    at = rating * BLOCKS
    return v.one(rating_rows, at), v.one(rating_rows, at + 1), v.one(rating_rows, at + 2)


@step
def predict(embedded: Embeddings, user: int, item: int, context: int) -> np.float32:
    """Return the prediction from three rows, without the intercept."""
    factors, biases = embedded
    width = factors.shape[1]
    pairs = v.zeros(factors)
    for strip in range(0, width, STRIP):
        a, b = v.line(factors, user * width + strip), v.line(factors, item * width + strip)
        pairs = v.add_product(v.add_product(pairs, a, b), a + b, v.line(factors, context * width + strip))
    return np.float32(v.total(pairs) + (v.one(biases, user) + v.one(biases, item) + v.one(biases, context)))
