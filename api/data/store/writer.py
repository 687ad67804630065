"""The one writer of a store: it commits batches, turns a full buffer into a run, and has a thread for merges.

A run's files are flushed before the transaction that lists them, and deleted only after the one that drops them. So a
kill leaves at worst some files that no manifest names, and the next writer removes those.
"""

import contextlib
import logging
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from coresift.data.errors import InputError, Option
from coresift.data.shards.folder import DATA_FILE
from coresift.data.shards.locks import flush_folder, open_folder, try_lock, unlock
from coresift.data.store import runs
from coresift.data.store.batches import MIN_BATCH_WEIGHT, Batch, Buffer, sorted_run
from coresift.data.store.catalog import CATALOG, Catalog, Manifest
from coresift.data.store.merging import ALL, AT_REST, Merger, merge, next_merge
from coresift.data.store.runs import StoredRun
from coresift.data.store.stack import Stack
from coresift.data.store.tree import RECHECK_SECONDS, Tree
from coresift.data.store.vertices import NO_VERTICES, Numbered
from coresift.dispatch.interrupts import WAKE_SECONDS
from coresift.kernels.types import I64Array

MAX_RUNS = 32  # with more, writes wait for merges
MAX_KEPT_WEIGHT = 2**12  # a buffer up to this weight stays in the log when the store is closed

_log = logging.getLogger("coresift")


def _new_manifest() -> Manifest:
    schemas: Manifest = {"edge_properties": {}, "vertex_properties": {}}
    return {"store": secrets.token_hex(8), "runs": [], "flushed": 0, "removals": 0, "types": [None], **schemas}


def _holder(folder: Path) -> str:
    with (
        contextlib.suppress(OSError, ValueError, LookupError),
        contextlib.closing(Catalog(folder, read_only=True)) as catalog,
        catalog.reading(),
    ):
        pid, host = (catalog.manifest()["writer"][field] for field in ("pid", "host"))
        is_own = (pid, host) == (os.getpid(), socket.gethostname())
        return f"process {pid} on {host}" + (" (this one, which has not closed it)" if is_own else "")
    return "another process"


@contextlib.contextmanager
def _writer_lock(folder: Path, timeout: float) -> Iterator[None]:
    deadline, pid = time.monotonic() + timeout, os.getpid()
    with open_folder(folder) as handle:
        while try_lock(handle, wait=False) is False:
            if time.monotonic() >= deadline:
                advice = "; pass ", Option("timeout"), " to wait, or ", Option("read_only", True), " to read it"
                raise InputError(f"the store is being written by {_holder(folder)}", *advice, file=folder)
            time.sleep(min(WAKE_SECONDS / 4, timeout))
        try:
            yield
        finally:
            if os.getpid() == pid:
                unlock(handle)


