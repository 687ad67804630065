"""The largest sum of distances: swaps with any row, and tabu search among the most promising."""

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import TIE, Metric, Swaps
from coresift.kernels.distance.host import DevicePoints, dispersion
from coresift.kernels.distance.host.dispersion import Board, Matrix
from coresift.kernels.types import F64Array, I64Array
from coresift.select.diverse.pool import (
    MOST_FREE,
    MOST_SPARE,
    ROUND,
    SCALE,
    Task,
    board_of,
    greedy,
    pool_limits,
    pool_matrix,
)
from coresift.select.ranking import highest

WIDE_RELEVANCE = 100  # times the most that distances can change a swap
FEWEST_SCREENED = 2**17  # pairs


def _swap_gains(
    ground: DevicePoints, run: SerialExecutor, rows: I64Array, everyone: I64Array, swaps: Swaps
) -> F64Array:
    sums, cheapest = np.zeros(len(rows)), np.full(len(rows), np.inf)
    for some, those, block in ground.blocks(rows, everyone, run):
        own = swaps.row_groups[rows[some], None]
        allowed = (own < 0) | (own == swaps.pick_groups[those])
        sums[some] += block.sum(axis=1)
        cheapest[some] = np.minimum(
            cheapest[some], (block + swaps.prices[those]).min(axis=1, where=allowed, initial=np.inf)
        )
    sums -= cheapest
    return sums


def _leading_swaps(
    ground: DevicePoints,
    run: SerialExecutor,
    everyone: I64Array,
    swaps: Swaps,
    bonus: F64Array,
    grain: float,
    count: int,
) -> I64Array:
    """Return the rows with the best swaps, the very best first. Gains count in grains, so rounding breaks no tie."""
    gains = np.full(len(ground), np.inf)
    if ground.space.metric not in (Metric.GIVEN, Metric.MISMATCH) and len(ground) * len(everyone) >= FEWEST_SCREENED:
        ground.beside(ground.packed_bytes(len(everyone)), f"comparing rows with {len(everyone):,} picks")
        gains = ground.twin.swap_bounds(ground.hardware, ground.space, ground.cloud, everyone, swaps, run)
        gains = np.ceil((gains + bonus) / grain) + 1
    gains[everyone], loose, width = -np.inf, np.ones(len(ground), np.bool_), 2 * count
    while loose[top := _open(gains, count)].any():
        rows = (wide := _open(gains, width))[loose[wide]]
        gains[rows] = np.rint((_swap_gains(ground, run, rows, everyone, swaps) + bonus[rows]) / grain)
        loose[rows], width = False, 4 * width
    return top[np.argsort(-gains[top], kind="stable")]


def best_swaps(
    ground: DevicePoints, run: SerialExecutor, task: Task, picks: I64Array, count: int
) -> tuple[I64Array, I64Array]:
    """Return the `count` other rows that gain most by a swap, and the picks in the order in which to let them go."""
    groups, everyone = task.rules.groups, np.append(task.selected, picks)
    bonus = np.broadcast_to(0.0, len(ground)) if task.relevance is None else task.relevance
    prices = ground.sums(picks, everyone, run) + bonus[picks]
    full = np.bincount(groups[picks], minlength=len(task.rules.quotas)) >= task.rules.quotas
    bound_to = np.where(full[groups], groups, -1.0)
    swaps = Swaps(np.append(np.full(len(task.selected), np.inf), prices), groups[everyone].astype(float), bound_to)
    grain = TIE * (len(everyone) * ground.space.diameter + float(np.ptp(bonus))) / 16 or 1.0
    top = _leading_swaps(ground, run, everyone, swaps, bonus, grain, count)
    order = np.argsort(np.rint(prices / grain), kind="stable")
    if len(picks) > MOST_FREE and len(top):  # the best swap of all must be among those that can be made
        allowed = (bound_to[top[0]] < 0) | (bound_to[top[0]] == groups[picks])
        out = np.rint(np.where(allowed, ground.between(top[:1], picks, run)[0] + prices, np.inf) / grain).argmin()
        order = np.append(out, order[order != out])
    return top, picks[order]


def _open(gains: F64Array, count: int) -> I64Array:
    top = highest(gains, count)
    return top[gains[top] > -np.inf]


