import itertools

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.csgraph
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from coresift.graph import distances
from tests.graphs import any_graphs, knotted_graphs, random_graph

KINDS = {
    "random": lambda: nx.gnm_random_graph(1300, 1700, seed=1),
    "directed": lambda: nx.gnm_random_graph(1100, 1800, seed=2, directed=True),
    "scale-free, directed, repeats": lambda: nx.scale_free_graph(1100, seed=3),
    "preferential": lambda: nx.dual_barabasi_albert_graph(1200, 1, 3, 0.5, seed=4),
    "small world": lambda: nx.watts_strogatz_graph(1100, 4, 0.02, seed=5),
    "geometric": lambda: nx.random_geometric_graph(1200, 0.04, seed=6),
    "grid": lambda: nx.grid_2d_graph(33, 34),
    "tree": lambda: nx.random_labeled_tree(700, seed=7),
    "acyclic": lambda: nx.gnc_graph(1100, seed=8),
    "caves": lambda: nx.connected_caveman_graph(40, 8),
    "bipartite": lambda: nx.bipartite.random_graph(30, 600, 0.05, seed=9),
}


def assert_equals_networkx(graph, **options):
    assert cs.closeness(graph, **options).tolist() == list(nx.closeness_centrality(graph).values())
    harmonic = nx.harmonic_centrality(graph)
    np.testing.assert_allclose(cs.harmonic(graph, **options), [harmonic[v] for v in graph], rtol=1e-12)


def test_a_directed_path(device):
    g = cs.Graph.from_edges([0, 1], [1, 2], directed=True)
    assert cs.closeness(g, device=device).tolist() == [0, 1 / 2, 2 / 3]
    assert cs.closeness(g, direction="out", device=device).tolist() == [2 / 3, 1 / 2, 0]
    assert cs.harmonic(g, device=device).tolist() == [0, 1, 3 / 2]


@pytest.mark.parametrize("compress", [False, True])
def test_components_and_a_lone_vertex(device, compress):
    g = scipy.sparse.coo_array(([1] * 6, ([0, 1, 1, 2, 3, 4], [1, 0, 2, 1, 4, 3])), shape=(6, 6))
    with cs.config(device=device):
        assert cs.closeness(g, compress=compress) == pytest.approx([4 / 15, 2 / 5, 4 / 15, 1 / 5, 1 / 5, 0], rel=1e-15)
        assert cs.closeness(g, compress=compress, wf_improved=False).tolist() == [2 / 3, 1, 2 / 3, 1, 1, 0]
        assert cs.farness(g, compress=compress).reached.tolist() == [2, 2, 2, 1, 1, 0]


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("n", [0, 1])
def test_one_vertex_and_none(device, n, compress):
    for measure in (cs.closeness, cs.harmonic):
        scores = measure(nx.empty_graph(n), compress=compress, device=device)
        np.testing.assert_array_equal(scores, np.zeros(n), strict=True)


@pytest.mark.parametrize(("vertices", "compress"), [(None, None), ([0], False)])
def test_farness_past_32_bits(vertices, compress):
    path = cs.Graph.from_edges(np.arange(92_682), np.arange(1, 92_683))
    assert cs.farness(path, vertices, compress=compress).total[0] == 4_295_022_903


@pytest.mark.parametrize("kind", KINDS)
def test_graphs_of_every_kind_equal_networkx(kind):
    graph = KINDS[kind]()
    assert_equals_networkx(graph, compress=True)
    for measure in (cs.closeness, cs.harmonic):
        np.testing.assert_array_equal(measure(graph, compress=False), measure(graph, compress=True))


@given(any_graphs(), st.booleans())
def test_small_graphs_equal_networkx(graph, compress):
    assert_equals_networkx(graph, compress=compress)
    backwards = graph.reverse() if graph.is_directed() else graph
    expected = nx.closeness_centrality(backwards, wf_improved=False)
    assert cs.closeness(graph, direction="out", wf_improved=False, compress=compress).tolist() == list(
        expected.values()
    )


