"""What a fitted model answers: recommendations, and similar users and items."""

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.settings import Settings, current, flag, positive_integer
from coresift.ids import labels_at, read_only
from coresift.kernels.als import Catalogue, Rows, Singles, System
from coresift.kernels.als.host import sparse
from coresift.kernels.als.host.scores import lengths
from coresift.kernels.distance import Cloud, Indices, Reals
from coresift.recommend.given import renumbered, rows_for
from coresift.recommend.history import History, negatives, no_entries
from coresift.recommend.members import Members, Query
from coresift.recommend.ranking import rank
from coresift.recommend.ratings import as_values
from coresift.recommend.training import ITEMS, NO_GRAM, USERS, fold_in

if TYPE_CHECKING:
    from distributed import Client

Ranked = tuple[NDArray[Any], Singles]

PLACE_BYTES = 32  # for each place of a result, with the copies on its way

Asked = Callable[[Indices], tuple[Singles, Rows]]
"""Gives the factors of some of a call's users, and what each has seen."""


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


def list_size(N: Any, lists: int, most: int | None, settings: Settings) -> int:
    size = min(positive_integer(N, "N"), N if most is None else most)
    settings.require(PLACE_BYTES * size * lists, f"ranking {size:,} places {lists:,} times")
    return int(size)


def answer(members: Members, places: Indices, scores: Singles, single: bool) -> Ranked:
    if single:
        places, scores = places[places >= 0], scores[places >= 0]
    return labels_at(members.ids, places), scores


