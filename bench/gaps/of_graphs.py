"""`Graph` and the calls on it, from two arrays of ids."""

import heapq

import igraph
import networkit as nk
import networkx as nx
import numpy as np
import pandas as pd
import scipy.sparse
from scipy.sparse import csgraph

import coresift as cs
from bench import graphs
from bench.gaps import Case, as_good, close, of_size, same

K = 5


def edges_of(n):
    """Return a connected graph's edges: a social one, and a random tree."""
    later = np.arange(1, n)
    tree = [later, np.random.default_rng(2).integers(later)]
    return graphs.simple(n, np.hstack([graphs.social(n, 8), tree]))[1]


class Sides:
    """Builds each library's graph from the same edges."""

    def __init__(self, n):
        self.n = n
        self.source, self.target = edges_of(n)
        self.lengths = np.random.default_rng(3).uniform(1, 9, len(self.source))

    def ours(self, weights=None, directed=False):
        return cs.Graph.from_edges(self.source, self.target, weights, directed=directed)

    def igraph(self, directed=False):
        return igraph.Graph(self.n, zip(self.source.tolist(), self.target.tolist(), strict=True), directed)

    def networkit(self):
        return nk.GraphFromCoo((np.ones(len(self.source)), (self.source, self.target)), self.n)

    def matrix(self, weights=None):
        weights = np.ones(len(self.source)) if weights is None else weights
        return scipy.sparse.csr_array((weights, (self.source, self.target)), (self.n, self.n))

    def symmetric(self):
        upper = self.matrix()
        return upper + upper.T


def same_groups(ours, theirs):
    same(pd.factorize(np.asarray(ours))[0], pd.factorize(np.asarray(theirs))[0])


def numbered(source, target):
    labels, ends = np.unique(np.concatenate([source, target]), return_inverse=True)
    return labels, ends.reshape(2, -1)


def containers(size):
    s = Sides(of_size(size, 40, 30_000))
    g, matrix, few = s.ours(), s.matrix(), np.arange(s.n) % 2 == 0
    frame = pd.DataFrame({"source": s.source, "target": s.target}).map("v{}".format)
    theirs = nx.from_pandas_edgelist(frame)
    yield Case("Graph.from_edges", lambda: s.ours().labels, {"NumPy": lambda: numbered(s.source, s.target)[0]}, same)
    yield Case(
        "Graph.from_frame",
        lambda: cs.Graph.from_frame(frame).n_vertices,
        {"pandas": lambda: len(pd.factorize(pd.concat([frame.source, frame.target]), sort=True)[1])},
    )
    yield Case(
        "Graph.from_sparse",
        lambda: cs.Graph.from_sparse(matrix).n_edges,
        {"igraph": lambda: igraph.Graph(s.n, np.transpose(matrix.nonzero()).tolist(), True).ecount()},
    )
    yield Case(
        "Graph.from_networkx",
        lambda: cs.Graph.from_networkx(theirs).n_edges,
        {"NetworKit": lambda: nk.nxadapter.nx2nk(theirs).numberOfEdges()},
    )
    yield Case("Graph.degree", lambda: s.ours().degree(), {"igraph": lambda: s.igraph().degree()})
    yield Case("Graph.neighbors", lambda: s.ours().neighbors(3), {"igraph": lambda: s.igraph().neighbors(3)})
    yield Case("Graph.simple", lambda: s.ours().simple().n_edges, {"igraph": lambda: s.igraph().simplify().ecount()})
    yield Case("Graph.to_sparse", lambda: g.to_sparse().nnz, {"SciPy": lambda: s.symmetric().nnz})
    yield Case(
        "Graph.to_networkx",
        lambda: len(g.to_networkx()),
        {"NetworkX": lambda: len(nx.MultiGraph(zip(s.source.tolist(), s.target.tolist(), strict=True)))},
    )
    yield Case(
        "Graph.subgraph",
        lambda: s.ours().subgraph(few).compact().n_edges,
        {"SciPy": lambda: s.matrix()[few][:, few].nnz},
    )
    yield Case(
        "Graph.largest_component",
        lambda: s.ours().largest_component().n_edges,
        {"igraph": lambda: s.igraph().components().giant().ecount()},
    )


def power_iteration(matrix, restart, tolerance):
    shares, ranks = 0.85 / matrix.sum(axis=1), restart
    while True:
        last, ranks = ranks, matrix @ (ranks * shares) + 0.15 * restart
        if np.abs(ranks - last).sum() < tolerance:
            return ranks


def least_labels(matrix):
    labels = np.arange(matrix.shape[0])
    while True:
        last, labels = labels, np.minimum(labels, np.minimum.reduceat(labels[matrix.indices], matrix.indptr[:-1]))
        if (labels == last).all():
            return labels


def spread_least(v):
    for edge in v.edges:
        v.value = min(v.value, edge.neighbor_value)
    for edge in v.edges:
        if edge.neighbor_value > v.value:
            edge.schedule()


