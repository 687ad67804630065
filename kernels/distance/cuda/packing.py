"""Builds the CUDA programs of the distances, and packs rows into the structs that their kernels take.

The filter reads rows in *panels* of `TILE` rows, in float32 or FP16. A thread block multiplies one panel by another of
the same type into a *tile* of sums, as a matrix product does. Exact distances read the rows as they were given.
"""

import functools

import numpy as np

from coresift.kernels.distance import Metric, MetricSpace, Panels, Points
from coresift.kernels.gpu import DeviceArray, Gpu, Struct
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.program import Program, read_sources

STEP_THREADS = 1024  # a single block takes the greedy steps of farthest points, so it is as large as a block can be
PANELS_PER_BLOCK = 8  # that one thread block of the filter takes in turn
TILE = 128  # rows in a panel, and on each side of the tile
THREADS = 256  # 16 × 16, each with 8 × 8 sums of the tile
SLICE_COLUMNS = 16  # that tensor cores take at once
COLUMNS_PER_LANE = 16  # of an exact distance: enough loads in flight, and few shuffles beside them


def program_with_metric(text: str, metric: Metric, fp16: bool = False, **constants: int) -> Program:
    """Return a ``.cu`` text joined to ``metrics.cuh``. It has one metric and tile, so a call compiles no other."""
    text = read_sources("distance/cuda/metrics.cuh") + text
    names = {each.name: each.value for each in Metric}
    return Program(text, METRIC=metric.value, TILE=TILE, THREADS=THREADS, FP16=int(fp16), **names, **constants)


@functools.cache
def program_for(metric: Metric) -> Program:
    """Return the program with the kernels of ``rows.cu``, ``blocks.cu`` and ``picks.cu``."""
    return program_with_metric(
        read_sources("distance/cuda/rows.cu", "distance/cuda/blocks.cu", "distance/cuda/picks.cu"),
        metric,
        STEP_THREADS=STEP_THREADS,
        PANELS_PER_BLOCK=PANELS_PER_BLOCK,
    )


@functools.cache
def fp16_program(metric: Metric) -> Program:
    """Return the program that packs and filters in FP16."""
    text = read_sources("distance/cuda/fp16.cu", "distance/cuda/blocks.cu")
    return program_with_metric(text, metric, fp16=True, PANELS_PER_BLOCK=PANELS_PER_BLOCK)


def points_struct(gpu: Gpu, metric: Metric, columns: int, points: Points) -> Struct:
    """Describe points to a kernel, with a *team* size: how many lanes of a warp share one exact distance."""
    lanes = -(-points.width // COLUMNS_PER_LANE)
    team = 1 if metric == Metric.GIVEN else min(32, 1 << (lanes - 1).bit_length())  # a power of two, within a warp
    layout = {"width": points.width, "doubles": int(points.rows.dtype == np.float64), "columns": columns, "team": team}
    return gpu.struct(program_for(metric), "Points", rows=points.rows, scale=points.scale, **layout)


def panels_struct(gpu: Gpu, metric: Metric, panels: Panels) -> Struct:
    """Describe packed rows to a kernel."""
    depth = panels.values.shape[1] * panels.values.dtype.itemsize // 4
    return gpu.struct(program_for(metric), "Panels", **panels._asdict(), depth=depth)


def is_fp16(panels: Struct) -> bool:
    return bool(panels.fields["values"].dtype == np.float16)


def count_panels(panels: Struct) -> int:
    return int(panels.fields["values"].shape[0])


def packed_row_bytes(width: int, fp16: bool) -> int:
    """Return the size of a row in a panel, with its norm."""
    return 2 * _whole_slices(width) + 8 if fp16 else 4 * width + 4


def _whole_slices(width: int) -> int:
    return -(-width // SLICE_COLUMNS) * SLICE_COLUMNS


def pack(gpu: Gpu, space: MetricSpace, points: Points, thread_pool: ThreadPool) -> Panels:
    """Return the filter's copy of all rows."""
    return pack_subset(gpu, space, points, gpu.upload(range(len(points))))


def pack_subset(gpu: Gpu, space: MetricSpace, points: Points, indices: DeviceArray, fp16: bool = False) -> Panels:
    """Return the filter's copy of the rows `indices`. The first axis of both arrays counts panels."""
    size = indices.shape[0]
    n_panels = -(-size // TILE)
    width, dtype = (_whole_slices(points.width), np.float16) if fp16 else (points.width, np.float32)
    out = Panels(gpu.allocate((n_panels, width, TILE), dtype), gpu.allocate((n_panels, 1 + fp16, TILE), np.float32))
    rows = points_struct(gpu, space.metric, space.columns, points)
    inputs = rows, indices, size, gpu.upload(space.centre), space.unit
    if fp16:
        grid = warp_grid(n_panels * TILE // 2)
        gpu.launch(fp16_program(space.metric), "pack_fp16", grid, THREADS, *inputs, width, *out)
    else:
        gpu.launch(program_for(space.metric), "pack", (n_panels,), TILE, *inputs, *out)
    return out


def filter_block(gpu: Gpu, metric: Metric, a: Struct, b: Struct, error_bias: float, block: Struct) -> None:
    """Fill a ``Block`` with the filtered distances between two sets of panels."""
    program = fp16_program(metric) if is_fp16(a) else program_for(metric)
    grid = (count_panels(a) * -(-block.fields["stride"] // (PANELS_PER_BLOCK * TILE)),)
    gpu.launch(program, "filter_block", grid, THREADS, a, b, error_bias, block)


def warp_grid(count: int) -> tuple[int]:
    """Return the grid that has one warp for each of `count` items."""
    return (-(-count // (THREADS // 32)),)
