"""The table that every kind of fault runs over: one small call of each distributed algorithm."""

import functools
import tempfile
from types import SimpleNamespace

import dask.array as da
import dask.dataframe as dd
import networkx as nx
import numpy as np
import pandas as pd

import coresift as cs
from coresift.dispatch.remote import DaskExecutor
from coresift.graph.dynamic import filters, replica
from tests.graphs import grid_edges, random_graph, skewed_graph


def share_out(patch):
    """Make small calls take the paths of large ones: many tasks, on several workers."""
    patch.setattr(DaskExecutor, "count_workers", lambda *_, **__: 2)
    patch.setattr(DaskExecutor, "min_task_seconds", 1e-9)
    patch.setattr(filters, "MAX_NARROW_SOURCES", 1)
    patch.setattr(replica, "BATCH", 1)


@functools.cache
def data():
    """The same objects for every call and thread, so that what they cache is shared too."""
    rng, folder = np.random.default_rng(0), tempfile.TemporaryDirectory()
    rows, graph = rng.normal(size=(200, 6)), skewed_graph(100, 1500, directed=True, weighted=True)
    ratings = cs.Ratings.from_arrays(*(rng.random((2, 900)) ** 2 * [[60], [40]]).astype(int), rng.integers(1, 6, 900))
    return SimpleNamespace(
        rows=rows,
        chunks=da.from_array(rows, (100, 6)),
        facilities=cs.FacilityLocation(rows),
        hops=random_graph(1800, 3600, directed=True),
        small=random_graph(100, 300),
        streets=cs.Graph.from_edges(*grid_edges(18, 18), 1 + np.arange(612) % 7 / 3),
        graph=graph,
        ratings=ratings,
        edge_frame=dd.from_pandas(graph.to_edge_frame(), 3),
        rating_frame=dd.from_pandas(
            pd.DataFrame(dict(zip(["user", "item", "rating"], ratings.to_arrays(), strict=False))), 3
        ),
        model=cs.ImplicitALS(3, iterations=1).fit(ratings),
        folder=folder,
        graph_shards=cs.shard(graph, f"{folder.name}/graph", shards=3),
        rating_shards=cs.shard(ratings, f"{folder.name}/ratings", shards=3),
    )


def picks(selection):
    return selection.indices, selection.gains, selection.value


def clusters(model):
    return model.labels_, model.cluster_centers_, model.inertia_


def factors(model):
    return model.user_factors, model.item_factors


def dynamic(d):
    (ring := cs.DynamicCloseness(nx.cycle_graph(40), recompute=False)).apply([0, 10, 0], [20, 30, 20], [1, 1, 0])
    return ring.farness(), ring.harmonic()


def send(source, target, weight):
    return source * weight - target


def farther(source, _, weight):
    return source + weight


def written_components(d):
    with tempfile.TemporaryDirectory() as folder:
        cs.connected_components(d.edge_frame, "stars_table", output=folder)
        return pd.read_parquet(folder).to_numpy()


def words(text):
    return [(word, len(text) / 7) for word in text.split()]


