"""Runs every kernel of a family several times at full size, and compares the bits of the results.

Blocks that race give results that change from run to run. Neither the shim nor racecheck sees races in global memory,
and small inputs have too few blocks to show them.
"""

import functools
import importlib
import pickle
import sys
from unittest import mock

import numpy as np
import scipy.sparse

import coresift as cs
from bench import graphs, ratings, rows
from coresift.data.metric_rows import as_metric_rows
from coresift.dispatch.settings import Settings
from coresift.kernels import bfs, gain
from coresift.kernels.bfs.host.rows import from_edges
from coresift.kernels.distance import Swaps
from coresift.kernels.distance.cuda import fp16
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.gpu import Gpu
from coresift.kernels.jobs import ONE_THREAD

REPEATS = 5


def _shortcuts(n, edges):
    """Updates of a changing graph reach these two kernels only when they happen to be large."""
    searcher = bfs.searcher(from_edges(n, *edges.astype(np.uint32), False), Gpu())
    searcher.refresh(np.arange(n, dtype=np.uint32))
    vertices, size = np.arange(n, dtype=np.uint32), n // 8
    sides = [
        bfs.EdgeSide(some, np.arange(size) % 2, np.arange(size + 1), np.ones(size, np.int64))
        for some in (vertices[:size], vertices[-size:])
    ]
    return searcher.shortcuts(*sides, 2**30, lambda _: None)


def _moved(sets):
    """Facility location moves its lists only when their arena happens to be full."""
    gpu, n = Gpu(), sets.shape[0]
    begin, end = (gpu.upload(bounds.astype(np.uint64)) for bounds in (sets.indptr[:-1], sets.indptr[1:]))
    values, unused = gpu.upload(sets.data), gpu.upload(np.ones(1))
    lists = gain.GainLists(
        gain.Kind.NEAREST.value, begin, end, gpu.upload(sets.indices.view(np.uint32)), values, *[unused] * 2
    )
    to = lists._replace(items=gpu.xp.zeros(sets.nnz, np.uint32), values=gpu.xp.zeros(sets.nnz, np.float64))
    gain.get_backend(gpu).move(gpu, lists, np.arange(n), sets.nnz - sets.indptr[1:].astype(np.int64), to)
    return gpu.download(to.items)


def _swap_bounds(x, k):
    """The local search of max_sum needs them only when its rows outnumber its pool."""
    points = DevicePoints(as_metric_rows(x, "euclidean", Settings()), Gpu())
    swaps = Swaps(np.ones(k), np.zeros(k), np.zeros(len(x)))
    return points.backend.swap_bounds(points.hardware, points.space, points.uploaded, np.arange(k), swaps, ONE_THREAD)


def _in_fp16(call):
    """Small calls would keep the float32 tile."""
    with mock.patch.object(fp16, "MIN_PRODUCTS", 0):
        return call()


def _cost_bounds(x):
    """Facility location bounds its first gains only if the rows are many."""
    oracle = cs.FacilityLocation(x)._prepared.oracles(Gpu(), ONE_THREAD)(0, 1)
    with mock.patch("coresift.kernels.gain.host.moments.MIN_ROWS", -np.inf):
        return oracle.loose_bounds(np.arange(len(x)), ONE_THREAD)


def _picks(selection):
    return selection.indices, selection.gains, selection.value


def hierarchy_calls(size):
    edges = graphs.load("roads", None, size(1, 0.001))[1]
    lengths = cs.Graph.from_edges(*edges, np.random.default_rng(0).uniform(1, 9, edges.shape[1]))
    return {
        "hops": lambda: cs.harmonic(lengths, weight=None, method="hierarchy"),
        "lengths within a cutoff": lambda: cs.farness(lengths, cutoff=200, method="hierarchy"),
    }


