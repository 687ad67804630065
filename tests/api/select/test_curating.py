"""Which rows a pick stands for, shares and minimums for groups, and picks like some queries."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from tests import subsets

ROWS = subsets.rows_for("euclidean", 80)
MATRIX = subsets.distances(ROWS, ROWS, "euclidean")
GROUPS = np.repeat(["common", "usual", "rare"], [52, 25, 3])
FORMS = {
    "rows": (lambda: cs.FacilityLocation(ROWS), "greedy"),
    "by neighbours": (lambda: cs.FacilityLocation(ROWS), "neighbors"),
    "in a sum": (lambda: cs.Modular(ROWS[:, 0]) + cs.FacilityLocation(ROWS), "greedy"),
    "dense": (lambda: cs.FacilityLocation(MATRIX, "precomputed"), "greedy"),
    "sparse": (lambda: cs.FacilityLocation(scipy.sparse.csr_array(MATRIX), "precomputed"), "greedy"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("selected", [[], [3, 9]])
def test_labels_name_each_rows_nearest_pick(form, selected):
    make, method = FORMS[form]
    picks = cs.maximize(make(), 7, method=method, selected=selected)
    expected = np.maximum(MATRIX[:, [*selected, *picks.indices]].argmin(axis=1) - len(selected), -1)
    np.testing.assert_array_equal(picks.labels, expected)
    assert picks.counts.tolist() == [(expected == position).sum() for position in range(7)]


def test_labels_are_not_made_of_changed_rows_and_a_pickle_holds_no_rows():
    rows = ROWS.copy()
    read, unread = (cs.maximize(cs.FacilityLocation(rows), 3) for _ in range(2))
    assert read.counts.sum() == 80
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(read)).labels, read.labels)
    assert len(pickle.dumps(unread)) < rows.nbytes / 2
    rows *= 2
    with pytest.raises(ValueError, match="changed"):
        _ = unread.labels
    assert cs.maximize(cs.Modular([1, 2]), 1).counts is None


@pytest.mark.parametrize(("rule", "expected"), [("proportional", [13, 6, 1]), ("equal", [9, 8, 3])])
def test_groups_share_the_picks(rule, expected):
    limits = {"groups": GROUPS, "quotas": rule}
    for picks in cs.maximize(cs.FacilityLocation(ROWS), 20, **limits), cs.diversify(ROWS, 20, effort=0, **limits):
        assert [(GROUPS[picks.indices] == group).sum() for group in ("common", "usual", "rare")] == expected


@given(st.lists(st.integers(0, 2), min_size=14, max_size=14), st.integers(0, 2), st.integers(6, 9))
def test_minimums_give_greedy_on_their_matroid(groups, least, k):
    groups = np.array(groups)
    value = subsets.facility(MATRIX[:14, :14], 99)
    minimums = np.minimum(np.bincount(groups, minlength=3), least)
    expected = []
    while len(expected) < k:
        counts = {c: np.bincount(groups[[*expected, c]], minlength=3) for c in range(14) if c not in expected}
        allowed = [c for c in counts if np.maximum(counts[c], minimums).sum() <= k]
        expected.append(allowed[subsets.gains(value, expected, allowed).round(8).argmax()])
    picks = cs.maximize(cs.FacilityLocation(ROWS[:14], max_distance=99), k, groups=groups, min_quotas=least)
    assert picks.indices.tolist() == expected
    assert picks.gains.sum() == pytest.approx(value(expected)) == picks.value <= picks.upper_bound


@pytest.mark.parametrize("method", ["greedy", "sample", "neighbors", "coreset"])
def test_minimums_hold_even_where_they_add_nothing(method):
    rows = np.where(GROUPS[:, None] == "rare", ROWS[0], ROWS)
    picks = cs.maximize(cs.FacilityLocation(rows), 8, method=method, groups=GROUPS, quotas=4, min_quotas={"rare": 5})
    assert len(set(picks.indices)) == 8
    assert (GROUPS[picks.indices] == "rare").sum() == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_quotas": 4}, "add up to 11, but k is 9"),
        ({"min_quotas": 3, "quotas": {"usual": 2}}, "for the group 'usual'"),
        ({"min_quotas": 1, "costs": np.ones(80), "budget": 5}, "cannot go with budget"),
        ({"min_quotas": 1, "groups": None}, "must be given together"),
        ({"quotas": "fair"}, "proportional"),
    ],
)
def test_limits_that_cannot_hold_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        cs.maximize(cs.FacilityLocation(ROWS), 9, **{"groups": GROUPS} | options)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "jaccard"])
def test_targeted_follows_its_definition(metric, device):
    rows = subsets.rows_for(metric, 34)
    rows, queries = rows[:30], rows[30:]
    with cs.config(device=device):
        f = cs.Targeted(rows, queries, metric, relevance=0.5)
        picks, alone = cs.maximize(f, 9), f.value([0])
    matrix = subsets.distances(queries, rows, metric)
    cap = (alone + matrix[:, 0].sum() + 0.5 * matrix[:, 0].min()) / 4.5
    assert cap >= matrix.max()

    def value(chosen):
        return subsets.facility(matrix, cap)(chosen) + 0.5 * (cap - matrix.min(axis=0)[chosen]).sum()

    assert picks.indices.tolist() == subsets.greedy(value, 30, 9)


def test_targeted_keeps_a_frames_labels_and_refuses_another_width():
    frame = pd.DataFrame({"x": [0.0, 5, 1]}, index=list("abc"))
    assert cs.maximize(cs.Targeted(frame, frame.loc[["a"]]), 2).ids.tolist() == ["a", "c"]
    with pytest.raises(ValueError, match="columns must be the same"):
        cs.Targeted(frame, np.ones((2, 2)))
