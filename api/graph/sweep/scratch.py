"""A column in a temporary file, of which any range can be read and written."""

import contextlib
import math
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


@contextlib.contextmanager
def naming_the_folder() -> Iterator[None]:
    """Say where the files of a working copy are, if they cannot be written."""
    try:
        yield
    except OSError as error:
        if error.filename or not error.errno or "TMPDIR" in str(error):
            raise
        problem = f"the working copy of the edges cannot go to {tempfile.gettempdir()} ({error.strerror})"
        raise OSError(error.errno, f"{problem}; set TMPDIR to another folder, or raise memory_limit") from error


def as_bytes(rows: NDArray[Any]) -> NDArray[np.uint8]:
    """Return a flat view of a contiguous array."""
    return rows.reshape(-1).view(np.uint8)


class ScratchColumn:
    """The file has no name, so not even a killed process leaves it behind. One thread may use it at a time."""

    def __init__(self, dtype: DTypeLike, row_shape: tuple[int, ...] = ()) -> None:
        self._dtype, self._row_shape = np.dtype(dtype), row_shape
        self._row_bytes = self._dtype.itemsize * math.prod(row_shape)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def empty(self, size: int) -> NDArray[Any]:
        """Return a buffer for so many rows."""
        return np.empty((size, *self._row_shape), self._dtype)

    def write(self, first: int, rows: NDArray[Any]) -> None:
        self._file.seek(first * self._row_bytes)
        self._file.write(as_bytes(np.ascontiguousarray(rows, self._dtype)).data)

    def read_into(self, first: int, out: NDArray[Any]) -> None:
        self._file.seek(first * self._row_bytes)
        if self._file.readinto(as_bytes(out).data) != out.nbytes:
            raise OSError("a file of the working copy was cut short")

    def read(self, first: int, last: int) -> NDArray[Any]:
        out = self.empty(last - first)
        self.read_into(first, out)
        return out

    def close(self) -> None:
        with contextlib.suppress(OSError):  # what a full disk refused is not needed any more
            self._file.close()
