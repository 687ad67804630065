"""Every public call must keep giving the results in ``pinned.json``, so that no change alters one unnoticed.

The other tests say whether a result is right. These only say that it is the same. After a change that is meant to
alter results, or a new entry in `CALLS`, write the file again and review its diff::

    python -m tests.test_pinned             # all entries
    python -m tests.test_pinned pagerank    # only those of some public names

Counts, picks and ids must match exactly. Floats get a tolerance, since the order of a sum depends on the CPU. To see
that a new entry does not hang on a near tie, run its test with ``NUMBA_CPU_NAME=generic`` too.
"""

import contextlib
import functools
import json
import math
import sys
import tempfile
import zlib
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import scipy.sparse

import coresift as cs

PINNED = Path(__file__).with_name("pinned.json")
MAX_LISTED = 16  # a longer array is stored as a checksum, or as a few figures if it holds floats
TOLERANCE = 1e-6
ALS_TOLERANCE = 2e-3  # float32 iterations, whose rounding differs with the width of the CPU's vectors
ALS_NAMES = {"AlternatingLeastSquares", "ExplicitALS", "ImplicitALS", "evaluate", "load_model"}

NOT_PINNED = {
    *("InputError", "MemoryLimitError", "config", "local_cluster"),  # they compute nothing
    *("read_events", "read_graph", "read_ratings", "read_rows", "read_table"),  # tests/api/io/test_corpus.py pins them
}

# Inputs. Each function makes the same value every time.


def uniform(seed, *shape):
    return np.random.default_rng(seed).random(shape)


def integers(seed, high, *shape):
    return (uniform(seed, *shape) ** 2 * high).astype(np.int64)  # skewed, as real ids are


def graph(directed=False, weighted=False):
    """It has hubs, leaves, loops, repeated edges, and a second component."""
    source = [*integers(1, 50, 110), 60, 61]
    target = [*(uniform(2, 110) * 50).astype(np.int64), 61, 62]
    return cs.Graph.from_edges(source, target, 0.5 + uniform(3, 112) if weighted else None, directed)


def ratings():
    users, items = integers(4, 40, 500), integers(5, 30, 500)
    return cs.Ratings.from_arrays(users + 100, [f"item{i}" for i in items], 1 + integers(6, 5, 500), range(500))


def new_ratings():
    return cs.Ratings.from_arrays([900, 900, 101], ["item1", "item7", "item7"], [5, 2, 4])


def plays():
    return scipy.sparse.csr_matrix(ratings().to_sparse())


ROWS = uniform(7, 120, 5) + 2 * integers(8, 2, 120, 5)
WEIGHTS = 0.5 + uniform(9, 120)
GROUPS = np.arange(120) % 3
SETS = [set(row) for row in integers(10, 80, 120, 6).tolist()]
ROWS_BY_METRIC = {
    **dict.fromkeys(["euclidean", "sqeuclidean", "manhattan", "cosine"], ROWS),
    "haversine": (uniform(11, 120, 2) - 0.5) * [160, 340],
    "hamming": integers(12, 3, 120, 40),
    "jaccard": uniform(13, 120, 40) < 0.3,
    "precomputed": np.abs(ROWS[:, None] - ROWS).max(axis=2),
}
SELECTION_FIELDS = ("indices", "ids", "gains", "value", "upper_bound", "cost", "radii", "rows")


# Calls that take several steps.


def describe_graph(g):
    return g.n_vertices, g.n_edges, g.directed, g.weighted, g.labels, g.edges()


def describe_ratings(r):
    return r.n_users, r.n_items, r.n_ratings, r.user_ids, r.item_ids, r.to_arrays()


def describe_objective(f):
    return f.n, f.monotone, f.value([3, 50]), f.gains([3], [4, 5, 6]), cs.maximize(f, 5)


def describe_clusters(model, **options):
    model.fit(ROWS, **options)
    return model.labels_, model.cluster_centers_, model.inertia_, model.predict(ROWS[:9] + 0.1)


def describe_model(model):
    return model.user_factors @ model.item_factors.T, model.recommend([100, 107], N=3)


def select(k=5, **options):
    return cs.maximize(cs.FacilityLocation(ROWS), k, **options)


def implicit(**options):
    return cs.ImplicitALS(4, regularization=0.5, iterations=3, **options).fit(ratings())


def explicit(**options):
    return cs.ExplicitALS(4, iterations=3, ranking="rating", **options).fit(ratings())


