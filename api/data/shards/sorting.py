"""A stable external sort by vertex: a pass deals the records into buckets on disk, which are sorted in memory."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.streaming import blocks
from coresift.kernels.sparse import sorts
from coresift.kernels.types import I64Array, Vertices

Records = Sequence[NDArray[Any]]
"""Columns of 4- or 8-byte values. The first holds the keys."""


class Buckets:
    """Records in nameless files, bucket after bucket, each in the order in which they came."""

    def __init__(self, scratch: Path, sizes: I64Array) -> None:
        self._scratch, self.bounds = scratch, np.append(0, np.cumsum(sizes))
        self._free, self._files = self.bounds[:-1].copy(), list[tuple[IO[bytes], np.dtype[Any]]]()

    def add(self, buckets: Vertices, records: Records) -> None:
        if not self._files:
            self._files = [(tempfile.TemporaryFile(dir=self._scratch), column.dtype) for column in records]  # noqa: SIM115
        offsets = sorts.offsets_of(buckets, len(self._free))
        for (file, kind), column in zip(self._files, records, strict=True):
            grouped = sorts.grouped(buckets, offsets, column).view(np.uint8)
            for bucket in np.flatnonzero(np.diff(offsets)).tolist():
                file.seek(self._free[bucket] * kind.itemsize)
                file.write(grouped[offsets[bucket] * kind.itemsize : offsets[bucket + 1] * kind.itemsize].data)
        self._free += np.diff(offsets)

    def runs(self, bucket: int, size: int) -> Iterator[Records]:
        first, last = self.bounds[bucket : bucket + 2].tolist()
        for begin in range(first, last, size):
            records = [np.empty(min(size, last - begin), kind) for _, kind in self._files]
            for (file, kind), column in zip(self._files, records, strict=True):
                file.seek(begin * kind.itemsize)
                file.readinto(column.view(np.uint8).data)  # type: ignore[attr-defined]
            yield records

    def close(self) -> None:
        for file, _ in self._files:
            file.close()


def dealt(runs: Iterable[Records], key: int, bounds: I64Array, sizes: I64Array, scratch: Path) -> Buckets:
    """Deal records by the interval that holds their column `key`."""
    buckets = Buckets(scratch, sizes)
    owners = np.repeat(np.arange(len(sizes), dtype=np.min_scalar_type(len(sizes))), np.diff(bounds))
    for records in runs:
        buckets.add(owners[records[key]].astype(np.uint32), records)
    return buckets


def _in_order(records: Records, first: int, last: int) -> Records:
    keys = records[0] - np.uint32(first)
    offsets = sorts.offsets_of(keys, last - first)
    return [sorts.grouped(keys, offsets, column) for column in records]


def sorted_runs(
    runs: Callable[[int], Iterable[Records]], total: int, n: int, size: int, scratch: Path
) -> Iterator[Records]:
    """Yield `total` records in the order of their keys, which are below `n`, at most `size` at a time."""
    if total <= size:
        whole = [np.concatenate(column) if len(column) > 1 else column[0] for column in zip(*runs(size), strict=True)]
        if total:
            yield _in_order(whole, int(whole[0].min()), int(whole[0].max()) + 1)
        return
    counts = np.zeros(n, np.int64)
    for records in runs(size):
        sorts.count(records[0], counts)
    bounds = np.array([0, *(last for _, last in blocks(counts, size))])
    buckets = dealt(runs(size), 0, bounds, np.add.reduceat(counts, bounds[:-1]), scratch)
    del counts
    try:
        for bucket in range(len(bounds) - 1):
            for records in buckets.runs(bucket, size):  # only a single key can fill several runs
                yield _in_order(records, bounds[bucket], bounds[bucket + 1])
    finally:
        buckets.close()
