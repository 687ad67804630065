"""Finds one query's top k items by inner product, in less time than reading their factors would take.

One query uses each item once, so the time goes with the bytes. The items are kept as bytes, by falling norm. A row of
length 1 is s q + e, for bytes q, a scale s and a residual e, and so the cosine of two rows is at most

    s s′ q·q′ + |e| + (1 + |e|) |e′|.

That rules most items out, and float64 decides among the others: the result is that of `als.Ranker`, bit for bit.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import vectors as v
from coresift.kernels.als import Catalogue
from coresift.kernels.als.host.scores import UNDERFLOW, by_falling_norm, dot
from coresift.kernels.distance import Points
from coresift.kernels.jit import inner, kernel, step
from coresift.kernels.masks import lowest_bit
from coresift.kernels.rankings import NO_ITEM, key_of, score_of, sink
from coresift.kernels.types import F32Array, F64Array, I64Array, U32Array
from coresift.kernels.vectors import Vector

PANEL = v.SINGLES  # items side by side, each with four bytes at a time
ITEM_LEVELS = v.MAX_UNSIGNED_BYTE // 2  # an item's bytes are unsigned, and have this much added
QUERY_LEVELS = 127
MARGIN = 1e-5  # of a cosine, for the float32 roundings in its bound
PANELS_AT_ONCE = 64  # that are quantised together, so that their float64 copies stay in the cache
BYTE_SECONDS = 5e-11  # of one core, for each byte of a catalogue that is too large for its caches
SCALE, RESIDUAL, NORM = range(3)
"""The facts of an item. Its norm is over the largest."""


_Bytes = tuple[F32Array, tuple[float, float, float]]
"""A query's words, and what `_quantize_query` returns."""


class _Panels(NamedTuple):
    words: F32Array
    """By panel, word and item. A *word* is the bytes of four columns."""
    facts: F32Array
    """By panel, fact and item."""
    order: I64Array
    largest_norm: float


