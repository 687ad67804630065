"""The CUDA backend of the distances: launches the kernels of ``rows.cu`` and ``picks.cu``.

Work is counted in *products*, the float32 multiply-adds by which `Pace` keeps launches short enough for Ctrl-C.
"""

from collections.abc import Iterator

import numpy as np

from coresift.kernels.distance import (
    Cells,
    Metric,
    MetricSpace,
    NearestLists,
    Picks,
    Points,
    Pools,
    StopCriteria,
    Subset,
    Swaps,
    sparse_rows,
)
from coresift.kernels.distance.cuda import arcs, centres, fp16, seeding, sparse
from coresift.kernels.distance.cuda.arcs import find_arcs as find_arcs
from coresift.kernels.distance.cuda.centres import assign as assign
from coresift.kernels.distance.cuda.centres import move_centres as move_centres
from coresift.kernels.distance.cuda.packing import (
    STEP_THREADS,
    THREADS,
    TILE,
    filter_block,
    fp16_program,
    pack_subset,
    packed_row_bytes,
    panels_struct,
    points_struct,
    program_for,
    warp_grid,
)
from coresift.kernels.distance.cuda.packing import pack as pack
from coresift.kernels.distance.cuda.seeding import SeedCosts as SeedCosts
from coresift.kernels.distance.cuda.sparse import assign_sparse as assign_sparse
from coresift.kernels.distance.cuda.sparse import sparse_pairs as sparse_pairs
from coresift.kernels.gpu import DeviceArray, Gpu, Struct
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.pace import FLOAT64_COST, ONE_BLOCK_COST, Pace, items_per_launch
from coresift.kernels.program import Program
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array, I64Array

POOL = 1024
MAX_SINGLE_POOL = 2**17
MAX_SORTED = 0  # a sort would take the centres through the host
BLOCK_PAIRS = 2**26  # filtered distances in memory at once, and exact ones in a launch
MAX_BLOCK_WIDTH = 2**16  # so that a block of `BLOCK_PAIRS` still has many rows, and so many warps
SMALL_BLOCK = 2**16  # numbers: they are allocated without asking for the free memory, which takes longer than a launch
MAX_GRID_ROWS = 65535  # CUDA's limit on gridDim.y
ROW_BYTES = 48  # beside a packed row of a block: the group and sums of swaps for two batches of rows


def wants_neighbours(space: MetricSpace, n: int, k: int, cache_bytes: int) -> bool:
    """The filter's shortlists leave fewer centres than their neighbours would."""
    return False


def programs() -> list[Program]:
    filters = [*map(program_for, Metric), *map(fp16_program, fp16.METRICS)]
    filters += map(sparse.program, sparse_rows.METRICS)
    return [*filters, *map(arcs.program, Metric), *map(centres.program, (False, True)), seeding.PROGRAM]


def _exact_products(metric: Metric, points: Points) -> int:
    """Count the work of one exact distance."""
    return FLOAT64_COST * (1 if metric == Metric.GIVEN else points.width + 10)


def _pair_products(space: MetricSpace, points: Points, filtered: bool) -> int:
    return points.width + 100 if filtered else _exact_products(space.metric, points)


