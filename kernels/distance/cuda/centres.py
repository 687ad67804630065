"""The CUDA backend of the distances for clustering: launches the kernels of ``centres.cu``."""

import functools
import math

import numpy as np

from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.distance.centres import LOW_BITS, AssignmentArcs, Means, Membership, PricedCentres, StepCache
from coresift.kernels.distance.cuda.packing import (
    THREADS,
    TILE,
    pack_subset,
    panels_struct,
    points_struct,
    program_with_metric,
    warp_grid,
)
from coresift.kernels.gpu import DeviceArray, Gpu
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.pace import FLOAT64_COST, Pace, items_per_launch
from coresift.kernels.program import Program, read_sources
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array

WARP = 32
SLAB_BYTES = 2**28  # of rows that are packed at once


@functools.cache
def program(metric: Metric) -> Program:
    text = read_sources("distance/cuda/centres.cu")
    return program_with_metric(text, metric, LOW_BITS=LOW_BITS)


def assign(
    gpu: Gpu,
    space: MetricSpace,
    points: Points,
    means: Means,
    membership: Membership,
    scales: F64Array,
    cache: StepCache,
    thread_pool: ThreadPool,
) -> tuple[DeviceArray, int]:
    metric = space.metric
    k = len(means.points)
    row_scale, weight_scale = scales.tolist() or (0.0, 0.0)
    sums = gpu.xp.zeros((2, k if len(scales) else 0, points.width + 1), np.int64)
    changed = gpu.xp.zeros(1, np.uint64)
    rows, centres = (points_struct(gpu, metric, space.columns, each) for each in (points, means.points))
    centre_panels = panels_struct(gpu, metric, pack_subset(gpu, space, means.points, gpu.upload(range(k))))
    fields = membership._asdict() | {
        "neighbour_distances": means.neighbour_distances,
        "neighbours": means.neighbours,
        "origin": gpu.upload(space.centre),
        "sums": sums,
        "changed": changed,
        "row_scale": row_scale,
        "weight_scale": weight_scale,
        "filter_scale": space.filter_scale,
        "centres": k,
        "n_neighbours": means.neighbours.shape[1],
    }
    rows_that_fit = min(SLAB_BYTES, gpu.free_memory() // 2) // (4 * points.width + 12)
    row_products = k * (points.width + 10)
    pace = Pace(gpu, thread_pool)
    height = min(max(rows_that_fit // TILE, 1) * TILE, items_per_launch(row_products, TILE))

    def assign_slab(first: int, last: int) -> int:
        panels = panels_struct(gpu, metric, pack_subset(gpu, space, points, gpu.upload(range(first, last))))
        step = gpu.struct(program(metric), "Step", **fields, first=first, rows=last - first)
        grid = (-(-(last - first) // TILE),)
        gpu.launch(
            program(metric), "assign", grid, THREADS, panels, centre_panels, space.error_bias(-1), rows, centres, step
        )
        return last - first

    for count in AdaptiveSize(height, TILE).runs(assign_slab, 0, len(points)):
        pace.add(count * row_products)
    return sums, int(gpu.download(changed)[0])


def move_centres(
    gpu: Gpu, space: MetricSpace, sums: DeviceArray, scales: F64Array, previous: DeviceArray
) -> tuple[DeviceArray, float] | None:
    kernels = program(space.metric)
    k, width = previous.shape
    means, moves = gpu.allocate((k, width), np.float64), gpu.allocate(k, np.float64)
    inputs = sums, *scales.tolist(), gpu.upload(space.centre), previous, k, width
    gpu.launch(kernels, "move_centres", warp_grid(k), THREADS, *inputs, means, moves)
    gpu.launch(kernels, "add_moves", (1,), WARP, moves, k)
    shift = float(gpu.download(gpu.take(moves, slice(1)))[0])
    return (means, shift) if shift < math.inf else None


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
