"""Launches the kernels of ``lists.cu``: triangles, best matches and random walks."""

import itertools

import numpy as np

from coresift.kernels.edges import ENDED, Pivots, Queries, Walks
from coresift.kernels.gpu import DeviceArray, Gpu, Struct
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.program import Program, read_sources
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import CSRBlock
from coresift.kernels.sparse.rows import count_products
from coresift.kernels.types import I64Array

THREADS = 256
TEAM = 8  # lanes that share an intersection. Most rows are too short for a warp
BLOCKS_PER_MULTIPROCESSOR = 4  # few, since each has a workspace
SLOT_BYTES = 20  # in a workspace: a sum, a key, and in a hash table a tag
MAX_WORKSPACE_BYTES = 2**30  # of all blocks together
SMALL_ARRAYS_BYTES = 12 * 512  # those of a single query, each of which CuPy rounds up
ENTRIES_PER_WAIT, MATCHES_PER_WAIT = 2**23, 2**29  # estimates of what a small GPU does in 0.2 s

PROGRAM = Program(
    read_sources("rankings.cuh", "draws.cuh", "edges/cuda/lists.cu"), THREADS=THREADS, TEAM=TEAM, ENDED=ENDED
)


def _upload(gpu: Gpu, block: CSRBlock) -> Struct:
    offsets, columns, values = block.rows
    return gpu.struct(
        PROGRAM,
        "CSRBlock",
        offsets=gpu.upload(offsets),
        columns=gpu.upload(columns),
        values=gpu.upload(values),
        first=block.first,
        size=offsets.shape[0] - 1,
        weighted=values.shape[0] > 0,
    )


def _halves(block: CSRBlock) -> list[CSRBlock]:
    cuts = 0, block.rows.n // 2, block.rows.n
    return [CSRBlock(block.first + first, block.rows.run(first, last)) for first, last in itertools.pairwise(cuts)]


def _split_larger(block: CSRBlock, pivots: CSRBlock) -> list[tuple[CSRBlock, CSRBlock]]:
    """Return two pairs that together do the work of this one, or none if both sides are single rows."""
    block_bytes, pivot_bytes = (side.rows.nbytes if side.rows.n > 1 else 0 for side in (block, pivots))
    if block_bytes > pivot_bytes:
        return [(half, pivots) for half in _halves(block)]
    return [(block, half) for half in _halves(pivots)] if pivot_bytes else []


