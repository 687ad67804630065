"""The scorers of models with factors: a score is the inner product of a user's row and an item's.

A model of ratings works on standardised ones. Its rows have two more columns than factors:

    a user's row     factors, bias, 1
    an item's row    factors, 1, bias

So a prediction is one inner product too, and a bias is solved together with its factors. The column of 1 is *pinned*.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift import dispatch
from coresift.dispatch.kept import Kept
from coresift.dispatch.settings import Settings, current
from coresift.kernels import disk
from coresift.kernels.als import Catalogue
from coresift.kernels.als.host.one_query import BYTE_SECONDS, OneQueryRanker
from coresift.kernels.als.host.scores import dots
from coresift.kernels.distance import Points
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, F64Array, I64Array, U32Array
from coresift.recommend.factor_table import FactorTable
from coresift.recommend.history import History
from coresift.recommend.ranking import most_similar, seconds_per_query, top_items, unit_rows
from coresift.recommend.scorer import Lists, Mask, Scorer, Users
from coresift.recommend.sides import ITEMS, USERS

LATENT = slice(-2)
"""The columns of a row for ratings that hold its factors."""
BIAS = (-2, -1)
"""For each axis, the column of its bias."""


def _one_query_ranker(
    table: FactorTable, name: str, catalogue: Callable[[], Catalogue], settings: Settings
) -> OneQueryRanker | None:
    """Return the ranker that is cached as `name`. The second call makes it: for one list, that would not pay."""
    slot: list[OneQueryRanker | None] = table.cached(name, list)
    if settings.memory_limit or not dispatch.runs_inline(settings, len(table) * table.width * BYTE_SECONDS):
        return None
    if len(slot) == 1 and len((items := catalogue()).candidates):
        slot.append(OneQueryRanker(items))
    elif not slot:
        slot.append(None)
    return slot[-1]


class FactorScorer(Scorer[FactorTable]):
    """Ranks by inner product, and finds similar rows by cosine."""

    family = "als"

    def cost(self) -> tuple[float, int]:
        items = self.table(ITEMS).float32
        return seconds_per_query(*items.shape), 2 * items.nbytes

    def _item_rows(self) -> F32Array:
        """Return the rows whose inner products with the `_query_rows` order the lists."""
        return self.table(ITEMS).float32

    def _query_rows(self, users: I64Array | slice, solved: F32Array | None = None) -> F32Array:
        """Return a row for each of some users, whose factors may have been `solved` afresh."""
        if isinstance(users, slice):  # of one user, whose row the ranker checks
            return np.array(self.table(USERS).factors[users], np.float32)
        return self.table(USERS).float32_rows(users) if solved is None else solved

    def top(self, users: Users, candidates: I64Array, size: int, settings: Settings) -> Lists:
        def load(some: I64Array) -> tuple[Points, CSR]:
            solved = None if users.factors is None else users.factors[some]
            return Points.unscaled(self._query_rows(users.indices[some], solved)), users.seen(some)

        is_one_new_user = len(users.rows) == 1 and users.factors is not None and self._item_facts is None
        ranker = self._ranker(settings) if is_one_new_user else None
        if ranker and ranker.n_candidates == len(candidates):  # they are among the informative items, so they are all
            query, seen = load(np.zeros(1, np.int64))
            found = ranker.best(np.array(query.rows, np.float32), 0, 1.0, np.array(seen.columns), size)
            if found and len(found[0]) == size:
                return found[0][None], found[1][None]
        kept = self.table(ITEMS).cached("rows on GPUs", Kept)
        catalogue = Catalogue(Points.unscaled(self._item_rows()), candidates)
        return top_items(load, np.arange(len(users.rows)), users.seen_counts(), catalogue, size, settings, kept)

    def pair_scores(self, users: I64Array, items: I64Array) -> F64Array:
        x, y = self.table(USERS).float32, self.table(ITEMS).float32
        return dots(x, np.maximum(users, 0), y, np.maximum(items, 0)) * ((users >= 0) & (items >= 0))

    def _latent_columns(self, factors: F32Array) -> F32Array:
        """Return the columns that similarity goes by."""
        return factors

    def _directions(self, axis: int) -> Points:
        table = self.table(axis)
        return table.cached("unit rows", lambda: unit_rows(self._latent_columns(table.float32)))

    def _ranker(self, settings: Settings) -> OneQueryRanker | None:
        def catalogue() -> Catalogue:
            return Catalogue(Points.unscaled(self._item_rows()), np.flatnonzero(self.informative(ITEMS)))

        return _one_query_ranker(self.table(ITEMS), "bytes of rows", catalogue, settings)

    def top_for_one(self, user: int, seen: U32Array, size: int, settings: Settings) -> Lists | None:
        ranker = self._ranker(settings) if self.table(USERS).width == self.table(ITEMS).width else None
        return ranker.best(self._query_rows(slice(user, user + 1)), 0, 1.0, seen, size) if ranker else None

    def similar_to_one(self, axis: int, row: int, size: int, include_self: bool, settings: Settings) -> Lists | None:
        table = self.table(axis)

        def catalogue() -> Catalogue:
            directions = self._directions(axis)
            return Catalogue(directions, np.flatnonzero(self.informative(axis) & (directions.scale > 0)))

        ranker = _one_query_ranker(table, "bytes of unit rows", catalogue, settings)
        if not ranker or not (table.counts[row] or self.informative(axis)[row]):
            return None
        directions, excluded = self._directions(axis), np.array([] if include_self else [row], np.uint32)
        return ranker.best(directions.rows, row, directions.scale[row], excluded, size)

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
        table = self.table(axis)
        excluded = None if include_self else rows
        kept = table.cached("unit rows on GPUs", Kept)
        directions = self._directions(axis)
        usable = self.informative(axis) & (directions.scale > 0)
        if factors is None:
            queries, blank = directions, ~usable[rows]
        else:
            queries, rows = unit_rows(self._latent_columns(factors)), np.arange(len(factors))
            blank = queries.scale == 0
        catalogue = Catalogue(directions, np.flatnonzero(allowed & usable))
        indices, scores = most_similar(queries, rows, excluded, catalogue, size, settings, kept)
        indices[blank], scores[blank] = -1, -np.inf
        return indices, scores


class ImplicitScorer(FactorScorer):
    """For factors of implicit feedback, which a caller may have assigned without any ratings.

    Unless `counts_complete`, the items' counts hold only the ratings of partial fits.
    """

    def __init__(self, tables: Sequence[FactorTable | None], history: History, counts_complete: bool) -> None:
        super().__init__(tables, history)
        self._counts_complete = counts_complete

    def is_warm(self, users: I64Array) -> Mask:
        """Go by the factors, since they may have been assigned without any ratings.

        A user who has only dislikes is cold too: such factors tend to 0, without reaching it.
        """
        table = self.table(USERS)
        if len(users) > len(table) // 8:  # so many rows are not worth copying
            nonzero = np.asarray(table.factors.any(axis=1))[users]
        else:
            nonzero = np.asarray(table.factors[users].any(axis=1))
        warm = (users >= 0) & nonzero
        without_likes = np.flatnonzero(warm & (table.counts[users] == 0))
        warm[without_likes] = self.history.counts(users[without_likes]) == 0
        return np.asarray(warm)

    def informative(self, axis: int) -> Mask:
        """Apply the rule of `is_warm` to all users, or to all items."""
        table = self.table(axis)

        def compute() -> Mask:
            if axis == USERS:
                return self.is_warm(np.arange(len(table)))
            informative = np.asarray(table.factors.any(axis=1))
            without_likes = np.flatnonzero(informative & (table.counts == 0))
            if self.history:
                dislikes = self.history.item_counts(without_likes, len(self._tables[USERS] or ()), len(table))
                informative[without_likes] = dislikes == 0
            return informative

        return table.cached("informative", compute)

    def popularity(self) -> F64Array:
        """If only factors are known, an item's mean score stands for it."""
        users, items = self._tables[USERS], self.table(ITEMS)
        if users is None or (self._counts_complete and items.counts.any()):
            return super().popularity()
        # By einsum and not by BLAS, whose threads would go on spinning beside ours.
        return np.asarray(np.einsum("ij,j->i", items.float32, users.float32.mean(axis=0, dtype=np.float64)))


