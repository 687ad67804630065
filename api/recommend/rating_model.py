"""`RatingModel`: the base of the models that predict ratings. `factor_scorer` shows the layout of their rows."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.ids import read_only
from coresift.dispatch.settings import current
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F32Array
from coresift.recommend.factor_model import FactorModel
from coresift.recommend.factor_scorer import BIAS, LATENT, RatingScale, RatingScorer
from coresift.recommend.id_table import IdTable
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

    _implicit = False
    _extra_columns = 2
    _scale: RatingScale
    """A fit sets it."""

    def _scorer(self) -> Scorer[Any]:
        return RatingScorer(self._tables, self._history, self._scale)

    def _check_in_range(self, ratings: CSR) -> None:
        """Refuse new ratings that would overwhelm the equations."""
        farthest = np.abs(ratings.values.astype(np.float64) - self._scale.mean).max(initial=0)
        if farthest > MAX_WEIGHT * self._scale.deviation:
            raise ValueError(f"a rating lies too far outside the range of the fit, {self.rating_range}")

    def _learned(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        fields, arrays = super()._learned()
        return fields | {"scale": list(self._scale)}, arrays

    def _restore_learned(self, header: Mapping[str, Any], archive: Archive, tables: list[IdTable]) -> None:
        super()._restore_learned(header, archive, tables)
        self._scale = RatingScale(*map(float, header["scale"]))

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
