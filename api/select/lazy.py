"""Lazy greedy steps on one device (Minoux 1978), with bounds refreshed in batches.

Gains only fall, so an old gain bounds the present one. A candidate's bound is *stale*, *screened* since the last pick,
or *exact*. Only leaders move up that ladder, and a pick is decided on exact gains alone.
"""

import math
from typing import NamedTuple

import numpy as np

from coresift.kernels.gain import Limits, Pool
from coresift.kernels.gain.host import Oracle
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.types import F64Array, I64Array
from coresift.select.constraints import Constraints
from coresift.select.ranking import CLOSED, Ranking, highest
from coresift.select.ties import Ties, leaves_least

GROWTH = 4


class Problem(NamedTuple):
    candidates: I64Array
    """Ascending, and without the selected."""
    selected: I64Array
    rules: Constraints
    tie: float
    by_ratio: bool = False
    """Whether a score is gain over cost, rather than gain."""
    draws: int = 0
    """For stochastic greedy: the candidates drawn in each step."""
    seed: int = 0

    def after(self, picks: I64Array) -> "Problem":
        """Return the problem of the picks that are still to be made."""
        candidates = self.candidates[~np.isin(self.candidates, picks)]
        return self._replace(
            candidates=candidates, selected=np.append(self.selected, picks), rules=self.rules.after(picks)
        )


class Offer(NamedTuple):
    best: float
    """The highest score."""
    tying: float
    """The least that ties with it."""
    candidate: int
    """The lowest that does."""
    score: float
    rivals: I64Array | None = None
    """All that do, where only `Search.judge` can tell them apart."""


def _ones(size: int) -> F64Array:
    """They take no memory."""
    return np.broadcast_to(1.0, size)


