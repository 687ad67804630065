"""Finds each query's top k items by inner product, without storing the scores.

This is an epilogue on the pairwise-distance tile, which scores a *group* of queries against a *panel* of items in
float32. That filter rules most items out, and float64 scores decide among the others. Items come by falling norm, so a
query stops at the first panel whose norms cannot reach its top k (as in LEMP: Teflioudi, Gemulla and Mykytiuk, SIGMOD
2015). A query's top k is a heap of `rankings` keys, the worst first.
"""

from typing import NamedTuple

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.als import Catalogue
from coresift.kernels.als.host.scores import UNDERFLOW, by_falling_norm, dot, scaled_norms
from coresift.kernels.distance import Metric, Points, exact_seconds
from coresift.kernels.distance.cpu.exact import ScaledRows
from coresift.kernels.distance.cpu.packing import filter_seconds, groups_of, panels_of
from coresift.kernels.distance.cpu.tile import GROUP, PANEL, Packed, sums
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.jobs import spread_range
from coresift.kernels.masks import lowest_bit
from coresift.kernels.rankings import NO_ITEM, key_of, score_of, sink
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, F64Array, I64Array

COSINE = int(Metric.COSINE)
MIN_FILTERED_QUERIES = 12  # for fewer, packing the items into panels costs more than the filter saves
MAX_GROUPS_AT_ONCE = 16  # of queries, which share each panel while it is in L1
MAX_SEEN_BITS = 2**24  # in the masks of what those queries have seen
HEAP_SLOT_SECONDS = 2e-7  # for each slot of a heap, which is filled several times over


class ItemOrder(NamedTuple):
    """The candidates by falling norm, which is their order in the panels."""

    items: I64Array
    norms: F64Array
    positions: I64Array
    """For each item of the catalogue, its position in this order, or −1 if it is no candidate."""


@step
def _exact_key(queries: ScaledRows, query: Integer, items: ScaledRows, item: Integer) -> int:
    return key_of(dot(queries[0], query, items[0], item) * (queries[1][query] * items[1][item]), item)


@kernel
def _scan(queries: ScaledRows, query: int, items: ScaledRows, candidates: I64Array, seen: CSR, heap: I64Array) -> None:
    """Fill one query's heap by scoring every candidate exactly."""
    for item in candidates:
        key = _exact_key(queries, query, items, item)
        if key > heap[0]:
            low, high = seen.offsets[query], seen.offsets[query + 1]
            while low < high:  # bisect the seen items
                middle = (low + high) // 2
                low, high = (middle + 1, high) if seen.columns[middle] < item else (low, middle)
            if low == seen.offsets[query + 1] or seen.columns[low] != item:
                sink(heap, key)


