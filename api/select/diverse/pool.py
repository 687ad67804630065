"""What the searches for "max_min" and "max_sum" share.

Both start from farthest points, and improve them by local search in a small *pool*: the picks that may move, and some
*spare* rows. The pool's distances are rounded to integers, so the search is exact, and the same on every device. Picks
outside the pool are *fixed*. They enter only through each pool row's least, or total, distance to them.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.chunks import gathered
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import StopCriteria
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.distance.host.dispersion import NEVER, Matrix, SearchState
from coresift.kernels.distance.host.farthest import Quotas, farthest
from coresift.kernels.types import I64Array
from coresift.select.constraints import Constraints, size_constraint

# These keep a pool's matrix within 16 MiB.
MAX_MOVABLE = 1024  # picks
MAX_SPARE = 1024  # other rows

# The default effort.
STEPS_PER_ROW = 200
MAX_DEFAULT_STEPS = 50_000

SCALE = 1e9 * math.pi / 3  # the pool's largest distance as an integer; irrational, so that no ratio lands on a half
STRIP = 64  # rows of the pool's matrix that are made symmetric at once
STEPS_PER_TICK = 5000  # a search comes back this often, for progress and Ctrl-C


class DiversityProblem(NamedTuple):
    """The checked arguments of `diversify`, apart from the rows."""

    constraints: Constraints
    selected: I64Array
    summing: bool
    """True for "max_sum", and False for "max_min"."""
    relevance: Any
    """None, or a number for each row. It may be a `DaskColumn` until `gather`."""
    effort: int | None
    seed: int

    def steps(self, pool_size: int) -> int:
        """Return the number of steps of drop-add or tabu search."""
        return min(STEPS_PER_ROW * pool_size, MAX_DEFAULT_STEPS) if self.effort is None else self.effort

    @property
    def is_ungrouped(self) -> bool:
        """Whether the constraints come from `size_constraint`, whose arrays are one broadcast value."""
        return getattr(self.constraints.groups, "strides", None) == (0,)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would write out a broadcast array in full.
        if self.is_ungrouped:
            return _ungrouped_problem, (len(self.constraints.groups), self.constraints.k, *self[1:])
        return DiversityProblem, tuple(self)

    def gather(self) -> "DiversityProblem":
        """Return the problem with the groups and the relevance in memory."""
        return self._replace(constraints=self.constraints.gather(), relevance=gathered(self.relevance))

    def subset(self, rows: I64Array) -> "DiversityProblem":
        """Return the problem on some rows, numbered from 0. They are in ascending order, and include the selected."""
        k = self.constraints.k
        return self._replace(
            constraints=size_constraint(len(rows), k) if self.is_ungrouped else self.constraints.subset(rows),
            selected=np.searchsorted(rows, self.selected),
            relevance=None if self.relevance is None else self.relevance[rows],
        )


def _ungrouped_problem(n: int, k: int, *others: Any) -> DiversityProblem:
    return DiversityProblem(size_constraint(n, k), *others)


def farthest_picks(points: DevicePoints, executor: SerialExecutor, problem: DiversityProblem) -> I64Array:
    """Return k farthest points, or all that the quotas allow. With no selected rows, start at the first allowed row."""
    constraints = problem.constraints
    quotas_left = constraints.quotas.astype(np.uint32)
    given = problem.selected
    first = given[:0]
    if not len(given):
        given = first = np.flatnonzero((quotas_left > 0)[constraints.groups])[:1].copy()  # a view would hold all rows
        quotas_left[constraints.groups[first]] -= 1
    steps = min(constraints.k - len(first), len(points) - len(given))
    if not len(given) or not steps:
        return first
    quotas = None if constraints.only_size else Quotas(constraints.groups, quotas_left)
    return np.append(first, farthest(points, given, StopCriteria(steps), quotas, executor).rows)


def pool_bytes(size: int, n_picks: int) -> int:
    """Return the memory of a search among `size` rows: their matrix, and copies of the picks' rows of it."""
    return size * (4 * size + 5 * max(n_picks, STRIP))


def pool_matrix(
    points: DevicePoints, executor: SerialExecutor, pool: I64Array, n_picks: int, choose_cap: Callable[[float], float]
) -> tuple[Matrix, float]:
    """Return the pool's distances as a symmetric matrix of integers, and the *cap*.

    The cap is ``choose_cap(largest distance)``. It becomes `SCALE`, and so do all distances above it.
    """
    points = points.beside(pool_bytes(len(pool), n_picks), f"the local search among {len(pool):,} rows")
    # The distances are read twice. If they do not fit as floats beside the integers, they are also computed twice.
    cached = list(points.blocks(pool, pool, executor)) if 12 * len(pool) ** 2 <= points.spare else None
    cap = choose_cap(max(float(block.max()) for *_, block in cached or points.blocks(pool, pool, executor)))
    distances = np.empty((len(pool), len(pool)), np.int32)
    for rows, columns, block in cached or points.blocks(pool, pool, executor):
        np.minimum(block, cap, out=block)
        block /= cap
        block *= SCALE
        distances[rows, columns] = np.rint(block, out=block)
    for first in range(0, len(pool), STRIP):
        rows = slice(first, first + STRIP)
        distances[rows] = np.minimum(distances[rows], distances[:, rows].T)
    return distances, cap


class PoolQuotas(NamedTuple):
    """The group of each row in a pool, numbered from 0, and how many movable picks each group may have."""

    groups: NDArray[np.uint32]
    quotas: I64Array


def pool_quotas(constraints: Constraints, pool: I64Array, staying: I64Array) -> PoolQuotas:
    """Return the quotas within a pool, given the picks that stay outside it."""
    present, groups = np.unique(constraints.groups[pool], return_inverse=True)
    return PoolQuotas(groups.astype(np.uint32), constraints.quotas_left(staying)[present])


def start_state(picks: I64Array, scores: I64Array, pool: PoolQuotas) -> SearchState:
    """Return the state from which the kernels' local search starts.

    `scores` has for each row its number of conflicts with the picks, or its sum of distances to them.
    """
    may_enter_at = np.zeros(len(scores), np.int64)
    may_enter_at[picks] = NEVER
    left = pool.quotas - np.bincount(pool.groups[picks], minlength=len(pool.quotas))
    return SearchState(
        picks.copy(), scores, may_enter_at, np.zeros(len(picks), np.int64), pool.groups, left, np.empty_like(left)
    )
