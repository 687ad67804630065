"""Yes and no: their values, and the functions that turn a score into the probability of a yes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.special
from numpy.typing import NDArray

from coresift.data.errors import InputError, Option
from coresift.kernels.types import F32Array, F64Array
from coresift.recommend.factor_scorer import RatingScale


class Probit(RatingScale):
    """Turns scores into the probability of a yes."""

    curvature = 1.0
    """The most that the second derivative of the loss can be."""

    def to_ratings(self, standardized: NDArray[Any]) -> F64Array:
        return np.asarray(scipy.special.ndtr(np.add(standardized, self.mean, dtype=np.float64)))

    @staticmethod
    def score_of(probability: float) -> float:
        return float(scipy.special.ndtri(probability))

    @staticmethod
    def slope(margins: F64Array) -> F64Array:
        """Return the derivative of the logarithm of a yes's probability."""
        return np.asarray(np.sqrt(2 / np.pi) / scipy.special.erfcx(-margins / np.sqrt(2)))


class Logit(RatingScale):
    """Like `Probit`, by the logistic function."""

    curvature = 0.25

    def to_ratings(self, standardized: NDArray[Any]) -> F64Array:
        return np.asarray(scipy.special.expit(np.add(standardized, self.mean, dtype=np.float64)))

    @staticmethod
    def score_of(probability: float) -> float:
        return float(scipy.special.logit(probability))

    @staticmethod
    def slope(margins: F64Array) -> F64Array:
        return np.asarray(scipy.special.expit(-margins))


SCALES = {scale.__name__: scale for scale in (RatingScale, Probit, Logit)}
LINKS: dict[str, type[Probit] | type[Logit]] = {"gibbs": Probit, "sgd": Logit}
"""That of each solver."""


def are_binary(pieces: Iterable[F32Array]) -> bool:
    return all([np.isin(piece, (-1, 0, 1)).all() for piece in pieces])  # noqa: C419 (a scanner takes all pieces)


def refuse_unless_binary(is_so: bool) -> None:
    if not is_so:
        raise InputError("with ", Option("binary", True), ", each value must be 1 for yes, or 0 or -1 for no")


def share_of_yes(pieces: Iterable[F32Array]) -> float:
    """By Laplace's rule, so that it is neither 0 nor 1."""
    yes, size = np.array([(np.count_nonzero(piece > 0), len(piece)) for piece in pieces]).sum(axis=0)
    return float((yes + 1) / (size + 2))
