"""A column of numbers in a file, of which a slice is read when it is needed.

Another program may change the file at any time. A mapped page would then change under a kernel, or raise SIGBUS. So a
slice is copied, and the copy counts only if the file afterwards still has the stamp with which it passed its checks.
"""

import dataclasses
import functools
import itertools
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.errors import InputError

CHECKSUM_BYTES = 2**18  # read at a time: too few to count against a memory limit
MAX_ATTEMPTS = 3  # a read is repeated if the stamp moved, which a mere chmod or backup can cause

Stamp = tuple[int, int, int, int]
"""A file's size, inode, and times of change. While these stay the same, its bytes count as unchanged."""


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def _missing(path: Path) -> InputError:
    return InputError(
        "the shard file is missing, or the folder was written again; each worker must see it at this path", file=path
    )


def _open(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except (FileNotFoundError, NotADirectoryError) as error:
        raise _missing(path) from error


def checksums_by(read: Callable[[int, int], bytes], bounds: Sequence[int]) -> Iterator[int]:
    """Yield the CRC-32 of each shard. `bounds` count bytes, from 0, and ``read(size, offset)`` is called in order."""
    for first, last in itertools.pairwise(bounds):
        crc = 0
        for begin in range(first, last, CHECKSUM_BYTES):
            crc = zlib.crc32(read(min(CHECKSUM_BYTES, last - begin), begin), crc)
        yield crc


def checksums(path: Path, bounds: Sequence[int]) -> Iterator[int]:
    """Like `checksums_by`, for a file."""
    with _open(path) as file:
        yield from checksums_by(lambda size, _: file.read(size), bounds)


@functools.lru_cache(256)
def _passed_here(path: Path, crcs: tuple[int, ...]) -> set[Stamp]:
    """Return the stamps with which a file has passed its checks in this process.

    They cannot live in the `ShardFile`, since a worker gets a new one with each task.
    """
    return set()


@dataclasses.dataclass(eq=False)
class ShardFile:
    """A file, and what the manifest says that it holds."""

    path: Path
    bounds: tuple[int, ...]
    """Of its shards, in bytes."""
    crcs: tuple[int, ...]
    """The checksum of each shard."""
    passed: Stamp | None = None
    """The stamp with which it last passed its checks."""

    def stamp(self) -> Stamp:
        """Return the present stamp. Refuse a file that is missing, or has the wrong size."""
        try:
            status = self.path.stat()
        except (FileNotFoundError, NotADirectoryError) as error:
            raise _missing(self.path) from error
        size = self.bounds[-1]
        if status.st_size != size:
            problem = "is cut off" if status.st_size < size else "was altered"
            raise InputError(f"the shard file {problem}; it has {status.st_size:,} of {size:,} bytes", file=self.path)
        return _stamp(status)

    def verify(self, advance: Callable[[int], None] = lambda _: None) -> None:
        """Check every byte. `advance` gets the size of each shard."""
        stamp = self.stamp()
        for shard, crc in enumerate(checksums(self.path, self.bounds) if self.bounds[-1] else ()):
            if crc != self.crcs[shard]:
                raise InputError(f"shard {shard} was altered or damaged, and fails its checksum", file=self.path)
            advance(self.bounds[shard + 1] - self.bounds[shard])
        self.passed = stamp
        _passed_here(self.path, self.crcs).add(stamp)

    def checked(self) -> Stamp:
        """Return the present stamp, after checking every byte if it is a new one."""
        stamp = self.stamp()
        if stamp != self.passed and stamp not in _passed_here(self.path, self.crcs):
            self.verify()
        return stamp

    def read_into(self, out: NDArray[np.uint8], offset: int) -> None:
        """Fill `out` with the checked bytes from `offset` on."""
        for _ in range(MAX_ATTEMPTS):
            stamp = self.checked()
            with _open(self.path) as file:
                file.seek(offset)
                size = file.readinto(out.data)  # type: ignore[attr-defined]
            if size == len(out) and self.stamp() == stamp:
                return
        raise InputError("the shard file was altered while it was read", file=self.path)


@dataclasses.dataclass(frozen=True)
class Column:
    """The numbers from `first` up to `last` of a file, which stand in for an array.

    A slice of it is a Column too, and ``numpy.asarray`` reads it.
    """

    file: ShardFile
    dtype: np.dtype[Any]
    first: int
    last: int

    @property
    def path(self) -> Path:
        return self.file.path

    def __len__(self) -> int:
        return self.last - self.first

    @property
    def nbytes(self) -> int:
        return len(self) * self.dtype.itemsize

    def __getitem__(self, index: slice) -> "Column":
        kept = range(self.first, self.last)[index]
        return Column(self.file, self.dtype, kept.start, kept.start + len(kept))

    def read_into(self, out: NDArray[Any]) -> None:
        """Fill a contiguous array of this length and dtype."""
        if len(self):
            self.file.read_into(out.view(np.uint8), self.first * self.dtype.itemsize)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        array = np.empty(len(self), self.dtype)
        self.read_into(array)
        return array
