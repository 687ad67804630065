"""`farthest_points`."""

import itertools
import math
import numbers
import re
from typing import Any

import numpy as np

from coresift.data import arrays, points
from coresift.dispatch.settings import Settings, config, current, positive_integer
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import Picks, Stops
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.distance.host.farthest import farthest, in_pools
from coresift.kernels.memory import MemoryLimitError
from coresift.kernels.types import I64Array
from coresift.select.diverse.rows import MetricRows, after_options, after_spending, as_rows, most_apart, on_one_device
from coresift.select.diverse.scores import separation
from coresift.select.result import RowLabels, Selection, row_index

LAZINESS = 3  # about how many pairs the lazy search skips for each that it screens
PICK_BYTES = 32  # in the result
CLOUD_BYTES = 1500  # for the objects of each result of a batch
IN_PARTS = "diversify(X, k, method='coreset', effort=0) works in parts"


def from_start(ground: DevicePoints, run: SerialExecutor, start: int, stops: Stops, rows: slice | None = None) -> Picks:
    """The start is the first pick."""
    cloud = None if rows is None else ground.part(rows)
    found = farthest(ground, np.array([start]), stops._replace(steps=stops.steps - 1), None, run, cloud)
    return Picks(np.append(start, found.rows), np.append(np.inf, found.scores))


def _after(ground: DevicePoints, run: SerialExecutor, selected: I64Array, stops: Stops) -> tuple[Picks, float]:
    return farthest(ground, selected, stops, None, run), separation(ground, run, selected)


def _selection(rows: MetricRows, found: Picks, k: int, radius: float, before: float = math.inf) -> Selection:
    """`found` goes one pick past the last, if it can, since that pick's distance is the radius."""
    count = min(k, int(np.argmax(np.append(found.scores, -1) <= radius)))
    picks, gains, radii = found.rows[:count], found.scores[:count], np.append(found.scores, 0.0)[1 : count + 1]
    value = float(min(gains.min(initial=math.inf), before))
    bound = most_apart(rows.space, float(gains[-1])) if count else None
    return Selection(picks, picks.copy(), gains, value, bound, radii=radii)


def _until(radius: float, size: int, k: int) -> Stops:
    return Stops(min(k + 1, size), math.nextafter(radius, math.inf) if radius >= 0 else 0.0)


def _with_radius(
    ground: DevicePoints, run: SerialExecutor, found: Picks, given: I64Array, stops: Stops, rows: slice | None
) -> Picks:
    """A search that the radius stopped has not measured how far the last rows are."""
    if len(found.rows) == stops.steps:
        return found
    cloud = None if rows is None else ground.part(rows)
    extra = farthest(ground, np.append(given, found.rows), Stops(1), None, run, cloud)
    return Picks(np.append(found.rows, extra.rows), np.append(found.scores, extra.scores))


def _single(
    ground: DevicePoints, run: SerialExecutor, selected: I64Array, start: int, stops: Stops
) -> tuple[Picks, float]:
    found, before = (
        _after(ground, run, selected, stops) if len(selected) else (from_start(ground, run, start, stops), math.inf)
    )
    return _with_radius(ground, run, found, selected, stops, None), before


def _clouds(
    clouds: I64Array,
    run: SerialExecutor,
    ground: DevicePoints,
    bounds: I64Array,
    starts: I64Array,
    k: int,
    radius: float,
) -> list[Picks]:
    """Small clouds go to the device together, each as a pool."""
    own, none = bounds[clouds[0] : clouds[-1] + 2], clouds[:0]
    sizes = np.diff(own)
    if sizes.max() * ground.host.width <= ground.twin.WHOLE_POOL and radius < 0:
        stops, slots = _until(radius, int(sizes.max()), k), own - own[0]
        found = in_pools(ground, slots, np.arange(own[0], own[-1]), slots[:-1] + starts[clouds], stops, False, run)
        run.tick(len(clouds))
        return [
            Picks(rows[rows >= 0] - first, scores[rows >= 0])
            for rows, scores, first in zip(*found, own[:-1], strict=True)
        ]
    results, quiet = [], run.nested()
    for start, (first, last) in zip(starts[clouds].tolist(), itertools.pairwise(own.tolist()), strict=True):
        stops, rows = _until(radius, last - first, k), slice(first, last)
        results.append(_with_radius(ground, quiet, from_start(ground, quiet, start, stops, rows), none, stops, rows))
        run.tick(1)
    return results


def _is_batch(X: Any) -> bool:
    if isinstance(X, list | tuple) and X:
        return len(getattr(X[0], "shape", None) or np.shape(np.asarray(X[0], object))) == 2
    return len(getattr(X, "shape", ())) == 3


