"""Turns a solver's embeddings into the rows of a `RatingModel`, so that serving needs to know no features.

Each block's embeddings are taken about a *centre*: the unknown user, the unknown item, and the mean of each field of
the context. A prediction has the same form in these differences, once each bias includes its factors' product with the
other centres. So an unknown id and a context that is not given are zeros, as in the other models.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from numpy.typing import NDArray

from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.recommend.factor_scorer import BIAS, LATENT, RatingScale
from coresift.recommend.machine.columns import unit_length
from coresift.recommend.machine.problem import HISTORY_FIELDS, Parameters, Problem, Solution, embed
from coresift.recommend.rating_rows import keep_entries
from coresift.recommend.sides import ITEMS, USERS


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


class Centred(NamedTuple):
    rows: tuple[F32Array, F32Array]
    """Of the users and of the items, as `factor_scorer` lays them out."""
    offset: float
    """The score of the centres."""
    parameters: Parameters
    """Those of the histories and of the context's fields. Each of the latter ends with one more row: its centre."""


def as_rows(embeddings: F32Array, axis: int) -> F32Array:
    """Add the pinned column."""
    return np.insert(embeddings, embeddings.shape[1] - (axis == ITEMS), 1, axis=1)


def _leaning(embeddings: F32Array, others: F32Array) -> F32Array:
    """Add to each bias, in place, its factors' product with those of `others`. It serves for parameters too."""
    embeddings[:, -1] += np.einsum("ij,j->i", embeddings[:, :-1], others[:-1])
    return embeddings


def centre(problem: Problem, solution: Solution) -> Centred:
    """It overwrites the solution's embeddings."""
    fields, contexts = problem.contexts
    shares = np.bincount(contexts) / max(len(contexts), 1)
    centres = [solution.embeddings[axis][0].copy() for axis in (USERS, ITEMS)]
    for field in fields:
        centres.append(np.einsum("i,ij->j", shares, embed(field.rows, solution.parameters[field.name])))
    total: NDArray[Any] = np.array(centres, np.float64).sum(axis=0)
    offset = total[-1] + (np.sum(total[:-1] ** 2) - sum(np.sum(own[:-1] ** 2, dtype=np.float64) for own in centres)) / 2

    def rows(axis: int) -> F32Array:
        return as_rows(_leaning(solution.embeddings[axis][1:] - centres[axis], total - centres[axis]), axis)

    parameters = {
        name: _leaning(solution.parameters[name].copy(), total)
        for name in HISTORY_FIELDS
        if name in solution.parameters
    }
    for field, own in zip(fields, centres[2:], strict=True):
        with_centre = np.vstack([solution.parameters[field.name], own], dtype=np.float32)
        parameters[field.name] = _leaning(with_centre, total - own)
    return Centred((rows(USERS), rows(ITEMS)), problem.intercept + float(offset), parameters)


def expected_rows(ratings: CSR, parameters: Parameters, axis: int, width: int) -> F32Array:
    """Return the rows of new users, or items, that follow from what they rated, whatever they said of it."""
    history = parameters.get(HISTORY_FIELDS[axis])
    if history is None:
        return as_rows(np.zeros((ratings.n, width - 1), np.float32), axis)
    return as_rows(embed(unit_length(keep_entries(ratings, ratings.columns < len(history))), history), axis)


def scores_in_context(
    tables: Sequence[F32Array], pairs: Sequence[I64Array], contexts: Mapping[str, CSR], parameters: Parameters
) -> F64Array:
    """Return the standardised score of each pair of indices, given its row of features in some fields."""
    embeddings = [embed(rows, parameters[name]) - parameters[name][-1] for name, rows in contexts.items()]
    blocks = [(own[:, :-1], own[:, -1]) for own in embeddings]
    for axis, indices in enumerate(pairs):
        rows = tables[axis][indices] * (indices >= 0)[:, None]
        blocks.append((rows[:, LATENT], rows[:, BIAS[axis]]))
    total, scores = np.zeros(blocks[-1][0].shape), np.zeros(len(pairs[USERS]))
    for factors, biases in blocks:
        scores += biases + np.einsum("ij,ij->i", total, factors)
        total += factors
    return scores
