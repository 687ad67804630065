"""The CUDA backend of `kernels.gain`: it launches ``lists.cu``, ``facility.cu`` and ``determinant.cu``.

`gain.Backend` says what each public function returns. Facility location works on *cells*: a cell is one candidate and
one block of `BLOCK` demand rows. Its kernels write sums for each cell, and `_sum_cells` adds up each candidate's.
"""

import contextlib
import functools

import numpy as np

from coresift.kernels.distance import Metric, Panels
from coresift.kernels.distance.cuda import fp16
from coresift.kernels.distance.cuda.packing import (
    THREADS,
    TILE,
    pack_subset,
    packed_row_bytes,
    panels_struct,
    points_struct,
    program_with_metric,
    warp_grid,
)
from coresift.kernels.gain import (
    BLOCK,
    MAX_READS,
    NEAR,
    SLAB,
    CandidatePool,
    DeviceProblem,
    FilterMode,
    GainLists,
    KeptRows,
    Kind,
    Marks,
    PickedFactor,
    StepLimits,
)
from coresift.kernels.gain.cuda import moments
from coresift.kernels.gain.cuda.moments import lifted_forms as lifted_forms
from coresift.kernels.gain.cuda.moments import lifted_gram as lifted_gram
from coresift.kernels.gain.host.margins import filter_margins
from coresift.kernels.gpu import Gpu, Struct
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.pace import FLOAT64_COST, Pace
from coresift.kernels.program import Program, read_sources
from coresift.kernels.types import F64Array, I64Array

# The contract's constants, which `gain.Backend` explains.
MIN_FILTER_BATCH = TILE
MARK_BYTES = 2**29
LIST_DENSITY = 0.01
LIST_BYTES = 2**35
MAX_POOL = 2048
MOMENT_ROWS_PER_COLUMN = 2 * FLOAT64_COST  # two passes, each with a float64 product for each pair of columns

BLOCK_THREADS = 512  # for the kernels that run as a single block, because each step depends on the last


_LISTS = Program(
    read_sources("gain/cuda/lists.cuh", "gain/cuda/lists.cu"),
    THREADS=THREADS,
    BLOCK_THREADS=BLOCK_THREADS,
    MAX_READS=MAX_READS,
    **{kind.name: kind.value for kind in Kind},
)


@functools.cache
def _facility_program(metric: Metric, estimate: bool, in_fp16: bool = False) -> Program:
    """Return ``facility.cu`` for one metric. The flags change only the filter; `estimate` is for that `FilterMode`."""
    constants = {"BLOCK": BLOCK, "ESTIMATE": int(estimate), "NEAR_DIVISOR": round(1 / NEAR)}
    text = read_sources("gain/cuda/lists.cuh", "gain/cuda/facility.cu")
    return program_with_metric(text, metric, in_fp16, **constants)


@functools.cache
def _determinant_program(metric: Metric) -> Program:
    return program_with_metric(read_sources("gain/cuda/determinant.cu"), metric, SLAB=SLAB)


def programs() -> list[Program]:
    """Return every program that this backend can launch. The metrics before `Metric.DOT` have a filter."""
    filters = [
        _facility_program(metric, estimate) for metric in Metric if metric < Metric.DOT for estimate in (False, True)
    ]
    determinants = map(_determinant_program, (Metric.SQEUCLIDEAN, Metric.DOT, Metric.GIVEN))
    filters += [_facility_program(metric, False, True) for metric in fp16.METRICS]
    return [_LISTS, *filters, *determinants, _facility_program(Metric.GIVEN, False), moments.program()]


def _lists_struct(gpu: Gpu, lists: GainLists) -> Struct:
    return gpu.struct(_LISTS, "GainLists", **lists._asdict())


def list_gains(
    gpu: Gpu, lists: GainLists, candidates: I64Array, mean_length: float, thread_pool: ThreadPool
) -> F64Array:
    count = len(candidates)
    out = gpu.allocate(count, np.float64)
    gpu.launch(
        _LISTS, "list_gains", warp_grid(count), THREADS, _lists_struct(gpu, lists), gpu.upload(candidates), count, out
    )
    return gpu.download(out)


