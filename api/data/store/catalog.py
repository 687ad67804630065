"""A store's SQLite database: its manifest, its log, its labels and the properties of its vertices.

Each write is one transaction here, so SQLite's own log decides whether it happened.
"""

import contextlib
import errno
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data.archive import expect
from coresift.data.errors import InputError
from coresift.data.shards.folder import with_checksum
from coresift.data.store.clock import Clock
from coresift.data.store.properties import KINDS
from coresift.data.store.vertices import decode_labels, encode_labels
from coresift.kernels.types import I64Array

CATALOG = "store.sqlite"
VERSION_KEY = "coresift_store_format"
VERSION = 1
BUSY_SECONDS = 60  # readers and the writer wait for each other only while SQLite recovers or empties its log
LABELS_AT_ONCE = 2**18  # in one record
PARAMETERS_AT_ONCE = 900  # in one statement: old builds of SQLite take 999

_TABLES = (
    "manifest (json TEXT NOT NULL)",
    "log (sequence INTEGER PRIMARY KEY, crc32 INTEGER NOT NULL, batch BLOB NOT NULL)",
    "labels (first INTEGER PRIMARY KEY, dtype TEXT NOT NULL, crc32 INTEGER NOT NULL, labels BLOB NOT NULL)",
    "removed (vertex INTEGER PRIMARY KEY)",
    "vertex_values (property INTEGER, vertex INTEGER, value, PRIMARY KEY (property, vertex)) WITHOUT ROWID",
)
_STORED_AS = {"boolean": pa.int64(), "date": pa.int32(), "time": pa.int64(), "time in UTC": pa.int64()}
_ERRNOS = {"FULL": errno.ENOSPC, "READONLY": errno.EROFS, "CANTOPEN": errno.EACCES, "BUSY": errno.EBUSY}

Manifest = dict[str, Any]


