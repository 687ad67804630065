"""What limits a selection: its size, quotas for groups, and a budget."""

import dataclasses
import math
import sys
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.chunks import Column, DaskColumn, gathered, join, rows_in
from coresift.data.columns import one_for_each
from coresift.data.errors import InputError, Option
from coresift.data.ids import IdIndex, as_ids, number_ids
from coresift.dispatch.settings import positive_integer
from coresift.kernels.memory import repeated
from coresift.kernels.types import F64Array, I64Array
from coresift.select.quotas import as_minimums, as_quotas

ANY_GAIN = (
    sys.float_info.min
)  # the least positive gain; not subnormal, since some libraries make the CPU read that as 0
MAX_MARGIN = 1e-6  # more than all that is added to a budget for rounding, as a share of it
FREE_COST = 1e-60  # times the least positive cost: what the gain of a candidate that costs nothing is divided by


@dataclasses.dataclass(frozen=True, eq=False)
class Constraints:
    """At most `k` picks, within a quota for each group and within a budget."""

    k: int
    groups: Any
    """Each candidate's group, numbered from 0 as uint32. Like `costs`, it may be a `DaskColumn` until `gather`."""
    quotas: I64Array
    """The most picks for each group. If the user gave no groups, there is one, whose quota is k."""
    costs: Any
    budget: float = math.inf
    """It is raised by what rounding can add to a sum of costs."""
    min_gain: float = -math.inf
    """Picking stops when no gain reaches this."""
    minimums: I64Array | None = None
    """The fewest picks for each group. No search heeds them: see `within_minimums` and `for_minimums`."""

    @property
    def only_size(self) -> bool:
        """Whether any k candidates are allowed."""
        return self.budget == math.inf and self.quotas.min() >= self.k

    def gather(self) -> "Constraints":
        """Return the constraints with the groups and the costs in memory."""
        return dataclasses.replace(self, groups=gathered(self.groups), costs=gathered(self.costs))

    def counts(self, candidates: I64Array) -> I64Array:
        """Return how many of the candidates each group has."""
        return np.bincount(self.groups[candidates], minlength=len(self.quotas))

    def quotas_left(self, picks: I64Array) -> I64Array:
        """Return how many more picks each group may have after `picks`."""
        return self.quotas - self.counts(picks)

    def max_picks(self, candidates: I64Array) -> int:
        """Return how many of the candidates the quotas allow."""
        return int(np.minimum(self.counts(candidates), self.quotas).sum())

    def subset(self, candidates: I64Array) -> "Constraints":
        """Return the constraints on some candidates, numbered from 0."""
        return dataclasses.replace(self, groups=self.groups[candidates], costs=self.costs[candidates])

    def resized(self, k: int) -> "Constraints":
        """Return constraints for `k` picks. If that is more than now, the quotas and the budget grow in proportion."""
        factor = max(k / self.k, 1)
        quotas = np.ceil(self.quotas * factor).astype(np.int64) if len(self.quotas) > 1 else np.array([k])
        return dataclasses.replace(self, k=k, quotas=quotas, budget=self.budget * factor)

    def after(self, picks: I64Array) -> "Constraints":
        """Return the constraints on the picks that may follow `picks`."""
        budget = self.budget - float(self.costs[picks].sum())
        return dataclasses.replace(self, k=self.k - len(picks), quotas=self.quotas_left(picks), budget=budget)

    def within_minimums(self, picks: I64Array) -> I64Array:
        """Return the longest start of `picks` after which the minimums can still be met."""
        assert self.minimums is not None
        groups = self.groups[picks]
        is_spare = _ranks_in_group(groups) >= self.minimums[groups]
        return picks[: np.count_nonzero(is_spare.cumsum() <= self.k - self.minimums.sum())]

    def for_minimums(self, picks: I64Array) -> "Constraints":
        """Return the constraints on the picks that the minimums still need after `picks`, whatever they gain."""
        assert self.minimums is not None
        lacking = np.maximum(self.minimums - self.counts(picks), 0)
        return Constraints(int(lacking.sum()), self.groups, lacking, self.costs)

    def divisors(self) -> F64Array:
        """Return the costs by which to divide gains, with a tiny one in place of 0."""
        costs: F64Array = self.costs
        return np.where(costs > 0, costs, FREE_COST * costs.min(where=costs > 0, initial=1))

    def are_met_by(self, picks: I64Array) -> bool:
        """Return whether `picks` could be the answer: within the limits, and all k unless picking may stop early."""
        within_quotas = (self.quotas_left(picks) >= 0).all()
        affordable = np.cumsum(self.costs[picks]).max(initial=0) <= self.budget
        complete = len(picks) == self.k or self.min_gain > -math.inf
        return bool(within_quotas and affordable and complete)

    def top_up(self, candidates: I64Array, others: I64Array) -> I64Array:
        """Return `candidates`, and as many of the first `others` as it takes for the quotas to allow k picks."""
        counts = self.counts(candidates)
        if self.shortfall(counts) <= 0:
            return candidates
        others = others[~np.isin(others, candidates)]
        return np.union1d(candidates, others[self.fillers(counts, self.groups[others])])

    def shortfall(self, counts: I64Array) -> int:
        """Return how many picks short of k the quotas leave candidates with these `counts`. A budget needs no k."""
        return 0 if self.budget < math.inf else self.k - int(np.minimum(counts, self.quotas).sum())

    def fillers(self, counts: I64Array, groups: NDArray[np.uint32]) -> I64Array:
        """Return the positions of the first of some more candidates, given their `groups`, that end the `shortfall`."""
        return np.flatnonzero(_ranks_in_group(groups) < (self.quotas - counts)[groups])[: self.shortfall(counts)]


