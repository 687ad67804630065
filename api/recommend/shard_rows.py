"""Reads users' ratings from shard files. A model that was fitted on shards leaves its `History` there."""

import functools
import os
import weakref
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.streaming import load_rows
from coresift.data.shards.column import Column, ShardFile, Stamp, checksums_by
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import I64Array
from coresift.recommend.rating_rows import stack_rows

WINDOW = 2**15  # entries: rows that begin in the same window are fetched by one read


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
        """Verify the checksums, unless the file is unchanged since they last passed. Return its stamp."""
        stamp = self.stamp()
        if stamp != self.passed:
            for shard, crc in enumerate(checksums_by(functools.partial(os.pread, self._descriptor), self.bounds)):
                if crc != self.crcs[shard]:
                    raise ValueError(
                        f"{self.path}: shard {shard} was altered or cut off since the fit, and fails its checksum; "
                        "the model reads what each user has rated from it"
                    )
            self.passed = stamp
        return stamp

    def read_into(self, out: NDArray[np.uint8], offset: int) -> None:
        stamp = self.checked()
        done = 0
        while done < len(out):
            size = os.preadv(self._descriptor, [out[done:].data], offset + done)
            if not size:
                break
            done += size
        if done < len(out) or self.stamp() != stamp:  # the file changed during the read
            self.checked()
            super().read_into(out, offset)


def _hold_column_open(column: Any) -> NDArray[Any]:
    if isinstance(column, Column) and len(column) and hasattr(os, "preadv"):
        column = Column(_OpenFile(column.file), column.dtype, column.first, column.last)
    return cast(NDArray[Any], column)


def hold_open(rows: CSR) -> CSR:
    """Return the rows with their files held open, if they are on disk and the system can read at an offset."""
    return rows.mapped(_hold_column_open)


def read_rows(rows: CSR, indices: I64Array) -> CSR:
    """Load some rows of a matrix on disk, in the order of `indices`. The index −1 gives an empty row."""
    distinct = np.unique(indices[indices >= 0])
    if not len(distinct):
        return sorts.take_rows(load_rows(rows.run(0, 0)), indices.clip(max=-1))
    groups = np.split(distinct, np.flatnonzero(np.diff(rows.offsets[distinct] // WINDOW)) + 1)
    found = stack_rows(
        [sorts.take_rows(load_rows(rows.run(group[0], group[-1] + 1)), group - group[0]) for group in groups]
    )
    return sorts.take_rows(found, np.where(indices < 0, -1, np.searchsorted(distinct, indices)))
