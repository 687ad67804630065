"""Conjugate gradient from a warm start (Takács, Pilászy and Tikk, RecSys 2011), in float32.

The matrix is never formed: each step passes over the row's entries once. A batch of rows takes its steps together, so
that the products with G fill a register tile, while the batch's gathered factors stay in cache. Step 0 finds the
residual of the start.
"""

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.als import LANES, SETTLED, Rows, Singles, System
from coresift.kernels.als.cpu.tile import HEIGHT, add_tile
from coresift.kernels.als.host import Segments
from coresift.kernels.distance import Indices
from coresift.kernels.jit import Integer, inner, kernel, step
from coresift.kernels.vectors import Vector

AHEAD = 12  # entries between a prefetch and its use

State = tuple[Singles, Singles, Singles, Singles]
"""For each of some rows: the direction, the matrix times it, the residual, and its square, which is 0 once settled."""


@step
def _pulls(system: System, values: Vector, dots: Vector, first: bool) -> Vector:
    """Return the multiples of some entries' factors in the matrix times a vector, less the targets if `first`."""
    c = (values - system.shift) * system.scale
    if system.implicit:
        dots, c = dots * (v.absolute(c) - 1.0), v.maximum(c, 0.0)
    return dots - c if first else dots


@inner
def _sweep(
    rows: Rows, begin: int, end: int, system: System, other: Singles, p: Singles, first: bool, q: Singles
) -> None:
    """Add some entries' share of the matrix times `p` to `q`."""
    width, columns, last = other.shape[1], rows.columns, len(rows.columns) - 1
    zero, whole = v.zeros(p), end - (end - begin) % 4
    for entry in range(begin, whole, 4):
        a, b = v.one(columns, entry) * width, v.one(columns, entry + 1) * width
        c, d = v.one(columns, entry + 2) * width, v.one(columns, entry + 3) * width
        if first:
            for later in range(4):
                place = v.one(columns, min(entry + AHEAD + later, last)) * width
                for k in range(0, width, LANES):
                    v.prefetch(other, place + k)
        sa, sb, sc, sd = zero, zero, zero, zero
        for k in range(0, width, LANES):
            x = v.line(p, k)
            sa, sb = v.add_product(sa, x, v.line(other, a + k)), v.add_product(sb, x, v.line(other, b + k))
            sc, sd = v.add_product(sc, x, v.line(other, c + k)), v.add_product(sd, x, v.line(other, d + k))
        pulls = _pulls(system, v.four(rows.values, entry), v.totals(sa, sb, sc, sd), first)
        pa, pb, pc, pd = v.lane(pulls, 0), v.lane(pulls, 1), v.lane(pulls, 2), v.lane(pulls, 3)
        for k in range(0, width, LANES):
            front = v.add_product(v.add_product(v.line(q, k), v.line(other, a + k), pa), v.line(other, b + k), pb)
            v.store(q, k, v.add_product(v.add_product(front, v.line(other, c + k), pc), v.line(other, d + k), pd))
    for entry in range(whole, end):
        a, sa = v.one(columns, entry) * width, zero
        if first:
            place = v.one(columns, min(entry + AHEAD, last)) * width
            for k in range(0, width, LANES):
                v.prefetch(other, place + k)
        for k in range(0, width, LANES):
            sa = v.add_product(sa, v.line(p, k), v.line(other, a + k))
        pull = _pulls(system, zero + v.one(rows.values, entry), zero + v.total(sa), first)
        for k in range(0, width, LANES):
            v.store(q, k, v.add_product(v.line(q, k), v.line(other, a + k), pull))


@inner
def _times_gram(gram: Singles, p: Singles, q: Singles) -> None:
    """Set `HEIGHT` rows of `q` to those of `p` times G."""
    width, zero = p.shape[1], v.zeros(p)
    for k in range(0, HEIGHT * width, LANES):
        v.store(q, k, zero)
    for left in range(0, width if len(gram) else 0, LANES):
        add_tile(p, 0, width, 1, gram, left, len(gram), q)


