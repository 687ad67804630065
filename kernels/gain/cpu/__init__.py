"""The CPU backend of `kernels.gain`: it cuts each call into jobs for the thread pool."""

import numpy as np

from coresift.kernels import vectors
from coresift.kernels.distance import Array, Metric, exact_seconds
from coresift.kernels.distance.cpu.packing import filter_seconds, groups_of, rows_of
from coresift.kernels.distance.cpu.tile import GROUP
from coresift.kernels.gain import (
    BLOCK,
    SKIP,
    CandidatePool,
    DeviceProblem,
    FilterMode,
    GainLists,
    KeptRows,
    Marks,
    PickedFactor,
    StepLimits,
)
from coresift.kernels.gain.cpu import cholesky, clumps, facility, stored
from coresift.kernels.gain.cpu import lists as list_kernels
from coresift.kernels.gain.cpu.moments import lifted_forms as lifted_forms
from coresift.kernels.gain.cpu.moments import lifted_gram as lifted_gram
from coresift.kernels.gain.host.margins import filter_margins
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import F64Array, I64Array

# `Backend` explains these.
MIN_FILTER_BATCH = 8 * GROUP
MARK_BYTES = 2**23
LIST_DENSITY = 0.02
LIST_BYTES = 2**30
MAX_POOL = 2**31
MOMENT_ROWS_PER_COLUMN = 20

# One core's time for each unit of work, from which `spread_range` decides on the number of threads.
ENTRY_SECONDS = 1.5e-9  # an entry of a list, or of a precomputed matrix
LIST_OVERHEAD = 4  # starting on a list takes as long as this many entries
CELL_SECONDS = 1e-8  # reading one candidate's marks for one block
MULTIPLY_ADD_SECONDS = 3e-11
KERNEL_VALUE_SECONDS = 2e-9  # copying a kernel value, and taking its exponential


distance_store = stored.distance_store
quick_bounds = clumps.clump_bounds


def list_gains(
    hardware: Hardware, lists: GainLists, candidates: I64Array, mean_length: float, thread_pool: ThreadPool
) -> F64Array:
    out = np.empty(len(candidates))

    def job(first: int, last: int) -> None:
        list_kernels.gains(lists, candidates[first:last], False, out[first:last])

    spread_range(thread_pool, len(out), len(out) * (mean_length + LIST_OVERHEAD) * ENTRY_SECONDS, job)
    return out


def add_picks(hardware: Hardware, lists: GainLists, picks: I64Array) -> F64Array:
    out = np.empty(len(picks))
    list_kernels.gains(lists, picks, True, out)
    return out


