"""One job for each algorithm, on generated data of any size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import coresift as cs
from bench import graphs, rows
from bench.size import sized
from coresift.dispatch.settings import current
from coresift.kernels.gain.cpu import LIST_BYTES


class Job(NamedTuple):
    n: int
    """At the full size. The first seven then take one thread of the reference machine some 20 s."""
    n_on_workers: int
    """It then takes one worker some 5 s, with the reading of its files."""
    make: Callable
    call: Callable
    """It returns an array, which is the same wherever it runs."""
    exponent: float = 1
    """Of n, in the stated time. Memory is linear."""
    cache: int = 0
    """Bytes that it may spend besides, to save time."""
    is_sampled: bool = False
    """Whether it samples rows that are in Dask, which makes its time linear."""

    @property
    def exponent_on_workers(self):
        return 1 if self.is_sampled else self.exponent


def _graph(edges, directed=False):
    return cs.Graph.from_edges(*edges, directed=directed)


def fresh(g):
    """Return a copy on which no call has prepared anything. No call keeps anything of a Dask frame."""
    if not isinstance(g, cs.Graph):
        return g
    return cs.Graph(g.labels, g._source, g._target, g._weights, g.directed)


def _components(g):
    """For a Dask frame the result is one too. It is brought to the client, like the results of the other jobs."""
    found = cs.connected_components(fresh(g))
    return found if isinstance(found, np.ndarray) else found["component"].compute(scheduler=current().client).to_numpy()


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


def _walks(given):
    g = fresh(given) if isinstance(given, cs.Graph) else cs.Graph.from_frame(given, directed=True)
    return cs.who_to_follow(g, g.labels[::100], method="pagerank")[0]


JOBS = {
    "closeness": Job(310_000, 115_000, lambda n: _graph(graphs.social(n)), lambda g: cs.closeness(fresh(g)), 2),
    "update stream": Job(45_000, 18_000, _stream, _apply, 2),
    "selection core-set": Job(
        80_000,
        200_000,
        lambda n: rows.clustered(n, 64),
        lambda x: cs.maximize(cs.FacilityLocation(x), 50, method="coreset", parts=8).indices,
        2,
        cache=LIST_BYTES,
        is_sampled=True,
    ),
    "diversity core-set": Job(
        3_600_000,
        280_000,
        lambda n: rows.gaussian(n, 64),
        lambda x: cs.diversify(x, min(len(x) // 20, 4000), method="coreset", parts=8).indices,
    ),
    "cluster core-set": Job(
        20_000_000,
        2_200_000,
        lambda n: rows.clustered(n, 2, 300),
        lambda x: cs.BalancedClustering(min(len(x) // 20, 300), method="coreset", parts=16).fit_predict(x),
    ),
    "k-means": Job(
        1_300_000,
        190_000,
        lambda n: rows.gaussian(n, 64),
        lambda x: cs.KMeans(len(x[:1024]), init=np.asarray(x[:1024]), max_iter=25, tol=0).fit_predict(x),
    ),
    "ALS": Job(22_000_000, 2_800_000, _ratings, lambda r: cs.ImplicitALS(128, alpha=1).fit(r).item_factors),
    "coverage": Job(
        1_000_000,
        3_000_000,
        lambda n: rows.baskets(n, n // 5),
        lambda sets: cs.maximize(cs.Coverage(sets), 100).indices,
    ),
    "PageRank": Job(1_000_000, 2_400_000, lambda n: _graph(graphs.social(n)), lambda g: cs.pagerank(fresh(g))),
    "components": Job(1_000_000, 4_000_000, lambda n: _graph(graphs.social(n)), _components),
    "triangles": Job(500_000, 2_000_000, lambda n: _graph(graphs.social(n)), lambda g: cs.triangles(fresh(g)), 1.5),
    "walks": Job(200_000, 500_000, lambda n: _graph(graphs.social(n), True), _walks),
    "item similarity": Job(4_000_000, 13_000_000, _ratings, lambda r: cs.item_similarity(r).scores),
}
SCALED = [*list(JOBS)[:7], "PageRank"]
TINY = 3000
"""A size at which a job compiles its kernels, and does little else."""


def size_of(job, full):
    """Return the size for this run: the quick one has a fortieth of the work."""
    return int(full * sized(1, 1 / 40) ** (1 / job.exponent))


def on_workers(title):
    return f"{title}, loaded by the workers"
