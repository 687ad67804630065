"""Bounds on every candidate's total distance to the demand, in time linear in the rows.

With y and z a row and a candidate less the space's centre, the means of d² = |y − z|² and of d⁴ are polynomials in z.
Hölder's inequality then gives mean(d) ≥ mean(d²)^1.5 / mean(d⁴)^0.5, which is close enough to spare the first pass.
"""

from collections.abc import Iterator

import numpy as np

from coresift.kernels.distance import Metric, Points
from coresift.kernels.gain import Field
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jobs import serial_blas
from coresift.kernels.types import F64Array, I64Array

CHUNK_NUMBERS = 2**16
ROWS_PER_COLUMN = 20  # with fewer candidates or rows than this for each column, the pass is as cheap
ERROR = 1e-8


def pays(field: Field, candidates: int) -> bool:
    enough = min(candidates, len(field.demand)) >= ROWS_PER_COLUMN * field.demand.width + 2000
    return enough and field.space.metric <= Metric.COSINE and bool(field.weights.any())


def _centred(
    cloud: Points, rows: I64Array, centre: F64Array, unit: float, thread_pool: ThreadPool
) -> Iterator[tuple[slice, F64Array, F64Array]]:
    step = CHUNK_NUMBERS // cloud.width + cloud.width
    for first in range(0, len(rows), step):
        some = rows[first : first + step]
        values = (cloud.rows[some] * cloud.scale[some, None] - centre) * unit
        yield slice(first, first + step), values, np.einsum("ij,ij->i", values, values)
        thread_pool.tick(0)


def least_costs(field: Field, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
    """Return a lower bound on each candidate's weighted sum of distances."""
    space, total, width = field.space, field.weights.sum(), field.demand.width
    m1, m2, m3, m4, spread = np.zeros(width), 0.0, np.zeros(width), 0.0, np.zeros((width, width))
    means = np.empty(len(candidates))
    with serial_blas():
        for rows, y, squares in _centred(
            field.demand, np.arange(len(field.demand)), space.centre, space.unit, thread_pool
        ):
            shares = field.weights[rows] / total
            m1, m2 = m1 + shares @ y, m2 + shares @ squares
            m3, m4 = m3 + (shares * squares) @ y, m4 + shares @ squares**2
            spread += (y.T * shares) @ y
        for rows, z, squares in _centred(field.candidates, candidates, space.centre, space.unit, thread_pool):
            along, size = z @ m1, m2 + squares
            means[rows] = second = np.maximum(size - 2 * along - ERROR * size, 0)
            if space.metric == Metric.EUCLIDEAN:
                fourth = m4 + squares * (2 * m2 + squares - 4 * along) + 4 * np.einsum("ij,ij->i", z @ spread - m3, z)
                means[rows] = second**1.5 / np.sqrt(fourth + ERROR * (m4 + squares**2) + 1e-300)
    gauge = {Metric.EUCLIDEAN: space.unit, Metric.SQEUCLIDEAN: space.unit**2, Metric.COSINE: 2.0}[space.metric]
    return means * (float(total) / gauge)
