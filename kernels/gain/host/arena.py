"""Memory for the lists that facility location makes as it goes."""

import numpy as np

from coresift.kernels.distance import Array
from coresift.kernels.gain import SKIP, GainLists, Kind, get_backend
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.types import I64Array

ENTRY_BYTES = 12  # an item and a value
MIN_ENTRIES = 2**22  # so that a small job compacts only once
GROWTH = 3  # a new buffer holds this many times the live entries, so that moving them is a small share of the work
MIN_GROWTH = 1.25  # if memory allows less, the arena counts as full until the picks have grown by the same factor


class Arena:
    """A buffer to which lists are appended, and which is compacted when it runs out.

    Lists shrink as picks are made. Compacting copies what is left of them to a new buffer, so two must fit in `memory`.
    """

    def __init__(self, hardware: Hardware, n_candidates: int, weights: Array, state: Array, memory: int) -> None:
        self._hardware = hardware
        self._used = 0
        self._full_until = 0.0  # with fewer picks than this, compacting would free too little
        self.max_entries = memory // (2 * ENTRY_BYTES)
        self.has_list = np.zeros(n_candidates, np.bool_)
        begin, end = (hardware.zeros(n_candidates, np.uint64) for _ in range(2))
        items, values = self._allocate(0)
        self.lists = GainLists(int(Kind.SHRINKING), begin, end, items, values, weights, state)

    def _allocate(self, entries: int) -> tuple[Array, Array]:
        return self._hardware.allocate(entries, np.uint32), self._hardware.allocate(entries, np.float64)

    def reserve(
        self, candidates: I64Array, lengths: I64Array, max_length: int, n_picks: int, thread_pool: ThreadPool
    ) -> I64Array:
        """Return where each candidate's list is to start, or `SKIP` if it gets none. The caller then writes them."""
        wanted = lengths <= max_length
        ends = np.cumsum(lengths * wanted)
        if self._used + ends[-1] > self.lists.items.shape[0] and n_picks >= self._full_until:
            self._compact(int(ends[-1]), n_picks, thread_pool)
        wanted &= self._used + ends <= self.lists.items.shape[0]
        starts = np.where(wanted, self._used + ends - lengths, SKIP)
        self._used += int(lengths[wanted].sum())
        self.has_list[candidates[wanted]] = True
        return starts

    def _compact(self, extra: int, n_picks: int, thread_pool: ThreadPool) -> None:
        """Move the lists to a new buffer, which has space for `extra` more entries if memory allows."""
        hardware = self._hardware
        backend = get_backend(hardware)
        candidates = np.flatnonzero(self.has_list)
        mean_length = self._used / max(len(candidates), 1)
        backend.list_gains(hardware, self.lists, candidates, mean_length, thread_pool)  # reading a list shrinks it
        lengths = (hardware.download(self.lists.end) - hardware.download(self.lists.begin))[candidates].astype(np.int64)
        live = int(lengths.sum())
        entries = min(max(GROWTH * (live + extra), MIN_ENTRIES), self.max_entries)
        if entries < MIN_GROWTH * (live + extra):
            self._full_until = MIN_GROWTH * n_picks + 1
        try:
            items, values = self._allocate(entries)
        except MemoryError:  # another process took what was free; lists only save time
            self._full_until = np.inf
            return
        compacted = self.lists._replace(items=items, values=values)
        backend.move(hardware, self.lists, candidates, np.cumsum(lengths) - lengths, compacted)
        self.lists = compacted
        self._used = live
