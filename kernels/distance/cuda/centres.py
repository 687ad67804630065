"""The steps of k-means on a GPU: launches the kernels of ``centres.cu``."""

import contextlib
import functools
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coresift.kernels.distance import Metric, MetricSpace, Panels, Points
from coresift.kernels.distance.centres import LOW_BITS, Means, Membership, StepCache
from coresift.kernels.distance.cuda import fp16
from coresift.kernels.distance.cuda.packing import (
    THREADS,
    TILE,
    count_panels,
    is_fp16,
    pack_subset,
    packed_row_bytes,
    panels_struct,
    points_struct,
    program_with_metric,
    warp_grid,
)
from coresift.kernels.gpu import DeviceArray, Gpu, Struct
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.pace import Pace, items_per_launch
from coresift.kernels.program import Program, read_sources
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array

WARP = 32
SLAB_BYTES = 2**28  # for the rows that are filtered at once
SLAB_SHARE = 8  # a slab takes at most the free memory divided by this: the rows and a step's cache have most of it
SHARES = 16  # of the centres: the threads of a tile that own the same row
KEPT = 3  # keys for each row and share: three candidates in one share are rare, even among many centres
CENTRE_BYTES = 64  # for each column of a centre during a step: its values, its sums, their change and its packed copy
BOUND_BYTES = 20  # for each row: its bound, its label, and its slot in the queue
MAX_DOUBTS = 0.7  # the share of the rows beyond which packing them anew costs more than filtering all
STEPS_BETWEEN_TRIES = 3  # after the bounds have left more than that
CENTRES_PER_CACHE = 2**12  # that a row meets over all steps, as a guess: the first step may have only one


@functools.cache
def program(in_fp16: bool) -> Program:
    text = read_sources("distance/cuda/centres.cu")
    return program_with_metric(text, Metric.SQEUCLIDEAN, in_fp16, LOW_BITS=LOW_BITS, SHARES=SHARES, KEPT=KEPT)


class _PackedRows(NamedTuple):
    """The choice of tile, and the first `size` rows, packed for it."""

    in_fp16: bool
    size: int = 0
    panels: Panels = Panels(None, None)


@dataclass
class _Carried:
    """What a `StepCache` keeps."""

    packed: _PackedRows
    bounds: Struct
    centres: Points | None = None
    """Those that the bounds hold for."""
    steps_to_skip: int = 0


def _slab_row_bytes(width: int, in_fp16: bool) -> int:
    """Return the size of a packed row with its keys and its index."""
    return packed_row_bytes(width, in_fp16) + 4 * KEPT * SHARES + 8


def _least_step_bytes(width: int, k: int) -> int:
    return TILE * _slab_row_bytes(width, in_fp16=False) + k * CENTRE_BYTES * width


