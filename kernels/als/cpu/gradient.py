"""Conjugate gradient from a warm start (Takács, Pilászy and Tikk, RecSys 2011), in float32.

The matrix is never formed: each step passes over the row's entries once. A batch of rows takes its steps together, so
that the products with G fill a register tile, while the batch's gathered factors stay in cache. Step 0 finds the
residual of the start.
"""

from typing import NamedTuple

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.als import LANES, SETTLED, NormalEquations
from coresift.kernels.als.cpu.tile import HEIGHT, add_tiles
from coresift.kernels.als.host import Run, Segments
from coresift.kernels.jit import Count, Integer, sized, step
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, I64Array

RUN = 32  # entries whose inner products come before their sums, while their factors are in L1
AHEAD = 16  # entries between a prefetch and its use

Shape = tuple[Count, Count]
"""`NormalEquations.strips`."""


class Problem(NamedTuple):
    rows: CSR
    system: NormalEquations
    terms: F32Array
    gram: F32Array
    other: F32Array


class State(NamedTuple):
    """For each of some rows."""

    directions: F32Array
    products: F32Array
    residuals: F32Array
    squares: F32Array
    """Of the residuals; 0 once a row is settled."""


class Scratch(NamedTuple):
    state: State
    pulls: F32Array
    batch: I64Array


