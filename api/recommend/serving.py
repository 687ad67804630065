"""What a fitted model answers: recommendations, and similar users and items."""

import abc
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from coresift.data.ids import labels_at, read_only
from coresift.dispatch.settings import Settings, current, flag, positive_integer
from coresift.kernels.als import Catalogue, NormalEquations
from coresift.kernels.als.host.scores import row_norms as lengths
from coresift.kernels.distance import Points
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.recommend.given import Given, given_rows, new_user
from coresift.recommend.history import History, liked_counts, no_entries
from coresift.recommend.members import Members, Query
from coresift.recommend.ranking import rank
from coresift.recommend.storage import NOUNS
from coresift.recommend.training import ITEMS, NO_GRAM, USERS, fold_in

if TYPE_CHECKING:
    from distributed import Client

Ranked = tuple[NDArray[Any], F32Array]

PLACE_BYTES = 32  # for each place of a result, with the copies on its way
LIST_BYTES, CANDIDATE_BYTES = 96, 48  # for each list, and for each item that may be on it
MOST_PADDING = 2**22  # places, in lists that are ten times as long as there are items

Asked = Callable[[I64Array], tuple[F32Array, CSR]]
"""Gives the factors of some of a call's users, and what each has seen."""


def _directions(rows: F32Array) -> Points:
    size = lengths(rows)
    return Points(rows, np.divide(1, size, out=np.zeros_like(size), where=size > 0))


def candidates(members: Members, only: Any, dropped: Any) -> NDArray[np.bool_]:
    """Return whether each may be listed. Unknown ids are skipped."""
    allowed = np.full(len(members), only is None)
    for ids, name, verdict in [(only, f"{members.noun}s", True), (dropped, f"filter_{members.noun}s", False)]:
        if ids is not None:
            places = members.find(ids, name).places
            allowed[places[places >= 0]] = verdict
    return allowed


def list_size(N: Any, lists: int, available: int, padded: bool, settings: Settings) -> int:
    """Return the length of lists of `N` among so many `available`. Only `padded` lists are longer than that."""
    size = positive_integer(N, "N") if padded else min(positive_integer(N, "N"), available)
    needed = (PLACE_BYTES * size + LIST_BYTES) * lists + CANDIDATE_BYTES * available
    settings.require(needed, f"ranking {available:,} candidates for {lists:,} lists of {size:,}")
    if size > 10 * available and size * max(lists, 1) > MOST_PADDING:
        raise ValueError(f"N is {size:,}, but there are only {available:,} to rank, so the lists would be all padding")
    return size


def answer(members: Members, places: I64Array, scores: F32Array, single: bool) -> Ranked:
    if single:
        places, scores = places[places >= 0], scores[places >= 0]
    return labels_at(members.ids, places), scores


