"""The loops that `aggregate_messages` and `pregel` run on each partition, as the ranks of a group.

A round has one collective. In it, each partition sends every other `_News` of the vertices that the other mirrors,
together with what decides whether the job ends.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.parts import GraphPartition
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.verbs import SerialExecutor
from coresift.graph.overflow import GuardState
from coresift.graph.triplets import Counters, MessageProgram, Triplets, TripletsHistory
from coresift.graph.updates import Updater, UpdateRule
from coresift.kernels.types import I64Array

NO_VERTICES = np.empty(0, np.int64)
FIRST_SNAPSHOT = 64  # a round. Most runs end sooner, and pay nothing for the search for cycles


class Schedule(NamedTuple):
    """Which edges send in each round of `pregel`, and when it ends."""

    when: str
    active: I64Array | None
    """In the first round, for the whole graph: ascending, or None for all."""
    last_round: int
    is_open_ended: bool
    """Whether the user set no last round. A cycle then ends the job, and the progress bar shows only the time."""


class Outcome(NamedTuple):
    """How `pregel` ended. The first two are a partition's own, and the rest are the whole graph's."""

    values: NDArray[Any]
    counters: Counters
    rounds: int
    n_changed: int
    """In the last round."""
    is_cycle: bool


class _Snapshot(NamedTuple):
    """All that the next round depends on. To detect a cycle, that of the last power of 2 is kept (Brent, BIT 1980)."""

    active: I64Array
    values: NDArray[Any]

    def equals(self, active: I64Array, values: NDArray[Any]) -> bool:
        return np.array_equal(self.active, active) and np.array_equal(self.values, values, equal_nan=True)


class _Checkpoint(NamedTuple):
    rounds: int
    latest: _Snapshot
    snapshot: _Snapshot | None
    history: TripletsHistory
    update_guard: GuardState | None


class _News(NamedTuple):
    """What one partition tells another of the vertices that the other mirrors."""

    active: I64Array
    changed: I64Array
    values: NDArray[Any]
    """Of the changed vertices."""


def intersect(vertices: NDArray[Any], route: I64Array) -> NDArray[Any]:
    """Intersect two ascending arrays, in time that follows the length of the first. The second is not empty."""
    nearest = route.take(route.searchsorted(vertices), mode="clip")
    return np.asarray(vertices[nearest == vertices])


def _news_for(state: Triplets, route: I64Array, active: I64Array, all_changed: bool) -> _News | None:
    if not len(route):
        return None
    mirrored_active = intersect(active, route)
    changed = route if all_changed else mirrored_active
    if not state.program.uses_source:
        changed = NO_VERTICES
    state.counters.mirrored += len(changed)
    return _News(mirrored_active, changed, state.values[changed - state.first])


def _trade_news(
    state: Triplets, comm: Communicator, active: I64Array, report: Any = None, all_changed: bool = False
) -> tuple[I64Array, list[Any]]:
    """Bring all mirrors up to date. Unless `all_changed`, the active vertices are those that changed.

    Return the active vertices that this partition can see, and the `report` of each partition.
    """
    arrived = comm.all_to_all([(report, _news_for(state, route, active, all_changed)) for route in state.routes])
    senders = [active]
    for _, news in arrived:
        if news is not None:
            state.set_values(news.changed, news.values)
            senders.append(news.active)
    return np.concatenate(senders), [report for report, _ in arrived]


def _update(state: Triplets, updater: Updater, receivers: I64Array, messages: NDArray[Any]) -> I64Array:
    """Update the vertices that got messages, and return those whose values changed."""
    if not len(receivers):
        return receivers
    indices = receivers - state.first
    old = state.values[indices]
    new = updater.new_values(state.values, indices, messages)
    differs = (new != old) & ((new == new) | (old == old))  # NaN that stays NaN is no change
    differs = differs.reshape(len(old), -1).any(axis=1)
    changed, new = receivers[differs], new[differs]
    state.values[changed - state.first] = new
    state.set_values(changed, new)
    return np.asarray(changed)


def aggregate(
    partition: GraphPartition,
    executor: SerialExecutor,
    comm: Communicator,
    program: MessageProgram,
    values: NDArray[Any],
) -> tuple[I64Array, NDArray[Any], Counters]:
    """Send along every arc. Return the receivers, their combined messages, and the counters."""
    state = Triplets(partition, comm, program, values[partition.vertices])
    _trade_news(state, comm, NO_VERTICES, all_changed=True)
    receivers, messages = state.aggregate(None, NO_VERTICES, executor)
    return receivers, messages if len(receivers) else state.no_messages(), state.counters


def iterate(
    partition: GraphPartition,
    executor: SerialExecutor,
    comm: Communicator,
    program: MessageProgram,
    values: NDArray[Any],
    rule: UpdateRule,
    schedule: Schedule,
) -> Outcome:
    """Repeat rounds of messages and updates, until no value changes or the schedule ends."""
    vertices = partition.vertices
    resumed: _Checkpoint | None = comm.resumed
    if resumed:
        rounds, (active, own_values), snapshot, _, _ = resumed
    else:
        seeds = NO_VERTICES if schedule.active is None else schedule.active
        active = seeds[(seeds >= vertices.start) & (seeds < vertices.stop)]
        rounds, own_values, snapshot = 0, values[vertices], None
    state = Triplets(partition, comm, program, own_values)
    updater = Updater(rule.for_interval(vertices))
    senders, _ = _trade_news(state, comm, active, all_changed=True)
    if resumed:
        state.restore(resumed.history)
        updater.restore(resumed.update_guard)

    def checkpoint() -> _Checkpoint:
        return _Checkpoint(rounds, _Snapshot(active, state.values.copy()), snapshot, state.history(), updater.history())

    while True:
        when = "always" if not rounds and schedule.active is None else schedule.when
        listeners = active if when == "either" else NO_VERTICES
        receivers, messages = state.aggregate(None if when == "always" else senders, listeners, executor)
        active = _update(state, updater, receivers, messages)
        rounds += 1

        repeats = snapshot is not None and snapshot.equals(active, state.values)
        if schedule.is_open_ended and rounds >= FIRST_SNAPSHOT and rounds.bit_count() == 1:
            snapshot = _Snapshot(active, state.values.copy())
        senders, reports = _trade_news(state, comm, active, (len(active), repeats))
        changes, all_repeats = zip(*reports, strict=True)
        n_changed, is_cycle = sum(changes), all(all_repeats)
        executor.tick(0 if schedule.is_open_ended else 1)
        if not n_changed or is_cycle or rounds == schedule.last_round:
            return Outcome(state.values, state.counters, rounds, n_changed, is_cycle)
        comm.checkpoint(checkpoint)
