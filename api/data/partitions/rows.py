"""Cuts a matrix of ratings into intervals of rows with their mirrors, as ALS takes them. The entries may be on disk.

A row is a vertex, and its columns are the sources of its edges.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coresift.data.partitions.streaming import is_on_disk, pieces
from coresift.kernels.sparse import CSR
from coresift.kernels.types import I64Array, U32Array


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
    used = np.zeros(n_sources, np.bool_)
    for columns in pieces(edges.columns):
        used[columns] = True
    indices = np.cumsum(used, dtype=np.uint32) - np.uint32(1)
    if is_on_disk(edges):
        return Interval(edges, np.flatnonzero(used), indices)
    return Interval(edges._replace(columns=indices[edges.columns]), np.flatnonzero(used))


def intervals(edges: CSR, bounds: I64Array, n_sources: int) -> list[Interval]:
    """Cut rows at `bounds`. A single interval mirrors all sources, and needs no copy."""
    if len(bounds) == 2:
        return [Interval(edges, np.arange(n_sources))]
    return [with_mirror(edges.run(first, last), n_sources) for first, last in itertools.pairwise(bounds)]


def routes(receivers: Sequence[Interval], first: int, last: int) -> list[I64Array]:
    """Return, for each interval, the sources from `first` up to `last` that it uses, counted from `first`."""
    mirrors = (interval.mirror for interval in receivers)
    return [mirror[slice(*np.searchsorted(mirror, [first, last]))] - first for mirror in mirrors]
