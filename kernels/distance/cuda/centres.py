"""Launches the kernels of ``centres.cu``."""

import functools
from pathlib import Path

import numpy as np

from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.distance.centres import LOW_BITS, Arcs, Means, Members, Offer, Words
from coresift.kernels.distance.cuda.packing import (
    THREADS,
    TILE,
    pack_among,
    panels_struct,
    points_struct,
    warps,
    with_metric,
)
from coresift.kernels.gpu import Gpu
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.pace import FLOAT64_COST, Pace, fitting
from coresift.kernels.program import Program
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array

SLAB_BYTES = 2**28  # of rows that are packed at once


@functools.cache
def program(metric: Metric) -> Program:
    text = Path(__file__).with_name("centres.cu").read_text(encoding="utf-8")
    return with_metric(text, metric, LOW_BITS=LOW_BITS)


def assign(
    gpu: Gpu,
    space: MetricSpace,
    cloud: Points,
    means: Means,
    members: Members,
    scales: F64Array,
    thread_pool: ThreadPool,
) -> tuple[Words, int]:
    k, metric, (row_scale, weight_scale) = len(means.cloud), space.metric, scales.tolist() or (0.0, 0.0)
    sums, changed = gpu.xp.zeros((2, k * bool(len(scales)), cloud.width + 1), np.uint64), gpu.xp.zeros(1, np.uint64)
    clouds = [points_struct(gpu, metric, space.columns, each) for each in (cloud, means.cloud)]
    others = panels_struct(gpu, metric, pack_among(gpu, space, means.cloud, gpu.upload(range(k))))
    shared = members._asdict() | {"apart": means.apart, "places": means.places, "origin": gpu.upload(space.centre)}
    shared |= {"sums": sums, "changed": changed, "row_scale": row_scale, "weight_scale": weight_scale}
    shared |= {"gauge": space.gauge, "centres": k, "neighbours": means.apart.shape[1]}
    in_memory = min(SLAB_BYTES, gpu.free_memory() // 2) // (4 * cloud.width + 12)
    products, pace = k * (cloud.width + 10), Pace(gpu, thread_pool)
    height = min(max(in_memory // TILE, 1) * TILE, fitting(products, TILE))

    def slab(first: int, last: int) -> int:
        own = panels_struct(gpu, metric, pack_among(gpu, space, cloud, gpu.upload(range(first, last))))
        step = gpu.struct(program(metric), "Step", **shared, first=first, rows=last - first)
        grid = (-(-(last - first) // TILE),)
        gpu.launch(program(metric), "assign", grid, THREADS, own, others, space.lean(-1), *clouds, step)
        return last - first

    for rows in AdaptiveSize(height, TILE).runs(slab, 0, len(cloud)):
        pace.add(rows * products)
    return gpu.download(sums).view(np.int64), int(gpu.download(changed)[0])


def arcs(gpu: Gpu, space: MetricSpace, cloud: Points, offer: Offer, thread_pool: ThreadPool) -> Arcs:
    n, k, own = len(cloud), len(offer.among), program(space.metric)
    rows, centres = (points_struct(gpu, space.metric, space.columns, each) for each in (cloud, offer.centres))
    terms = {"among": gpu.upload(offer.among), "factors": offer.factors, "prices": gpu.upload(offer.prices)}
    limits = {"slack": offer.slack, "limit": offer.limit, "ranks": offer.ranks}
    asked = gpu.struct(own, "Offer", **terms, **limits, centres=k, squared=int(offer.squared))
    best, room = (gpu.allocate(n, np.uint32), gpu.allocate(n, np.float64)), n
    products = (1 + max(offer.ranks, 1)) * FLOAT64_COST * k * (len(space.centre) + 10)
    while True:
        others, size = (
            [gpu.allocate(room, kind) for kind in (np.uint32, np.uint32, np.float64)],
            gpu.xp.zeros(1, np.uint64),
        )
        out = gpu.struct(own, "Arcs", **dict(zip(Arcs._fields, [*best, *others], strict=True)), size=size, room=room)
        for first, last in Pace(gpu, thread_pool).runs(n, products, TILE):
            gpu.launch(own, "find_arcs", warps(last - first), THREADS, rows, first, last, centres, asked, out)
        found = int(gpu.download(size)[0])
        thread_pool.tick(0)
        offer.reserve(found)
        if found <= room:
            break
        del others, out
        room = found
        require(16 * room, gpu.free_memory(), f"the choices of {n:,} rows among {k:,} centres")
    columns = [gpu.download(gpu.take(array, slice(found))) for array in others]
    turn = np.argsort(columns[0].astype(np.int64) << 32 | columns[1])
    return Arcs(gpu.download(best[0]), gpu.download(best[1]), columns[0][turn], columns[1][turn], columns[2][turn])