def _narrowed(relevance: F64Array, reach: float) -> F64Array:
    """Shrink the gaps between scores that no distances could make up, so that rounding does not bury the distances."""
    if not 0 < WIDE_RELEVANCE * reach < np.ptp(relevance):
        return relevance
    scores, places = np.unique(relevance, return_inverse=True)
    return np.asarray(np.append(0, np.cumsum(np.minimum(np.diff(scores), 2 * reach)))[places])


def max_sum(ground: DevicePoints, run: SerialExecutor, task: Task, picks: I64Array | None = None) -> I64Array:
    """Swap until no row gains; run tabu search from there; and swap again. No single swap improves the result."""
    picks = greedy(ground, run, task) if picks is None else picks
    if task.relevance is not None:
        reach = (len(picks) + len(task.selected)) * ground.space.diameter
        task = task._replace(relevance=_narrowed(task.relevance, reach))
    others = len(ground) - len(task.selected) - len(picks)
    if not others or not len(picks):
        return picks
    if others <= MOST_SPARE and len(picks) <= MOST_FREE:
        spare = np.delete(np.arange(len(ground)), np.append(task.selected, picks))
        return _search_pool(ground, run, task, spare, picks, task.effort != 0, whole=True)[0]
    tabu = task.effort != 0
    while True:
        found, improved, tabu = _search_pool(ground, run, task, *best_swaps(ground, run, task, picks, MOST_SPARE), tabu)
        if not improved:
            return picks
        picks = found


def _search_pool(
    ground: DevicePoints,
    run: SerialExecutor,
    task: Task,
    spare: I64Array,
    picks: I64Array,
    tabu: bool,
    whole: bool = False,
) -> tuple[I64Array, bool, bool]:
    """Swap the first `picks` with `spare` rows. Return the new picks, whether they gain, and whether tabu is still due.

    Tabu search waits until swaps gain no more, unless the pool is the `whole` of the rows.
    """
    free, staying = np.split(picks, [MOST_FREE])
    pool, fixed = np.union1d(free, spare), np.append(task.selected, staying)
    bonus = ground.sums(pool, fixed, run) + (0 if task.relevance is None else task.relevance[pool])
    apart, top = pool_matrix(ground, run, pool, len(free), lambda most: max(most, float(np.ptp(bonus)) / 2**28) or 1)
    extra = np.rint((bonus - bonus.min()) / top * SCALE).astype(np.int64)
    search, start = _SumSearch(run, apart, extra, pool_limits(task.rules, pool, staying)), np.searchsorted(pool, free)
    best = search.descend(start)
    if tabu and (whole or not search.improves(start, best)):
        best, tabu = search.descend(search.tabu(best, task.steps(len(pool)), task.seed)), False
    return np.append(staying, pool[best]), search.improves(start, best), tabu


class _SumSearch:
    def __init__(
        self, run: SerialExecutor, apart: Matrix, bonus: I64Array, limits: tuple[NDArray[np.uint32], I64Array]
    ) -> None:
        self._run, self._apart, self._bonus, self._limits = run, apart, bonus, limits
        np.fill_diagonal(apart, np.iinfo(np.int32).max)
        self._nearest = apart.min(axis=1).astype(np.int64)
        np.fill_diagonal(apart, 0)

    def _board(self, picks: I64Array) -> Board:
        return board_of(picks, self._apart[picks].sum(axis=0, dtype=np.int64) + self._bonus, *self._limits)

    def improves(self, before: I64Array, after: I64Array) -> bool:
        """Say whether the gain is more than rounding could give, so that no picks can come round again."""
        old, new = (
            int(self._apart[np.ix_(p, p)].sum(dtype=np.int64)) // 2 + sum(self._bonus[p].tolist())
            for p in (before, after)
        )
        return new - old > len(before) * len(np.setdiff1d(after, before))

    def descend(self, picks: I64Array) -> I64Array:
        board = self._board(picks)
        while dispersion.descend(self._apart, self._nearest, board, ROUND) == ROUND:
            self._run.tick(0)
        return board.picks

    def tabu(self, best: I64Array, steps: int, seed: int) -> I64Array:
        """Each run starts from the best picks so far, shaken by more random swaps the longer they have stood."""
        length, failures = min(ROUND, 200 + 10 * len(best)), 0
        for first in range(0, steps, length):
            found, kicks = best.copy(), (failures % 8) * -(-len(best) // 6)
            gained = dispersion.tabu(
                self._apart, self._nearest, self._board(best), kicks, seed, first, min(first + length, steps), found
            )
            best, failures = found, 0 if gained else failures + 1
            self._run.tick(0)
        return best
