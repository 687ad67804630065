"""A graph's shards. Each holds the edges into an interval, sorted by source, so that the edges out of any interval are
one window of it."""

import dataclasses
import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.archive import expect
from coresift.data.graph import BYTES_PER_VERTEX, Graph, GraphBase
from coresift.data.partitions.edges import Direction, Edges
from coresift.data.partitions.streaming import VALUES_AT_ONCE
from coresift.data.shards.column import Column
from coresift.data.shards.folder import Shards, restored_ids
from coresift.dispatch.settings import current
from coresift.kernels.edges import Arcs
from coresift.kernels.edges.host import arcs
from coresift.kernels.edges.host.arcs import LOW_BITS, Degrees
from coresift.kernels.sparse import MAX_VERTICES
from coresift.kernels.types import I64Array

SHORTEST_WINDOW = 2**16  # edges, on average. Shorter ones are read together with those of the next intervals.


class _Stretch(NamedTuple):
    """Edges of one shard, and which arcs to make of them."""

    shard: int
    begin: int
    end: int
    turned: bool = False
    loops: bool = True
    heads: tuple[int, int] | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class ShardedEdges(Edges):
    n: int
    directed: bool
    weighted: bool
    columns: list[Column]
    """The sources' low bits, the targets, and perhaps the weights."""
    intervals: I64Array
    starts: I64Array
    """For each shard, as in `Packed`."""
    windows: I64Array
    """For each shard, where the edges out of each interval begin, and where the last ones end."""
    span: range

    def __len__(self) -> int:
        return len(self.span)

    def _unpack(self, stretch: _Stretch, out: Arcs) -> int:
        shard, begin, end, turned, loops, heads = stretch
        lows, targets, *weights = (column[begin:end] for column in self.columns)
        stored = out.reversed() if turned else out
        targets.read_into(stored.heads)
        if weights:
            weights[0].read_into(stored.weights)
        starts = self.starts[shard].clip(begin, end) - begin
        arcs.unpack(starts, np.asarray(lows), stored.tails)
        return end - begin if loops and not heads else arcs.sift(out, *(heads or (0, self.n)), loops, out)

    def _runs(self, stretches: list[_Stretch], size: int) -> Iterator[Arcs]:
        """Fill runs from the stretches, so that many small windows cost little."""
        left, out, filled = sum(stretch.end - stretch.begin for stretch in stretches), None, 0
        for stretch in stretches:
            begin = stretch.begin
            while begin < stretch.end:
                out = out or arcs.empty(min(size, left), self.weighted)
                count = min(stretch.end - begin, out.size - filled)
                filled += self._unpack(
                    stretch._replace(begin=begin, end=begin + count), out.run(filled, filled + count)
                )
                begin, left = begin + count, left - count
                if filled and (not left or 8 * filled > 7 * out.size):
                    yield arcs.trimmed(out, filled)
                    out, filled = None, 0

    def stored(self, size: int) -> Iterator[Arcs]:
        bounds = self.starts[:, [0, -1]].clip(self.span.start, self.span.stop).tolist()
        return self._runs([_Stretch(shard, *own) for shard, own in enumerate(bounds)], size)

    def arcs(self, first: int, last: int, way: Direction, size: int) -> Iterator[Arcs]:
        count, intervals = len(self.starts), self.intervals.tolist()
        lowest, highest = bisect_right(intervals, first) - 1, bisect_left(intervals, last)
        together = SHORTEST_WINDOW * count**2 // max(len(self), 1) + 1
        for left, right in itertools.pairwise([*range(lowest, highest, together), highest]):
            for turned, loops in self.turns(way):
                heads, stretches = None if first <= intervals[left] and intervals[right] <= last else (first, last), []
                for shard in range(count) if turned else range(left, right):
                    begin, end = self.windows[shard, [left, right] if turned else [0, -1]].tolist()
                    stretches.append(_Stretch(shard, begin, end, turned, loops or not left <= shard < right, heads))
                yield from self._runs(stretches, size)

    def stretch(self, begin: int, end: int) -> Edges:
        return dataclasses.replace(self, span=self.span[begin:end])

    def find_windows(self) -> tuple[float, float]:
        """Read all edges, check them, and fill `windows`. Return the extremes of the weights."""
        extremes: Iterable[float] = [1.0]
        for shard, (begin, end) in enumerate(self.starts[:, [0, -1]].tolist()):
            self.windows[shard], latest = begin, 0
            for run in self._runs([_Stretch(shard, begin, end)], VALUES_AT_ONCE):
                expect(
                    latest <= run.tails[0]
                    and (latest := run.tails[-1]) < self.n
                    and (run.tails[1:] >= run.tails[:-1]).all()
                )
                expect(self.intervals[shard] <= run.heads.min() and run.heads.max() < self.intervals[shard + 1])
                expect(np.isfinite(run.weights).all())
                self.windows[shard] += run.tails.searchsorted(self.intervals.astype(np.uint32))
                extremes = arcs.extremes_of(np.append(run.weights, list(extremes)))
        return min(extremes), max(extremes)


