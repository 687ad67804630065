"""Solves each row's normal equations A x = b roughly, by a few steps of conjugate gradient in float32.

A row starts from its last factors (Takács, Pilászy and Tikk, RecSys 2011). As usual, p is the search direction, q is
A p, and r is the residual. Step 0 only finds the residual of the start: there p is the start, and q is A p − b.

A is never formed. It is G + ridge + Σ w y yᵀ, so each step passes over the row's entries once. A batch of `HEIGHT` rows
takes its steps together, so that the products with G fill a register tile while the batch's y stay in cache. A row
that is too long for the cache is split into segments, each of which gives a partial q.

Positions count elements of the flattened array. `v.one` loads a number, and `v.line` and `v.lines` load cache lines.
"""

from typing import NamedTuple

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.als import LANES, MIN_SQUARED_RESIDUAL, NormalEquations
from coresift.kernels.als.cpu.tile import HEIGHT, add_tiles
from coresift.kernels.als.host import RowRange, Segments
from coresift.kernels.jit import Count, Integer, sized, step
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, I64Array

CHUNK = 32  # entries whose y are read twice in a row, for y·p and for the sum, and so must stay in L1
PREFETCH_DISTANCE = 16  # entries between a prefetch and its use

Shape = tuple[Count, Count]
"""`NormalEquations.strips`, as constants of the compiled kernel."""


class HalfStep(NamedTuple):
    """The inputs of a half-step."""

    rows: CSR
    equations: NormalEquations
    ridges: F32Array
    """`NormalEquations.ridge_table`, with its last row times `shrink`."""
    gram: F32Array
    """From `tile.in_panels`."""
    other: F32Array
    """The fixed side's factors, y."""


class CgState(NamedTuple):
    """p, q, r and r·r of some rows. Each row has a *slot*: its index in these arrays."""

    directions: F32Array
    products: F32Array
    residuals: F32Array
    squared_residuals: F32Array
    """0 once a row has converged."""


class Scratch(NamedTuple):
    """One thread's working memory."""

    state: CgState
    coefficients: F32Array
    """Those of a chunk's entries, and then four spare numbers."""
    batch: I64Array
    """The row in each slot."""


