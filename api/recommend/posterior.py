"""The draws that `BayesianMF` keeps of its chain, and what is computed from them.

A model's row holds the factors of all S draws side by side, each over √S, and then the mean of their biases. So the
inner product of a user's row and an item's is the mean of the draws' predictions, and is served like any other.
`Posterior` holds the rest.

Invariant: each draw is *centred*. Its priors' means have been moved into the biases and an offset, which changes no
prediction. A user or item without ratings then has zeros, as in every model of ratings, and that is its prior's mean.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.archive import expect
from coresift.data.partitions.rows import with_mirror
from coresift.dispatch.settings import Settings
from coresift.kernels import disk
from coresift.kernels.jobs import serial_blas
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.recommend.factor_scorer import BIAS, LATENT, RatingScale
from coresift.recommend.factor_table import FactorTable, are_valid_factors
from coresift.recommend.fold_in import fold_in
from coresift.recommend.gibbs import Hyperparameters, Prior, sampled_equations
from coresift.recommend.sides import ITEMS, USERS

PAIR_PIECE_BYTES = 2**17  # of each side's rows, while the spread of some pairs is computed


class Draws(NamedTuple):
    """All draws of some users, or of some items."""

    rows: F32Array
    """As the model holds them."""
    biases: F32Array
    """By row and draw."""

    def latent(self, draw: int) -> slice:
        """Return the columns of `rows` that hold one draw's factors."""
        factors = (self.rows.shape[1] - 2) // self.biases.shape[1]
        return slice(draw * factors, (draw + 1) * factors)

    def put(self, rows: slice, draw: int, factors: NDArray[Any], biases: NDArray[Any]) -> None:
        self.rows[rows, self.latent(draw)] = factors / math.sqrt(self.biases.shape[1])
        self.biases[rows, draw] = biases

    def get(self, axis: int, rows: I64Array | slice, draw: int) -> F32Array:
        """Return one draw of some rows of the side `axis`, as the solver takes them."""
        factors = self.rows[rows, self.latent(draw)]
        out = np.ones((len(factors), factors.shape[1] + 2), np.float32)
        out[:, LATENT] = factors * np.float32(math.sqrt(self.biases.shape[1]))
        out[:, BIAS[axis]] = self.biases[rows, draw]
        return out

    def finish(self, axis: int) -> None:
        """Write the two last columns, once all draws are there."""
        for rows in disk.row_pieces(self.biases):
            self.rows[rows, BIAS[axis]] = self.biases[rows].mean(axis=1, dtype=np.float64)
            self.rows[rows, BIAS[1 - axis]] = 1


