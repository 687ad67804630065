import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from tests import subsets

RNG = np.random.default_rng(0)
METHODS = ["mmr", "dpp", "gist"]
BATCH, SCORES = RNG.normal(size=(5, 30, 9)).astype(np.float32), RNG.random((5, 30))


def greedy(scores, k, gain):
    picks = [int(np.argmax(scores))]
    while len(picks) < k:
        picks.append(max((i for i in range(len(scores)) if i not in picks), key=lambda i: round(gain(picks, i), 10)))
    return picks


@pytest.mark.parametrize("name", ["cosine", "euclidean", "jaccard", "haversine", "precomputed"])
def test_mmr_follows_its_definition(name):
    rows, metric, matrix = subsets.points_case(name, 40, 6)
    scores = RNG.random(40) * matrix.std()
    expected = greedy(scores, 12, lambda picks, i: 0.7 * scores[i] + 0.3 * matrix[i, picks].min())
    assert cs.rerank(rows, scores, 12, diversity=0.3, metric=metric).tolist() == expected


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_dpp_is_greedy_on_the_determinant(metric):
    rows, scores = BATCH[0], SCORES[0]
    matrix = subsets.distances(rows, rows, metric)
    kernel = 1 - matrix if metric == "cosine" else np.exp(-matrix / matrix[scores.argmax()].mean())

    def gain(picks, i):
        return 0.6 * scores[i] + 0.4 * np.linalg.slogdet(kernel[np.ix_([*picks, i], [*picks, i])])[1]

    assert cs.rerank(rows, scores, 8, "dpp", 0.4, metric).tolist() == greedy(scores, 8, gain)


def test_dpp_goes_by_the_scores_once_the_picks_span_all_rows():
    picks = cs.rerank(BATCH[0, :, :3], SCORES[0], 10, "dpp")
    assert picks[3:].tolist() == [i for i in np.argsort(-SCORES[0]) if i not in picks[:3]][:7]


@pytest.mark.parametrize("query", range(5))
def test_gist_is_near_the_best_set(query):
    rows, scores = BATCH[query, :12], SCORES[query, :12]
    matrix = subsets.distances(rows, rows, "cosine") + np.diag([np.inf] * 12)

    def value(picks):
        return scores[picks].mean() + matrix[np.ix_(picks, picks)].min() if len(picks) == 4 else 0

    picks = cs.rerank(rows, scores, 4, "gist")
    assert (np.diff(scores[picks]) < 0).all()
    assert value(picks) >= max(0.9 * subsets.optimum(value, 12, 4), value(np.argsort(-scores)[:4]))


@pytest.mark.parametrize("method", METHODS)
def test_a_batch_is_its_queries_one_by_one(method):
    expected = [cs.rerank(rows, scores, 6, method).tolist() for rows, scores in zip(BATCH, SCORES, strict=True)]
    with cs.config(threads=2):
        assert cs.rerank(np.tile(BATCH, (99, 1, 1)), np.tile(SCORES, (99, 1)), 6, method).tolist() == expected * 99
    ragged = cs.rerank([BATCH[0], [], BATCH[1, :2]], [SCORES[0], [], [1, 2]], 6, method)
    assert ragged.tolist() == [expected[0], [-1] * 6, [1, 0, -1, -1, -1, -1]]
    assert cs.rerank([], [], 3, method).tolist() == []


@given(
    st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1, max_size=20), st.integers(1, 25), st.sampled_from(METHODS)
)
def test_picks_are_distinct_and_follow_the_scores_without_diversity(table, k, method):
    rows, scores = np.array(table, float)[:, :2], np.array(table, float)[:, 2]
    assert len(set(cs.rerank(rows, scores, k, method, 1, "euclidean"))) == min(k, len(rows))
    assert (
        cs.rerank(rows, scores, k, method, 0, "euclidean").tolist() == np.argsort(-scores, kind="stable")[:k].tolist()
    )


def test_a_series_of_scores_goes_by_label():
    frame = pd.DataFrame(BATCH[0], index=RNG.permutation(30))
    scores = pd.Series(SCORES[0], frame.index).sort_index()
    np.testing.assert_array_equal(cs.rerank(frame, scores, 5), cs.rerank(BATCH[0], SCORES[0], 5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scores": np.array([1, np.nan])}, "scores"),
        ({"scores": np.ones(3)}, "scores"),
        ({"X": np.array([[1, np.inf], [1, 1]])}, "X"),
        ({"X": np.array([[1.0, 1], [0, 0]])}, "only zeros in row 1"),
        ({"X": [np.eye(2), np.eye(3)], "scores": [[1, 2], [1, 2, 3]]}, r"X\[1\] has 3 columns"),
        ({"X": BATCH, "scores": SCORES.T}, "queries"),
        ({"diversity": 2}, "from 0 to 1"),
        ({"method": "best"}, "method"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        cs.rerank(**{"X": np.eye(2), "scores": np.ones(2), "k": 2} | options)


def test_a_list_of_tables_may_be_sparse_and_have_an_array_of_scores():
    expected = cs.rerank(BATCH, SCORES, 6).tolist()
    assert cs.rerank(list(BATCH), SCORES, 6).tolist() == expected
    assert cs.rerank(list(map(scipy.sparse.csr_array, BATCH)), list(SCORES), 6).tolist() == expected


def test_the_empty_columns_of_sparse_rows_take_no_memory():
    wide = scipy.sparse.csr_array(BATCH[0])
    wide.resize((len(BATCH[0]), 2**24))
    with cs.config(memory_limit="8MB"):
        assert cs.rerank(wide, SCORES[0], 6).tolist() == cs.rerank(BATCH[0], SCORES[0], 6).tolist()
