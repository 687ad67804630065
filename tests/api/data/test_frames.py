"""Frames go in wherever their files would, and a graph's everyday methods agree with NetworkX."""

import datetime

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from tests.graphs import edge_set

EDGES = {"weight": [2.5, 1, 4], "To": ["bo", "cy", "cy"], "note": [[1], [], [2, 3]], "From": ["ana", "bo", "ana"]}
DAY = datetime.datetime(2024, 1, 31)
RATED = {"movieId": [7, 8, 7, 9], "rating": [4.5, 3, 1, 5], "userId": ["a", "a", "b", "b"], "date": [DAY] * 4}


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def frame(request):
    return request.param


def listed(columns):
    return [None if column is None else column.tolist() for column in columns]


def test_a_frame_gives_the_graph_of_its_file(frame, tmp_path):
    pd.DataFrame(EDGES).to_parquet(path := tmp_path / "g.parquet")
    for options in [{}, {"weight": True, "directed": True}, {"source": "to", "target": 3, "weight": "WEIGHT"}]:
        found, expected = cs.Graph.from_frame(frame(EDGES), **options), cs.read_graph(path, **options)
        assert (listed(found.edges()), found.directed) == (listed(expected.edges()), expected.directed)
    assert edge_set(cs.Graph.from_frame(frame(EDGES))) == [("ana", "bo"), ("ana", "cy"), ("bo", "cy")]


def test_a_frame_stands_for_a_graph(frame, tmp_path):
    graph = nx.from_pandas_edgelist(pd.DataFrame(EDGES), "From", "To", "weight")
    assert cs.pagerank(frame(EDGES)) == pytest.approx(list(nx.pagerank(graph).values()), abs=1e-5)
    assert cs.closeness(frame(EDGES)).tolist() == [1, 1, 1]
    lengths = nx.closeness_centrality(graph, distance="weight")
    assert cs.closeness(frame(EDGES), weight="weight") == pytest.approx(list(lengths.values()))
    assert cs.triangles(frame(EDGES)).tolist() == [1, 1, 1]
    assert cs.DynamicCloseness(frame(EDGES)).n_edges == 3
    assert cs.shard(frame(EDGES), tmp_path / "s", directed=True).directed


def test_a_frame_gives_ratings_and_stands_for_them(frame, tmp_path):
    ratings = cs.Ratings.from_frame(frame(RATED))
    assert listed(ratings.to_arrays()) == [RATED[name] for name in ("userId", "movieId", "rating", "date")]
    assert cs.Ratings.from_frame(frame(RATED), value=False, time=False).values.tolist() == [1] * 4
    assert cs.guess_kind(frame(RATED)).reason == "the values are named 'rating'"
    for kind in (cs.ImplicitALS, cs.ExplicitALS):
        model = kind(factors=2).fit(frame(RATED))
        assert np.array_equal(model.user_factors, kind(factors=2).fit(ratings).user_factors)
    held_out = {"userId": ["a"], "movieId": [9], "rating": [5.0]}
    assert cs.evaluate(model, frame(held_out)) == cs.evaluate(model, cs.Ratings.from_arrays(*held_out.values()))
    assert cs.item_similarity(frame(RATED)).recommend("a")[0].tolist() == [9]
    assert sum(part.n_ratings for part in cs.split(frame(RATED))) == 4
    assert cs.shard(frame(RATED), tmp_path / "s", "ratings").n_ratings == 4


def test_a_bad_row_of_a_frame_is_named(frame):
    gappy = frame({"from": [1, None, 3], "to": [2, 2, 2]})
    with pytest.raises(cs.InputError, match="row 1: column 'from': expected an id") as refusal:
        cs.Graph.from_frame(gappy)
    assert (refusal.value.file, refusal.value.row, refusal.value.option) == (None, 1, "skip_missing")
    assert edge_set(cs.Graph.from_frame(gappy, skip_missing=True)) == [(1, 2), (3, 2)]


