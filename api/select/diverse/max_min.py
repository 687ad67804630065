"""The "max_min" objective: make the least distance between two picks large.

Farthest points give a start that is at least half as good as the best. Drop-add search then tries to improve it, within
a pool of those picks and the next farthest points. It sets a *bar* above the present least distance, and swaps picks
until no two are nearer than the bar. A success raises the bar again, and a failure lowers its margin.
"""

import numpy as np

from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance.host import DevicePoints, dispersion
from coresift.kernels.distance.host.dispersion import BARRED, Matrix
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
from coresift.select.diverse.scores import gains_in_turn

FIRST_MARGIN = 0.05  # the bar is at first this share above the best least distance so far
MARGIN_DIVISOR = 3  # after a failure
ATTEMPTS = 12  # a bar counts as failed after 1 / ATTEMPTS of the effort
FAR = 64  # distances are capped at this many times greedy's median gap, so that an outlier costs no precision


def max_min(points: DevicePoints, executor: SerialExecutor, problem: DiversityProblem) -> tuple[I64Array, I64Array]:
    """Return the picks after drop-add search, and greedy's. If there was no search, they are the same object."""
    constraints = problem.constraints
    picks = farthest_picks(points, executor, problem)
    if problem.effort == 0 or len(picks) + len(problem.selected) in (1, len(points)):
        return picks, picks

    staying, movable = np.split(picks, [max(len(picks) - MAX_MOVABLE, 0)])  # greedy's last picks are its closest
    all_picks = np.append(problem.selected, picks)
    if len(points) - len(all_picks) <= MAX_SPARE:
        spare = np.delete(np.arange(len(points)), all_picks)
    else:
        next_picks = problem._replace(constraints=constraints.resized(MAX_SPARE), selected=all_picks)
        spare = farthest_picks(points, executor, next_picks)
    pool = np.union1d(movable, spare)
    fixed = np.append(problem.selected, staying)

    gaps = gains_in_turn(points, executor, all_picks, summing=False)[-len(movable) :]
    median_gap = np.sort(gaps[gaps > 0])[: (np.count_nonzero(gaps) + 1) // 2].max(initial=0)
    to_fixed = points.min_distances(pool, fixed, executor) if len(fixed) else np.full(len(pool), np.inf)
    distances, cap = pool_matrix(
        points, executor, pool, len(movable), lambda largest: FAR * median_gap or largest or 1.0
    )
    np.fill_diagonal(distances, np.iinfo(np.int32).max)
    if len(fixed):
        to_fixed = np.rint(np.minimum(to_fixed, 2 * cap) / cap * SCALE)

    start = np.searchsorted(pool, movable)
    best = _drop_add(executor, distances, to_fixed, start, pool_quotas(constraints, pool, staying), problem)
    return np.append(staying, pool[best]), picks


def _drop_add(
    executor: SerialExecutor,
    distances: Matrix,
    to_fixed: F64Array,
    start: I64Array,
    quotas: PoolQuotas,
    problem: DiversityProblem,
) -> I64Array:
    """Return the best picks found, as indices in the pool. `to_fixed` is each row's distance to the picks that stay."""
    n_steps = problem.steps(len(distances))
    has_groups = not problem.constraints.only_size
    best = picks = start
    margin = FIRST_MARGIN
    step = 0
    while step < n_steps:
        value = min(int(distances[np.ix_(best, best)].min()), to_fixed[best].min())
        bar = int(value * (1 + margin)) + 1
        if bar >= SCALE:
            break
        conflicts = (distances[picks] < bar).sum(axis=0) + BARRED * (to_fixed < bar)
        state = start_state(picks, conflicts, quotas)
        last = min(step + n_steps // ATTEMPTS + 1, n_steps)
        solved = False
        while step < last and not solved:
            stop = min(step + STEPS_PER_TICK, last)
            step = dispersion.drop_add(distances, bar, state, has_groups, problem.seed, step, stop)
            solved = step < stop
            executor.tick(0)
        picks = state.picks
        if solved:
            best = picks
        else:
            margin /= MARGIN_DIVISOR
        step += 1
    return best
