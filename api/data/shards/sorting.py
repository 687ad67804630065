"""A stable external sort by vertex: a pass distributes the records to buckets on disk, each then sorted in memory."""

import contextlib
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.sparse import sorts
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.types import I64Array, Vertices

Records = Sequence[NDArray[Any]]
"""Columns of 4- or 8-byte values. The first holds the keys."""

Runs = Callable[[int], Iterable[Records]]
"""Reads all records, at most so many at a time. It can be called again."""


def _read(files: list[tuple[IO[bytes], np.dtype[Any]]], first: int, last: int, size: int) -> Iterator[Records]:
    for begin in range(first, last, size):
        records = [np.empty(min(size, last - begin), dtype) for _, dtype in files]
        for (file, dtype), column in zip(files, records, strict=True):
            file.seek(begin * dtype.itemsize)
            if file.readinto(column.view(np.uint8).data) != column.nbytes:  # type: ignore[attr-defined]
                raise OSError(f"{file.name}: the scratch file was cut short")
        yield records


class Span(NamedTuple):
    """The records from `first` up to `last` in a scratch file for each column, which any worker can read."""

    files: list[tuple[Path, np.dtype[Any]]]
    first: int
    last: int

    def runs(self, size: int) -> Iterator[Records]:
        with contextlib.ExitStack() as stack:
            files = self.files if self.first < self.last else []
            opened: list[Any] = [(stack.enter_context(path.open("rb")), dtype) for path, dtype in files]
            yield from _read(opened, self.first, self.last, size)


class Buckets:
    """Records in a temporary file for each column, in buckets of known `sizes`. A bucket keeps its records' order."""

    def __init__(self, scratch: Path, sizes: I64Array, keep: bool = False) -> None:
        """With `keep`, the files outlast `close`, and can be read as `spans`."""
        make: Any = functools.partial(tempfile.NamedTemporaryFile, delete=False) if keep else tempfile.TemporaryFile
        self._new_file = functools.partial(make, dir=scratch)
        self._bounds = np.append(0, np.cumsum(sizes))
        self._cursors = self._bounds[:-1].copy()
        self._files: list[tuple[IO[bytes], np.dtype[Any]]] = []

    def add(self, buckets: Vertices, records: Records) -> None:
        """Append each record to its bucket."""
        if not self._files:
            self._files = [(self._new_file(), column.dtype) for column in records]
        offsets = sorts.offsets_of(buckets, len(self._cursors))
        for (file, dtype), column in zip(self._files, records, strict=True):
            grouped = sorts.group_by_key(buckets, offsets, column).view(np.uint8)
            for bucket in np.flatnonzero(np.diff(offsets)).tolist():
                file.seek(self._cursors[bucket] * dtype.itemsize)
                file.write(grouped[offsets[bucket] * dtype.itemsize : offsets[bucket + 1] * dtype.itemsize].data)
        self._cursors += np.diff(offsets)

    def runs(self, bucket: int, size: int) -> Iterator[Records]:
        """Yield a bucket's records, at most `size` at a time."""
        first, last = self._bounds[bucket : bucket + 2].tolist()
        return _read(self._files, first, last, size)

    def spans(self) -> list[Span]:
        files = [(Path(file.name), dtype) for file, dtype in self._files]
        return [Span(files, first, last) for first, last in itertools.pairwise(self._bounds.tolist())]

    def close(self) -> None:
        for file, _ in self._files:
            file.close()


def distribute(
    runs: Iterable[Records], key: int, bounds: I64Array, sizes: I64Array, scratch: Path, keep: bool = False
) -> Buckets:
    """Put each record in the bucket of the interval, between `bounds`, in which its column `key` falls."""
    buckets = Buckets(scratch, sizes, keep)
    bucket_of = np.repeat(np.arange(len(sizes), dtype=np.min_scalar_type(len(sizes))), np.diff(bounds))
    for records in runs:
        buckets.add(bucket_of[records[key]].astype(np.uint32), records)
    return buckets


def _sort_in_memory(records: Records, first: int, last: int) -> Records:
    """Sort records whose keys are from `first` up to `last`."""
    keys = records[0] - np.uint32(first)
    offsets = sorts.offsets_of(keys, last - first)
    return [sorts.group_by_key(keys, offsets, column) for column in records]


def sorted_runs(runs: Runs, total: int, n: int, size: int, scratch: Path) -> Iterator[Records]:
    """Yield `total` records in the order of their keys, which are below `n`, at most `size` at a time."""
    if total <= size:
        whole = [np.concatenate(column) if len(column) > 1 else column[0] for column in zip(*runs(size), strict=True)]
        if total:
            yield _sort_in_memory(whole, int(whole[0].min()), int(whole[0].max()) + 1)
        return
    counts = np.zeros(n, np.int64)
    for records in runs(size):
        sorts.count(records[0], counts)
    bounds = np.array([0, *(last for _, last in cut_blocks(counts, size))])
    buckets = distribute(runs(size), 0, bounds, np.add.reduceat(counts, bounds[:-1]), scratch)
    del counts
    try:
        for bucket in range(len(bounds) - 1):
            for records in buckets.runs(bucket, size):  # only a single key can fill several runs
                yield _sort_in_memory(records, bounds[bucket], bounds[bucket + 1])
    finally:
        buckets.close()
