"""Reads how many picks each group may have, or must have."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.columns import column_to_list
from coresift.data.errors import InputError, Option
from coresift.data.ids import IdIndex, as_ids
from coresift.kernels.types import I64Array

RULES = ("proportional", "equal")


def _as_count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be integers, not {value!r}")
    if value < 0:
        raise InputError(Option(name), f" must not be negative, but one is {value}")
    return min(int(value), arrays.MAX_ROWS)


def _for_each_group(given: Any, labels: NDArray[Any], name: str, default: int) -> I64Array:
    """Return the count of each group in `labels`, from a mapping, one number for all, or a sequence."""
    if hasattr(given, "keys"):
        names = list(given.keys())
        indices = IdIndex(labels).find(as_ids(names, f"the keys of {name}"))
        if (indices < 0).any():
            raise InputError(Option(name), f" names the group {names[indices.argmin()]!r}, which no row is in")
        counts = np.full(len(labels), default)
        counts[indices] = [_as_count(given[group], name) for group in names]
        return counts
    given = column_to_list(given)
    if np.ndim(given) == 0:
        return np.full(len(labels), _as_count(given, name))
    if labels.tolist() != list(range(len(given))):
        raise InputError(Option(name), f" must map groups to counts, unless the groups are 0 to {len(given) - 1}")
    return np.array([_as_count(count, name) for count in given])


def _proportional(sizes: I64Array, k: int) -> I64Array:
    """Share `k` by the largest remainders."""
    shares, remainders = np.divmod(sizes.astype(np.uint64) * np.uint64(k), np.uint64(max(sizes.sum(), 1)))
    shares = shares.astype(np.int64)
    shares[np.argsort(-remainders.astype(np.int64), kind="stable")[: k - shares.sum()]] += 1
    return shares


def _equal(sizes: I64Array, k: int) -> I64Array:
    """Share `k` equally. What small groups cannot take goes to the others, and what is left over to the largest."""
    shares = np.zeros_like(sizes)
    for n_left, group in zip(range(len(sizes), 0, -1), np.argsort(sizes, kind="stable"), strict=True):
        shares[group] = min(sizes[group], k // n_left)
        k -= shares[group]
    return shares


def as_quotas(quotas: Any, labels: NDArray[Any], sizes: I64Array, k: int) -> I64Array:
    """Return the most picks for each group, of which `sizes` has the candidates."""
    if isinstance(quotas, str):
        return (_proportional if arrays.choice(quotas, "quotas", RULES) == "proportional" else _equal)(sizes, k)
    return np.minimum(_for_each_group(k if quotas is None else quotas, labels, "quotas", k), k)


def as_minimums(given: Any, labels: NDArray[Any], sizes: I64Array, quotas: I64Array, k: int) -> I64Array:
    """Return the fewest picks for each group. One that has fewer candidates gives them all."""
    minimums = np.minimum(_for_each_group(given, labels, "min_quotas", 0), sizes)
    if minimums.sum() > k:
        raise InputError(Option("min_quotas"), f" add up to {minimums.sum():,}, but ", Option("k"), f" is {k:,}")
    for group in labels[minimums > quotas][:1].tolist():
        raise InputError(Option("min_quotas"), " exceed ", Option("quotas"), f" for the group {group!r}")
    return minimums
