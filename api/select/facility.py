"""`FacilityLocation`: pick rows so that every row has a pick nearby."""

import copy
import functools
from typing import Any

import numpy as np

from coresift.data import arrays, points
from coresift.data.conversion import CellTypeError, RoundingError
from coresift.data.errors import InputError, Option
from coresift.data.frame_rows import as_dask_column, is_dask_pandas, split_columns, without_columns
from coresift.data.row_index import align_to_index, lazy_row_index, site_index
from coresift.dispatch.kept import Kept
from coresift.dispatch.settings import Settings, current
from coresift.select.base import BaseObjective
from coresift.select.dense_facility import DenseFacility, dense_facility
from coresift.select.objective import Objective
from coresift.select.prepared import PreparedObjective
from coresift.select.sparse_facility import SparseFacility


class FacilityLocation(Objective):
    """How well the picks represent all rows: ``f(S) = Σ w[i] * (D - min(D, d(i, S)))``.

    ``d(i, S)`` is the distance from row i to its nearest pick, and D is `max_distance`. No n × n matrix is built.

    Parameters
    ----------
    X : array, DataFrame or sparse matrix
        The demand points, one a row. It is not copied, and using the objective after changing it is an error.
        For ``"precomputed"``, the distance from each demand point (row) to each candidate (column). There, an entry
        that a sparse matrix does not store counts as D, and a stored 0 is a distance of 0. A square matrix that stores
        nothing on its diagonal, such as a graph of nearest neighbours, has zeros there.
        `maximize` may name columns of a frame as its ``ids``, ``groups`` or ``costs``. So a Dask frame, or a frame
        with columns that cannot be features, is checked only when the objective is first used.
    metric : str
        ``"euclidean"``, ``"sqeuclidean"``, ``"manhattan"``, ``"cosine"``, ``"haversine"`` (latitude and longitude in
        degrees; kilometres), ``"hamming"``, ``"jaccard"`` or ``"precomputed"``.
    candidates : array, optional
        The rows to pick from. By default, those of `X`.
    weights : array, Series, mapping or str, optional
        One for each row of `X`, or the name of its column that has them.
    max_distance : float, optional
        Beyond it, a pick does nothing for a row. By default, a bound on all distances, so that the first pick is the
        best single row.

    Examples
    --------
    >>> import coresift as cs
    >>> f = cs.FacilityLocation([[0], [1], [2], [10], [11]])
    >>> picks = cs.maximize(f, 2)
    >>> picks.indices, picks.cost
    (array([2, 3]), 4.0)
    >>> f.cost([1, 3])
    3.0
    """

    _frames: tuple[Any, ...] | None = None
    """The arguments of `_build`, if the candidates are a frame: `maximize` may take columns out of it."""

    def __init__(
        self,
        X: Any,
        metric: str = "euclidean",
        *,
        candidates: Any = None,
        weights: Any = None,
        max_distance: float | None = None,
    ) -> None:
        metric = arrays.choice(metric, "metric", points.METRICS)
        if max_distance is not None:
            max_distance = arrays.number(max_distance, "max_distance", positive=True)
        is_matrix = metric == "precomputed"
        if is_matrix and candidates is not None:
            raise InputError(
                "candidates cannot go with ", Option("metric", metric), ", where they are the columns of X"
            )
        features, (weights,) = split_columns(X, weights=weights)
        weights = align_to_index(weights, lazy_row_index(X), "weights", "row of X")
        if is_matrix and arrays.is_sparse(X):
            super().__init__(SparseFacility(X, weights, max_distance))
            return

        table = features if candidates is None else candidates
        self._index = site_index(features) if is_matrix else lazy_row_index(table)
        self._index_is_ids = False
        self._fingerprints = []
        arguments = features, metric, candidates, weights, max_distance
        names = None if is_matrix else arrays.column_names(table)
        self._frames = arguments if names else None
        has_spare_columns = len(names or ()) > (2 if metric == "haversine" else 1)
        if is_dask_pandas(features) or is_dask_pandas(candidates) or (has_spare_columns and metric == "haversine"):
            self._unread = arguments
            return
        try:
            self._build(arguments, current())
        except (CellTypeError, RoundingError):
            if not has_spare_columns:
                raise
            self._unread = arguments

    def _build(self, arguments: tuple[Any, ...], settings: Settings) -> DenseFacility:
        X, metric, candidates, weights, max_distance = arguments
        weights = as_dask_column(weights, "weights", settings)
        objective = dense_facility(X, metric, candidates, weights, max_distance, settings, sparse=True)
        self._fingerprints = objective.fingerprints()
        self._prepared = objective
        self._kept = Kept()
        return objective

    @functools.cached_property
    def _prepared(self) -> PreparedObjective:  # type: ignore[override]
        return self._build(self._unread, current())

    def _ready(self, settings: Settings) -> PreparedObjective:
        return self._prepared if "_prepared" in vars(self) else self._build(self._unread, settings)

    def _split_columns(self, settings: Settings, **options: Any) -> tuple[BaseObjective, list[Any]]:
        names = [value for value in options.values() if isinstance(value, str)]
        if not names or self._frames is None:
            self._ready(settings)
            return super()._split_columns(settings, **options)
        X, metric, candidates, *others = self._frames
        _, values = split_columns(X if candidates is None else candidates, **options)
        narrowed = copy.copy(self)
        narrowed._build((without_columns(X, names), metric, without_columns(candidates, names), *others), settings)
        return narrowed, values

    @property
    def max_distance(self) -> float:
        """D, as given or as worked out."""
        objective = self._prepared.prepare(current())
        assert isinstance(objective, DenseFacility | SparseFacility)
        return objective.max_distance

    def cost(self, indices: Any, *, device: str | None = None, client: Any = None) -> float:
        """Return ``Σ w[i] * d(i, S)`` for the candidates `indices`, of which there must be at least one."""
        settings = current(device=device, client=client)
        picks = np.unique(arrays.as_indices(indices, "indices", self._ready(settings).n))
        if not len(picks):
            raise ValueError("indices is empty, and no row has a distance to an empty set")
        objective = self._prepared.prepare(settings)
        if isinstance(objective, SparseFacility):
            return objective.cost(picks)
        assert isinstance(objective, DenseFacility)
        return float(self._replay(objective, picks, settings, DenseFacility.unclamped).costs[0].sum())
