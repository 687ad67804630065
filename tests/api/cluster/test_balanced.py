import itertools

import numpy as np
import pytest
import sklearn.datasets
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift.data.errors import InputError
from tests import subsets
from tests.subsets import in_chunks

OBJECTIVES = ["kmeans", "kmedian", "kcenter"]
METHODS = [{}, {"method": "coreset", "parts": 3, "coreset_size": 12}]
ROWS = subsets.rows_for("euclidean", 200, 3)


def groups(labels):
    return sorted(np.flatnonzero(labels == label).tolist() for label in set(labels))


def cost(x, model, metric="euclidean"):
    paid = subsets.distances(x, model.cluster_centers_, metric)[np.arange(len(x)), model.labels_]
    return {"kmeans": (paid**2).sum(), "kmedian": paid.sum(), "kcenter": paid.max()}[model.objective]


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_known_answers(objective):
    def found(x, metric="euclidean", demand=None, **bounds):
        return groups(cs.BalancedClustering(2, objective, metric, **bounds).fit_predict(x, demand=demand))

    assert found([[0], [1], [2], [100]], size_max=2) == [[0, 1], [2, 3]]
    assert found([[0], [1], [2], [10]], capacity=3, demand=[3, 1, 1, 1]) == [[0], [1, 2, 3]]
    assert found([[0, 179], [0, -179], [0, 1], [0, -1]], "haversine") == [[0, 1], [2, 3]]
    assert np.bincount(cs.BalancedClustering(2, objective, size_max=[2, 4]).fit_predict(ROWS[:6])).tolist() == [2, 4]


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_units_change_no_cluster(objective):
    model = cs.BalancedClustering(6, objective, n_init=2)
    assert groups(model.fit_predict(ROWS)) == groups(model.fit_predict(ROWS * 1000))


def test_predict_gives_the_nearest_centre():
    model = cs.BalancedClustering(2).fit([[0], [1], [2], [100]])
    assert model.predict([[2]]).tolist() == [model.labels_[0]] != [model.labels_[2]]
    matrix = subsets.distances(ROWS, ROWS[:50], "manhattan")
    model = cs.BalancedClustering(4, "kmedian", "precomputed", n_init=1).fit(matrix[:50])
    assert model.predict(matrix).tolist() == matrix[:, model.medoid_indices_].argmin(axis=1).tolist()


def test_equal_thirds_of_iris():
    assert cs.BalancedClustering(3).fit(sklearn.datasets.load_iris().data).inertia_ == pytest.approx(81.2778)


@pytest.mark.parametrize(("objective", "total"), [("kmedian", np.sum), ("kcenter", np.max)])
@pytest.mark.parametrize("seed", range(4))
def test_free_centres_match_brute_force(objective, total, seed):
    matrix = subsets.distances(x := np.random.default_rng(seed).random((22, 2)), x, "euclidean")
    best = min(total(matrix[:, some].min(axis=1)) for some in itertools.combinations(range(22), 4))
    assert cs.BalancedClustering(4, objective, "precomputed", size_max=22).fit(matrix).inertia_ == pytest.approx(best)


@given(
    st.integers(0, 2**32),
    st.sampled_from(OBJECTIVES),
    st.sampled_from(METHODS),
    st.sampled_from(["euclidean", "haversine"]),
    st.sampled_from([1, 3, 1000]),
    st.booleans(),
)
def test_bounds_always_hold(seed, objective, method, metric, distinct, loaded):
    rng = np.random.default_rng(seed)
    n, k = int(rng.integers(9, 150)), int(rng.integers(1, 10))
    x, demands = subsets.rows_for(metric, distinct, 2, seed)[rng.integers(distinct, size=n)], rng.random(n)
    capacity = demands.sum() / k + 1 if loaded else None
    model = cs.BalancedClustering(k, objective, metric, capacity=capacity, n_init=1, **method)
    labels = model.fit_predict(x, demand=demands if loaded else None)
    assert np.bincount(labels, demands).max() <= capacity if loaded else np.ptp(np.bincount(labels, None, k)) <= 1
    assert model.inertia_ == pytest.approx(cost(x, model, metric), 1e-7, 1e-7)


