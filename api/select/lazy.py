"""Lazy greedy on one device (Minoux 1978), with bounds refreshed in batches.

By submodularity gains only fall, so an old gain is an upper bound on the present one. Each candidate's bound is at one
of three levels: *stale* (from before the last pick), *filtered* (a tight bound since the last pick), or *exact*. Only
the highest bounds are moved up a level, and a pick is decided on exact gains alone. Where each pick lowers most gains,
laziness saves nothing, and a step computes all of them at once.

A *score* is a gain, or under a budget perhaps a gain per cost.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.gain import CandidatePool, StepLimits
from coresift.kernels.gain.host import Contest, Oracle
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.memory import repeated
from coresift.kernels.types import F64Array, I64Array
from coresift.select.constraints import Constraints
from coresift.select.ranking import CLOSED, Ranking, highest
from coresift.select.ties import Ties, least_cost_rival

GROWTH = 4  # a batch that did not settle the question is followed by one this many times larger
NO_CANDIDATE = 2**32 - 1


class GreedyProblem(NamedTuple):
    """What one greedy run is to pick from, and how."""

    candidates: I64Array
    """In ascending order, and without the selected."""
    selected: I64Array
    constraints: Constraints
    tie: float
    """Scores within this share of the best are a tie."""
    by_ratio: bool = False
    """Whether a score is gain per cost, rather than gain."""
    draws: int = 0
    """For stochastic greedy, the number of candidates drawn in each step. Otherwise 0."""
    seed: int = 0

    def after(self, picks: I64Array) -> "GreedyProblem":
        """Return the problem of the picks that are still to be made after `picks`."""
        return self._replace(
            candidates=self.candidates[~np.isin(self.candidates, picks)],
            selected=np.append(self.selected, picks),
            constraints=self.constraints.after(picks),
        )


class Offer(NamedTuple):
    """One search's choice for the next pick."""

    best: float
    """The highest score."""
    tying: float
    """The least score that ties with it."""
    candidate: int
    """The lowest candidate that reaches `tying`."""
    score: float
    """That candidate's score."""
    rivals: I64Array | None = None
    """All candidates that reach `tying`, if only `LazyGreedy.break_tie` can tell them apart."""


def _ones(size: int) -> F64Array:
    """Return ones that take no memory."""
    return repeated(1.0, size)


