"""The oracle of a function whose candidates each have a fixed sparse list."""

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.gain import Kind, Limits, Lists, Pool, get_backend
from coresift.kernels.gain.host import LONGEST_IN_RUN, Oracle, Oracles
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.types import F64Array, I64Array

BATCH_ENTRIES = 8192  # reading fewer takes less time than the call


def table_bytes(table: Lists) -> int:
    return sum(array.nbytes for array in table[1:])


def table_oracles(table: Lists, hardware: Hardware) -> Oracles:
    """`table` is on the host, with the state of no picks."""
    needed = table.state.nbytes if hardware.kind == "cpu" else table_bytes(table)
    require(needed, hardware.free_memory(), f"a table of {len(table.items):,} entries")
    shared, short = Lists(table.kind, *map(hardware.upload, table[1:])), table.end - table.begin <= LONGEST_IN_RUN
    return lambda *_: TableOracle(table, shared._replace(state=hardware.upload(table.state.copy())), short, hardware)


class TableOracle(Oracle):
    def __init__(self, on_host: Lists, lists: Lists, runnable: NDArray[np.bool_], hardware: Hardware) -> None:
        self._on_host = on_host
        self._lists, self.runnable, self._hardware, self._twin = lists, runnable, hardware, get_backend(hardware)
        self._entries = lists.items.shape[0] / max(len(runnable), 1)
        self.batch = int(BATCH_ENTRIES / (self._entries + 8)) + 8
        if runnable.all():
            self.pool = self._twin.WIDEST_POOL

    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._twin.list_gains(self._hardware, self._lists, candidates, self._entries, thread_pool)

    def ceilings(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self.gains(candidates, thread_pool)

    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._twin.take(self._hardware, self._lists, picks)

    def remainders(self, candidate: int, thread_pool: ThreadPool) -> F64Array:
        table = self._on_host
        if table.kind != Kind.NEAREST:
            return super().remainders(candidate, thread_pool)
        costs: F64Array = self._hardware.download(self._lists.state).copy()
        entries = slice(table.begin[candidate], table.end[candidate])
        costs[table.items[entries]] = np.minimum(costs[table.items[entries]], table.values[entries])
        return costs

    def run(self, pool: Pool, limits: Limits) -> I64Array:
        return self._twin.run(self._hardware, self._lists, pool, limits)
