"""Exact greedy over the dispatcher, and the bound on the optimum.

Each worker searches its own shard of the candidates, and keeps that search between rounds. The picks are the log from
which a lost search is rebuilt. One shard alone takes many steps in a round; several offer one pick each.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from coresift.dispatch.verbs import Executor, Replica, Result, SerialExecutor
from coresift.kernels.hardware import Hardware
from coresift.kernels.types import F64Array, I64Array
from coresift.select.lazy import Offer, Problem, Search
from coresift.select.prepared import DeviceObjective
from coresift.select.ties import NARROWEST

PASSES = 8  # over all candidates, in a typical lazy greedy
ROUND_SECONDS = 0.25
BOUND_BITS = 36  # a bound is rounded up to these, which hides the order of its sums

_log = logging.getLogger("coresift")


class Desk:
    """A problem on one worker, with the searches of the shards that came there."""

    def __init__(self, work: tuple[Problem, int, int], hardware: Hardware) -> None:
        self._problem, self._shards, self._sharers = work
        self._searches: dict[int, Search] = {}

    def use(
        self, shard: int, run: SerialExecutor, bench: DeviceObjective, picks: I64Array, act: Callable[[Search], Result]
    ) -> Result:
        search = self._searches.pop(shard, None)  # an exception leaves none behind
        if search is None or search.picks != picks[: len(search.picks)].tolist():
            own = self._problem.candidates[shard :: self._shards]
            oracle = bench.oracle(run, len(own), self._sharers)
            search = Search(oracle, self._problem._replace(candidates=own), run, bench.remaining_cost)
        search.thread_pool = run
        if len(picks) > len(search.picks):
            search.extend(picks[len(search.picks) :])
        result = act(search)
        self._searches[shard] = search
        return result


def _visit(
    shard: Sequence[int], run: SerialExecutor, bench: DeviceObjective, desk: Desk, picks: I64Array, act: Any, given: Any
) -> Any:
    return desk.use(shard[0], run, bench, picks, lambda search: (act(search, given), search.oracle.scans))


def _steps(search: Search, seconds: float) -> list[int]:
    before, deadline = len(search.picks), time.monotonic() + seconds
    while search.step() and time.monotonic() < deadline:
        search.thread_pool.tick(0)
    return search.picks[before:]


class Greedy:
    """`seconds` is one core's time for a pass over the problem's candidates. `sharers` such jobs run side by side."""

    def __init__(
        self, run: Executor, bench: Replica | DeviceObjective, problem: Problem, seconds: float, sharers: int = 1
    ) -> None:
        self._run, self._bench, self._problem, self._scans = run, bench, problem, 0
        self._shards = 1 if problem.draws else run.shards(PASSES * seconds, problem.rules.k)
        self._desk = run.replicate((problem, self._shards, sharers), Desk)

    def _ask(self, picks: Sequence[int] | I64Array, act: Callable[[Search, Any], Result], given: Any) -> list[Result]:
        shards, log = [[i] for i in range(self._shards)], np.array(picks, np.int64)
        found = self._run.each(_visit, shards, bench=self._bench, desk=self._desk, picks=log, act=act, given=given)
        self._scans = sum(scans for _, scans in found)
        return [result for result, _ in found]

    def _next(self, picks: list[int]) -> list[int]:
        if self._shards == 1:
            return self._ask(picks, _steps, ROUND_SECONDS)[0]
        offers: list[Offer] = list(filter(None, self._ask(picks, Search.offer, -math.inf)))
        if not offers:
            return []
        best, tying, *_ = max(offers)
        if max(offers).rivals is not None:
            offers = list(filter(None, self._ask(picks, Search.offer, best)))
            rivals = np.sort(np.concatenate([offer.rivals for offer in offers if offer.rivals is not None]))
            return self._ask(picks, Search.judge, rivals)[:1]
        # A shard's offer may tie with its own best, but not with the best of all.
        if any(offer.score < tying <= offer.best for offer in offers):
            offers = list(filter(None, self._ask(picks, Search.offer, best)))
        return [min(offer.candidate for offer in offers if offer.score >= tying)]

    def picks(self) -> I64Array:
        picks: list[int] = []
        with self._run.progress(self._problem.rules.k) as advance:
            while len(picks) < self._problem.rules.k and (more := self._next(picks)):
                picks += more
                advance(len(more))
        if self._scans:
            _log.debug("greedy made %.2f full passes", self._scans / len(self._problem.candidates))
        return np.array(picks, np.int64)

    def headroom(self, picks: I64Array) -> float:
        """Bound what any allowed set could add to `picks`, by the best gains left (Leskovec et al., KDD 2007)."""
        rules, bounds = self._problem.rules, []
        for by_ratio, capacity in [(False, rules.k), *[(True, rules.budget)] * (rules.budget < math.inf)]:
            gains, costs = map(np.concatenate, zip(*self._ask(picks, Search.leading, by_ratio), strict=True))
            bounds.append(_fractional_knapsack(np.maximum(gains, 0), costs, capacity))
        fraction, exponent = math.frexp(min(bounds))
        return math.ldexp(math.ceil(fraction * 2**BOUND_BITS), exponent - BOUND_BITS)


def _fractional_knapsack(gains: F64Array, costs: F64Array, capacity: float) -> float:
    free, gains, costs = gains[costs == 0], gains[costs > 0], costs[costs > 0]
    order = np.argsort(-gains / costs)
    left = capacity - (np.cumsum(costs[order]) - costs[order])
    return math.fsum(free) + math.fsum(gains[order] * np.clip(left / costs[order], 0, 1))


def values(picks: Sequence[I64Array], run: SerialExecutor, bench: DeviceObjective, selected: I64Array) -> list[float]:
    """A task: return what each set adds to `selected`."""
    return [math.fsum(bench.oracle(run).extend(np.append(selected, each), run)[len(selected) :]) for each in picks]


def best_of(sets: Sequence[I64Array], worth: Sequence[float], tie: float) -> I64Array:
    """The first wins a tie. That is narrow, since a value can dwarf the cost that remains."""
    least = max(worth) - NARROWEST * tie * abs(max(worth))
    return next(each for each, value in zip(sets, worth, strict=True) if value >= least)


def solve(
    run: Executor, bench: Replica | DeviceObjective, problem: Problem, seconds: float, sharers: int = 1
) -> tuple[I64Array, Greedy]:
    """Return greedy's picks. Under a budget, the better of those by gain for cost and by gain (Leskovec et al.)."""
    if problem.rules.budget == math.inf:
        greedy = Greedy(run, bench, problem, seconds, sharers)
        return greedy.picks(), greedy
    both = [Greedy(run, bench, problem._replace(by_ratio=ratio), seconds, sharers).picks() for ratio in (True, False)]
    (worth,) = run.each(values, [both], bench=bench, selected=problem.selected)
    return best_of(both, worth, problem.tie), Greedy(run, bench, problem, seconds, sharers)


def narrowed(problem: Problem, candidates: I64Array) -> tuple[I64Array, Problem]:
    """Return the rows that a problem on some candidates needs, and that problem with those rows numbered from 0."""
    rows = np.union1d(candidates, problem.selected)
    places = {"candidates": np.searchsorted(rows, candidates), "selected": np.searchsorted(rows, problem.selected)}
    return rows, problem._replace(**places, rules=problem.rules.among(rows))  # type: ignore[arg-type]
