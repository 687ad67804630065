"""Builds the CUDA programs of the distances, and packs rows into the structs that their kernels take.

The float32 filter reads rows in *panels* of `TILE` rows, stored column by column. A thread block multiplies one panel
by another into a *tile* of sums, as a matrix product does. Exact distances read the rows as they were given.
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
COLUMNS_PER_LANE = 16  # of an exact distance: enough loads in flight, and few shuffles beside them


def program_with_metric(text: str, metric: Metric, **constants: int) -> Program:
    """Return a ``.cu`` text joined to ``metrics.cuh``. A program serves one metric, so a call compiles only its own."""
    text = read_sources("distance/cuda/metrics.cuh") + text
    names = {each.name: each.value for each in Metric}
    return Program(text, METRIC=metric.value, TILE=TILE, THREADS=THREADS, **names, **constants)


@functools.cache
def program_for(metric: Metric) -> Program:
    """Return the program with the kernels of ``rows.cu`` and ``picks.cu``."""
    return program_with_metric(
        read_sources("distance/cuda/rows.cu", "distance/cuda/picks.cu"),
        metric,
        STEP_THREADS=STEP_THREADS,
        PANELS_PER_BLOCK=PANELS_PER_BLOCK,
    )


def points_struct(gpu: Gpu, metric: Metric, columns: int, points: Points) -> Struct:
    """Describe points to a kernel, with a *team* size: how many lanes of a warp share one exact distance."""
    lanes = -(-points.width // COLUMNS_PER_LANE)
    team = 1 if metric == Metric.GIVEN else min(32, 1 << (lanes - 1).bit_length())  # a power of two, within a warp
    layout = {"width": points.width, "doubles": int(points.rows.dtype == np.float64), "columns": columns, "team": team}
    return gpu.struct(program_for(metric), "Points", rows=points.rows, scale=points.scale, **layout)


def panels_struct(gpu: Gpu, metric: Metric, panels: Panels) -> Struct:
    """Describe packed rows to a kernel. `depth` is their number of columns."""
    return gpu.struct(program_for(metric), "Panels", **panels._asdict(), depth=panels.values.shape[1])


def pack(gpu: Gpu, space: MetricSpace, points: Points, thread_pool: ThreadPool) -> Panels:
    """Return the filter's copy of all rows."""
    return pack_subset(gpu, space, points, gpu.upload(range(len(points))))


def pack_subset(gpu: Gpu, space: MetricSpace, points: Points, indices: DeviceArray) -> Panels:
    """Return the filter's copy of the rows `indices`."""
    size = indices.shape[0]
    n_panels = -(-size // TILE)
    out = Panels(gpu.allocate((n_panels, points.width, TILE), np.float32), gpu.allocate(n_panels * TILE, np.float32))
    rows = points_struct(gpu, space.metric, space.columns, points)
    centre = gpu.upload(space.centre)
    gpu.launch(program_for(space.metric), "pack", (n_panels,), TILE, rows, indices, size, centre, space.unit, *out)
    return out


def warp_grid(count: int) -> tuple[int]:
    """Return the grid that has one warp for each of `count` items."""
    return (-(-count // (THREADS // 32)),)
