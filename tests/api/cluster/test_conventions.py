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
