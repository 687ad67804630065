"""The CPU backend of ALS. It cuts each call into jobs for a thread pool; the kernels are in the files beside it."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from coresift.kernels.als import Blocks, Catalogue, Noise, NormalEquations
from coresift.kernels.als.cpu import cholesky, grams
from coresift.kernels.als.cpu import conjugate_gradient as cg
from coresift.kernels.als.cpu.noise import NORMAL_SECONDS, fill_rows
from coresift.kernels.als.cpu.ranking import Ranker
from coresift.kernels.als.cpu.tile import HEIGHT, in_panels
from coresift.kernels.als.host import RowRange, Segments, cache_order, row_seconds, split_long_rows
from coresift.kernels.als.starts import RandomStart
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jobs import JOBS_PER_THREAD, MAX_JOB_SECONDS, count_jobs, spread_range
from coresift.kernels.sparse import CSR
from coresift.kernels.sparse.cuts import even_cuts
from coresift.kernels.types import F32Array, F64Array
from coresift.kernels.vectors import aligned, aligned_zeros

CACHED_BYTES = 2**19  # of gathered factors that conjugate gradient keeps between steps: half of a common L2
SEGMENT = 256  # entries in a segment of a long row: its partial sum then costs little to store
MIN_ROW_RANGES = 1024  # enough to balance the threads; a job takes several ranges in a row
MAX_GRAM_JOBS = 16  # that are made only so that Ctrl-C is seen in time: each keeps a matrix
GRAM_PRODUCT_SECONDS = 1.2e-11  # of one core, for each row and each entry of the Gram matrix


def _longest_whole(equations: NormalEquations) -> int:
    """Return the most entries that a row may have without being split into segments."""
    if equations.cg_steps:
        return CACHED_BYTES // (4 * equations.width)
    return max(8192, 2 * equations.width**2)  # a segment's matrix then takes less memory than its entries


def _segments(rows: CSR, equations: NormalEquations) -> Segments:
    longest = _longest_whole(equations)
    return split_long_rows(rows, longest, max(SEGMENT, equations.width) if equations.cg_steps else longest)


def scratch_bytes(hardware: Hardware, rows: CSR, equations: NormalEquations) -> int:
    long = _segments(rows, equations)
    if equations.cg_steps:  # a vector for each segment, and three for each long row
        split_bytes = (len(long.owners) + 3 * len(long.rows)) * 4 * equations.width
    else:  # a matrix for each segment
        split_bytes = len(long.owners) * 8 * equations.width**2
    return split_bytes + 32 * equations.width**2


class Solver:
    """Implements `als.Solver`."""

    def __init__(self, hardware: Hardware, rows: CSR, equations: NormalEquations) -> None:
        self._rows = rows
        self._equations = equations
        self._ridges = equations.ridge_table()
        self._long = _segments(rows, equations)
        self._segment_order = cache_order(hardware, rows, self._long)
        self._per_thread = threading.local()

        self._long_seconds = 0.0
        if rows.n == 1 and not len(self._long.rows):  # as for a new user
            self._seconds, self._cuts = row_seconds(len(rows.columns), equations), [0, 1]
            return
        seconds = row_seconds(rows.counts, equations)
        if len(self._long.rows):  # their entries have separate jobs
            self._long_seconds = seconds[self._long.rows].sum()
            seconds[self._long.rows] = row_seconds(1, equations)
        self._seconds = float(seconds.sum())
        n_ranges = max(MIN_ROW_RANGES, int(self._seconds / MAX_JOB_SECONDS))
        self._cuts = even_cuts(seconds, n_ranges).tolist() if rows.n > 1 else [0, rows.n]

    def _scratch(self) -> Any:
        """Return the calling thread's `Scratch`, of `cg` or of `cholesky`. Each thread makes one, once."""
        if not hasattr(self._per_thread, "scratch"):
            equations = self._equations
            self._per_thread.scratch = (
                cg.new_scratch(equations.width) if equations.cg_steps else cholesky.new_scratch(equations)
            )
        return self._per_thread.scratch

    def _spread_rows(self, thread_pool: ThreadPool, job: Callable[[RowRange], None]) -> None:
        """Call `job` on ranges that cover all rows."""
        cuts = self._cuts
        spread_range(thread_pool, len(cuts) - 1, self._seconds, lambda first, last: job((cuts[first], cuts[last])))

    def solve(self, gram: F64Array, other: F32Array, start: F32Array, thread_pool: ThreadPool) -> F32Array:
        equations = self._equations
        out = aligned((self._rows.n, equations.width), np.float32)
        if equations.cg_steps:
            self._solve_by_cg(in_panels(gram, equations.width), other, start, thread_pool, out)
        else:
            padded_gram = aligned_zeros((len(gram), equations.width), np.float64)
            padded_gram[:, : len(gram)] = gram
            self._solve_by_cholesky(padded_gram, other, start, thread_pool, out)
        return out

    def _solve_by_cg(
        self, gram: F32Array, other: F32Array, start: F32Array, thread_pool: ThreadPool, out: F32Array
    ) -> None:
        equations = self._equations
        ridges = aligned_zeros((3, equations.width), np.float32)
        ridges[:] = self._ridges * [[1], [1], [equations.shrink]]
        problem = cg.HalfStep(self._rows, equations, ridges, gram, other)

        def solve_whole(rows: RowRange) -> None:
            cg.solve_whole(equations.strips, problem, rows, _longest_whole(equations), start, self._scratch(), out)

        self._spread_rows(thread_pool, solve_whole)
        if len(self._long.rows):
            self._solve_long_by_cg(problem, start, thread_pool, out)

    def _solve_long_by_cg(self, problem: cg.HalfStep, start: F32Array, thread_pool: ThreadPool, out: F32Array) -> None:
        """Step all long rows together: each step is one pass over the segments, and then one over the rows."""
        equations, long = self._equations, self._long
        state = cg.new_state(len(long.rows), equations.width)
        partials = aligned((len(long.owners), equations.width), np.float32)
        state.directions[: len(long.rows)] = out[long.rows] = start[long.rows]

        def multiply(first: int, last: int) -> None:
            segments = self._segment_order[first:last]
            coefficients = self._scratch().coefficients
            cg.multiply_segments(equations.strips, problem, long, segments, step == 0, state, coefficients, partials)

        def advance(first: int, last: int) -> None:
            cg.advance_long(equations.strips, problem, long, (first, last), partials, step == 0, state, out)

        multiply_seconds = self._long_seconds / (equations.cg_steps + 1)
        advance_seconds = partials.size * 2e-10 + len(long.rows) * problem.gram.size * 1e-11
        for step in range(equations.cg_steps + 1):  # noqa: B007  (the jobs read it)
            spread_range(thread_pool, len(partials), multiply_seconds, multiply)
            spread_range(thread_pool, len(state.directions) // HEIGHT, advance_seconds, advance)

    def _solve_by_cholesky(
        self, gram: F64Array, other: F32Array, noise: F32Array, thread_pool: ThreadPool, out: F32Array
    ) -> None:
        problem = cholesky.HalfStep(self._rows, self._equations, self._ridges, gram, other, noise)
        shape = cholesky.shape_of(self._equations.columns)
        stride = cholesky.stride_of(self._equations.columns)
        partials = np.zeros((len(self._long.owners), stride + 1, stride))

        def form_segments(first: int, last: int) -> None:
            cholesky.form_segments(shape, problem, self._long, first, last, self._scratch(), partials)

        def solve_rows(rows: RowRange) -> None:
            cholesky.solve(shape, problem, rows, self._long, partials, self._scratch(), out)

        if len(partials):
            spread_range(thread_pool, len(partials), self._long_seconds, form_segments)
        self._spread_rows(thread_pool, solve_rows)

    def losses(self, own: F32Array, other: F32Array | None, thread_pool: ThreadPool) -> F64Array:
        unused_gram = self._ridges  # any float64 matrix: the kernel needs only its type
        other = own[:0] if other is None else other
        problem = cholesky.HalfStep(self._rows, self._equations, self._ridges, unused_gram, other, own)
        out = np.empty(self._rows.n)
        self._spread_rows(thread_pool, lambda rows: cholesky.losses(problem, rows, own, out))
        return out


solver = Solver


def random_factors(hardware: Hardware, start: RandomStart, width: int) -> F32Array:
    out = aligned_zeros((start.shape[0], width), np.float32)
    out[:, : start.shape[1]] = np.asarray(start)
    return out


def fill_noise(hardware: Hardware, noise: Noise, out: F32Array, thread_pool: ThreadPool) -> None:
    def fill(first: int, last: int) -> None:
        fill_rows(np.uint64(noise.stream), noise.first_row + first, noise.columns, noise.deviation, out[first:last])

    spread_range(thread_pool, len(out), len(out) * noise.columns * NORMAL_SECONDS, fill)


def gram(
    hardware: Hardware, factors: F32Array, equations: NormalEquations, blocks: Blocks, thread_pool: ThreadPool
) -> F64Array:
    """As `Backend.gram`. The number of jobs is a power of two, so that each adds a whole subtree of the pairs."""
    columns = equations.columns
    stride = cholesky.stride_of(columns)
    bounds = blocks.bounds
    n_blocks = len(bounds) - 1
    seconds = (bounds[-1] - bounds[0]) * stride * stride * GRAM_PRODUCT_SECONDS
    wanted = min(count_jobs(thread_pool, seconds), max(MAX_GRAM_JOBS, JOBS_PER_THREAD * thread_pool.threads))
    jobs = min(1 << (wanted.bit_length() - 1), n_blocks)
    blocks_per_job = n_blocks // jobs
    sums = np.empty((jobs, columns, columns))
    dtype = np.float32 if equations.cg_steps else np.float64

    def job(number: int) -> None:
        stack = aligned_zeros((blocks_per_job.bit_length(), stride, stride), np.float64)
        own_bounds = bounds[number * blocks_per_job : (number + 1) * blocks_per_job + 1]
        grams.sum_blocks(factors, own_bounds, grams.new_scratch(stride, dtype), stack)
        sums[number] = stack[0, :columns, :columns]

    thread_pool.spread(job, jobs)
    while len(sums) > 1:
        sums = sums[::2] + sums[1::2]
    upper = sums[0]
    return np.asarray(np.where(np.tri(columns, dtype=np.bool_), upper.T, upper))


def ranker(catalogue: Catalogue, hardware: Hardware) -> Ranker:
    return Ranker(catalogue)
