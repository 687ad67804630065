"""Rows that a model keeps in the files of the shards that it was fitted on."""

import functools
import os
import weakref
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.streaming import loaded
from coresift.data.shards.column import Column, ShardFile, Stamp, checksums_by
from coresift.kernels.edges.host.lists import joined
from coresift.kernels.sparse import CSR, CSRBlock, sorts
from coresift.kernels.types import I64Array

WINDOW = 2**15  # entries: rows that begin in one window are read together


class _OpenFile(ShardFile):
    """A shard file that is held open, so that it can still be read after its folder is deleted or written again."""

    def __init__(self, file: ShardFile) -> None:
        super().__init__(file.path, file.bounds, file.crcs, file.checked())
        self._descriptor = os.open(file.path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def stamp(self) -> Stamp:
        state = os.fstat(self._descriptor)
        return state.st_size, state.st_ino, state.st_mtime_ns, state.st_ctime_ns

    def checked(self) -> Stamp:
        if (stamp := self.stamp()) != self.passed:
            for shard, crc in enumerate(checksums_by(functools.partial(os.pread, self._descriptor), self.bounds)):
                if crc != self.crcs[shard]:
                    raise ValueError(
                        f"{self.path}: shard {shard} was altered or cut off since the fit, and fails its checksum; "
                        "the model reads what each user has rated from it"
                    )
            self.passed = stamp
        return stamp

    def read_into(self, out: NDArray[np.uint8], offset: int) -> None:
        stamp, done = self.checked(), 0
        while done < len(out) and (size := os.preadv(self._descriptor, [out[done:].data], offset + done)):
            done += size
        if done < len(out) or self.stamp() != stamp:
            self.checked()
            super().read_into(out, offset)


def _held_open(column: Any) -> NDArray[Any]:
    if isinstance(column, Column) and len(column) and hasattr(os, "preadv"):
        column = Column(_OpenFile(column.file), column.dtype, column.first, column.last)
    return cast(NDArray[Any], column)


def held_open(rows: CSR) -> CSR:
    """Return the rows with their files held open, if they are on disk and the system can read at an offset."""
    return rows.mapped(_held_open)


def read_rows(rows: CSR, wanted: I64Array) -> CSR:
    """`sorts.taken` for rows on disk."""
    distinct = np.unique(wanted[wanted >= 0])
    if not len(distinct):
        return sorts.taken(loaded(rows.run(0, 0)), wanted.clip(max=-1))
    groups = np.split(distinct, np.flatnonzero(np.diff(rows.offsets[distinct] // WINDOW)) + 1)
    found = joined([CSRBlock(0, sorts.taken(loaded(rows.run(own[0], own[-1] + 1)), own - own[0])) for own in groups])
    return sorts.taken(found.rows, np.where(wanted < 0, -1, np.searchsorted(distinct, wanted)))