def state_for(rows: int, width: int) -> State:
    p, q, r = v.aligned_zeros((3, -(-rows // HEIGHT) * HEIGHT, width), np.float32)
    return State(p, q, r, np.ones(rows, np.float32))


def scratch_for(width: int) -> Scratch:
    return Scratch(state_for(HEIGHT, width), v.aligned((RUN + 4,), np.float32), np.empty(HEIGHT, np.int64))


@step
def _sizes(shape: Shape) -> tuple[int, int]:
    """Return the columns of a strip, and of a row."""
    return len(shape[1]) * LANES, len(shape[0]) * len(shape[1]) * LANES


@step
def _pull(
    shape: Shape, problem: Problem, begin: int, end: int, first: bool, p: F32Array, at: int, pulls: F32Array
) -> None:
    """Find the multiples of some entries' factors in the matrix times the direction, less their targets if `first`."""
    (_, columns, values), system, other = problem.rows, problem.system, problem.other
    (strip, width), lines, last = _sizes(shape), shape[1], len(columns) - 1
    x = v.lines(p, at, lines)
    for entry in range(begin, end, 4):
        a, b = v.one(columns, entry) * width, v.one(columns, min(entry + 1, end - 1)) * width
        c, d = v.one(columns, min(entry + 2, end - 1)) * width, v.one(columns, min(entry + 3, end - 1)) * width
        for later in range(entry + AHEAD, min(entry + 4, end) + AHEAD if first else 0):
            for k in range(0, width, LANES):
                v.prefetch(other, v.one(columns, min(later, last)) * width + k)
        sa, sb = v.products(x, v.lines(other, a, lines)), v.products(x, v.lines(other, b, lines))
        sc, sd = v.products(x, v.lines(other, c, lines)), v.products(x, v.lines(other, d, lines))
        for k in range(strip, width, strip):
            z = v.lines(p, at + k, lines)
            sa, sb = sa + v.products(z, v.lines(other, a + k, lines)), sb + v.products(z, v.lines(other, b + k, lines))
            sc, sd = sc + v.products(z, v.lines(other, c + k, lines)), sd + v.products(z, v.lines(other, d + k, lines))
        if entry + 3 <= last:
            given = v.four(values, entry)
        else:
            for k in range(4):
                pulls[RUN + k] = v.one(values, min(entry + k, last))
            given = v.four(pulls, RUN)
        dots, given = v.totals(sa, sb, sc, sd), (given - system.shift) * system.scale
        if system.implicit:
            dots, given = dots * (v.absolute(given) - 1.0), v.maximum(given, 0.0)
        v.store(pulls, entry - begin, dots - given if first else dots)


@step
def _sweep(
    shape: Shape,
    problem: Problem,
    begin: int,
    end: int,
    first: bool,
    p: F32Array,
    at: int,
    pulls: F32Array,
    q: F32Array,
    to: int,
) -> None:
    """Add some entries' share of the matrix times the direction at `at`, to `q` at `to`."""
    (strip, width), lines, columns = _sizes(shape), shape[1], problem.rows.columns
    for top in range(begin, end, RUN):
        bottom = min(top + RUN, end)
        _pull(shape, problem, top, bottom, first, p, at, pulls)
        for k in range(0, width, strip):
            sums = v.lines(q, to + k, lines)
            for entry in range(top, bottom):
                y = v.lines(problem.other, v.one(columns, entry) * width + k, lines)
                sums = v.add_product(sums, y, v.one(pulls, entry - top))
            v.store(q, to + k, sums)


@step
def _times_gram(shape: Shape, problem: Problem, p: F32Array, q: F32Array) -> None:
    """Set `HEIGHT` rows of `q` to those of `p` times G."""
    width = _sizes(shape)[1]
    for k in range(0, HEIGHT * width, LANES):
        v.store(q, k, v.zeros(q))
    add_tiles((p, 0, width, 1), (problem.gram, width), len(problem.gram), 0, len(problem.gram), (q, 0))


@step
def _advance(shape: Shape, problem: Problem, row: Integer, first: bool, state: State, slot: int, out: F32Array) -> None:
    """Take one step for a row. The product still lacks its ridge."""
    (p, q, r, squares), (strip, width), lines, terms = state, _sizes(shape), shape[1], problem.terms
    count = v.one(problem.rows.offsets, row + 1) - v.one(problem.rows.offsets, row)
    at, curve, square, before = slot * width, v.zeros(p), v.zeros(p), v.one(squares, slot)
    for k in range(0, width, strip):
        along, ridge = v.lines(p, at + k, lines), v.lines(terms, k, lines)
        ridge = v.add_product(ridge, v.lines(terms, width + k, lines), count)
        product = v.add_product(v.lines(q, at + k, lines), ridge, along) * v.lines(terms, 2 * width + k, lines)
        if first:
            v.store(r, at + k, 0.0 - product)
            v.store(p, at + k, 0.0 - product)
            square = square + v.products(product, product)
        else:
            v.store(q, at + k, product)
            curve = curve + v.products(product, along)
    length = before / v.total(curve)
    if not first and 0 < length < np.inf:
        for k in range(0, width, strip):
            x = v.lines(out, row * width + k, lines)
            v.store(out, row * width + k, v.add_product(x, v.lines(p, at + k, lines), length))
            residual = v.subtract_product(v.lines(r, at + k, lines), v.lines(q, at + k, lines), length)
            square = square + v.products(residual, residual)
            v.store(r, at + k, residual)
    after = v.total(square)
    for k in range(0, 0 if first else width, strip):
        v.store(p, at + k, v.add_product(v.lines(r, at + k, lines), v.lines(p, at + k, lines), after / before))
    squares[np.uint64(slot)] = after if SETTLED * problem.system.shrink**2 <= after < np.inf else 0


@sized
def solve_whole(
    shape: Shape,
    problem: Problem,
    run: Run,
    cached: int,
    start: F32Array,
    scratch: Scratch,
    out: F32Array,
) -> None:
    """Solve those rows of a run that have at most `cached` entries, which a batch has too."""
    (state, pulls, batch), (row, last) = scratch, run
    (p, q, _, squares), offsets, width = state, problem.rows.offsets, _sizes(shape)[1]
    while row < last:
        size, room = 0, cached
        while row < last and size < HEIGHT:
            count = v.one(offsets, row + 1) - v.one(offsets, row)
            if count == 0:
                for k in range(width):
                    out[row, k] = k == problem.system.pinned
            elif count <= room:
                for k in range(0, width, LANES):
                    v.store(p, size * width + k, v.line(start, row * width + k))
                    v.store(out, row * width + k, v.line(start, row * width + k))
                batch[size], squares[size], size, room = row, 1, size + 1, room - count
            elif count <= cached:
                break
            row += 1
        for turn in range(problem.system.steps + 1 if size else 0):
            _times_gram(shape, problem, p, q)
            for slot in range(size):
                if v.one(squares, slot):
                    begin, end = v.one(offsets, v.one(batch, slot)), v.one(offsets, v.one(batch, slot) + 1)
                    _sweep(shape, problem, begin, end, turn == 0, p, slot * width, pulls, q, slot * width)
            for slot in range(size):
                if v.one(squares, slot):
                    _advance(shape, problem, v.one(batch, slot), turn == 0, state, slot, out)


@sized
def sweep_segments(
    shape: Shape,
    problem: Problem,
    long: Segments,
    which: I64Array,
    first: bool,
    state: State,
    pulls: F32Array,
    out: F32Array,
) -> None:
    """Write each segment's share of its row's product."""
    width = _sizes(shape)[1]
    for segment in which:
        if state.squares[long.owners[segment]]:
            for k in range(0, width, LANES):
                v.store(out, segment * width + k, v.zeros(out))
            begin, end, at = long.begins[segment], long.ends[segment], long.owners[segment] * width
            _sweep(shape, problem, begin, end, first, state.directions, at, pulls, out, segment * width)


@sized
def advance_long(
    shape: Shape,
    problem: Problem,
    long: Segments,
    batches: tuple[int, int],
    shares: F32Array,
    first: bool,
    state: State,
    out: F32Array,
) -> None:
    """Take one step for some batches of long rows."""
    (p, q, _, squares), width = state, _sizes(shape)[1]
    for top in range(batches[0] * HEIGHT, batches[1] * HEIGHT, HEIGHT):
        _times_gram(shape, problem, p[top:], q[top:])
        for slot in range(top, min(top + HEIGHT, len(long.rows))):
            if squares[slot]:
                for segment in range(long.bounds[slot], long.bounds[slot + 1]):
                    for k in range(0, width, LANES):
                        v.store(q, slot * width + k, v.line(q, slot * width + k) + v.line(shares, segment * width + k))
                _advance(shape, problem, long.rows[slot], first, state, slot, out)
