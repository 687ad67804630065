"""Checks a stream of events, and finds those that change the graph."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from coresift.data.ids import to_host
from coresift.graph.dynamic.ledger import Change
from coresift.kernels.types import I64Array, Vertices

_WORDS = dict.fromkeys(["insert", "add", "+"], True) | dict.fromkeys(["delete", "remove", "-"], False)
_NUMBERS: dict[Any, bool] = {1: True, 0: False, -1: False}


class EventError(ValueError):
    """An event that cannot be applied. Its `position` counts from 0, and `reason` is the message without it."""

    def __init__(self, position: int, reason: str) -> None:
        super().__init__(position, reason)
        self.position, self.reason = position, reason

    def __str__(self) -> str:
        return f"event at position {self.position}: {self.reason}; 0 events of this call were applied"


@contextlib.contextmanager
def naming_events(event_of: Callable[[int], Any] = int) -> Iterator[None]:
    """Turn an error about the id at some position into one about its event."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if (position := getattr(error, "position", None)) is None:
            raise
        raise EventError(int(event_of(position)), str(error).replace(f" at position {position}", "")) from None


def _inserts(op: Any) -> bool | None:
    return _WORDS.get(op.strip().lower()) if isinstance(op, str) else _NUMBERS.get(op) if np.isscalar(op) else None


def as_operations(op: Any, size: int) -> NDArray[np.bool_]:
    """Return whether each event inserts."""
    op, rule = to_host(op), "must be 'insert' or 'delete'; or True or False, 1 or -1, 1 or 0, '+' or '-'"
    op = op.item() if isinstance(op, np.ndarray) and not op.ndim else op
    if isinstance(op, str) or not isinstance(op, Iterable):
        if (inserts := _inserts(op)) is None:
            raise ValueError(f"op {rule}, not {op!r}")
        return np.full(size, inserts)
    given = np.asarray(op).tolist() if hasattr(op, "__array__") else list(op)
    if len(given) != size:
        raise ValueError(f"op has {len(given):,} operations, but there are {size:,} events")
    found = list(map(_inserts, given))
    if None in found:
        raise EventError(found.index(None), f"op {rule}, not {given[found.index(None)]!r}")
    return np.array(found, np.bool_)


def edge_keys(tails: NDArray[Any], heads: NDArray[Any], directed: bool) -> I64Array:
    if not directed:
        tails, heads = np.minimum(tails, heads), np.maximum(tails, heads)
    return np.asarray(tails.astype(np.int64) << 32 | heads)


def were_there(
    keys: I64Array, inserts: NDArray[np.bool_], has: Callable[[Vertices, Vertices], Any]
) -> NDArray[np.bool_]:
    """Return whether each event finds its edge: as the last event on it left it, or else as the graph `has` it."""
    turn = np.argsort(keys, kind="stable")
    ordered, found = keys[turn], np.empty(len(keys), np.bool_)
    first = np.diff(ordered, prepend=-1) != 0
    found[turn] = np.roll(inserts[turn], 1)
    found[turn[first]] = has((ordered[first] >> 32).astype(np.uint32), ordered[first].astype(np.uint32))
    return found


class Changes(Sequence[Change]):
    """Many changes, as columns."""

    def __init__(self, table: I64Array) -> None:
        self.table = table

    def __len__(self) -> int:
        return len(self.table)

    @overload
    def __getitem__(self, place: int) -> Change: ...
    @overload
    def __getitem__(self, place: slice) -> "Changes": ...
    def __getitem__(self, place: int | slice) -> "Change | Changes":
        if isinstance(place, slice):
            return Changes(self.table[place])
        u, v, present, events, n = self.table[place].tolist()
        return Change(u, v, bool(present), events, n)


def _table(changes: Sequence[Change]) -> I64Array:
    return changes.table if isinstance(changes, Changes) else np.array(changes, np.int64)


def edges_among(changes: Sequence[Change]) -> int:
    return int(np.count_nonzero(_table(changes)[:, 0] != _table(changes)[:, 1]))


def most_edges_gained(changes: Sequence[Change]) -> int:
    """Return by how much the number of edges is above its start, at its peak."""
    u, v, present = _table(changes)[:, :3].T
    return int(np.cumsum((2 * present - 1) * (u != v)).max(initial=0))


def after(tails: Vertices, heads: Vertices, changes: Sequence[Change], directed: bool) -> tuple[Vertices, Vertices]:
    """Return the edges after some changes."""
    table = _table(changes)[::-1]
    changed, last = np.unique(edge_keys(table[:, 0], table[:, 1], directed), return_index=True)
    keys = edge_keys(tails, heads, directed)
    kept = changed.take(np.searchsorted(changed, keys), mode="clip") != keys
    keys = np.append(keys[kept], changed[table[last, 2] == 1])
    return (keys >> 32).astype(np.uint32), keys.astype(np.uint32)