def new_state(rows: int, width: int) -> CgState:
    """Allocate slots for whole batches."""
    p, q, r = v.aligned_zeros((3, -(-rows // HEIGHT) * HEIGHT, width), np.float32)
    return CgState(p, q, r, np.ones(rows, np.float32))


def new_scratch(width: int) -> Scratch:
    return Scratch(new_state(HEIGHT, width), v.aligned((CHUNK + 4,), np.float32), np.empty(HEIGHT, np.int64))


@step
def _widths(shape: Shape) -> tuple[int, int]:
    """Return the columns of a strip, and of a padded row."""
    return len(shape[1]) * LANES, len(shape[0]) * len(shape[1]) * LANES


@step
def _find_coefficients(
    shape: Shape, problem: HalfStep, begin: int, end: int, step_zero: bool, p: F32Array, p_at: int, out: F32Array
) -> None:
    """Write the coefficient of each entry's y in q: w (y·p), less the target t in step 0. Entries go four at a time."""
    _, columns, values = problem.rows
    equations, other = problem.equations, problem.other
    strip, width = _widths(shape)
    lines = shape[1]
    last = len(columns) - 1
    x = v.lines(p, p_at, lines)
    for entry in range(begin, end, 4):
        # Where the four y begin. Past the end, the last entry repeats.
        a, b = v.one(columns, entry) * width, v.one(columns, min(entry + 1, end - 1)) * width
        c, d = v.one(columns, min(entry + 2, end - 1)) * width, v.one(columns, min(entry + 3, end - 1)) * width
        # Only step 0 prefetches: later steps find the y in cache.
        for later in range(entry + PREFETCH_DISTANCE, min(entry + 4, end) + PREFETCH_DISTANCE if step_zero else 0):
            for k in range(0, width, LANES):
                v.prefetch(other, v.one(columns, min(later, last)) * width + k)
        sa, sb = v.products(x, v.lines(other, a, lines)), v.products(x, v.lines(other, b, lines))
        sc, sd = v.products(x, v.lines(other, c, lines)), v.products(x, v.lines(other, d, lines))
        for k in range(strip, width, strip):
            z = v.lines(p, p_at + k, lines)
            sa, sb = sa + v.products(z, v.lines(other, a + k, lines)), sb + v.products(z, v.lines(other, b + k, lines))
            sc, sd = sc + v.products(z, v.lines(other, c + k, lines)), sd + v.products(z, v.lines(other, d + k, lines))
        if entry + 3 <= last:
            four_values = v.four(values, entry)
        else:  # a load of four would pass the end of the array
            for k in range(4):
                out[CHUNK + k] = v.one(values, min(entry + k, last))
            four_values = v.four(out, CHUNK)
        dots = v.totals(sa, sb, sc, sd)
        targets = (four_values - equations.shift) * equations.scale
        if equations.implicit:
            dots = dots * (v.absolute(targets) - 1.0)
            targets = v.maximum(targets, 0.0)
        v.store(out, entry - begin, dots - targets if step_zero else dots)


@step
def _add_entries(
    shape: Shape,
    problem: HalfStep,
    begin: int,
    end: int,
    step_zero: bool,
    p: F32Array,
    p_at: int,
    coefficients: F32Array,
    q: F32Array,
    q_at: int,
) -> None:
    """Add Σ w (y·p) y over some entries to q, less Σ t y in step 0."""
    strip, width = _widths(shape)
    lines = shape[1]
    columns = problem.rows.columns
    for chunk_begin in range(begin, end, CHUNK):
        chunk_end = min(chunk_begin + CHUNK, end)
        _find_coefficients(shape, problem, chunk_begin, chunk_end, step_zero, p, p_at, coefficients)
        for k in range(0, width, strip):
            sums = v.lines(q, q_at + k, lines)
            for entry in range(chunk_begin, chunk_end):
                y = v.lines(problem.other, v.one(columns, entry) * width + k, lines)
                sums = v.add_product(sums, y, v.one(coefficients, entry - chunk_begin))
            v.store(q, q_at + k, sums)


@step
def _multiply_by_gram(shape: Shape, problem: HalfStep, is_last: bool, p: F32Array, q: F32Array) -> None:
    """Set `HEIGHT` rows of `q` to those of `p` times G.

    The last step needs only p·q. G is symmetric, so its blocks above the diagonal then count for those below too.
    """
    width = _widths(shape)[1]
    for k in range(0, HEIGHT * width, LANES):
        v.store(q, k, v.zeros(q))
    _, size, lanes = problem.gram.shape
    if not is_last:
        add_tiles((p, 0, width, 1), (problem.gram, lanes, size), size, 0, size, (q, 0, width))
        return
    for left in range(0, size, lanes):
        panel, right = problem.gram[left // lanes], min(left + lanes, size)
        add_tiles((p, 0, width, 1), (panel, lanes, 0), left, left, right, (q, 0, width))
        for row in range(0, HEIGHT * width, width):
            for k in range(row + left, row + right, LANES):
                v.store(q, k, v.line(q, k) * 2.0)
        add_tiles((p, left, width, 1), (panel[left:], lanes, 0), right - left, left, right, (q, 0, width))


@step
def _advance(
    shape: Shape, problem: HalfStep, row: Integer, step_zero: bool, state: CgState, slot: int, out: F32Array
) -> None:
    """Finish one step for a row: add the ridge, which q still lacks, and update x (in `out`), r and p."""
    p, q, r, squared_residuals = state
    strip, width = _widths(shape)
    lines = shape[1]
    ridges = problem.ridges
    count = v.one(problem.rows.offsets, row + 1) - v.one(problem.rows.offsets, row)
    at = slot * width
    p_dot_q, r_dot_r = v.zeros(p), v.zeros(p)
    before = v.one(squared_residuals, slot)
    for k in range(0, width, strip):
        direction = v.lines(p, at + k, lines)
        ridge = v.add_product(v.lines(ridges, k, lines), v.lines(ridges, width + k, lines), count)
        product = v.add_product(v.lines(q, at + k, lines), ridge, direction) * v.lines(ridges, 2 * width + k, lines)
        if step_zero:
            v.store(r, at + k, 0.0 - product)
            v.store(p, at + k, 0.0 - product)
            r_dot_r = r_dot_r + v.products(product, product)
        else:
            v.store(q, at + k, product)
            p_dot_q = p_dot_q + v.products(product, direction)
    step_size = before / v.total(p_dot_q)
    if not step_zero and 0 < step_size < np.inf:
        for k in range(0, width, strip):
            x = v.lines(out, row * width + k, lines)
            v.store(out, row * width + k, v.add_product(x, v.lines(p, at + k, lines), step_size))
            residual = v.subtract_product(v.lines(r, at + k, lines), v.lines(q, at + k, lines), step_size)
            r_dot_r = r_dot_r + v.products(residual, residual)
            v.store(r, at + k, residual)
    after = v.total(r_dot_r)
    for k in range(0, 0 if step_zero else width, strip):
        v.store(p, at + k, v.add_product(v.lines(r, at + k, lines), v.lines(p, at + k, lines), after / before))
    goes_on = MIN_SQUARED_RESIDUAL * problem.equations.shrink**2 <= after < np.inf
    squared_residuals[np.uint64(slot)] = after if goes_on else 0


@sized
def solve_whole(
    shape: Shape, problem: HalfStep, rows: RowRange, max_entries: int, start: F32Array, scratch: Scratch, out: F32Array
) -> None:
    """Solve those of `rows` that have at most `max_entries`, in batches that have at most as many in all."""
    state, coefficients, batch = scratch
    p, q, _, squared_residuals = state
    row, last = rows
    offsets = problem.rows.offsets
    width = _widths(shape)[1]
    while row < last:
        # Fill a batch.
        size = 0
        free_entries = max_entries
        while row < last and size < HEIGHT:
            count = v.one(offsets, row + 1) - v.one(offsets, row)
            if count == 0:
                for k in range(width):
                    out[row, k] = k == problem.equations.pinned
            elif count <= free_entries:
                for k in range(0, width, LANES):
                    v.store(p, size * width + k, v.line(start, row * width + k))
                    v.store(out, row * width + k, v.line(start, row * width + k))
                batch[size] = row
                squared_residuals[size] = 1
                size += 1
                free_entries -= count
            elif count <= max_entries:  # it begins the next batch
                break
            row += 1
        # Take all of its steps.
        for number in range(problem.equations.cg_steps + 1 if size else 0):
            _multiply_by_gram(shape, problem, number == problem.equations.cg_steps, p, q)
            for slot in range(size):
                if v.one(squared_residuals, slot):
                    begin, end = v.one(offsets, v.one(batch, slot)), v.one(offsets, v.one(batch, slot) + 1)
                    at = slot * width
                    _add_entries(shape, problem, begin, end, number == 0, p, at, coefficients, q, at)
            for slot in range(size):
                if v.one(squared_residuals, slot):
                    _advance(shape, problem, v.one(batch, slot), number == 0, state, slot, out)


@sized
def multiply_segments(
    shape: Shape,
    problem: HalfStep,
    long: Segments,
    segments: I64Array,
    step_zero: bool,
    state: CgState,
    coefficients: F32Array,
    partials: F32Array,
) -> None:
    """Write the partial q of each of `segments`, unless its row has converged."""
    width = _widths(shape)[1]
    for segment in segments:
        if state.squared_residuals[long.owners[segment]]:
            q_at = segment * width
            for k in range(0, width, LANES):
                v.store(partials, q_at + k, v.zeros(partials))
            begin, end = long.begins[segment], long.ends[segment]
            p_at = long.owners[segment] * width
            _add_entries(shape, problem, begin, end, step_zero, state.directions, p_at, coefficients, partials, q_at)


@sized
def advance_long(
    shape: Shape,
    problem: HalfStep,
    long: Segments,
    batches: tuple[int, int],
    partials: F32Array,
    step_zero: bool,
    state: CgState,
    out: F32Array,
) -> None:
    """Finish one step for a range of batches of long rows, from the `partials` that `multiply_segments` wrote."""
    p, q, _, squared_residuals = state
    width = _widths(shape)[1]
    for top in range(batches[0] * HEIGHT, batches[1] * HEIGHT, HEIGHT):
        _multiply_by_gram(shape, problem, False, p[top:], q[top:])
        for slot in range(top, min(top + HEIGHT, len(long.rows))):
            if squared_residuals[slot]:
                for segment in range(long.bounds[slot], long.bounds[slot + 1]):
                    for k in range(0, width, LANES):
                        total = v.line(q, slot * width + k) + v.line(partials, segment * width + k)
                        v.store(q, slot * width + k, total)
                _advance(shape, problem, long.rows[slot], step_zero, state, slot, out)
