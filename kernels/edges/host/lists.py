"""Turns arcs into rows of neighbours, by two counting sorts."""

from collections.abc import Iterable

import numpy as np

from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.jit import kernel
from coresift.kernels.sparse import CSR, CSRBlock
from coresift.kernels.types import F64Array, I64Array, Vertices


def _rows_for(keys: list[Vertices], first: int, last: int, weighted: bool) -> tuple[CSR, I64Array]:
    """Return empty rows, and where each one's first entry goes. Placing all entries completes the offsets."""
    offsets = np.zeros(last - first + 2, np.int64)
    for some in keys:
        _count(some, first, offsets[2:])
    size = int(np.cumsum(offsets, out=offsets)[-1])
    return CSR(offsets[:-1], np.empty(size, np.uint32), np.empty(size) if weighted else NO_WEIGHTS), offsets[1:]


def by_head(runs: Iterable[Arcs], first: int, last: int) -> CSRBlock:
    """Return the tails of the arcs into each vertex, ascending, with their weights. Repeats keep their order."""
    runs = [run for run in runs if run.size]
    weighted = any(len(run.weights) for run in runs)
    lowest = min((int(run.tails.min()) for run in runs), default=0)
    highest = max((int(run.tails.max()) for run in runs), default=0)
    by_tail, free = _rows_for([run.tails for run in runs], lowest, highest + 1, weighted)
    while runs:
        _group(runs.pop(0), lowest, free, by_tail)
    return turned(CSRBlock(lowest, by_tail), first, last)


def turned(lists: CSRBlock, first: int, last: int) -> CSRBlock:
    """Transpose lists whose columns are from `first` up to `last`, and whose values are float64. Rows then ascend."""
    rows, free = _rows_for([lists.rows.columns], first, last, len(lists.rows.values) > 0)
    _turn(lists.rows, lists.first, first, free, rows)
    return CSRBlock(first, rows)


def distinct(lists: CSRBlock) -> CSRBlock:
    """In place, drop the repeats of ascending rows that have no values."""
    size = _drop_repeats(lists.rows.offsets, lists.rows.columns)
    return CSRBlock(lists.first, lists.rows._replace(columns=lists.rows.columns[:size]))


def joined(blocks: list[CSRBlock]) -> CSRBlock:
    """Return the lists of neighbouring intervals as one."""
    if len(blocks) == 1:
        return blocks[0]
    offsets = np.cumsum(np.concatenate([[0], *(block.rows.counts for block in blocks)]))
    _, columns, values = zip(*(block.rows for block in blocks), strict=True)
    return CSRBlock(blocks[0].first, CSR(offsets, np.concatenate(columns), np.concatenate(values)))


def matches(rows: CSR, offsets: I64Array) -> I64Array:
    """Return, for each row, the total length of the lists that its columns name."""
    out = np.empty(rows.n, np.int64)
    _count_matches(rows, offsets, out)
    return out


@kernel
def _count_matches(rows: CSR, offsets: I64Array, out: I64Array) -> None:
    for row in range(len(out)):
        total = 0
        for column in rows.columns[rows.offsets[row] : rows.offsets[row + 1]]:
            total += offsets[np.uint64(column) + np.uint64(1)] - offsets[column]
        out[row] = total


@kernel
def normalize(rows: CSR, out: F64Array) -> None:
    """Write the values of each row, divided by its Euclidean length."""
    for row in range(len(rows.offsets) - 1):
        entries, square = slice(rows.offsets[row], rows.offsets[row + 1]), 0.0
        values, own = rows.values[entries], out[entries]
        for value in values:
            square += np.float64(value) * value
        for entry in range(len(values)):
            own[entry] = values[entry] / np.sqrt(square)


@kernel
def accumulate(rows: CSR) -> None:
    """Replace the values of each row by their running sum."""
    for row in range(len(rows.offsets) - 1 if len(rows.values) else 0):
        values = rows.values[rows.offsets[row] : rows.offsets[row + 1]]
        for entry in range(1, len(values)):
            values[entry] += values[entry - 1]


@kernel
def _count(keys: Vertices, first: int, counts: I64Array) -> None:
    for key in keys:
        counts[np.uint64(key - first)] += 1


@kernel
def _group(arcs: Arcs, first: int, free: I64Array, out: CSR) -> None:
    for arc in range(len(arcs.tails)):
        row = np.uint64(arcs.tails[arc] - first)
        place = np.uint64(free[row])
        free[row] += 1
        out.columns[place] = arcs.heads[arc]
        if len(out.values):
            out.values[place] = arcs.weights[arc]


@kernel
def _turn(rows: CSR, first_row: int, first_column: int, free: I64Array, out: CSR) -> None:
    for row in range(len(rows.offsets) - 1):
        for entry in range(np.uint64(rows.offsets[row]), np.uint64(rows.offsets[row + 1])):
            column = np.uint64(rows.columns[entry] - first_column)
            place = np.uint64(free[column])
            free[column] += 1
            out.columns[place] = first_row + row
            if len(out.values):
                out.values[place] = rows.values[entry]


@kernel
def _drop_repeats(offsets: I64Array, columns: Vertices) -> int:
    size, begin = np.uint64(0), np.uint64(0)
    for row in range(len(offsets) - 1):
        end, before = np.uint64(offsets[row + 1]), -1
        for entry in range(begin, end):
            column = columns[size] = columns[entry]
            size += np.uint64(column != before)
            before = column
        offsets[row + 1], begin = size, end
    return int(size)
