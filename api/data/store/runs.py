"""Sorted runs, in memory and on disk.

On disk a run is a set of checked columns with one token, as shards are. A query cannot afford a system call, so large
files are mapped, and their owner looks now and then whether they have changed. Whoever has a run open holds a shared
lock on one of its files, its *pin*, and no writer deletes it meanwhile.
"""

import contextlib
import functools
import mmap
import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data.archive import expect
from coresift.data.errors import InputError
from coresift.data.partitions import streaming
from coresift.data.shards.column import Column
from coresift.data.shards.draft import ColumnWriter, remove_files
from coresift.data.shards.folder import columns_of
from coresift.data.shards.locks import closing_with, flush_folder, open_folder, try_lock
from coresift.data.store import properties
from coresift.data.store.properties import Columns
from coresift.dispatch.settings import current
from coresift.kernels.store import DELETED, NO_TAGS, WORD_ROWS, Entries, Side
from coresift.kernels.store.rows import add_rows, rank_words

MAX_RUN_ENTRIES = 2**32 - 1  # offsets have 32 bits
MIN_MAPPED_BYTES = 2**22  # a smaller file is copied, and so cannot change under a kernel
COPIED_FILES = 128  # so many copies must fit the memory limit
CHECKED_BYTES = 2**26  # that share a checksum
SIDES = ("out", "in")
DTYPES = {"words": "<u8", "offsets": "<u4", "neighbors": "<u4", "tags": "<u2"}
"""The files of a side. One without tags has no such file."""
PROPERTIES, PIN = "properties", "out.words"