def drop_in():
    return cs.AlternatingLeastSquares(4, regularization=0.5, iterations=3, random_state=0).fit(plays())


def updated(model, method, ids):
    getattr(model, method)(ids, new_ratings())
    return describe_model(model)


def reloaded(value, load):
    value.save("saved.npz")
    return load("saved.npz")


def edit_graph(directed=False, **options):
    dynamic = cs.DynamicCloseness(graph(directed), **options)
    searches = dynamic.insert(49, 60).searches, dynamic.delete(61, 62).searches
    dynamic.apply([3, 7, 70, 3], [44, 31, 5, 44], ["insert", "insert", "insert", "delete"])
    dynamic.remove_vertices([1])
    dynamic = reloaded(dynamic, cs.DynamicCloseness.load)
    scores = dynamic.farness(), dynamic.closeness(), dynamic.harmonic()
    return searches, dynamic.labels, dynamic.n_edges, dynamic.has_edge(70, 5), scores


def stream(objective):
    first = cs.CoresetStream(4, objective, size=12).update(ROWS[:40]).update(ROWS[40:80])
    second = cs.CoresetStream(4, objective, size=12).update(ROWS[80:])
    merged = reloaded(first.merge(second), cs.CoresetStream.load)
    return merged.n_seen, merged.result(effort=50)


def aggregate(reduce, **options):
    g = graph(directed=True, weighted=True)
    return cs.aggregate_messages(g, g.labels / 7, lambda s, t, w: s * w - t, reduce, **options)


def shortest_paths(**options):
    g = graph(weighted=True)
    start = np.where(g.labels == 0, 0, np.inf)
    return cs.pregel(g, start, lambda near, _, length: near + length, "min", active=0, **options)


def pass_on(v):
    for edge in v.edges:
        v.value = edge.value = (3 * v.value + edge.value) % 1009
    v.schedule()


def count_work():
    counters = cs.Counters()
    shortest_paths(counters=counters, parts=2, uses="both")
    return counters.rounds, counters.mirrored, counters.scanned, counters.joined, counters.indexed


def count_words(reduce):
    texts = ["to be", "or not", "to be or", "not"]
    return list(cs.reduce_by_key(texts, lambda text: [(word, len(text)) for word in text.split()], reduce).items())


def score(fit, **options):
    train, test = cs.split(ratings())
    return cs.evaluate(fit(train), test, 5, **options)


def shards(value):
    return cs.shard(value, "shards", shards=3)


def reopened(value):
    shards(value)
    return cs.open_shards("shards")


def stored(value):
    with cs.GraphStore("store") as store:
        store.insert(*value.edges()[:2])
        return store.snapshot(), store.two_hop(value.labels[0], "both"), store.sample(5)


class Colours:
    """A `SetFunction`: the weight of the colours that are picked."""

    n, colour = 120, integers(14, 9, 120)

    def gains(self, selected, candidates):
        return (1 + self.colour[candidates]) * ~np.isin(self.colour[candidates], self.colour[selected])


def ask_privately(directed):
    p, query = cs.PublicPrivate(graph(directed=directed), sketch_size=4), (0, ([0, 0, 5], [5, 60, 9]))
    return p.reach(*query), p.distance(*query, p.labels[:9]), p.similar(*query, 4), p.cluster(*query)


def variants(name, call, keyword, values):
    """Return an entry of `CALLS` for each value of one keyword."""
    return {f"{name} {keyword}={value}": functools.partial(call, **{keyword: value}) for value in values}


