"""Sorts the entries of sparse matrices on a GPU. Other families' CUDA backends call `sort` and `row_sums` directly."""

import contextlib
from typing import Any

import numpy as np

from coresift.kernels.gpu import DeviceArray, Gpu, Struct
from coresift.kernels.program import Program, read_sources
from coresift.kernels.sparse import COO, CSR, sorts
from coresift.kernels.types import I64Array

THREADS = 128
WARP = 32
TILE = 2048  # entries for one warp: those of one digit then fill a 32-byte sector, on average
MAX_DIGIT_BITS = 8
MAX_ENTRIES = 2**32 - 1  # the kernels' cursors have 32 bits

TRANSPOSING_BYTES = 17  # two lists of 12-byte entries, and the counts, less the 8 bytes of the result

PROGRAM = Program(read_sources("sparse/cuda/sorts.cu"), THREADS=THREADS, TILE=TILE, MAX_DIGITS=2**MAX_DIGIT_BITS)


def programs() -> list[Program]:
    return [PROGRAM]


def _launch(gpu: Gpu, name: str, threads: int, *arguments: Any) -> None:
    gpu.launch(PROGRAM, name, (-(-threads // THREADS),), THREADS, *arguments)


def _struct(gpu: Gpu, entries: COO) -> Struct:
    size = entries.rows.shape[0]
    if size > MAX_ENTRIES:
        raise MemoryError(f"a GPU sorts at most {MAX_ENTRIES:,} entries")
    value_bytes = entries.values.dtype.itemsize if entries.values.shape[0] else 0
    return gpu.struct(PROGRAM, "Entries", **entries._asdict(), value_bytes=value_bytes, size=size)


def _allocate_like(gpu: Gpu, entries: COO) -> COO:
    return COO._make(gpu.allocate(array.shape, array.dtype) for array in entries)


def sort(gpu: Gpu, entries: COO, n: int) -> COO:
    """Return entries on the device sorted by their rows, which are below `n`. Within a row they keep their order.

    The given arrays are overwritten, and as many again are allocated. A `MemoryError` leaves them as they were.
    """
    bits = max(n - 1, 1).bit_length()
    n_passes = -(-bits // MAX_DIGIT_BITS)
    digit_bits = -(-bits // n_passes)
    digits = 2**digit_bits
    tiles = -(-entries.rows.shape[0] // TILE)
    counts = gpu.allocate((digits, tiles), np.uint32)
    totals = gpu.allocate(digits, np.uint32)
    out = _allocate_like(gpu, entries)
    for shift in range(0, bits, digit_bits):
        one_pass = gpu.struct(PROGRAM, "Pass", counts=counts, totals=totals, tiles=tiles, digits=digits, shift=shift)
        source = _struct(gpu, entries)
        _launch(gpu, "count_digits", tiles * WARP, source, one_pass)
        _launch(gpu, "scan_digits", digits * WARP, one_pass)
        _launch(gpu, "scatter_digits", tiles * WARP, source, one_pass, _struct(gpu, out))
        entries, out = out, entries
    return entries


def row_sums(gpu: Gpu, entries: COO, n: int) -> DeviceArray:
    """Add up the float64 values of each of `n` rows of sorted entries, in order. Without values, count the entries."""
    sums = gpu.allocate(n, np.float64)
    _launch(gpu, "sum_rows", n, _struct(gpu, entries), n, sums)
    return sums


def _upload_entries(gpu: Gpu, rows: CSR) -> CSR:
    return CSR(rows.offsets, gpu.upload(rows.columns), gpu.upload(rows.values))


def _transposed_entries(gpu: Gpu, rows: CSR) -> COO:
    """List the entries of float32 rows, which are on the device, with row and column exchanged."""
    entries = _allocate_like(gpu, COO(rows.columns, rows.columns, rows.values))
    listed = gpu.upload(rows.offsets), rows.n, rows.columns, rows.values
    _launch(gpu, "list_transposed", rows.columns.shape[0], *listed, _struct(gpu, entries))
    return entries


def with_transpose(gpu: Gpu, rows: CSR, offsets: I64Array) -> tuple[CSR, CSR]:
    rows = _upload_entries(gpu, rows)
    entries = sort(gpu, _transposed_entries(gpu, rows), len(offsets) - 1)
    return rows, CSR(offsets, entries.columns, entries.values)


def _sorted_rows(gpu: Gpu, rows: CSR, n_columns: int) -> tuple[CSR, bool]:
    """Return a copy of rows whose columns ascend, on the host, and whether any column repeats in its row."""
    entries = sort(gpu, _transposed_entries(gpu, _upload_entries(gpu, rows)), n_columns)
    entries = COO(entries.columns, entries.rows, entries.values)
    entries = sort(gpu, entries, rows.n)
    found = gpu.xp.zeros(1, np.uint32)
    _launch(gpu, "find_repeats", len(rows.columns), _struct(gpu, entries), found)
    ordered = CSR(rows.offsets.copy(), gpu.download(entries.columns), gpu.download(entries.values))
    return ordered, bool(gpu.download(found)[0])


def distinct(gpu: Gpu, rows: CSR, n_columns: int, adding: bool) -> CSR:
    """As `Backend.distinct`. Repeats are merged on the host, in one pass. It sorts too, if the GPU lacks the memory."""
    if rows.nbytes + TRANSPOSING_BYTES * len(rows.columns) <= gpu.free_memory():
        with contextlib.suppress(MemoryError):
            ordered, has_repeats = _sorted_rows(gpu, rows, n_columns)
            has_zeros = np.count_nonzero(rows.values) < len(rows.values)
            return sorts.merge_repeats(ordered, adding) if has_repeats or has_zeros else ordered
    return sorts.distinct(rows, n_columns, adding)
