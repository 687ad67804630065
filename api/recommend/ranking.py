"""Finds each query's top k items by inner product or cosine, in batches that fit the memory limit, on any executor."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from coresift import dispatch
from coresift.dispatch.costs import FILTERED
from coresift.dispatch.kept import Kept
from coresift.dispatch.parts import Broadcast
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels import als
from coresift.kernels.als import Catalogue, Ranker
from coresift.kernels.als.host.scores import row_norms
from coresift.kernels.distance import Points
from coresift.kernels.hardware import Hardware
from coresift.kernels.rankings import decode_keys
from coresift.kernels.sparse import CSR
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.types import F32Array, I64Array
from coresift.recommend.rating_rows import NO_VALUES, empty_rows

SECONDS_PER_PRODUCT = 1e-11  # of one core, for one factor of one pair
BATCH_SECONDS = 2.0  # of one core's work between moves of the progress bar
MIN_BATCH_QUERIES = 2**15  # if memory allows: a GPU needs that many to be busy
MAX_BATCH_BYTES = 2**29
# Memory, with the temporary copies:
QUERY_BYTES = 128  # for a query, beside its factors
SLOT_BYTES = 48  # for a slot in its list
SEEN_BYTES = 12  # for an item that it has seen
PACKED_ITEM_BYTES = 64  # for an item in a ranker, beside its factors

LoadQueries = Callable[[I64Array], tuple[Points, CSR]]
"""Takes the numbers of some queries. Returns their factors, and for each the items that it must not get."""


@dataclass(frozen=True)
class _Batch:
    """The queries of one task."""

    queries: Points
    seen: CSR

    def __len__(self) -> int:
        return len(self.queries)


def _new_ranker(catalogue: Catalogue, hardware: Hardware) -> Ranker:
    return als.get_backend(hardware).ranker(catalogue, hardware)


class _KeptItems:
    """Items that stay on a GPU between calls, with the ranker of the last call's candidates."""

    def __init__(self, items: Points, hardware: Hardware) -> None:
        self._items = items
        self._hardware = hardware
        self._uploaded = items.on(hardware)
        self._lock = threading.Lock()
        self._last: tuple[I64Array, Ranker] | None = None

    def ranker(self, candidates: I64Array) -> Ranker:
        with self._lock:
            if self._last is None or not np.array_equal(self._last[0], candidates):
                self._last = None  # before the next is packed
                self._last = candidates, _new_ranker(Catalogue(self._items, candidates, self._uploaded), self._hardware)
            return self._last[1]


def _ranker_on(executor: Executor, catalogue: Catalogue, kept: Kept, key: bytes) -> Ranker | Broadcast:
    """Return what the tasks share as their ranker: a kept one, if the job has the room."""
    if executor.has_room:
        items: _KeptItems = kept.broadcast(executor, lambda: catalogue.items, _KeptItems, key).on(executor.device)
        return items.ranker(catalogue.candidates)
    kept.yield_to(executor)
    return executor.broadcast(catalogue, _new_ranker)


def _rank_batch(batch: _Batch, executor: SerialExecutor, ranker: Ranker, size: int) -> I64Array:
    return ranker.best(batch.queries, batch.seen, size, executor)


