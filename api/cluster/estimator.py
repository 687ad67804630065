"""What the clustering estimators share: checks of their arguments, by scikit-learn's conventions."""

from typing import Any, cast

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import validate_data

from coresift.data import arrays, conversion, labels
from coresift.data.chunks import DaskColumn
from coresift.data.errors import InputError, Option
from coresift.data.frame_rows import as_dask_column, is_dask_pandas, split_columns, without_columns
from coresift.data.metric_rows import reserve_options
from coresift.data.row_index import align_to_index, row_index
from coresift.dispatch.settings import Settings, current, positive_integer
from coresift.kernels.types import F64Array

Seed = int | np.random.Generator | np.random.RandomState | None


def _is_plain_frame(X: Any) -> bool:
    """Whether `X` is a frame in memory that NumPy converts as it is, or one with times, which `arrays` refuses by name.

    pandas' own dtypes, and Booleans, are left to scikit-learn, which converts them faster.
    """
    if not hasattr(X, "columns") or hasattr(X, "__dask_graph__") or len(getattr(X, "shape", ())) != 2:
        return False
    if not hasattr(X, "iloc") or X.shape[1] == 1:
        return True
    return all(isinstance(dtype, np.dtype) and dtype.kind in "iufMm" for dtype in X.dtypes)


def _for_scikit_learn(X: Any) -> Any:
    """Convert the inputs that scikit-learn would misread, and return any other as it is."""
    if isinstance(X, pa.RecordBatch):
        return pa.table(X)  # it finds the column names of a table, but not those of a batch
    if conversion.is_polars_or_arrow_column(X) or (labels.is_pandas(X) and X.ndim == 1):
        return arrays.on_host(X, "X")  # embeddings become rows; numbers stay flat, and it refuses them
    return X


