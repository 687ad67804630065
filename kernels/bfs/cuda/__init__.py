"""The CUDA twin of the batched BFS: sizes the batches, and launches the kernels of ``levels.cu``."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from coresift.kernels.bfs import FAR, NO_VERTICES, Adjacency, Side, Tick
from coresift.kernels.bfs.cuda import lengths
from coresift.kernels.bfs.cuda.lengths import Measurer as Measurer
from coresift.kernels.bfs.host.pairs import shares_for, slots_of
from coresift.kernels.gpu import DeviceArray, Gpu, Struct
from coresift.kernels.memory import require
from coresift.kernels.program import Program
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, Vertices

GROUP = 1024  # sources whose bits make one 128-byte mask
SEGMENT = 64  # arcs: the longest run that one warp handles alone
CHUNK = 8  # segments a warp takes at once; few, so that the running warps share a group and its masks stay in L2
THREADS = 256
SOURCE_BYTES = 36  # that each batch allocates anew: a source, its sums, and its share of the state
BLOCKS_PER_MULTIPROCESSOR = 10  # two rounds of the five blocks that its registers hold
LEVELS_PER_POLL = 8  # a poll drains the stream; levels launched after the last one find nothing to do
MAX_GROUPS = 128  # enough for the thin frontiers of a road network to fill a card
MAX_LEVEL_ARCS = 400_000_000  # over all groups: at 128 bytes each, a poll comes within about 0.2 s
MAX_UNREACHED_PAIRS = 200_000_000  # of classes, in one launch: at three atomics each, likewise

Epilogue = Callable[[int, Struct, tuple[int, int], int], None]
"""Gets a batch's first source, the batch, a grid and a level: before each is settled, and `FAR` after the last."""

STATE = ("DUE", "FRONTIER", "NEXT_FRONTIER", "REACHED", "FRONTIER_COST", "CLOSED_COST", "PULLING")
PROGRAM = Program(
    "".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in ("levels.cu", "epilogues.cu")),
    SEGMENT=SEGMENT,
    CHUNK=CHUNK,
    THREADS=THREADS,
    STATE_SIZE=len(STATE),
    **{name: place for place, name in enumerate(STATE)},
)


def programs() -> list[Program]:
    return [PROGRAM, lengths.PROGRAM]


