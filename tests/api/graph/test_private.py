import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from coresift.kernels.bfs.host import labels
from tests.graphs import any_graphs, grid_edges, random_edges, skewed_graph


@st.composite
def cases(draw):
    """A public graph, a user, its private edges with loops and repeats, and the simple union of them all."""
    graph = draw(any_graphs())
    vertices = st.sampled_from(list(graph))
    user, friends = draw(vertices), draw(st.lists(vertices, max_size=4))
    edges = [(user, v) for v in friends]
    edges += draw(
        st.lists(st.tuples(st.sampled_from([user, *friends]), vertices).filter(lambda _: friends), max_size=5)
    )
    edges = [edge[::-1] if not graph.is_directed() and draw(st.booleans()) else edge for edge in edges]
    edges = draw(st.permutations(edges))
    union = (nx.DiGraph if graph.is_directed() else nx.Graph)(graph)
    union.add_edges_from(edges)
    union.remove_edges_from(list(nx.selfloop_edges(union)))
    return graph, user, ([u for u, _ in edges], [v for _, v in edges]), union


@settings(max_examples=60)
@given(cases(), st.sampled_from([1, 3, 9]))
def test_answers_are_those_of_the_union(case, stretch):
    graph, user, private, union = case
    p = cs.PublicPrivate(graph, stretch=stretch, damping=0.3)
    assert p.reach(user, private) == len(nx.descendants(union, user))

    hops = nx.shortest_path_length(union.to_undirected(), user)
    exact, found = np.array([hops.get(v, np.inf) for v in graph]), p.distance(user, private, list(graph))
    assert ((exact <= found) & (found <= stretch * exact)).all()

    matrix = nx.to_numpy_array(union, weight=None)
    for is_new in (False, True):
        paths = matrix[user] @ matrix * (1 - is_new * matrix[user])
        top, counts = p.similar(user, private, 99, measure="common_neighbors", exclude_neighbors=is_new)
        assert dict(zip(top, counts, strict=True)) == {v: n for v, n in enumerate(paths) if n and v != user}


@settings(max_examples=40)
@given(cases())
def test_the_cluster_is_that_of_pivot_with_the_users_own_edges(case):
    graph, user, private, _ = case
    p = cs.PublicPrivate(graph, damping=0)

    def pivots(graph):
        found = {}
        for v in np.argsort(p._prepared.ranks).tolist():
            if v not in found:
                found |= {u: v for u in [v, *graph[v]] if u not in found}
        return [found[v] for v in graph]

    seen = nx.Graph(graph.to_undirected())
    assert p.clusters.tolist() == pivots(seen)
    seen.add_edges_from(edge for edge in zip(*private, strict=True) if edge[0] == user or edge[1] == user)
    assert p.cluster(user, private) == pivots(seen)[user]


def batch_for(g, count=20):
    rng = np.random.default_rng(0)
    users, friends, others = rng.choice(g.labels, count), *rng.choice(g.labels, (2, count, 4))
    return users, [(np.r_[[u] * 4, own], np.r_[own, far]) for u, own, far in zip(users, friends, others, strict=True)]


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("is_new", [False, True])
def test_similar_estimates_pagerank_in_the_union(directed, is_new):
    public = nx.gnm_random_graph(400, 700, seed=0, directed=directed)
    p, shares, errors = cs.PublicPrivate(public), [], []
    for user, private in zip(*batch_for(p), strict=True):
        union = nx.compose(public, type(public)(list(zip(*private, strict=True))))
        exact = np.array(list(nx.pagerank(union, personalization={user: 1}, tol=1e-9).values()))
        exact[[user, *(union[user] if is_new else [])]] = 0
        top, scores = p.similar(user, private, exclude_neighbors=is_new)
        shares.append(exact[top].sum() / np.sort(exact)[-10:].sum())
        errors.append(np.mean(abs(scores / exact[top] - 1)))
    assert np.mean(shares) > 0.98
    assert np.mean(errors) < 0.15


def test_sketches_estimate_reach():
    """Without a large strong component, nothing is counted exactly."""
    edges = np.sort(random_edges(3000, 12_000), axis=0)
    g, graph = cs.Graph.from_edges(*edges, directed=True), nx.DiGraph(edges.T.tolist())
    users, private = batch_for(g, 30)
    exact = np.array(
        [
            len({*own[1], user}.union(*(nx.descendants(graph, v) for v in [user, *own[1]]))) - 1
            for user, own in zip(users, private, strict=True)
        ]
    )
    assert np.median(exact) > 4 * 128
    ratios = [
        cs.PublicPrivate(g, sketch_size=128, damping=0, random_state=s).reach(users, private) / exact for s in range(20)
    ]
    assert 0.01 < np.mean(abs(np.array(ratios) - 1)) < 1 / 128**0.5
    assert np.mean(ratios) == pytest.approx(1, abs=0.04)


def test_the_stretch_holds_on_deep_graphs_with_small_bunches(monkeypatch):
    monkeypatch.setattr(labels, "ARCS_PER_TICK", 5000)  # so that the searches are taken up again many times
    ends = np.hstack([grid_edges(30, 30), [np.arange(899, 3000), np.arange(900, 3001)]])
    p, graph = cs.PublicPrivate(cs.Graph.from_edges(*ends), stretch=5, damping=0), nx.Graph(ends.T.tolist())
    assert len(p._prepared.bunches.columns) < 2 * 3 * 3001 ** (4 / 3)
    for user in (0, 465, 2000):
        exact = np.array(sorted(nx.shortest_path_length(graph, user).items()))[:, 1]
        found = p.distance(user, None, p.labels)
        assert ((exact <= found) & (found <= 5 * exact)).all()


