"""`ItemSimilarity`: each item's neighbours, and recommendations from them (Sarwar et al., WWW 2001)."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from coresift.data.ids import labels_at, read_only
from coresift.data.partitions.streaming import blocks, is_stored, run_length
from coresift.data.ratings import RatingsBase
from coresift.dispatch import executor
from coresift.dispatch.settings import Settings, current, positive_integer
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import edges
from coresift.kernels.edges import NO_WEIGHTS, UNIT, Matcher, Pivots, Queries
from coresift.kernels.edges.host import lists
from coresift.kernels.hardware import Hardware
from coresift.kernels.rankings import NO_ITEM, decoded
from coresift.kernels.sparse import CSR, CSRBlock
from coresift.kernels.types import F32Array, I64Array
from coresift.recommend.given import new_user
from coresift.recommend.history import History
from coresift.recommend.members import Members
from coresift.recommend.serving import Ranked, answer, list_size

if TYPE_CHECKING:
    from distributed import Client

MATCH_SECONDS = 2e-9
NEIGHBOR_BYTES, ITEM_BYTES = 28, 72  # in the lists that recommendations add up, with the copies on their way


def _matcher(pivots: Pivots, hardware: Hardware) -> Matcher:
    return edges.get_backend(hardware).matcher(hardware, pivots)


def _best(queries: Queries, run: SerialExecutor, matcher: Matcher, size: int) -> I64Array:
    matcher.offer(queries, heaps := np.full((queries.rows.n, size), NO_ITEM), run)
    return heaps


def _row_sums(rows: CSR, values: NDArray[Any]) -> NDArray[np.float64]:
    return np.bincount(np.repeat(np.arange(rows.n), rows.counts), values, rows.n).astype(np.float64)


class ItemSimilarity:
    """What `item_similarity` returns.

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

    _implicit, _begin = True, staticmethod(current)

    def __init__(
        self, ratings: RatingsBase, measure: str, places: I64Array, scores: F32Array, rated: CSR, liked: I64Array
    ) -> None:
        self.measure, self._indices, self._scores = measure, places, scores
        self._history, self._on_shards = History(rated), is_stored(rated)
        self._users = Members("user", ratings.user_ids, NO_WEIGHTS, rated.counts, ratings._numbered)
        self._items = Members("item", ratings.item_ids, NO_WEIGHTS, liked, ratings._numbered)
        self._users.ids_lost = ratings._ids_lost

    def __repr__(self) -> str:
        return (
            f"<ItemSimilarity: {self.measure}, up to {self._indices.shape[1]:,} for each of {len(self._items):,} items>"
        )

    @property
    def user_ids(self) -> NDArray[Any]:
        return read_only(self._users.ids)

    @property
    def item_ids(self) -> NDArray[Any]:
        return read_only(self._items.ids)

    @functools.cached_property
    def neighbors(self) -> NDArray[Any]:
        self._require(10, "naming")
        return read_only(labels_at(self._items.ids, self._indices))

    @property
    def scores(self) -> F32Array:
        return read_only(self._scores)

    def _require(self, bytes_each: int, doing: str) -> None:
        """On shards, what grows with the items comes on top of the limit."""
        settings = current().unlimited if self._on_shards else current()
        needed = bytes_each * self._indices.size + ITEM_BYTES * len(self._items)
        settings.require(needed, f"{doing} the neighbours of {len(self._items):,} items")

    def _lists(self) -> CSR:
        self._require(NEIGHBOR_BYTES, "listing")
        kept = self._indices >= 0
        offsets = np.append(0, np.cumsum(kept.sum(axis=1)))
        return CSR(offsets, self._indices[kept].astype(np.uint32), self._scores[kept].astype(np.float64))

    def to_sparse(self) -> "scipy.sparse.csr_matrix[Any]":
        """Return a matrix whose row i has the similarities of item i's neighbours. Both axes follow `item_ids`."""
        (offsets, columns, values), n = self._lists(), len(self._items)
        return scipy.sparse.csr_matrix((values.astype(np.float32), columns, offsets), (n, n)).sorted_indices()

    def similar_items(self, items: Any, N: int | None = None) -> Ranked:
        """Return the ids and the scores of the first `N` neighbours, or of all: for one item, or a row for each."""
        query = self._items.known(items, "items")
        size = self._indices.shape[1] if N is None else min(positive_integer(N, "N"), self._indices.shape[1])
        current().require(24 * size * len(query.ids), f"listing the neighbours of {len(query.ids):,} items")
        return answer(self._items, self._indices[query.places, :size], self._scores[query.places, :size], query.single)

    def recommend(
        self, users: Any, N: int = 10, *, device: str | None = None, client: "Client | None" = None
    ) -> Ranked:
        """Return each user's `N` best items that it has not rated, in the form of `ImplicitALS.recommend`.

        An item's score adds, over the user's items that have it as a neighbour, the value times the similarity. Only
        positive scores count. A user who is unknown, or has no positive value, gets the items that most users like.
        """
        query = self._users.find(users, "users")
        return self._recommended(self._history, query.places, query.single, N, current(device=device, client=client))

    def recommend_for(
        self, items: Any, values: Any = None, N: int = 10, *, device: str | None = None, client: "Client | None" = None
    ) -> Ranked:
        """Recommend for a new user who gave `items` these `values`, as `ImplicitALS.recommend_for` does."""
        rated = History(new_user(items, values, self._items, True))
        return self._recommended(rated, np.zeros(1, np.int64), True, N, current(device=device, client=client))

    @functools.cached_property
    def _pivots(self) -> Pivots:
        """The neighbours of each item, and then a list of all items by popularity."""
        own, n, liked = self._lists(), len(self._items), self._items.counts
        shares = liked / int(np.count_nonzero(self._users.counts))
        popular = CSRBlock(n, CSR(np.array([0, n]), np.arange(n, dtype=np.uint32), shares))
        return Pivots(lists.joined([CSRBlock(0, own), popular]).rows, 0, n, NO_WEIGHTS)

    def _queries(self, rated: CSR, popular: bool) -> Queries:
        """Scale each row so that no sum can overflow. A row that likes nothing asks for the popular items alone."""
        cold, values = popular | (_row_sums(rated, rated.values > 0) == 0), rated.values.astype(np.float64)
        values[np.repeat(cold, rated.counts)] = 0
        scales = (_row_sums(rated, np.abs(values) * self._scores[rated.columns, 0].clip(min=1)) + cold) / UNIT
        values /= np.repeat(scales, rated.counts)
        places = rated.offsets[1:][cold]
        columns, values = np.insert(rated.columns, places, len(self._items)), np.insert(values, places, UNIT)
        rows = CSR(rated.offsets + np.append(0, np.cumsum(cold)), columns, values)
        return Queries(rows, scales, rated._replace(values=NO_WEIGHTS))

    def _recommended(self, rated: History, users: I64Array, single: bool, N: int, settings: Settings) -> Ranked:
        width = list_size(N, len(users), len(self._items), not single, settings)
        return answer(self._items, *self._ranked(rated, users, width, False, settings), single)

    def _side(self, side: int) -> Members:
        return (self._users, self._items)[side]

    def _top(self, users: I64Array, size: int, popular: bool, settings: Settings) -> I64Array:
        return self._ranked(self._history, users, size, popular, settings)[0]

    def _ranked(
        self, rated: History, users: I64Array, width: int, popular: bool, settings: Settings
    ) -> tuple[I64Array, F32Array]:
        keys, size = np.full((len(users), width), NO_ITEM), min(width, len(self._items))
        counts = rated.counts(users) + 1
        seconds = int(counts.sum()) * self._indices.shape[1] * MATCH_SECONDS
        with (
            executor(settings, seconds, self._pivots.lists.nbytes + keys.nbytes, ("edges",)) as run,
            run.progress(len(users)) as advance,
        ):
            matcher, workers = (
                run.replicate(self._pivots, _matcher),
                run.shards(seconds, 1, traffic=self._pivots.lists.nbytes),
            )
            for first, last in blocks(counts + size // 8, run_length(settings.free_memory())):
                some = [own for own in np.array_split(users[first:last], workers) if len(own)]
                asked = [self._queries(rated.of(own, values=True), popular) for own in some]
                keys[first:last, :size] = np.concatenate(run.each(_best, asked, matcher=matcher, size=size))
                advance(last - first)
        return decoded(keys)
