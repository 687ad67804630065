"""What every fitted model answers: recommendations, scores of pairs, and similar users and items.

This layer turns ids into indices and back, and checks the arguments. The model's `Scorer` does the rest.
"""

import itertools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from coresift.data import frames
from coresift.data.labels import matched_by_index
from coresift.data.ranked import Ranked
from coresift.data.rating_parts import cut_for_workers, sent
from coresift.data.worker_parts import reading_executor
from coresift.dispatch.parts import Recipe
from coresift.dispatch.settings import Settings, current, flag, using
from coresift.dispatch.verbs import SerialExecutor
from coresift.io.worker_output import checked_folder, write_parquet
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.recommend.excerpts import USER_WORK, map_excerpts, serving_executor
from coresift.recommend.fitted import FittedModel
from coresift.recommend.history import History
from coresift.recommend.id_table import Lookup
from coresift.recommend.new_user import new_user_row
from coresift.recommend.one_list import recommend_to_one, similar_to_one
from coresift.recommend.results import RECOMMENDED_COLUMNS, as_ranked, candidate_mask, list_size, similar_columns
from coresift.recommend.scorer import Lists, Mask, Scorer, Table, Users
from coresift.recommend.sides import ITEMS, USERS

if TYPE_CHECKING:
    from distributed import Client

PAIR_BYTES = 96  # for a prediction, with the look-up of its ids


class _Request(NamedTuple):
    """What all workers share in one call of `recommend`."""

    candidates: I64Array
    size: int
    hides_seen: bool
    item_ids: NDArray[Any] | None
    """For lists that become tables on the workers."""


def _of_one_type(ids: NDArray[Any]) -> NDArray[Any]:
    """Convert ids as a table of them all would, so that tables of any of them have the same schema."""
    return np.asarray(frames.to_frame({"id": ids}, "pyarrow")["id"])


def _reported_lists(scorer: Scorer[Any], users: Users, candidates: I64Array, size: int, settings: Settings) -> Lists:
    lists = scorer.rank(users, candidates, size, settings)
    return lists[0], scorer.reported(users, lists)


def _recommend_excerpt(
    scorer: Scorer[Any], users: I64Array, part: tuple[Any, ...], executor: SerialExecutor, request: _Request
) -> Any:
    """Return the indices and scores for a worker's users, or their table. `part` has who is warm, and their ids."""
    warm, user_ids = part
    list_size(max(request.size, 1), len(users), len(request.candidates), False, current())  # only to check the memory
    own = Users(users, warm, scorer.history, users, request.hides_seen, on_batch=lambda: executor.tick(0))
    indices, scores = _reported_lists(scorer, own, request.candidates, request.size, current())
    if request.item_ids is None:
        return indices, scores
    return Ranked((request.item_ids[indices], scores), user_ids, RECOMMENDED_COLUMNS).to_frame("pyarrow")


