"""The CUDA backend: sizes the batches, and launches the kernels of ``levels.cu`` and ``epilogues.cu``.

A *group* is 1,024 sources that share their masks. A *batch* is as many groups as memory holds, searched side by side.
"""

import itertools
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from coresift.kernels.bfs import NO_VERTICES, UNREACHABLE, Adjacency, EdgeSide, Tick
from coresift.kernels.bfs.cuda import lengths, paths
from coresift.kernels.bfs.cuda.lengths import LengthSearcher as LengthSearcher
from coresift.kernels.bfs.cuda.paths import PathCounter as PathCounter
from coresift.kernels.bfs.host.pairs import harmonic_terms_for, slots_of
from coresift.kernels.gpu import DeviceArray, Gpu, Struct
from coresift.kernels.memory import require
from coresift.kernels.program import Program, read_sources
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, U32Array, Vertices

GROUP = 1024  # sources whose bits make one 128-byte mask
SEGMENT = 64  # arcs: the longest part of a row that one warp handles alone
CHUNK = 8  # segments a warp takes at once; few, so that the running warps share a group and its masks stay in L2
THREADS = 256
WARPS = THREADS // 32
SEGMENTS_PER_BLOCK = WARPS * CHUNK
SOURCE_BYTES = 36  # that each batch allocates anew: a source, its three sums, and its share of the state
BLOCKS_PER_MULTIPROCESSOR = 10  # two rounds of the five blocks that its registers hold
LEVELS_PER_POLL = 8  # a poll drains the stream; levels launched after the last one find nothing to do
MAX_GROUPS = 128  # enough for the thin frontiers of a road network to fill a GPU
MAX_LEVEL_ARCS = 400_000_000  # over all groups: at 128 bytes each, a poll comes within about 0.2 s
MAX_UNREACHED_PAIRS = 200_000_000  # of classes, in one launch: at three atomics each, likewise

# The counters that the device keeps for each group. ``levels.cu`` says what they mean.
STATE = ("DUE", "FRONTIER", "NEXT_FRONTIER", "REACHED", "FRONTIER_COST", "CLOSED_COST", "PULLING")
PROGRAM = Program(
    read_sources("bfs/cuda/levels.cu", "bfs/cuda/epilogues.cu"),
    SEGMENT=SEGMENT,
    CHUNK=CHUNK,
    THREADS=THREADS,
    STATE_SIZE=len(STATE),
    **{name: index for index, name in enumerate(STATE)},
)


class Level(NamedTuple):
    """What an epilogue is told about a level that has been expanded, and not yet settled."""

    number: int
    """After the last level, an epilogue is called once more, with `UNREACHABLE` here."""
    batch: Struct
    first_source: int
    grid: tuple[int, int]
    """To launch with: blocks for each group, and groups."""


Epilogue = Callable[[Level], None]


def programs() -> list[Program]:
    return [PROGRAM, lengths.PROGRAM, paths.PROGRAM]


