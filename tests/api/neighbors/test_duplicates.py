import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift.neighbors import duplicates
from tests import subsets


def one_by_one(matrix, radius):
    kept, originals = [], []
    for row, distances in enumerate(matrix.round(10)):
        near = [other for other in kept if distances[other] <= radius]
        originals.append(min(near, key=distances.__getitem__, default=-1))
        kept += [row] * (not near)
    return originals


def with_copies(n, seed=0):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n, 8))
    copies = rows[np.append(rng.integers(n, size=n // 2), [0] * 40)]
    return rng.permutation(np.vstack([rows, copies + 0.08 * rng.normal(size=copies.shape)]))


@pytest.fixture
def short_halves(monkeypatch):
    monkeypatch.setattr(duplicates, "MAX_DIRECT", 16)
    monkeypatch.setattr(duplicates, "MAX_IN_A_TASK", 40)


@pytest.mark.parametrize("name", subsets.ALL_METRICS)
def test_the_result_is_that_of_a_pass_in_order(name, device, short_halves):
    rows, metric, matrix = subsets.points_case(name, 90, 5)
    radius = np.quantile(matrix, 0.04) * 1.0001
    found = cs.deduplicate(rows, radius, metric, device=device)
    assert found.duplicate_of.tolist() == one_by_one(matrix, radius)
    assert 5 < len(found.kept) < 85
    np.testing.assert_array_equal(found.kept, np.flatnonzero(found.duplicate_of < 0))
    expected = np.where(found.duplicate_of < 0, np.inf, matrix[np.arange(90), found.duplicate_of])
    np.testing.assert_allclose(found.distances, expected, 1e-9, 1e-12, equal_nan=False)


@pytest.mark.parametrize("radius", [0, 1, 9])  # from few links to full lists
def test_linked_groups_in_few_columns_give_the_pass_in_order(radius):
    rows = np.random.default_rng(0).integers(900, size=(700, 1)).astype(float)
    assert cs.deduplicate(rows, radius).duplicate_of.tolist() == one_by_one(abs(rows - rows.T), radius)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=300), st.integers(0, 4))
def test_chains_ties_and_rows_on_the_radius(values, radius):
    rows = np.array(values)[:, None]
    assert cs.deduplicate(rows, radius).duplicate_of.tolist() == one_by_one(abs(rows - rows.T), radius)


def test_the_approximate_method_misses_few_and_invents_none(small_cells):
    rows = with_copies(1500)
    exact, found = (cs.deduplicate(rows, 0.3, method=method) for method in ("exact", "approximate"))
    assert (exact.method, found.method) == ("exact", "approximate")
    assert (found.duplicate_of == exact.duplicate_of).mean() > 0.99
    dropped = np.flatnonzero(found.duplicate_of >= 0)
    originals = found.duplicate_of[dropped]
    assert len(dropped) > 600
    assert (originals < dropped).all()
    assert np.isin(originals, found.kept).all()
    assert np.linalg.norm(rows[dropped] - rows[originals], axis=1).max() <= 0.3


def test_many_equal_rows_do_not_hide_their_near_copies(small_cells):
    rows = np.repeat(np.random.default_rng(0).normal(size=(20, 4)), 40, axis=0)
    rows[::2] += 0.01
    assert cs.deduplicate(rows, 0.1, method="approximate").kept.tolist() == list(range(0, 800, 40))


def test_auto_is_exact_while_that_is_quick(small_cells, monkeypatch):
    assert cs.deduplicate(with_copies(300), 0.3, method="auto").method == "exact"
    monkeypatch.setattr(duplicates, "MAX_EXACT_SECONDS", 1e-6)
    assert cs.deduplicate(with_copies(300), 0.3, method="auto").method == "approximate"


def test_against_a_reference_with_labels():
    train = pd.DataFrame({"x": [0.0, 5, 5, 9.1]}, index=list("abcd"))
    found = cs.deduplicate(train, 0.2, against=pd.DataFrame({"x": [9.0, 0.1, 0.1]}, index=[7, 8, 9]))
    assert found.ids.tolist() == ["b", "c"]
    assert found.to_frame().round(6).to_numpy().tolist() == [[0, "a", 1, 8, 0.1], [3, "d", 0, 7, 0.1]]
    assert cs.deduplicate(train, 0).to_frame().to_numpy().tolist() == [[2, "c", 1, "b", 0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"radius": -1}, "radius"),
        ({"against": np.ones((2, 3))}, "against has 3 and X has 2"),
        ({"against": np.eye(2), "metric": "precomputed"}, "cannot go with"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        cs.deduplicate(np.eye(2), **{"radius": 1} | options)


def test_a_crowd_beside_chains_in_few_columns():
    rng = np.random.default_rng(1)
    rows = rng.permutation(np.vstack([rng.uniform(0, 40, (1500, 2)), rng.normal(20, 0.6, (150, 2))]))
    matrix = np.linalg.norm(rows[:, None] - rows, axis=2)
    found = cs.deduplicate(rows, 0.5)
    assert found.duplicate_of.tolist() == one_by_one(matrix, 0.5)
    dropped = np.flatnonzero(found.duplicate_of >= 0)
    np.testing.assert_allclose(found.distances[dropped], matrix[dropped, found.duplicate_of[dropped]], equal_nan=False)
