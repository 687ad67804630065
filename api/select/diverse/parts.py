"""Composable core-sets (Indyk et al., PODS 2014): each part of the rows is shrunk on its own."""

import dataclasses
import itertools
import numbers
from collections.abc import Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from coresift.data.ids import number_ids
from coresift.data.points import Chunked
from coresift.dispatch.settings import Settings, positive_integer
from coresift.dispatch.verbs import DaskPartition, Executor, SentPartition, SerialExecutor
from coresift.kernels.distance import MetricSpace, Points
from coresift.kernels.distance.host import ROW_BYTES, DevicePoints
from coresift.kernels.types import I64Array
from coresift.select.constraints import one_for_each
from coresift.select.coreset import default_parts
from coresift.select.diverse.max_sum import max_sum
from coresift.select.diverse.pool import MOST_FREE, MOST_SPARE, Task, greedy, pool_bytes
from coresift.select.diverse.rows import MetricRows, after_spending

PART_BYTES = 3000  # a part's task and result, whatever its size
TASK_ROW_BYTES = 28  # a row's number, group, cost and relevance within its part
UNION_ROW_BYTES = 48  # while the picks of all parts are merged

Part = range | I64Array
"""Rows, ascending."""


def partition(rows: MetricRows, parts: Any, size: int, settings: Settings) -> Sequence[Part] | None:
    """Return the parts; or None if none has more than `size` rows, so that there is nothing to shrink."""
    if parts is None and isinstance(rows.points, Chunked):
        return [range(cut.start, cut.stop) for cut in rows.points.cuts()]
    is_count = parts is None or isinstance(parts, numbers.Number)
    if is_count:
        count = default_parts(rows.n, size) if parts is None else positive_integer(parts, "parts")
        if count > rows.n:
            raise ValueError(f"parts is {count:,}, but there are only {rows.n:,} rows")
        longest = -(-rows.n // count)
    else:
        _, (codes,) = number_ids(one_for_each(parts, "parts", rows.n))
        sizes = np.bincount(codes)
        count, longest = len(sizes), int(sizes.max())
    if longest <= size:
        return None
    settings.require(PART_BYTES * count, f"keeping track of {count:,} parts")
    if not is_count:
        return np.split(np.argsort(codes, kind="stable"), np.cumsum(sizes)[:-1])
    shortest, longer = divmod(rows.n, count)
    return list(itertools.starmap(range, itertools.pairwise(i * shortest + min(i, longer) for i in range(count + 1))))


class _Piece(NamedTuple):
    space: MetricSpace
    cloud: Any
    task: Task

    @property
    def nbytes(self) -> int:
        return int(self.cloud.nbytes)


def _coreset(piece: _Piece, run: SerialExecutor, share: float) -> I64Array:
    ground, task, quiet = DevicePoints((piece.space, piece.cloud), run.device.open(), share), piece.task, run.nested()
    picks = max_sum(ground, quiet, task) if task.summing else greedy(ground, quiet, task)
    run.tick(len(ground))
    return picks


def _with_selected(part: Part, selected: I64Array) -> I64Array:
    rows = np.arange(part.start, part.stop) if isinstance(part, range) else part
    return np.union1d(rows, selected) if len(selected) else rows


def _is_run(part: Part) -> bool:
    return bool(part[-1] - part[0] + 1 == len(part))


def _piece(rows: MetricRows, task: Task, part: Part) -> Sized:
    def cut() -> tuple[MetricRows, Task]:
        own = _with_selected(part, task.selected)
        return rows.take(slice(int(own[0]), int(own[-1]) + 1) if _is_run(own) else own), task.among(own)

    def make() -> _Piece:
        some, own = cut()
        return _Piece(*some, own)

    size = len(part) + len(task.selected)
    if not isinstance(rows.points, Chunked):
        return SentPartition(make, size)
    import dask

    some, own = cut()
    assert isinstance(some.points, Chunked)
    space, rules = (dask.delayed(each, traverse=False) for each in (rows.space, own))
    return DaskPartition(dask.delayed(_Piece)(space, some.points.delayed(), rules), size)


def fitted(rows: MetricRows, task: Task, parts: Sequence[Part], size: int, settings: Settings) -> Settings:
    """Return settings with only as many threads as there is room for parts, or refuse a part that cannot fit alone."""
    settings = after_spending(settings, PART_BYTES * len(parts), f"keeping track of {len(parts):,} parts")
    longest, is_here = max(map(len, parts)) + len(task.selected), isinstance(rows.points, Points)
    are_runs = not len(task.selected) and all(map(_is_run, parts))
    if not is_here and not (are_runs and task.is_ungrouped and task.relevance is None):  # all are made beforehand
        settings = after_spending(settings, TASK_ROW_BYTES * rows.n, f"the parts of {rows.n:,} rows")
    if settings.client is not None:
        return settings
    needed = (ROW_BYTES + TASK_ROW_BYTES) * longest
    if not is_here or not are_runs or rows.is_matrix:
        needed += rows.copy_bytes(longest)
    if task.summing:
        needed += pool_bytes(min(longest, min(size, MOST_FREE) + MOST_SPARE), min(size, MOST_FREE))
    settings.require(needed + rows.converted_bytes, f"the largest part, of {longest:,} rows (more parts need less),")
    threads = min(settings.thread_count, max((settings.free_memory() - rows.converted_bytes) // needed, 1))
    return dataclasses.replace(settings, threads=threads)


def union(
    run: Executor, rows: MetricRows, task: Task, parts: Sequence[Part], size: int, settings: Settings
) -> I64Array:
    """Return the rows of all parts' core-sets, with the selected. The core-sets grow until they allow k picks."""
    rules, size = task.rules, size if size * len(parts) >= task.rules.k else task.rules.k
    share = 1 / min(run.slots, len(parts)) if settings.client is None else 1.0
    while True:
        count = sum(min(size, len(part)) for part in parts)
        settings.require(UNION_ROW_BYTES * count, f"the {count:,} rows of the core-sets")
        own = task._replace(rules=rules.resized(size), effort=0)
        found = run.map(_coreset, [_piece(rows, own, part) for part in parts], share=share)
        kept = np.concatenate(
            [_with_selected(part, task.selected)[picks] for part, picks in zip(parts, found, strict=True)]
        )
        if np.minimum(np.bincount(rules.groups[kept], minlength=len(rules.quotas)), rules.quotas).sum() >= rules.k:
            return np.union1d(kept, task.selected)
        size = min(2 * size, rows.n)  # at that size, each part offers all that the quotas can use
