"""Each kernel's rate, as a share of the measured limit of what bounds it.

Work is counted from the input: the least that the method needs. A whole public call is timed, less its preparation
where two lengths of run can cancel that.
"""

from unittest import mock

import numpy as np
import pytest

import coresift as cs
from bench import graphs, machine, ratings, rows
from bench.jobs import fresh
from bench.size import sized
from coresift.graph.ranks import PowerIteration


def searches():
    """A batch of 512 sources reads a line for each arc at least once."""
    g = cs.Graph.from_edges(*graphs.simple(n := sized(60_000, 15_000), graphs.social(n))[1])
    return (
        lambda: cs.farness(g, method="search", compress=False).total,
        2 * g.n_edges * g.n_vertices / 512,
        64 * g.n_vertices,
    )


def weighted_searches():
    """A batch of 64 sources reads 8 lines for each arc at least once."""
    edges = graphs.simple(n := sized(8000, 3000), graphs.social(n))[1]
    g = cs.Graph.from_edges(*edges, np.random.default_rng(0).uniform(1, 9, edges.shape[1]))
    return lambda: cs.farness(g, method="search").total, 2 * g.n_edges * g.n_vertices / 8, 512 * g.n_vertices


def facility_gains():
    x = rows.gaussian(sized(30_000, 10_000), 128)
    return lambda: cs.FacilityLocation(x).gains([0, 1, 2]), 2 * len(x) * x.size, "float32"


def coverage_gains():
    sets = rows.baskets(sized(1_000_000), 100_000)
    f = cs.Coverage(sets)
    return lambda: f.gains([0, 1, 2]), sets.nnz, 8 * 100_000


def farthest_points():
    """Every row meets every pick, unless laziness spares it."""
    x = rows.gaussian(sized(200_000), 16)
    return lambda: cs.farthest_points(x, 2000).gains[1:], 2 * x.size * 2000, "float32"


def k_means():
    x = rows.gaussian(sized(200_000), 128)
    return (
        lambda steps: cs.KMeans(256, init=x[:256], max_iter=steps, tol=0).fit(x).cluster_centers_,
        2 * x.size * 256,
        "float32",
        10,
    )


def _matrix():
    return ratings.generated(sized(20_000), 10_000, sized(2_000_000))


def conjugate_gradient():
    m = _matrix()
    work = 4 * (2 * 4 * m.nnz * 64 + 2 * sum(m.shape) * 64**2)
    return lambda steps: cs.ImplicitALS(64, alpha=1, iterations=steps).fit(m).item_factors, work, "float32", 6


def cholesky():
    m = _matrix()
    work = 2 * m.nnz * 64**2 + sum(m.shape) * 64**3 / 3
    model = cs.ImplicitALS(64, alpha=1, solver="cholesky")
    return lambda steps: model.clone(iterations=steps).fit(m).item_factors, work, "float64", 2


def top_k():
    model, items = cs.ImplicitALS(), rows.gaussian(sized(50_000, 20_000), 128, 1)
    model.user_factors, model.item_factors = (
        rows.gaussian(sized(10_000, 2000), 128),
        items / np.linalg.norm(items, axis=1)[:, None],
    )
    return lambda: model.recommend(model.user_ids)[1], 2 * len(model.user_ids) * items.size, "float32"


def _social(directed=False):
    return cs.Graph.from_edges(*graphs.social(sized(300_000)), directed=directed)


def pagerank():
    """An arc reads a share, and adds to a sum."""
    g = _social()
    with mock.patch.object(PowerIteration, "step", autospec=True, side_effect=PowerIteration.step) as step:
        cs.pagerank(g, tol=1e-12)
    return lambda: cs.pagerank(g, tol=1e-12), 2 * 2 * g.n_edges * step.call_count, 8 * g.n_vertices


def components():
    g = _social()
    return lambda: cs.connected_components(g), 2 * g.n_edges, 4 * g.n_vertices


def triangles():
    """Each edge's list is scanned, after two sorts that each place every edge."""
    n, edges = graphs.simple(sized(300_000), graphs.social(sized(300_000)))
    g, degrees = cs.Graph.from_edges(*edges), np.bincount(edges.ravel(), minlength=n)
    low, high = np.where(degrees[edges[0]] <= degrees[edges[1]], edges, edges[::-1])
    return lambda: cs.triangles(fresh(g)), np.bincount(low, minlength=n)[high].sum() + 8 * g.n_edges, 8 * n


def messages():
    """An arc's source and weight are read, and its message is written and read."""
    g, values = _social(), np.ones(sized(300_000))
    return (
        lambda: cs.aggregate_messages(g, values[: g.n_vertices], lambda s, t, w: s, "sum", "source"),
        2 * g.n_edges * 28,
        "bytes",
    )


def similarity():
    m = _matrix()
    return lambda: cs.item_similarity(m).scores[:, 0].clip(min=0), (np.diff(m.indptr) ** 2.0).sum(), 8 * m.shape[1]


def walks():
    """A step reads a row's bounds and an entry, and its visit is counted and read."""
    g = _social()
    return (
        lambda: cs.who_to_follow(g, g.labels[:200], 1, method="pagerank")[1].clip(min=0),
        4 * 200 * 10_000 / 0.15,
        8 * g.n_edges,
    )


KERNELS = [
    *(searches, weighted_searches, facility_gains, coverage_gains, farthest_points, k_means),
    *(conjugate_gradient, cholesky, top_k, pagerank, components, triangles, messages, similarity, walks),
]


@pytest.mark.parametrize("kernel", KERNELS)
def test_coresift(benchmark, record, figure, device, threads, kernel):
    call, work, bound, *steps = kernel()
    title, less = kernel.__name__.replace("_", " "), machine.median_seconds(lambda: call(1), 3)[0] if steps else 0.0
    found = benchmark.pedantic(call, [1 + count for count in steps], rounds=3, warmup_rounds=not steps)
    assert np.isfinite(found).all()
    record("coresift", work=title, less=less)
    rate = work * np.prod(steps) / (benchmark.stats["median"] - less)
    unit = {"float32": "float32 operations", "float64": "float64 operations", "bytes": "bytes"}.get(
        bound, "random reads"
    )
    figure(title, "rate", rate, unit)
    figure(title, "limit", machine.limit(bound, device, threads), unit)
