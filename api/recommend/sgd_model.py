"""`SgdModel`: the options and the fit of the models that learn by stochastic gradient descent."""

import abc
from typing import Any

import numpy as np

from coresift.data.ratings import RatingsBase
from coresift.dispatch.settings import Settings
from coresift.kernels import disk
from coresift.kernels.sgd import Objective
from coresift.kernels.sgd.host import entry_seconds
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array
from coresift.recommend.factor_model import FactorModel
from coresift.recommend.model import as_weight
from coresift.recommend.sgd_training import Descent, Fit, Size, opened, require_memory, train
from coresift.recommend.sides import ITEMS, USERS
from coresift.recommend.spilled import new_factors
from coresift.recommend.worker_history import history_of

START_LENGTH = 0.5  # of an item's random first factors


class SgdModel(FactorModel):
    """The base class of `SVDpp` and `CLiMF`."""

    regularization: float
    learning_rate: float
    prior_count: float

    _against_divergence = "lower", "learning_rate"

    def _checked_options(self) -> dict[str, Any]:
        return super()._checked_options() | {
            "regularization": as_weight(self.regularization, "regularization"),
            "learning_rate": as_weight(self.learning_rate, "learning_rate", positive=True),
            "prior_count": as_weight(self.prior_count, "prior_count"),
        }

    @property
    def _columns(self) -> int:
        """The length of a row of the next fit's tables."""
        return int(self.factors) + self._extra_columns

    @abc.abstractmethod
    def _layout(self) -> tuple[Objective, int]:
        """Return an objective that costs as much as this model's, and the `Descent.width`."""

    @abc.abstractmethod
    def _descent(self, rows: tuple[CSR, CSR]) -> Descent:
        """Return what to minimise on the `rows` by user and by item. The model does not change."""

    def _blank_weights(self, axis: int, ratings: CSR) -> F32Array:
        """Return, for each row of `ratings`, the weights of a user or an item without any."""
        return new_factors(ratings, self._layout()[1])

    def _copy_learned(self, users: F32Array, items: F32Array) -> None:
        """Write what the model has learned over the first rows of a fit's weights."""
        for axis, weights in [(USERS, users), (ITEMS, items)]:
            learned = self._table(axis).float32
            weights[: len(learned), : learned.shape[1]] = learned

    def _adopt_fit(self, ratings: RatingsBase, rows: tuple[CSR, CSR], descent: Descent, fit: Fit) -> None:
        factors = disk.copy_of(fit.users[:, : self._columns]), disk.copy_of(fit.items[:, : self._columns])
        self._adopt_factors(ratings, rows, factors, history_of(rows[USERS]))
        self.losses = fit.losses

    def _start(self, rows: tuple[CSR, CSR], rng: np.random.Generator, is_warm: bool) -> Fit:
        """The users step first, so only the items need random factors."""
        users, items = (self._blank_weights(axis, rows[axis]) for axis in (USERS, ITEMS))
        factors = int(self.factors)
        for piece in disk.row_pieces(items):
            latent = items[piece, :factors]
            latent[:] = rng.standard_normal(latent.shape, np.float32) * (START_LENGTH / factors**0.5)
        items[rows[ITEMS].counts == 0, :factors] = 0
        if is_warm:
            self._copy_learned(users, items)
        return Fit(users, items, [])

    def _train(self, ratings: RatingsBase, settings: Settings, is_warm: bool) -> None:
        objective, width = self._layout()
        epochs = self._warm_iterations(ratings) if is_warm else int(self.iterations)
        seconds = epochs * ratings.n_ratings * entry_seconds(objective, width)
        size = Size(seconds, 4 * width * ratings.n_users, 4 * width * ratings.n_items)
        require_memory(ratings, size, self.factors, settings)
        rng = self._generator()
        with opened(ratings, self._implicit, size, ("sgd",), settings) as (executor, rows):
            descent, start = self._descent(rows), self._start(rows, rng, is_warm)
            fit = train(executor, rows[USERS], rows[ITEMS].counts, descent, start, epochs, int(rng.integers(2**63)))
            fit.refuse_if_diverged(self.learning_rate)
            self._adopt_fit(ratings, rows, descent, fit)

    def _fit(self, ratings: RatingsBase, settings: Settings) -> None:
        self._train(ratings, settings, is_warm=False)

    def _update(self, ratings: RatingsBase, settings: Settings) -> None:
        """If `factors` has changed since the fit, there is nothing to go on from."""
        self._train(ratings, settings, is_warm=self._table(ITEMS).width == self._columns)
