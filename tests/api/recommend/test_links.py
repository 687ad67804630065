"""`split` and `evaluate` on a graph's edges."""

import networkx as nx
import numpy as np
import pytest

import coresift as cs
from tests.graphs import edge_set, skewed_graph, to_networkx


def pairs_of(g):
    return {(u, v) if g.directed else frozenset((u, v)) for u, v in edge_set(g) if u != v}


@pytest.mark.parametrize("directed", [False, True])
def test_a_pair_is_held_out_with_all_its_edges(directed):
    g = skewed_graph(directed=directed, weighted=True)
    train, test = cs.split(g, 0.1)
    assert sorted(edge_set(train) + edge_set(test)) == edge_set(g)
    assert not pairs_of(train) & pairs_of(test)
    assert len(pairs_of(test)) == round(0.1 * len(pairs_of(g)))
    assert all(u != v for u, v in edge_set(test))
    assert train.edges()[2].sum() + test.edges()[2].sum() == pytest.approx(g.edges()[2].sum())
    np.testing.assert_equal((train.labels, test.labels, test.directed), (g.labels, g.labels, directed))

    backwards = cs.Graph.from_edges(*(column[::-1] for column in g.edges()), directed)
    assert edge_set(cs.split(backwards, 0.1)[1]) == edge_set(test)
    assert edge_set(cs.split(g, 0.1, random_state=1)[1]) != edge_set(test)


def test_edges_have_no_times():
    with pytest.raises(ValueError, match="split at random"):
        cs.split(nx.path_graph(3), method="time")


@pytest.mark.parametrize("directed", [False, True])
def test_lists_are_scored_for_their_own_users(directed):
    g = skewed_graph(directed=directed)
    train, test = cs.split(g)
    users, wanted = g.labels[::2], to_networkx(test)
    lists = cs.who_to_follow(train, users, 8)
    hits = [(len(set(top[:5]) & set(wanted[u])), len(wanted[u])) for u, top in zip(users, lists[0], strict=True)]
    n_hits, n_relevant = np.array([pair for pair in hits if pair[1]]).T
    scores = cs.evaluate(lists, test, 5)
    assert scores["recall"] == pytest.approx(np.mean(n_hits / n_relevant))
    assert scores["precision"] == pytest.approx(np.mean(n_hits / 5))
    assert scores["recall"] > 0
    assert cs.evaluate(lists, g, 5, train=train) == scores
    assert cs.evaluate(lists, wanted, 5) == scores
    with pytest.raises(ValueError, match="no relevant item"):
        cs.evaluate(lists, train, train=train)


def test_a_scoring_function_gets_what_the_same_lists_get():
    train, test = cs.split(cs.Graph.from_networkx(nx.gnp_random_graph(40, 0.6, seed=0)))
    paths = (train.to_sparse() @ train.to_sparse()).toarray()
    lists = cs.who_to_follow(train, train.labels, method="common_neighbors")
    assert cs.evaluate(lambda users: paths[users], test, 3, train=train) == pytest.approx(cs.evaluate(lists, test, 3))
    popular = cs.evaluate(lambda users: [train.degree()] * len(users), test, 3, train=train)
    assert cs.evaluate(lists, test, 3, train=train, baseline=True) == pytest.approx(popular)


def test_the_lists_of_a_model_score_as_the_model():
    ends = np.random.default_rng(0).integers(0, 30, (2, 300))
    train, test = cs.split(cs.Ratings.from_arrays(ends[0], ends[1].astype(str)))
    model = cs.PopularItems().fit(train)
    assert cs.evaluate(model.recommend(train.user_ids), test) == pytest.approx(cs.evaluate(model, test))
