"""Reads the options `init` and `fixed` of `BalancedClustering`: centres for the first clusters, of which some stay.

With the rows, they make an `Instance`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.cluster.bounds import Bounds
from coresift.cluster.instance import Instance, Start
from coresift.data import arrays, points
from coresift.data.errors import InputError, Option
from coresift.data.metric_rows import MetricRows, as_metric_rows
from coresift.dispatch.settings import Settings
from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.types import F64Array
from coresift.neighbors.queries import rows_and_queries


class Given(NamedTuple):
    centres: NDArray[Any]
    """Rows in the columns of X or, for a matrix of distances, the numbers of its columns."""
    is_fixed: NDArray[np.bool_]
    """For each of all k clusters."""


def _as_mask(fixed: Any, count: int) -> NDArray[np.bool_]:
    """Read which of the `count` centres of `init` stay: all, none, a mask, or their numbers."""
    values = np.asarray(False if fixed is None else fixed)
    if values.dtype != np.bool_:
        return np.isin(np.arange(count), arrays.as_indices(fixed, "fixed", count))
    if values.shape not in [(), (count,)]:
        raise InputError(Option("fixed"), f" must have one entry for each of the {count:,} centres of ", Option("init"))
    return np.broadcast_to(values, count)


def as_given(init: Any, fixed: Any, k: int, read: Callable[[Any, str], NDArray[Any]]) -> Given | None:
    """`read` checks an argument that holds centres, given its name."""
    if init is None and (fixed is None or fixed is False):
        return None
    if init is None:
        if np.asarray(fixed).dtype == np.bool_ and np.ndim(fixed) < 2:
            raise InputError(Option("fixed"), " must hold centres, unless it marks some of ", Option("init"))
        centres = read(fixed, "fixed")
        is_fixed = np.ones(len(centres), np.bool_)
    elif np.ndim(fixed) == 2:
        staying, moving = read(fixed, "fixed"), read(init, "init")
        centres = np.concatenate([staying, moving])
        is_fixed = np.arange(len(centres)) < len(staying)
    else:
        centres = read(init, "init")
        is_fixed = _as_mask(fixed, len(centres))
    if len(centres) > k:
        raise InputError(f"{len(centres):,} centres are given, but ", Option("n_clusters"), f" is {k:,}")
    return Given(centres, np.pad(is_fixed, (0, k - len(centres))))


def has_sites(matrix: Any) -> bool:
    """Return whether the columns of a matrix of distances are other places than its rows."""
    return matrix.shape[0] != matrix.shape[1] or not arrays.is_symmetric(matrix, arrays.MAX_ASYMMETRY)


def as_instance(
    table: Any, metric: str, objective: str, weights: F64Array, bounds: Bounds, given: Given | None, settings: Settings
) -> Instance:
    """Return the problem of the direct method. The rows may be on a GPU."""
    k, start, with_sites = len(bounds.max_sizes), None, False
    if metric == "precomputed":
        start = given and Start(None, given.centres, given.is_fixed)
        table = arrays.as_distances(table, "X")
        with_sites = has_sites(table) or (given is not None and bool(given.is_fixed.all()))
    if with_sites:
        if k > table.shape[1]:
            raise InputError(Option("n_clusters"), f" is {k:,}, but X has columns for only {table.shape[1]:,} centres")
        matrix = arrays.as_floats(table)
        space = MetricSpace(Metric.GIVEN, 0, np.empty(0), float(matrix.max()))
        rows = MetricRows(space, Points(matrix, np.ones(len(matrix)), converted=matrix is not table))
    elif given is None or start is not None:
        rows = as_metric_rows(table, metric, settings, unread=True).gather(
            settings, "the coreset method works in parts"
        )
    else:
        rows, centres = rows_and_queries(table, given.centres, metric, settings, ("X", "the centres"), sparse=False)
        assert isinstance(centres.points, Points)
        start = Start(points.on_host(centres.points), None, given.is_fixed)
    assert isinstance(rows.points, Points)
    return Instance(rows.space, rows.points, objective, weights, bounds, start=start, has_sites=with_sites)