class Catalog:
    """One connection. Its owner lets one thread use it at a time, within `reading` or `writing`."""

    def __init__(self, folder: Path, read_only: bool) -> None:
        self.path = folder / CATALOG
        options = "mode=rwc"
        if read_only:  # SQLite makes two files beside it, unless it is told that nobody can be writing
            is_frozen = not os.access(folder, os.W_OK) and not (folder / f"{CATALOG}-wal").exists()
            options = "immutable=1" if is_frozen else "mode=ro"
        with self._explaining():
            self._connection = sqlite3.connect(
                f"{self.path.as_uri()}?{options}", BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
        self._execute = self._connection.execute
        self.clock = Clock(folder, read_only=True)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        """Turn SQLite's errors into those that other files cause."""
        try:
            yield
        except sqlite3.DatabaseError as error:
            name = getattr(error, "sqlite_errorname", "SQLITE_ERROR").split("_")[1]
            if name == "IOERR" or name in _ERRNOS:
                raise OSError(_ERRNOS.get(name, errno.EIO), str(error), str(self.path)) from error
            raise InputError(
                f"is not the catalog of a coresift store, or is damaged ({error})", file=self.path
            ) from error

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        with self._explaining():
            try:
                self._execute(begin)
                yield
                self._execute("COMMIT")
            finally:
                self._connection.rollback()

    def reading(self) -> contextlib.AbstractContextManager[None]:
        """Within the block, all that is read is of one moment."""
        return self._transaction("BEGIN")

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """What the block writes is on the disk when it ends, or else none of it counts."""
        with self.clock.ticking(), self._transaction("BEGIN IMMEDIATE"):
            yield

    @contextlib.contextmanager
    def decoding(self) -> Iterator[None]:
        """Name this file if what the block reads from it makes no sense."""
        try:
            yield
        except InputError:
            raise
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError, pa.ArrowException) as error:
            raise InputError("is damaged", file=self.path) from error

    def is_empty(self) -> bool:
        with self.reading():
            return not self._execute("SELECT 1 FROM sqlite_master").fetchone()

    def prepare_writing(self) -> None:
        self.clock = Clock(self.path.parent, read_only=False)
        with self._explaining():
            for setting in ("auto_vacuum = INCREMENTAL", "journal_mode = WAL", "synchronous = FULL", "fullfsync = ON"):
                self._execute(f"PRAGMA {setting}")
            self._execute("PRAGMA secure_delete = OFF")  # which would write the log a second time

    def create(self, manifest: Manifest) -> None:
        for table in _TABLES:
            self._execute(f"CREATE TABLE {table}")
        self._execute("INSERT INTO manifest VALUES ('')")
        self.put_manifest({VERSION_KEY: VERSION, **manifest})

    def data_version(self) -> int:
        """Return a number that changes with each transaction of another connection."""
        try:
            return int(self._execute("PRAGMA data_version").fetchone()[0])
        except sqlite3.DatabaseError:  # reading the catalog then says why
            return -1

    def manifest_text(self) -> str:
        with self.decoding():
            return str(self._execute("SELECT json FROM manifest").fetchone()[0])

    def manifest(self) -> Manifest:
        with self.decoding():
            manifest: Manifest = json.loads(self.manifest_text())
            if (version := manifest[VERSION_KEY]) > VERSION:
                problem = f"has format version {version}, and this coresift reads up to {VERSION}; upgrade it"
                raise InputError(problem, file=self.path)
            expect(manifest == with_checksum(manifest))
            return manifest

    def put_manifest(self, manifest: Manifest) -> None:
        self._execute("UPDATE manifest SET json = ?", [json.dumps(with_checksum(manifest))])

    def log_after(self, sequence: int) -> Iterator[bytes]:
        for number, crc, record in self._execute("SELECT * FROM log WHERE sequence > ? ORDER BY 1", [sequence]):
            sequence += 1
            expect(number == sequence and zlib.crc32(record) == crc)
            yield record

    def append_log(self, sequence: int, record: bytes) -> None:
        self._execute("INSERT INTO log VALUES (?, ?, ?)", [sequence, zlib.crc32(record), record])

    def clear_log(self) -> None:
        self._execute("DELETE FROM log")

    def labels_from(self, count: int) -> list[NDArray[Any]]:
        """Return the labels after the first `count`, in pieces."""
        pieces = []
        for first, dtype, crc, record in self._execute("SELECT * FROM labels WHERE first >= ? ORDER BY 1", [count]):
            expect(first == count and zlib.crc32(record) == crc)
            pieces.append(decode_labels(dtype, record))
            count += len(pieces[-1])
        return pieces

    def append_labels(self, count: int, labels: NDArray[Any]) -> None:
        for first in range(0, len(labels), LABELS_AT_ONCE):
            dtype, record = encode_labels(labels[first : first + LABELS_AT_ONCE])
            self._execute("INSERT INTO labels VALUES (?, ?, ?, ?)", [count + first, dtype, zlib.crc32(record), record])

    def removed(self) -> I64Array:
        return np.array([vertex for (vertex,) in self._execute("SELECT vertex FROM removed ORDER BY 1")], np.int64)

    def mark_removed(self, vertices: I64Array, n_properties: int) -> None:
        self._connection.executemany("INSERT INTO removed VALUES (?)", zip(vertices.tolist(), strict=True))
        for number in range(n_properties):
            self._clear_values(number, vertices.tolist())

    def revive(self, vertices: I64Array) -> None:
        self._connection.executemany("DELETE FROM removed WHERE vertex = ?", zip(vertices.tolist(), strict=True))

    def _clear_values(self, number: int, vertices: list[int]) -> None:
        statement = "DELETE FROM vertex_values WHERE property = ? AND vertex = ?"
        self._connection.executemany(statement, ((number, vertex) for vertex in vertices))

    def put_values(self, number: int, kind: str, vertices: I64Array, column: pa.Array) -> None:
        """Set the property with this `number`, or clear it where a value is missing. The last of repeats holds."""
        stored = column.cast(_STORED_AS[kind]) if kind in _STORED_AS else column
        values = dict(zip(vertices.tolist(), stored.to_pylist(), strict=True))
        self._clear_values(number, [vertex for vertex, value in values.items() if value is None])
        rows = ((number, vertex, value) for vertex, value in sorted(values.items()) if value is not None)
        self._connection.executemany("INSERT OR REPLACE INTO vertex_values VALUES (?, ?, ?)", rows)

    def values(self, number: int, kind: str, vertices: I64Array) -> pa.Array:
        value = "CAST(value AS REAL)" if kind == "float" else "value"  # it may once have been of integers
        wanted = vertices.tolist()
        found: dict[int, Any] = {}
        for first in range(0, len(wanted), PARAMETERS_AT_ONCE):
            some = wanted[first : first + PARAMETERS_AT_ONCE]
            where = f"property = ? AND vertex IN ({', '.join('?' * len(some))})"
            found.update(self._execute(f"SELECT vertex, {value} FROM vertex_values WHERE {where}", [number, *some]))
        with self.decoding():
            return pa.array(list(map(found.get, wanted)), _STORED_AS.get(kind, KINDS[kind])).cast(KINDS[kind])

    def shrink(self) -> None:
        """Give back the space of the log, without waiting for readers."""
        with self._explaining():
            self._connection.executescript("PRAGMA incremental_vacuum; PRAGMA busy_timeout = 0")
            self._execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            self._execute(f"PRAGMA busy_timeout = {1000 * BUSY_SECONDS}")

    def close(self) -> None:
        self._connection.close()
        self.clock.close()


def holds_store(folder: Path) -> bool:
    return (folder / CATALOG).is_file()