class LazyGreedy:
    """Greedy's state for the candidates of one problem: their bounds, and what is left of the constraints.

    Its arrays are indexed like `problem.candidates`. Picks may also come from other candidates, by `extend`.
    """

    def __init__(self, oracle: Oracle, problem: GreedyProblem, thread_pool: ThreadPool, remaining_cost: float) -> None:
        self.oracle = oracle
        self._thread_pool = thread_pool
        self.picks: list[int] = []
        self._problem = problem
        self._candidates = candidates = problem.candidates

        self._constraints = constraints = problem.constraints
        self._only_size = constraints.only_size
        self._groups = constraints.groups[candidates]
        self._costs = constraints.costs[candidates]
        self._quotas_left = constraints.quotas.copy()
        self._spent = 0.0

        self._divisors = self._divisors_for(problem.by_ratio)
        typical_cost = (constraints.budget / constraints.k or 1) if problem.by_ratio else 1
        self._ties = Ties(problem.tie, remaining_cost / typical_cost)

        oracle.extend(problem.selected, thread_pool)
        self._gains = oracle.loose_bounds(candidates, thread_pool)
        self._levels = np.full(len(candidates), -1, np.int64)
        self._ranking = Ranking(np.arange(len(candidates)), self._gains, self._divisors)
        self._n_refreshed = 0  # since the last pick; of all at once, only those that needed it count
        self._is_eager = oracle.eager_share < 1 and not problem.draws  # its first bounds are infinite

    def _divisors_for(self, by_ratio: bool) -> F64Array:
        return self._constraints.divisors()[self._candidates] if by_ratio else _ones(len(self._candidates))

    @property
    def _filtered_level(self) -> int:
        """The level of a filtered bound. An exact one is 1 more, and a pick makes both stale by raising this by 2."""
        return 2 * len(self.picks)

    def extend(self, picks: I64Array) -> None:
        """Add picks, whether or not they are among this search's candidates."""
        self.oracle.extend(picks, self._thread_pool)
        self._record(picks)

    def _record(self, picks: I64Array) -> None:
        """Take note of picks that the oracle already has."""
        if len(self._candidates):
            indices = np.searchsorted(self._candidates, picks)
            indices = indices[self._candidates.take(indices, mode="clip") == picks]
            self._gains[indices] = self._ranking.scores[indices] = CLOSED
        self._is_eager = not self._problem.draws and self._n_refreshed > self.oracle.eager_share * len(self._candidates)
        self._n_refreshed = 0
        self.picks += picks.tolist()
        np.subtract.at(self._quotas_left, self._constraints.groups[picks], 1)
        for cost in self._constraints.costs[picks].tolist():  # one by one, so that it rounds as in the kernels
            self._spent += cost

    def _allowed(self, indices: I64Array) -> NDArray[np.bool_]:
        within_quota = self._quotas_left[self._groups[indices]] > 0
        return np.asarray(within_quota & (self._spent + self._costs[indices] <= self._constraints.budget))

    def _top(self, ranking: Ranking, count: int) -> I64Array:
        """Return the slots of the `count` highest scores, and close those on the way that the constraints rule out."""
        slots = ranking.top(count)
        if ranking is self._ranking and not self._only_size:
            wider = count
            while not self._allowed(slots).all():
                wider *= GROWTH
                slots = ranking.top(wider)
                ranking.scores[slots[~self._allowed(slots)]] = CLOSED
                slots = ranking.top(count)
        return slots

    def _refresh(
        self, ranking: Ranking, slots: I64Array, exactly: bool, to_beat: float = CLOSED, count: int = 1
    ) -> None:
        """Raise some bounds to the level filtered or, if `exactly`, exact.

        Filtered ones need be tight only for the `count` highest scores that reach `to_beat`.
        """
        indices = ranking.indices[slots]
        if exactly:
            gains = self.oracle.gains(self._candidates[indices], self._thread_pool)
            self._levels[indices] = self._filtered_level + 1
        else:
            contest = Contest(self._divisors[indices], to_beat, count)
            bounds, is_exact = self.oracle.leading_bounds(self._candidates[indices], contest, self._thread_pool)
            gains = np.where(is_exact, bounds, np.minimum(bounds, self._gains[indices]))
            self._levels[indices] = self._filtered_level + is_exact
        self._gains[indices] = gains
        self._n_refreshed += len(slots)
        ranking.update(slots, gains)
        if self._problem.draws and ranking is not self._ranking:  # the full ranking is used if a draw offers nothing
            self._ranking.update(indices, gains)

    def _refresh_all(self) -> None:
        """Make every open candidate's gain exact."""
        ranking = self._ranking
        is_open = ranking.scores > CLOSED
        gains = self.oracle.gains(self._candidates[is_open], self._thread_pool)
        bounds = ranking.scores[is_open]
        self._gains[is_open], self._levels[is_open] = gains, self._filtered_level + 1
        ranking.update(is_open, gains)
        self._n_refreshed = int(np.count_nonzero(bounds >= ranking.scores.max(initial=CLOSED)))
        self._is_eager = False

    def _exact_top(self, ranking: Ranking, count: int) -> I64Array:
        """Refresh bounds until the `count` highest scores are exact, and return their slots."""
        if self._is_eager and ranking is self._ranking:
            self._refresh_all()
        filtered = self._filtered_level
        batch = self.oracle.batch
        width = max(batch, 2 * count)  # how many of the highest scores to look at
        n_exact = count  # how many to make exact at once
        while True:
            top = self._top(ranking, width)
            scores = ranking.scores[top]
            levels = self._levels[ranking.indices[top]]
            leaders = highest(scores, count)
            lowest_level = levels[leaders].min(initial=filtered + 1)
            if lowest_level > filtered:
                return top[leaders]
            if lowest_level < filtered:
                # Filter every stale bound that beats the fresh ones, and at least a batch.
                stale = (levels < filtered).nonzero()[0]
                fresh_scores = scores[levels >= filtered]
                to_beat = fresh_scores[highest(fresh_scores, count)].min() if len(fresh_scores) >= count else CLOSED
                wanted = max(int(np.count_nonzero(scores[stale] >= to_beat)), batch)
                slots = top[stale[highest(scores[stale], wanted)]]
                self._refresh(ranking, slots, exactly=False, to_beat=to_beat, count=count)
                if wanted >= len(stale):
                    width *= GROWTH
            else:
                inexact = (levels == filtered).nonzero()[0]
                self._refresh(ranking, top[inexact[highest(scores[inexact], n_exact)]], exactly=True)
                n_exact *= GROWTH
                width = max(width, n_exact)

    def offer(self, known_best: float = CLOSED) -> Offer | None:
        """Return the next pick, if there is one. `known_best` is a score that another rank has."""
        if self._problem.draws:
            offer = self._offer_from(self._draw(), known_best)
            if offer is not None:
                return offer
        return self._offer_from(self._ranking, known_best)

    def _offer_from(self, ranking: Ranking, known_best: float) -> Offer | None:
        leaders = self._exact_top(ranking, 1)
        if not len(leaders):
            return None
        best = max(float(ranking.scores[leaders[0]]), known_best)
        if best < self._constraints.min_gain:
            return None

        # Go through the bounds that might tie, from the lowest candidate up, until one still ties when it is exact.
        tying = self._ties.least_tying(best)
        rivals = ranking.at_least(tying)
        if not self._only_size:
            rivals = rivals[self._allowed(ranking.indices[rivals])]
        needs_all = self._ties.are_unresolved(best)
        size = len(rivals) if needs_all else 1
        while len(rivals):
            batch, rivals = rivals[:size], rivals[size:]
            size *= GROWTH
            inexact = batch[self._levels[ranking.indices[batch]] <= self._filtered_level]
            if len(inexact):
                self._refresh(ranking, inexact, exactly=True)
            slots = batch[ranking.scores[batch] >= tying]
            if len(slots):
                tied = self._candidates[ranking.indices[slots]]
                return Offer(best, tying, int(tied[0]), float(ranking.scores[slots[0]]), tied if needs_all else None)
        return None

    def break_tie(self, rivals: I64Array) -> int:
        """Return the one of `rivals`, which are in ascending order, that leaves the least cost."""
        if self._problem.by_ratio:  # what they leave says nothing about gain per cost, unless they cost the same
            rivals = rivals[self._constraints.costs[rivals] == self._constraints.costs[rivals[0]]]
        if len(rivals) == 1:
            return int(rivals[0])
        costs = (self.oracle.costs_after(rival, self._thread_pool) for rival in rivals.tolist())
        return int(rivals[least_cost_rival(costs)])

    def _draw(self) -> Ranking:
        """Draw the candidates for one step of stochastic greedy (Mirzasoleiman et al., AAAI 2015).

        The random numbers are keyed by the step, so that a search which is rebuilt draws the same.
        """
        size, draws = len(self._candidates), self._problem.draws
        rng = np.random.default_rng([self._problem.seed, len(self.picks)])
        if self._only_size:
            indices = rng.choice(size, min(size, draws + len(self.picks)), replace=False)
        else:
            indices = rng.permutation(size)
        indices = indices[(self._gains[indices] > CLOSED) & self._allowed(indices)]
        return Ranking(np.sort(indices[:draws]), self._gains, self._divisors)

    def _choose_pool(self) -> tuple[I64Array, float] | None:
        """Return the leaders among which the oracle can take steps itself, and the highest score outside them."""
        poolable, ranking = self.oracle.poolable, self._ranking
        if poolable is None or self._problem.draws:
            return None
        top = self._top(ranking, 1)
        if not len(top) or not poolable[self._candidates[top[0]]]:
            return None
        best = float(ranking.scores[top[0]])
        if best == np.inf or self._ties.are_narrowed(best):  # the kernels know only the usual tie
            return None

        top = self._top(ranking, self.oracle.pool_size)
        scores = ranking.scores[top]
        inside = poolable[self._candidates[top]]
        below_top = scores.min() if len(top) == self.oracle.pool_size else 0.0
        floor = float(scores[~inside].max(initial=max(below_top, self._constraints.min_gain)))
        pool = top[inside & (scores >= floor)]
        return (pool, floor) if len(pool) and floor != np.inf else None

    def _first_outside(self, pool: I64Array, floor: float) -> int:
        """Return the lowest candidate outside the pool whose score may tie with `floor`."""
        # These include the pool, and both ascend, so the first that differs is outside.
        rivals = self._ranking.at_least(floor - self._problem.tie * floor)[: len(pool) + 1]
        outside = rivals[rivals != np.append(pool, -1)[: len(rivals)]]
        return int(self._candidates[outside[0]]) if len(outside) else NO_CANDIDATE

    def _steps_in_kernel(self) -> int:
        """Let the oracle take as many steps as it can in one call, and return their number."""
        chosen = self._choose_pool()
        if chosen is None:
            return 0
        indices, floor = chosen
        limits = StepLimits(
            steps=min(self._constraints.k - len(self.picks), len(indices)),
            tie=self._problem.tie,
            spent=self._spent,
            budget=self._constraints.budget,
            floor=floor,
            first_outside=self._first_outside(indices, floor),
        )
        pool = CandidatePool(
            candidates=self._candidates[indices].astype(np.uint32),
            gains=self._gains[indices],
            divisors=self._divisors[indices],
            costs=self._costs[indices],
            groups=self._groups[indices],
            quotas_left=self._quotas_left.astype(np.uint32),
        )
        slots = self.oracle.greedy_steps(pool, limits)
        self._gains[indices] = pool.gains
        self._ranking.update(indices, pool.gains)
        self._record(self._candidates[indices[slots]])
        return len(slots)

    def step(self) -> bool:
        """Make one pick or more, and return True; or return False if there is none to make."""
        if len(self.picks) == self._constraints.k:
            return False
        if not self._steps_in_kernel():
            offer = self.offer()
            if offer is None:
                return False
            self.extend(np.array([offer.candidate if offer.rivals is None else self.break_tie(offer.rivals)]))
        return True

    def top_gains(self, by_ratio: bool) -> tuple[F64Array, F64Array]:
        """Return the exact gains and the costs of the best candidates, for a bound on the optimum.

        With `by_ratio`, these are enough to exceed the budget. Otherwise they are k, each at a cost of 1.
        """
        if self._is_eager:
            self._refresh_all()
        constraints = self._constraints
        is_open = (self._gains > CLOSED) & (self._costs <= constraints.budget) & (constraints.quotas[self._groups] > 0)
        ranking = Ranking(np.flatnonzero(is_open), self._gains, self._divisors_for(by_ratio))
        count = min(constraints.k, self.oracle.batch) if by_ratio else constraints.k
        while True:
            indices = ranking.indices[self._exact_top(ranking, count)]
            if not by_ratio:
                return self._gains[indices], np.ones(len(indices))
            if len(indices) < count or math.fsum(self._costs[indices]) > constraints.budget:
                return self._gains[indices], self._costs[indices]
            count *= 2
