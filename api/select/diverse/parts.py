"""Composable core-sets for diversity (Indyk et al., PODS 2014).

The rows are cut into parts, and each part is shrunk to a core-set on its own: by farthest points for "max_min", and by
swaps for "max_sum". The caller then solves the problem on the union of the core-sets.
`dask_parts` does both for rows in Dask.
"""

import itertools
import numbers
from collections.abc import Iterator, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from coresift.data.chunks import gathered
from coresift.data.columns import one_for_each
from coresift.data.errors import InputError, Option
from coresift.data.ids import number_ids
from coresift.data.metric_rows import MetricRows, reserve
from coresift.data.points import DaskPoints
from coresift.dispatch.parts import Recipe
from coresift.dispatch.settings import Settings, positive_integer
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.distance import MetricSpace, Points
from coresift.kernels.distance.host import ROW_BYTES, DevicePoints
from coresift.kernels.types import I64Array
from coresift.select.coreset import default_parts
from coresift.select.diverse.max_sum import max_sum
from coresift.select.diverse.pool import MAX_MOVABLE, MAX_SPARE, DiversityProblem, farthest_picks, pool_bytes
from coresift.select.evaluate import limit_threads

PART_BYTES = 3000  # for a part's task and result, whatever its size
PROBLEM_ROW_BYTES = 28  # a row's number, group, cost and relevance within its part
UNION_ROW_BYTES = 48  # for each row of a core-set, while those of all parts are merged

Part = range | I64Array
"""The rows of one part, in ascending order."""


def partition(rows: MetricRows, parts: Any, size: int, settings: Settings) -> Sequence[Part] | None:
    """Return the parts that the option `parts` asks for; or None if none has more than `size` rows to shrink."""
    if parts is None and isinstance(rows.points, DaskPoints):
        return [range(cut.start, cut.stop) for cut in rows.points.cuts()]
    is_count = parts is None or isinstance(parts, numbers.Number)
    if is_count:
        count = default_parts(rows.n, size) if parts is None else positive_integer(parts, "parts")
        if count > rows.n:
            raise InputError(Option("parts"), f" is {count:,}, but there are only {rows.n:,} rows")
        longest = -(-rows.n // count)
    else:
        _, (codes,) = number_ids(gathered(one_for_each(parts, "parts", rows.n)))
        sizes = np.bincount(codes)
        count = len(sizes)
        longest = int(sizes.max())
    if longest <= size:
        return None
    settings.require(PART_BYTES * count, f"keeping track of {count:,} parts")
    if not is_count:
        return np.split(np.argsort(codes, kind="stable"), np.cumsum(sizes)[:-1])
    shortest, n_longer = divmod(rows.n, count)
    bounds = (i * shortest + min(i, n_longer) for i in range(count + 1))
    return [range(first, last) for first, last in itertools.pairwise(bounds)]


class PartData(NamedTuple):
    """What a worker needs for one part: its rows with the selected, and the problem on those."""

    space: MetricSpace
    rows: Points
    problem: DiversityProblem

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes


def shrink(part: PartData, executor: SerialExecutor, memory_share: float) -> I64Array:
    """A task: return one part's core-set, as indices in the part."""
    points = DevicePoints((part.space, part.rows), executor.device.open(), memory_share)
    search = max_sum if part.problem.summing else farthest_picks
    picks = search(points, executor.nested(), part.problem)
    executor.tick(len(points))
    return picks


def _with_selected(part: Part, selected: I64Array) -> I64Array:
    rows = np.arange(part.start, part.stop) if isinstance(part, range) else part
    return np.union1d(rows, selected) if len(selected) else rows


def _is_contiguous(part: Part) -> bool:
    return bool(part[-1] - part[0] + 1 == len(part))


def _as_partition(rows: MetricRows, problem: DiversityProblem, part: Part) -> Sized:
    """Return a recipe for the part's `PartData`, so that its rows are copied only when its turn comes."""

    def cut() -> PartData:
        indices = _with_selected(part, problem.selected)
        taken = rows.take(slice(int(indices[0]), int(indices[-1]) + 1) if _is_contiguous(indices) else indices)
        assert isinstance(taken.points, Points)
        return PartData(taken.space, taken.points, problem.subset(indices))

    return Recipe(cut, size=len(part) + len(problem.selected))


def fit_threads(
    rows: MetricRows, problem: DiversityProblem, parts: Sequence[Part], size: int, settings: Settings
) -> Settings:
    """Return settings with only as many threads as parts fit in memory at once. Refuse a part that cannot fit alone."""
    settings = reserve(settings, PART_BYTES * len(parts), f"keeping track of {len(parts):,} parts")
    in_memory = isinstance(rows.points, Points)
    are_slices = not len(problem.selected) and all(map(_is_contiguous, parts))
    if settings.client is not None:
        return settings

    longest = max(map(len, parts)) + len(problem.selected)
    needed = (ROW_BYTES + PROBLEM_ROW_BYTES) * longest
    if not in_memory or not are_slices or rows.is_matrix:
        needed += rows.copy_bytes(longest)
    if problem.summing:
        movable = min(size, MAX_MOVABLE)
        needed += pool_bytes(min(longest, movable + MAX_SPARE), movable)
    settings.require(needed + rows.converted_bytes, f"the largest part, of {longest:,} rows (more parts need less),")
    return limit_threads(settings, needed, rows.converted_bytes)


def memory_share(executor: Executor, parts: Sequence[Part], settings: Settings) -> float:
    """Return the fraction of the free memory that one part's task may use."""
    return 1 / min(executor.slots, len(parts)) if settings.client is None else 1.0


def coreset_sizes(size: int, k: int, parts: Sequence[Part]) -> Iterator[tuple[int, int]]:
    """Yield growing sizes of core-set, each with the rows of their union. The caller stops once that allows k picks.

    That comes: with a size of all rows, each part offers all that the quotas can use.
    """
    n = sum(map(len, parts))
    size = k if size * len(parts) < k else size
    while True:
        yield size, sum(min(size, len(part)) for part in parts)
        size = min(2 * size, n)


def union_of_coresets(
    executor: Executor,
    rows: MetricRows,
    problem: DiversityProblem,
    parts: Sequence[Part],
    size: int,
    settings: Settings,
) -> I64Array:
    """Return the rows of all parts' core-sets, with the selected. The core-sets grow until they allow k picks."""
    constraints = problem.constraints
    for each, count in coreset_sizes(size, constraints.k, parts):
        settings.require(UNION_ROW_BYTES * count, f"the {count:,} rows of the core-sets")
        subproblem = problem._replace(constraints=constraints.resized(each), effort=0)
        partitions = [_as_partition(rows, subproblem, part) for part in parts]
        coresets = executor.map(shrink, partitions, memory_share=memory_share(executor, parts, settings)).collect()
        union = np.concatenate(
            [_with_selected(part, problem.selected)[picks] for part, picks in zip(parts, coresets, strict=True)]
        )
        if constraints.max_picks(union) >= constraints.k:
            break
    return np.union1d(union, problem.selected)
