"""Builds and reorders sparse rows with counting sorts, which need no memory beside their results."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.jit import kernel
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, I64Array, U32Array


def offsets_of(keys: U32Array, n: int) -> I64Array:
    """Return where each key's entries begin once they are grouped, and where the last one's end."""
    offsets = np.zeros(n + 1, np.int64)
    count(keys, offsets[1:])
    return np.cumsum(offsets, out=offsets)


def grouped(keys: U32Array, offsets: I64Array, column: NDArray[Any]) -> NDArray[Any]:
    """Return a column of 4- or 8-byte values in the order of its keys. Those of one key keep their order."""
    out, bits = np.empty(len(keys), column.dtype), f"u{column.itemsize}"
    _distribute(keys, offsets[:-1].copy(), np.require(column, requirements=["C", "W"]).view(bits), out.view(bits))
    return out


def transposed(rows: CSR, n_columns: int) -> CSR:
    """The columns of each new row ascend, and repeats keep their order."""
    out = CSR(offsets_of(rows.columns, n_columns), np.empty_like(rows.columns), np.empty_like(rows.values))
    _transpose(rows, out.offsets[:-1].copy(), out)
    return out


def merged(rows: CSR, adding: bool) -> CSR:
    """In place, make one entry of neighbouring repeats: their sum, dropped if it is 0, or else the last of them."""
    size = _merge(rows, adding)
    return CSR(rows.offsets, rows.columns[:size], rows.values[:size])


def _runs(rows: CSR, places: I64Array) -> tuple[I64Array, I64Array]:
    begins = rows.offsets[places]
    return begins, np.concatenate([[0], np.cumsum(np.where(places < 0, 0, rows.offsets[places + 1] - begins))])


def entries_of(rows: CSR, places: I64Array) -> tuple[I64Array, I64Array]:
    """Return the offsets of `taken`, and where its entries are."""
    begins, offsets = _runs(rows, places)
    return offsets, np.repeat(begins - offsets[:-1], np.diff(offsets)) + np.arange(offsets[-1])


def taken(rows: CSR, places: I64Array) -> CSR:
    """Return the given rows. Place −1 gives an empty one."""
    begins, offsets = _runs(rows, places)
    out = CSR(offsets, np.empty(offsets[-1], np.uint32), np.empty(offsets[-1] if len(rows.values) else 0, np.float32))
    _copy_runs(rows.columns, begins, offsets, out.columns)
    if len(out.values):
        _copy_runs(rows.values.view(np.uint32), begins, offsets, out.values.view(np.uint32))
    return out


@kernel
def ascends(offsets: I64Array, columns: U32Array) -> bool:
    """Whether each row's columns strictly ascend."""
    for row in range(len(offsets) - 1):
        own, falls = columns[offsets[row] : offsets[row + 1]], False
        for entry in range(1, len(own)):
            falls |= own[entry] <= own[entry - 1]
        if falls:
            return False
    return True


@kernel
def count(keys: U32Array, counts: I64Array) -> None:
    """Add 1 to the count of each key."""
    for key in keys:
        counts[key] += 1


@kernel
def _distribute(keys: U32Array, free: I64Array, column: NDArray[Any], out: NDArray[Any]) -> None:
    for entry in range(len(keys)):
        out[np.uint64(free[keys[entry]])] = column[entry]
        free[keys[entry]] += 1


@kernel
def _transpose(rows: CSR, free: I64Array, out: CSR) -> None:
    for row in range(len(rows.offsets) - 1):
        for entry in range(np.uint64(rows.offsets[row]), np.uint64(rows.offsets[row + 1])):
            place = np.uint64(free[rows.columns[entry]])
            free[rows.columns[entry]] += 1
            out.columns[place], out.values[place] = row, rows.values[entry]


@kernel
def _merge(rows: CSR, adding: bool) -> int:
    offsets, columns, values = rows
    size, entry = 0, 0
    for row in range(len(offsets) - 1):
        while entry < offsets[row + 1]:
            column, value = columns[entry], 0.0
            while entry < offsets[row + 1] and columns[entry] == column:
                value, entry = values[entry] + (value if adding else 0.0), entry + 1
            columns[size], values[size] = column, value
            size += not adding or values[size] != 0
        offsets[row + 1] = size
    return size


@kernel
def _copy_runs(source: U32Array, begins: I64Array, offsets: I64Array, out: U32Array) -> None:
    for run in range(len(begins)):
        own, to = source[begins[run] :], out[offsets[run] : offsets[run + 1]]
        for entry in range(len(to)):
            to[entry] = own[entry]


@kernel
def moments(values: F32Array, about: float, first: float, second: float) -> tuple[float, float]:
    """Add each value's distance from `about` to `first`, and its square to `second`."""
    for value in values:
        first, second = first + (value - about), second + (value - about) ** 2
    return first, second
