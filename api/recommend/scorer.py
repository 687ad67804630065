"""`Scorer`: what serving and evaluation need of a fitted model. They work on indices, and know no kind of model.

A user is *warm* if the model knows what they like, and *cold* otherwise. Cold users get the popular items.
"""

import abc
import copy
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.kept import Kept
from coresift.dispatch.settings import Settings
from coresift.kernels.als import Catalogue
from coresift.kernels.distance import Points
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, F64Array, I64Array, U32Array
from coresift.recommend.history import History
from coresift.recommend.id_table import IdTable
from coresift.recommend.ranking import top_items
from coresift.recommend.rating_rows import empty_rows
from coresift.recommend.sides import ITEMS, NOUNS, USERS

Table = TypeVar("Table", bound=IdTable)
Mask = NDArray[np.bool_]
Lists = tuple[I64Array, F32Array]
"""A row of indices and one of scores for each query, best first, padded with −1 and −inf."""


class Users(NamedTuple):
    """The users of one call. Their ratings are loaded a batch at a time."""

    indices: I64Array
    """In the model, or −1."""
    warm: Mask
    history: History
    """The model's, or one of the ratings that came with the call."""
    rows: I64Array
    """Each user's row in `history`."""
    hides_seen: bool = True
    factors: F32Array | None = None
    """Solved from those ratings, in place of the model's."""
    on_batch: Callable[[], object] = lambda: None
    """Called before each batch is loaded, so that a task on a worker can be stopped."""

    def take(self, positions: I64Array) -> "Users":
        factors = None if self.factors is None else self.factors[positions]
        indices, warm, rows = self.indices[positions], self.warm[positions], self.rows[positions]
        return self._replace(indices=indices, warm=warm, rows=rows, factors=factors)

    def seen(self, positions: I64Array) -> CSR:
        """Return the items that some of these users must not get."""
        self.on_batch()
        return self.history.of_users(self.rows[positions]) if self.hides_seen else empty_rows(len(positions))

    def seen_counts(self) -> I64Array | int:
        return self.history.counts(self.rows) if self.hides_seen else 0


class Scorer(abc.ABC, Generic[Table]):
    """Scores and ranks items for users. It is a view of a model's state, made anew for each call.

    What is worth keeping between calls goes into the tables' caches. The users' table may be None.
    """

    family: ClassVar[str]
    """That of the kernels that `top` runs."""
    reads_ratings: ClassVar[bool] = False
    """Whether it scores from a user's ratings, and not from factors."""

    _item_facts: tuple[Mask, F64Array] | None = None
    """In an excerpt: which items are informative, and their popularity. Both depend on users that it lacks."""

    def __init__(self, tables: Sequence[Table | None], history: History) -> None:
        self._tables = tables
        self.history = history

    def table(self, axis: int) -> Table:
        table = self._tables[axis]
        if table is None:
            raise ValueError(f"this model has no {NOUNS[axis]}s yet; call fit first")
        return table

    @abc.abstractmethod
    def top(self, users: Users, candidates: I64Array, size: int, settings: Settings) -> Lists:
        """Return the `size` best of the `candidates` for each of some warm users. The lower index wins a tie."""

    @abc.abstractmethod
    def pair_scores(self, users: I64Array, items: I64Array) -> F64Array:
        """Return the score of each pair of indices, of which either may be −1."""

    @abc.abstractmethod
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
        """Return the `allowed` users or items most like some `rows`, or like these `factors` in their place."""

    @abc.abstractmethod
    def cost(self) -> tuple[float, int]:
        """Return one core's seconds for a user's list, and the bytes that a worker needs of the model for any lists."""

    def top_for_one(self, user: int, seen: U32Array, size: int, settings: Settings) -> Lists | None:
        """Return a warm user's list with its `reported` scores and no padding, if there is a quick way to it."""
        return None

    def similar_to_one(self, axis: int, row: int, size: int, include_self: bool, settings: Settings) -> Lists | None:
        """Return one row of `similar` without its padding, if there is a quick way to it."""
        return None

    def is_warm(self, users: I64Array) -> Mask:
        return np.asarray((users >= 0) & (self.table(USERS).counts[users] > 0))

    def informative(self, axis: int) -> Mask:
        """Return whether the model knows anything of each user, or of each item. The others are on no list."""
        return self.table(axis).counts > 0

    def popularity(self) -> F64Array:
        """Return the share of the users who like each item."""
        users, items = self._tables[USERS], self.table(ITEMS)
        n_raters = 0 if users is None else np.count_nonzero(users.counts)
        likes = items.counts if (faded := items.faded_likes) is None else np.pad(faded, (0, len(items) - len(faded)))
        return likes / max(n_raters, items.counts.max(), 1)

    def reported(self, users: Users, lists: Lists) -> F32Array:
        """Return the scores that the caller gets, given those that the items were ranked by. It may overwrite them."""
        return lists[1]

    def known(self, users: I64Array, hides_seen: bool = True) -> Users:
        """Return users as the model knows them."""
        return Users(users, self.is_warm(users), self.history, users, hides_seen)

    def rank(self, users: Users, candidates: I64Array, size: int, settings: Settings) -> Lists:
        """Return each user's list: by `top` for warm users, and by popularity for cold ones."""
        informative = self._item_facts[0] if self._item_facts else self.informative(ITEMS)
        usable = candidates if informative.all() else candidates[informative[candidates]]
        if users.warm.all():
            return self.top(users, usable, size, settings)
        indices = np.empty((len(users.warm), size), np.int64)
        scores = np.empty(indices.shape, np.float32)
        warm, cold = np.flatnonzero(users.warm), np.flatnonzero(~users.warm)
        if len(warm):
            indices[warm], scores[warm] = self.top(users.take(warm), usable, size, settings)
        indices[cold], scores[cold] = self._most_popular(users.take(cold), candidates, size, settings)
        return indices, scores

    def _most_popular(self, users: Users, candidates: I64Array, size: int, settings: Settings) -> Lists:
        """Popularity is ranked as an item's only factor, against a user's factor of 1."""

        def load(some: I64Array) -> tuple[Points, CSR]:
            return Points.unscaled(np.ones((len(some), 1), np.float32)), users.seen(some)

        popularity = self._item_facts[1] if self._item_facts else self.popularity()
        usable = candidates[popularity[candidates] > 0]
        catalogue = Catalogue(Points.unscaled(popularity.astype(np.float32).reshape(-1, 1)), usable)
        kept = self.table(ITEMS).cached("popularity on GPUs", Kept)
        key = popularity.tobytes()  # it changes with the users too
        return top_items(load, np.arange(len(users.rows)), users.seen_counts(), catalogue, size, settings, kept, key)

    def without_users(self) -> Self:
        """Return what a worker needs to serve any users. `with_users` adds those."""
        scorer = copy.copy(self)
        scorer._item_facts = self.informative(ITEMS), self.popularity()
        items: Any = self.table(ITEMS).excerpt(slice(None))
        scorer._tables = [None, items]
        scorer.history = History()
        return scorer

    def take_users(self, users: I64Array) -> Any:
        """Return what `with_users` needs of some users."""
        return self.table(USERS).excerpt(users)

    def with_users(self, taken: Any, history: History) -> Self:
        """Return a scorer whose users are those that were `taken`, with their positions as their indices."""
        scorer = copy.copy(self)
        scorer._tables = [taken, self.table(ITEMS)]
        scorer.history = history
        return scorer
