"""`farthest_points`: Gonzalez's greedy on one table, or on each of a batch of point clouds.

The search itself is in `kernels.distance.host.farthest`. It is asked for one pick more than the user wants, because
that pick's distance is the radius that the others leave.
"""

import itertools
import math
import numbers
from typing import Any

import numpy as np

from coresift.data import arrays, points
from coresift.data.chunks import fetch
from coresift.data.errors import InputError
from coresift.data.frame_rows import split_columns
from coresift.data.metric_rows import MetricRows, as_metric_rows, on_one_device, reserve, reserve_options
from coresift.data.row_index import lazy_row_index, row_index
from coresift.dispatch.settings import Settings, config, current, positive_integer
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.distance import Picks, StopCriteria
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.distance.host.farthest import farthest, farthest_in_pools
from coresift.kernels.types import I64Array
from coresift.select.constraints import check_size
from coresift.select.diverse.farthest_group import search_shares
from coresift.select.diverse.objectives import separation_bound
from coresift.select.diverse.scores import separation
from coresift.select.result import RowLabels, Selection

LAZY_SPEEDUP = 3  # the lazy search compares about one in this many pairs of a row and a pick
NO_RADIUS = -1.0
PICK_BYTES = 32  # for each pick in a result
CLOUD_BYTES = 1500  # for the Python objects of each result of a batch
CLOUD_ROW_SECONDS = 5e-8  # for each row of a cloud, times the logarithm of the picks
IN_PARTS = "diversify(X, k, method='coreset', effort=0) works in parts"


def farthest_from(
    device_points: DevicePoints, executor: SerialExecutor, start: int, stops: StopCriteria, rows: slice | None = None
) -> Picks:
    """Return farthest points whose first is `start`. With `rows`, search only those, and number them from 0."""
    part = None if rows is None else device_points.part(rows)
    picks = farthest(device_points, np.array([start]), stops._replace(steps=stops.steps - 1), None, executor, part)
    return Picks(np.append(start, picks.rows), np.append(np.inf, picks.scores))


def _to_selection(rows: MetricRows, picks: Picks, k: int, radius: float, selected_gap: float = math.inf) -> Selection:
    """Cut off the extra pick, and return the result. `selected_gap` is the least distance among the selected rows."""
    count = min(k, int(np.argmax(np.append(picks.scores, -1) <= radius)))
    indices, gains = picks.rows[:count], picks.scores[:count]
    radii = np.append(picks.scores, 0.0)[1 : count + 1]
    value = float(min(gains.min(initial=math.inf), selected_gap))
    bound = separation_bound(rows.space, float(gains[-1])) if count else None
    return Selection(indices, indices.copy(), gains, value, bound, radii=radii)


def _stops(radius: float, n_rows: int, k: int) -> StopCriteria:
    """Return the rule that stops after k + 1 picks, or once every row is within `radius` of a pick."""
    return StopCriteria(min(k + 1, n_rows), math.nextafter(radius, math.inf) if radius >= 0 else 0.0)


def _with_extra_pick(
    device_points: DevicePoints,
    executor: SerialExecutor,
    picks: Picks,
    selected: I64Array,
    stops: StopCriteria,
    rows: slice | None,
) -> Picks:
    """Add the extra pick, if the radius stopped the search before it."""
    if len(picks.rows) == stops.steps:
        return picks
    part = None if rows is None else device_points.part(rows)
    extra = farthest(device_points, np.append(selected, picks.rows), StopCriteria(1), None, executor, part)
    return Picks(np.append(picks.rows, extra.rows), np.append(picks.scores, extra.scores))


def _search_table(
    device_points: DevicePoints, executor: SerialExecutor, selected: I64Array, start: int, stops: StopCriteria
) -> tuple[Picks, float]:
    """Return the picks from one table, and the least distance among the selected rows."""
    if len(selected):
        picks = farthest(device_points, selected, stops, None, executor)
        selected_gap = separation(device_points, executor, selected)
    else:
        picks = farthest_from(device_points, executor, start, stops)
        selected_gap = math.inf
    return _with_extra_pick(device_points, executor, picks, selected, stops, None), selected_gap


def _on_ranks(executor: Executor, rows: MetricRows, steps: int, /, **search: Any) -> tuple[Picks, float]:
    """As `_search_table`, on rows that the ranks of a group keep. `steps` is the total of the progress bar."""
    kept = rows.points
    assert isinstance(kept, points.DaskPoints)
    assert kept.held is not None
    with executor.progress(steps):
        results = executor.group(search_shares, kept.held, space=rows.space, shares=kept.shares, **search)
        found: tuple[Picks, float] = fetch(executor, results[0])
    return found


