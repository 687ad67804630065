"""Stratified samples of the rows. A sample's centres and prices are near those of the whole, and cost less to find.

The strata are *cells*: the rows that share a nearest centre. A row's *supply* is what it counts against the bounds.
"""

import numpy as np

from coresift.cluster.bounds import Bounds
from coresift.kernels.distance.centres import Labels
from coresift.kernels.types import F64Array, I64Array

THINNING = 6  # a sample has one draw for this many rows
MIN_SAMPLED, MIN_PER_CLUSTER = 300, 2  # draws: a smaller sample says too little about the whole


def sample_size(n: int, k: int) -> int:
    """Return the number of draws, which is a multiple of `k`; or 0 if the rows are too few for a sample."""
    size = n // THINNING // k * k
    return size if size >= max(MIN_SAMPLED, MIN_PER_CLUSTER * k) else 0


def cell_sample(cells: Labels, supplies: F64Array, size: int, rng: np.random.Generator) -> I64Array:
    """Draw rows at even intervals through their cells, so that each draw stands for an equal share of the supply."""
    order = rng.permutation(len(cells))
    order = order[np.argsort(cells[order].astype(np.min_scalar_type(cells.max())), kind="stable")]
    totals = np.cumsum(supplies[order])
    marks = (np.arange(size) + rng.random()) * (totals[-1] / size)
    draws: I64Array = order[np.searchsorted(totals[:-1], marks)]
    return draws


def include_centres(draws: I64Array, cells: Labels, centre_rows: I64Array, rng: np.random.Generator) -> None:
    """Put each centre's row into `draws`, in place of a draw from its own cell, or else of any other."""
    drawn_cells, firsts = np.unique(cells[draws], return_index=True)
    others = np.delete(centre_rows, drawn_cells)
    draws[firsts] = centre_rows[drawn_cells]
    draws[rng.choice(np.delete(np.arange(len(draws)), firsts), len(others), replace=False)] = others


def scaled_bounds(lowest: F64Array, highest: F64Array, supply: float, size: int) -> Bounds:
    """Turn bounds on each cluster's supply into bounds on its share of `size` draws, rounded so they can be met."""
    per_draw = supply / size
    min_sizes, max_sizes = np.rint(lowest / per_draw), np.rint(highest / per_draw)
    return Bounds(
        min_sizes if min_sizes.sum() <= size else np.floor(lowest / per_draw),
        max_sizes if max_sizes.sum() >= size else np.ceil(highest / per_draw),
    )