def bfs_calls(size):
    social, roads = graphs.load("social", None, size(10, 0.002)), graphs.load("roads", None, size(1, 0.001))
    hops = graphs.as_graph(*social)
    lengths = cs.Graph.from_edges(*roads[1], np.random.default_rng(0).uniform(1, 9, roads[1].shape[1]))
    return {
        "small world": lambda: cs.farness(hops),
        "leaves": lambda: cs.harmonic(graphs.as_graph(*graphs.load("web", None, size(1, 0.002))), compress=True),
        "roads": lambda: cs.harmonic(graphs.as_graph(*roads), method="search"),
        "samples": lambda: cs.closeness(hops, samples=size(20_000, 5)),
        "lengths": lambda: cs.farness(lengths, method="search"),
        "samples with lengths": lambda: cs.closeness(lengths, samples=size(5000, 5)),
        "betweenness": lambda: cs.betweenness(hops, size(2000, 5)),
        "betweenness with lengths": lambda: cs.betweenness(lengths, size(500, 5), edges=True),
        "shortcuts": lambda: _shortcuts(*social),
    }


def distance_calls(size):
    x, k = rows.clustered(size(1_000_000, 200), size(64, 32)), size(500, 5)
    few = x[: size(20_000, 60)]
    words = scipy.sparse.random_array((len(few), size(5000, 200)), density=0.05, format="csr", rng=0)
    return {
        "farthest points": lambda: _picks(cs.farthest_points(x, k)),
        "swaps": lambda: _swap_bounds(x, k),
        "neighbours": lambda: tuple(cs.diverse_neighbors(x, few[: size(2000, 6)], 3)),
        "approximate neighbours": lambda: tuple(cs.nearest_neighbors(x[: size(50_000, 40)], 5, method="approximate")),
        "sparse rows": lambda: cs.KMeans(3, max_iter=2).fit(words).labels_,
        "sparse neighbours": lambda: tuple(cs.nearest_neighbors(words, 3)),
        "neighbours in FP16": lambda: _in_fp16(lambda: tuple(cs.diverse_neighbors(x, few[: size(2000, 6)], 3))),
        "k-means": lambda: cs.KMeans(k, init=x[:k], max_iter=3).fit(x).cluster_centers_,
        "k-means++": lambda: cs.KMeans(k, init="k-means++", max_iter=1).fit(x).cluster_centers_,
        "equal sizes": lambda: cs.BalancedClustering(size(50, 3), n_init=1, max_iter=2).fit_predict(few),
    }


def gain_calls(size):
    x, k = rows.clustered(size(100_000, 150), size(64, 5)), size(500, 6)
    sets, given = rows.baskets(size(1_000_000, 50), size(200_000, 40)), np.abs(rows.gaussian(*[size(6000, 30)] * 2))
    return {
        "facility location": lambda: _picks(cs.maximize(cs.FacilityLocation(x), k)),
        "precomputed": lambda: _picks(cs.maximize(cs.FacilityLocation(given, "precomputed"), k)),
        "coverage": lambda: _picks(cs.maximize(cs.Coverage(sets), k)),
        "determinant": lambda: _picks(cs.maximize(cs.LogDet(x), size(100, 3))),
        "moments": lambda: _cost_bounds(x),
        "moving lists": lambda: _moved(sets),
    }


def als_calls(size):
    stars, items = ratings.generated(*size((138_000, 27_000, 20_000_000), (12, 30, 60))), size(27_000, 4200)
    # Two users whose rows are long enough for a whole thread block, and for several.
    heavy = scipy.sparse.csr_matrix(np.arange(items) < [[200], [items]], dtype=np.float32)
    stars.resize(stars.shape[0], items)
    stars = scipy.sparse.vstack([stars, heavy], "csr")

    shuffled = cs.Ratings.from_arrays(
        *np.random.default_rng(0).integers(size(50_000, 9), size=(2, size(10_000_000, 40)))
    )

    def implicit():
        model = cs.ImplicitALS(size(128, 4), iterations=size(3, 1), calculate_training_loss=True).fit(stars)
        return model.item_factors, model.losses, tuple(model.recommend(model.user_ids[: size(None, 2)]))

    return {
        "conjugate gradient": implicit,
        "ratings in no order": lambda: cs.ImplicitALS(4, iterations=1).fit(shuffled).item_factors,
        "hard thresholding": lambda: (
            cs.ExplicitALS(size(20, 2), iterations=1, sparsity=0.5)
            .fit(stars[: size(None, 12), : size(None, 30)])
            .item_factors
        ),
        "Gibbs sampling": lambda: (
            cs.BayesianMF(size(20, 2), size(3, 1)).fit(stars[: size(None, 12), : size(None, 30)]).item_factors
        ),
        "Cholesky": lambda: (
            cs.ExplicitALS(size(20, 2), iterations=1).fit(stars[: size(None, 12), : size(None, 30)]).item_factors
        ),
    }