def add_picks(gpu: Gpu, lists: GainLists, picks: I64Array) -> F64Array:
    out = gpu.allocate(len(picks), np.float64)
    struct = _lists_struct(gpu, lists)
    uploaded = gpu.upload(picks)
    # One block does all the reading, so a launch gets no more picks than could have `MAX_READS` entries together.
    at_once = len(picks) if lists.items.shape[0] <= MAX_READS else MAX_READS // lists.state.shape[0]
    at_once = max(at_once, 1)
    for first in range(0, len(picks), at_once):
        batch, gains = (gpu.take(array, slice(first, first + at_once)) for array in (uploaded, out))
        gpu.launch(_LISTS, "add_picks", (1,), BLOCK_THREADS, struct, batch, batch.shape[0], gains)
    return gpu.download(out)


def greedy_steps(gpu: Gpu, lists: GainLists, pool: CandidatePool, limits: StepLimits) -> I64Array:
    size = len(pool.gains)
    arrays = {name: gpu.upload(array) for name, array in pool._asdict().items()}
    scratch = {"scores": gpu.allocate(size, np.float64), "exact_in_step": gpu.allocate(size, np.uint32)}
    struct = gpu.struct(_LISTS, "CandidatePool", **arrays, **scratch, size=size)
    out = gpu.allocate(size + 1, np.int64)
    gpu.launch(_LISTS, "greedy_steps", (1,), BLOCK_THREADS, _lists_struct(gpu, lists), struct, *limits, out)
    pool.gains[:] = gpu.download(arrays["gains"])
    picks = gpu.download(out)
    return picks[: picks[-1]]  # the last entry is their number


def move(gpu: Gpu, lists: GainLists, candidates: I64Array, starts: I64Array, to: GainLists) -> None:
    count = len(starts)
    source, target = _lists_struct(gpu, lists), _lists_struct(gpu, to)
    gpu.launch(
        _LISTS, "move", warp_grid(count), THREADS, source, gpu.upload(candidates), gpu.upload(starts), count, target
    )


def distance_store(gpu: Gpu, problem: DeviceProblem, n_candidates: int, free_bytes: int) -> Panels | None:
    """Return the demand rows in FP16, if that pays and fits. Stored distances would be no faster to read."""
    space, demand = problem.space, problem.demand
    n = len(demand)
    fits = (n + TILE) * (packed_row_bytes(demand.width, fp16=True) + 8) <= free_bytes
    if fits and fp16.pays(gpu, space, demand, n * n_candidates):
        with contextlib.suppress(MemoryError):
            return pack_subset(gpu, space, demand, gpu.upload(range(n)), fp16=True)
    return None


def quick_bounds(problem: DeviceProblem, n_candidates: int, free_bytes: int) -> None:
    """Decline: a walk down a tree would leave most lanes idle."""


