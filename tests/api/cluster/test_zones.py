"""Given and fixed centres, sites, equal loads, and new rows in the room that is left."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

import coresift as cs
from tests import subsets

RNG = np.random.default_rng(0)
CORNERS = np.array([[0.0, 0], [0, 20], [20, 0], [20, 20]])
ROWS = np.repeat(CORNERS, 15, axis=0) + RNG.normal(size=(60, 2))
OBJECTIVES = ["kmeans", "kmedian", "kcenter"]


def least_cost(costs, room):
    """Give each cluster as many columns as it has room."""
    columns = np.repeat(costs, room, axis=1)
    return columns[linear_sum_assignment(columns)].sum()


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("metric", ["euclidean", "haversine"])
def test_a_refit_keeps_the_numbers(objective, metric):
    frame = pd.DataFrame(ROWS, columns=["longitude", "latitude"])
    first = cs.BalancedClustering(4, objective, metric).fit(frame)
    again = cs.BalancedClustering(4, objective, metric, init=first.cluster_centers_[::-1]).fit(frame + 0.5)
    np.testing.assert_array_equal(again.labels_, 3 - first.labels_)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_fixed_centres_stay_and_the_others_serve_the_rest(objective, device):
    depots = CORNERS[[3, 1]] + 0.123
    model = cs.BalancedClustering(4, objective, fixed=depots, n_init=1).fit(ROWS.astype(np.float32), device=device)
    np.testing.assert_array_equal(model.cluster_centers_[:2], depots)
    assert model.labels_[[45, 15]].tolist() == [0, 1]
    assert (model.labels_.reshape(4, 15) == model.labels_[::15, None]).all()
    costs = np.linalg.norm(ROWS - model.cluster_centers_[model.labels_], axis=1)
    expected = {"kmeans": (costs**2).sum(), "kmedian": costs.sum(), "kcenter": costs.max()}[objective]
    assert model.inertia_ == pytest.approx(expected, 1e-5)
    assert objective == "kmeans" or (model.medoid_indices_ < 0).tolist() == [True, True, False, False]


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("fixed", [[1], [False, True, False, False], True])
def test_some_of_init_may_be_fixed(objective, fixed):
    model = cs.BalancedClustering(4, objective, init=CORNERS + 3, fixed=fixed).fit(ROWS)
    assert (model.cluster_centers_ == CORNERS + 3).all(axis=1).tolist() == [fixed is True, True, *[fixed is True] * 2]


@pytest.mark.parametrize("objective", OBJECTIVES[1:])
@pytest.mark.parametrize(("n_sites", "fixed"), [(7, None), (7, [5]), (12, None)])
def test_the_best_sites_are_found(objective, n_sites, fixed, device):
    matrix = np.random.default_rng(n_sites).integers(1, 99, (12, n_sites))

    def cost(sites):
        if objective == "kmedian":
            return least_cost(matrix[:, sites], 4)
        return min(radius for radius in np.unique(matrix) if not least_cost(matrix[:, sites] > radius, 4))

    model = cs.BalancedClustering(3, objective, "precomputed", fixed=fixed, n_init=4 if device == "cpu" else 1)
    model.fit(matrix, device=device)
    assert model.inertia_ == cost(model.medoid_indices_)
    assert fixed is None or model.medoid_indices_[0] == 5
    assert len(set(model.medoid_indices_)) == 3
    best = min(cost(sites) for sites in itertools.combinations(range(n_sites), 3) if fixed is None or 5 in sites)
    assert model.inertia_ <= (1.15 if device == "cpu" else 2) * best


def test_medoids_are_named():
    frame = pd.DataFrame(ROWS, index=[f"shop {i}" for i in range(60)])
    model = cs.BalancedClustering(4, "kmedian", fixed=[[0, 0]]).fit(frame)
    assert model.medoid_ids_.tolist() == [None, *frame.index[model.medoid_indices_[1:]]]


@given(
    st.lists(st.integers(0, 40), min_size=60, max_size=60), st.integers(1, 9), st.sampled_from(["direct", "coreset"])
)
def test_equal_loads_are_within_the_largest_demand(demands, k, method):
    model = cs.BalancedClustering(k, n_init=1, method=method).fit(ROWS, demand=demands)
    loads = np.bincount(model.labels_, demands, k)
    np.testing.assert_allclose(model.loads_, loads)
    assert np.abs(loads - loads.mean()).max() <= max(demands) + 1e-6


def test_equal_loads_cost_little_more_than_a_loose_capacity():
    rows, demands = RNG.random((3000, 2)), RNG.lognormal(size=3000)
    equal, loose = (
        cs.BalancedClustering(10, capacity=capacity, n_init=1).fit(rows, demand=demands)
        for capacity in (None, 0.102 * demands.sum())
    )
    assert np.abs(equal.loads_ - demands.sum() / 10).max() <= demands.mean() * (1 + 1e-9)
    assert equal.inertia_ <= 1.1 * loose.inertia_


@pytest.mark.parametrize("objective", OBJECTIVES[:2])
@pytest.mark.parametrize("size_max", [None, 19, [15, 30, 16, 15]])
def test_new_rows_get_the_cheapest_places_that_are_left(objective, size_max):
    model, new = cs.BalancedClustering(4, objective, size_max=size_max).fit(ROWS), RNG.uniform(0, 12, (12, 2))
    room = np.broadcast_to(18 if size_max is None else size_max, 4) - model.sizes_
    costs = subsets.distances(new, model.cluster_centers_, "sqeuclidean" if objective == "kmeans" else "euclidean")
    labels = model.assign(new, keep=False)
    assert costs[np.arange(12), labels].sum() == pytest.approx(least_cost(costs, room))
    np.testing.assert_array_equal(model.assign(new), labels)
    np.testing.assert_array_equal(model.sizes_, np.bincount([*model.labels_, *labels]))


def test_room_runs_out_and_a_refusal_places_nothing():
    frame = pd.DataFrame(ROWS, columns=["x", "y"]).assign(boxes=1 + np.arange(60) % 3)
    model = cs.BalancedClustering(4, capacity=34).fit(frame, demand="boxes")
    assert len(set(model.assign(frame[2:12:3], demand="boxes"))) == 4
    with pytest.raises(ValueError, match="in the room that is left"):
        model.assign(frame[2:3], demand="boxes")
    with pytest.raises(ValueError, match="demand must be given"):
        model.assign(frame[:1])
    assert model.loads_.tolist() == [33] * 4
    assert model.assign(frame[:1], demand="boxes").tolist() == [model.labels_[0]]


def test_new_rows_of_a_matrix_and_under_equal_loads():
    matrix = subsets.distances(ROWS, CORNERS, "euclidean")
    model = cs.BalancedClustering(4, "kmedian", "precomputed").fit(matrix, demand=1 + np.arange(60) % 3)
    model.assign(matrix[:8], demand=[2] * 8)
    assert model.loads_.max() <= model.loads_.mean() + 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": np.ones((5, 2))}, "5 centres are given"),
        ({"fixed": np.ones((1, 3))}, "X has 2 columns"),
        ({"fixed": True}, "must hold centres"),
        ({"init": CORNERS, "fixed": [True]}, "each of the 4 centres"),
        ({"init": CORNERS, "method": "coreset"}, "needs method='direct'"),
        ({"objective": "kmedian", "metric": "precomputed"}, "only 2 centres"),
        ({"objective": "kmedian", "metric": "precomputed", "n_clusters": 2, "init": [1, 1]}, "twice"),
    ],
)
def test_bad_centres_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        cs.BalancedClustering(**{"n_clusters": 4} | options).fit(abs(ROWS))