def _ranks_in_group(groups: NDArray[np.uint32]) -> I64Array:
    """Return how many of its own group come before each entry."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def size_constraint(n: int, k: int) -> Constraints:
    """Return the constraints that allow any `k` of `n` candidates. Their arrays take no memory."""
    return Constraints(k, repeated(np.uint32(0), n), np.array([k]), repeated(0.0, n))


def check_size(k: Any, n: int, n_selected: int = 0, noun: str = "candidates") -> int:
    """Return `k` as an integer, if that many of the `n` candidates are not selected yet."""
    size = positive_integer(k, "k")
    if size > n - n_selected:
        left = " left" if n_selected else ""
        raise InputError(Option("k"), f" is {size:,}, but there are only {n - n_selected:,} {noun}{left}")
    return size


def _float32_error(values: Any) -> float:
    """Return the relative error with which `values` hold a decimal fraction if they are float32, and otherwise 0."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        is_float32 = pa.types.is_float32(values.type)
    else:
        is_float32 = str(getattr(values, "dtype", "")).lower().endswith("float32")
    return float(np.finfo(np.float32).eps) if is_float32 else 0.0


def _cheapest(
    prices: F64Array, first_row: int, selected: I64Array, k: int | None, limit: float
) -> tuple[F64Array, bool]:
    """Return the least prices of a chunk's candidates, as many as could be picked; and whether all prices are whole."""
    own = rows_in(slice(first_row, first_row + len(prices)), selected)
    ascending = np.sort(np.delete(prices, own))[:k]
    return ascending[np.cumsum(ascending) <= limit * (1 + MAX_MARGIN)], arrays.are_whole(prices)