def _stacked(X: Any, metric: str, settings: Settings) -> tuple[Any, I64Array, Settings]:
    """Return a batch of clouds as one table, the bounds of its clouds, and the settings for work on it."""
    count = len(X) if isinstance(X, list | tuple) else X.shape[0]
    settings = after_spending(settings, CLOUD_BYTES * count, f"the results for {count:,} clouds")
    if not isinstance(X, list | tuple):
        if isinstance(X, np.ndarray) and not X.flags.c_contiguous:
            settings = after_spending(settings, X.nbytes, "joining the clouds")
        _, height, width = X.shape
        return X.reshape(count * height, width), np.arange(count + 1) * height, settings
    clouds = list(map(points.latitude_first, X)) if metric == "haversine" else X
    names = list(filter(None, map(arrays.column_names, clouds)))
    for own in names[1:]:
        arrays.refuse_reordered(names[0], own, "the clouds")
    tables = [arrays.as_table(cloud, f"X[{i}]") for i, cloud in enumerate(clouds)]
    if len(widths := {table.shape[1] for table in tables}) > 1:
        raise ValueError(f"the clouds must have the same columns, but have {sorted(widths)}")
    size = sum(table.size for table in tables) * np.result_type(*{table.dtype for table in tables}).itemsize
    settings = after_spending(settings, size, "joining the clouds")
    return np.concatenate(tables), np.cumsum([0, *map(len, tables)]), settings


def _batch(X: Any, k: int | None, metric: str, start: Any, radius: float, settings: Settings) -> list[Selection]:
    if metric == "precomputed":
        raise ValueError("metric='precomputed' cannot go with a batch of clouds")
    table, bounds, settings = _stacked(X, metric, settings)
    try:
        with config(memory_limit=settings.memory_limit):
            rows = as_rows(table, metric, settings).loaded(settings, "fewer clouds in each call need less")
    except MemoryLimitError:
        raise
    except ValueError as error:
        raise ValueError(_within_cloud(str(error), bounds)) from None
    sizes = np.diff(bounds)
    if k is not None and k > sizes.min():
        raise ValueError(f"k is {k:,}, but cloud {sizes.argmin()} has only {sizes.min():,} rows")
    starts = arrays.as_indices(np.full(len(sizes), start) if np.ndim(start) == 0 else start, "start", int(sizes.max()))
    if len(starts) != len(sizes) or (starts >= sizes).any():
        raise ValueError(f"start must be a row of every cloud, or one row for each of the {len(sizes):,}")
    most = k or int(sizes.max())
    settings = after_spending(settings, PICK_BYTES * (k or 0) * len(sizes), f"the picks of {len(sizes):,} clouds")
    with rows.opened(settings, rows.n * most / LAZINESS) as run:
        parts = run.partition(np.arange(len(sizes)), sizes * math.log(most + 1) * 5e-8)
        shared = {"bounds": bounds, "starts": starts, "k": most, "radius": radius}
        found = run.map(_clouds, parts, ground=run.replicate(rows, DevicePoints), **shared)
    results = [_selection(rows, picks, most, radius) for picks in itertools.chain(*found)]
    if not isinstance(X, list | tuple):
        return results
    return [RowLabels(n, row_index(cloud), None).attach(own) for n, cloud, own in zip(sizes, X, results, strict=True)]


def _within_cloud(message: str, bounds: I64Array) -> str:
    def place(row: re.Match[str]) -> str:
        cloud = int(np.searchsorted(bounds, int(row[1]), "right")) - 1
        return f"row {int(row[1]) - bounds[cloud]} of cloud {cloud}"

    return re.sub(r"\brow ([0-9]+)", place, message)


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
    ids : sequence, Series or mapping, optional
        By default a frame's index.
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
    k, within = (
        k if k is None else positive_integer(k, "k"),
        -1.0 if radius is None else arrays.number(radius, "radius"),
    )
    if _is_batch(X):
        if selected is not None or ids is not None:
            raise ValueError("selected and ids cannot go with a batch of clouds")
        return _batch(X, k, metric, start, within, settings)
    if isinstance(start, bool) or not isinstance(start, numbers.Integral):
        raise TypeError(f"start must be one row number, not {start!r}")
    rows = as_rows(X, metric, settings).loaded(settings, IN_PARTS)
    settings = after_options(settings, rows.n, X, ids=ids)
    labels = RowLabels(rows.n, row_index(X), ids)
    chosen, (first,) = labels.selected(selected), arrays.as_indices([start], "start", rows.n).tolist()
    if first and len(chosen):
        raise ValueError("start cannot go with selected: the first pick is then the row farthest from those")
    if (most := k or rows.n - len(chosen)) > rows.n - len(chosen):
        raise ValueError(f"k is {k:,}, but there are only {rows.n - len(chosen):,} rows" + " left" * bool(len(chosen)))
    settings = after_spending(settings, PICK_BYTES * (k or 0), f"{most:,} picks")
    with rows.opened(settings, rows.n * (len(chosen) + (k or math.isqrt(rows.n))) / LAZINESS) as run:
        stops = _until(within, rows.n - len(chosen), most)
        found, before = on_one_device(run, rows, most, _single, selected=chosen, start=first, stops=stops)
    return labels.attach(_selection(rows, found, most, within, before))
