"""`ItemScorer`: what the scorers of item-item weights share, whether those are sparse or dense."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from coresift import dispatch
from coresift.data.partitions.streaming import pieces, run_length
from coresift.dispatch.kept import Kept
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels import edges
from coresift.kernels.edges import NO_WEIGHTS, UNIT, Matcher, Pivots, Queries
from coresift.kernels.hardware import Hardware
from coresift.kernels.rankings import NO_ITEM, Keys, decode_keys
from coresift.kernels.sparse import CSR, CSRBlock, sorts
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.sparse.rows import normalize_rows
from coresift.kernels.types import F32Array, F64Array, I64Array, U32Array
from coresift.recommend.history import History
from coresift.recommend.id_table import IdTable
from coresift.recommend.rating_rows import empty_rows, keep_entries, liked_counts, stack_rows
from coresift.recommend.scorer import Lists, Mask, Scorer
from coresift.recommend.sides import ITEMS, USERS
from coresift.recommend.weighting import Summary, Weights

MATCH_SECONDS = 2e-9  # of one core, for one neighbour of one rated item
USUAL_RATINGS = 50  # of a user, for an estimate of time
RATING_BYTES = 48  # for a rating, with the temporary copies, when users are compared


class Weigher(NamedTuple):
    """Turns the values of ratings into what a model learns from, and what its weights multiply."""

    weighting: str
    summary: Summary
    item_likes: I64Array

    @classmethod
    def of(cls, weighting: str, rows: tuple[CSR, CSR], has_faded: bool) -> Self:
        """Return that of a fit on `rows`, which are by user and by item."""
        n_pairs = len(rows[USERS].values)
        total = sum(float(np.abs(piece).sum(dtype=np.float64)) for piece in pieces(rows[USERS].values))
        n_users, n_items = (int(np.count_nonzero(side.counts)) for side in rows)
        summary = Summary(n_users, n_items, n_pairs, total / n_pairs, has_faded=has_faded)
        return cls(weighting, summary, liked_counts(rows[ITEMS]))

    def for_users(self, by_user: CSR) -> Weights:
        """Return the formula for blocks of either side of these users' ratings."""
        likes = (liked_counts(by_user), self.item_likes) if self.weighting == "bm25" else None
        return Weights(self.weighting, self.summary, likes)

    def __call__(self, by_user: CSR) -> CSR:
        values: F64Array = self.for_users(by_user)(USERS, CSRBlock(0, by_user))
        return by_user._replace(values=values)


