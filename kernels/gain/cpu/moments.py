"""Lower bounds on every candidate's total distance to the demand rows, in time linear in the rows.

Let y be a demand row and z a candidate, both less the centre of the space, and d = |y − z|. The means of d² and of d⁴
over the rows are polynomials in z, whose coefficients are moments of y. Hölder's inequality then gives
mean(d) ≥ mean(d²)^1.5 / mean(d⁴)^0.5. That is tight enough to spare greedy its first pass over all pairs.
"""

from collections.abc import Iterator

import numpy as np

from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.gain import DeviceProblem
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jobs import serial_blas
from coresift.kernels.types import F64Array, I64Array

CHUNK_NUMBERS = 2**16  # in the rows that are centred at once, so that they stay in cache
# With fewer candidates or rows than MIN_ROWS + ROWS_PER_COLUMN × columns, a pass over all pairs is as cheap.
MIN_ROWS = 2000
ROWS_PER_COLUMN = 20
ERROR = 1e-8  # of a polynomial's positive terms: a margin for what cancels


def saves_time(problem: DeviceProblem, n_candidates: int) -> bool:
    """Return whether the bounds apply to the problem's metric, and cost less than the pass that they spare."""
    is_large = min(n_candidates, len(problem.demand)) >= ROWS_PER_COLUMN * problem.demand.width + MIN_ROWS
    return is_large and problem.space.metric <= Metric.COSINE and bool(problem.weights.any())


def _centred_chunks(
    points: Points, rows: I64Array, space: MetricSpace, thread_pool: ThreadPool
) -> Iterator[tuple[slice, F64Array, F64Array]]:
    """Yield slices of `rows`, with those rows centred and scaled as for the filter, and their squared lengths."""
    step = CHUNK_NUMBERS // points.width + points.width
    for first in range(0, len(rows), step):
        chunk = rows[first : first + step]
        values = (points.rows[chunk] * points.scale[chunk, None] - space.centre) * space.unit
        yield slice(first, first + step), values, np.einsum("ij,ij->i", values, values)
        thread_pool.tick(0)


def cost_lower_bounds(problem: DeviceProblem, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
    """Return a lower bound on each candidate's weighted sum of distances."""
    space, demand = problem.space, problem.demand
    total_weight = problem.weights.sum()
    # The weighted means of y, |y|², |y|² y, |y|⁴ and y yᵀ.
    m1, m2, m3, m4 = np.zeros(demand.width), 0.0, np.zeros(demand.width), 0.0
    outer = np.zeros((demand.width, demand.width))
    means = np.empty(len(candidates))
    with serial_blas():
        for rows, y, squares in _centred_chunks(demand, np.arange(len(demand)), space, thread_pool):
            shares = problem.weights[rows] / total_weight
            m1 += shares @ y
            m2 += shares @ squares
            m3 += (shares * squares) @ y
            m4 += shares @ squares**2
            outer += (y.T * shares) @ y
        for rows, z, squares in _centred_chunks(problem.candidates, candidates, space, thread_pool):
            along = z @ m1
            positive = m2 + squares
            second = np.maximum(positive - 2 * along - ERROR * positive, 0)
            if space.metric == Metric.EUCLIDEAN:
                fourth = m4 + squares * (2 * m2 + squares - 4 * along) + 4 * np.einsum("ij,ij->i", z @ outer - m3, z)
                means[rows] = second**1.5 / np.sqrt(fourth + ERROR * (m4 + squares**2) + 1e-300)
            else:
                means[rows] = second
    scale = {Metric.EUCLIDEAN: space.unit, Metric.SQEUCLIDEAN: space.unit**2, Metric.COSINE: 2.0}[space.metric]
    return means * (float(total_weight) / scale)
