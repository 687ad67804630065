"""Checks the events of a call, before any is applied."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.errors import InputError, Option
from coresift.data.events import Time, as_time
from coresift.data.ids import to_host

_WORDS = dict.fromkeys(["insert", "add", "+"], True) | dict.fromkeys(["delete", "remove", "-"], False)
_NUMBERS: dict[Any, bool] = {1: True, 0: False, -1: False}


class CheckedEvents(NamedTuple):
    """Checked events: the labels of their ends, and whether each inserts or deletes."""

    source: NDArray[Any]
    target: NDArray[Any]
    inserts: NDArray[np.bool_]


class EventError(InputError):
    """An event that cannot be applied. `row` is its position in the call, and `args` say what is wrong with it."""

    applied = 0
    """How many events of the call were applied all the same."""

    @property
    def position(self) -> int:
        assert self.row is not None
        return self.row

    def message(self, spell: Callable[[Option], str] = str) -> str:
        where = f"event at position {self.row}" + ("" if self.line is None else f" (line {self.line})")
        return f"{where}: {super().message(spell)}; {self.applied:,} events of this call were applied"


@contextlib.contextmanager
def naming_events(event_of: Callable[[int], Any] = int) -> Iterator[None]:
    """Raise an error that has a `position`, such as that of a bad id, as one about the event ``event_of(position)``."""
    try:
        yield
    except (ValueError, TypeError) as error:
        position = getattr(error, "position", None)
        if position is None:
            raise
        raise EventError(*error.args, row=event_of(position)) from None


def ignores_missing(missing: Any) -> bool:
    """Check the argument `missing`, and return whether it is "ignore"."""
    if not isinstance(missing, str) or missing not in ("raise", "ignore"):
        raise ValueError(f"missing must be 'raise' or 'ignore', not {missing!r}")
    return missing == "ignore"


def _is_column(values: Any) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | Time) and getattr(values, "ndim", 1) != 0


def _inserts(op: Any) -> bool | None:
    """Return whether an operation inserts, or None if it is no operation."""
    if isinstance(op, str):
        return _WORDS.get(op.strip().lower())
    return _NUMBERS.get(op) if np.isscalar(op) else None


def as_operations(op: Any, count: int) -> NDArray[np.bool_]:
    """Return whether each of `count` events inserts. `op` is one operation, or one for each."""
    rule = "op must be 'insert' or 'delete'; or True or False, 1 or -1, 1 or 0, '+' or '-'"
    op = to_host(op)
    if not _is_column(op):
        op = op.item() if isinstance(op, np.ndarray) else op
        inserts = _inserts(op)
        if inserts is None:
            raise ValueError(f"{rule}, not {op!r}")
        return np.full(count, inserts)
    given = np.asarray(op).tolist() if hasattr(op, "__array__") else list(op)
    if len(given) != count:
        raise ValueError(f"op has {len(given):,} operations, but there are {count:,} events")
    found = list(map(_inserts, given))
    if None in found:
        row = found.index(None)
        raise EventError(f"{rule}, not {given[row]!r}", row=row)
    return np.array(found, np.bool_)


def as_times(time: Any, count: int) -> list[Time]:
    """Return the time of each of `count` events. `time` is one time, or one for each."""
    time = to_host(time)
    if _is_column(time):
        given = list(np.asarray(time) if hasattr(time, "__array__") else time)
    else:
        given = [time[()] if isinstance(time, np.ndarray) else time] * count
    if len(given) != count:
        raise ValueError(f"time has {len(given):,} times, but there are {count:,} events")
    times = []
    for row, value in enumerate(given):
        if value is None:
            advice = " needs a time for each event; if there is a column of times, pass it as "
            raise EventError(Option("window"), advice, Option("time"), row=row)
        checked = as_time(value)
        if checked is None:
            raise EventError(Option("time"), f" must be a number, a datetime or a datetime64, not {value!r}", row=row)
        times.append(checked)
    return times
