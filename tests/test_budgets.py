"""What each public call asks of a GPU, held to a budget. A sync in a loop or a second upload costs no time on the shim,
and most of a call's time on a card.

A budget is about a quarter above what the call takes. After a change that gains, lower it.
"""

import pytest

import coresift as cs
from tests.faults import calls

CALLS = calls.CALLS | {
    "farness": lambda d: cs.farness(d.small),
    "diversity": lambda d: cs.diversity(d.rows, range(20)),
    "diverse_neighbors": lambda d: cs.diverse_neighbors(d.rows, d.rows[:9], 3),
    "CoresetStream": lambda d: cs.CoresetStream(4).update(d.rows).result(),
    "FacilityLocation.gains": lambda d: d.facilities.gains([0]),
    "maximize by a sample": lambda d: cs.maximize(d.facilities, 3, method="sample", samples=50),
    "Coverage": lambda d: cs.maximize(cs.Coverage(d.ratings.to_sparse()), 5),
    "FeatureBased": lambda d: cs.maximize(cs.FeatureBased(abs(d.rows)), 5),
    "Targeted": lambda d: cs.maximize(cs.Targeted(d.rows, d.rows[:9]), 5),
    "SelectionStream": lambda d: cs.SelectionStream(4).update(d.rows).result(),
    "ClusterStream": lambda d: cs.ClusterStream(2, "kcenter").update(d.rows[:30]).result(),
    "GraphCut": lambda d: cs.maximize(cs.GraphCut(d.rows), 5),
    "LogDet": lambda d: cs.maximize(cs.LogDet(d.rows), 5),
    "KMeans.predict": lambda d: cs.KMeans(3, n_init=1, max_iter=1).fit(d.rows, device="cpu").predict(d.rows),
    "AlternatingLeastSquares": lambda d: cs.AlternatingLeastSquares(3, iterations=1).fit(d.ratings.to_sparse(), False),
    "similar_items": lambda d: d.model.similar_items(d.model.item_ids),
    "ItemSimilarity.recommend": lambda d: cs.item_similarity(d.ratings, 4, device="cpu").recommend(d.model.user_ids),
    "PopularItems": lambda d: cs.PopularItems().fit(d.ratings).recommend(d.model.user_ids),
    "PublicPrivate": lambda d: cs.PublicPrivate(d.small, vector_size=4, damping=0.3),
    "evaluate": lambda d: cs.evaluate(d.model, cs.Ratings.from_arrays(d.model.user_ids[-9:], d.model.item_ids[-9:])),
}
WITHOUT_KERNELS = {
    *("core_numbers", "label_propagation", "spanning_forest", "strong_components", "sweep"),
    *("GraphStore", "Snapshot"),
    *("Counters", "Farness", "Graph", "InputError", "MemoryLimitError", "Modular", "Objective", "Ratings", "Selection"),
    *("SetFunction", "Shards", "config", "load_model", "local_cluster", "open_shards", "read_graph", "read_ratings"),
    *("guess_kind", "read_events", "read_rows", "read_table", "rerank", "shard", "split"),
}

