"""Exact closeness of all vertices. Building a library's graph object is outside the timer; all else is inside."""

import multiprocessing
import os

import igraph
import networkit
import numpy as np
import pytest
import rustworkx
import scipy.sparse.csgraph

import coresift as cs
from bench import graphs
from bench.size import sized

SLOW_FOR_PEERS = 2e10  # vertices × edges: past this a peer needs minutes
SAMPLE = 2000

_inherited = {}


@pytest.fixture(scope="module")
def graph(request, name):
    return graphs.load(name, request.config.option.data, sized(1, 0.25))


@pytest.fixture(scope="module")
def truth(graph):
    """coresift's farness, checked against SciPy on a sample. Each peer must then agree with it."""
    n, edges = graph
    found = cs.farness(graphs.as_graph(n, edges), device="cpu")
    sample = np.random.default_rng(0).choice(n, 50)
    matrix = scipy.sparse.csr_array((np.ones(edges.shape[1]), tuple(edges)), (n, n))
    distances = scipy.sparse.csgraph.shortest_path(matrix, directed=False, unweighted=True, indices=sample)
    np.testing.assert_array_equal(found.total[sample], distances.sum(axis=1, where=np.isfinite(distances)))
    return found


def is_large(graph):
    return graph[0] * graph[1].shape[1] > SLOW_FOR_PEERS


def rounds_for(graph):
    return 3 if graph[0] * graph[1].shape[1] < SLOW_FOR_PEERS / 20 else 1


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-12, equal_nan=False)


@pytest.mark.parametrize("compress", [None, False], ids=["default", "uncompressed"])
def test_coresift(benchmark, record, graph, truth, compress):
    def setup():
        return (graphs.as_graph(*graph),), {"compress": compress}

    found = benchmark.pedantic(cs.closeness, setup=setup, rounds=1 if is_large(graph) else 15)
    assert_close(found, truth.closeness(graph[0]))
    record("coresift" if compress is None else "coresift, compress=False")


def test_networkit(request, benchmark, record, graph, truth):
    if is_large(graph) and not request.config.option.whole:
        pytest.skip("NetworKit's Closeness takes no sample of vertices; --whole runs it in full")
    g = networkit.Graph(graph[0])
    for u, v in graph[1].T.tolist():
        g.addEdge(u, v)

    def run():
        return networkit.centrality.Closeness(g, True, networkit.centrality.ClosenessVariant.GENERALIZED).run().scores()

    assert_close(benchmark.pedantic(run, rounds=rounds_for(graph)), truth.closeness(graph[0]))
    record("NetworKit")


def _igraph_part(vertices):
    return _inherited["graph"].closeness(vertices)


def test_igraph(benchmark, record, graph, truth, threads):
    """igraph uses one thread, so it gets a process for each."""
    n, edges = graph
    _inherited["graph"] = igraph.Graph(n, edges.T.tolist())
    vertices = np.random.default_rng(0).permutation(n)[: SAMPLE if is_large(graph) else n]
    parts = [np.sort(part) for part in np.array_split(vertices, threads)]
    with multiprocessing.get_context("fork").Pool(threads) as pool:
        found = benchmark.pedantic(
            pool.map, (_igraph_part, [part.tolist() for part in parts]), rounds=rounds_for(graph)
        )
    found, vertices = np.concatenate(found), np.concatenate(parts)
    connected = truth.reached[vertices] > 0  # igraph gives a lone vertex NaN
    assert_close(found[connected], truth.closeness(n, wf_improved=False)[vertices][connected])
    record("igraph", n / len(vertices))


def test_rustworkx(request, benchmark, record, graph, truth, threads):
    if is_large(graph) or (rounds_for(graph) == 1 and not request.config.option.whole):
        pytest.skip("rustworkx's closeness takes no sample of vertices, and several times as long as the others")
    os.environ["RAYON_NUM_THREADS"] = str(threads)
    g = rustworkx.PyGraph()
    g.add_nodes_from(range(graph[0]))
    g.add_edges_from_no_data(list(map(tuple, graph[1].T.tolist())))
    found = benchmark.pedantic(rustworkx.closeness_centrality, (g,), rounds=1)
    assert_close([found[v] for v in range(graph[0])], truth.closeness(graph[0]))
    record("rustworkx")
