"""What people choose to rate, for the lists of a model of stars.

Ratings are missing not at random (Marlin and Zemel, RecSys 2009). The items with the highest predictions are mostly
obscure ones that their few fans have rated, and that a user would never pick. So a small implicit model learns which
pairs have a rating at all, whatever its value. Lists go by its score, and the predicted rating decides between items
that are about equally likely to be chosen. The two make one inner product, so serving needs nothing new.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.archive import expect
from coresift.data.metric_rows import reserve
from coresift.data.ratings import RatingsBase
from coresift.dispatch.settings import Settings, current
from coresift.kernels import disk
from coresift.kernels.als import MAX_FACTORS, NormalEquations
from coresift.kernels.als.host.scores import dots, row_norms
from coresift.kernels.als.starts import uniform_start
from coresift.kernels.sparse import CSR, CSRBlock
from coresift.kernels.types import F32Array, I64Array
from coresift.recommend.computed_values import computed, with_values
from coresift.recommend.factor_scorer import RatingScorer
from coresift.recommend.factor_table import FactorTable, are_valid_factors
from coresift.recommend.fold_in import fold_in
from coresift.recommend.implicit_loss import WEIGHT_BYTES, ImplicitLoss, settle
from coresift.recommend.model_file import Archive
from coresift.recommend.scorer import Lists, Users
from coresift.recommend.sides import ITEMS, NOUNS, USERS, Side
from coresift.recommend.training import RATING_BYTES, iterate, open_rows

# Chosen on validation splits of real ratings. Twice the factors and iterations add about 5% to the NDCG.
FACTORS = 32
ITERATIONS = 4
CG_STEPS = 3
MAX_START = 0.3  # factors that start as small as those of `ImplicitALS` take twice the iterations
RATING_WEIGHT = 0.1  # of one standard deviation of the ratings, beside a score of choice from −1 to 1

PREDICTIONS_AT_ONCE = 2**14  # their temporary arrays are too small to count against a memory limit


class Choices(NamedTuple):
    """A fit of which pairs have a rating."""

    loss: ImplicitLoss
    factors: tuple[F32Array, F32Array]
    """Of the users and of the items. Ids that have only features come last, and may lack their rows."""


def _ones(_: int, block: CSRBlock) -> F32Array:
    return np.ones(len(block.rows.values), np.float32)


def fit_choices(ratings: RatingsBase, rng: np.random.Generator, settings: Settings) -> Choices:
    """It is so short that an update fits it afresh too."""
    of_stars = NormalEquations(FACTORS, implicit=False, cg_steps=CG_STEPS, shift=0, scale=1, ridge=0)  # 0 is a rating
    with open_rows(ratings, of_stars, ITERATIONS, settings, RATING_BYTES + WEIGHT_BYTES) as rows:
        loss, weights = settle({"factors": FACTORS, "weighting": "linear"}, with_values(rows, _ones), has_faded=False)
        equations = loss.equations(FACTORS, CG_STEPS, weights[USERS])
        users, items = (
            Side(weights[axis], equations[axis], uniform_start(rng, (rows[axis].n, FACTORS), MAX_START))
            for axis in (USERS, ITEMS)
        )
        with contextlib.closing(iterate((users, items), ITERATIONS, [ITERATIONS], False, None, settings)) as loop:
            (stop,) = loop
    return Choices(loss, stop.factors)


def solve_choices(loss: ImplicitLoss, axis: int, ratings: CSR, other: FactorTable, settings: Settings) -> F32Array:
    """Return the factors of choice for rows of one side's ratings. `other` holds those of the other side."""
    settings.require(WEIGHT_BYTES * len(ratings.values), f"solving {ratings.n:,} rows")
    weights = computed(_ones, axis, ratings)
    return fold_in(weights, loss.equations(other.width, 0, weights)[axis], other.gram, other.float32, settings)


