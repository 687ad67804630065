"""Steps of ALS that are the same for both twins."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.als import NormalEquations
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F64Array, I64Array

Run = tuple[int, int]
"""The rows from the first up to the second."""


class Segments(NamedTuple):
    """Long rows, cut into runs of entries. Long row i has the segments from ``bounds[i]`` up to ``bounds[i + 1]``."""

    rows: I64Array
    bounds: I64Array
    owners: I64Array
    """Each segment's place in `rows`."""
    begins: I64Array
    ends: I64Array


def segments_of(rows: CSR, longest_whole: int, length: int) -> Segments:
    """Cut the rows of more than `longest_whole` entries into segments of `length`."""
    long = np.flatnonzero(rows.counts > longest_whole)
    pieces = -(-(rows.offsets[long + 1] - rows.offsets[long]) // length)
    bounds, owners = np.concatenate([[0], np.cumsum(pieces)]), np.repeat(np.arange(len(long)), pieces)
    begins = rows.offsets[long][owners] + (np.arange(len(owners)) - bounds[owners]) * length
    return Segments(long, bounds, owners, begins, np.minimum(begins + length, rows.offsets[long + 1][owners]))


def work(counts: I64Array, system: NormalEquations) -> F64Array:
    """Estimate one core's seconds for each row, from its number of entries."""
    n = float(system.columns)
    if system.steps:
        return (system.steps + 1) * (counts * (n + 30) * 2e-11 + n * n * system.implicit * 1e-11 + 3e-8)
    order = n if system.implicit else np.minimum(counts, n)
    return np.asarray((counts * (n + 16) * (order + 8) + order**3 / 3) * 1.2e-11 + order * 2e-8 + 5e-8)


def even_cuts(seconds: NDArray[Any], pieces: int) -> I64Array:
    """Return the bounds of `pieces` runs of about equal work. Some may be empty."""
    done = np.concatenate([[0], np.cumsum(seconds)])
    inner = np.searchsorted(done[:-1] + seconds / 2, done[-1] * np.arange(1, pieces) / pieces)
    return np.concatenate([[0], inner, [len(seconds)]]).astype(np.int64)