class Posterior(NamedTuple):
    """What the draws have beside the model's rows, for standardised ratings."""

    user_biases: F32Array
    item_biases: F32Array
    """By row and draw. Either may have spare rows, and may lack those of ids that came later without ratings."""
    covariances: F64Array
    """Of the priors, by axis and draw. Their unknowns are the factors, and then the bias."""
    noise_deviations: F64Array
    offsets: F64Array
    """What each draw adds to all predictions. Their mean is 0."""

    @property
    def n_draws(self) -> int:
        return len(self.offsets)

    @property
    def factors(self) -> int:
        return int(self.covariances.shape[-1]) - 1

    def biases(self, axis: int) -> F32Array:
        return self.user_biases if axis == USERS else self.item_biases

    def draws(self, axis: int, table: FactorTable, rows: I64Array) -> Draws:
        """Return a copy of the draws of some rows. The index −1 gets zeros."""
        biases = self.biases(axis)
        has_biases = (rows >= 0) & (rows < len(biases))
        own_biases = biases[np.where(has_biases, rows, 0)] * has_biases[:, None]
        return Draws(table.float32[rows] * (rows >= 0)[:, None], own_biases)

    def with_biases(self, axis: int, rows: I64Array, biases: F32Array) -> "Posterior":
        """Write those of some rows: in place, or else into a copy with an eighth more rows to spare."""
        held, size = self.biases(axis), int(rows.max(initial=0)) + 1
        if size > len(held) or not held.flags.writeable:
            held = disk.extended(held, max(size + size // 8, len(held)))
        held[rows] = biases
        return self._replace(user_biases=held) if axis == USERS else self._replace(item_biases=held)

    @classmethod
    def restore(cls, archive: Mapping[str, NDArray[Any]], width: int) -> "Posterior":
        """Read it from the file of a model whose rows have that `width`."""
        own = cls(*(archive[f"drawn_{name}"] for name in cls._fields))
        expect([array.dtype for array in own] == [np.float32] * 2 + [np.float64] * 3)
        expect([array.ndim for array in own] == [2, 2, 4, 1, 1] and all(array.size for array in own))
        expect(all(are_valid_factors(array) for array in own) and own.n_draws * own.factors + 2 == width)
        expect(own.covariances.shape == (2, own.n_draws, own.factors + 1, own.factors + 1))
        expect(own.user_biases.shape[1] == own.item_biases.shape[1] == len(own.noise_deviations) == own.n_draws)
        expect(np.linalg.eigvalsh(own.covariances).min() > 0)
        return own


class Collector:
    """Centres a chain's draws as they come, and writes them into `sides`, which are zeros at first."""

    def __init__(self, sides: tuple[Draws, Draws], counts: tuple[I64Array, I64Array]) -> None:
        self._sides = sides
        self._counts = counts
        self._covariances: list[list[F64Array]] = [[], []]
        self._noise_deviations: list[float] = []
        self._offsets: list[float] = []

    def add(self, factors: tuple[F32Array, F32Array], drawn: Hyperparameters) -> None:
        """With the means a and b, x·y is (x − a)·(y − b) + (x − a)·b + a·(y − b) + a·b."""
        draw = len(self._offsets)
        for axis in (USERS, ITEMS):
            own, other_mean = drawn.priors[axis], drawn.priors[1 - axis].mean[:-1]
            for rows in disk.row_pieces(factors[axis]):
                piece, is_rated = factors[axis][rows], self._counts[axis][rows] > 0
                latent = (piece[:, LATENT] - own.mean[:-1]) * is_rated[:, None]
                biases = (piece[:, BIAS[axis]] - own.mean[-1]) * is_rated + np.einsum("ij,j->i", latent, other_mean)
                self._sides[axis].put(rows, draw, latent, biases)
            shear = np.eye(len(own.mean))
            shear[-1, :-1] = other_mean
            with serial_blas():
                self._covariances[axis].append(shear @ np.linalg.solve(own.precision, shear.T))
        a, b = (prior.mean for prior in drawn.priors)
        self._offsets.append(math.fsum([*(a[:-1] * b[:-1]), a[-1], b[-1]]))
        self._noise_deviations.append(drawn.noise_deviation)

    def finish(self) -> tuple[Posterior, float]:
        """Complete the rows. Return the rest, and the mean offset, which is to join the global mean."""
        for axis, side in enumerate(self._sides):
            side.finish(axis)
        mean = float(np.mean(self._offsets))
        small = np.array(self._covariances), np.array(self._noise_deviations), np.subtract(self._offsets, mean)
        return Posterior(self._sides[USERS].biases, self._sides[ITEMS].biases, *small), mean


def drawn_rows(
    posterior: Posterior,
    axis: int,
    ratings: CSR,
    other: FactorTable,
    scale: RatingScale,
    rng: np.random.Generator | None,
    settings: Settings,
) -> Draws:
    """Draw rows of one side from their `ratings`, once against each draw of the `other` side.

    Without `rng`, each is the mean of its distribution instead, which predicts better but hides its spread.
    """
    n_draws, size = posterior.n_draws, posterior.factors + 1
    n_rows = ratings.n + 2 * min(len(other), len(ratings.columns))
    needed = 4 * n_rows * (other.width + n_draws) + 16 * (len(other) + len(ratings.columns))
    settings.require(needed, f"solving {ratings.n:,} rows for each of {n_draws:,} draws")
    renumbered, mirrors, _ = with_mirror(ratings, len(other))
    fixed = posterior.draws(1 - axis, other, mirrors)
    out = Draws(np.empty((ratings.n, other.width), np.float32), np.empty((ratings.n, n_draws), np.float32))
    settings = settings.beside(sum(array.nbytes for array in (*fixed, *out, *renumbered)))
    for draw, (offset, deviation) in enumerate(zip(posterior.offsets, posterior.noise_deviations, strict=True)):
        equations = sampled_equations(axis, size - 1, scale.mean + offset * scale.deviation, scale.deviation)
        with serial_blas():
            prior = Prior(np.zeros(size), np.linalg.inv(posterior.covariances[axis, draw]))
        shape = ratings.n, equations.columns
        noise = np.zeros(shape, np.float32) if rng is None else rng.normal(0, deviation, shape).astype(np.float32)
        rows = fixed.get(1 - axis, slice(None), draw)
        solved = fold_in(renumbered, equations, prior.penalty(equations, deviation), rows, settings, noise)
        out.put(slice(None), draw, solved[:, LATENT], solved[:, BIAS[axis]])
    out.finish(axis)
    return out


def _prior_variances(covariances: F64Array, other: F64Array) -> F64Array:
    """Return the variance of the score of a row from its prior with each of `other`: factors by row and draw."""
    vectors = np.concatenate([other, np.ones((*other.shape[:2], 1))], axis=2).swapaxes(0, 1)
    with serial_blas():
        return np.asarray((vectors @ covariances * vectors).sum(axis=2).mean(axis=0))


def variances(posterior: Posterior, tables: tuple[FactorTable, FactorTable], pairs: list[I64Array]) -> F64Array:
    """Return the variance of each pair's score. A row that is −1, or has no ratings, varies as its prior does."""
    out = np.empty(len(pairs[USERS]))
    covariances, n_draws = posterior.covariances, posterior.n_draws
    of_two_priors = (covariances[USERS] * covariances[ITEMS])[:, :-1, :-1].sum() / n_draws
    height = max(PAIR_PIECE_BYTES // (8 * tables[USERS].width), 1)
    for top in range(0, len(out), height):
        some = [indices[top : top + height] for indices in pairs]
        draws = [posterior.draws(axis, tables[axis], some[axis]) for axis in (USERS, ITEMS)]
        factors = [own.rows[:, LATENT].reshape(len(own.rows), n_draws, -1) * np.sqrt(n_draws) for own in draws]
        scores = np.einsum("ijk,ijk->ij", *factors) + draws[USERS].biases + draws[ITEMS].biases + posterior.offsets
        total = scores.var(axis=1)
        is_new = [(rows < 0) | (table.counts[rows] == 0) for rows, table in zip(some, tables, strict=True)]
        for axis in (USERS, ITEMS):
            total[is_new[axis]] += _prior_variances(covariances[axis], factors[1 - axis][is_new[axis]])
        out[top : top + height] = total + of_two_priors * (is_new[USERS] & is_new[ITEMS])
    return out
