"""What a fitted model answers: recommendations, and similar users and items."""

import abc
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.settings import Settings, current, flag, positive_integer
from coresift.ids import read_only
from coresift.kernels.als import Catalogue, Rows, Singles, System
from coresift.kernels.als.host import sparse
from coresift.kernels.als.host.scores import lengths
from coresift.kernels.distance import Cloud, Indices
from coresift.recommend.history import History, no_entries
from coresift.recommend.members import Members, Query, ratings_of, renumbered
from coresift.recommend.ranking import rank
from coresift.recommend.ratings import as_values
from coresift.recommend.training import ITEMS, NO_GRAM, USERS, fold_in

if TYPE_CHECKING:
    from distributed import Client

Ranked = tuple[NDArray[Any], Singles]

PLACE_BYTES = 48  # for each place of a result, with the copies on its way


def _unscaled(rows: Singles) -> Cloud:
    return Cloud(rows, np.ones(len(rows)))


def _directions(rows: Singles) -> Cloud:
    size = lengths(rows)
    return Cloud(rows, np.divide(1, size, out=np.zeros_like(size), where=size > 0))


def _candidates(members: Members, only: Any, dropped: Any, names: tuple[str, str]) -> NDArray[np.bool_]:
    allowed = np.full(len(members), only is None)
    if only is not None:
        allowed[members.known(only, names[0]).places] = True
    if dropped is not None:
        places = members.find(dropped, names[1]).places
        allowed[places[places >= 0]] = False
    return allowed


def list_size(N: Any, query: Query, allowed: NDArray[np.bool_], listed: bool, settings: Settings) -> int:
    size = positive_integer(N, "N")
    size = min(size, int(np.count_nonzero(allowed))) if query.single or listed else size
    settings.require(PLACE_BYTES * size * len(query.ids), f"ranking {size:,} places {len(query.ids):,} times")
    return size


def _answer(members: Members, places: Indices, scores: Singles, query: Query) -> Ranked:
    if query.single:
        places, scores = places[places >= 0], scores[places >= 0]
    return members.labels(places), scores


