"""The two passes over lifted rows that `host.moments` needs, as matrix products on chunks of them."""

from collections.abc import Iterator

import numpy as np

from coresift.kernels.distance import MetricSpace, Points
from coresift.kernels.gain import DeviceProblem
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jobs import serial_blas
from coresift.kernels.types import F64Array, I64Array

CHUNK_NUMBERS = 2**16  # in the rows that are lifted at once, so that they stay in cache


def _lifted_chunks(
    points: Points, rows: I64Array, space: MetricSpace, thread_pool: ThreadPool
) -> Iterator[tuple[slice, F64Array]]:
    """Yield slices of `rows`, with those rows lifted."""
    step = CHUNK_NUMBERS // (points.width + 2) + points.width
    for first in range(0, len(rows), step):
        chunk = rows[first : first + step]
        values = (points.rows[chunk] * points.scale[chunk, None] - space.centre) * space.unit
        squares = np.einsum("ij,ij->i", values, values)
        yield slice(first, first + step), np.column_stack([values, squares, np.ones(len(chunk))])
        thread_pool.tick(0)


def lifted_gram(hardware: Hardware, problem: DeviceProblem, total_weight: float, thread_pool: ThreadPool) -> F64Array:
    demand = problem.demand
    gram = np.zeros((demand.width + 2, demand.width + 2))
    with serial_blas():
        for rows, lifted in _lifted_chunks(demand, np.arange(len(demand)), problem.space, thread_pool):
            lifted *= np.sqrt(problem.weights[rows] / total_weight)[:, None]
            gram += lifted.T @ lifted  # BLAS forms only half of a symmetric product
    return gram


def lifted_forms(
    hardware: Hardware,
    problem: DeviceProblem,
    candidates: I64Array,
    vector: F64Array,
    matrix: F64Array,
    thread_pool: ThreadPool,
) -> F64Array:
    out = np.empty((3, len(candidates)))
    with serial_blas():
        for rows, lifted in _lifted_chunks(problem.candidates, candidates, problem.space, thread_pool):
            out[:, rows] = lifted[:, -2], lifted @ vector, np.einsum("ij,ij->i", lifted @ matrix, lifted)
    return out
