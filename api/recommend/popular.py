"""`PopularItems`: the baseline that every other model has to beat."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.ratings import Ratings, RatingsBase, WorkerRatings
from coresift.dispatch.settings import Settings
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.recommend.decay import HalfLife, checked_half_life
from coresift.recommend.history import History
from coresift.recommend.id_table import IdTable
from coresift.recommend.model import Model
from coresift.recommend.model_file import Archive
from coresift.recommend.ranking import seconds_per_query
from coresift.recommend.rating_rows import NO_VALUES, check_not_empty, liked_counts
from coresift.recommend.scorer import Lists, Mask, Scorer, Users
from coresift.recommend.sides import ITEMS, NOUNS, USERS
from coresift.recommend.worker_matrix import likes_of


class PopularScorer(Scorer[IdTable]):
    """Treats every user as cold."""

    family = "als"

    def cost(self) -> tuple[float, int]:
        items = self.table(ITEMS)
        return seconds_per_query(len(items), 1), 2 * items.counts.nbytes

    def is_warm(self, users: I64Array) -> Mask:
        return np.zeros(len(users), np.bool_)

    def top(self, users: Users, candidates: I64Array, size: int, settings: Settings) -> Lists:
        return self._most_popular(users, candidates, size, settings)

    def pair_scores(self, users: I64Array, items: I64Array) -> F64Array:
        return np.asarray(self.popularity()[items] * (items >= 0))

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
        """Whichever is asked for, the users or the items with the most ratings are the likeliest to overlap with it."""
        itself = History(CSR(np.arange(len(rows) + 1), rows.astype(np.uint32), NO_VALUES))
        queries = Users(rows, self.is_warm(rows), itself, np.arange(len(rows)), hides_seen=not include_self)
        as_items = PopularScorer([self.table(1 - axis), self.table(axis)], itself)
        return as_items.top(queries, np.flatnonzero(allowed), size, settings)


class PopularItems(Model[IdTable]):
    """Recommends to everyone the items that the most users like, less those that they have seen.

    An item's score is the share of users who like it. `tune` chooses this model where no other does better.

    Parameters
    ----------
    half_life : float or timedelta, optional
        As in `ImplicitALS`. A user then counts as the sum of their faded events with the item, up to 1.

    Examples
    --------
    >>> import coresift as cs
    >>> r = cs.Ratings.from_arrays(["ann", "bo", "bo", "cy"], ["tea", "tea", "jam", "pie"])
    >>> cs.PopularItems().fit(r).recommend("cy")[0]
    array(['tea', 'jam'], dtype=object)
    """

    weighting = "binary"
    _implicit = True

    def __init__(self, *, half_life: HalfLife = None) -> None:
        super().__init__(half_life=half_life)

    def _checked_options(self) -> dict[str, Any]:
        return {"half_life": checked_half_life(self.half_life)}

    def _summary(self) -> str:
        return "" if self.half_life is None else super()._summary()

    def _scorer(self) -> Scorer[Any]:
        return PopularScorer(self._tables, self._history)

    def _fit(self, ratings: RatingsBase, settings: Settings) -> None:
        if isinstance(ratings, WorkerRatings):
            ratings = ratings._load()
        if isinstance(ratings, Ratings):  # counting the items' likes takes a third of the time of sorting by item
            rows = ratings._distinct(adding=True)
            user_likes, item_likes = liked_counts(rows), np.zeros(ratings.n_items, np.int64)
            has_dislikes = user_likes.sum() < len(rows.columns)
            sorts.count(rows.columns[rows.values > 0] if has_dislikes else rows.columns, item_likes)
        else:
            rows, by_item = ratings._sides(adding=True)
            user_likes, item_likes = likes_of(rows), likes_of(by_item)
        check_not_empty(rows, ratings.n_ratings)
        users = IdTable(NOUNS[USERS], ratings.user_ids, user_likes, ratings._numbered)
        users.ids_lost = ratings._ids_lost
        self._tables = [users, IdTable(NOUNS[ITEMS], ratings.item_ids, item_likes, ratings._numbered)]
        self._history = History(rows)

    def _learned(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        return {}, {}

    def _restore_learned(self, header: Mapping[str, Any], archive: Archive, tables: list[IdTable]) -> None:
        self._tables = [*tables]
