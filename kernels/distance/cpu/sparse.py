"""Distances between sparse rows, and a step of k-means on them."""

import functools
import math
from collections.abc import Callable

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance import SAME_DIRECTION, Metric
from coresift.kernels.distance.centres import LOW_BITS, NO_LABEL, FixedPoint, Labels, Membership
from coresift.kernels.distance.cpu.exact import COSINE, EUCLIDEAN, JACCARD
from coresift.kernels.distance.sparse_rows import CANCELLED, Postings, Rows, SparsePoints
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import Integer, inner, kernel, step, variant
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import F64Array, I64Array

RUN = 256  # distances that are finished together, and mostly have none that cancelled
PAIR_SECONDS = 2e-9
LINES = (True,) * 4  # of centres at once: enough independent sums to hide the latency of a multiply-add
LANES = len(LINES) * v.DOUBLES
ON_CENTRE = 2.0**-46  # of the squared norms: a smaller squared distance to a centre is rounding


@inner
def _by_differences(a: Rows, i: Integer, b: Rows, j: Integer) -> float:
    p, q, total = a.offsets[i], b.offsets[j], 0.0
    while p < a.offsets[i + 1] or q < b.offsets[j + 1]:
        left = np.int64(a.columns[p]) if p < a.offsets[i + 1] else 2**32
        right = np.int64(b.columns[q]) if q < b.offsets[j + 1] else 2**32
        gap = (a.values[p] if left <= right else 0.0) - (b.values[q] if right <= left else 0.0)
        total += gap * gap
        p, q = p + (left <= right), q + (right <= left)
    return total


@step
def _add_products(a: Rows, i: Integer, postings: Postings, out: F64Array) -> None:
    low = 0
    for entry in range(a.offsets[i], a.offsets[i + 1]):
        column, value, high = a.columns[entry], a.values[entry], len(postings.used)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if postings.used[middle] < column else (low, middle)
        if low < len(postings.used) and postings.used[low] == column:
            for posting in range(np.uint64(postings.offsets[low]), np.uint64(postings.offsets[low + 1])):
                out[postings.rows[posting]] += value * postings.values[posting]


@step
def _finish(metric: int, a: Rows, i: Integer, b: Rows, first: int, out: F64Array) -> None:
    """Turn the products with the rows of `b` from `first` on into distances."""
    own, others, n_cancelled = a.squares[i], b.squares[first : first + len(out)], 0
    for j in range(np.uint64(len(out))):
        squares = own + others[j] - 2 * out[j]
        n_cancelled += squares < CANCELLED * (own + others[j])
        out[j] = squares / max(own + others[j] - out[j], 1.0) if metric == JACCARD else squares
    for j in range(len(out) if n_cancelled and metric != JACCARD else 0):
        if out[j] < CANCELLED * (own + others[j]):
            squares = _by_differences(a, i, b, first + j)
            out[j] = 0.0 if metric == COSINE and squares < SAME_DIRECTION else squares
    for j in range(np.uint64(len(out) if metric == EUCLIDEAN or metric == COSINE else 0)):  # noqa: SIM109
        out[j] = math.sqrt(out[j]) if metric == EUCLIDEAN else out[j] / 2


@functools.cache
def _pairs_kernel(metric: int) -> Callable[..., None]:
    def pairs(a: Rows, rows: I64Array, b: Rows, postings: Postings, out: F64Array) -> None:
        for slot, i in enumerate(rows):
            own = out[slot]
            for j in range(np.uint64(len(own))):
                own[j] = 0.0
            _add_products(a, i, postings, own)
            for first in range(0, len(own), RUN):
                _finish(metric, a, i, b, first, own[first : first + RUN])

    return variant(pairs, metric)


def sparse_pairs(
    hardware: Hardware, metric: Metric, a: SparsePoints, rows: I64Array, b: SparsePoints, thread_pool: ThreadPool
) -> F64Array:
    out = np.empty((len(rows), len(b)))
    own, others, postings = a.by_row, b.by_row, b.postings

    def job(first: int, last: int) -> None:
        _pairs_kernel(int(metric))(own, rows[first:last], others, postings, out[first:last])

    spread_range(thread_pool, len(rows), len(rows) * (len(b) + 10 * a.width) * PAIR_SECONDS, job)
    return out


@kernel
def _nearest_centres(
    rows: Rows, first: int, by_column: F64Array, squares: F64Array, scratch: F64Array, labels: Labels, out: F64Array
) -> None:
    """`by_column` has the centres side by side, padded to whole `LANES`. Their `squares` are infinite there."""
    padded = by_column.shape[1]
    for slot in range(len(labels)):
        row, least, best = first + slot, np.inf, 0
        for at in range(0, padded, LANES):
            sums = v.lines(squares, at, LINES)
            for entry in range(rows.offsets[row], rows.offsets[row + 1]):
                centres = v.lines(by_column, v.one(rows.columns, entry) * padded + at, LINES)
                sums = v.add_product(sums, centres, -2 * v.one(rows.values, entry))
            lowest = v.lowest(sums)
            if lowest < least:
                v.store(scratch, 0, sums)
                least, best = lowest, at
                while scratch[best - at] != lowest:
                    best += 1
        own = rows.squares[row]
        labels[slot], out[slot] = best, own + least if own + least > ON_CENTRE * (own + squares[best]) else 0.0


@step
def _add_fixed(sums: FixedPoint, centre: Integer, column: Integer, value: float, sign: int) -> None:
    high = np.int64(value)
    sums[0, centre, column] += sign * high
    sums[1, centre, column] += sign * np.int64((value - high) * 2.0**LOW_BITS)


@kernel
def _relabel(rows: Rows, new: Labels, labels: Labels, weights: F64Array, scales: F64Array, sums: FixedPoint) -> int:
    changed = 0
    for row in range(len(new)):
        if new[row] != labels[row]:
            for sign in range(-1 if labels[row] != NO_LABEL else 1, 2 if len(scales) else 0, 2):
                centre = np.int64(new[row] if sign > 0 else labels[row])
                for entry in range(rows.offsets[row], rows.offsets[row + 1]):
                    _add_fixed(sums, centre, rows.columns[entry], rows.values[entry] * weights[row] * scales[0], sign)
                _add_fixed(sums, centre, sums.shape[2] - 1, weights[row] * scales[1], sign)
            labels[row] = new[row]
            changed += 1
    return changed


def assign_sparse(
    hardware: Hardware,
    points: SparsePoints,
    centres: F64Array,
    membership: Membership,
    scales: F64Array,
    thread_pool: ThreadPool,
) -> tuple[FixedPoint, int]:
    (k, columns), rows = centres.shape, points.by_row
    padded = -(-k // LANES) * LANES
    by_column, squares = v.aligned_zeros((columns, padded), np.float64), v.aligned((padded,), np.float64)
    by_column[:, :k], squares[:k], squares[k:] = centres.T, np.einsum("ij,ij->i", centres, centres), np.inf
    new = np.empty(len(points), np.uint32)

    def job(first: int, last: int) -> None:
        scratch, out = v.aligned((LANES,), np.float64), membership.distances[first:last]
        _nearest_centres(rows, first, by_column, squares, scratch, new[first:last], out)

    spread_range(thread_pool, len(points), (len(rows.values) + 4 * len(points)) * padded * 1e-10, job)
    sums = np.zeros((2, k, columns + 1 if len(scales) else 1), np.int64)
    return sums, _relabel(rows, new, membership.labels, membership.weights, scales, sums)
