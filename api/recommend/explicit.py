"""`ExplicitALS`: matrix factorisation for star ratings (Zhou, Wilkinson, Schreiber and Pan, AAIM 2008)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from coresift.data import arrays
from coresift.data.errors import InputError, Option
from coresift.data.ratings import RatingsBase
from coresift.kernels import disk
from coresift.kernels.als import NormalEquations
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array
from coresift.recommend.als_model import AlsModel, Problem
from coresift.recommend.factor_model import Seed
from coresift.recommend.factor_scorer import BIAS, LATENT, RatingScale
from coresift.recommend.model import as_weight
from coresift.recommend.rating_model import RatingModel, mean_and_deviation
from coresift.recommend.sides import ITEMS, USERS, Side
from coresift.recommend.spilled import new_factors
from coresift.recommend.worker_history import history_of
from coresift.recommend.worker_matrix import range_of, scan

START_DEVIATION = 0.1  # of the items' random first factors


def draw_latent(rows: F32Array, rng: np.random.Generator) -> None:
    """Give rows their random first factors, a few rows at a time, since they may be on disk."""
    for piece in disk.row_pieces(rows):
        latent = rows[piece, LATENT]
        latent[:] = rng.standard_normal(latent.shape, np.float32) * np.float32(START_DEVIATION)


class ExplicitALS(RatingModel, AlsModel):
    """Predicts ratings as a global mean, a user's bias, an item's bias and the inner product of their factors.

    Ratings are standardised first, so the defaults serve any scale. The loss adds the squared errors, each row's
    squared factors times ``regularization × (its number of ratings + prior_count)``, and each squared bias times
    `bias_regularization`.

    Parameters
    ----------
    factors : int, default 20
        From 1 to 1,024.
    regularization : float, default 0.05
    iterations : int, default 15
    random_state : int, numpy.random.Generator or None, default 0
    prior_count : float, default 100
        It holds back the factors of users and items with few ratings.
    bias_regularization : float, default 2
    solver : {"cholesky", "cg"}, default "cholesky"
        As in `ImplicitALS`, and so are `cg_steps` and `calculate_training_loss`.
    sparsity : float, optional
        The share of each user's and each item's factors that are 0: from 0 up to, but not including, 1. A row keeps
        at least one. Each solve holds the least factors at 0 and solves again for the rest, so the loss may not fall
        in every iteration. It needs ``solver="cholesky"``.
    ranking : {"choice", "rating"}, default "choice"
        Lists go by what a user is likely to choose and to rate well, or by the predicted rating alone. The first takes
        a short second fit. Under both, a list's scores are the predicted ratings.

    Attributes
    ----------
    user_ids, item_ids : numpy.ndarray
    global_mean, user_biases, item_biases, user_factors, item_factors
        In the ratings' unit. They are read-only.
    rating_range : tuple of float
        The lowest and the highest rating of the fit, to which predictions are clipped.
    losses : list of float
        After each iteration, the loss divided by the number of ratings.
    traffic : Traffic
        As in `ImplicitALS`.

    Examples
    --------
    >>> import coresift as cs
    >>> stars = cs.Ratings.from_arrays(["ann", "ann", "bo", "bo"], ["tea", "jam", "tea", "pie"], [5, 2, 4, 1])
    >>> cs.ExplicitALS().fit(stars).predict("bo", ["jam", "tea"]).round(1)
    array([2.3, 3.5])
    """

    regularization: float
    prior_count: float
    bias_regularization: float
    sparsity: float | None

    def __init__(
        self,
        factors: int = 20,
        regularization: float = 0.05,
        iterations: int = 15,
        random_state: Seed = 0,
        *,
        prior_count: float = 100.0,
        bias_regularization: float = 2.0,
        solver: str = "cholesky",
        cg_steps: int = 3,
        calculate_training_loss: bool = False,
        sparsity: float | None = None,
        ranking: str = "choice",
    ) -> None:
        super().__init__(
            factors=factors,
            regularization=regularization,
            iterations=iterations,
            random_state=random_state,
            prior_count=prior_count,
            bias_regularization=bias_regularization,
            solver=solver,
            cg_steps=cg_steps,
            calculate_training_loss=calculate_training_loss,
            sparsity=sparsity,
            ranking=ranking,
        )

    def _checked_options(self) -> dict[str, Any]:
        weights = "regularization", "prior_count", "bias_regularization"
        own = {name: as_weight(getattr(self, name), name) for name in weights}
        return super()._checked_options() | own | {"sparsity": self._checked_sparsity()}

    def _checked_sparsity(self) -> float | None:
        if self.sparsity is None:
            return None
        share = arrays.number(self.sparsity, "sparsity")
        if share >= 1:
            raise InputError(Option("sparsity"), f" is a share of the factors, and must be below 1, not {share:g}")
        if share and self.solver == "cg":
            raise InputError(Option("sparsity"), " needs exact solves; set ", Option("solver"), " to 'cholesky'")
        return share

    def _equations(self, axis: int, factors: int, mean: float, deviation: float) -> NormalEquations:
        options = self._checked_options()
        columns = factors + self._extra_columns
        return NormalEquations(
            columns,
            implicit=False,
            cg_steps=self._effective_cg_steps(factors),
            shift=mean,
            scale=1 / deviation,
            ridge=options["regularization"] * options["prior_count"],
            ridge_per_entry=options["regularization"],
            pinned=columns + BIAS[1 - axis],
            bias=columns + BIAS[axis],
            bias_ridge=options["bias_regularization"],
            zeros=min(round((options["sparsity"] or 0) * factors), factors - 1),
        )

    def _equations_for(self, axis: int, ratings: CSR) -> NormalEquations:
        self._check_in_range(ratings)
        factors = self._table(1 - axis).factors.shape[1] - self._extra_columns
        return self._equations(axis, factors, self._scale.mean, self._scale.deviation)

    def _make_sides(self, ratings: RatingsBase, rows: tuple[CSR, CSR], rng: np.random.Generator) -> tuple[Side, Side]:
        factors = int(self.factors)
        mean, deviation = scan(rows[USERS], mean_and_deviation)

        def make_side(axis: int) -> Side:
            equations = self._equations(axis, factors, mean, deviation)
            start = new_factors(rows[axis], equations.columns)
            start[:, equations.pinned] = 1
            if axis == ITEMS:  # the users are solved first, and need no random start
                draw_latent(start, rng)
            return Side(rows[axis], equations, start)

        return make_side(USERS), make_side(ITEMS)

    def _loss_divisor(self, sides: tuple[Side, Side]) -> float:
        return len(sides[USERS].ratings.values)

    def _pose(self, ratings: RatingsBase, rows: tuple[CSR, CSR], stored: Mapping[str, Any] | None) -> Problem:
        sides = self._make_sides(ratings, rows, self._generator())
        history, equations = history_of(rows[USERS]), sides[USERS].equations

        def adopt(factors: tuple[F32Array, F32Array]) -> None:
            self._adopt_factors(ratings, rows, factors, history)
            self._scale = RatingScale(equations.shift, 1 / equations.scale, *range_of(rows[USERS]))

        return Problem(sides, adopt)
