"""The oracle of a function whose candidates each have a fixed sparse list, such as coverage."""

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.gain import CandidatePool, GainLists, Kind, StepLimits, get_backend
from coresift.kernels.gain.host import MAX_POOLED_LENGTH, Oracle, OracleFactory
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.types import F64Array, I64Array

BATCH_ENTRIES = 8192  # reading fewer list entries than this takes less time than the call itself


def lists_bytes(lists: GainLists) -> int:
    return sum(array.nbytes for array in lists[1:])


def list_oracles(lists: GainLists, hardware: Hardware) -> OracleFactory:
    """Upload `lists`, whose state is that of no picks, and return a factory of oracles that share them."""
    needed = lists.state.nbytes if hardware.kind == "cpu" else lists_bytes(lists)
    require(needed, hardware.free_memory(), f"a table of {len(lists.items):,} entries")
    shared = GainLists(lists.kind, *map(hardware.upload, lists[1:]))
    poolable = lists.end - lists.begin <= MAX_POOLED_LENGTH
    return lambda *_: ListOracle(lists, shared._replace(state=hardware.call(np.copy, shared.state)), poolable, hardware)


class ListOracle(Oracle):
    """The state of the items under the picks so far. `lists` is `on_host` on the device, with a state of its own."""

    def __init__(self, on_host: GainLists, lists: GainLists, poolable: NDArray[np.bool_], hardware: Hardware) -> None:
        self._on_host = on_host
        self._lists = lists
        self._hardware = hardware
        self._backend = get_backend(hardware)
        self._mean_length = lists.items.shape[0] / max(len(poolable), 1)
        self.batch = int(BATCH_ENTRIES / (self._mean_length + 8)) + 8
        self.poolable = poolable
        if poolable.all():
            self.pool_size = self._backend.MAX_POOL

    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._backend.list_gains(self._hardware, self._lists, candidates, self._mean_length, thread_pool)

    def loose_bounds(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self.gains(candidates, thread_pool)

    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._backend.add_picks(self._hardware, self._lists, picks)

    def costs_after(self, candidate: int, thread_pool: ThreadPool) -> F64Array:
        lists = self._on_host
        if lists.kind != Kind.NEAREST:
            return super().costs_after(candidate, thread_pool)
        costs: F64Array = self._hardware.download(self._lists.state).copy()
        entries = slice(lists.begin[candidate], lists.end[candidate])
        costs[lists.items[entries]] = np.minimum(costs[lists.items[entries]], lists.values[entries])
        return costs

    def greedy_steps(self, pool: CandidatePool, limits: StepLimits) -> I64Array:
        return self._backend.greedy_steps(self._hardware, self._lists, pool, limits)
