"""Messages along edges, from the user's own functions (GraphX: Gonzalez et al., OSDI 2014).

A triplet is an arc with the values at both of its ends. A part owns the arcs into its vertices, so only the values of
sources cross parts, and a vertex's messages always combine in the order of their sources.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.parts import Home, Part
from coresift.data.partitions.streaming import blocks, run_length
from coresift.dispatch.verbs import SerialExecutor
from coresift.graph.overflow import Guard, extremes, is_integer, overflow_error
from coresift.kernels import edges
from coresift.kernels.edges import NO_WEIGHTS, Arcs, Reduction
from coresift.kernels.edges.host import arcs, lists
from coresift.kernels.hardware import Hardware
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import CSR, CSRBlock, sorts
from coresift.kernels.types import F64Array, I64Array, Vertices

Send = Callable[[Any, Any, Any], Any]

INDEX_BYTES = 24  # for each arc, beside its lists: its head, its place by source, and a round's choice of arcs
COLUMNS = 6  # that are alive during a call of `send`, its own temporaries included


@dataclasses.dataclass
class Counters:
    """What `aggregate_messages` or `pregel` did. A call adds to the one that it is given.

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


class Program(NamedTuple):
    send: Send
    reduce: Reduction
    uses_source: bool
    uses_target: bool
    weights: F64Array
    """The least and the greatest."""
    saturates: bool
    """Whether a message counts only if it beats the value of its vertex, so that one beyond int64 may be cut off."""


class Share(NamedTuple):
    part: Part
    program: Program
    values: NDArray[Any]
    """Of the part's own vertices."""

    @property
    def nbytes(self) -> int:
        return self.part.nbytes + self.values.nbytes


class _Batch(NamedTuple):
    """All the chosen arcs into some vertices. The arcs are on the device, with heads only if `send` uses them."""

    arcs: Arcs
    receivers: Vertices
    offsets: I64Array


