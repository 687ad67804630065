import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings

import coresift as cs
from coresift.graph.follow import neighborhoods
from tests.graphs import any_graphs, skewed_graph, to_networkx, with_lengths

METHODS = ["salsa", "resource_allocation", "common_neighbors"]


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_scores_estimate_personalised_pagerank_of_those_not_followed(directed, weighted):
    g = skewed_graph(200, 500, directed, weighted)
    graph = to_networkx(g)
    users = np.array([v for v in graph if set(graph[v]) - {v}])[[0, 7, 21]]  # the others get popular vertices
    for user, labels, scores in zip(users, *cs.who_to_follow(g, users, 8, walks=200_000, damping=0.7), strict=True):
        exact = nx.pagerank(graph, 0.7, {user: 1}, tol=1e-12, max_iter=999)
        others = {v: rank for v, rank in exact.items() if v != user and v not in graph[user] and rank > 1e-9}
        labels, scores = labels[labels >= 0], scores[labels >= 0]
        assert len(labels) == min(len(others), 8)
        np.testing.assert_allclose(scores, [others[v] for v in labels], 0.1, 1e-4)
        assert sum(map(others.get, labels)) >= 0.98 * sum(sorted(others.values())[-8:])
        assert (np.diff(scores) <= 0).all()


def test_a_result_depends_only_on_the_user_and_the_seed(device):
    g = skewed_graph(weighted=True)
    users = g.labels[[5, 0, 5, 9]]
    found = cs.who_to_follow(g, users, walks=100, device=device)
    for i, user in enumerate(users):
        np.testing.assert_equal(cs.who_to_follow(g, user, walks=100), (found[0][i], found[1][i]))
    assert not np.array_equal(cs.who_to_follow(g, users, walks=100, random_state=1)[1], found[1])


def test_short_lists_are_padded(device):
    g = cs.Graph.from_edges(["a", "b"], ["b", "c"], directed=True)
    labels, scores = cs.who_to_follow(g, ["a", "b", "c"], 4, walks=50, device=device)
    assert labels.tolist() == [["c", None, None, None], [None] * 4, ["b", None, None, None]]
    assert np.isneginf(scores[:, 1:]).all()
    assert cs.who_to_follow(g, "b", 10**12, walks=50, device=device)[0].tolist() == []
    assert cs.who_to_follow(g, [], 2)[0].shape == (0, 2)
    assert cs.who_to_follow(nx.empty_graph(2), [0], 1, walks=5, device=device)[0].tolist() == [[-1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "jaccard"}, "method must be one of"),
        ({"method": "salsa", "walks": 5}, "walks goes with method='pagerank'"),
        ({"method": "common_neighbors", "weight": True}, "cannot use weight"),
        ({"k": 0}, "k must be at least 1"),
        ({"walks": 0}, "walks"),
        ({"walks": 2**40}, "walks must be at most"),
        ({"damping": 0}, "above 0"),
        ({"damping": 0.999999}, "steps"),
        ({"users": [0, 1], "k": 10**8}, "g has only 3 vertices"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        cs.who_to_follow(nx.path_graph(3), **{"users": 0} | options)


def stochastic(matrix):
    sums = matrix.sum(axis=1, keepdims=True)
    return matrix / np.where(sums > 0, sums, 1)


def dense_scores(graph, method, weight, circle=None):
    """Return every user's score for every vertex, and whom it follows, by dense products."""
    follows = nx.to_numpy_array(graph, weight=None) * (1 - np.eye(len(graph))) > 0
    strengths = nx.to_numpy_array(graph, weight=weight) * follows if weight else follows * 1.0
    out, degrees = stochastic(strengths), follows.sum(axis=1)
    if method == "common_neighbors":
        return follows * 1.0 @ follows, follows
    if method == "resource_allocation":
        return degrees[:, None] * out @ out, follows
    hubs = out @ stochastic(strengths.T) * (1 - np.eye(len(graph)))
    likeness = (hubs / np.sqrt(degrees.clip(min=1))).astype(np.float32)
    np.put_along_axis(hubs, np.argsort(-likeness, axis=1, kind="stable")[:, circle or len(graph) :], 0, axis=1)
    return stochastic(hubs) @ out, follows


def check_lists(graph, method, weight=None, circle=None):
    labels, scores = cs.who_to_follow(graph, list(graph), 4, method=method, weight=weight)
    expected, follows = dense_scores(graph, method, weight, circle)
    for user in graph:
        own = expected[user] if follows[user].any() else follows.mean(axis=0)
        own[follows[user]] = own[user] = 0
        listed = labels[user] >= 0
        np.testing.assert_allclose(scores[user][listed], own[labels[user][listed]], 1e-5, 1e-12)
        np.testing.assert_allclose(scores[user].clip(min=0)[: len(own)], np.sort(own)[::-1][:4], 1e-5, 1e-12)
        assert own[labels[user][listed]].all()


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=25)
@given(graph=with_lengths(any_graphs()))
def test_lists_match_dense_products(method, graph):
    check_lists(graph, method)
    if method != "common_neighbors" and graph.size():
        check_lists(graph, method, "length")


