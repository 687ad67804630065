"""Top-k by inner product: an epilogue on the distance tile, which stores no score.

The tile rules most rows out, and exact scores decide. Rows come longest first, so a query stops at the first panel
whose lengths cannot reach its list (as in LEMP: Teflioudi, Gemulla and Mykytiuk, SIGMOD 2015).
A list is a heap of keys.
"""

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import vectors as v
from coresift.kernels.als import Catalogue
from coresift.kernels.als.host.scores import UNDERFLOW, dot, longest_first, scaled_lengths
from coresift.kernels.distance import Metric, Points
from coresift.kernels.distance.cpu.exact import ScaledRows as Scaled
from coresift.kernels.distance.cpu.packing import exact_seconds, filter_seconds, groups_of, panels_of
from coresift.kernels.distance.cpu.tile import GROUP, PANEL, Packed, sums
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.jobs import spread_range
from coresift.kernels.masks import lowest_bit
from coresift.kernels.rankings import NO_ITEM, key_of, score_of, sink
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F64Array, I64Array

COSINE = int(Metric.COSINE)
FEWEST_SCREENED = 12  # queries: for fewer, packing the items costs more than the tile saves
GROUPS_AT_ONCE = 16  # of queries, which share each panel while it is in L1
BARRED_BITS = 2**24  # for the seen items of those queries
PLACE_SECONDS = 2e-7  # for each place in a list, which is filled several times over

Order = tuple[I64Array, F64Array, I64Array]
"""The rows in the panels' order, their lengths, and each row's place in that order, or −1."""


@step
def _key(queries: Scaled, query: Integer, items: Scaled, item: Integer) -> int:
    return key_of(dot(queries[0], query, items[0], item) * (queries[1][query] * items[1][item]), item)


@kernel
def _scan(queries: Scaled, query: int, items: Scaled, among: I64Array, seen: CSR, heap: I64Array) -> None:
    """Score each row exactly: for so few queries that packing would cost more."""
    for item in among:
        key = _key(queries, query, items, item)
        if key > heap[0]:
            low, high = seen.offsets[query], seen.offsets[query + 1]
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if seen.columns[middle] < item else (low, middle)
            if low == seen.offsets[query + 1] or seen.columns[low] != item:
                sink(heap, key)


@step
def _flip_seen(seen: CSR, first: int, count: int, places: I64Array, barred: NDArray[np.int64]) -> None:
    for own in range(count):
        for item in seen.columns[seen.offsets[first + own] : seen.offsets[first + own + 1]]:
            if places[item] >= 0:
                barred[places[item] // PANEL, own] ^= 1 << places[item] % PANEL


@kernel
def _screen(
    queries: Scaled,
    first: int,
    lengths: F64Array,
    groups: Packed,
    items: Scaled,
    panels: Packed,
    listed: Order,
    error: float,
    seen: CSR,
    barred: NDArray[np.int64],
    low: NDArray[np.float32],
    heaps: I64Array,
) -> None:
    """Rank for the queries from `first` that have `lengths`. `barred` has a word for each panel and query, all 0."""
    order, reach, places = listed
    _flip_seen(seen, first, len(lengths), places, barred)
    for panel in range(len(panels[0])):
        left, going = panel * PANEL, False
        inside = ~(-2 << min(len(order) - left - 1, 63))
        for group in range(len(groups[0])):
            top, hopeful = group * GROUP, False
            for own in range(top, min(top + GROUP, len(lengths))):
                hopeful |= lengths[own] * reach[left] * (1 + error) + UNDERFLOW >= score_of(heaps[first + own, 0])
            if not hopeful:
                continue
            going = True
            s0, s1, s2, s3, s4, s5 = sums(COSINE, np.float32(0), groups, group, panels, panel)
            v.store(low, 0, s0)
            v.store(low, PANEL, s1)
            v.store(low, 2 * PANEL, s2)
            v.store(low, 3 * PANEL, s3)
            v.store(low, 4 * PANEL, s4)
            v.store(low, 5 * PANEL, s5)
            for own in range(top, min(top + GROUP, len(lengths))):
                heap, lanes = heaps[first + own], inside & ~barred[panel, own]
                negated, margin = v.singles(low, (own - top) * PANEL), lengths[own] * reach[left] * error + UNDERFLOW
                while True:
                    lanes &= v.as_bits(negated < margin - score_of(heap[0]))
                    if not lanes:
                        break
                    key, lanes = _key(queries, first + own, items, order[left + lowest_bit(lanes)]), lanes & (lanes - 1)
                    if key > heap[0]:
                        sink(heap, key)
        if not going:
            break
    _flip_seen(seen, first, len(lengths), places, barred)


class Ranker:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, self._items = catalogue, (catalogue.items.rows, catalogue.items.scale)
        self._packed: tuple[Packed, Order] | None = None

    def best(self, queries: Points, seen: CSR, size: int, thread_pool: ThreadPool) -> I64Array:
        (items, among), own = self._catalogue, (queries.rows, queries.scale)
        heaps = np.full((len(queries), size), NO_ITEM)

        def scan(first: int, last: int) -> None:
            for query in range(first, last):
                _scan(own, query, self._items, among, seen, heaps[query])

        if len(queries) < FEWEST_SCREENED:
            spread_range(
                thread_pool, len(queries), len(queries) * len(among) * exact_seconds(Metric.DOT, items.width), scan
            )
            return heaps
        (panels, listed), lengths = self._pack(thread_pool), scaled_lengths(queries)
        space, error = self._catalogue.space, self._catalogue.error
        height = GROUP * int(np.clip(BARRED_BITS // (GROUP * len(among)), 1, GROUPS_AT_ONCE))

        def screen(first: int, last: int) -> None:
            scratch = np.zeros((len(panels[0]), height), np.int64), v.aligned((GROUP, PANEL), np.float32)
            for top in range(first * GROUP, last * GROUP, height):
                some = np.arange(top, min(top + height, last * GROUP, len(queries)))
                groups = groups_of(space, queries, some)
                _screen(own, top, lengths[some], groups, self._items, panels, listed, error, seen, *scratch, heaps)

        each = len(among) * filter_seconds(items.width) + size * PLACE_SECONDS
        spread_range(thread_pool, -(-len(queries) // GROUP), len(queries) * each, screen)
        return heaps

    def _pack(self, thread_pool: ThreadPool) -> tuple[Packed, Order]:
        if self._packed is None:
            items, (order, reach) = self._catalogue.items, longest_first(self._catalogue)
            places = np.full(len(items), -1)
            places[order] = np.arange(len(order))
            self._packed = panels_of(self._catalogue.space, items, order, thread_pool), (order, reach, places)
        return self._packed