def dense_calls(size):
    plays = ratings.generated(*size((6_000, 4_000, 400_000), (12, 30, 60)))

    def lists(matrix, **options):
        return tuple(cs.EASE(**options).fit(matrix).recommend(np.arange(matrix.shape[0])))

    return {
        "EASE": lambda: lists(plays),
        "EASE, transposed": lambda: lists(plays.T.tocsr()),
        "EASE with sparse weights": lambda: lists(plays, neighbors=20),
    }


def edges_calls(size):
    g = graphs.as_graph(*graphs.load("social", None, size(25, 0.002)))
    stars = ratings.generated(*size((50_000, 20_000, 4_000_000), (12, 30, 60)))
    weighted = cs.Graph.from_edges(*g.edges()[:2], np.random.default_rng(0).random(g.n_edges), directed=True)
    return {
        "PageRank": lambda: cs.pagerank(g),
        "PageRank with weights": lambda: cs.pagerank(weighted, tol=size(1e-6, 0.5)),
        "components": lambda: cs.connected_components(g),
        "triangles": lambda: cs.triangles(g),
        "messages": lambda: [cs.aggregate_messages(g, v, lambda s, t, w: s, "sum") for v in (g.labels, g.labels / 7)],
        "walks": lambda: tuple(cs.who_to_follow(g, g.labels[: size(2000, 2)], walks=size(10_000, 20))),
        "similarity": lambda: cs.item_similarity(stars).scores,
        "similarity with shrinkage": lambda: cs.ItemSimilarity(measure="asymmetric_cosine").fit(stars).scores,
    }


def sgd_calls(size):
    stars = ratings.generated(*size((50_000, 20_000, 4_000_000), (12, 30, 60)))
    return {
        "SVD++": lambda: cs.SVDpp(size(30, 2), iterations=size(3, 1)).fit(stars).item_factors,
        "CLiMF": lambda: cs.CLiMF(size(64, 2), iterations=size(3, 1)).fit(stars).item_factors,
    }


def fm_calls(size):
    stars = ratings.generated(*size((20_000, 5_000, 1_000_000), (12, 30, 60)))
    # Its one user makes rows and features long enough for a whole block, also at the tiny size.
    fan = cs.Ratings.from_arrays(np.zeros(200, int), np.arange(200), np.arange(200) % 2)
    machine = functools.partial(cs.FactorizationMachine, size(20, 2), size(3, 1))
    return {
        "Gibbs sampling": lambda: machine().fit(stars).item_factors,
        "Gibbs sampling of yes and no": lambda: machine(binary=True, histories=False).fit(fan).item_factors,
        "a machine by SGD": lambda: machine("sgd").fit(stars).item_factors,
    }


CALLS = {
    "bfs": bfs_calls,
    "distance": distance_calls,
    "gain": gain_calls,
    "als": als_calls,
    "dense": dense_calls,
    "edges": edges_calls,
    "sgd": sgd_calls,
    "fm": fm_calls,
    "hierarchy": hierarchy_calls,
}


def problems(family, calls, repeats):
    """Return a line for each call whose results differ, and for each kernel of the family that no call launched."""
    programs = importlib.import_module(f"coresift.kernels.{family}.cuda").programs()
    unlaunched = {(tuple(program.kernels), name) for program in programs for name in program.kernels}
    launch, found = Gpu.launch, []

    def noted(gpu, program, name, grid, *arguments):
        if all(grid):
            unlaunched.discard((tuple(program.kernels), name))
        launch(gpu, program, name, grid, *arguments)

    with mock.patch.object(Gpu, "launch", noted), cs.config(device="cuda"):
        for title, call in calls.items():
            results = {pickle.dumps(call()) for _ in range(repeats)}
            print(f"{title}: {len(results)} different result(s) in {repeats} runs")
            if len(results) > 1:
                found.append(f"the results of {title} change from run to run")
    return found + [f"no call launched {name}" for _, name in sorted(unlaunched)]


def main(data, tiny, family):
    calls = CALLS[family](lambda full, small: small if tiny else full)
    sys.exit("\n".join(problems(family, calls, 2 if tiny else REPEATS)) or 0)