def _segment_counts(rows: MutableCSR) -> I64Array:
    """Return each row's number of segments. An empty row has one too, so that it can gain arcs in place."""
    return np.maximum(-(-rows.degrees // SEGMENT), 1)


def _slices(side: EdgeSide, classes: int) -> Iterator[tuple[int, int]]:
    """Cut a side into ranges of vertices, none empty, with about so many classes each."""
    cuts = np.searchsorted(side.bounds, np.arange(0, side.bounds[-1], classes))
    return itertools.pairwise(sorted({*cuts.tolist(), len(side.vertices)}))


class Searcher:
    """Implements `bfs.Searcher`. It runs as many groups at once as memory holds, so threads take turns."""

    def __init__(self, graph: Adjacency, leaves: U32Array, gpu: Gpu, cutoff: float) -> None:
        self._gpu = gpu
        self._cutoff = cutoff
        self._graph = graph
        self._host_leaves = leaves
        self._sum_rows = 4 if len(leaves) else 3
        self._source_bytes = SOURCE_BYTES + 8 * (self._sum_rows - 3)
        self._n = graph.n
        self._lock = threading.Lock()
        # This and the other lists have the forward rows first and the backward rows last: one entry if undirected.
        self._host_rows = [graph.forward, graph.backward] if graph.directed else [graph.forward]
        self._load()

    def _load(self) -> None:
        """Upload the graph, in place of any earlier copy, and work out how many groups fit beside it."""
        self._arrays: dict[str, DeviceArray] = {}
        self._rows: list[Struct] = []
        self._segment_counts = [_segment_counts(rows) for rows in self._host_rows]
        self._arcs = int(self._graph.forward.degrees.sum())
        self._frontier_capacity = int(self._segment_counts[0].sum())

        segment_bytes = 4 * (2 * self._n + self._arcs // SEGMENT + 1)
        shared_bytes = self._graph.nbytes + self._host_leaves.nbytes + len(self._host_rows) * segment_bytes
        vertex_bytes = 2 * GROUP // 8 + 3 * 4  # two masks, a flag and two queues
        group_bytes = vertex_bytes * self._n + 4 * self._frontier_capacity + (4 + self._source_bytes) * GROUP
        free_bytes = self._gpu.free_memory()
        require(shared_bytes + group_bytes, free_bytes, f"searching {self._n:,} vertices on the GPU")
        fit_in_memory = (free_bytes - shared_bytes) // group_bytes
        fit_in_time = max(1, MAX_LEVEL_ARCS // (self._arcs + 1))
        self._groups = AdaptiveSize(min(fit_in_memory, fit_in_time, MAX_GROUPS))

        self._rows = list(map(self._upload_rows, self._host_rows, self._segment_counts))
        self._weight = self._gpu.upload(self._graph.weight)
        self._leaves = self._gpu.upload(self._host_leaves) if len(self._host_leaves) else None

    def _upload_rows(self, rows: MutableCSR, segment_counts: I64Array) -> Struct:
        owner = np.repeat(np.arange(self._n, dtype=np.uint32), segment_counts)
        first_segment = np.append(0, np.cumsum(segment_counts)).astype(np.uint32)
        arrays = {**rows._asdict(), "first_segment": first_segment, "owner": owner}
        uploaded = {name: self._gpu.upload(array) for name, array in arrays.items()}
        return self._gpu.struct(PROGRAM, "SegmentedCSR", **uploaded, segments=len(owner))

    def refresh(self, changed: Vertices) -> None:
        """Upload only the changed rows, unless one has outgrown its segments."""
        for rows, segment_counts in zip(self._host_rows, self._segment_counts, strict=True):
            if (rows.end[changed] - rows.begin[changed] > segment_counts[changed] * SEGMENT).any():
                self._load()
                return
        for rows, on_device in zip(self._host_rows, self._rows, strict=True):
            self._patch(rows, on_device, changed)
        self._arcs = int(self._graph.forward.degrees.sum())

    def _patch(self, rows: MutableCSR, on_device: Struct, changed: Vertices) -> None:
        """Copy some rows to the device, packed end to end."""
        gpu = self._gpu
        begins = rows.begin[changed]
        degrees = (rows.end[changed] - begins).view(np.int64)
        bounds = np.append(0, np.cumsum(degrees))
        arcs = rows.targets[np.repeat(begins.view(np.int64) - bounds[:-1], degrees) + np.arange(bounds[-1])]
        old = [on_device.fields[name] for name in MutableCSR._fields]
        new = [gpu.upload(array) for array in (begins, bounds, arcs)]
        grid = (-(-len(changed) // WARPS),)
        gpu.launch(PROGRAM, "patch", grid, THREADS, *old, gpu.upload(changed), len(changed), *new)

    def _allocate(self, groups: int) -> int:
        """Make sure that there are clean arrays for so many groups, and return that number."""
        gpu, n = self._gpu, self._n
        if not self._arrays or self._arrays["seen"].shape[0] < groups:
            self._arrays = {}  # free the narrower ones first
            cleared = {"seen": n * GROUP // 32, "arriving": n * GROUP // 32, "is_due": n, "counts": GROUP}
            queues = {"due": n, "reached": n, "frontier": self._frontier_capacity}
            arrays = {name: gpu.xp.zeros((groups, size), np.uint32) for name, size in cleared.items()}
            arrays |= {name: gpu.allocate((groups, size), np.uint32) for name, size in queues.items()}
            gpu.check_spare(self._source_bytes * GROUP * groups)
            self._arrays = arrays
        return groups

    def level_sums(
        self, sources: Vertices, unit: int, tick: Tick, common: Vertices = NO_VERTICES, epilogue: Epilogue | None = None
    ) -> I64Array:
        sums = np.zeros((self._sum_rows, len(sources)), np.int64)
        if not len(sources):
            return sums
        with self._lock:
            width = GROUP * self._groups.retry_on_oom(self._allocate, -(-len(sources) // GROUP))
            arrays, self._arrays = self._arrays, {}  # an exception leaves them in mid-search, so they are then dropped
            for first in range(0, len(sources), width):
                batch = sources[first : first + width]
                sums[:, first : first + width] = self._search(arrays, batch, first, common, unit, epilogue, tick)
                tick(len(batch))
            self._arrays = arrays
        return sums

    def arrival_sums(self, sources: Vertices, unit: int, tick: Tick) -> I64Array:
        gpu = self._gpu
        sums = gpu.xp.zeros((3, self._n), np.uint64)

        def add_arrivals(level: Level) -> None:
            if level.number != UNREACHABLE:
                harmonic_term = unit // level.number
                gpu.launch(PROGRAM, "add_arrivals", level.grid, THREADS, level.batch, level.number, harmonic_term, sums)

        self.level_sums(sources, unit, tick, epilogue=add_arrivals)
        return gpu.download(sums).view(np.int64)

    def _upload_side(self, side: EdgeSide) -> Struct:
        arrays = {name: self._gpu.upload(array) for name, array in side._asdict().items()}
        changes = self._gpu.xp.zeros((len(side.counts), 3), np.uint64)
        return self._gpu.struct(PROGRAM, "EdgeSide", **arrays, changes=changes, size=len(side.vertices))

    def shortcuts(self, sources: EdgeSide, targets: EdgeSide, unit: int, tick: Tick) -> tuple[I64Array, I64Array]:
        gpu = self._gpu
        sides = self._upload_side(sources), self._upload_side(targets)
        slots = gpu.upload(slots_of(targets, self._n))
        harmonic_terms = gpu.upload(harmonic_terms_for(self._n, sources, targets, unit))

        def add_shortcuts(level: Level) -> None:
            arguments = level.batch, *sides, level.first_source, slots, harmonic_terms, level.number
            if level.number != UNREACHABLE:
                gpu.launch(PROGRAM, "add_shortcuts", level.grid, THREADS, *arguments, 0, 0)
                return
            # The pairs that never met may be very many. They go in slices, so that Ctrl-C gets through.
            end = min(level.first_source + level.grid[1] * GROUP, len(sources.vertices))
            classes = int(sources.bounds[end] - sources.bounds[level.first_source])
            for start, stop in _slices(targets, max(MAX_UNREACHED_PAIRS // max(classes, 1), 1)):
                if start:
                    gpu.wait()
                    tick(0)
                gpu.launch(PROGRAM, "add_shortcuts", level.grid, THREADS, *arguments, start, stop)

        self.level_sums(sources.vertices, unit, tick, epilogue=add_shortcuts)
        source_changes, target_changes = (gpu.download(side.fields["changes"]).view(np.int64) for side in sides)
        return source_changes, target_changes

    def _search(
        self,
        arrays: dict[str, DeviceArray],
        sources: Vertices,
        first_source: int,
        common: Vertices,
        unit: int,
        epilogue: Epilogue | None,
        tick: Tick,
    ) -> I64Array:
        """Search from one batch of sources, and return their sums. `arrays` are clean before and after."""
        gpu = self._gpu
        groups = -(-len(sources) // GROUP)
        forward, backward = self._rows[0], self._rows[-1]
        segments = backward.fields["segments"]
        state = gpu.xp.zeros((groups, len(STATE)), np.uint64)
        sums = gpu.xp.zeros((self._sum_rows, groups * GROUP), np.uint64)
        fields = {**arrays, "state": state, "finished": gpu.xp.zeros((groups, GROUP // 32), np.uint32)}
        batch = gpu.struct(PROGRAM, "Batch", **fields, n=self._n, frontier_capacity=self._frontier_capacity)

        def grid(items: int, per_block: int) -> tuple[int, int]:
            """Kernels stride over their items, so a wrong guess at their number costs only time."""
            return min(items // per_block + 1, gpu.multiprocessors * BLOCKS_PER_MULTIPROCESSOR), groups

        self._seed(batch, groups, sources, common)
        level = 0
        work = self._n + segments
        while work and level <= self._cutoff:
            for _ in range(int(min(LEVELS_PER_POLL, self._cutoff - level + 1))):
                if level:
                    gpu.launch(PROGRAM, "expand", grid(work, SEGMENTS_PER_BLOCK), THREADS, batch, forward, backward)
                if level and epilogue:
                    epilogue(Level(level, batch, first_source, grid(work, SEGMENTS_PER_BLOCK)))
                leaf_term = 0
                if self._leaves is not None:
                    leaf_term = unit // (level + 1)
                    if level + 1 <= self._cutoff:
                        arguments = batch, self._leaves, level + 1, leaf_term, unit // (level + 2), sums
                        gpu.launch(PROGRAM, "add_leaves", grid(work, 2 * THREADS), THREADS, *arguments)
                gpu.launch(PROGRAM, "settle", grid(work, 2 * THREADS), THREADS, batch, forward, backward, self._weight)
                terms = unit // max(level, 1), leaf_term
                gpu.launch(PROGRAM, "tally", (1, groups), GROUP, batch, sums, level, *terms, self._arcs, segments)
                level += 1
            work = self._expected_segments(gpu.download(state))
            tick(0)
        if epilogue:
            epilogue(Level(UNREACHABLE, batch, first_source, grid(self._n, SEGMENTS_PER_BLOCK)))
        gpu.launch(PROGRAM, "wipe", grid(self._n, THREADS), THREADS, batch)
        return gpu.download(sums)[:, : len(sources)].astype(np.int64)

    def _seed(self, batch: Struct, groups: int, sources: Vertices, common: Vertices) -> None:
        gpu = self._gpu
        starts = gpu.upload(sources), len(sources), gpu.upload(common), len(common)
        gpu.launch(PROGRAM, "seed", (1, groups), GROUP, batch, *starts)

    def _expected_segments(self, state: I64Array) -> int:
        """Guess how many segments a group will work on in each of the next levels; 0 if all groups are done."""
        frontiers = state[:, STATE.index("FRONTIER")]
        if not frontiers.any():
            return 0
        if state[:, STATE.index("PULLING")].any():
            return int(self._rows[-1].fields["segments"])
        # Allow for the frontier to grow, and keep the GPU full, so that a sudden wide level does not crawl.
        full_gpu = self._gpu.multiprocessors * BLOCKS_PER_MULTIPROCESSOR * SEGMENTS_PER_BLOCK
        return max(2 * int(frontiers.max()), full_gpu // int(np.count_nonzero(frontiers)))
