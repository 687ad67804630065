"""Assignments to the centres of a fit, against SciPy's linear and integer programs."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint, linear_sum_assignment, milp

import coresift as cs
from coresift.cluster import assignment, sample
from coresift.kernels.distance.host import transport
from tests import subsets


def cheapest(costs, min_sizes, max_sizes, allowed=1, demands=None, capacities=None):
    """Return the least cost, or None if the bounds cannot be met."""
    (n, k), eye, kron = costs.shape, scipy.sparse.eye_array, scipy.sparse.kron
    rules = [LinearConstraint(kron(eye(n), np.ones((1, k))), 1, 1)]
    rules += [LinearConstraint(kron(np.ones((1, n)), eye(k)), min_sizes, max_sizes)]
    if demands is not None:
        rules += [LinearConstraint(kron(demands[None], eye(k)), 0, capacities)]
    return milp(costs.ravel(), integrality=demands is not None, bounds=(0, np.ravel(allowed)), constraints=rules).fun


def instance(seed, metric):
    rng = np.random.default_rng(seed)
    n, k = int(rng.integers(12, 120)), int(rng.integers(1, 12))
    x, sizes = subsets.rows_for(metric, n, 2, seed), rng.multinomial(n, rng.dirichlet(np.ones(k)))
    play = rng.choice([1, 3, 20])
    min_sizes, max_sizes = np.maximum(sizes - rng.integers(play, size=k), 0), sizes + rng.integers(play, size=k)
    return x.round() + 0.5 if seed % 3 == 0 and metric == "manhattan" else x, min_sizes, max_sizes, rng


@pytest.fixture(autouse=True, scope="module")
def few_arcs_and_many_pauses():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assignment, "ALL_ARCS", 100)
        patch.setattr(assignment, "FIRST_SLACK", 0.02)
        patch.setattr(assignment, "MIN_RANKED", 0)
        patch.setattr(assignment, "RANKS", 2)
        patch.setattr(sample, "MIN_SAMPLED", 5)
        patch.setattr(sample, "MIN_PER_CLUSTER", 1)
        patch.setattr(transport, "EDGES_PER_RETURN", 50)
        yield


@settings(max_examples=120)
@given(
    st.integers(0, 2**32),
    st.sampled_from([("kmeans", "euclidean"), ("kmeans", "haversine"), *(("kmedian", m) for m in subsets.METRICS)]),
    st.booleans(),
)
def test_counts_equal_the_linear_program(seed, goal, weighted):
    x, min_sizes, max_sizes, rng = instance(seed, goal[1])
    weights = rng.integers(0, 9, len(x)) + (np.arange(len(x)) == 0) if weighted else np.ones(len(x))
    model = cs.BalancedClustering(
        len(max_sizes), *goal, min_sizes, max_sizes, n_init=1, max_iter=int(rng.integers(1, 5))
    )
    labels = model.fit_predict(x, sample_weight=weights)
    costs = subsets.distances(x, model.cluster_centers_, goal[1]) ** (1 + (goal[0] == "kmeans")) * weights[:, None]
    sizes = np.bincount(labels, minlength=len(max_sizes))
    assert ((min_sizes <= sizes) & (sizes <= max_sizes)).all()
    assert model.inertia_ == pytest.approx(costs[np.arange(len(x)), labels].sum(), 1e-9, 1e-9)
    assert model.inertia_ == pytest.approx(cheapest(costs, min_sizes, max_sizes), 1e-6, 1e-6)


@given(st.integers(0, 2**32), st.sampled_from(subsets.METRICS))
def test_no_assignment_has_a_smaller_radius(seed, metric):
    x, min_sizes, max_sizes, _ = instance(seed, metric)
    model = cs.BalancedClustering(len(max_sizes), "kcenter", metric, min_sizes, max_sizes, n_init=1, max_iter=2).fit(x)
    costs, sizes = (
        subsets.distances(x, x[model.medoid_indices_], metric),
        np.bincount(model.labels_, None, len(max_sizes)),
    )
    assert ((min_sizes <= sizes) & (sizes <= max_sizes)).all()
    assert model.inertia_ == pytest.approx(costs[np.arange(len(x)), model.labels_].max(), 1e-9)
    assert cheapest(costs, min_sizes, max_sizes, costs < model.inertia_ * (1 - 1e-9)) is None


def test_packings_are_valid_and_near_the_integer_program():
    ratios = []
    for seed in range(15):
        rng = np.random.default_rng(seed)
        x, demands, hidden = rng.random((30, 2)), rng.integers(0, 20, 30), rng.permutation(30) % 4
        capacities = np.bincount(hidden, demands) + seed % 3 * 3
        model = cs.BalancedClustering(4, size_min=6, size_max=9, capacity=capacities, n_init=2).fit(x, demand=demands)
        assert (np.bincount(model.labels_, demands) <= capacities).all()
        assert set(np.bincount(model.labels_)) <= {6, 7, 8, 9}
        costs = subsets.distances(x, model.cluster_centers_, "sqeuclidean")
        ratios.append(model.inertia_ / cheapest(costs, 6, 9, 1, demands, capacities))
    assert min(ratios) > 0.999
    assert np.mean(ratios) < 1.03


DEGENERATE = {
    "heavy tails": lambda rng, n: rng.lognormal(0, 2, (n, 2)),
    "equal distances": lambda rng, n: rng.integers(3, size=(n, 2)).astype(float),
    "groups far apart": lambda rng, n: rng.random((n, 2)) + 100 * rng.integers(3, size=(n, 1)),
}


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from(list(DEGENERATE)), st.sampled_from(["kmeans", "kmedian", "precomputed"]))
def test_degenerate_rows_are_assigned_as_by_the_hungarian_method(seed, kind, goal):
    rng = np.random.default_rng(seed)
    k, size = int(rng.integers(2, 25)), int(rng.integers(1, 12))
    x = DEGENERATE[kind](rng, k * size)
    model = cs.BalancedClustering(k, "kmeans" if goal == "kmeans" else "kmedian", n_init=1, max_iter=3)
    if goal == "precomputed":
        model.set_params(metric=goal).fit(subsets.distances(x, x, "euclidean"))
    else:
        model.fit(x)
    centres = model.cluster_centers_ if goal == "kmeans" else x[model.medoid_indices_]
    costs = subsets.distances(x, centres, "sqeuclidean" if goal == "kmeans" else "euclidean")
    seats = np.repeat(costs, size, axis=1)
    assert set(np.bincount(model.labels_)) == {size}
    assert costs[np.arange(len(x)), model.labels_].sum() == pytest.approx(
        seats[linear_sum_assignment(seats)].sum(), 1e-10
    )
