"""For wide rows: the filter's distances are kept, so that a candidate's later scans read them and multiply nothing."""

import functools
from collections.abc import Callable

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance.cpu.packing import filter_seconds, groups_of
from coresift.kernels.distance.cpu.tile import GROUP, PANEL, Packed, filtered, sums
from coresift.kernels.gain import BLOCK, DeviceProblem
from coresift.kernels.gain.cpu.facility import CHUNK, WORDS, Cells
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import kernel, variant
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import F32Array, I64Array

MIN_WIDTH = 256  # for fewer columns, a scan takes less time than the first touch of the memory for its distances
MAX_BYTES = 2**31
READ_SECONDS = 3e-10  # of one core, for a stored distance
NO_SLOT = -1
WHOLE_SHARE = 1 / 8  # of a symmetric matrix's rows. If more are asked for, all will be, and half of the work does
BAND = 2 * CHUNK  # rows of a symmetric matrix that are computed together, up to the diagonal
MIRRORED = 32  # rows and columns that are transposed together. It divides `BAND`


@functools.cache
def _store_kernel(metric: int) -> Callable[..., None]:
    def store_tiles(error_bias: float, a: Packed, b: Packed, first: int, last: int, out: F32Array) -> None:
        """Write the filtered distances of the tiles from `first` up to `last`: each is a panel and a chunk of `a`."""
        chunks = -(-len(a[0]) * GROUP // CHUNK)
        stride = out.shape[1]
        for tile in range(first, last):
            panel, top = tile // chunks, tile % chunks * (CHUNK // GROUP)
            norms = v.singles(b[1], panel * PANEL)
            for group in range(top, min(top + CHUNK // GROUP, len(a[0]))):
                s0, s1, s2, s3, s4, s5 = sums(metric, np.float32(error_bias), a, group, b, panel)
                own, at = a[1][np.uint64(group)], group * GROUP * stride + panel * PANEL
                v.store(out, at, filtered(metric, s0, norms + own[0]))
                v.store(out, at + stride, filtered(metric, s1, norms + own[1]))
                v.store(out, at + 2 * stride, filtered(metric, s2, norms + own[2]))
                v.store(out, at + 3 * stride, filtered(metric, s3, norms + own[3]))
                v.store(out, at + 4 * stride, filtered(metric, s4, norms + own[4]))
                v.store(out, at + 5 * stride, filtered(metric, s5, norms + own[5]))

    return variant(store_tiles, metric)


@kernel
def _scan(
    matrix: F32Array,
    slots: I64Array,
    min_drop: float,
    thresholds: F32Array,
    weights: F32Array,
    first: int,
    last: int,
    out: Cells,
) -> None:
    """Mark and sum as `facility.filter_kernel` does, for the candidates from `first` up to `last`."""
    marks = out[0]
    n_blocks, batch = marks.shape[:2]
    stride = matrix.shape[1]
    for i in range(first, last):
        for block in range(n_blocks):
            for word in range(WORDS):
                marks[block, i, word] = 0
            total = v.singles(weights, 0) * 0.0
            for row in range(block * BLOCK, min((block + 1) * BLOCK, stride), PANEL):
                drop = v.singles(thresholds, row) - v.singles(matrix, slots[i] * stride + row)
                v.store_bits(marks, ((block * batch + i) * BLOCK + row % BLOCK) // PANEL, 0.0 < drop)  # noqa: SIM300
                total = total + v.singles(weights, row) * v.maximum(drop, min_drop)
            count = 0
            for word in range(WORDS):
                count += v.popcount(marks[block, i, word])
            out[1][block, i], out[2][block, i] = v.total(total), count


def _store(
    problem: DeviceProblem, candidates: I64Array, n_rows: int, error_bias: float, out: F32Array, thread_pool: ThreadPool
) -> None:
    """Write the candidates' filtered distances to at least the first `n_rows` demand rows."""
    packed, panels = groups_of(problem.space, problem.candidates, candidates), tuple(problem.panels)
    store_tiles = _store_kernel(int(problem.space.metric))
    n_tiles = -(-n_rows // PANEL) * -(-len(candidates) // CHUNK)
    seconds = len(candidates) * n_rows * filter_seconds(problem.demand.width)
    spread_range(thread_pool, n_tiles, seconds, lambda *tiles: store_tiles(error_bias, packed, panels, *tiles, out))


@kernel
def _mirror(matrix: F32Array, n: int, first: int, last: int) -> None:
    """Fill the strips of rows from `first` up to `last` to the right of their band, and zero their padding."""
    for top in range(first * MIRRORED, last * MIRRORED, MIRRORED):
        bottom = min(top + MIRRORED, n)
        for left in range((top // BAND + 1) * BAND, n, MIRRORED):
            for row in range(np.uint64(top), np.uint64(bottom)):
                for column in range(np.uint64(left), np.uint64(min(left + MIRRORED, n))):
                    matrix[row, column] = matrix[column, row]
        for row in range(top, bottom):
            for column in range(n, matrix.shape[1]):
                matrix[row, column] = 0


class StoredDistances:
    """A row of filtered distances for each candidate that was scanned, up to `capacity` of them."""

    def __init__(self, problem: DeviceProblem, capacity: int) -> None:
        self._matrix = v.aligned((capacity + GROUP, problem.panels.norms.size), np.float32)  # the tile writes groups
        self._slots = np.full(len(problem.candidates), NO_SLOT)
        self._size = 0
        self._is_square = problem.candidates is problem.demand and capacity == len(problem.demand)

    def admit(self, problem: DeviceProblem, candidates: I64Array, error_bias: float, thread_pool: ThreadPool) -> bool:
        """Compute the rows that are missing. Return False if there is no room for them."""
        new = candidates[self._slots[candidates] == NO_SLOT]
        n = len(self._slots)
        if len(new) and self._is_square and self._size + len(new) > n * WHOLE_SHARE:
            self._fill_square(problem, error_bias, thread_pool)
        elif self._size + len(new) + GROUP > len(self._matrix):
            return False
        elif len(new):
            _store(problem, new, len(problem.demand), error_bias, self._matrix[self._size :], thread_pool)
            self._slots[new] = self._size + np.arange(len(new))
            self._size += len(new)
        return True

    def _fill_square(self, problem: DeviceProblem, error_bias: float, thread_pool: ThreadPool) -> None:
        """Compute the lower triangle, and mirror it."""
        n, matrix = len(self._slots), self._matrix
        self._slots[:], self._size = NO_SLOT, 0  # in case this is interrupted
        for first in range(0, n, BAND):
            last = min(first + BAND, n)
            _store(problem, np.arange(first, last), last, error_bias, matrix[first:], thread_pool)

        def mirror(first: int, last: int) -> None:
            _mirror(matrix, n, first, last)

        spread_range(thread_pool, -(-n // MIRRORED), n * n * READ_SECONDS, mirror)
        self._slots, self._size = np.arange(n), n

    def scan(
        self,
        candidates: I64Array,
        min_drop: float,
        thresholds: F32Array,
        weights: F32Array,
        out: Cells,
        thread_pool: ThreadPool,
    ) -> None:
        """Filter candidates that were admitted."""
        arguments = self._matrix, self._slots[candidates], min_drop, thresholds, weights
        seconds = len(candidates) * self._matrix.shape[1] * READ_SECONDS
        spread_range(thread_pool, len(candidates), seconds, lambda first, last: _scan(*arguments, first, last, out))


def distance_store(
    hardware: Hardware, problem: DeviceProblem, n_candidates: int, free_bytes: int
) -> StoredDistances | None:
    """Return a store for so many candidates, if it pays and fits."""
    if problem.panels.norms is None or problem.demand.width < MIN_WIDTH or not n_candidates:
        return None
    if problem.candidates is problem.demand and 4 * n_candidates > 3 * len(problem.demand):
        n_candidates = len(problem.demand)  # a few more rows make the matrix symmetric
    needed = 4 * (n_candidates + GROUP) * problem.panels.norms.size + 8 * len(problem.candidates)
    return StoredDistances(problem, n_candidates) if needed <= min(free_bytes, MAX_BYTES) else None
