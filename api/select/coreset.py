"""Randomized composable core-sets (Mirrokni and Zadimoghaddam, STOC 2015).

The candidates are dealt at random into parts, and greedy picks a core-set from each. Greedy then runs on the union of
the core-sets. The answer is the best of that solution and the parts' own.

The paper's PseudoGreedy tries more solutions in the last round: it starts from pieces of the first core-set, and
completes each start greedily.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from coresift.dispatch.parts import Recipe, listed
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.types import I64Array
from coresift.select.evaluate import gather
from coresift.select.greedy import added_values, best_of, restrict_problem, solve
from coresift.select.lazy import GreedyProblem
from coresift.select.prepared import DeviceObjective, PreparedObjective

LAST_ROUNDS = ("greedy", "pseudo_greedy", "full_pseudo_greedy")
# By default there are up to `FEW_PARTS`. More are only for many workers, so each must then have enough work for a GPU.
FEW_PARTS, MAX_DEFAULT_PARTS = 64, 512
MIN_ROWS_IN_MANY_PARTS = 2**15
SKIPPED_AT_ONCE = 2**16  # random numbers: they then stay in the cache
MAX_REPLICATION = 256  # drawing a candidate's parts takes time that grows with its square
N_BLOCKS = 8  # into which PseudoGreedy cuts the start of the first core-set, as in the paper
STARTS_PER_TASK = 8
STARTS_PER_K2 = 64  # about how many distinct starts each value of K₂ gives

COPY_BYTES = 32  # for each time that a candidate goes to a part
PART_BYTES = 400  # for a part's arrays and its task
START_BYTES = 24  # for each row of a start


class CoresetParams(NamedTuple):
    """The options of ``method="coreset"``, with their defaults filled in."""

    parts: int
    size: int
    """The number of picks in each part's core-set."""
    replication: int
    last_round: str

    def held_bytes(self, objective: PreparedObjective, k: int) -> int:
        """Return the memory of the parts, of the union of their core-sets, and of PseudoGreedy's starts."""
        values_of_k2 = {"greedy": 0, "pseudo_greedy": k.bit_length() + 1, "full_pseudo_greedy": k}[self.last_round]
        parts = COPY_BYTES * self.replication * objective.n + PART_BYTES * self.parts
        return parts + objective.subset_bytes(self.parts * self.size) + START_BYTES * k * STARTS_PER_K2 * values_of_k2


class Coreset(NamedTuple):
    """The picks from one part, and the value of the first k of them."""

    picks: I64Array
    value: float


class Union(NamedTuple):
    """The core-sets of all parts, whose picks are indices among all rows, and the problem of the last round."""

    rows: I64Array
    """All picks and the selected rows, in ascending order. `problem` numbers them from 0."""
    problem: GreedyProblem
    coresets: list[Coreset]
    seconds: float
    """One core's time for the gains of all these rows."""