CALLS = {
    "closeness": lambda d: cs.closeness(d.hops),
    "sampled closeness": lambda d: cs.closeness(d.hops, samples=1100),
    "harmonic with lengths": lambda d: cs.harmonic(d.graph),
    "betweenness": lambda d: cs.betweenness(d.hops, 200),
    "eccentricity": lambda d: cs.eccentricity(d.hops),
    "closeness by a hierarchy": lambda d: cs.closeness(d.streets, method="hierarchy"),
    "top_closeness": lambda d: cs.top_closeness(d.hops, 3),
    "group_closeness": lambda d: picks(cs.group_closeness(d.small, 2)),
    "DynamicCloseness": dynamic,
    "greedy": lambda d: picks(cs.maximize(d.facilities, 3)),
    "maximize by core-sets": lambda d: picks(cs.maximize(d.facilities, 3, method="coreset", parts=3)),
    "maximize by neighbours": lambda d: picks(cs.maximize(d.facilities, 0.1, method="neighbors")),
    "nearest_neighbors": lambda d: tuple(cs.nearest_neighbors(d.rows, 3)),
    "deduplicate": lambda d: cs.deduplicate(d.rows, 0.5).duplicate_of,
    "farthest_points": lambda d: picks(cs.farthest_points(d.rows, 5)),
    "diversify": lambda d: picks(cs.diversify(d.rows, 4, effort=1)),
    "diversify by core-sets": lambda d: picks(cs.diversify(d.rows, 4, effort=1, method="coreset", parts=3)),
    "KMeans": lambda d: clusters(cs.KMeans(3, n_init=1, max_iter=2).fit(d.rows)),
    "KMeans of chunks": lambda d: clusters(cs.KMeans(3, init=d.rows[:3], max_iter=2).fit(d.chunks)),
    "BalancedClustering": lambda d: clusters(cs.BalancedClustering(3, n_init=2, max_iter=2).fit(d.rows)),
    "BalancedClustering by core-sets": lambda d: clusters(
        cs.BalancedClustering(3, method="coreset", parts=2, coreset_size=20, n_init=1, max_iter=2).fit(d.rows)
    ),
    "ImplicitALS": lambda d: factors(cs.ImplicitALS(3, iterations=2).fit(d.ratings)),
    "ExplicitALS": lambda d: factors(cs.ExplicitALS(3, iterations=1).fit(d.ratings)),
    "ImplicitALS of shards": lambda d: factors(cs.ImplicitALS(3, iterations=1).fit(d.rating_shards)),
    "FactorizationMachine": lambda d: factors(cs.FactorizationMachine(3, 1, ranking="rating").fit(d.ratings)),
    "FactorizationMachine by SGD of a frame": lambda d: factors(
        cs.FactorizationMachine(3, 1, "sgd", ranking="rating").fit(d.rating_frame)
    ),
    "BayesianMF": lambda d: factors(cs.BayesianMF(3, 2, ranking="rating").fit(d.ratings)),
    "SVDpp": lambda d: factors(cs.SVDpp(3, iterations=2, ranking="rating").fit(d.ratings)),
    "CLiMF of shards": lambda d: factors(cs.CLiMF(3, iterations=1).fit(d.rating_shards)),
    "recommend": lambda d: tuple(d.model.recommend(d.model.user_ids)),
    "EASE": lambda d: tuple(cs.EASE().fit(d.ratings).recommend(d.model.user_ids)),
    "tune": lambda d: tuple(
        cs.tune(d.ratings, trials=2, models=[cs.PopularItems, cs.EASE]).recommend(d.model.user_ids)
    ),
    "item_similarity": lambda d: cs.item_similarity(d.ratings, 4).scores,
    "pagerank": lambda d: cs.pagerank(d.graph, tol=0.5, damping=0.5),
    "pagerank of shards": lambda d: cs.pagerank(d.graph_shards, tol=0.5, damping=0.5),
    "connected_components": lambda d: cs.connected_components(d.graph),
    "components by stars": lambda d: cs.connected_components(d.hops, "stars"),
    "components without barriers": lambda d: cs.connected_components(d.hops, "async"),
    "pregel without barriers": lambda d: cs.pregel(d.graph, d.graph.labels * 7.0, farther, "min", mode="async"),
    "components of shards": lambda d: cs.connected_components(d.graph_shards),
    "triangles": lambda d: cs.triangles(d.graph),
    "triangles of shards": lambda d: cs.triangles(d.graph_shards),
    "who_to_follow": lambda d: cs.who_to_follow(d.graph, d.graph.labels[:6], walks=30),
    "who_to_follow by SALSA": lambda d: cs.who_to_follow(d.graph, [*d.graph.labels[:6], -1], method="salsa"),
    "aggregate_messages": lambda d: cs.aggregate_messages(d.graph, d.graph.labels / 7, send, "sum"),
    "pregel": lambda d: cs.pregel(d.graph, d.graph.labels / 7, send, "sum", max_rounds=2),
    "reduce_by_key": lambda d: list(cs.reduce_by_key(["to be", "or not", "to be or", "not"], words, "sum").items()),
    "greedy under a budget": lambda d: picks(cs.maximize(d.facilities, 4, costs=1 + np.arange(200) % 3, budget=6)),
    "pagerank of a frame": lambda d: cs.pagerank(d.edge_frame, tol=0.5, damping=0.5),
    "components of a frame": written_components,
    "ExplicitALS of a frame": lambda d: factors(cs.ExplicitALS(3, iterations=2, ranking="rating").fit(d.rating_frame)),
    "farthest_points of chunks": lambda d: picks(cs.farthest_points(d.chunks, 5)),
    "maximize chunks by core-sets": lambda d: picks(
        cs.maximize(cs.FacilityLocation(d.chunks), 3, method="coreset", parts=3, samples=50)
    ),
    "diversify chunks by core-sets": lambda d: picks(cs.diversify(d.chunks, 4, effort=1, method="coreset")),
    "BalancedClustering of chunks": lambda d: clusters(
        cs.BalancedClustering(3, method="coreset", coreset_size=20, n_init=1, max_iter=2).fit(d.chunks)
    ),
}


def call(name, **settings):
    given = data()
    with cs.config(**{"device": "cpu", "threads": 2} | settings):
        return CALLS[name](given)


@functools.cache
def expected(name):
    """The answer without a fault, and without a cluster."""
    return call(name)
