"""Whom to follow, on held-out edges; and queries on a public graph with a user's private edges."""

import functools
import statistics
import time

import igraph
import networkit
import numpy as np
import pytest
import scipy.sparse.csgraph

import coresift as cs
from bench import graphs
from bench.size import sized

HELD_OUT = 0.1
PRIVATE_EDGES, TARGETS = 20, 100


def follow_graph(title, folder):
    if folder is None:
        return graphs.as_graph(*graphs.load("social", None, sized(1, 0.2)))
    return cs.read_graph(folder / "graphs" / graphs.FILES.get(title, f"{title}.txt"), directed=title == "wiki-Vote")


@pytest.mark.parametrize("title", ["wiki-Vote", "facebook_combined", "astro-ph"])
def test_recall(title, folder, figure):
    """SALSA's circle was tuned on edges held out of wiki-Vote's `train`. The rule of "auto" sees only `train`."""
    if folder is None and title != "wiki-Vote":
        pytest.skip("one generated graph is enough")
    train, test = cs.split(follow_graph(title, folder), HELD_OUT)
    users = test.labels[test.degree("out") > 0]
    work = f"who_to_follow, a tenth held out, {title if folder else 'social'}"
    for method in ["auto", "salsa", "resource_allocation", "common_neighbors", *sized(["pagerank"], [])]:
        lists = cs.who_to_follow(train, users, method=method)
        recall = np.mean([np.isin(test.neighbors(u), top).mean() for u, top in zip(users, lists[0], strict=True)])
        assert cs.evaluate(lists, test)["recall"] == pytest.approx(recall)
        figure(work, "recall@10" if method == "auto" else f"recall@10, {method}", recall)
    with_edges = cs.who_to_follow(train, train.labels[train.degree("out") > 0])
    figure(work, "recall@10, users who kept an edge", cs.evaluate(with_edges, test)["recall"])
    figure(work, "recall@10, popular", cs.evaluate(lists, test, train=train, baseline=True)["recall"])


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


class Setting:
    """A public graph and some users. Half of a user's private edges are its own, and half are those of its friends."""

    def __init__(self, title, folder):
        self.directed = title == "web-NotreDame"
        self.work = f"PublicPrivate, {title if folder else 'web'}, {PRIVATE_EDGES} private edges"
        if folder is None:
            g = cs.Graph.from_edges(*graphs.load("web", None, sized(1, 0.2))[1], directed=self.directed)
        else:
            g = cs.read_graph(folder / "graphs" / graphs.FILES[title], directed=self.directed)
        self.n, self.edges = g.n_vertices, np.searchsorted(g.labels, g.simple().edges()[:2])
        cs.PublicPrivate(cs.Graph.from_edges([0, 1], [1, 2], directed=self.directed))
        g = cs.Graph.from_edges(*np.searchsorted(g.labels, g.edges()[:2]), directed=self.directed)
        self.seconds, self.p = timed(cs.PublicPrivate, g)
        rng = np.random.default_rng(0)
        self.users, self.targets = rng.choice(self.n, sized(20, 4)), rng.choice(self.n, TARGETS)
        self.private = []
        for user in self.users:
            friends, others = rng.choice(self.n, (2, PRIVATE_EDGES // 2))
            sources = np.append(np.full(len(friends), user), rng.choice(friends, len(others)))
            self.private.append((sources, np.append(friends, others)))

    def unions(self, directed):
        """Yield each user, its private edges, and the union as a matrix. Making that is never timed."""
        for user, private in zip(self.users.tolist(), self.private, strict=True):
            ends = np.hstack([self.edges, private]).astype(np.int32)
            ends = ends[:, ends[0] != ends[1]]
            ends = ends if directed else np.hstack([ends, ends[::-1]])
            union = scipy.sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), (self.n, self.n))
            union.data[:] = 1
            yield user, private, union

    def compare(self, figure, query, call, peers):
        """Report a call for each user in turn, and a batch of them all, beside the peer of the lowest median."""
        pairs = list(zip(self.users.tolist(), self.private, strict=True))
        single = statistics.median([timed(call, *pair)[0] for pair in pairs * 5][len(pairs) :])
        batch = np.tile(self.users, 20), self.private * 20
        each = statistics.median(timed(call, *batch)[0] for _ in range(3)) / len(batch[0])
        figure(self.work, f"{query}: seconds", single, "s")
        figure(self.work, f"{query}: seconds for each user of a batch", each, "s")
        medians = {peer: statistics.median(times) for peer, times in peers.items()}
        for peer, seconds in medians.items():
            figure(self.work, f"{query}: seconds of {peer}", seconds, "s")
        if medians:
            figure(self.work, f"{query}: against the fastest peer", min(medians.values()) / single, "×")


@pytest.fixture(scope="module", params=sized(["email-Enron", "web-NotreDame"], ["email-Enron"]))
def setting(request, folder, threads):
    with cs.config(device="cpu", threads=threads):
        return Setting(request.param, folder)


def edges_of(union, directed):
    return np.array((union if directed else scipy.sparse.triu(union)).tocoo().coords, np.int64)


