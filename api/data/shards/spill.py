"""A column of numbers in a scratch file, written and read in runs."""

import io
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ENTRY = struct.Struct("16sq")  # a run's dtype and length


class Spill:
    """A column that is appended to in runs, which may differ in dtype.

    Their dtypes and lengths are in a second file, the index, since that list grows with the column.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._index = path.with_name(f"{path.name}.index")
        self.dtypes: set[np.dtype[Any]] = set()
        self.size = 0
        for file in (self._path, self._index):
            file.write_bytes(b"")

    def append(self, run: NDArray[Any]) -> None:
        with self._path.open("ab") as data, self._index.open("ab") as index:
            data.write(np.ascontiguousarray(run).view(np.uint8).data)
            index.write(_ENTRY.pack(run.dtype.str.encode(), len(run)))
        self.dtypes.add(run.dtype)
        self.size += len(run)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        """Yield the runs as they were appended."""
        with self._path.open("rb") as data, self._index.open("rb") as index:
            while entry := index.read(_ENTRY.size):
                dtype, count = _ENTRY.unpack(entry)
                yield self._read_run(data, np.dtype(dtype.rstrip(b"\0").decode()), count)

    def runs(self, size: int) -> Iterator[NDArray[Any]]:
        """Yield a column of one dtype in runs of `size`."""
        with self._path.open("rb") as data:
            for first in range(0, self.size, size):
                (dtype,) = self.dtypes
                yield self._read_run(data, dtype, min(size, self.size - first))

    def _read_run(self, data: io.BufferedReader, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        run = np.empty(count, dtype)
        if data.readinto(run.view(np.uint8).data) != run.nbytes:
            raise OSError(f"{self._path}: the scratch file was cut short")
        return run

    def converted(self, convert: Callable[[NDArray[Any]], NDArray[Any]]) -> "Spill":
        """Return the column with each run converted, and delete this one."""
        result = Spill(self._path.with_name(f"{self._path.name}.converted"))
        for run in self:
            result.append(convert(run))
        for file in (self._path, self._index):
            file.unlink()
        return result