# A key starts with the public name that it pins.
CALLS = {
    # Graphs
    "Graph from_edges": lambda: describe_graph(graph(directed=True, weighted=True)),
    "Graph from_edges of text": lambda: describe_graph(cs.Graph.from_edges(["b", "a", "c"], ["a", "c", "c"])),
    "Graph from_networkx": lambda: describe_graph(cs.Graph.from_networkx(nx.petersen_graph())),
    "Graph from_sparse": lambda: describe_graph(cs.Graph.from_sparse(plays()[:30, :30], weighted=True)),
    "farness": lambda: cs.farness(graph()),
    "farness of some, outward": lambda: cs.farness(graph(directed=True), [0, 5, 60], direction="out"),
    "farness weighted": lambda: cs.farness(graph(weighted=True)),
    **variants("farness", lambda **o: cs.farness(graph(), **o), "compress", [True, False]),
    "Farness closeness": lambda: cs.farness(graph()).closeness(70, wf_improved=False),
    "closeness": lambda: cs.closeness(graph()),
    "closeness directed": lambda: cs.closeness(graph(directed=True), wf_improved=False),
    "closeness weighted": lambda: cs.closeness(graph(directed=True, weighted=True)),
    "closeness within a cutoff": lambda: cs.closeness(graph(), cutoff=2),
    "closeness by a hierarchy": lambda: cs.closeness(graph(weighted=True), method="hierarchy"),
    "closeness sampled": lambda: cs.closeness(graph(), samples=12, random_state=3),
    "harmonic": lambda: cs.harmonic(graph(directed=True)),
    "harmonic weighted": lambda: cs.harmonic(graph(weighted=True)),
    "harmonic from sources": lambda: cs.harmonic(graph(), sources=[0, 5, 60]),
    "betweenness": lambda: cs.betweenness(graph()),
    "eccentricity": lambda: cs.eccentricity(graph(directed=True, weighted=True)),
    "top_closeness": lambda: cs.top_closeness(graph(), 5),
    "top_closeness outward": lambda: cs.top_closeness(graph(directed=True), 5, direction="out"),
    "top_closeness weighted": lambda: cs.top_closeness(graph(weighted=True), 5),
    "group_closeness": lambda: cs.group_closeness(graph(), 4),
    "group_closeness directed": lambda: cs.group_closeness(graph(directed=True), 4),
    **variants("DynamicCloseness", edit_graph, "recompute", [True, False]),
    "DynamicCloseness directed": lambda: edit_graph(directed=True, direction="out", recompute=False),
    "DynamicCloseness unfiltered": lambda: edit_graph(levels=False, blocks=False, twins=False, recompute=False),
    "pagerank": lambda: cs.pagerank(graph(directed=True), tol=1e-10),
    "pagerank weighted, in parts": lambda: cs.pagerank(graph(weighted=True), damping=0.6, tol=1e-10, parts=3),
    "pagerank personalized": lambda: cs.pagerank(graph(), personalization={0: 1, 5: 3}, tol=1e-10),
    "pagerank of shards": lambda: cs.pagerank(shards(graph(directed=True)), tol=1e-10),
    "connected_components": lambda: cs.connected_components(graph()),
    "connected_components of shards": lambda: cs.connected_components(shards(graph(directed=True))),
    "sweep": lambda: cs.sweep(graph(directed=True), pass_on, 1, 2, 3).vertex_values,
    "label_propagation": lambda: cs.label_propagation(graph()),
    "label_propagation weighted": lambda: cs.label_propagation(graph(weighted=True), random_state=1),
    "core_numbers": lambda: cs.core_numbers(graph()),
    "strong_components": lambda: cs.strong_components(graph(directed=True)),
    "spanning_forest": lambda: describe_graph(cs.spanning_forest(graph(weighted=True))),
    **variants(
        "connected_components",
        lambda **options: cs.connected_components(graph(), parts=3, **options),
        "method",
        ["stars", "stars_table", "async"],
    ),
    "triangles": lambda: cs.triangles(graph()),
    "triangles of shards": lambda: cs.triangles(shards(graph())),
    "who_to_follow": lambda: cs.who_to_follow(graph(directed=True), 0, 4, walks=300),
    "who_to_follow weighted": lambda: cs.who_to_follow(graph(weighted=True), [0, 5, 60], 4, walks=300, random_state=1),
    **variants(
        "who_to_follow",
        lambda method: cs.who_to_follow(graph(directed=True), [0, 5, -1], 4, method=method),
        "method",
        ["auto", "salsa", "resource_allocation", "common_neighbors"],
    ),
    **variants("PublicPrivate", ask_privately, "directed", [False, True]),
    **variants("aggregate_messages", aggregate, "reduce", ["sum", "min", "max"]),
    "aggregate_messages both ways": lambda: aggregate("sum", direction="both", parts=3),
    **variants("pregel", shortest_paths, "when", ["source", "either"]),
    "Counters": count_work,
    **variants("reduce_by_key", count_words, "reduce", ["sum", "max"]),
    "reduce_by_key with a function": lambda: count_words(lambda a, b: 2 * a - b),
    "shard": lambda: describe_graph(shards(graph(weighted=True)).load()),
    "Shards of ratings": lambda: describe_ratings(shards(ratings()).load()),
    "open_shards": lambda: describe_graph(reopened(graph(directed=True)).load()),
    "GraphStore": lambda: [np.asarray(column) for part in stored(graph(directed=True))[1:] for column in part],
    "Snapshot": lambda: describe_graph(stored(graph(directed=True))[0].load()),
    # Selection
    **variants(
        "FacilityLocation",
        lambda metric: describe_objective(cs.FacilityLocation(ROWS_BY_METRIC[metric], metric)),
        "metric",
        ROWS_BY_METRIC,
    ),
    "FacilityLocation with options": lambda: describe_objective(
        cs.FacilityLocation(ROWS, candidates=ROWS[::2] + 0.1, weights=WEIGHTS, max_distance=2.5)
    ),
    "FacilityLocation cost": lambda: cs.FacilityLocation(ROWS).cost([1, 2, 3]),
    "Coverage": lambda: describe_objective(cs.Coverage(SETS)),
    "Coverage weighted": lambda: describe_objective(cs.Coverage(ROWS_BY_METRIC["jaccard"], weights=WEIGHTS[:40])),
    **variants(
        "FeatureBased",
        lambda **o: describe_objective(cs.FeatureBased(ROWS, **o)),
        "concave",
        ["sqrt", "log", "sigmoid"],
    ),
    "GraphCut of rows": lambda: describe_objective(cs.GraphCut(ROWS)),
    "GraphCut of a graph": lambda: describe_objective(cs.GraphCut(graph(weighted=True))),
    **variants("LogDet", lambda **o: describe_objective(cs.LogDet(ROWS, **o)), "kernel", ["rbf", "linear", "cosine"]),
    "Modular": lambda: describe_objective(cs.Modular(WEIGHTS)),
    "Objective sum": lambda: describe_objective(cs.FacilityLocation(ROWS) + 3 * cs.Coverage(SETS)),
    "Objective normalized": lambda: describe_objective(cs.FeatureBased(ROWS).normalized(5)),
    "SetFunction": lambda: cs.maximize(Colours(), 4),
    "Selection with ids": lambda: select(ids=[f"row{i}" for i in range(120)]),
    **variants("maximize", select, "method", ["greedy", "stochastic", "sample"]),
    **variants(
        "maximize by core-sets",
        functools.partial(select, method="coreset", parts=3),
        "last_round",
        ["greedy", "pseudo_greedy", "full_pseudo_greedy"],
    ),
    "maximize after some picks": lambda: select(selected=[0, 1]),
    "maximize with quotas": lambda: select(groups=GROUPS, quotas=2),
    "maximize with a budget": lambda: select(None, costs=WEIGHTS, budget=4),
    # Diversity
    **variants(
        "farthest_points",
        lambda metric: cs.farthest_points(ROWS_BY_METRIC[metric], 5, metric),
        "metric",
        ROWS_BY_METRIC,
    ),
    "farthest_points to a radius": lambda: cs.farthest_points(ROWS, radius=3.0, selected=[4, 9]),
    **variants("diversify", lambda **o: cs.diversify(ROWS, 5, effort=200, **o), "objective", ["max_min", "max_sum"]),
    "diversify with quotas": lambda: cs.diversify(ROWS, 5, effort=200, groups=GROUPS, quotas=2),
    "diversify with relevance": lambda: cs.diversify(ROWS, 5, "max_sum", effort=0, relevance=9 * WEIGHTS),
    "diversify by core-sets": lambda: cs.diversify(ROWS, 4, method="coreset", parts=3, effort=50),
    **variants("diversity", lambda **o: cs.diversity(ROWS, [1, 5, 9], **o), "objective", ["max_min", "max_sum"]),
    **variants(
        "diverse_neighbors",
        lambda **o: cs.diverse_neighbors(ROWS, ROWS[:3] + 0.1, 3, among=15, **o),
        "objective",
        ["max_min", "max_sum"],
    ),
    "nearest_neighbors": lambda: cs.nearest_neighbors(ROWS, 3, ROWS[:3] + 0.1),
    "rerank": lambda: [cs.rerank(ROWS, ROWS[:, 0] / 9, 4, method) for method in ("mmr", "dpp", "gist")],
    "Targeted": lambda: cs.maximize(cs.Targeted(ROWS, ROWS[:2] + 0.1), 5),
    "SelectionStream": lambda: cs.SelectionStream(4, samples=50).update(ROWS).result(),
    "ClusterStream": lambda: cs.ClusterStream(3).update(ROWS).result().cluster_centers_,
    "deduplicate": lambda: cs.deduplicate(ROWS, 1.0).duplicate_of,
    "maximize by neighbours": lambda: cs.maximize(cs.FacilityLocation(ROWS), 0.1, method="neighbors"),
    "diverse_neighbors in a radius": lambda: cs.diverse_neighbors(ROWS, ROWS[:3] + 0.1, 3, radius=2.0),
    **variants("CoresetStream", stream, "objective", ["max_min", "max_sum"]),
    # Clusters
    **variants(
        "KMeans", lambda **o: describe_clusters(cs.KMeans(4, **o)), "init", ["k-means++", "k-means||", "random"]
    ),
    "KMeans weighted": lambda: describe_clusters(cs.KMeans(4, init=ROWS[:4]), sample_weight=WEIGHTS),
    "KMeans transform": lambda: cs.KMeans(4).fit(ROWS).transform(ROWS[:2]),
    "KMeans score": lambda: cs.KMeans(4).fit(ROWS).score(ROWS[:20]),
    **variants(
        "BalancedClustering",
        lambda **o: describe_clusters(cs.BalancedClustering(4, size_min=28, size_max=32, n_init=2, **o)),
        "objective",
        ["kmeans", "kmedian", "kcenter"],
    ),
    "BalancedClustering with demand": lambda: describe_clusters(
        cs.BalancedClustering(4, capacity=33, n_init=2), demand=WEIGHTS
    ),
    "BalancedClustering by core-sets": lambda: describe_clusters(
        cs.BalancedClustering(4, method="coreset", parts=2, coreset_size=20, n_init=1)
    ),
    # Recommendations
    "Ratings from_arrays": lambda: describe_ratings(ratings()),
    "Ratings from_sparse": lambda: describe_ratings(cs.Ratings.from_sparse(plays())),
    "guess_kind": lambda: cs.guess_kind(ratings()),
    **variants(
        "split",
        lambda **o: [part.to_arrays() for part in cs.split(ratings(), **o)],
        "method",
        ["random", "time", "last"],
    ),
    **variants("ImplicitALS", lambda **o: describe_model(implicit(**o)), "solver", ["cg", "cholesky"]),
    "ImplicitALS of shards": lambda: describe_model(cs.ImplicitALS(4, 0.5, iterations=3).fit(shards(ratings()))),
    "ImplicitALS by default": lambda: describe_model(cs.ImplicitALS(4, iterations=3).fit(ratings())),
    "ImplicitALS update": lambda: describe_model(implicit().update(new_ratings())),
    "ImplicitALS filtered": lambda: implicit().recommend(107, None, 3, False, filter_items=["item0"]),
    "ImplicitALS recommend_for": lambda: implicit().recommend_for(["item1", "item7"], N=3),
    "ImplicitALS similar_items": lambda: implicit().similar_items("item7", N=3),
    "ImplicitALS similar_users": lambda: implicit().similar_users(107, N=2),
    "ImplicitALS explain": lambda: implicit().explain(107, ratings(), "item7", N=2)[:2],
    "ImplicitALS partial_fit_users": lambda: updated(implicit(), "partial_fit_users", [900, 101]),
    "ImplicitALS partial_fit_items": lambda: updated(implicit(), "partial_fit_items", ["item1", "item7"]),
    **variants("ExplicitALS", lambda **o: describe_model(explicit(**o)), "solver", ["cg", "cholesky"]),
    "ExplicitALS predict": lambda: explicit().predict([100, 107, 999], ["item1", "unknown", "item7"]),
    "ExplicitALS recommend_for": lambda: explicit().recommend_for(["item1", "item7"], [5, 1], N=3),
    "ExplicitALS partial_fit_users": lambda: updated(explicit(), "partial_fit_users", [900, 101]),
    "AlternatingLeastSquares recommend": lambda: drop_in().recommend(7, plays()[7], N=3, recalculate_user=True),
    "AlternatingLeastSquares similar_items": lambda: drop_in().similar_items(7, N=3),
    "load_model": lambda: describe_model(reloaded(explicit(), cs.load_model)),
    **variants(
        "item_similarity",
        lambda **o: cs.item_similarity(ratings(), 5, **o).similar_items(["item1", "item7"]),
        "measure",
        ["jaccard", "cosine", "count", "asymmetric_cosine", "adamic_adar", "resource_allocation", "pearson", "rp3beta"],
    ),
    "item_similarity of plain values": lambda: cs.item_similarity(
        ratings(), 5, "cosine", weighting="linear"
    ).similar_items(["item1", "item7"]),
    "ItemSimilarity defaults": lambda: cs.ItemSimilarity().fit(ratings()).recommend([100, 107], N=3),
    "ItemSimilarity recommend": lambda: cs.item_similarity(ratings(), 5, "count").recommend([100, 107], N=3),
    "ItemSimilarity recommend_for": lambda: cs.item_similarity(ratings(), 5).recommend_for(["item1", "item7"], N=3),
    "ItemSimilarity to_sparse": lambda: cs.item_similarity(ratings(), 5).to_sparse().toarray(),
    "EASE": lambda: cs.EASE().fit(ratings()).recommend([100, 107], N=3),
    "EASE sparse": lambda: cs.EASE(neighbors=4).fit(ratings()).recommend([100, 107], N=3),
    "tune": lambda: [(trial.model, trial.arguments, trial.score) for trial in cs.tune(ratings(), trials=6).trials],
    "PopularItems": lambda: cs.PopularItems().fit(ratings()).recommend([100, 107], N=3),
    "BayesianMF": lambda: cs.BayesianMF(2, 4).fit(ratings()).spread([100, 107, 999], ["item1", "unknown", "item7"]),
    "FactorizationMachine": lambda: [
        cs.FactorizationMachine(4, 3, solver).fit(ratings()).predict(100, ["item17", "item25"])
        for solver in ("gibbs", "sgd")
    ],
    "SVDpp": lambda: cs.SVDpp(4, iterations=3, ranking="rating").fit(ratings()).recommend([100, 107], N=3),
    "CLiMF": lambda: cs.CLiMF(4, 0.1, iterations=3).fit(ratings()).recommend([100, 107], N=3),
    "evaluate implicit": lambda: score(cs.ImplicitALS(4, 0.5, iterations=3).fit),
    "evaluate explicit": lambda: score(cs.ExplicitALS(4, iterations=3, ranking="rating").fit, threshold=3),
    "evaluate baseline": lambda: score(cs.ExplicitALS(4, iterations=1).fit, baseline=True),
    "evaluate similarity": lambda: score(lambda train: cs.item_similarity(train, 5, "count")),
}


