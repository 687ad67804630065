"""Launches triangles, best matches and random walks."""

import itertools

import numpy as np

from coresift.kernels.bfs import Integers
from coresift.kernels.edges import ENDED, Lists, Pivots, Queries, Walks
from coresift.kernels.edges.host.lists import matches
from coresift.kernels.gpu import Gpu, Struct
from coresift.kernels.hardware import Crew
from coresift.kernels.program import Program, text_of

THREADS, TEAM = 256, 8
BLOCKS_PER_MULTIPROCESSOR = 4  # each has a sum and a key for every candidate
WORKSPACE_BYTES = 2**30
ENTRIES_PER_WAIT, MATCHES_PER_WAIT = 2**23, 2**29  # estimates of what a small GPU does in 0.2 s

PROGRAM = Program(text_of("rankings.cuh", "edges/cuda/lists.cu"), THREADS=THREADS, TEAM=TEAM, ENDED=ENDED)


def _uploaded(gpu: Gpu, lists: Lists) -> Struct:
    arrays = {name: gpu.upload(array) for name, array in lists.rows._asdict().items()}
    sizes = {"first": lists.first, "size": lists.rows.offsets.shape[0] - 1, "weighted": lists.rows.values.shape[0] > 0}
    return gpu.struct(PROGRAM, "Lists", **arrays, **sizes)


class Closer:
    def __init__(self, gpu: Gpu, n: int) -> None:
        self._gpu, self._counts = gpu, gpu.xp.zeros(n, np.uint64)

    def hold(self, pivots: Lists) -> None:
        self._pivots, self._held = pivots, _uploaded(self._gpu, pivots)

    def close(self, lists: Lists, crew: Crew) -> None:
        gpu, size = self._gpu, len(lists.rows.columns)
        own = self._held if lists is self._pivots else _uploaded(gpu, lists)
        for begin, end in itertools.pairwise([*range(0, size, ENTRIES_PER_WAIT), size]):
            grid = (-(-(end - begin) * TEAM // THREADS),)
            gpu.launch(PROGRAM, "close_triangles", grid, THREADS, own, begin, end, self._held, self._counts)
            gpu.download(gpu.take(self._counts, slice(1)))
            crew.tick(0)

    def counts(self) -> Integers:
        return self._gpu.download(self._counts).view(np.int64)


class Matcher:
    def __init__(self, gpu: Gpu, pivots: Pivots) -> None:
        self._gpu, self._offsets, self._lists = gpu, pivots.lists.offsets, _uploaded(gpu, Lists(0, pivots.lists))
        self._sizes, self._first, self._width = gpu.upload(pivots.sizes), pivots.first, pivots.last - pivots.first

    def offer(self, queries: Queries, heaps: Integers, crew: Crew) -> None:
        gpu, width, keys = self._gpu, self._width, self._gpu.upload(heaps)
        rows, barred = (_uploaded(gpu, Lists(0, own)) for own in (queries.rows, queries.barred))
        fitting = min(WORKSPACE_BYTES, gpu.free_memory() // 4) // (16 * width)
        blocks = max(min(len(heaps), BLOCKS_PER_MULTIPROCESSOR * gpu.multiprocessors, fitting), 1)
        workspace = {"sums": gpu.xp.zeros((blocks, width), np.uint64), "keys": gpu.allocate((blocks, width), np.int64)}
        given = {"scales": gpu.upload(queries.scales), "sizes": self._sizes, "heaps": keys, "first": self._first}
        sizes = {"width": width, "places": heaps.shape[1], "jaccard": self._sizes.shape[0] > 0}
        waits = np.cumsum(matches(queries.rows, self._offsets)) // MATCHES_PER_WAIT
        for begin, end in itertools.pairwise([0, *(np.flatnonzero(np.diff(waits)) + 1).tolist(), len(heaps)]):
            next_row = gpu.upload(np.array([begin], np.uint64))
            matching = gpu.struct(PROGRAM, "Matching", **workspace, **given, **sizes, next_row=next_row)
            gpu.launch(PROGRAM, "match_rows", (blocks,), THREADS, rows, end, barred, self._lists, matching)
            gpu.download(next_row)
            crew.tick(0)
        heaps[:] = gpu.download(keys)


def advance(gpu: Gpu, walks: Walks, lists: Lists, crew: Crew) -> None:
    users, count = walks.at.shape
    state = gpu.struct(PROGRAM, "Walks", **walks._asdict(), each=walks.visits.shape[1], count=count)
    gpu.launch(
        PROGRAM, "advance", (-(-users * count // THREADS),), THREADS, state, users * count, _uploaded(gpu, lists)
    )