@settings(max_examples=300)
@given(knotted_graphs(), st.data())
def test_compression_is_exact_for_any_subset(graph, data):
    assert_equals_networkx(graph, compress=True)
    chosen = data.draw(st.lists(st.sampled_from(sorted(graph)), max_size=5))
    places = [list(graph).index(v) for v in chosen]
    for measure in (cs.closeness, cs.harmonic):
        np.testing.assert_array_equal(measure(graph, chosen, compress=True), measure(graph, compress=False)[places])


@pytest.mark.parametrize(
    ("graph", "searched"),
    [(nx.balanced_tree(3, 4), 0), (nx.complete_graph(30), 0), (nx.complete_bipartite_graph(9, 20), 1)],
    ids=["tree", "clique", "biclique"],
)
def test_compression_leaves_little_to_search(monkeypatch, graph, searched):
    sizes, search = [], distances.search
    monkeypatch.setattr(distances, "search", lambda g, *args, **kw: sizes.append(g.n) or search(g, *args, **kw))
    cs.farness(graph, compress=True)
    assert sizes == [searched]


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("compress", [False, True])
def test_every_device_gives_the_bits_of_one_thread(device, directed, compress):
    g = random_graph(1900, 2600, directed)
    with cs.config(device="cpu", threads=1):
        expected = cs.farness(g, compress=False), cs.harmonic(g, compress=False)
    with cs.config(device=device, threads=5):
        np.testing.assert_array_equal(cs.farness(g, compress=compress), expected[0])
        np.testing.assert_array_equal(cs.harmonic(g, compress=compress), expected[1])


def test_a_large_subset_keeps_its_order_and_repeats():
    g = random_graph(6000, 9000)
    places = np.random.default_rng(0).integers(0, g.n_vertices, 9000)
    np.testing.assert_array_equal(cs.closeness(g, g.labels[places]), cs.closeness(g)[places])


def test_vertices_are_labels_not_positions():
    g = cs.Graph.from_edges([10, 20], [20, 10**15])
    assert cs.farness(g, [10**15, 20]).total.tolist() == [3, 2]
    assert cs.farness(g, 20).total.tolist() == [2]
    assert cs.farness(nx.path_graph(["ab", "a", "b"]), "ab").total.tolist() == [3]
    assert cs.farness(nx.grid_2d_graph(1, 3), [(0, 1)]).total.tolist() == [2]
    assert cs.farness(nx.grid_2d_graph(1, 3), (0, 1)).total.tolist() == [2]
    graph = nx.path_graph([0.5, "a", 7])
    assert cs.farness(graph, graph.nodes).total.tolist() == [3, 2, 3]
    assert cs.farness(graph, [0.5]).total.tolist() == [3]


@pytest.mark.parametrize("measure", [cs.farness, cs.closeness, cs.harmonic])
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"vertices": [1, 7]}, ValueError, "vertices holds 7, which is not a vertex"),
        ({"vertices": [-1]}, ValueError, "holds -1"),
        ({"vertices": ["1"]}, ValueError, "holds '1'.*labels are like 0"),
        ({"vertices": [0.5]}, ValueError, "vertices has 0.5"),
        ({"vertices": np.array([True, False, True])}, TypeError, "vertices .*not a mask"),
        ({"direction": "both"}, ValueError, "direction"),
        ({"compress": "no"}, TypeError, "compress"),
        ({"device": "gpu"}, ValueError, "device"),
        ({"client": "tcp://127.0.0.1:8786"}, TypeError, "client"),
        ({"g": [[0, 1], [1, 0]]}, TypeError, "g must be"),
        (
            {"g": cs.Graph.from_edges([0], [1], [-2.0])},
            ValueError,
            "length -2 from 0 to 1; a length must not be negative",
        ),
    ],
)
def test_bad_arguments_are_named(measure, options, error, message):
    with pytest.raises(error, match=message):
        measure(**{"g": nx.path_graph(3), **options})


