"""A working copy on disk, for parallel sliding windows.

The vertices are cut into P intervals whose edges, in and out, fit in memory. A *shard* has the edges into an interval,
grouped by the interval of their source. So the edges out of an interval are one *window* of each shard. An interval
loads its own shard and a window of each other, and writes back those that changed: P² sequential transfers a pass.

The rows that index an interval's slots are sorted once, and kept in files of their own. A pass then sorts nothing.
"""

import contextlib
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from coresift.data.partitions.streaming import run_length
from coresift.data.shards.sorting import distribute
from coresift.graph.sweep.scratch import ScratchColumn, as_bytes
from coresift.graph.sweep.working_copy import MAX_SLOTS, EdgeTable, WorkingCopy, index_rows, with_slots
from coresift.kernels import disk
from coresift.kernels.edges import NO_WEIGHTS
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.sparse import sorts
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.sweep import Subgraph
from coresift.kernels.types import I64Array

END_BYTES = 32  # for each end of an edge in an interval, at the peak of sorting them into rows
CACHED_ENDS = 2**23  # larger intervals save no time, since their values leave the cache,
MANY_INTERVALS = 64  # unless there would be more than this many, with ever shorter windows
MAX_UNCOUNTED_BYTES = 2**20  # of the table of windows: too few to count against a memory limit


class _Transfer(NamedTuple):
    """Consecutive edges of the files, and the slots that they fill."""

    first: int
    slots: slice