def greedy_steps(hardware: Hardware, lists: GainLists, pool: CandidatePool, limits: StepLimits) -> I64Array:
    size = len(pool.gains)
    tree = np.full(2 << (size - 1).bit_length(), -np.inf)
    leaves = tree[len(tree) // 2 :]
    np.divide(pool.gains, pool.divisors, out=leaves[:size])
    picks = np.empty(limits.steps, np.int64)
    count = list_kernels.greedy_steps(lists, pool, limits, tree, np.full(size, -1), picks)
    return picks[:count]


def move(hardware: Hardware, lists: GainLists, candidates: I64Array, starts: I64Array, to: GainLists) -> None:
    list_kernels.move(lists, candidates, starts, to)


def filter_gains(
    hardware: Hardware, problem: DeviceProblem, candidates: I64Array, mode: FilterMode, thread_pool: ThreadPool
) -> Marks:
    size = len(candidates)
    shape = len(problem.filter_weights) // BLOCK, -(-size // GROUP) * GROUP
    marks = vectors.aligned((*shape, facility.WORDS), np.uint64)
    sums = np.empty(shape)
    counts = np.empty(shape, np.int64)
    if problem.space.metric == Metric.GIVEN:
        _filter_precomputed(problem, candidates, (marks, sums, counts), thread_pool)
    else:
        _filter_rows(problem, candidates, mode, (marks, sums, counts), thread_pool)
    return Marks((candidates, marks, counts), sums[:, :size].sum(axis=0), counts[:, :size].sum(axis=0))


def _filter_precomputed(
    problem: DeviceProblem, candidates: I64Array, out: facility.Cells, thread_pool: ThreadPool
) -> None:
    def job(first: int, last: int) -> None:
        facility.filter_precomputed(
            problem.candidates.rows, candidates, problem.weights, problem.state, first, last, out
        )

    spread_range(thread_pool, len(candidates), len(candidates) * len(problem.state) * ENTRY_SECONDS, job)


def _filter_rows(
    problem: DeviceProblem, candidates: I64Array, mode: FilterMode, out: facility.Cells, thread_pool: ThreadPool
) -> None:
    space = problem.space
    error_bias, scale, slack = filter_margins(space, mode)
    thresholds = np.zeros(len(problem.filter_weights), np.float32)
    if mode is not FilterMode.COST:
        facility.set_thresholds(problem.state, problem.weights, space.diameter, scale, slack, thresholds)
    min_drop = -np.inf if mode is FilterMode.COST else 0.0
    store = None if mode is FilterMode.ESTIMATE else problem.stored
    if store and store.admit(problem, candidates, error_bias, thread_pool):
        store.scan(candidates, min_drop, thresholds, problem.filter_weights, out, thread_pool)
        return
    packed = groups_of(space, problem.candidates, candidates)
    panels = tuple(problem.panels)
    kernel = facility.filter_kernel(int(space.metric), mode is FilterMode.ESTIMATE)

    def job(first: int, last: int) -> None:
        scratch = vectors.aligned((facility.CHUNK, vectors.FOLDED), np.float32)
        kernel(error_bias, min_drop, packed, panels, thresholds, problem.filter_weights, first, last, scratch, out)

    n_tiles = len(thresholds) // BLOCK * -(-len(candidates) // facility.CHUNK)
    seconds = len(candidates) * len(problem.state) * filter_seconds(problem.demand.width)
    spread_range(thread_pool, n_tiles, seconds, job)


def _all_marks(n_rows: int, n_candidates: int) -> Array:
    """Return marks in which every row is set for every candidate."""
    bits = np.packbits(np.arange(-(-n_rows // BLOCK) * BLOCK) < n_rows, bitorder="little")
    return bits.view(np.uint64).reshape(-1, 1, facility.WORDS).repeat(n_candidates, axis=1)


def exact_gains(
    hardware: Hardware,
    problem: DeviceProblem,
    batch: Marks | I64Array,
    starts: I64Array,
    to: GainLists,
    add: bool,
    thread_pool: ThreadPool,
) -> F64Array:
    if isinstance(batch, Marks):
        candidates, marks, counts = batch.bits
        pairs = batch.counts[starts != SKIP].sum()
        offsets = np.zeros_like(counts)
        listed = starts >= 0
        if listed.any():
            np.cumsum(counts[:-1], axis=0, out=offsets[1:])
        to.begin[candidates[listed]] = starts[listed]
        to.end[candidates[listed]] = (starts + batch.counts)[listed]
    else:
        candidates = batch
        marks = _all_marks(len(problem.state), len(batch))
        pairs = len(batch) * len(problem.state)
        offsets = np.zeros(marks.shape[:2], np.int64)

    space = problem.space
    sides = tuple((points.rows, points.scale) for points in (problem.candidates, problem.demand))
    sums = np.empty((len(marks), len(candidates)))
    chunk = len(candidates) if add else facility.CHUNK  # picks depend on each other, so one thread takes all in turn
    kernel = facility.exact_kernel(int(space.metric))

    def job(first: int, last: int) -> None:
        rows = np.empty(BLOCK + facility.UNROLL, np.uint32)
        costs = np.empty(BLOCK)
        kernel(
            space.columns, sides, candidates, starts, to, add, chunk, (marks, sums, offsets), first, last, rows, costs
        )

    seconds = pairs * exact_seconds(space.metric, problem.candidates.width) + sums.size * CELL_SECONDS
    spread_range(thread_pool, len(marks) * -(-len(candidates) // chunk), seconds, job)
    return np.asarray(sums.sum(axis=0))


def explained_variances(
    hardware: Hardware, picked: PickedFactor, kept: KeptRows, candidates: I64Array, thread_pool: ThreadPool
) -> F64Array:
    metric, points, decay, picks, factor = picked
    known = kept.lengths[candidates] if len(kept.entries) else np.zeros(len(candidates), np.uint32)
    order = known.argsort(kind="stable")
    alike, found = candidates[order], np.empty(len(candidates))

    def job(first: int, last: int) -> None:
        rows = slice(first * cholesky.TEAM, last * cholesky.TEAM)
        own = alike[rows], cholesky.new_team(len(factor)), found[rows]
        cholesky.explained_variances(int(metric), rows_of(points), decay, picks, factor, kept, *own)

    n_new = len(picks) * len(candidates) - int(known.sum())
    entry_seconds = len(picks) * MULTIPLY_ADD_SECONDS + KERNEL_VALUE_SECONDS + exact_seconds(metric, points.width)
    spread_range(thread_pool, -(-len(found) // cholesky.TEAM), (n_new + 8 * len(found)) * entry_seconds, job)
    out = np.empty(len(candidates))
    out[order] = found
    return out
