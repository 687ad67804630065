"""Sparse rows give what their dense form does, and are never made dense."""

import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from tests import subsets

METRICS = ["euclidean", "sqeuclidean", "cosine", "jaccard"]
WIDE = 2**31 - 1  # no dense row of so many columns would fit


def documents(n, seed=0):
    """Return dense rows with few entries, among them copies and near copies."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(1, 1, (n, 40)) * (rng.random((n, 40)) < 0.6 / np.arange(1, 41) ** 0.5)
    rows[np.arange(n), rng.integers(40, size=n)] = 1
    rows[n // 2], rows[n // 3] = rows[0], rows[1] * (1 + 1e-7 * rng.random(40))
    return rows


def widened(rows, width=WIDE):
    matrix = scipy.sparse.csr_array(rows)
    return scipy.sparse.csr_array((matrix.data, matrix.indices * (width // 40), matrix.indptr), (len(rows), width))


ROWS = documents(70)
GROUPS = np.arange(70) % 3
CALLS = {
    "facility location": lambda x, metric: cs.maximize(cs.FacilityLocation(x, metric, weights=1 + GROUPS), 12).indices,
    "its cost": lambda x, metric: cs.FacilityLocation(x, metric, candidates=x[:20]).cost(range(9)),
    "its labels": lambda x, metric: cs.maximize(cs.FacilityLocation(x, metric, max_distance=0.9), 5).labels,
    "farthest points": lambda x, metric: cs.farthest_points(x, 9, metric).gains,
    "neighbours": lambda x, metric: tuple(cs.nearest_neighbors(x, 4, metric=metric)),
    "duplicates": lambda x, metric: cs.deduplicate(x, 0.41, metric).duplicate_of,
}
ON_THE_CPU = {
    "by a sample": lambda x, metric: cs.maximize(cs.FacilityLocation(x, metric), 4, method="sample", samples=30).cost,
    "by core-sets": lambda x, metric: cs.maximize(cs.FacilityLocation(x, metric), 4, method="coreset", parts=2).cost,
    "by neighbours": lambda x, metric: cs.maximize(cs.FacilityLocation(x, metric), 9, method="neighbors").cost,
    "targeted": lambda x, metric: cs.maximize(cs.Targeted(x, x[5:8], metric), 6).indices,
    "max-min": lambda x, metric: cs.diversify(x, 5, metric=metric, effort=0, groups=GROUPS, quotas=2).value,
    "max-sum": lambda x, metric: cs.diversify(x, 5, "max_sum", metric, effort=0).value,
    "diverse core-sets": lambda x, metric: cs.diversify(x, 4, metric=metric, method="coreset", parts=2, effort=0).value,
    "diversity": lambda x, metric: cs.diversity(x, range(9), "max_sum", metric),
    "diverse neighbours": lambda x, metric: cs.diverse_neighbors(x, x[4:7], 3, metric=metric).indices,
}


def check(call, metric, device):
    expected = call(ROWS, metric)
    with cs.config(device=device):
        np.testing.assert_allclose(call(widened(ROWS), metric), expected, 1e-7, equal_nan=False)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("name", CALLS)
def test_both_devices_give_the_result_of_dense_rows(name, metric, device):
    check(CALLS[name], metric, device)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("name", ON_THE_CPU)
def test_every_method_gives_the_result_of_dense_rows(name, metric):
    check(ON_THE_CPU[name], metric, "cpu")


@pytest.mark.parametrize("metric", ["cosine", "jaccard"])
def test_many_rows_and_picks_in_small_blocks(metric, monkeypatch):
    monkeypatch.setattr("coresift.kernels.distance.host.sparse.BLOCK_PAIRS", {"cpu": 9000})
    rows = documents(1500, 1)
    matrix = subsets.distances(rows, rows, metric)
    picks = cs.maximize(cs.FacilityLocation(widened(rows), metric, max_distance=2), 60)
    assert picks.indices.tolist() == subsets.matrix_greedy(matrix, 2.0, 60)
    np.testing.assert_array_equal(*(cs.farthest_points(x, 400, metric).indices for x in (widened(rows), rows)))


@given(
    st.lists(st.sets(st.integers(0, 39), max_size=3), min_size=2, max_size=12),
    st.sampled_from(["euclidean", "jaccard"]),
)
def test_empty_documents_have_distances(sets, metric):
    rows = np.array([[column in own for column in range(40)] for own in sets])
    expected = np.sort(np.nan_to_num(subsets.distances(rows, rows, metric)), axis=1)[:, 1:]
    found = cs.nearest_neighbors(widened(rows), len(sets) - 1, metric=metric).distances
    np.testing.assert_allclose(found, expected, equal_nan=False)


def test_dense_queries_meet_sparse_rows_and_faults_are_named():
    sparse = widened(ROWS, 4000)
    assert cs.nearest_neighbors(sparse, 1, sparse[[7]].toarray()).indices.tolist() == [[7]]
    with pytest.raises(ValueError, match="only zeros in row 3"):
        cs.FacilityLocation(widened(ROWS * (np.arange(70) != 3)[:, None]), "cosine")
    with pytest.raises(ValueError, match="columns must be the same"):
        cs.nearest_neighbors(sparse, 1, widened(ROWS))
    with pytest.raises(ValueError, match="row 2"):
        cs.farthest_points(widened(np.where(np.arange(70)[:, None] == 2, np.nan, ROWS)), 2)


def test_k_means_takes_scikit_learns_steps(device):
    sparse, weights = widened(documents(200, 2), 400), 1.0 + np.arange(200) % 3
    first = sparse[2:39].toarray() * 0.5 + sparse.mean(axis=0)
    theirs = sklearn.cluster.KMeans(37, init=first, max_iter=3, tol=0).fit(sparse.toarray(), sample_weight=weights)
    ours = cs.KMeans(37, init=first, max_iter=3, tol=0).fit(sparse, sample_weight=weights, device=device)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12, equal_nan=False)
    assert ours.inertia_ == pytest.approx(theirs.inertia_) == -ours.score(sparse, sample_weight=weights, device=device)
    np.testing.assert_allclose(ours.transform(sparse), theirs.transform(sparse.toarray()), atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("init", ["auto", "k-means||", "random"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_k_means_of_hashed_features_is_that_of_dense_rows(init, metric):
    rows = ROWS.copy()
    rows[:, 0] = np.linspace(0.1, 1, len(rows))  # a row that shares no column with any start would be a tie
    sparse, dense = (cs.KMeans(4, metric=metric, init=init, tol=0).fit(x) for x in (widened(rows, 40_000), rows))
    np.testing.assert_array_equal(sparse.labels_, dense.labels_)
    np.testing.assert_allclose(sparse.cluster_centers_[:, ::1000], dense.cluster_centers_, atol=1e-9, equal_nan=False)
    np.testing.assert_array_equal(sparse.predict(widened(rows, 40_000)), dense.labels_)


def test_cosine_k_means_ends_at_mean_directions(device):
    model = cs.KMeans(3, metric="cosine", tol=0).fit(ROWS * (1 + 99 * GROUPS[:, None]), device=device)
    units = ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True)
    sums = np.array([units[model.labels_ == cluster].sum(axis=0) for cluster in range(3)])
    np.testing.assert_allclose(model.cluster_centers_, sums / np.linalg.norm(sums, axis=1, keepdims=True), atol=1e-9)
    distances = subsets.distances(ROWS, sums, "cosine")
    np.testing.assert_allclose(model.transform(ROWS), distances, equal_nan=False)
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum())
