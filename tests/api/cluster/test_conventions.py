import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import coresift as cs
from tests import subsets


def exceptions(estimator):
    reason = "a row of weight 2 is drawn as a start, and counts against a bound, unlike two rows"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks(
    [cs.KMeans(2), cs.BalancedClustering(2, n_init=1), cs.BalancedClustering(2, "kmedian", size_min=1, n_init=1)],
    expected_failed_checks=exceptions,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", [cs.KMeans(4), cs.BalancedClustering(4)])
def test_in_a_pipeline(model):
    x = subsets.rows_for("euclidean", 80, 3) * [1, 100, 1e4]
    pipeline = make_pipeline(StandardScaler(), model)
    np.testing.assert_array_equal(
        pipeline.fit_predict(x), model.fit_predict(scaled := StandardScaler().fit_transform(x))
    )
    np.testing.assert_array_equal(pipeline.predict(x), model.predict(scaled))


@pytest.mark.parametrize("model", [cs.KMeans(2), cs.BalancedClustering(2, n_init=1)])
@pytest.mark.parametrize(
    "centres",
    [np.ones((500, 2)), np.ones((2, 4096)), np.ones((0, 2048)), np.ones(2048), np.full((2, 2048), np.nan), None],
)
def test_reassigned_centres_are_checked(model, centres):
    model.fit(x := np.random.default_rng(0).random((10, 2048))).cluster_centers_ = centres
    for call in (getattr(model, name) for name in ("predict", "transform", "score") if hasattr(model, name)):
        with pytest.raises(TypeError if centres is None else ValueError, match="cluster_centers_"):
            call(x)


@pytest.mark.parametrize("model", [cs.KMeans(2), cs.BalancedClustering(2, n_init=1)])
def test_reassigned_centres_are_used(model):
    model.fit([[0], [1], [8], [9]]).cluster_centers_ = [[9], [5], [0]]
    assert model.predict([[1], [4], [8]]).tolist() == [2, 1, 0]


@pytest.mark.parametrize("medoids", [[0, 4], [-1, 0], []])
def test_reassigned_medoids_are_checked(medoids):
    model = cs.BalancedClustering(2, "kmedian", "precomputed", n_init=1).fit(matrix := 1 - np.eye(4))
    model.medoid_indices_ = medoids
    with pytest.raises(ValueError, match="medoid_indices_"):
        model.predict(matrix)
