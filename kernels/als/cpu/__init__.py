"""The CPU twin of ALS: cuts each call into jobs for the crew."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from coresift.kernels.als import Catalogue, NormalEquations
from coresift.kernels.als.cpu import gradient, normal
from coresift.kernels.als.cpu.ranking import Ranker
from coresift.kernels.als.cpu.tile import HEIGHT
from coresift.kernels.als.host import Run, Segments, even_cuts, segments_of, work
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jobs import JOBS_PER_THREAD, LONGEST_JOB, SHORTEST_JOB, spread_range
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.kernels.vectors import aligned, aligned_zeros

CACHED_BYTES = 2**19  # of gathered factors: half of a common L2
SEGMENT = 256  # entries of a long row: its sums then cost little to store
FEWEST_CUTS = 1024
MOST_GRAM_JOBS = 16  # for the sake of Ctrl-C alone: each keeps a matrix


def _longest_whole(system: NormalEquations) -> int:
    """A longer row is split. For Cholesky's method, a segment's matrix then takes less memory than its entries."""
    return CACHED_BYTES // (4 * system.width) if system.steps else max(8192, 2 * system.width**2)


def _segments(rows: CSR, system: NormalEquations) -> Segments:
    longest = _longest_whole(system)
    return segments_of(rows, longest, max(SEGMENT, system.width) if system.steps else longest)


def scratch_bytes(hardware: Hardware, rows: CSR, system: NormalEquations) -> int:
    long = _segments(rows, system)
    each = 4 * system.width if system.steps else 8 * system.width**2
    return (len(long.owners) + 3 * len(long.rows) * bool(system.steps)) * each + 32 * system.width**2


class Solver:
    def __init__(self, hardware: Hardware, rows: CSR, system: NormalEquations) -> None:
        self._rows, self._system, self._terms, self._long = rows, system, system.terms(), _segments(rows, system)
        seconds, self._threads = work(rows.counts, system), threading.local()
        self._long_seconds = seconds[self._long.rows].sum()
        seconds[self._long.rows] = work(np.ones(1, np.int64), system)
        self._seconds = seconds.sum()
        self._cuts = even_cuts(seconds, max(FEWEST_CUTS, int(self._seconds / LONGEST_JOB))).tolist()
        # Segments that lie side by side gather the same factors, so those are in cache.
        self._turns = np.argsort(rows.columns[(self._long.begins + self._long.ends) // 2], kind="stable")

    def _scratch(self) -> Any:
        """Return the calling thread's own, which is made once."""
        if not hasattr(self._threads, "scratch"):
            steps, columns, width = self._system.steps, self._system.columns, self._system.width
            self._threads.scratch = gradient.scratch_for(width) if steps else normal.scratch_for(columns)
        return self._threads.scratch

    def _for_rows(self, thread_pool: ThreadPool, job: Callable[[Run], None]) -> None:
        cuts = self._cuts
        spread_range(thread_pool, len(cuts) - 1, self._seconds, lambda first, last: job((cuts[first], cuts[last])))

    def solve(self, gram: F64Array, other: F32Array, start: F32Array, thread_pool: ThreadPool) -> F32Array:
        padded = aligned_zeros((len(gram), self._system.width), np.float32 if self._system.steps else np.float64)
        padded[:, : len(gram)] = gram
        out = aligned((self._rows.n, self._system.width), np.float32)
        if self._system.steps:
            self._descend(padded, other, start, thread_pool, out)
        else:
            self._factorize(padded, other, thread_pool, out)
        return out

    def _descend(
        self, gram: F32Array, other: F32Array, start: F32Array, thread_pool: ThreadPool, out: F32Array
    ) -> None:
        system, long, terms = self._system, self._long, aligned_zeros((3, self._system.width), np.float32)
        terms[:] = self._terms * [[1], [1], [system.shrink]]
        problem = gradient.Problem(self._rows, system, terms, gram, other)

        def whole(run: Run) -> None:
            gradient.solve_whole(system.strips, problem, run, _longest_whole(system), start, self._scratch(), out)

        def sweep(first: int, last: int) -> None:
            which, pulls = self._turns[first:last], self._scratch().pulls
            gradient.sweep_segments(system.strips, problem, long, which, turn == 0, state, pulls, shares)

        def advance(first: int, last: int) -> None:
            gradient.advance_long(system.strips, problem, long, (first, last), shares, turn == 0, state, out)

        self._for_rows(thread_pool, whole)
        if len(long.rows):
            state, shares = (
                gradient.state_for(len(long.rows), system.width),
                aligned((len(long.owners), system.width), np.float32),
            )
            state.directions[: len(long.rows)] = out[long.rows] = start[long.rows]
            advancing = shares.size * 2e-10 + len(long.rows) * gram.size * 1e-11
            for turn in range(system.steps + 1):  # noqa: B007  (the jobs read it)
                spread_range(thread_pool, len(shares), self._long_seconds / (system.steps + 1), sweep)
                spread_range(thread_pool, len(state.directions) // HEIGHT, advancing, advance)

    def _factorize(self, gram: F64Array, other: F32Array, thread_pool: ThreadPool, out: F32Array) -> None:
        problem, long = normal.Problem(self._rows, self._system, self._terms, gram, other), self._long
        shape, side = normal.shape_of(self._system.columns), normal.side_of(self._system.columns)
        shares = np.zeros((len(long.owners), side + 1, side))

        def form(first: int, last: int) -> None:
            normal.form_segments(shape, problem, long, first, last, self._scratch(), shares)

        spread_range(thread_pool, len(shares), self._long_seconds, form)
        self._for_rows(thread_pool, lambda run: normal.solve(shape, problem, run, long, shares, self._scratch(), out))

    def losses(self, own: F32Array, other: F32Array | None, thread_pool: ThreadPool) -> F64Array:
        problem = normal.Problem(
            self._rows, self._system, self._terms, self._terms, own[:0] if other is None else other
        )
        out = np.empty(self._rows.n)
        self._for_rows(thread_pool, lambda run: normal.losses(problem, run, own, out))
        return out


solver = Solver


def gram(hardware: Hardware, factors: F32Array, columns: int, bounds: I64Array, thread_pool: ThreadPool) -> F64Array:
    side, blocks = normal.side_of(columns), len(bounds) - 1
    seconds = (bounds[-1] - bounds[0]) * side * side * 1.2e-11
    wanted = max(
        min(seconds / SHORTEST_JOB, JOBS_PER_THREAD * thread_pool.threads),
        min(seconds / LONGEST_JOB, MOST_GRAM_JOBS),
        1,
    )
    jobs = min(1 << int(wanted).bit_length() - 1, blocks)
    each, sums = blocks // jobs, np.empty((jobs, columns, columns))

    def job(number: int) -> None:
        stack, own = (
            aligned_zeros((each.bit_length(), side, side), np.float64),
            bounds[number * each : (number + 1) * each + 1],
        )
        normal.gram(factors, own, aligned((normal.GATHERED, side), np.float64), stack)
        sums[number] = stack[0, :columns, :columns]

    thread_pool.spread(job, jobs)
    while len(sums) > 1:
        sums = sums[::2] + sums[1::2]
    return np.asarray(np.where(np.tri(columns, dtype=np.bool_), sums[0].T, sums[0]))


def ranker(catalogue: Catalogue, hardware: Hardware) -> Ranker:
    return Ranker(catalogue)