class RowIndex:
    """The words and offsets of a side, while its entries come in order. Rows are below `n`, and at most `n_rows`."""

    def __init__(self, n: int, n_rows: int) -> None:
        self._words = np.zeros(n // WORD_ROWS + 2, np.uint64)
        self._offsets = np.empty(min(n, n_rows) + 1, np.uint32)
        self._offsets[0] = self._n_rows = self._n_entries = 0

    def add(self, rows: NDArray[np.uint32]) -> None:
        """Take the rows of more entries. No row may be spread over two calls."""
        self._n_rows = add_rows(rows, self._n_entries, self._n_rows, self._words, self._offsets)
        self._n_entries += len(rows)

    def finish(self) -> tuple[NDArray[np.uint64], NDArray[np.uint32]]:
        rank_words(self._words)
        return self._words, self._offsets[: self._n_rows + 1]


def side_of(entries: Entries) -> Side:
    """Index some sorted entries, at least one."""
    index = RowIndex(int(entries.rows[-1]) + 1, len(entries.rows))
    index.add(entries.rows)
    return Side(*index.finish(), entries.neighbors, entries.tags if entries.tags.any() else NO_TAGS)


class Run:
    """A run in memory."""

    def __init__(self, sides: tuple[Side, Side], pieces: list[Columns]) -> None:
        self._contents = sides, pieces
        self.token = secrets.token_hex(8)
        self._measure()

    def _measure(self) -> None:
        self.size = len(self.sides[0].neighbors)
        self.n_deleted = sum(int(np.count_nonzero(tags & DELETED)) for tags in streaming.pieces(self.sides[0].tags))
        self.longest = max(int(np.diff(side.offsets).max(initial=0)) for side in self.sides)
        self.gain: int | None = None
        """By how many edges it raises the count of the older runs, once that is known. No merge changes it."""

    @property
    def sides(self) -> tuple[Side, Side]:
        return self._contents[0]

    @property
    def pieces(self) -> list[Columns]:
        """The properties of the entries by source, one piece after the other; or none, if it has no such column."""
        return self._contents[1]

    def verify(self, mapped_only: bool = False) -> None:
        """Raise an error that names any file that has been damaged since it was opened."""


class StoredRun(Run):
    """A run on disk. Only its paths travel to a worker."""

    def __init__(self, folder: Path, token: str, files: dict[str, Any], n_vertices: int, n_types: int) -> None:
        """Check every byte, and all that a kernel will trust."""
        self.folder, self.token, self.files = folder, token, files
        self._columns = columns_of(folder, token, files)
        min_mapped = min(MIN_MAPPED_BYTES, (current().memory_limit or sys.maxsize) // COPIED_FILES + 1)
        self._mapped = [column for column in self._columns.values() if column.nbytes >= min_mapped]
        for name, side in zip(SIDES, self.sides, strict=True):
            with self._naming(f"{name}.words"):
                ranked = side.words.copy()
                expect(rank_words(ranked) == len(side.offsets) - 1 and np.array_equal(ranked, side.words))
                last_word = min(n_vertices // WORD_ROWS, len(ranked) - 1)
                beyond = ranked[last_word:].astype(np.uint32)
                expect(not (beyond[-1] or beyond[1:].any() or beyond[0] >> n_vertices % WORD_ROWS))
            with self._naming(f"{name}.offsets"):
                expect(side.offsets[0] == 0 and (side.offsets[1:] > side.offsets[:-1]).all())
                expect(side.offsets[-1] == len(side.neighbors) == len(self.sides[0].neighbors))
            with self._naming(f"{name}.neighbors"):
                expect(not len(side.neighbors) or side.neighbors.max() < n_vertices)
            with self._naming(f"{name}.tags"):
                expect(len(side.tags) in (0, len(side.neighbors)) and side.tags.max(initial=0) >> 1 < n_types)
        self._measure()

    @contextlib.contextmanager
    def _naming(self, name: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (LookupError, ValueError, pa.ArrowException) as error:
            raise InputError("is damaged", file=self.folder / f"{self.token}.{name}") from error

    def _read(self, column: Column) -> NDArray[Any]:
        if column not in self._mapped:
            return np.asarray(column)
        column.file.checked()
        with column.path.open("rb") as file:
            return np.frombuffer(mmap.mmap(file.fileno(), column.nbytes, access=mmap.ACCESS_READ), column.dtype)

    def _side(self, side: str) -> Side:
        arrays = []
        for part, dtype in DTYPES.items():
            with self._naming(name := f"{side}.{part}"):
                arrays.append(
                    NO_TAGS if part == "tags" and name not in self._columns else self._read(self._columns[name])
                )
                expect(arrays[-1].dtype.str == dtype)
        return Side._make(arrays)

    @functools.cached_property
    def _contents(self) -> tuple[tuple[Side, Side], list[Columns]]:  # type: ignore[override]
        with contextlib.suppress(FileNotFoundError):  # reading it then names the file
            pin = os.open(self.folder / f"{self.token}.{PIN}", os.O_RDONLY)
            closing_with(self, pin)
            try_lock(pin, wait=True, shared=True)
        sides = self._side("out"), self._side("in")
        with self._naming(PROPERTIES):
            pieces = properties.decode(self._read(self._columns[PROPERTIES])) if PROPERTIES in self._columns else []
            expect(not pieces or sum(len(next(iter(piece.values()))) for piece in pieces) == len(sides[0].neighbors))
        return sides, pieces

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_contents"}

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self._columns.values())

    def verify(self, mapped_only: bool = False) -> None:
        for column in self._mapped if mapped_only else self._columns.values():
            column.file.passed = column.file.checked()


class RunWriter:
    """Writes a run's files. Unless the block ends well, they are removed."""

    def __init__(self, folder: Path) -> None:
        self._writer = ColumnWriter(folder, secrets.token_hex(8))
        self._lengths: dict[str, int] = {}

    def __enter__(self) -> "RunWriter":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, _: Any) -> None:
        if error:
            remove_files(self._writer.path, self._writer.token)
        if isinstance(error, OSError) and not error.filename:  # a failed write names no file
            raise OSError(error.errno, error.strerror, str(self._writer.path)) from error

    def append(self, name: str, values: NDArray[Any]) -> None:
        self._writer.append(name, values)
        self._lengths[name] = self._lengths.get(name, 0) + len(values)

    def append_properties(self, columns: Columns) -> None:
        if columns:
            stream = properties.encode(columns, with_schema=PROPERTIES not in self._lengths)
            self.append(PROPERTIES, np.frombuffer(stream, np.uint8))

    def drop(self, name: str) -> None:
        if self._lengths.pop(name, None) is not None:
            self._writer.create(name).unlink()

    def finish(self, n_vertices: int, n_types: int) -> StoredRun:
        """Flush the files, and open them."""
        folder = self._writer.path
        for name, length in self._lengths.items():
            dtype = np.dtype(DTYPES.get(name.partition(".")[2], np.uint8))
            self._writer.finish(name, dtype, [*range(0, length, CHECKED_BYTES // dtype.itemsize), length])
        with open_folder(folder) as handle:
            flush_folder(handle)
        return StoredRun(folder, self._writer.token, self._writer.files, n_vertices, n_types)


def save(run: Run, folder: Path, n_vertices: int, n_types: int) -> StoredRun:
    with RunWriter(folder) as writer:
        for name, side in zip(SIDES, run.sides, strict=True):
            for part, array in side._asdict().items():
                if len(array):
                    writer.append(f"{name}.{part}", array)
        for piece in run.pieces:
            writer.append_properties(piece)
        return writer.finish(n_vertices, n_types)


def remove_unpinned(folder: Path, tokens: Iterable[str]) -> set[str]:
    """Delete the files of the runs that nobody has open, and return the tokens of the others."""
    left = set()
    for token in tokens:
        try:
            with (folder / f"{token}.{PIN}").open("rb") as pin:
                if try_lock(pin.fileno(), wait=False) is False:
                    left.add(token)
                    continue
                remove_files(folder, token)
        except FileNotFoundError:  # its writer was killed early
            remove_files(folder, token)
        except OSError:  # Windows deletes no file that is open
            left.add(token)
    return left
