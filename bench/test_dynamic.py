"""Closeness on changing and weighted graphs, the best vertices and groups, and the NetworkX backend."""

import functools
import time

import igraph
import networkit as nk
import networkx as nx
import numpy as np
import pytest
import rustworkx
import scipy.sparse.csgraph

import coresift as cs
from bench import graphs
from bench.jobs import fresh
from bench.size import sized

STAND_INS = {"email-Enron": "social", "astro-ph": "social", "facebook_combined": "social", "web-NotreDame": "web"}


@pytest.fixture
def load(request):
    """Returns a function that gives a file's graph, or without the files a generated one."""
    folder = request.config.option.data
    return lambda file, scale=1.0: (
        graphs.load(file, folder) if folder else graphs.load(STAND_INS[file], None, scale * sized(1, 0.2))
    )


def for_networkit(n, edges, weights=None, directed=False):
    graph, ends = nk.Graph(n, weights is not None, directed), tuple(edges.astype(np.uint64))
    graph.addEdges(ends if weights is None else (weights, ends))
    return graph


def timed(call, *arguments):
    start, result = time.perf_counter(), call(*arguments)
    return time.perf_counter() - start, result


def assert_exact(d):
    np.testing.assert_array_equal(d.farness(), cs.farness(d.graph))
    np.testing.assert_array_equal(d.harmonic(), cs.harmonic(d.graph))


def warm(g):
    """Return a new DynamicCloseness, after another has had every kernel compiled."""
    cs.DynamicCloseness(nx.cycle_graph(3000), recompute=False).apply([0, 0, 5], [1500, 9, 6], [1, 1, 0])
    return cs.DynamicCloseness(g)


def summary(figure, work, seconds):
    for name, statistic in [("median", np.median), ("mean", np.mean), ("worst", np.max)]:
        figure(work, f"{name} update", statistic(seconds), "s")
    return np.mean(seconds)


@pytest.mark.parametrize("file", [pytest.param("web-NotreDame", marks=pytest.mark.full), "email-Enron"])
def test_existing_edges(figure, load, file):
    n, edges = load(file)
    d, chosen = warm(graphs.as_graph(n, edges)), edges.T[np.random.default_rng(0).choice(edges.shape[1], 100)].tolist()
    seconds, updates = zip(*(timed(change, *edge) for edge in chosen for change in (d.delete, d.insert)), strict=True)
    ours = summary(figure, work := f"existing edges, {file}", seconds)
    figure(work, "searches avoided", 1 - np.mean([update.searches for update in updates]) / n, "%")
    d.apply(*zip(*chosen[:20], strict=True), "delete", "ignore")
    assert_exact(d)
    if file == "email-Enron":
        graph, kinds, seconds = for_networkit(n, edges), nk.dynamics.GraphEventType, []
        peer = nk.centrality.DynTopHarmonicCloseness(graph, 10).run()
        for edge in chosen:
            for change, kind in [(graph.removeEdge, kinds.EDGE_REMOVAL), (graph.addEdge, kinds.EDGE_ADDITION)]:
                change(*edge)
                seconds.append(timed(peer.update, nk.dynamics.GraphEvent(kind, *edge, 1))[0])
        np.testing.assert_allclose(
            peer.topkScoresList(), np.sort(cs.harmonic(graphs.as_graph(n, edges)))[:-11:-1], 1e-9
        )
        figure(work, "against NetworKit's top 10, by the means", np.mean(seconds) / ours, "×")


@pytest.mark.parametrize("file", [pytest.param("web-NotreDame", marks=pytest.mark.full), "email-Enron"])
def test_random_pairs(figure, load, file):
    n, edges = load(file)
    g = graphs.as_graph(n, edges)
    d, pairs, seconds, whole = warm(g), np.random.default_rng(0).integers(n, size=(5, 40, 2)).tolist(), [], []
    for some in pairs:  # in turns, so that both meet the same machine
        seconds += [timed(d.insert, *pair)[0] for pair in some]
        whole.append(timed(cs.farness, fresh(g))[0])
    ours = summary(figure, work := f"random pairs, {file}", seconds)
    figure(work, "against farness anew", np.median(whole) / ours, "×")
    assert_exact(d)


