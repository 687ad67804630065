"""`FacilityLocation`: pick rows so that every row has a pick nearby."""

from typing import Any

import numpy as np

from coresift.data import arrays, points
from coresift.data.errors import InputError, Option
from coresift.dispatch.settings import current
from coresift.select.columns import column_index, has_default_names
from coresift.select.dense_facility import DenseFacility, dense_facility
from coresift.select.objective import Objective
from coresift.select.result import align_to_index, row_index
from coresift.select.sparse_facility import SparseFacility


def _candidates_of_matrix(X: Any) -> Any:
    """Return the labels of a distance matrix's columns, which are the candidates. A square one may lend its index."""
    columns = column_index(X)
    if columns is None:
        return None
    if has_default_names(columns) and (row_index(X) is None or X.shape[0] == X.shape[1]):
        return row_index(X)
    return columns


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
    metric : str
        ``"euclidean"``, ``"sqeuclidean"``, ``"manhattan"``, ``"cosine"``, ``"haversine"`` (latitude and longitude in
        degrees; kilometres), ``"hamming"``, ``"jaccard"`` or ``"precomputed"``.
    candidates : array, optional
        The rows to pick from. By default, those of `X`.
    weights : array, Series or mapping, optional
        One for each row of `X`.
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
        weights = align_to_index(weights, row_index(X), "weights", "row of X")
        if is_matrix and arrays.is_sparse(X):
            super().__init__(SparseFacility(X, weights, max_distance))
            return
        objective = dense_facility(X, metric, candidates, weights, max_distance)
        index = _candidates_of_matrix(X) if is_matrix else row_index(X if candidates is None else candidates)
        super().__init__(objective, index=index, fingerprints=objective.fingerprints())

    @property
    def max_distance(self) -> float:
        """D, as given or as worked out."""
        objective = self._prepared.prepare(current())
        assert isinstance(objective, DenseFacility | SparseFacility)
        return objective.max_distance

    def cost(self, indices: Any, *, device: str | None = None, client: Any = None) -> float:
        """Return ``Σ w[i] * d(i, S)`` for the candidates `indices`, of which there must be at least one."""
        picks = np.unique(arrays.as_indices(indices, "indices", self.n))
        if not len(picks):
            raise ValueError("indices is empty, and no row has a distance to an empty set")
        settings = current(device=device, client=client)
        objective = self._prepared.prepare(settings)
        if isinstance(objective, SparseFacility):
            return objective.cost(picks)
        assert isinstance(objective, DenseFacility)
        return float(self._replay(objective.unclamped(), picks, settings).costs[0].sum())
