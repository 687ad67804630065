"""`RatingModel`: the base of the models that predict ratings. `factor_scorer` shows the layout of their rows."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.ids import read_only
from coresift.data.ratings import RatingsBase
from coresift.dispatch.settings import Settings, current, using
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F32Array, I64Array
from coresift.recommend import choices
from coresift.recommend.factor_model import FactorModel
from coresift.recommend.factor_scorer import BIAS, LATENT, RatingScale, RatingScorer
from coresift.recommend.id_table import IdTable
from coresift.recommend.implicit_loss import ImplicitLoss
from coresift.recommend.model import MAX_WEIGHT
from coresift.recommend.model_file import Archive
from coresift.recommend.scorer import Scorer
from coresift.recommend.sides import ITEMS, USERS

MIN_DEVIATION = 1e-30  # ratings that vary less count as all equal, and are not scaled


def mean_and_deviation(pieces: Iterator[F32Array]) -> tuple[float, float]:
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


class RatingModel(FactorModel):
    """Predicts a rating as a global mean, a user's bias, an item's bias and the inner product of their factors."""

    ranking: str | None

    _implicit = False
    _extra_columns = 2
    _scale: RatingScale
    """A fit sets it."""
    _choice_loss: ImplicitLoss | None = None
    """That of the tables' `choices`, if they have any."""
    _next_choices: choices.Choices | None = None
    """Those of the fit that is under way."""

    def _checked_options(self) -> dict[str, Any]:
        return super()._checked_options() | {"ranking": self._checked_ranking()}

    def _checked_ranking(self) -> str | None:
        return arrays.choice(self.ranking, "ranking", ("choice", "rating"))

    def _ranks_by_choice(self) -> bool:
        return self.ranking == "choice"

    def _scorer(self) -> Scorer[Any]:
        scorer = choices.ChoiceScorer if self._choice_loss else RatingScorer
        return scorer(self._tables, self._history, self._scale)

    @contextlib.contextmanager
    def _around_fit(self, ratings: RatingsBase, settings: Settings) -> Iterator[None]:
        """The choices are fitted first, so that the model changes in one step, and is whole in any callback."""
        if self._ranks_by_choice():
            with using(settings):
                self._next_choices = choices.fit_choices(ratings, self._generator(), settings)
        try:
            yield
        finally:
            vars(self).pop("_next_choices", None)

    def _adopt_factors(self, *arguments: Any) -> None:
        super()._adopt_factors(*arguments)
        self._adopt_choices(self._next_choices)

    def _adopt_choices(self, fitted: choices.Choices | None) -> None:
        self._choice_loss = fitted.loss if fitted else None
        for axis, factors in enumerate(fitted.factors if fitted else ()):
            self._table(axis).adopt_choices(factors)

    def _solve_choices(self, axis: int, ratings: CSR, settings: Settings) -> F32Array:
        other = self._table(1 - axis).choices
        assert self._choice_loss
        assert other
        return choices.solve_choices(self._choice_loss, axis, ratings, other, settings)

    def _fold_in(self, axis: int, ratings: CSR, settings: Settings) -> F32Array:
        """New items are only compared with others, and need no choices."""
        rows = super()._fold_in(axis, ratings, settings)
        if axis == ITEMS or not self._choice_loss:
            return rows
        return np.hstack([rows, self._solve_choices(axis, ratings, settings.beside(2 * rows.nbytes))])

    def _after_refit(self, axis: int, indices: I64Array, ratings: CSR) -> None:
        if self._choice_loss:
            self._table(axis).store_choices(indices, self._solve_choices(axis, ratings, self._settings()))

    def _check_in_range(self, ratings: CSR) -> None:
        """Refuse new ratings that would overwhelm the equations."""
        farthest = np.abs(ratings.values.astype(np.float64) - self._scale.mean).max(initial=0)
        if farthest > MAX_WEIGHT * self._scale.deviation:
            raise ValueError(f"a rating lies too far outside the range of the fit, {self.rating_range}")

    def _learned(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        fields, learned = super()._learned()
        if self._choice_loss:
            own_fields, own_arrays = choices.packed(self._choice_loss, [self._table(USERS), self._table(ITEMS)])
            fields, learned = fields | own_fields, learned | own_arrays
        return fields | {"scale": list(self._scale)}, learned

    def _restore_learned(self, header: Mapping[str, Any], archive: Archive, tables: list[IdTable]) -> None:
        super()._restore_learned(header, archive, tables)
        self._scale = RatingScale(*map(float, header["scale"]))
        if "choices" in header:
            self._adopt_choices(choices.unpacked(header, archive, [self._table(USERS), self._table(ITEMS)]))
        if "ranking" not in header["options"]:  # a file of version 1
            self.ranking = "rating"

    def _scaled_columns(self, axis: int, columns: int | slice, power: float) -> F32Array:
        """Return columns in the ratings' unit: times the deviation for a bias, and times its root for factors."""
        table = self._table(axis)

        def scale() -> F32Array:
            standardized = table.float32[:, columns]
            current().require(standardized.nbytes, f"scaling the {table.noun}s' factors")
            return standardized * np.float32(self._scale.deviation**power)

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
        return self._scale.mean

    @property
    def rating_range(self) -> tuple[float, float]:
        self._table(USERS)  # raises before a fit
        return self._scale.lowest, self._scale.highest
