"""Rows for users and items that arrive after a fit, from their ratings alone. All other parameters stay fixed."""

from collections.abc import Sequence

import numpy as np

from coresift.data.rating_parts import row_of_each_entry
from coresift.dispatch.settings import Settings
from coresift.kernels.als import NormalEquations
from coresift.kernels.als.host.scores import dots
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array
from coresift.recommend.factor_scorer import BIAS, RatingScale
from coresift.recommend.fold_in import fold_in
from coresift.recommend.machine.centred import as_rows
from coresift.recommend.machine.columns import unit_length
from coresift.recommend.machine.links import Logit, Probit, are_binary, refuse_unless_binary
from coresift.recommend.machine.problem import HISTORY_FIELDS, Parameters, embed
from coresift.recommend.rating_rows import keep_entries
from coresift.recommend.sides import NO_GRAM

BINARY_SOLVES = 12  # each minimises a quadratic bound on a row's loss


def expected_rows(ratings: CSR, parameters: Parameters, axis: int, width: int) -> F32Array:
    """Return the rows of new users, or items, that follow from what they rated, whatever they said of it."""
    history = parameters.get(HISTORY_FIELDS[axis])
    if history is None:
        return as_rows(np.zeros((ratings.n, width - 1), np.float32), axis)
    return as_rows(embed(unit_length(keep_entries(ratings, ratings.columns < len(history))), history), axis)


def equations(ratings: CSR, scale: RatingScale, ridges: Sequence[float], axis: int, width: int) -> NormalEquations:
    """They are for a row's difference from its `expected_rows`, and take the errors of those as their values."""
    curvature = 1.0
    if isinstance(scale, Probit | Logit):
        refuse_unless_binary(are_binary([ratings.values]))
        curvature = scale.curvature
    ridge, bias_ridge, per_entry = (own / curvature for own in ridges)
    pinned, bias = width + BIAS[1 - axis], width + BIAS[axis]
    return NormalEquations(width, False, 0, 0.0, 1.0, ridge, per_entry, pinned, bias, bias_ridge)


def solve(
    ratings: CSR,
    scale: RatingScale,
    system: NormalEquations,
    parameters: Parameters,
    axis: int,
    other: F32Array,
    settings: Settings,
) -> F32Array:
    """Return a row for each of `ratings`, given the rows of the `other` side. Its own features play no part."""
    settings.require(16 * other.shape[1] * ratings.n + 64 * len(ratings.columns), f"solving {ratings.n:,} rows")
    rows = expected = expected_rows(ratings, parameters, axis, other.shape[1])
    owners, columns = row_of_each_entry(ratings.offsets).astype(np.int64), ratings.columns.astype(np.int64)
    expected_scores = dots(expected, owners, other, columns)
    for _ in range(BINARY_SOLVES if isinstance(scale, Probit | Logit) else 1):
        if isinstance(scale, Probit | Logit):
            signs, scores = np.where(ratings.values > 0, 1, -1), dots(rows, owners, other, columns)
            targets = scores + signs * scale.slope(signs * (scores + scale.mean)) / scale.curvature
        else:
            targets = (ratings.values - np.float64(scale.mean)) / scale.deviation
        errors = targets - expected_scores + other[columns, BIAS[1 - axis]]  # the solver subtracts that bias itself
        rows = expected + fold_in(ratings._replace(values=errors.astype(np.float32)), system, NO_GRAM, other, settings)
        rows[:, system.pinned] = 1
    return rows
