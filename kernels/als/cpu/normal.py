"""Normal equations in float64: formed in register tiles, and solved by Cholesky's method without roots.

Matrices hold their upper triangle, in whole tiles. An explicit row with few entries solves the dual system instead,
which has one unknown for each entry.
"""

from typing import NamedTuple

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.als import LANES, SINGULAR, NormalEquations
from coresift.kernels.als.cpu.tile import HEIGHT, add_tiles
from coresift.kernels.als.host import Run, Segments
from coresift.kernels.als.host.scores import dot
from coresift.kernels.jit import Count, Integer, kernel, sized, step
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, F64Array, I64Array

GATHERED = 48  # entries at once: they stay in L1 up to about 64 factors, and a tile's sums are stored seldom
AHEAD = 8  # entries between a prefetch and its use
DUAL_SHARE = 0.6  # of the columns: with more entries, the dual system costs more
DUAL_RIDGE = 1e-6  # the dual system divides by the ridge
MOST_UNROLLED = 4  # tiles in a row of the matrix. Larger matrices share one kernel, since their loops are long.

Shape = tuple[Count]
"""The tiles in a row of the matrix, or none if their number is not fixed."""


class Problem(NamedTuple):
    rows: CSR
    system: NormalEquations
    terms: F64Array
    gram: F64Array
    other: F32Array


class Scratch(NamedTuple):
    gathered: F64Array
    weighted: F64Array
    matrix: F64Array
    """Its last row is the right-hand side."""
    multipliers: F64Array
    vectors: F64Array
    """The solution, the least pivots, and the inverse ridges."""


