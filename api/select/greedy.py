"""Exact greedy on one or more workers, and an upper bound on the optimum.

The candidates are dealt into shards, and each worker keeps a `LazyGreedy` for its shard between rounds. With several
shards, each offers its best candidate in a round, and the client picks one. A single shard takes many steps in a round.

Every task is sent all picks so far, so a worker that has lost its state can rebuild it.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from coresift.dispatch.parts import Broadcast
from coresift.dispatch.verbs import Executor, Result, SerialExecutor
from coresift.kernels.hardware import Hardware
from coresift.kernels.types import F64Array, I64Array
from coresift.select.lazy import GreedyProblem, LazyGreedy, Offer
from coresift.select.prepared import DeviceObjective
from coresift.select.ties import MIN_TIE_SHARE

PASSES = 8  # over all candidates, in a typical lazy greedy
ROUND_SECONDS = 0.25  # a single shard reports back this often, for progress and Ctrl-C
BOUND_BITS = 36  # a bound is rounded up to this many bits, which hides the order of its sums

_log = logging.getLogger("coresift")


class _Job(NamedTuple):
    problem: GreedyProblem
    n_shards: int
    n_concurrent: int


class GreedyState:
    """What one worker keeps between rounds: a `LazyGreedy` for each shard that has been sent there."""

    def __init__(self, job: _Job, hardware: Hardware) -> None:
        self._job = job
        self._searches: dict[int, LazyGreedy] = {}

    def apply(
        self,
        shard: int,
        executor: SerialExecutor,
        device_objective: DeviceObjective,
        picks: I64Array,
        action: Callable[[LazyGreedy], Result],
    ) -> Result:
        """Bring the shard's search up to `picks`, or start it anew, and return what `action` makes of it."""
        search = self._searches.pop(shard, None)  # taken out, so that an exception leaves no half-updated one behind
        if search is None or search.picks != picks[: len(search.picks)].tolist():
            problem, n_shards, n_concurrent = self._job
            candidates = problem.candidates[shard::n_shards]
            oracle = device_objective.oracle(executor, len(candidates), n_concurrent)
            search = LazyGreedy(
                oracle, problem._replace(candidates=candidates), executor, device_objective.remaining_cost
            )
        search.thread_pool = executor
        if len(picks) > len(search.picks):
            search.extend(picks[len(search.picks) :])
        result = action(search)
        self._searches[shard] = search
        return result


def _on_shard(
    shard: Sequence[int],
    executor: SerialExecutor,
    device_objective: DeviceObjective,
    state: GreedyState,
    picks: I64Array,
    action: Callable[[LazyGreedy, Any], Result],
    argument: Any,
) -> tuple[Result, int]:
    """A task: return ``action(search, argument)`` for one shard, and the number of scans that it has made so far."""
    return state.apply(
        shard[0], executor, device_objective, picks, lambda search: (action(search, argument), search.oracle.scans)
    )


def _take_steps(search: LazyGreedy, seconds: float) -> list[int]:
    """Take steps for about `seconds`, and return the new picks."""
    before = len(search.picks)
    deadline = time.monotonic() + seconds
    while search.step() and time.monotonic() < deadline:
        search.thread_pool.tick(0)
    return search.picks[before:]