class Search:
    """Works on places in `problem.candidates`. Picks may also come from outside those."""

    def __init__(self, oracle: Oracle, problem: Problem, thread_pool: ThreadPool, remaining_cost: float) -> None:
        self.oracle, self._problem, self.thread_pool = oracle, problem, thread_pool
        self._candidates, self._rules = problem.candidates, problem.rules
        size = len(self._candidates)
        self._groups, self._costs = self._rules.groups[self._candidates], self._rules.costs[self._candidates]
        self._divisors = self._rules.divisors()[self._candidates] if problem.by_ratio else _ones(size)
        typical_cost = (self._rules.budget / self._rules.k or 1) if problem.by_ratio else 1
        self._ties = Ties(problem.tie, remaining_cost / typical_cost)
        oracle.extend(problem.selected, thread_pool)
        self._gains, self._levels = oracle.ceilings(self._candidates, thread_pool), np.full(size, -1, np.int64)
        self._ranking = Ranking(np.arange(size), self._gains, self._divisors)
        self._room, self._spent, self._plain = self._rules.quotas.copy(), 0.0, self._rules.plain
        self.picks: list[int] = []

    def extend(self, picks: I64Array) -> None:
        self.oracle.extend(picks, self.thread_pool)
        self._record(picks)

    def _record(self, picks: I64Array) -> None:
        places = np.searchsorted(self._candidates, picks)
        places = places[self._candidates.take(places, mode="clip") == picks] if len(self._candidates) else places[:0]
        self._gains[places] = self._ranking.scores[places] = CLOSED
        self.picks += picks.tolist()
        np.subtract.at(self._room, self._rules.groups[picks], 1)
        for cost in self._rules.costs[picks].tolist():
            self._spent += cost

    def _allowed(self, places: I64Array) -> np.ndarray:
        return np.asarray(
            (self._room[self._groups[places]] > 0) & (self._spent + self._costs[places] <= self._rules.budget)
        )

    def _top(self, ranking: Ranking, count: int) -> I64Array:
        """Candidates that the rules have ruled out are closed when they surface."""
        slots = ranking.top(count)
        if ranking is self._ranking and not self._plain:
            wider = count
            while not self._allowed(slots).all():
                wider *= GROWTH
                slots = ranking.top(wider)
                ranking.scores[slots[~self._allowed(slots)]] = CLOSED
                slots = ranking.top(count)
        return slots

    def _refresh(self, ranking: Ranking, slots: I64Array, exactly: bool) -> None:
        places, screened = ranking.places[slots], 2 * len(self.picks)
        if exactly:
            gains, self._levels[places] = self.oracle.gains(self._candidates[places], self.thread_pool), screened + 1
        else:
            gains, exact = self.oracle.bounds(self._candidates[places], self.thread_pool)
            gains, self._levels[places] = (
                np.where(exact, gains, np.minimum(gains, self._gains[places])),
                screened + exact,
            )
        self._gains[places] = gains
        ranking.update(slots, gains)
        if self._problem.draws and ranking is not self._ranking:  # it decides when a draw has nothing to offer
            self._ranking.update(places, gains)

    def _settle(self, ranking: Ranking, count: int) -> I64Array:
        """Return the slots of the `count` highest scores, which are then exact."""
        screened, batch = 2 * len(self.picks), self.oracle.batch
        width, few = max(batch, 2 * count), count
        while True:
            top = self._top(ranking, width)
            scores, levels = ranking.scores[top], self._levels[ranking.places[top]]
            leaders = highest(scores, count)
            lowest = levels[leaders].min(initial=screened + 1)
            if lowest > screened:
                return top[leaders]
            if lowest < screened:
                stale, fresh = (levels < screened).nonzero()[0], scores[levels >= screened]
                to_beat = fresh[highest(fresh, count)].min() if len(fresh) >= count else CLOSED
                wanted = max(int(np.count_nonzero(scores[stale] >= to_beat)), batch)
                self._refresh(ranking, top[stale[highest(scores[stale], wanted)]], False)
                width *= GROWTH if wanted >= len(stale) else 1
            else:
                loose = (levels == screened).nonzero()[0]
                self._refresh(ranking, top[loose[highest(scores[loose], few)]], True)
                few *= GROWTH
                width = max(width, few)

    def offer(self, known: float = CLOSED) -> Offer | None:
        """Return the next pick, if there is one. `known` is a score that some other search has."""
        return (self._offer(self._drawn(), known) if self._problem.draws else None) or self._offer(self._ranking, known)

    def _offer(self, ranking: Ranking, known: float) -> Offer | None:
        leaders = self._settle(ranking, 1)
        if not len(leaders) or (best := max(float(ranking.scores[leaders[0]]), known)) < self._rules.least:
            return None
        tying, exact = self._ties.least(best), 2 * len(self.picks) + 1
        rivals, few = ranking.at_least(tying), 1
        if not self._plain:
            rivals = rivals[self._allowed(ranking.places[rivals])]
        if unresolved := self._ties.are_unresolved(best):
            few = len(rivals)
        while len(rivals):
            first, rivals, few = rivals[:few], rivals[few:], few * GROWTH
            if len(loose := first[self._levels[ranking.places[first]] < exact]):
                self._refresh(ranking, loose, True)
            if len(slots := first[ranking.scores[first] >= tying]):
                tied = self._candidates[ranking.places[slots]]
                return Offer(best, tying, int(tied[0]), float(ranking.scores[slots[0]]), tied if unresolved else None)
        return None

    def judge(self, rivals: I64Array) -> int:
        """Return the one of `rivals`, which ascend, that leaves the least cost."""
        if self._problem.by_ratio:  # what they leave says nothing about gain for cost, unless they cost the same
            rivals = rivals[self._rules.costs[rivals] == self._rules.costs[rivals[0]]]
        if len(rivals) == 1:
            return int(rivals[0])
        return int(rivals[leaves_least(self.oracle.remainders(rival, self.thread_pool) for rival in rivals.tolist())])

    def _drawn(self) -> Ranking:
        """Draw open candidates (Mirzasoleiman et al., AAAI 2015). The seed goes by step, so a search can restart."""
        size, draws = len(self._candidates), self._problem.draws
        rng = np.random.default_rng([self._problem.seed, len(self.picks)])
        places = (
            rng.choice(size, min(size, draws + len(self.picks)), replace=False)
            if self._plain
            else rng.permutation(size)
        )
        places = places[(self._gains[places] > CLOSED) & self._allowed(places)]
        return Ranking(np.sort(places[:draws]), self._gains, self._divisors)

    def _run(self) -> int:
        """Let the oracle take steps on its own among the leaders that it can, and return how many it took."""
        runnable, ranking = self.oracle.runnable, self._ranking
        if runnable is None or self._problem.draws or not len(top := self._top(ranking, 1)):
            return 0
        if not runnable[self._candidates[top[0]]] or ranking.scores[top[0]] == np.inf:
            return 0
        if self._ties.are_narrowed(float(ranking.scores[top[0]])):  # a run knows only the usual tie
            return 0
        top = self._top(ranking, self.oracle.pool)
        inside, scores = runnable[self._candidates[top]], ranking.scores[top]
        floor = float(
            scores[~inside].max(initial=max(scores.min() if len(top) == self.oracle.pool else 0.0, self._rules.least))
        )
        pool = top[inside & (scores >= floor)]
        if not len(pool) or floor == np.inf:
            return 0
        rivals = ranking.at_least(floor - self._problem.tie * floor)[: len(pool) + 1]  # the pool is among them
        outside = rivals[rivals != np.append(pool, -1)[: len(rivals)]]
        first_outside = int(self._candidates[outside[0]]) if len(outside) else 2**32 - 1
        steps = min(self._rules.k - len(self.picks), len(pool))
        limits = Limits(steps, self._problem.tie, self._spent, self._rules.budget, floor, first_outside)
        gains, groups, candidates = self._gains[pool], self._groups[pool], self._candidates[pool]
        room = self._room.astype(np.uint32)
        slots = Pool(candidates.astype(np.uint32), gains, self._divisors[pool], self._costs[pool], groups, room)
        taken = self.oracle.run(slots, limits)
        self._gains[pool] = gains
        ranking.update(pool, gains)
        self._record(candidates[taken])
        return len(taken)

    def step(self) -> bool:
        """Make one pick or more, or say that there is none to make."""
        if len(self.picks) == self._rules.k:
            return False
        if not self._run():
            if (offer := self.offer()) is None:
                return False
            self.extend(np.array([offer.candidate if offer.rivals is None else self.judge(offer.rivals)]))
        return True

    def leading(self, by_ratio: bool) -> tuple[F64Array, F64Array]:
        """Return the exact gains and the costs of enough leaders to fill the budget, or else of k at a cost of 1."""
        rules = self._rules
        open_ = np.flatnonzero(
            (self._gains > CLOSED) & (self._costs <= rules.budget) & (rules.quotas[self._groups] > 0)
        )
        ranking = Ranking(
            open_, self._gains, rules.divisors()[self._candidates] if by_ratio else _ones(len(self._gains))
        )
        count = min(rules.k, self.oracle.batch) if by_ratio else rules.k
        while True:
            places = open_[self._settle(ranking, count)]
            if not by_ratio:
                return self._gains[places], np.ones(len(places))
            if len(places) < count or math.fsum(self._costs[places]) > rules.budget:
                return self._gains[places], self._costs[places]
            count *= 2