def in_networkit(union, directed):
    graph = networkit.Graph(union.shape[0], directed=directed)
    graph.addEdges(tuple(edges_of(union, directed).astype(np.uint64)))
    return graph


def test_reach(setting, figure):
    peers, errors = {"SciPy": [], "NetworKit": []}, []
    for user, private, union in setting.unions(setting.directed):
        seconds, order = timed(scipy.sparse.csgraph.breadth_first_order, union, user, return_predecessors=False)
        peers["SciPy"].append(seconds)
        search = networkit.distance.BFS(in_networkit(union, setting.directed), user, storePaths=False)
        peers["NetworKit"].append(timed(search.run)[0])
        errors.append(abs(setting.p.reach(user, private) / (len(order) - 1) - 1))
    setting.compare(figure, "reach", setting.p.reach, peers)
    figure(setting.work, "mean error of reach", np.mean(errors), "%")
    figure(setting.work, "preparation", setting.seconds, "s")


def hops_by_scipy(union, user, targets):
    """Its search gives only a tree, and is far faster than its shortest paths. A target out of reach gets 0."""
    parents = scipy.sparse.csgraph.breadth_first_order(union, user)[1]
    hops, at = np.zeros(len(targets)), parents[targets]
    while (is_under_way := at >= 0).any():
        hops += is_under_way
        at = np.where(is_under_way, parents[at.clip(min=0)], -1)
    return hops


def test_distance(setting, figure):
    peers, stretches = {"SciPy": [], "NetworKit": [], "NetworKit from both ends": []}, []
    targets = setting.targets.tolist()
    for user, private, union in setting.unions(False):
        graph = in_networkit(union, False)
        search = networkit.distance.MultiTargetBFS(graph, user, targets)
        peers["NetworKit"].append(timed(search.run)[0])
        pair, seconds = networkit.distance.BidirectionalBFS(graph, user, targets[0], False), 0
        for target in targets:
            pair.setTarget(target)
            seconds += timed(pair.run)[0]
        peers["NetworKit from both ends"].append(seconds)
        seconds, exact = timed(hops_by_scipy, union, user, setting.targets)
        peers["SciPy"].append(seconds)
        exact[(exact == 0) & (setting.targets != user)] = np.inf
        found = setting.p.distance(user, private, setting.targets)
        assert ((exact <= found) & (found <= setting.p.stretch * exact)).all()
        stretches += list(found[counts := (exact > 0) & (exact < np.inf)] / exact[counts])
    query = f"distance to {TARGETS} targets"
    setting.compare(figure, query, functools.partial(setting.p.distance, targets=setting.targets), peers)
    figure(setting.work, "mean stretch", np.mean(stretches))
    figure(setting.work, "greatest stretch", max(stretches))


def ranks_by_scipy(backward, user):
    """Take as many steps as bring all but a hundredth of the walks to their end."""
    start = np.zeros(backward.shape[0])
    start[user] = 1
    ranks = start
    for _ in range(29):
        ranks = start + backward @ ranks
    return ranks / ranks.sum()


def test_similar(setting, figure):
    peers, shares = {"igraph": [], "SciPy": []}, {False: [], True: []}
    for user, private, union in setting.unions(setting.directed):
        graph = igraph.Graph(setting.n, edges_of(union, setting.directed).T, directed=setting.directed)
        seconds, exact = timed(graph.personalized_pagerank, reset_vertices=[user])
        peers["igraph"].append(seconds)
        backward = (scipy.sparse.diags_array(0.85 / union.sum(axis=1).clip(min=1)) @ union).T.tocsr()
        seconds, roughly = timed(ranks_by_scipy, backward, user)
        peers["SciPy"].append(seconds)
        assert np.abs(roughly - exact).sum() < 0.2
        exact, paths = np.array(exact), (union[[user]] @ union).toarray()[0]
        exact[user] = paths[user] = 0
        top, counts = setting.p.similar(user, private, measure="common_neighbors")
        np.testing.assert_equal((paths[top], counts), (np.sort(paths)[::-1][: len(top)],) * 2)
        for is_new, own in shares.items():
            exact[union[[user]].indices] *= not is_new
            top, _ = setting.p.similar(user, private, exclude_neighbors=is_new)
            own.append(exact[top].sum() / np.sort(exact)[-10:].sum())
    setting.compare(figure, "similar by PageRank", setting.p.similar, peers)
    by_paths = functools.partial(setting.p.similar, measure="common_neighbors")
    setting.compare(figure, "similar by common neighbours", by_paths, {})
    figure(setting.work, "mean share of the true top 10's mass", np.mean(shares[False]), "%")
    figure(setting.work, "the same, without the user's neighbours", np.mean(shares[True]), "%")


def test_cluster(setting, figure):
    """No peer has Pivot."""
    for user, private, union in setting.unions(False):
        pivot = setting.p.cluster(user, private)
        assert pivot == user or (union[user, pivot] and setting.p.clusters[pivot] == pivot)
    setting.compare(figure, "cluster", setting.p.cluster, {})
