"""The "max_sum" objective: make the sum of the distances between all pairs of picks large.

It starts from farthest points. Each round finds the rows that would gain most by replacing a pick, and searches the
pool of those rows and the picks by swaps. When swaps gain no more, tabu search runs once, and then swaps again.
Invariant: at the end, no swap of one pick for any other row improves the sum.
"""

from typing import NamedTuple

import numpy as np

from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import TIE, Metric, Swaps
from coresift.kernels.distance.host import DevicePoints, dispersion
from coresift.kernels.distance.host.dispersion import Matrix, SearchState
from coresift.kernels.memory import repeated
from coresift.kernels.types import F64Array, I64Array
from coresift.select.diverse.pool import (
    MAX_MOVABLE,
    MAX_SPARE,
    SCALE,
    STEPS_PER_TICK,
    DiversityProblem,
    PoolQuotas,
    farthest_picks,
    pool_matrix,
    pool_quotas,
    start_state,
)
from coresift.select.ranking import highest

WIDE_RELEVANCE = 100  # relevance is compressed if its range is this many times what distances can change in a swap
MIN_FILTERED_PAIRS = 2**17  # for fewer pairs of a row and a pick, exact gains cost less than the filter
BONUS_BITS = 28  # bonuses may span 2**BONUS_BITS times `SCALE`, so that sums of them fit in 64 bits


def _swap_gains(
    points: DevicePoints, executor: SerialExecutor, rows: I64Array, all_picks: I64Array, swaps: Swaps
) -> F64Array:
    """Return the exact gain of each row's best swap, without the row's own relevance."""
    sums = np.zeros(len(rows))
    least_loss = np.full(len(rows), np.inf)
    for row_slice, pick_slice, block in points.blocks(rows, all_picks, executor):
        required_group = swaps.row_groups[rows[row_slice], None]
        allowed = (required_group < 0) | (required_group == swaps.pick_groups[pick_slice])
        sums[row_slice] += block.sum(axis=1)
        losses = (block + swaps.prices[pick_slice]).min(axis=1, where=allowed, initial=np.inf)
        least_loss[row_slice] = np.minimum(least_loss[row_slice], losses)
    sums -= least_loss
    return sums


def _top_swap_rows(
    points: DevicePoints,
    executor: SerialExecutor,
    all_picks: I64Array,
    swaps: Swaps,
    relevance: F64Array,
    unit: float,
    count: int,
) -> I64Array:
    """Return the `count` rows with the best swaps, best first.

    The filter bounds all gains, and the highest bounds are made exact. Gains are rounded to multiples of `unit`, so
    that their last bits break no tie.
    """
    gains = np.full(len(points), np.inf)
    has_filter = points.space.metric not in (Metric.GIVEN, Metric.MISMATCH)
    if has_filter and len(points) * len(all_picks) >= MIN_FILTERED_PAIRS:
        points.beside(points.packed_bytes(len(all_picks)), f"comparing rows with {len(all_picks):,} picks")
        gains = points.backend.swap_bounds(points.hardware, points.space, points.uploaded, all_picks, swaps, executor)
        gains = np.ceil((gains + relevance) / unit) + 1
    gains[all_picks] = -np.inf

    is_bound = np.ones(len(points), np.bool_)
    width = 2 * count
    top = _highest_allowed(gains, count)
    while is_bound[top].any():
        rows = _highest_allowed(gains, width)
        rows = rows[is_bound[rows]]
        gains[rows] = np.rint((_swap_gains(points, executor, rows, all_picks, swaps) + relevance[rows]) / unit)
        is_bound[rows] = False
        width *= 4
        top = _highest_allowed(gains, count)
    return top[np.argsort(-gains[top], kind="stable")]


def best_swaps(
    points: DevicePoints, executor: SerialExecutor, problem: DiversityProblem, picks: I64Array, count: int
) -> tuple[I64Array, I64Array]:
    """Return the `count` other rows that gain most by a swap, and the picks, with the cheapest to drop first."""
    groups = problem.constraints.groups
    all_picks = np.append(problem.selected, picks)
    relevance = repeated(0.0, len(points)) if problem.relevance is None else problem.relevance
    prices = points.sums(picks, all_picks, executor) + relevance[picks]  # what dropping each pick loses
    is_full = problem.constraints.quotas_left(picks) <= 0
    required_group = np.where(is_full[groups], groups, -1.0)  # a row of a full group must replace one of that group
    all_prices = np.append(np.full(len(problem.selected), np.inf), prices)
    swaps = Swaps(all_prices, groups[all_picks].astype(float), required_group)

    unit = TIE * (len(all_picks) * points.space.diameter + float(np.ptp(relevance))) / 16 or 1.0
    top = _top_swap_rows(points, executor, all_picks, swaps, relevance, unit, count)
    order = np.argsort(np.rint(prices / unit), kind="stable")
    if len(picks) > MAX_MOVABLE and len(top):  # only the first picks will be movable, so put the best swap's first
        allowed = (required_group[top[0]] < 0) | (required_group[top[0]] == groups[picks])
        losses = np.where(allowed, points.distance_matrix(top[:1], picks, executor)[0] + prices, np.inf)
        dropped = np.rint(losses / unit).argmin()
        order = np.append(dropped, order[order != dropped])
    return top, picks[order]


def _highest_allowed(gains: F64Array, count: int) -> I64Array:
    top = highest(gains, count)
    return top[gains[top] > -np.inf]


