"""Rows with their metric: checking them, counting their memory, and running work on them."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from coresift import dispatch
from coresift.data import arrays, labels, points
from coresift.data.chunks import count_ranks, free_on_workers
from coresift.data.errors import InputError, Option
from coresift.data.points import AnyPoints, DaskPoints
from coresift.data.row_index import lazy_row_index, same_index
from coresift.dispatch.costs import FILTERED
from coresift.dispatch.parts import is_dask
from coresift.dispatch.settings import Settings, current
from coresift.dispatch.verbs import Executor, Result
from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.distance.host import ROW_BYTES, DevicePoints
from coresift.kernels.hardware import Cpu
from coresift.kernels.memory import require
from coresift.kernels.types import I64Array

# The memory for each row of an option such as `groups`:
KEPT_OPTION_BYTES = 8  # for the whole call
READ_OPTION_BYTES = 48  # while it is read
MATCHED_OPTION_BYTES = 200  # while it is matched to the rows by label


class MetricRows(NamedTuple):
    """Checked rows, in memory or in a Dask array, together with their metric.

    Rows from ``as_metric_rows(unread=True)`` have no radius until `kept`, `kept_by_ranks` or `gather` has read them.
    """

    space: MetricSpace
    points: AnyPoints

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
        """The main memory that the rows take if they are a copy of the caller's, and otherwise 0."""
        if isinstance(self.points, Points) and self.points.device_id is None:
            return self.points.bytes_to_reach(Cpu())
        return 0

    def copy_bytes(self, count: int) -> int:
        """Return the memory that a copy of `count` rows takes."""
        if isinstance(self.points, Points):
            width = count if self.is_matrix else self.points.width
            return count * (int(self.points.dtype.itemsize) * width + 8)
        # A Dask array's rows are read in chunks, and then joined or converted to floats.
        read = self.nbytes // self.n
        converted = len(self.space.centre) * (4 if self.points.dtype.itemsize < 4 else 8)
        return count * (read + (read if self.points.dtype == np.float32 else max(read, converted)))

    def take(self, rows: slice | I64Array) -> "MetricRows":
        """Return some rows. Of a matrix of distances, it takes the same columns too."""
        if isinstance(self.points, Points) and self.is_matrix:
            matrix = self.points.rows[(rows, rows) if isinstance(rows, slice) else np.ix_(rows, rows)]
            return MetricRows(self.space, Points(np.ascontiguousarray(matrix), self.points.scale[rows], converted=True))
        taken = self.points.take(rows)
        is_copy = isinstance(taken, Points) and not isinstance(rows, slice) and taken.device_id is None
        return MetricRows(self.space, dataclasses.replace(cast(Points, taken), converted=True) if is_copy else taken)

    def subset(self, rows: I64Array, settings: Settings) -> tuple["MetricRows", Settings]:
        """Return a copy of some rows, if it fits, and the settings for work on it while these rows are still held."""
        settings = reserve(settings, self.converted_bytes, "the converted rows")
        settings.require(self.copy_bytes(len(rows)), f"a copy of {len(rows):,} rows")
        return self.take(rows).gather(settings), settings

    def gather(self, settings: Settings, advice: str = "") -> "MetricRows":
        """Return the rows in memory. If a Dask array does not fit, `advice` tells the user how to do without that."""
        if not isinstance(self.points, DaskPoints):
            return self
        purpose = f"gathering the Dask array ({advice})" if advice else "gathering the Dask array"
        settings.require(self.copy_bytes(self.n), purpose)
        gathered = self.points.load(self.points.recipe(), settings)
        return self._read(dataclasses.replace(gathered, converted=True), settings)

    def _read(self, same: AnyPoints, settings: Settings) -> "MetricRows":
        """Return these rows in another form, and find their ball if that was put off."""
        if not math.isnan(self.space.radius):
            return MetricRows(self.space, same)
        return MetricRows(points.enclose(self.space.metric, self.space.columns, [same], settings), same)

    def stay_on_workers(self, settings: Settings) -> bool:
        """Return whether the rows are in Dask, and there is a cluster to keep them."""
        return isinstance(self.points, DaskPoints) and settings.client is not None

    def kept(self, executor: Executor, settings: Settings) -> "MetricRows":
        """If the rows `stay_on_workers`, load each chunk there once for all passes of the executor's job."""
        if not self.stay_on_workers(settings):
            return self
        return self._read(cast(DaskPoints, self.points).kept(executor), settings)

    def kept_by_ranks(self, executor: Executor, settings: Settings, purpose: str) -> "MetricRows":
        """As `kept`, with one share for each rank of a group. Refuse shares that do not fit their workers."""
        assert isinstance(self.points, DaskPoints)
        n_ranks = count_ranks(executor, self.n)
        needed = self.points.encoded_bytes + max(self.points.encoded_bytes, ROW_BYTES * self.n)  # to join, or to search
        require(needed // n_ranks, free_on_workers(executor, n_ranks), purpose)
        return self._read(self.points.kept_by_ranks(executor, n_ranks), settings)

    def seconds(self, pairs: float) -> float:
        """Return one core's time to filter that many pairs of rows."""
        return pairs * (len(self.space.centre) + 20) * 1e-11

    def open_executor(
        self, settings: Settings, pairs: float, parts: int = 1, divided: bool = False
    ) -> contextlib.AbstractContextManager[Executor]:
        """Open an executor for work that filters about that many pairs of rows.

        A device holds one of so many `parts` at a time; or, if the rows are `divided`, its share of them.
        """
        device_id = self.points.device_id if isinstance(self.points, Points) else None
        nbytes = (self.nbytes + ROW_BYTES * self.n) // parts
        each, divisible = (0, nbytes) if divided else (nbytes, 0)
        seconds = self.seconds(pairs)
        return dispatch.executor(settings, seconds, each, ("distance",), device_id, divisible, profile=FILTERED)


def reserve(settings: Settings, size: int, purpose: str) -> Settings:
    """Check that `size` bytes fit, and return the settings for the work that runs while the caller holds them."""
    settings.require(size, purpose)
    return settings.beside(size)


def reserve_options(settings: Settings, n: int, X: Any, **options: Any) -> Settings:
    """`reserve` memory for those of the `options` that are given, each with a value for each of X's `n` rows.

    Call it before they are read. Values in Dask take none.
    """
    given = {name: values for name, values in options.items() if values is not None and not is_dask(values)}
    if not given:
        return settings
    index = lazy_row_index(X)
    needs_matching = any(
        isinstance(values, Mapping)
        or (labels.is_labelled(values) and index is not None and not same_index(values.index, index))
        for values in given.values()
    )
    kept = KEPT_OPTION_BYTES * len(given) * n
    temporary = (MATCHED_OPTION_BYTES if needs_matching else READ_OPTION_BYTES) * n
    purpose = f"reading {' and '.join(given)} for {n:,} rows"
    settings.require(kept + temporary, purpose)
    return reserve(settings, kept, purpose)


def as_matrix(X: Any, settings: Settings) -> MetricRows:
    """Check a dense, symmetric matrix of distances, and return it with zeros on its diagonal."""
    if arrays.is_sparse(X):
        raise TypeError("X must be dense for metric='precomputed': diversity needs every distance")
    matrix = table = arrays.as_table(X, "X", settings=settings)
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError("X must be square for ", Option("metric", "precomputed"), f", but has shape {matrix.shape}")
    matrix = arrays.as_floats(matrix)
    if matrix.diagonal().any():
        if np.may_share_memory(matrix, table):
            current().require(matrix.nbytes, "a copy of X without its diagonal")
            matrix = matrix.copy()
        np.fill_diagonal(matrix, 0)
    matrix = arrays.as_distances(matrix, "X")
    if not arrays.is_symmetric(matrix, arrays.MAX_ASYMMETRY):
        raise InputError("X must be symmetric for ", Option("metric", "precomputed"))
    rows = Points(matrix, np.ones(len(matrix)), converted=not np.may_share_memory(matrix, table))
    return MetricRows(MetricSpace(Metric.GIVEN, 0, np.empty(0), float(matrix.max())), rows)


def as_metric_rows(X: Any, metric: str, settings: Settings, unread: bool = False, sparse: bool = False) -> MetricRows:
    """Check the arguments `X` and `metric`. A Dask array is read for that, but not gathered.

    With `unread`, rows that stay on a cluster are checked only once the caller has them loaded. With `sparse`,
    the caller can take `SparsePoints`.
    """
    if arrays.choice(metric, "metric", points.METRICS) == "precomputed":
        return as_matrix(X, settings)
    if unread and is_dask(X) and settings.client is not None:
        kind, columns, (rows,) = points.as_points(metric, settings, sparse, X=X)
        return MetricRows(MetricSpace(kind, columns, np.zeros(columns), math.nan), rows)
    space, (rows,) = points.as_enclosed(metric, settings, sparse, X=X)
    return MetricRows(space, rows)


def on_one_device(
    executor: Executor, rows: MetricRows, steps: int, action: Callable[..., Result], /, **shared: Any
) -> Result:
    """Upload the rows to one worker's device, and return ``action(device_points, executor, **shared)`` from there.

    The action has all of that worker's threads. `steps` is the total of its progress bar.
    """
    with executor.progress(steps):
        replica = executor.broadcast(rows, DevicePoints)
        results: list[Result] = executor.map(
            _apply, [[0]], all_threads=True, device_points=replica, action=action, **shared
        ).collect()
    return results[0]


def _apply(
    part: Any, executor: Executor, device_points: DevicePoints, action: Callable[..., Result], **shared: Any
) -> Result:
    return action(device_points, executor, **shared)
