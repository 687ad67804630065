"""Each item's most similar items, by pivots (Kyrola, Blelloch and Guestrin, OSDI 2012).

As many items as fit are held, as a list for each user. All items' rows of users stream past them, and each row keeps
its best so far.
"""

import itertools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from coresift.data import arrays
from coresift.data.partitions.streaming import MAX_RUN_EDGES, blocks, free_bytes_on, is_stored, loaded, prefetched
from coresift.data.shards.ratings import RatingShards, as_ratings_or_shards
from coresift.dispatch import executor
from coresift.dispatch.settings import current, positive_integer
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import edges
from coresift.kernels.als.host import even_cuts
from coresift.kernels.edges import NO_WEIGHTS, UNIT, Pivots, Queries
from coresift.kernels.edges.host import lists
from coresift.kernels.rankings import NO_ITEM, decoded
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import CSR, CSRBlock
from coresift.kernels.types import I64Array
from coresift.recommend.history import liked_counts, where
from coresift.recommend.neighbors import ItemSimilarity

if TYPE_CHECKING:
    from distributed import Client

MEASURES = ("jaccard", "cosine", "count")
PIVOT_BYTES, PASSING_BYTES = 64, 256  # of room for each entry that is held, and each that streams past
PLACE_BYTES, ID_BYTES = 48, 64
RATING_BYTES = 16  # its place in the rows by user and by item
MATCH_SECONDS = 1e-9


class _Items(NamedTuple):
    rows: CSR
    """The users of each item. The entries may be on disk."""
    n_users: int
    measure: str
    held: int
    """The bytes of the memory limit that the call has taken already."""

    @property
    def nbytes(self) -> int:
        return self.rows.offsets.nbytes if is_stored(self.rows) else self.rows.nbytes

    def block(self, first: int, last: int) -> CSR:
        """Return rows of length 1 for the cosine, and otherwise the users who like each item."""
        rows = loaded(self.rows.run(first, last))
        if self.measure == "cosine":
            lists.normalize(rows, unit := np.empty(len(rows.values)))
            return rows._replace(values=unit)
        return (where(rows, rows.values > 0) if rows.values.min(initial=0) < 0 else rows)._replace(values=NO_WEIGHTS)

    def pivots(self, first: int, last: int) -> Pivots:
        rows = self.block(first, last)
        by_user = lists.turned(CSRBlock(first, rows), 0, self.n_users).rows
        by_user.values[:] *= UNIT
        return Pivots(by_user, first, last, rows.counts.astype(np.float64) if self.measure == "jaccard" else NO_WEIGHTS)

    def queries(self, first: int, last: int) -> Queries:
        itself = CSR(np.arange(last - first + 1), np.arange(first, last, dtype=np.uint32), NO_WEIGHTS)
        return Queries(
            self.block(first, last), np.full(last - first, 1 / UNIT if self.measure == "cosine" else 1.0), itself
        )


def _nearest(own: range, run: SerialExecutor, items: _Items, size: int) -> I64Array:
    hardware, counts, heaps = run.device.open(), items.rows.counts, np.full((len(own), size), NO_ITEM)
    room = free_bytes_on(hardware)
    room = max(room - items.held, room // 8)
    passing = blocks(counts[own.start : own.stop], min(room // PASSING_BYTES, MAX_RUN_EDGES), own.start)

    def hold(first: int, last: int) -> tuple[tuple[int, int], edges.Matcher]:
        return (first, last), edges.get_backend(hardware).matcher(hardware, items.pivots(first, last))

    holding = AdaptiveSize(len(counts))
    for held, matcher in itertools.chain.from_iterable(
        holding.runs(hold, *block) for block in blocks(counts, room // PIVOT_BYTES)
    ):
        for (first, last), queries in zip(passing, prefetched(itertools.starmap(items.queries, passing)), strict=True):
            matcher.offer(queries, heaps[first - own.start : last - own.start], run)
            run.tick((last - first) * held[1] // len(counts) - (last - first) * held[0] // len(counts))
        del matcher
    return heaps


def item_similarity(
    r: Any, k: int = 20, measure: str = "jaccard", *, device: str | None = None, client: "Client | None" = None
) -> ItemSimilarity:
    """Find each item's `k` most similar other items. Repeated ratings add, and 0 is no signal.

    Parameters
    ----------
    r : Ratings, shards or SciPy sparse matrix
    k : int, default 20
    measure : {"jaccard", "cosine", "count"}, default "jaccard"
        ``"count"`` is the number of users with a positive value for both items, and ``"jaccard"`` divides it by the
        number with one for either. ``"cosine"`` is that of the items' columns of values.
    device, client : optional
        As in `config`, for this call.

    Returns
    -------
    ItemSimilarity
        Only positive similarities are kept. Of equal ones, the item that comes first in ``item_ids`` wins.

    Examples
    --------
    >>> import coresift as cs
    >>> r = cs.Ratings.from_arrays([1, 1, 2, 2, 2, 3], ["tea", "jam", "tea", "jam", "pie", "pie"])
    >>> cs.item_similarity(r, 2).similar_items("tea")
    (array(['jam', 'pie'], dtype=object), array([1.        , 0.33333334], dtype=float32))
    """
    k, measure = positive_integer(k, "k"), arrays.choice(measure, "measure", MEASURES)
    settings, ratings = current(device=device, client=client), as_ratings_or_shards(r, "r")
    n, stored = ratings.n_items, isinstance(ratings, RatingShards)
    needed = PLACE_BYTES * n * min(k, n) + ID_BYTES * (n + ratings.n_users)
    held = (RATING_BYTES + 8 * (ratings is not r)) * ratings.n_ratings * (not stored)
    (settings.unlimited if stored else settings).require(needed + held, f"finding {k:,} neighbours for {n:,} items")
    users, by_item = ratings._sides(True)
    if not len(users.values):
        raise ValueError("r has no ratings" + " other than 0" * bool(ratings.n_ratings))
    shares_the_limit = settings.memory_limit is not None and settings.client is None and not stored
    items = _Items(by_item, ratings.n_users, measure, (needed + held) * shares_the_limit)
    seconds = float(np.square(users.counts, dtype=np.float64).sum()) * MATCH_SECONDS
    with executor(settings, seconds, needed, ("edges",)) as run, run.progress(n):
        workers = run.shards(seconds, 1, traffic=items.nbytes)
        bounds = np.unique(even_cuts(by_item.counts + 1.0, workers)).tolist() if workers > 1 else [0, n]
        parts = list(itertools.starmap(range, itertools.pairwise(bounds)))
        keys = np.concatenate(run.each(_nearest, parts, items=run.replicate(items), size=min(k, n)))
    if ratings is not r:  # they may share the memory of a matrix that changes
        users = users.mapped(np.copy)
    liked = liked_counts(by_item)
    return ItemSimilarity(ratings, measure, *decoded(keys), users, liked)
