"""`ItemSimilarity`: each item's neighbours, and recommendations from them (Sarwar et al., WWW 2001).

A user's scores are the product of their row of ratings and the sparse matrix of neighbours. The `Matcher` of
`kernels.edges` forms it, in fixed point, and keeps each row's top k.
"""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from coresift import dispatch
from coresift.data.ids import labels_at, read_only
from coresift.data.partitions.streaming import is_on_disk, run_length
from coresift.data.ranked import Ranked
from coresift.data.ratings import RatingsBase
from coresift.dispatch.kept import Kept
from coresift.dispatch.settings import Settings, current, positive_integer
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import edges
from coresift.kernels.edges import NO_WEIGHTS, UNIT, Matcher, Pivots, Queries
from coresift.kernels.hardware import Hardware
from coresift.kernels.rankings import NO_ITEM, decode_keys
from coresift.kernels.sparse import CSR
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.recommend.factor_table import FactorTable, Lookup
from coresift.recommend.history import History
from coresift.recommend.new_user import new_user_row
from coresift.recommend.rating_rows import stack_rows
from coresift.recommend.results import RECOMMENDED_COLUMNS, as_ranked, list_size, similar_columns

if TYPE_CHECKING:
    from distributed import Client

MATCH_SECONDS = 2e-9  # of one core, for one neighbour of one rated item
# Memory, with the temporary copies:
NEIGHBOR_BYTES = 28  # for an entry of the sparse matrix of neighbours
NEIGHBOR_ID_BYTES = 10  # for an entry of `neighbors`
ITEM_BYTES = 72  # for an item's row of either

NO_FACTORS = np.empty(0)
"""This model uses a `FactorTable` only for its ids and its counts."""


def _new_matcher(pivots: Pivots, hardware: Hardware) -> Matcher:
    return edges.get_backend(hardware).matcher(hardware, pivots)


def _match_batch(queries: Queries, executor: SerialExecutor, matcher: Matcher, size: int) -> I64Array:
    """Return each query's `size` best items, as keys of `kernels.rankings`."""
    heaps = np.full((queries.rows.n, size), NO_ITEM)
    matcher.offer(queries, heaps, executor)
    return heaps


def _row_sums(rows: CSR, values: NDArray[Any]) -> F64Array:
    """Sum one of `values` for each entry, by row."""
    return np.bincount(np.repeat(np.arange(rows.n), rows.counts), values, rows.n).astype(np.float64)


