"""Room for the shrinking lists of facility location."""

import numpy as np

from coresift.kernels.distance import Array
from coresift.kernels.gain import SKIP, Kind, Lists, get_backend
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.types import I64Array

ENTRY_BYTES = 12
GROWTH = 3  # a new arena holds this many times the live entries, so that moving them is a small share of the work
FIRST_ENTRIES = 2**22


class Arena:
    """Lists are appended. When the room runs out, they shrink and move to a new arena, so two must fit in `memory`."""

    def __init__(self, hardware: Hardware, candidates: int, weights: Array, state: Array, memory: int) -> None:
        self._hardware, self._used, self._futile_until = hardware, 0, 0.0
        self.most_entries = memory // (2 * ENTRY_BYTES)
        self.listed = np.zeros(candidates, np.bool_)
        bounds = (hardware.upload(np.zeros(candidates, np.uint64)) for _ in range(2))
        self.lists = Lists(int(Kind.SHRINKING), *bounds, *self._allocate(0), weights, state)  # type: ignore[call-arg]

    def _allocate(self, entries: int) -> tuple[Array, Array]:
        return self._hardware.allocate(entries, np.uint32), self._hardware.allocate(entries, np.float64)

    @property
    def mean_length(self) -> float:
        return self._used / max(int(np.count_nonzero(self.listed)), 1)

    def reserve(
        self, candidates: I64Array, lengths: I64Array, longest: int, picks: int, thread_pool: ThreadPool
    ) -> I64Array:
        """Return where each candidate's list is to start, or `SKIP`. The caller then writes those lists."""
        wanted = lengths <= longest
        ends = np.cumsum(lengths * wanted)
        if self._used + ends[-1] > self.lists.items.shape[0] and picks >= self._futile_until:
            self._move(int(ends[-1]), picks, thread_pool)
        wanted &= self._used + ends <= self.lists.items.shape[0]
        starts = np.where(wanted, self._used + ends - lengths, SKIP)
        self._used += int(lengths[wanted].sum())
        self.listed[candidates[wanted]] = True
        return starts

    def _move(self, extra: int, picks: int, thread_pool: ThreadPool) -> None:
        hardware, twin, candidates = self._hardware, get_backend(self._hardware), np.flatnonzero(self.listed)
        twin.list_gains(hardware, self.lists, candidates, self.mean_length, thread_pool)
        lengths = (hardware.download(self.lists.end) - hardware.download(self.lists.begin))[candidates].astype(np.int64)
        live = int(lengths.sum())
        entries = min(max(GROWTH * (live + extra), FIRST_ENTRIES), self.most_entries)
        if entries < 1.25 * (live + extra):  # full, until more picks have shortened the lists
            self._futile_until = 1.25 * picks + 1
        try:
            items, values = self._allocate(entries)
        except MemoryError:  # another process took what was free; lists only save time
            self._futile_until = np.inf
            return
        to = self.lists._replace(items=items, values=values)
        twin.move(hardware, self.lists, candidates, np.cumsum(lengths) - lengths, to)
        self.lists, self._used = to, live
