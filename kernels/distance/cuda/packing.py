"""The programs of the distances, and rows in the form that their kernels take."""

import functools
from pathlib import Path

import numpy as np

from coresift.kernels.distance import Metric, MetricSpace, Panels, Points
from coresift.kernels.gpu import DeviceArray, Gpu, Struct
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.program import Program

STEP_THREADS = 1024
SCREEN_RUN = 8  # panels for each thread block
TILE = 128
THREADS = 256
COLUMNS_PER_LANE = 16  # of an exact distance: enough loads in flight, and few shuffles beside them

_HERE = Path(__file__).parent


def with_metric(text: str, metric: Metric, **constants: int) -> Program:
    """Return a ``.cu`` text joined to ``metrics.cuh``. A program serves one metric, so a call compiles only its own."""
    text = (_HERE / "metrics.cuh").read_text(encoding="utf-8") + text
    names = {each.name: each.value for each in Metric}
    return Program(text, METRIC=metric.value, TILE=TILE, THREADS=THREADS, **names, **constants)


@functools.cache
def program_for(metric: Metric) -> Program:
    return with_metric(
        "".join((_HERE / name).read_text(encoding="utf-8") for name in ("rows.cu", "picks.cu")),
        metric,
        STEP_THREADS=STEP_THREADS,
        SCREEN_RUN=SCREEN_RUN,
    )


def points_struct(gpu: Gpu, metric: Metric, columns: int, cloud: Points) -> Struct:
    team = 1 if metric == Metric.GIVEN else min(32, 1 << (-(-cloud.width // COLUMNS_PER_LANE) - 1).bit_length())
    layout = {"width": cloud.width, "doubles": int(cloud.rows.dtype == np.float64), "columns": columns, "team": team}
    return gpu.struct(program_for(metric), "Points", rows=cloud.rows, scale=cloud.scale, **layout)


def panels_struct(gpu: Gpu, metric: Metric, panels: Panels) -> Struct:
    return gpu.struct(program_for(metric), "Panels", **panels._asdict(), depth=panels.values.shape[1])


def pack(gpu: Gpu, space: MetricSpace, cloud: Points, thread_pool: ThreadPool) -> Panels:
    return pack_among(gpu, space, cloud, gpu.upload(range(len(cloud))))


def pack_among(gpu: Gpu, space: MetricSpace, cloud: Points, among: DeviceArray) -> Panels:
    size = among.shape[0]
    count = -(-size // TILE)
    out = Panels(gpu.allocate((count, cloud.width, TILE), np.float32), gpu.allocate(count * TILE, np.float32))
    rows, centre = points_struct(gpu, space.metric, space.columns, cloud), gpu.upload(space.centre)
    gpu.launch(program_for(space.metric), "pack", (count,), TILE, rows, among, size, centre, space.unit, *out)
    return out


def warps(count: int) -> tuple[int]:
    """Return the grid that has a warp for each of `count` things."""
    return (-(-count // (THREADS // 32)),)
