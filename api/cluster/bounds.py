"""The bounds on clusters: checked at the door, with the arithmetic that shows when they cannot be met."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from coresift.data import arrays, labels
from coresift.kernels.types import F64Array

ROUNDING = 1e-12  # by which a load may pass its capacity: three demands of 0.1 fit 0.3


class Bounds(NamedTuple):
    fewest: F64Array
    most: F64Array
    capacities: F64Array | None = None
    demands: F64Array | None = None


def _for_each(value: Any, name: str, k: int, whole: bool) -> F64Array:
    """A mapping, or a Series whose index is the clusters' numbers, goes by those."""
    if isinstance(value, bool | str):
        raise TypeError(f"{name} must be a number, or one for each cluster, not {value!r}")
    index = labels.index_of(value)
    if isinstance(value, Mapping) or (index is not None and set(index.tolist()) == set(range(k))):
        value = labels.aligned(value, np.arange(k), name, "cluster")
    given = np.full(k, value) if np.ndim(value) == 0 else value
    values = arrays.as_column(given, name, k, "cluster")
    if whole and not arrays.are_whole(values):
        raise ValueError(f"{name} counts rows, so it must be whole, not {value!r}")
    return values


def _sum(values: F64Array, noun: str) -> str:
    if values.min() == values.max():
        return f"{len(values):,} clusters × {values[0]:,.12g}"
    return f"the {len(values):,} {noun} add up to {values.sum():,.12g}, which is"


def _loads(capacity: Any, demand: Any, n: int, k: int) -> tuple[F64Array, F64Array]:
    capacities = _for_each(capacity, "capacity", k, False)
    demands = np.ones(n) if demand is None else arrays.as_column(demand, "demand", n, "row")
    if demands.max() > capacities.max() * (1 + ROUNDING):
        row = int(np.argmax(demands > capacities.max() * (1 + ROUNDING)))
        raise ValueError(
            f"demand has {demands[row]:,.12g} in row {row}, above the capacity of {capacities.max():,.12g}"
        )
    if demands.sum() > capacities.sum() * (1 + ROUNDING):
        raise ValueError(f"capacity cannot be met: {_sum(capacities, 'capacities')} < {demands.sum():,.12g} of demand")
    return capacities, demands


def as_bounds(size_min: Any, size_max: Any, capacity: Any, demand: Any, n: int, k: int) -> Bounds:
    """Equal demands become a bound on the count, which has an optimal assignment."""
    if capacity is None and demand is not None:
        raise ValueError("demand needs a capacity; to weight the rows' costs, give sample_weight")
    if size_min is None and size_max is None and capacity is None:
        return Bounds(np.full(k, float(n // k)), np.full(k, float(-(-n // k))))
    most = np.full(k, float(n)) if size_max is None else _for_each(size_max, "size_max", k, True)
    fewest = None if size_min is None else _for_each(size_min, "size_min", k, True)
    if most.sum() < n:
        raise ValueError(f"size_max cannot be met: {_sum(most, 'sizes')} < {n:,} rows")
    if fewest is not None and fewest.sum() > n:
        raise ValueError(f"size_min cannot be met: {_sum(fewest, 'sizes')} > {n:,} rows")
    if fewest is not None and (fewest > most).any():
        j = int(np.argmax(fewest > most))
        raise ValueError(f"size_min is above size_max for cluster {j}: {fewest[j]:,.0f} > {most[j]:,.0f}")
    most = np.minimum(most, n)
    if capacity is not None:
        capacities, demands = _loads(capacity, demand, n, k)
        lightest = np.append(0, np.cumsum(np.sort(demands)))
        fitting = np.searchsorted(lightest, capacities * (1 + ROUNDING), "right") - 1.0
        if demands.min() == demands.max() > 0:
            fitting = np.minimum(np.floor(capacities * (1 + ROUNDING) / demands[0]), n)
        if (most := np.minimum(most, fitting)).sum() < n:
            raise ValueError(
                f"capacity cannot be met: even of the lightest rows, {_sum(most, 'counts that fit')} < {n:,} rows"
            )
        if fewest is not None and (fewest > most).any():
            j = int(np.argmax(fewest > most))
            raise ValueError(
                f"size_min cannot be met: cluster {j} has capacity for {most[j]:,.0f} < {fewest[j]:,.0f} rows"
            )
        if demands.min() < demands.max():
            return Bounds(np.zeros(k) if fewest is None else fewest, most, capacities, demands)
    return Bounds(np.minimum(most, 1) if fewest is None else fewest, most)
