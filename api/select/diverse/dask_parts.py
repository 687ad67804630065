"""The core-sets of `parts` for rows in Dask. Each stays where it was made, until all meet in one task.

A part travels as a `Block` whose columns are its points, its groups and its relevance. The last two may be None.
"""

import dataclasses
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coresift.data.chunks import Block, block_at, free_on_workers, piece_of
from coresift.data.metric_rows import MetricRows
from coresift.data.points import DaskPoints
from coresift.dispatch.parts import Recipe, listed
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.distance import MetricSpace
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.memory import require
from coresift.kernels.types import I64Array
from coresift.select.constraints import Constraints, size_constraint
from coresift.select.diverse import search
from coresift.select.diverse.parts import Part, PartData, coreset_sizes, memory_share, shrink
from coresift.select.diverse.pool import DiversityProblem
from coresift.select.diverse.search import DiversitySolution
from coresift.select.evaluate import NO_PICKS


class _Job(NamedTuple):
    """A problem without anything that has a value for each row."""

    space: MetricSpace
    problem: DiversityProblem
    constraints: Constraints

    def on(self, blocks: list[Block], selected: Block | None) -> tuple[Block, PartData]:
        """Return some rows joined with the selected, and the problem on those."""
        block = Block.union(blocks if selected is None else [*blocks, selected])
        points, groups, relevance = block.columns
        constraints = size_constraint(len(points), self.constraints.k)
        if groups is not None:
            constraints = dataclasses.replace(constraints, groups=groups, quotas=self.constraints.quotas)
        positions = np.searchsorted(block.indices, self.problem.selected)
        problem = self.problem._replace(constraints=constraints, selected=positions, relevance=relevance)
        return block, PartData(self.space, points, problem)


def _coreset(part: Block, executor: SerialExecutor, job: _Job, selected: Block | None, share: float) -> Block:
    block, data = job.on([part], selected)
    return block.take(shrink(data, executor, share))


def _group_sizes(coreset: Block, _: SerialExecutor, n_groups: int) -> I64Array:
    groups = coreset.columns[1]
    return np.array([len(coreset.indices)]) if groups is None else np.bincount(groups, minlength=n_groups)


def _solve_union(
    coresets: list[Block], executor: SerialExecutor, job: _Job, selected: Block | None
) -> DiversitySolution:
    block, data = job.on(coresets, selected)
    solution = search.solve(DevicePoints((job.space, data.rows), executor.device.open()), executor, data.problem)
    return solution._replace(picks=block.indices[solution.picks])


def _block(points: DaskPoints, problem: DiversityProblem, part: Part) -> Recipe:
    rows = slice(part.start, part.stop) if isinstance(part, range) else part
    groups = None if problem.is_ungrouped else piece_of(problem.constraints.groups, rows)
    columns = points.take(rows).recipe(), groups, piece_of(problem.relevance, rows)
    return Recipe(block_at, rows, *columns, size=len(part) + len(problem.selected))


def solve_in_parts(
    executor: Executor,
    rows: MetricRows,
    problem: DiversityProblem,
    parts: Sequence[Part],
    size: int,
    settings: Settings,
) -> DiversitySolution:
    """Shrink each part to a core-set, and solve the problem on their union. Only the picks come to the client."""
    assert isinstance(rows.points, DaskPoints)
    blocks = [_block(rows.points, problem, part) for part in parts]
    selected = _block(rows.points, problem, problem.selected) if len(problem.selected) else None
    constraints = problem.constraints.subset(NO_PICKS)
    bare = problem._replace(constraints=size_constraint(0, constraints.k), relevance=None)
    share = memory_share(executor, parts, settings)
    free = settings.free_memory() if settings.client is None else free_on_workers(executor, 1)
    for each, count in coreset_sizes(size, constraints.k, parts):
        require(rows.copy_bytes(count), free, f"the {count:,} rows of the core-sets (fewer parts need less)")
        job = _Job(rows.space, bare._replace(effort=0), constraints.resized(each))
        coresets = executor.map(_coreset, blocks, job=job, selected=selected, share=share)
        sizes = executor.map(_group_sizes, coresets, n_groups=len(constraints.quotas))
        if constraints.shortfall(executor.reduce(sizes, operator.add, np.zeros(1, np.int64))) <= 0:
            break
    job = _Job(rows.space, bare, constraints)
    union = Recipe(listed, *coresets)
    solutions: list[DiversitySolution] = executor.map(
        _solve_union, [union], all_threads=True, job=job, selected=selected
    ).collect()
    return solutions[0]