def packed(loss: ImplicitLoss, tables: Sequence[FactorTable]) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Return what a file holds of the choices: a field of its header, and arrays."""
    arrays = {f"{table.noun}_choices": table.choices.factors for table in tables if table.choices}
    return {"choices": loss.packed()}, arrays


def unpacked(header: Mapping[str, Any], archive: Archive, tables: Sequence[FactorTable]) -> Choices:
    users, items = (np.ascontiguousarray(archive[f"{noun}_choices"]) for noun in NOUNS)
    for factors, table in zip((users, items), tables, strict=True):
        expect(factors.dtype == np.float32 and factors.ndim == 2 and len(factors) == len(table))
        expect(are_valid_factors(factors))
    expect(0 < users.shape[1] == items.shape[1] <= MAX_FACTORS)
    return Choices(ImplicitLoss.unpacked(header["choices"]), (users, items))


def _scaled(rows: F32Array, lengths: NDArray[np.float64]) -> F32Array:
    """Divide by the lengths. Rows of zeros stay so."""
    return np.asarray(rows / np.maximum(lengths, np.finfo(np.float32).tiny).astype(np.float32))


class ChoiceScorer(RatingScorer):
    """Ranks by choice and rating together, and reports the predicted ratings.

    The `Users.factors` of new users are their rows for ratings, followed by their factors of choice.
    """

    def _choices(self, axis: int) -> FactorTable:
        choices = self.table(axis).choices
        assert choices
        return choices

    def cost(self) -> tuple[float, int]:
        seconds, nbytes = super().cost()
        growth = 1 + self._choices(ITEMS).width / self.table(ITEMS).width
        return seconds * growth, int(2 * nbytes * growth)

    def _item_rows(self) -> F32Array:
        items, choices = self.table(ITEMS), self._choices(ITEMS).float32

        def join() -> F32Array:
            shape, longest = (len(items), items.width + choices.shape[1]), row_norms(choices).max()
            if not disk.is_mapped(items.float32):
                current().require(4 * shape[0] * shape[1], f"ranking {len(items):,} items")
            joined = disk.zeros_beside(items.float32, shape)
            for rows in disk.row_pieces(joined):
                joined[rows, : items.width] = items.float32[rows]
                joined[rows, items.width :] = _scaled(choices[rows], longest)
            return joined

        return items.cached("rows with choices", join)

    def top(self, users: Users, candidates: I64Array, size: int, settings: Settings) -> Lists:
        rows = self._item_rows()
        settings = reserve(settings, 0 if disk.is_mapped(rows) else rows.nbytes, f"ranking {len(rows):,} items")
        return super().top(users, candidates, size, settings)

    def _query_rows(self, users: I64Array | slice, solved: F32Array | None = None) -> F32Array:
        if solved is None:
            rows, choices = self.table(USERS).factors[users], self._choices(USERS).factors[users]
        else:
            rows, choices = np.hsplit(solved, [self.table(ITEMS).width])
        lengths = np.sqrt(np.square(choices, dtype=np.float64).sum(axis=1, keepdims=True))
        return np.concatenate([rows * np.float32(RATING_WEIGHT), _scaled(choices, lengths)], axis=1, dtype=np.float32)

    def _standardized(self, rows: F32Array, owners: I64Array, listed: I64Array) -> F32Array:
        """Return the standardised prediction of each listed item. Each list belongs to one of the users' `rows`."""
        pairs = np.repeat(owners, listed.shape[1]), np.maximum(listed.ravel(), 0)
        return dots(rows, pairs[0], self.table(ITEMS).float32, pairs[1]).astype(np.float32).reshape(listed.shape)

    def _reported_for_one(self, user: int, found: Lists) -> F32Array:
        predicted = self._standardized(self.table(USERS).float32, np.array([user]), found[0][None])[0]
        return super()._reported_for_one(user, (found[0], predicted))

    def reported(self, users: Users, lists: Lists) -> F32Array:
        indices, scores = lists
        warm, at_once = np.flatnonzero(users.warm), max(PREDICTIONS_AT_ONCE // max(indices.shape[1], 1), 1)
        for first in range(0, len(warm), at_once):
            some = warm[first : first + at_once]
            if users.factors is None:
                rows, owners = self.table(USERS).float32, users.indices[some]
            else:
                rows, owners = users.factors[some, : self.table(ITEMS).width].copy(), np.arange(len(some))
            scores[some] = self._standardized(rows, owners, indices[some])
        return super().reported(users, (indices, scores))
