"""Exact greedy on one or more ranks, and an upper bound on the optimum.

The candidates are dealt among the ranks, and each runs a `LazyGreedy` on its own. For each pick, all ranks gather each
other's best offers, and take the same one. The picks so far are the checkpoint: a new search catches up with them.
"""

import functools
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from coresift.dispatch.communicator import Communicator
from coresift.dispatch.parts import Broadcast
from coresift.dispatch.verbs import Executor, Result, SerialExecutor
from coresift.kernels.types import F64Array, I64Array
from coresift.select.lazy import GreedyProblem, LazyGreedy, Offer
from coresift.select.prepared import DeviceObjective
from coresift.select.ties import MIN_TIE_SHARE

PASSES = 8  # over all candidates, in a typical lazy greedy
BOUND_BITS = 36  # a bound is rounded up to this many bits, which hides the order of its sums

_log = logging.getLogger("coresift")


def _offers(search: LazyGreedy, comm: Communicator, known_best: float) -> list[Offer]:
    return [offer for offer in comm.all_gather(search.offer(known_best)) if offer is not None]


def _agree_on_pick(search: LazyGreedy, comm: Communicator) -> int | None:
    """Return the next pick among all ranks' candidates, if there is one."""
    offers = _offers(search, comm, -math.inf)
    if not offers:
        return None
    top = max(offers)
    if top.rivals is not None:
        offers = _offers(search, comm, top.best)
        rivals = np.sort(np.concatenate([offer.rivals for offer in offers if offer.rivals is not None]))
        return comm.all_gather(None if comm.rank else search.break_tie(rivals))[0]
    # A rank's candidate may tie with the rank's best score but not with the best of all. Then ask again.
    if any(offer.score < top.tying <= offer.best for offer in offers):
        offers = _offers(search, comm, top.best)
    return min(offer.candidate for offer in offers if offer.score >= top.tying)


def _step(search: LazyGreedy, comm: Communicator) -> bool:
    """As `LazyGreedy.step`, on all ranks. One that is alone may take many steps in one kernel."""
    if comm.size == 1:
        return search.step()
    if (pick := _agree_on_pick(search, comm)) is not None:
        search.extend(np.array([pick]))
    return pick is not None


class _Rank:
    """One rank's share of a problem. `n_concurrent` problems share the memory, and `advance` counts the picks."""

    def __init__(
        self,
        executor: SerialExecutor,
        comm: Communicator,
        device_objective: DeviceObjective,
        problem: GreedyProblem,
        n_concurrent: int,
        advance: Callable[[int], None],
    ) -> None:
        self._executor, self._comm, self._advance = executor, comm, advance
        self._device_objective, self._n_concurrent = device_objective, n_concurrent
        self._n_candidates = len(problem.candidates)
        self._problem = problem._replace(candidates=problem.candidates[comm.rank :: comm.size])

    def _search_after(self, picks: Sequence[int] | I64Array, by_ratio: bool) -> LazyGreedy:
        problem = self._problem._replace(by_ratio=by_ratio)
        oracle = self._device_objective.oracle(self._executor, len(problem.candidates), self._n_concurrent)
        search = LazyGreedy(oracle, problem, self._executor, self._device_objective.remaining_cost)
        if len(picks):
            search.extend(np.array(picks, np.int64))
        return search

    def _greedy(self, picks: list[int], by_ratio: bool, finished: list[I64Array]) -> LazyGreedy:
        """Go on from `picks` to the end. The picks of `finished` runs go into each checkpoint too."""
        comm, search = self._comm, self._search_after(picks, by_ratio)
        while (before := len(search.picks)) < self._problem.constraints.k and _step(search, comm):
            self._advance(len(search.picks) - before)
            comm.checkpoint(lambda: (finished, search.picks))
        if scans := comm.all_reduce(search.oracle.scans):
            _log.debug("greedy made %.2f full passes", scans / self._n_candidates)
        return search

    def solve(self, bound: bool) -> tuple[I64Array, float | None]:
        problem = self._problem
        finished, so_far = self._comm.resumed or ([], [])
        if problem.constraints.budget == math.inf:
            search = self._greedy(so_far, problem.by_ratio, finished)
            return np.array(search.picks, np.int64), self._bound(search) if bound else None
        for by_ratio in (True, False)[len(finished) :]:
            finished = [*finished, np.array(self._greedy(so_far, by_ratio, finished).picks, np.int64)]
            so_far = []
        own = (
            [] if self._comm.rank else added_values(finished, self._executor, self._device_objective, problem.selected)
        )
        picks = best_of(finished, self._comm.all_gather(own)[0], problem.tie)
        return picks, self.max_improvement(picks) if bound else None

    def max_improvement(self, picks: I64Array) -> float:
        return self._bound(self._search_after(picks, self._problem.by_ratio))

    def _bound(self, search: LazyGreedy) -> float:
        def knapsack(capacity: float, by_ratio: bool) -> float:
            gains, costs = map(np.concatenate, zip(*self._comm.all_gather(search.top_gains(by_ratio)), strict=True))
            return _fractional_knapsack(np.maximum(gains, 0), costs, capacity)

        constraints = self._problem.constraints
        bound = knapsack(constraints.k, by_ratio=False)
        if constraints.budget < math.inf:
            bound = min(bound, knapsack(constraints.budget, by_ratio=True))
        fraction, exponent = math.frexp(bound)
        return math.ldexp(math.ceil(fraction * 2**BOUND_BITS), exponent - BOUND_BITS)


