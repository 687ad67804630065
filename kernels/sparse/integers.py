"""Sets of 64-bit integers: the distinct ones among many, and an index that is kept between batches, unlike Arrow's.

Integers that lie close together use a table with an entry for each in their range. Others use a hash table, which is
some ten times slower. It probes linearly from a multiplicative hash, and at most half of its slots are taken.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.jit import kernel, step
from coresift.kernels.types import I64Array, U32Array
from coresift.kernels.vectors import popcount

KEY, NUMBER = 0, 1  # the columns of the slots, side by side so that a search reads one cache line
ABSENT = -1  # the number in a free slot
GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, which spreads runs of keys evenly
MIN_BITS = 8
KEYS_AT_ONCE = 2**16  # their 64-bit copies stay in cache
HASHED_BYTES = 32  # at least, for each key in a hash table. A plain table may take as much
BITS_PER_KEY = 128  # at most, in a bitmap of the keys' range. Beyond that it is larger than a sort's arrays


@step
def _slot_of(slots: I64Array, bits: int, key: int) -> np.uint64:
    """Return the slot that holds `key`, or else the free one where it belongs."""
    unsigned = np.uint64(key)
    slot = ((unsigned ^ (unsigned >> np.uint64(32))) * GOLDEN) >> np.uint64(64 - bits)
    while slots[slot, NUMBER] != ABSENT and slots[slot, KEY] != key:
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot


@kernel
def _insert(slots: I64Array, bits: int, known: I64Array, count: int, keys: I64Array) -> tuple[int, int]:
    """Append new keys to the first `count` of `known`. Return the new count, and how many keys there was room for."""
    for i in range(len(keys)):
        slot = _slot_of(slots, bits, keys[i])
        if slots[slot, NUMBER] == ABSENT:
            if count == len(known):
                return count, i
            slots[slot, KEY], slots[slot, NUMBER] = keys[i], count
            known[count] = keys[i]
            count += 1
    return count, len(keys)


@kernel
def _find(slots: I64Array, bits: int, keys: I64Array, numbers: I64Array) -> None:
    for i in range(len(keys)):
        numbers[i] = slots[_slot_of(slots, bits, keys[i]), NUMBER]


@kernel
def _find_one(slots: I64Array, bits: int, key: int) -> int:
    return int(slots[_slot_of(slots, bits, key), NUMBER])


@kernel
def _mark(is_known: NDArray[np.bool_], lowest: int, known: I64Array, count: int, keys: I64Array) -> int:
    """As `_insert`, in a plain table, without a branch. `known` must have an entry to spare."""
    for key in keys:
        entry = np.uint64(key - lowest)
        known[np.uint64(count)] = key
        count += not is_known[entry]
        is_known[entry] = True
    return count


def _as_keys(keys: NDArray[np.integer]) -> I64Array:
    """Return a view of the one type that the kernels are compiled for: Arrow's arrays cannot be written."""
    view = (np.ascontiguousarray(keys, np.int64) if keys.flags.aligned else keys.astype(np.int64)).view()
    view.flags.writeable = False
    return view


