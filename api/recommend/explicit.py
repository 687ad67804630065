"""`ExplicitALS`: matrix factorisation for star ratings (Zhou, Wilkinson, Schreiber and Pan, AAIM 2008)."""

from typing import Any

import numpy as np

from coresift.data.ratings import RatingsBase
from coresift.kernels.als import NormalEquations
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array
from coresift.recommend.als_model import AlsModel
from coresift.recommend.factor_model import Seed
from coresift.recommend.factor_scorer import BIAS, LATENT, RatingScale
from coresift.recommend.history import History
from coresift.recommend.model import as_weight
from coresift.recommend.rating_model import RatingModel, mean_and_deviation
from coresift.recommend.sides import ITEMS, USERS, Side
from coresift.recommend.worker_matrix import range_of, scan

START_DEVIATION = 0.1  # of the items' random first factors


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

    prior_count: float
    bias_regularization: float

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
        )

    def _checked_options(self) -> dict[str, Any]:
        own = {name: as_weight(getattr(self, name), name) for name in ("prior_count", "bias_regularization")}
        return super()._checked_options() | own

    def _equations(self, axis: int, factors: int, mean: float, deviation: float) -> NormalEquations:
        options = self._checked_options()
        columns = factors + self._extra_columns
        return NormalEquations(
            columns,
            implicit=False,
            cg_steps=self._effective_cg_steps(),
            shift=mean,
            scale=1 / deviation,
            ridge=options["regularization"] * options["prior_count"],
            ridge_per_entry=options["regularization"],
            pinned=columns + BIAS[1 - axis],
            bias=columns + BIAS[axis],
            bias_ridge=options["bias_regularization"],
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
            start = np.zeros((rows[axis].n, equations.columns), np.float32)
            start[:, equations.pinned] = 1
            if axis == ITEMS:  # the users are solved first, and need no random start
                start[:, LATENT] = rng.standard_normal((len(start), factors), np.float32) * np.float32(START_DEVIATION)
            return Side(rows[axis], equations, start)

        return make_side(USERS), make_side(ITEMS)

    def _loss_divisor(self, sides: tuple[Side, Side]) -> float:
        return len(sides[USERS].ratings.values)

    def _adopt_fit(
        self, ratings: RatingsBase, sides: tuple[Side, Side], factors: tuple[F32Array, F32Array], history: History
    ) -> None:
        super()._adopt_fit(ratings, sides, factors, history)
        users = sides[USERS]
        self._scale = RatingScale(users.equations.shift, 1 / users.equations.scale, *range_of(users.ratings))
