"""Factorization machines on a dense matrix with a row for each rating, in float64, straight from their definition."""

import functools

import numpy as np
import scipy.special

from coresift.kernels.sgd import RUN
from tests import descents, draws

STRIP = 16


def predict(x, factors, weights):
    """Σ xⱼ wⱼ + Σ_{j<l} xⱼ xₗ vⱼ·vₗ for each row."""
    return x @ weights + ((x @ np.triu(factors @ factors.T, 1)) * x).sum(axis=1)


def gibbs_sweep(x, targets, factors, weights, blocks, means, precisions, alpha, stream):
    """Draw each parameter in turn, in place. `blocks` lists their features, and the priors have a row for each."""

    def draw(values, index, mean, precision, noise):
        """A prediction is linear in any one parameter, so two predictions give its equation."""
        values[index] = 0
        base = predict(x, factors, weights)
        values[index] = 1
        slope = predict(x, factors, weights) - base
        variance = 1 / (alpha * slope @ slope + precision)
        values[index] = variance * (alpha * slope @ (targets - base) + precision * mean) + noise * np.sqrt(variance)

    for block in blocks:
        for number, strip in enumerate(range(0, factors.shape[1], STRIP)):
            for j in block:
                noise = draws.normals(draws.random_bits(stream, j)[0], number * (STRIP + 1) + np.arange(STRIP + 1))
                noise *= x[:, j].any()
                draw(weights, j, means[j, -1], precisions[j, -1], noise[-1])
                for f in range(strip, min(strip + STRIP, factors.shape[1])):
                    draw(factors, (j, f), means[j, f], precisions[j, f], noise[f - strip])


def truncated_moments(means, signs):
    """The mean and the variance of unit normals about `means`, given that they have these signs."""
    margins = signs * means
    hazard = np.sqrt(2 / np.pi) / scipy.special.erfcx(-margins / np.sqrt(2))
    return means + signs * hazard, 1 - hazard * (hazard + margins)


def pass_of_a_user(own, x, histories, targets, shared, intercept, binary, table, steps):
    """Step a user's `own` weights in place. Return the user's loss, and the gradient of the `shared` weights.

    `x` has the shared features of each rating, but for the `histories`: features that all have, perhaps repeatedly,
    and their value. The last column of weights has those that are no factors.
    """
    features, value = histories

    def loss(own, shared, some):
        weights = np.vstack([shared, shared[features], own])
        whole = np.hstack([x[some], np.tile([*[value] * len(features), 1], (len(x[some]), 1))])
        scores = intercept + predict(whole, weights[:, :-1], weights[:, -1])
        if binary:
            return -scipy.special.log_expit(np.where(targets[some] > 0, scores, -scores)).sum()
        return descents.squared_error(scores, targets[some])

    lengths, ridge = descents.lengths_and_ridge(table, steps, len(x), RUN)
    total, sums = 0, np.zeros(shared.shape)
    for first in range(0, len(x), RUN):
        run = slice(first, first + RUN)
        before = loss(own, shared, run)
        sums += descents.downhill(functools.partial(loss, own, some=run), shared)
        gradient = descents.downhill(functools.partial(loss, shared=shared, some=run), own)
        own += lengths * (gradient * min(1, 2 * before / (lengths @ gradient**2)) - len(x[run]) * ridge * own)
        total += before
    return total, sums
