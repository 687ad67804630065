"""`ItemSimilarity`: each item's most similar items, and recommendations from them. `similarity` finds them."""

from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.ids import labels_at, read_only
from coresift.data.ranked import Ranked
from coresift.dispatch.settings import Settings, positive_integer
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array
from coresift.recommend.decay import HalfLife, checked_half_life
from coresift.recommend.item_model import ItemModel
from coresift.recommend.item_scorer import Weigher
from coresift.recommend.neighbor_scorer import Neighbors
from coresift.recommend.sides import ITEMS
from coresift.recommend.similarity import MEASURES, find_neighbors

if TYPE_CHECKING:
    from distributed import Client

NEIGHBOR_ID_BYTES = 10  # for an entry of `neighbors`, with the temporary copies


class ItemSimilarity(ItemModel):
    """Recommends the items that are similar to a user's own. Repeated ratings add, and 0 is no signal.

    An item's score adds, over the user's items that have it as a neighbour, the value times the similarity.

    Parameters
    ----------
    k : int, default 20
        The number of neighbours of each item. Only positive similarities are kept. Of equal ones, the item that comes
        first in `item_ids` wins.
    measure : {"jaccard", "cosine", "count"}, default "jaccard"
        ``"count"`` is the number of users with a positive value for both items, and ``"jaccard"`` divides it by the
        number with one for either. ``"cosine"`` is that of the items' columns of values.
    half_life : float or timedelta, optional
        As in `ImplicitALS`. The measures that count users do not see it, but every score does.

    Attributes
    ----------
    user_ids, item_ids : numpy.ndarray
    neighbors, scores : numpy.ndarray
        A row for each of `item_ids`, best first: ids, and float32 similarities. Rows are padded with the score −inf and
        the id −1, or None where ids are text or can be negative.

    Examples
    --------
    >>> import coresift as cs
    >>> similar = cs.ItemSimilarity().fit(cs.Ratings.from_arrays([1, 1, 2], ["tea", "jam", "tea"]))
    >>> similar.recommend(2)
    (array(['jam'], dtype=object), array([0.5], dtype=float32))
    """

    k: int
    measure: str
    weighting = "linear"
    _weights: Neighbors

    def __init__(self, k: int = 20, measure: str = "jaccard", *, half_life: HalfLife = None) -> None:
        super().__init__(k=k, measure=measure, half_life=half_life)

    def _checked_options(self) -> dict[str, Any]:
        return {
            "k": positive_integer(self.k, "k"),
            "measure": arrays.choice(self.measure, "measure", MEASURES),
            "half_life": checked_half_life(self.half_life),
        }

    def __repr__(self) -> str:
        if (items := self._tables[ITEMS]) is None:
            return super().__repr__()
        return f"<ItemSimilarity: {self.measure}, up to {self.scores.shape[1]:,} for each of {len(items):,} items>"

    def _learn(self, rows: tuple[CSR, CSR], weigher: Weigher, settings: Settings) -> Neighbors:
        return find_neighbors(rows, int(self.k), self.measure, settings=settings)

    @property
    def neighbors(self) -> NDArray[Any]:
        items = self._table(ITEMS)

        def name() -> NDArray[Any]:
            self._weights.require_copy(NEIGHBOR_ID_BYTES, "naming")
            return labels_at(items.ids, self._weights.indices)

        return read_only(items.cached("neighbours' ids", name))

    @property
    def scores(self) -> F32Array:
        self._table(ITEMS)  # raises before a fit
        return read_only(self._weights.weights)

    def similar_items(self, itemid: Any = None, N: int | None = None, *arguments: Any, **options: Any) -> Ranked:
        """As `ImplicitALS.similar_items`, from an item's `k` neighbours. By default, all of those."""
        k = self.scores.shape[1]
        return super().similar_items(
            itemid, k if N is None else min(positive_integer(N, "N"), k), *arguments, **options
        )

    def recommend(self, users: Any, N: int = 10, **options: Any) -> Any:  # type: ignore[override]
        """As `ImplicitALS.recommend`, but `N` comes second. Only positive scores get on a list."""
        return super().recommend(users, N=N, **options)


def item_similarity(
    r: Any,
    k: int = 20,
    measure: str = "jaccard",
    *,
    device: str | None = None,
    client: "Client | None" = None,
    **options: Any,
) -> ItemSimilarity:
    """Find each item's `k` most similar other items: ``ItemSimilarity(k, measure, **options).fit(r)``.

    Examples
    --------
    >>> import coresift as cs
    >>> r = cs.Ratings.from_arrays([1, 1, 2, 2, 2, 3], ["tea", "jam", "tea", "jam", "pie", "pie"])
    >>> cs.item_similarity(r, 2).similar_items("tea")
    (array(['jam', 'pie'], dtype=object), array([1.        , 0.33333334], dtype=float32))
    """
    return ItemSimilarity(k, measure, **options).fit(r, device=device, client=client)
