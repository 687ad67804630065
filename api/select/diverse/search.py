"""The two diversity objectives, solved on one device.

Both start from farthest points, and improve them by local search on a small *pool* of rows, whose distances are rounded
to integers. Picks outside the pool stay, and enter as a floor or a bonus for each row in it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import TIE, Indices, Metric, Reals, Stops, Swaps
from coresift.kernels.distance.host import Ground, dispersion
from coresift.kernels.distance.host.dispersion import BARRED, NEVER, Board, Matrix
from coresift.kernels.distance.host.farthest import Quotas, farthest
from coresift.kernels.memory import require
from coresift.select.diverse.scores import gains_in_turn
from coresift.select.ranking import highest
from coresift.select.rules import Rules

MOST_FREE = 1024  # picks that may move at once
MOST_SPARE = 1024  # other rows in a pool
STEPS_PER_ROW, MOST_STEPS = 200, 50_000  # by default, for each row of the pool and in all
SCALE = 1e9 * math.pi / 3  # the pool's largest distance as an integer; irrational, so that no ratio lands on a half
FIRST_STRIDE, STRIDES = (
    0.05,
    12,
)  # drop-add aims this much above its best, and lower after each such share of the effort
ROUND = 5000  # steps between ticks
FEWEST_SCREENED = 2**17  # pairs


class Task(NamedTuple):
    rules: Rules
    selected: Indices
    summing: bool
    relevance: Reals | None
    effort: int | None
    seed: int

    def steps(self, pool: int) -> int:
        return min(STEPS_PER_ROW * pool, MOST_STEPS) if self.effort is None else self.effort

    def among(self, rows: Indices) -> "Task":
        """`rows` ascend, and hold the selected."""
        relevance = None if self.relevance is None else self.relevance[rows]
        return self._replace(
            rules=self.rules.among(rows), selected=np.searchsorted(rows, self.selected), relevance=relevance
        )


def greedy(ground: Ground, run: SerialExecutor, task: Task) -> Indices:
    """Return k farthest points, or all that the quotas allow. Without selected, start at the first row allowed."""
    rules, given = task.rules, task.selected
    room, first = rules.quotas.astype(np.uint32), given[:0]
    if not len(given):
        given = first = np.flatnonzero(room[rules.groups])[:1]
        room[rules.groups[first]] -= 1
    steps = min(rules.k - len(first), len(ground) - len(given))
    if not len(given) or not steps:
        return first
    return np.append(
        first, farthest(ground, given, Stops(steps), None if rules.plain else Quotas(rules.groups, room), run).rows
    )


def _integers(ground: Ground, run: SerialExecutor, pool: Indices, spread: float = 0.0) -> tuple[Matrix, float]:
    """Return the pool's distances, and the integers in a unit. `spread` must fit 60 bits."""
    require(20 * len(pool) ** 2, ground.hardware.free_memory(), f"a search among {len(pool):,} rows")
    apart = ground.between(pool, pool, run)
    scale = SCALE / (max(float(apart.max()), spread / 2**30) or 1)
    apart *= scale
    integers = np.rint(apart, out=apart).astype(np.int32)
    return np.minimum(integers, integers.T), scale


def _board(picks: Indices, loads: Indices, groups: NDArray[np.uint32], limits: Indices) -> Board:
    free_at = np.zeros(len(loads), np.int64)
    free_at[picks] = NEVER
    room = limits - np.bincount(groups[picks], minlength=len(limits))
    return Board(picks.copy(), loads, free_at, np.zeros(len(picks), np.int64), groups, room)


def _limits(rules: Rules, pool: Indices, staying: Indices) -> tuple[NDArray[np.uint32], Indices]:
    """Return the pool's groups, numbered from 0, and what the picks that stay leave of their quotas."""
    present, groups = np.unique(rules.groups[pool], return_inverse=True)
    return groups.astype(np.uint32), (rules.quotas - np.bincount(rules.groups[staying], minlength=len(rules.quotas)))[
        present
    ]


