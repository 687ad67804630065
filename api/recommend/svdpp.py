"""`SVDpp`: matrix factorisation for star ratings that also learns from which items a user rated (Koren, KDD 2008).

A user's row in the model is x = p + z: factors of the user's own, and z = Σ y / √n over the implicit factors y of the n
items that the user has rated. So serving needs nothing but inner products, and y only for new ratings.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from coresift.data.archive import expect
from coresift.data.ratings import RatingsBase
from coresift.dispatch.settings import Settings, flag
from coresift.kernels import disk
from coresift.kernels.als import NormalEquations
from coresift.kernels.als.host.scores import dots
from coresift.kernels.sgd import SquaredError
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, F64Array
from coresift.recommend.factor_model import Seed
from coresift.recommend.factor_scorer import BIAS, RatingScale
from coresift.recommend.factor_table import are_valid_factors
from coresift.recommend.id_table import IdTable
from coresift.recommend.model import as_weight
from coresift.recommend.model_file import Archive
from coresift.recommend.rating_model import RatingModel, mean_and_deviation
from coresift.recommend.sgd_model import SgdModel
from coresift.recommend.sgd_training import Descent, Fit, whole_lines
from coresift.recommend.sides import ITEMS, USERS
from coresift.recommend.worker_matrix import range_of, scan

# The lengths of steps, as multiples of `learning_rate`, and the ridge were chosen on validation splits of real ratings.
USER_BIAS_RATE = 0.25  # its column of ones is far longer than an item's factors
ITEM_BIAS_RATE = 2.0
IMPLICIT_RATE = 0.2  # the steps of all a user's items add up in z
IMPLICIT_PRIOR = 8.0  # times `prior_count`. Otherwise the y of a rare item would only learn its few users by heart
MAX_GRADIENT = 1.0  # errors are standardised, and mostly cancel
MAX_LOSS = 50.0  # a hundred times that of predicting the mean


class SVDpp(RatingModel, SgdModel):
    """Predicts ratings as `ExplicitALS` does, and also learns from which items each user chose to rate.

    A user's factors and bias are the sum of the user's own and of the *implicit factors* of the n rated items, divided
    by √n. Stochastic gradient descent fits them, at a cost linear in the number of ratings.

    Parameters
    ----------
    factors : int, default 30
        From 1 to 1,024.
    regularization : float, default 0.05
        As in `ExplicitALS`, and so are `prior_count` and `bias_regularization`.
    iterations : int, default 20
        The passes over the ratings.
    random_state : int, numpy.random.Generator or None, default 0
    learning_rate : float, default 0.2
        It falls to 0 in the course of a fit.
    implicit_factors : bool, default True
        Without them, this is plain matrix factorisation with biases, on the loss of `ExplicitALS`.
    ranking : {"choice", "rating"}, default "choice"
        As in `ExplicitALS`.

    Attributes
    ----------
    user_ids, item_ids : numpy.ndarray
    global_mean, user_biases, item_biases, user_factors, item_factors, rating_range
        As in `ExplicitALS`. The users' include the implicit part.
    losses : list of float
        For each iteration, the mean squared error that it met, as a share of the ratings' variance.

    Examples
    --------
    >>> import coresift as cs
    >>> stars = cs.Ratings.from_arrays(["ann", "ann", "bo", "bo"], ["tea", "jam", "tea", "pie"], [5, 2, 4, 1])
    >>> cs.SVDpp().fit(stars).predict("bo", ["jam", "tea"]).round(1)
    array([2.4, 3.5])
    """

    implicit_factors: bool
    bias_regularization: float

    _implicit_table: F32Array
    """The y of the items of the last fit, or of none, laid out as users' rows. Later items have zeros."""

    def __init__(
        self,
        factors: int = 30,
        regularization: float = 0.05,
        iterations: int = 20,
        random_state: Seed = 0,
        *,
        learning_rate: float = 0.2,
        implicit_factors: bool = True,
        prior_count: float = 100.0,
        bias_regularization: float = 2.0,
        ranking: str = "choice",
    ) -> None:
        super().__init__(
            factors=factors,
            regularization=regularization,
            iterations=iterations,
            random_state=random_state,
            learning_rate=learning_rate,
            implicit_factors=implicit_factors,
            prior_count=prior_count,
            bias_regularization=bias_regularization,
            ranking=ranking,
        )

    def _checked_options(self) -> dict[str, Any]:
        return super()._checked_options() | {
            "implicit_factors": flag(self.implicit_factors, "implicit_factors"),
            "bias_regularization": as_weight(self.bias_regularization, "bias_regularization"),
        }

    def _equations(self, axis: int, factors: int, mean: float, deviation: float) -> NormalEquations:
        options = self._checked_options()
        columns = factors + self._extra_columns
        return NormalEquations(
            columns,
            implicit=False,
            cg_steps=0,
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

    @property
    def _half_width(self) -> int:
        """Where the implicit factors begin in a row of weights."""
        return whole_lines(self._columns)

    def _layout(self) -> tuple[SquaredError, int]:
        histories = bool(self.implicit_factors)
        return SquaredError(0.0, 1.0, histories), self._half_width * (1 + histories)

    def _ridges(self) -> tuple[F64Array, F64Array]:
        """Return the tables of the users and of the items. The ridges are those of `_equations`."""
        factors = int(self.factors)
        users, items = (
            self._equations(axis, factors, 0, 1).ridge_table()[:, : self._half_width] for axis in (USERS, ITEMS)
        )
        users[2, self._columns + BIAS[USERS]] = USER_BIAS_RATE
        items[2, self._columns + BIAS[ITEMS]] = ITEM_BIAS_RATE
        if not self.implicit_factors:
            return users, items
        implicit = np.zeros_like(items)
        implicit[:, users[2] > 0] = items[:, :1] * [[IMPLICIT_PRIOR], [1], [IMPLICIT_RATE]]
        return users, np.hstack([items, implicit])

    def _descent(self, rows: tuple[CSR, CSR]) -> Descent:
        mean, deviation = scan(rows[USERS], mean_and_deviation)
        objective = SquaredError(mean, 1 / deviation, bool(self.implicit_factors))
        return Descent(objective, *self._ridges(), float(self.learning_rate), MAX_GRADIENT, MAX_LOSS)

    def _blank_weights(self, axis: int, ratings: CSR) -> F32Array:
        weights = super()._blank_weights(axis, ratings)
        weights[:, self._columns + BIAS[1 - axis]] = 1
        return weights

    def _copy_learned(self, users: F32Array, items: F32Array) -> None:
        super()._copy_learned(users, items)
        if self.implicit_factors:
            items[: len(self._implicit_table), self._half_width :][:, : self._columns] = self._implicit_table

    def _adopt_fit(self, ratings: RatingsBase, rows: tuple[CSR, CSR], descent: Descent, fit: Fit) -> None:
        assert isinstance(descent.objective, SquaredError)
        shift, scale, histories = descent.objective
        scale_of_fit = RatingScale(shift, 1 / scale, *range_of(rows[USERS]))
        super()._adopt_fit(ratings, rows, descent, fit._replace(losses=[2 * loss for loss in fit.losses]))
        self._scale = scale_of_fit
        implicit = fit.items[:, self._half_width :][:, : self._columns]
        self._implicit_table = disk.copy_of(implicit) if histories else np.empty((0, self._columns), np.float32)

    def _implicit_sums(self, ratings: CSR) -> F32Array:
        """Return z for each user's row of ratings."""
        count = len(self._implicit_table)
        norms = np.repeat(np.maximum(ratings.counts, 1) ** -0.5, ratings.counts).astype(np.float32)
        norms[ratings.columns >= count] = 0
        columns = np.minimum(ratings.columns, count - 1)
        histories = scipy.sparse.csr_array((norms, columns, ratings.offsets), shape=(ratings.n, count))
        return np.asarray(histories @ self._implicit_table)

    def _solve_rows(self, axis: int, ratings: CSR, settings: Settings) -> F32Array:
        """A user's own factors are the exact fit to what z leaves of the ratings."""
        if axis == ITEMS or not len(self._implicit_table):
            return super()._solve_rows(axis, ratings, settings)
        self._check_in_range(ratings)
        items = self._table(ITEMS).float32
        settings.require(48 * len(ratings.columns) + 12 * items.shape[1] * ratings.n, f"solving {ratings.n:,} rows")
        sums = self._implicit_sums(ratings)
        explained = dots(sums, np.repeat(np.arange(ratings.n), ratings.counts), items, ratings.columns.astype(np.int64))
        rest = (ratings.values - explained * self._scale.deviation).astype(np.float32)
        return sums + super()._solve_rows(axis, ratings._replace(values=rest), settings)

    def _learned(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        fields, arrays = super()._learned()
        return fields, arrays | {"implicit_factors": self._implicit_table}

    def _restore_learned(self, header: Mapping[str, Any], archive: Archive, tables: list[IdTable]) -> None:
        super()._restore_learned(header, archive, tables)
        implicit, items = archive["implicit_factors"], self._table(ITEMS).factors
        expect(implicit.dtype == np.float32 and implicit.shape[1:] == items.shape[1:] and len(implicit) <= len(items))
        expect(are_valid_factors(implicit))
        self._implicit_table = implicit