def _allocate_cells(gpu: Gpu, problem: DeviceProblem, candidates: I64Array, with_marks: bool) -> Struct:
    """Allocate the results for each pair of a candidate and a block of demand rows."""
    count = len(candidates)
    blocks = problem.filter_weights.shape[0] // BLOCK
    cells = blocks * (-(-count // TILE) * TILE if with_marks else count)  # the filter writes whole tiles of candidates
    marked_cells = cells if with_marks else 0
    return gpu.struct(
        _facility_program(problem.space.metric, False),
        "Cells",
        candidates=gpu.upload(candidates),
        marks=gpu.allocate((marked_cells, BLOCK // 32), np.uint32),
        sums=gpu.allocate((cells, 2), np.float64),  # one for each of the two warps that share a cell in the filter
        offsets=gpu.allocate(marked_cells, np.uint32),
        count=count,
        blocks=blocks,
        rows=problem.state.shape[0],
    )


def _sum_cells(gpu: Gpu, program: Program, cells: Struct, counting: bool) -> F64Array:
    """Return two rows: each candidate's sum over its cells and, if `counting`, its number of marks."""
    out = gpu.allocate((2, cells.fields["count"]), np.float64)
    gpu.launch(program, "sum_cells", warp_grid(cells.fields["count"]), THREADS, cells, int(counting), out)
    return gpu.download(out)


def filter_gains(
    gpu: Gpu, problem: DeviceProblem, candidates: I64Array, mode: FilterMode, thread_pool: ThreadPool
) -> Marks:
    space = problem.space
    cells = _allocate_cells(gpu, problem, candidates, with_marks=True)
    program = _facility_program(space.metric, mode is FilterMode.ESTIMATE)
    blocks = cells.fields["blocks"]
    if space.metric == Metric.GIVEN:
        matrix = points_struct(gpu, space.metric, space.columns, problem.candidates)
        grid = warp_grid(len(candidates) * blocks)
        gpu.launch(program, "filter_precomputed", grid, THREADS, matrix, problem.weights, problem.state, cells)
    else:
        error_bias, scale, slack = filter_margins(space, mode)
        thresholds = gpu.allocate(blocks * BLOCK, np.float32)
        rows = 0 if mode is FilterMode.COST else cells.fields["rows"]  # thresholds past `rows` are 0
        arguments: tuple[object, ...] = problem.state, problem.weights, rows, space.diameter, scale, slack, thresholds
        gpu.launch(program, "set_thresholds", (blocks * BLOCK // THREADS,), THREADS, *arguments)

        # An estimate must be unbiased. First gains differ by too small a share of the total cost for FP16 to rank them.
        in_fp16 = mode is FilterMode.BOUND and problem.stored is not None
        packed = pack_subset(gpu, space, problem.candidates, cells.fields["candidates"], in_fp16)
        candidate_panels = panels_struct(gpu, space.metric, packed)
        demand_panels = panels_struct(gpu, space.metric, problem.stored if in_fp16 else problem.panels)
        max_excess = np.inf if mode is FilterMode.COST else 0.0
        arguments = candidate_panels, demand_panels, error_bias, max_excess, thresholds, problem.filter_weights, cells
        tile = _facility_program(space.metric, False, True) if in_fp16 else program
        gpu.launch(tile, "filter_gains", (packed.values.shape[0] * blocks,), THREADS, *arguments)
    sums, counts = _sum_cells(gpu, program, cells, counting=True)
    thread_pool.tick(0)
    return Marks(cells, sums, counts.astype(np.int64))


def exact_gains(
    gpu: Gpu,
    problem: DeviceProblem,
    batch: Marks | I64Array,
    starts: I64Array,
    to: GainLists,
    add: bool,
    thread_pool: ThreadPool,
) -> F64Array:
    space = problem.space
    all_rows = not isinstance(batch, Marks)
    cells = batch.bits if isinstance(batch, Marks) else _allocate_cells(gpu, problem, batch, with_marks=False)
    candidates = points_struct(gpu, space.metric, space.columns, problem.candidates)
    demand = points_struct(gpu, space.metric, space.columns, problem.demand)
    program = _facility_program(space.metric, False)
    grid = warp_grid(cells.fields["blocks"] * (1 if add else len(starts)))  # with `add`, a warp takes the picks in turn
    arguments = candidates, demand, cells, gpu.upload(starts), _lists_struct(gpu, to), int(all_rows), int(add)
    gpu.launch(program, "exact_gains", grid, THREADS, *arguments)
    sums: F64Array = _sum_cells(gpu, program, cells, counting=False)[0]
    thread_pool.tick(0)
    return sums


def explained_variances(
    gpu: Gpu, picked: PickedFactor, kept: KeptRows, candidates: I64Array, thread_pool: ThreadPool
) -> F64Array:
    program = _determinant_program(picked.metric)
    size, count = picked.picks.shape[0], len(candidates)
    arrays = {"picks": picked.picks, "factor": picked.factor}
    structs = (
        points_struct(gpu, picked.metric, 0, picked.points),
        gpu.struct(program, "PickedFactor", **arrays, decay=picked.decay, size=size, stride=picked.factor.shape[0]),
        gpu.struct(program, "KeptRows", **kept._asdict(), n=len(picked.points), slabs=kept.entries.shape[0]),
    )
    columns = 1 if picked.metric == Metric.GIVEN else picked.points.width
    uploaded, rows, out = (
        gpu.upload(candidates),
        gpu.allocate((count, size), np.float64),
        gpu.allocate(count, np.float64),
    )
    for first, last in Pace(gpu, thread_pool).runs(count, size * (size + columns) * FLOAT64_COST):
        own, own_out = (gpu.take(array, slice(first, last)) for array in (uploaded, out))
        grid = warp_grid(last - first)
        gpu.launch(program, "explained_variances", grid, THREADS, *structs, own, last - first, rows, own_out)
    thread_pool.tick(0)
    return gpu.download(out)
