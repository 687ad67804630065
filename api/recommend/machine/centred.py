"""Turns a solver's embeddings into the rows of a `RatingModel`, so that serving needs to know no features.

Each block's embeddings are taken about a *centre*: the unknown user, the unknown item, and the mean of each field of
the context. A prediction has the same form in these differences, once each bias includes its factors' product with the
other centres. So an unknown id and a context that is not given are zeros, as in the other models.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.types import F32Array
from coresift.recommend.machine.problem import HISTORY_FIELDS, Parameters, Problem, Solution, embed
from coresift.recommend.sides import ITEMS, USERS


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