class Triplets(Home):
    """A part's arcs, with its own values on the host, and on the device those that `send` can ask for."""

    def __init__(self, share: Share, hardware: Hardware) -> None:
        super().__init__(share.part, hardware)
        self.program, self.values, self.counters = share.program, share.values.copy(), Counters()
        self._known = hardware.allocate((self.part.edges.n, *self.values.shape[1:]), self.values.dtype)
        hardware.put(self._known, self.part.own, self.values)
        self._allowance, self._twin = AdaptiveSize(self.room), edges.get_backend(hardware)
        self._guard = Guard(self.program.send, "send", self.program.reduce if self.program.saturates else None)
        self._lowest, self._highest = 2**64, -(2**64)
        self._expect(self.values)
        self._cut()

    def _expect(self, values: NDArray[Any]) -> None:
        if not (len(values) and is_integer(values)) or self._guard.doubtful:
            return
        if values.ndim == 1:  # most rounds bring no new extreme, and a round of few vertices takes only microseconds
            low, high = int(values.min()), int(values.max())
            if self._lowest <= low and high <= self._highest:
                return
            self._lowest, self._highest = min(low, self._lowest), max(high, self._highest)
        ends, program = extremes(values), self.program
        source, target = ends if program.uses_source else None, ends if program.uses_target else None
        self._guard.expect(source, target, program.weights)

    def _cut(self) -> None:
        """Size the batches for the room that is left."""
        self.room = self._allowance.size
        vars(self).pop("_all_batches", None)
        row_bytes = 8 * max(int(np.prod(self.values.shape[1:])), 1)
        self._most_batches = self.room // (4 * COLUMNS * self._twin.COLUMN_BYTES) + 1
        self._length = min(run_length(self.room), min(self.room // (4 * COLUMNS), self._twin.COLUMN_BYTES) // row_bytes)
        self._blocks = blocks(
            self.part.counts, self.room // (2 * (self.part.edges.list_bytes + INDEX_BYTES)), self.first
        )

    def learn(self, vertices: I64Array, values: NDArray[Any]) -> None:
        self._expect(values)
        self._allowance.retry_on_oom(lambda _: self.hardware.put(self._known, vertices, values), forget=self._cut)

    @functools.cached_property
    def _lists(self) -> CSRBlock:
        self.counters.indexed += 1
        return self.part.edges.lists(self.first, self.last, self.part.way, run_length(self.room))

    @functools.cached_property
    def _arcs(self) -> Arcs:
        first, rows = self._lists
        return Arcs(
            rows.columns, np.repeat(np.arange(first, first + rows.n, dtype=np.uint32), rows.counts), rows.values
        )

    @functools.cached_property
    def _all_batches(self) -> list[_Batch]:
        return self._batches_of(self._lists)

    @functools.cached_property
    def _by_source(self) -> tuple[CSR, I64Array]:
        """A row for each vertex of the graph, and for each of its entries a place among the arcs."""
        self.counters.indexed += 1
        offsets = sorts.offsets_of(tails := self._arcs.tails, self.part.edges.n)
        return CSR(offsets, tails, NO_WEIGHTS), sorts.grouped(tails, offsets, np.arange(len(tails)))

    def _batches(self, receivers: Vertices, rows: CSR) -> list[_Batch]:
        """Cut rows, of which none is empty."""

        def batch(first: int, last: int) -> _Batch:
            own = rows.run(first, last)
            heads = np.repeat(receivers[first:last], own.counts) if self.program.uses_target else receivers[:0]
            return _Batch(
                Arcs(own.columns, heads, own.values).mapped(self.hardware.upload), receivers[first:last], own.offsets
            )

        return list(itertools.starmap(batch, blocks(rows.counts, self._length)))

    def _batches_of(self, found: CSRBlock) -> list[_Batch]:
        filled = np.flatnonzero(found.rows.counts)
        offsets = np.append(0, found.rows.offsets[filled + 1])
        return self._batches((filled + found.first).astype(np.uint32), found.rows._replace(offsets=offsets))

    def _held(self, senders: I64Array, receivers: I64Array) -> list[_Batch]:
        rows, places = self._by_source
        chosen = places[sorts.entries_of(rows, senders)[1]]
        if len(receivers):
            chosen = np.union1d(chosen, sorts.entries_of(self._lists.rows, receivers - self.first)[1])
        tails, heads, weights = arcs.where(self._arcs, np.sort(chosen))
        starts = np.flatnonzero(np.append(True, heads[1:] != heads[:-1])[: len(heads)])
        return self._batches(heads[starts], CSR(np.append(starts, len(heads)), tails, weights))

    def _streamed(self, senders: I64Array | None, receivers: I64Array) -> Iterator[list[_Batch]]:
        sending, receiving = np.zeros((2, self.part.edges.n), np.bool_)
        sending[slice(None) if senders is None else senders] = receiving[receivers] = True
        for block in self._blocks:
            runs = self.part.edges.arcs(*block, self.part.way, run_length(self.room))
            if senders is not None:
                runs = (arcs.where(run, sending[run.tails] | receiving[run.heads]) for run in runs)
            self.counters.indexed += 1
            yield self._batches_of(lists.by_head(runs, *block))

    def _columns(self, some: Arcs) -> tuple[Any, Any, Any]:
        """Return the arguments of `send`, which it may change."""
        hardware, program, size = self.hardware, self.program, some.tails.shape[0]
        source = hardware.take(self._known, some.tails) if program.uses_source else None
        target = hardware.take(self._known, some.heads) if program.uses_target else None
        weights = np.copy(some.weights) if some.weights.shape[0] else hardware.upload(np.broadcast_to(1.0, size))
        return source, target, weights

    def _sent(self, some: Arcs) -> Any:
        """Return the messages on the device, as int64 or float64."""
        hardware, size = self.hardware, some.tails.shape[0]
        messages = self.program.send(*self._columns(some))
        if isinstance(messages, int | float | np.generic):
            messages = hardware.upload(np.broadcast_to(messages, size))
        kind = getattr(messages, "dtype", np.dtype(object))
        if kind.kind not in "biuf" or kind == np.uint64:
            found = kind if hasattr(messages, "dtype") else type(messages).__name__
            raise TypeError(f"send must return an array of floats, or of integers that fit int64, not {found}")
        if np.ma.is_masked(messages):
            raise ValueError("send returns masked entries; fill them with a value that changes no result")
        if hasattr(messages, "to_numpy"):
            messages = hardware.upload(messages.to_numpy())
        if messages.shape[:1] != (size,) or messages.ndim > 2 or 0 in messages.shape[1:]:
            raise ValueError(
                f"send must return a number or a row for each of {size:,} arcs, not shape {messages.shape}"
            )
        messages = messages.astype(np.float64 if kind.kind == "f" else np.int64, order="C", copy=False)
        if self._guard.doubtful:
            columns = [None if column is None else hardware.download(column) for column in self._columns(some)]
            messages = self._guard.mended(columns, hardware.download(hardware.upload(messages)))
        return hardware.upload(messages)

    def _check_sums(self, table: Any, offsets: I64Array, sums: I64Array, run: SerialExecutor) -> None:
        """A sum of integers that has wrapped is 2⁶⁴ away from the same sum of floats."""
        # Where the messages are at hand, a bound is cheaper than the floats.
        if isinstance(table, np.ndarray) and max(-int(table.min()), int(table.max())) * len(table) < 2**63:
            return
        floats = self.hardware.call(table.astype, np.float64)
        if (np.abs(self._twin.reduced(self.hardware, floats, offsets, "sum", run) - sums) > 2.0**63).any():
            raise overflow_error("the sum of a vertex's messages")

    def gather(
        self, senders: I64Array | None, receivers: I64Array, run: SerialExecutor
    ) -> tuple[I64Array, NDArray[Any]]:
        """Send along the arcs out of `senders`, or all, and those into `receivers`.

        Return the vertices that got messages, and what those combine to.
        """
        return self._allowance.retry_on_oom(lambda _: self._gather(senders, receivers, run), forget=self._cut)

    def _combined(self, batches: list[_Batch], run: SerialExecutor) -> list[NDArray[Any]]:
        """Threads take whole batches, whose columns then stay in cache from the gather to the reduction."""
        results, serial = [np.empty(0)] * len(batches), run.nested()

        def job(number: int) -> None:
            for i in range(number, len(batches), jobs):
                messages = self.hardware.call(self._sent, batches[i].arcs)
                table = messages.reshape(messages.shape[0], -1)
                combined = self._twin.reduced(self.hardware, table, batches[i].offsets, self.program.reduce, serial)
                if self.program.reduce == "sum" and is_integer(combined):
                    self._check_sums(table, batches[i].offsets, combined, serial)
                results[i] = combined.reshape(-1, *messages.shape[1:])

        jobs = len(batches) if run.threads <= self._most_batches else min(self._most_batches, len(batches))
        jobs = min(jobs, 1) if run.concurrent_kernels == 1 else jobs
        run.spread(job, jobs)
        self.counters.scanned += (size := sum(int(batch.offsets[-1]) for batch in batches))
        self.counters.joined += size * (self.program.uses_source + self.program.uses_target)
        return results

    def _gather(
        self, senders: I64Array | None, receivers: I64Array, run: SerialExecutor
    ) -> tuple[I64Array, NDArray[Any]]:
        found, results = [np.empty(0, np.int64)], []
        if len(self._blocks) > 1:
            groups = self._streamed(senders, receivers)
        else:
            groups = iter([self._all_batches if senders is None else self._held(senders, receivers)])
        for batches in groups:
            results += self._combined(batches, run)
            found += [batch.receivers.astype(np.int64) for batch in batches]
            del batches
        return np.concatenate(found), np.concatenate(results) if results else np.empty(0)

    def blank(self) -> NDArray[Any]:
        """Return no messages, in the type and the shape that `send` gives."""
        return self.hardware.download(self.hardware.call(self._sent, arcs.empty(0, False).mapped(self.hardware.upload)))