class Clusterer(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """The base of `KMeans` and `BalancedClustering`."""

    n_clusters: int
    random_state: Seed
    _named_columns: list[str] = []  # noqa: RUF012

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _split_columns(self, X: Any, settings: Settings, reset: bool, **options: Any) -> tuple[Any, list[Any]]:
        """Return the features of `X`, and the value of each option, which may name a column of a frame.

        With `reset`, record those names. Later calls leave such columns out too, so they can take the same frame.
        """
        if reset:
            self._named_columns = [value for value in options.values() if isinstance(value, str)]
        X, values = split_columns(X, **options)
        columns = [as_dask_column(value, name, settings) for name, value in zip(options, values, strict=True)]
        return without_columns(X, self._named_columns) if self._named_columns else X, columns

    def _has_fitted_columns(self, X: Any) -> bool:
        """Whether `X` is an array about which scikit-learn's check would say nothing. That takes 0.1 ms."""
        has_shape = arrays.is_plain(X) and X.shape[1:] == (getattr(self, "n_features_in_", None),) and X.size > 0
        return has_shape and not hasattr(self, "feature_names_in_")

    def _as_table(self, X: Any, reset: bool, sparse: bool = False, settings: Settings | None = None) -> Any:
        """Return `X` as a table. With `reset`, record its columns; without, check them against those of the fit.

        Dask data, and rows on a GPU, stay where they are. Sparse rows stay sparse only if `sparse`.
        """
        if reset and arrays.is_plain(X) and X.ndim == 2:
            self.n_features_in_ = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        if self._has_fitted_columns(X):
            return arrays.as_table(X, "X")
        if is_dask_pandas(X):
            table = arrays.as_table(X, "X", lazy=True, settings=settings)
            has_names = X.ndim == 2 and table.shape[1] == len(X.columns)
            like = X._meta if has_names else np.broadcast_to(0.0, (1, table.shape[1]))
            validate_data(self, like, reset=reset, skip_check_array=True)
            return table
        X = _for_scikit_learn(X)
        if _is_plain_frame(X):
            table = arrays.as_table(X, "X")
            validate_data(self, X if table.shape == X.shape else table, reset=reset, skip_check_array=True)
            return table
        if hasattr(X, "iloc") and X.ndim == 2 and not hasattr(X, "__dask_graph__"):
            current().require(16 * X.shape[0] * X.shape[1], "converting X to an array")
        if not arrays.is_dask_array(X) and not (hasattr(X, "__dlpack__") and not isinstance(X, np.ndarray)):
            masked = X.astype(np.float64).filled(np.nan) if np.ma.is_masked(X) else X
            options = {"accept_sparse": True, "ensure_all_finite": False, "dtype": "numeric"}
            X = validate_data(self, masked, reset=reset, **options)
            return arrays.as_table(X, "X", sparse=sparse)
        if len(X.shape) != 2:
            raise ValueError(f"X must have two dimensions, but has shape {tuple(X.shape)}")
        table = arrays.as_table(X, "X", lazy=True, on_gpu=True)
        validate_data(self, np.broadcast_to(0.0, (1, table.shape[1])), reset=reset, skip_check_array=True)
        return table

    def _as_centres(self, given: Any, name: str, columns: int) -> F64Array:
        """Return a copy of centres that come from the user, or that the user may have changed since the fit."""
        fitted = [str(column) for column in getattr(self, "feature_names_in_", [])]
        arrays.refuse_reordered(fitted, arrays.column_names(given), f"X and {name}")
        centres = np.array(arrays.as_table(given, name), np.float64, order="C")
        if centres.shape[1] != columns:
            raise ValueError(f"{name} has shape {centres.shape}, but X has {columns:,} columns")
        arrays.check_values(centres, name, signed=True)
        return centres

    def _check_n_clusters(self, n: int) -> int:
        """Return `n_clusters` as an integer, which is at most the `n` rows."""
        k = positive_integer(self.n_clusters, "n_clusters")
        if k > n:
            rows = "is only 1 row" if n == 1 else f"are only {n:,} rows"
            raise InputError(Option("n_clusters"), f" is {k:,}, but there {rows}")
        return k

    def _seed(self) -> int:
        state = self.random_state
        return int(state.randint(2**31)) if isinstance(state, np.random.RandomState) else arrays.seed_of(state)


def align_to_rows(values: Any, name: str, X: Any, n: int) -> Any:
    """Put a Series or a mapping in the order of the `n` rows of `X`."""
    if not labels.is_labelled(values):
        return values
    X = None if arrays.is_sparse(X) else X  # a DOK matrix is a mapping
    reserve_options(current(), n, X, **{name: values})
    return align_to_index(values, row_index(X), name, "row of X")


def as_weights(sample_weight: Any, X: Any, n: int) -> F64Array:
    """Return a checked weight for each of the `n` rows of `X`. The default of ones takes no memory."""
    if sample_weight is None:
        return np.broadcast_to(1.0, n)
    current().require(8 * n, "a copy of sample_weight")
    if np.isscalar(sample_weight):
        given = np.broadcast_to(sample_weight, n)
    else:
        given = align_to_rows(sample_weight, "sample_weight", X, n)
    weights = arrays.as_column(given, "sample_weight", n, "row")
    if not weights.any():
        raise _no_weight_error()
    return weights


def as_lazy_weights(sample_weight: DaskColumn, n: int) -> DaskColumn:
    """As `as_weights`, for weights that stay in Dask."""
    weights = cast(DaskColumn, arrays.as_lazy_column(sample_weight, "sample_weight", n, "row"))
    if not any(weights.summarize(lambda chunk, _: chunk.any())):
        raise _no_weight_error()
    return weights


def _no_weight_error() -> InputError:
    return InputError(Option("sample_weight"), " is all zero; at least one weight must be above zero")


def n_restarts(n_init: Any, default: int) -> int:
    """Return `n_init` as an integer, which for ``"auto"`` is `default`."""
    return default if isinstance(n_init, str) and n_init == "auto" else positive_integer(n_init, "n_init")
