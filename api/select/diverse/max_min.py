"""The largest least distance: farthest points, then drop-add search."""

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance.host import DevicePoints, dispersion
from coresift.kernels.distance.host.dispersion import BARRED, Matrix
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
from coresift.select.diverse.scores import gains_in_turn

FIRST_STRIDE = 0.05  # drop-add aims this much above its best
STRIDES = 12  # and lower after each such share of the effort
FAR = 64  # times greedy's median gap: for max_min, all larger distances are alike, and an outlier costs no precision


def max_min(ground: DevicePoints, run: SerialExecutor, task: Task) -> tuple[I64Array, I64Array]:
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
    gaps = gains_in_turn(ground, run, taken, False)[-len(free) :]
    typical = np.sort(gaps[gaps > 0])[: (np.count_nonzero(gaps) + 1) // 2].max(initial=0)
    floors = ground.gaps(pool, fixed, run) if len(fixed) else np.full(len(pool), np.inf)
    apart, top = pool_matrix(ground, run, pool, len(free), lambda most: FAR * typical or most or 1.0)
    np.fill_diagonal(apart, np.iinfo(np.int32).max)
    if len(fixed):
        floors = np.rint(np.minimum(floors, 2 * top) / top * SCALE)
    best = _drop_add(run, apart, floors, np.searchsorted(pool, free), pool_limits(rules, pool, staying), task)
    return np.append(staying, pool[best]), picks


def _drop_add(
    run: SerialExecutor,
    apart: Matrix,
    floors: F64Array,
    best: I64Array,
    limits: tuple[NDArray[np.uint32], I64Array],
    task: Task,
) -> I64Array:
    """Set a bar above the best separation, move until no picks are nearer than that, and raise it."""
    steps, turn, stride, picks = task.steps(len(apart)), 0, FIRST_STRIDE, best
    grouped, highest_bar = not task.rules.plain, SCALE
    while turn < steps:
        value = min(int(apart[np.ix_(best, best)].min()), floors[best].min())
        if (bar := int(value * (1 + stride)) + 1) >= highest_bar:
            break
        board = board_of(picks, (apart[picks] < bar).sum(axis=0) + BARRED * (floors < bar), *limits)
        last, solved = min(turn + steps // STRIDES + 1, steps), False
        while turn < last and not solved:
            stop = min(turn + ROUND, last)
            turn = dispersion.drop_add(apart, bar, board, grouped, task.seed, turn, stop)
            solved = turn < stop
            run.tick(0)
        best, stride = (board.picks, stride) if solved else (best, stride / 3)
        picks, turn = board.picks, turn + 1
    return best
