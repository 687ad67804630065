"""`pregel` without rounds: each partition sends from its best vertices first, as a `barrier_free.Program`.

Values only improve, and a better value sends no worse a message. So the fixed point is the same in any order, and can
be reached from any values on the way to it. A checkpoint is therefore just a partition's values: after a loss, every
vertex that has been active sends again, here and to its mirrors.
"""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.parts import GraphPartition
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.verbs import SerialExecutor
from coresift.graph import barrier_free
from coresift.graph.orders import check_monotone, order_error
from coresift.graph.supersteps import Outcome, Schedule, intersect
from coresift.graph.triplets import LIVE_COLUMNS, Counters, MessageProgram, Triplets
from coresift.graph.updates import Updater, UpdateRule
from coresift.kernels.edges import Arcs
from coresift.kernels.edges.host import arcs, best_first
from coresift.kernels.heap import new_heap
from coresift.kernels.memory import require
from coresift.kernels.sparse import COO, sorts
from coresift.kernels.sparse.cuts import MIN_BLOCK_ENTRIES, cut_blocks
from coresift.kernels.types import U32Array, Vertices

WORK_SECONDS = 0.001  # between batches to other ranks: about what one takes to arrive
MIN_STEP = 64  # vertices. Fewer would save less work than a call of `send` costs
STEP_SHARE = 0.5  # of the waiting vertices. Those left out would often improve before it is their turn
MAX_STEP_ARCS = 2**15  # their columns stay in the cache


class _News(NamedTuple):
    """New values of vertices that the receiver mirrors."""

    vertices: Vertices
    values: NDArray[Any]
    hops: U32Array


class _Checkpoint(NamedTuple):
    values: NDArray[Any]
    counters: Counters