@pytest.mark.parametrize("file", ["email-Enron", pytest.param("astro-ph", marks=pytest.mark.full)])
class TestLeaders:
    def test_coresift_top(self, benchmark, record, load, file):
        g = graphs.as_graph(*load(file))
        _, scores = benchmark.pedantic(lambda: cs.top_closeness(fresh(g), 10), rounds=sized(9, 3), warmup_rounds=1)
        np.testing.assert_array_equal(scores, np.sort(cs.closeness(g))[:-11:-1])
        record("coresift", work=f"top 10, {file}")

    @pytest.mark.parametrize("first_heuristic", [True, False])
    def test_networkit_top(self, benchmark, record, load, file, first_heuristic):
        graph = for_networkit(*load(file))
        peer = benchmark.pedantic(
            lambda: nk.centrality.TopCloseness(graph, 10, first_heuristic, False).run(), rounds=sized(5, 3)
        )
        np.testing.assert_allclose(peer.topkScoresList(), cs.top_closeness(graphs.as_graph(*load(file)), 10)[1], 1e-9)
        record(f"NetworKit, first_heu={first_heuristic}", work=f"top 10, {file}")

    @staticmethod
    def graph(load, file, part):
        """NetworKit ignores what a group does not reach, so only on one component do both solve the same problem."""
        n, edges = load(file)
        if part == "whole":
            return n, edges
        matrix = scipy.sparse.coo_array((np.ones(edges.shape[1]), tuple(edges)), (n, n))
        component = scipy.sparse.csgraph.connected_components(matrix, directed=False)[1]
        kept = component == np.bincount(component).argmax()
        return int(kept.sum()), (np.cumsum(kept) - 1)[edges[:, kept[edges[0]]]]

    @pytest.mark.parametrize("part", ["whole", "largest component"])
    @pytest.mark.parametrize("library", ["coresift", "NetworKit"])
    def test_group(self, benchmark, record, load, file, part, library):
        n, edges = self.graph(load, file, part)
        g, graph = graphs.as_graph(n, edges), for_networkit(n, edges)
        calls = {
            "coresift": lambda: cs.group_closeness(fresh(g), 10).indices,
            "NetworKit": lambda: nk.centrality.GroupCloseness(graph, 10).run().groupMaxCloseness(),
        }
        picks = benchmark.pedantic(calls[library], rounds=sized(7, 3), warmup_rounds=1)
        matrix = scipy.sparse.coo_array((np.ones(edges.shape[1]), tuple(edges)), (n, n))
        cost = np.minimum(scipy.sparse.csgraph.dijkstra(matrix, False, picks, min_only=True), n).sum()
        ours = cs.group_closeness(g, 10).cost
        assert cost == ours if library == "coresift" else cost >= 0.999 * ours
        record(library, work=f"group of 10, {file}, {part}")


@functools.cache
def roads(folder):
    if folder:
        source, target, lengths = cs.read_graph(folder / "graphs" / "rome99.gr", weight=True).edges()
        return 3353, np.array([source, target]) - 1, lengths
    edges = graphs.roads(3600)
    edges = np.hstack([edges, edges[::-1], [np.arange(3600), np.arange(1, 3601) % 3600]])
    return 3600, edges, np.random.default_rng(0).integers(1, 500, edges.shape[1]).astype(float)


@pytest.mark.parametrize("library", ["coresift", "NetworKit", *sized(["igraph", "rustworkx"], [])])
def test_weighted(request, benchmark, record, library):
    n, edges, lengths = roads(request.config.option.data)
    g, reverse = cs.Graph.from_edges(*edges, lengths, True), for_networkit(n, edges[::-1], lengths, True)
    theirs, strengths = igraph.Graph(n, edges.T.tolist(), True), rustworkx.PyDiGraph()
    strengths.extend_from_weighted_edge_list(list(zip(*edges.tolist(), (1 / lengths).tolist(), strict=True)))
    calls = {
        "coresift": lambda: cs.closeness(fresh(g)),
        "NetworKit": lambda: (
            nk.centrality.Closeness(reverse, True, nk.centrality.ClosenessVariant.GENERALIZED).run().scores()
        ),
        "igraph": lambda: theirs.closeness(mode="in", weights=lengths),
        "rustworkx": lambda: list(rustworkx.newman_weighted_closeness_centrality(strengths, float).values()),
    }
    found, some = benchmark.pedantic(calls[library], rounds=sized(5, 3), warmup_rounds=1), range(0, n, 100)
    graph = nx.MultiDiGraph()
    graph.add_weighted_edges_from(zip(*edges.tolist(), lengths, strict=True))
    np.testing.assert_allclose(np.array(found)[some], [nx.closeness_centrality(graph, v, "weight") for v in some], 1e-9)
    record(library + " (one thread)" * (library == "igraph"), work="weighted, rome99")


@pytest.mark.parametrize("backend", ["coresift", "networkx"])
def test_backend(benchmark, record, load, backend):
    n, edges = load("facebook_combined", 0.1)
    graph = nx.empty_graph(n)
    graph.add_edges_from(edges.T.tolist())
    with nx.config(cache_converted_graphs=False):
        rounds = {"rounds": 9, "warmup_rounds": 1} if backend == "coresift" else {"rounds": 1}
        found = benchmark.pedantic(nx.closeness_centrality, (graph,), {"backend": backend}, **rounds)
    assert list(found.values()) == cs.closeness(graphs.as_graph(n, edges)).tolist()
    record(backend, work="nx.closeness_centrality, facebook_combined")
