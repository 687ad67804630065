"""Runs a compiled vertex program over an interval, on as many threads as its conflicts allow."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from coresift.kernels.hardware import ThreadPool
from coresift.kernels.sweep import (
    AT_VERTEX,
    HAS_REMOVED,
    N_ADDED,
    N_NOTES,
    Frame,
    NewEdges,
    Subgraph,
    VertexState,
)
from coresift.kernels.sweep.program import ALL, DEFERRED, VERTEX_WORK, Loop

PART_SECONDS = 1e-3  # for a thread's part of a batch. Longer parts have more conflicts, and shorter ones more waking
FIRST_WORK = 2**10  # in edges, until the program has been timed
MAX_GROWTH = 4  # of the work of a part, from one to the next
MIN_SCHEDULED_SHARE = 1 / 4  # of an interval's vertices. With fewer, finding the conflicts costs more than threads gain
MIN_GAIN = 1.15  # of a batch: its CPU time over its duration. Any less goes into finding the conflicts
MAX_PAUSE = 64  # in batches that one thread runs alone, after threads have gained too little time and again


class Runner:
    """A program with its vertices. After `run`, `has_removed` says whether the subgraph has edges marked as removed."""

    def __init__(
        self,
        loop: Loop,
        args: tuple[Any, ...],
        vertices: VertexState,
        new_buffer: Callable[[], NewEdges],
        on_added: Callable[[NewEdges], None],
        thread_pool: ThreadPool,
    ) -> None:
        """`on_added` gets the new edges, in the order in which a serial pass would add them."""
        self._loop, self._args, self._vertices = loop, args, vertices
        self._on_added, self._thread_pool = on_added, thread_pool
        self._buffers = [new_buffer() for _ in range(thread_pool.threads)]
        self._notes = np.zeros((thread_pool.threads, N_NOTES), np.int64)
        self._deferred = np.zeros(len(vertices.now), np.bool_)
        self._added: list[NewEdges] = []
        self._work = FIRST_WORK
        """What one thread does in about `PART_SECONDS`."""
        self._pause, self._last_pause = 0, 0
        """How many more batches to run on one thread, and how many that were at first."""
        self.has_removed = False
        self.failed_at: int | None = None
        """The vertex whose update raised the error, if one did."""

    def run(self, edges: Subgraph, pass_number: int, directed: bool, weighted: bool) -> None:
        """Update the scheduled vertices of an interval."""
        self._notes[:, HAS_REMOVED] = 0
        frames = [
            Frame(edges, self._vertices, pass_number, directed, weighted, notes, added)
            for notes, added in zip(self._notes, self._buffers, strict=True)
        ]
        now = self._vertices.now[edges.first : edges.last]
        if len(frames) > 1 and np.count_nonzero(now) >= MIN_SCHEDULED_SHARE * len(now):
            self._run_in_batches(frames)
        else:
            self._run_alone(frames[0], edges.first, edges.last)
        self.has_removed = bool(self._notes[:, HAS_REMOVED].any())

    def _run_alone(self, frame: Frame, first: int, last: int) -> None:
        while first < last:
            start = time.perf_counter()
            first = self._call(frame, ALL, first, first, last, self._work)
            if first < last:
                self._pace(time.perf_counter() - start)
            self._hand_over()
            self._thread_pool.tick(0)

    def _run_in_batches(self, frames: list[Frame]) -> None:
        edges = frames[0].edges
        work_before = edges.offsets[::2] + np.arange(0, (edges.last - edges.first + 1) * VERTEX_WORK, VERTEX_WORK)
        first = edges.first
        while work_before[-1] - work_before[first - edges.first] > self._work:
            marks = work_before[first - edges.first] + self._work * np.arange(len(frames) + 1)
            bounds = (edges.first + work_before.searchsorted(marks)).clip(max=edges.last).tolist()
            if self._pause:
                self._pause -= 1
                self._run_alone(frames[0], first, bounds[-1])
            elif self._run_batch(frames, bounds) < MIN_GAIN:
                self._pause = self._last_pause = min(2 * self._last_pause + 1, MAX_PAUSE)
            else:
                self._last_pause = 0
            first = bounds[-1]
        self._run_alone(frames[0], first, edges.last)

    def _run_batch(self, frames: list[Frame], bounds: list[int]) -> float:
        """Run the parts between `bounds` side by side, and then the vertices that they deferred. Return the gain."""
        seconds, errors = [0.0] * len(frames), {}

        def run_part(i: int) -> None:
            start = time.thread_time()
            try:
                self._finish(frames[i], bounds[0], bounds[i], bounds[i + 1])
            except Exception as error:  # an earlier vertex may fail too, and a serial pass would name that one
                errors[int(frames[i].notes[AT_VERTEX])] = error
            seconds[i] = time.thread_time() - start

        start = time.perf_counter()
        self._thread_pool.spread(run_part, len(frames))
        middle = time.perf_counter()
        self._finish(frames[0], DEFERRED, bounds[1], min(errors, default=bounds[-1]))
        if errors:
            self.failed_at = min(errors) if min(errors) >= 0 else None
            raise errors[min(errors)]
        self._hand_over()
        self._pace(max(seconds))
        end = time.perf_counter()
        return (sum(seconds) + end - middle) / (end - start)

    def _finish(self, frame: Frame, batch: int, part: int, last: int) -> None:
        first = part
        while first < last:
            first = self._call(frame, batch, part, first, last, MAX_GROWTH * self._work)
            self._thread_pool.tick(0)

    def _call(self, frame: Frame, batch: int, part: int, first: int, last: int, work: int) -> int:
        """Call the loop once, and empty the thread's buffer of new edges."""
        frame.notes[AT_VERTEX] = -1
        try:
            first = self._loop(frame, self._args, self._deferred, batch, part, first, last, work)
        except Exception:
            self.failed_at = int(frame.notes[AT_VERTEX]) if frame.notes[AT_VERTEX] >= 0 else None
            raise
        if count := frame.notes[N_ADDED]:
            self._added.append(NewEdges._make(None if each is None else each[:count].copy() for each in frame.added))
            if frame.added.values is not None:
                frame.added.values[:count] = 0
            frame.notes[N_ADDED] = 0
        return first

    def _hand_over(self) -> None:
        """Pass on the new edges. All vertices up to the last of their adders must have run."""
        if self._added:
            columns = [None if each[0] is None else np.concatenate(each) for each in zip(*self._added, strict=True)]
            self._added.clear()
            order = np.argsort(NewEdges._make(columns).adders, kind="stable")
            self._on_added(NewEdges._make(None if column is None else column[order] for column in columns))

    def _pace(self, seconds: float) -> None:
        """Size the next part, given the time that the last one took."""
        factor = PART_SECONDS / max(seconds, PART_SECONDS / MAX_GROWTH)
        self._work = int(min(max(self._work * max(factor, 1 / MAX_GROWTH), 2 * VERTEX_WORK), 2**24))
