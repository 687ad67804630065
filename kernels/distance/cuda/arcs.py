"""Each row's best centre under prices, and the others that come close: launches the kernels of ``arcs.cu``."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.distance.centres import AssignmentArcs, PricedCentres
from coresift.kernels.distance.cuda import fp16
from coresift.kernels.distance.cuda.packing import (
    THREADS,
    TILE,
    count_panels,
    filter_block,
    is_fp16,
    pack_subset,
    packed_row_bytes,
    panels_struct,
    points_struct,
    program_for,
    program_with_metric,
    warp_grid,
)
from coresift.kernels.gpu import DeviceArray, Gpu, Struct
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.pace import FLOAT64_COST, Pace, items_per_launch
from coresift.kernels.program import Program, read_sources
from coresift.kernels.retry import AdaptiveSize

MIN_FILTERED = 16  # centres: for fewer, exact distances take less time than packing a row and a whole panel of the tile
BATCH_BYTES = 2**30  # so a batch's arcs can be counted in 32 bits
BATCH_SHARE = 4  # a batch takes at most the free memory divided by this
SMALL_BYTES = 2**18  # are allocated without asking for the free memory, which takes longer than a launch
PAIR_BYTES = 20  # its cost, and its arc if it is listed
ROW_BYTES = 24  # its index, cutoff, count and start


@functools.cache
def program(metric: Metric) -> Program:
    return program_with_metric(read_sources("distance/cuda/arcs.cu"), metric)


def _plan(gpu: Gpu, space: MetricSpace, points: Points, k: int) -> tuple[int, bool]:
    """Return the number of rows in a batch, and whether to filter them."""
    use_filter = k >= MIN_FILTERED and space.metric < Metric.DOT
    exact_bytes = PAIR_BYTES * k + ROW_BYTES
    packed_bytes = packed_row_bytes(points.width, fp16=False)
    filtered_bytes = exact_bytes + packed_bytes + 4 * (k + TILE)
    centre_bytes = (k + TILE) * packed_bytes
    needed = (len(points) + TILE) * filtered_bytes + centre_bytes if use_filter else len(points) * exact_bytes
    free_bytes = needed if needed <= SMALL_BYTES else min(gpu.free_memory() // BATCH_SHARE, BATCH_BYTES)
    height = (free_bytes - centre_bytes) // filtered_bytes // TILE * TILE
    return (height, True) if use_filter and height > 0 else (max(free_bytes // exact_bytes, 1), False)


def _filtered(gpu: Gpu, space: MetricSpace, points: Points, rows: range, centres: Struct) -> DeviceArray:
    """Return the filtered distances from some rows to packed centres, padded to whole panels on both sides."""
    panels = panels_struct(gpu, space.metric, pack_subset(gpu, space, points, gpu.upload(rows), is_fp16(centres)))
    stride = count_panels(centres) * TILE
    values = gpu.allocate((count_panels(panels) * TILE, stride), np.float32)
    extent = {"rows": len(rows), "left": 0, "right": stride, "stride": stride}
    block = gpu.struct(program_for(space.metric), "Block", values=values, **extent)
    filter_block(gpu, space.metric, panels, centres, space.error_bias(-1), block)
    return values


def _other_arcs(
    gpu: Gpu, kernels: Program, pricing: Struct, batch: Struct, labels: DeviceArray, counts: NDArray[np.uint32]
) -> list[NDArray[Any]]:
    """Return the rows, centres and costs of a batch's other arcs, of which its rows have `counts`."""
    ends = np.cumsum(counts, dtype=np.uint32)
    out = gpu.allocate(int(ends[-1]), np.uint32), gpu.allocate(int(ends[-1]), np.float64)
    gpu.launch(
        kernels, "list_arcs", warp_grid(len(counts)), THREADS, pricing, batch, labels, gpu.upload(ends - counts), *out
    )
    first = batch.fields["first"]
    return [np.arange(first, first + len(counts), dtype=np.uint32).repeat(counts), *map(gpu.download, out)]


def find_arcs(
    gpu: Gpu, space: MetricSpace, points: Points, priced: PricedCentres, thread_pool: ThreadPool
) -> AssignmentArcs:
    kernels = program(space.metric)
    n, k = len(points), len(priced.indices)
    rows, centres = (points_struct(gpu, space.metric, space.columns, each) for each in (points, priced.points))
    indices = gpu.upload(priced.indices)
    pricing = gpu.struct(
        kernels,
        "Pricing",
        indices=indices,
        factors=priced.factors,
        prices=gpu.upload(priced.prices),
        slack=priced.slack,
        limit=priced.limit,
        ranks=priced.ranks,
        centres=k,
        squared=int(priced.squared),
    )
    labels, costs = gpu.allocate(n, np.uint32), gpu.allocate(n, np.float64)
    height, use_filter = _plan(gpu, space, points, k)
    if use_filter:
        space = space._replace(centre=gpu.upload(space.centre))
        packed = pack_subset(gpu, space, priced.points, indices, fp16.pays(gpu, space, points, n * k))
        centre_panels = panels_struct(gpu, space.metric, packed)
    pieces: list[list[NDArray[Any]]] = [[np.empty(0, dtype) for dtype in (np.uint32, np.uint32, np.float64)]]
    found = 0

    def run_batch(first: int, last: int) -> int:
        nonlocal found
        size = last - first
        filtered = gpu.allocate((0, 0), np.float32)
        if use_filter:
            filtered = _filtered(gpu, space, points, range(first, last), centre_panels)
        pairs, cutoffs = gpu.allocate((size, k), np.float64), gpu.allocate(size, np.float64)
        counts = gpu.allocate(size, np.uint32)
        batch = gpu.struct(kernels, "Batch", costs=pairs, cutoffs=cutoffs, counts=counts, first=first, rows=size)
        bounds = filtered, filtered.shape[1], space.filter_scale
        gpu.launch(
            kernels, "find_arcs", warp_grid(size), THREADS, rows, centres, pricing, *bounds, batch, labels, costs
        )
        if priced.slack < 0:
            priced.reserve(0)
        else:
            counts = gpu.download(counts)
            total = found + int(counts.sum())
            priced.reserve(total)
            if total > found:
                pieces.append(_other_arcs(gpu, kernels, pricing, batch, labels, counts))
            found = total
        return size

    row_products = FLOAT64_COST * k * (space.centre.shape[0] + 10 * (1 + priced.ranks))  # if the filter rules out none
    granule = TILE if use_filter else 1
    pace = Pace(gpu, thread_pool)
    for size in AdaptiveSize(min(height, items_per_launch(row_products, granule)), granule).runs(run_batch, 0, n):
        pace.add(size * row_products)
    thread_pool.tick(0)
    return AssignmentArcs(gpu.download(labels), gpu.download(costs), *map(np.concatenate, zip(*pieces, strict=True)))
