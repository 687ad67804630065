"""Each row's best centre under prices, and the others that come close: launches the kernels of ``arcs.cu``."""

import functools

import numpy as np

from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.distance.centres import AssignmentArcs, PricedCentres
from coresift.kernels.distance.cuda.packing import (
    THREADS,
    TILE,
    points_struct,
    program_with_metric,
    warp_grid,
)
from coresift.kernels.gpu import Gpu
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.pace import FLOAT64_COST, Pace
from coresift.kernels.program import Program, read_sources


@functools.cache
def program(metric: Metric) -> Program:
    return program_with_metric(read_sources("distance/cuda/arcs.cu"), metric)


def find_arcs(
    gpu: Gpu, space: MetricSpace, points: Points, priced: PricedCentres, thread_pool: ThreadPool
) -> AssignmentArcs:
    """The first try allows for one other arc a row. If it counts more, a second try allocates that many."""
    kernels = program(space.metric)
    n, k = len(points), len(priced.indices)
    rows, centres = (points_struct(gpu, space.metric, space.columns, each) for each in (points, priced.points))
    pricing = gpu.struct(
        kernels,
        "Pricing",
        indices=gpu.upload(priced.indices),
        factors=priced.factors,
        prices=gpu.upload(priced.prices),
        slack=priced.slack,
        limit=priced.limit,
        ranks=priced.ranks,
        centres=k,
        squared=int(priced.squared),
    )
    labels, costs = gpu.allocate(n, np.uint32), gpu.allocate(n, np.float64)
    row_products = (1 + max(priced.ranks, 1)) * FLOAT64_COST * k * (len(space.centre) + 10)
    capacity = n
    while True:
        others = [gpu.allocate(capacity, dtype) for dtype in (np.uint32, np.uint32, np.float64)]
        size = gpu.xp.zeros(1, np.uint64)
        out = gpu.struct(
            kernels, "AssignmentArcs", **AssignmentArcs(labels, costs, *others)._asdict(), size=size, capacity=capacity
        )
        for first, last in Pace(gpu, thread_pool).runs(n, row_products, TILE):
            gpu.launch(kernels, "find_arcs", warp_grid(last - first), THREADS, rows, first, last, centres, pricing, out)
        found = int(gpu.download(size)[0])
        thread_pool.tick(0)
        priced.reserve(found)
        if found <= capacity:
            break
        del others, out
        capacity = found
        require(16 * capacity, gpu.free_memory(), f"the choices of {n:,} rows among {k:,} centres")
    other_rows, other_centres, other_costs = (gpu.download(gpu.take(array, slice(found))) for array in others)
    order = np.argsort(other_rows.astype(np.int64) << 32 | other_centres)
    return AssignmentArcs(
        gpu.download(labels), gpu.download(costs), other_rows[order], other_centres[order], other_costs[order]
    )