class Recommender(FittedModel[Table]):
    """The serving methods of every model."""

    def _check_history(self, users: I64Array) -> None:
        """Raise if the model cannot say what these users have seen."""

    def knows(self, users: Any) -> NDArray[np.bool_]:
        """Return whether each user gets recommendations of their own, rather than the popular items."""
        asked = self._table(USERS).look_up(users, "users")
        return self._scorer().is_warm(asked.indices)[0 if asked.single else ...]

    def predict(self, users: Any, items: Any) -> Any:
        """Return the score of each pair. A single user or item is paired with all the others.

        For a model of ratings, that is a rating within the range of the fit. An unknown user or item then has no bias
        and no factors, so a pair of them gets the global mean. For other models, it scores 0. Two pandas Series are
        paired by their index, in the order of `users`.
        """
        return self._for_pairs(users, items, lambda *pairs: self._scorer().pair_scores(*pairs))

    def _for_pairs(self, users: Any, items: Any, compute: Callable[[I64Array, I64Array], F64Array]) -> Any:
        """Pair the arguments of `predict`, and return the number that `compute` gives each pair of indices."""
        settings = self._begin_call()
        users, items = matched_by_index("rating", users=users, items=items)
        user_table, item_table = self._table(USERS), self._table(ITEMS)
        users, items = user_table.look_up(users, "users"), item_table.look_up(items, "items")
        if not (users.single or items.single or len(users.ids) == len(items.ids)):
            raise ValueError(f"users has {len(users.ids):,} ids, but items has {len(items.ids):,}")
        pairs = max(len(users.ids), len(items.ids))
        settings.require(PAIR_BYTES * pairs, f"predicting {pairs:,} ratings")
        predicted = compute(*np.broadcast_arrays(users.indices, items.indices))
        return float(predicted[0]) if users.single and items.single else predicted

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
            Whether to solve the users' factors afresh from `user_items`. The model does not change. One without
            factors always goes by `user_items`, if they are given.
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
        is_plain = filter_items is items is output is None and filter_already_liked_items is True
        is_plain = is_plain and recalculate_user is False and None not in self._tables
        if is_plain and (quick := recommend_to_one(self._scorer(), users, user_items, N, settings)):
            return quick
        asked = self._table_or_empty(USERS).look_up(users, "users")
        filter_seen = flag(filter_already_liked_items, "filter_already_liked_items")
        recalculate = flag(recalculate_user, "recalculate_user")
        if isinstance(user_items, int):
            raise TypeError(f"user_items is {user_items}; give the number of items as N={user_items}")
        if output is not None:
            output = checked_folder(output)

        self._table(ITEMS)  # raises before a fit
        scorer = self._scorer()
        recalculate = recalculate or (scorer.reads_ratings and user_items is not None)
        if recalculate or (filter_seen and user_items is not None):
            with using(settings):
                given = self._known_ratings(USERS, asked, user_items)
            if recalculate:
                own = self._new_users(given, settings)._replace(hides_seen=filter_seen)
            else:
                own = scorer.known(asked.indices)._replace(history=History(given), rows=np.arange(given.n))
            settings = settings.beside(given.nbytes + (0 if own.factors is None else own.factors.nbytes))
        else:
            own = scorer.known(asked.indices, filter_seen)
            if filter_seen:
                self._check_history(asked.indices)
            reads_workers = self._history.is_on_workers and (filter_seen or scorer.reads_ratings)
            if len(own.warm) and (reads_workers or (output is not None and self._history.placed(settings).client)):
                return self._recommend_on_workers(own, asked, N, items, filter_items, output, settings)

        ranked = self._recommend(own, asked, N, items, filter_items, settings)
        if output is None:
            return ranked
        with reading_executor(settings) as executor:
            write_parquet(executor, sent(executor, [Recipe(ranked.to_frame, "pyarrow")]), output)
        return None

    def _recommend_on_workers(
        self,
        users: Users,
        asked: Lookup,
        N: int,
        only: Any,
        excluded: Any,
        output: str | os.PathLike[str] | None,
        settings: Settings,
    ) -> Ranked | None:
        """Finish `recommend` where the history is, or where the lists are to be written."""
        items, scorer = self._table(ITEMS), self._scorer()
        warm, filter_seen = users.warm, users.hides_seen
        if output is None:
            request = _Request(*self._candidates(asked, len(warm), N, only, excluded, settings), filter_seen, None)
        else:  # no list comes here, and none is padded
            request = _Request(
                *self._candidates(None, 0, N, only, excluded, settings), filter_seen, _of_one_type(items.ids)
            )
        user_ids = asked.indices if output is None else _of_one_type(asked.ids)
        with serving_executor(scorer, len(warm), self._history.placed(settings)) as executor:
            bounds = cut_for_workers(executor, np.full(len(warm), USER_WORK) + users.seen_counts())
            runs = itertools.starmap(slice, itertools.pairwise(bounds))
            parts = sent(executor, (Recipe.of((warm[run], user_ids[run])) for run in runs))
            shared = executor.broadcast(request)
            lists = map_excerpts(
                executor, _recommend_excerpt, scorer, asked.indices, bounds, parts, filter_seen, request=shared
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
        user = self._new_users(new_user_row(items, values, self._table(ITEMS), self._implicit), settings)
        return self._recommend(user, asked=None, N=N, only=None, excluded=filter_items, settings=settings)

    def _new_users(self, ratings: CSR, settings: Settings) -> Users:
        """Return users of whom only these ratings are known."""
        factors = self._fold_in(USERS, ratings, settings)
        warm = self._rating_counts(ratings) > 0
        if factors is not None:
            warm &= factors.any(axis=1)
        return Users(np.full(ratings.n, -1), warm, History(ratings), np.arange(ratings.n), factors=factors)

    def _recommend(
        self, users: Users, asked: Lookup | None, N: int, only: Any, excluded: Any, settings: Settings
    ) -> Ranked:
        """Finish `recommend` for the ids that were `asked` for, or `recommend_for` if that is None."""
        candidates, size = self._candidates(asked, len(users.warm), N, only, excluded, settings)
        lists = _reported_lists(self._scorer(), users, candidates, size, settings)
        return as_ranked(self._table(ITEMS), *lists, asked, RECOMMENDED_COLUMNS)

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
        """Return the `N` items most like each given one: by the cosine of their factors, or by the model's weights.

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
        is_plain = filter_items is items is None and recalculate_item is False
        if is_plain and (quick := similar_to_one(self._scorer(), ITEMS, itemid, N, include_self, settings)):
            return quick
        allowed = candidate_mask(table, items, filter_items)
        if flag(recalculate_item, "recalculate_item"):
            asked = table.look_up(itemid, "itemid")
            solved = self._fold_in(ITEMS, self._known_ratings(ITEMS, asked, item_users), settings)
            if solved is None:
                raise ValueError(f"recalculate_item needs factors, and {type(self).__name__} has none; call update")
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
        is_plain = filter_users is users is None
        if is_plain and (quick := similar_to_one(self._scorer(), USERS, userid, N, include_self, settings)):
            return quick
        asked = table.look_up_known(userid, "userid")
        return self._similar(USERS, asked, None, candidate_mask(table, users, filter_users), N, include_self, settings)

    def _similar(
        self,
        axis: int,
        asked: Lookup,
        solved: F32Array | None,
        allowed: Mask,
        N: int,
        include_self: bool,
        settings: Settings,
    ) -> Ranked:
        """Rank one side by similarity to the `asked` ids, or to the factors that were `solved` for them."""
        table = self._table(axis)
        size = list_size(N, len(asked.ids), len(table), not asked.single, settings)
        include_self = flag(include_self, "include_self")
        lists = self._scorer().similar(axis, asked.indices, solved, allowed, size, include_self, settings)
        return as_ranked(table, *lists, asked, similar_columns(table))