def _quantize(catalogue: Catalogue) -> _Panels:
    order, norms = by_falling_norm(catalogue)
    items, largest_norm = catalogue.items, float(norms[0]) or 1.0
    n_panels, depth = -(-len(order) // PANEL), -(-items.width // 4)
    words, facts = v.aligned((n_panels, depth, PANEL), np.float32), v.aligned((n_panels, 3, PANEL), np.float32)
    for first in range(0, n_panels, PANELS_AT_ONCE):
        panels = slice(first, min(first + PANELS_AT_ONCE, n_panels))
        positions = np.arange(panels.start * PANEL, panels.stop * PANEL).clip(max=len(order) - 1)
        some, lengths = order[positions], norms[positions]
        units = np.zeros((len(some), 4 * depth))
        units[:, : items.width] = items.rows[some] * (items.scale[some] / np.where(lengths > 0, lengths, 1))[:, None]
        scales = np.abs(units).max(axis=1, initial=MARGIN)[:, None] / ITEM_LEVELS
        whole = np.rint(units / scales)
        residuals = np.linalg.norm(units - whole * scales, axis=1)
        octets = (whole + ITEM_LEVELS).astype(np.uint8)
        words.view(np.uint32)[panels] = octets.view(np.uint32).reshape(-1, PANEL, depth).swapaxes(1, 2)
        own = np.array([scales[:, 0], residuals + MARGIN, lengths / largest_norm])
        facts[panels] = own.reshape(3, -1, PANEL).swapaxes(0, 1)
    return _Panels(words, facts, order, largest_norm)


@step
def _quantize_query(query: F32Array, length: float, octets: NDArray[np.int8]) -> tuple[float, float, float]:
    """Write the query's bytes. Return their scale, their residual, and what the items' offset adds to a product."""
    largest = 0.0
    for value in query:
        largest = max(largest, abs(np.float64(value)))
    scale, squares, total = largest / QUERY_LEVELS, 0.0, 0.0
    for column in range(len(query)):
        whole = np.rint(query[column] / scale)
        octets[column] = np.int8(whole)
        squares += (query[column] - whole * scale) ** 2
        total += whole
    return scale / length, np.sqrt(squares) / length, total * ITEM_LEVELS


@step
def _upper_bounds(words: F32Array, facts: F32Array, panel: int, query: _Bytes) -> Vector:
    """Bound the scores of a panel's items, in units of the query's length times the largest norm."""
    query_words, (scale, residual, offset) = query
    depth = words.shape[1]
    norms = v.singles(facts, (panel * 3 + NORM) * PANEL) * np.float32(1 + MARGIN)
    if not v.HAS_BYTE_PRODUCTS:
        return norms
    products = norms * np.float32(0)
    for word in range(depth):
        item_words = v.singles(words, (panel * depth + word) * PANEL)
        products = v.add_byte_products(products, item_words, v.one(query_words, word))
    scales = v.singles(facts, (panel * 3 + SCALE) * PANEL) * np.float32(scale)
    errors = v.singles(facts, (panel * 3 + RESIDUAL) * PANEL) * np.float32(1 + residual) + np.float32(residual)
    return norms * v.add_product(errors, v.from_integers(products) - np.float32(offset), scales)


@step
def _store_bounds(words: F32Array, facts: F32Array, query: _Bytes, count: int, out: F32Array) -> np.float32:
    """Write the bounds of all panels, and return a level that about `count` of them exceed."""
    highest = _upper_bounds(words, facts, 0, query)
    for panel in range(len(words)):
        bounds = _upper_bounds(words, facts, panel, query)
        v.store(out, panel * PANEL, bounds)
        highest = v.maximum(highest, bounds)
    for _ in range(min(count, PANEL - 1)):
        highest = v.where(highest < v.highest(highest), highest, np.float32(-np.inf))
    return np.float32(v.highest(highest))


@inner
def _write_in_order(heap: I64Array, indices: I64Array, scores: F32Array) -> int:
    """Empty the heap into a list, best first. Return its length."""
    count = 0
    for last in range(len(heap) - 1, -1, -1):
        indices[last], scores[last] = np.int32(~heap[0]), score_of(heap[0])
        count += heap[0] > NO_ITEM
        sink(heap[:last], heap[last])
    return count


@kernel
def _best(
    queries: F32Array,
    row: int,
    query_scale: float,
    items: F32Array,
    item_scales: F64Array,
    words: F32Array,
    facts: F32Array,
    order: I64Array,
    largest_norm: float,
    seen: U32Array,
    scratch: I64Array,
    stored: F32Array,
    indices: I64Array,
    scores: F32Array,
) -> int:
    """Write the list for ``queries[row]``, and return its length; or −1 if that row or `seen` is unfit.

    `scratch` is for the heap, the query's bytes, and a bit for each item. `stored` is for all bounds, or is empty. With
    it, the items with the highest bounds go first, which leaves few others to score.
    """
    length, depth = np.sqrt(dot(queries, row, queries, row)), words.shape[1]
    for slot in range(len(scratch)):
        scratch[slot] = 0
    heap, rest = scratch[: len(scores)], scratch[len(scores) :]
    query_words, is_seen = rest[:depth].view(np.float32), rest[depth:]
    for item in seen:
        if item >= len(items):
            return -1
        is_seen[item >> 6] |= 1 << (item & 63)
    if not 0 < length < 1e15:
        return -1
    query = query_words, _quantize_query(queries[row], length, rest[:depth].view(np.int8))
    for slot in range(len(heap)):
        heap[slot] = NO_ITEM
    unit = length * query_scale * largest_norm
    to_beat = np.float32(-np.inf)
    level = _store_bounds(words, facts, query, len(heap) + len(seen), stored) if len(stored) else to_beat
    for turn in range(2 if len(stored) else 1):
        for panel in range(len(words) if not turn or to_beat < level else 0):
            if len(stored):
                bounds = v.singles(stored, panel * PANEL)
            elif facts[panel, NORM, 0] * (1 + MARGIN) < to_beat:  # by Cauchy and Schwarz, no later item can win
                break
            else:
                bounds = _upper_bounds(words, facts, panel, query)
            lanes = ~(-2 << min(len(order) - panel * PANEL - 1, 63))  # the last panel is padded
            lanes &= v.as_bits(level < bounds) ^ -turn
            while lanes:  # each key that enters the heap may rule out more lanes
                lanes &= v.as_bits(to_beat < bounds)
                if not lanes:
                    break
                item = order[panel * PANEL + lowest_bit(lanes)]
                lanes &= lanes - 1
                if is_seen[item >> 6] >> (item & 63) & 1:
                    continue
                key = key_of(dot(queries, row, items, item) * (query_scale * item_scales[item]), item)
                if key > heap[0]:
                    sink(heap, key)
                    to_beat = np.float32((score_of(heap[0]) - UNDERFLOW) / unit - UNDERFLOW)
    return _write_in_order(heap, indices, scores)


class OneQueryRanker:
    """A `Catalogue` made ready for queries that come one at a time. It takes a third of the items' memory."""

    def __init__(self, catalogue: Catalogue) -> None:
        items: Points = catalogue.items
        self.n_candidates = len(catalogue.candidates)
        panels = _quantize(catalogue)
        self._catalogue = items.rows, items.scale, *panels
        has_equal_norms = panels.facts[-1, NORM, -1] > 1 - MARGIN  # as for cosines: no search can stop early
        self._n_stored = PANEL * len(panels.words) if has_equal_norms else 0
        self._scratch_words = items.width + len(items) // 64 + 1

    def best(
        self, queries: F32Array, row: int, scale: float, seen: U32Array, size: int
    ) -> tuple[I64Array, F32Array] | None:
        """Return the indices and scores of up to `size` items for ``queries[row] * scale``, best first, without `seen`.

        Return None if that row is all zeros, too large or not finite, or if `seen` names no item.
        """
        indices, scores = np.empty(size, np.int64), np.empty(size, np.float32)
        scratch, stored = np.empty(size + self._scratch_words, np.int64), np.empty(self._n_stored, np.float32)
        count = _best(queries, row, scale, *self._catalogue, seen, scratch, stored, indices, scores)
        if count == size:
            return indices, scores
        return None if count < 0 else (indices[:count], scores[:count])
