"""Shared weights on the CPU: a copy of the sums for each thread, and the step that adds the copies up."""

import queue
from collections.abc import Callable

import numpy as np

from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import kernel
from coresift.kernels.jobs import spread_range
from coresift.kernels.sgd import LANES, Shared, Sums
from coresift.kernels.types import F32Array, U32Array
from coresift.kernels.vectors import add_product, line, move_integers, sqrt, store, take_integers

WEIGHT_SECONDS = 3e-10  # of one core, for each weight and copy in a step


def spread_with_sums(
    thread_pool: ThreadPool,
    sums: Sums,
    size: int,
    count: int,
    seconds: float,
    job: Callable[[int, int, U32Array], None],
) -> None:
    """As `spread_range`, for ``job(first, last, copy)``. No other job has that copy of `size` sums meanwhile."""
    idle: queue.LifoQueue[U32Array] = queue.LifoQueue()
    for copy in sums.copies.reshape(-1, size):
        idle.put(copy)

    def with_copy(first: int, last: int) -> None:
        copy = idle.get()
        try:
            job(first, last, copy)
        finally:
            idle.put(copy)

    spread_range(thread_pool, count, seconds, with_copy)


@kernel
def _step(
    shared: Shared, copies: U32Array, unit: np.float32, rate: np.float32, share: np.float32, first: int, last: int
) -> None:
    values: F32Array = shared.values
    width = values.shape[1]
    for row in range(first, last):
        for column in range(0, width, LANES):
            index = row * width + column
            for other in range(index + values.size, len(copies), values.size):
                move_integers(copies, other, index)
            gradient = take_integers(copies, index) * unit
            squares = add_product(line(shared.squares, index), gradient, gradient)
            length = line(shared.ridge, 2 * width + column) * rate / sqrt(squares + 1)
            ridge = add_product(line(shared.ridge, column), line(shared.ridge, width + column), shared.counts[row])
            store(shared.squares, index, squares)
            store(values, index, add_product(line(values, index), length, gradient) / (length * ridge * share + 1))


def step(_: Hardware, shared: Shared, sums: Sums, rate: float, share: float, thread_pool: ThreadPool) -> None:
    factors = np.float32(1 / sums.scale), np.float32(rate), np.float32(share)
    seconds = WEIGHT_SECONDS * sums.copies.size
    spread_range(
        thread_pool, len(shared.values), seconds, lambda first, last: _step(shared, sums.copies, *factors, first, last)
    )
