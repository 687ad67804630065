"""`ItemSimilarity`: each item's most similar items, and recommendations from them. `similarity` finds them."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.ids import labels_at, read_only
from coresift.data.ranked import Ranked
from coresift.dispatch.settings import Settings, positive_integer
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array
from coresift.recommend.decay import HalfLife, checked_half_life
from coresift.recommend.item_model import ItemModel, as_exponent
from coresift.recommend.item_scorer import Weigher
from coresift.recommend.measures import COSINES, MEASURES, SUMS, new_measure, overlap_rule
from coresift.recommend.model import as_weight
from coresift.recommend.neighbor_scorer import Neighbors
from coresift.recommend.sides import ITEMS
from coresift.recommend.similarity import find_neighbors
from coresift.recommend.weighting import WEIGHTINGS

if TYPE_CHECKING:
    from distributed import Client

NEIGHBOR_ID_BYTES = 10  # for an entry of `neighbors`, with the temporary copies
SHRINKAGE = 10.0  # users. Without it, two items that only one user has rated are as similar as any can be


class ItemSimilarity(ItemModel):
    """Recommends the items that are similar to a user's own. Repeated ratings add, and 0 is no signal.

    An item's score adds, over the user's items that have it as a neighbour, the weighed value times the similarity.

    Parameters
    ----------
    k : int, default 20
        The number of neighbours of each item. Only positive similarities are kept. Of equal ones, the item that comes
        first in `item_ids` wins.
    measure : str, default "jaccard"
        The similarity of an item i to its neighbour j. Some go by the users who have a positive value for both:

        - ``"count"``: their number.
        - ``"adamic_adar"``: the sum over them of 1 / log(the user's number of items).
        - ``"resource_allocation"``: the sum over them of 1 / (the user's number of items).
        - ``"rp3beta"``: that, divided by i's number of users, and by j's to the power `beta` (Paudel et al. 2016).
        - ``"jaccard"``: the count, divided by the number of users with a positive value for either.

        The others go by the items' columns of weighed values, x and y:

        - ``"cosine"``: x · y / (‖x‖ ‖y‖).
        - ``"asymmetric_cosine"``: x · y / ((x · x)^(1 − beta) (y · y)^beta) (Aiolli 2013).
        - ``"pearson"``: the cosine, once each item's mean is subtracted from the values that it has.
    weighting : {"log", "binary", "bm25", "linear"}, optional
        What is made of a value, as in `ImplicitALS`. By default ``"log"`` for the two cosines, which a few large counts
        would otherwise decide, and ``"linear"``, the value itself, for the rest.
    shrinkage : float, optional
        A similarity that rests on n common users is multiplied by n / (n + shrinkage). By default 10, or 0 for the
        first three measures, which grow with n anyway.
    min_overlap : int, default 1
        Items with fewer common users are not neighbours.
    beta : float, default 0.25
        From 0 to 1, for the two measures that name it. A higher one favours rare neighbours.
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
    >>> similar = cs.ItemSimilarity(shrinkage=1).fit(cs.Ratings.from_arrays([1, 1, 2], ["tea", "jam", "tea"]))
    >>> similar.recommend(2)
    (array(['jam'], dtype=object), array([0.25], dtype=float32))
    """

    k: int
    measure: str
    weighting: str | None
    shrinkage: float | None
    min_overlap: int
    beta: float
    _weights: Neighbors

    def __init__(
        self,
        k: int = 20,
        measure: str = "jaccard",
        *,
        weighting: str | None = None,
        shrinkage: float | None = None,
        min_overlap: int = 1,
        beta: float = 0.25,
        half_life: HalfLife = None,
    ) -> None:
        super().__init__(
            k=k,
            measure=measure,
            weighting=weighting,
            shrinkage=shrinkage,
            min_overlap=min_overlap,
            beta=beta,
            half_life=half_life,
        )

    def _checked_options(self) -> dict[str, Any]:
        return {
            "k": positive_integer(self.k, "k"),
            "measure": arrays.choice(self.measure, "measure", MEASURES),
            "weighting": None if self.weighting is None else arrays.choice(self.weighting, "weighting", WEIGHTINGS),
            "shrinkage": None if self.shrinkage is None else as_weight(self.shrinkage, "shrinkage"),
            "min_overlap": positive_integer(self.min_overlap, "min_overlap"),
            "beta": as_exponent(self.beta, "beta"),
            "half_life": checked_half_life(self.half_life),
        }

    def __repr__(self) -> str:
        if (items := self._tables[ITEMS]) is None:
            return super().__repr__()
        return f"<ItemSimilarity: {self.measure}, up to {self.scores.shape[1]:,} for each of {len(items):,} items>"

    def _weighting(self) -> str:
        return self.weighting or ("log" if self.measure in COSINES else "linear")

    def _learn(self, rows: tuple[CSR, CSR], weigher: Weigher, settings: Settings) -> Neighbors:
        options = self._checked_options()
        shrinkage = options["shrinkage"]
        if shrinkage is None:
            shrinkage = 0.0 if self.measure in SUMS else SHRINKAGE
        overlap = overlap_rule(rows[ITEMS], options["min_overlap"], shrinkage)
        measure = new_measure(self.measure, rows, weigher, options["beta"], overlap)
        neighbors = find_neighbors(rows, options["k"], measure, settings)
        if neighbors.weights[:, 0].max() == np.inf:
            raise ValueError("the values of r differ too much in size: a similarity does not fit float32")
        return neighbors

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
    shrinkage: float | None = 0.0,
    device: str | None = None,
    client: "Client | None" = None,
    **options: Any,
) -> ItemSimilarity:
    """Find each item's `k` most similar other items, as a fitted `ItemSimilarity`, which explains the options.

    Here `shrinkage` is 0 by default, so that the scores are the measure's own. Recommendations are better with some.

    Examples
    --------
    >>> import coresift as cs
    >>> r = cs.Ratings.from_arrays([1, 1, 2, 2, 2, 3], ["tea", "jam", "tea", "jam", "pie", "pie"])
    >>> cs.item_similarity(r, 2).similar_items("tea")
    (array(['jam', 'pie'], dtype=object), array([1.        , 0.33333334], dtype=float32))
    """
    return ItemSimilarity(k, measure, shrinkage=shrinkage, **options).fit(r, device=device, client=client)
