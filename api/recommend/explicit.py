"""`ExplicitALS`: matrix factorisation for star ratings (Zhou, Wilkinson, Schreiber and Pan, AAIM 2008).

The model works on standardised ratings. Its rows have two more columns than factors:

    a user's row     factors, bias, 1
    an item's row    factors, 1, bias

So a prediction is one inner product, and a bias is solved together with its factors. The column of 1 is *pinned*.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.ids import read_only
from coresift.data.labels import matched_by_index
from coresift.data.ratings import RatingsBase
from coresift.dispatch.settings import current
from coresift.kernels.als import NormalEquations
from coresift.kernels.als.host.scores import dots
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.recommend.history import History
from coresift.recommend.model import MAX_WEIGHT, Model, Seed, as_weight
from coresift.recommend.sides import ITEMS, USERS, Side
from coresift.recommend.worker_matrix import range_of, scan

START_DEVIATION = 0.1  # of the items' random first factors
MIN_DEVIATION = 1e-30  # ratings that vary less count as all equal, and are not scaled
PAIR_BYTES = 96  # for a prediction, with the look-up of its ids

MEAN, DEVIATION, LOWEST, HIGHEST = range(4)
"""The entries of `Model._rating_scale`."""

LATENT = slice(-2)
"""The columns of a row that hold its factors."""
BIAS = (-2, -1)
"""For each axis, the column of its bias."""


def _mean_and_deviation(pieces: Iterator[F32Array]) -> tuple[float, float]:
    """Return the mean and the standard deviation of values, in one pass."""
    first = next(pieces)
    origin = float(first[0])  # sums about one of the values lose less to cancellation
    sums, size = (0.0, 0.0), 0
    for piece in itertools.chain([first], pieces):
        sums = sorts.moments(piece, origin, *sums)
        size += len(piece)
    offset, mean_square = (total / size for total in sums)
    deviation = math.sqrt(max(mean_square - offset**2, 0))
    return origin + offset, deviation if deviation > MIN_DEVIATION else 1.0


class ExplicitALS(Model):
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
    _implicit = False
    _extra_columns = 2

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

    def _own_options(self) -> dict[str, Any]:
        return {name: as_weight(getattr(self, name), name) for name in ("prior_count", "bias_regularization")}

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
        mean, deviation = self._rating_scale[MEAN], self._rating_scale[DEVIATION]
        if np.abs(ratings.values.astype(np.float64) - mean).max(initial=0) > MAX_WEIGHT * deviation:
            raise ValueError(f"a rating lies too far outside the range of the fit, {self.rating_range}")
        factors = self._table(1 - axis).factors.shape[1] - self._extra_columns
        return self._equations(axis, factors, mean, deviation)

    def _make_sides(self, ratings: RatingsBase, rows: tuple[CSR, CSR], rng: np.random.Generator) -> tuple[Side, Side]:
        factors = int(self.factors)
        mean, deviation = scan(rows[USERS], _mean_and_deviation)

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
        self._rating_scale = [users.equations.shift, 1 / users.equations.scale, *range_of(users.ratings)]

    def _informative(self, axis: int) -> NDArray[np.bool_]:
        table = self._table(axis)
        rows = table.float32
        nonzero = table.cached("nonzero", lambda: rows[:, LATENT].any(axis=1) | (rows[:, BIAS[axis]] != 0))
        return np.asarray(nonzero | (table.counts > 0))

    def _latent_columns(self, factors: F32Array) -> F32Array:
        current().require(2 * factors.nbytes, f"comparing {len(factors):,} rows of factors")
        return factors[:, LATENT].copy()

    def _to_ratings(self, standardized: NDArray[Any]) -> F64Array:
        """Undo the standardisation, and clip to `rating_range`."""
        ratings = np.multiply(standardized, self._rating_scale[DEVIATION], dtype=np.float64)
        ratings += self._rating_scale[MEAN]
        return np.asarray(np.clip(ratings, *self.rating_range, out=ratings))

    def _reported_scores(self, scores: F32Array, indices: I64Array, warm: NDArray[np.bool_]) -> F32Array:
        """Report predicted ratings. For a cold user, those come from the items' biases alone."""
        scores[~warm] = self._table(ITEMS).float32[indices[~warm], BIAS[ITEMS]]
        scores[:] = self._to_ratings(scores)
        scores[indices < 0] = -np.inf
        return scores

    def predict(self, users: Any, items: Any) -> Any:
        """Return the rating of each pair, within `rating_range`. A single user or item is paired with all the others.

        An unknown user or item has no bias and no factors, so a pair of them gets the global mean. Two pandas Series
        are paired by their index, in the order of `users`.
        """
        users, items = matched_by_index("rating", users=users, items=items)
        user_table, item_table = self._table(USERS), self._table(ITEMS)
        users, items = user_table.look_up(users, "users"), item_table.look_up(items, "items")
        if not (users.single or items.single or len(users.ids) == len(items.ids)):
            raise ValueError(f"users has {len(users.ids):,} ids, but items has {len(items.ids):,}")
        pairs = max(len(users.ids), len(items.ids))
        current().require(PAIR_BYTES * pairs, f"predicting {pairs:,} ratings")
        predicted = self._predict_pairs(*np.broadcast_arrays(users.indices, items.indices))
        return float(predicted[0]) if users.single and items.single else predicted

    def _predict_pairs(self, users: I64Array, items: I64Array) -> F64Array:
        """Return the rating of each pair of indices, of which either may be −1."""
        x, y = self._table(USERS).float32, self._table(ITEMS).float32
        standardized = dots(x, np.maximum(users, 0), y, np.maximum(items, 0))
        unknown = np.flatnonzero((users < 0) | (items < 0))
        user_biases = x[users[unknown], BIAS[USERS]] * (users[unknown] >= 0)
        item_biases = y[items[unknown], BIAS[ITEMS]] * (items[unknown] >= 0)
        standardized[unknown] = user_biases + item_biases
        return self._to_ratings(standardized)

    def _scaled_columns(self, axis: int, columns: int | slice, power: float) -> F32Array:
        """Return columns in the ratings' unit: times the deviation for a bias, and times its root for factors."""
        table = self._table(axis)

        def scale() -> F32Array:
            standardized = table.float32[:, columns]
            current().require(standardized.nbytes, f"scaling the {table.noun}s' factors")
            return standardized * np.float32(self._rating_scale[DEVIATION] ** power)

        return read_only(table.cached(str(columns), scale))

    @property
    def user_factors(self) -> F32Array:
        return self._scaled_columns(USERS, LATENT, 0.5)

    @property
    def item_factors(self) -> F32Array:
        return self._scaled_columns(ITEMS, LATENT, 0.5)

    @property
    def user_biases(self) -> F32Array:
        return self._scaled_columns(USERS, BIAS[USERS], 1)

    @property
    def item_biases(self) -> F32Array:
        return self._scaled_columns(ITEMS, BIAS[ITEMS], 1)

    @property
    def global_mean(self) -> float:
        self._table(USERS)  # raises before a fit
        return self._rating_scale[MEAN]

    @property
    def rating_range(self) -> tuple[float, float]:
        self._table(USERS)  # raises before a fit
        return self._rating_scale[LOWEST], self._rating_scale[HIGHEST]