# Launches, syncs, kB up and kB down.
BUDGETS = {
    "closeness": (123, 8, 160, 63),
    "sampled closeness": (322, 19, 157, 253),
    "harmonic with lengths": (22, 4, 26, 5),
    "betweenness": (146, 14, 118, 34),
    "eccentricity": (108, 7, 140, 55),
    "closeness by a hierarchy": (4, 3, 50, 10),
    "top_closeness": (123, 8, 160, 63),
    "group_closeness": (33, 4, 7, 31),
    "DynamicCloseness": (93, 7, 3, 31),
    "maximize by neighbours": (31, 20, 190, 146),
    "nearest_neighbors": (15, 4, 12, 16),
    "deduplicate": (16, 6, 36, 202),
    "Targeted": (76, 31, 33, 26),
    "SelectionStream": (78, 32, 37, 25),
    "ClusterStream": (490, 500, 44, 117),
    "greedy": (82, 37, 26, 29),
    "greedy under a budget": (183, 88, 39, 60),
    "pagerank of a frame": (16, 7, 33, 2),
    "components of a frame": (2, 2, 1, 1),
    "components by stars": (4, 3, 45, 9),
    "components without barriers": (4, 3, 45, 9),
    "pregel without barriers": (33, 9, 69, 32),
    "ExplicitALS of a frame": (11, 4, 18, 8),
    "farthest_points of chunks": (34, 28, 13, 5),
    "maximize chunks by core-sets": (197, 100, 47, 18),
    "diversify chunks by core-sets": (123, 93, 24, 21),
    "BalancedClustering of chunks": (68, 65, 81, 30),
    "maximize by core-sets": (223, 110, 30, 46),
    "farthest_points": (34, 28, 13, 5),
    "diversify": (30, 25, 30, 405),
    "diversify by core-sets": (147, 117, 25, 34),
    "KMeans": (98, 21, 12, 6),
    "KMeans of chunks": (75, 20, 12, 6),
    "BalancedClustering": (52, 44, 29, 45),
    "BalancedClustering by core-sets": (68, 65, 81, 30),
    "ImplicitALS": (62, 3, 11, 7),
    "ExplicitALS": (100, 6, 28, 22),
    "ImplicitALS of shards": (28, 3, 22, 7),
    "recommend": (9, 3, 9, 7),
    "EASE": (9, 4, 30, 13),
    "item_similarity": (3, 4, 11, 2),
    "pagerank": (19, 6, 33, 2),
    "pagerank of shards": (14, 5, 33, 2),
    "connected_components": (4, 3, 16, 1),
    "components of shards": (4, 3, 16, 1),
    "triangles": (3, 4, 6, 2),
    "triangles of shards": (3, 4, 6, 2),
    "who_to_follow": (8, 5, 28, 2),
    "who_to_follow by SALSA": (4, 6, 70, 7),
    "aggregate_messages": (10, 3, 33, 2),
    "pregel": (20, 4, 68, 3),
    "reduce_by_key": (2, 2, 0, 1),
    "farness": (33, 4, 7, 31),
    "diversity": (3, 3, 3, 5),
    "diverse_neighbors": (20, 7, 15, 3),
    "CoresetStream": (30, 25, 30, 405),
    "FacilityLocation.gains": (20, 5, 19, 8),
    "maximize by a sample": (140, 53, 44, 39),
    "Coverage": (7, 9, 11, 3),
    "FeatureBased": (7, 9, 35, 9),
    "GraphCut": (74, 24, 29, 25),
    "LogDet": (23, 17, 67, 11),
    "AlternatingLeastSquares": (40, 3, 11, 7),
    "KMeans.predict": (20, 4, 12, 2),
    "similar_items": (9, 3, 5, 5),
    "ItemSimilarity.recommend": (3, 4, 24, 7),
    "PopularItems": (9, 3, 7, 6),
    "BayesianMF": (72, 18, 20, 20),
    "SVDpp": (26, 6, 30, 16),
    "FactorizationMachine": (19, 10, 72, 36),
    "FactorizationMachine by SGD of a frame": (18, 5, 33, 16),
    "CLiMF of shards": (17, 5, 19, 8),
    "tune": (25, 6, 42, 24),
    "PublicPrivate": (3, 5, 50, 8),
    "evaluate": (9, 3, 4, 1),
}


def spent(make_shim, name):
    given, shim = calls.data(), make_shim(multiprocessors=4)
    with cs.config(device="cuda"):
        CALLS[name](given)
    launches, syncs, up, down = shim.meter.totals().values()
    return launches, syncs, up / 1000, down / 1000


@pytest.mark.parametrize("name", CALLS)
def test_a_call_keeps_to_its_budget(make_shim, name):
    found = spent(make_shim, name)
    assert all(used <= budget <= 2 * used + 1 for used, budget in zip(found, BUDGETS[name], strict=True)), found


def test_every_public_call_has_a_budget():
    named = {word for name in BUDGETS for word in name.replace(".", " ").split()}
    assert set(cs.__all__) - named == WITHOUT_KERNELS