class Writer(Tree):
    """A store that is open for writing. `buffer_size` is the weight of batches that makes a run."""

    def __init__(self, folder: Path, timeout: float, buffer_size: int) -> None:
        self._timeout, self._buffer_size = timeout, max(buffer_size, MIN_BATCH_WEIGHT)
        self._name = {"pid": os.getpid(), "host": socket.gethostname(), "token": secrets.token_hex(8)}
        self._held = contextlib.ExitStack()
        self._is_stale = True
        """Whether the catalog may be ahead of this object: during a write, and after one that failed."""
        self._retired: set[str] = set()
        """The tokens of runs to delete, unless they are listed, once nobody has them open."""
        self._merger = Merger()
        super().__init__(folder)

    def _connect(self) -> Catalog:
        if self.folder.is_file():
            raise InputError("is a file, not a folder", file=self.folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as held:
            held.enter_context(_writer_lock(self.folder, self._timeout))
            if not (self.folder / CATALOG).exists() and any(self.folder.iterdir()):
                problem = f"holds files but no {CATALOG}, and is left as it is; name a new folder"
                raise InputError(problem, file=self.folder)
            catalog = Catalog(self.folder, read_only=False)
            self._held = held.pop_all()
        return catalog

    def _open(self) -> None:
        self._retired = {
            path.name.partition(".")[0] for path in self.folder.iterdir() if DATA_FILE.fullmatch(path.name)
        }
        if self.catalog.is_empty() and not self._retired:
            self.catalog.prepare_writing()
            with self.catalog.writing():
                self.catalog.create(_new_manifest())
            with open_folder(self.folder.parent) as parent:
                flush_folder(parent)
        self.catch_up()
        self.catalog.prepare_writing()
        self.manifest = self.manifest | {"writer": self._name}
        with self.catalog.writing():
            self.catalog.put_manifest(self.manifest)

    def _release(self) -> None:
        with self._held:
            super()._release()

    def catch_up(self, trusting_clock: bool = True) -> None:
        self.check_open()
        if self._is_stale:
            self.manifest = {}  # it may be ahead of the buffer and the vertices, so all is read again
            self.refresh()
            self._is_stale = False
            self._remove_retired()

    def _is_current(self) -> bool:
        return True

    def current(self) -> Stack:
        stack = super().current()
        self.fresh_until = self._checked + RECHECK_SECONDS  # nobody else writes
        return stack

    def _remove_retired(self) -> None:
        self._retired = runs.remove_unpinned(self.folder, self._retired - {run.token for run in self.runs})

    @contextlib.contextmanager
    def _committing(self, listed: list[StoredRun], changes: Manifest) -> Iterator[None]:
        """Commit the block's writes, a list of runs and changes to the manifest. The caller then clears `_is_stale`."""
        if listed != self.runs:
            self._retired |= {run.token for run in self.runs} ^ {run.token for run in listed}
            changes = changes | {"runs": [{"token": run.token, "files": run.files} for run in listed]}
        manifest = self.manifest | changes
        self._is_stale = True
        self.forget_stack()
        with self.catalog.writing():
            if str(self._name["token"]) not in self.catalog.manifest_text():  # as on a file system without locks
                raise InputError("another writer has opened the store since this one did", file=self.folder)
            yield
            if manifest != self.manifest:
                self.catalog.put_manifest(manifest)
        self.manifest, self.runs = manifest, listed

    def _save(self, batches: list[Batch], manifest: Manifest, n_vertices: int) -> StoredRun:
        run = runs.save(
            sorted_run(batches, manifest["edge_properties"]), self.folder, n_vertices, len(manifest["types"])
        )
        self._retired.add(run.token)
        return run

    def _flush(self) -> None:
        """Turn the buffer into a run, and empty the log."""
        if self.buffer.batches:
            run = self._save(self.buffer.batches, self.manifest, len(self.vertices.labels))
            with self._committing([*self.runs, run], {"flushed": self.sequence}):
                self.catalog.clear_log()
            self.buffer, self._is_stale = Buffer(), False

    @contextlib.contextmanager
    def ready(self) -> Iterator[None]:
        """Hold the lock for one write. Room is made first, so that a write that raises has not happened."""
        self.check_open()
        if len(self.runs) > MAX_RUNS:
            self._merger.start(self._merge_next)
            self._merger.wait(until=lambda: len(self.runs) <= MAX_RUNS)
        with self.lock:
            self.catch_up()
            self._merger.raise_damage()
            if self.buffer.weight >= self._buffer_size:
                self._flush()
                self._merger.start(self._merge_next)
            yield

    @contextlib.contextmanager
    def commit(
        self, batch: Batch | None, added: Numbered, removed: I64Array = NO_VERTICES, **changes: Any
    ) -> Iterator[None]:
        """Write a batch, vertices, `changes` to the manifest and what the block adds to the catalog: all or nothing."""
        vertices, n_known, spilled = self.vertices, len(self.vertices.labels), []
        if len(added.revived) or len(removed):
            changes["removals"] = self.manifest["removals"] + 1
        if batch and batch.weight > self._buffer_size:  # it becomes runs at once, and is not written twice
            self._flush()
            pieces = batch.split(min(-(-batch.weight // self._buffer_size), MAX_RUNS))  # each keeps files open
            spilled = [self._save([piece], self.manifest | changes, n_known + len(added.new)) for piece in pieces]
        logged = batch if batch and batch.size and not spilled else None
        with self._committing([*self.runs, *spilled], changes):
            self.catalog.append_labels(n_known, added.new)
            self.catalog.revive(added.revived)
            self.catalog.mark_removed(removed, len(self.manifest["vertex_properties"]))
            if logged:
                self.catalog.append_log(self.sequence + 1, logged.encode())
            yield
        if "removals" in changes:
            vertices.removed = np.union1d(np.setdiff1d(vertices.removed, added.revived), removed)
        vertices.extend(added.new)
        if logged:
            self.buffer.append(logged)
        self._is_stale = False
        if spilled:
            self._merger.start(self._merge_next)

    def _merge_next(self, tick: Callable[[], None], ratio: int) -> bool:
        """Do one merge, and return whether any was due. Meanwhile, others can only append to the list of runs."""
        with self.lock:
            self.catch_up()
            self._remove_retired()
            if not (chosen := next_merge(self.runs, ratio)):
                return False
            stack, manifest = Stack(self.runs[chosen], len(self.vertices.labels)), self.manifest
        merged = merge(stack, self.folder, chosen.start == 0, manifest["edge_properties"], len(manifest["types"]), tick)
        with self.lock:
            self.catch_up()
            self._retired.add(merged.token)
            kept = [merged] if merged.size else []
            with self._committing([*self.runs[: chosen.start], *kept, *self.runs[chosen.stop :]], {}):
                pass
            self._is_stale = False
        return True

    def settle(self, ratio: int) -> None:
        """Flush the buffer, finish the merges that are due at a ratio, and give space back."""
        with self.lock:
            self.catch_up()
            if ratio == ALL or self.buffer.weight > MAX_KEPT_WEIGHT:
                self._flush()
        self._merger.start(self._merge_next, ratio)
        self._merger.wait()
        with self.lock:
            self.catalog.shrink()

    def close(self, hurry: bool = False) -> None:
        """All writes are safe already. So a disk that is too full to tidy up is no error."""
        if self.closed or os.getpid() != self._pid:
            return
        try:
            if not hurry:
                self.settle(AT_REST)
        except OSError as error:
            _log.warning("%s: the store was closed without its last merges (%s)", self.folder, error.strerror)
        finally:
            self._merger.stop()
            super().close()
