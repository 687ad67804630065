"""Launches triangles, best matches and random walks."""

import itertools

import numpy as np

from coresift.kernels.edges import ENDED, Pivots, Queries, Walks
from coresift.kernels.edges.host.lists import matches
from coresift.kernels.gpu import DeviceArray, Gpu, Struct
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.program import Program, text_of
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import CSRBlock
from coresift.kernels.types import I64Array

THREADS, TEAM = 256, 8
BLOCKS_PER_MULTIPROCESSOR = 4  # each has a workspace
SLOT_BYTES = 20  # in a workspace: a sum, a key, and in a hash table a name
WORKSPACE_BYTES = 2**30
SMALL_ARRAYS_BYTES = 12 * 512  # those of a single query, each of which CuPy rounds up
ENTRIES_PER_WAIT, MATCHES_PER_WAIT = 2**23, 2**29  # estimates of what a small GPU does in 0.2 s

PROGRAM = Program(text_of("rankings.cuh", "edges/cuda/lists.cu"), THREADS=THREADS, TEAM=TEAM, ENDED=ENDED)


def _uploaded(gpu: Gpu, lists: CSRBlock) -> Struct:
    arrays = {name: gpu.upload(array) for name, array in lists.rows._asdict().items()}
    sizes = {"first": lists.first, "size": lists.rows.offsets.shape[0] - 1, "weighted": lists.rows.values.shape[0] > 0}
    return gpu.struct(PROGRAM, "CSRBlock", **arrays, **sizes)


def _halves(lists: CSRBlock) -> list[CSRBlock]:
    cuts = 0, lists.rows.n // 2, lists.rows.n
    return [CSRBlock(lists.first + first, lists.rows.run(first, last)) for first, last in itertools.pairwise(cuts)]


class Closer:
    """Pivots and lists that find no room together are cut, and each piece of one meets each piece of the other."""

    def __init__(self, gpu: Gpu, n: int) -> None:
        self._gpu, self._counts = gpu, gpu.xp.zeros(n, np.uint64)
        self._held: tuple[CSRBlock, Struct] | None = None

    def hold(self, pivots: CSRBlock) -> None:
        self._pivots, self._held = pivots, None

    def close(self, lists: CSRBlock, thread_pool: ThreadPool) -> None:
        waiting = [(lists, self._pivots)]
        while waiting:
            lists, pivots = waiting.pop()
            try:
                own, held = self._both(lists, pivots)
            except MemoryError:
                weights = [some.rows.nbytes * (some.rows.n > 1) for some in (lists, pivots)]
                if not any(weights):
                    raise
                sides = (_halves(lists), [pivots]) if weights[0] > weights[1] else ([lists], _halves(pivots))
                waiting.extend(itertools.product(*sides))
                continue
            size = len(lists.rows.columns)
            for begin, end in itertools.pairwise([*range(0, size, ENTRIES_PER_WAIT), size]):
                grid = (-(-(end - begin) * TEAM // THREADS),)
                self._gpu.launch(PROGRAM, "close_triangles", grid, THREADS, own, begin, end, held, self._counts)
                self._gpu.wait()
                thread_pool.tick(0)
            del own, held

    def _both(self, lists: CSRBlock, pivots: CSRBlock) -> tuple[Struct, Struct]:
        if self._held is None or self._held[0] is not pivots:
            self._held = None
            self._held = pivots, _uploaded(self._gpu, pivots)
        return self._held[1] if lists is pivots else _uploaded(self._gpu, lists), self._held[1]

    def counts(self) -> I64Array:
        return self._gpu.download(self._counts).view(np.int64)


class Matcher:
    def __init__(self, gpu: Gpu, pivots: Pivots) -> None:
        self._gpu, self._offsets, self._lists = gpu, pivots.lists.offsets, _uploaded(gpu, CSRBlock(0, pivots.lists))
        self._sizes, self._first, self._width = gpu.upload(pivots.sizes), pivots.first, pivots.last - pivots.first
        if isinstance(pivots.lists.columns, np.ndarray):  # so that the caller can still hold fewer
            gpu.check_spare(SMALL_ARRAYS_BYTES + 2 * SLOT_BYTES * min(self._width, 2 * len(pivots.lists.columns) + 1))

    def offer(self, queries: Queries, heaps: I64Array, thread_pool: ThreadPool) -> None:
        work = matches(queries.rows, self._offsets)

        def attempt(first: int, last: int) -> None:
            some = Queries(queries.rows.run(first, last), queries.scales[first:last], queries.barred.run(first, last))
            heaps[first:last] = self._offered(some, work[first:last], heaps[first:last], thread_pool)

        for _ in AdaptiveSize(len(heaps)).runs(attempt, 0, len(heaps)):
            thread_pool.tick(0)

    def _offered(self, queries: Queries, work: I64Array, heaps: I64Array, thread_pool: ThreadPool) -> I64Array:
        """With a slot for every candidate, millions of them would leave room for only a few blocks. So rows that have
        far fewer matches get hash tables."""
        gpu, width, keys = self._gpu, self._width, self._gpu.upload(heaps)
        rows, barred = (_uploaded(gpu, CSRBlock(0, own)) for own in (queries.rows, queries.barred))
        tables = 2 * work + 1
        hashed = 2 * int(tables.max()) <= width
        slots, tables = int(tables.max()) if hashed else width, gpu.upload((tables * hashed).astype(np.uint32))
        given = {"scales": gpu.upload(queries.scales), "sizes": self._sizes, "tables": tables, "heaps": keys}
        sizes = {"width": width, "slots": slots, "places": heaps.shape[1], "jaccard": self._sizes.shape[0] > 0}
        waits = np.cumsum(work) // MATCHES_PER_WAIT
        bounds = [0, *(np.flatnonzero(np.diff(waits)) + 1).tolist(), len(heaps)]
        next_rows = gpu.upload(np.array(bounds, np.uint64))

        def workspace(blocks: int) -> dict[str, DeviceArray]:
            return {
                "sums": gpu.xp.zeros((blocks, slots), np.uint64),
                "keys": gpu.allocate((blocks, slots), np.int64),
                "names": gpu.xp.zeros((blocks, slots * hashed), np.uint32),
            }

        fitting = min(WORKSPACE_BYTES, gpu.free_memory() // 4) // (SLOT_BYTES * slots)
        held = AdaptiveSize(
            max(min(len(heaps), BLOCKS_PER_MULTIPROCESSOR * gpu.multiprocessors, fitting), 1)
        ).retry_on_oom(workspace)
        for turn, end in enumerate(bounds[1:]):
            next_row = gpu.take(next_rows, slice(turn, turn + 1))
            matching = gpu.struct(PROGRAM, "Matching", **held, **given, **sizes, first=self._first, next_row=next_row)
            gpu.launch(PROGRAM, "match_rows", held["sums"].shape[:1], THREADS, rows, end, barred, self._lists, matching)
            gpu.wait()
            thread_pool.tick(0)
        return gpu.download(keys)


def advance(gpu: Gpu, walks: Walks, lists: CSRBlock, thread_pool: ThreadPool) -> None:
    users, count = walks.at.shape
    state = gpu.struct(PROGRAM, "Walks", **walks._asdict(), each=walks.visits.shape[1], count=count)
    gpu.launch(
        PROGRAM, "advance", (-(-users * count // THREADS),), THREADS, state, users * count, _uploaded(gpu, lists)
    )
