"""Exact betweenness and eccentricity. Building a library's graph object is outside the timer. igraph has one thread."""

import math

import igraph
import networkit
import numpy as np
import pytest
import rustworkx

import coresift as cs
from bench import graphs
from bench.machine import median_seconds
from bench.size import sized
from coresift.graph.distances import FURTHER_PAYS_SOURCES

SOURCES = 2000  # from which igraph's time on the large graph is extrapolated


def loaded(data, folder, scale):
    if data in graphs.FILES and not folder:
        pytest.skip("needs --data")
    return graphs.load(data, folder, scale)


@pytest.mark.parametrize("data", sized(["email-Enron", "astro-ph"], ["social"]))
def test_betweenness(figure, folder, threads, data):
    n, edges = loaded(data, folder, 0.1)
    seconds, ours = median_seconds(lambda: cs.betweenness(graphs.as_graph(n, edges), normalized=False), 3)
    in_igraph, in_rustworkx, in_networkit = igraph.Graph(n, edges.T), rustworkx.PyGraph(), networkit.Graph(n)
    in_rustworkx.add_nodes_from(range(n))
    in_rustworkx.add_edges_from_no_data(list(map(tuple, edges.T.tolist())))
    in_networkit.addEdges(tuple(np.ascontiguousarray(edges, np.uint64)))
    networkit.setNumberOfThreads(threads)
    peers = {
        "igraph": in_igraph.betweenness,
        "NetworKit": lambda: np.array(networkit.centrality.Betweenness(in_networkit).run().scores()) / 2,
        "rustworkx": lambda: list(rustworkx.betweenness_centrality(in_rustworkx, normalized=False).values()),
    }
    figure(work := f"betweenness, {data}", "time", seconds, "s")
    times = []
    for peer, call in peers.items():
        their_seconds, theirs = median_seconds(call, 0)
        np.testing.assert_allclose(ours, theirs, 1e-9, 1e-9, equal_nan=False)
        figure(work, f"{peer}'s time", their_seconds, "s")
        times.append(their_seconds)
    figure(work, "against the fastest peer", min(times) / seconds, "×")


@pytest.mark.parametrize("edges", [False, True], ids=["vertices", "edges"])
def test_betweenness_with_lengths(figure, edges):
    n, ends = graphs.load("roads", None, sized(0.2, 0.03))
    lengths = np.random.default_rng(0).uniform(1, 3, ends.shape[1])
    g, peer = cs.Graph(np.arange(n), *ends.astype(np.uint32), lengths), igraph.Graph(n, ends.T)
    seconds, ours = median_seconds(lambda: cs.betweenness(g, edges=edges, normalized=False), 1)
    their_seconds, theirs = median_seconds(
        lambda: (peer.edge_betweenness if edges else peer.betweenness)(weights=lengths), 0
    )
    np.testing.assert_allclose(ours, theirs, 1e-3, 1, equal_nan=False)  # igraph lets lengths tie that nearly do
    figure(
        work := f"betweenness of {'edges' if edges else 'vertices'}, {n:,} generated crossings", "time", seconds, "s"
    )
    figure(work, "against igraph", their_seconds / seconds, "×")


@pytest.mark.parametrize("data", sized(["email-Enron", "NY roads"], ["social"]))
def test_eccentricity(figure, folder, data):
    n, edges = loaded(data, folder, 0.1)
    seconds, ours = median_seconds(lambda: cs.eccentricity(graphs.as_graph(n, edges)), 1)
    peer, some = (
        igraph.Graph(n, edges.T),
        np.random.default_rng(0).permutation(n)[: SOURCES if n < 10**5 else SOURCES // 10],
    )
    their_seconds, theirs = median_seconds(lambda: peer.eccentricity(some), 0)
    np.testing.assert_array_equal(ours[some], theirs)
    figure(work := f"eccentricity, {data}", "time", seconds, "s")
    figure(work, "against igraph, extrapolated", their_seconds * n / len(some) / seconds, "×")


@pytest.mark.parametrize("direction", ["in", "out"])
def test_directed_compression(figure, folder, monkeypatch, direction):
    """Without compression, and with one order for sources and targets, the search is that of 0.4.0."""
    if not folder:
        pytest.skip("needs --data")
    g = cs.read_graph(folder / "graphs" / graphs.FILES["web-NotreDame"], directed=True)
    seconds, found = median_seconds(lambda: cs.farness(g, direction=direction), sized(3, 0))
    monkeypatch.setattr("coresift.graph.search.SECOND_ORDER_PAYS_SOURCES", math.inf)
    plain_seconds, expected = median_seconds(lambda: cs.farness(g, direction=direction, compress=False), sized(3, 0))
    np.testing.assert_array_equal(found, expected)
    figure(work := f"farness, web-NotreDame, directed, {direction}", "time", seconds, "s")
    figure(work, "against no compression", plain_seconds / seconds, "×")


@pytest.mark.parametrize("measure", [cs.harmonic, cs.farness])
def test_further_compression(figure, folder, monkeypatch, measure):
    """With blocks and twins alone, the call is that of 0.4.0."""
    n, edges = loaded(data := sized("web-NotreDame", "web"), folder, 0.3)

    def timed(pays_from):
        monkeypatch.setattr("coresift.graph.distances.FURTHER_PAYS_SOURCES", pays_from)
        return median_seconds(lambda: measure(graphs.as_graph(n, edges), device="cpu"), sized(3, 1))

    (seconds, found), (plain_seconds, expected) = timed(sized(FURTHER_PAYS_SOURCES, 0)), timed(math.inf)
    np.testing.assert_array_equal(found, expected)
    figure(work := f"{measure.__name__}, {data}, undirected", "time", seconds, "s")
    figure(work, "against blocks and twins alone", plain_seconds / seconds, "×")