def _differ(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """Compare bits, so that a NaN equals itself and −0.0 does not equal 0.0."""
    words = np.uint32 if a.nbytes % 4 == 0 else np.uint8
    return not np.array_equal(as_bytes(a).view(words), as_bytes(b).view(words))


class WindowedCopy(WorkingCopy):
    def __init__(self, table: EdgeTable, directed: bool, free_bytes: int, thread_pool: ThreadPool) -> None:
        self._n_edges, self._thread_pool = len(table.edges), thread_pool
        self._buffers: dict[str, NDArray[Any]] = {}
        self._gaps = np.zeros(table.edges.n, np.uint32)
        with contextlib.ExitStack() as self._files:
            self._ids = self._column(np.uint32 if self._n_edges <= MAX_SLOTS else np.int64)
            self._weights = self._column(np.float64) if table.edges.weighted else None
            self._values = None if table.values is None else self._column(table.values.dtype, table.values.shape[1:])
            self._neighbors, self._slots = self._column(np.uint32), self._column(np.uint32)
            sources, targets = self._column(np.uint32), self._column(np.uint32)
            shard_sizes = self._cut(table, free_bytes)
            self._write_shards(table, shard_sizes, run_length(free_bytes), sources, targets)
            self._offsets = [self._write_rows(i, directed, sources, targets) for i in range(len(shard_sizes))]
            sources.close()
            targets.close()
            files = self._files.pop_all()
        self._files = files

    def _column(self, dtype: DTypeLike, row_shape: tuple[int, ...] = ()) -> ScratchColumn:
        return self._files.enter_context(contextlib.closing(ScratchColumn(dtype, row_shape)))

    def _cut(self, table: EdgeTable, free_bytes: int) -> I64Array:
        """Choose the intervals, and return the size of each one's shard."""
        into, ends = np.zeros((2, table.edges.n), np.int64)
        for run in table.edges.runs(run_length(free_bytes)):
            sorts.count(run.heads, into)
            sorts.count(run.tails, ends)
            self._thread_pool.tick(0)
        ends += into
        wanted = min(max(CACHED_ENDS, 2 * self._n_edges // MANY_INTERVALS), MAX_SLOTS)
        blocks = cut_blocks(ends, min(wanted, free_bytes // (END_BYTES + table.value_bytes)))
        needed = 8 * len(blocks) ** 2
        require(needed, max(free_bytes // 4, MAX_UNCOUNTED_BYTES), f"keeping the windows of {len(blocks):,} intervals")
        self.bounds = [0, *(last for _, last in blocks)]
        self._row_starts = [0, *np.cumsum(np.add.reduceat(ends, self.bounds[:-1])).tolist()]
        """Where each interval's rows start in their files."""
        return np.add.reduceat(into, self.bounds[:-1])

    def _write_shards(
        self, table: EdgeTable, sizes: I64Array, run_size: int, sources: ScratchColumn, targets: ScratchColumn
    ) -> None:
        """Deal the edges out by the interval of their target, and then group each shard by that of their source."""
        bounds, count = np.array(self.bounds), len(sizes)
        id_type = self._ids.empty(0).dtype

        def records() -> Any:
            for ids, run in table.numbered_runs(run_size):
                self._thread_pool.tick(0)
                weights = [run.weights] if self._weights else []
                yield run.tails, run.heads, np.arange(ids.start, ids.stop, dtype=id_type), *weights

        self._windows = np.cumsum(np.append(0, sizes[:-1])).repeat(count + 1).reshape(count, count + 1)
        """In shard s, the edges out of interval i start at ``_windows[s, i]``. The last column is its end."""
        interval_of = np.repeat(np.arange(count, dtype=np.uint32), np.diff(bounds))
        files = [sources, targets, self._ids, *filter(None, [self._weights])]
        with contextlib.closing(distribute(records(), 1, bounds, sizes, Path(tempfile.gettempdir()))) as buckets:
            for shard in np.flatnonzero(sizes).tolist():
                (columns,) = buckets.runs(shard, int(sizes[shard]))
                keys, first = interval_of[columns[0]], int(self._windows[shard, 0])
                offsets = sorts.offsets_of(keys, count)
                self._windows[shard] += offsets
                for file, column in zip(files, columns, strict=True):
                    grouped = sorts.group_by_key(keys, offsets, column)
                    file.write(first, grouped)
                    if file is self._ids and self._values and table.values is not None:
                        self._values.write(first, table.values[grouped])
                del columns, column, grouped, keys
                self._thread_pool.tick(0)

    def _transfers(self, interval: int) -> list[_Transfer]:
        """Return an interval's own shard, and then each other's window that is not empty."""
        windows = self._windows[:, interval : interval + 2].tolist()
        del windows[interval]
        transfers, slot = [], 0
        for first, last in [self._windows[interval, [0, -1]].tolist(), *(w for w in windows if w[0] < w[1])]:
            transfers.append(_Transfer(first, slice(slot, slot + last - first)))
            slot += last - first
        return transfers

    @staticmethod
    def _load(column: ScratchColumn, transfers: list[_Transfer], out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Return a column's entry for each slot."""
        out = column.empty(transfers[-1].slots.stop) if out is None else out
        for first, slots in transfers:
            column.read_into(first, out[slots])
        return out

    def _write_rows(self, interval: int, directed: bool, sources: ScratchColumn, targets: ScratchColumn) -> I64Array:
        """Sort an interval's edges into rows. Write their entries, and return their offsets."""
        transfers = self._transfers(interval)
        shard_first, shard = transfers[0]
        own_first, own_last = (self._windows[interval, interval : interval + 2] - shard_first).tolist()
        edges = with_slots(self._load(sources, transfers), self._load(targets, transfers), 0)
        # Edges within the interval are in its shard, so they too have a single slot.
        into, out_of = [edges.run(0, shard.stop)], [edges.run(own_first, own_last), edges.run(shard.stop, edges.size)]
        del edges
        rows = index_rows(into, out_of, self.bounds[interval], self.bounds[interval + 1], directed)
        self._neighbors.write(self._row_starts[interval], rows.columns)
        self._slots.write(self._row_starts[interval], rows.values)
        self._thread_pool.tick(0)
        return rows.offsets

    def _buffer(self, name: str, column: ScratchColumn, size: int) -> NDArray[Any]:
        """Return memory that serves every interval, since fresh pages cost more than reading into them."""
        if name not in self._buffers:
            self._buffers[name] = column.empty(int(np.diff(self._row_starts).max()))
        return self._buffers[name][:size]

    def update(self, interval: int, run: Callable[[Subgraph], bool]) -> None:
        transfers = self._transfers(interval)
        n_slots = transfers[-1].slots.stop
        first, last = self._row_starts[interval : interval + 2]
        rows = [_Transfer(first, slice(0, last - first))]
        wanted = {"values": self._values, "weights": self._weights, "neighbors": self._neighbors, "slots": self._slots}
        loaded: dict[str, NDArray[Any]] = {}

        def load(job: int) -> None:
            name, column = list(wanted.items())[job]
            if column:
                parts = rows if name in ("neighbors", "slots") else transfers
                loaded[name] = self._load(column, parts, self._buffer(name, column, parts[-1].slots.stop))
                if name == "values":
                    loaded["before"] = self._buffer("before", column, n_slots)
                    as_bytes(loaded["before"])[:] = as_bytes(loaded[name])

        self._thread_pool.spread(load, len(wanted))
        removed = np.zeros(n_slots, np.bool_)
        columns = loaded["neighbors"], loaded["slots"], loaded.get("weights", NO_WEIGHTS), loaded.get("values")
        own = slice(*self.bounds[interval : interval + 2])
        if run(Subgraph(own.start, self._offsets[interval], *columns, removed, self._gaps[own])):
            self._mark_removed(self._load(self._ids, transfers)[removed])
        if self._values:
            for first, slots in transfers:
                if _differ(loaded["values"][slots], loaded["before"][slots]):
                    self._values.write(first, loaded["values"][slots])

    def _mark_removed(self, ids: NDArray[Any]) -> None:
        if self.removed is None:
            self.removed = disk.mapped((self._n_edges,), np.bool_)
        self.removed[ids] = True

    def values(self) -> NDArray[Any] | None:
        if not self._values:
            return None
        self._buffers.clear()
        like = self._values.empty(0)
        out = disk.mapped((self._n_edges, *like.shape[1:]), like.dtype)
        for first, last in itertools.pairwise([*self._windows[:, 0].tolist(), self._n_edges]):
            out[self._ids.read(first, last)] = self._values.read(first, last)
            self._thread_pool.tick(0)
        return out

    def close(self) -> None:
        self._buffers.clear()
        self._files.close()
