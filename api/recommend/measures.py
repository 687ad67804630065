"""The measures of item similarity, as the two sides of a sparse product. `ItemSimilarity` has their formulas.

Each is a sum over common users, times a scale for the item and one for its neighbour. The `Matcher` of `kernels.edges`
adds in fixed point, so each side's values are scaled for no sum to pass 1.
"""

from typing import NamedTuple, Protocol

import numpy as np

from coresift.data.partitions.streaming import value_range
from coresift.kernels.edges import NO_WEIGHTS, UNIT, Overlap
from coresift.kernels.sparse import CSR, CSRBlock
from coresift.kernels.sparse.rows import normalize_rows
from coresift.kernels.types import F64Array
from coresift.recommend.item_scorer import Weigher
from coresift.recommend.rating_rows import keep_entries, liked_counts, row_sums
from coresift.recommend.sides import ITEMS, USERS
from coresift.recommend.weighting import Weights

SUMS = ("count", "adamic_adar", "resource_allocation")
COSINES = ("cosine", "asymmetric_cosine")
MEASURES = ("jaccard", *COSINES, "pearson", "rp3beta", *SUMS)
MIN_SPREAD = 1e-9  # of an item's values, in units of their mean. Less is rounding, since ratings are float32


class Measure(Protocol):
    """Prepares blocks of items, which have a row of users each."""

    @property
    def overlap(self) -> Overlap: ...

    def as_queries(self, block: CSRBlock) -> tuple[CSR, F64Array]:
        """Return the rows and the scales for `Queries`."""
        ...

    def as_candidates(self, block: CSRBlock) -> tuple[CSR, F64Array, F64Array]:
        """Return the rows whose transpose is the lists of `Pivots`, and their sizes and scales."""
        ...


def _power(bases: F64Array, exponent: float) -> F64Array:
    """Return the powers, and 0 for the base 0, which an item without ratings has."""
    return np.power(bases, exponent, out=np.zeros(len(bases)), where=bases > 0)


def _unit(overlap: Overlap) -> float:
    """Return 1 in the fixed point of a sum."""
    return float(UNIT / 2**overlap.bits)


class _CommonUsers(NamedTuple):
    """A `Measure` of the users who like both items."""

    overlap: Overlap
    user_weights: F64Array = NO_WEIGHTS
    """What each counts for, if not 1."""
    powers: tuple[float, float] = (0, 0)
    """Of the item's number of users, and of its neighbour's, which divide the sum."""
    is_jaccard: bool = False

    @staticmethod
    def _likes(block: CSRBlock) -> tuple[CSR, F64Array]:
        """Return the users who like each item, and their number."""
        rows = block.rows
        if rows.values.min(initial=0) < 0:
            rows = keep_entries(rows, rows.values > 0)
        return rows._replace(values=NO_WEIGHTS), rows.counts.astype(np.float64)

    def as_queries(self, block: CSRBlock) -> tuple[CSR, F64Array]:
        rows, sizes = self._likes(block)
        scales = _power(sizes, -self.powers[0])
        if not len(self.user_weights):
            return rows, scales
        values = self.user_weights[rows.columns]
        steps = row_sums(rows, values) / _unit(self.overlap)
        values /= steps.repeat(rows.counts)
        return rows._replace(values=values), scales * steps

    def as_candidates(self, block: CSRBlock) -> tuple[CSR, F64Array, F64Array]:
        rows, sizes = self._likes(block)
        scales = _power(sizes, -self.powers[1]) if self.powers[1] else NO_WEIGHTS
        return rows, sizes if self.is_jaccard else NO_WEIGHTS, scales


class _Cosine(NamedTuple):
    """A `Measure` of the items' weighed values."""

    overlap: Overlap
    weights: Weights
    tilt: float
    """The cosine is multiplied by this power of the ratio of the item's norm to its neighbour's."""
    is_centered: bool

    def _weighed(self, block: CSRBlock) -> CSR:
        """Return the weights in float32, as ratings are, or their differences from the mean in float64."""
        rows = block.rows._replace(values=self.weights(ITEMS, block).astype(np.float32))
        if not self.is_centered:
            return rows
        means = (row_sums(rows, rows.values) / rows.counts.clip(min=1)).repeat(rows.counts)
        values = rows.values - means
        values[np.abs(values) < MIN_SPREAD * np.abs(means)] = 0
        return rows._replace(values=values)

    def as_queries(self, block: CSRBlock) -> tuple[CSR, F64Array]:
        rows = self._weighed(block)
        rows = rows._replace(values=rows.values.astype(np.float64, copy=False))
        norms = normalize_rows(rows)
        return rows, _power(norms, self.tilt) / _unit(self.overlap)

    def as_candidates(self, block: CSRBlock) -> tuple[CSR, F64Array, F64Array]:
        """The values stay exact in float32, and the scales hold the rest of the norms."""
        rows = self._weighed(block)
        norms = normalize_rows(rows, _unit(self.overlap), roughly=True)
        return rows, NO_WEIGHTS, _power(norms, -self.tilt) * _power(np.frexp(norms)[0], -1)


def overlap_rule(by_item: CSR, minimum: int, shrinkage: float) -> Overlap:
    """Return the rule for the matcher, which counts common users only if something depends on them."""
    most = int(by_item.counts.max())
    if minimum == 1 and not shrinkage:
        return Overlap()
    return Overlap(most.bit_length(), min(minimum, most + 1), shrinkage)


def _weighs_alike(rows: CSR, weighting: str) -> bool:
    """Return whether all ratings get the same positive weight."""
    lowest, highest = value_range(rows.values)
    return lowest > 0 and (weighting == "binary" or (weighting != "bm25" and lowest == highest))


def new_measure(name: str, rows: tuple[CSR, CSR], weigher: Weigher, beta: float, overlap: Overlap) -> Measure:
    """Return one of `MEASURES`, for ratings by user and by item."""
    if name in ("jaccard", "count"):
        return _CommonUsers(overlap, is_jaccard=name == "jaccard")
    if name in ("adamic_adar", "resource_allocation", "rp3beta"):
        degrees = liked_counts(rows[USERS]).clip(min=2)  # a user with one item is common to no pair
        user_weights = 1 / (np.log(degrees) if name == "adamic_adar" else degrees)
        return _CommonUsers(overlap, user_weights, (1, beta) if name == "rp3beta" else (0, 0))
    beta = beta if name == "asymmetric_cosine" else 0.5
    if not _weighs_alike(rows[USERS], weigher.weighting):
        return _Cosine(overlap, weigher.for_users(rows[USERS]), 2 * beta - 1, name == "pearson")
    if name == "pearson":
        raise ValueError("the measure pearson needs ratings that differ, and all of these weigh the same")
    return _CommonUsers(overlap, powers=(1 - beta, beta))  # counting is faster than multiplying