def test_only_the_circle_of_trust_recommends(monkeypatch):
    monkeypatch.setattr(neighborhoods, "CIRCLE_SIZE", 5)
    graph = nx.gnm_random_graph(40, 300, seed=0, directed=True)
    nx.set_edge_attributes(graph, dict(zip(graph.edges, np.random.default_rng(0).random(300), strict=True)), "w")
    check_lists(graph, "salsa", "w", circle=5)


def test_resource_allocation_is_that_of_networkx():
    graph = nx.les_miserables_graph()
    labels, scores = cs.who_to_follow(graph, "Marius", 99, method="resource_allocation", weight=None)
    pairs = [("Marius", v) for v in nx.non_neighbors(graph, "Marius")]
    expected = {v: score for _, v, score in nx.resource_allocation_index(graph, pairs) if score}
    assert dict(zip(labels, scores, strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize("method", ["auto", *METHODS])
@pytest.mark.parametrize(("directed", "weighted"), [(True, False), (False, True)])
def test_every_device_streams_to_the_same_lists(tmp_path, device, method, directed, weighted):
    g = skewed_graph(100, 500, directed, weighted)
    users = [*g.labels[::19], -5]
    expected = cs.who_to_follow(g, users, 3, method=method, device="cpu")
    if method == "auto" and device != "cpu":
        return np.testing.assert_equal(cs.who_to_follow(g, users, 3, device=device), expected)
    with cs.config(device=device, memory_limit="20kB"):
        found = cs.who_to_follow(cs.shard(g, tmp_path / "g", shards=3), users, 3, method=method)
    return np.testing.assert_equal(found, expected)


def test_auto_takes_the_method_that_suits_the_graph():
    """Friends of friends are friends; but across two sides, no path of two edges leads to a candidate."""
    friends = nx.random_geometric_graph(300, 0.1, seed=0)
    sides = nx.Graph((u, -v - 1) for edge in friends.edges for u, v in (edge, edge[::-1]))
    for graph, method in [(friends, "resource_allocation"), (sides, "salsa")]:
        g = cs.Graph.from_networkx(graph)
        for _ in range(2):  # the second call knows the choice
            np.testing.assert_equal(cs.who_to_follow(g, g.labels), cs.who_to_follow(g, g.labels, method=method))


@pytest.mark.parametrize("method", ["auto", "pagerank", *METHODS])
def test_new_users_get_the_popular_vertices(method):
    g = cs.Graph.from_edges(list("abcabdd"), list("xxxyydd"), directed=True)
    found = cs.who_to_follow(g, ["new", "d", "x"], 3, method=method)
    assert found[0].tolist() == [["x", "y", None], ["x", "y", None], ["y", None, None]]
    np.testing.assert_allclose(found[1][0, :2], [3 / 6, 2 / 6])
    assert found.to_frame()["user"].tolist() == ["new", "new", "d", "d", "x"]


def test_a_user_in_another_spelling_is_not_taken_for_new():
    with pytest.raises(TypeError, match="'1', but that vertex is known as 1"):
        cs.who_to_follow(nx.path_graph(3), "1")
