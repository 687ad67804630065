"""One job for each algorithm, on generated data of any size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import coresift as cs
from bench import graphs, rows
from coresift.kernels.gain.cpu import LIST_BYTES


class Job(NamedTuple):
    n: int
    """At the full size. The first seven then take one thread of the reference machine some 20 s."""
    make: Callable
    call: Callable
    """It returns an array, which is the same wherever it runs."""
    exponent: float = 1
    """Of n, in the stated time. Memory is linear."""
    parts: int | None = None
    """The most workers that it can use, if its data does not decide."""
    all_to_all: bool = False
    cache: int = 0
    """Bytes that it may spend besides, to save time."""


def _graph(edges, directed=False):
    return cs.Graph.from_edges(*edges, directed=directed)


def fresh(g):
    """Return a copy on which no call has prepared anything."""
    return cs.Graph(g.labels, g._source, g._target, g._weights, g.directed)


def _stream(n):
    """Shortcuts in a road network change many distances. Small updates are not sent to workers at all."""
    g = _graph(graphs.roads(n))
    return cs.DynamicCloseness(g, recompute=False), g.labels[
        np.random.default_rng(0).integers(g.n_vertices, size=(2, 8))
    ]


def _apply(given):
    """Insert edges, and delete them again, which leaves the state as it was."""
    d, pairs = given
    d.apply(*pairs, "insert")
    joined = d.farness().total.copy()
    d.apply(*pairs, "delete", "ignore")
    return joined


def _ratings(n):
    users, items = np.random.default_rng(0).random((2, n)) ** [[1.5], [3]] * [[n / 150], [min(n / 100, 20_000)]]
    return cs.Ratings.from_sparse(cs.Ratings.from_arrays(users.astype(int), items.astype(int)).to_sparse())


JOBS = {
    "closeness": Job(310_000, lambda n: _graph(graphs.social(n)), lambda g: cs.closeness(fresh(g)), 2),
    "update stream": Job(45_000, _stream, _apply, 2),
    "selection core-set": Job(
        80_000,
        lambda n: rows.clustered(n, 64),
        lambda x: cs.maximize(cs.FacilityLocation(x), 50, method="coreset", parts=8).indices,
        2,
        8,
        cache=LIST_BYTES,
    ),
    "diversity core-set": Job(
        3_600_000,
        lambda n: rows.gaussian(n, 64),
        lambda x: cs.diversify(x, min(len(x) // 20, 4000), method="coreset", parts=8).indices,
        parts=8,
    ),
    "cluster core-set": Job(
        20_000_000,
        lambda n: rows.clustered(n, 2, 300),
        lambda x: cs.BalancedClustering(min(len(x) // 20, 300), method="coreset", parts=16).fit_predict(x),
        parts=16,
    ),
    "k-means": Job(
        1_300_000,
        lambda n: rows.gaussian(n, 64),
        lambda x: cs.KMeans(len(x[:1024]), init=x[:1024], max_iter=25, tol=0).fit_predict(x),
    ),
    "ALS": Job(22_000_000, _ratings, lambda r: cs.ImplicitALS(128).fit(r).item_factors, all_to_all=True),
    "coverage": Job(
        1_000_000, lambda n: rows.baskets(n, n // 5), lambda sets: cs.maximize(cs.Coverage(sets), 100).indices
    ),
    "PageRank": Job(1_000_000, lambda n: _graph(graphs.social(n)), lambda g: cs.pagerank(fresh(g)), all_to_all=True),
    "components": Job(1_000_000, lambda n: _graph(graphs.social(n)), lambda g: cs.connected_components(fresh(g))),
    "triangles": Job(500_000, lambda n: _graph(graphs.social(n)), lambda g: cs.triangles(fresh(g)), 1.5),
    "walks": Job(
        200_000, lambda n: _graph(graphs.social(n), True), lambda g: cs.who_to_follow(fresh(g), g.labels[::100])[0]
    ),
    "item similarity": Job(4_000_000, _ratings, lambda r: cs.item_similarity(r).scores),
}
SCALED = list(JOBS)[:7]
TINY = 3000
"""A size at which a job compiles its kernels, and does little else."""
