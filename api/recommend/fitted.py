"""`FittedModel`: what an ALS model holds after a fit. Serving and partial fits both work on it."""

import abc
import functools
from typing import Any, ClassVar, Self

from numpy.typing import NDArray

from coresift.data.ids import read_only
from coresift.dispatch.settings import Settings, current
from coresift.kernels.als import NormalEquations
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, I64Array
from coresift.recommend.factor_table import FactorTable, Lookup
from coresift.recommend.fold_in import fold_in
from coresift.recommend.given import GivenRatings, match_ratings
from coresift.recommend.history import History
from coresift.recommend.sides import ITEMS, NO_GRAM, NOUNS, USERS
from coresift.recommend.worker_matrix import likes_of

RATINGS_ARGUMENTS = ("user_items", "item_users")
"""For each axis, what the public methods call their argument of ratings."""


class FittedModel(abc.ABC):
    """The users' and the items' factors, what each user has rated, and the way to solve more rows against them."""

    _implicit: ClassVar[bool]
    _tables: list[FactorTable | None]
    """The users, and the items. Each is None until it is fitted or its factors are assigned."""
    _counts_complete = True
    """False if the items' counts hold only the ratings of partial fits, and none of those behind the factors."""
    _rating_scale: list[float]
    """For explicit ratings, once fitted: their mean, standard deviation, lowest and highest value."""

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
    def _equations_for(self, axis: int, ratings: CSR) -> NormalEquations:
        """Return the equations for new ratings of one side, or refuse values that the model cannot take."""

    @abc.abstractmethod
    def _without_users(self) -> Self:
        """Return what a worker needs of this model to serve any users. `excerpts` adds those."""

    def _settings(self, **changes: Any) -> Settings:
        return current(**changes)

    def _begin_call(self, **changes: Any) -> Settings:
        """Return the settings of a public call. One that reads the factors must begin with this; see `FactorTable`."""
        for table in self._tables:
            if table is not None:
                table.begin_call()
        return self._settings(**changes)

    def _table(self, axis: int) -> FactorTable:
        table = self._tables[axis]
        if table is None:
            raise ValueError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return table

    def _table_or_empty(self, axis: int) -> FactorTable:
        """Like `_table`, for a call that is given ratings, and so needs only the other side's factors."""
        return self._tables[axis] or FactorTable.empty(NOUNS[axis])

    def _rating_counts(self, ratings: CSR) -> I64Array:
        """Return `FactorTable.counts` for these rows."""
        return likes_of(ratings) if self._implicit else ratings.counts

    def _match_ratings(self, axis: int, lookup: Lookup, ratings: Any, strict: bool = False) -> GivenRatings:
        """Apply `match_ratings` to the `user_items` or `item_users` of a call."""
        own, other = self._table_or_empty(axis), self._table(1 - axis)
        return match_ratings(ratings, RATINGS_ARGUMENTS[axis], lookup, own, other, self._implicit, strict)

    def _known_ratings(self, axis: int, lookup: Lookup, ratings: Any) -> CSR:
        """Return a row of `ratings` for each id of `lookup`, without the columns that the model lacks."""
        return self._match_ratings(axis, lookup, ratings).without_new_ids(len(self._table(1 - axis)), self._implicit)

    def _fold_in(self, axis: int, ratings: CSR, settings: Settings) -> F32Array:
        """Return the exact factors for rows of one side's ratings. The model does not change."""
        other = self._table(1 - axis)
        gram = other.gram if self._implicit else NO_GRAM
        return fold_in(ratings, self._equations_for(axis, ratings), gram, other.float32, settings)
