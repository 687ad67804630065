"""Finds each item's most similar items, by pivots (Kyrola, Blelloch and Guestrin, OSDI 2012).

Two items are similar if the same users rated them. As many items as fit in memory are held as *pivots*, in a list for
each user. Then every item's row of users streams past them, is scored against the pivots on those users' lists, and
keeps its top k so far. This repeats until every item has been a pivot.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coresift import dispatch
from coresift.data.partitions.streaming import MAX_RUN_EDGES, free_bytes_on, is_on_disk, load_rows, prefetched
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import edges
from coresift.kernels.edges import NO_WEIGHTS, Pivots, Queries
from coresift.kernels.rankings import NO_ITEM, decode_in_place
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import CSR, CSRBlock
from coresift.kernels.sparse.cuts import cut_blocks, even_cuts
from coresift.kernels.sparse.sorts import transpose_block
from coresift.recommend.measures import Measure
from coresift.recommend.neighbor_scorer import Neighbors
from coresift.recommend.scorer import Lists

MATCH_SECONDS = 1e-9  # of one core, for one pair of a user's items
SCORE_COST = 2  # of scoring an item that was matched, in matches
# Memory, with the temporary copies:
PIVOT_ENTRY_BYTES = 64  # of free memory for each rating of the pivots
STREAMED_ENTRY_BYTES = 256  # and for each rating of a block that streams past them
SLOT_BYTES = 48  # for a slot in an item's list
ID_BYTES = 64  # for a user or an item
RATING_BYTES = 16  # for a rating's two entries: in the rows by user, and in those by item


class _Items(NamedTuple):
    """What every worker is sent: all items' ratings, and how to compare them."""

    rows: CSR
    """A row of users for each item. The entries may be on disk."""
    n_users: int
    measure: Measure
    used_bytes: int
    """How much of the memory limit the call has taken already."""

    @property
    def nbytes(self) -> int:
        return self.rows.offsets.nbytes if is_on_disk(self.rows) else self.rows.nbytes

    def _load(self, first: int, last: int) -> CSRBlock:
        return CSRBlock(first, load_rows(self.rows.run(first, last)))

    def pivots(self, first: int, last: int) -> Pivots:
        """Return a range of items as a list for each user."""
        rows, sizes, scales = self.measure.as_candidates(self._load(first, last))
        by_user = transpose_block(CSRBlock(first, rows), 0, self.n_users).rows
        return Pivots(by_user, first, last, sizes, scales, self.measure.overlap)

    def queries(self, first: int, last: int) -> Queries:
        """Return a range of items to stream past the pivots. None of them may get itself."""
        itself = CSR(np.arange(last - first + 1), np.arange(first, last, dtype=np.uint32), NO_WEIGHTS)
        return Queries(*self.measure.as_queries(self._load(first, last)), itself)


def _best_lists(own: range, executor: SerialExecutor, items: _Items, size: int) -> Lists:
    """Return the `size` best neighbours of one worker's `own` items."""
    hardware = executor.device.open()
    counts = items.rows.counts
    n = len(counts)
    heaps = np.full((len(own), size), NO_ITEM)
    free_bytes = free_bytes_on(hardware)
    free_bytes = max(free_bytes - items.used_bytes, free_bytes // 8)
    streamed = cut_blocks(
        counts[own.start : own.stop], min(free_bytes // STREAMED_ENTRY_BYTES, MAX_RUN_EDGES), own.start
    )

    def hold_pivots(first: int, last: int) -> tuple[int, int, edges.Matcher]:
        return first, last, edges.get_backend(hardware).matcher(hardware, items.pivots(first, last))

    max_pivots = AdaptiveSize(n)  # it shrinks if the device runs out of memory
    for block in cut_blocks(counts, free_bytes // PIVOT_ENTRY_BYTES):
        for first_pivot, last_pivot, matcher in max_pivots.runs(hold_pivots, *block):
            loading: Iterator[Queries] = itertools.starmap(items.queries, streamed)
            loading = prefetched(loading) if len(streamed) > 1 else loading
            for (first, last), queries in zip(streamed, loading, strict=True):
                matcher.offer(queries, heaps[first - own.start : last - own.start], executor)
                # These items are done by the pivots' share of all items.
                executor.tick((last - first) * last_pivot // n - (last - first) * first_pivot // n)
            del matcher  # free these pivots before the next are made
    return decode_in_place(heaps, executor)


def find_neighbors(rows: tuple[CSR, CSR], k: int, measure: Measure, settings: Settings) -> Neighbors:
    """Return each item's `k` most similar others, from the ratings by user and by item."""
    by_user, by_item = rows
    n = by_item.n
    size = min(k, n)

    result_bytes = SLOT_BYTES * n * size + ID_BYTES * (n + by_user.n)
    purpose = f"finding {k:,} neighbours for {n:,} items"
    used_bytes = 0
    if is_on_disk(by_user):  # the ratings stay on disk, and the result comes on top of the limit
        settings.unlimited.require(result_bytes, purpose)
    else:
        needed = result_bytes + RATING_BYTES * len(by_user.columns)
        settings.require(needed, purpose)
        if settings.memory_limit is not None and settings.client is None:  # the task runs within this same limit
            used_bytes = needed

    items = _Items(by_item, by_user.n, measure, used_bytes)
    seconds = float(np.square(by_user.counts, dtype=np.float64).sum()) * MATCH_SECONDS
    with dispatch.executor(settings, seconds, result_bytes, ("edges",)) as executor, executor.progress(n):
        workers = executor.count_workers(seconds, 1, traffic=items.nbytes)
        matches = by_item.counts * (seconds / MATCH_SECONDS / by_item.offsets[-1])
        work = matches + SCORE_COST * np.minimum(matches, n) + 1
        bounds = np.unique(even_cuts(work, workers)).tolist() if workers > 1 else [0, n]
        ranges = list(itertools.starmap(range, itertools.pairwise(bounds)))
        parts = executor.map(
            _best_lists, ranges, all_threads=True, items=executor.broadcast(items), size=size
        ).collect()
    indices, scores = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    return Neighbors(indices, scores, is_within_limit=not is_on_disk(by_user))
