"""Builds the rows of a run, and reads those of several runs as one.

To merge, an entry becomes one integer, its *key*: the row within a block, the neighbour and the tag. Two runs' keys
then merge without a branch. Where they differ in `DELETED` at most, the newer run's holds.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from coresift.kernels.jit import inner, kernel, step
from coresift.kernels.store import (
    ANY_TYPE,
    DELETED,
    INDEX,
    LAST_WORD,
    NEIGHBORS,
    OFFSETS,
    OUT,
    TAGS,
    WORD_ROWS,
    Entries,
)
from coresift.kernels.types import I64Array, U32Array, Vertices
from coresift.kernels.vectors import popcount

NEIGHBOR_SHIFT, ROW_SHIFT = 16, 47  # in a key
NEIGHBOR_MASK, TAG_MASK = 2**31 - 1, 2**16 - 1
MAX_BLOCK_ROWS = 2**16  # so that a key is not negative
MERGE_BUFFERS = 3  # the merged keys so far, the next run's, and their merge
ABSENT = -1

signed = cast(Callable[[Any], int], np.int64)  # Numba's `int` leaves an unsigned number unsigned


def _pointer_to(element: Any) -> Any:
    """Return a compiled function that turns an address into a pointer, which can be indexed."""
    pointer = types.CPointer(element)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(pointer))

    return intrinsic(lambda typing, address: (pointer(types.int64), emit))


u16_at, u32_at, i64_at = map(_pointer_to, (types.uint16, types.uint32, types.int64))


def stable_order(keys: NDArray[Any]) -> I64Array:
    """Return the stable order of keys of up to 31 bits. NumPy sorts values several times faster than indices."""
    numbered = keys.astype(np.int64)
    numbered <<= 32
    numbered |= np.arange(len(keys))
    numbered.sort()
    numbered &= 2**32 - 1
    return numbered


@kernel
def add_rows(rows: Vertices, n_entries: int, n_rows: int, words: NDArray[np.uint64], offsets: U32Array) -> int:
    """Index the entries that follow the first `n_entries`, which fill `n_rows` rows. Return the new number of rows."""
    previous = -1
    for entry in range(len(rows)):
        row = signed(rows[entry])
        words[np.uint64(row // WORD_ROWS)] |= np.uint64(1 << row % WORD_ROWS)
        offsets[np.uint64(n_rows)] = n_entries + entry
        n_rows += row != previous
        previous = row
    offsets[n_rows] = n_entries + len(rows)
    return n_rows


@kernel
def rank_words(words: NDArray[np.uint64]) -> int:
    """Fill the high halves of an index from its bits, and return the number of those."""
    total = 0
    for i in range(len(words)):
        bits = words[i] & np.uint64(2**WORD_ROWS - 1)
        words[i] = bits | np.uint64(total << WORD_ROWS)
        total += popcount(bits)
    return total


@step
def _word(sides: I64Array, run: int, row: int) -> int:
    return int(i64_at(sides[run, INDEX])[min(row // WORD_ROWS, sides[run, LAST_WORD])])


@step
def _rank(word: int, row: int) -> int:
    """Return the number of rows with entries before `row`."""
    return (word >> WORD_ROWS) + popcount(np.uint64(word & ((1 << row % WORD_ROWS) - 1)))


@step
def span_of(sides: I64Array, run: int, row: int) -> tuple[int, int]:
    """Return where a row's entries begin and end in one run."""
    word = _word(sides, run, row)
    if not (word >> row % WORD_ROWS) & 1:
        return 0, 0
    offsets, rank = u32_at(sides[run, OFFSETS]), _rank(word, row)
    return signed(offsets[rank]), signed(offsets[rank + 1])


@step
def _entries_before(sides: I64Array, row: int) -> int:
    total = 0
    for run in range(len(sides)):
        total += u32_at(sides[run, OFFSETS])[_rank(_word(sides, run, row), row)]
    return total


@kernel
def block_from(sides: I64Array, first: int, last: int, size: int) -> tuple[int, int]:
    """Return the end of a block of rows with at most `size` entries, or of one row; and the number of its entries."""
    before = _entries_before(sides, first)
    low, high = first + 1, min(last, first + MAX_BLOCK_ROWS)
    while low < high:
        middle = (low + high + 1) // 2
        if _entries_before(sides, middle) - before <= size:
            low = middle
        else:
            high = middle - 1
    return low, _entries_before(sides, low) - before


@step
def _expand(sides: I64Array, run: int, first: int, last: int, keys: I64Array) -> int:
    """Write the keys of one run's rows from `first` up to `last`, and return their number."""
    offsets, neighbors = u32_at(sides[run, OFFSETS]), u32_at(sides[run, NEIGHBORS])
    rank = _rank(_word(sides, run, first), first)
    begin = end = signed(offsets[rank])
    for base in range(first - first % WORD_ROWS, last, WORD_ROWS):
        wanted = (1 << min(last - base, WORD_ROWS)) - (1 << max(first - base, 0))
        bits = _word(sides, run, base) & wanted
        while bits:
            row = base + popcount(np.uint64((bits & -bits) - 1))
            bits &= bits - 1
            rank += 1
            entry, end = end, signed(offsets[rank])
            high = (row - first) << ROW_SHIFT
            while entry < end:
                keys[np.uint64(entry - begin)] = high | signed(neighbors[entry]) << NEIGHBOR_SHIFT
                entry += 1
    if sides[run, TAGS]:
        tags = u16_at(sides[run, TAGS])
        for i in range(end - begin):
            keys[i] |= tags[begin + i]
    return int(end - begin)