def side_of(columns: int) -> int:
    return -(-columns // HEIGHT) * HEIGHT


def shape_of(columns: int) -> tuple[int]:
    tiles = side_of(columns) // HEIGHT
    return (tiles if tiles <= MOST_UNROLLED else 0,)


def scratch_for(columns: int) -> Scratch:
    side = side_of(columns)
    heights = np.cumsum([*[max(GATHERED, int(DUAL_SHARE * side))] * 2, side + 1, side, 3])
    return Scratch(*np.split(v.aligned((heights[-1], side), np.float64), heights[:-1]))


@step
def _side(shape: Shape, work: Scratch) -> int:
    return len(shape[0]) * HEIGHT if len(shape[0]) else work.matrix.shape[1]


@step
def _clear(matrix: F64Array, size: int, side: int) -> None:
    for i in range(size):
        for j in range(i & -HEIGHT, size, HEIGHT):
            v.store(matrix, i * side + j, v.zeros(matrix))


@step
def _entry(problem: Problem, entry: Integer, side: int) -> tuple[int, float, float]:
    """Return where an entry's factors begin, its weight, and its target."""
    (_, columns, values), system, other = problem.rows, problem.system, problem.other
    later = v.one(columns, min(entry + AHEAD, len(columns) - 1)) * other.shape[1]
    for k in range(0, side, LANES):
        v.prefetch(other, later + k)
    at, c = v.one(columns, entry) * other.shape[1], (v.one(values, entry) - system.shift) * system.scale
    if system.implicit:
        return at, abs(c) - 1, max(c, 0.0)
    return at, 1.0, c - v.one(other, at + system.pinned)


@step
def _form(problem: Problem, begin: int, end: int, side: int, work: Scratch, out: F64Array) -> None:
    """Write some entries' share of the matrix and of the right-hand side.

    Explicit targets ride through the tiles in the pinned column.
    """
    gathered, system, right = work.gathered, problem.system, side * side
    weighted = work.weighted if system.implicit else gathered
    _clear(out, side, side)
    for k in range(0, side, HEIGHT):
        v.store(out, right + k, v.zeros(out))
    for first in range(begin, end, GATHERED):
        depth = min(GATHERED, end - first)
        for i in range(depth):
            at, weight, target = _entry(problem, first + i, side)
            for k in range(0, side, HEIGHT):
                y = v.doubles(problem.other, at + k)
                if system.implicit:
                    v.store(weighted, i * side + k, y * weight)
                    v.store(out, right + k, v.add_product(v.line(out, right + k), y, target))
                else:
                    y = v.where(v.line(problem.terms, 2 * problem.terms.shape[1] + k) < 0.5, target, y)
                v.store(gathered, i * side + k, y)
        for top in range(0, side, HEIGHT):
            add_tiles((weighted, top, 1, side), (gathered, side), depth, top, side, (out, top * side))
    for i in range(0 if system.implicit else side):
        pinned = np.uint64(system.pinned)
        out[np.uint64(side), np.uint64(i)] = out[min(np.uint64(i), pinned), max(np.uint64(i), pinned)]


@step
def _eliminate(n: int, side: int, work: Scratch) -> None:
    """Solve the first `n` equations. An unknown whose pivot is not above its least is 0."""
    _, _, matrix, multipliers, x = work
    used, right = n + HEIGHT - 1 & -HEIGHT, side * side
    for j in range(0, used, HEIGHT):
        v.store(x, j, v.zeros(x))
    for top in range(0, n, HEIGHT):
        if top:
            add_tiles((multipliers, top, 1, side), (matrix, side), top, top, used, (matrix, top * side))
        for i in range(top, min(top + HEIGHT, n)):
            for j in range(top, used, HEIGHT):
                row = v.line(matrix, i * side + j)
                for k in range(top, i):
                    row = v.add_product(row, v.line(matrix, k * side + j), v.one(multipliers, k * side + i))
                v.store(matrix, i * side + j, row)
            pivot, target = v.one(matrix, i * side + i), v.one(matrix, right + i)
            inverse = -1 / pivot if pivot > v.one(x, side + i) else 0.0
            x[0, np.uint64(i)] = -target * inverse
            for j in range(top, used, HEIGHT):
                row = v.line(matrix, i * side + j) * inverse
                v.store(multipliers, i * side + j, row)
                v.store(matrix, right + j, v.add_product(v.line(matrix, right + j), row, target))
    for i in range(n - 1, -1, -1):
        beyond, total = i + HEIGHT & -HEIGHT, v.one(x, i)
        if beyond < used:
            sums = v.zeros(matrix)
            for j in range(beyond, used, HEIGHT):
                sums = v.add_product(sums, v.line(multipliers, i * side + j), v.line(x, j))
            total += v.total(sums)
        for j in range(min(beyond, n) - 1, i, -1):
            total += v.one(multipliers, i * side + j) * v.one(x, j)
        x[0, np.uint64(i)] = total


@step
def _finish(problem: Problem, count: int, side: int, work: Scratch) -> None:
    """Add G and the ridge to the entries' sums."""
    matrix, gram, terms = work.matrix, problem.gram, problem.terms
    for i in range(len(gram)):
        for j in range(i & -HEIGHT, side, HEIGHT):
            v.store(matrix, i * side + j, v.line(matrix, i * side + j) + v.line(gram, i * gram.shape[1] + j))
    for i in range(np.uint64(problem.system.columns)):
        matrix[i, i] += terms[0, i] + count * terms[1, i]
        work.vectors[1, i] = matrix[i, i] * SINGULAR if terms[2, i] else np.inf


@step
def _form_dual(problem: Problem, begin: int, count: int, side: int, work: Scratch) -> None:
    """With Z = Y / ridge, the solution is Zᵀa, where (Z Yᵀ + I) a = t."""
    (gathered, weighted, matrix, _, vectors), terms, width = work, problem.terms, problem.terms.shape[1]
    for k in range(0, side, HEIGHT):
        free = v.line(terms, 2 * width + k)
        v.store(vectors, 2 * side + k, free / (v.line(terms, k) + v.line(terms, width + k) * count + (1.0 - free)))
    _clear(matrix, count, side)
    for k in range(0, count, HEIGHT):
        v.store(matrix, side * side + k, v.zeros(matrix))
    for i in range(count):
        at, _, matrix[np.uint64(side), np.uint64(i)] = _entry(problem, begin + i, side)
        for k in range(0, side, HEIGHT):
            v.store(gathered, i * side + k, v.doubles(problem.other, at + k))
            v.store(weighted, i * side + k, v.doubles(problem.other, at + k) * v.line(vectors, 2 * side + k))
        for j in range(i + 1):
            sums = v.zeros(matrix)
            for k in range(0, side, HEIGHT):
                sums = v.add_product(sums, v.line(weighted, i * side + k), v.line(gathered, j * side + k))
            matrix[np.uint64(j), np.uint64(i)] = v.total(sums) + (i == j)
        vectors[1, np.uint64(i)] = 0


@sized
def form_segments(
    shape: Shape, problem: Problem, long: Segments, first: int, last: int, work: Scratch, out: F64Array
) -> None:
    for segment in range(first, last):
        _form(problem, long.begins[segment], long.ends[segment], _side(shape, work), work, out[segment])


@sized
def solve(
    shape: Shape, problem: Problem, run: Run, long: Segments, shares: F64Array, work: Scratch, out: F32Array
) -> None:
    """`shares` are the long rows' segments, already formed."""
    system, offsets, matrix, side, slot = problem.system, problem.rows.offsets, work.matrix, _side(shape, work), 0
    has_dual = not system.implicit and min(system.ridge + system.ridge_per_entry, system.bias_ridge) > DUAL_RIDGE
    longest_whole = long.ends[0] - long.begins[0] if len(long.rows) else len(problem.rows.columns)
    for row in range(run[0], run[1]):
        begin, count = v.one(offsets, row), v.one(offsets, row + 1) - v.one(offsets, row)
        dual = has_dual and count <= DUAL_SHARE * system.columns
        if count > longest_whole:
            while long.rows[slot] < row:
                slot += 1
            for k in range(0, matrix.size, HEIGHT):
                sums = v.zeros(matrix)
                for segment in range(long.bounds[slot], long.bounds[slot + 1]):
                    sums = sums + v.line(shares, segment * matrix.size + k)
                v.store(matrix, k, sums)
        elif dual:
            _form_dual(problem, begin, count, side, work)
        elif count:
            _form(problem, begin, begin + count, side, work, matrix)
        if count and not dual:
            _finish(problem, count, side, work)
        if dual and count == 1:
            work.vectors[0, 0] = matrix[np.uint64(side), 0] / matrix[0, 0]
        elif count:
            _eliminate(count if dual else system.columns, side, work)
        for k in range(0, out.shape[1], HEIGHT):
            x = v.line(work.vectors, k) if k < side and count and not dual else v.zeros(matrix)
            for i in range(count if k < side and dual else 0):
                x = v.add_product(x, v.line(work.weighted, i * side + k), v.one(work.vectors, i))
            v.store(out, row * out.shape[1] + k, x)
        if system.pinned >= 0:
            out[np.uint64(row), np.uint64(system.pinned)] = 1


@kernel
def gram(factors: F32Array, bounds: I64Array, gathered: F64Array, stack: F64Array) -> None:
    """Sum each block's y yᵀ, and the blocks in pairs, into the first of the stack's matrices."""
    side, height = gathered.shape[1], 0
    for block in range(len(bounds) - 1):
        _clear(stack[height], side, side)
        for first in range(bounds[block], bounds[block + 1], GATHERED):
            depth = min(GATHERED, bounds[block + 1] - first)
            for i in range(depth):
                for k in range(0, side, HEIGHT):
                    v.store(gathered, i * side + k, v.doubles(factors, (first + i) * factors.shape[1] + k))
            for top in range(0, side, HEIGHT):
                add_tiles((gathered, top, 1, side), (gathered, side), depth, top, side, (stack[height], top * side))
        pairs = block
        while pairs & 1:
            for i in range(side):
                for j in range(i * side + (i & -HEIGHT), (i + 1) * side, HEIGHT):
                    v.store(stack[height - 1], j, v.line(stack[height - 1], j) + v.line(stack[height], j))
            height, pairs = height - 1, pairs >> 1
        height += 1


@kernel
def losses(problem: Problem, run: Run, own: F32Array, out: F64Array) -> None:
    """Without other factors, the entries are left out."""
    rows, system, terms, _, other = problem
    for row in range(run[0], run[1]):
        begin, end, total = rows.offsets[row], rows.offsets[row + 1], 0.0
        for k in range(system.columns):
            total += (terms[0, k] + (end - begin) * terms[1, k]) * np.float64(own[row, k]) ** 2
        for entry in range(begin, end if len(other) else begin):
            score, c = dot(own, row, other, rows.columns[entry]), (rows.values[entry] - system.shift) * system.scale
            total += abs(c) * ((c > 0) - score) ** 2 - score**2 if system.implicit else (c - score) ** 2
        out[row] = total
