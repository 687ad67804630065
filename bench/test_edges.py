"""PageRank, components, triangles, item similarity and walks, in memory. Each of coresift's runs gets a new Graph."""

import functools

import igraph
import implicit.nearest_neighbours
import networkit
import numpy as np
import pytest
import threadpoolctl

import coresift as cs
from bench import graphs, ratings
from bench.size import sized

ERROR = 1e-6  # in L1, of every PageRank
TOP = 20


@functools.cache
def edges_of(name, folder, directed):
    """Directed, a file's own lines."""
    if folder is None:
        # Without lone vertices, whose rank NetworKit loses in an undirected graph.
        used, edges = np.unique(graphs.load("web", None, sized(1, 0.3))[1], return_inverse=True)
        return len(used), edges
    if not directed:
        return graphs.load(name, folder)
    g = cs.read_graph(folder / "graphs" / graphs.FILES.get(name, f"{name}.txt"), True)
    return g.n_vertices, np.searchsorted(g.labels, g.edges()[:2])


class Contenders:
    def __init__(self, name, folder, directed):
        (self.n, self.edges), self.directed = edges_of(name, folder, directed), directed
        self.title = f"{name if folder else 'generated'}, {'directed' if directed else 'undirected'}"
        self.igraph, self.networkit = (
            igraph.Graph(self.n, self.edges.T.tolist(), directed),
            networkit.Graph(self.n, directed=directed),
        )
        for u, v in self.edges.T.tolist():
            self.networkit.addEdge(u, v)

    def fresh(self):
        return (cs.Graph(np.arange(self.n), *self.edges.astype(np.uint32), None, self.directed),), {}


contenders = functools.cache(Contenders)


def networkit_ranks(g, tolerance):
    sinks = networkit.centrality.SinkHandling.DistributeSinks
    return networkit.centrality.PageRank(g.networkit, 0.85, tolerance, distributeSinks=sinks).run()


@pytest.mark.parametrize("who", ["coresift", "igraph", "NetworKit"])
@pytest.mark.parametrize("directed", [True, False])
def test_pagerank(request, benchmark, record, who, directed):
    """NetworKit gets the loosest tolerance that reaches the error. igraph has none to set."""
    g = contenders("web-NotreDame", request.config.option.data, directed)
    limit = np.array(g.igraph.pagerank())
    if who == "coresift":
        found = benchmark.pedantic(cs.pagerank, setup=g.fresh, rounds=sized(9, 3), warmup_rounds=1)
    elif who == "igraph":
        found = benchmark.pedantic(g.igraph.pagerank, rounds=sized(5, 3))
    else:
        loosest = next(
            t for t in 1e-6 / 2.0 ** np.arange(30) if np.abs(networkit_ranks(g, t).scores() - limit).sum() < ERROR
        )
        found = benchmark.pedantic(networkit_ranks, (g, loosest), rounds=sized(5, 3)).scores()
    assert np.abs(found - limit).sum() < ERROR
    record(who, work=f"PageRank, {g.title}")


@pytest.mark.parametrize("who", ["coresift", "igraph", "NetworKit"])
@pytest.mark.parametrize("directed", [True, False])
def test_components(request, benchmark, record, who, directed):
    g = contenders("web-NotreDame", request.config.option.data, directed)
    if who == "coresift":
        found = benchmark.pedantic(cs.connected_components, setup=g.fresh, rounds=sized(15, 3), warmup_rounds=1)
    elif who == "igraph":
        found = benchmark.pedantic(g.igraph.connected_components, ("weak",), rounds=sized(15, 3)).membership
    else:
        kind = networkit.components.WeaklyConnectedComponents if directed else networkit.components.ConnectedComponents
        found = benchmark.pedantic(lambda: kind(g.networkit).run(), rounds=sized(15, 3)).getPartition().getVector()
    np.testing.assert_array_equal(found, g.igraph.connected_components("weak").membership)
    record(who, work=f"components, {g.title}")