def summarize(array):
    """Return a few figures in place of a long array. They change if its entries do, or their order."""
    values = array.ravel()
    if values.dtype.kind != "f":
        return {"shape": list(array.shape), "crc32": zlib.crc32(json.dumps(to_json(values.tolist())).encode())}
    finite = values[np.isfinite(values)].astype(np.float64)
    figures = {"min": finite.min(), "max": finite.max(), "norm": np.linalg.norm(finite)}
    figures["weighted_sum"] = np.abs(finite) @ uniform(0, len(finite))
    return {"shape": list(array.shape), "finite": len(finite), **to_json(figures)}


def to_json(value):
    """Return a result as lists, dicts and scalars."""
    if isinstance(value, cs.Selection):
        value = {name: getattr(value, name) for name in SELECTION_FIELDS if getattr(value, name) is not None}
    if isinstance(value, np.ndarray) and value.size > MAX_LISTED:
        return summarize(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: to_json(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(entry) for entry in value]
    if isinstance(value, float):
        return float(f"{value:.9g}") if math.isfinite(value) else str(value)
    return value


def approximate(value, tolerance):
    """Return `value` with each float replaced by one that equals all those near it."""
    if isinstance(value, dict):
        return {key: approximate(entry, tolerance) for key, entry in value.items()}
    if isinstance(value, list):
        return [approximate(entry, tolerance) for entry in value]
    return pytest.approx(value, rel=tolerance, abs=tolerance / 10) if isinstance(value, float) else value


def public_name(key):
    return key.split()[0]


def compute(key):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), cs.config(device="cpu", threads=2):
        return to_json(CALLS[key]())


@functools.cache
def pinned():
    return json.loads(PINNED.read_text(encoding="utf-8"))


@pytest.mark.parametrize("key", CALLS)
def test_a_result_stays_as_it_was_pinned(key):
    tolerance = ALS_TOLERANCE if public_name(key) in ALS_NAMES else TOLERANCE
    assert compute(key) == approximate(pinned()[key], tolerance)


def test_every_public_name_is_pinned():
    assert set(map(public_name, CALLS)) == set(cs.__all__) - NOT_PINNED
    assert set(pinned()) == set(CALLS)


def write_pinned(names):
    """Write one line for each entry. With `names`, the entries of other public names stay as they are."""
    lines = []
    for key in CALLS:
        result = pinned()[key] if names and public_name(key) not in names else compute(key)
        lines.append(f"{json.dumps(key)}: {json.dumps(result, separators=(',', ':'))}")
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    write_pinned(sys.argv[1:])
