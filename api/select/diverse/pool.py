"""What the two diversity searches share.

Both start from farthest points, and improve them by local search on a small *pool* of rows, whose distances are rounded
to integers. Picks outside the pool stay, and enter as a floor or a bonus for each row in it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import Indices, Reals, Stops
from coresift.kernels.distance.host import Ground
from coresift.kernels.distance.host.dispersion import NEVER, Board, Matrix
from coresift.kernels.distance.host.farthest import Quotas, farthest
from coresift.kernels.memory import require
from coresift.select.rules import Rules

MOST_FREE = 1024  # picks that may move at once
MOST_SPARE = 1024  # other rows in a pool
STEPS_PER_ROW, MOST_STEPS = 200, 50_000  # by default, for each row of the pool and in all
SCALE = 1e9 * math.pi / 3  # the pool's largest distance as an integer; irrational, so that no ratio lands on a half
ROUND = 5000  # steps between ticks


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


def pool_distances(ground: Ground, run: SerialExecutor, pool: Indices) -> Reals:
    require(20 * len(pool) ** 2, ground.hardware.free_memory(), f"the local search among {len(pool):,} rows")
    return ground.between(pool, pool, run)


def as_integers(apart: Reals, largest: float) -> Matrix:
    """Round, in place, so that `largest` and all above it become `SCALE`."""
    np.minimum(apart, largest, out=apart)
    apart /= largest
    apart *= SCALE
    integers = np.rint(apart, out=apart).astype(np.int32)
    return np.minimum(integers, integers.T)


def board_of(picks: Indices, loads: Indices, groups: NDArray[np.uint32], limits: Indices) -> Board:
    free_at = np.zeros(len(loads), np.int64)
    free_at[picks] = NEVER
    room = limits - np.bincount(groups[picks], minlength=len(limits))
    return Board(picks.copy(), loads, free_at, np.zeros(len(picks), np.int64), groups, room, np.empty_like(room))


def pool_limits(rules: Rules, pool: Indices, staying: Indices) -> tuple[NDArray[np.uint32], Indices]:
    """Return the pool's groups, numbered from 0, and what the picks that stay leave of their quotas."""
    present, groups = np.unique(rules.groups[pool], return_inverse=True)
    return groups.astype(np.uint32), (rules.quotas - np.bincount(rules.groups[staying], minlength=len(rules.quotas)))[
        present
    ]