@pytest.mark.parametrize("who", ["coresift", "NetworKit"])
@pytest.mark.parametrize("graph", ["web-NotreDame", "email-Enron"])
def test_triangles(figure, request, benchmark, record, who, graph):
    g = contenders(graph, request.config.option.data, False)
    degrees = np.bincount(g.edges.ravel(), minlength=g.n)
    if who == "coresift":
        found = benchmark.pedantic(cs.triangles, setup=g.fresh, rounds=sized(15, 3), warmup_rounds=1)
    else:
        shares = benchmark.pedantic(
            lambda: networkit.centrality.LocalClusteringCoefficient(g.networkit, True).run(), rounds=sized(15, 3)
        )
        found = np.rint(np.array(shares.scores()) * degrees * (degrees - 1) / 2)
    np.testing.assert_array_equal(
        found, np.rint(np.array(g.igraph.transitivity_local_undirected(mode="zero")) * degrees * (degrees - 1) / 2)
    )
    if who == "coresift":
        figure(f"triangles, {g.title}", "count", found.sum() // 3)
    record(who, work=f"triangles, {g.title}")


@pytest.mark.filterwarnings("ignore:Method expects CSR")
@pytest.mark.parametrize("who", ["coresift", "implicit"])
@pytest.mark.parametrize("measure", ["cosine", "count", "jaccard"])
@pytest.mark.parametrize("table", sized(["lastfm", "ml-latest-small"], ["lastfm"]))
def test_item_similarity(request, benchmark, record, threads, who, measure, table):
    """`implicit` has no Jaccard measure, so there its counts stand in. It lists each item as its own neighbour."""
    table = table if (folder := request.config.option.data) else "generated-100k"
    matrix = ratings.load(table, folder).to_sparse().astype(np.float64)
    matrix = matrix if measure == "cosine" else matrix.sign()
    if who == "coresift":
        found = benchmark.pedantic(
            cs.item_similarity, (matrix, TOP, measure), {"weighting": "linear"}, rounds=sized(15, 3), warmup_rounds=1
        ).scores
    else:
        kind = getattr(
            implicit.nearest_neighbours, "CosineRecommender" if measure == "cosine" else "ItemItemRecommender"
        )
        model = kind(K=TOP + 1, num_threads=threads)
        with threadpoolctl.threadpool_limits(1, "blas"):
            benchmark.pedantic(model.fit, (matrix, False), rounds=sized(15, 3))
    some = np.arange(0, matrix.shape[1], 97)
    both, squares = (matrix[:, some].T @ matrix).toarray(), np.asarray(matrix.power(2).sum(axis=0))[0]
    if measure == "cosine":
        both /= np.sqrt(squares[some, None] * squares).clip(min=1e-99)
    elif (measure, who) == ("jaccard", "coresift"):
        both /= (squares[some, None] + squares - both).clip(min=1)
    found = (
        found[some].clip(min=0) if who == "coresift" else -np.sort(-model.similarity[some].toarray())[:, 1 : TOP + 1]
    )
    np.testing.assert_allclose(found, -np.sort(-both)[:, 1 : TOP + 1], 1e-5, equal_nan=False)
    record(who, work=f"{measure} similarity, {table}")


def test_coresift_walks(figure, request, benchmark, record):
    g = contenders("wiki-Vote", request.config.option.data, True)
    users = np.random.default_rng(0).choice(np.unique(g.edges[0]), sized(200), replace=False)
    found = benchmark.pedantic(
        lambda graph: cs.who_to_follow(graph, users, method="pagerank")[0],
        setup=g.fresh,
        rounds=sized(5, 3),
        warmup_rounds=1,
    )
    shares, steps = [], 0.0
    for user, top in zip(users.tolist(), found, strict=True):
        exact = np.array(g.igraph.personalized_pagerank(reset_vertices=[user]))
        restarts = 0.15 + 0.85 * exact[np.bincount(g.edges[0], minlength=g.n) == 0].sum()
        steps += 10_000 / 0.85 * (1 / restarts - 1)
        exact[[user, *g.edges[1][g.edges[0] == user]]] = 0
        if (best := np.sort(exact)[-10:].sum()) > 1e-9:
            shares.append(exact[top[top >= 0]].sum() / best)
    record("coresift", work=(work := f"who_to_follow, {len(users)} users, {g.title}"))
    figure(work, "mean share of the true top 10's mass", np.mean(shares), "%")
    figure(work, "least share", min(shares), "%")
    figure(work, "steps a second", steps / benchmark.stats["median"])