def default_parts(n: int, size: int) -> int:
    """Return the number of parts at which a part is about as large as the union of all core-sets, within limits.

    The union is then never larger than a part, so one round can merge it.
    """
    most = min(max(n // MIN_ROWS_IN_MANY_PARTS, FEW_PARTS), MAX_DEFAULT_PARTS)
    return min(max(math.isqrt(n // size), 1), most)


def _skip(rng: np.random.Generator, high: int, count: int) -> None:
    """Pass over `count` integers below `high`.

    Below a power of two, each takes half a step of the generator, so it can jump. Otherwise a draw may be rejected and
    made again, and the only way to know is to make it.
    """
    if high > 1 and high.bit_count() == 1 and count:
        steps, count = divmod(count - rng.bit_generator.state["has_uint32"], 2)
        rng.bit_generator.advance(steps)  # type: ignore[attr-defined]  # this drops a buffered half
    for first in range(0, count, SKIPPED_AT_ONCE):
        rng.integers(high, size=min(SKIPPED_AT_ONCE, count - first), dtype=np.uint32)


def random_parts(
    candidates: I64Array, parts: int, replication: int, rng: np.random.Generator, before: int = 0, after: int = 0
) -> list[I64Array]:
    """Send each candidate to `replication` different parts, independently of the others, and return the parts.

    If these are only a run of all candidates, `before` and `after` count the others.
    """
    drawn = np.empty((0, len(candidates)), np.int64)
    for copy in range(replication):
        _skip(rng, parts - copy, before)
        part = rng.integers(parts - copy, size=len(candidates))
        _skip(rng, parts - copy, after if copy + 1 < replication else 0)
        for taken in np.sort(drawn, axis=0):  # skip the parts that the candidate is in already
            part += part >= taken
        drawn = np.vstack([drawn, part])
    order = np.argsort(drawn.T.ravel().astype(np.min_scalar_type(parts)), kind="stable")  # short keys sort by radix
    return np.split(candidates[order // replication], np.cumsum(np.bincount(drawn.ravel(), minlength=parts))[:-1])


def two_rounds(
    executor: Executor, objective: PreparedObjective, problem: GreedyProblem, params: CoresetParams, settings: Settings
) -> I64Array:
    """Return the best of the solutions on the union of the core-sets, and of the core-sets themselves."""
    constraints = problem.constraints
    k = constraints.k
    objective = objective.with_demand_loaded(settings)
    rng = np.random.default_rng(problem.seed)
    parts = [part for part in random_parts(problem.candidates, params.parts, params.replication, rng) if len(part)]
    if not parts:
        return problem.candidates
    coresets = _first_round(
        executor, objective, problem._replace(constraints=constraints.resized(params.size)), parts, k
    )

    rows, last_problem = restrict_problem(problem, np.unique(np.concatenate([each.picks for each in coresets])))
    if not len(last_problem.candidates):
        return last_problem.candidates
    merged = gather(objective.subset(rows), settings)
    union = Union(rows, last_problem, coresets, merged.seconds)
    return last_round(executor, union, executor.broadcast(merged, DeviceObjective), params)


def last_round(executor: Executor, union: Union, replica: Any, params: CoresetParams) -> I64Array:
    """Return the best solution. `replica` is a broadcast of the objective on the union, or a partition that is one."""
    rows, last_problem, coresets, seconds = union
    k = last_problem.constraints.k
    if not len(last_problem.candidates):
        return last_problem.candidates
    solutions = [solve(executor, replica, last_problem, seconds)[0]]
    (values,) = executor.map(
        added_values, [solutions], all_threads=True, device_objective=replica, selected=last_problem.selected
    ).collect()
    if params.last_round != "greedy":
        first = np.searchsorted(rows, coresets[0].picks)
        starts = list(pseudo_starts(first, k, full=params.last_round == "full_pseudo_greedy"))
        batches = [starts[i : i + STARTS_PER_TASK] for i in range(0, len(starts), STARTS_PER_TASK)]
        for picks, value in executor.map(
            _best_completion, batches, device_objective=replica, problem=last_problem, n_concurrent=executor.slots
        ).collect():
            solutions.append(picks)
            values.append(value)

    solutions = [rows[picks] for picks in solutions]
    for coreset in coresets:
        if last_problem.constraints.are_met_by(np.searchsorted(rows, coreset.picks[:k])):
            solutions.append(coreset.picks[:k])
            values.append(coreset.value)
    return best_of(solutions, values, last_problem.tie)


def _first_round(
    executor: Executor, objective: PreparedObjective, problem: GreedyProblem, parts: list[I64Array], k: int
) -> list[Coreset]:
    """Return each part's core-set. If the rows are in a Dask array, each task loads only those of its part."""
    n_concurrent = min(executor.slots, len(parts)) if executor.device.gpu is None else 1
    if not objective.on_dask:
        replica = executor.broadcast(objective, DeviceObjective)
        shared = executor.broadcast(problem)
        return executor.map(
            _coreset, parts, device_objective=replica, problem=shared, k=k, n_concurrent=n_concurrent
        ).collect()

    restricted = [restrict_problem(problem, part) for part in parts]
    partitions = []
    for rows, subproblem in restricted:
        partitions.append(Recipe(listed, objective.subset(rows).recipe(), subproblem, size=len(subproblem.candidates)))
    coresets = executor.map(coreset_of_partition, partitions, k=k, n_concurrent=n_concurrent).collect()
    return [each._replace(picks=rows[each.picks]) for each, (rows, _) in zip(coresets, restricted, strict=True)]


def _coreset(
    part: I64Array,
    executor: SerialExecutor,
    device_objective: DeviceObjective,
    problem: GreedyProblem,
    k: int,
    n_concurrent: int,
) -> Coreset:
    """A task: run greedy on the candidates of one part."""
    picks, _ = solve(executor, device_objective, problem._replace(candidates=part), 0, n_concurrent)
    executor.tick(len(part))
    return Coreset(picks, added_values([picks[:k]], executor, device_objective, problem.selected)[0])


def coreset_of_partition(
    partition: tuple[PreparedObjective, GreedyProblem], executor: SerialExecutor, k: int, n_concurrent: int
) -> Coreset:
    """A task: return the core-set of a part that comes with its own rows."""
    objective, problem = partition
    device_objective = DeviceObjective(objective, executor.device.open())
    return _coreset(problem.candidates, executor, device_objective, problem, k, n_concurrent)


def pseudo_starts(first: I64Array, k: int, full: bool) -> Iterator[I64Array]:
    """Yield each distinct set that PseudoGreedy completes greedily. `first` is the first part's core-set.

    For each K₂, let K′ = ⌈K₂/4⌉ and K₁ = k − K₂. A start is the union of a subset L of the first eight blocks of K′
    picks in `first`. It gets K₁ + (4 − |L|)K′ more rows, which brings it to k or a little more, and is then cut to k.
    With `full`, K₂ takes all values from 1 to k; otherwise the powers of two, and k.
    """
    seen: set[tuple[int, ...]] = {()}  # the empty start is plain greedy on the union
    for k2 in range(1, k + 1) if full else sorted({k, *(2**i for i in range(k.bit_length()))}):
        length = -(-k2 // 4)
        blocks = [first[i * length : (i + 1) * length].tolist() for i in range(N_BLOCKS)]
        for size in range(1, N_BLOCKS + 1):
            if k - k2 + (4 - size) * length < 0:
                break
            for subset in itertools.combinations(blocks, size):
                start = tuple(itertools.chain(*subset))[:k]
                if start not in seen:
                    seen.add(start)
                    yield np.array(start, np.int64)


def _best_completion(
    starts: Sequence[I64Array],
    executor: SerialExecutor,
    device_objective: DeviceObjective,
    problem: GreedyProblem,
    n_concurrent: int,
) -> Coreset:
    """A task: complete each start to k picks greedily, and return the best result."""
    completed = []
    for start in starts:
        rest = problem._replace(
            candidates=np.setdiff1d(problem.candidates, start),
            selected=np.append(problem.selected, start),
            constraints=problem.constraints.resized(problem.constraints.k - len(start)),
        )
        completed.append(np.append(start, solve(executor, device_objective, rest, 0, n_concurrent)[0]))
        executor.tick(1)
    values = added_values(completed, executor, device_objective, problem.selected)
    return Coreset(best_of(completed, values, problem.tie), max(values))
