"""The scorer of models with item-item weights (Sarwar et al., WWW 2001).

A user's scores are the product of their row of ratings and the sparse matrix of weights. The `Matcher` of
`kernels.edges` forms it, in fixed point, and keeps each row's top k. Only positive scores get on a list.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from coresift.data.archive import expect
from coresift.dispatch.kept import Kept
from coresift.dispatch.settings import Settings, current
from coresift.kernels.edges import NO_WEIGHTS, UNIT, Pivots, Queries
from coresift.kernels.hardware import Cpu
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.rankings import NO_ITEM, decode_keys
from coresift.kernels.sparse import CSR
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.recommend.history import History
from coresift.recommend.id_table import IdTable
from coresift.recommend.item_scorer import (
    MATCH_SECONDS,
    USUAL_RATINGS,
    ItemScorer,
    Weigher,
    best_matches,
    new_matcher,
    only,
)
from coresift.recommend.model_file import Archive
from coresift.recommend.rating_rows import empty_rows, entries_at_once, row_sums
from coresift.recommend.scorer import Lists, Mask, Users
from coresift.recommend.sides import ITEMS

# Memory, with the temporary copies:
NEIGHBOR_BYTES = 28  # for an entry of the sparse matrix of neighbours
ITEM_BYTES = 72  # for an item's row of it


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

    def to_sparse(self, n_items: int) -> "scipy.sparse.csr_matrix[Any]":
        offsets, columns, values = self.rows()
        return scipy.sparse.csr_matrix(
            (values.astype(np.float32), columns, offsets), (n_items, n_items)
        ).sorted_indices()

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Return what a model's file holds of them."""
        return {"neighbors": self.indices, "weights": self.weights}

    @classmethod
    def read(cls, archive: Archive, n_items: int) -> Self:
        indices, weights = archive["neighbors"], archive["weights"]
        expect(indices.dtype == np.int64 and weights.dtype == np.float32)
        expect(indices.ndim == 2 and indices.shape == weights.shape and len(indices) == n_items)
        expect(indices.min() >= -1 and indices.max() < n_items and (np.isfinite(weights) | (indices < 0)).all())
        return cls(indices, weights)


class NeighborScorer(ItemScorer):
    """Scores by `Neighbors`."""

    family = "edges"

    def __init__(
        self, tables: Sequence[IdTable | None], history: History, weigher: Weigher, neighbors: Neighbors
    ) -> None:
        super().__init__(tables, history, weigher)
        self._neighbors = neighbors

    def cost(self) -> tuple[float, int]:
        indices = self._neighbors.indices
        return USUAL_RATINGS * indices.shape[1] * MATCH_SECONDS, NEIGHBOR_BYTES * indices.size

    def informative(self, axis: int) -> Mask:
        return np.ones(len(self.table(axis)), np.bool_)  # no weight leads to an item of which nothing is known

    def _pivots(self) -> Pivots:
        items = self.table(ITEMS)
        return items.cached("pivots", lambda: Pivots(self._neighbors.rows(), 0, len(items), NO_WEIGHTS))

    def _queries(self, ratings: CSR, hides_seen: bool) -> Queries:
        """Scale each row so that no sum can pass UNIT, which is 1 in the matcher's fixed point."""
        indices, weights, _ = self._neighbors
        largest = self.table(ITEMS).cached(
            "largest weights", lambda: np.abs(weights).max(axis=1, initial=1, where=indices >= 0)
        )
        scales = (row_sums(ratings, np.abs(ratings.values) * largest[ratings.columns]) / UNIT).clip(min=1e-300)
        values = ratings.values / np.repeat(scales, ratings.counts)
        seen = ratings if hides_seen else empty_rows(ratings.n)
        return Queries(ratings._replace(values=values), scales, seen._replace(values=NO_WEIGHTS))

    def top(self, users: Users, candidates: I64Array, size: int, settings: Settings) -> Lists:
        def load(some: I64Array) -> Queries:
            users.on_batch()
            return self._queries(self._ratings(users.history, users.rows[some]), users.hides_seen)

        items = self.table(ITEMS)
        pivots, kept = self._pivots(), items.cached("pivots on GPUs", Kept)
        if len(candidates) < len(items):
            pivots, kept = only(pivots, candidates), Kept()
        return best_matches(load, users.history.counts(users.rows), pivots, kept, size, settings)

    def _top_inline(self, ratings: CSR, size: int) -> Lists:
        keys = np.full((1, size), NO_ITEM)
        matcher = self.table(ITEMS).cached("matcher", lambda: new_matcher(self._pivots(), Cpu()))
        matcher.offer(self._queries(ratings, hides_seen=True), keys, ONE_THREAD)
        return decode_keys(keys)

    def pair_scores(self, users: I64Array, items: I64Array) -> F64Array:
        table = self.table(ITEMS)
        by_target = table.cached("weights by target", lambda: self._neighbors.to_sparse(len(table)).T.tocsr())
        scores = np.zeros(len(users))
        known = np.flatnonzero((users >= 0) & (items >= 0))
        entries = self.history.counts(users[known]) + np.diff(by_target.indptr)[items[known]] + 1
        for first, last in cut_blocks(entries, entries_at_once()):
            some = known[first:last]
            offsets, columns, values = self._ratings(self.history, users[some])
            ratings = scipy.sparse.csr_matrix((values, columns, offsets), (len(some), by_target.shape[1]), np.float64)
            scores[some] = np.ravel(ratings.multiply(by_target[items[some]]).sum(axis=1))
        return scores

    def _similar_items(self, rows: I64Array, allowed: Mask, size: int, settings: Settings) -> Lists:
        indices, weights = self._neighbors.indices[rows], self._neighbors.weights[rows]
        is_listed = (indices >= 0) & (weights > 0) & allowed[indices]
        first = np.argsort(~is_listed, axis=1, kind="stable")[:, :size]
        is_kept = np.take_along_axis(is_listed, first, 1)
        padding = (0, 0), (0, size - first.shape[1])
        indices = np.where(is_kept, np.take_along_axis(indices, first, 1), -1)
        weights = np.where(is_kept, np.take_along_axis(weights, first, 1), -np.inf)
        return np.pad(indices, padding, constant_values=-1), np.pad(weights, padding, constant_values=-np.inf)
