"""The scorer of models with item-item weights (Sarwar et al., WWW 2001).

A user's scores are the product of their row of ratings and the sparse matrix of weights. The `Matcher` of
`kernels.edges` forms it, in fixed point, and keeps each row's top k. Only positive scores get on a list.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from coresift import dispatch
from coresift.data.partitions.streaming import run_length
from coresift.dispatch.kept import Kept
from coresift.dispatch.settings import Settings, current
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import edges
from coresift.kernels.edges import NO_WEIGHTS, UNIT, Matcher, Pivots, Queries
from coresift.kernels.hardware import Hardware
from coresift.kernels.rankings import NO_ITEM, decode_keys
from coresift.kernels.sparse import CSR, CSRBlock, sorts
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.sparse.rows import normalize_rows
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.recommend.history import History
from coresift.recommend.id_table import IdTable
from coresift.recommend.rating_rows import empty_rows, entries_at_once, keep_entries, stack_rows
from coresift.recommend.scorer import Lists, Mask, Scorer, Users
from coresift.recommend.sides import ITEMS, USERS

MATCH_SECONDS = 2e-9  # of one core, for one neighbour of one rated item
USUAL_RATINGS = 50  # of a user, for an estimate of time
# Memory, with the temporary copies:
NEIGHBOR_BYTES = 28  # for an entry of the sparse matrix of neighbours
ITEM_BYTES = 72  # for an item's row of it
RATING_BYTES = 48  # for a rating, when users are compared


class Neighbors(NamedTuple):
    """Row j has the items that a rating of item j counts for, and its weights for them, as padded `Lists`."""

    indices: I64Array
    weights: F32Array
    is_within_limit: bool = True
    """False for a model of shards: what grows with its items comes on top of the memory limit."""

    def require_copy(self, entry_bytes: int, doing: str) -> None:
        settings = current() if self.is_within_limit else current().unlimited
        needed = entry_bytes * self.indices.size + ITEM_BYTES * len(self.indices)
        settings.require(needed, f"{doing} the neighbours of {len(self.indices):,} items")

    def rows(self) -> CSR:
        """Return them without the padding, in float64."""
        self.require_copy(NEIGHBOR_BYTES, "listing")
        listed = self.indices >= 0
        offsets = np.append(0, np.cumsum(listed.sum(axis=1)))
        return CSR(offsets, self.indices[listed].astype(np.uint32), self.weights[listed].astype(np.float64))

    def to_sparse(self) -> "scipy.sparse.csr_matrix[Any]":
        offsets, columns, values = self.rows()
        shape = len(self.indices), len(self.indices)
        return scipy.sparse.csr_matrix((values.astype(np.float32), columns, offsets), shape).sorted_indices()


def _new_matcher(pivots: Pivots, hardware: Hardware) -> Matcher:
    return edges.get_backend(hardware).matcher(hardware, pivots)


def _match_batch(queries: Queries, executor: SerialExecutor, matcher: Matcher, size: int) -> I64Array:
    """Return each query's `size` best candidates, as keys of `kernels.rankings`."""
    heaps = np.full((queries.rows.n, size), NO_ITEM)
    matcher.offer(queries, heaps, executor)
    return heaps