def _as_budget(n: int, selected: I64Array, k: int | None, costs: Any, budget: Any) -> tuple[int, Column, float]:
    """Return the most picks that can be afforded, up to `k`; the costs; and the budget, with a margin for rounding."""
    prices = arrays.as_lazy_column(costs, "costs", n, "candidate")
    limit = arrays.number(budget, "budget")
    if isinstance(prices, DaskColumn):
        by_chunk = prices.summarize(_cheapest, selected, k, limit)
    else:
        by_chunk = [_cheapest(prices, 0, selected, k, limit)]
    cheapest, are_whole = zip(*by_chunk, strict=True)
    is_exact = all(are_whole) and limit < 2**53
    if not is_exact:
        limit *= 1 + _float32_error(costs) + _float32_error(budget)
    affordable = int(np.searchsorted(np.cumsum(np.sort(join(*cheapest))), limit * (1 + 1e-9), "right"))
    k = max(min(k or affordable, affordable), 1)
    if not is_exact:
        limit *= 1 + (k + 2) * math.ulp(1)  # so that three costs of 0.1 fit 0.3
    return k, prices, limit


def _group_sizes(groups: NDArray[Any], _: int) -> tuple[NDArray[Any], I64Array]:
    labels, (codes,) = number_ids(as_ids(groups, "groups"))
    return labels, np.bincount(codes)


def _group_codes(groups: NDArray[Any], _: int, labels: NDArray[Any]) -> NDArray[np.uint32]:
    own, (codes,) = number_ids(as_ids(groups, "groups"))
    return IdIndex(labels).find(own).astype(np.uint32)[codes]


def _number_groups(groups: Any, n: int) -> tuple[NDArray[Any], Column, I64Array]:
    """Return the distinct groups, each candidate's index among them, and their sizes."""
    column = one_for_each(groups, "groups", n)
    if not isinstance(column, DaskColumn):
        labels, (codes,) = number_ids(column)
        return labels, codes, np.bincount(codes)
    found, sizes = (join(*pieces) for pieces in zip(*column.summarize(_group_sizes), strict=True))
    labels, (codes,) = number_ids(as_ids(found, "groups"))
    return labels, column.converted(_group_codes, labels), np.bincount(codes, sizes).astype(np.int64)


def as_constraints(
    n: int, selected: I64Array, k: Any, groups: Any, quotas: Any, costs: Any, budget: Any, min_quotas: Any = None
) -> Constraints:
    """Check the user's constraints on picking from those of `n` candidates that are not `selected` yet."""
    if (groups is None) != (quotas is None and min_quotas is None):
        name = "quotas" if min_quotas is None else "min_quotas"
        raise InputError(Option("groups"), " and ", Option(name), " must be given together")
    if budget is not None and (min_quotas is not None or isinstance(quotas, str)):
        shares = Option("quotas", quotas) if min_quotas is None else Option("min_quotas")
        raise InputError(shares, " cannot go with ", Option("budget"), ", which leaves the number of picks open")
    if (costs is None) != (budget is None):
        raise InputError(Option("costs"), " and ", Option("budget"), " must be given together")
    if k is None and budget is None:
        raise TypeError("k is needed: pass the number of picks")
    if isinstance(k, float | np.floating) and 0 < k < 1:
        k = max(round(float(k) * n), 1)
    if k is not None:
        k = check_size(k, n, len(selected))

    if budget is None:
        constraints = size_constraint(n, k)
    else:
        k, prices, limit = _as_budget(n, selected, k, costs, budget)
        constraints = dataclasses.replace(size_constraint(n, k), costs=prices, budget=limit, min_gain=ANY_GAIN)
    if groups is None:
        return constraints

    labels, codes, sizes = _number_groups(groups, n)
    sizes = sizes - np.bincount(codes[selected], minlength=len(sizes))
    constraints = dataclasses.replace(constraints, groups=codes, quotas=as_quotas(quotas, labels, sizes, k))
    if min_quotas is not None:
        minimums = as_minimums(min_quotas, labels, sizes, constraints.quotas, k)
        constraints = dataclasses.replace(constraints, minimums=minimums)
    possible = k - constraints.shortfall(sizes)
    if possible < k:
        problem = f" cannot be met: with the groups' sizes, they allow {possible:,} picks, and "
        raise InputError(Option("quotas"), problem, Option("k"), f" is {k:,}")
    return constraints