class RatingScale(NamedTuple):
    """The ratings of a fit, by which it standardised them."""

    mean: float
    deviation: float
    lowest: float
    highest: float

    def to_ratings(self, standardized: NDArray[Any]) -> F64Array:
        """Undo the standardisation, and clip to the range."""
        ratings = np.multiply(standardized, self.deviation, dtype=np.float64)
        ratings += self.mean
        return np.asarray(np.clip(ratings, self.lowest, self.highest, out=ratings))


class RatingScorer(FactorScorer):
    """For factors and biases. Its scores are predicted ratings."""

    def __init__(self, tables: Sequence[FactorTable | None], history: History, scale: RatingScale) -> None:
        super().__init__(tables, history)
        self._scale = scale

    def is_warm(self, users: I64Array) -> Mask:
        """Features can make a user warm who has no ratings."""
        warm = super().is_warm(users)
        if len(unrated := np.flatnonzero(~warm & (users >= 0))):
            warm[unrated] = self.table(USERS).factors[users[unrated], LATENT].any(axis=1)
        return warm

    def informative(self, axis: int) -> Mask:
        table = self.table(axis)
        rows = table.float32
        nonzero = table.cached("nonzero", lambda: rows[:, LATENT].any(axis=1) | (rows[:, BIAS[axis]] != 0))
        return np.asarray(nonzero | (table.counts > 0))

    def _latent_columns(self, factors: F32Array) -> F32Array:
        if not disk.is_mapped(factors):
            current().require(2 * factors.nbytes, f"comparing {len(factors):,} rows of factors")
        return disk.copy_of(factors[:, LATENT])

    def top_for_one(self, user: int, seen: U32Array, size: int, settings: Settings) -> Lists | None:
        found = super().top_for_one(user, seen, size, settings)
        return found and (found[0], self._reported_for_one(user, found))

    def _reported_for_one(self, user: int, found: Lists) -> F32Array:
        return self._scale.to_ratings(found[1]).astype(np.float32)

    def reported(self, users: Users, lists: Lists) -> F32Array:
        """For a cold user, the predictions come from the items' biases alone."""
        indices, scores = lists
        scores[~users.warm] = self.table(ITEMS).float32[indices[~users.warm], BIAS[ITEMS]]
        scores[:] = self._scale.to_ratings(scores)
        scores[indices < 0] = -np.inf
        return scores

    def pair_scores(self, users: I64Array, items: I64Array) -> F64Array:
        """An unknown user or item has no bias and no factors."""
        x, y = self.table(USERS).float32, self.table(ITEMS).float32
        standardized = super().pair_scores(users, items)
        unknown = np.flatnonzero((users < 0) | (items < 0))
        user_biases = x[users[unknown], BIAS[USERS]] * (users[unknown] >= 0)
        item_biases = y[items[unknown], BIAS[ITEMS]] * (items[unknown] >= 0)
        standardized[unknown] = user_biases + item_biases
        return self._scale.to_ratings(standardized)
