import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from tests.graphs import edge_set


class Tensor:
    """Offers DLPack and nothing else, as an array on a GPU does."""

    def __init__(self, values):
        self.__dlpack__ = np.array(values).__dlpack__


def strided(values):
    return np.repeat(np.array(values, np.int16), 2)[::2]


COLUMNS = [list, tuple, iter, np.array, pd.Series, pd.Categorical, pd.array, pa.array, lambda v: np.array(v, object)]


@pytest.mark.parametrize(
    "column", [*COLUMNS, Tensor, strided, lambda v: np.array(v, float), lambda v: np.array(v, ">u8")]
)
def test_integer_ids_from_any_container(column):
    g = cs.Graph.from_edges(column([30, 10]), column([20, 30]))
    np.testing.assert_array_equal(g.labels, np.array([10, 20, 30]), strict=True)
    assert edge_set(g) == [(10, 30), (30, 20)]


@pytest.mark.parametrize("column", [*COLUMNS, lambda v: np.array(v, np.dtypes.StringDType())])
def test_text_ids_from_any_container(column):
    g = cs.Graph.from_edges(column(["7", "é"]), column(["007", "7"]))
    assert g.labels.tolist() == ["007", "7", "é"]
    assert edge_set(g) == [("7", "007"), ("é", "7")]


@given(
    st.lists(
        st.tuples(
            *[st.integers() | st.integers(-3, 3) | st.text("aé \ud800", max_size=2) | st.tuples(st.integers(0, 2))] * 2
        )
    )
)
def test_any_ids_come_back_as_they_went_in(pairs):
    g = cs.Graph.from_edges([u for u, _ in pairs], [v for _, v in pairs])
    assert list(zip(*(end.tolist() for end in g.edges()[:2]), strict=True)) == pairs
    assert g.n_vertices == len({v for pair in pairs for v in pair})


def test_the_widest_integers():
    ids = [-(2**63), 10**15, 2**63 - 1]
    assert cs.Graph.from_edges(ids, ids[::-1]).labels.tolist() == ids
    assert cs.Graph.from_edges(np.array([2**64 - 1], np.uint64), [1]).labels.tolist() == [2**64 - 1, 1]


def test_loops_and_repeats_are_kept_and_the_input_is_not_shared():
    source, weights = np.array([0, 0, 1], np.uint32), np.array([1.0, 2.0, 3.0])
    g = cs.Graph.from_edges(source, [1, 1, 1], weights)
    source[:], weights[:] = 9, 9
    assert [part.tolist() for part in g.edges()] == [[0, 0, 1], [1, 1, 1], [1, 2, 3]]
    with pytest.raises(ValueError, match="read-only"):
        g.labels[0] = 5


def test_a_used_graph_can_be_sent_to_another_process():
    g = cs.Graph.from_edges(["a", "b"], ["b", "c"])
    assert cs.farness(g, ["a"]).total == cs.farness(pickle.loads(pickle.dumps(g)), ["a"]).total == 3


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([1, 2], [1]), ValueError, "source has 2 ids, but target has 1"),
        (([1, None], [1, 2]), ValueError, "source has no id at position 1"),
        ((["a", "b"], pd.Series(["a", None])), ValueError, "target has no id at position 1"),
        (([1, "a", np.nan], [1, 2, 3]), ValueError, "source has no id at position 2"),
        ((np.ma.array([1, 2], mask=[0, 1]), [1, 2]), ValueError, "source has no id at position 1"),
        ((np.array([1, np.nan]), [1, 2]), ValueError, "source has nan at position 1"),
        ((np.array([2**24], np.float32), [1]), ValueError, "not an exact integer"),
        ((np.zeros((2, 2)), [1, 2]), ValueError, "source must have one dimension"),
        (([1, 2], ["2", "3"]), ValueError, "both 2 and '2'"),
        (([1, "a", pd.NA], [1, 2, 3]), ValueError, "source has no id at position 2"),
        (([1], [2], np.ma.array([1], mask=[1])), ValueError, "weights has nan at position 0"),
        (("ab", "cd"), TypeError, "source must be a sequence"),
        (([[1]], [2]), TypeError, "source has .* cannot be an id"),
        (([1], [2], [1, 2]), ValueError, "weights must have one value for each"),
        (([1], [2], [np.inf]), ValueError, "weights has inf at position 0"),
        (([1], [2], ["heavy"]), TypeError, "weights must be real"),
        (([1], [2], None, "yes"), TypeError, "directed must be True or False"),
    ],
)
def test_bad_edges_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        cs.Graph.from_edges(*arguments)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_every_sparse_format(layout, kind):
    make = getattr(scipy.sparse, f"{layout}_{kind}")
    dense = np.array([[0, 2, 0, 0], [2, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]])
    g = cs.Graph.from_sparse(make(dense))
    assert (g.n_vertices, g.directed, g.weighted, edge_set(g)) == (4, False, False, [(0, 1), (1, 1)])
    g = cs.Graph.from_sparse(make(np.triu(dense)), weighted=True)
    assert (g.directed, edge_set(g), g.edges()[2].tolist()) == (True, [(0, 1), (1, 1)], [2, 1])


