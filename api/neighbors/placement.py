"""Chooses the devices for a job of Lloyd's algorithm, cuts the rows among them, and runs a rank on each."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from coresift import dispatch
from coresift.data.chunks import Column, DaskColumn, equal_slices, piece_of
from coresift.data.points import AnyPoints
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.costs import FILTERED
from coresift.dispatch.parts import Recipe, listed
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Result, SerialExecutor
from coresift.kernels.distance import MetricSpace, Points
from coresift.kernels.hardware import Cpu
from coresift.neighbors.lloyd import Lloyd
from coresift.neighbors.partition import ROW_BYTES, RowPartition

LABEL_BYTES = 8  # for each row: its label from a rank, and in the joined result
DRAW_BYTES = 8  # for each row while first centres are drawn
CENTRE_BYTES = 1000  # for a centre's list of neighbours
CENTRE_COLUMN_BYTES = 32  # for the copies of each of a centre's numbers


def centres_bytes(k: int, columns: int) -> int:
    """Return the memory that `k` centres take during a step."""
    return k * (CENTRE_BYTES + CENTRE_COLUMN_BYTES * columns)


def sums_bytes(k: int, columns: int, settings: Settings) -> int:
    """Return the memory for the centres' sums, of two words each: a set for each thread, and about four more."""
    return 16 * k * (columns + 1) * (settings.thread_count + 4)


class WeightedRows(NamedTuple):
    space: MetricSpace
    points: AnyPoints
    weights: Column | float
    """One for each row, or one for all."""


class Needs(NamedTuple):
    """What a job takes beside its passes over the rows."""

    host_bytes: int = 0
    gpu_bytes: int = 0
    """On one GPU, however many there are."""
    seconds: float = 0.0


def _partition(rows: WeightedRows, cuts: list[slice], on_cluster: bool) -> Recipe:
    """Return the recipe for the `RowPartition` of some consecutive slices.

    A worker holds its chunks of a Dask collection. Without workers they stay lazy, to be read again if they do not fit.
    """
    space, points, weights = rows
    first, last = cuts[0].start, cuts[-1].stop
    pieces: Any = list(map(points.take, cuts))
    if on_cluster and not isinstance(points, Points):
        pieces = Recipe(listed, *(piece.recipe() for piece in pieces))
    own_weights = weights if isinstance(weights, float) else piece_of(weights, slice(first, last))
    return Recipe(RowPartition, space, first, pieces, own_weights)


def _cut(points: AnyPoints, count: int) -> list[list[slice]]:
    """Cut the rows into up to `count` shares of about equal size. A Dask collection is cut between its chunks."""
    n = len(points)
    if isinstance(points, Points):
        return [[cut] for cut in equal_slices(n, min(count, n))]
    return [list(cuts) for _, cuts in itertools.groupby(points.cuts(), lambda cut: cut.start * count // n)]


def _total_weight(weights: Column | float, n: int) -> float:
    if isinstance(weights, DaskColumn):
        return math.fsum(weights.summarize(lambda chunk, _: chunk.sum()))
    return n * weights if isinstance(weights, float) else float(weights.sum())


def _rank(
    partition: RowPartition,
    executor: SerialExecutor,
    comm: Communicator,
    job: Callable[[Lloyd, SerialExecutor], Result],
    n: int,
    total_weight: float,
) -> Result:
    return job(Lloyd(partition, executor, comm, n, total_weight), executor)


def run_on_rows(
    job: Callable[[Lloyd, SerialExecutor], Result],
    rows: WeightedRows,
    k: int,
    steps: int,
    settings: Settings,
    needs: Needs = Needs(),  # noqa: B008
) -> list[Result]:
    """Return each rank's result of a `job` of about `steps` steps with `k` centres, in the order of the rows."""
    points = rows.points
    n, columns = len(points), len(rows.space.centre)
    width = points.width if isinstance(points, Points) else columns
    seconds = n * (k + 20) * (width + 10) * 1e-11 * steps / 2
    size = points.nbytes + ROW_BYTES * n
    in_memory, on_cluster = isinstance(points, Points), settings.client is not None
    device_id = points.device_id if isinstance(points, Points) else None
    with (
        dispatch.executor(
            settings, seconds + needs.seconds, needs.gpu_bytes, ("distance",), device_id, size, profile=FILTERED
        ) as executor,
        executor.progress(steps),
    ):
        host_bytes = needs.host_bytes + LABEL_BYTES * n + centres_bytes(k, columns)
        if not on_cluster:
            host_bytes += DRAW_BYTES * n + ROW_BYTES * n * (executor.device.gpu is None)
        if isinstance(points, Points) and device_id is None:
            host_bytes += points.bytes_to_reach(Cpu())
        settings.require(host_bytes, f"{k:,} clusters of {n:,} rows")
        # Dask's chunks are read where the work is, so all workers share them, however short the work.
        count = executor.count_workers(seconds if in_memory else 1e9, steps, size)
        parts = [_partition(rows, cuts, on_cluster) for cuts in _cut(points, count)]
        return executor.group(_rank, parts, job=job, n=n, total_weight=_total_weight(rows.weights, n)).collect()