@step
def _flip_seen(seen: CSR, first: int, count: int, positions: I64Array, seen_masks: I64Array) -> None:
    """Flip the bits of the items that `count` queries from `first` have seen. A second call clears them again."""
    for query in range(count):
        for item in seen.columns[seen.offsets[first + query] : seen.offsets[first + query + 1]]:
            if positions[item] >= 0:
                seen_masks[positions[item] // PANEL, query] ^= 1 << positions[item] % PANEL


@kernel
def _filter_and_score(
    queries: ScaledRows,
    first: int,
    query_norms: F64Array,
    groups: Packed,
    items: ScaledRows,
    panels: Packed,
    item_order: ItemOrder,
    error: float,
    seen: CSR,
    seen_masks: I64Array,
    tile: F32Array,
    heaps: I64Array,
) -> None:
    """Fill the heaps of ``len(query_norms)`` queries from `first`, which are packed in `groups`.

    `seen_masks` has a word for each panel and query, and is all 0 before and after. `tile` is scratch.
    """
    order, item_norms, positions = item_order
    _flip_seen(seen, first, len(query_norms), positions, seen_masks)
    for panel in range(len(panels[0])):
        left = panel * PANEL
        real_lanes = ~(-2 << min(len(order) - left - 1, 63))  # the last panel is padded
        any_group_ran = False
        for group in range(len(groups[0])):
            top = group * GROUP
            may_improve = False
            for query in range(top, min(top + GROUP, len(query_norms))):
                best_possible = query_norms[query] * item_norms[left] * (1 + error) + UNDERFLOW
                may_improve |= best_possible >= score_of(heaps[first + query, 0])
            if not may_improve:
                continue
            any_group_ran = True
            s0, s1, s2, s3, s4, s5 = sums(COSINE, np.float32(0), groups, group, panels, panel)
            v.store(tile, 0, s0)
            v.store(tile, PANEL, s1)
            v.store(tile, 2 * PANEL, s2)
            v.store(tile, 3 * PANEL, s3)
            v.store(tile, 4 * PANEL, s4)
            v.store(tile, 5 * PANEL, s5)
            for query in range(top, min(top + GROUP, len(query_norms))):
                heap = heaps[first + query]
                lanes = real_lanes & ~seen_masks[panel, query]
                minus_scores = v.singles(tile, (query - top) * PANEL)
                margin = query_norms[query] * item_norms[left] * error + UNDERFLOW
                while True:  # each key that enters the heap may rule out more lanes
                    lanes &= v.as_bits(minus_scores < margin - score_of(heap[0]))
                    if not lanes:
                        break
                    key = _exact_key(queries, first + query, items, order[left + lowest_bit(lanes)])
                    lanes &= lanes - 1
                    if key > heap[0]:
                        sink(heap, key)
        if not any_group_ran:
            break
    _flip_seen(seen, first, len(query_norms), positions, seen_masks)


class Ranker:
    """Implements `als.Ranker`."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._items = catalogue.items.rows, catalogue.items.scale
        self._packed: tuple[Packed, ItemOrder] | None = None

    def best(self, queries: Points, seen: CSR, size: int, thread_pool: ThreadPool) -> I64Array:
        heaps = np.full((len(queries), size), NO_ITEM)
        if len(queries) < MIN_FILTERED_QUERIES:
            self._fill_by_scan(queries, seen, heaps, thread_pool)
        else:
            self._fill_by_filter(queries, seen, heaps, thread_pool)
        return heaps

    def _fill_by_scan(self, queries: Points, seen: CSR, heaps: I64Array, thread_pool: ThreadPool) -> None:
        items, candidates, _ = self._catalogue

        def job(first: int, last: int) -> None:
            for query in range(first, last):
                _scan((queries.rows, queries.scale), query, self._items, candidates, seen, heaps[query])

        seconds = len(queries) * len(candidates) * exact_seconds(Metric.DOT, items.width)
        spread_range(thread_pool, len(queries), seconds, job)

    def _fill_by_filter(self, queries: Points, seen: CSR, heaps: I64Array, thread_pool: ThreadPool) -> None:
        items, candidates, _ = self._catalogue
        space, error = self._catalogue.space, self._catalogue.error
        panels, order = self._pack(thread_pool)
        rows = queries.rows, queries.scale
        norms = scaled_norms(queries)
        batch_size = GROUP * int(np.clip(MAX_SEEN_BITS // (GROUP * len(candidates)), 1, MAX_GROUPS_AT_ONCE))

        def job(first_group: int, last_group: int) -> None:
            seen_masks = np.zeros((len(panels[0]), batch_size), np.int64)
            tile = v.aligned((GROUP, PANEL), np.float32)
            for first in range(first_group * GROUP, last_group * GROUP, batch_size):
                batch = np.arange(first, min(first + batch_size, last_group * GROUP, len(queries)))
                groups = groups_of(space, queries, batch)
                _filter_and_score(
                    rows, first, norms[batch], groups, self._items, panels, order, error, seen, seen_masks, tile, heaps
                )

        query_seconds = len(candidates) * filter_seconds(items.width) + heaps.shape[1] * HEAP_SLOT_SECONDS
        spread_range(thread_pool, -(-len(queries) // GROUP), len(queries) * query_seconds, job)

    def _pack(self, thread_pool: ThreadPool) -> tuple[Packed, ItemOrder]:
        """Return the candidates in panels, and their order there. They are packed on first use."""
        if self._packed is None:
            items = self._catalogue.items
            order, norms = by_falling_norm(self._catalogue)
            positions = np.full(len(items), -1)
            positions[order] = np.arange(len(order))
            panels = panels_of(self._catalogue.space, items, order, thread_pool)
            self._packed = panels, ItemOrder(order, norms, positions)
        return self._packed
