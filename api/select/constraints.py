"""What limits a selection: its size, quotas for groups, and a budget."""

import dataclasses
import math
import numbers
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.ids import IdIndex, Ids, as_ids, number_ids
from coresift.dispatch.settings import positive_integer
from coresift.kernels.types import F64Array, I64Array

ANY_GAIN = sys.float_info.min  # not subnormal, since some libraries make the processor read those as 0
FREE = 1e-60  # of the least cost above 0: what a free candidate's gain is divided by


@dataclasses.dataclass(frozen=True, eq=False)
class Constraints:
    k: int
    groups: NDArray[np.uint32]
    quotas: I64Array
    """The most picks for each group. Without groups there is one, of quota k."""
    costs: F64Array
    budget: float = math.inf
    """It includes what rounding can add to a sum of costs."""
    least: float = -math.inf
    """Picking stops when no gain reaches this."""

    @property
    def plain(self) -> bool:
        return self.budget == math.inf and self.quotas.min() >= self.k

    def among(self, candidates: I64Array) -> "Constraints":
        return dataclasses.replace(self, groups=self.groups[candidates], costs=self.costs[candidates])

    def resized(self, k: int) -> "Constraints":
        """Return rules for `k` picks, with quotas and budget grown in step."""
        factor = max(k / self.k, 1)
        quotas = np.ceil(self.quotas * factor).astype(np.int64) if len(self.quotas) > 1 else np.array([k])
        return dataclasses.replace(self, k=k, quotas=quotas, budget=self.budget * factor)

    def after(self, picks: I64Array) -> "Constraints":
        """Return what is left of the limits."""
        quotas = self.quotas - np.bincount(self.groups[picks], minlength=len(self.quotas))
        budget = self.budget - float(self.costs[picks].sum())
        return dataclasses.replace(self, k=self.k - len(picks), quotas=quotas, budget=budget)

    def divisors(self) -> F64Array:
        return np.where(self.costs > 0, self.costs, FREE * self.costs.min(where=self.costs > 0, initial=1))

    def allow(self, picks: I64Array) -> bool:
        """Say whether `picks` could be the answer: within the limits, and all k unless picking may stop early."""
        within = (np.bincount(self.groups[picks], minlength=len(self.quotas)) <= self.quotas).all()
        affordable = np.cumsum(self.costs[picks]).max(initial=0) <= self.budget
        return bool(within and affordable and (len(picks) == self.k or self.least > -math.inf))

    def enough(self, candidates: I64Array, others: I64Array) -> I64Array:
        """Return `candidates`, and as many of the first `others` as it takes to allow k picks."""
        taken = np.minimum(np.bincount(self.groups[candidates], minlength=len(self.quotas)), self.quotas)
        if (missing := self.k - int(taken.sum())) <= 0 or self.budget < math.inf:
            return candidates
        others = others[~np.isin(others, candidates)]
        order = np.argsort(groups := self.groups[others], kind="stable")
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
        return np.union1d(candidates, others[rank < (self.quotas - taken)[groups]][:missing])


def one_for_each(values: Any, name: str, n: int) -> Ids:
    column = as_ids(values, name)
    if len(column) != n:
        raise ValueError(f"{name} must have one entry for each of the {n:,} candidates, but has {len(column):,}")
    return column


def _quota(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"quotas must be integers, not {value!r}")
    if value < 0:
        raise ValueError(f"quotas must not be negative, but one is {value}")
    return min(int(value), arrays.MAX_ROWS)


def _quotas(quotas: Any, labels: NDArray[Any]) -> I64Array:
    if hasattr(quotas, "keys"):
        names = list(quotas.keys())
        places = IdIndex(labels).find(as_ids(names, "the keys of quotas"))
        if (places < 0).any():
            raise ValueError(f"quotas names the group {names[places.argmin()]!r}, which no row is in")
        limits = np.full(len(labels), arrays.MAX_ROWS)
        limits[places] = [_quota(quotas[name]) for name in names]
        return limits
    if np.ndim(quotas) == 0:
        return np.full(len(labels), _quota(quotas))
    if labels.tolist() != list(range(len(quotas))):
        raise ValueError(f"quotas must map groups to counts, unless the groups are 0 to {len(quotas) - 1}")
    return np.array([_quota(quota) for quota in quotas])


def _rounding(values: Any) -> float:
    """Return the relative error of a decimal fraction in the type of `values`, if that is narrower than float64."""
    return float(np.finfo(np.float32).eps) if str(getattr(values, "dtype", "")).lower().endswith("float32") else 0.0


def as_rules(n: int, available: I64Array, k: Any, groups: Any, quotas: Any, costs: Any, budget: Any) -> Constraints:
    """Check the constraints on picking among the `available` of `n` candidates."""
    for pair, given in [("groups and quotas", (groups, quotas)), ("costs and budget", (costs, budget))]:
        if (given[0] is None) != (given[1] is None):
            raise ValueError(f"{pair} must be given together")
    if k is None and budget is None:
        raise TypeError("k is needed")
    if k is not None and (k := positive_integer(k, "k")) > len(available):
        raise ValueError(
            f"k is {k:,}, but there are only {len(available):,} candidates" + " left" * (len(available) < n)
        )

    prices, limit = np.broadcast_to(0.0, n), math.inf
    if budget is not None:
        prices, limit = arrays.as_column(costs, "costs", n, "candidate"), arrays.number(budget, "budget")
        exact = arrays.are_whole(prices) and limit < 2**53
        limit *= 1 if exact else 1 + _rounding(costs) + _rounding(budget)
        most = int(np.searchsorted(np.cumsum(np.sort(prices[available])), limit * (1 + 1e-9), "right"))
        k = max(min(k or most, most), 1)
        limit *= 1 if exact else 1 + (k + 2) * math.ulp(1)  # so that three costs of 0.1 fit 0.3

    codes, limits = np.zeros(n, np.uint32), np.array([k])
    if groups is not None:
        labels, (codes,) = number_ids(one_for_each(groups, "groups", n))
        limits = np.minimum(_quotas(quotas, labels), k)
        possible = int(np.minimum(np.bincount(codes[available], minlength=len(labels)), limits).sum())
        if possible < k and budget is None:
            raise ValueError(
                f"quotas cannot be met: with the groups' sizes, they allow {possible:,} picks, and k is {k:,}"
            )
    return Constraints(k, codes, limits, prices, limit, -math.inf if budget is None else ANY_GAIN)
