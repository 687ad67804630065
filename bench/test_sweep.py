"""Label propagation, core numbers, strong components and spanning forests in memory, and `sweep` from shards.

Each of coresift's runs gets a new Graph. The peers' graphs are built outside the timer. igraph has one thread.
"""

import functools
import hashlib
import shutil
import statistics
import time

import igraph
import networkit
import numpy as np
import pytest

import coresift as cs
from bench.processes import apart
from bench.size import sized
from bench.test_edges import edges_of
from bench.test_shards import write

NAMES = sized(["email-Enron", "web-NotreDame"], ["email-Enron"])
ROUNDS = sized(7, 3)
EDGES, PASSES = sized(100_000_000, 2_000_000), 10


class Contenders:
    """One graph, in the form of each library."""

    def __init__(self, name, folder, directed=False, weighted=False):
        self.n, edges = edges_of(name, folder, directed)
        self.title, self.directed, self.ends = name if folder else "generated", directed, edges.astype(np.uint32)
        self.weights = np.random.default_rng(0).random(edges.shape[1]) if weighted else None
        self.igraph = igraph.Graph(self.n, edges.T.tolist(), directed)
        self.networkit = networkit.Graph(self.n, weighted, directed)
        for edge in zip(*edges.tolist(), *([self.weights.tolist()] if weighted else []), strict=True):
            self.networkit.addEdge(*edge)

    def race(self, figure, work, ours, peers, rounds=ROUNDS):
        """Time the sides in turn, after one run each. Return each side's results."""
        seconds, results = {}, {}
        for number in range(rounds + 1):
            fresh = cs.Graph(np.arange(self.n), *self.ends, self.weights, self.directed)
            for who, call in {"coresift": functools.partial(ours, fresh, number), **peers}.items():
                start = time.perf_counter()
                result = call()
                if number:
                    seconds.setdefault(who, []).append(time.perf_counter() - start)
                    results.setdefault(who, []).append(result)
        medians = {who: statistics.median(times) for who, times in seconds.items()}
        for who, median in medians.items():
            figure(f"{work}, {self.title}", f"time of {who}", median, "s")
        figure(
            f"{work}, {self.title}", "speed over the faster peer", min(map(medians.get, peers)) / medians["coresift"]
        )
        return results


@pytest.fixture(params=NAMES)
def graph_of(request, folder):
    return functools.partial(Contenders, request.param, folder)


def test_label_propagation(figure, graph_of):
    """Quality is the median modularity, over coresift's seeds and the peers' runs."""
    g = graph_of()
    peers = {
        "igraph": g.igraph.community_label_propagation,
        "NetworKit": lambda: networkit.community.PLP(g.networkit).run(),
    }
    results = g.race(
        figure, "label propagation", lambda g, seed: cs.label_propagation(g, random_state=seed), peers, sized(5, 3)
    )
    results["igraph"] = [found.membership for found in results["igraph"]]
    results["NetworKit"] = [found.getPartition().getVector() for found in results["NetworKit"]]
    quality = {
        who: statistics.median(g.igraph.modularity(np.unique(labels, return_inverse=True)[1]) for labels in runs)
        for who, runs in results.items()
    }
    for who, modularity in quality.items():
        figure(f"label propagation, {g.title}", f"modularity of {who}", modularity)
    figure(f"label propagation, {g.title}", "modularity over NetworKit's", quality["coresift"] / quality["NetworKit"])


def test_core_numbers(figure, graph_of):
    g = graph_of()
    peers = {
        "igraph": g.igraph.coreness,
        "NetworKit": lambda: networkit.centrality.CoreDecomposition(g.networkit).run(),
    }
    results = g.race(figure, "core numbers", lambda g, _: cs.core_numbers(g), peers)
    assert results["coresift"][0].tolist() == results["igraph"][0] == results["NetworKit"][0].scores()


def test_strong_components(figure, graph_of):
    g = graph_of(directed=True)
    peers = {
        "igraph": lambda: igraph.GraphBase.connected_components(g.igraph),  # without wrapping the list
        "NetworKit": lambda: networkit.components.StronglyConnectedComponents(g.networkit).run(),
    }
    results = g.race(figure, "strong components", lambda g, _: cs.strong_components(g), peers)
    ours, theirs = results["coresift"][0].tolist(), results["igraph"][0]
    counts = {len(set(each)) for each in (ours, theirs, zip(ours, theirs, strict=True))}
    assert counts == {results["NetworKit"][0].numberOfComponents()}


def test_spanning_forest(figure, graph_of):
    """The weights are drawn uniformly."""
    g = graph_of(weighted=True)
    g.igraph.es["weight"] = g.weights.tolist()
    peers = {
        "igraph": lambda: g.igraph.spanning_tree("weight", return_tree=False),
        "NetworKit": lambda: networkit.graph.KruskalMSF(g.networkit).run(),
    }
    results = g.race(figure, "spanning forest", lambda g, _: cs.spanning_forest(g), peers, sized(5, 3))
    weights = results["coresift"][0].edges()[2]
    assert np.array_equal(np.sort(weights), np.sort(g.weights[results["igraph"][0]]))


def rank_on_edges(v):
    """PageRank as GraphChi runs it: each pass reads and writes the value of every edge."""
    total = 0.0
    for edge in v.in_edges:
        total += edge.value
    v.value = 0.15 + 0.85 * total
    for edge in v.out_edges:
        edge.value = v.value / len(v.out_edges)
    v.schedule()


def swept(folder, limit, threads):
    """Without a limit, the graph is in memory first. With one, opening the shards is part of the call."""

    def call(g):
        return cs.sweep(g, rank_on_edges, 1.0, np.float32(0), PASSES)

    with cs.config(threads=threads, memory_limit="200kB" if limit else None):
        call(cs.open_shards(folder.with_name("small")))
    g = None if limit else cs.open_shards(folder).load()
    with cs.config(threads=threads, memory_limit=limit):
        start = time.perf_counter()
        found = call(g or cs.open_shards(folder))
        seconds = time.perf_counter() - start
    digest = hashlib.sha256(found.vertex_values)
    digest.update(found.edge_values)
    return digest.hexdigest(), seconds


def sharded(folder, edges):
    write(path := folder.with_suffix(".parquet"), "graph", edges)
    with cs.config(memory_limit=max(edges * 3 // 2, 2**22)):
        size = cs.shard(path, folder, directed=True).nbytes
    path.unlink()
    return size


def test_sweep_from_shards(figure, tmp_path, threads):
    """Making the working copy is part of both times, and the page cache is warm."""
    work, folder = f"sweep, {EDGES:,} edges", tmp_path / "shards"
    sharded(tmp_path / "small", 20_000)
    limit = apart(sharded, folder, EDGES) // 4
    runs = [[apart(swept, folder, each, threads) for each in (None, limit)] for _ in range(sized(3, 1))]
    assert len({digest for pair in runs for digest, _ in pair}) == 1
    in_memory, from_shards = (statistics.median(seconds for _, seconds in side) for side in zip(*runs, strict=True))
    figure(work, "memory limit", limit, "bytes")
    figure(work, "time in memory", in_memory, "s")
    figure(work, "time from shards", from_shards, "s")
    figure(work, "time from shards over time in memory", from_shards / in_memory)
    shutil.rmtree(tmp_path)
