"""Splits an `ImplicitALS` score among the items that the user likes (Hu, Koren and Volinsky, ICDM 2008).

The user's factors are x = W Σ c y, summed over the liked items, where c is an item's confidence, y its factors, and W
the inverse of the user's normal equations. So the score x·t of an item with the factors t has one term, c y·(W t), for
each liked item. W is what the public call names `user_weights`.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.dispatch.settings import Settings
from coresift.kernels.als import NormalEquations
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F64Array, U32Array
from coresift.recommend.factor_table import FactorTable

WEIGHTS_TOLERANCE = 1e-7  # the relative residual up to which given weights are this user's: what float32 can tell apart
MAX_CONDITION = 1e10  # of equations that a pseudo-inverse would not treat as singular, by a wide margin


class Explanation(NamedTuple):
    liked: U32Array
    """The indices of the items that the user likes."""
    shares: F64Array
    """Each one's term of the score."""
    weights: NDArray[Any]


def _inverse(matrix: F64Array) -> F64Array:
    """Invert a symmetric matrix: by Cholesky's method if that is safe, and else as a pseudo-inverse."""
    factor, failed = scipy.linalg.lapack.dpotrf(matrix)
    if not failed:
        root, _ = scipy.linalg.lapack.dtrtri(factor)
        inverse: F64Array = root @ root.T
        if inverse.trace() * matrix.trace() < MAX_CONDITION:  # the product bounds the condition number
            return inverse
    return np.asarray(scipy.linalg.pinvh(matrix))


def split_score(
    ratings: CSR, equations: NormalEquations, items: FactorTable, item: int, weights: Any, settings: Settings
) -> Explanation:
    """Explain the score of `item` for the user whose one row of weighted `ratings` this is.

    `weights` are those of an earlier call, or None. They are used only if they solve this user's equations.
    """
    columns = equations.columns
    settings.require(8 * columns * (3 * len(ratings.columns) + 8 * columns), "explaining a score")
    rated = items.float32[ratings.columns].astype(np.float64)
    target = items.float32[item]
    confidence = equations.scale * ratings.values.astype(np.float64)
    extra_confidence = np.abs(confidence) - 1  # beyond the 1 that the Gram matrix gives every item
    ridge = equations.ridge + equations.ridge_per_entry * len(ratings.columns)
    if weights is not None:
        if np.shape(weights) != (columns, columns):
            raise ValueError("user_weights must be what an earlier call of explain returned")
        weights = arrays.as_table(weights, "user_weights")
        solved = weights @ target
        product = items.gram @ solved + ridge * solved + rated.T @ (extra_confidence * (rated @ solved))
        if not np.linalg.norm(product - target) <= WEIGHTS_TOLERANCE * np.linalg.norm(target):
            weights = None  # they are another user's, or an older model's
    if weights is None:
        matrix = items.gram + ridge * np.eye(columns) + (rated.T * extra_confidence) @ rated
        weights = _inverse(matrix)
    liked = confidence > 0
    return Explanation(ratings.columns[liked], rated[liked] @ (weights @ target) * confidence[liked], weights)
