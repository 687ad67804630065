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
"""An argument, with a row for each edge or vertex. One that the function does not use is None."""
GuardState = tuple[list[Column], bool]
"""The extremes that an `OverflowGuard` has seen, and whether its function may wrap."""

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
MIN_SENTINEL = 2**62  # from here on a value may stand for infinity, and be treated apart from those just below it
ROWS_AT_ONCE = 2**10  # as Python's integers, which take five times the memory
MAX_ROUNDING = 1e-3  # a float result that differs by more than this share has wrapped on the way


def is_integer(column: Any) -> bool:
    return column is not None and column.dtype.kind in "iu"


def widen(values: NDArray[Any]) -> NDArray[Any]:
    """Return integers as int64 if they fit, and anything else as it is."""
    fits = is_integer(values) and (values.dtype != np.uint64 or values.max(initial=0) <= INT64_MAX)
    return values.astype(np.int64, copy=False) if fits else values


def overflow_error(what: str) -> ValueError:
    """Return the error for a number that cannot be kept from wrapping around."""
    return ValueError(f"{what} does not fit int64; give values as float64, with inf for what is out of reach")


def checked_sum(first: Any, second: Any, what: str) -> Any:
    """Add two arrays, and refuse an int64 sum that wraps around: its sign is then that of neither term."""
    total = first + second
    if total.dtype == np.int64 and np.asarray((total ^ first) & (total ^ second) < 0).any():
        raise overflow_error(what)
    return total


def _try_call(function: Function, columns: Sequence[Column], dtype: Any) -> NDArray[Any] | None:
    """Call the function on copies, with its integers as `dtype`. Return None if it cannot take those."""
    copies = [
        None if column is None else column.astype(dtype if is_integer(column) else column.dtype) for column in columns
    ]
    try:
        with np.errstate(all="ignore"):
            return np.asarray(function(*copies))
    except Exception:  # it indexes with them, or calls compiled code; on the real columns its errors do get through
        return None


def _exact(function: Function, columns: Sequence[Column], result: NDArray[Any]) -> NDArray[Any]:
    """Check the function's `result` in 64 bits. Return that very array, or a corrected copy as Python's numbers."""
    exact = _try_call(function, columns, object)
    if exact is None and result.dtype.kind == "f":  # np.sqrt takes no objects
        exact = _try_call(function, columns, np.float64)
    if exact is None or exact.shape != result.shape:
        return result
    if result.dtype.kind == "f":
        rough = np.clip(exact, -1e308, 1e308).astype(np.float64)
        wrapped = np.isfinite(result) & (np.abs(rough - result) > MAX_ROUNDING * np.abs(rough) + 1)
    else:
        wrapped = exact != result
    return np.where(wrapped, exact, result.astype(object)) if wrapped.any() else result


def _wraps(function: Function, test_values: Sequence[Column]) -> bool:
    """Return whether the function wraps around on any combination of one test value for each argument."""
    choices = np.array(list(itertools.product(*(range(1 if rows is None else len(rows)) for rows in test_values))))
    columns = [None if rows is None else rows[choice] for rows, choice in zip(test_values, choices.T, strict=True)]
    dtype = next(column.dtype for column in columns if column is not None and is_integer(column))
    result = _try_call(function, columns, dtype)
    return result is not None and result.dtype.kind in "biuf" and _exact(function, columns, result) is not result


def extremes(column: NDArray[Any]) -> NDArray[Any]:
    """Return two rows: the least and the greatest values."""
    return np.stack([column.min(axis=0), column.max(axis=0)])


def _join_extremes(old: Column, new: Column) -> Column:
    if old is None or new is None:
        return new
    return extremes(np.concatenate([old, new]))


def _test_values(column: Column) -> Column:
    """Return the rows to try a function on: the `extremes` and, if those may be sentinels, the extremes of the rest."""
    if column is None:
        return None
    ends = extremes(column)
    if not _has_sentinel(ends):
        return ends
    return np.concatenate([ends, extremes(np.where((column > -MIN_SENTINEL) & (column < MIN_SENTINEL), column, 0))])


def _has_sentinel(ends: Column) -> bool:
    return ends is not None and is_integer(ends) and bool(ends.min() <= -MIN_SENTINEL or ends.max() >= MIN_SENTINEL)


class OverflowGuard:
    """Watches the arguments of one of the user's functions, and corrects its results once they may wrap around."""

    def __init__(self, function: Function, name: str, saturates: str | None = None) -> None:
        """A result beyond int64 is an error that names the function, unless it can change nothing.

        So if `saturates` is "min", one above int64 is clipped; if it is "max", one below.
        """
        self._function = function
        self._name = name
        self._saturates = saturates
        self._extremes: list[Column] = []
        self.may_wrap = False
        """Whether the function may wrap around on arguments as large as those so far. It never goes back."""

    def history(self) -> GuardState:
        return self._extremes, self.may_wrap

    def restore(self, history: GuardState) -> None:
        self._extremes, self.may_wrap = history

    def observe(self, *ends: Column) -> None:
        """Update `may_wrap`, given the `extremes` of new values of each argument, or None for an unused one."""
        if self.may_wrap or not any(map(is_integer, ends)):
            return
        if self._extremes:
            pairs = [
                (old, new) for old, new in zip(self._extremes, ends, strict=True) if old is not None and new is not None
            ]
            if not any((new[0] < old[0]).any() or (new[1] > old[1]).any() for old, new in pairs):
                return
        self._extremes = [_join_extremes(old, new) for old, new in itertools.zip_longest(self._extremes, ends)]
        self.may_wrap = any(map(_has_sentinel, self._extremes)) or _wraps(self._function, self._extremes)

    def correct(self, columns: Sequence[Column], result: NDArray[Any]) -> NDArray[Any]:
        """Return the true result for `columns`, for which the function gave `result` as int64 or float64."""
        if not len(result) or not _wraps(self._function, list(map(_test_values, columns))):
            return result
        result = result.copy()
        for first in range(0, len(result), ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            arguments = [None if column is None else column[rows] for column in columns]
            exact = _exact(self._function, arguments, result[rows])
            result[rows] = self._clip(exact) if exact.dtype == object and is_integer(result) else exact
        return result

    def _clip(self, exact: NDArray[Any]) -> NDArray[Any]:
        too_high = exact.max() > INT64_MAX and self._saturates != "min"
        too_low = exact.min() < INT64_MIN and self._saturates != "max"
        if too_high or too_low:
            raise overflow_error(f"a result of {self._name}")
        return np.asarray(np.clip(exact, INT64_MIN, INT64_MAX))
