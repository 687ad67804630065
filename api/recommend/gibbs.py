"""The draws that turn ALS into Gibbs sampling (Salakhutdinov and Mnih, ICML 2008).

A row's *unknowns* are its factors and then its bias. Those of each side are normal, with a mean and a precision matrix
that have a Normal-Wishart prior. The ratings' errors are normal too, and their precision has a Gamma prior. An
iteration draws these `Hyperparameters` given all rows, and then each side's rows by a sampled half-step.

Invariant: each draw is keyed by the seed and the iteration, and all ranks draw the same hyperparameters from the same
sums. So the factors and the iteration are a chain's whole state, and no bit depends on the number of ranks.
"""

import math
from typing import NamedTuple

import numpy as np

from coresift.kernels import draws
from coresift.kernels.als import NormalEquations
from coresift.kernels.jobs import serial_blas
from coresift.kernels.types import F64Array
from coresift.recommend.factor_scorer import BIAS
from coresift.recommend.rank import Conditional, Rank
from coresift.recommend.sides import ITEMS, USERS

# The paper's priors, which are weak beside any data. Its Wishart has the identity as its scale, and as many degrees of
# freedom as there are unknowns.
PRIOR_ROWS = 2.0  # the mean's prior is that of so many rows of zeros
PRIOR_ERRORS = 2.0  # the noise's prior is that of so many errors of one standard deviation of the ratings


def sampled_equations(axis: int, factors: int, mean: float, deviation: float) -> NormalEquations:
    """Return the equations of one side, for ratings of this `mean` and `deviation`. A prior takes the ridge's place."""
    columns = factors + 2
    pinned, bias = columns + BIAS[1 - axis], columns + BIAS[axis]
    return NormalEquations(columns, False, 0, mean, 1 / deviation, ridge=0.0, pinned=pinned, bias=bias, sampled=True)


def unknown_columns(equations: NormalEquations) -> list[int]:
    return [column for column in range(equations.columns) if column != equations.pinned]


class Prior(NamedTuple):
    """The normal distribution of the unknowns of one side's rows."""

    mean: F64Array
    precision: F64Array

    def penalty(self, equations: NormalEquations, noise_deviation: float) -> F64Array:
        """Return the G of sampled equations: x G x is a row's squared distance from the mean, in units of the noise."""
        centring = np.eye(equations.columns)[unknown_columns(equations)]
        centring[:, equations.pinned] = -self.mean
        with serial_blas():
            penalty = centring.T @ self.precision @ centring
        return np.asarray((penalty + penalty.T) * (noise_deviation**2 / 2))


class Hyperparameters(NamedTuple):
    priors: tuple[Prior, Prior]
    """Of the users, and of the items."""
    noise_deviation: float


def draw_prior(count: int, sums: F64Array, products: F64Array, rng: np.random.Generator) -> Prior:
    """Draw from the Normal-Wishart posterior, given Σ x and Σ x xᵀ of `count` rows, by Bartlett's method."""
    size, weight = len(sums), count + PRIOR_ROWS
    scatter = np.eye(size) + products - np.outer(sums, sums) / weight
    bartlett = np.tril(rng.standard_normal((size, size)), -1)
    np.fill_diagonal(bartlett, np.sqrt(rng.chisquare(size + count - np.arange(size))))
    with serial_blas():
        root = np.linalg.solve(np.linalg.cholesky(scatter).T, bartlett)
        offset = np.linalg.solve(root.T, rng.standard_normal(size))
        return Prior(sums / weight + offset / math.sqrt(weight), root @ root.T)


class Chain(NamedTuple):
    """What the ranks of one fit share. All of them must call the same methods in the same order."""

    seed: int
    equations: tuple[NormalEquations, NormalEquations]
    n_rated: tuple[int, int]
    """The users and the items that have ratings. The others stay 0, and are left out of the priors."""
    n_ratings: int

    def hyperparameters(self, rank: Rank, done: int) -> Hyperparameters:
        """Draw them given the factors after `done` iterations."""
        rng = np.random.default_rng([self.seed, done])

        def prior(axis: int) -> Prior:
            equations, gram = self.equations[axis], rank.gram(axis)
            unknowns = unknown_columns(equations)
            sums = gram[equations.pinned, unknowns]  # since that column is 1
            return draw_prior(self.n_rated[axis], sums, gram[np.ix_(unknowns, unknowns)], rng)

        priors = prior(USERS), prior(ITEMS)
        precision = rng.chisquare(PRIOR_ERRORS + self.n_ratings) / (PRIOR_ERRORS + rank.squared_error())
        return Hyperparameters(priors, 1 / math.sqrt(precision))

    def conditional(self, drawn: Hyperparameters, axis: int, done: int) -> Conditional:
        """Return what one side's half-step needs, in the iteration that follows `done` others."""
        penalty = drawn.priors[axis].penalty(self.equations[axis], drawn.noise_deviation)
        return Conditional(penalty, int(draws.stream_of(self.seed, done, axis)), drawn.noise_deviation)