class Recommender(abc.ABC):
    """The methods that `ImplicitALS` and `ExplicitALS` serve with."""

    _implicit: ClassVar[bool]
    _members: list[Members | None]
    _counts_complete = True
    """False where the items' counts hold only the ratings of partial fits, and none of those behind the factors."""

    @functools.cached_property
    def _history(self) -> History:
        return History()

    @abc.abstractmethod
    def _system(self, side: int, ratings: CSR) -> NormalEquations:
        """Return the equations for some ratings of one side, or refuse their values."""

    def _tastes(self, factors: F32Array) -> F32Array:
        """Return the columns that similarity goes by."""
        return factors

    def _finish(self, scores: F32Array, places: I64Array, active: NDArray[np.bool_]) -> F32Array:
        """Turn inner products, and for users who are not `active` shares of users, into the scores to report."""
        return scores

    def _settings(self, **changes: Any) -> Settings:
        return current(**changes)

    def _begin(self, **changes: Any) -> Settings:
        """Begin a public call, and return its settings."""
        for members in self._members:
            if members is not None:
                members.suspect()
        return self._settings(**changes)

    def _side(self, side: int) -> Members:
        if (members := self._members[side]) is None:
            raise ValueError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return members

    def _counts(self, ratings: CSR) -> I64Array:
        return liked_counts(ratings) if self._implicit else ratings.counts

    def _solved(self, side: int, ratings: CSR, settings: Settings) -> F32Array:
        other = self._side(1 - side)
        gram = other.gram if self._implicit else NO_GRAM
        return fold_in(ratings, self._system(side, ratings), gram, other.singles, settings)

    def _own(self, side: int) -> Members:
        """Ratings that come with a call need no factors of their own side."""
        return self._members[side] or Members.nobody(NOUNS[side])

    def _brought(self, side: int, query: Query, ratings: Any, strict: bool = False) -> Given:
        name = ("user_items", "item_users")[side]
        return given_rows(ratings, name, query, self._own(side), self._side(1 - side), self._implicit, strict)

    def _given(self, side: int, query: Query, ratings: Any) -> CSR:
        return self._brought(side, query, ratings).known(len(self._side(1 - side)), self._implicit)

    @abc.abstractmethod
    def _informed(self, side: int) -> NDArray[np.bool_]:
        """Return whether each one's factors say anything. The scores of the others are no ranking."""

    def _active(self, users: I64Array) -> NDArray[np.bool_]:
        """Return whether each has factors that say what it likes."""
        return np.asarray((users >= 0) & (self._side(USERS).counts[users] > 0))

    def _top(self, users: I64Array, size: int, popular: bool, settings: Settings) -> I64Array:
        """Return the places of each user's best unseen items, or of the `popular` ones."""

        def ask(some: I64Array) -> tuple[F32Array, CSR]:
            return self._side(USERS).rows(users[some]), self._history.of(users[some])

        active, every = self._active(users) & (not popular), np.arange(len(self._side(ITEMS)))
        return self._ranked(ask, active, self._seen_counts(users), every, size, settings)[0]

    def _seen_counts(self, users: I64Array) -> I64Array:
        return self._history.counts(users)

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
            Rank only these. Unknown ones are skipped, and so are all items without ratings.
        device, client : optional
            As in `coresift.config`, for this call.

        Returns
        -------
        ids, scores : numpy.ndarray
            For one user, up to `N` of each. For a sequence, one row for each user, padded with the score −inf and the
            id −1, or None where ids are text or can be negative.
        """
        settings, query = self._begin(device=device, client=client), self._own(USERS).find(users, "users")
        filtering, afresh = (
            flag(filter_already_liked_items, "filter_already_liked_items"),
            flag(recalculate_user, "recalculate_user"),
        )
        if isinstance(user_items, int):
            raise TypeError(f"user_items is {user_items}; give the number of items as N={user_items}")
        given = self._given(USERS, query, user_items) if afresh or (filtering and user_items is not None) else None
        if afresh and given is not None:
            factors, active = self._new_users(given, settings)
        else:
            active = self._active(query.places)

        def ask(some: I64Array) -> tuple[F32Array, CSR]:
            rows = factors[some] if afresh else self._side(USERS).rows(query.places[some])
            if not filtering:
                return rows, no_entries(len(some))
            return rows, self._history.of(query.places[some]) if given is None else sorts.taken(given, some)

        if given is not None:
            settings = settings.beside(given.nbytes + (factors.nbytes if afresh else 0))
        seen = given.counts if given is not None else self._seen_counts(query.places) if filtering else 0
        return self._recommended(ask, active, seen, query.single, N, items, filter_items, settings)

    def _new_users(self, ratings: CSR, settings: Settings) -> tuple[F32Array, NDArray[np.bool_]]:
        """Return their factors, and whether those say what they like."""
        factors = self._solved(USERS, ratings, settings)
        return factors, (self._counts(ratings) > 0) & factors.any(axis=1)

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

        `items` may also be a mapping or a pandas Series from each item to its value. Unknown items are left out.
        Implicit values are 1 by default. The model does not change.
        """
        settings = self._begin(device=device, client=client)
        seen = new_user(items, values, self._side(ITEMS), self._implicit)
        factors, active = self._new_users(seen, settings)
        return self._recommended(lambda _: (factors, seen), active, seen.counts, True, N, None, filter_items, settings)

    def _recommended(
        self,
        ask: Asked,
        active: NDArray[np.bool_],
        seen_counts: I64Array | int,
        single: bool,
        N: int,
        only: Any,
        dropped: Any,
        settings: Settings,
    ) -> Ranked:
        items = self._side(ITEMS)
        allowed, padded = candidates(items, only, dropped), not single and only is None
        size = list_size(N, len(active), len(items) if padded else int(np.count_nonzero(allowed)), padded, settings)
        places, scores = self._ranked(ask, active, seen_counts, np.flatnonzero(allowed), size, settings)
        return answer(items, places, self._finish(scores, places, active), single)

    def _ranked(
        self,
        ask: Asked,
        active: NDArray[np.bool_],
        seen_counts: I64Array | int,
        among: I64Array,
        size: int,
        settings: Settings,
    ) -> tuple[I64Array, F32Array]:
        def personal(some: I64Array) -> tuple[Points, CSR]:
            factors, seen = ask(some)
            return Points.unscaled(factors), seen

        informed = self._informed(ITEMS)
        catalogue = Catalogue(
            Points.unscaled(self._side(ITEMS).singles), among if informed.all() else among[informed[among]]
        )
        if active.all():
            return rank(personal, np.arange(len(active)), seen_counts, catalogue, size, settings)
        places, scores = np.empty((len(active), size), np.int64), np.empty((len(active), size), np.float32)
        counts, warm, cold = np.broadcast_to(seen_counts, len(active)), np.flatnonzero(active), np.flatnonzero(~active)
        places[warm], scores[warm] = rank(personal, warm, counts[warm], catalogue, size, settings)
        shares = self._popularity()
        catalogue = Catalogue(Points.unscaled(shares.astype(np.float32).reshape(-1, 1)), among[shares[among] > 0])

        def popular(some: I64Array) -> tuple[Points, CSR]:
            return Points.unscaled(np.ones((len(some), 1), np.float32)), ask(some)[1]

        places[cold], scores[cold] = rank(popular, cold, counts[cold], catalogue, size, settings)
        return places, scores

    def _popularity(self) -> F64Array:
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
        settings, members = self._begin(device=device, client=client), self._side(ITEMS)
        itemid, items = (items, None) if itemid is None else (itemid, items)
        allowed = candidates(members, items, filter_items)
        if not flag(recalculate_item, "recalculate_item"):
            return self._similar(ITEMS, members.known(itemid, "itemid"), None, allowed, N, settings)
        query = members.find(itemid, "itemid")
        factors = self._solved(ITEMS, self._given(ITEMS, query, item_users), settings)
        return self._similar(ITEMS, query, factors, allowed, N, settings)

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
        settings, members = self._begin(device=device, client=client), self._side(USERS)
        query = members.known(userid, "userid")
        return self._similar(USERS, query, None, candidates(members, users, filter_users), N, settings)

    def _similar(
        self, side: int, query: Query, solved: F32Array | None, allowed: NDArray[np.bool_], N: int, settings: Settings
    ) -> Ranked:
        """Go by the factors that were `solved` for the query, or else by the model's."""
        members, count = self._side(side), len(query.ids)
        size = list_size(N, count, len(members), not query.single, settings)
        others = members.derived("directions", lambda: _directions(self._tastes(members.singles)))
        usable = self._informed(side) & (others.scale > 0)
        queries, rows = (
            (others, query.places) if solved is None else (_directions(self._tastes(solved)), np.arange(count))
        )
        places, scores = rank(
            lambda some: (queries.take(some), no_entries(len(some))),
            rows,
            0,
            Catalogue(others, np.flatnonzero(allowed & usable)),
            size,
            settings,
        )
        blank = ~usable[rows] if solved is None else queries.scale == 0
        places[blank], scores[blank] = -1, -np.inf
        return answer(members, places, scores, query.single)
