import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import coresift as cs
from tests import subsets


def expected(matrix, to_query, k, among, objective, radius=np.inf):
    near = np.argsort(to_query.round(10), kind="stable")[:among]
    near, picks = np.sort(near[to_query[near] <= radius]), [*near[:1][to_query[near[:1]] <= radius]]
    while len(picks) < min(k, len(near)):
        scores = getattr(matrix[np.ix_(near, picks)], objective[4:])(axis=1)
        scores[np.isin(near, picks)] = -1
        picks.append(near[np.argmax(scores >= scores.max() * (1 - 1e-9))])
    return picks + [-1] * (k - len(picks))


@pytest.mark.parametrize("name", subsets.ALL_METRICS)
@pytest.mark.parametrize("objective", ["max_min", "max_sum"])
def test_greedy_among_the_nearest(device, name, objective):
    rows, metric, matrix = subsets.points_case(name, 66)
    table, queries = (rows[:60, :60], rows[60:, :60]) if name == "precomputed" else (rows[:60], rows[60:])
    found = cs.diverse_neighbors(table, queries, 3, objective, metric, device=device)
    assert found.indices.tolist() == [expected(matrix, row, 3, 12, objective) for row in matrix[60:, :60]]
    np.testing.assert_allclose(
        found.distances, np.take_along_axis(matrix[60:], found.indices, 1), 1e-12, equal_nan=False
    )


def test_a_radius_pads_with_no_real_row(device, monkeypatch):
    monkeypatch.setattr("coresift.neighbors.searcher.MAX_LIST_ENTRIES", 8)
    found = cs.diverse_neighbors([0, 1, 2, 9], [0, 50, 9], 3, radius=2, device=device)
    assert found.indices.tolist() == [[0, 2, 1], [-1, -1, -1], [3, -1, -1]]
    assert found.distances.tolist() == [[0, 2, 1], [np.inf] * 3, [0, np.inf, np.inf]]


def test_many_queries_among_many_rows():
    rows, _, matrix = subsets.points_case("cosine", 2300, 20)
    found = cs.diverse_neighbors(rows[:2000], rows[2000:], 4, metric="cosine", among=40)
    assert found.indices.tolist() == [expected(matrix, row, 4, 40, "max_min") for row in matrix[2000:, :2000]]


@pytest.mark.parametrize(
    ("queries", "options", "problem"),
    [
        ([[1, 2, 3]], {}, "X has 2 and queries has 3"),
        ([[1, np.nan]], {}, "queries has NaN in row 0"),
        ([[1, 2]], {"k": 4}, "only 3 rows"),
        ([[1, 2]], {"among": 1}, "at least k"),
    ],
)
def test_bad_input_says_what_is_wrong(queries, options, problem):
    with pytest.raises(ValueError, match=problem):
        cs.diverse_neighbors(np.ones((3, 2)), queries, **{"k": 2} | options)


def test_the_lowest_of_equal_rows_is_the_nearest(device):
    rows = np.tile([[3.0, 1], [1, 3], [9, 9]], (30, 1))
    assert cs.diverse_neighbors(rows, np.zeros((9, 2)), 1, among=1, device=device).indices.tolist() == [[0]] * 9


def test_one_flat_query_is_a_row():
    assert cs.diverse_neighbors([[0, 0], [5, 5]], [4, 4], 1).indices.tolist() == [[1]]


def test_reordered_columns_are_refused():
    frame = pd.DataFrame({"a": [0, 1], "b": [5, 9]})
    for queries in (frame[["b", "a"]], pa.table(frame[["b", "a"]])):
        with pytest.raises(ValueError, match="different orders"):
            cs.diverse_neighbors(frame, queries, 1)
