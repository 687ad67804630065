"""Arrays in temporary files, for what does not fit the memory limit.

Such an array is *mapped*: the system keeps in memory the pages that it has room for, and takes them back when it needs
them. The file has no name, and goes with the last view of the array.
"""

import math
import mmap
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from coresift.kernels.memory import size_text

PIECE_BYTES = 2**17  # of the rows that are worked on at once: too few to count against a memory limit


class _Map(mmap.mmap):
    """Tells our maps from a caller's."""


def mapped(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return zeros in a temporary file. Its space is reserved, since a full disk would later kill the process."""
    size = max(math.prod(shape) * np.dtype(dtype).itemsize, 1)
    try:
        with tempfile.TemporaryFile() as file:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            else:
                file.truncate(size)
            return np.ndarray(shape, dtype, _Map(file.fileno(), size))
    except OSError as error:
        raise OSError(
            error.errno,
            f"{size_text(size)} that do not fit in memory cannot go to {tempfile.gettempdir()} either "
            f"({error.strerror}); set TMPDIR to another folder, or raise memory_limit",
        ) from error


def is_mapped(array: Any) -> bool:
    """Return whether this is a view of what `mapped` gave."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, _Map)


def zeros_beside(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Return zeros of the type of `array`: mapped if that is, and otherwise in memory."""
    return mapped(shape, array.dtype) if is_mapped(array) else np.zeros(shape, array.dtype)


def copy_of(array: NDArray[Any]) -> NDArray[Any]:
    """Return a contiguous copy: mapped if `array` is, and otherwise in memory."""
    out = zeros_beside(array, array.shape)
    out[...] = array
    return out


def extended(array: NDArray[Any], n_rows: int) -> NDArray[Any]:
    """Return a copy with zeros up to `n_rows`: mapped if `array` is, and otherwise in memory."""
    out = zeros_beside(array, (n_rows, *array.shape[1:]))
    out[: len(array)] = array
    return out


def row_pieces(array: NDArray[Any], piece_bytes: int = PIECE_BYTES) -> Iterator[slice]:
    """Cut the rows of a matrix into pieces of at most `piece_bytes`, or of one row."""
    height = max(piece_bytes // max(array[:1].nbytes, 1), 1)
    return (slice(top, min(top + height, len(array))) for top in range(0, len(array), height))
