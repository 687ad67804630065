"""Solves each row's normal equations exactly, in float64. The loss is computed here too.

A row's matrix is formed in register tiles, and factorised as L D Lᵀ: Cholesky's method without square roots. An
explicit row with few entries solves the dual system instead, which has one unknown for each entry.

A matrix holds only its upper triangle, in whole tiles. Its rows are `stride` long, and its row number `stride` is the
right-hand side. A tile is square, since a cache line holds `HEIGHT` float64; ``i & -HEIGHT`` rounds down to a tile.
Positions count elements of the flattened array. `v.one` loads a number, and `v.line` a cache line.
"""

import itertools
from typing import NamedTuple

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.als import LANES, MIN_PIVOT_SHARE, NormalEquations
from coresift.kernels.als.cpu.tile import HEIGHT, add_tiles
from coresift.kernels.als.host import RowRange, Segments
from coresift.kernels.als.host.scores import dot
from coresift.kernels.jit import Count, Integer, inner, kernel, sized, step
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, F64Array

GATHERED = 48  # entries at once: they stay in L1 up to about 64 factors, and a tile's sums are seldom stored
PREFETCH_DISTANCE = 8  # entries between a prefetch and its use
MAX_DUAL_SHARE = 0.6  # entries for each column: with more, the dual system costs more than the normal equations
MIN_DUAL_RIDGE = 1e-6  # the dual system divides by the ridge
MAX_UNROLLED_TILES = 4  # in a row of the matrix. Larger matrices share one kernel, since their loops are long.

Shape = tuple[Count]
"""The tiles in a row of the matrix, as a constant of the compiled kernel; or 0 if that is known only at run time."""


class HalfStep(NamedTuple):
    """The inputs of a half-step."""

    rows: CSR
    equations: NormalEquations
    ridges: F64Array
    """`NormalEquations.ridge_table`."""
    gram: F64Array
    other: F32Array
    """The fixed side's factors, y."""
    noise: F32Array
    """For sampled equations."""


class Scratch(NamedTuple):
    """One thread's working memory. All rows are `stride` long."""

    gathered: F64Array
    """The y of some entries."""
    weighted: F64Array
    """The same, each times its weight; or for the dual system, over the ridge."""
    matrix: F64Array
    multipliers: F64Array
    """−Lᵀ, above the diagonal."""
    vectors: F64Array
    """Row 0 is the solution, row 1 the value that each pivot must exceed, and row 2 the inverse ridges."""
    copy: F64Array
    """Of the matrix, where hard thresholding solves it twice."""