def _search_clouds(
    clouds: I64Array,
    executor: SerialExecutor,
    device_points: DevicePoints,
    bounds: I64Array,
    starts: I64Array,
    k: int,
    radius: float,
) -> list[Picks]:
    """A task: return the picks of some consecutive clouds. Cloud i has the rows ``bounds[i]:bounds[i + 1]``."""
    bounds = bounds[clouds[0] : clouds[-1] + 2]
    starts = starts[clouds]
    largest = int(np.diff(bounds).max())
    if largest * device_points.host.width <= device_points.backend.MAX_SINGLE_POOL and radius < 0:
        # Small clouds go to the kernel together, each as one pool.
        slots = bounds - bounds[0]
        stops = _stops(radius, largest, k)
        padded = farthest_in_pools(
            device_points, slots, np.arange(bounds[0], bounds[-1]), slots[:-1] + starts, stops, False, executor
        )
        executor.tick(len(clouds))
        return [
            Picks(rows[rows >= 0] - first, scores[rows >= 0])
            for rows, scores, first in zip(*padded, bounds[:-1], strict=True)
        ]

    results = []
    quiet = executor.nested()  # progress counts clouds, not picks
    for start, (first, last) in zip(starts.tolist(), itertools.pairwise(bounds.tolist()), strict=True):
        stops = _stops(radius, last - first, k)
        picks = farthest_from(device_points, quiet, start, stops, slice(first, last))
        results.append(_with_extra_pick(device_points, quiet, picks, clouds[:0], stops, slice(first, last)))
        executor.tick(1)
    return results


def _is_batch(X: Any) -> bool:
    """Return whether X is a list of tables, or an array of three dimensions."""
    if isinstance(X, list | tuple) and X:
        return len(getattr(X[0], "shape", None) or np.shape(np.asarray(X[0], object))) == 2
    return len(getattr(X, "shape", ())) == 3


def _stack(X: Any, metric: str, settings: Settings) -> tuple[Any, I64Array, Settings]:
    """Return a batch of clouds as one table, the bounds of its clouds, and the settings for work on it."""
    count = len(X) if isinstance(X, list | tuple) else X.shape[0]
    settings = reserve(settings, CLOUD_BYTES * count, f"the results for {count:,} clouds")
    if not isinstance(X, list | tuple):
        if isinstance(X, np.ndarray) and not X.flags.c_contiguous:
            settings = reserve(settings, X.nbytes, "joining the clouds")
        _, height, width = X.shape
        return X.reshape(count * height, width), np.arange(count + 1) * height, settings
    clouds = list(map(points.latitude_first, X)) if metric == "haversine" else X
    names = list(filter(None, map(arrays.column_names, clouds)))
    for other_names in names[1:]:
        arrays.refuse_reordered(names[0], other_names, "the clouds")
    tables = [arrays.as_table(cloud, f"X[{i}]") for i, cloud in enumerate(clouds)]
    widths = {table.shape[1] for table in tables}
    if len(widths) > 1:
        raise ValueError(f"the clouds must have the same columns, but have {sorted(widths)}")
    size = sum(table.size for table in tables) * np.result_type(*{table.dtype for table in tables}).itemsize
    settings = reserve(settings, size, "joining the clouds")
    return np.concatenate(tables), np.cumsum([0, *map(len, tables)]), settings


def _check_stacked(table: Any, bounds: I64Array, metric: str, settings: Settings) -> MetricRows:
    """Check the stacked clouds in one pass. An error about a row names its cloud, and counts the row within that."""
    with config(memory_limit=settings.memory_limit):
        try:
            return as_metric_rows(table, metric, settings).gather(settings, "fewer clouds in each call need less")
        except InputError as error:
            if error.row is None:
                raise
            cloud = int(np.searchsorted(bounds, error.row, "right")) - 1
            stacked_error = error
        # Checked by itself and under its own name, that cloud raises the error to show.
        name = f"X[{cloud}]"
        points.as_points(metric, **{name: arrays.as_table(table[bounds[cloud] : bounds[cloud + 1]], name)})
        raise stacked_error


def _farthest_in_batch(
    X: Any, k: int | None, metric: str, start: Any, radius: float, settings: Settings
) -> list[Selection]:
    if metric == "precomputed":
        raise ValueError("metric='precomputed' cannot go with a batch of clouds; pass one matrix in each call")
    table, bounds, settings = _stack(X, metric, settings)
    rows = _check_stacked(table, bounds, metric, settings)
    sizes = np.diff(bounds)
    if k is not None and k > sizes.min():
        raise ValueError(f"k is {k:,}, but cloud {sizes.argmin()} has only {sizes.min():,} rows")
    starts = arrays.as_indices(np.full(len(sizes), start) if np.ndim(start) == 0 else start, "start", int(sizes.max()))
    if len(starts) != len(sizes) or (starts >= sizes).any():
        raise ValueError(f"start must be a row of every cloud, or one row for each of the {len(sizes):,}")

    max_picks = k or int(sizes.max())
    settings = reserve(settings, PICK_BYTES * (k or 0) * len(sizes), f"the picks of {len(sizes):,} clouds")
    with rows.open_executor(settings, rows.n * max_picks / LAZY_SPEEDUP) as executor:
        parts = executor.partition(np.arange(len(sizes)), sizes * math.log(max_picks + 1) * CLOUD_ROW_SECONDS)
        replica = executor.broadcast(rows, DevicePoints)
        by_part = executor.map(
            _search_clouds, parts, device_points=replica, bounds=bounds, starts=starts, k=max_picks, radius=radius
        ).collect()
    results = [_to_selection(rows, picks, max_picks, radius) for picks in itertools.chain(*by_part)]
    if not isinstance(X, list | tuple):
        return results
    return [
        RowLabels(n, row_index(cloud), None).attach(result) for n, cloud, result in zip(sizes, X, results, strict=True)
    ]