class Recommender(abc.ABC):
    """The methods that `ImplicitALS` and `ExplicitALS` serve with."""

    _implicit: ClassVar[bool]
    _members: list[Members | None]
    _history: History

    @abc.abstractmethod
    def _system(self, side: int, ratings: Rows) -> System:
        """Return the equations for some ratings of one side, or refuse their values."""

    def _tastes(self, factors: Singles) -> Singles:
        """Return the columns that similarity goes by."""
        return factors

    def _finish(self, scores: Singles, places: Indices, active: NDArray[np.bool_]) -> Singles:
        """Turn inner products, and for users who are not `active` shares of users, into the scores to report."""
        return scores

    def _settings(self, **changes: Any) -> Settings:
        return current(**changes)

    def _side(self, side: int) -> Members:
        if (members := self._members[side]) is None:
            raise ValueError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return members

    def _counts(self, ratings: Rows) -> Indices:
        if not self._implicit or not len(ratings.values) or ratings.values.min() > 0:
            return ratings.counts
        return ratings.counts - np.diff(np.searchsorted(np.flatnonzero(ratings.values < 0), ratings.offsets))

    def _solved(self, side: int, ratings: Rows, settings: Settings) -> Singles:
        other = self._side(1 - side)
        gram = other.gram if self._implicit else NO_GRAM
        return fold_in(ratings, self._system(side, ratings), gram, other.singles, settings)

    def _given(self, side: int, query: Query, ratings: Any) -> Rows:
        name = ("user_items", "item_users")[side]
        return ratings_of(ratings, name, query, self._side(side), self._side(1 - side), self._implicit)

    @property
    def user_ids(self) -> NDArray[Any]:
        return read_only(self._side(USERS).ids)

    @property
    def item_ids(self) -> NDArray[Any]:
        return read_only(self._side(ITEMS).ids)

    def knows(self, users: Any) -> NDArray[np.bool_]:
        """Return whether each user gets recommendations of their own, rather than the popular items."""
        query = self._side(USERS).find(users, "users")
        return self._side(USERS).active(query.places)[0 if query.single else ...]

    def recommend(
        self,
        users: Any,
        user_items: Any = None,
        N: int = 10,
        filter_already_liked_items: bool = True,
        filter_items: Any = None,
        recalculate_user: bool = False,
        items: Any = None,
        *,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> Ranked:
        """Return the ids and the scores of each user's `N` best items, best first.

        A user who is unknown, or has no ratings to go by, gets the items that the most users have rated.

        Parameters
        ----------
        users : id, or sequence of ids
        user_items : Ratings or SciPy sparse matrix, optional
            What the users have seen. A matrix has one row for each of `users`, and its columns follow `item_ids`. By
            default, what they rated in the fit.
        N : int, default 10
        filter_already_liked_items : bool, default True
            Whether to leave out what a user has seen.
        filter_items : sequence of ids, optional
            Items to leave out for everyone.
        recalculate_user : bool, default False
            Whether to solve the users' factors afresh from `user_items`. The model does not change.
        items : sequence of ids, optional
            Rank only these.
        device, client : optional
            As in `coresift.config`, for this call.

        Returns
        -------
        ids, scores : numpy.ndarray
            For one user, up to `N` of each. For a sequence, one row for each user, padded with the score −inf and the
            id −1, or None where ids are text or can be negative.
        """
        settings, members = self._settings(device=device, client=client), self._side(USERS)
        query, filtering = members.find(users, "users"), flag(filter_already_liked_items, "filter_already_liked_items")
        if flag(recalculate_user, "recalculate_user"):
            seen = self._given(USERS, query, user_items)
            factors, active = self._solved(USERS, seen, settings), self._counts(seen) > 0
        else:
            factors, active = members.singles[query.places], members.active(query.places)
            given = filtering and user_items is not None
            seen = self._given(USERS, query, user_items) if given else self._history.of(query.places)
        if not filtering:
            seen = no_entries(len(query.ids))
        return self._recommended(query, factors, active, seen, N, items, filter_items, settings)

    def recommend_for(
        self,
        items: Any,
        values: Any = None,
        N: int = 10,
        *,
        filter_items: Any = None,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> Ranked:
        """Recommend for a new user who gave `items` these `values`, as `recommend` does for one that it knows.

        Unknown items are left out. Implicit values are 1 by default. The model does not change.
        """
        settings, catalogue = self._settings(device=device, client=client), self._side(ITEMS)
        if values is None and not self._implicit:
            raise TypeError("values must hold a rating for each of the items")
        found = catalogue.find(items, "items")
        values = as_values([values] if np.isscalar(values) else values, "values", size := len(found.ids))
        given = Rows(np.array([0, size]), np.arange(size, dtype=np.uint32), values)
        seen = sparse.merged(renumbered(given, found.places, len(catalogue), self._implicit), self._implicit)
        query, factors = Query(np.zeros(1), np.full(1, -1), True), self._solved(USERS, seen, settings)
        return self._recommended(query, factors, self._counts(seen) > 0, seen, N, None, filter_items, settings)

    def _recommended(
        self,
        query: Query,
        factors: Singles,
        active: NDArray[np.bool_],
        seen: Rows,
        N: int,
        only: Any,
        dropped: Any,
        settings: Settings,
    ) -> Ranked:
        items = self._side(ITEMS)
        allowed = _candidates(items, only, dropped, ("items", "filter_items"))
        size = list_size(N, query, allowed, only is not None, settings)
        places, scores = self._ranked(factors, active, seen, allowed, size, settings)
        return _answer(items, places, self._finish(scores, places, active), query)

    def _ranked(
        self,
        factors: Singles,
        active: NDArray[np.bool_],
        seen: Rows,
        allowed: NDArray[np.bool_],
        size: int,
        settings: Settings,
    ) -> tuple[Indices, Singles]:
        catalogue = Catalogue(_unscaled(self._side(ITEMS).singles), np.flatnonzero(allowed))
        if active.all():
            return rank(_unscaled(factors), seen, catalogue, size, settings)
        places, scores = np.empty((len(active), size), np.int64), np.empty((len(active), size), np.float32)
        warm, cold = np.flatnonzero(active), np.flatnonzero(~active)
        places[warm], scores[warm] = rank(_unscaled(factors[warm]), sparse.taken(seen, warm), catalogue, size, settings)
        places[cold], scores[cold] = self._popular(sparse.taken(seen, cold), allowed, size, settings)
        return places, scores

    def _popular(
        self, seen: Rows, allowed: NDArray[np.bool_], size: int, settings: Settings
    ) -> tuple[Indices, Singles]:
        """Rank the items by the share of users who rated them."""
        counts = self._side(ITEMS).counts
        shares = counts / max(np.count_nonzero(self._side(USERS).counts), counts.max(), 1)
        among = np.flatnonzero(allowed & (counts > 0))
        among = among[np.argsort(-counts[among], kind="stable")[: size + seen.counts.max(initial=0)]]
        catalogue = Catalogue(_unscaled(shares.astype(np.float32)[:, None].copy()), among)
        return rank(_unscaled(np.ones((seen.n, 1), np.float32)), seen, catalogue, size, settings)

    def similar_items(
        self,
        itemid: Any = None,
        N: int = 10,
        recalculate_item: bool = False,
        item_users: Any = None,
        filter_items: Any = None,
        items: Any = None,
        *,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> Ranked:
        """Return the `N` items whose factors have the highest cosine with each given item's, itself among them.

        Parameters
        ----------
        itemid : id, or sequence of ids
            An item without ratings is similar to none. Without `itemid`, the question is about `items`.
        recalculate_item : bool, default False
            Whether to solve their factors afresh from `item_users`: Ratings, or a matrix with one row for each.
        N, filter_items, items, device, client
            As in `recommend`, whose kind of result this gives.
        """
        settings, members = self._settings(device=device, client=client), self._side(ITEMS)
        itemid, items = (items, None) if itemid is None else (itemid, items)
        allowed = _candidates(members, items, filter_items, ("items", "filter_items"))
        if flag(recalculate_item, "recalculate_item"):
            query = members.find(itemid, "itemid")
            factors = self._solved(ITEMS, self._given(ITEMS, query, item_users), settings)
        else:
            factors = members.singles[(query := members.known(itemid, "itemid")).places]
        return self._similar(members, query, factors, allowed, list_size(N, query, allowed, False, settings), settings)

    def similar_users(
        self,
        userid: Any,
        N: int = 10,
        filter_users: Any = None,
        users: Any = None,
        *,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> Ranked:
        """Like `similar_items`, for users."""
        settings, members = self._settings(device=device, client=client), self._side(USERS)
        query, allowed = (
            members.known(userid, "userid"),
            _candidates(members, users, filter_users, ("users", "filter_users")),
        )
        size = list_size(N, query, allowed, False, settings)
        return self._similar(members, query, members.singles[query.places], allowed, size, settings)

    def _similar(
        self,
        members: Members,
        query: Query,
        factors: Singles,
        allowed: NDArray[np.bool_],
        size: int,
        settings: Settings,
    ) -> Ranked:
        queries, others = _directions(self._tastes(factors)), _directions(self._tastes(members.singles))
        catalogue = Catalogue(others, np.flatnonzero(allowed & (others.scale > 0)))
        places, scores = rank(queries, no_entries(len(queries)), catalogue, size, settings)
        places[queries.scale == 0], scores[queries.scale == 0] = -1, -np.inf
        return _answer(members, places, scores, query)
