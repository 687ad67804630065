"""Short searches, as a server makes them: every distance is computed exactly, here and now.

Such a search needs no filter, and so no ball around the rows and no executor. Nor are the rows read to check them,
since a bad value shows in its distances. Whatever is unusual is left to the general search, which names any fault.
"""

from typing import Any

import numpy as np

from coresift import dispatch
from coresift.data import arrays
from coresift.data.points import MEASURED
from coresift.dispatch.settings import Settings
from coresift.kernels import distance
from coresift.kernels.distance import Metric, Points
from coresift.kernels.distance.host import MIN_FILTERED, nearest_in_matrix
from coresift.kernels.hardware import Cpu
from coresift.kernels.types import F64Array
from coresift.neighbors.result import Lists
from coresift.neighbors.searcher import first_columns

MAX_PAIRS = 2**21  # whose distances take no more memory than a call may use without asking
MAX_SECONDS = 3e-4  # for more than a few queries: the general search takes about so long to set up

_METRICS = {metric.name.lower(): metric for metric in MEASURED}


def _are_rows(table: Any) -> bool:
    """Return whether the kernels take this table as it is."""
    is_table = arrays.is_plain(table) and table.ndim == 2 and table.size > 0
    return is_table and table.dtype.char in "fd" and table.dtype.isnative and table.flags.c_contiguous


def direct_distances(X: Any, queries: Any, metric_name: Any, settings: Settings) -> F64Array | None:
    """Return each query's distances to the rows of `X`, or None if this is no short search among sound rows."""
    if arrays.is_plain(queries) and queries.ndim == 1:
        queries = queries[None]
    if not (isinstance(metric_name, str) and metric_name in _METRICS and _are_rows(X) and _are_rows(queries)):
        return None
    metric, n_pairs, width = _METRICS[metric_name], len(X) * len(queries), X.shape[1]
    seconds = n_pairs * distance.exact_seconds(metric, width)
    is_short = n_pairs <= MAX_PAIRS and (seconds <= MAX_SECONDS or len(queries) <= MIN_FILTERED)
    if (
        not is_short
        or queries.shape[1] != width
        or settings.memory_limit
        or not dispatch.runs_inline(settings, seconds)
    ):
        return None
    with dispatch.host_threads(settings) as thread_pool:
        own, rows = Points.unscaled(queries), Points.unscaled(X)
        matrix = distance.distances(Cpu(), metric, width, own, rows, range(len(X)), thread_pool)
    # No value is farther from the first query's than twice the greatest distance.
    spread = float(matrix.max()) ** (0.5 if metric == Metric.SQEUCLIDEAN else 1)
    largest = float(np.abs(queries[0]).max()) + 2 * spread
    return matrix if spread > 4 / arrays.MAX_MAGNITUDE and largest < arrays.MAX_MAGNITUDE else None


def nearest_of(matrix: F64Array, k: int, within: float) -> Lists:
    """Return what `exact_lists` would, given the `direct_distances`."""
    distances, indices = nearest_in_matrix(matrix, max(k, 2), within)
    return first_columns(indices, distances, k)
