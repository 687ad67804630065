"""Epilogues: how a sweep adds a vertex's distances to the sums of its sources, and to those of the vertex itself."""

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.hierarchy import COARSE, FINE, WHOLE, Terms
from coresift.kernels.hierarchy.cpu.batch import Batch
from coresift.kernels.jit import Integer, step
from coresift.kernels.types import F64Array
from coresift.kernels.vectors import Vector

DISTANCES = 0  # farness, where all of a tree is within reach, so that there is nothing to count
NEAR_DISTANCES = 1  # farness in a directed graph, or within a cutoff
INVERSES = 2  # harmonic sums
QUOTIENTS = 3  # the same in fixed point
WIDTH = 16  # the lanes of `v.sixteen_doubles`


@step
def _terms(epilogue: int, terms: Terms, distances: Vector) -> tuple[Vector, Vector]:
    """Return what some distances add to the column `WHOLE`, and to the other two."""
    is_far = terms.cutoff < distances
    near = v.where(is_far, 0.0, distances)
    if epilogue == NEAR_DISTANCES:
        return v.where(is_far, near, 1.0), near
    inverses = v.where(0.0 < near, 1.0 / near, 0.0)  # noqa: SIM300
    if epilogue == INVERSES:
        whole = (inverses + terms.coarse) - terms.coarse
        return whole, inverses - whole
    # `whole` is near unit / d, so the remainder is a small integer, and exact. The half keeps rounding from the floor.
    whole = (inverses * terms.unit + terms.coarse) - terms.coarse
    return whole, v.floor((terms.unit - whole * near + 0.5) * inverses)


@step
def add_vertex(epilogue: int, terms: Terms, batch: Batch, depth: Integer, weight: float) -> tuple[float, float]:
    """Add the vertex at a depth to the sources' sums. Return the two sums that the sources add to the vertex."""
    lanes = len(batch.weights)
    wholes = rests = v.sixteen_doubles(batch.weights, 0) * 0.0
    for lane in range(0, lanes, WIDTH):
        rest = v.sixteen_doubles(batch.distances, depth * lanes + lane)
        weights = v.sixteen_doubles(batch.weights, lane)
        if epilogue != DISTANCES:
            whole, rest = _terms(epilogue, terms, rest)
            v.store(batch.sums, lane, v.add_product(v.sixteen_doubles(batch.sums, lane), whole, weight))
            wholes = v.add_product(wholes, whole, weights)
        v.store(batch.sums, lanes + lane, v.add_product(v.sixteen_doubles(batch.sums, lanes + lane), rest, weight))
        rests = v.add_product(rests, rest, weights)
    return v.total(wholes), v.total(rests)


@step
def credit(terms: Terms, sums: F64Array, row: Integer, whole: float, rest: float) -> None:
    """Add to a row of the result, in multiples of its columns' steps."""
    coarse = (rest + terms.coarse) - terms.coarse
    sums[np.uint64(row), WHOLE] += whole
    sums[np.uint64(row), COARSE] += coarse
    sums[np.uint64(row), FINE] += (rest - coarse + terms.fine) - terms.fine
