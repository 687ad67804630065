"""Launches the rounds of top-k by inner product. ``ranking.cu`` describes the method."""

import numpy as np

from coresift.kernels.als import Catalogue
from coresift.kernels.als.cuda.shapes import PANELS_PER_BLOCK, ranking_program
from coresift.kernels.als.host.scores import by_falling_norm, scaled_norms
from coresift.kernels.distance import Points
from coresift.kernels.distance.cuda import fp16
from coresift.kernels.distance.cuda.packing import THREADS, TILE, pack_subset, panels_struct, warp_grid
from coresift.kernels.gpu import Gpu
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.pace import PRODUCTS_PER_WAIT
from coresift.kernels.rankings import NO_ITEM
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import CSR
from coresift.kernels.types import I64Array

GROWTH = 4  # a round multiplies the items so far by this, and so marks about 3 k of them for each query
MAX_ROUND_ITEMS = 2**16
MAX_BATCH_QUERIES = 2**14  # their marks take 128 MiB in a round of the most items


def _whole_tiles(count: int) -> int:
    """Round up to a multiple of `TILE`."""
    return -(-count // TILE) * TILE


class Ranker:
    """Implements `als.Ranker`. The items stay on the device, and the queries go there in batches."""

    def __init__(self, catalogue: Catalogue, gpu: Gpu) -> None:
        items, candidates, uploaded = catalogue
        space = catalogue.space
        needed = items.nbytes + (len(candidates) + TILE) * (4 * items.width + 20)
        require(needed, gpu.free_memory(), f"ranking {len(candidates):,} rows")
        self._gpu = gpu
        self._catalogue = catalogue
        on_device = (uploaded or items).on(gpu)
        order, norms = map(gpu.upload, by_falling_norm(catalogue))
        self._in_fp16 = fp16.pays(gpu, space, on_device, len(candidates) * MAX_BATCH_QUERIES)
        self._panels = panels_struct(gpu, space.metric, pack_subset(gpu, space, on_device, order, self._in_fp16))
        self._item_fields = {
            "items": on_device.rows,
            "item_scales": on_device.scale,
            "order": order,
            "item_norms": norms,
            "error": fp16.DOT_ERROR + 2 * catalogue.error if self._in_fp16 else catalogue.error,
            "count": len(candidates),
            "width": items.width,
        }

    def best(self, queries: Points, seen: CSR, size: int, thread_pool: ThreadPool) -> I64Array:
        widest = min(_whole_tiles(len(self._catalogue.candidates)), MAX_ROUND_ITEMS)
        # A query's marks, its row twice, its heap, and its share of the seen items.
        query_bytes = widest // 8 + 8 * (queries.width + size) + 4 * len(seen.columns) // len(queries) + 40
        free_bytes = self._gpu.free_memory()
        require(2 * TILE * query_bytes, free_bytes, f"lists of {size:,}")
        batch_size = min(free_bytes // (2 * query_bytes) // TILE * TILE, MAX_BATCH_QUERIES)

        def rank_batch(first: int, last: int) -> I64Array:
            return self._run_rounds(queries.take(slice(first, last)), seen.run(first, last), size, widest, thread_pool)

        keys = []
        for batch_keys in AdaptiveSize(batch_size, TILE).runs(rank_batch, 0, len(queries)):
            keys.append(batch_keys)
            thread_pool.tick(0)
        return np.concatenate(keys)

    def _run_rounds(self, queries: Points, seen: CSR, size: int, widest: int, thread_pool: ThreadPool) -> I64Array:
        """Return the heaps of one batch of queries. A round takes at most `widest` items."""
        gpu = self._gpu
        program = ranking_program(self._in_fp16)
        space = self._catalogue.space
        count = len(self._catalogue.candidates)
        padded_queries = _whole_tiles(len(queries))

        on_device = queries.on(gpu)
        packed = pack_subset(gpu, space, on_device, gpu.upload(range(len(queries))), self._in_fp16)
        panels = panels_struct(gpu, space.metric, packed)
        heaps = gpu.upload(np.broadcast_to(NO_ITEM, len(queries) * size))
        ranking = gpu.struct(
            program,
            "Ranking",
            **self._item_fields,
            queries=on_device.rows,
            query_scales=on_device.scale,
            query_norms=gpu.upload(scaled_norms(queries)),
            seen_offsets=gpu.upload(seen.offsets),
            seen=gpu.upload(seen.columns),
            heaps=heaps,
            size=size,
        )
        is_query = np.arange(padded_queries) < len(queries)
        thresholds = gpu.upload(np.where(is_query, np.float32("inf"), np.float32("-inf")))
        marks = gpu.allocate(padded_queries * widest // 32, np.uint32)

        begin = 0
        queued_products = 0
        while begin < count:
            width = _whole_tiles(min(max((GROWTH - 1) * begin, 2 * size), widest, count - begin))
            extent = {"begin": begin, "end": min(begin + width, count), "words": width // 32, "queries": len(queries)}
            this_round = gpu.struct(program, "Round", marks=marks, thresholds=thresholds, **extent)
            blocks = padded_queries // TILE * -(-width // (PANELS_PER_BLOCK * TILE))
            gpu.launch(program, "mark", (blocks,), THREADS, panels, self._panels, this_round)
            gpu.launch(program, "choose", warp_grid(len(queries)), THREADS, ranking, this_round)
            begin += width
            queued_products += padded_queries * width * queries.width
            if queued_products > PRODUCTS_PER_WAIT:
                if (gpu.download(thresholds) == -np.inf).all():  # every query has stopped
                    break
                queued_products = 0
                thread_pool.tick(0)
        return gpu.download(heaps).reshape(len(queries), size)