def passes(size):
    s = Sides(of_size(size, 40, 30_000))
    values, users, judge = np.arange(s.n, dtype=float), np.arange(s.n)[-100:], s.igraph()

    def triangles(g):
        degrees = np.array(g.degree())
        return np.multiply(g.transitivity_local_undirected(mode="zero"), degrees * (degrees - 1) / 2)

    def common_neighbours():
        matrix = s.symmetric()
        counts = (matrix[users] @ matrix).toarray()
        counts[matrix[users].nonzero()] = counts[np.arange(len(users)), users] = 0
        return -np.sort(np.partition(-counts, K)[:, :K])

    yield Case(
        "pagerank",
        lambda: cs.pagerank(s.ours()),
        {
            "SciPy": lambda: power_iteration(s.symmetric(), np.full(s.n, 1 / s.n), 1e-6),
            "igraph": lambda: s.igraph().pagerank(),
        },
        lambda ours, theirs: close(ours, theirs, 1e-3),
    )
    yield Case(
        "connected_components",
        lambda: cs.connected_components(s.ours()),
        {
            "SciPy": lambda: csgraph.connected_components(s.matrix(), False)[1],
            "igraph": lambda: s.igraph().components().membership,
        },
        same_groups,
    )
    yield Case(
        "strong_components",
        lambda: cs.strong_components(s.ours(directed=True)),
        {"SciPy": lambda: csgraph.connected_components(s.matrix(), connection="strong")[1]},
        same_groups,
    )
    yield Case("triangles", lambda: cs.triangles(s.ours()), {"igraph": lambda: triangles(s.igraph())})
    yield Case("core_numbers", lambda: cs.core_numbers(s.ours()), {"igraph": lambda: s.igraph().coreness()})
    yield Case(
        "spanning_forest",
        lambda: cs.spanning_forest(s.ours(s.lengths)).edges()[2].sum(),
        {"SciPy": lambda: csgraph.minimum_spanning_tree(s.matrix(s.lengths)).sum()},
    )
    yield Case(
        "label_propagation",
        lambda: cs.label_propagation(s.ours()),
        {"NetworKit": lambda: nk.community.PLP(s.networkit()).run().getPartition().getVector()},
        as_good(lambda labels: 1 - judge.modularity(pd.factorize(np.asarray(labels))[0]), 0.5),
    )
    yield Case(
        "aggregate_messages",
        lambda: cs.aggregate_messages(s.ours(), values, lambda source, *_: source, "sum"),
        {"SciPy": lambda: s.symmetric() @ values},
    )
    yield Case(
        "pregel",
        lambda: cs.pregel(s.ours(), np.arange(s.n), lambda source, *_: source, "min"),
        {"SciPy": lambda: least_labels(s.symmetric())},
        same,
    )
    yield Case(
        "sweep",
        lambda: cs.sweep(s.ours(), spread_least, np.arange(s.n)).vertex_values,
        {"SciPy": lambda: least_labels(s.symmetric())},
        same,
    )
    yield Case(
        "who_to_follow",
        lambda: cs.who_to_follow(s.ours(), users, K, method="common_neighbors")[1].clip(0),
        {"SciPy": common_neighbours},
    )


def paths(size):
    s = Sides(of_size(size, 40, 600))
    pairs = (s.n - 1) * (s.n - 2) / 2

    def group_farness(group):
        return csgraph.dijkstra(s.matrix(), False, list(group), min_only=True).sum()

    def recomputed():
        g = s.igraph()
        g.closeness()
        g.add_edge(s.n - 1, s.n - 2)
        return g.closeness()

    def updated():
        dynamic = cs.DynamicCloseness(s.ours())
        dynamic.insert(s.n - 1, s.n - 2)
        return dynamic.closeness()

    yield Case("closeness", lambda: cs.closeness(s.ours()), {"igraph": lambda: s.igraph().closeness()})
    yield Case("closeness of one", lambda: cs.closeness(s.ours(), [3]), {"igraph": lambda: s.igraph().closeness([3])})
    yield Case(
        "farness, lengths",
        lambda: cs.farness(s.ours(s.lengths)).total,
        {"igraph": lambda: np.reciprocal(s.igraph().closeness(weights=s.lengths, normalized=False))},
    )
    yield Case(
        "harmonic", lambda: cs.harmonic(s.ours()), {"igraph": lambda: s.igraph().harmonic_centrality(normalized=False)}
    )
    yield Case("eccentricity", lambda: cs.eccentricity(s.ours()), {"igraph": lambda: s.igraph().eccentricity()})
    yield Case(
        "betweenness", lambda: cs.betweenness(s.ours()), {"igraph": lambda: np.divide(s.igraph().betweenness(), pairs)}
    )
    yield Case(
        "top_closeness",
        lambda: cs.top_closeness(s.ours(), K)[1],
        {
            "NetworKit": lambda: nk.centrality.TopCloseness(s.networkit(), K, True, False).run().topkScoresList(),
            "igraph": lambda: heapq.nlargest(K, s.igraph().closeness()),
        },
    )
    yield Case(
        "group_closeness",
        lambda: cs.group_closeness(s.ours(), K).ids,
        {"NetworKit": lambda: nk.centrality.GroupCloseness(s.networkit(), K).run().groupMaxCloseness()},
        as_good(group_farness, 0.03),
    )
    yield Case("DynamicCloseness", updated, {"igraph": recomputed})


def private_queries(size):
    """Both sides hold the public graph beforehand, and the peer the private edge too."""
    s = Sides(of_size(size, 40, 30_000))
    user, other = s.n - 1, s.n // 2
    public, theirs, private = cs.PublicPrivate(s.ours()), s.igraph(), ([user], [other])
    theirs.add_edge(user, other)
    yield Case(
        "PublicPrivate.reach",
        lambda: public.reach(user, private),
        {"igraph": lambda: len(theirs.subcomponent(user)) - 1},
    )
    yield Case(
        "PublicPrivate.distance",
        lambda: public.distance(user, private, 5),
        {"igraph": lambda: theirs.distances(user, 5)[0][0]},
        as_good(float, public.stretch - 1),
    )


def cases(size):
    yield from private_queries(size)
    yield from containers(size)
    yield from passes(size)
    yield from paths(size)