def answers(p, user, private):
    similar = [p.similar(user, private, 3, measure=measure) for measure in ("pagerank", "common_neighbors")]
    near = p.distance(user, private, p.labels[:30])
    return p.reach(user, private), near, p.cluster(user, private), *similar[0], *similar[1]


def saved(p):
    p.save(file := io.BytesIO())
    return dict(np.load(io.BytesIO(file.getvalue())))


@pytest.mark.parametrize("directed", [False, True])
def test_one_users_edges_never_show_in_anothers_answer_or_in_the_file(directed):
    p = cs.PublicPrivate(skewed_graph(directed=directed), sketch_size=8)
    before, (users, private) = saved(p), batch_for(p, 200)
    users[1], private[1], private[2] = users[0], None, ([], [])
    with cs.config(threads=2):
        together = answers(p, users, private)
    with pytest.raises(ValueError, match="beyond two hops"):
        p.reach(p.labels[0], (p.labels[[0, 2]], p.labels[[1, 3]]))
    with ThreadPoolExecutor(2) as pool:
        alone = list(pool.map(lambda i: answers(p, users[i], private[i]), range(199, -1, -1)))[::-1]
    np.testing.assert_equal(tuple(map(np.array, zip(*alone, strict=True))), together)
    np.testing.assert_equal(saved(p), before)
    np.testing.assert_equal(
        answers(p, users[3:9], dict(zip(users[8:2:-1], private[8:2:-1], strict=True)))[1], together[1][3:9]
    )


def test_every_device_prepares_the_same(device):
    g, options = skewed_graph(40, 100, directed=True), {"vector_size": 4, "damping": 0.4}
    np.testing.assert_equal(saved(cs.PublicPrivate(g, device=device, **options)), saved(cs.PublicPrivate(g, **options)))


@pytest.mark.parametrize("directed", [False, True])
def test_a_saved_one_gives_the_same_answers(tmp_path, directed):
    source, target, _ = skewed_graph().edges()
    p = cs.PublicPrivate(cs.Graph.from_edges(source.astype(str), target.astype(str), directed=directed), sketch_size=4)
    p.save(tmp_path / "p.npz")
    for other in (cs.PublicPrivate.load(tmp_path / "p.npz"), pickle.loads(pickle.dumps(p))):
        np.testing.assert_equal(answers(other, *batch_for(p)), answers(p, *batch_for(p)))
        assert repr(other) == repr(p)


def test_a_damaged_or_newer_file_is_refused(tmp_path):
    arrays = saved(cs.PublicPrivate(nx.gnm_random_graph(30, 40, seed=0, directed=True)))
    for name, array in arrays.items():
        too_large = [array + 1000] if array.dtype.kind in "iu" and name not in ("labels", "header") else []
        for wrong in [array[:-1], *too_large] if len(array) else []:
            np.savez(tmp_path / "p.npz", **arrays | {name: wrong})
            with pytest.raises(ValueError, match="is damaged"):
                cs.PublicPrivate.load(tmp_path / "p.npz")
    np.savez(tmp_path / "p.npz", **arrays | {"header": np.frombuffer(b'{"public_private": 2}', np.uint8)})
    with pytest.raises(ValueError, match="format version 2"):
        cs.PublicPrivate.load(tmp_path / "p.npz")


def test_single_labels_and_empty_batches():
    p = cs.PublicPrivate(nx.grid_2d_graph(1, 9), stretch=1)
    assert p.distance((0, 0), ([(0, 0)], [(0, 7)]), (0, 8)) == 2
    p = cs.PublicPrivate(nx.path_graph(9), stretch=1)
    assert p.distance([0, 1], [(0, 7), None], 8).tolist() == [2, 7]
    assert [len(answer) for answer in answers(p, [], [])] == [0] * 7


@pytest.mark.parametrize(
    ("user", "private", "message"),
    [
        (9, None, "user holds 9, which is not a vertex"),
        (0, ([0], [9]), "private holds 9, which is not a vertex"),
        (0, ([0], [1.5]), "not an exact integer"),
        (0, ([0, 0], [1]), "2 sources, but 1 targets"),
        (0, ([0, 2, 3], [2, 3, 4]), "from 3 to 4, beyond two hops of 0"),
        (0, [(0, 1), (0, 2), (0, 3)], "must be a pair"),
        ([0, 1], [([0], [2])], "for each of 2 users"),
        ([0, 1], [([0], [2]), ([2], [3])], "beyond two hops of 1"),
        ([0, 1], [([0, 0], [2]), ([1], [3, 4])], "2 sources, but 1 targets"),
    ],
)
def test_bad_queries(user, private, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cs.PublicPrivate(nx.path_graph(5)).reach(user, private)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stretch": 2}, "must be odd"),
        ({"sketch_size": 1}, "at least 2"),
        ({"g": nx.empty_graph(0)}, "no vertices"),
        ({"g": skewed_graph(weighted=True)}, "pass weight=None"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        cs.PublicPrivate(**{"g": nx.path_graph(3)} | options)
