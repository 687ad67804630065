"""What both backends share: the layout of a `Design`, and estimates of time."""

import itertools
from typing import NamedTuple

import numpy as np

from coresift.kernels.fm import BLOCKS, STRIP, Design
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F64Array, I64Array, U32Array

SEGMENT = 1024  # ratings or features that are summed by themselves, so that no division of the work changes a sum
SLOT = (STRIP + 1) * STRIP  # numbers for a row with several ratings: a matrix and a vector

# One core's seconds in a sweep, for each strip:
SUM_SECONDS = 8e-9  # for a rating in a block
DRAW_SECONDS = 1.5e-8  # for a feature of a row
FEATURE_SECONDS = 1.5e-7  # for a feature's own draws


def descent_seconds(features_per_entry: float, width: int) -> float:
    """Estimate what one entry of an epoch of SGD costs one core, with rows of `width` weights."""
    return 5e-9 + features_per_entry * (2e-9 + 6e-11 * width)


class Field(NamedTuple):
    """The features from `first` up to `last`, whose prior is row `number` of the `Priors`."""

    number: int
    first: int
    last: int
    is_disjoint: bool
    """Whether no row has two of them. Then they are independent given the rest, and can be drawn at once."""


class Block(NamedTuple):
    """The rows from `first` up to `last`, and their fields."""

    first: int
    last: int
    fields: list[Field]


class Layout(NamedTuple):
    """A design as the kernels walk it."""

    blocks: list[Block]
    """Those that have features."""
    ratings: CSR
    """Those of each row."""
    rows: CSR
    """Those of each feature, with its values there."""
    slots: U32Array
    """Each row's place among those of its block that have several ratings, from 1. The others share slot 0."""
    segments: I64Array
    """The bounds of runs of features. None crosses a field's."""
    segment_fields: I64Array

    def by_field(self, sums: F64Array) -> F64Array:
        """Add up the segments' moments, of the shape ``(segments, 2, columns)``, as `Chain.moments` returns them."""
        totals = np.zeros((self.blocks[-1].fields[-1].number + 1, *sums.shape[1:]))
        np.add.at(totals, self.segment_fields, sums)
        return totals.swapaxes(0, 1)


def _fields(design: Design, rows: CSR) -> list[Field]:
    return [
        Field(number, first, last, bool(np.bincount(rows.run(first, last).columns).max(initial=0) <= 1))
        for number, (first, last) in enumerate(itertools.pairwise(design.field_features.tolist()))
    ]


def layout_of(design: Design) -> Layout:
    members = CSR(
        np.arange(0, design.rating_rows.size + 1, BLOCKS), design.rating_rows.ravel(), np.empty(0, np.float32)
    )
    ratings = sorts.transposed(members, design.features.n)
    rows = sorts.transposed(design.features, int(design.field_features[-1]))
    fields = _fields(design, rows)
    blocks = [
        Block(int(design.block_rows[b]), int(design.block_rows[b + 1]), fields[slice(*design.block_fields[b : b + 2])])
        for b in range(BLOCKS)
    ]
    has_several = np.split(ratings.counts > 1, design.block_rows[1:-1])
    slots = np.concatenate([np.cumsum(own) * own for own in has_several]).astype(np.uint32)
    starts = [np.arange(field.first, field.last, SEGMENT) for field in fields]
    segments = np.concatenate([*starts, [rows.n]])
    segment_fields = np.repeat(np.arange(len(fields)), list(map(len, starts)))
    return Layout([block for block in blocks if block.fields], ratings, rows, slots, segments, segment_fields)
