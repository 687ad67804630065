"""A graph's shards.

Each holds the edges into an interval, sorted by source. So the edges out of any interval are one *window* of every
shard, and both directions can be read without a second copy.
"""

import dataclasses
import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.archive import expect
from coresift.data.graph import Graph
from coresift.data.partitions.edges import Direction, Edges
from coresift.data.partitions.streaming import VALUES_AT_ONCE
from coresift.data.shards.column import Column
from coresift.data.shards.folder import Shards, decode_ids
from coresift.data.stored_graph import StoredGraph
from coresift.kernels.edges import Arcs
from coresift.kernels.edges.host import arcs
from coresift.kernels.edges.host.arcs import LOW_BITS, MIN_FILL, Degrees
from coresift.kernels.sparse import MAX_VERTICES
from coresift.kernels.types import I64Array

COLUMN_DTYPES = {"sources": "<u2", "targets": "<u4", "weights": "<f8"}
"""The files of a graph. Sources are stored as their `LOW_BITS`, and the weights may be absent."""

MIN_WINDOW = 2**16  # edges, on average. Shorter windows are read together with those of the next intervals


class _Read(NamedTuple):
    """The edges from `begin` up to `end` of the files, all in one shard, and which arcs to make of them."""

    shard: int
    begin: int
    end: int
    reverse: bool = False
    keep_loops: bool = True
    heads: tuple[int, int] | None = None
    """If given, only the arcs into this interval are kept."""


@dataclasses.dataclass(frozen=True, eq=False)
class ShardedEdges(Edges):
    """`Edges` on disk. Only the paths and the tables below travel to a worker."""

    n: int
    directed: bool
    weighted: bool
    columns: list[Column]
    """As in `COLUMN_DTYPES`."""
    intervals: I64Array
    """Shard s has the targets from ``intervals[s]`` up to ``intervals[s + 1]``."""
    starts: I64Array
    """In shard s, the sources with the high bits h start at the edge ``starts[s, h]``. The last column is its end."""
    windows: I64Array
    """In shard s, the edges out of interval i start at the edge ``windows[s, i]``. The last column is its end."""
    span: range
    """The edges that `runs` yields."""
    chosen: NDArray[np.bool_] | None = None
    """If given, reads skip the other edges."""

    def __len__(self) -> int:
        return len(self.span)

    def _read_into(self, read: _Read, out: Arcs) -> int:
        """Fill a buffer of the read's size, and return how many arcs are kept, at its front."""
        lows, targets, *weights = (column[read.begin : read.end] for column in self.columns)
        stored = out.reversed() if read.reverse else out
        targets.read_into(stored.heads)
        if weights:
            weights[0].read_into(stored.weights)
        starts = self.starts[read.shard].clip(read.begin, read.end) - read.begin
        arcs.unpack(starts, np.asarray(lows), stored.tails)
        if self.chosen is not None:
            kept = arcs.take(out, self.chosen[read.begin : read.end])
            out = out.run(0, kept.size)
            out.tails[:], out.heads[:], out.weights[:] = kept
        if read.keep_loops and not read.heads:
            return out.size
        first, last = read.heads or (0, self.n)
        return arcs.filter_by_head(out, first, last, read.keep_loops, out)

    def _read_runs(self, reads: list[_Read], size: int) -> Iterator[Arcs]:
        """Yield runs of at most `size` arcs. Several reads may fill one, so that many small windows cost little."""
        unread = sum(read.end - read.begin for read in reads)
        out, filled = None, 0
        for read in reads:
            begin = read.begin
            while begin < read.end:
                if out is None:
                    out = arcs.empty(min(size, unread), self.weighted)
                count = min(read.end - begin, out.size - filled)
                piece = read._replace(begin=begin, end=begin + count)
                filled += self._read_into(piece, out.run(filled, filled + count))
                begin += count
                unread -= count
                if filled and (not unread or filled > MIN_FILL * out.size):
                    yield arcs.trim(out, filled)
                    out, filled = None, 0

    def runs(self, size: int) -> Iterator[Arcs]:
        bounds = self.starts[:, [0, -1]].clip(self.span.start, self.span.stop).tolist()
        return self._read_runs([_Read(shard, begin, end) for shard, (begin, end) in enumerate(bounds)], size)

    def arcs_into(self, first: int, last: int, direction: Direction, size: int) -> Iterator[Arcs]:
        n_shards = len(self.starts)
        intervals = self.intervals.tolist()
        first_shard, last_shard = bisect_right(intervals, first) - 1, bisect_left(intervals, last)
        shards_at_once = MIN_WINDOW * n_shards**2 // max(len(self), 1) + 1
        for left, right in itertools.pairwise([*range(first_shard, last_shard, shards_at_once), last_shard]):
            all_wanted = first <= intervals[left] and intervals[right] <= last
            heads = None if all_wanted else (first, last)
            for reverse, keep_loops in self.orientations(direction):
                # The edges into these intervals are whole shards. Those out of them are a window of every shard.
                reads = []
                for shard in range(n_shards) if reverse else range(left, right):
                    begin, end = self.windows[shard, [left, right] if reverse else [0, -1]].tolist()
                    may_have_loops = left <= shard < right
                    reads.append(_Read(shard, begin, end, reverse, keep_loops or not may_have_loops, heads))
                yield from self._read_runs(reads, size)

    def chosen_arcs_into(
        self, chosen: NDArray[np.bool_] | None, first: int, last: int, direction: Direction, size: int
    ) -> Iterator[Arcs]:
        return dataclasses.replace(self, chosen=chosen).arcs_into(first, last, direction, size)

    def subrange(self, begin: int, end: int) -> Edges:
        return dataclasses.replace(self, span=self.span[begin:end])

    def scan(self) -> tuple[float, float]:
        """Read all edges, check what kernels will trust, and fill `windows`. Return the `arcs.weight_range`."""
        weight_range = 1.0, 1.0
        for shard, (begin, end) in enumerate(self.starts[:, [0, -1]].tolist()):
            self.windows[shard] = begin
            last_source = 0
            for run in self._read_runs([_Read(shard, begin, end)], VALUES_AT_ONCE):
                expect(last_source <= run.tails[0] and (run.tails[1:] >= run.tails[:-1]).all())
                last_source = run.tails[-1]
                expect(last_source < self.n)
                expect(self.intervals[shard] <= run.heads.min() and run.heads.max() < self.intervals[shard + 1])
                expect(np.isfinite(run.weights).all())
                self.windows[shard] += run.tails.searchsorted(self.intervals.astype(np.uint32))
                weight_range = arcs.weight_range(np.append(run.weights, weight_range))
        return weight_range