class Recommender(abc.ABC):
    """The methods that `ImplicitALS` and `ExplicitALS` serve with."""

    _implicit: ClassVar[bool]
    _members: list[Members | None]
    _history: History
    _counts_complete = True
    """False where the items' counts hold only the ratings of partial fits, and none of those behind the factors."""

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

    def _dislikes(self, ratings: Rows) -> Rows:
        return negatives(ratings) if self._implicit else no_entries(ratings.n)

    def _counts(self, ratings: Rows) -> Indices:
        return ratings.counts - self._dislikes(ratings).counts

    def _solved(self, side: int, ratings: Rows, settings: Settings) -> Singles:
        other = self._side(1 - side)
        gram = other.gram if self._implicit else NO_GRAM
        return fold_in(ratings, self._system(side, ratings), gram, other.singles, settings)

    def _given(self, side: int, query: Query, ratings: Any, strict: bool = False) -> Rows:
        return rows_for(
            ratings, ("user_items", "item_users")[side], query, self._side(1 - side), self._implicit, strict
        )

    def _query(self, side: int, ids: Any, name: str) -> Query:
        """Ratings that come with a call need no factors of their own side."""
        nothing = np.empty(0, np.int64)
        return (self._members[side] or Members("", nothing, nothing, nothing, False)).find(ids, name)

    def _active(self, users: Indices) -> NDArray[np.bool_]:
        """Return whether each has factors that say what it likes."""
        return np.asarray((users >= 0) & (self._side(USERS).counts[users] > 0))

    def _seen(self, users: Indices) -> Rows:
        return self._history.seen.of(users)

    def _top(self, users: Indices, size: int, popular: bool, settings: Settings) -> Indices:
        """Return the places of each user's best unseen items, or of the `popular` ones."""

        def ask(some: Indices) -> tuple[Singles, Rows]:
            return self._side(USERS).rows(users[some]), self._seen(users[some])

        return self._ranked(
            ask, self._active(users) & (not popular), np.arange(len(self._side(ITEMS))), size, settings
        )[0]

    @property
    def user_ids(self) -> NDArray[Any]:
        return read_only(self._side(USERS).ids)

    @property
    def item_ids(self) -> NDArray[Any]:
        return read_only(self._side(ITEMS).ids)

    def knows(self, users: Any) -> NDArray[np.bool_]:
        """Return whether each user gets recommendations of their own, rather than the popular items."""
        query = self._side(USERS).find(users, "users")
        return self._active(query.places)[0 if query.single else ...]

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
            Rank only these, which must be known.
        device, client : optional
            As in `coresift.config`, for this call.

        Returns
        -------
        ids, scores : numpy.ndarray
            For one user, up to `N` of each. For a sequence, one row for each user, padded with the score −inf and the
            id −1, or None where ids are text or can be negative.
        """
        settings, query = self._settings(device=device, client=client), self._query(USERS, users, "users")
        filtering, afresh = (
            flag(filter_already_liked_items, "filter_already_liked_items"),
            flag(recalculate_user, "recalculate_user"),
        )
        if isinstance(user_items, int):
            raise TypeError(f"user_items is {user_items}; give the number of items as N={user_items}")
        given = self._given(USERS, query, user_items) if afresh or (filtering and user_items is not None) else None
        if afresh and given is not None:
            factors, active = self._solved(USERS, given, settings), self._counts(given) > 0
        else:
            active = self._active(query.places)

        def ask(some: Indices) -> tuple[Singles, Rows]:
            rows = factors[some] if afresh else self._side(USERS).rows(query.places[some])
            if not filtering:
                return rows, no_entries(len(some))
            return rows, self._history.seen.of(query.places[some]) if given is None else sparse.taken(given, some)

        return self._recommended(ask, active, query.single, N, items, filter_items, settings)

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
        factors = self._solved(USERS, seen, settings)
        return self._recommended(
            lambda _: (factors, seen), self._counts(seen) > 0, True, N, None, filter_items, settings
        )

    def _recommended(
        self, ask: Asked, active: NDArray[np.bool_], single: bool, N: int, only: Any, dropped: Any, settings: Settings
    ) -> Ranked:
        items = self._side(ITEMS)
        among = np.flatnonzero(_candidates(items, only, dropped, ("items", "filter_items")))
        size = list_size(N, len(active), len(among) if single or only is not None else None, settings)
        places, scores = self._ranked(ask, active, among, size, settings)
        return answer(items, places, self._finish(scores, places, active), single)

    def _ranked(
        self, ask: Asked, active: NDArray[np.bool_], among: Indices, size: int, settings: Settings
    ) -> tuple[Indices, Singles]:
        def personal(some: Indices) -> tuple[Cloud, Rows]:
            factors, seen = ask(some)
            return Cloud.unscaled(factors), seen

        catalogue = Catalogue(Cloud.unscaled(self._side(ITEMS).singles), among)
        if active.all():
            return rank(personal, np.arange(len(active)), catalogue, size, settings)
        places, scores = np.empty((len(active), size), np.int64), np.empty((len(active), size), np.float32)
        places[active], scores[active] = rank(personal, np.flatnonzero(active), catalogue, size, settings)
        shares = self._popularity()
        catalogue = Catalogue(Cloud.unscaled(shares.astype(np.float32).reshape(-1, 1)), among[shares[among] > 0])

        def popular(some: Indices) -> tuple[Cloud, Rows]:
            return Cloud.unscaled(np.ones((len(some), 1), np.float32)), ask(some)[1]

        places[~active], scores[~active] = rank(popular, np.flatnonzero(~active), catalogue, size, settings)
        return places, scores

    def _popularity(self) -> Reals:
        """Return the share of the users who like each item. Where only factors are known, that is the mean score."""
        users, items = self._members[USERS], self._side(ITEMS)
        if users is not None and not (self._counts_complete and items.counts.any()):
            # Not by BLAS, whose threads would spin on beside ours.
            return np.asarray(np.einsum("ij,j->i", items.singles, users.singles.mean(axis=0, dtype=np.float64)))
        return items.counts / max(0 if users is None else np.count_nonzero(users.counts), items.counts.max(), 1)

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
            factors = members.rows((query := members.known(itemid, "itemid")).places)
        return self._similar(members, factors, query.single, allowed, N, settings)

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
        query = members.known(userid, "userid")
        allowed = _candidates(members, users, filter_users, ("users", "filter_users"))
        return self._similar(members, members.rows(query.places), query.single, allowed, N, settings)

    def _similar(
        self, members: Members, factors: Singles, single: bool, allowed: NDArray[np.bool_], N: int, settings: Settings
    ) -> Ranked:
        size, queries = (
            list_size(N, len(factors), len(members) if single else None, settings),
            _directions(self._tastes(factors)),
        )
        others = members.derived("directions", lambda: _directions(self._tastes(members.singles)))
        catalogue, every = Catalogue(others, np.flatnonzero(allowed & (others.scale > 0))), np.arange(len(factors))
        places, scores = rank(
            lambda some: (queries.take(some), no_entries(len(some))), every, catalogue, size, settings
        )
        places[queries.scale == 0], scores[queries.scale == 0] = -1, -np.inf
        return answer(members, places, scores, single)