def test_a_job_over_the_memory_limit_is_refused_with_its_size():
    g = random_graph(50_000, 100_000)
    with cs.config(memory_limit="2MB"), pytest.raises(cs.MemoryLimitError, match=r"needs \d+\.\d MB .* only 2\.0 MB"):
        cs.closeness(g)


def test_more_samples_than_vertices_with_float_labels():
    g = nx.path_graph([0.5, 1.5, 2.5])
    assert cs.closeness(g, samples=5).tolist() == cs.closeness(g).tolist()
    assert cs.closeness(g, [1.5], samples=5).tolist() == [1]


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("tidy", [False, True], ids=["loops and repeats", "sorted and simple"])
def test_preparing_on_several_threads_changes_nothing(monkeypatch, directed, tidy):
    monkeypatch.setattr("coresift.kernels.bfs.host.rows.MIN_JOB_EDGES", 1)
    monkeypatch.setattr("coresift.kernels.jobs.MIN_JOB_SECONDS", 1e-9)
    edges = (np.random.default_rng(0).random((2, 6000)) ** [[1], [9]] * 1500).astype(int)
    edges = np.unique(np.sort(edges[:, edges[0] != edges[1]], axis=0), axis=1) if tidy else edges
    g = cs.Graph.from_edges(*edges, directed=directed)
    matrix = scipy.sparse.coo_array((np.ones(g.n_edges), np.searchsorted(g.labels, edges)), [g.n_vertices] * 2)
    distances = scipy.sparse.csgraph.shortest_path(matrix, directed=directed, unweighted=True)
    with cs.config(threads=3):
        found = cs.farness(g, compress=True)
    np.testing.assert_array_equal(found.total, distances.sum(axis=0, where=np.isfinite(distances)))


def test_compression_that_would_remove_nothing_is_skipped(monkeypatch):
    ring = nx.circulant_graph(5000, [1, 2, 70])
    monkeypatch.setattr("coresift.kernels.bfs.host.split.block_graph", None)
    monkeypatch.setattr("coresift.kernels.bfs.host.twins.unmerge_sums", None)
    expected = sum(nx.single_source_shortest_path_length(ring, 0).values())
    assert set(cs.farness(ring, compress=True).total) == {expected}
    monkeypatch.setattr("coresift.kernels.bfs.host.blocks.find_blocks", None)
    assert set(cs.farness(ring).total) == {expected}


def test_a_vertex_that_meets_no_sample_is_not_scored_0():
    graph = nx.DiGraph([(0, leaf) for leaf in range(1, 200)])
    expected = list(nx.closeness_centrality(graph, wf_improved=False).values())
    assert cs.closeness(graph, samples=3, wf_improved=False).tolist() == expected
    assert cs.closeness(graph, samples=10**30, wf_improved=False).tolist() == expected


@given(
    st.lists(st.sets(st.integers(0, 5), max_size=3), min_size=6, max_size=6),
    st.lists(st.integers(0, 5), max_size=9),
    st.data(),
)
def test_directed_twins_change_no_sum(heads, copied, data):
    """Each copy of a vertex takes its arcs in, its arcs out, or both, and may be joined with it both ways."""
    graph = nx.DiGraph(dict(enumerate(heads)))
    for vertex in copied:
        copy, (takes_in, takes_out, joins) = len(graph), data.draw(st.tuples(*[st.booleans()] * 3))
        arcs = [(u, copy) for u in graph.predecessors(vertex) if takes_in]
        arcs += [(copy, u) for u in graph.successors(vertex) if takes_out] + [(copy, vertex), (vertex, copy)] * joins
        graph.add_node(copy)
        graph.add_edges_from(arcs)
    some = data.draw(st.none() | st.lists(st.sampled_from(list(graph)), min_size=1))
    for call, direction in itertools.product([cs.farness, cs.harmonic], ["in", "out"]):
        found, expected = (call(graph, some, direction=direction, compress=way) for way in (True, False))
        np.testing.assert_array_equal(found, expected)
