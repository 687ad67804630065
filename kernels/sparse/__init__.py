"""Compressed sparse rows (CSR), which hold graphs, ratings and sets alike.

This file has the types. `sorts` builds and reorders them, `rows` computes on each row, and `cuts` divides rows by work.
All those run on the host. `Backend` is the contract of `cpu` and `cuda`, for the sorts that a device does itself.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.hardware import Hardware, load_backend
from coresift.kernels.types import I64Array, U32Array, Vertices

MAX_VERTICES = 2**31 - 1
"""Vertex numbers, and the sum of the weights that one source reaches, fit 31 bits."""


class COO(NamedTuple):
    """The entries of a sparse matrix in any order, as coordinates. Repeats are allowed."""

    rows: U32Array
    columns: U32Array
    values: NDArray[Any]
    """One for each entry, or none at all."""


class CSR(NamedTuple):
    """A sparse matrix. Row i has the entries from ``offsets[i]`` up to ``offsets[i + 1]``."""

    offsets: I64Array
    columns: U32Array
    values: NDArray[Any]
    """One for each entry, or none at all. ALS takes float32."""

    @property
    def n(self) -> int:
        """The number of rows."""
        return len(self.offsets) - 1

    @property
    def counts(self) -> I64Array:
        """The number of entries in each row."""
        return np.diff(self.offsets)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    def mapped(self, function: Callable[[NDArray[Any]], Any]) -> "CSR":
        """Apply a function, such as an upload, to each of the three arrays."""
        return CSR(function(self.offsets), function(self.columns), function(self.values))

    def run(self, first: int, last: int) -> "CSR":
        """Return the rows from `first` up to `last`, without copying their entries."""
        entries = slice(self.offsets[first], self.offsets[last])
        return CSR(self.offsets[first : last + 1] - entries.start, self.columns[entries], self.values[entries])


class CSRBlock(NamedTuple):
    """Consecutive rows of a larger matrix: those from `first` up to `last`."""

    first: int
    rows: CSR

    @property
    def last(self) -> int:
        return self.first + self.rows.n


class MutableCSR(NamedTuple):
    """Neighbour lists: row ``v`` is ``targets[begin[v]:end[v]]``. Gaps between rows let edges change in place."""

    begin: NDArray[np.uint64]
    end: NDArray[np.uint64]
    targets: Vertices

    @property
    def degrees(self) -> I64Array:
        return (self.end - self.begin).view(np.int64)


class Backend(Protocol):
    """What `cpu` and `cuda` each provide."""

    TRANSPOSING_BYTES: int
    """The memory that `with_transpose` takes for each entry, beside its results."""

    def with_transpose(self, hardware: Hardware, rows: CSR, offsets: I64Array) -> tuple[CSR, CSR]:
        """Return float32 rows and their `sorts.transposed`, both with entries on the device and offsets on the host.

        `rows` are on the host, and `offsets` are the `sorts.offsets_of` their columns.
        """
        ...

    def distinct(self, hardware: Hardware, rows: CSR, n_columns: int, adding: bool) -> CSR:
        """Return `sorts.distinct` of float32 rows. Both they and the result are on the host."""
        ...


def get_backend(hardware: Hardware) -> Backend:
    return cast(Backend, load_backend(__name__, hardware))
