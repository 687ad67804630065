"""The tasks that `aggregate_messages` and `pregel` run on each partition, one in each round of an `Exchange`.

A job is `find_mirrors`, `start`, and then either `aggregate`, or some `superstep`s and `finish`. From one round to the
next, a partition keeps its active vertices, and sends every other one `_News` of the vertices that it mirrors.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.verbs import RoundResult, SerialExecutor
from coresift.graph.triplets import Triplets, TripletsInput
from coresift.graph.updates import Updater, UpdateRule
from coresift.kernels.hardware import Hardware
from coresift.kernels.types import I64Array

NO_VERTICES = np.empty(0, np.int64)
FIRST_SNAPSHOT = 64  # a round. Most runs end sooner, and pay nothing for the search for cycles


class PregelInput(NamedTuple):
    """What a worker is sent in order to build a `PregelPartition`."""

    triplets: TripletsInput
    rule: UpdateRule

    @property
    def nbytes(self) -> int:
        return self.triplets.nbytes


class PregelPartition(Triplets):
    """A partition's triplets, with what updates its values.

    To detect a cycle, it keeps a snapshot of its state from the last round that was a power of 2 (Brent, BIT 1980).
    """

    def __init__(self, given: PregelInput, hardware: Hardware) -> None:
        super().__init__(given.triplets, hardware)
        self.updater = Updater(given.rule)
        self._snapshot: tuple[I64Array, NDArray[Any]] | None = None

    def repeats(self, active: I64Array, round_number: int) -> bool:
        """Return whether the active vertices and the values are those of the snapshot. Take a new one if it is due."""
        repeats = False
        if self._snapshot is not None:
            old_active, old_values = self._snapshot
            repeats = np.array_equal(old_active, active) and np.array_equal(old_values, self.values, equal_nan=True)
        if round_number >= FIRST_SNAPSHOT and round_number.bit_count() == 1:
            self._snapshot = active, self.values.copy()
        return repeats


class _News(NamedTuple):
    """What one partition tells another of the vertices that the other mirrors."""

    active: I64Array
    changed: I64Array
    values: NDArray[Any]
    """Of the changed vertices."""


def _intersect(vertices: I64Array, route: I64Array) -> I64Array:
    """Intersect two ascending arrays, in time that follows the length of the first."""
    if not len(route):
        return route
    nearest = route.take(route.searchsorted(vertices), mode="clip")
    return np.asarray(vertices[nearest == vertices])


def _publish(state: Triplets, active: I64Array, result: Any, all_changed: bool = False) -> RoundResult:
    """End a round, with news for each partition. Unless `all_changed`, the active vertices are those that changed."""
    outbox = []
    for route in state.routes:
        mirrored_active = _intersect(active, route)
        changed = route if all_changed else mirrored_active
        if not state.program.uses_source:
            changed = NO_VERTICES
        outbox.append(_News(mirrored_active, changed, state.values[changed - state.first]))
        state.counters.mirrored += len(changed)
    return RoundResult(result, active, outbox)


def _exchange_messages(
    state: Triplets, executor: SerialExecutor, active: I64Array, inbox: list[_News], when: str
) -> tuple[I64Array, NDArray[Any]]:
    """Take in the news, and send along the arcs that `when` chooses. Return the receivers, and their messages."""
    for news in inbox:
        state.set_values(news.changed, news.values)
    senders = None if when == "always" else np.concatenate([active, *(news.active for news in inbox)])
    return state.aggregate(senders, active if when == "either" else NO_VERTICES, executor)


def find_mirrors(state: Triplets, executor: SerialExecutor, kept: None, inbox: list[Any]) -> RoundResult:
    """Tell each partition which of its vertices this one uses."""
    return RoundResult(None, None, state.find_mirror())


def start(state: Triplets, executor: SerialExecutor, kept: None, inbox: list[Any], active: I64Array) -> RoundResult:
    """Keep the routes, and send the first values along them. `active` is for the whole graph."""
    state.routes = inbox
    return _publish(state, active[(active >= state.first) & (active < state.last)], None, all_changed=True)


def aggregate(state: Triplets, executor: SerialExecutor, active: I64Array, inbox: list[Any]) -> RoundResult:
    """Send along every arc. The result is the receivers, their combined messages, and the counters."""
    receivers, messages = _exchange_messages(state, executor, active, inbox, "always")
    if not len(receivers):
        messages = state.no_messages()
    return RoundResult((receivers, messages, state.counters), None, [None] * len(inbox))


def superstep(
    state: PregelPartition, executor: SerialExecutor, active: I64Array, inbox: list[Any], when: str, round_number: int
) -> RoundResult:
    """Send, and update the receivers. The result is how many changed, and whether the partition `repeats`."""
    receivers, messages = _exchange_messages(state, executor, active, inbox, when)
    changed = receivers
    if len(receivers):
        indices = receivers - state.first
        old = state.values[indices]
        new = state.updater.new_values(state.values, indices, messages)
        differs = (new != old) & ((new == new) | (old == old))  # NaN that stays NaN is no change
        differs = differs.reshape(len(old), -1).any(axis=1)
        changed, new = receivers[differs], new[differs]
        state.values[changed - state.first] = new
        state.set_values(changed, new)
    return _publish(state, changed, (len(changed), state.repeats(changed, round_number)))


def finish(state: Triplets, executor: SerialExecutor, active: I64Array, inbox: list[Any]) -> RoundResult:
    """The result is the partition's values and its counters."""
    return RoundResult((state.values, state.counters), None, [None] * len(inbox))