@pytest.mark.parametrize("x", [np.arange(60)[:, None] ** 2, np.arange(60)[:, None] // 25])
def test_medoids_sit_in_their_own_clusters(x):
    model = cs.BalancedClustering(7, "kmedian", n_init=1).fit(x)
    assert model.labels_[model.medoid_indices_].tolist() == [*range(7)]
    assert model.inertia_ == cost(x, model)


@pytest.mark.parametrize(("objective", "ratio"), [("kmeans", 1.08), ("kmedian", 1.08), ("kcenter", 1.3)])
def test_the_coreset_comes_near_direct(objective, ratio):
    x = np.random.default_rng(0).random((4000, 2)) ** 2
    x = x[np.argsort(x[:, 0])]
    direct, parted = (
        cs.BalancedClustering(10, objective, n_init=2, **more).fit(x)
        for more in ({}, {"method": "coreset", "parts": 5})
    )
    assert set(np.bincount(parted.labels_)) == {400}
    assert cost(x, parted) < ratio * cost(x, direct)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("method", METHODS)
def test_each_device_gives_the_cpus_answer(device, objective, method, monkeypatch):
    monkeypatch.setattr("coresift.cluster.search.KICKS", 0)
    model = cs.BalancedClustering(3, objective, n_init=1, max_iter=3, **method)
    assert model.fit_predict(ROWS[:60], device=device).tolist() == model.fit_predict(ROWS[:60], device="cpu").tolist()


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_workers_and_dask_arrays_change_no_label(client, objective):
    for method in {}, {"method": "coreset", "parts": 4, "coreset_size": 20}:
        model, chunked = cs.BalancedClustering(16, objective, n_init=2, **method), in_chunks(ROWS, (70, 2))
        labels, centres, nearest = model.fit_predict(ROWS).tolist(), model.cluster_centers_, model.predict(ROWS)
        for x, where in [(ROWS, client), (chunked, client), (chunked, None)]:
            assert model.fit_predict(x, client=where).tolist() == labels
            np.testing.assert_allclose(model.cluster_centers_, centres, 1e-12, equal_nan=False)
        np.testing.assert_array_equal(model.predict(chunked, client=client), nearest)


@pytest.mark.parametrize("method", METHODS)
def test_a_packing_that_does_not_exist_is_not_returned(method):
    with pytest.raises(ValueError, match="no packing"):
        cs.BalancedClustering(2, capacity=10, n_init=1, **method).fit(ROWS[:4], demand=[6, 6, 6, 1])


def test_decimal_demands_fill_a_capacity():
    labels = cs.BalancedClustering(2, capacity=0.3).fit_predict([[0], [1], [2], [9], [9]], demand=[0.1] * 4 + [0.2])
    assert groups(labels) == [[0, 1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({"size_max": 10}, {}, "5 clusters × 10 < 60 rows"),
        ({"size_min": 13}, {}, "5 clusters × 13 > 60 rows"),
        ({"size_max": [10, 10, 10, 10, 11]}, {}, "add up to 51, which is < 60 rows"),
        ({"size_max": [30, 30]}, {}, "size_max"),
        ({"size_max": 12.5}, {}, "whole"),
        ({"size_min": [20, 0, 0, 0, 0], "size_max": 15}, {}, "cluster 0: 20 > 15"),
        ({"capacity": 50}, {"demand": [1] * 7 + [51] + [1] * 52}, "51 in row 7"),
        ({"capacity": 20}, {"demand": [2] * 60}, "5 clusters × 20 < 120"),
        ({"capacity": 20}, {"demand": [-1] * 60}, "demand"),
        ({"metric": "manhattan"}, {}, "'kmedian' takes any metric"),
        ({"objective": "kcenter"}, {"sample_weight": [1] * 60}, "no meaning"),
        ({"parts": 2}, {}, "method='coreset'"),
    ],
)
def test_bad_input_is_refused_with_its_arithmetic(options, given, message):
    with pytest.raises(ValueError, match=message):
        cs.BalancedClustering(5, **options).fit(ROWS[:60], **given)


@pytest.mark.parametrize(
    ("options", "given", "message", "row"),
    [
        ({"n_clusters": 61}, {}, "<n_clusters> is 61, but there are only 60 rows", None),
        ({"size_max": 10}, {}, "<size_max> cannot be met", None),
        ({"size_max": "12"}, {}, "<size_max> must be a number", None),
        ({"size_min": [20, 0, 0, 0, 0], "size_max": 15}, {}, "<size_min> is above <size_max>", None),
        ({"capacity": 50}, {"demand": [1] * 7 + [51] * 53}, "<demand> has 51 in row 7, above the <capacity>", 7),
        ({"capacity": 50}, {"sample_weight": [1] * 60}, "<sample_weight> only weights the costs", None),
        ({}, {"sample_weight": [0] * 60}, "<sample_weight> is all zero", None),
        ({"metric": "manhattan"}, {}, "<objective> needs means, which <metric> lacks; <objective> takes", None),
        ({"parts": 2}, {}, "<parts> needs <method>", None),
    ],
)
def test_errors_carry_their_options_and_row_as_fields(options, given, message, row):
    with pytest.raises(InputError) as caught:
        cs.BalancedClustering(**{"n_clusters": 5} | options).fit(ROWS[:60], **given)
    assert message in caught.value.message(lambda option: f"<{option.name}>")
    assert caught.value.row == row


def test_parts_that_are_alike_get_smooth_quotas():
    x, options = np.random.default_rng(0).random((30_000, 2)), {"method": "coreset", "parts": 12, "coreset_size": 100}
    direct, parted = (cs.BalancedClustering(40, n_init=1, **more).fit(x) for more in ({}, options))
    assert set(np.bincount(parted.labels_)) == {750}
    assert parted.inertia_ < 1.07 * direct.inertia_


@pytest.mark.parametrize("seed", [7, 11, 13])
def test_rows_without_demand_do_not_stall_the_radius_search(seed):
    rng = np.random.default_rng(seed)
    x, demands = rng.random((1000, 2)), rng.integers(0, 4, 1000)
    model = cs.BalancedClustering(20, "kcenter", capacity=demands.sum() / 19, n_init=1, max_iter=3)
    assert np.bincount(model.fit_predict(x, demand=demands), demands).max() <= model.capacity


def best_swap(x, model, weights):
    """Return the most that two rows gain by changing places."""
    costs = subsets.distances(x, model.cluster_centers_, "sqeuclidean") * weights[:, None]
    moves = np.array([(costs - costs[:, [j]])[model.labels_ == j].min(axis=0) for j in range(model.n_clusters)])
    return -(moves + moves.T).min()


@pytest.mark.parametrize("seed", range(4))
def test_far_groups_and_heavy_rows_leave_the_assignment_optimal(seed):
    x, weights = np.random.default_rng(0).random((3000, 2)), np.random.default_rng(1).lognormal(size=3000)
    model, far, weights[0] = (
        cs.BalancedClustering(10, n_init=1, random_state=seed),
        x + 1e8 * (np.arange(3000) % 2)[:, None],
        1e12,
    )
    assert best_swap(far, model.fit(far), np.ones(3000)) < 1e-9
    assert best_swap(x, model.fit(x, sample_weight=weights), weights) < 1e-6


def test_a_valid_start_is_kept_if_the_search_finds_no_other(monkeypatch):
    monkeypatch.setattr("coresift.cluster.packer.MAX_ATTEMPTS", 0)
    demands = np.arange(200) % 7
    labels = cs.BalancedClustering(4, capacity=150, n_init=1).fit_predict(ROWS, demand=demands)
    assert np.bincount(labels, demands).max() <= 150


@pytest.mark.parametrize("seed", range(6))
def test_a_cluster_without_capacity_stays_empty(seed):
    model = cs.BalancedClustering(3, capacity=[0, 100, 100], n_init=1, random_state=seed)
    rng = np.random.default_rng(0)
    assert set(model.fit_predict(rng.random((200, 2)), demand=rng.random(200) + 0.1)) == {1, 2}


def test_heavy_tails_need_few_arcs():
    """All 2,000,000 pairs would take 200 MB."""
    x = np.random.default_rng(0).lognormal(0, 2, (20_000, 2))
    with cs.config(device="cpu", memory_limit="20MB"):
        model = cs.BalancedClustering(100, n_init=1).fit(x)
    assert set(np.bincount(model.labels_)) == {200}
    assert best_swap(x, model, np.ones(len(x))) < 1e-6


@pytest.mark.parametrize("method", [{}, {"method": "coreset", "parts": 4, "coreset_size": 20}])
def test_the_memory_limit_changes_no_label(method):
    x, model = np.random.default_rng(0).random((4000, 2)), cs.BalancedClustering(5, n_init=4, **method)
    expected = model.fit_predict(x).tolist(), model.predict(x).tolist()
    for limit in ["1MB", "1.5MB"] if method else ["3MB", "6MB"]:
        with cs.config(threads=3, memory_limit=limit):
            assert (model.fit_predict(x).tolist(), model.predict(x).tolist()) == expected
