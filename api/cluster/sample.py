"""Samples of the rows, whose centres and prices are near those of the whole."""

import numpy as np

from coresift.cluster.bounds import Bounds
from coresift.kernels.distance.centres import Labels
from coresift.kernels.types import F64Array, I64Array

THINNING, FEWEST_SAMPLED, SAMPLED_PER_CLUSTER = 6, 300, 2


def sample_size(n: int, k: int) -> int:
    """Return 0 if the rows are too few for a sample."""
    size = n // THINNING // k * k
    return size if size >= max(FEWEST_SAMPLED, SAMPLED_PER_CLUSTER * k) else 0


def cell_sample(cells: Labels, supplies: F64Array, size: int, rng: np.random.Generator) -> I64Array:
    """Draw rows at even spaces through their cells, so that each draw stands for an equal share of the supply."""
    turn = rng.permutation(len(cells))
    turn = turn[np.argsort(cells[turn].astype(np.min_scalar_type(cells.max())), kind="stable")]
    totals = np.cumsum(supplies[turn])
    draws: I64Array = turn[np.searchsorted(totals[:-1], (np.arange(size) + rng.random()) * (totals[-1] / size))]
    return draws


def include_centres(draws: I64Array, cells: Labels, places: I64Array, rng: np.random.Generator) -> None:
    """Let each of the rows `places` replace a draw from its own cell, or else any."""
    drawn, firsts = np.unique(cells[draws], return_index=True)
    others = np.delete(places, drawn)
    draws[firsts] = places[drawn]
    draws[rng.choice(np.delete(np.arange(len(draws)), firsts), len(others), False)] = others


def scaled_bounds(lowest: F64Array, highest: F64Array, supply: float, size: int) -> Bounds:
    """Turn bounds on the supply into bounds, which can be met, on `size` draws."""
    step = supply / size
    fewest, most = np.rint(lowest / step), np.rint(highest / step)
    return Bounds(
        fewest if fewest.sum() <= size else np.floor(lowest / step),
        most if most.sum() >= size else np.ceil(highest / step),
    )
