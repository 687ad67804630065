"""`Targeted`: facility-location mutual information with a set of queries (Kothawade et al., AAAI 2022)."""

import math
from typing import Any

from coresift.data import arrays, points
from coresift.data.row_index import row_index
from coresift.dispatch.settings import current
from coresift.neighbors.nearest import Effort, find
from coresift.neighbors.queries import rows_and_queries
from coresift.neighbors.searcher import reserve_result
from coresift.select.dense_facility import DenseFacility
from coresift.select.objective import Objective, Scores
from coresift.select.prepared import weighted_sum


class Targeted(Objective):
    """Picks rows like some queries: ``f(S) = Σ (D - d(q, S)) + relevance * Σ (D - d(j, Q))``.

    The first sum, over the queries q, wants a pick near each. The second, over the picks j, wants each near some query,
    and so still ranks the rows once every query has its nearest. D is a bound on all distances.

    Parameters
    ----------
    X : array or DataFrame
        The rows to pick from. It is not copied, and using the objective after changing it is an error.
    queries : array or DataFrame
        Examples of what is wanted, with the columns of `X`.
    metric : str
        As in `FacilityLocation`, but not ``"precomputed"``.
    relevance : float, default 1
        Less spreads the picks more evenly over the queries.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.maximize(cs.Targeted([[0], [1], [2], [5], [9], [20]], queries=[[0], [9]]), 4).indices
    array([0, 4, 1, 2])
    """

    def __init__(self, X: Any, queries: Any, metric: str = "euclidean", *, relevance: float = 1.0) -> None:
        settings = current()
        metric = arrays.choice(metric, "metric", [name for name in points.METRICS if name != "precomputed"])
        factor = arrays.number(relevance, "relevance")
        if queries is None:
            raise TypeError("queries must be a table of rows, not None")
        rows, wanted = rows_and_queries(X, queries, metric, settings)
        space, weights = rows.space, arrays.as_weights(None, wanted.n, "query")
        facility = DenseFacility(space.metric, space.columns, rows.points, wanted.points, weights, None)
        facility = facility.replace(_space=space).prepare(settings)
        nearest, _ = find(wanted, rows, 1, math.inf, Effort(), reserve_result(wanted, rows, 2, False, settings))
        scores = Scores((facility.max_distance - nearest.first().distances).clip(min=0))
        super().__init__(
            weighted_sum([(1.0, facility), (factor, scores)]),
            index=row_index(X, settings),
            fingerprints=facility.fingerprints(("X", "queries")),
        )