def max_min(ground: Ground, run: SerialExecutor, task: Task) -> tuple[Indices, Indices]:
    """Return the improved picks, and greedy's."""
    rules, picks = task.rules, greedy(ground, run, task)
    if task.effort == 0 or len(picks) + len(task.selected) in (1, len(ground)):
        return picks, picks
    staying, free = np.split(picks, [max(len(picks) - MOST_FREE, 0)])  # greedy's last picks are its closest
    taken = np.append(task.selected, picks)
    if len(ground) - len(taken) <= MOST_SPARE:
        spare = np.delete(np.arange(len(ground)), taken)
    else:
        spare = greedy(ground, run, task._replace(rules=rules.resized(MOST_SPARE), selected=taken))
    pool, fixed = np.union1d(free, spare), np.append(task.selected, staying)
    apart, scale = _integers(ground, run, pool)
    np.fill_diagonal(apart, np.iinfo(np.int32).max)
    floors = np.rint(ground.gaps(pool, fixed, run) * scale) if len(fixed) else np.full(len(pool), np.inf)
    best = _drop_add(run, apart, floors, np.searchsorted(pool, free), _limits(rules, pool, staying), task)
    return np.append(staying, pool[best]), picks


def _drop_add(
    run: SerialExecutor,
    apart: Matrix,
    floors: Reals,
    best: Indices,
    limits: tuple[NDArray[np.uint32], Indices],
    task: Task,
) -> Indices:
    """Set a bar above the best separation, move until no picks are nearer than that, and raise it."""
    steps, turn, stride, picks = task.steps(len(apart)), 0, FIRST_STRIDE, best
    grouped, highest_bar = not task.rules.plain, int(np.iinfo(np.int32).max)
    while turn < steps:
        value = min(int(apart[np.ix_(best, best)].min()), floors[best].min())
        if (bar := int(value * (1 + stride)) + 1) >= highest_bar:
            break
        board = _board(picks, (apart[picks] < bar).sum(axis=0) + BARRED * (floors < bar), *limits)
        last, solved = min(turn + steps // STRIDES + 1, steps), False
        while turn < last and not solved:
            stop = min(turn + ROUND, last)
            turn = dispersion.drop_add(apart, bar, board, grouped, task.seed, turn, stop)
            solved = turn < stop
            run.tick(0)
        best, stride = (board.picks, stride) if solved else (best, stride / 3)
        picks = board.picks
    return best


def _swap_gains(ground: Ground, run: SerialExecutor, rows: Indices, everyone: Indices, swaps: Swaps) -> Reals:
    sums, cheapest = np.zeros(len(rows)), np.full(len(rows), np.inf)
    for some, those, block in ground.blocks(rows, everyone, run):
        own = swaps.row_groups[rows[some], None]
        allowed = (own < 0) | (own == swaps.pick_groups[those])
        sums[some] += block.sum(axis=1)
        cheapest[some] = np.minimum(
            cheapest[some], (block + swaps.prices[those]).min(axis=1, where=allowed, initial=np.inf)
        )
    return np.subtract(sums, cheapest)


def best_swaps(ground: Ground, run: SerialExecutor, task: Task, picks: Indices, count: int) -> tuple[Indices, Indices]:
    """Return the `count` other rows that gain most by a swap, and the picks in the order in which to let them go."""
    rules, everyone = task.rules, np.append(task.selected, picks)
    bonus = np.zeros(len(ground)) if task.relevance is None else task.relevance
    prices = ground.sums(picks, everyone, run) + bonus[picks]
    full = np.bincount(rules.groups[picks], minlength=len(rules.quotas)) >= rules.quotas
    swaps = Swaps(
        np.append(np.full(len(task.selected), np.inf), prices),
        rules.groups[everyone].astype(np.float64),
        np.where(full[rules.groups], rules.groups, -1.0),
    )
    grain = TIE * (len(everyone) * ground.space.diameter + float(np.ptp(bonus))) / 16 or 1.0

    gains = np.full(len(ground), np.inf)
    if ground.space.metric not in (Metric.GIVEN, Metric.MISMATCH) and len(ground) * len(everyone) >= FEWEST_SCREENED:
        gains = (
            np.ceil(
                (ground.twin.swap_bounds(ground.hardware, ground.space, ground.cloud, everyone, swaps, run) + bonus)
                / grain
            )
            + 1
        )
    gains[everyone], loose, width = -np.inf, np.ones(len(ground), np.bool_), 2 * count
    while loose[top := _open(gains, count)].any():
        rows = (wide := _open(gains, width))[loose[wide]]
        gains[rows], loose[rows] = (
            np.rint((_swap_gains(ground, run, rows, everyone, swaps) + bonus[rows]) / grain),
            False,
        )
        width *= 4
    order = np.argsort(np.rint(prices / grain), kind="stable")
    if len(picks) > MOST_FREE and len(top):  # the best swap of all must be among those that can be made
        lead, free = top[gains[top].argmax(), None], swaps.row_groups[top[gains[top].argmax()]]
        drops = np.where(
            (free < 0) | (free == rules.groups[picks]), ground.between(lead, picks, run)[0] + prices, np.inf
        )
        order = np.append(out := np.rint(drops / grain).argmin(), order[order != out])
    return top, picks[order]


def _open(gains: Reals, count: int) -> Indices:
    top = highest(gains, count)
    return top[gains[top] > -np.inf]


def max_sum(ground: Ground, run: SerialExecutor, task: Task, picks: Indices | None = None) -> Indices:
    """Swap until no row gains; run tabu search from there; and swap again. No single swap improves the result."""
    picks = greedy(ground, run, task) if picks is None else picks
    others = np.delete(np.arange(len(ground)), np.append(task.selected, picks))
    whole, searched = len(others) <= MOST_SPARE and len(picks) <= MOST_FREE, task.effort == 0
    while len(others) and len(picks):
        spare, order = (others, picks) if whole else best_swaps(ground, run, task, picks, MOST_SPARE)
        free, staying = np.split(order, [MOST_FREE])
        pool, fixed = np.union1d(free, spare), np.append(task.selected, staying)
        bonus = ground.sums(pool, fixed, run) + (0 if task.relevance is None else task.relevance[pool])
        apart, scale = _integers(ground, run, pool, float(np.ptp(bonus)))
        search = _SumSearch(
            run, apart, np.rint((bonus - bonus.min()) * scale).astype(np.int64), _limits(task.rules, pool, staying)
        )
        start = np.searchsorted(pool, free)
        best = search.descend(start)
        if not searched and (whole or search.gain(start, best) <= len(free)):
            best, searched = search.descend(search.tabu(best, task.steps(len(pool)), task.seed)), True
        if whole or search.gain(start, best) <= len(free):  # more than the rounding of one swap, so the loop ends
            return np.append(staying, pool[best]) if whole else picks
        picks = np.append(staying, pool[best])
    return picks


class _SumSearch:
    def __init__(
        self, run: SerialExecutor, apart: Matrix, bonus: Indices, limits: tuple[NDArray[np.uint32], Indices]
    ) -> None:
        self._run, self._apart, self._bonus, self._limits = run, apart, bonus, limits
        np.fill_diagonal(apart, np.iinfo(np.int32).max)
        self._nearest = apart.min(axis=1).astype(np.int64)
        np.fill_diagonal(apart, 0)

    def _board(self, picks: Indices) -> Board:
        return _board(picks, self._apart[picks].sum(axis=0, dtype=np.int64) + self._bonus, *self._limits)

    def gain(self, before: Indices, after: Indices) -> int:
        old, new = (
            int(self._apart[np.ix_(p, p)].sum(dtype=np.int64)) // 2 + sum(self._bonus[p].tolist())
            for p in (before, after)
        )
        return new - old

    def descend(self, picks: Indices) -> Indices:
        board = self._board(picks)
        while dispersion.descend(self._apart, self._nearest, board, ROUND) == ROUND:
            self._run.tick(0)
        return board.picks

    def tabu(self, best: Indices, steps: int, seed: int) -> Indices:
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


class Found(NamedTuple):
    picks: Indices
    gains: Reals
    """Of the selected, and then of the picks."""
    greedy_gap: float
    """The distance of greedy's last pick."""


def solve(ground: Ground, run: SerialExecutor, task: Task) -> Found:
    """The picks come in the order of their rows; or in greedy's, if the search found nothing better."""
    if task.summing:
        picks = np.sort(max_sum(ground, run, task))
        everyone = np.append(task.selected, picks)
        bonus = 0 if task.relevance is None else task.relevance[everyone]
        return Found(picks, gains_in_turn(ground, run, everyone, True) + bonus, math.inf)
    better, plain = max_min(ground, run, task)
    gains = gains_in_turn(ground, run, np.append(task.selected, plain), False)
    if better is not plain:
        others = gains_in_turn(ground, run, np.append(task.selected, better := np.sort(better)), False)
        if others[len(task.selected) :].min() * (1 - TIE) > gains[len(task.selected) :].min():
            return Found(better, others, float(gains[-1]))
    return Found(plain, gains, float(gains[-1]))