def pairs(
    gpu: Gpu, metric: Metric, columns: int, a: Points, b: Points, indices: I64Array | range, thread_pool: ThreadPool
) -> DeviceArray:
    out = gpu.allocate((len(a), len(indices)), np.float64)
    a_struct, b_struct = (points_struct(gpu, metric, columns, points) for points in (a, b))
    targets = b_struct, gpu.upload(indices), len(indices)
    for first, last in Pace(gpu, thread_pool).runs(len(a), len(indices) * _exact_products(metric, a)):
        grid = -(-len(indices) * a_struct.fields["team"] // THREADS), min(last - first, MAX_GRID_ROWS)
        gpu.launch(program_for(metric), "pairs", grid, THREADS, a_struct, first, last, *targets, out)
    return out


def _blocks(
    gpu: Gpu, space: MetricSpace, a: Subset, b: Subset, error_bias: float | None, in_fp16: bool = False
) -> Iterator[tuple[slice, Struct]]:
    """Cut the pairs of `a` and `b` into blocks that fit, and yield each one's slice of `a` and its ``Block``.

    The blocks of one slice come from left to right. Each holds its filtered distances until the next is yielded. If
    `error_bias` is None, the filter does not run, and a block only names its pairs.
    """
    program = program_for(space.metric)
    n_a, n_b = a.rows.shape[0], b.rows.shape[0]
    width = a.points.width
    use_filter = error_bias is not None
    products = _pair_products(space, a.points, use_filter)
    stride = min(-(-n_b // TILE) * TILE, MAX_BLOCK_WIDTH, items_per_launch(TILE * products, TILE))
    height = min(max(BLOCK_PAIRS // (stride + width) // TILE, 1) * TILE, items_per_launch(stride * products, TILE))
    if use_filter:
        b_panels = panels_struct(gpu, space.metric, pack_subset(gpu, space, b.points, b.rows, in_fp16))
        if min(height, n_a) * (stride + width) > SMALL_BLOCK:
            height = max(min(height, gpu.free_memory() // 8 // (stride + width)) // TILE, 1) * TILE

    def allocate_block(rows: int) -> tuple[int, DeviceArray]:
        values = gpu.allocate(rows * stride if use_filter else 0, np.float32)
        packed_bytes = packed_row_bytes(width, in_fp16) if use_filter else 0
        gpu.check_spare(rows * (packed_bytes + ROW_BYTES) + 8 * space.centre.shape[0])
        return rows, values

    height, values = AdaptiveSize(height, TILE).retry_on_oom(allocate_block, max(-(-n_a // TILE), 1) * TILE)
    for top in range(0, n_a, height):
        batch = slice(top, top + height)
        rows = min(height, n_a - top)
        a_panels = None  # frees the last batch's before the next is packed
        if use_filter:
            indices = gpu.take(a.rows, batch)
            a_panels = panels_struct(gpu, space.metric, pack_subset(gpu, space, a.points, indices, in_fp16))
        for left in range(0, n_b, stride):
            right = min(left + stride, n_b)
            padded = -(-(right - left) // TILE) * TILE if use_filter else 0
            block = gpu.struct(program, "Block", values=values, rows=rows, left=left, right=right, stride=padded)
            if a_panels is not None and error_bias is not None:
                filter_block(gpu, space.metric, a_panels, b_panels, error_bias, block)
            yield batch, block


def _lists_struct(gpu: Gpu, metric: Metric, found: NearestLists) -> Struct:
    return gpu.struct(program_for(metric), "NearestLists", **found._asdict(), size=found.distances.shape[1])


def update_nearest(
    gpu: Gpu, space: MetricSpace, a: Subset, b: Subset, use_filter: bool, out: NearestLists, thread_pool: ThreadPool
) -> None:
    a_struct, b_struct = (points_struct(gpu, space.metric, space.columns, side.points) for side in (a, b))
    lists = _lists_struct(gpu, space.metric, out)
    pace = Pace(gpu, thread_pool)
    in_fp16 = use_filter and fp16.pays(gpu, space, b.points, a.rows.shape[0] * b.rows.shape[0])
    for batch, block in _blocks(gpu, space, a, b, space.error_bias(-1) if use_filter else None, in_fp16):
        arguments = a_struct, gpu.take(a.rows, batch), b_struct, b.rows, block, space.filter_scale, lists
        gpu.launch(program_for(space.metric), "nearest", warp_grid(block.fields["rows"]), THREADS, *arguments)
        n_pairs = block.fields["rows"] * (block.fields["right"] - block.fields["left"])
        pace.add(n_pairs * _pair_products(space, a.points, use_filter))


def nearest_in_cells(
    gpu: Gpu, space: MetricSpace, queries: Points, b: Subset, cells: Cells, out: NearestLists, thread_pool: ThreadPool
) -> None:
    offsets, visitors = cells.visitors(slice(None))
    visitors = gpu.upload(visitors)
    space = space._replace(centre=gpu.upload(space.centre))
    for cell in np.flatnonzero(np.diff(offsets)).tolist():
        first, last = cells.bounds[cell : cell + 2].tolist()
        a = Subset(queries, gpu.take(visitors, slice(*offsets[cell : cell + 2].tolist())))
        own = Subset(b.points, gpu.take(b.rows, slice(first, last)))
        lists = out._replace(seen=gpu.zeros(len(queries), np.int64), offset=out.offset + first)
        update_nearest(gpu, space, a, own, True, lists, thread_pool)
        thread_pool.tick(0)


def sorted_lists(gpu: Gpu, found: NearestLists) -> tuple[DeviceArray, DeviceArray]:
    """This backend keeps its lists sorted all along."""
    return found.distances, found.indices


def rows_above(
    gpu: Gpu, space: MetricSpace, found: NearestLists, floor: float, closing: I64Array
) -> tuple[DeviceArray, DeviceArray, int]:
    program = program_for(space.metric)
    lists = _lists_struct(gpu, space.metric, found)
    n = found.seen.shape[0]
    if len(closing):
        grid = (-(-len(closing) // THREADS),)
        gpu.launch(program, "close_rows", grid, THREADS, lists, gpu.upload(closing), len(closing))
    rows, distances = gpu.allocate(n, np.int64), gpu.allocate(n, np.float64)
    totals = gpu.xp.zeros(2, np.uint64)
    gpu.launch(program, "rows_above", (-(-n // THREADS),), THREADS, lists, n, floor, rows, distances, totals)
    count, seen = gpu.download(totals).tolist()
    return gpu.take(rows, slice(count)), gpu.take(distances, slice(count)), seen


def pick_in_pools(
    gpu: Gpu,
    space: MetricSpace,
    points: Points,
    pools: Pools,
    stops: StopCriteria,
    summing: bool,
    thread_pool: ThreadPool,
) -> Picks:
    program = program_for(space.metric)
    n_pools = len(pools.bounds) - 1
    arrays = {name: gpu.upload(array) for name, array in pools._asdict().items()}
    rows = points_struct(gpu, space.metric, space.columns, points)
    step_products = (int(np.diff(pools.bounds).max()) + STEP_THREADS) * _exact_products(space.metric, points)
    pools_per_launch = max(items_per_launch(step_products * stops.steps), gpu.multiprocessors)
    pace = Pace(gpu, thread_pool)
    found = []
    for first in range(0, n_pools, pools_per_launch):
        count = min(pools_per_launch, n_pools - first)
        fields = arrays | {"bounds": gpu.take(arrays["bounds"], slice(first, None))}
        batch = gpu.struct(program, "Pools", **fields, grouped=min(len(pools.remaining), 1))
        out = [gpu.upload(np.broadcast_to(padding, count * stops.steps)) for padding in (-1, -1.0)]
        for step_range in pace.runs(stops.steps, step_products * max(count, ONE_BLOCK_COST)):
            gpu.launch(program, "steps", (count,), STEP_THREADS, rows, batch, *step_range, *stops, int(summing), *out)
        found.append([gpu.download(array).reshape(count, stops.steps) for array in out])
        thread_pool.tick(0)
    return Picks(*map(np.concatenate, zip(*found, strict=True)))


def swap_bounds(
    gpu: Gpu, space: MetricSpace, points: Points, picks: I64Array, swaps: Swaps, thread_pool: ThreadPool
) -> F64Array:
    program = program_for(space.metric)
    a = Subset(points, gpu.upload(range(len(points))))
    b = Subset(points, gpu.upload(picks))
    prices, pick_groups = gpu.upload(swaps.prices * space.filter_scale), gpu.upload(swaps.pick_groups)
    bounds = np.empty(len(points))
    for batch, block in _blocks(gpu, space, a, b, space.error_bias(1)):
        rows = block.fields["rows"]
        if block.fields["left"] == 0:
            row_groups = gpu.upload(swaps.row_groups[batch])
            out = gpu.allocate((2, rows), np.float64)  # each row's sum of distances, and its cheapest drop
        gpu.launch(program, "swaps", warp_grid(rows), THREADS, block, prices, pick_groups, row_groups, out)
        if block.fields["right"] == len(picks):
            bounds[batch] = np.subtract(*gpu.download(out)) / space.filter_scale
            thread_pool.tick(0)
    return bounds


def farthest_in_buckets(
    space: MetricSpace, points: Points, given: I64Array, stops: StopCriteria, thread_pool: ThreadPool
) -> None:
    """Decline: the steps on a k-d tree are serial, and would leave a GPU idle."""
