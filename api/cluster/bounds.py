"""Checks the user's bounds on clusters. Bounds that cannot be met are refused, with the arithmetic that shows it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from coresift.data import arrays, labels
from coresift.data.errors import InputError, Option
from coresift.kernels.distance.host import bin_packing
from coresift.kernels.types import F64Array

ROUNDING = 1e-12  # the fraction by which a load may pass its capacity, so that three demands of 0.1 fit 0.3


class Bounds(NamedTuple):
    """The bounds on each cluster's number of rows, and perhaps on its *load*: the sum of its rows' demands."""

    min_sizes: F64Array
    max_sizes: F64Array
    capacities: F64Array | None = None
    demands: F64Array | None = None
    """One for each row. It is None exactly where `capacities` is."""
    min_load: float = -math.inf

    @property
    def has_equal_loads(self) -> bool:
        """Whether the bounds on the loads are only a margin about their mean, which split rows do not need."""
        return self.min_load > -math.inf


def for_each_cluster(value: Any, name: str, k: int, *, whole: bool) -> F64Array:
    """Return one number for each cluster. A mapping, or a Series indexed by the clusters' numbers, goes by its keys."""
    if isinstance(value, bool | str):
        raise InputError(Option(name), f" must be a number, or one for each cluster, not {value!r}")
    index = labels.index_of(value)
    if isinstance(value, Mapping) or (index is not None and set(index.tolist()) == set(range(k))):
        value = labels.aligned(value, np.arange(k), name, "cluster")
    given = np.full(k, value) if np.ndim(value) == 0 else value
    values = arrays.as_column(given, name, k, "cluster")
    if whole and not arrays.are_whole(values):
        raise InputError(Option(name), f" counts rows, so it must be whole, not {value!r}")
    return values


def _cannot_be_met(name: str, reason: str) -> InputError:
    return InputError(Option(name), f" cannot be met: {reason}")


def _spell_sum(values: F64Array, noun: str) -> str:
    """Write the sum of one value for each cluster, as the left side of a comparison."""
    if values.min() == values.max():
        return f"{len(values):,} clusters × {values[0]:,.12g}"
    return f"the {len(values):,} {noun} add up to {values.sum():,.12g}, which is"


def _check_demands(demands: F64Array, capacities: F64Array) -> None:
    largest = capacities.max()
    if demands.max() > largest * (1 + ROUNDING):
        row = int(np.argmax(demands > largest * (1 + ROUNDING)))
        raise InputError(
            Option("demand"),
            f" has {demands[row]:,.12g} in row {row}, above the ",
            Option("capacity"),
            f" of {largest:,.12g}",
            row=row,
        )
    if demands.sum() > capacities.sum() * (1 + ROUNDING):
        raise _cannot_be_met("capacity", f"{_spell_sum(capacities, 'capacities')} < {demands.sum():,.12g} of demand")


def _rows_that_fit(demands: F64Array, capacities: F64Array) -> F64Array:
    """Return how many rows each capacity could hold, if it took the lightest."""
    if demands.min() == demands.max() > 0:
        return np.minimum(np.floor(capacities * (1 + ROUNDING) / float(demands[0])), len(demands))
    lightest_loads = np.append(0, np.cumsum(np.sort(demands)))
    return np.searchsorted(lightest_loads, capacities * (1 + ROUNDING), "right").astype(np.float64) - 1


def _check_sizes(min_sizes: F64Array | None, max_sizes: F64Array, n: int) -> None:
    if max_sizes.sum() < n:
        raise _cannot_be_met("size_max", f"{_spell_sum(max_sizes, 'sizes')} < {n:,} rows")
    if min_sizes is None:
        return
    if min_sizes.sum() > n:
        raise _cannot_be_met("size_min", f"{_spell_sum(min_sizes, 'sizes')} > {n:,} rows")
    if (min_sizes > max_sizes).any():
        j = int(np.argmax(min_sizes > max_sizes))
        comparison = f" for cluster {j}: {min_sizes[j]:,.0f} > {max_sizes[j]:,.0f}"
        raise InputError(Option("size_min"), " is above ", Option("size_max"), comparison)


def _load_margin(demands: F64Array, k: int) -> float:
    """Return how near to their mean the loads are to be: within a mean demand, or as near as is sure to be possible.

    Giving each row, heaviest first, to the lightest cluster (Graham 1969) comes within the largest demand.
    """
    limits = bin_packing.Limits(np.full(k, demands.sum()), np.zeros(k), np.full(k, np.inf), 1.0)
    loads, order = np.zeros(k), np.argsort(-demands, kind="stable")
    bin_packing.fill(demands, order, limits, bin_packing.WORST_FIT, loads, np.zeros(k), np.empty_like(order))
    return float(max(np.abs(loads - loads.mean()).max() * (1 + 1e-9), demands.mean()))


def as_bounds(size_min: Any, size_max: Any, capacity: Any, demand: Any, n: int, k: int) -> Bounds:
    """Turn the user's arguments into bounds on `k` clusters of `n` rows. With none, sizes differ by at most one.

    Demands without a capacity ask for equal loads.
    If all demands are equal, the capacities become bounds on the sizes, under which rows are assigned optimally.
    """
    if capacity is None and demand is not None:
        demands = arrays.as_column(demand, "demand", n, "row")
        mean = demands.sum() / k
        if demands.min() == demands.max():
            return as_bounds(size_min, size_max, None, None, n, k)
        margin = _load_margin(demands, k)
        return as_bounds(size_min, size_max, mean + margin, demands, n, k)._replace(min_load=float(mean - margin))
    if size_min is None and size_max is None and capacity is None:
        return Bounds(np.full(k, float(n // k)), np.full(k, float(-(-n // k))))
    max_sizes = np.full(k, float(n)) if size_max is None else for_each_cluster(size_max, "size_max", k, whole=True)
    min_sizes = None if size_min is None else for_each_cluster(size_min, "size_min", k, whole=True)
    _check_sizes(min_sizes, max_sizes, n)
    max_sizes = np.minimum(max_sizes, n)

    if capacity is not None:
        capacities = for_each_cluster(capacity, "capacity", k, whole=False)
        demands = np.ones(n) if demand is None else arrays.as_column(demand, "demand", n, "row")
        _check_demands(demands, capacities)
        max_sizes = np.minimum(max_sizes, _rows_that_fit(demands, capacities))
        if max_sizes.sum() < n:
            total = _spell_sum(max_sizes, "counts that fit")
            raise _cannot_be_met("capacity", f"even of the lightest rows, {total} < {n:,} rows")
        if min_sizes is not None and (min_sizes > max_sizes).any():
            j = int(np.argmax(min_sizes > max_sizes))
            raise _cannot_be_met(
                "size_min", f"cluster {j} has capacity for {max_sizes[j]:,.0f} < {min_sizes[j]:,.0f} rows"
            )
        if demands.min() < demands.max():
            return Bounds(np.zeros(k) if min_sizes is None else min_sizes, max_sizes, capacities, demands)
    return Bounds(np.minimum(max_sizes, 1) if min_sizes is None else min_sizes, max_sizes)
