"""The rows of a diversity call: checked at the door, and put on a device."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from coresift import arrays, points
from coresift.dispatch import executor, load
from coresift.dispatch.settings import Settings, current
from coresift.dispatch.verbs import Executor, Result
from coresift.kernels.distance import Cloud, Indices, Metric, Space
from coresift.kernels.distance.host import ROW_BYTES, Ground
from coresift.kernels.memory import require
from coresift.points import Chunked, Points

OBJECTIVES = ("max_min", "max_sum")


class Rows(NamedTuple):
    space: Space
    points: Points

    @property
    def n(self) -> int:
        return len(self.points)

    @property
    def nbytes(self) -> int:
        return self.points.nbytes

    def take(self, rows: slice | Indices) -> "Rows":
        cloud = self.points.take(rows)
        if isinstance(cloud, Cloud) and self.space.metric == Metric.GIVEN:
            cloud = Cloud(np.ascontiguousarray(cloud.rows[:, rows]), cloud.scale)
        return Rows(self.space, cloud)

    def loaded(self, settings: Settings) -> "Rows":
        if not isinstance(self.points, Chunked):
            return self
        require(2 * self.nbytes, settings.free_memory(), "gathering the Dask array (method='coreset' does not)")
        return Rows(self.space, load(settings, self.points.delayed()))

    def cloud(self, settings: Settings) -> Cloud:
        return cast(Cloud, self.loaded(settings).points)

    def seconds(self, pairs: float) -> float:
        """Return one core's time for that many screened distances."""
        return pairs * (len(self.space.centre) + 20) * 1e-11

    def opened(self, settings: Settings, pairs: float) -> contextlib.AbstractContextManager[Executor]:
        """Open the executor for about that many screened distances."""
        card = self.points.card if isinstance(self.points, Cloud) else None
        return executor(settings, self.seconds(pairs), self.nbytes + ROW_BYTES * self.n, ("distance",), card)


def as_matrix(X: Any) -> Rows:
    if arrays.is_sparse(X):
        raise TypeError("X must be dense for metric='precomputed': diversity needs every distance")
    matrix = arrays.as_table(X, "X")
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"X must be square for metric='precomputed', but has shape {matrix.shape}")
    matrix = arrays.as_floats(matrix)
    if matrix.diagonal().any():
        require(matrix.nbytes, current().free_memory(), "a copy of X without its diagonal")
        np.fill_diagonal(matrix := matrix.copy(), 0)
    matrix = arrays.as_distances(matrix, "X")
    if not arrays.is_symmetric(matrix, arrays.ASYMMETRY):
        raise ValueError("X must be symmetric for metric='precomputed'")
    return Rows(Space(Metric.GIVEN, 0, np.empty(0), float(matrix.max())), Cloud.unscaled(matrix))


def as_rows(X: Any, metric: str, settings: Settings) -> Rows:
    if arrays.choice(metric, "metric", points.METRICS) == "precomputed":
        return as_matrix(X)
    kind, columns, tables = points.as_points(metric, X=X)
    return Rows(points.enclose(kind, columns, tables, settings), tables[0])


def on_one_device(run: Executor, rows: Rows, steps: int, act: Callable[..., Result], /, **shared: Any) -> Result:
    """Return ``act(ground, run, **shared)``, with all threads of one worker. It ticks `steps` times."""
    with run.progress(steps):
        found: list[Result] = run.each(_with_ground, [[0]], ground=run.replicate(rows, Ground), act=act, **shared)
    return found[0]


def _with_ground(part: Any, run: Executor, ground: Ground, act: Callable[..., Result], **shared: Any) -> Result:
    return act(ground, run, **shared)


def most_apart(space: Space, distance: float) -> float | None:
    """Bound the separation of any k rows, given the k-th farthest point's distance: two share a nearest pick."""
    factor = {Metric.SQEUCLIDEAN: 4, Metric.COSINE: 4, Metric.GIVEN: None}.get(space.metric, 2)
    return factor and factor * distance * (1 + 1e-8)