class ItemSimilarity:
    """Each item's most similar items, and a model that recommends by them. `item_similarity` makes one.

    Attributes
    ----------
    user_ids, item_ids : numpy.ndarray
    measure : str
    neighbors, scores : numpy.ndarray
        A row for each of `item_ids`, best first: ids, and float32 similarities. Rows are padded with the score −inf and
        the id −1, or None where ids are text or can be negative.

    Examples
    --------
    >>> import coresift as cs
    >>> similar = cs.item_similarity(cs.Ratings.from_arrays([1, 1, 2], ["tea", "jam", "tea"]))
    >>> similar.recommend(2)
    (array(['jam'], dtype=object), array([0.5], dtype=float32))
    """

    # `evaluate` treats this class as it does a `Model`, through these two and `_history`, `_table` and `_top_unseen`.
    _implicit = True
    _begin_call = staticmethod(current)

    def __init__(
        self, ratings: RatingsBase, measure: str, indices: I64Array, scores: F32Array, by_user: CSR, likes: I64Array
    ) -> None:
        """`indices` and `scores` are each item's padded neighbours, and `likes` counts the users who like it."""
        self.measure = measure
        self._indices = indices
        self._scores = scores
        self._history = History(by_user)
        self._on_shards = is_on_disk(by_user)
        self._users = FactorTable("user", ratings.user_ids, NO_FACTORS, by_user.counts, ratings._numbered)
        self._items = FactorTable("item", ratings.item_ids, NO_FACTORS, likes, ratings._numbered)
        self._users.ids_lost = ratings._ids_lost

    def __repr__(self) -> str:
        return f"<ItemSimilarity: {self.measure}, up to {self._k:,} for each of {len(self._items):,} items>"

    @property
    def _k(self) -> int:
        """The length of an item's padded list of neighbours."""
        return int(self._indices.shape[1])

    @property
    def user_ids(self) -> NDArray[Any]:
        return read_only(self._users.ids)

    @property
    def item_ids(self) -> NDArray[Any]:
        return read_only(self._items.ids)

    @functools.cached_property
    def neighbors(self) -> NDArray[Any]:
        self._require_memory(NEIGHBOR_ID_BYTES, "naming")
        return read_only(labels_at(self._items.ids, self._indices))

    @property
    def scores(self) -> F32Array:
        return read_only(self._scores)

    def _table(self, axis: int) -> FactorTable:
        return (self._users, self._items)[axis]

    def _require_memory(self, neighbor_bytes: int, doing: str) -> None:
        """Check the memory for a copy of all neighbours. On shards, what grows with the items is outside the limit."""
        settings = current().unlimited if self._on_shards else current()
        needed = neighbor_bytes * self._indices.size + ITEM_BYTES * len(self._items)
        settings.require(needed, f"{doing} the neighbours of {len(self._items):,} items")

    def _neighbor_rows(self) -> CSR:
        """Return a row of neighbours and float64 similarities for each item, without the padding."""
        self._require_memory(NEIGHBOR_BYTES, "listing")
        listed = self._indices >= 0
        offsets = np.append(0, np.cumsum(listed.sum(axis=1)))
        return CSR(offsets, self._indices[listed].astype(np.uint32), self._scores[listed].astype(np.float64))

    def to_sparse(self) -> "scipy.sparse.csr_matrix[Any]":
        """Return a matrix whose row i has the similarities of item i's neighbours. Both axes follow `item_ids`."""
        offsets, columns, values = self._neighbor_rows()
        shape = len(self._items), len(self._items)
        return scipy.sparse.csr_matrix((values.astype(np.float32), columns, offsets), shape).sorted_indices()

    def similar_items(self, items: Any, N: int | None = None) -> Ranked:
        """Return the ids and the scores of the first `N` neighbours, or of all: for one item, or a row for each.

        The result's ``to_frame`` has the columns ``item``, ``rank``, ``similar`` and ``score``.
        """
        asked = self._items.look_up_known(items, "items")
        size = self._k if N is None else min(positive_integer(N, "N"), self._k)
        current().require(24 * size * len(asked.ids), f"listing the neighbours of {len(asked.ids):,} items")
        indices, scores = self._indices[asked.indices, :size], self._scores[asked.indices, :size]
        return as_ranked(self._items, indices, scores, asked, similar_columns(self._items))

    def recommend(
        self, users: Any, N: int = 10, *, device: str | None = None, client: "Client | None" = None
    ) -> Ranked:
        """Return each user's `N` best items that they have not rated, in the form of `ImplicitALS.recommend`.

        An item's score adds, over the user's items that have it as a neighbour, the value times the similarity. Only
        positive scores count. A user who is unknown, or has no positive value, gets the items that most users like.
        """
        asked = self._users.look_up(users, "users")
        return self._recommend(self._history, asked, N, current(device=device, client=client))

    def recommend_for(
        self, items: Any, values: Any = None, N: int = 10, *, device: str | None = None, client: "Client | None" = None
    ) -> Ranked:
        """Recommend for a new user who gave `items` these `values`, as `ImplicitALS.recommend_for` does."""
        history = History(new_user_row(items, values, self._items, implicit=True))
        return self._recommend(history, None, N, current(device=device, client=client))

    def _recommend(self, history: History, asked: Lookup | None, N: int, settings: Settings) -> Ranked:
        """Recommend for the users who were `asked` for; or, if that is None, for the only user of `history`."""
        users = np.zeros(1, np.int64) if asked is None else asked.indices
        padded = asked is not None and not asked.single
        size = list_size(N, len(users), len(self._items), padded, settings)
        indices, scores = self._rank(history, users, size, popular=False, settings=settings)
        return as_ranked(self._items, indices, scores, asked, RECOMMENDED_COLUMNS)

    def _top_unseen(self, users: I64Array, size: int, popular: bool, settings: Settings) -> I64Array:
        """Return the indices of each user's best unseen items, or of the most `popular` ones."""
        return self._rank(self._history, users, size, popular, settings)[0]

    @functools.cached_property
    def _kept(self) -> Kept:
        """The matcher of `_pivots`, on the GPUs that had room for it."""
        return Kept()

    @functools.cached_property
    def _pivots(self) -> Pivots:
        """The matrix that ratings are multiplied by: a row of neighbours for each item, and then one more row.

        That last row has every item's popularity. A user who likes nothing is treated as having rated it alone.
        """
        neighbors = self._neighbor_rows()
        n = len(self._items)
        popularity = self._items.counts / int(np.count_nonzero(self._users.counts))
        last_row = CSR(np.array([0, n]), np.arange(n, dtype=np.uint32), popularity)
        return Pivots(stack_rows([neighbors, last_row]), 0, n, NO_WEIGHTS)

    def _as_queries(self, ratings: CSR, popular: bool) -> Queries:
        """Turn users' ratings into rows to multiply by `_pivots`. With `popular`, all users count as liking nothing."""
        cold = popular | (_row_sums(ratings, ratings.values > 0) == 0)
        values = ratings.values.astype(np.float64)
        values[np.repeat(cold, ratings.counts)] = 0
        # Scale each row so that no sum can pass UNIT, which is 1 in the matcher's fixed point.
        largest_terms = np.abs(values) * self._scores[ratings.columns, 0].clip(min=1)
        scales = (_row_sums(ratings, largest_terms) + cold) / UNIT
        values /= np.repeat(scales, ratings.counts)
        # Each cold user gets one more entry, for the row of popularity.
        ends = ratings.offsets[1:][cold]
        offsets = ratings.offsets + np.append(0, np.cumsum(cold))
        rows = CSR(offsets, np.insert(ratings.columns, ends, len(self._items)), np.insert(values, ends, UNIT))
        return Queries(rows, scales, ratings._replace(values=NO_WEIGHTS))

    def _rank(
        self, history: History, users: I64Array, padded_size: int, popular: bool, settings: Settings
    ) -> tuple[I64Array, F32Array]:
        """Return the indices and the scores of each user's best unseen items, padded with −1 and −inf."""
        keys = np.full((len(users), padded_size), NO_ITEM)
        size = min(padded_size, len(self._items))
        entries = history.counts(users) + 1
        seconds = int(entries.sum()) * self._k * MATCH_SECONDS
        matrix_bytes = self._pivots.lists.nbytes
        with (
            dispatch.executor(settings, seconds, matrix_bytes + keys.nbytes, ("edges",), kept=self._kept) as executor,
            executor.progress(len(users)) as advance,
        ):
            matcher = self._kept.broadcast_if_room(executor, self._pivots, _new_matcher)
            workers = executor.count_workers(seconds, 1, traffic=matrix_bytes)
            for first, last in cut_blocks(entries + size // 8, run_length(settings.free_memory())):
                batches = [
                    self._as_queries(history.of_users(some, values=True), popular)
                    for some in np.array_split(users[first:last], workers)
                    if len(some)
                ]
                keys[first:last, :size] = np.concatenate(
                    executor.map(_match_batch, batches, all_threads=True, matcher=matcher, size=size).collect()
                )
                advance(last - first)
        return decode_keys(keys)