class _BestFirst:
    """One partition, with all of its arcs in memory, sorted by tail."""

    def __init__(
        self, triplets: Triplets, values: NDArray[Any], rule: UpdateRule, schedule: Schedule, saved: _Checkpoint | None
    ) -> None:
        self._triplets, self._rule, self._max_hops = triplets, rule, schedule.last_round
        self._given = values
        partition, n = triplets.partition, len(values)
        needed = partition.edges.sorting_bytes * int(partition.counts.sum())
        require(needed, triplets.free_bytes, f"with mode='async', each of {len(triplets.routes):,} part(s) of the arcs")
        self._by_tail = sorts.from_coo([[COO(*run) for run in triplets.arcs()]], 0, n)
        triplets.counters.indexed += 1
        row_bytes = 8 * values[:1].size
        self._max_arcs = min(
            max(triplets.free_bytes // (4 * LIVE_COLUMNS * row_bytes), MIN_BLOCK_ENTRIES), MAX_STEP_ARCS
        )
        self._buffer = arcs.empty(self._max_arcs + int(self._by_tail.counts.max()), len(self._by_tail.values) > 0)

        rows = values.reshape(n, -1).astype(np.float64 if values.dtype.kind == "f" else np.int64, order="C")
        sign = 1 if rule.reduce == "min" else -1
        self._frontier, self._n_waiting = best_first.Frontier(rows, np.zeros(n, np.uint32), new_heap(n), sign), 0
        self._is_mirrored = np.zeros(n, np.bool_)
        for route in triplets.routes:
            self._is_mirrored[route] = True

        is_active = np.full(n, schedule.active is None)
        if schedule.active is not None:
            is_active[schedule.active] = True
        if saved:
            is_active[partition.vertices] |= (rows[partition.vertices] != saved.values).any(axis=1)
            rows[partition.vertices] = saved.values
            triplets.counters = saved.counters
        active = np.flatnonzero(is_active).astype(np.uint32)
        blocks = cut_blocks(self._by_tail.counts[active], self._max_arcs) if len(active) else []
        self._unsent = [active[first:last] for first, last in blocks]
        """The vertices that send first, in any order: a heap of them all would cost more than it saves."""

    @property
    def is_idle(self) -> bool:
        return not (self._n_waiting or self._unsent)

    def state(self) -> _Checkpoint:
        own = self._frontier.values[self._triplets.partition.vertices]
        return _Checkpoint(own.copy(), dataclasses.replace(self._triplets.counters))

    def receive(self, sender: int, batch: _News) -> None:
        self._apply(*batch)

    def work(self) -> Iterator[tuple[int, _News]]:
        deadline = time.monotonic() + WORK_SECONDS
        sent: list[Vertices] = []
        while not (self.is_idle or (sent and time.monotonic() > deadline)):
            senders = self._unsent.pop() if self._unsent else self._take_best()
            self._send_from(senders)
            sent.append(senders)
        senders = np.concatenate(sent)
        senders = np.unique(senders[self._is_mirrored[senders]])
        for rank, route in enumerate(self._triplets.routes):
            if len(route) and len(news := intersect(senders, route)):
                self._triplets.counters.mirrored += len(news)
                yield rank, _News(news, self._frontier.values[news], self._frontier.hops[news])

    def _take_best(self) -> Vertices:
        size = self._n_waiting
        best = np.empty(min(size, max(int(STEP_SHARE * size), MIN_STEP), self._max_arcs), np.uint32)
        count = best_first.take_best(self._frontier.waiting, size, self._by_tail.offsets, self._max_arcs, best)
        self._n_waiting -= count
        return best[:count]

    def _as_given(self, rows: NDArray[Any]) -> NDArray[Any]:
        return rows.reshape(-1, *self._given.shape[1:]).astype(self._given.dtype, copy=False)

    def _send_from(self, senders: Vertices) -> None:
        triplets, frontier = self._triplets, self._frontier
        batch = self._buffer.run(0, best_first.arcs_out_of(senders, self._by_tail, self._buffer))
        if not batch.size:
            return
        triplets.set_values(senders, self._as_given(frontier.values.take(senders, axis=0)))
        messages = triplets.messages_along(batch)
        if messages.dtype != self._rule.dtype or messages.shape[1:] != self._given.shape[1:]:
            messages = self._updated(batch, messages)
        rows = np.asarray(messages, frontier.values.dtype).reshape(batch.size, -1)
        self._apply(batch.heads, rows, frontier.hops.take(batch.tails))

    def _updated(self, batch: Arcs, messages: NDArray[Any]) -> NDArray[Any]:
        """Return each head's value after its message alone: rounded, and checked to fit, as it would be in rounds."""
        old = self._as_given(self._frontier.values.take(batch.heads, axis=0))
        return Updater(self._rule).new_values(old, np.arange(batch.size), messages)

    def _apply(self, heads: Vertices, messages: NDArray[Any], hops: U32Array) -> None:
        self._n_waiting, most_hops = best_first.apply(self._frontier, self._n_waiting, heads, messages, hops)
        if most_hops < 0:
            raise order_error("send returns NaN")
        if most_hops > self._max_hops:
            raise ValueError(
                f"the values still change after a chain of {self._max_hops:,} messages, as on a negative cycle"
            )

    def check_monotone(self) -> None:
        """Try `send` on the values so far, and those that were given."""
        values = self._as_given(self._frontier.values)
        check_monotone(self._triplets.program, [self._given, values], self._by_tail.values)

    def own_values(self) -> NDArray[Any]:
        return self._as_given(self.state().values)


def iterate(
    partition: GraphPartition,
    executor: SerialExecutor,
    comm: Communicator,
    program: MessageProgram,
    values: NDArray[Any],
    rule: UpdateRule,
    schedule: Schedule,
) -> Outcome:
    """Pass messages until no value changes. The schedule's last round bounds the length of a chain of them."""
    triplets = Triplets(partition, comm, program, values[partition.vertices])
    state = _BestFirst(triplets, values, rule, schedule, comm.resumed)
    state.check_monotone()
    barrier_free.run(state, executor, comm)
    state.check_monotone()
    return Outcome(state.own_values(), triplets.counters, rounds=0, n_changed=0, is_cycle=False)