def _compress_relevance(relevance: F64Array, max_change: float) -> F64Array:
    """Shrink the gaps between scores that no distances could make up for, so that rounding does not hide the distances.

    `max_change` bounds what distances can add to the gain of a swap.
    """
    if not 0 < WIDE_RELEVANCE * max_change < np.ptp(relevance):
        return relevance
    scores, indices = np.unique(relevance, return_inverse=True)
    return np.asarray(np.append(0, np.cumsum(np.minimum(np.diff(scores), 2 * max_change)))[indices])


def max_sum(
    points: DevicePoints, executor: SerialExecutor, problem: DiversityProblem, picks: I64Array | None = None
) -> I64Array:
    """Return picks that no single swap improves, starting from `picks` or else from farthest points."""
    if picks is None:
        picks = farthest_picks(points, executor, problem)
    if problem.relevance is not None:
        max_change = (len(picks) + len(problem.selected)) * points.space.diameter
        problem = problem._replace(relevance=_compress_relevance(problem.relevance, max_change))
    n_others = len(points) - len(problem.selected) - len(picks)
    if not n_others or not len(picks):
        return picks

    tabu_is_due = problem.effort != 0
    if n_others <= MAX_SPARE and len(picks) <= MAX_MOVABLE:
        spare = np.delete(np.arange(len(points)), np.append(problem.selected, picks))
        return _search_pool(points, executor, problem, spare, picks, tabu_is_due, has_all_rows=True).picks
    while True:
        spare, ordered = best_swaps(points, executor, problem, picks, MAX_SPARE)
        result = _search_pool(points, executor, problem, spare, ordered, tabu_is_due)
        if not result.improved:
            return picks
        picks, tabu_is_due = result.picks, result.tabu_is_due


class _PoolResult(NamedTuple):
    picks: I64Array
    improved: bool
    tabu_is_due: bool


def _search_pool(
    points: DevicePoints,
    executor: SerialExecutor,
    problem: DiversityProblem,
    spare: I64Array,
    picks: I64Array,
    tabu_is_due: bool,
    has_all_rows: bool = False,
) -> _PoolResult:
    """Swap the first `MAX_MOVABLE` picks with `spare` rows.

    A tabu search that is due waits for a pool in which swaps gain nothing, unless this pool has all rows.
    """
    movable, staying = np.split(picks, [MAX_MOVABLE])
    pool = np.union1d(movable, spare)
    fixed = np.append(problem.selected, staying)
    bonus = points.sums(pool, fixed, executor) + (0 if problem.relevance is None else problem.relevance[pool])
    min_cap = float(np.ptp(bonus)) / 2**BONUS_BITS
    distances, cap = pool_matrix(points, executor, pool, len(movable), lambda largest: max(largest, min_cap) or 1)
    scaled_bonus = np.rint((bonus - bonus.min()) / cap * SCALE).astype(np.int64)

    search = _SumSearch(executor, distances, scaled_bonus, pool_quotas(problem.constraints, pool, staying))
    start = np.searchsorted(pool, movable)
    best = search.descend(start)
    if tabu_is_due and (has_all_rows or not search.improves(start, best)):
        best = search.descend(search.tabu(best, problem.steps(len(pool)), problem.seed))
        tabu_is_due = False
    return _PoolResult(np.append(staying, pool[best]), search.improves(start, best), tabu_is_due)


class _SumSearch:
    """Local search in one pool, on integers. Picks are indices in the pool, and each also earns its `bonus`."""

    def __init__(self, executor: SerialExecutor, distances: Matrix, bonus: I64Array, quotas: PoolQuotas) -> None:
        self._executor = executor
        self._distances = distances
        self._bonus = bonus
        self._quotas = quotas
        np.fill_diagonal(distances, np.iinfo(np.int32).max)
        self._nearest = distances.min(axis=1).astype(np.int64)
        np.fill_diagonal(distances, 0)

    def _state(self, picks: I64Array) -> SearchState:
        return start_state(picks, self._distances[picks].sum(axis=0, dtype=np.int64) + self._bonus, self._quotas)

    def _value(self, picks: I64Array) -> int:
        pairs = int(self._distances[np.ix_(picks, picks)].sum(dtype=np.int64)) // 2
        return pairs + int(sum(self._bonus[picks].tolist()))

    def improves(self, before: I64Array, after: I64Array) -> bool:
        """Return whether the gain is more than rounding could give, so that the rounds cannot go in a circle."""
        return self._value(after) - self._value(before) > len(before) * len(np.setdiff1d(after, before))

    def descend(self, picks: I64Array) -> I64Array:
        """Swap until no swap gains."""
        state = self._state(picks)
        while dispersion.descend(self._distances, self._nearest, state, STEPS_PER_TICK) == STEPS_PER_TICK:
            self._executor.tick(0)
        return state.picks

    def tabu(self, best: I64Array, steps: int, seed: int) -> I64Array:
        """Run short tabu searches for `steps` in all, and return the best picks.

        Each starts from the best picks so far, after some random swaps: the more, the longer those picks have stood.
        """
        length = min(STEPS_PER_TICK, 200 + 10 * len(best))
        failures = 0
        for first in range(0, steps, length):
            random_swaps = (failures % 8) * -(-len(best) // 6)
            last = min(first + length, steps)
            state = self._state(best)
            best = best.copy()  # the kernel overwrites it with any better picks
            gained = dispersion.tabu(self._distances, self._nearest, state, random_swaps, seed, first, last, best)
            failures = 0 if gained else failures + 1
            self._executor.tick(0)
        return best
