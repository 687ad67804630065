"""`FittedModel`: what every model holds after a fit, and how a call's ids and ratings are matched to that."""

import abc
import functools
from typing import Any, ClassVar, Generic

import numpy as np
from numpy.typing import NDArray

from coresift.data.ids import read_only
from coresift.dispatch.settings import Settings, current
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, I64Array
from coresift.recommend.decay import Decay
from coresift.recommend.given import GivenRatings, match_ratings
from coresift.recommend.history import History
from coresift.recommend.id_table import IdTable, Lookup
from coresift.recommend.scorer import Scorer, Table
from coresift.recommend.sides import ITEMS, NOUNS, USERS
from coresift.recommend.worker_matrix import likes_of

RATINGS_ARGUMENTS = ("user_items", "item_users")
"""For each axis, what the public methods call their argument of ratings."""


class FittedModel(abc.ABC, Generic[Table]):
    """The users, the items, what each user has rated, and the `Scorer` of what was learned from that."""

    _implicit: ClassVar[bool]
    """Whether values are counts, whose repeats add; or else ratings, which the model predicts."""
    _tables: list[Table | None]
    """The users, and the items. Each is None until it is fitted or its factors are assigned."""
    _counts_complete = True
    """False if the items' counts hold only the ratings of partial fits, and none of those behind the factors."""
    _decay: Decay | None = None
    """Of the values in the history."""

    @functools.cached_property
    def _history(self) -> History:
        """Empty, until a fit or a file assigns one."""
        return History()

    @property
    def user_ids(self) -> NDArray[Any]:
        return read_only(self._table(USERS).ids)

    @property
    def item_ids(self) -> NDArray[Any]:
        return read_only(self._table(ITEMS).ids)

    @abc.abstractmethod
    def _scorer(self) -> Scorer[Any]:
        """Return a view of the model as it is now. The items must be fitted."""

    def _fold_in(self, axis: int, ratings: CSR, settings: Settings) -> F32Array | None:
        """Return the factors for rows of one side's ratings, or None if the scorer reads the ratings themselves."""
        return None

    def _settings(self, **changes: Any) -> Settings:
        return current(**changes)

    def _begin_call(self, **changes: Any) -> Settings:
        """Return the settings of a public call. One that reads factors must begin with this; see `FactorTable`."""
        for table in self._tables:
            if table is not None:
                table.begin_call()
        return self._settings(**changes)

    def _table(self, axis: int) -> Table:
        table = self._tables[axis]
        if table is None:
            raise ValueError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return table

    def _table_or_empty(self, axis: int) -> IdTable:
        """Like `_table`, for a call that is given ratings, and so needs only the other side."""
        return self._tables[axis] or IdTable(NOUNS[axis], np.empty(0, np.int64), np.empty(0, np.int64), numbered=False)

    def _rating_counts(self, ratings: CSR) -> I64Array:
        """Return `IdTable.counts` for these rows."""
        return likes_of(ratings) if self._implicit else ratings.counts

    def _match_ratings(self, axis: int, lookup: Lookup, ratings: Any, strict: bool = False) -> GivenRatings:
        """Apply `match_ratings` to the `user_items` or `item_users` of a call."""
        own, other = self._table_or_empty(axis), self._table(1 - axis)
        return match_ratings(ratings, RATINGS_ARGUMENTS[axis], lookup, own, other, self._implicit, strict, self._decay)

    def _known_ratings(self, axis: int, lookup: Lookup, ratings: Any) -> CSR:
        """Return a row of `ratings` for each id of `lookup`, without the columns that the model lacks."""
        return self._match_ratings(axis, lookup, ratings).without_new_ids(len(self._table(1 - axis)), self._implicit)
