"""The CPU twin of the gains: cuts each call into jobs for the crew."""

import numpy as np

from coresift.kernels import vectors
from coresift.kernels.distance import MARGIN, SLACK, Array, Metric
from coresift.kernels.distance.cpu.packing import exact_seconds, filter_seconds, groups_of
from coresift.kernels.distance.cpu.tile import GROUP
from coresift.kernels.gain import BLOCK, SKIP, Field, Limits, Lists, Marks, Mode, Pool
from coresift.kernels.gain.cpu import cholesky, facility, moments
from coresift.kernels.gain.cpu import lists as sparse
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import F64Array, I64Array

NARROWEST = 8 * GROUP
MARK_BYTES = 2**23
LIST_DENSITY = 0.02
LIST_BYTES = 2**30
WIDEST_POOL = 2**31
ENTRY_SECONDS = 1.5e-9


def list_gains(
    hardware: Hardware, lists: Lists, candidates: I64Array, entries: float, thread_pool: ThreadPool
) -> F64Array:
    out = np.empty(len(candidates))

    def job(first: int, last: int) -> None:
        sparse.gains(lists, candidates[first:last], False, out[first:last])

    spread_range(thread_pool, len(out), len(out) * (entries + 4) * ENTRY_SECONDS, job)
    return out


def take(hardware: Hardware, lists: Lists, picks: I64Array) -> F64Array:
    out = np.empty(len(picks))
    sparse.gains(lists, picks, True, out)
    return out


def run(hardware: Hardware, lists: Lists, pool: Pool, limits: Limits) -> I64Array:
    size, picks = len(pool.gains), np.empty(limits.steps, np.int64)
    tree = np.full(2 << (size - 1).bit_length(), -np.inf)
    np.divide(pool.gains, pool.divisors, out=tree[len(tree) // 2 :][:size])
    return picks[: sparse.run(lists, pool, limits, tree, np.full(size, -1), picks)]


def move(hardware: Hardware, lists: Lists, candidates: I64Array, starts: I64Array, to: Lists) -> None:
    sparse.move(lists, candidates, starts, to)


def least_costs(hardware: Hardware, field: Field, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
    pays = moments.pays(field, len(candidates))
    return moments.least_costs(field, candidates, thread_pool) if pays else np.zeros(len(candidates))


def screen(hardware: Hardware, field: Field, candidates: I64Array, mode: Mode, thread_pool: ThreadPool) -> Marks:
    space, size = field.space, len(candidates)
    shape = len(field.shares) // BLOCK, -(-size // GROUP) * GROUP
    cells = vectors.aligned((*shape, facility.WORDS), np.uint64), np.empty(shape), np.empty(shape, np.int64)
    pairs = size * len(field.state)
    if space.metric == Metric.GIVEN:
        given = field.candidates.rows, candidates, field.weights, field.state
        spread_range(
            thread_pool, size, pairs * ENTRY_SECONDS, lambda first, last: facility.look_up(*given, first, last, cells)
        )
    else:
        reach, low = np.zeros(len(field.shares), np.float32), mode is not Mode.ESTIMATE
        if mode is not Mode.COST:
            widening = space.diameter, space.gauge * (1 + MARGIN * low), SLACK * low
            facility.reach(field.state, field.weights, *widening, reach)
        own = groups_of(space, field.candidates, candidates)
        kernel = facility.screener(int(space.metric), not low)
        inputs = space.lean(-low), -np.inf if mode is Mode.COST else 0.0, own, tuple(field.panels), reach, field.shares

        def job(first: int, last: int) -> None:
            kernel(*inputs, first, last, vectors.aligned((facility.CHUNK, vectors.FOLDED), np.float32), cells)

        spread_range(
            thread_pool, shape[0] * -(-size // facility.CHUNK), pairs * filter_seconds(field.demand.width), job
        )
    marks, sums, counts = cells
    return Marks((candidates, marks, counts), sums[:, :size].sum(axis=0), counts[:, :size].sum(axis=0))


def _all_marks(rows: int, candidates: int) -> Array:
    bits = np.packbits(np.arange(-(-rows // BLOCK) * BLOCK) < rows, bitorder="little")
    return bits.view(np.uint64).reshape(-1, 1, facility.WORDS).repeat(candidates, axis=1)


def measure(
    hardware: Hardware,
    field: Field,
    batch: Marks | I64Array,
    starts: I64Array,
    to: Lists,
    add: bool,
    thread_pool: ThreadPool,
) -> F64Array:
    space, a, b = field.space, field.candidates, field.demand
    if isinstance(batch, Marks):
        (candidates, marks, counts), pairs = batch.batch, batch.counts[starts != SKIP].sum()
        offsets, listed = np.zeros_like(counts), starts >= 0
        if listed.any():
            np.cumsum(counts[:-1], axis=0, out=offsets[1:])
        to.begin[candidates[listed]], to.end[candidates[listed]] = starts[listed], (starts + batch.counts)[listed]
    else:
        candidates, marks, pairs = batch, _all_marks(len(field.state), len(batch)), len(batch) * len(field.state)
        offsets = np.zeros(marks.shape[:2], np.int64)
    sums, chunk = np.empty((len(marks), len(candidates))), len(candidates) if add else facility.CHUNK
    kernel = facility.measurer(int(space.metric))
    inputs = space.columns, ((a.rows, a.scale), (b.rows, b.scale)), candidates, starts, to, add, chunk
    seconds = pairs * exact_seconds(space.metric, a.width) + sums.size * 1e-8

    def job(first: int, last: int) -> None:
        kernel(
            *inputs, (marks, sums, offsets), first, last, np.empty(BLOCK + facility.UNASKED, np.uint32), np.empty(BLOCK)
        )

    spread_range(thread_pool, len(marks) * -(-len(candidates) // chunk), seconds, job)
    return np.asarray(sums.sum(axis=0))


def residuals(hardware: Hardware, products: Array, decay: float, inverse: Array, thread_pool: ThreadPool) -> F64Array:
    runs = -(-products.shape[1] // cholesky.RUN)
    out = np.empty(runs * cholesky.RUN)

    def job(first: int, last: int) -> None:
        scratch = vectors.aligned((len(inverse), cholesky.RUN), np.float64)
        cholesky.residuals(products, decay, inverse, first, last, scratch, out)

    spread_range(thread_pool, runs, products.size * (len(inverse) * 2e-11 + 5e-9), job)
    return out[: products.shape[1]]
