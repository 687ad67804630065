import networkx as nx
import numpy as np
import pytest

import coresift as cs
from tests.graphs import skewed_graph, to_networkx


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_scores_estimate_personalised_pagerank_of_those_not_followed(directed, weighted):
    g = skewed_graph(200, 500, directed, weighted)
    graph, users = to_networkx(g), g.labels[[0, 7, 21]]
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
    assert labels.tolist() == [["c", None, None, None], [None] * 4, [None] * 4]
    assert np.isneginf(scores.ravel()[1:]).all()
    assert cs.who_to_follow(g, "c", 10**12, walks=50, device=device)[0].tolist() == []
    assert cs.who_to_follow(g, [], 2)[0].shape == (0, 2)
    assert cs.who_to_follow(nx.empty_graph(2), [0], 1, walks=5, device=device)[0].tolist() == [[-1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"users": 7}, "users holds 7"),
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
