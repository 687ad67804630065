"""What the clustering estimators share: scikit-learn's conventions at the door."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import validate_data

from coresift import arrays
from coresift.dispatch.settings import positive_integer
from coresift.kernels.distance import Reals

Seed = int | np.random.Generator | np.random.RandomState | None


class Clusterer(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    n_clusters: int
    random_state: Seed

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _table(self, X: Any, reset: bool, on_card: bool = True, sparse: bool = False) -> Any:
        """Dask arrays, and rows on a GPU, stay where they are."""
        if not arrays.is_dask(X) and not (hasattr(X, "__dlpack__") and not isinstance(X, np.ndarray)):
            masked = X.astype(np.float64).filled(np.nan) if np.ma.is_masked(X) else X
            options = {"accept_sparse": True, "ensure_all_finite": False, "dtype": "numeric"}
            X = validate_data(self, masked, reset=reset, **options)
            return arrays.as_table(X, "X", sparse=sparse)
        if len(X.shape) != 2:
            raise ValueError(f"X must have two dimensions, but has shape {tuple(X.shape)}")
        table = arrays.as_table(X, "X", lazy=True, on_card=on_card)
        validate_data(self, np.broadcast_to(0.0, (1, table.shape[1])), reset=reset, skip_check_array=True)
        return table

    def _count(self, n: int) -> int:
        if (k := positive_integer(self.n_clusters, "n_clusters")) > n:
            raise ValueError(f"n_clusters={k:,} is more than the n_samples={n:,} rows of X")
        return k

    def _seed(self) -> int:
        state = self.random_state
        return int(state.randint(2**31)) if isinstance(state, np.random.RandomState) else arrays.seed_of(state)


def as_weights(sample_weight: Any, n: int) -> Reals:
    if sample_weight is None:
        return np.broadcast_to(1.0, n)
    given = np.full(n, sample_weight) if np.isscalar(sample_weight) else sample_weight
    if not (weights := arrays.as_column(given, "sample_weight", n, "row")).any():
        raise ValueError("sample_weight is all zero; at least one weight must be non-zero")
    return weights


def restarts(n_init: Any, default: int) -> int:
    return default if isinstance(n_init, str) and n_init == "auto" else positive_integer(n_init, "n_init")