@inner
def _advance(system: System, terms: Singles, count: int, first: bool, state: State, slot: Integer, x: Singles) -> None:
    """Take one step for a row of `count` entries. The product still lacks its ridge."""
    (p, q, r, squares), width = state, len(x)
    at, zero = slot * width, v.zeros(x)
    curve = zero
    for k in range(0, width, LANES):
        ridge, along = v.add_product(v.line(terms, k), v.line(terms, width + k), count), v.line(p, at + k)
        product = v.add_product(v.line(q, at + k), ridge, along) * v.line(terms, 2 * width + k)
        v.store(q, at + k, product)
        curve = v.add_product(curve, product, along)
    square = zero
    if first:
        for k in range(0, width, LANES):
            residual = zero - v.line(q, at + k)
            square = v.add_product(square, residual, residual)
            v.store(r, at + k, residual)
            v.store(p, at + k, residual)
        total = v.total(square)
    else:
        length = squares[slot] / v.total(curve)
        if not 0 < length < np.inf:
            squares[slot] = 0
            return
        for k in range(0, width, LANES):
            v.store(x, k, v.add_product(v.line(x, k), v.line(p, at + k), length))
            residual = v.subtract_product(v.line(r, at + k), v.line(q, at + k), length)
            square = v.add_product(square, residual, residual)
            v.store(r, at + k, residual)
        total = v.total(square)
        for k in range(0, width, LANES):
            v.store(p, at + k, v.add_product(v.line(r, at + k), v.line(p, at + k), total / squares[slot]))
    squares[slot] = total if SETTLED * system.shrink**2 <= total < np.inf else 0


@kernel
def solve_whole(
    rows: Rows,
    first: int,
    last: int,
    cached: int,
    system: System,
    terms: Singles,
    gram: Singles,
    other: Singles,
    start: Singles,
    state: State,
    batch: Indices,
    out: Singles,
) -> None:
    """Solve those rows from `first` up to `last` that have at most `cached` entries, which a batch has too."""
    (p, q, _, squares), offsets, row, width = state, rows.offsets, first, out.shape[1]
    while row < last:
        size, room = 0, cached
        while row < last and size < HEIGHT:
            count = offsets[row + 1] - offsets[row]
            if count == 0:
                for k in range(width):
                    out[row, k] = k == system.pinned
            elif count <= room:
                for k in range(0, width, LANES):
                    v.store(p, size * width + k, v.line(start, row * width + k))
                    v.store(out, row * width + k, v.line(start, row * width + k))
                batch[size], squares[size], size, room = row, 1, size + 1, room - count
            elif count <= cached:
                break
            row += 1
        for turn in range(system.steps + 1 if size else 0):
            _times_gram(gram, p, q)
            for slot in range(size):
                if squares[slot]:
                    _sweep(
                        rows, offsets[batch[slot]], offsets[batch[slot] + 1], system, other, p[slot], turn == 0, q[slot]
                    )
            for slot in range(size):
                if squares[slot]:
                    count = offsets[batch[slot] + 1] - offsets[batch[slot]]
                    _advance(system, terms, count, turn == 0, state, slot, out[batch[slot]])


@kernel
def sweep_segments(
    rows: Rows, long: Segments, which: Indices, system: System, other: Singles, first: bool, state: State, out: Singles
) -> None:
    """Write each segment's share of its row's product."""
    for segment in which:
        if state[3][long.owners[segment]]:
            for k in range(out.shape[1]):
                out[segment, k] = 0
            p = state[0][long.owners[segment]]
            _sweep(rows, long.begins[segment], long.ends[segment], system, other, p, first, out[segment])


@kernel
def advance_long(
    long: Segments,
    batches: tuple[int, int],
    system: System,
    terms: Singles,
    gram: Singles,
    shares: Singles,
    first: bool,
    state: State,
    out: Singles,
) -> None:
    """Take one step for some batches of long rows."""
    (p, q, _, squares), width = state, out.shape[1]
    for top in range(batches[0] * HEIGHT, batches[1] * HEIGHT, HEIGHT):
        _times_gram(gram, p[top:], q[top:])
        for slot in range(top, min(top + HEIGHT, len(long.rows))):
            if squares[slot]:
                for segment in range(long.bounds[slot], long.bounds[slot + 1]):
                    for k in range(0, width, LANES):
                        v.store(q, slot * width + k, v.line(q, slot * width + k) + v.line(shares, segment * width + k))
                count = long.ends[long.bounds[slot + 1] - 1] - long.begins[long.bounds[slot]]
                _advance(system, terms, count, first, state, slot, out[long.rows[slot]])