def _fractional_knapsack(gains: F64Array, costs: F64Array, capacity: float) -> float:
    """Return the most gain within `capacity`, if items may be taken in part."""
    free_gains = gains[costs == 0]
    gains, costs = gains[costs > 0], costs[costs > 0]
    order = np.argsort(-gains / costs)
    left = capacity - (np.cumsum(costs[order]) - costs[order])
    return math.fsum(free_gains) + math.fsum(gains[order] * np.clip(left / costs[order], 0, 1))


def added_values(
    sets: Sequence[I64Array], executor: SerialExecutor, device_objective: DeviceObjective, selected: I64Array
) -> list[float]:
    """A task: return what each set adds to the value of `selected`."""
    values = []
    for picks in sets:
        gains = device_objective.oracle(executor).extend(np.append(selected, picks), executor)
        values.append(math.fsum(gains[len(selected) :]))
    return values


def best_of(sets: Sequence[I64Array], values: Sequence[float], tie: float) -> I64Array:
    """Return the first set whose value ties with the best.

    The tie is the narrowest one of `ties`, because a value can dwarf the cost that remains.
    """
    tying = max(values) - MIN_TIE_SHARE * tie * abs(max(values))
    return next(picks for picks, value in zip(sets, values, strict=True) if value >= tying)


def _in_group(
    _: int, executor: SerialExecutor, comm: Communicator, job: Callable[[_Rank], Result], **shared: Any
) -> Result:
    return job(_Rank(executor, comm, advance=executor.tick, **shared))


def _in_task(_: int, executor: SerialExecutor, job: Callable[[_Rank], Result], **shared: Any) -> Result:
    """Be the only rank, on the calling task's own threads. The task has its own unit of progress."""
    comm = Communicator(executor.device.open())
    return job(_Rank(executor, comm, advance=lambda _: executor.tick(0), **shared))


def _on_ranks(
    job: Callable[[_Rank], Result], executor: Executor, problem: GreedyProblem, seconds: float, **shared: Any
) -> Result:
    """Run a job on as many ranks as pay, and return the result that they all have."""
    if isinstance(executor, SerialExecutor):
        return cast(Result, executor.run(_in_task, 0, shared | {"job": job, "problem": problem}))
    count = 1 if problem.draws else executor.count_workers(PASSES * seconds, problem.constraints.k)
    results = executor.group(_in_group, range(count), job=job, problem=executor.broadcast(problem), **shared)
    return cast(Result, executor.reduce(results[:1], lambda _, first: first, None))


def solve(
    executor: Executor,
    device_objective: Broadcast | DeviceObjective,
    problem: GreedyProblem,
    seconds: float,
    n_concurrent: int = 1,
    bound: bool = False,
) -> tuple[I64Array, float | None]:
    """Return greedy's picks in order and, with `bound`, their `max_improvement`.

    `seconds` is one core's time for a pass over the problem's candidates. `n_concurrent` such runs share the memory.
    Under a budget, the picks are the better of greedy by gain per cost and greedy by gain (Leskovec et al., KDD 2007).
    """
    job = functools.partial(_Rank.solve, bound=bound)
    with executor.progress(problem.constraints.k * (1 if problem.constraints.budget == math.inf else 2)):
        return _on_ranks(job, executor, problem, seconds, device_objective=device_objective, n_concurrent=n_concurrent)


def max_improvement(
    executor: Executor, device_objective: Broadcast, problem: GreedyProblem, seconds: float, picks: I64Array
) -> float:
    """Bound what any allowed set could add to `picks`, by the best gains left (Leskovec et al., KDD 2007)."""
    job = functools.partial(_Rank.max_improvement, picks=picks)
    return _on_ranks(job, executor, problem, seconds, device_objective=device_objective, n_concurrent=1)


def restrict_problem(problem: GreedyProblem, candidates: I64Array) -> tuple[I64Array, GreedyProblem]:
    """Return the rows that a problem on some candidates needs, and that problem with those rows numbered from 0."""
    rows = np.union1d(candidates, problem.selected)
    return rows, problem._replace(
        candidates=np.searchsorted(rows, candidates),
        selected=np.searchsorted(rows, problem.selected),
        constraints=problem.constraints.subset(rows),
    )
