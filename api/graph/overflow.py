"""Keeps NumPy's integers from wrapping around inside the user's own `send` and `update`.

Those functions work row by row. So each is tried on the extremes of its arguments, once in 64 bits and once in Python's
integers, which have no limit. Only if the two disagree are the real rows computed in Python's integers too. A function
that wraps between its extremes, and at none of them, is not caught.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Function = Callable[..., Any]
Column = NDArray[Any] | None

LOWEST, HIGHEST = -(2**63), 2**63 - 1
SENTINEL = 2**62  # from here on a value may stand for infinity, and be treated apart from those just below it
ROWS_AT_ONCE = 2**10  # as Python's integers, which take five times the memory
ROUNDING = 1e-3  # a float result that differs by more than this share has wrapped on the way


def is_integer(column: Any) -> bool:
    return column is not None and column.dtype.kind in "iu"


def widened(values: NDArray[Any]) -> NDArray[Any]:
    """Return integers as int64 if they fit, and anything else as it is."""
    fits = is_integer(values) and (values.dtype != np.uint64 or values.max(initial=0) <= HIGHEST)
    return values.astype(np.int64, copy=False) if fits else values


def overflow_error(what: str) -> ValueError:
    return ValueError(f"{what} does not fit int64; give values as float64, with inf for what is out of reach")


def checked_sum(first: Any, second: Any, what: str) -> Any:
    """Add two arrays. An int64 sum has wrapped where its sign is that of neither term."""
    total = first + second
    if total.dtype == np.int64 and np.asarray((total ^ first) & (total ^ second) < 0).any():
        raise overflow_error(what)
    return total


def _result(function: Function, columns: Sequence[Column], kind: Any) -> NDArray[Any] | None:
    """Call the function on copies, with its integers as `kind`. Return None if it cannot take those."""
    copies = [
        None if column is None else column.astype(kind if is_integer(column) else column.dtype) for column in columns
    ]
    try:
        with np.errstate(all="ignore"):
            return np.asarray(function(*copies))
    except Exception:  # it indexes with them, or calls compiled code; on the real columns its errors do get through
        return None


def _exact(function: Function, columns: Sequence[Column], found: NDArray[Any]) -> NDArray[Any]:
    """Return `found`, the function's result in 64 bits, or a copy in which what wrapped is right, as objects."""
    exact = _result(function, columns, object)
    if exact is None and found.dtype.kind == "f":  # np.sqrt takes no objects
        exact = _result(function, columns, np.float64)
    if exact is None or exact.shape != found.shape:
        return found
    if found.dtype.kind == "f":
        rough = np.clip(exact, -1e308, 1e308).astype(np.float64)
        wrapped = np.isfinite(found) & (np.abs(rough - found) > ROUNDING * np.abs(rough) + 1)
    else:
        wrapped = exact != found
    return np.where(wrapped, exact, found.astype(object)) if wrapped.any() else found


def _wraps(function: Function, levels: Sequence[Column]) -> bool:
    """Try every combination of a row of each argument."""
    choices = np.array(list(itertools.product(*(range(1 if rows is None else len(rows)) for rows in levels))))
    columns = [None if rows is None else rows[choice] for rows, choice in zip(levels, choices.T, strict=True)]
    kind = next(column.dtype for column in columns if column is not None and is_integer(column))
    found = _result(function, columns, kind)
    return found is not None and found.dtype.kind in "biuf" and _exact(function, columns, found) is not found


def extremes(column: NDArray[Any]) -> NDArray[Any]:
    """Return two rows: the least and the greatest values."""
    return np.stack([column.min(axis=0), column.max(axis=0)])


def _levels(column: Column) -> Column:
    """Return the `extremes` and, if those may be sentinels, the extremes of the other values."""
    if column is None:
        return None
    ends = extremes(column)
    if not _has_sentinel(ends):
        return ends
    return np.concatenate([ends, extremes(np.where((column > -SENTINEL) & (column < SENTINEL), column, 0))])


def _has_sentinel(ends: Column) -> bool:
    return ends is not None and is_integer(ends) and bool(ends.min() <= -SENTINEL or ends.max() >= SENTINEL)


class Guard:
    """Knows whether a function may wrap on arguments as large as those so far."""

    def __init__(self, function: Function, name: str, saturates: str | None = None) -> None:
        """Under "min", a result above int64 can change nothing and is cut off; under "max", one below it."""
        self._function, self._name, self._saturates = function, name, saturates
        self._ends: list[Column] = []
        self.doubtful = False

    def expect(self, *ends: Column) -> None:
        """Take in the `extremes` of each argument, or None for one that is None."""
        if self.doubtful or not any(map(is_integer, ends)):
            return
        if self._ends:
            pairs = [
                (old, new) for old, new in zip(self._ends, ends, strict=True) if old is not None and new is not None
            ]
            if not any((new[0] < old[0]).any() or (new[1] > old[1]).any() for old, new in pairs):
                return
        self._ends = [
            None if new is None else new if old is None else extremes(np.concatenate([old, new]))
            for old, new in itertools.zip_longest(self._ends, ends)
        ]
        self.doubtful = any(map(_has_sentinel, self._ends)) or _wraps(self._function, self._ends)

    def mended(self, columns: Sequence[Column], found: NDArray[Any]) -> NDArray[Any]:
        """Return the true result for `columns`, for which the function gave `found` as int64 or float64."""
        if not len(found) or not _wraps(self._function, list(map(_levels, columns))):
            return found
        found = found.copy()
        for first in range(0, len(found), ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            exact = _exact(
                self._function, [None if column is None else column[rows] for column in columns], found[rows]
            )
            found[rows] = self._fitted(exact) if exact.dtype == object and is_integer(found) else exact
        return found

    def _fitted(self, exact: NDArray[Any]) -> NDArray[Any]:
        if (exact.max() > HIGHEST and self._saturates != "min") or (exact.min() < LOWEST and self._saturates != "max"):
            raise overflow_error(f"a result of {self._name}")
        return np.asarray(np.clip(exact, LOWEST, HIGHEST))
