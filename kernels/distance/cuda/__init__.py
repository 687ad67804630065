"""The CUDA twin of the distances."""

import functools
from pathlib import Path

import numpy as np

from coresift.kernels.distance import Cloud, Indices, Metric, Panels, Space
from coresift.kernels.gpu import DeviceArray, Gpu, Struct
from coresift.kernels.hardware import Crew
from coresift.kernels.program import Program

TILE = 128
THREADS = 256
COLUMNS_PER_LANE = 16  # of an exact distance: enough loads in flight, and few shuffles beside them
MOST_GRID_ROWS = 65535

_HERE = Path(__file__).parent


def with_metric(text: str, metric: Metric, **constants: int) -> Program:
    """Return a ``.cu`` text joined to ``metrics.cuh``. A program serves one metric, so a call compiles only its own."""
    text = (_HERE / "metrics.cuh").read_text(encoding="utf-8") + text
    names = {each.name: each.value for each in Metric}
    return Program(text, METRIC=metric.value, TILE=TILE, THREADS=THREADS, **names, **constants)


@functools.cache
def _program(metric: Metric) -> Program:
    return with_metric((_HERE / "rows.cu").read_text(encoding="utf-8"), metric)


def programs() -> list[Program]:
    return [_program(metric) for metric in Metric]


def cloud_struct(gpu: Gpu, metric: Metric, columns: int, cloud: Cloud) -> Struct:
    team = 1 if metric == Metric.GIVEN else min(32, 1 << (-(-cloud.width // COLUMNS_PER_LANE) - 1).bit_length())
    layout = {"width": cloud.width, "doubles": int(cloud.rows.dtype == np.float64), "columns": columns, "team": team}
    return gpu.struct(_program(metric), "Cloud", rows=cloud.rows, scale=cloud.scale, **layout)


def panels_struct(gpu: Gpu, metric: Metric, panels: Panels) -> Struct:
    return gpu.struct(_program(metric), "Panels", **panels._asdict(), depth=panels.values.shape[1])


def pairs(gpu: Gpu, metric: Metric, columns: int, a: Cloud, b: Cloud, among: Indices, crew: Crew) -> DeviceArray:
    out = gpu.allocate((len(a), len(among)), np.float64)
    first, second = (cloud_struct(gpu, metric, columns, cloud) for cloud in (a, b))
    grid = -(-len(among) * first.fields["team"] // THREADS), min(len(a), MOST_GRID_ROWS)
    gpu.launch(_program(metric), "pairs", grid, THREADS, first, len(a), second, gpu.upload(among), len(among), out)
    return out


def pack(gpu: Gpu, space: Space, cloud: Cloud, crew: Crew) -> Panels:
    return pack_among(gpu, space, cloud, gpu.upload(np.arange(len(cloud))))


def pack_among(gpu: Gpu, space: Space, cloud: Cloud, among: DeviceArray) -> Panels:
    size = among.shape[0]
    count = -(-size // TILE)
    out = Panels(gpu.allocate((count, cloud.width, TILE), np.float32), gpu.allocate(count * TILE, np.float32))
    rows, centre = cloud_struct(gpu, space.metric, space.columns, cloud), gpu.upload(space.centre)
    gpu.launch(_program(space.metric), "pack", (count,), TILE, rows, among, size, centre, space.unit, *out)
    return out
