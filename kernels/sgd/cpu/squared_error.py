"""A pass of SGD on `SquaredError`. Each rating costs an inner product and two scaled sums, and SVD++ adds two sums."""

import numpy as np

from coresift.kernels.jit import Count, sized, step
from coresift.kernels.sgd import LANES, RUN, Batch, SquaredError, Steps, Users
from coresift.kernels.sgd.cpu.lengths import lengths_and_ridge
from coresift.kernels.types import F32Array, U32Array
from coresift.kernels.vectors import (
    Vector,
    add_product,
    add_rounded,
    lines,
    one,
    prefetch,
    products,
    store,
    subtract_product,
    total,
)

AHEAD = 16  # ratings, whose items' rows are on their way to the cache


@step
def _fetch(n_lines: Count, table: F32Array | U32Array, index: int) -> None:
    for number in range(len(n_lines)):
        prefetch(table, index + number * LANES)


@step
def _sum_of_implicit(n_lines: Count, zero: Vector, items: F32Array, columns: U32Array, begin: int, end: int) -> Vector:
    stride, width = items.shape[1], len(n_lines) * LANES
    found = zero
    for entry in range(begin, end):
        found = found + lines(items, one(columns, entry) * stride + width, n_lines)
    return found


@sized
def descend_errors(
    counts: tuple[Count],
    objective: SquaredError,
    batch: Batch,
    users: Users,
    items: F32Array,
    sums: U32Array,
    sum_scale: np.float32,
    steps: Steps,
) -> None:
    (n_lines,) = counts
    offsets, columns, values = batch.ratings
    stride, width = items.shape[1], len(n_lines) * LANES
    shift, scale = np.float32(objective.shift), np.float32(objective.scale)
    zero = lines(users.ridge, 0, n_lines) * 0
    for number in range(len(batch.rows)):
        row, user = batch.rows[number], batch.users[number]
        begin, end = offsets[row], offsets[row + 1]
        users.losses[user] = 0
        if begin == end:
            continue
        lengths, ridge = lengths_and_ridge(n_lines, users.ridge, steps, end - begin, RUN)
        norm = np.float32(1 / np.sqrt(end - begin))
        x, z = lines(users.values, user * stride, n_lines), zero
        if objective.histories:
            z = _sum_of_implicit(n_lines, zero, items, columns, begin, end) * norm
            if not steps.is_first:
                x = x + (z - lines(users.values, user * stride + width, n_lines))
            store(users.values, user * stride + width, z)

        loss, whole_gradient = np.float32(0), zero
        for first in range(begin, end, RUN):
            last = min(first + RUN, end)
            gradient, squares, scaled = zero, np.float32(0), x * sum_scale
            for entry in range(first, last):
                coming = one(columns, min(entry + AHEAD, end - 1)) * stride
                _fetch(n_lines, items, coming)
                _fetch(n_lines, sums, coming)
                index = one(columns, entry) * stride
                q = lines(items, index, n_lines)
                error = (one(values, entry) - shift) * scale - total(products(x, q))
                squares += error * error
                gradient = add_product(gradient, q, error)
                if len(sums):
                    add_rounded(sums, index, scaled * error)
            loss += squares
            whole_gradient = whole_gradient + gradient
            fall = total(products(gradient * lengths, gradient))
            if fall > squares:
                gradient = gradient * (squares / fall)
            x = add_product(x, lengths, subtract_product(gradient, ridge * (last - first), x - z))
        store(users.values, user * stride, x)
        users.losses[user] = loss / 2

        if objective.histories and len(sums):
            scaled = whole_gradient * (norm * sum_scale)
            for entry in range(begin, end):
                add_rounded(sums, one(columns, entry) * stride + width, scaled)