def stride_of(columns: int) -> int:
    """Return the length of a matrix's rows: `columns`, rounded up to whole tiles."""
    return -(-columns // HEIGHT) * HEIGHT


def shape_of(columns: int) -> tuple[int]:
    tiles = stride_of(columns) // HEIGHT
    return (tiles if tiles <= MAX_UNROLLED_TILES else 0,)


def new_scratch(equations: NormalEquations) -> Scratch:
    stride = stride_of(equations.columns)
    entries = max(GATHERED, int(MAX_DUAL_SHARE * stride))
    bounds = [0, *itertools.accumulate([entries, entries, stride + 1, stride, 3, stride + 1 if equations.zeros else 0])]
    rows = v.aligned((bounds[-1], stride), np.float64)
    return Scratch(*(rows[first:last] for first, last in itertools.pairwise(bounds)))


@step
def _stride(shape: Shape, scratch: Scratch) -> int:
    return len(shape[0]) * HEIGHT if len(shape[0]) else scratch.matrix.shape[1]


@step
def _clear(matrix: F64Array, size: int, stride: int) -> None:
    """Set the upper triangle of the first `size` rows and columns to 0."""
    for i in range(size):
        for j in range(i & -HEIGHT, size, HEIGHT):
            v.store(matrix, i * stride + j, v.zeros(matrix))


@step
def _read_entry(problem: HalfStep, entry: Integer, stride: int) -> tuple[int, float, float]:
    """Return the position of an entry's y, its weight, and its target. Prefetch a later entry's y."""
    _, columns, values = problem.rows
    equations, other = problem.equations, problem.other
    later = v.one(columns, min(entry + PREFETCH_DISTANCE, len(columns) - 1)) * other.shape[1]
    for k in range(0, stride, LANES):
        v.prefetch(other, later + k)
    at = v.one(columns, entry) * other.shape[1]
    c = (v.one(values, entry) - equations.shift) * equations.scale
    if equations.implicit:
        return at, abs(c) - 1, max(c, 0.0)
    return at, 1.0, c - v.one(other, at + equations.pinned)  # the other side's bias is no unknown


@step
def _form(problem: HalfStep, begin: int, end: int, stride: int, scratch: Scratch, out: F64Array) -> None:
    """Write the matrix Σ w y yᵀ and the right-hand side Σ t y of some entries.

    For explicit ratings, t takes the place of y's pinned column. That column of the matrix is then Σ t y.
    """
    equations = problem.equations
    gathered = scratch.gathered
    weighted = scratch.weighted if equations.implicit else gathered
    rhs = stride * stride
    _clear(out, stride, stride)
    for k in range(0, stride, HEIGHT):
        v.store(out, rhs + k, v.zeros(out))
    for first in range(begin, end, GATHERED):
        depth = min(GATHERED, end - first)
        for i in range(depth):
            at, weight, target = _read_entry(problem, first + i, stride)
            for k in range(0, stride, HEIGHT):
                y = v.doubles(problem.other, at + k)
                if equations.implicit:
                    v.store(weighted, i * stride + k, y * weight)
                    v.store(out, rhs + k, v.add_product(v.line(out, rhs + k), y, target))
                else:
                    is_unknown = v.line(problem.ridges, 2 * problem.ridges.shape[1] + k)
                    y = v.where(is_unknown < 0.5, target, y)
                v.store(gathered, i * stride + k, y)
        for top in range(0, stride, HEIGHT):
            add_tiles(
                (weighted, top, 1, stride), (gathered, stride, 1), depth, top, stride, (out, top * stride, stride)
            )
    for i in range(0 if equations.implicit else stride):
        pinned = np.uint64(equations.pinned)
        out[np.uint64(stride), np.uint64(i)] = out[min(np.uint64(i), pinned), max(np.uint64(i), pinned)]


@step
def _add_gram_and_ridge(problem: HalfStep, count: int, stride: int, scratch: Scratch) -> None:
    """Complete the matrix of a row of `count` entries, and set the value that each pivot must exceed."""
    matrix, gram, ridges = scratch.matrix, problem.gram, problem.ridges
    for i in range(len(gram)):
        for j in range(i & -HEIGHT, stride, HEIGHT):
            v.store(matrix, i * stride + j, v.line(matrix, i * stride + j) + v.line(gram, i * gram.shape[1] + j))
    for i in range(np.uint64(problem.equations.columns)):
        if problem.equations.sampled:
            matrix[np.uint64(stride), i] -= gram[np.uint64(problem.equations.pinned), i]
        matrix[i, i] += ridges[0, i] + count * ridges[1, i]
        scratch.vectors[1, i] = matrix[i, i] * MIN_PIVOT_SHARE if ridges[2, i] else np.inf


@step
def _form_dual(problem: HalfStep, begin: int, count: int, stride: int, scratch: Scratch) -> None:
    """Write the dual system (Z Yᵀ + I) a = t, where Y has the entries' y and Z is Y / ridge. The factors are Zᵀa."""
    gathered, weighted, matrix, _, vectors, _ = scratch
    ridges = problem.ridges
    width = ridges.shape[1]
    for k in range(0, stride, HEIGHT):
        is_unknown = v.line(ridges, 2 * width + k)
        ridge = v.line(ridges, k) + v.line(ridges, width + k) * count
        v.store(vectors, 2 * stride + k, is_unknown / (ridge + (1.0 - is_unknown)))
    _clear(matrix, count, stride)
    for k in range(0, count, HEIGHT):
        v.store(matrix, stride * stride + k, v.zeros(matrix))
    for i in range(count):
        at, _, target = _read_entry(problem, begin + i, stride)
        matrix[np.uint64(stride), np.uint64(i)] = target
        for k in range(0, stride, HEIGHT):
            v.store(gathered, i * stride + k, v.doubles(problem.other, at + k))
            v.store(weighted, i * stride + k, v.doubles(problem.other, at + k) * v.line(vectors, 2 * stride + k))
        for j in range(i + 1):
            sums = v.zeros(matrix)
            for k in range(0, stride, HEIGHT):
                sums = v.add_product(sums, v.line(weighted, i * stride + k), v.line(gathered, j * stride + k))
            matrix[np.uint64(j), np.uint64(i)] = v.total(sums) + (i == j)
        vectors[1, np.uint64(i)] = 0


@step
def _eliminate(n: int, stride: int, scratch: Scratch, noise: F32Array, noise_at: int) -> None:
    """Solve the first `n` equations, into row 0 of `scratch.vectors`. An unknown whose pivot is too small is 0.

    The row's noise begins at `noise_at`, which is −1 if it has none.
    """
    _, _, matrix, multipliers, x, _ = scratch
    used = (n + HEIGHT - 1) & -HEIGHT
    rhs = stride * stride
    for j in range(0, used, HEIGHT):
        v.store(x, j, v.zeros(x))
    # Factorise, a band of HEIGHT rows at a time, and substitute forward on the way.
    for top in range(0, n, HEIGHT):
        if top:
            add_tiles(
                (multipliers, top, 1, stride), (matrix, stride, 1), top, top, used, (matrix, top * stride, stride)
            )
        for i in range(top, min(top + HEIGHT, n)):
            for j in range(top, used, HEIGHT):
                row = v.line(matrix, i * stride + j)
                for k in range(top, i):
                    row = v.add_product(row, v.line(matrix, k * stride + j), v.one(multipliers, k * stride + i))
                v.store(matrix, i * stride + j, row)
            pivot = v.one(matrix, i * stride + i)
            target = v.one(matrix, rhs + i)
            minus_inverse = -1 / pivot if pivot > v.one(x, stride + i) else 0.0
            x[0, np.uint64(i)] = -target * minus_inverse
            if noise_at >= 0:
                x[0, np.uint64(i)] += v.one(noise, noise_at + i) * np.sqrt(-minus_inverse)
            for j in range(top, used, HEIGHT):
                row = v.line(matrix, i * stride + j) * minus_inverse
                v.store(multipliers, i * stride + j, row)
                v.store(matrix, rhs + j, v.add_product(v.line(matrix, rhs + j), row, target))
    # Substitute back: over whole tiles by vectors, and within the diagonal tile one by one.
    for i in range(n - 1, -1, -1):
        next_tile = (i + HEIGHT) & -HEIGHT
        total = v.one(x, i)
        if next_tile < used:
            sums = v.zeros(matrix)
            for j in range(next_tile, used, HEIGHT):
                sums = v.add_product(sums, v.line(multipliers, i * stride + j), v.line(x, j))
            total += v.total(sums)
        for j in range(min(next_tile, n) - 1, i, -1):
            total += v.one(multipliers, i * stride + j) * v.one(x, j)
        x[0, np.uint64(i)] = total


@step
def _copy(source: F64Array, target: F64Array) -> None:
    for k in range(0, source.size, HEIGHT):
        v.store(target, k, v.line(source, k))


@inner
def _threshold(equations: NormalEquations, vectors: F64Array) -> None:
    """Make the pivots of the solution's least factors impossible to exceed, so that those unknowns are 0 from now on.

    The least pivots are a fixed share of the diagonal entries, and so rank the factors as those would.
    """
    x, min_pivots, sizes = vectors[0], vectors[1], vectors[2]
    n = np.uint64(equations.columns)
    for i in range(n):
        is_factor = np.int64(i) != equations.pinned and np.int64(i) != equations.bias
        sizes[i] = x[i] * x[i] * min_pivots[i] if is_factor else np.inf
    for i in range(n):
        smaller = 0
        for j in range(n):
            smaller += (sizes[j] < sizes[i]) | ((sizes[j] == sizes[i]) & (j < i))
        if smaller < equations.zeros:
            min_pivots[i] = np.inf


@sized
def form_segments(
    shape: Shape, problem: HalfStep, long: Segments, first: int, last: int, scratch: Scratch, partials: F64Array
) -> None:
    """Write the partial matrix of each segment from `first` up to `last`."""
    for segment in range(first, last):
        _form(problem, long.begins[segment], long.ends[segment], _stride(shape, scratch), scratch, partials[segment])


@sized
def solve(
    shape: Shape, problem: HalfStep, rows: RowRange, long: Segments, partials: F64Array, scratch: Scratch, out: F32Array
) -> None:
    """Solve a range of rows. A long row's matrix is the sum of the `partials` that `form_segments` wrote."""
    equations = problem.equations
    offsets = problem.rows.offsets
    matrix = scratch.matrix
    stride = _stride(shape, scratch)
    least_ridge = min(equations.ridge + equations.ridge_per_entry, equations.bias_ridge)
    has_dual = not (equations.implicit or equations.sampled or equations.zeros) and least_ridge > MIN_DUAL_RIDGE
    longest_whole = long.ends[0] - long.begins[0] if len(long.rows) else len(problem.rows.columns)
    slot = 0  # of the next long row
    for row in range(rows[0], rows[1]):
        begin = v.one(offsets, row)
        count = v.one(offsets, row + 1) - begin
        dual = has_dual and count <= MAX_DUAL_SHARE * equations.columns
        # Form the system.
        if count > longest_whole:
            while long.rows[slot] < row:
                slot += 1
            for k in range(0, matrix.size, HEIGHT):
                sums = v.zeros(matrix)
                for segment in range(long.bounds[slot], long.bounds[slot + 1]):
                    sums = sums + v.line(partials, segment * matrix.size + k)
                v.store(matrix, k, sums)
        elif dual:
            _form_dual(problem, begin, count, stride, scratch)
        elif count:
            _form(problem, begin, begin + count, stride, scratch, matrix)
        if count and not dual:
            _add_gram_and_ridge(problem, count, stride, scratch)
        # Solve it.
        if dual and count == 1:
            scratch.vectors[0, 0] = matrix[np.uint64(stride), 0] / matrix[0, 0]
        elif count:
            noise_at = row * problem.noise.shape[1] if equations.sampled else -1
            for thresholded in range(2 if equations.zeros else 1):
                if thresholded:
                    _threshold(equations, scratch.vectors)
                    _copy(scratch.copy, matrix)
                elif equations.zeros:
                    _copy(matrix, scratch.copy)
                _eliminate(count if dual else equations.columns, stride, scratch, problem.noise, noise_at)
        # Write the factors: the solution itself, or Zᵀ times that of the dual system.
        for k in range(0, out.shape[1], HEIGHT):
            x = v.line(scratch.vectors, k) if k < stride and count and not dual else v.zeros(matrix)
            for i in range(count if k < stride and dual else 0):
                x = v.add_product(x, v.line(scratch.weighted, i * stride + k), v.one(scratch.vectors, i))
            v.store(out, row * out.shape[1] + k, x)
        if equations.pinned >= 0:
            out[np.uint64(row), np.uint64(equations.pinned)] = 1


@kernel
def losses(problem: HalfStep, rows: RowRange, own: F32Array, out: F64Array) -> None:
    """Write `Solver.losses` for a range of rows. If `problem.other` is empty, only the penalties count."""
    ratings, equations, ridges, _, other, _ = problem
    for row in range(rows[0], rows[1]):
        begin, end = ratings.offsets[row], ratings.offsets[row + 1]
        total = 0.0
        for k in range(equations.columns):
            total += (ridges[0, k] + (end - begin) * ridges[1, k]) * np.float64(own[row, k]) ** 2
        for entry in range(begin, end if len(other) else begin):
            score = dot(own, row, other, ratings.columns[entry])
            c = (ratings.values[entry] - equations.shift) * equations.scale
            # G's share of the implicit loss counts score² for every pair, so a rated pair takes that back.
            total += abs(c) * ((c > 0) - score) ** 2 - score**2 if equations.implicit else (c - score) ** 2
        out[row] = total