class Greedy:
    """The client's side of one greedy run.

    `seconds` is one core's time for a pass over the problem's candidates. `n_concurrent` such runs share the memory.
    """

    def __init__(
        self,
        executor: Executor,
        device_objective: Broadcast | DeviceObjective,
        problem: GreedyProblem,
        seconds: float,
        n_concurrent: int = 1,
    ) -> None:
        self._executor = executor
        self._device_objective = device_objective
        self._problem = problem
        self._scans = 0
        self._n_shards = 1 if problem.draws else executor.count_workers(PASSES * seconds, problem.constraints.k)
        self._state = executor.broadcast(_Job(problem, self._n_shards, n_concurrent), GreedyState)

    def _on_shards(
        self, picks: Sequence[int] | I64Array, action: Callable[[LazyGreedy, Any], Result], argument: Any
    ) -> list[Result]:
        """Return ``action(search, argument)`` for each shard's search after `picks`."""
        results = self._executor.map(
            _on_shard,
            [[shard] for shard in range(self._n_shards)],
            all_threads=True,
            device_objective=self._device_objective,
            state=self._state,
            picks=np.array(picks, np.int64),
            action=action,
            argument=argument,
        ).collect()
        self._scans = sum(scans for _, scans in results)
        return [result for result, _ in results]

    def _offers(self, picks: list[int], known_best: float) -> list[Offer]:
        return [offer for offer in self._on_shards(picks, LazyGreedy.offer, known_best) if offer is not None]

    def _next_picks(self, picks: list[int]) -> list[int]:
        """Run one round, and return its picks: none if greedy has finished."""
        if self._n_shards == 1:
            return self._on_shards(picks, _take_steps, ROUND_SECONDS)[0]
        offers = self._offers(picks, -math.inf)
        if not offers:
            return []
        top = max(offers)
        if top.rivals is not None:
            offers = self._offers(picks, top.best)
            rivals = np.sort(np.concatenate([offer.rivals for offer in offers if offer.rivals is not None]))
            return self._on_shards(picks, LazyGreedy.break_tie, rivals)[:1]
        # A shard's candidate may tie with the shard's best score but not with the best of all. Then ask again.
        if any(offer.score < top.tying <= offer.best for offer in offers):
            offers = self._offers(picks, top.best)
        return [min(offer.candidate for offer in offers if offer.score >= top.tying)]

    def picks(self) -> I64Array:
        """Run greedy to its end, and return the picks in order."""
        k = self._problem.constraints.k
        picks: list[int] = []
        with self._executor.progress(k) as advance:
            while len(picks) < k:
                more = self._next_picks(picks)
                if not more:
                    break
                picks += more
                advance(len(more))
        if self._scans:
            _log.debug("greedy made %.2f full passes", self._scans / len(self._problem.candidates))
        return np.array(picks, np.int64)

    def max_improvement(self, picks: I64Array) -> float:
        """Bound what any allowed set could add to `picks`, by the best gains left (Leskovec et al., KDD 2007)."""
        constraints = self._problem.constraints
        bound = self._knapsack_bound(picks, constraints.k, by_ratio=False)
        if constraints.budget < math.inf:
            bound = min(bound, self._knapsack_bound(picks, constraints.budget, by_ratio=True))
        fraction, exponent = math.frexp(bound)
        return math.ldexp(math.ceil(fraction * 2**BOUND_BITS), exponent - BOUND_BITS)

    def _knapsack_bound(self, picks: I64Array, capacity: float, by_ratio: bool) -> float:
        gains, costs = map(np.concatenate, zip(*self._on_shards(picks, LazyGreedy.top_gains, by_ratio), strict=True))
        return _fractional_knapsack(np.maximum(gains, 0), costs, capacity)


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


def solve(
    executor: Executor,
    device_objective: Broadcast | DeviceObjective,
    problem: GreedyProblem,
    seconds: float,
    n_concurrent: int = 1,
) -> tuple[I64Array, Greedy]:
    """Return greedy's picks, and a `Greedy` that can bound the optimum.

    Under a budget, the picks are the better of greedy by gain per cost and greedy by gain (Leskovec et al., KDD 2007).
    """

    def start(problem: GreedyProblem) -> Greedy:
        return Greedy(executor, device_objective, problem, seconds, n_concurrent)

    if problem.constraints.budget == math.inf:
        greedy = start(problem)
        return greedy.picks(), greedy
    both = [start(problem._replace(by_ratio=by_ratio)).picks() for by_ratio in (True, False)]
    (values,) = executor.map(
        added_values, [both], all_threads=True, device_objective=device_objective, selected=problem.selected
    ).collect()
    return best_of(both, values, problem.tie), start(problem)


def restrict_problem(problem: GreedyProblem, candidates: I64Array) -> tuple[I64Array, GreedyProblem]:
    """Return the rows that a problem on some candidates needs, and that problem with those rows numbered from 0."""
    rows = np.union1d(candidates, problem.selected)
    return rows, problem._replace(
        candidates=np.searchsorted(rows, candidates),
        selected=np.searchsorted(rows, problem.selected),
        constraints=problem.constraints.subset(rows),
    )
