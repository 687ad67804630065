"""The CUDA twin of the gains: launches the kernels of ``lists.cu`` and ``facility.cu``."""

import functools
from pathlib import Path

import numpy as np

from coresift.kernels.distance import MARGIN, SLACK, Array, Metric
from coresift.kernels.distance.cuda.packing import (
    THREADS,
    TILE,
    pack_among,
    panels_struct,
    points_struct,
    warps,
    with_metric,
)
from coresift.kernels.gain import BLOCK, NEAR, RUN_READS, Field, Kind, Limits, Lists, Marks, Mode, Pool
from coresift.kernels.gpu import Gpu, Struct
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.pace import FLOAT64_COST, ONE_BLOCK_COST, Pace
from coresift.kernels.program import Program
from coresift.kernels.types import F64Array, I64Array

NARROWEST = TILE
MARK_BYTES = 2**29
LIST_DENSITY = 0.01
LIST_BYTES = 2**35
WIDEST_POOL = 2048
RUN_THREADS = 512
RESIDUAL_ROWS = 8  # of the inverse factor, whose sums a thread holds at once


def _text(*names: str) -> str:
    return "".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in names)


_LISTS = Program(
    _text("lists.cuh", "lists.cu"),
    THREADS=THREADS,
    RUN_THREADS=RUN_THREADS,
    RUN_READS=RUN_READS,
    RESIDUAL_ROWS=RESIDUAL_ROWS,
    **{kind.name: kind.value for kind in Kind},
)


@functools.cache
def _facility(metric: Metric, estimate: bool) -> Program:
    constants = {"BLOCK": BLOCK, "ESTIMATE": int(estimate), "NEAR_DIVISOR": round(1 / NEAR)}
    return with_metric(_text("lists.cuh", "facility.cu"), metric, **constants)


def programs() -> list[Program]:
    screens = [_facility(metric, estimate) for metric in Metric if metric < Metric.DOT for estimate in (False, True)]
    return [_LISTS, *screens, _facility(Metric.GIVEN, False)]


def _lists(gpu: Gpu, lists: Lists) -> Struct:
    return gpu.struct(_LISTS, "Lists", **lists._asdict())


def list_gains(gpu: Gpu, lists: Lists, candidates: I64Array, entries: float, thread_pool: ThreadPool) -> F64Array:
    count, out = len(candidates), gpu.allocate(len(candidates), np.float64)
    gpu.launch(_LISTS, "list_gains", warps(count), THREADS, _lists(gpu, lists), gpu.upload(candidates), count, out)
    return gpu.download(out)


def take(gpu: Gpu, lists: Lists, picks: I64Array) -> F64Array:
    """One thread block reads the lists, so a launch takes no more picks than could have `RUN_READS` entries."""
    out, own, uploaded = gpu.allocate(len(picks), np.float64), _lists(gpu, lists), gpu.upload(picks)
    at_once = len(picks) if lists.items.shape[0] <= RUN_READS else RUN_READS // lists.state.shape[0]
    for first in range(0, len(picks), at_once := max(at_once, 1)):
        some, gains = (gpu.take(array, slice(first, first + at_once)) for array in (uploaded, out))
        gpu.launch(_LISTS, "take", (1,), RUN_THREADS, own, some, some.shape[0], gains)
    return gpu.download(out)


def run(gpu: Gpu, lists: Lists, pool: Pool, limits: Limits) -> I64Array:
    size = len(pool.gains)
    arrays = {name: gpu.upload(array) for name, array in pool._asdict().items()}
    scratch = {"scores": gpu.allocate(size, np.float64), "fresh": gpu.allocate(size, np.uint32)}
    slots, picks = gpu.struct(_LISTS, "Pool", **arrays, **scratch, size=size), gpu.allocate(size + 1, np.int64)
    gpu.launch(_LISTS, "run", (1,), RUN_THREADS, _lists(gpu, lists), slots, *limits, picks)
    pool.gains[:] = gpu.download(arrays["gains"])
    found = gpu.download(picks)
    return found[: found[-1]]


def move(gpu: Gpu, lists: Lists, candidates: I64Array, starts: I64Array, to: Lists) -> None:
    places = gpu.upload(candidates), gpu.upload(starts), len(starts)
    gpu.launch(_LISTS, "move", warps(len(starts)), THREADS, _lists(gpu, lists), *places, _lists(gpu, to))


