"""Launches the two passes of ``moments.cu``."""

import functools
import math

import numpy as np

from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.distance.cuda.packing import THREADS, points_struct, program_with_metric, warp_grid
from coresift.kernels.gain import DeviceProblem
from coresift.kernels.gpu import Gpu, Struct
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.pace import FLOAT64_COST, Pace
from coresift.kernels.program import Program, read_sources
from coresift.kernels.types import F64Array, I64Array

SIDE = math.isqrt(THREADS)
BLOCKS_PER_MULTIPROCESSOR = 8  # as many as it can hold


@functools.cache
def program() -> Program:
    """The kernels compute no distance, so one metric's program serves all."""
    return program_with_metric(read_sources("gain/cuda/moments.cu"), Metric.EUCLIDEAN, SIDE=SIDE)


def _lift(gpu: Gpu, space: MetricSpace, points: Points, indices: I64Array | range) -> tuple[Struct, Struct]:
    """Return the first two arguments of each kernel, with the rows' squared lengths filled in."""
    rows = points_struct(gpu, space.metric, space.columns, points)
    arrays = {"indices": gpu.upload(indices), "centre": gpu.upload(space.centre)}
    lift = gpu.struct(program(), "Lift", **arrays, squares=gpu.allocate(len(indices), np.float64), unit=space.unit)
    gpu.launch(program(), "lift_rows", warp_grid(len(indices)), THREADS, rows, lift, len(indices))
    return rows, lift


def lifted_gram(gpu: Gpu, problem: DeviceProblem, total_weight: float, thread_pool: ThreadPool) -> F64Array:
    n, size = len(problem.demand), problem.demand.width + 2
    lifted = _lift(gpu, problem.space, problem.demand, range(n))
    n_squares = math.ceil(size / SIDE) ** 2
    n_grams = math.ceil(min(BLOCKS_PER_MULTIPROCESSOR * gpu.multiprocessors / n_squares, n / THREADS))
    grams = gpu.xp.zeros((n_grams, size, size), np.float64)
    for rows in Pace(gpu, thread_pool).runs(n, n_squares * THREADS * FLOAT64_COST, SIDE):
        arguments = *lifted, problem.weights, total_weight, *rows, grams
        gpu.launch(program(), "lifted_gram", (n_squares, n_grams), THREADS, *arguments)
    return np.asarray(gpu.download(grams).sum(axis=0))


def lifted_forms(
    gpu: Gpu, problem: DeviceProblem, candidates: I64Array, vector: F64Array, matrix: F64Array, thread_pool: ThreadPool
) -> F64Array:
    rows, lift = _lift(gpu, problem.space, problem.candidates, candidates)
    coefficients = gpu.upload(vector), gpu.upload(matrix)
    forms = [gpu.allocate(len(candidates), np.float64) for _ in range(2)]
    for first, last in Pace(gpu, thread_pool).runs(len(candidates), (len(matrix) + SIDE) ** 2 * FLOAT64_COST, SIDE):
        grid = (math.ceil((last - first) / SIDE),)
        gpu.launch(program(), "lifted_forms", grid, THREADS, rows, lift, *coefficients, first, last, *forms)
    return np.stack([gpu.download(array) for array in (lift.fields["squares"], *forms)])
