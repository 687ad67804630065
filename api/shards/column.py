"""A column of numbers in a file, which is mapped only while a stretch of it is in use."""

import dataclasses
import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclasses.dataclass(frozen=True)
class Column:
    """A slice of it is a Column too, and ``numpy.asarray`` maps it. The pages go when that array does."""

    path: Path
    dtype: np.dtype[Any]
    first: int
    last: int

    def __len__(self) -> int:
        return self.last - self.first

    @property
    def nbytes(self) -> int:
        return len(self) * self.dtype.itemsize

    def __getitem__(self, some: slice) -> "Column":
        kept = range(self.first, self.last)[some]
        return Column(self.path, self.dtype, kept.start, kept.start + len(kept))

    def _mapped(self, access: int) -> NDArray[Any]:
        if not len(self):
            return np.empty(0, self.dtype)
        begin, end = self.first * self.dtype.itemsize, self.last * self.dtype.itemsize
        skipped = begin % mmap.ALLOCATIONGRANULARITY
        try:
            file = self.path.open("rb")
        except FileNotFoundError as error:
            raise ValueError(f"{self.path}: the shard file is missing; each worker must see it at this path") from error
        with file:
            if os.fstat(file.fileno()).st_size < end:
                raise ValueError(f"{self.path}: the shard file is cut off")
            pages = mmap.mmap(file.fileno(), end - begin + skipped, access=access, offset=begin - skipped)
        return np.frombuffer(pages, self.dtype, offset=skipped)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """Read every page now, so that a thread that loads ahead waits for the disk, and not one that computes."""
        array = self._mapped(mmap.ACCESS_COPY)  # writable, since kernels would be compiled again for another kind
        array.view(np.uint8)[:: mmap.PAGESIZE].max(initial=0)
        return array.copy() if copy else array

    def on_demand(self) -> NDArray[Any]:
        """Return a read-only array, of any size, whose pages are read when they are touched."""
        return self._mapped(mmap.ACCESS_READ)


def release(array: NDArray[Any]) -> None:
    """Give back the pages that an array from `Column.on_demand` has read. Any other array stays as it is."""
    pages = getattr(array.base, "obj", array.base)
    if isinstance(pages, mmap.mmap) and memoryview(pages).readonly and hasattr(mmap, "MADV_DONTNEED"):
        pages.madvise(mmap.MADV_DONTNEED)