class TriangleCounter:
    """Implements `edges.TriangleCounter`. If a block and the pivots do not both fit the GPU, the larger is halved."""

    def __init__(self, gpu: Gpu, n: int) -> None:
        self._gpu = gpu
        self._counts = gpu.xp.zeros(n, np.uint64)
        self._uploaded: tuple[CSRBlock, Struct] | None = None
        """The pivots, or the piece of them, that are on the GPU now."""

    def hold(self, pivots: CSRBlock) -> None:
        self._pivots = pivots
        self._uploaded = None

    def count(self, block: CSRBlock, thread_pool: ThreadPool) -> None:
        gpu = self._gpu
        waiting = [(block, self._pivots)]
        while waiting:
            block, pivots = waiting.pop()
            try:
                gpu_block, gpu_pivots = self._upload_pair(block, pivots)
            except MemoryError:
                smaller = _split_larger(block, pivots)
                if not smaller:
                    raise
                waiting += smaller
                continue
            size = len(block.rows.columns)
            for begin, end in itertools.pairwise([*range(0, size, ENTRIES_PER_WAIT), size]):
                grid = (-(-(end - begin) * TEAM // THREADS),)
                gpu.launch(PROGRAM, "count_triangles", grid, THREADS, gpu_block, begin, end, gpu_pivots, self._counts)
                gpu.wait()
                thread_pool.tick(0)
            del gpu_block, gpu_pivots  # before the next pair is uploaded

    def _upload_pair(self, block: CSRBlock, pivots: CSRBlock) -> tuple[Struct, Struct]:
        if self._uploaded is None or self._uploaded[0] is not pivots:
            self._uploaded = None  # free the old pivots first
            self._uploaded = pivots, _upload(self._gpu, pivots)
        gpu_pivots = self._uploaded[1]
        gpu_block = gpu_pivots if block is pivots else _upload(self._gpu, block)
        return gpu_block, gpu_pivots

    def totals(self) -> I64Array:
        return self._gpu.download(self._counts).view(np.int64)


class Matcher:
    """Implements `edges.Matcher`. Each row of `best` is a heap, and each block of threads sums in its own workspace.

    With a slot for every candidate, millions of candidates would leave memory for only a few workspaces. So queries
    that have far fewer matches than there are candidates sum in hash tables.
    """

    def __init__(self, gpu: Gpu, pivots: Pivots) -> None:
        self._gpu = gpu
        self._offsets = pivots.lists.offsets
        lists = pivots.lists._replace(values=pivots.lists.values.astype(np.float64, copy=False))
        self._pivots = _upload(gpu, CSRBlock(0, lists))
        self._sizes = gpu.upload(pivots.sizes)
        self._scales = gpu.upload(pivots.scales)
        self._overlap = pivots.overlap
        self._first = pivots.first
        self._n_candidates = pivots.last - pivots.first
        if isinstance(pivots.lists.columns, np.ndarray):  # fail now, while the caller can still hold fewer pivots
            slots = min(self._n_candidates, 2 * len(pivots.lists.columns) + 1)
            gpu.check_spare(SMALL_ARRAYS_BYTES + 2 * SLOT_BYTES * slots)

    def offer(self, queries: Queries, best: I64Array, thread_pool: ThreadPool) -> None:
        n_matches = count_products(queries.rows, self._offsets)

        def attempt(first: int, last: int) -> None:
            own = slice(first, last)
            batch = Queries(queries.rows.run(first, last), queries.scales[own], queries.excluded.run(first, last))
            best[own] = self._match(batch, n_matches[own], best[own], thread_pool)

        for _ in AdaptiveSize(len(best)).runs(attempt, 0, len(best)):
            thread_pool.tick(0)

    def _match(self, queries: Queries, n_matches: I64Array, best: I64Array, thread_pool: ThreadPool) -> I64Array:
        """Return `best` after the queries' candidates were offered to it. It is not changed, so this can be retried."""
        gpu = self._gpu
        heaps = gpu.upload(best)
        rows = _upload(gpu, CSRBlock(0, queries.rows))
        excluded = _upload(gpu, CSRBlock(0, queries.excluded))
        table_sizes = 2 * n_matches + 1
        hashed = 2 * int(table_sizes.max()) <= self._n_candidates
        slots = int(table_sizes.max()) if hashed else self._n_candidates
        fields = {
            "table_sizes": gpu.upload((table_sizes if hashed else np.zeros_like(table_sizes)).astype(np.uint32)),
            "scales": gpu.upload(queries.scales),
            "sizes": self._sizes,
            "heaps": heaps,
            "first": self._first,
            "n_candidates": self._n_candidates,
            "slots": slots,
            "k": best.shape[1],
            "jaccard": self._sizes.shape[0] > 0,
            "candidate_scales": self._scales,
            "has_candidate_scales": self._scales.shape[0] > 0,
            "overlap_bits": self._overlap.bits,
            "min_overlap": self._overlap.minimum,
            "shrinkage": self._overlap.shrinkage,
        }
        # A launch takes the queries between two bounds. Its blocks draw them from a counter that starts at the first.
        launch_of_query = np.cumsum(n_matches) // MATCHES_PER_WAIT
        bounds = [0, *(np.flatnonzero(np.diff(launch_of_query)) + 1).tolist(), len(best)]
        next_rows = gpu.upload(np.array(bounds, np.uint64))
        workspace = self._allocate_workspace(len(best), slots, hashed)
        grid = workspace["sums"].shape[:1]
        for launch, end in enumerate(bounds[1:]):
            next_row = gpu.take(next_rows, slice(launch, launch + 1))
            matching = gpu.struct(PROGRAM, "Matching", **workspace, **fields, next_row=next_row)
            gpu.launch(PROGRAM, "match_rows", grid, THREADS, rows, end, excluded, self._pivots, matching)
            gpu.wait()
            thread_pool.tick(0)
        return gpu.download(heaps)

    def _allocate_workspace(self, n_queries: int, slots: int, hashed: bool) -> dict[str, DeviceArray]:
        """Return the workspace's arrays, with a row of `slots` for as many blocks as are useful and fit."""
        gpu = self._gpu

        def allocate(n_blocks: int) -> dict[str, DeviceArray]:
            return {
                "sums": gpu.xp.zeros((n_blocks, slots), np.uint64),
                "keys": gpu.allocate((n_blocks, slots), np.int64),
                "tags": gpu.xp.zeros((n_blocks, slots if hashed else 0), np.uint32),
            }

        fitting = min(MAX_WORKSPACE_BYTES, gpu.free_memory() // 4) // (SLOT_BYTES * slots)
        wanted = min(n_queries, BLOCKS_PER_MULTIPROCESSOR * gpu.multiprocessors, fitting)
        return AdaptiveSize(max(wanted, 1)).retry_on_oom(allocate)


def advance_walks(gpu: Gpu, walks: Walks, block: CSRBlock, thread_pool: ThreadPool) -> None:
    n_users, n_walks = walks.at.shape
    state = gpu.struct(PROGRAM, "Walks", **walks._asdict(), n_visits=walks.visits.shape[1], n_walks=n_walks)
    threads = n_users * n_walks
    gpu.launch(PROGRAM, "advance_walks", (-(-threads // THREADS),), THREADS, state, threads, _upload(gpu, block))
