"""Cuts a matrix of ratings into intervals of rows with their mirrors, as ALS takes them. The entries may be on disk.

A row is a vertex, and its columns are the sources of its edges.
"""

from typing import NamedTuple

import numpy as np

from coresift.data.partitions.streaming import is_on_disk, pieces
from coresift.kernels.sparse import CSR
from coresift.kernels.types import I64Array, U32Array

SORT_COST = 16  # sorting an entry takes about as long as scanning so many sources


class Interval(NamedTuple):
    """Consecutive rows, with the sources that they use."""

    edges: CSR
    """In memory, the columns are indices into `mirror`. On disk they cannot be rewritten, and are the sources."""
    mirror: I64Array
    """The sources, ascending."""
    indices: U32Array | None = None
    """For rows on disk, the index of each source in `mirror`."""


def with_mirror(edges: CSR, n_sources: int) -> Interval:
    """Find the sources that some rows use, and return the rows as an `Interval`."""
    if SORT_COST * len(edges.columns) < n_sources and not is_on_disk(edges):
        mirrors, places = np.unique(edges.columns, return_inverse=True)
        return Interval(edges._replace(columns=places.astype(np.uint32)), mirrors.astype(np.int64))
    used = np.zeros(n_sources, np.bool_)
    for columns in pieces(edges.columns):
        used[columns] = True
    indices = np.cumsum(used, dtype=np.uint32) - np.uint32(1)
    if is_on_disk(edges):
        return Interval(edges, np.flatnonzero(used), indices)
    return Interval(edges._replace(columns=indices[edges.columns]), np.flatnonzero(used))


def by_interval(rows: I64Array, bounds: I64Array) -> list[I64Array]:
    """Cut ascending rows at `bounds`, and count each piece from the first row of its interval."""
    cut = np.split(rows, np.searchsorted(rows, bounds[1:-1]))
    return [piece - first for piece, first in zip(cut, bounds[:-1], strict=True)]
