"""What the two diversity searches share.

Both start from farthest points, and improve them by local search on a small *pool* of rows, whose distances are rounded
to integers. Picks outside the pool stay, and enter as a floor or a bonus for each row in it.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import Stops
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.distance.host.dispersion import NEVER, Board, Matrix
from coresift.kernels.distance.host.farthest import Quotas, farthest
from coresift.kernels.types import F64Array, I64Array
from coresift.select.constraints import Constraints

MOST_FREE = 1024  # picks that may move at once
MOST_SPARE = 1024  # other rows in a pool
STEPS_PER_ROW, MOST_STEPS = 200, 50_000  # by default, for each row of the pool and in all
SCALE = 1e9 * math.pi / 3  # the pool's largest distance as an integer; irrational, so that no ratio lands on a half
STRIP = 64  # rows of the pool's matrix that are made symmetric at once
ROUND = 5000  # steps between ticks


class Task(NamedTuple):
    rules: Constraints
    selected: I64Array
    summing: bool
    relevance: F64Array | None
    effort: int | None
    seed: int

    def steps(self, pool: int) -> int:
        return min(STEPS_PER_ROW * pool, MOST_STEPS) if self.effort is None else self.effort

    @property
    def is_ungrouped(self) -> bool:
        """Whether it has `plain_rules`."""
        return self.rules.groups.strides == (0,)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle would write out plain rules, row by row."""
        if self.is_ungrouped:
            return _ungrouped, (len(self.rules.groups), self.rules.k, *self[1:])
        return Task, tuple(self)

    def among(self, rows: I64Array) -> "Task":
        """`rows` ascend, and hold the selected."""
        relevance = None if self.relevance is None else self.relevance[rows]
        rules = plain_rules(len(rows), self.rules.k) if self.is_ungrouped else self.rules.among(rows)
        return self._replace(rules=rules, selected=np.searchsorted(rows, self.selected), relevance=relevance)


def _ungrouped(n: int, k: int, *others: Any) -> Task:
    return Task(plain_rules(n, k), *others)


def plain_rules(n: int, k: int) -> Constraints:
    """Return the rules of any `k` among `n` rows. They take no memory."""
    return Constraints(k, np.broadcast_to(np.uint32(0), n), np.array([k]), np.broadcast_to(0.0, n))


def greedy(ground: DevicePoints, run: SerialExecutor, task: Task) -> I64Array:
    """Return k farthest points, or all that the quotas allow. Without selected, start at the first row allowed."""
    rules, given = task.rules, task.selected
    room, first = rules.quotas.astype(np.uint32), given[:0]
    if not len(given):
        given = first = np.flatnonzero((room > 0)[rules.groups])[:1].copy()
        room[rules.groups[first]] -= 1
    steps = min(rules.k - len(first), len(ground) - len(given))
    if not len(given) or not steps:
        return first
    return np.append(
        first, farthest(ground, given, Stops(steps), None if rules.plain else Quotas(rules.groups, room), run).rows
    )


def pool_bytes(size: int, picks: int) -> int:
    """Return the memory of a search among `size` rows: their matrix, and copies of the picks' rows of it."""
    return size * (4 * size + 5 * max(picks, STRIP))


def pool_matrix(
    ground: DevicePoints, run: SerialExecutor, pool: I64Array, picks: int, top_of: Callable[[float], float]
) -> tuple[Matrix, float]:
    """Return the pool's distances as integers, and the distance from which on they are `SCALE`.

    `top_of` gives that one from the largest. If floats do not fit beside the integers, they are computed twice.
    """
    ground = ground.beside(pool_bytes(len(pool), picks), f"the local search among {len(pool):,} rows")
    kept = list(ground.blocks(pool, pool, run)) if 12 * len(pool) ** 2 <= ground.spare else None
    top = top_of(max(float(block.max()) for *_, block in kept or ground.blocks(pool, pool, run)))
    apart = np.empty((len(pool), len(pool)), np.int32)
    for some, those, block in kept or ground.blocks(pool, pool, run):
        np.minimum(block, top, out=block)
        block /= top
        block *= SCALE
        apart[some, those] = np.rint(block, out=block)
    for first in range(0, len(pool), STRIP):
        some = slice(first, first + STRIP)
        apart[some] = np.minimum(apart[some], apart[:, some].T)
    return apart, top


def board_of(picks: I64Array, loads: I64Array, groups: NDArray[np.uint32], limits: I64Array) -> Board:
    free_at = np.zeros(len(loads), np.int64)
    free_at[picks] = NEVER
    room = limits - np.bincount(groups[picks], minlength=len(limits))
    return Board(picks.copy(), loads, free_at, np.zeros(len(picks), np.int64), groups, room, np.empty_like(room))


def pool_limits(rules: Constraints, pool: I64Array, staying: I64Array) -> tuple[NDArray[np.uint32], I64Array]:
    """Return the pool's groups, numbered from 0, and what the picks that stay leave of their quotas."""
    present, groups = np.unique(rules.groups[pool], return_inverse=True)
    return groups.astype(np.uint32), (rules.quotas - np.bincount(rules.groups[staying], minlength=len(rules.quotas)))[
        present
    ]
