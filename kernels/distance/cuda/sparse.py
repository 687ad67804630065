"""Launches the kernels of ``sparse.cu``."""

import functools

import numpy as np

from coresift.kernels.distance import Metric
from coresift.kernels.distance.centres import LOW_BITS, Membership
from coresift.kernels.distance.cuda.packing import THREADS, warp_grid
from coresift.kernels.distance.sparse_rows import SparsePoints
from coresift.kernels.gpu import DeviceArray, Gpu, Struct
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.pace import FLOAT64_COST, Pace
from coresift.kernels.program import Program, read_sources
from coresift.kernels.types import F64Array, I64Array


@functools.cache
def program(metric: Metric) -> Program:
    names = {each.name: each.value for each in Metric}
    return Program(
        read_sources("distance/cuda/sparse.cu"), METRIC=metric.value, THREADS=THREADS, LOW_BITS=LOW_BITS, **names
    )


def _rows_struct(gpu: Gpu, metric: Metric, points: SparsePoints) -> Struct:
    return gpu.struct(program(metric), "Rows", **points.by_row._asdict())


def sparse_pairs(
    gpu: Gpu, metric: Metric, a: SparsePoints, rows: I64Array, b: SparsePoints, thread_pool: ThreadPool
) -> DeviceArray:
    out, asked = gpu.allocate((len(rows), len(b)), np.float64), gpu.upload(rows)
    postings = gpu.struct(program(metric), "Postings", **b.postings._asdict(), n_used=b.postings.used.shape[0])
    own, others = _rows_struct(gpu, metric, a), _rows_struct(gpu, metric, b)
    for first, last in Pace(gpu, thread_pool).runs(len(rows), FLOAT64_COST * (len(b) + 1) * (a.width + 10)):
        some = slice(first, last)
        arguments = own, gpu.take(asked, some), others, postings, len(b), gpu.take(out, some)
        gpu.launch(program(metric), "sparse_pairs", (last - first,), THREADS, *arguments)
    return out


def assign_sparse(
    gpu: Gpu,
    points: SparsePoints,
    centres: DeviceArray,
    membership: Membership,
    scales: F64Array,
    thread_pool: ThreadPool,
) -> tuple[DeviceArray, int]:
    own, (k, width) = program(Metric.SQEUCLIDEAN), centres.shape
    squares, changed = gpu.allocate(k, np.float64), gpu.zeros(1, np.uint64)
    sums = gpu.zeros(2 * k * (width + 1 if len(scales) else 1), np.int64).reshape(2, k, -1)
    gpu.launch(own, "centre_squares", warp_grid(k), THREADS, centres, k, width, squares)
    row_scale, weight_scale = scales.tolist() or (0.0, 0.0)
    arrays = {"centres": centres, "squares": squares, "sums": sums, "changed": changed, **membership._asdict()}
    step = gpu.struct(own, "Step", **arrays, k=k, width=width, row_scale=row_scale, weight_scale=weight_scale)
    rows = _rows_struct(gpu, Metric.SQEUCLIDEAN, points)
    for first, last in Pace(gpu, thread_pool).runs(len(points), FLOAT64_COST * k * points.width):
        gpu.launch(own, "assign_sparse", warp_grid(last - first), THREADS, rows, first, last, step)
    return sums, int(gpu.download(changed)[0])
