"""What every table offers, whatever file it came from."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.dispatch.settings import current
from coresift.io.text import true_where
from coresift.kernels.memory import require

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


class Table:
    """Columns by their place. As it stands, this serves Arrow's typed columns."""

    def __init__(self, path: Path, header: list[str] | None, columns: Any, rows: int) -> None:
        if not rows:
            raise ValueError(f"{path}: has no rows")
        self.path, self.header, self._columns, self._rows = path, header, columns, rows
        self.names = [name or str(i) for i, name in enumerate(header or [""] * len(columns))]
        self.notes: list[str] = []
        """What the reader passed over, for the user to check."""

    def __len__(self) -> int:
        return self._rows

    def place(self, row: int) -> str:
        return f"row {row}"

    def title(self, i: int) -> str:
        return f"column {self.header[i]!r}" if self.header and self.header[i] else f"column {i}"

    def error(self, row: int, i: int, problem: str) -> ValueError:
        return ValueError(f"{self.path}, {self.place(row)}, {self.title(i)}: {problem}")

    def refuse(self, bad: NDArray[np.bool_], i: int, problem: str) -> None:
        """Raise for the first bad row, if there is one."""
        if bad.any():
            raise self.error(int(bad.argmax()), i, problem)

    def column(self, i: int) -> pa.ChunkedArray:
        return self._columns[i]

    def is_blank(self, i: int) -> bool:
        """Say whether a column has neither name nor values, as after a separator that ends each line."""
        return False

    def is_numeric(self, i: int) -> bool:
        """Say whether a column is meant as numbers, even if some of its cells are not."""
        kind = self.column(i).type
        return _is_number(kind.value_type if is_list(kind) else kind)

    def values(self, i: int) -> NDArray[Any]:
        """Return a column as numbers, with NaN where there is none. A column of lists gives a matrix."""
        column = self.column(i)
        values = pc.list_flatten(column) if is_list(column.type) else column
        if not (_is_number(values.type) or pa.types.is_boolean(values.type)):
            holds = "text" if is_text(values.type) else f"values of type {values.type}"
            raise ValueError(f"{self.path}: {self.title(i)} holds {holds}, not numbers")
        if values.null_count or pa.types.is_decimal(values.type):
            values = values.cast(pa.float64(), safe=False)
        if not is_list(column.type):
            return np.asarray(values)
        self.refuse(true_where(column.is_null()), i, "the list is missing")
        lengths = np.asarray(pc.list_value_length(column))
        usual = int(np.bincount(lengths).argmax()) or int(lengths.max()) or 1
        self.refuse(lengths != usual, i, f"expected a list of {usual} numbers")
        return np.asarray(values).reshape(len(self), usual)

    def numbers(self, i: int) -> NDArray[Any]:
        """Return `values`, all of which must be finite."""
        values = self.values(i)
        bad = ~np.isfinite(values).reshape(len(self), -1).all(axis=1)
        self.refuse(bad, i, "expected a finite number, but found NaN, infinity or no value")
        return values

    def matrix(self, places: list[int]) -> NDArray[Any]:
        """Return columns side by side, as float32 if that holds them exactly."""
        columns = [self.numbers(i).reshape(len(self), -1) for i in places]
        kind = np.result_type(np.float32, *{column.dtype for column in columns})
        size = kind.itemsize * sum(column.size for column in columns)
        require(size, current().free_memory(), f"{self.path}: holding its numbers")
        return np.concatenate(columns, axis=1, dtype=kind)

    def labels(self, i: int) -> pa.Array:
        """Return a column of ids or groups, spelled as a user would type them."""
        column = self.column(i)
        if pa.types.is_nested(column.type):
            raise ValueError(f"{self.path}: {self.title(i)} holds values of type {column.type}, not labels")
        text = column.cast(pa.large_string()).combine_chunks()
        self.refuse(true_where(column.is_null(nan_is_null=True)), i, "the value is missing")
        self.refuse(true_where(pc.equal(text, "")), i, "the value is missing")
        return text

    def take(self, rows: NDArray[np.int64], places: list[int], labels: Collection[int]) -> pa.Table:
        """Return cells unchanged. The columns in `labels` hold no quantities, whatever they look like."""
        return pa.table([self.column(i).take(rows) for i in places], names=[self.names[i] for i in places])