class HashTable:
    """Numbers keys by first appearance. Room is made for `expected` many, and grows as needed."""

    def __init__(self, expected: int) -> None:
        self._allocate(max((2 * expected - 1).bit_length(), MIN_BITS))

    def _allocate(self, bits: int) -> None:
        self._bits, self._count = bits, 0
        self._slots = np.full((2**bits, 2), ABSENT)
        self._known = np.empty(2**bits // 2, np.int64)

    @property
    def keys(self) -> I64Array:
        return self._known[: self._count]

    def add(self, keys: I64Array) -> None:
        waiting = _as_keys(keys)
        while len(waiting):
            self._count, n_taken = _insert(self._slots, self._bits, self._known, self._count, waiting)
            waiting = waiting[n_taken:]
            if len(waiting):
                known = self.keys
                self._allocate(self._bits + 1)
                self.add(known)

    def find(self, keys: I64Array) -> I64Array:
        numbers = np.empty(len(keys), np.int64)
        _find(self._slots, self._bits, _as_keys(keys), numbers)
        return numbers

    def find_one(self, key: int) -> int:
        return _find_one(self._slots, self._bits, key)


class IntegerIndex:
    """Numbers keys as they are added: by a plain table while they lie close to 0, and otherwise by hashing.

    A table is made when it takes no more than `HASHED_BYTES` for each key, and kept up to twice that. So the number of
    keys doubles between two changes of mind.
    """

    def __init__(self) -> None:
        self.keys = self._buffer = np.empty(0, np.int64)
        self._highest = 0
        """Of the keys as unsigned numbers, so that a negative one rules a table out."""
        self._hashed: HashTable | None = None
        self._table = np.full(1, ABSENT, np.int32)
        """Its last entry is for all keys beyond it."""

    def add(self, new: I64Array) -> None:
        """Append keys that are distinct, and not there yet: at least one, and below 2³¹ in all."""
        first, count = len(self.keys), len(self.keys) + len(new)
        self._highest = max(self._highest, int(new.view(np.uint64).max()))
        if 4 * self._highest > HASHED_BYTES * count * (1 if self._hashed else 2):
            if not self._hashed:
                self._hashed, self._table, self._buffer = HashTable(count), self._table[-1:].copy(), new[:0].copy()
                self._hashed.add(self.keys)
            self._hashed.add(new)
            self.keys = self._hashed.keys
            return
        if count > len(self._buffer):
            self._buffer = np.empty(count + count // 2, np.int64)
            self._buffer[:first] = self.keys
        self._buffer[first:count] = new
        self.keys, self._hashed = self._buffer[:count], None
        if self._highest >= len(self._table) - 1:
            self._table, first = np.full(self._highest + self._highest // 4 + 2, ABSENT, np.int32), 0
        self._table[self.keys[first:]] = np.arange(first, count, dtype=np.int32)

    def find(self, keys: I64Array) -> I64Array:
        """Return the number of each key, or `ABSENT`."""
        if self._hashed:
            return self._hashed.find(keys)
        entries = np.minimum(keys.view(np.uint64), len(self._table) - 1)
        return self._table.take(entries.view(np.int64)).astype(np.int64)

    def find_one(self, key: int) -> int:
        """As `find`, for an integer of any size."""
        if self._hashed:
            return self._hashed.find_one(key) if -(2**63) <= key < 2**63 else ABSENT
        return self._table.item(key) if 0 <= key <= self._highest else ABSENT


def range_of(pieces: Sequence[NDArray[np.integer]]) -> tuple[int, int]:
    """Return the lowest of some integers, and how many there are from it to the highest. No piece may be empty."""
    lowest = min(int(piece.min()) for piece in pieces)
    return lowest, max(int(piece.max()) for piece in pieces) - lowest + 1


@kernel
def _flag(keys: I64Array, lowest: int, table: U32Array) -> None:
    for i in range(np.uint64(len(keys))):
        table[np.uint64(keys[i] - lowest)] = 1


@kernel
def _flags_to_ranks(table: U32Array, lowest: int, distinct: I64Array) -> None:
    """Replace each flag by the number of flags before it, and list the keys that have one. The last has."""
    count = np.uint64(0)
    for i in range(len(table)):
        distinct[count], flag = lowest + i, table[i]
        table[i] = count
        count += np.uint64(flag)


@kernel
def _look_up_ranks(keys: I64Array, lowest: int, table: U32Array, out: U32Array) -> None:
    for i in range(np.uint64(len(keys))):
        out[i] = table[np.uint64(keys[i] - lowest)]


def rank_in_table(pieces: Sequence[NDArray[np.integer]], lowest: int, span: int, out: U32Array) -> I64Array:
    """Return the distinct keys, ascending, given their `range_of`. Write the rank of each key, piece after piece."""
    runs = [piece[first : first + KEYS_AT_ONCE] for piece in pieces for first in range(0, len(piece), KEYS_AT_ONCE)]
    table = np.zeros(span, np.uint32)
    for run in runs:
        _flag(_as_keys(run), lowest, table)
    distinct, start = np.empty(np.count_nonzero(table), np.int64), 0
    _flags_to_ranks(table, lowest, distinct)
    for run in runs:
        _look_up_ranks(_as_keys(run), lowest, table, out[start:])
        start += len(run)
    return distinct


def distinct_integers(pieces: Sequence[I64Array]) -> I64Array:
    """Return each integer once, by first appearance. There must be a piece, and none may be empty."""
    lowest, span = range_of(pieces)
    total = sum(map(len, pieces))
    if span > HASHED_BYTES * total:
        table = HashTable(len(pieces[0]) // 2)
        for piece in pieces:
            table.add(piece)
        return table.keys.copy()
    is_known, known, count = np.zeros(span, np.bool_), np.empty(min(span, total) + 1, np.int64), 0
    for piece in pieces:
        count = _mark(is_known, lowest, known, count, _as_keys(piece))
    return known[:count].copy()


@kernel
def _set_bits(keys: NDArray[Any], lowest: int, words: NDArray[np.uint64], before: U32Array) -> int:
    """Set a bit for each key, and count the bits before each word. Return the number of all."""
    for key in keys:
        bit = np.uint64(key - lowest)
        words[bit >> np.uint64(6)] |= np.uint64(1) << (bit & np.uint64(63))
    count = 0
    for i in range(len(words)):
        before[i] = count
        count += popcount(words[i])
    return count


@kernel
def _rank_bits(
    keys: NDArray[Any], lowest: int, words: NDArray[np.uint64], before: U32Array, known: NDArray[Any], ranks: U32Array
) -> None:
    for i in range(len(keys)):
        bit = np.uint64(keys[i] - lowest)
        word, lower_bits = bit >> np.uint64(6), (np.uint64(1) << (bit & np.uint64(63))) - np.uint64(1)
        rank = np.uint64(before[word]) + np.uint64(popcount(words[word] & lower_bits))
        ranks[i], known[rank] = rank, keys[i]


def ranked_integers(keys: NDArray[Any]) -> tuple[NDArray[Any], U32Array]:
    """Return the distinct ones among uint32 or int64 keys, ascending, and the index of each key among those.

    Keys that are not too far apart are ranked in a bitmap, which is several times faster than a sort.
    """
    lowest, span = range_of([keys]) if len(keys) else (0, 0)
    if span > BITS_PER_KEY * len(keys):
        known, inverse = np.unique(keys, return_inverse=True)
        return known, inverse.astype(np.uint32)
    words, before = np.zeros(span // 64 + 1, np.uint64), np.empty(span // 64 + 1, np.uint32)
    known, ranks = np.empty(_set_bits(keys, lowest, words, before), keys.dtype), np.empty(len(keys), np.uint32)
    _rank_bits(keys, lowest, words, before, known, ranks)
    return known, ranks


class IntegerMap:
    """Gives each of some distinct `keys`, at least one, its value."""

    MISSING = np.iinfo(np.uint32).max

    def __init__(self, keys: I64Array, values: U32Array) -> None:
        self._lowest, span = range_of([keys])
        self._hashed = None
        if 4 * span > HASHED_BYTES * len(keys):
            self._hashed = HashTable(len(keys))
            self._hashed.add(keys)
            self._values = np.append(values, np.uint32(self.MISSING))
        else:
            self._values = np.full(span + 1, self.MISSING, np.uint32)
            self._values[keys - self._lowest] = values

    def __getitem__(self, keys: I64Array) -> U32Array:
        """Return the value of each key, or `MISSING`."""
        if self._hashed:
            return self._values.take(self._hashed.find(keys))
        entries = np.subtract(keys, self._lowest, dtype=np.int64).view(np.uint64)  # lower keys wrap round
        return self._values.take(np.minimum(entries, len(self._values) - 1, out=entries).view(np.int64))
