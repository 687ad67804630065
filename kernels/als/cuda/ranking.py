"""Launches the rounds of top-k."""

import numpy as np

from coresift.kernels.als import Catalogue
from coresift.kernels.als.cuda.shapes import RUN, ranking_program
from coresift.kernels.als.host.scores import longest_first, scaled_lengths
from coresift.kernels.distance import Points
from coresift.kernels.distance.cuda.packing import THREADS, TILE, pack, pack_among, panels_struct, warps
from coresift.kernels.gpu import Gpu
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.pace import PRODUCTS_PER_WAIT
from coresift.kernels.rankings import NO_ITEM
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import CSR
from coresift.kernels.types import I64Array

GROWTH = 4  # of the rows so far in each round, which then marks about three times a list's size
WIDEST_ROUND = 2**16
MOST_QUERIES = 2**14  # at once: their marks take 128 MiB


class Ranker:
    def __init__(self, catalogue: Catalogue, gpu: Gpu) -> None:
        items, space = catalogue.items, catalogue.space
        needed = items.nbytes + (len(catalogue.among) + TILE) * (4 * items.width + 20)
        require(needed, gpu.free_memory(), f"ranking {len(catalogue.among):,} rows")
        self._gpu, self._catalogue, cloud = gpu, catalogue, items.on(gpu)
        order, lengths = map(gpu.upload, longest_first(catalogue))
        self._panels = panels_struct(gpu, space.metric, pack_among(gpu, space, cloud, order))
        self._fields = {"items": cloud.rows, "item_scales": cloud.scale, "order": order, "lengths": lengths}
        self._fields |= {"error": catalogue.error, "count": len(catalogue.among), "width": items.width}

    def best(self, queries: Points, seen: CSR, size: int, thread_pool: ThreadPool) -> I64Array:
        widest, keys = min(-(-len(self._catalogue.among) // TILE) * TILE, WIDEST_ROUND), []
        each = widest // 8 + 8 * (queries.width + size) + 4 * len(seen.columns) // len(queries) + 40
        require(2 * TILE * each, free := self._gpu.free_memory(), f"lists of {size:,}")
        height = min(free // (2 * each) // TILE * TILE, MOST_QUERIES)

        def attempt(top: int, bottom: int) -> I64Array:
            return self._rounds(queries.take(slice(top, bottom)), seen.run(top, bottom), size, widest, thread_pool)

        for some in AdaptiveSize(height, TILE).runs(attempt, 0, len(queries)):
            keys.append(some)
            thread_pool.tick(0)
        return np.concatenate(keys)

    def _rounds(self, queries: Points, seen: CSR, size: int, widest: int, thread_pool: ThreadPool) -> I64Array:
        gpu, program, space, count = self._gpu, ranking_program(), self._catalogue.space, len(self._catalogue.among)
        cloud, tiles = queries.on(gpu), -(-len(queries) // TILE)
        panels, heaps = (
            panels_struct(gpu, space.metric, pack(gpu, space, cloud, thread_pool)),
            gpu.upload(np.broadcast_to(NO_ITEM, len(queries) * size)),
        )
        own = {"queries": cloud.rows, "query_scales": cloud.scale, "query_lengths": gpu.upload(scaled_lengths(queries))}
        barred = {"seen_offsets": gpu.upload(seen.offsets), "seen": gpu.upload(seen.columns)}
        lists = gpu.struct(program, "Lists", **self._fields, **own, **barred, heaps=heaps, size=size)
        bars = gpu.upload(np.where(np.arange(tiles * TILE) < len(queries), np.float32("inf"), np.float32("-inf")))
        marks, left, queued = gpu.allocate(tiles * TILE * widest // 32, np.uint32), 0, 0
        while left < count:
            wide = -(-min(max((GROWTH - 1) * left, 2 * size), widest, count - left) // TILE) * TILE
            span = {"left": left, "right": min(left + wide, count), "words": wide // 32, "queries": len(queries)}
            current = gpu.struct(program, "Round", marks=marks, bars=bars, **span)
            gpu.launch(program, "mark", (tiles * -(-wide // (RUN * TILE)),), THREADS, panels, self._panels, current)
            gpu.launch(program, "choose", warps(len(queries)), THREADS, lists, current)
            left += wide
            if (queued := queued + tiles * TILE * wide * queries.width) > PRODUCTS_PER_WAIT:
                if (gpu.download(bars) == -np.inf).all():
                    break
                thread_pool.tick(queued := 0)
        return gpu.download(heaps).reshape(len(queries), size)
