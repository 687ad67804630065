"""Intervals of rows with their mirrors, as ALS takes them. The entries may be on disk."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coresift.kernels.als import Places, Rows
from coresift.kernels.distance import Indices
from coresift.partitioned.streaming import is_stored, pieces


class Interval(NamedTuple):
    edges: Rows
    """One row for each of its vertices. The columns are places in the mirror, or else `places` gives those."""
    mirror: Indices
    places: Places | None = None


def mirrored(edges: Rows, n_sources: int) -> Interval:
    used = np.zeros(n_sources, np.bool_)
    for columns in pieces(edges.columns):
        used[columns] = True
    places = np.cumsum(used, dtype=np.uint32) - np.uint32(1)
    if is_stored(edges):
        return Interval(edges, np.flatnonzero(used), places)
    return Interval(edges._replace(columns=places[edges.columns]), np.flatnonzero(used))


def intervals(edges: Rows, bounds: Indices, n_sources: int) -> list[Interval]:
    """Cut rows of edges at `bounds`. A single interval mirrors all sources, and needs no copy."""
    if len(bounds) == 2:
        return [Interval(edges, np.arange(n_sources))]
    return [mirrored(edges.run(first, last), n_sources) for first, last in itertools.pairwise(bounds)]


def routes(users: Sequence[Interval], first: int, last: int) -> list[Indices]:
    """Return, for each interval, the sources from `first` up to `last` that it uses, counted from `first`."""
    return [user.mirror[slice(*np.searchsorted(user.mirror, [first, last]))] - first for user in users]