def listed_in_batches(
    executor: Executor,
    workers: int,
    task: Callable[..., Keys],
    load: Callable[[I64Array], Any],
    entries: I64Array,
    size: int,
    settings: Settings,
    **shared: Any,
) -> Keys:
    """Return ``task(load(some), executor, size=size, **shared)`` for all queries, which have so many `entries`."""
    keys = np.full((len(entries), size), NO_ITEM)
    with executor.progress(len(entries)) as advance:
        for first, last in cut_blocks(entries + 1 + size // 8, run_length(settings.free_memory())):
            batches = [load(some) for some in np.array_split(np.arange(first, last), workers) if len(some)]
            keys[first:last] = np.concatenate(
                executor.map(task, batches, all_threads=True, size=size, **shared).collect()
            )
            advance(last - first)
    return keys


def new_matcher(pivots: Pivots, hardware: Hardware) -> Matcher:
    return edges.get_backend(hardware).matcher(hardware, pivots)


def _match_batch(queries: Queries, executor: SerialExecutor, matcher: Matcher, size: int) -> Keys:
    heaps = np.full((queries.rows.n, size), NO_ITEM)
    matcher.offer(queries, heaps, executor)
    return heaps


def best_matches(
    load: Callable[[I64Array], Queries], entries: I64Array, pivots: Pivots, kept: Kept, size: int, settings: Settings
) -> Lists:
    """Return the top k of a sparse product. `load` takes positions among the queries, which have so many `entries`."""
    keys = np.full((len(entries), size), NO_ITEM)
    size = min(size, pivots.last)
    if not size:
        return decode_keys(keys)
    seconds = int(entries.sum()) * len(pivots.lists.columns) / pivots.lists.n * MATCH_SECONDS
    matrix_bytes = pivots.lists.nbytes
    with dispatch.executor(settings, seconds, matrix_bytes + keys.nbytes, ("edges",), kept=kept) as executor:
        matcher = kept.broadcast_if_room(executor, pivots, new_matcher)
        workers = executor.count_workers(seconds, 1, traffic=matrix_bytes)
        keys[:, :size] = listed_in_batches(
            executor, workers, _match_batch, load, entries, size, settings, matcher=matcher
        )
    return decode_keys(keys)


def only(pivots: Pivots, candidates: I64Array) -> Pivots:
    """Return the same lists with only some of their candidates."""
    allowed = np.zeros(pivots.last, np.bool_)
    allowed[candidates] = True
    is_kept = allowed[pivots.lists.columns]
    return pivots if is_kept.all() else pivots._replace(lists=keep_entries(pivots.lists, is_kept))


class ItemScorer(Scorer[IdTable]):
    """Scores an item by the sum, over a user's items, of the weighed rating times the weight between the two."""

    reads_ratings = True

    def __init__(self, tables: Sequence[IdTable | None], history: History, weigher: Weigher) -> None:
        super().__init__(tables, history)
        self._weigher = weigher

    def _ratings(self, history: History, rows: I64Array) -> CSR:
        """Return some users' weighed ratings, in float64."""
        return self._weigher(history.of_users(rows, values=True))

    @abc.abstractmethod
    def _top_inline(self, ratings: CSR, size: int) -> Lists:
        """Return the list for one row of weighed ratings, without those items, from this thread alone."""

    @abc.abstractmethod
    def _similar_items(self, rows: I64Array, allowed: Mask, size: int, settings: Settings) -> Lists:
        """Return the `allowed` other items to which each of `rows` has the largest positive weights."""

    def top_for_one(self, user: int, seen: U32Array, size: int, settings: Settings) -> Lists | None:
        if settings.memory_limit or not dispatch.runs_inline(settings, self.cost()[0]):
            return None
        indices, scores = self._top_inline(self._ratings(self.history, np.array([user])), size)
        count = np.count_nonzero(indices >= 0)
        return indices[0, :count], scores[0, :count]

    def similar(
        self,
        axis: int,
        rows: I64Array,
        factors: F32Array | None,
        allowed: Mask,
        size: int,
        include_self: bool,
        settings: Settings,
    ) -> Lists:
        """Items go by their weights, which never list an item for itself; users by the cosine of their ratings."""
        if axis == ITEMS:
            return self._similar_items(rows, allowed, size, settings)
        users = self.table(USERS)

        def users_by_item() -> Pivots:
            everyone = np.arange(len(users))
            settings.require(RATING_BYTES * int(self.history.counts(everyone).sum()), f"comparing {len(users):,} users")
            by_user = self._weigher(stack_rows(list(self.history.batches(len(users)))))
            normalize_rows(by_user, UNIT)
            by_item = sorts.transpose_block(CSRBlock(0, by_user), 0, len(self.table(ITEMS))).rows
            return Pivots(by_item, 0, len(users), NO_WEIGHTS)

        def load(some: I64Array) -> Queries:
            itself = CSR(np.arange(len(some) + 1), rows[some].astype(np.uint32), NO_WEIGHTS)
            excluded = empty_rows(len(some))._replace(values=NO_WEIGHTS) if include_self else itself
            ratings = self._ratings(self.history, rows[some])
            normalize_rows(ratings)
            return Queries(ratings, np.full(len(some), 1 / UNIT), excluded)

        pivots = only(users.cached("pivots", users_by_item), np.flatnonzero(allowed))
        return best_matches(load, self.history.counts(rows), pivots, Kept(), size, settings)