@step
def _merge(newer: I64Array, older: I64Array, out: I64Array) -> int:
    i = j = size = np.uint64(0)
    while i < np.uint64(len(newer)) and j < np.uint64(len(older)):
        new, old = newer[i] | DELETED, older[j] | DELETED
        out[size] = newer[i] if new <= old else older[j]
        i += np.uint64(new <= old)
        j += np.uint64(old <= new)
        size += np.uint64(1)
    for rest in (newer[i:], older[j:]):
        for key in rest:
            out[size] = key
            size += np.uint64(1)
    return signed(size)


@inner
def merged_keys(sides: I64Array, first: int, last: int, work: I64Array) -> tuple[int, int]:
    """Merge a block of all runs in the `MERGE_BUFFERS` of `work`. Return which has the keys, and their number."""
    held, size = 0, 0
    for run in range(len(sides)):
        count = _expand(sides, run, first, last, work[2 if size else held])
        if size and count:
            size = _merge(work[held][:size], work[2][:count], work[1 - held])
            held = 1 - held
        elif count:
            size = count
    return held, size


@step
def is_edge_of(tag: int, edge_type: int) -> bool:
    """Say whether an entry is no tombstone, and has the wanted type."""
    return (tag & DELETED == 0) & ((edge_type == ANY_TYPE) | (tag >> 1 == edge_type))


@kernel
def merge_rows(
    sides: I64Array, first: int, last: int, edge_type: int, keep_all: bool, work: I64Array, out: Entries
) -> int:
    """Write a block's edges of a type, or with `keep_all` its newest entries of any kind. Return their number."""
    held, count = merged_keys(sides, first, last, work)
    size = np.uint64(0)
    for key in work[held][:count]:
        out.rows[size] = first + (key >> ROW_SHIFT)
        out.neighbors[size] = key >> NEIGHBOR_SHIFT & NEIGHBOR_MASK
        out.tags[size] = key & TAG_MASK
        size += np.uint64(keep_all | is_edge_of(key & TAG_MASK, edge_type))
    return int(size)


@step
def _key_at(sides: I64Array, run: int, entry: int) -> int:
    tag = signed(u16_at(sides[run, TAGS])[entry]) if sides[run, TAGS] else 0
    return int(signed(u32_at(sides[run, NEIGHBORS])[entry]) << NEIGHBOR_SHIFT | tag)


@step
def _search(sides: I64Array, run: int, row: int, key: int) -> tuple[int, int]:
    """Return the first entry of a row whose key is not below `key`, and the row's end."""
    low, end = span_of(sides, run, row)
    high = end
    while low < high:
        middle = (low + high) >> 1
        is_below = _key_at(sides, run, middle) < key
        low, high = middle + 1 if is_below else low, high if is_below else middle
    return low, end


@inner
def _locate(sides: I64Array, row: int, key: int) -> tuple[int, int]:
    """Return the run and the entry of an edge, or `ABSENT` twice. Its `key` has no row, and is not `DELETED`."""
    for run in range(len(sides)):
        entry, end = _search(sides, run, row, key)
        if entry < end and _key_at(sides, run, entry) | DELETED == key | DELETED:
            return (run, entry) if _key_at(sides, run, entry) == key else (ABSENT, ABSENT)
    return ABSENT, ABSENT


@kernel
def locate(sides: I64Array, wanted: Entries, starts: I64Array, places: I64Array) -> None:
    """Find edges, whatever their `DELETED` says. A place is an entry plus the start of its run, or else `ABSENT`."""
    for i in range(len(places)):
        key = signed(wanted.neighbors[i]) << NEIGHBOR_SHIFT | signed(wanted.tags[i]) & ~DELETED
        run, entry = _locate(sides, signed(wanted.rows[i]), key)
        places[i] = ABSENT if run == ABSENT else starts[run] + entry


@kernel
def locate_one(table: I64Array, source: int, target: int, edge_type: int) -> tuple[int, int]:
    """Return an edge's run, counted from the newest, and its entry there; or `ABSENT` twice."""
    return _locate(table[OUT], source, target << NEIGHBOR_SHIFT | edge_type << 1)


@kernel
def mark_linked(sides: I64Array, pairs: Entries, edge_type: int, linked: NDArray[np.bool_]) -> None:
    """Mark the pairs that have an edge of a type. Their tags are not read."""
    for i in range(len(linked)):
        row, neighbor = signed(pairs.rows[i]), signed(pairs.neighbors[i])
        for run in range(len(sides)):
            entry, end = _search(sides, run, row, neighbor << NEIGHBOR_SHIFT)
            while entry < end and not linked[i] and _key_at(sides, run, entry) >> NEIGHBOR_SHIFT == neighbor:
                key = _key_at(sides, run, entry)
                linked[i] = is_edge_of(key & TAG_MASK, edge_type) and _locate(sides, row, key)[0] != ABSENT
                entry += 1
