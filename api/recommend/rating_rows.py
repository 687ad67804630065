"""Small operations on ratings that are held as the rows of a `CSR` matrix."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.streaming import VALUES_AT_ONCE, run_length, value_range
from coresift.dispatch.settings import current
from coresift.kernels.sparse import CSR, CSRBlock, sorts
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.sparse.rows import stack_blocks
from coresift.kernels.types import F64Array, I64Array

NO_VALUES = np.empty(0, np.float32)
"""The values of a matrix of which only the columns matter."""


def empty_rows(count: int) -> CSR:
    return CSR(np.zeros(count + 1, np.int64), np.empty(0, np.uint32), NO_VALUES)


def keep_entries(rows: CSR, mask: NDArray[np.bool_]) -> CSR:
    """Return the same rows with only the entries that `mask` marks."""
    kept = np.flatnonzero(mask)
    values = rows.values[kept] if len(rows.values) else NO_VALUES
    return CSR(np.searchsorted(kept, rows.offsets), rows.columns[kept], values)


def row_sums(rows: CSR, values: NDArray[Any]) -> F64Array:
    """Sum one of `values` for each entry, by row."""
    sums, is_filled = np.zeros(rows.n), rows.counts > 0
    sums[is_filled] = np.add.reduceat(values, rows.offsets[:-1][is_filled], dtype=np.float64)
    return sums


def stack_rows(matrices: list[CSR]) -> CSR:
    """Return the matrices as one, each below the one before."""
    return stack_blocks([CSRBlock(0, matrix) for matrix in matrices]).rows if matrices else empty_rows(0)


def pair_keys(rows: CSR) -> I64Array:
    """Return ``row << 32 | column`` for each entry: a number that sorts by row, and then by column."""
    keys = np.repeat(np.arange(rows.n, dtype=np.int64) << 32, rows.counts)
    return np.asarray(np.bitwise_or(keys, rows.columns, out=keys), np.int64)


def overlay(old: CSR, new: CSR, adding: bool = False) -> CSR:
    """Return the entries of both. Where both have one, the new value holds, unless `adding`. All columns ascend."""
    if not len(old.columns):
        return new
    order = np.argsort(np.concatenate([pair_keys(old), pair_keys(new)]), kind="stable")
    columns = np.append(old.columns, new.columns)[order]
    values = np.append(old.values, new.values)[order]
    return sorts.merge_repeats(CSR(old.offsets + new.offsets, columns, values), adding)


def renumber_columns(rows: CSR, new_columns: I64Array, n_columns: int, adding: bool) -> CSR:
    """Move entry e to the column ``new_columns[e]``, or drop it if that is −1, and sort each row.

    Entries that meet in one column are summed if `adding`. Otherwise the last one holds.
    """
    kept = np.flatnonzero(new_columns >= 0)
    rows = CSR(np.searchsorted(kept, rows.offsets), new_columns[kept].astype(np.uint32), rows.values[kept])
    if sorts.ascends(rows.offsets, rows.columns):
        return rows
    return sorts.distinct(rows, n_columns, adding)


def entries_at_once() -> int:
    """Return how many entries a pass over all ratings may load at a time."""
    return min(run_length(current().free_memory()), VALUES_AT_ONCE)


def liked_counts(rows: CSR) -> I64Array:
    """Return how many of each row's values are not negative. The entries may be on disk."""
    counts = rows.counts
    lowest, _ = value_range(rows.values)
    if lowest < 0:
        for first, last in cut_blocks(counts, entries_at_once()):
            block = rows.run(first, last)
            dislikes = np.flatnonzero(np.asarray(block.values) < 0)
            counts[first:last] -= np.diff(np.searchsorted(dislikes, block.offsets))
    return counts


def check_not_empty(rows: CSR, n_given: int) -> None:
    """Refuse to fit on `rows` without entries. They come from the `n_given` ratings of the argument `r`."""
    if not len(rows.values):
        raise ValueError("r has no ratings other than 0" if n_given else "r has no ratings")
