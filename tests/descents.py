"""Plain float64 oracles for SGD. They state each loss as its paper does, and take every gradient numerically."""

import numpy as np
import scipy.special

from coresift.kernels.sgd import GROUP, RUN
from tests.draws import random_bits


def downhill(loss, at):
    """Minus the gradient, by central differences."""
    nudges = 1e-5 * np.eye(at.size).reshape(-1, *at.shape)
    return np.array([loss(at - nudge) - loss(at + nudge) for nudge in nudges]).reshape(at.shape) / 2e-5


def squared_error(scores, targets):
    return ((targets - scores) ** 2).sum() / 2


def reciprocal_rank(scores, is_liked):
    """Minus the lower bound of Shi et al. on the smoothed reciprocal rank."""
    liked = scores[is_liked]
    return -scipy.special.log_expit(liked).sum() - scipy.special.log_expit(liked[:, None] - scores).sum()


def one_step(loss, x, q, sums, items):
    """Add the gradients of the `items` to their `sums`. Return the loss of their scores, and the gradient of x."""
    scores = q[items] @ x
    np.add.at(sums, items, np.outer(downhill(loss, scores), x))
    return loss(scores), downhill(lambda x: loss(q[items] @ x), x)


def lengths_and_ridge(table, steps, count, per_step):
    ridge, length = table[0] / count + table[1], table[2] * steps.rate / (1 + count / steps.half_count)
    return length / (1 + length * ridge * min(count, per_step)), ridge


def pass_over_errors(objective, row, items, values, weights, sums, table, steps):
    """Change one user's `row` and the `sums`, and return the user's loss."""
    width = table.shape[1]
    x, z, q, y = row[:width], np.zeros(width), weights[:, :width], weights[:, width:]
    if objective.histories:
        z = y[items].sum(axis=0) / np.sqrt(len(items))
        x += 0 if steps.is_first else z - row[width:]
        row[width:] = z
    lengths, ridge = lengths_and_ridge(table, steps, len(items), RUN)
    total = 0
    for first in range(0, len(items), RUN):
        some, targets = items[first : first + RUN], (values[first : first + RUN] - objective.shift) * objective.scale
        loss, gradient = one_step(lambda f, targets=targets: squared_error(f, targets), x, q, sums[:, :width], some)
        x += lengths * (gradient * min(1, 2 * loss / (lengths @ gradient**2)) - len(some) * ridge * (x - z))
        if objective.histories:
            sums[items, width:] += gradient / np.sqrt(len(items))
        total += loss
    return total


def pass_over_ranks(objective, x, items, values, q, sums, table, steps, user):
    """Change one user's `x` and the `sums`, and return the user's loss."""
    (stream,) = random_bits(steps.stream, steps.first_key + user * steps.key_stride)
    lengths, ridge = lengths_and_ridge(table, steps, len(items), GROUP)
    total, n_groups = 0, -(-len(items) // GROUP)
    for group in range(n_groups):
        drawn = ((random_bits(stream, group * GROUP + np.arange(objective.negatives)) >> 32) * len(q) >> 32).astype(int)
        own, unrated = items[group::n_groups], drawn[~np.isin(drawn, items)]
        liked = np.flatnonzero(values[group::n_groups] > 0)
        loss, gradient = one_step(lambda f, liked=liked: reciprocal_rank(f, liked), x, q, sums, np.append(own, unrated))
        x += lengths * (gradient - len(own) * ridge * x)
        total += loss
    return total
