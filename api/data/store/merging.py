"""Merges runs of about the same size, so that there are few of them, and an edge is rewritten only a few times."""

import atexit
import contextvars
import functools
import logging
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from coresift.data.errors import InputError
from coresift.data.store.properties import Schema
from coresift.data.store.runs import MAX_RUN_ENTRIES, SIDES, RowIndex, Run, RunWriter, StoredRun
from coresift.data.store.stack import Stack
from coresift.dispatch.interrupts import WAKE_SECONDS, Stopped, uninterrupted
from coresift.kernels.store import OUT

# A run is merged with the newer ones once those are so many times as large. A higher ratio means less writing, but more
# runs for a query to visit, and more space for their offsets.
WHILE_WRITING, AT_REST, ALL = 3, 1, 0
MAX_FAN_IN = 16  # a merge costs more for each entry with each run
TOMBSTONE_WEIGHT = 8  # entries: each will also free the place of an older one


_log = logging.getLogger("coresift")

Tick = Callable[[], None]
"""Raises `Stopped` if the merge is no longer wanted."""


def next_merge(runs: Sequence[Run], ratio: int) -> slice | None:
    """Return the runs to merge: the oldest that newer ones outweigh by a ratio, and those."""
    for first, oldest in enumerate(runs):
        newer = runs[first + 1 : first + MAX_FAN_IN]
        size = sum(run.size for run in newer)
        weight = size + (TOMBSTONE_WEIGHT * sum(run.n_deleted for run in newer) if not first else 0)
        would_gain = newer or (oldest.n_deleted and not first)
        if would_gain and weight >= ratio * oldest.size and oldest.size + size <= MAX_RUN_ENTRIES:
            return slice(first, first + 1 + len(newer))
    return None


def _write_side(writer: RunWriter, stack: Stack, side: int, keep_tombstones: bool, schema: Schema, tick: Tick) -> None:
    name = SIDES[side]
    index = RowIndex(stack.n, sum(len(run.sides[side].offsets) for run in stack.runs))
    may_have_tags, has_tags = any(len(run.sides[side].tags) for run in stack.runs), False
    writer.append(f"{name}.neighbors", np.empty(0, np.uint32))
    for block in stack.blocks(side, keep_all=keep_tombstones):
        tick()
        index.add(block.rows)
        writer.append(f"{name}.neighbors", block.neighbors)
        if may_have_tags:
            writer.append(f"{name}.tags", block.tags)
            has_tags = has_tags or bool(block.tags.any())
        if side == OUT:
            writer.append_properties(stack.properties_of(block, schema))
    if not has_tags:
        writer.drop(f"{name}.tags")
    words, offsets = index.finish()
    writer.append(f"{name}.words", words)
    writer.append(f"{name}.offsets", offsets)


def merge(stack: Stack, folder: Path, is_oldest: bool, schema: Schema, n_types: int, tick: Tick) -> StoredRun:
    """Write some consecutive runs as one. Tombstones go once nothing older is left."""
    used = {
        name: kind for name, kind in schema.items() if any(run.pieces and name in run.pieces[0] for run in stack.runs)
    }
    with RunWriter(folder) as writer:
        for side in range(len(SIDES)):
            _write_side(writer, stack, side, not is_oldest, used, tick)
        stack.verify(mapped_only=True)  # or else damage would get a valid checksum
        merged = writer.finish(stack.n, n_types)
    gains = [run.gain for run in stack.runs if run.gain is not None]
    merged.gain = sum(gains) if len(gains) == len(stack.runs) else None
    return merged


def _drop_frames(error: BaseException | None) -> None:
    """Let go of the runs that an error's traceback would keep from being deleted."""
    while error:
        error.__traceback__, error = None, error.__context__


class Merger:
    """A thread that lives for as long as merges are due. A merge can be dropped at any point, as it is at exit."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._is_running = self._is_wanted = self._is_stopped = False
        self._ratio = WHILE_WRITING
        self._failure: Exception | None = None
        self._thread: threading.Thread | None = None

    def start(self, merge_next: Callable[[Tick, int], bool], ratio: int = WHILE_WRITING) -> None:
        """Have ``merge_next(tick, ratio)`` called until it returns False."""
        with uninterrupted(), self._changed:  # a second thread would merge the same runs
            self._is_wanted = True
            self._ratio = min(self._ratio, ratio)
            if not self._is_running:
                with_settings = functools.partial(contextvars.copy_context().run, self._run, merge_next)
                self._thread = threading.Thread(target=with_settings, name="coresift-merge", daemon=True)
                self._thread.start()
                self._is_running, self._failure = True, None
                atexit.register(self.stop)  # Arrow aborts the process if Python ends a thread inside it

    def _tick(self) -> None:
        if self._is_stopped:
            raise Stopped

    def _run(self, merge_next: Callable[[Tick, int], bool]) -> None:
        while True:
            with self._changed:
                self._changed.notify_all()
                if self._failure or self._is_stopped or not self._is_wanted:
                    self._is_running, self._ratio = False, WHILE_WRITING
                    atexit.unregister(self.stop)
                    return
                self._is_wanted = False
            try:
                if merge_next(self._tick, self._ratio):
                    self._is_wanted = True
            except Stopped:
                pass
            except Exception as error:  # the runs are as they were, and the next flush tries again
                _log.warning("a merge of the store's runs failed: %s", str(error))
                _drop_frames(error)
                self._failure = error

    def wait(self, until: Callable[[], bool] = lambda: False) -> None:
        """Wait until no merge is due, or a condition holds. Raise what a merge failed with."""
        with self._changed:
            while self._is_running and not until():
                self._changed.wait(WAKE_SECONDS)
            if self._failure:
                raise self._failure

    def raise_damage(self) -> None:
        """Raise if a merge has found a damaged run."""
        if isinstance(self._failure, InputError):
            raise self._failure

    def stop(self) -> None:
        self._is_stopped = True
        while self._thread and self._thread.is_alive():  # in a forked child it is not
            self._thread.join(WAKE_SECONDS)