def farthest_points(
    X: Any,
    k: int | None = None,
    metric: str = "euclidean",
    *,
    start: Any = 0,
    selected: Any = None,
    radius: float | None = None,
    ids: Any = None,
    device: str | None = None,
    client: Any = None,
) -> Any:
    """Pick, `k` times, the row that is farthest from the picks so far.

    This is Gonzalez's greedy, exactly. Distances within 1e-9 of the largest, relatively, are a tie, and the lowest
    index wins. Under a true metric, the picks' least distance is at least half of the best possible, and the last
    radius at most twice the best possible.

    Parameters
    ----------
    X : array or DataFrame, or a batch of clouds
        A batch is an array of shape ``(clouds, rows, columns)``, or a list of tables.
    k : int
        The number of new picks. With `radius` it is optional.
    metric : str
        As for `FacilityLocation`. For ``"precomputed"``, X is square and symmetric.
    start : int
        The position of the first pick, unless there are `selected`. For a batch, also one for each cloud.
    selected : sequence, optional
        Rows that are already chosen, as in `maximize`.
    radius : float, optional
        Stop once every row is within this distance of a pick.
    ids : sequence, Series, mapping or str, optional
        By default a frame's index. Text names a column of X, which is then no feature.
    device, client : optional
        As in `config`.

    Returns
    -------
    Selection, or a list of them for a batch
        ``gains`` has each pick's distance to the earlier ones, ``radii`` the largest distance left after it, and
        ``value`` the least distance between two picks.

    Examples
    --------
    >>> import coresift as cs
    >>> picks = cs.farthest_points([[0], [1], [4], [10]], 3)
    >>> picks.indices, picks.radii
    (array([0, 3, 2]), array([10.,  4.,  1.]))
    """
    settings = current(device=device, client=client)
    if k is None and radius is None:
        raise TypeError("k is needed, unless there is a radius")
    if k is not None:
        k = positive_integer(k, "k")
    radius = NO_RADIUS if radius is None else arrays.number(radius, "radius")
    if _is_batch(X):
        if selected is not None or ids is not None:
            raise ValueError("selected and ids cannot go with a batch of clouds")
        return _farthest_in_batch(X, k, metric, start, radius, settings)
    if isinstance(start, bool) or not isinstance(start, numbers.Integral):
        raise TypeError(f"start must be one row number, not {start!r}")
    X, (ids,) = split_columns(X, ids=ids)
    rows = as_metric_rows(X, metric, settings, unread=True, sparse=True)
    if not rows.stay_on_workers(settings):
        rows = rows.gather(settings, IN_PARTS)
    settings = reserve_options(settings, rows.n, X, ids=ids)
    labels = RowLabels(rows.n, lazy_row_index(X), ids, settings)
    chosen = labels.selected(selected)
    (first,) = arrays.as_indices([start], "start", rows.n).tolist()
    if first and len(chosen):
        raise ValueError("start cannot go with selected: the first pick is then the row farthest from those")
    n_left = rows.n - len(chosen)
    max_picks = n_left if k is None else check_size(k, rows.n, len(chosen), "rows")

    settings = reserve(settings, PICK_BYTES * (k or 0), f"{max_picks:,} picks")
    expected_picks = len(chosen) + (k or math.isqrt(rows.n))
    search = {"selected": chosen, "start": first, "stops": _stops(radius, n_left, max_picks)}
    is_spread = rows.stay_on_workers(settings)
    with rows.open_executor(settings, rows.n * expected_picks / LAZY_SPEEDUP, divided=is_spread) as executor:
        if is_spread:
            rows = rows.kept_by_ranks(executor, settings, f"each worker's share of the rows ({IN_PARTS})")
            picks, selected_gap = _on_ranks(executor, rows, max_picks, **search)
        else:
            picks, selected_gap = on_one_device(executor, rows, max_picks, _search_table, **search)
    return labels.attach(_to_selection(rows, picks, max_picks, radius, selected_gap))
