"""The CUDA twin of the distances."""

from collections.abc import Iterator

import numpy as np

from coresift.kernels.distance import Metric, MetricSpace, Nearest, Picks, Points, Pools, Side, Stops, Swaps
from coresift.kernels.distance.cuda import centres
from coresift.kernels.distance.cuda.centres import arcs as arcs
from coresift.kernels.distance.cuda.centres import assign as assign
from coresift.kernels.distance.cuda.packing import (
    SCREEN_RUN,
    STEP_THREADS,
    THREADS,
    TILE,
    pack_among,
    panels_struct,
    points_struct,
    program_for,
    warps,
)
from coresift.kernels.distance.cuda.packing import pack as pack
from coresift.kernels.gpu import DeviceArray, Gpu, Struct
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.pace import FLOAT64_COST, ONE_BLOCK_COST, Pace, fitting
from coresift.kernels.program import Program
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array, I64Array

POOL = 1024
WHOLE_POOL = 2**17
BLOCK_PAIRS = 2**26  # screened distances in memory at once, and exact ones in a launch
WIDEST_BLOCK = 2**16
SMALL_BLOCK = 2**16  # it is taken without asking for the free memory, which takes longer than a launch
MOST_GRID_ROWS = 65535
ROW_BYTES = 52  # beside a packed row of a block: its norm, and the group and sums of swaps for two runs


def programs() -> list[Program]:
    return [program_for(metric) for metric in Metric] + [centres.program(metric) for metric in Metric]


def _exact_products(metric: Metric, cloud: Points) -> int:
    """Count the work of one exact distance."""
    return FLOAT64_COST * (1 if metric == Metric.GIVEN else cloud.width + 10)


def _pair_products(space: MetricSpace, cloud: Points, screened: bool) -> int:
    return cloud.width + 100 if screened else _exact_products(space.metric, cloud)


