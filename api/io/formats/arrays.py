"""NumPy's ``.npy``, which is mapped, and ``.npz``. Neither may hold Python objects, since those are pickles."""

import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data.errors import InputError
from coresift.data.table import SAMPLE_ROWS, Source, Table, arrow_column, typed_table
from coresift.dispatch.settings import current
from coresift.io.text import ARCHIVE_ERRORS, BLOCK_BYTES, TextFile, choose_member
from coresift.kernels.memory import MemoryLimitError


def source_of_array(path: Path, array: NDArray[Any]) -> Source:
    names = list(array.dtype.names or ()) if array.ndim == 1 else []
    if not array.size or array.ndim not in (1, 2):
        raise InputError(f"expected rows and columns, but the array has shape {array.shape}", file=path)
    if not names and (array.dtype.kind not in "biuf" or array.itemsize > 8):
        raise InputError(f"expected real numbers of up to 64 bits, but the array holds {array.dtype}", file=path)
    array = array if names else array.reshape(len(array), -1)

    def table(first: int, n_rows: int, used: list[int]) -> Table:
        rows = array[first : first + n_rows]
        try:
            columns = {i: arrow_column(rows[names[i]] if names else rows[:, i]) for i in used}
        except (pa.ArrowException, UnicodeError) as error:
            raise InputError(f"has a field of a type that is not supported ({error})", file=path) from error
        return typed_table(path, names or None, columns, len(rows), first)

    def read(used: list[int]) -> Iterator[Table]:
        step = min(BLOCK_BYTES, current().free_memory() // 100) // array[:1].nbytes + 1
        return (table(first, step, used) for first in range(0, len(array), step))

    sample = table(0, SAMPLE_ROWS, list(range(len(names) or array.shape[1])))
    return Source(sample, read, n_rows=len(array), array=None if names else array)


def _unpacked(path: Path, member: str | None) -> NDArray[Any]:
    """Return an archive's only array, or its only matrix."""
    with zipfile.ZipFile(path) as archive:
        sizes = {info.filename.removesuffix(".npy"): info.file_size for info in archive.infolist()}
    if not member and {"format", "shape", "data"} < set(sizes):
        problem = "holds a SciPy sparse matrix; in Python, pass what scipy.sparse.load_npz returns"
        raise InputError(problem, file=path)
    wanted = [member] if member in sizes else list(sizes)
    current().require(sum(sizes[name] for name in wanted), f"{path}: unpacking it")
    with np.load(path, allow_pickle=False) as archive:
        arrays = {name: np.asarray(archive[name]) for name in wanted}
    matrices = [name for name, array in arrays.items() if array.ndim == 2]
    return arrays[choose_member(path, matrices if len(matrices) == 1 and not member else wanted, member)]


def open_source(file: TextFile, name: str) -> Source:
    path = file.path
    with path.open("rb") as opened:
        if not opened.read(6).startswith(b"PK" if name == "npz" else np.lib.format.MAGIC_PREFIX):
            raise InputError(
                f"not a .{name} file, as numpy.{'savez' if name == 'npz' else 'save'} writes it", file=path
            )
    try:
        with warnings.catch_warnings(action="ignore"):  # of old or odd headers
            array = _unpacked(path, file.options.member) if name == "npz" else np.load(path, "r", allow_pickle=False)
    except (InputError, MemoryLimitError):
        raise
    except (*ARCHIVE_ERRORS, ValueError, TypeError, MemoryError, OverflowError, SyntaxError, TokenError) as error:
        raise InputError(f"is damaged, or holds Python objects, which are never loaded ({error})", file=path) from error
    return source_of_array(path, array)