def _best_matches(
    load: Callable[[I64Array], Queries], entries: I64Array, pivots: Pivots, kept: Kept, size: int, settings: Settings
) -> Lists:
    """Return the top k of a sparse product. `load` takes positions among the queries, which have so many `entries`."""
    keys = np.full((len(entries), size), NO_ITEM)
    size = min(size, pivots.last)
    if not size:
        return decode_keys(keys)
    seconds = int(entries.sum()) * len(pivots.lists.columns) / pivots.lists.n * MATCH_SECONDS
    matrix_bytes = pivots.lists.nbytes
    with (
        dispatch.executor(settings, seconds, matrix_bytes + keys.nbytes, ("edges",), kept=kept) as executor,
        executor.progress(len(entries)) as advance,
    ):
        matcher = kept.broadcast_if_room(executor, pivots, _new_matcher)
        workers = executor.count_workers(seconds, 1, traffic=matrix_bytes)
        for first, last in cut_blocks(entries + 1 + size // 8, run_length(settings.free_memory())):
            batches = [load(some) for some in np.array_split(np.arange(first, last), workers) if len(some)]
            keys[first:last, :size] = np.concatenate(
                executor.map(_match_batch, batches, all_threads=True, matcher=matcher, size=size).collect()
            )
            advance(last - first)
    return decode_keys(keys)


def _only(pivots: Pivots, candidates: I64Array) -> Pivots:
    """Return the same lists with only some of their candidates."""
    allowed = np.zeros(pivots.last, np.bool_)
    allowed[candidates] = True
    is_kept = allowed[pivots.lists.columns]
    return pivots if is_kept.all() else pivots._replace(lists=keep_entries(pivots.lists, is_kept))


def _row_sums(rows: CSR, values: NDArray[Any]) -> F64Array:
    """Sum one of `values` for each entry, by row."""
    return np.bincount(np.repeat(np.arange(rows.n), rows.counts), values, rows.n).astype(np.float64)


def _unit_rows(rows: CSR) -> CSR:
    normalized = np.empty(len(rows.values))
    normalize_rows(rows, normalized)
    return rows._replace(values=normalized)


class NeighborScorer(Scorer[IdTable]):
    """Scores by `Neighbors`. `transform` turns the values of ratings into what the weights multiply."""

    family = "edges"
    reads_ratings = True

    def __init__(
        self,
        tables: Sequence[IdTable | None],
        history: History,
        neighbors: Neighbors,
        transform: Callable[[CSR], CSR] | None = None,
    ) -> None:
        super().__init__(tables, history)
        self._neighbors = neighbors
        self._transform = transform

    def cost(self) -> tuple[float, int]:
        indices = self._neighbors.indices
        return USUAL_RATINGS * indices.shape[1] * MATCH_SECONDS, NEIGHBOR_BYTES * indices.size

    def informative(self, axis: int) -> Mask:
        return np.ones(len(self.table(axis)), np.bool_)  # no weight leads to an item of which nothing is known

    def _ratings(self, history: History, rows: I64Array) -> CSR:
        ratings = history.of_users(rows, values=True)
        return self._transform(ratings) if self._transform else ratings

    def top(self, users: Users, candidates: I64Array, size: int, settings: Settings) -> Lists:
        items, neighbors = self.table(ITEMS), self._neighbors
        largest = items.cached(
            "largest weights", lambda: np.abs(neighbors.weights).max(axis=1, initial=1, where=neighbors.indices >= 0)
        )

        def load(some: I64Array) -> Queries:
            """Scale each row so that no sum can pass UNIT, which is 1 in the matcher's fixed point."""
            users.on_batch()
            ratings = self._ratings(users.history, users.rows[some])
            values = ratings.values.astype(np.float64)
            scales = (_row_sums(ratings, np.abs(values) * largest[ratings.columns]) / UNIT).clip(min=1e-300)
            values /= np.repeat(scales, ratings.counts)
            seen = ratings if users.hides_seen else empty_rows(ratings.n)
            return Queries(ratings._replace(values=values), scales, seen._replace(values=NO_WEIGHTS))

        pivots = items.cached("pivots", lambda: Pivots(neighbors.rows(), 0, len(items), NO_WEIGHTS))
        kept = items.cached("pivots on GPUs", Kept)
        if len(candidates) < len(items):
            pivots, kept = _only(pivots, candidates), Kept()
        return _best_matches(load, users.history.counts(users.rows), pivots, kept, size, settings)

    def pair_scores(self, users: I64Array, items: I64Array) -> F64Array:
        by_target = self.table(ITEMS).cached("weights by target", lambda: self._neighbors.to_sparse().T.tocsr())
        scores = np.zeros(len(users))
        known = np.flatnonzero((users >= 0) & (items >= 0))
        entries = self.history.counts(users[known]) + np.diff(by_target.indptr)[items[known]] + 1
        for first, last in cut_blocks(entries, entries_at_once()):
            some = known[first:last]
            offsets, columns, values = self._ratings(self.history, users[some])
            ratings = scipy.sparse.csr_matrix((values, columns, offsets), (len(some), by_target.shape[1]), np.float64)
            scores[some] = np.ravel(ratings.multiply(by_target[items[some]]).sum(axis=1))
        return scores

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
        if axis == USERS:
            return self._similar_users(rows, allowed, size, include_self, settings)
        indices, weights = self._neighbors.indices[rows], self._neighbors.weights[rows]
        is_listed = (indices >= 0) & (weights > 0) & allowed[indices]
        first = np.argsort(~is_listed, axis=1, kind="stable")[:, :size]
        is_kept = np.take_along_axis(is_listed, first, 1)
        padding = (0, 0), (0, size - first.shape[1])
        indices = np.where(is_kept, np.take_along_axis(indices, first, 1), -1)
        weights = np.where(is_kept, np.take_along_axis(weights, first, 1), -np.inf)
        return np.pad(indices, padding, constant_values=-1), np.pad(weights, padding, constant_values=-np.inf)

    def _similar_users(self, rows: I64Array, allowed: Mask, size: int, include_self: bool, settings: Settings) -> Lists:
        users = self.table(USERS)

        def users_by_item() -> Pivots:
            everyone = np.arange(len(users))
            settings.require(RATING_BYTES * int(self.history.counts(everyone).sum()), f"comparing {len(users):,} users")
            by_user = _unit_rows(stack_rows(list(self.history.batches(len(users)))))
            by_item = sorts.transpose_block(CSRBlock(0, by_user), 0, len(self.table(ITEMS))).rows
            return Pivots(by_item._replace(values=by_item.values * UNIT), 0, len(users), NO_WEIGHTS)

        def load(some: I64Array) -> Queries:
            itself = CSR(np.arange(len(some) + 1), rows[some].astype(np.uint32), NO_WEIGHTS)
            excluded = empty_rows(len(some))._replace(values=NO_WEIGHTS) if include_self else itself
            ratings = _unit_rows(self.history.of_users(rows[some], values=True))
            return Queries(ratings, np.full(len(some), 1 / UNIT), excluded)

        pivots = _only(users.cached("pivots", users_by_item), np.flatnonzero(allowed))
        return _best_matches(load, self.history.counts(rows), pivots, Kept(), size, settings)
