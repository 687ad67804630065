"""Tables in Parquet and ``.npy`` files."""

from collections.abc import Collection
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.dispatch.settings import current
from coresift.io import parquet
from coresift.io.tables.table import Table
from coresift.kernels.memory import require

CELLS_AT_ONCE = 1 << 22  # a mapped file may be larger than memory


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Undo the encodings that Arrow's functions do not all take."""
    if pa.types.is_dictionary(column.type):
        return column.cast(column.type.value_type)
    if isinstance(column.type, pa.FixedShapeTensorType):
        return column.cast(column.type.storage_type)
    wider = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary(), pa.float16(): pa.float32()}
    return column.cast(wider.get(column.type, column.type))


def read_parquet(path: Path) -> Table:
    with parquet.opened(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        size = sum(max(group.total_byte_size, group.num_rows * group.num_columns) for group in groups)
        require(size, current().free_memory(), f"{path}: reading {file.metadata.num_rows:,} rows")
        table = file.read()
        table.validate(full=True)
    return Table(path, table.column_names, [decoded(column) for column in table.columns], len(table))


def _arrow(values: NDArray[Any]) -> pa.ChunkedArray:
    values = values.astype(values.dtype.newbyteorder("="))
    flat = pa.array(values.ravel())
    return decoded(
        pa.chunked_array([pa.FixedSizeListArray.from_arrays(flat, values[0].size) if values.ndim > 1 else flat])
    )


class ArrayTable(Table):
    """A mapped matrix, which is not copied if all of it is used."""

    def __init__(self, path: Path, array: NDArray[Any]) -> None:
        super().__init__(path, None, array.T, len(array))
        self._array = array

    def column(self, i: int) -> pa.ChunkedArray:
        return _arrow(self._array[:, i])

    def is_numeric(self, i: int) -> bool:
        return True

    def matrix(self, places: list[int]) -> NDArray[Any]:
        matrix = self._array
        if places != list(range(len(self.names))):
            size = len(self) * len(places) * matrix.itemsize
            require(size, current().free_memory(), f"{self.path}: holding {len(places):,} of its columns")
            matrix = matrix.take(places, axis=1)
        step = max(1, CELLS_AT_ONCE // len(places))
        for first in range(0, len(self), step):
            if not (finite := np.isfinite(matrix[first : first + step])).all():
                row, i = np.argwhere(~finite)[0] + (first, 0)
                raise self.error(row, places[i], f"expected a finite number, but found {matrix[row, i]}")
        return matrix

    def take(self, rows: NDArray[np.int64], places: list[int], labels: Collection[int]) -> pa.Table:
        return pa.table(
            [_arrow(column) for column in self._array[rows].T[places]], names=[self.names[i] for i in places]
        )


def read_npy(path: Path) -> Table:
    with path.open("rb") as file:
        if file.read(len(np.lib.format.MAGIC_PREFIX)) != np.lib.format.MAGIC_PREFIX:
            raise ValueError(f"{path}: not a .npy file; write one array with numpy.save")
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, OverflowError, SyntaxError, TokenError) as error:
        raise ValueError(f"{path}: is truncated, or holds Python objects, which are never loaded ({error})") from error
    if array.dtype.names and array.ndim == 1 and len(array):
        return Table(path, list(array.dtype.names), [_arrow(array[name]) for name in array.dtype.names], len(array))
    if not array.size or array.ndim not in (1, 2):
        raise ValueError(f"{path}: expected rows and columns, but the array has shape {array.shape}")
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise ValueError(f"{path}: expected real numbers of up to 64 bits, but the array holds {array.dtype}")
    return ArrayTable(path, array.reshape(len(array), -1))