def least_costs(gpu: Gpu, field: Field, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
    return np.zeros(len(candidates))


def _cells(gpu: Gpu, field: Field, candidates: I64Array, marked: bool) -> Struct:
    """The screen writes whole tiles of candidates."""
    blocks, count = field.shares.shape[0] // BLOCK, len(candidates)
    cells = blocks * (-(-count // TILE) * TILE if marked else count)
    return gpu.struct(
        _facility(field.space.metric, False),
        "Cells",
        candidates=gpu.upload(candidates),
        marks=gpu.allocate((cells * marked, BLOCK // 32), np.uint32),
        sums=gpu.allocate((cells, 2), np.float64),
        offsets=gpu.allocate(cells * marked, np.uint32),
        count=count,
        blocks=blocks,
        rows=field.state.shape[0],
    )


def _totals(gpu: Gpu, program: Program, cells: Struct, counting: bool) -> F64Array:
    out = gpu.allocate((2, cells.fields["count"]), np.float64)
    gpu.launch(program, "total", warps(cells.fields["count"]), THREADS, cells, int(counting), out)
    return gpu.download(out)


def screen(gpu: Gpu, field: Field, candidates: I64Array, mode: Mode, thread_pool: ThreadPool) -> Marks:
    space, cells = field.space, _cells(gpu, field, candidates, True)
    program, blocks, rows = _facility(space.metric, mode is Mode.ESTIMATE), cells.fields["blocks"], cells.fields["rows"]
    if space.metric == Metric.GIVEN:
        given = points_struct(gpu, space.metric, space.columns, field.candidates)
        grid = warps(len(candidates) * blocks)
        gpu.launch(program, "look_up", grid, THREADS, given, field.weights, field.state, cells)
    else:
        reach, low = gpu.allocate(blocks * BLOCK, np.float32), mode is not Mode.ESTIMATE
        widening = space.diameter, space.gauge * (1 + MARGIN * low), SLACK * low
        grid = (blocks * BLOCK // THREADS,)
        gpu.launch(
            program,
            "reach",
            grid,
            THREADS,
            field.state,
            field.weights,
            rows * (mode is not Mode.COST),
            *widening,
            reach,
        )
        own = pack_among(gpu, space, field.candidates, cells.fields["candidates"])
        sides = (panels_struct(gpu, space.metric, panels) for panels in (own, field.panels))
        grid = (own.values.shape[0] * blocks,)
        gpu.launch(
            program,
            "screen",
            grid,
            THREADS,
            *sides,
            space.lean(-low),
            np.inf if mode is Mode.COST else 0.0,
            reach,
            field.shares,
            cells,
        )
    sums, counts = _totals(gpu, program, cells, True)
    thread_pool.tick(0)
    return Marks(cells, sums, counts.astype(np.int64))


def measure(
    gpu: Gpu, field: Field, batch: Marks | I64Array, starts: I64Array, to: Lists, add: bool, thread_pool: ThreadPool
) -> F64Array:
    space, marked = field.space, isinstance(batch, Marks)
    cells = batch.batch if isinstance(batch, Marks) else _cells(gpu, field, batch, False)
    clouds = (points_struct(gpu, space.metric, space.columns, cloud) for cloud in (field.candidates, field.demand))
    program, grid = _facility(space.metric, False), warps(cells.fields["blocks"] * (1 if add else len(starts)))
    options = gpu.upload(starts), _lists(gpu, to), int(not marked), int(add)
    gpu.launch(program, "measure", grid, THREADS, *clouds, cells, *options)
    sums: F64Array = _totals(gpu, program, cells, False)[0]
    thread_pool.tick(0)
    return sums


def residuals(gpu: Gpu, products: Array, decay: float, inverse: Array, thread_pool: ThreadPool) -> F64Array:
    size, count = products.shape
    out = gpu.allocate(count, np.float64)
    a_row = max(count, ONE_BLOCK_COST * THREADS) * size * FLOAT64_COST
    for rows in Pace(gpu, thread_pool).runs(size, a_row, RESIDUAL_ROWS):
        grid = (-(-count // THREADS),)
        gpu.launch(_LISTS, "residuals", grid, THREADS, products, count, decay, inverse, size, *rows, out)
    thread_pool.tick(0)
    return gpu.download(out)
