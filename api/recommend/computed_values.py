"""Gives ratings other values, such as their weights, wherever their entries are: in memory, on disk or on workers."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.streaming import is_on_disk, value_range
from coresift.dispatch.parts import Recipe, listed
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.sparse import CSR, CSRBlock
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.types import F32Array, F64Array
from coresift.recommend.sides import ITEMS, USERS
from coresift.recommend.worker_matrix import matrix_of

ENTRIES_AT_ONCE = 2**14  # their temporary arrays stay in the cache, and are too small to count against a memory limit

Formula = Callable[[int, CSRBlock], NDArray[Any]]
"""``formula(axis, block)`` returns a value for each entry of some rows of one side. The entries may be on disk, and
the first row and the last may lack some."""


@dataclasses.dataclass(frozen=True)
class ComputedValues:
    """Stands for the values that a formula gives a block. A slice does too, and ``numpy.asarray`` computes them."""

    formula: Formula
    axis: int
    block: CSRBlock

    def __len__(self) -> int:
        return len(self.block.rows.values)

    @property
    def nbytes(self) -> int:
        return 4 * len(self)

    def __getitem__(self, index: slice) -> "ComputedValues":
        offsets, columns, values = self.block.rows
        kept = range(len(self))[index]
        first = int(np.searchsorted(offsets, kept.start, "right")) - 1
        last = max(int(np.searchsorted(offsets, kept.stop)), first)
        own_offsets = np.clip(offsets[first : last + 1] - kept.start, 0, len(kept))
        block = CSRBlock(self.block.first + first, CSR(own_offsets, columns[index], values[index]))
        return ComputedValues(self.formula, self.axis, block)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> F32Array:
        values = np.empty(len(self), np.float32)
        for first in range(0, len(self), ENTRIES_AT_ONCE):
            piece = slice(first, first + ENTRIES_AT_ONCE)
            values[piece] = self.formula(self.axis, self[piece].block)
        return values


def computed(formula: Formula, axis: int, rows: CSR, first: int = 0) -> CSR:
    """Return rows, from the row `first` on, with the values of `formula`. On disk, they are computed as read."""
    values = cast(NDArray[Any], ComputedValues(formula, axis, CSRBlock(first, rows)))
    return rows._replace(values=values if is_on_disk(rows) else np.asarray(values))


def _computed_part(part: list[Any], _: SerialExecutor, formula: Formula) -> CSR:
    rows, first_user = part
    return computed(formula, USERS, rows, first_user)


def _value_range(rows: CSR, _: SerialExecutor) -> tuple[float, float]:
    return value_range(rows.values)


def with_values(rows: tuple[CSR, CSR], formula: Formula) -> tuple[CSR, CSR]:
    """Return the rows of a fit, by user and by item, with the values of `formula`."""
    if (matrix := matrix_of(rows[USERS])) is None:
        by_item = computed(formula, ITEMS, rows[ITEMS]) if is_on_disk(rows[USERS]) else rows[ITEMS]  # or else unsorted
        return computed(formula, USERS, rows[USERS]), by_item
    executor = matrix.executor
    parts = [Recipe(listed, *pair) for pair in zip(matrix.parts, matrix.bounds[:-1].tolist(), strict=True)]
    changed = copy.copy(matrix)
    changed.parts = executor.map(_computed_part, parts, formula=executor.broadcast(formula))
    lowest, highest = zip(*executor.map(_value_range, changed.parts).collect(), strict=True)
    changed.value_range = min(lowest), max(highest)
    return changed.rows(USERS), changed.rows(ITEMS)


def _row_sums(rows: CSR, _: SerialExecutor | None, power: int) -> F64Array:
    """Return the sum of the absolute values to a `power`, for each row that has any."""
    sums = [np.empty(0)]
    for first, last in cut_blocks(rows.counts, ENTRIES_AT_ONCE):
        block = rows.run(first, last)
        terms = np.abs(np.asarray(block.values), dtype=np.float64) ** power
        sums.append(np.add.reduceat(terms, block.offsets[:-1][block.counts > 0]))
    return np.concatenate(sums)


def mean_magnitude(by_user: CSR, power: int = 1) -> float:
    """Return the mean of the absolute values to a `power`. No bit depends on where the entries are."""
    if matrix := matrix_of(by_user):
        sums = np.concatenate(matrix.executor.map(_row_sums, matrix.parts, power=power).collect())
    else:
        sums = _row_sums(by_user, None, power)
    return float(sums.sum()) / len(by_user.values)