def _segments(rows: MutableCSR) -> I64Array:
    """An empty row has one too, so that it can gain arcs in place."""
    return np.maximum(-(-rows.degrees // SEGMENT), 1)


def _slices(side: Side, classes: int) -> Iterator[tuple[int, int]]:
    """Cut a side into runs of vertices, none empty, with about so many classes each."""
    cuts = np.searchsorted(side.bounds, np.arange(0, side.bounds[-1], classes))
    return itertools.pairwise(sorted({*cuts.tolist(), len(side.vertices)}))


class Searcher:
    """Runs as many groups at once as memory holds. Threads take turns."""

    def __init__(self, graph: Adjacency, gpu: Gpu) -> None:
        self._gpu, self._graph, self._n, self._turn = gpu, graph, graph.n, threading.Lock()
        self._load()

    def _load(self) -> None:
        gpu, graph = self._gpu, self._graph
        self._arrays: dict[str, DeviceArray] = {}
        self._rows: list[Struct] = []
        self._room = [_segments(rows) for rows in (graph.forward, graph.backward)[: 1 + graph.directed]]
        self._arcs = int(graph.forward.degrees.sum())
        self._frontier_room = int(self._room[0].sum())
        shared = graph.nbytes + (1 + graph.directed) * 4 * (2 * graph.n + self._arcs // SEGMENT + 1)
        each = (2 * GROUP // 8 + 3 * 4) * graph.n + 4 * self._frontier_room + (4 + SOURCE_BYTES) * GROUP
        memory = gpu.free_memory()
        require(shared + each, memory, f"searching {graph.n:,} vertices on the GPU")
        self._groups = AdaptiveSize(
            min((memory - shared) // each, MAX_GROUPS, max(1, MAX_LEVEL_ARCS // (self._arcs + 1)))
        )
        self._rows = [self._upload(rows, room) for rows, room in zip(graph[:2], self._room, strict=False)]
        self._weight = gpu.upload(graph.weight)

    def _upload(self, rows: MutableCSR, segments: I64Array) -> Struct:
        owner = np.repeat(np.arange(self._n, dtype=np.uint32), segments)
        first_segment = np.append(0, np.cumsum(segments)).astype(np.uint32)
        arrays = {**rows._asdict(), "first_segment": first_segment, "owner": owner}
        uploaded = {name: self._gpu.upload(array) for name, array in arrays.items()}
        return self._gpu.struct(PROGRAM, "SegmentedCSR", **uploaded, segments=len(owner))

    def refresh(self, changed: Vertices) -> None:
        """Only the changed rows travel, unless one has outgrown its segments."""
        gpu, sides = self._gpu, list(zip(self._graph[:2], self._room, strict=False))
        if any((rows.end[changed] - rows.begin[changed] > room[changed] * SEGMENT).any() for rows, room in sides):
            self._load()
            return
        for (rows, _), there in zip(sides, self._rows, strict=True):
            begins = rows.begin[changed]
            counts = (rows.end[changed] - begins).view(np.int64)
            bounds = np.append(0, np.cumsum(counts))
            arcs = rows.targets[np.repeat(begins.view(np.int64) - bounds[:-1], counts) + np.arange(bounds[-1])]
            old, new = (there.fields[name] for name in MutableCSR._fields), map(gpu.upload, (begins, bounds, arcs))
            grid = (-(-len(changed) // (THREADS // 32)),)
            gpu.launch(PROGRAM, "patch", grid, THREADS, *old, gpu.upload(changed), len(changed), *new)
        self._arcs = int(self._graph.forward.degrees.sum())

    def _reserve(self, groups: int) -> int:
        """Have clean arrays for up to `groups` groups, and return for how many."""
        return self._groups.retry_on_oom(self._allocate, groups)

    def _allocate(self, groups: int) -> int:
        gpu, n = self._gpu, self._n
        if not self._arrays or self._arrays["seen"].shape[0] < groups:
            self._arrays = {}
            cleared = {"seen": n * GROUP // 32, "arriving": n * GROUP // 32, "is_due": n, "counts": GROUP}
            queues = {"due": n, "reached": n, "frontier": self._frontier_room}
            arrays = {name: gpu.xp.zeros((groups, size), np.uint32) for name, size in cleared.items()}
            arrays |= {name: gpu.allocate((groups, size), np.uint32) for name, size in queues.items()}
            gpu.check_spare(SOURCE_BYTES * GROUP * groups)
            self._arrays = arrays
        return groups

    def level_sums(
        self, sources: Vertices, unit: int, tick: Tick, common: Vertices = NO_VERTICES, epilogue: Epilogue | None = None
    ) -> I64Array:
        sums = np.zeros((3, len(sources)), np.int64)
        if not len(sources):
            return sums
        with self._turn:
            width = GROUP * self._reserve(-(-len(sources) // GROUP))
            arrays, self._arrays = self._arrays, {}  # an exception leaves them in mid-search
            for first in range(0, len(sources), width):
                batch, own = sources[first : first + width], epilogue and functools.partial(epilogue, first)
                sums[:, first : first + width] = self._search(arrays, batch, common, unit, own, tick)
                tick(len(batch))
            self._arrays = arrays
        return sums

    def arrival_sums(self, sources: Vertices, unit: int, tick: Tick) -> I64Array:
        sums = self._gpu.xp.zeros((3, self._n), np.uint64)

        def add(first: int, batch: Struct, grid: tuple[int, int], level: int) -> None:
            if level != FAR:
                self._gpu.launch(PROGRAM, "add_arrivals", grid, THREADS, batch, level, unit // level, sums)

        self.level_sums(sources, unit, tick, epilogue=add)
        return self._gpu.download(sums).view(np.int64)

    def shortcuts(self, sources: Side, targets: Side, unit: int, tick: Tick) -> tuple[I64Array, I64Array]:
        gpu, sides = self._gpu, []
        for side in (sources, targets):
            arrays = {name: gpu.upload(array) for name, array in side._asdict().items()}
            changes = gpu.xp.zeros((len(side.counts), 3), np.uint64)
            sides.append(gpu.struct(PROGRAM, "Side", **arrays, changes=changes, size=len(side.vertices)))
        tables = gpu.upload(slots_of(targets, self._n)), gpu.upload(shares_for(self._n, sources, targets, unit))

        def add(first: int, batch: Struct, grid: tuple[int, int], level: int) -> None:
            shared = batch, *sides, first, *tables, level
            if level != FAR:
                gpu.launch(PROGRAM, "add_shortcuts", grid, THREADS, *shared, 0, 0)
                return
            classes = sources.bounds[min(first + grid[1] * GROUP, len(sources.vertices))] - sources.bounds[first]
            for start, stop in _slices(targets, max(MAX_UNREACHED_PAIRS // max(int(classes), 1), 1)):
                if start:
                    gpu.wait()
                    tick(0)
                gpu.launch(PROGRAM, "add_shortcuts", grid, THREADS, *shared, start, stop)

        self.level_sums(sources.vertices, unit, tick, epilogue=add)
        source_changes, target_changes = (gpu.download(side.fields["changes"]).view(np.int64) for side in sides)
        return source_changes, target_changes

    def _search(
        self,
        arrays: dict[str, DeviceArray],
        sources: Vertices,
        common: Vertices,
        unit: int,
        epilogue: Callable[[Struct, tuple[int, int], int], None] | None,
        tick: Tick,
    ) -> I64Array:
        gpu, groups = self._gpu, -(-len(sources) // GROUP)
        graph, segments = (self._rows[0], self._rows[-1]), self._rows[-1].fields["segments"]
        state, sums = gpu.xp.zeros((groups, len(STATE)), np.uint64), gpu.xp.zeros((3, groups * GROUP), np.uint64)
        fields = {"state": state, "finished": gpu.xp.zeros((groups, GROUP // 32), np.uint32)}
        batch = gpu.struct(PROGRAM, "Batch", **arrays, **fields, n=self._n, frontier_room=self._frontier_room)

        def grid(items: int, per_block: int) -> tuple[int, int]:
            """Kernels stride over their items, so a wrong guess at their number costs only time."""
            return min(items // per_block + 1, gpu.multiprocessors * BLOCKS_PER_MULTIPROCESSOR), groups

        gpu.launch(
            PROGRAM,
            "seed",
            (1, groups),
            GROUP,
            batch,
            gpu.upload(sources),
            len(sources),
            gpu.upload(common),
            len(common),
        )
        level, busy = 0, self._n + segments
        while busy:
            for _ in range(LEVELS_PER_POLL):
                if level:
                    gpu.launch(PROGRAM, "expand", grid(busy, THREADS // 32 * CHUNK), THREADS, batch, *graph)
                if level and epilogue:
                    epilogue(batch, grid(busy, THREADS // 32 * CHUNK), level)
                gpu.launch(PROGRAM, "settle", grid(busy, 2 * THREADS), THREADS, batch, *graph, self._weight)
                share = unit // max(level, 1)
                gpu.launch(PROGRAM, "tally", (1, groups), GROUP, batch, sums, level, share, self._arcs, segments)
                level += 1
            busy = self._expected_segments(gpu.download(state))
            tick(0)
        if epilogue:
            epilogue(batch, grid(self._n, THREADS // 32 * CHUNK), FAR)
        gpu.launch(PROGRAM, "wipe", grid(self._n, THREADS), THREADS, batch)
        return gpu.download(sums)[:, : len(sources)].astype(np.int64)

    def _expected_segments(self, state: I64Array) -> int:
        """Guess how many segments a group will work on in each of the next levels; 0 if all groups are done."""
        frontiers = state[:, STATE.index("FRONTIER")]
        if not frontiers.any():
            return 0
        if state[:, STATE.index("PULLING")].any():
            return int(self._rows[-1].fields["segments"])
        # Leave room for the frontier to grow, and keep the card full, so that a sudden wide level does not crawl.
        full_card = self._gpu.multiprocessors * BLOCKS_PER_MULTIPROCESSOR * (THREADS // 32 * CHUNK)
        return max(2 * int(frontiers.max()), full_card // int(np.count_nonzero(frontiers)))
