"""Tells readers that nothing has been written, in a fifth of the time that asking SQLite takes.

The file has eight bytes: zeros during a transaction, and random ones after it. So a reader that finds the same random
bytes as when it last read the catalog is up to date. Anything else, a missing file included, only sends it to SQLite.
"""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from coresift.data.shards.locks import closing_with

CLOCK = "store.clock"
UNSETTLED = bytes(8)


class Clock:
    def __init__(self, folder: Path, read_only: bool) -> None:
        self._path, self._handle = folder / CLOCK, -1
        if hasattr(os, "pread") and (not read_only or self._path.exists()):
            self._handle = os.open(self._path, os.O_RDONLY if read_only else os.O_RDWR | os.O_CREAT, 0o666)
        self.close = closing_with(self, self._handle) if self._handle >= 0 else lambda: None

    def read(self) -> bytes | None:
        """Return the bytes that the last transaction left, or None if they cannot tell."""
        reading = os.pread(self._handle, len(UNSETTLED), 0) if self._handle >= 0 else b""
        return reading if reading and reading != UNSETTLED else None

    def _set(self, reading: bytes) -> None:
        try:
            if self._handle >= 0:
                os.pwrite(self._handle, reading, 0)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from error

    @contextlib.contextmanager
    def ticking(self) -> Iterator[None]:
        """Surround a transaction."""
        self._set(UNSETTLED)
        yield
        with contextlib.suppress(OSError):
            self._set(secrets.token_bytes(len(UNSETTLED)))