def test_a_matrix_with_stored_zeros_and_repeats_is_left_as_it_was():
    matrix = scipy.sparse.csr_array(([1, 1, 0], np.array([1, 1, 0], np.int64), np.array([0, 2, 3], np.int64)), (2, 2))
    assert edge_set(cs.Graph.from_sparse(matrix)) == [(0, 1)]
    assert matrix.data.tolist() == [1, 1, 0]


def test_the_direction_of_a_matrix_can_be_given():
    assert edge_set(cs.Graph.from_sparse(scipy.sparse.csr_array([[0, 1], [1, 0]]), directed=True)) == [(0, 1), (1, 0)]
    lower = cs.Graph.from_sparse(scipy.sparse.csr_array([[0, 0], [1, 0]]), directed=False)
    assert cs.closeness(lower).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("matrix", "error", "message"),
    [
        (scipy.sparse.csr_array((2, 3)), ValueError, r"must be square, but has shape \(2, 3\)"),
        (scipy.sparse.csr_array([[0, 0], [np.nan, 0]]), ValueError, "NaN in row 1"),
        (scipy.sparse.csr_array(([1], [9], [0, 1, 1]), (2, 2)), ValueError, "indices"),
        (scipy.sparse.csc_array(([1], [10**9], [0, 1, 1]), (2, 2)), ValueError, "indices"),
        (scipy.sparse.coo_array((10**12, 10**12)), cs.MemoryLimitError, "1,000,000,000,000 vertices needs"),
        (np.eye(2), TypeError, "must be a SciPy sparse"),
    ],
)
def test_bad_matrices_are_refused(matrix, error, message):
    with pytest.raises(error, match=message):
        cs.Graph.from_sparse(matrix)


def test_a_networkx_graph_keeps_its_order_and_gives_weights_only_if_asked():
    graph = nx.MultiDiGraph([(5, 2, {"km": 4}), (5, 2, {}), (2, 9, {"km": 0.5})])
    g = cs.Graph.from_networkx(graph)
    assert (g.labels.tolist(), g.labels.dtype, g.n_edges, g.directed, g.weighted) == (
        [5, 2, 9],
        np.int64,
        3,
        True,
        False,
    )
    assert cs.farness(g, [9, 5]).total.tolist() == [3, 0]
    assert cs.Graph.from_networkx(graph, weight="km").edges()[2].tolist() == [4, 1, 0.5]
    with pytest.raises(ValueError, match="no edge has that attribute"):
        cs.Graph.from_networkx(graph, weight="KM")


def test_the_constructor_points_to_the_ways_of_making_a_graph():
    with pytest.raises(TypeError, match="from_edges"):
        cs.Graph([1, 2], [1, 2], [2, 1])


def test_series_of_ends_and_weights_are_matched_by_their_indexes():
    frame = pd.DataFrame({"a": [0, 1, 2], "b": [1, 2, 3], "km": [5.0, 6.0, 7.0]}, index=["x", "y", "z"])
    for weights in (frame.km.sort_values(ascending=False), frame.km[::-1].to_dict()):
        np.testing.assert_equal(cs.Graph.from_edges(frame.a, frame.b[::-1], weights).edges(), tuple(frame.T.to_numpy()))
    twice = pd.concat([frame, frame])
    assert cs.Graph.from_edges(twice.a, twice.b, twice.km).n_edges == 6
    with pytest.raises(ValueError, match=r"pass target\.to_numpy\(\)"):
        cs.Graph.from_edges(frame.a[:-1], frame.a[1:])
    d = cs.DynamicCloseness(cs.Graph.from_edges([2], [3], directed=True))
    d.apply(frame.a, frame.b[::-1], (frame.km < 7)[::-1])
    assert edge_set(d.graph) == [(0, 1), (1, 2)]
