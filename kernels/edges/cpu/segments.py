"""Sums, minima and maxima of segments of rows, like NumPy's ``reduceat``. Rows combine in their order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.edges import REDUCTIONS, Reduction
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import kernel, step
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import I64Array

SUM, MIN, MAX = range(3)  # indices into REDUCTIONS
VALUE_SECONDS = 1e-9  # of one core


@step
def _combine(so_far: Any, value: Any, how: int) -> Any:
    if how == SUM:
        return so_far + value
    is_better = value < so_far if how == MIN else value > so_far
    return value if is_better | (value != value) else so_far  # NaN wins


@kernel
def _reduce(messages: NDArray[Any], offsets: I64Array, how: int, out: NDArray[Any]) -> None:
    for segment in range(len(out)):
        first, last = np.uint64(offsets[segment]), np.uint64(offsets[segment + 1])
        for column in range(messages.shape[1]):
            so_far = messages[first, column]
            for row in range(first + np.uint64(1), last):
                so_far = _combine(so_far, messages[row, column], how)
            out[segment, column] = so_far


def reduce_segments(
    hardware: Hardware, messages: NDArray[Any], offsets: I64Array, how: Reduction, thread_pool: ThreadPool
) -> NDArray[Any]:
    out = np.empty((len(offsets) - 1, messages.shape[1]), messages.dtype)

    def job(first: int, last: int) -> None:
        _reduce(messages, offsets[first : last + 1], REDUCTIONS.index(how), out[first:last])

    spread_range(thread_pool, len(out), messages.size * VALUE_SECONDS, job)
    return out