def _slice_count(catalogue: Catalogue, batch_bytes: int, settings: Settings) -> int:
    """Return the number of slices of the catalogue. A ranker packs a copy of its slice, which must fit the limit."""
    packed_bytes = len(catalogue.candidates) * (4 * catalogue.items.width + PACKED_ITEM_BYTES)
    if not settings.memory_limit or packed_bytes <= 2 * batch_bytes:
        return 1
    return min(-(-packed_bytes // batch_bytes), len(catalogue.candidates))


def seconds_per_query(n_items: int, width: int) -> float:
    return n_items * (width + 10) * SECONDS_PER_PRODUCT


def top_items(
    load: LoadQueries,
    queries: I64Array,
    seen_counts: I64Array | int,
    catalogue: Catalogue,
    size: int,
    settings: Settings,
    kept: Kept,
    key: bytes = b"",
) -> tuple[I64Array, F32Array]:
    """Return the indices and the scores of each query's `size` best items, best first, padded with −1 and −inf.

    `queries` are the numbers to pass to `load`, and `seen_counts` the lengths of the rows that it will return for
    them. Of items with equal scores, the lower index wins.

    The items stay on a GPU in `kept`, for later calls. Those must have the same items, or else another `key`.
    """
    indices = np.full((len(queries), size), -1)
    scores = np.full((len(queries), size), -np.inf, np.float32)
    size = min(size, len(catalogue.candidates))
    if not size or not len(queries):
        return indices, scores

    width = catalogue.items.width
    query_seconds = seconds_per_query(len(catalogue.candidates), width)
    seconds = query_seconds * len(queries)
    batch_bytes = min((settings.memory_limit or MAX_BATCH_BYTES) // 4, MAX_BATCH_BYTES)
    max_batch_queries = max(MIN_BATCH_QUERIES, int(BATCH_SECONDS / query_seconds))
    # A query is charged at least its share of a full batch, so that one limit bounds both memory and time.
    fixed_bytes = max(QUERY_BYTES + 8 * width + SLOT_BYTES * size, batch_bytes // max_batch_queries)
    query_bytes = np.full(len(queries), fixed_bytes) + SEEN_BYTES * seen_counts
    total_bytes = int(query_bytes.sum())
    slices = _slice_count(catalogue, batch_bytes, settings)
    profile = FILTERED._replace(traffic=len(queries) * (4 * width + 8 * size))
    with (
        dispatch.executor(settings, seconds, 2 * catalogue.nbytes, ("als",), profile=profile, kept=kept) as executor,
        executor.progress(len(queries) * slices) as advance,
    ):
        workers = executor.count_workers(seconds, 1 + total_bytes // batch_bytes)
        rounds = [slice(None)]  # each has a batch for every worker
        if total_bytes > batch_bytes:
            rounds = [slice(*block) for block in cut_blocks(query_bytes, batch_bytes * workers)]
        for number in range(slices):
            candidates = np.ascontiguousarray(catalogue.candidates[number::slices])
            ranker = _ranker_on(executor, catalogue._replace(candidates=candidates), kept, key)
            for rows in rounds:
                batches = [_Batch(*load(some)) for some in np.array_split(queries[rows], workers) if len(some)]
                keys = np.concatenate(
                    executor.map(_rank_batch, batches, all_threads=True, ranker=ranker, size=size).collect()
                )
                # Until the last slice, `indices` holds the best keys so far.
                if number:
                    keys = np.sort(np.hstack([keys, indices[rows, :size]]))[:, size:]
                if number < slices - 1:
                    indices[rows, :size] = keys
                else:
                    indices[rows, :size], scores[rows, :size] = decode_keys(keys)
                advance(len(keys))
            del ranker  # before the next slice is packed
    return indices, scores


def unit_rows(rows: F32Array) -> Points:
    """Give each row the scale that makes its norm 1, so that inner products are cosines. A row of zeros gets 0."""
    norms = row_norms(rows)
    return Points(rows, np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0))


def most_similar(
    points: Points,
    rows: I64Array,
    excluded: I64Array | None,
    catalogue: Catalogue,
    size: int,
    settings: Settings,
    kept: Kept,
) -> tuple[I64Array, F32Array]:
    """Return `top_items` for some `rows` of `points`. Query i does not get the item ``excluded[i]``, if any."""

    def load(some: I64Array) -> tuple[Points, CSR]:
        queries = points.take(rows[some])
        if excluded is None:
            return queries, empty_rows(len(some))
        items = excluded[some]
        return queries, CSR(np.append(0, np.cumsum(items >= 0)), items[items >= 0].astype(np.uint32), NO_VALUES)

    return top_items(load, np.arange(len(rows)), int(excluded is not None), catalogue, size, settings, kept)
