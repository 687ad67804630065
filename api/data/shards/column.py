"""A column of numbers in a file, of which a stretch is read when it is needed.

Another program may change the file at any time. A mapped page would then change under a kernel, or raise SIGBUS. So a
stretch is copied, and the copy counts only if the file afterwards still has the stamp with which it passed its checks.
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

CHECKED_AT_ONCE = 2**18  # bytes
ATTEMPTS = 3  # a read is repeated if the stamp moved, which a mere chmod or backup can cause

Stamp = tuple[int, int, int, int]
"""A file's size, inode, and times of change."""


def _stamp(state: os.stat_result) -> Stamp:
    return state.st_size, state.st_ino, state.st_mtime_ns, state.st_ctime_ns


def _missing(path: Path) -> ValueError:
    return ValueError(
        f"{path}: the shard file is missing, or the folder was written again; each worker must see it at this path"
    )


def _opened(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except (FileNotFoundError, NotADirectoryError) as error:
        raise _missing(path) from error


def checksums_by(read: Callable[[int, int], bytes], bounds: Sequence[int]) -> Iterator[int]:
    """Yield the CRC-32 of each shard. `bounds` count bytes, from 0, and ``read(size, offset)`` is called in order."""
    for first, last in itertools.pairwise(bounds):
        crc = 0
        for begin in range(first, last, CHECKED_AT_ONCE):
            crc = zlib.crc32(read(min(CHECKED_AT_ONCE, last - begin), begin), crc)
        yield crc


def checksums(path: Path, bounds: Sequence[int]) -> Iterator[int]:
    with _opened(path) as file:
        yield from checksums_by(lambda size, _: file.read(size), bounds)


@functools.lru_cache(256)
def _passed_here(path: Path, crcs: tuple[int, ...]) -> set[Stamp]:
    """The stamps with which a file has passed in this process. A worker gets a new `ShardFile` with each task."""
    return set()


@dataclasses.dataclass(eq=False)
class ShardFile:
    """A file, and what the manifest says that it holds."""

    path: Path
    bounds: tuple[int, ...]
    """Of its shards, in bytes."""
    crcs: tuple[int, ...]
    passed: Stamp | None = None

    def stamp(self) -> Stamp:
        """Return the stamp of a file that has the right size."""
        try:
            state = self.path.stat()
        except (FileNotFoundError, NotADirectoryError) as error:
            raise _missing(self.path) from error
        if state.st_size != (size := self.bounds[-1]):
            problem = "is cut off" if state.st_size < size else "was altered"
            raise ValueError(f"{self.path}: the shard file {problem}; it has {state.st_size:,} of {size:,} bytes")
        return _stamp(state)

    def verify(self, advance: Callable[[int], None] = lambda _: None) -> None:
        """Check every byte. `advance` gets the size of each shard."""
        stamp = self.stamp()
        for shard, crc in enumerate(checksums(self.path, self.bounds) if self.bounds[-1] else ()):
            if crc != self.crcs[shard]:
                raise ValueError(f"{self.path}: shard {shard} was altered or damaged, and fails its checksum")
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
        for _ in range(ATTEMPTS):
            stamp = self.checked()
            with _opened(self.path) as file:
                file.seek(offset)
                size = file.readinto(out.data)  # type: ignore[attr-defined]
            if size == len(out) and self.stamp() == stamp:
                return
        raise ValueError(f"{self.path}: the shard file was altered while it was read")


@dataclasses.dataclass(frozen=True)
class Column:
    """A slice of it is a Column too, and ``numpy.asarray`` reads it."""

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

    def __getitem__(self, some: slice) -> "Column":
        kept = range(self.first, self.last)[some]
        return Column(self.file, self.dtype, kept.start, kept.start + len(kept))

    def read_into(self, out: NDArray[Any]) -> None:
        """Fill a contiguous array of this length and dtype."""
        if len(self):
            self.file.read_into(out.view(np.uint8), self.first * self.dtype.itemsize)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        self.read_into(array := np.empty(len(self), self.dtype))
        return array
