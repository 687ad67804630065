"""What a fitted ALS model answers: recommendations, and similar users and items.

A user is *warm* if their factors say what they like, and *cold* otherwise. Cold users get the popular items.
"""

import abc
import itertools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self, overload

import numpy as np
from numpy.typing import NDArray

from coresift.data import frames
from coresift.data.ranked import Ranked
from coresift.data.rating_parts import cut_for_workers, sent
from coresift.data.worker_parts import reading_executor
from coresift.dispatch.kept import Kept
from coresift.dispatch.parts import Recipe
from coresift.dispatch.settings import Settings, current, flag, using
from coresift.dispatch.verbs import SerialExecutor
from coresift.io.worker_output import checked_folder, write_parquet
from coresift.kernels.als import Catalogue
from coresift.kernels.distance import Points
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.recommend.excerpts import USER_WORK, map_excerpts, serving_executor
from coresift.recommend.factor_table import FactorTable, Lookup
from coresift.recommend.fitted import FittedModel
from coresift.recommend.new_user import new_user_row
from coresift.recommend.ranking import most_similar, top_items, unit_rows
from coresift.recommend.rating_rows import empty_rows
from coresift.recommend.results import RECOMMENDED_COLUMNS, as_ranked, candidate_mask, list_size, similar_columns
from coresift.recommend.sides import ITEMS, USERS

if TYPE_CHECKING:
    from distributed import Client


class _Users(NamedTuple):
    """The users of one call. Their factors and their seen items are loaded a batch at a time."""

    load: Callable[[I64Array], tuple[F32Array, CSR]]
    """Takes positions among these users. Returns their factors, and the items that each must not get."""
    warm: NDArray[np.bool_]
    seen_counts: I64Array | int
    """The lengths of the rows that `load` returns."""


class _Request(NamedTuple):
    """What all workers share in one call of `recommend`."""

    candidates: I64Array
    size: int
    item_ids: NDArray[Any] | None
    """For lists that become tables on the workers."""


def _of_one_type(ids: NDArray[Any]) -> NDArray[Any]:
    """Convert ids as a table of them all would, so that tables of any of them have the same schema."""
    return np.asarray(frames.to_frame({"id": ids}, "pyarrow")["id"])


def _recommend_excerpt(
    model: "Recommender", users: I64Array, part: tuple[Any, ...], executor: SerialExecutor, request: _Request
) -> Any:
    """Return the indices and scores for a worker's users, or their table. `part` has who is warm, and their ids."""
    warm, user_ids = part

    def load(some: I64Array) -> tuple[F32Array, CSR]:
        executor.tick(0)
        return model._table(USERS).float32_rows(users[some]), model._history.of_users(users[some])

    list_size(max(request.size, 1), len(users), len(request.candidates), False, current())  # only to check the memory
    loaded = _Users(load, warm, model._history.counts(users))
    indices, scores = model._rank(loaded, request.candidates, request.size, current())
    scores = model._reported_scores(scores, indices, warm)
    if request.item_ids is None:
        return indices, scores
    return Ranked((request.item_ids[indices], scores), user_ids, RECOMMENDED_COLUMNS).to_frame("pyarrow")


