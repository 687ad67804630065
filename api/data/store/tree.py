"""What an open store knows of its folder: the manifest, the vertices, the runs and the buffer.

All of it follows from the catalog. So a reader keeps up, and a writer recovers from a failed write, in the same way: by
`refresh`.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from coresift.data.archive import expect
from coresift.data.errors import InputError
from coresift.data.store.batches import Batch, Buffer
from coresift.data.store.catalog import CATALOG, Catalog, Manifest, holds_store
from coresift.data.store.runs import StoredRun
from coresift.data.store.search import Searcher
from coresift.data.store.stack import Stack
from coresift.data.store.vertices import VertexIndex

RECHECK_SECONDS = 0.01  # between looks at the stamps of mapped files, which cost as much as many queries


class Tree:
    """A store that is open for reading. Whoever uses it holds its `lock`, and first calls `current`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lock = threading.RLock()
        self.closed = False
        self.manifest: Manifest = {}
        """It is replaced, and never changed."""
        self.vertices = VertexIndex()
        self.runs: list[StoredRun] = []
        self.buffer = Buffer()
        self.stack: Stack | None = None
        """The runs and the buffer together, until either changes."""
        self.searcher = Searcher()
        self.fresh_until = 0.0
        """Up to this `time.monotonic`, a query may use `stack` and `searcher` without calling `current`."""
        self._pid = os.getpid()
        self._reading: bytes | None = None
        self._version = -1
        """These two are the clock and SQLite's version from before the catalog was last read."""
        self._checked = 0.0
        self.catalog = self._connect()
        try:
            self._open()
        except BaseException:
            self._release()
            raise

    def _connect(self) -> Catalog:
        if not self.folder.exists():
            raise FileNotFoundError(f"{self.folder}: there is no such folder")
        if not holds_store(self.folder):
            raise InputError(f"has no {CATALOG}, so it is no store", file=self.folder)
        return Catalog(self.folder, read_only=True)

    def _open(self) -> None:
        self.catch_up()

    def _release(self) -> None:
        self.closed, self.runs, self.buffer = True, [], Buffer()
        self.forget_stack()
        self.catalog.close()

    def close(self, hurry: bool = False) -> None:
        """In a `hurry`, a writer leaves its merges to the next one."""
        if os.getpid() == self._pid:  # a forked child must not touch its parent's connection
            with self.lock:
                if not self.closed:
                    self._release()

    def forget_stack(self) -> None:
        self.stack, self.fresh_until = None, 0.0

    @property
    def sequence(self) -> int:
        """The number of the log's last batch."""
        return int(self.manifest["flushed"]) + len(self.buffer.batches)

    @property
    def n_types(self) -> int:
        return len(self.manifest["types"])

    def _open_runs(self, manifest: Manifest, opened: dict[str, StoredRun]) -> list[StoredRun]:
        """The newest go first, since they are the likeliest to be merged away meanwhile."""
        n_vertices, n_types = len(self.vertices.labels), len(manifest["types"])
        for run in reversed(manifest["runs"]):
            if run["token"] not in opened:
                opened[run["token"]] = StoredRun(self.folder, run["token"], run["files"], n_vertices, n_types)
        return [opened[run["token"]] for run in manifest["runs"]]

    def _read(self, manifest: Manifest, opened: dict[str, StoredRun]) -> None:
        """Take in what is new. It may be cut short anywhere, and begun again."""
        if labels := self.catalog.labels_from(len(self.vertices.labels)):
            self.vertices.extend(np.concatenate(labels))
        if manifest["removals"] != self.manifest.get("removals"):
            self.vertices.removed = removed = self.catalog.removed()
            expect(not len(removed) or 0 <= removed[0] <= removed[-1] < len(self.vertices.labels))
        self.runs = self._open_runs(manifest, opened)
        if manifest["flushed"] != self.manifest.get("flushed"):
            self.buffer = Buffer()
        self.manifest = manifest
        for record in self.catalog.log_after(self.sequence):
            self.buffer.append(Batch.decode(record, len(self.vertices.labels), self.n_types))

    @contextlib.contextmanager
    def _refreshed(self) -> Iterator[None]:
        """Read the catalog, and hold it for the block. If the writer has just merged a run away, read it again."""
        self.forget_stack()
        opened = {run.token: run for run in self.runs}
        failed: Manifest | None = None
        while True:
            with self.catalog.reading():
                manifest = self.catalog.manifest()
                try:
                    with self.catalog.decoding():
                        self._read(manifest, opened)
                except (InputError, FileNotFoundError):
                    if manifest == failed:
                        raise
                    failed = manifest
                    continue
                yield
                return

    def refresh(self) -> None:
        with self._refreshed():
            pass

    def check_open(self) -> None:
        if self.closed:
            raise ValueError(f"{self.folder}: the store is closed")
        if os.getpid() != self._pid:
            raise RuntimeError(f"{self.folder}: the store was opened by another process; open it again after a fork")

    def catch_up(self, trusting_clock: bool = True) -> None:
        """See every write that has returned."""
        self.check_open()
        reading = self.catalog.clock.read()
        if not (trusting_clock and reading and reading == self._reading):
            version = self.catalog.data_version()
            if version != self._version or version < 0:
                self._reading, self._version = None, -1
                self.refresh()
            self._reading, self._version = reading, version

    @contextlib.contextmanager
    def at_one_moment(self) -> Iterator[None]:
        """Hold the lock, and let the block read the catalog as this object has it."""
        with self.lock:
            self.catch_up()
            with self.catalog.reading():
                if self._is_current():
                    yield
                    return
            with self._refreshed():
                yield

    def _is_current(self) -> bool:
        return self.catalog.data_version() == self._version

    def current(self) -> Stack:
        """Return the edges as they are now."""
        now = time.monotonic()
        is_due = now > self._checked + RECHECK_SECONDS
        self.catch_up(not is_due)
        if self.stack is None:
            stack = Stack([*self.runs, *self.buffer.runs(self.manifest["edge_properties"])], len(self.vertices.labels))
            self.searcher.use(stack)
            self.stack = stack
        if is_due:
            self.stack.verify(mapped_only=True)
            self._checked = time.monotonic()
        return self.stack
