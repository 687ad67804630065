"""Sends messages along arcs with the user's own function, and combines them (GraphX: Gonzalez et al., OSDI 2014).

A *triplet* is an arc with the values at both of its ends. A partition owns the arcs into its vertices, so only the
values of sources cross partitions, and a vertex's messages always combine in the order of their sources.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.parts import DeviceGraphPartition, GraphPartition
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.verbs import SerialExecutor
from coresift.graph.batches import ArcBatch, Batcher
from coresift.graph.overflow import GuardState, OverflowGuard, extremes, is_integer, overflow_error
from coresift.graph.updates import Reduce
from coresift.kernels import edges
from coresift.kernels.edges import Arcs
from coresift.kernels.edges.host import arcs
from coresift.kernels.edges.host.modes import segment_modes
from coresift.kernels.memory import repeated
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import I64Array

Send = Callable[[Any, Any, Any], Any]

LIVE_COLUMNS = 6  # that are alive during a call of `send`, its own temporaries included


@dataclasses.dataclass
class Counters:
    """What `aggregate_messages`, `pregel` or `connected_components` did. A call adds to the one it is given.

    Attributes
    ----------
    rounds : int
    mirrored : int
        Vertex values that went from one part to another.
    scanned : int
        Arcs that were given to `send`.
    joined : int
        Vertex values that were put beside an arc.
    indexed : int
        Times that a part sorted its arcs, or a block of them.

    Examples
    --------
    >>> import coresift as cs
    >>> g, counters = cs.Graph.from_edges([0, 1], [1, 2]), cs.Counters()
    >>> _ = cs.aggregate_messages(g, [5, 6, 7], lambda s, t, w: s, "sum", uses="source", counters=counters)
    >>> counters
    Counters(rounds=1, mirrored=0, scanned=4, joined=4, indexed=1)
    """

    rounds: int = 0
    mirrored: int = 0
    scanned: int = 0
    joined: int = 0
    indexed: int = 0

    def _add(self, other: "Counters") -> None:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)


def check_counters(counters: Any) -> None:
    if not isinstance(counters, Counters | None):
        raise TypeError(f"counters must be a coresift.Counters, not {counters!r}")


class MessageProgram(NamedTuple):
    """How messages are made and combined."""

    send: Send
    reduce: Reduce
    uses_source: bool
    uses_target: bool
    saturates: bool
    """Whether a message counts only if it beats the value of its vertex, so that one beyond int64 may be clipped."""


class TripletsHistory(NamedTuple):
    """What a checkpoint must keep of `Triplets`, beside their values."""

    counters: Counters
    counted_indices: frozenset[str]
    guard: GuardState


class Triplets(DeviceGraphPartition):
    """A partition that sends messages.

    `values` holds those of its own vertices, on the host. A table on the device has a row for every vertex of the
    graph, and is up to date for those that `send` can ask for.
    """

    def __init__(
        self, partition: GraphPartition, comm: Communicator, program: MessageProgram, values: NDArray[Any]
    ) -> None:
        super().__init__(partition, comm)
        hardware = self.hardware
        self.program = program
        self.values = values.copy()
        self.counters = counters = Counters()
        counted_indices: set[str] = set()
        self._counted_indices = counted_indices
        self._backend = edges.get_backend(hardware)
        self._table = hardware.allocate((self.partition.edges.n, *self.values.shape[1:]), self.values.dtype)
        hardware.put(self._table, self.partition.vertices, self.values)

        self._guard = OverflowGuard(program.send, "send", program.reduce if program.saturates else None)
        self._lowest, self._highest = 2**64, -(2**64)  # of the values that the guard has seen
        self._observe(self.values)

        def count_sort(index: str | None) -> None:
            """It does not refer to self: a cycle of references would keep the device's memory."""
            counters.indexed += index not in counted_indices
            if index:
                counted_indices.add(index)

        self._batcher = Batcher(self.partition, hardware, with_heads=program.uses_target, on_sort=count_sort)
        self._budget = AdaptiveSize(self.free_bytes)
        self._fit_memory()

    def history(self) -> TripletsHistory:
        counters = dataclasses.replace(self.counters)
        return TripletsHistory(counters, frozenset(self._counted_indices), self._guard.history())

    def restore(self, history: TripletsHistory) -> None:
        """Go on from a checkpoint. The work of getting back there is not counted."""
        vars(self.counters).update(vars(history.counters))
        self._counted_indices.update(history.counted_indices)
        self._guard.restore(history.guard)

    def _observe(self, values: NDArray[Any]) -> None:
        """Tell the guard against overflow of values that `send` may get."""
        if not (len(values) and is_integer(values)) or self._guard.may_wrap:
            return
        if values.ndim == 1:  # most rounds bring no new extreme, and a round of few vertices takes only microseconds
            low, high = int(values.min()), int(values.max())
            if self._lowest <= low and high <= self._highest:
                return
            self._lowest, self._highest = min(low, self._lowest), max(high, self._highest)
        ends = extremes(values)
        source = ends if self.program.uses_source else None
        target = ends if self.program.uses_target else None
        self._guard.observe(source, target, np.array(self.partition.weight_range))

    def _fit_memory(self) -> None:
        """Size the batches for the budget, which halves whenever memory runs out. Their columns get a quarter of it."""
        self.free_bytes = self._budget.size
        column_bytes = self.free_bytes // (4 * LIVE_COLUMNS)
        row_bytes = 8 * max(int(np.prod(self.values.shape[1:])), 1)
        self._max_concurrent = column_bytes // self._backend.COLUMN_BYTES + 1
        self._batcher.fit(self.free_bytes, min(column_bytes, self._backend.COLUMN_BYTES) // row_bytes)

    def set_values(self, vertices: NDArray[Any], values: NDArray[Any]) -> None:
        """Set the values that `send` gets for some vertices, of this partition or of others."""
        self._observe(values)
        self._budget.retry_on_oom(lambda _: self.hardware.put(self._table, vertices, values), forget=self._fit_memory)

    def aggregate(
        self, senders: I64Array | None, receivers: I64Array, executor: SerialExecutor
    ) -> tuple[I64Array, NDArray[Any]]:
        """Send along the arcs out of `senders`, or all if None, and those into `receivers`.

        Return the vertices that got messages, and what those combine to.
        """

        def attempt(_: int) -> tuple[I64Array, NDArray[Any]]:
            reached, combined = [np.empty(0, np.int64)], []
            for batches in self._batcher.choose(senders, receivers):
                combined += self._send_and_reduce(batches, executor)
                reached += [batch.receivers.astype(np.int64) for batch in batches]
                del batches  # before the next block is read
            return np.concatenate(reached), np.concatenate(combined) if combined else np.empty(0)

        return self._budget.retry_on_oom(attempt, forget=self._fit_memory)

    def messages_along(self, batch: Arcs) -> NDArray[Any]:
        """Return the message of each of some arcs. Both are on the host."""
        self.counters.scanned += batch.size
        self.counters.joined += batch.size * (self.program.uses_source + self.program.uses_target)
        return self.hardware.download(self.hardware.call(self._send, batch.mapped(self.hardware.upload)))

    def no_messages(self) -> NDArray[Any]:
        """Return an empty array of the type and the shape of rows that `send` gives."""
        no_arcs = arcs.empty(0, weighted=False).mapped(self.hardware.upload)
        return self.hardware.download(self.hardware.call(self._send, no_arcs))

    def _send_and_reduce(self, batches: list[ArcBatch], executor: SerialExecutor) -> list[NDArray[Any]]:
        """Return the combined messages of each batch. A thread takes whole batches, so their columns stay in cache."""
        hardware, reduce = self.hardware, self.program.reduce
        results = [np.empty(0)] * len(batches)
        serial = executor.nested()
        n_jobs = len(batches)
        if executor.concurrent_kernels == 1:
            n_jobs = min(n_jobs, 1)
        elif executor.threads > self._max_concurrent:
            n_jobs = min(n_jobs, self._max_concurrent)

        def job(number: int) -> None:
            for i in range(number, len(batches), n_jobs):
                messages = hardware.call(self._send, batches[i].arcs)
                table = messages.reshape(messages.shape[0], -1)
                if reduce == "mode":
                    combined = segment_modes(hardware.download(table), batches[i].offsets, serial)
                else:
                    combined = self._backend.reduce_segments(hardware, table, batches[i].offsets, reduce, serial)
                if reduce == "sum" and is_integer(combined):
                    self._check_sums(table, batches[i].offsets, combined, serial)
                results[i] = combined.reshape(-1, *messages.shape[1:])

        executor.spread(job, n_jobs)
        n_arcs = sum(int(batch.offsets[-1]) for batch in batches)
        self.counters.scanned += n_arcs
        self.counters.joined += n_arcs * (self.program.uses_source + self.program.uses_target)
        return results

    def _arguments(self, batch: Arcs) -> tuple[Any, Any, Any]:
        """Return the arguments of `send` for some arcs. They are copies, which it may change."""
        hardware = self.hardware
        source = hardware.take(self._table, batch.tails) if self.program.uses_source else None
        target = hardware.take(self._table, batch.heads) if self.program.uses_target else None
        if batch.weights.shape[0]:
            return source, target, np.copy(batch.weights)
        return source, target, hardware.upload(repeated(1.0, batch.tails.shape[0]))

    def _send(self, batch: Arcs) -> Any:
        """Call `send`, check its result, and return that on the device, as int64 or float64."""
        hardware = self.hardware
        size = batch.tails.shape[0]
        messages = self.program.send(*self._arguments(batch))
        if isinstance(messages, int | float | np.generic):
            messages = hardware.upload(np.broadcast_to(messages, size))
        dtype = getattr(messages, "dtype", np.dtype(object))
        if dtype.kind not in "biuf" or dtype == np.uint64:
            found = dtype if hasattr(messages, "dtype") else type(messages).__name__
            raise TypeError(f"send must return an array of floats, or of integers that fit int64, not {found}")
        if np.ma.is_masked(messages):
            raise ValueError("send returns masked entries; fill them with a value that changes no result")
        if hasattr(messages, "to_numpy"):
            messages = hardware.upload(messages.to_numpy())
        if messages.shape[:1] != (size,) or messages.ndim > 2 or 0 in messages.shape[1:]:
            raise ValueError(
                f"send must return a number or a row for each of {size:,} arcs, not shape {messages.shape}"
            )
        messages = messages.astype(np.float64 if dtype.kind == "f" else np.int64, order="C", copy=False)
        if self._guard.may_wrap:
            columns = [None if column is None else hardware.download(column) for column in self._arguments(batch)]
            messages = self._guard.correct(columns, hardware.download(hardware.upload(messages)))
        return hardware.upload(messages)

    def _check_sums(self, table: Any, offsets: I64Array, sums: I64Array, executor: SerialExecutor) -> None:
        """Refuse sums of integers that have wrapped around: they are 2⁶⁴ away from the same sums of floats."""
        # Where the messages are on the host, a bound is cheaper than the floats.
        if isinstance(table, np.ndarray) and max(-int(table.min()), int(table.max())) * len(table) < 2**63:
            return
        floats = self.hardware.call(table.astype, np.float64)
        float_sums = self._backend.reduce_segments(self.hardware, floats, offsets, "sum", executor)
        if (np.abs(float_sums - sums) > 2.0**63).any():
            raise overflow_error("the sum of a vertex's messages")
