"""Which weights a call reads, from each kind of graph."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given

import coresift as cs
from tests.graphs import any_graphs, skewed_graph, with_lengths

KARATE = nx.karate_club_graph()
MATRIX = nx.to_scipy_sparse_array(KARATE)
WEIGHTED, BARE = cs.Graph.from_networkx(KARATE, weight=True), cs.Graph.from_networkx(KARATE)

BY_STRENGTHS = {
    "pagerank": cs.pagerank,
    "who_to_follow": lambda g, **options: cs.who_to_follow(g, labels_of(g)[0], walks=200, **options),
    "aggregate_messages": lambda g, **options: cs.aggregate_messages(g, None, weights, "max", "none", **options),
    "pregel": lambda g, **options: cs.pregel(g, np.zeros(len(labels_of(g))), weights, "max", **options),
}
BY_LENGTHS = {
    "farness": cs.farness,
    "closeness": cs.closeness,
    "sampled": lambda g, **options: cs.closeness(g, samples=5, **options),
    "harmonic": cs.harmonic,
    "top_closeness": lambda g, **options: cs.top_closeness(g, 3, **options),
}
BY_HOPS = {
    "group_closeness": lambda g, **options: cs.group_closeness(g, 3, **options).gains,
    "DynamicCloseness": lambda g, **options: cs.DynamicCloseness(g, **options).closeness(),
}


def labels_of(g):
    return getattr(g, "labels", BARE.labels)


def weights(source, target, weights):
    return weights


@pytest.mark.parametrize("g", [KARATE, MATRIX], ids=["NetworkX", "SciPy"])
@pytest.mark.parametrize("options", [{}, {"weight": None}, {"weight": "weight"}])
def test_pagerank_reads_weights_as_networkx_does(g, options):
    expected = nx.pagerank(KARATE, tol=1e-13, max_iter=999, **options)
    assert np.abs(cs.pagerank(g, **options) - list(expected.values())).sum() < 1e-6


@given(with_lengths(any_graphs()))
def test_a_named_attribute_serves_as_strength_and_as_length(graph):
    ranks = nx.pagerank(graph, 0.5, tol=1e-13, max_iter=999, weight="length")
    assert np.abs(cs.pagerank(graph, damping=0.5, weight="length") - list(ranks.values())).sum() < 1e-6
    scores = nx.closeness_centrality(graph, distance="length")
    np.testing.assert_allclose(cs.closeness(graph, weight="length"), list(scores.values()), 1e-9)


@pytest.mark.parametrize("name", [*BY_STRENGTHS, *BY_LENGTHS])
def test_one_graph_serves_with_and_without_its_weights(name):
    call = (BY_STRENGTHS | BY_LENGTHS)[name]
    weighted, bare = call(WEIGHTED), call(BARE)
    assert not np.array_equal(weighted, bare)
    for g in (KARATE, MATRIX, WEIGHTED):
        np.testing.assert_allclose(call(g, weight=True), weighted, 1e-12)
        np.testing.assert_allclose(call(g, weight=None), bare, 1e-12)
        np.testing.assert_allclose(call(g), weighted if name in BY_STRENGTHS or g is WEIGHTED else bare, 1e-12)


@pytest.mark.parametrize("call", BY_HOPS.values(), ids=BY_HOPS)
def test_a_call_on_hops_ignores_weights_only_if_told_or_as_networkx_does(call):
    for found in (call(KARATE), call(MATRIX), call(WEIGHTED, weight=None)):
        np.testing.assert_array_equal(found, call(BARE))
    for g, options in [(WEIGHTED, {}), (KARATE, {"weight": True})]:
        with pytest.raises(ValueError, match="counts hops; pass weight=None"):
            call(g, **options)


@pytest.mark.parametrize("directed", [False, True])
def test_shards_may_drop_their_weights(tmp_path, directed):
    g = skewed_graph(60, 300, directed, weighted=True)
    shards, bare = cs.shard(g, tmp_path / "g"), cs.Graph.from_edges(*g.edges()[:2], directed=directed)
    for call in (*BY_STRENGTHS.values(), cs.closeness):
        np.testing.assert_equal(call(shards, weight=None), call(bare))


def test_calls_that_ignore_weights_do_not_read_them():
    graph = nx.Graph([(0, 1, {"weight": "heavy"})])
    assert cs.connected_components(graph).tolist() == cs.triangles(graph).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("g", "weight", "error", "message"),
    [
        (BARE, True, ValueError, "g has no weights"),
        (WEIGHTED, "km", ValueError, "pass weight=True"),
        (MATRIX, "km", ValueError, "pass weight=True"),
        (KARATE, "km", ValueError, "no edge has that attribute"),
        (KARATE, np.ones(78), TypeError, "weight must be"),
    ],
)
def test_weights_that_are_not_there(g, weight, error, message):
    with pytest.raises(error, match=message):
        cs.pagerank(g, weight=weight)
