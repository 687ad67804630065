"""`EASE`: predicts each item's ratings from those of all other items. `ease_weights` and `ease_blocks` solve it."""

from typing import Any

import numpy as np

from coresift.data import arrays
from coresift.data.errors import InputError, Option
from coresift.data.partitions.streaming import load_rows
from coresift.dispatch.settings import Settings, positive_integer
from coresift.kernels.sparse import CSR, CSRBlock
from coresift.recommend.decay import HalfLife, checked_half_life
from coresift.recommend.dense_scorer import DenseWeights
from coresift.recommend.ease_blocks import sparse_weights
from coresift.recommend.ease_weights import Regression, dense_weights
from coresift.recommend.item_model import ItemModel, as_exponent
from coresift.recommend.item_scorer import Weigher
from coresift.recommend.model import as_weight
from coresift.recommend.neighbor_scorer import Neighbors
from coresift.recommend.sides import ITEMS, USERS
from coresift.recommend.weighting import WEIGHTINGS

# The best penalty does not grow with the number of users, but with the ratings of each, which are its predictors.
BASE_PENALTY, PENALTY_PER_RATING = 50, 4
MIN_PENALTY = 1e-6  # in float32, less is lost beside a single rating
# What ``neighbors="auto"`` solves exactly, by the smaller of the numbers of users and of items:
ALWAYS_DENSE = 4096  # that takes under a second
MAX_DENSE = 32_768  # 4.3 GB
MAX_WEIGHTS_PER_RATING = 100  # in between: with more, nearly all weights would be close to 0
AUTO_NEIGHBORS = 100
RATING_BYTES = 72  # with the temporary copies
ID_BYTES = 96  # for a user or an item


class EASE(ItemModel):
    """A linear model of each item, given all others (Steck, WWW 2019). Repeated ratings add, and 0 is no signal.

    It has a closed form, and no random start. ``EASE(λ, weighting="binary", normalization=0, neighbors=None)`` is the
    model of the paper.

    Parameters
    ----------
    regularization : float, optional
        The penalty on the squared weights, for ratings that are scaled to a mean square of 1. By default, 50 plus 4
        times the mean number of a user's ratings.
    weighting : {"log", "binary", "bm25", "linear"}, default "log"
        What is made of a value, as in `ImplicitALS`.
    normalization : float, default 0.2
        From 0 to 1. For the fit, a rating is divided by this power of its user's number of ratings, and of its item's.
        That lets rare items have larger weights, and busy users count less.
    neighbors : int, None or "auto", default "auto"
        None gives the exact weights. They take 4 n² bytes, where n is the smaller of the numbers of users and of
        items. A number gives sparse ones: each item keeps so many of its largest, found among similar items. "auto" is
        None if n is up to 4,096, or up to 32,768 with at least n² / 100 ratings, and otherwise 100.
    half_life : float or timedelta, optional
        As in `ImplicitALS`.

    Attributes
    ----------
    user_ids, item_ids : numpy.ndarray

    Examples
    --------
    >>> import coresift as cs
    >>> r = cs.Ratings.from_arrays([1, 1, 2, 2, 3, 4], ["tea", "jam", "tea", "jam", "tea", "pie"])
    >>> cs.EASE().fit(r).recommend(3, N=1)[0]
    array(['jam'], dtype=object)
    """

    regularization: float | None
    weighting: str
    normalization: float
    neighbors: int | str | None

    def __init__(
        self,
        regularization: float | None = None,
        *,
        weighting: str = "log",
        normalization: float = 0.2,
        neighbors: int | str | None = "auto",
        half_life: HalfLife = None,
    ) -> None:
        super().__init__(
            regularization=regularization,
            weighting=weighting,
            normalization=normalization,
            neighbors=neighbors,
            half_life=half_life,
        )

    def _checked_options(self) -> dict[str, Any]:
        penalty, neighbors = self.regularization, self.neighbors
        if penalty is not None and (penalty := as_weight(penalty, "regularization", positive=True)) < MIN_PENALTY:
            raise InputError(Option("regularization"), f" must be at least {MIN_PENALTY:g}, not {penalty}")
        if isinstance(neighbors, str):
            arrays.choice(neighbors, "neighbors", ["auto"])
        elif neighbors is not None:
            neighbors = positive_integer(neighbors, "neighbors")
        return {
            "regularization": penalty,
            "weighting": arrays.choice(self.weighting, "weighting", WEIGHTINGS),
            "normalization": as_exponent(self.normalization, "normalization"),
            "neighbors": neighbors,
            "half_life": checked_half_life(self.half_life),
        }

    def _regression(self, rows: tuple[CSR, CSR], weigher: Weigher) -> Regression:
        by_item = load_rows(rows[ITEMS])
        values = weigher.for_users(rows[USERS])(ITEMS, CSRBlock(0, by_item))
        user_counts, items = rows[USERS].counts, np.flatnonzero(by_item.counts)
        counts = by_item.counts[items]
        scales = counts.astype(np.float64) ** -float(self.normalization)
        values *= scales.repeat(counts)
        values *= (user_counts.clip(min=1) ** -float(self.normalization))[by_item.columns]
        values /= np.abs(values).max()
        # Each rating counts as often as its item is rated, since the popular items decide what a good penalty is.
        values /= np.sqrt(np.average(np.square(values), weights=counts.repeat(counts)))
        users = (np.cumsum(user_counts > 0) - 1).astype(np.uint32)
        matrix = CSR(np.append(0, np.cumsum(counts)), users[by_item.columns], values.astype(np.float32))
        n_users = int(np.count_nonzero(user_counts))
        penalty = self.regularization or BASE_PENALTY + PENALTY_PER_RATING * len(values) / n_users
        return Regression(items, matrix, n_users, scales, float(penalty))

    def _learn(self, rows: tuple[CSR, CSR], weigher: Weigher, settings: Settings) -> Neighbors | DenseWeights:
        n_ratings, n_items = len(rows[ITEMS].columns), rows[ITEMS].n
        needed = RATING_BYTES * n_ratings + ID_BYTES * (rows[USERS].n + n_items)
        settings.require(needed, f"EASE of {n_ratings:,} ratings")
        settings = settings.beside(needed)
        problem, k = self._regression(rows, weigher), self._checked_options()["neighbors"]
        if k == "auto":
            n = min(problem.n_users, len(problem.items))
            is_dense = n <= ALWAYS_DENSE or (n <= MAX_DENSE and n**2 <= MAX_WEIGHTS_PER_RATING * n_ratings)
            k = None if is_dense else AUTO_NEIGHBORS
        return dense_weights(problem, settings) if k is None else sparse_weights(problem, n_items, k, settings)
