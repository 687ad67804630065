"""The arrays with which one thread sweeps for a batch of sources. Each source is one *lane* of their rows."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.hierarchy import BATCH, Hierarchy
from coresift.kernels.memory import aligned
from coresift.kernels.types import F64Array, Vertices
from coresift.kernels.vectors import aligned_zeros

ROW_BYTES = 4 * BATCH  # so that L1 holds the rows of a few dozen ancestors. In float64, a batch has half the lanes


class Batch(NamedTuple):
    sources: Vertices
    """Ascending, and all in one tree. Spare lanes repeat the last."""
    weights: F64Array
    """Of the sources, and 0 in spare lanes."""
    climbed: NDArray[Any]
    """For each depth, the lengths of the sources' shortest climbs to their ancestors there."""
    distances: NDArray[Any]
    """For each depth, the distances to the vertex that the sweep visited there last."""
    is_near: NDArray[np.bool_]
    """For each depth, whether any of those is within the cutoff."""
    sums: F64Array
    """Two rows: the sources' terms for the column `WHOLE`, and for the other two."""


def batch_bytes(height: int) -> int:
    return (2 * ROW_BYTES + 1) * height + 8 * ROW_BYTES


def new_batch(hierarchy: Hierarchy) -> Batch:
    dtype, height = hierarchy.upward.values.dtype, hierarchy.height
    lanes = ROW_BYTES // dtype.itemsize
    climbed, distances = aligned_zeros((2, height, lanes), dtype)
    weights, sums = aligned((lanes,), np.float64), aligned((2, lanes), np.float64)
    return Batch(np.empty(lanes, np.uint32), weights, climbed, distances, np.ones(height, np.bool_), sums)
