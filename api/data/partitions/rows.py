"""Intervals of rows with their mirrors, as ALS takes them. The entries may be on disk."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coresift.data.partitions.streaming import is_stored, pieces
from coresift.kernels.sparse import CSR
from coresift.kernels.types import I64Array, U32Array


class Interval(NamedTuple):
    edges: CSR
    """One row for each of its vertices. The columns are places in the mirror, or else `places` gives those."""
    mirror: I64Array
    places: U32Array | None = None


def mirrored(edges: CSR, n_sources: int) -> Interval:
    used = np.zeros(n_sources, np.bool_)
    for columns in pieces(edges.columns):
        used[columns] = True
    places = np.cumsum(used, dtype=np.uint32) - np.uint32(1)
    if is_stored(edges):
        return Interval(edges, np.flatnonzero(used), places)
    return Interval(edges._replace(columns=places[edges.columns]), np.flatnonzero(used))


def intervals(edges: CSR, bounds: I64Array, n_sources: int) -> list[Interval]:
    """Cut rows of edges at `bounds`. A single interval mirrors all sources, and needs no copy."""
    if len(bounds) == 2:
        return [Interval(edges, np.arange(n_sources))]
    return [mirrored(edges.run(first, last), n_sources) for first, last in itertools.pairwise(bounds)]


def routes(users: Sequence[Interval], first: int, last: int) -> list[I64Array]:
    """Return, for each interval, the sources from `first` up to `last` that it uses, counted from `first`."""
    return [user.mirror[slice(*np.searchsorted(user.mirror, [first, last]))] - first for user in users]
