"""`CLiMF`: factors that put a relevant item at the top of a list (Shi, Karatzoglou, Baltrunas, Larson, Oliver and
Hanjalic, RecSys 2012). `kernels.sgd.ReciprocalRank` has the loss."""

import numbers
from typing import Any

import numpy as np

from coresift.data.errors import InputError, Option
from coresift.data.ids import read_only
from coresift.dispatch.settings import Settings, positive_integer
from coresift.kernels.als import NormalEquations
from coresift.kernels.sgd import GROUP, ReciprocalRank
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array
from coresift.recommend.factor_model import Seed
from coresift.recommend.sgd_model import SgdModel
from coresift.recommend.sgd_training import Descent, descend_alone, whole_lines
from coresift.recommend.sides import ITEMS, USERS

USER_RATE = 0.3  # times `learning_rate`: a step sums the gradients of up to 512 pairs
MAX_GRADIENT = 2.0 * GROUP  # each item of a group adds at most 1 to a slope
MAX_LOSS = 6.0 * GROUP  # four times that of equal scores
FOLD_IN_EPOCHS = 20


class CLiMF(SgdModel):
    """Learns factors from likes, so that each user's first relevant item comes early in the list.

    It raises a smooth lower bound on the reciprocal rank, by stochastic gradient descent. Only the sign of a value
    counts: an item is liked if it is positive. A user's items are compared in groups of up to 16, so the cost is linear
    in the number of ratings.

    Parameters
    ----------
    factors : int, default 64
        From 1 to 1,024.
    regularization : float, default 0.4
        The loss adds half of each row's squared factors, times ``regularization × (its ratings + prior_count)``.
    iterations : int, default 30
        The passes over the ratings.
    random_state : int, numpy.random.Generator or None, default 0
    learning_rate : float, default 0.25
        It falls to 0 in the course of a fit.
    prior_count : float, default 60
        It holds back the factors of users and items with few ratings. At most the size of the other side counts.
    negatives : int, default 16
        How many random items each group is also compared with, from 0 to 16. With 0 the loss is the paper's, which
        never sees an item that a user lacks, and gives far worse lists.

    Attributes
    ----------
    user_ids, item_ids : numpy.ndarray
    user_factors, item_factors : numpy.ndarray
        They are read-only.
    losses : list of float
        For each iteration, the loss that it met, without the penalty and divided by the number of ratings.

    Examples
    --------
    >>> import coresift as cs
    >>> likes = cs.Ratings.from_arrays([1, 1, 2, 2, 3, 3, 4], ["tea", "jam", "tea", "jam", "ale", "pie", "tea"])
    >>> cs.CLiMF().fit(likes).recommend(4, N=1)[0]
    array(['jam'], dtype=object)
    """

    negatives: int

    _implicit = True

    def __init__(
        self,
        factors: int = 64,
        regularization: float = 0.4,
        iterations: int = 30,
        random_state: Seed = 0,
        *,
        learning_rate: float = 0.25,
        prior_count: float = 60.0,
        negatives: int = GROUP,
    ) -> None:
        super().__init__(
            factors=factors,
            regularization=regularization,
            iterations=iterations,
            random_state=random_state,
            learning_rate=learning_rate,
            prior_count=prior_count,
            negatives=negatives,
        )

    def _checked_options(self) -> dict[str, Any]:
        is_zero = isinstance(self.negatives, numbers.Integral) and self.negatives == 0
        negatives = 0 if is_zero else positive_integer(self.negatives, "negatives")
        if negatives > GROUP:
            raise InputError(Option("negatives"), f" must be at most {GROUP}, not {negatives:,}")
        return super()._checked_options() | {"negatives": negatives}

    @property
    def user_factors(self) -> F32Array:
        return read_only(self._table(USERS).float32)

    @property
    def item_factors(self) -> F32Array:
        return read_only(self._table(ITEMS).float32)

    def _layout(self) -> tuple[ReciprocalRank, int]:
        return ReciprocalRank(int(self.negatives)), whole_lines(int(self.factors))

    def _descent_for(self, factors: int, n_users: int, n_items: int) -> Descent:
        options = self._checked_options()
        penalty, is_factor = options["regularization"], np.arange(whole_lines(factors)) < factors
        users = np.outer([penalty * min(options["prior_count"], n_items), penalty, USER_RATE], is_factor)
        items = np.outer([penalty * min(options["prior_count"], n_users), penalty, 1], is_factor)
        objective = ReciprocalRank(options["negatives"])
        return Descent(objective, users, items, options["learning_rate"], MAX_GRADIENT, MAX_LOSS)

    def _descent(self, rows: tuple[CSR, CSR]) -> Descent:
        return self._descent_for(int(self.factors), rows[USERS].n, rows[ITEMS].n)

    def _equations_for(self, axis: int, ratings: CSR) -> NormalEquations:
        """Any values will do, and no column is pinned. `_solve_rows` does not use these."""
        return NormalEquations(self._table(1 - axis).factors.shape[1], True, 0, shift=0.0, scale=1.0, ridge=0.0)

    def _solve_rows(self, axis: int, ratings: CSR, settings: Settings) -> F32Array:
        """An item is fitted as a user is, with the sides exchanged."""
        other = self._table(1 - axis).float32
        descent = self._descent_for(other.shape[1], ratings.n, len(other))
        return descend_alone(ratings, other, descent, FOLD_IN_EPOCHS, settings)
