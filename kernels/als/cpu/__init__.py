"""The CPU twin of ALS: cuts each call into jobs for the crew."""

from collections.abc import Callable

import numpy as np

from coresift.kernels.als import Catalogue, Rows, Singles, System
from coresift.kernels.als.cpu import gradient, normal
from coresift.kernels.als.cpu.ranking import Ranker
from coresift.kernels.als.cpu.tile import HEIGHT
from coresift.kernels.als.host import Segments, even_cuts, segments_of, work
from coresift.kernels.distance import Indices, Reals
from coresift.kernels.hardware import Crew, Hardware
from coresift.kernels.jobs import LONGEST_JOB, spread_range
from coresift.kernels.vectors import aligned

CACHED_BYTES = 2**19  # of gathered factors: half of a common L2
SEGMENT = 256  # entries of a long row: its sums then cost little to store
FEWEST_CUTS = 1024


def _zeros(*shape: int, dtype: type = np.float32) -> Singles:
    array = aligned(shape, dtype)
    array[...] = 0
    return array


def _longest_whole(system: System) -> int:
    """A longer row is split. For Cholesky's method, a segment's matrix then takes less memory than its entries."""
    return CACHED_BYTES // (4 * system.width) if system.steps else max(8192, 2 * system.width**2)


def _segments(rows: Rows, system: System) -> Segments:
    longest = _longest_whole(system)
    return segments_of(rows, longest, max(SEGMENT, system.width) if system.steps else longest)


def scratch_bytes(hardware: Hardware, rows: Rows, system: System) -> int:
    long = _segments(rows, system)
    each = 4 * system.width if system.steps else 8 * system.width**2
    return (len(long.owners) + 3 * len(long.rows) * bool(system.steps)) * each + 32 * system.width**2


class Solver:
    def __init__(self, hardware: Hardware, rows: Rows, system: System) -> None:
        self._rows, self._system, self._terms, self._long = rows, system, system.terms(), _segments(rows, system)
        seconds = work(rows.counts, system)
        self._long_seconds = seconds[self._long.rows].sum()
        seconds[self._long.rows] = work(np.ones(1, np.int64), system)
        self._seconds = seconds.sum()
        self._cuts = even_cuts(seconds, max(FEWEST_CUTS, int(self._seconds / LONGEST_JOB))).tolist()
        # Segments that lie side by side gather the same factors, so those are in cache.
        self._turns = np.argsort(rows.columns[(self._long.begins + self._long.ends) // 2], kind="stable")

    def _for_rows(self, crew: Crew, job: Callable[[int, int], None]) -> None:
        cuts = self._cuts
        spread_range(crew, len(cuts) - 1, self._seconds, lambda first, last: job(cuts[first], cuts[last]))

    def solve(self, gram: Reals, other: Singles, start: Singles, crew: Crew) -> Singles:
        padded = _zeros(len(gram), self._system.width, dtype=np.float32 if self._system.steps else np.float64)
        padded[:, : len(gram)] = gram
        out = aligned((self._rows.n, self._system.width), np.float32)
        if self._system.steps:
            self._descend(padded, other, start, crew, out)
        else:
            self._factorize(padded.view(np.float64), other, crew, out)
        return out

    def _descend(self, gram: Singles, other: Singles, start: Singles, crew: Crew, out: Singles) -> None:
        rows, system, long = self._rows, self._system, self._long
        terms = (self._terms * [[1], [1], [system.shrink]]).astype(np.float32)

        def state_for(count: int) -> gradient.State:
            p, q, r = _zeros(3, -(-count // HEIGHT) * HEIGHT, system.width)
            return p, q, r, np.ones(count, np.float32)

        def whole(first: int, last: int) -> None:
            scratch = state_for(HEIGHT), np.empty(HEIGHT, np.int64)
            gradient.solve_whole(
                rows, first, last, _longest_whole(system), system, terms, gram, other, start, *scratch, out
            )

        def sweep(first: int, last: int) -> None:
            gradient.sweep_segments(rows, long, self._turns[first:last], system, other, turn == 0, state, shares)

        def advance(first: int, last: int) -> None:
            gradient.advance_long(long, (first, last), system, terms, gram, shares, turn == 0, state, out)

        self._for_rows(crew, whole)
        if len(long.rows):
            state, shares = state_for(len(long.rows)), aligned((len(long.owners), system.width), np.float32)
            state[0][: len(long.rows)] = out[long.rows] = start[long.rows]
            for turn in range(system.steps + 1):  # noqa: B007  (the jobs read it)
                spread_range(crew, len(shares), self._long_seconds / (system.steps + 1), sweep)
                spread_range(
                    crew, len(state[0]) // HEIGHT, shares.size * 2e-10 + len(long.rows) * gram.size * 1e-11, advance
                )

    def _factorize(self, gram: Reals, other: Singles, crew: Crew, out: Singles) -> None:
        rows, system, terms, long = self._rows, self._system, self._terms, self._long
        side = -(-system.columns // HEIGHT) * HEIGHT
        shares = np.zeros((len(long.owners), side + 1, side))

        def form(first: int, last: int) -> None:
            normal.form_segments(rows, long, first, last, system, terms, other, normal.scratch_for(side), shares)

        def solve(first: int, last: int) -> None:
            normal.solve(rows, first, last, long, shares, system, terms, gram, other, normal.scratch_for(side), out)

        spread_range(crew, len(shares), self._long_seconds, form)
        self._for_rows(crew, solve)

    def losses(self, own: Singles, other: Singles | None, crew: Crew) -> Reals:
        out, operands = np.empty(self._rows.n), (self._system, self._terms, own, own[:0] if other is None else other)
        self._for_rows(crew, lambda first, last: normal.losses(self._rows, first, last, *operands, out))
        return out


solver = Solver


def gram(hardware: Hardware, factors: Singles, columns: int, bounds: Indices, crew: Crew) -> Reals:
    side = -(-columns // HEIGHT) * HEIGHT
    blocks = aligned((len(bounds) - 1, side, side), np.float64)

    def job(first: int, last: int) -> None:
        blocks[first:last] = 0
        normal.grams(factors, bounds[first:], aligned((normal.GATHERED, side), np.float64), blocks[first:last])

    spread_range(crew, len(blocks), (bounds[-1] - bounds[0]) * side * side * 1.2e-11, job)
    while len(blocks) > 1:
        blocks = np.add(blocks[::2], blocks[1::2], out=blocks[::2])
    upper = np.triu(blocks[0, :columns, :columns])
    return np.asarray(upper + np.triu(upper, 1).T, np.float64)


def ranker(catalogue: Catalogue, hardware: Hardware) -> Ranker:
    return Ranker(catalogue)
