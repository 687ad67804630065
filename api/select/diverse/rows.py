"""The rows of a diversity call: checked at the door, and put on a device."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from coresift.data import arrays, labels, points
from coresift.data.points import Chunked, RowData
from coresift.dispatch import executor, load
from coresift.dispatch.settings import Settings, current
from coresift.dispatch.verbs import Executor, Result
from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.distance.host import ROW_BYTES, DevicePoints
from coresift.kernels.hardware import Cpu
from coresift.kernels.types import I64Array
from coresift.select.result import row_index, same_index

OBJECTIVES = ("max_min", "max_sum")
KEPT_OPTION_BYTES = 8  # for each row, of an option such as groups
READ_OPTION_BYTES = 48  # while it is read
MATCHED_OPTION_BYTES = 200  # while it is matched to the rows by label


class MetricRows(NamedTuple):
    space: MetricSpace
    points: RowData

    @property
    def n(self) -> int:
        return len(self.points)

    @property
    def nbytes(self) -> int:
        return self.points.nbytes

    @property
    def is_matrix(self) -> bool:
        return self.space.metric == Metric.GIVEN

    @property
    def converted_bytes(self) -> int:
        """The main memory of rows that are not the caller's own."""
        is_here = isinstance(self.points, Points) and self.points.device_id is None
        return cast(Points, self.points).bytes_to_reach(Cpu()) if is_here else 0

    def copy_bytes(self, count: int) -> int:
        """Return the memory that a copy of so many rows takes. A Dask array's are read, joined and converted."""
        if isinstance(self.points, Points):
            return count * (int(self.points.dtype.itemsize) * (count if self.is_matrix else self.points.width) + 8)
        read, converted = self.nbytes // self.n, len(self.space.centre) * (4 if self.points.dtype.itemsize < 4 else 8)
        return count * (read + (read if self.points.dtype == np.float32 else max(read, converted)))

    def take(self, rows: slice | I64Array) -> "MetricRows":
        if isinstance(self.points, Points) and self.is_matrix:
            matrix = self.points.rows[(rows, rows) if isinstance(rows, slice) else np.ix_(rows, rows)]
            return MetricRows(self.space, Points(np.ascontiguousarray(matrix), self.points.scale[rows], converted=True))
        some = self.points.take(rows)
        is_copy = isinstance(some, Points) and not isinstance(rows, slice) and some.device_id is None
        return MetricRows(self.space, dataclasses.replace(cast(Points, some), converted=True) if is_copy else some)

    def subset(self, rows: I64Array, settings: Settings) -> tuple["MetricRows", Settings]:
        """Return a copy of some rows, if it fits, and the settings for work on it while these rows are still held."""
        settings = after_spending(settings, self.converted_bytes, "the converted rows")
        settings.require(self.copy_bytes(len(rows)), f"a copy of {len(rows):,} rows")
        return self.take(rows).loaded(settings), settings

    def loaded(self, settings: Settings, advice: str = "") -> "MetricRows":
        """`advice` says how the caller can do without gathering a Dask array."""
        if not isinstance(self.points, Chunked):
            return self
        settings.require(self.copy_bytes(self.n), "gathering the Dask array" + (advice and f" ({advice})"))
        return MetricRows(self.space, dataclasses.replace(load(settings, self.points.delayed()), converted=True))

    def cloud(self, settings: Settings, advice: str = "") -> Points:
        return cast(Points, self.loaded(settings, advice).points)

    def seconds(self, pairs: float) -> float:
        """Return one core's time for that many screened distances."""
        return pairs * (len(self.space.centre) + 20) * 1e-11

    def opened(self, settings: Settings, pairs: float) -> contextlib.AbstractContextManager[Executor]:
        """Open the executor for about that many screened distances."""
        device_id = self.points.device_id if isinstance(self.points, Points) else None
        return executor(settings, self.seconds(pairs), self.nbytes + ROW_BYTES * self.n, ("distance",), device_id)


def after_spending(settings: Settings, size: int, purpose: str) -> Settings:
    """Refuse `size` bytes that do not fit. Else return the settings for the work during which they are held."""
    settings.require(size, purpose)
    return settings.beside(size)


def after_options(settings: Settings, n: int, X: Any, **options: Any) -> Settings:
    """`after_spending`, for options that have a value for each row. Call it before they are read."""
    given = {name: values for name, values in options.items() if values is not None}
    if not given:
        return settings
    index, purpose = row_index(X), f"reading {' and '.join(given)} for {n:,} rows"
    matched = any(
        isinstance(values, Mapping)
        or (labels.is_labelled(values) and index is not None and not same_index(values.index, index))
        for values in given.values()
    )
    kept, passing = KEPT_OPTION_BYTES * len(given) * n, MATCHED_OPTION_BYTES if matched else READ_OPTION_BYTES
    settings.require(kept + passing * n, purpose)
    return after_spending(settings, kept, purpose)


def as_matrix(X: Any) -> MetricRows:
    if arrays.is_sparse(X):
        raise TypeError("X must be dense for metric='precomputed': diversity needs every distance")
    matrix = table = arrays.as_table(X, "X")
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"X must be square for metric='precomputed', but has shape {matrix.shape}")
    matrix = arrays.as_floats(matrix)
    if matrix.diagonal().any():
        if np.may_share_memory(matrix, table):
            current().require(matrix.nbytes, "a copy of X without its diagonal")
            matrix = matrix.copy()
        np.fill_diagonal(matrix, 0)
    matrix = arrays.as_distances(matrix, "X")
    if not arrays.is_symmetric(matrix, arrays.ASYMMETRY):
        raise ValueError("X must be symmetric for metric='precomputed'")
    cloud = Points(matrix, np.ones(len(matrix)), converted=not np.may_share_memory(matrix, table))
    return MetricRows(MetricSpace(Metric.GIVEN, 0, np.empty(0), float(matrix.max())), cloud)


def as_rows(X: Any, metric: str, settings: Settings) -> MetricRows:
    if arrays.choice(metric, "metric", points.METRICS) == "precomputed":
        return as_matrix(X)
    kind, columns, tables = points.as_points(metric, X=X)
    return MetricRows(points.enclose(kind, columns, tables, settings), tables[0])


def on_one_device(run: Executor, rows: MetricRows, steps: int, act: Callable[..., Result], /, **shared: Any) -> Result:
    """Return ``act(ground, run, **shared)``, with all threads of one worker. It ticks `steps` times."""
    with run.progress(steps):
        found: list[Result] = run.each(_with_ground, [[0]], ground=run.replicate(rows, DevicePoints), act=act, **shared)
    return found[0]


def _with_ground(part: Any, run: Executor, ground: DevicePoints, act: Callable[..., Result], **shared: Any) -> Result:
    return act(ground, run, **shared)


def most_apart(space: MetricSpace, distance: float) -> float | None:
    """Bound the separation of any k rows, given the k-th farthest point's distance: two share a nearest pick."""
    factor = {Metric.SQEUCLIDEAN: 4, Metric.COSINE: 4, Metric.GIVEN: None}.get(space.metric, 2)
    return factor and factor * distance * (1 + 1e-8)
