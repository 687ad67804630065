"""Turns the values of implicit feedback into weights. A weight has the sign of its value, whose magnitude is v below.

    linear    v
    log       log(1 + v), with v in units of the mean value if that is below 1
    binary    1
    bm25      idf × x (k₁ + 1) / (x + k₁ (1 − b + b × length / mean length))       (Robertson and Zaragoza 2009)

For BM25 a user is a document, whose length is the number of items that they like, and x is v in units of the mean
value. An item's idf is log(1 + users / the users who like it).

Values that have faded with age (see `decay`) keep their unit under log, and binary only caps them at 1. Otherwise
these two would undo the decay.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from coresift.kernels.sparse import CSRBlock
from coresift.kernels.types import F64Array, I64Array
from coresift.recommend.sides import USERS

WEIGHTINGS = ("linear", "log", "binary", "bm25")
BM25_K1, BM25_B = 1.2, 0.75  # the values that are usual in text retrieval


class Summary(NamedTuple):
    """What the weights and the penalty need to know of the ratings of a fit."""

    n_users: int
    """Only those with ratings count, so that the empty rows of a matrix change nothing."""
    n_items: int
    n_pairs: int
    mean_value: float = 1.0
    """Of the magnitudes."""
    mean_weight: float = 1.0
    """Likewise."""
    mean_decay: float = 1.0
    """The share of the pairs that still count, after the decay."""
    has_faded: bool = False

    @property
    def is_valid(self) -> bool:
        """For one that comes from a file."""
        return all(0 < figure < math.inf for figure in self[:-1])


@dataclasses.dataclass(frozen=True)
class Weights:
    """A `computed_values.Formula` for the weights of ratings."""

    weighting: str
    summary: Summary
    likes: tuple[I64Array, I64Array] | None
    """For BM25: how many items each user likes, and how many users like each item."""

    def __call__(self, axis: int, block: CSRBlock) -> F64Array:
        values = np.asarray(block.rows.values).astype(np.float64)
        match self.weighting:
            case "binary":
                return np.clip(values, -1, 1) if self.summary.has_faded else np.sign(values)
            case "log":
                unit = 1 if self.summary.has_faded else min(self.summary.mean_value, 1)
                return np.copysign(np.log1p(np.abs(values) / unit), values)
            case "bm25":
                return self._bm25(axis, block, values / self.summary.mean_value)
        return values

    def _bm25(self, axis: int, block: CSRBlock, values: F64Array) -> F64Array:
        assert self.likes is not None
        own = np.repeat(self.likes[axis][block.first : block.last], block.rows.counts)
        other = self.likes[1 - axis][np.asarray(block.rows.columns)]
        lengths, fans = (own, other) if axis == USERS else (other, own)
        mean_length = self.summary.n_pairs / self.summary.n_users
        half_saturation = BM25_K1 * (1 - BM25_B + BM25_B * lengths / mean_length)
        idf = np.log1p(self.summary.n_users / np.maximum(fans, 1))
        return np.asarray(idf * values * (BM25_K1 + 1) / (np.abs(values) + half_saturation))