def pairs(
    gpu: Gpu, metric: Metric, columns: int, a: Points, b: Points, among: I64Array | range, thread_pool: ThreadPool
) -> DeviceArray:
    out = gpu.allocate((len(a), len(among)), np.float64)
    rows, others = (points_struct(gpu, metric, columns, cloud) for cloud in (a, b))
    targets = others, gpu.upload(among), len(among)
    for first, last in Pace(gpu, thread_pool).runs(len(a), len(among) * _exact_products(metric, a)):
        grid = -(-len(among) * rows.fields["team"] // THREADS), min(last - first, MOST_GRID_ROWS)
        gpu.launch(program_for(metric), "pairs", grid, THREADS, rows, first, last, *targets, out)
    return out


def _blocks(gpu: Gpu, space: MetricSpace, a: Side, b: Side, lean: float | None) -> Iterator[tuple[slice, Struct]]:
    """Yield runs of a's rows, each with its blocks from left to right. They are screened unless `lean` is None."""
    program, count, size = program_for(space.metric), a.rows.shape[0], b.rows.shape[0]
    each = _pair_products(space, a.cloud, lean is not None)
    stride = min(-(-size // TILE) * TILE, WIDEST_BLOCK, fitting(TILE * each, TILE))
    height = min(max(BLOCK_PAIRS // (stride + a.cloud.width) // TILE, 1) * TILE, fitting(stride * each, TILE))
    if lean is not None:
        others = panels_struct(gpu, space.metric, pack_among(gpu, space, *b))
        if min(height, count) * (stride + a.cloud.width) > SMALL_BLOCK:
            height = max(min(height, gpu.free_memory() // 8 // (stride + a.cloud.width)) // TILE, 1) * TILE

    def room_for(rows: int) -> tuple[int, DeviceArray]:
        values = gpu.allocate(0 if lean is None else rows * stride, np.float32)
        gpu.check_spare(rows * (4 * a.cloud.width * (lean is not None) + ROW_BYTES) + 8 * len(space.centre))
        return rows, values

    height, values = AdaptiveSize(height, TILE).retry_on_oom(room_for, max(-(-count // TILE), 1) * TILE)
    for top in range(0, count, height):
        some, rows, own = slice(top, top + height), min(height, count - top), None
        if lean is not None:
            own = panels_struct(gpu, space.metric, pack_among(gpu, space, a.cloud, gpu.take(a.rows, some)))
        for left in range(0, size, stride):
            right = min(left + stride, size)
            wide = 0 if lean is None else -(-(right - left) // TILE) * TILE
            block = gpu.struct(program, "Block", values=values, rows=rows, left=left, right=right, stride=wide)
            if lean is not None:
                grid = (-(-rows // TILE) * -(-wide // (SCREEN_RUN * TILE)),)
                gpu.launch(program, "screen", grid, THREADS, own, others, lean, block)
            yield some, block


def _lists(gpu: Gpu, metric: Metric, found: Nearest) -> Struct:
    return gpu.struct(program_for(metric), "Nearest", **found._asdict(), size=found.distances.shape[1])


def nearest(
    gpu: Gpu, space: MetricSpace, a: Side, b: Side, screen: bool, out: Nearest, thread_pool: ThreadPool
) -> None:
    first, second = (points_struct(gpu, space.metric, space.columns, side.cloud) for side in (a, b))
    lists, pace = _lists(gpu, space.metric, out), Pace(gpu, thread_pool)
    for some, block in _blocks(gpu, space, a, b, space.lean(-1) if screen else None):
        arguments = first, gpu.take(a.rows, some), second, b.rows, block, space.gauge, lists
        gpu.launch(program_for(space.metric), "nearest", warps(block.fields["rows"]), THREADS, *arguments)
        pairs_ = block.fields["rows"] * (block.fields["right"] - block.fields["left"])
        pace.add(pairs_ * _pair_products(space, a.cloud, screen))


def in_order(gpu: Gpu, found: Nearest) -> tuple[F64Array, I64Array]:
    return gpu.download(found.distances), gpu.download(found.places)


def leaders(
    gpu: Gpu, space: MetricSpace, found: Nearest, floor: float, closing: I64Array
) -> tuple[DeviceArray, DeviceArray, int]:
    program, lists, count = program_for(space.metric), _lists(gpu, space.metric, found), found.seen.shape[0]
    if len(closing):
        gpu.launch(
            program, "close_rows", (-(-len(closing) // THREADS),), THREADS, lists, gpu.upload(closing), len(closing)
        )
    rows, distances, totals = gpu.allocate(count, np.int64), gpu.allocate(count, np.float64), gpu.xp.zeros(2, np.uint64)
    gpu.launch(program, "leaders", (-(-count // THREADS),), THREADS, lists, count, floor, rows, distances, totals)
    size, seen = gpu.download(totals).tolist()
    return gpu.take(rows, slice(size)), gpu.take(distances, slice(size)), seen


def steps(
    gpu: Gpu, space: MetricSpace, cloud: Points, pools: Pools, stops: Stops, summing: bool, thread_pool: ThreadPool
) -> Picks:
    program, count = program_for(space.metric), len(pools.bounds) - 1
    arrays = {name: gpu.upload(array) for name, array in pools._asdict().items()}
    rows, found = points_struct(gpu, space.metric, space.columns, cloud), []
    a_step = (int(np.diff(pools.bounds).max()) + STEP_THREADS) * _exact_products(space.metric, cloud)
    width, pace = max(fitting(a_step * stops.steps), gpu.multiprocessors), Pace(gpu, thread_pool)
    for first in range(0, count, width):
        size = min(width, count - first)
        own = arrays | {"bounds": gpu.take(arrays["bounds"], slice(first, None))}
        slots = gpu.struct(program, "Pools", **own, grouped=min(len(pools.room), 1))
        out = [gpu.upload(np.broadcast_to(padding, size * stops.steps)) for padding in (-1, -1.0)]
        for run in pace.runs(stops.steps, a_step * max(size, ONE_BLOCK_COST)):
            gpu.launch(program, "steps", (size,), STEP_THREADS, rows, slots, *run, *stops, int(summing), *out)
        found.append([gpu.download(array).reshape(size, stops.steps) for array in out])
        thread_pool.tick(0)
    return Picks(*map(np.concatenate, zip(*found, strict=True)))


def swap_bounds(
    gpu: Gpu, space: MetricSpace, cloud: Points, picks: I64Array, swaps: Swaps, thread_pool: ThreadPool
) -> F64Array:
    bounds, a, b = np.empty(len(cloud)), Side(cloud, gpu.upload(range(len(cloud)))), Side(cloud, gpu.upload(picks))
    columns = gpu.upload(swaps.prices * space.gauge), gpu.upload(swaps.pick_groups)
    for some, block in _blocks(gpu, space, a, b, space.lean(1)):
        if not block.fields["left"]:
            groups, out = gpu.upload(swaps.row_groups[some]), gpu.allocate((2, block.fields["rows"]), np.float64)
        gpu.launch(
            program_for(space.metric), "swaps", warps(block.fields["rows"]), THREADS, block, *columns, groups, out
        )
        if block.fields["right"] == len(picks):
            bounds[some] = np.subtract(*gpu.download(out)) / space.gauge
            thread_pool.tick(0)
    return bounds


def farthest_in_buckets(
    space: MetricSpace, cloud: Points, given: I64Array, stops: Stops, thread_pool: ThreadPool
) -> None:
    """A tree's steps are serial."""
