"""Builds and reorders sparse rows by counting sort, in time that is linear in the entries and the keys.

A sort has three steps. It counts the entries of each key. It turns the counts into *cursors*, which say where each
key's next entry goes. Then it scatters the entries, in their order, so every sort here is stable. Where a sort makes
its own offsets, the cursors live in those: once a row is full, its cursor is its end. So on one thread it needs no
other memory than its result.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.sparse import COO, CSR, CSRBlock
from coresift.kernels.types import F32Array, I64Array, U32Array
from coresift.kernels.vectors import one, prefetch

PREFETCH_DISTANCE = 16  # entries: far enough ahead to hide a cache miss
MIN_PREFETCHED_ENTRIES = 2**18  # a smaller result stays in L2, where prefetching only costs time


def from_coo(
    jobs: list[list[COO]], first: int, last: int, symmetric: bool = False, thread_pool: ThreadPool = ONE_THREAD
) -> CSR:
    """Sort entries into the rows from `first` up to `last`. Within a row they keep their order, on any threads.

    The entries come in runs, and each of `jobs` lists the runs that one thread takes. Every job but the last needs 8
    bytes for each row. The lists are emptied on the way, so that a run is freed as soon as it has been scattered.

    With `symmetric`, an entry (i, j) also stands for (j, i).
    """
    offsets = np.zeros(last - first + 1, np.int64)
    earlier = np.zeros((len(jobs) - 1, last - first), np.int64)
    cursors = [*earlier, offsets[1:]]

    def count_runs(job: int) -> None:
        for run in jobs[job]:
            _count(run.rows, run.columns if symmetric else None, first, cursors[job])

    thread_pool.spread(count_runs, len(jobs))
    size = _counts_to_cursors(earlier, offsets[1:])
    dtype = next((run.values.dtype for runs in jobs for run in runs if len(run.values)), None)
    out = CSR(offsets, np.empty(size, np.uint32), np.empty(0) if dtype is None else np.empty(size, dtype))
    prefetching = size >= MIN_PREFETCHED_ENTRIES

    def scatter_runs(job: int) -> None:
        while jobs[job]:
            rows, columns, values = jobs[job].pop(0)
            given = None if dtype is None else values
            _scatter(rows, first, cursors[job], columns, out.columns, given, out.values, symmetric, prefetching)

    thread_pool.spread(scatter_runs, len(jobs))
    return out


def offsets_of(keys: U32Array, n: int) -> I64Array:
    """Return where the entries of each of `n` keys begin once they are grouped, and where the last one's end."""
    offsets = np.zeros(n + 1, np.int64)
    count(keys, offsets[1:])
    return np.cumsum(offsets, out=offsets)


def count(keys: U32Array, counts: I64Array) -> None:
    """Add 1 to the count of each key."""
    _count(keys, None, 0, counts)


def group_by_key(keys: U32Array, offsets: I64Array, column: NDArray[Any]) -> NDArray[Any]:
    """Sort a column of any 4- or 8-byte type by its keys, given their `offsets_of`, which can serve many columns."""
    out = np.empty(len(keys), column.dtype)
    bits = f"u{column.itemsize}"  # so that two compiled versions serve all types
    source = np.require(column, requirements=["C", "W"]).view(bits)
    _scatter(keys, 0, offsets[:-1].copy(), source, out.view(bits), None, None, symmetric=False, prefetching=False)
    return out


def transposed(rows: CSR, n_columns: int) -> CSR:
    """Return the transpose of a matrix. The columns of each new row ascend, and repeats keep their order."""
    return transpose_block(CSRBlock(0, rows), 0, n_columns).rows


def transposed_at(rows: CSR, offsets: I64Array) -> CSR:
    """Like `transposed`, given the `offsets_of` the columns."""
    out = CSR(offsets, np.empty_like(rows.columns), np.empty_like(rows.values))
    _transpose(rows, 0, 0, offsets[:-1].copy(), out.columns, out.values if len(out.values) else None)
    return out


def transpose_block(block: CSRBlock, first: int, last: int) -> CSRBlock:
    """Like `transposed`, for a block whose columns all lie from `first` up to `last`. Those are the result's rows."""
    rows = block.rows
    offsets = np.zeros(last - first + 1, np.int64)
    _count(rows.columns, None, first, offsets[1:])
    _counts_to_cursors(np.empty((0, last - first), np.int64), offsets[1:])
    out = CSR(offsets, np.empty_like(rows.columns), np.empty_like(rows.values))
    _transpose(rows, block.first, first, offsets[1:], out.columns, out.values if len(out.values) else None)
    return CSRBlock(first, out)


@kernel
def _count(keys: U32Array, more_keys: U32Array | None, first: int, counts: I64Array) -> None:
    for entry in range(len(keys)):
        counts[np.uint64(keys[entry] - first)] += 1
        if more_keys is not None:
            counts[np.uint64(more_keys[entry] - first)] += 1


@kernel
def _counts_to_cursors(earlier: I64Array, last: I64Array) -> int:
    """Replace each job's count for each key by the index of its first entry there. Return the number of entries.

    `last` has the counts of the last job, and `earlier` a row for each other one.
    """
    size = 0
    for key in range(len(last)):
        for job in range(len(earlier)):
            earlier[job, key], size = size, size + earlier[job, key]
        last[key], size = size, size + last[key]
    return size