class Recommender(FittedModel):
    """The serving methods of `ImplicitALS` and `ExplicitALS`."""

    _item_facts: tuple[NDArray[np.bool_], F64Array] | None = None
    """In an excerpt: which items are informative, and their popularity. Both depend on users that it lacks."""

    def _without_users(self) -> Self:
        items = self._table(ITEMS)
        model = object.__new__(type(self))
        model._tables = [None, FactorTable(items.noun, np.arange(len(items)), items.float32, items.counts, True)]
        model._rating_scale = self._rating_scale
        model._item_facts = self._informative(ITEMS), self._popularity()
        return model

    @abc.abstractmethod
    def _informative(self, axis: int) -> NDArray[np.bool_]:
        """Return whether each row's factors say anything. The other rows are on no list."""

    def _is_warm(self, users: I64Array) -> NDArray[np.bool_]:
        return np.asarray((users >= 0) & (self._table(USERS).counts[users] > 0))

    def _latent_columns(self, factors: F32Array) -> F32Array:
        """Return the columns that similarity goes by: all but those of biases."""
        return factors

    def _reported_scores(self, scores: F32Array, indices: I64Array, warm: NDArray[np.bool_]) -> F32Array:
        """Turn the scores that items were ranked by into those that the caller gets. `scores` may be overwritten."""
        return scores

    def _seen_counts(self, users: I64Array) -> I64Array:
        return self._history.counts(users)

    def knows(self, users: Any) -> NDArray[np.bool_]:
        """Return whether each user gets recommendations of their own, rather than the popular items."""
        asked = self._table(USERS).look_up(users, "users")
        return self._is_warm(asked.indices)[0 if asked.single else ...]

    @overload
    def recommend(
        self,
        users: Any,
        user_items: Any = ...,
        N: int = ...,
        filter_already_liked_items: bool = ...,
        filter_items: Any = ...,
        recalculate_user: bool = ...,
        items: Any = ...,
        *,
        output: None = ...,
        device: str | None = ...,
        client: "Client | None" = ...,
    ) -> Ranked: ...
    @overload
    def recommend(self, *arguments: Any, output: str | os.PathLike[str], **options: Any) -> None: ...
    def recommend(  # type: ignore[misc]
        self,
        users: Any,
        user_items: Any = None,
        N: int = 10,
        filter_already_liked_items: bool = True,
        filter_items: Any = None,
        recalculate_user: bool = False,
        items: Any = None,
        *,
        output: str | os.PathLike[str] | None = None,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> Ranked | None:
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
        output : path, optional
            Write the lists to this folder as Parquet files, with the columns of ``to_frame``, and return None. With
            a client, each worker writes its own users' lists.
        device, client : optional
            As in `coresift.config`, for this call.

        Returns
        -------
        ids, scores : numpy.ndarray
            For one user, up to `N` of each. For a sequence, one row for each user, padded with the score −inf and the
            id −1, or None where ids are text or can be negative. The tuple has a method ``to_frame(library="pandas")``,
            which gives the columns ``user``, ``rank``, ``item`` and ``score``, without the padding.
        """
        settings = self._begin_call(device=device, client=client)
        asked = self._table_or_empty(USERS).look_up(users, "users")
        filter_seen = flag(filter_already_liked_items, "filter_already_liked_items")
        recalculate = flag(recalculate_user, "recalculate_user")
        if isinstance(user_items, int):
            raise TypeError(f"user_items is {user_items}; give the number of items as N={user_items}")
        if output is not None:
            output = checked_folder(output)

        given = solved = None
        if recalculate or (filter_seen and user_items is not None):
            with using(settings):
                given = self._known_ratings(USERS, asked, user_items)
        if recalculate and given is not None:
            solved, warm = self._solve_users(given, settings)
        else:
            warm = self._is_warm(asked.indices)
        if given is None and len(warm):
            reads_workers = filter_seen and self._history.is_on_workers
            if reads_workers or (output is not None and self._history.placed(settings).client):
                return self._recommend_on_workers(asked, warm, filter_seen, N, items, filter_items, output, settings)

        def load(some: I64Array) -> tuple[F32Array, CSR]:
            factors = self._table(USERS).float32_rows(asked.indices[some]) if solved is None else solved[some]
            if not filter_seen:
                return factors, empty_rows(len(some))
            return factors, self._history.of_users(asked.indices[some]) if given is None else sorts.take_rows(
                given, some
            )

        seen_counts: I64Array | int = 0
        if given is not None:
            seen_counts = given.counts
            settings = settings.beside(given.nbytes + (0 if solved is None else solved.nbytes))
        elif filter_seen:
            seen_counts = self._seen_counts(asked.indices)
        ranked = self._recommend(_Users(load, warm, seen_counts), asked, N, items, filter_items, settings)
        if output is None:
            return ranked
        with reading_executor(settings) as executor:
            write_parquet(executor, sent(executor, [Recipe(ranked.to_frame, "pyarrow")]), output)
        return None

    def _recommend_on_workers(
        self,
        asked: Lookup,
        warm: NDArray[np.bool_],
        filter_seen: bool,
        N: int,
        only: Any,
        excluded: Any,
        output: str | os.PathLike[str] | None,
        settings: Settings,
    ) -> Ranked | None:
        """Finish `recommend` where the history is, or where the lists are to be written."""
        items = self._table(ITEMS)
        if output is None:
            request = _Request(*self._candidates(asked, len(warm), N, only, excluded, settings), None)
        else:  # no list comes here, and none is padded
            request = _Request(*self._candidates(None, 0, N, only, excluded, settings), _of_one_type(items.ids))
        user_ids = asked.indices if output is None else _of_one_type(asked.ids)
        seen_counts = self._seen_counts(asked.indices) if filter_seen else np.zeros(len(warm))
        with serving_executor(self, len(warm), self._history.placed(settings)) as executor:
            bounds = cut_for_workers(executor, seen_counts + USER_WORK)
            runs = itertools.starmap(slice, itertools.pairwise(bounds))
            parts = sent(executor, (Recipe.of((warm[run], user_ids[run])) for run in runs))
            shared = executor.broadcast(request)
            lists = map_excerpts(
                executor, _recommend_excerpt, self, asked.indices, bounds, parts, filter_seen, request=shared
            )
            if output is not None:
                write_parquet(executor, lists, output)
                return None
            indices, scores = map(np.concatenate, zip(*lists.collect(), strict=True))
        return as_ranked(items, indices, scores, asked, RECOMMENDED_COLUMNS)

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
        Implicit values are 1 by default. The model does not change. The result's ``to_frame`` has no column ``user``.
        """
        settings = self._begin_call(device=device, client=client)
        seen = new_user_row(items, values, self._table(ITEMS), self._implicit)
        factors, warm = self._solve_users(seen, settings)
        user = _Users(lambda _: (factors, seen), warm, seen.counts)
        return self._recommend(user, asked=None, N=N, only=None, excluded=filter_items, settings=settings)

    def _solve_users(self, ratings: CSR, settings: Settings) -> tuple[F32Array, NDArray[np.bool_]]:
        """Return the factors of users with these ratings, and whether each is warm."""
        factors = self._fold_in(USERS, ratings, settings)
        return factors, (self._rating_counts(ratings) > 0) & factors.any(axis=1)

    def _recommend(
        self, users: _Users, asked: Lookup | None, N: int, only: Any, excluded: Any, settings: Settings
    ) -> Ranked:
        """Finish `recommend` for the ids that were `asked` for, or `recommend_for` if that is None."""
        candidates, size = self._candidates(asked, len(users.warm), N, only, excluded, settings)
        indices, scores = self._rank(users, candidates, size, settings)
        scores = self._reported_scores(scores, indices, users.warm)
        return as_ranked(self._table(ITEMS), indices, scores, asked, RECOMMENDED_COLUMNS)

    def _candidates(
        self, asked: Lookup | None, n_lists: int, N: int, only: Any, excluded: Any, settings: Settings
    ) -> tuple[I64Array, int]:
        """Return the items that may be listed, and the length of the lists."""
        items = self._table(ITEMS)
        allowed = candidate_mask(items, only, excluded)
        padded = asked is not None and not asked.single and only is None
        n_candidates = len(items) if padded else int(np.count_nonzero(allowed))
        size = list_size(N, n_lists, n_candidates, padded, settings)
        return np.flatnonzero(allowed), size

    def _top_unseen(self, users: I64Array, size: int, popular: bool, settings: Settings) -> I64Array:
        """Return the indices of each user's best unseen items, or of the most `popular` ones, for `evaluate`."""

        def load(some: I64Array) -> tuple[F32Array, CSR]:
            return self._table(USERS).float32_rows(users[some]), self._history.of_users(users[some])

        warm = self._is_warm(users) & (not popular)
        every_item = np.arange(len(self._table(ITEMS)))
        return self._rank(_Users(load, warm, self._seen_counts(users)), every_item, size, settings)[0]

    def _rank(self, users: _Users, candidates: I64Array, size: int, settings: Settings) -> tuple[I64Array, F32Array]:
        """Return padded indices and scores: by inner product for warm users, and by popularity for cold ones."""

        def load_warm(some: I64Array) -> tuple[Points, CSR]:
            factors, seen = users.load(some)
            return Points.unscaled(factors), seen

        def load_cold(some: I64Array) -> tuple[Points, CSR]:
            """Popularity is ranked as an item's only factor, against a user's factor of 1."""
            _, seen = users.load(some)
            return Points.unscaled(np.ones((len(some), 1), np.float32)), seen

        count = len(users.warm)
        informative = self._item_facts[0] if self._item_facts else self._informative(ITEMS)
        usable = candidates if informative.all() else candidates[informative[candidates]]
        items = self._table(ITEMS)
        kept = items.cached("rows on GPUs", Kept)
        catalogue = Catalogue(Points.unscaled(items.float32), usable)
        if users.warm.all():
            return top_items(load_warm, np.arange(count), users.seen_counts, catalogue, size, settings, kept)

        indices = np.empty((count, size), np.int64)
        scores = np.empty((count, size), np.float32)
        seen_counts = np.broadcast_to(users.seen_counts, count)
        warm, cold = np.flatnonzero(users.warm), np.flatnonzero(~users.warm)
        indices[warm], scores[warm] = top_items(load_warm, warm, seen_counts[warm], catalogue, size, settings, kept)
        popularity = self._item_facts[1] if self._item_facts else self._popularity()
        usable = candidates[popularity[candidates] > 0]
        catalogue = Catalogue(Points.unscaled(popularity.astype(np.float32).reshape(-1, 1)), usable)
        kept, key = items.cached("popularity on GPUs", Kept), popularity.tobytes()  # it changes with the users too
        indices[cold], scores[cold] = top_items(
            load_cold, cold, seen_counts[cold], catalogue, size, settings, kept, key
        )
        return indices, scores

    def _popularity(self) -> F64Array:
        """Return the share of the users who like each item; or, if only factors are known, its mean score."""
        users, items = self._tables[USERS], self._table(ITEMS)
        if users is not None and not (self._counts_complete and items.counts.any()):
            # By einsum and not by BLAS, whose threads would go on spinning beside ours.
            return np.asarray(np.einsum("ij,j->i", items.float32, users.float32.mean(axis=0, dtype=np.float64)))
        n_raters = 0 if users is None else np.count_nonzero(users.counts)
        return items.counts / max(n_raters, items.counts.max(), 1)

    def similar_items(
        self,
        itemid: Any = None,
        N: int = 10,
        recalculate_item: bool = False,
        item_users: Any = None,
        filter_items: Any = None,
        items: Any = None,
        *,
        include_self: bool = True,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> Ranked:
        """Return the `N` items whose factors have the highest cosine with each given item's.

        Parameters
        ----------
        itemid : id, or sequence of ids
            An item without ratings is similar to none. Without `itemid`, the question is about `items`.
        recalculate_item : bool, default False
            Whether to solve their factors afresh from `item_users`: Ratings, or a matrix with one row for each.
        include_self : bool, default True
            Whether an item may be on its own list. It need not be first there, since the earlier item wins a tie.
        N, filter_items, items, device, client
            As in `recommend`.

        Returns
        -------
        ids, scores : numpy.ndarray
            As `recommend` gives them. ``to_frame`` has the columns ``item``, ``rank``, ``similar`` and ``score``.
        """
        settings = self._begin_call(device=device, client=client)
        table = self._table(ITEMS)
        if itemid is None:
            itemid, items = items, None
        allowed = candidate_mask(table, items, filter_items)
        if flag(recalculate_item, "recalculate_item"):
            asked = table.look_up(itemid, "itemid")
            solved = self._fold_in(ITEMS, self._known_ratings(ITEMS, asked, item_users), settings)
        else:
            asked = table.look_up_known(itemid, "itemid")
            solved = None
        return self._similar(ITEMS, asked, solved, allowed, N, include_self, settings)

    def similar_users(
        self,
        userid: Any,
        N: int = 10,
        filter_users: Any = None,
        users: Any = None,
        *,
        include_self: bool = True,
        device: str | None = None,
        client: "Client | None" = None,
    ) -> Ranked:
        """Like `similar_items`, for users."""
        settings = self._begin_call(device=device, client=client)
        table = self._table(USERS)
        asked = table.look_up_known(userid, "userid")
        return self._similar(USERS, asked, None, candidate_mask(table, users, filter_users), N, include_self, settings)

    def _similar(
        self,
        axis: int,
        asked: Lookup,
        solved: F32Array | None,
        allowed: NDArray[np.bool_],
        N: int,
        include_self: bool,
        settings: Settings,
    ) -> Ranked:
        """Rank one side by cosine, with the factors that were `solved` for the `asked` ids, or else with their own."""
        table = self._table(axis)
        size = list_size(N, len(asked.ids), len(table), not asked.single, settings)
        excluded = None if flag(include_self, "include_self") else asked.indices
        kept = table.cached("unit rows on GPUs", Kept)
        directions = table.cached("unit rows", lambda: unit_rows(self._latent_columns(table.float32)))
        usable = self._informative(axis) & (directions.scale > 0)
        if solved is None:
            queries, rows = directions, asked.indices
            blank = ~usable[rows]
        else:
            queries, rows = unit_rows(self._latent_columns(solved)), np.arange(len(solved))
            blank = queries.scale == 0
        catalogue = Catalogue(directions, np.flatnonzero(allowed & usable))
        indices, scores = most_similar(queries, rows, excluded, catalogue, size, settings, kept)
        indices[blank], scores[blank] = -1, -np.inf
        return as_ranked(table, indices, scores, asked, similar_columns(table))
