"""The most frequent value in each segment of a column, by counting in a hash table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import kernel
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import I64Array

VALUE_SECONDS = 4e-9  # of one core
GOLDEN = 0x9E3779B97F4A7C15  # Knuth's multiplicative hash


@kernel
def _modes(values: NDArray[Any], bits: I64Array, offsets: I64Array, table: I64Array, out: NDArray[Any]) -> None:
    """`bits` are the values as integers. A row of `table` has a key and its count."""
    for segment in range(len(out)):
        first, last = offsets[segment], offsets[segment + 1]
        log_size = 1
        while 1 << log_size < 2 * (last - first):
            log_size += 1
        for slot in range(1 << log_size):
            table[slot, 1] = 0
        best, most = values[first], 0
        for at in range(first, last):
            value, key = values[at], bits[at]
            if value != value:
                best = value
                break
            slot = np.int64(np.uint64(key) * np.uint64(GOLDEN) >> np.uint64(64 - log_size))  # type: ignore[assignment]
            while table[slot, 1] and table[slot, 0] != key:
                slot = (slot + 1) & ((1 << log_size) - 1)
            count = table[slot, 1] + 1
            table[slot, 0], table[slot, 1] = key, count
            if count > most or (count == most and value < best):
                best, most = value, count
        out[segment] = best


def segment_modes(messages: NDArray[Any], offsets: I64Array, thread_pool: ThreadPool) -> NDArray[Any]:
    """As `Backend.reduce_segments`, on the host. Each column goes by itself, and a tie goes to the least value."""
    out = np.empty((messages.shape[1], len(offsets) - 1), messages.dtype)
    columns = np.add(messages.T, 0, order="C")  # −0 becomes 0

    def job(first: int, last: int) -> None:
        own = offsets[first : last + 1]
        table = np.empty((4 * int(np.diff(own).max(initial=1)), 2), np.int64)
        for column, modes in zip(columns, out, strict=True):
            _modes(column, column.view(np.int64), own, table, modes[first:last])

    spread_range(thread_pool, out.shape[1], messages.size * VALUE_SECONDS, job)
    return out.T