def test_what_is_particular_to_each_library():
    assert edge_set(cs.Graph.from_frame(pd.DataFrame([[5, 6, "x"], [6, 7, 0.5]]))) == [(5, 6), (6, 7)]
    counts = pd.DataFrame(RATED).groupby(["userId", "movieId"]).size().to_frame("plays")
    assert listed(cs.Ratings.from_frame(counts).to_arrays()[:2]) == [list("aabb"), [7, 8, 7, 9]]
    for categories in (
        pd.DataFrame(RATED).astype({"userId": "category"}),
        pl.DataFrame(RATED).cast({"userId": pl.Categorical}),
    ):
        assert cs.Ratings.from_frame(categories).user_ids.tolist() == ["a", "b"]
    with pytest.raises(TypeError, match="'from' holds values of several types"):
        cs.Graph.from_frame(pd.DataFrame({"from": [1, "a"], "to": [2, 3]}))
    with pytest.raises(TypeError, match="must be a pandas, polars or Arrow table, not dict"):
        cs.Graph.from_frame(EDGES)
    assert cs.Graph.from_frame(pd.DataFrame({"source": [], "target": []})).n_vertices == 0


@pytest.mark.parametrize(
    ("library", "kind"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame), ("pyarrow", pa.Table)]
)
def test_frames_come_out(library, kind):
    g = cs.Graph.from_frame(pa.table(EDGES), weight=True, directed=True)
    vertices = g.to_frame(library, degree=g.degree("out"), age={"cy": 3, "bo": 2, "ana": 1})
    assert isinstance(vertices, kind)
    assert pa.table(vertices).to_pydict() == {"vertex": ["ana", "bo", "cy"], "degree": [2, 1, 0], "age": [1, 2, 3]}
    assert listed(cs.Graph.from_frame(g.to_edge_frame(library), weight=True).edges()) == listed(g.edges())
    follows = pa.table(cs.who_to_follow(cs.Graph.from_edges([1, 2], [2, 3], directed=True), [1, 2]).to_frame(library))
    assert follows.select(["user", "follow"]).to_pylist() == [{"user": 1, "follow": 3}]
    with pytest.raises(ValueError, match="score must be one value for each of the 3 vertices"):
        g.to_frame(library, score=[1, 2])


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(1, 4)), min_size=1), st.booleans())
def test_everyday_methods_agree_with_networkx(edges, directed):
    g = cs.Graph.from_edges(*zip(*edges, strict=True), directed=directed)
    graph = nx.MultiDiGraph() if directed else nx.MultiGraph()
    graph.add_nodes_from(labels := g.labels.tolist())
    graph.add_weighted_edges_from(edges)
    views = {"both": graph.degree} | ({"in": graph.in_degree, "out": graph.out_degree} if directed else {})
    for direction, view in views.items():
        assert g.degree(direction).tolist() == [degree for _, degree in view]
        assert g.degree(direction, weighted=True).tolist() == [degree for _, degree in view(weight="weight")]
    for v in labels:
        assert g.neighbors(v).tolist() == sorted(graph.neighbors(v))
        assert g.neighbors(v, "in").tolist() == sorted(graph.predecessors(v) if directed else graph.neighbors(v))
        assert g.neighbors(v, "both").tolist() == sorted(set(nx.all_neighbors(graph, v)))
    assert g.to_sparse().toarray().tolist() == nx.to_numpy_array(graph).tolist()
    converted = g.to_networkx()
    assert (list(converted), converted.number_of_edges(), converted.is_directed()) == (labels, len(edges), directed)
    assert converted.is_multigraph() == (len(edges) > len(set(graph.edges())))
    assert nx.to_numpy_array(converted).tolist() == nx.to_numpy_array(graph).tolist()
    for repeats, combine in [("sum", sum), ("min", min), ("max", max)]:
        expected = nx.to_numpy_array(graph, multigraph_weight=combine) * (1 - np.eye(len(labels)))
        simple = g.simple(repeats=repeats)
        assert (simple.to_sparse().toarray().tolist(), simple.to_networkx().is_multigraph()) == (
            expected.tolist(),
            False,
        )
    bare = cs.Graph.from_edges(*g.edges()[:2], directed=directed).simple(directed=False)
    assert edge_set(bare) == sorted({(min(u, v), max(u, v)) for u, v, _ in edges if u != v})