@kernel
def _scatter(
    keys: U32Array,
    first: int,
    cursors: I64Array,
    columns: NDArray[Any],
    out_columns: NDArray[Any],
    values: NDArray[Any] | None,
    out_values: Any,
    symmetric: bool,
    prefetching: bool,
) -> None:
    """Write each entry at its key's cursor, and move that on.

    Numba compiles away what depends on an argument that is None.
    """
    for entry in range(len(keys)):
        key, column = keys[entry], columns[entry]
        if prefetching:
            ahead = min(entry + PREFETCH_DISTANCE, len(keys) - 1)
            prefetch(out_columns, cursors[np.uint64(one(keys, ahead) - first)])
            if symmetric:
                prefetch(out_columns, cursors[np.uint64(one(columns, ahead) - first)])
        index = _next_index(cursors, key - first)
        out_columns[index] = column
        if values is not None:
            out_values[index] = values[entry]
        if symmetric:
            index = _next_index(cursors, np.int64(column) - first)
            out_columns[index] = key
            if values is not None:
                out_values[index] = values[entry]


@kernel
def _transpose(
    rows: CSR,
    first_row: int,
    first_column: int,
    cursors: I64Array,
    out_columns: U32Array,
    out_values: NDArray[Any] | None,
) -> None:
    for row in range(len(rows.offsets) - 1):
        for entry in range(np.uint64(rows.offsets[row]), np.uint64(rows.offsets[row + 1])):
            index = _next_index(cursors, rows.columns[entry] - first_column)
            out_columns[index] = first_row + row
            if out_values is not None:
                out_values[index] = rows.values[entry]


@step
def _next_index(cursors: I64Array, key: Integer) -> Integer:
    """Return a key's cursor, and move it on."""
    index = cursors[np.uint64(key)]
    cursors[np.uint64(key)] = index + 1
    return np.uint64(index)


@kernel
def ascends(offsets: I64Array, columns: U32Array) -> bool:
    """Return whether the columns of every row strictly ascend, so that it is sorted and has no repeats."""
    for row in range(len(offsets) - 1):
        own = columns[offsets[row] : offsets[row + 1]]
        falls = False
        for entry in range(1, len(own)):
            falls |= own[entry] <= own[entry - 1]
        if falls:
            return False
    return True


def merge_repeats(rows: CSR, adding: bool) -> CSR:
    """Merge the repeated columns of sorted rows, in place.

    With `adding`, an entry gets the sum of their values, and is dropped if that is 0. Otherwise it gets the last value.
    """
    size = _merge(rows, adding)
    return CSR(rows.offsets, rows.columns[:size], rows.values[:size])


def distinct(rows: CSR, n_columns: int, adding: bool) -> CSR:
    """Return a copy of rows whose columns ascend, with their repeats merged as by `merge_repeats`."""
    return transposed(merge_repeats(transposed(rows, n_columns), adding), rows.n)


@kernel
def _merge(rows: CSR, adding: bool) -> int:
    offsets, columns, values = rows
    size = 0
    entry = 0
    for row in range(len(offsets) - 1):
        while entry < offsets[row + 1]:
            column = columns[entry]
            value = 0.0
            while entry < offsets[row + 1] and columns[entry] == column:
                value = values[entry] + (value if adding else 0.0)
                entry += 1
            columns[size], values[size] = column, value
            size += not adding or values[size] != 0
        offsets[row + 1] = size
    return size


def drop_repeats(rows: CSR) -> CSR:
    """Like `merge_repeats`, for sorted rows that have no values."""
    size = _drop_repeats(rows.offsets, rows.columns)
    return rows._replace(columns=rows.columns[:size])


@kernel
def _drop_repeats(offsets: I64Array, columns: U32Array) -> int:
    size = np.uint64(0)
    begin = np.uint64(0)
    for row in range(len(offsets) - 1):
        end = np.uint64(offsets[row + 1])
        previous = -1
        for entry in range(begin, end):
            column = columns[size] = columns[entry]
            size += np.uint64(column != previous)
            previous = column
        offsets[row + 1] = size
        begin = end
    return int(size)


def take_rows(rows: CSR, indices: I64Array) -> CSR:
    """Return a copy of the rows at `indices`, whose values are float32 or absent. The index −1 gives an empty row."""
    begins, offsets = _locate(rows, indices)
    out = CSR(offsets, np.empty(offsets[-1], np.uint32), np.empty(offsets[-1] if len(rows.values) else 0, np.float32))
    _copy_rows(rows.columns, begins, offsets, out.columns)
    if len(out.values):
        _copy_rows(rows.values.view(np.uint32), begins, offsets, out.values.view(np.uint32))
    return out


def entries_of(rows: CSR, indices: I64Array) -> tuple[I64Array, I64Array]:
    """Return the offsets that `take_rows` would give, and the index in `rows` of each entry that it would copy."""
    begins, offsets = _locate(rows, indices)
    return offsets, np.repeat(begins - offsets[:-1], np.diff(offsets)) + np.arange(offsets[-1])


def _locate(rows: CSR, indices: I64Array) -> tuple[I64Array, I64Array]:
    """Return where the rows at `indices` begin, and their offsets once they lie side by side."""
    begins = rows.offsets[indices]
    ends = np.cumsum(np.where(indices < 0, 0, rows.offsets[indices + 1] - begins))
    return begins, np.concatenate([[0], ends])


@kernel
def _copy_rows(source: U32Array, begins: I64Array, offsets: I64Array, out: U32Array) -> None:
    for row in range(len(begins)):
        old = source[begins[row] :]
        new = out[offsets[row] : offsets[row + 1]]
        for entry in range(len(new)):
            new[entry] = old[entry]


@kernel
def moments(values: F32Array, about: float, first: float, second: float) -> tuple[float, float]:
    """Continue two running sums: `first` of ``value - about``, and `second` of its square."""
    for value in values:
        first += value - about
        second += (value - about) ** 2
    return first, second
