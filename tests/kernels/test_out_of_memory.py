"""When memory that looked free is gone, each family goes on in smaller pieces, and gives the same bits."""

import numpy as np
import pytest

import coresift as cs
from coresift.data.metric_rows import as_metric_rows
from coresift.dispatch.devices import Device
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import als
from coresift.kernels.als import Catalogue
from coresift.kernels.distance import Points
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.gpu import Gpu
from coresift.kernels.memory import MemoryLimitError, require
from coresift.kernels.rankings import decode_keys
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import CSR
from tests.factors import random_ratings
from tests.graphs import skewed_graph
from tests.kernels.test_als_contract import problem, solved

CREW = SerialExecutor(Device(None), lambda _: None)
MEMORY = 2**24
GRAPH, RATINGS = skewed_graph(80, 2500), random_ratings(60, 50, 0.6)
POINTS = np.random.default_rng(0).random((600, 6), np.float32)


def factors():
    model = cs.ImplicitALS(4, iterations=1).fit(RATINGS)
    return model.user_factors, model.item_factors


def gram():
    factors, blocks = Gpu().upload(POINTS.reshape(-1, 16)), als.Blocks.upload(np.arange(17), Gpu())
    return (
        als.get_backend(Gpu()).gram(Gpu(), factors, als.NormalEquations(16, True, 0, 0.0, 1.0, 0.0), blocks, CREW).get()
    )


def ranking():
    items, queries = (Points(POINTS[:size], np.ones(size)) for size in (9, 260))
    seen = CSR(np.zeros(261, np.int64), np.empty(0, np.uint32), np.empty(0))
    return decode_keys(
        als.get_backend(Gpu()).ranker(Catalogue(items, np.arange(9)), Gpu()).best(queries, seen, 2, CREW)
    )


def nearest(queries, rows):
    ground = DevicePoints(as_metric_rows(POINTS, "sqeuclidean", Settings()), Gpu())
    return ground.nearest(ground.host.take(slice(queries)), range(rows), 2, np.inf, CREW)


def centres():
    model = cs.KMeans(3, init=POINTS[:3].repeat(8, axis=1), max_iter=1).fit(POINTS.repeat(8, axis=1))
    return model.cluster_centers_, model.labels_


# Each call, and the share of its usual peak that is left to it.
CALLS = {
    "pagerank": (lambda: cs.pagerank(GRAPH, tol=0.5), 0.3),
    "components": (lambda: cs.connected_components(GRAPH), 0.3),
    "triangles": (lambda: cs.triangles(GRAPH), 0.6),
    "messages": (lambda: cs.aggregate_messages(GRAPH, GRAPH.labels / 7, lambda s, t, w: s - t, "sum"), 0.35),
    "salsa": (lambda: cs.who_to_follow(GRAPH, GRAPH.labels[:6], method="salsa"), 0.6),
    "walks": (lambda: cs.who_to_follow(GRAPH, GRAPH.labels[:6], walks=40, damping=0.5), 0.4),
    "similarity": (lambda: cs.item_similarity(RATINGS, 3).neighbors, 0.55),
    "streamed factors": (factors, 0.65),
    "cholesky's workspace": (lambda: solved(Gpu(), *problem(68, True, 0, [2, 3, 1, 2])), 0.7),
    "gram": (gram, 0.8),
    "ranking": (ranking, 0.6),
    "nearest of few": (lambda: nearest(260, 9), 0.6),
    "nearest of many": (lambda: nearest(9, 600), 0.5),
    "centres": (centres, 0.7),
    "facility location": (lambda: cs.FacilityLocation(POINTS[:300], metric="sqeuclidean").gains([0]), 0.75),
    "determinant": (lambda: cs.LogDet(POINTS[:200]).gains(range(20)), 0.6),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_goes_on_in_less_memory(make_shim, name):
    (call, share), ample = CALLS[name], make_shim(memory=MEMORY)
    with cs.config(device="cuda"):
        expected = call()
        make_shim(memory=MEMORY, hidden=MEMORY - int(share * ample.peak))
        np.testing.assert_equal(call(), expected)


@pytest.mark.parametrize("name", ["pagerank", "triangles", "messages", "walks", "similarity", "streamed factors"])
def test_a_call_ends_where_nothing_fits(make_shim, name):
    make_shim(memory=MEMORY, hidden=MEMORY - 700)
    with cs.config(device="cuda"), pytest.raises(MemoryError):
        CALLS[name][0]()


def test_runs_cover_their_range_in_whole_granules_and_stay_short():
    tried = []

    def attempt(first, last):
        tried.append(last - first)
        if last - first > 9:
            raise MemoryError
        return first, last

    assert list(AdaptiveSize(1000, 4).runs(attempt, 5, 40)) == [(5, 13), (13, 21), (21, 29), (29, 37), (37, 40)]
    assert tried == [35, 16, 8, 8, 8, 8, 3]


def test_a_refusal_is_final():
    allowance = AdaptiveSize(8)
    with pytest.raises(MemoryLimitError):
        allowance.retry_on_oom(lambda size: require(size, 4, "this"))
    assert allowance.size == 8
