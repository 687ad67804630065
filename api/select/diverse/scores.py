"""Scoring given picks by their distances to each other."""

import math

import numpy as np

from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.types import F64Array, I64Array

BATCH = 256  # picks that are scored at once; distances within a batch are computed twice, so it is small


def gains_in_turn(points: DevicePoints, executor: SerialExecutor, picks: I64Array, summing: bool) -> F64Array:
    """Return each pick's least distance to those before it or, if `summing`, its total distance to them."""
    gains = np.empty(len(picks))
    for first in range(0, len(picks), BATCH):
        batch, earlier = picks[first : first + BATCH], picks[:first]
        block = points.distance_matrix(batch, batch, executor)
        below_diagonal = np.tri(len(batch), k=-1, dtype=np.bool_)
        if summing:
            scores = block.sum(axis=1, where=below_diagonal)
            if first:
                scores += points.sums(batch, earlier, executor)
        else:
            scores = block.min(axis=1, where=below_diagonal, initial=np.inf)
            if first:
                scores = np.minimum(scores, points.min_distances(batch, earlier, executor))
        gains[first : first + BATCH] = scores
    return gains


def separation(points: DevicePoints, executor: SerialExecutor, picks: I64Array) -> float:
    """Return the least distance between two picks, or infinity if there are not two."""
    return float(gains_in_turn(points, executor, picks, summing=False).min(initial=math.inf))
