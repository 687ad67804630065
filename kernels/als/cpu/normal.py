"""Normal equations in float64: formed in register tiles, and solved by Cholesky's method without roots.

Matrices hold their upper triangle, in whole tiles. An explicit row with few entries solves the dual system instead,
which has one unknown for each entry.
"""

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.als import SINGULAR, Rows, Singles, System
from coresift.kernels.als.cpu.tile import HEIGHT, add_tile
from coresift.kernels.als.host import Segments
from coresift.kernels.als.host.scores import dot
from coresift.kernels.distance import Indices, Reals
from coresift.kernels.jit import Integer, inner, kernel, step

GATHERED = 48  # entries at once: they stay in L1 up to about 64 factors, and a tile's sums are stored seldom
AHEAD = 8  # entries between a prefetch and its use
DUAL_SHARE = 0.5  # of the columns: with more entries, the dual system costs more
DUAL_RIDGE = 1e-6  # the dual system divides by the ridge

Scratch = tuple[Reals, Reals, Reals, Reals, Reals]
"""Gathered factors, and the same weighted; the matrix with the right-hand side as its last row; the multipliers of its
elimination; and three vectors."""


def scratch_for(columns: int) -> Scratch:
    side = -(-columns // HEIGHT) * HEIGHT
    gathered, weighted, matrix, multipliers, vectors = (
        v.aligned((height, side), np.float64) for height in (*[max(GATHERED, side // 2)] * 2, side + 1, side, 3)
    )
    return gathered, weighted, matrix, multipliers, vectors


@inner
def _add_products(a: Reals, b: Reals, depth: int, top: int, side: int, out: Reals) -> None:
    """Add one row of tiles of aᵀb, from the diagonal up to column `side`."""
    for left in range(top, side, HEIGHT):
        add_tile(a, top, 1, a.shape[1], b, left, depth, out[top:])


@step
def _clear(matrix: Reals, size: int) -> None:
    for i in range(size):
        for j in range(i - i % HEIGHT, size, HEIGHT):
            v.store(matrix, i * matrix.shape[1] + j, v.zeros(matrix))


@step
def _entry(rows: Rows, entry: Integer, system: System, other: Singles) -> tuple[int, float, float]:
    """Return where an entry's factors begin, its weight, and its target."""
    width = other.shape[1]
    later = v.one(rows.columns, min(entry + AHEAD, len(rows.columns) - 1)) * width
    for k in range(0, width, 2 * HEIGHT):
        v.prefetch(other, later + k)
    at, c = v.one(rows.columns, entry) * width, (v.one(rows.values, entry) - system.shift) * system.scale
    if system.implicit:
        return at, abs(c) - 1, max(c, 0.0)
    return at, 1.0, c - v.one(other, at + system.pinned) if system.pinned >= 0 else c


@inner
def _form(
    rows: Rows, begin: int, end: int, system: System, terms: Reals, other: Singles, work: Scratch, out: Reals
) -> None:
    """Write some entries' share of the matrix and of the right-hand side."""
    gathered, weighted, side = work[0], work[1] if system.implicit else work[0], out.shape[1]
    _clear(out, side)
    for k in range(0, side, HEIGHT):
        v.store(out, side * side + k, v.zeros(out))
    for first in range(begin, end, GATHERED):
        depth = min(GATHERED, end - first)
        for i in range(depth):
            at, weight, target = _entry(rows, first + i, system, other)
            for k in range(0, side, HEIGHT):
                y = v.doubles(other, at + k) * v.line(terms, 2 * terms.shape[1] + k)
                v.store(gathered, i * side + k, y)
                if system.implicit:
                    v.store(weighted, i * side + k, y * weight)
                v.store(out, side * side + k, v.add_product(v.line(out, side * side + k), y, target))
        for top in range(0, side, HEIGHT):
            _add_products(weighted, gathered, depth, top, side, out)


@inner
def _eliminate(n: int, work: Scratch) -> None:
    """Solve the first `n` equations, into the first of the vectors."""
    _, _, matrix, multipliers, vectors = work
    x, floors, wide, side = vectors[0], vectors[1], matrix.shape[1], n + -n % HEIGHT
    for i in range(side):
        floors[i], x[i] = v.one(matrix, i * wide + i) * SINGULAR, 0
    for top in range(0, n, HEIGHT):
        if top:
            _add_products(multipliers, matrix, top, top, side, matrix)
        for i in range(top, min(top + HEIGHT, n)):
            for j in range(top, side, HEIGHT):
                row = v.line(matrix, i * wide + j)
                for k in range(top, i):
                    row = v.add_product(row, v.line(matrix, k * wide + j), v.one(multipliers, k * wide + i))
                v.store(matrix, i * wide + j, row)
            pivot, target = v.one(matrix, i * wide + i), v.one(matrix, wide * wide + i)
            inverse = 1 / pivot if pivot > v.one(floors, i) else 0.0
            x[np.uint64(i)] = target * inverse
            for j in range(top, side, HEIGHT):
                row = v.line(matrix, i * wide + j) * -inverse
                v.store(multipliers, i * wide + j, row)
                v.store(matrix, wide * wide + j, v.add_product(v.line(matrix, wide * wide + j), row, target))
    for i in range(n - 1, -1, -1):
        beyond, total = i + HEIGHT - i % HEIGHT, v.one(x, i)
        if beyond < side:
            sums = v.zeros(matrix)
            for j in range(beyond, side, HEIGHT):
                sums = v.add_product(sums, v.line(multipliers, i * wide + j), v.line(x, j))
            total += v.total(sums)
        for j in range(min(beyond, n) - 1, i, -1):
            total += v.one(multipliers, i * wide + j) * v.one(x, j)
        x[np.uint64(i)] = total


@inner
def _finish(count: int, system: System, terms: Reals, gram: Reals, work: Scratch, out: Singles) -> None:
    """Add G and the ridge to the entries' sums, and solve."""
    matrix, side = work[2], work[2].shape[1]
    for i in range(len(gram)):
        for j in range(i - i % HEIGHT, side, HEIGHT):
            v.store(matrix, i * side + j, v.line(matrix, i * side + j) + v.line(gram, i * gram.shape[1] + j))
    for i in range(system.columns):
        matrix[i, i] += terms[0, i] + count * terms[1, i]
    _eliminate(system.columns, work)
    for k in range(0, side, HEIGHT):
        v.store(out, k, v.line(work[4], k))


@inner
def _dual(
    rows: Rows, begin: int, count: int, system: System, terms: Reals, other: Singles, work: Scratch, out: Singles
) -> None:
    """With Z = Y / ridge, the solution is Zᵀa, where (Z Yᵀ + I) a = t."""
    gathered, weighted, matrix, _, vectors = work
    side, width = matrix.shape[1], terms.shape[1]
    for k in range(0, side, HEIGHT):
        free = v.line(terms, 2 * width + k)
        v.store(vectors, 2 * side + k, free / (v.line(terms, k) + v.line(terms, width + k) * count + (1.0 - free)))
    _clear(matrix, count + -count % HEIGHT)
    for k in range(0, count, HEIGHT):
        v.store(matrix, side * side + k, v.zeros(matrix))
    for i in range(count):
        at, _, matrix[side, i] = _entry(rows, begin + i, system, other)
        for k in range(0, side, HEIGHT):
            v.store(gathered, i * side + k, v.doubles(other, at + k))
            v.store(weighted, i * side + k, v.doubles(other, at + k) * v.line(vectors, 2 * side + k))
        for j in range(i + 1):
            sums = v.zeros(matrix)
            for k in range(0, side, HEIGHT):
                sums = v.add_product(sums, v.line(weighted, i * side + k), v.line(gathered, j * side + k))
            matrix[j, i] = v.total(sums) + (i == j)
    if count == 1:
        vectors[0, 0] = matrix[side, 0] / matrix[0, 0]
    else:
        _eliminate(count, work)
    for k in range(0, side, HEIGHT):
        sums = v.zeros(matrix)
        for i in range(count):
            sums = v.add_product(sums, v.line(weighted, i * side + k), v.one(vectors, i))
        v.store(out, k, sums)


@kernel
def form_segments(
    rows: Rows,
    long: Segments,
    first: int,
    last: int,
    system: System,
    terms: Reals,
    other: Singles,
    work: Scratch,
    out: Reals,
) -> None:
    for segment in range(first, last):
        _form(rows, long.begins[segment], long.ends[segment], system, terms, other, work, out[segment])


@kernel
def solve(
    rows: Rows,
    first: int,
    last: int,
    long: Segments,
    shares: Reals,
    system: System,
    terms: Reals,
    gram: Reals,
    other: Singles,
    work: Scratch,
    out: Singles,
) -> None:
    """`shares` are the long rows' segments, already formed."""
    matrix, slot = work[2], 0
    has_dual = not system.implicit and min(system.ridge + system.ridge_per_entry, system.bias_ridge) > DUAL_RIDGE
    for row in range(first, last):
        begin, count = rows.offsets[row], rows.offsets[row + 1] - rows.offsets[row]
        for k in range(0, out.shape[1], 2 * HEIGHT):
            v.store(out, row * out.shape[1] + k, v.zeros(out))
        while slot < len(long.rows) and long.rows[slot] < row:
            slot += 1
        if slot < len(long.rows) and long.rows[slot] == row:
            for k in range(0, matrix.size, HEIGHT):
                sums = v.zeros(matrix)
                for segment in range(long.bounds[slot], long.bounds[slot + 1]):
                    sums = sums + v.line(shares, segment * matrix.size + k)
                v.store(matrix, k, sums)
            _finish(count, system, terms, gram, work, out[row])
        elif has_dual and 0 < count <= DUAL_SHARE * system.columns:
            _dual(rows, begin, count, system, terms, other, work, out[row])
        elif count:
            _form(rows, begin, begin + count, system, terms, other, work, matrix)
            _finish(count, system, terms, gram, work, out[row])
        if system.pinned >= 0:
            out[row, system.pinned] = 1


@kernel
def grams(factors: Singles, bounds: Indices, gathered: Reals, out: Reals) -> None:
    """Add each block's y yᵀ to its matrix."""
    side = gathered.shape[1]
    for block in range(len(out)):
        for first in range(bounds[block], bounds[block + 1], GATHERED):
            depth = min(GATHERED, bounds[block + 1] - first)
            for i in range(depth):
                for k in range(0, side, HEIGHT):
                    v.store(gathered, i * side + k, v.doubles(factors, (first + i) * factors.shape[1] + k))
            for top in range(0, side, HEIGHT):
                _add_products(gathered, gathered, depth, top, side, out[block])


@kernel
def losses(
    rows: Rows, first: int, last: int, system: System, terms: Reals, own: Singles, other: Singles, out: Reals
) -> None:
    """An empty `other` leaves the entries out."""
    for row in range(first, last):
        begin, end, total = rows.offsets[row], rows.offsets[row + 1], 0.0
        for k in range(system.columns):
            total += (terms[0, k] + (end - begin) * terms[1, k]) * np.float64(own[row, k]) ** 2
        for entry in range(begin, end if len(other) else begin):
            score, c = dot(own, row, other, rows.columns[entry]), (rows.values[entry] - system.shift) * system.scale
            total += abs(c) * ((c > 0) - score) ** 2 - score**2 if system.implicit else (c - score) ** 2
        out[row] = total