class GraphShards(Shards, GraphBase):
    kind = "graph"

    def _open(self, vertices: Mapping[str, NDArray[Any]]) -> None:
        labels, intervals, starts = restored_ids(vertices["labels"]), vertices["intervals"], vertices["starts"]
        n, count, self._degrees = (
            len(labels),
            len(intervals) - 1,
            Degrees._make(vertices[name] for name in Degrees._fields),
        )
        columns = [self._columns[name] for name in ("sources", "targets", "weights") if name in self._columns]
        m, kinds = len(columns[0]), ["<u2", "<u4", "<f8"][: max(len(columns), 2)]
        expect([(column.dtype.str, len(column)) for column in columns] == [(kind, m) for kind in kinds])
        expect(
            [(array.dtype.str, array.shape) for array in self._degrees]
            == [(kind, (n,)) for kind in ("<i8", "<i8", "<f8")]
        )
        expect(
            n <= MAX_VERTICES
            and intervals.dtype == starts.dtype == np.int64
            and starts.shape == (count, (n >> LOW_BITS) + 2)
        )
        expect(
            intervals[0] == 0
            and intervals[-1] == n
            and np.diff(intervals).min() >= 0
            and np.diff(starts.ravel()).min() >= 0
        )
        expect([0, *starts[:, -1]] == [*starts[:, 0], m])
        directed, weighted, self.n_shards = bool(self._manifest["directed"]), len(columns) > 2, count
        windows = np.empty((count, count + 1), np.int64)
        edges = ShardedEdges(n, directed, weighted, columns, intervals, starts, windows, range(m))
        self._extremes, self._edges, self._labels = edges.find_windows(), edges, labels

    @property
    def directed(self) -> bool:
        return self._edges.directed

    @property
    def weighted(self) -> bool:
        return self._edges.weighted

    @property
    def n_edges(self) -> int:
        return len(self._edges)

    def __repr__(self) -> str:
        kind = ("directed" if self.directed else "undirected") + ", weighted" * self.weighted
        return f"<Shards: {self.n_vertices:,} vertices, {self.n_edges:,} edges, {kind}, in {self.n_shards:,}>"

    def load(self) -> Graph:
        needed = (9 + 16 * self.weighted) * self.n_edges + BYTES_PER_VERTEX * self.n_vertices
        current().require(needed, f"this call takes the whole graph: loading {self.folder}")
        self._verify()
        whole, done = arcs.empty(self.n_edges, self.weighted), 0
        for run in self._edges.stored(VALUES_AT_ONCE):
            own = whole.run(done, done := done + run.size)
            own.tails[:], own.heads[:], own.weights[:] = run
        return Graph(self._labels, whole.tails, whole.heads, whole.weights if self.weighted else None, self.directed)
