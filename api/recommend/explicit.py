"""`ExplicitALS`: matrix factorisation for star ratings (Zhou, Wilkinson, Schreiber and Pan, AAIM 2008).

Ratings are standardised. A user's row is its factors, its bias and a 1, and an item's is its factors, a 1 and its bias.
So a prediction is one inner product, and a bias is solved together with its factors.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.ids import read_only
from coresift.data.partitions.streaming import pieces, value_range
from coresift.data.ratings import RatingsBase, matched_columns
from coresift.dispatch.settings import current
from coresift.kernels.als import NormalEquations
from coresift.kernels.als.host import scores
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.recommend.history import History
from coresift.recommend.model import LARGEST_WEIGHT, Model, Seed, weight
from coresift.recommend.training import ITEMS, USERS, Half

START = 0.1  # the spread of the first factors
PAIR_BYTES = 96  # for a prediction, with the look-up of its ids
MEAN, SPREAD, LOWEST, HIGHEST = range(4)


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
    _implicit, _extra_columns = False, 2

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
        penalties = {
            "regularization": regularization,
            "prior_count": prior_count,
            "bias_regularization": bias_regularization,
        }
        method = {"solver": solver, "cg_steps": cg_steps, "calculate_training_loss": calculate_training_loss}
        super().__init__(factors=factors, iterations=iterations, random_state=random_state, **penalties, **method)

    def _own_options(self) -> dict[str, Any]:
        return {name: weight(getattr(self, name), name) for name in ("prior_count", "bias_regularization")}

    def _equations(self, side: int, factors: int, mean: float, spread: float) -> NormalEquations:
        options = self._options()
        ridges = options["regularization"] * options["prior_count"], options["regularization"]
        bias = {"pinned": factors + 1 - side, "bias": factors + side, "bias_ridge": options["bias_regularization"]}
        return NormalEquations(factors + 2, False, self._steps, mean, 1 / spread, *ridges, **bias)

    def _system(self, side: int, ratings: CSR) -> NormalEquations:
        mean, spread = self._scale[MEAN], self._scale[SPREAD]
        if np.abs(ratings.values.astype(np.float64) - mean).max(initial=0) > LARGEST_WEIGHT * spread:
            raise ValueError(f"a rating lies too far outside the range of the fit, {self.rating_range}")
        return self._equations(side, self._side(1 - side).factors.shape[1] - 2, mean, spread)

    def _halves(self, ratings: RatingsBase, rows: tuple[CSR, CSR], rng: np.random.Generator) -> tuple[Half, Half]:
        values, factors = rows[USERS].values, int(self.factors)
        about, sums = float(np.asarray(values[:1])[0]), (0.0, 0.0)
        for some in pieces(values):
            sums = sorts.moments(some, about, *sums)
        offset, square = (total / len(values) for total in sums)
        spread = math.sqrt(max(square - offset**2, 0))

        def half(side: int) -> Half:
            system = self._equations(side, factors, about + offset, spread if spread > 1e-30 else 1.0)
            start = np.zeros((rows[side].n, system.columns), np.float32)
            start[:, system.pinned] = 1
            if side == ITEMS:
                start[:, :factors] = rng.standard_normal((len(start), factors), np.float32) * np.float32(START)
            return Half(rows[side], system, start)

        return half(USERS), half(ITEMS)

    def _loss_divisor(self, halves: tuple[Half, Half]) -> float:
        return len(halves[USERS].ratings.values)

    def _keep(
        self, ratings: RatingsBase, halves: tuple[Half, Half], factors: tuple[F32Array, F32Array], history: History
    ) -> None:
        super()._keep(ratings, halves, factors, history)
        rows, system, _ = halves[USERS]
        self._scale = [system.shift, 1 / system.scale, *value_range(rows.values)]

    def _informed(self, side: int) -> NDArray[np.bool_]:
        members = self._side(side)
        own_bias = members.singles[:, side - 2]
        nonzero = members.derived("nonzero", lambda: members.singles[:, :-2].any(axis=1) | (own_bias != 0))
        return np.asarray(nonzero | (members.counts > 0))

    def _tastes(self, factors: F32Array) -> F32Array:
        current().require(2 * factors.nbytes, f"comparing {len(factors):,} rows of factors")
        return factors[:, :-2].copy()

    def _in_unit(self, standard: NDArray[Any]) -> F64Array:
        ratings = np.multiply(standard, self._scale[SPREAD], dtype=np.float64)
        ratings += self._scale[MEAN]
        return np.asarray(np.clip(ratings, *self.rating_range, out=ratings))

    def _finish(self, scores: F32Array, places: I64Array, active: NDArray[np.bool_]) -> F32Array:
        scores[~active] = self._side(ITEMS).singles[places[~active], -1]
        scores[:] = self._in_unit(scores)
        scores[places < 0] = -np.inf
        return scores

    def predict(self, users: Any, items: Any) -> Any:
        """Return the rating of each pair, within `rating_range`. One id goes with all of the other's.

        An unknown user or item has no bias and no factors, so a pair of them gets the global mean. Two pandas Series
        are paired by their index, in the order of `users`.
        """
        users, items = matched_columns(users=users, items=items)
        sides = self._side(USERS), self._side(ITEMS)
        found = sides[USERS].find(users, "users"), sides[ITEMS].find(items, "items")
        if not (found[USERS].single or found[ITEMS].single or len(found[USERS].ids) == len(found[ITEMS].ids)):
            raise ValueError(f"users has {len(found[USERS].ids):,} ids, but items has {len(found[ITEMS].ids):,}")
        pairs = max(len(query.ids) for query in found)
        current().require(PAIR_BYTES * pairs, f"predicting {pairs:,} ratings")
        predicted = self._predicted(*np.broadcast_arrays(found[USERS].places, found[ITEMS].places))
        return float(predicted[0]) if found[USERS].single and found[ITEMS].single else predicted

    def _predicted(self, users: I64Array, items: I64Array) -> F64Array:
        x, y = self._side(USERS).singles, self._side(ITEMS).singles
        standard = scores.dots(x, np.maximum(users, 0), y, np.maximum(items, 0))
        new = np.flatnonzero((users < 0) | (items < 0))
        standard[new] = x[users[new], -2] * (users[new] >= 0) + y[items[new], -1] * (items[new] >= 0)
        return self._in_unit(standard)

    def _columns(self, side: int, columns: int | slice, power: float) -> F32Array:
        members = self._side(side)

        def scaled() -> F32Array:
            current().require((standard := members.singles[:, columns]).nbytes, f"scaling the {members.noun}s' factors")
            return standard * np.float32(self._scale[SPREAD] ** power)

        return read_only(members.derived(str(columns), scaled))

    @property
    def user_factors(self) -> F32Array:
        return self._columns(USERS, slice(-2), 0.5)

    @property
    def item_factors(self) -> F32Array:
        return self._columns(ITEMS, slice(-2), 0.5)

    @property
    def user_biases(self) -> F32Array:
        return self._columns(USERS, -2, 1)

    @property
    def item_biases(self) -> F32Array:
        return self._columns(ITEMS, -1, 1)

    @property
    def global_mean(self) -> float:
        self._side(USERS)
        return self._scale[MEAN]

    @property
    def rating_range(self) -> tuple[float, float]:
        self._side(USERS)
        return self._scale[LOWEST], self._scale[HIGHEST]