def _check_tables(n: int, m: int, intervals: NDArray[Any], starts: NDArray[Any]) -> None:
    """Check that the intervals cover `n` vertices, and that the shards cover `m` edges, in order and without a gap."""
    expect(n <= MAX_VERTICES and intervals.dtype == starts.dtype == np.int64)
    expect(starts.shape == (len(intervals) - 1, (n >> LOW_BITS) + 2))
    expect(intervals[0] == 0 and intervals[-1] == n and np.diff(intervals).min() >= 0)
    expect(np.diff(starts.ravel()).min() >= 0)
    expect([0, *starts[:, -1]] == [*starts[:, 0], m])


class GraphShards(Shards, StoredGraph):
    """The `Shards` of a graph. Labels and degrees are in memory, and the edges on disk."""

    kind = "graph"
    _edges: ShardedEdges

    def _open(self, vertices: Mapping[str, NDArray[Any]]) -> None:
        self._labels = decode_ids(vertices["labels"])
        n = len(self._labels)
        self._degrees = Degrees._make(vertices[name] for name in Degrees._fields)
        expect([array.dtype.str for array in self._degrees] == ["<i8", "<i8", "<f8"])
        expect(all(array.shape == (n,) for array in self._degrees))

        weighted = "weights" in self._columns
        names = [name for name in COLUMN_DTYPES if weighted or name != "weights"]
        expect(all(name in self._columns and self._columns[name].dtype.str == COLUMN_DTYPES[name] for name in names))
        columns = [self._columns[name] for name in names]
        m = len(columns[0])
        expect(all(len(column) == m for column in columns))

        intervals, starts = vertices["intervals"], vertices["starts"]
        _check_tables(n, m, intervals, starts)
        self.n_shards = len(intervals) - 1
        windows = np.empty((self.n_shards, self.n_shards + 1), np.int64)
        directed = bool(self._manifest["directed"])
        self._edges = ShardedEdges(n, directed, weighted, columns, intervals, starts, windows, range(m))
        self._weight_range = self._edges.scan()

    def __repr__(self) -> str:
        return f"<Shards: {self._summary}, in {self.n_shards:,}>"

    def load(self) -> Graph:
        return StoredGraph.load(self)