def _pack_for_cache(gpu: Gpu, space: MetricSpace, points: Points, k: int, free_bytes: int) -> _PackedRows:
    """Pack as many rows as fit in `free_bytes`; or none, if the device would then have no room for a step."""
    n = len(points)
    in_fp16 = fp16.pays(gpu, space, points, n * max(k, CENTRES_PER_CACHE))
    size = min(free_bytes // (packed_row_bytes(points.width, in_fp16) + 8) // TILE * TILE, n)
    if size:
        with contextlib.suppress(MemoryError):
            panels = pack_subset(gpu, space, points, gpu.upload(range(size)), in_fp16)
            gpu.check_spare(_least_step_bytes(points.width, k))
            return _PackedRows(in_fp16, size, panels)
    return _PackedRows(in_fp16)


def _fill_cache(gpu: Gpu, space: MetricSpace, points: Points, k: int, free_bytes: int) -> _Carried:
    """Give the memory first to the bounds, which save more for each byte."""

    def allocate_bounds(n: int) -> Struct:
        arrays = {"distance": gpu.allocate(n, np.float64), "label": gpu.allocate(n, np.uint32)}
        return gpu.struct(program(False), "Bounds", **arrays, rows=n)

    bounds = allocate_bounds(0)
    if BOUND_BYTES * len(points) <= free_bytes:
        with contextlib.suppress(MemoryError):
            gpu.check_spare(BOUND_BYTES * len(points) + _least_step_bytes(points.width, k))
            bounds = allocate_bounds(len(points))
    return _Carried(_pack_for_cache(gpu, space, points, k, free_bytes - BOUND_BYTES * bounds.fields["rows"]), bounds)


def _rows_in_doubt(
    gpu: Gpu, space: MetricSpace, rows: Struct, centres: Points, membership: Membership, carried: _Carried
) -> DeviceArray | None:
    """Return the rows whose bounds do not confirm their labels, or None if all rows should be filtered.

    The other rows get their new distances.
    """
    previous, carried.centres = carried.centres, None
    n, k = carried.bounds.fields["rows"], len(centres)
    if previous is None or len(previous) != k or carried.steps_to_skip:
        carried.steps_to_skip = max(carried.steps_to_skip - 1, 0)
        return None
    try:
        totals, queue = gpu.zeros(2, np.uint64), gpu.allocate(n, np.int64)
    except MemoryError:
        return None
    kernels = program(carried.packed.in_fp16)
    now, before = (points_struct(gpu, space.metric, space.columns, each) for each in (centres, previous))
    gpu.launch(kernels, "largest_move", _team_grid(now, k), THREADS, now, before, k, totals)
    arguments = rows, now, carried.bounds, membership.labels, membership.distances, totals, queue
    gpu.launch(kernels, "queue_doubts", _team_grid(rows, n), THREADS, *arguments)
    count = int(gpu.download(totals)[1])
    if count > MAX_DOUBTS * n:
        carried.steps_to_skip = STEPS_BETWEEN_TRIES
        return None
    return gpu.take(queue, slice(count))


def _team_grid(points: Struct, count: int) -> tuple[int]:
    return (-(-count * points.fields["team"] // THREADS),)


def _shortlists(gpu: Gpu, space: MetricSpace, rows: Struct, centres: Struct, k: int) -> Struct:
    """Filter packed rows against `k` packed centres, and return each row's candidates."""
    kernels = program(is_fp16(rows))
    stride = count_panels(rows) * TILE
    share_size = count_panels(centres) * TILE // SHARES
    keys = gpu.allocate((KEPT, SHARES, stride), np.uint32)
    index_mask = 2 ** (share_size - 1).bit_length() - 1
    lists = gpu.struct(kernels, "Shortlists", keys=keys, stride=stride, index_mask=index_mask, centres=k)
    gpu.launch(kernels, "shortlist", (stride // TILE,), THREADS, rows, centres, space.error_bias(-1), lists)
    return lists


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
    if cache.kept is None:
        cache.kept = _fill_cache(gpu, space, points, k, cache.free_bytes)
    carried: _Carried = cache.kept
    in_fp16, n_kept, kept = carried.packed
    row_scale, weight_scale = scales.tolist() or (0.0, 0.0)
    sums = gpu.xp.zeros((2, k if len(scales) else 0, points.width + 1), np.int64)
    changed = gpu.xp.zeros(1, np.uint64)
    rows, centres = (points_struct(gpu, metric, space.columns, each) for each in (points, means.points))
    centre_panels = panels_struct(gpu, metric, pack_subset(gpu, space, means.points, gpu.upload(range(k)), in_fp16))
    fields = membership._asdict() | {
        "origin": gpu.upload(space.centre),
        "sums": sums,
        "changed": changed,
        "row_scale": row_scale,
        "weight_scale": weight_scale,
        "filter_scale": space.filter_scale,
        "centres": k,
    }
    doubts = _rows_in_doubt(gpu, space, rows, means.points, membership, carried)
    n_filtered, n_kept = (len(points), n_kept) if doubts is None else (doubts.shape[0], 0)
    rows_that_fit = min(SLAB_BYTES, gpu.free_memory() // SLAB_SHARE) // _slab_row_bytes(points.width, in_fp16)
    row_products = k * (points.width + 10)
    pace = Pace(gpu, thread_pool)
    height = min(max(rows_that_fit // TILE, 1) * TILE, items_per_launch(row_products, TILE))

    def assign_slab(first: int, last: int) -> int:
        indices = gpu.upload(range(first, last)) if doubts is None else gpu.take(doubts, slice(first, last))
        if last <= n_kept:
            packed = Panels(*(gpu.take(array, slice(first // TILE, -(-last // TILE))) for array in kept))
        else:
            packed = pack_subset(gpu, space, points, indices, in_fp16)
        lists = _shortlists(gpu, space, panels_struct(gpu, metric, packed), centre_panels, k)
        step = gpu.struct(program(in_fp16), "Step", **fields, indices=indices, rows=last - first)
        grid = _team_grid(rows, last - first)
        gpu.launch(program(in_fp16), "assign", grid, THREADS, rows, centres, lists, carried.bounds, step)
        return last - first

    slabs = AdaptiveSize(height, TILE)
    for count in itertools.chain(slabs.runs(assign_slab, 0, n_kept), slabs.runs(assign_slab, n_kept, n_filtered)):
        pace.add(count * row_products)
    if carried.bounds.fields["rows"]:
        carried.centres = means.points
    return sums, int(gpu.download(changed)[0])


def move_centres(
    gpu: Gpu, space: MetricSpace, sums: DeviceArray, scales: F64Array, previous: DeviceArray
) -> tuple[DeviceArray, float] | None:
    k, width = previous.shape
    means, moves = gpu.allocate((k, width), np.float64), gpu.allocate(k, np.float64)
    inputs = sums, *scales.tolist(), gpu.upload(space.centre), previous, k, width
    gpu.launch(program(False), "move_centres", warp_grid(k), THREADS, *inputs, means, moves)
    gpu.launch(program(False), "add_moves", (1,), WARP, moves, k)
    shift = float(gpu.download(gpu.take(moves, slice(1)))[0])
    return (means, shift) if shift < math.inf else None
