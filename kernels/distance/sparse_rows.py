"""Sparse rows under the Euclidean metrics, cosine and Jaccard, and what `cpu` and `cuda` provide for them.

All four follow from inner products. A row's products with many others come from their *postings*: for each column, the
rows that have it. So a pair costs only the columns that it shares. Where a squared distance is so small beside the
norms that it has cancelled, it is computed again from the differences.
"""

import dataclasses
import functools
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from coresift.kernels.distance import Array, Metric, Points, get_backend
from coresift.kernels.gpu import Gpu
from coresift.kernels.hardware import Cpu, Hardware, ThreadPool
from coresift.kernels.types import I64Array

METRICS = (Metric.EUCLIDEAN, Metric.SQEUCLIDEAN, Metric.COSINE, Metric.JACCARD)
CANCELLED = 2.0**-7  # of the squared norms: a larger squared distance is right to within `NEARER`
ENTRY_BYTES = 48  # in the rows and in the postings, and while those are sorted


class Rows(NamedTuple):
    """A CSR matrix on a device, whose columns ascend in each row."""

    offsets: Array
    columns: Array
    values: Array
    squares: Array
    """Each row's squared norm."""


class Postings(NamedTuple):
    """On a device: the column ``used[c]`` has the entries from ``offsets[c]`` up to ``offsets[c + 1]``."""

    used: Array
    offsets: Array
    rows: Array
    values: Array


@dataclasses.dataclass(frozen=True, eq=False)
class SparsePoints(Points):
    """`rows` is a SciPy CSR array in float64, on the host: of unit rows for cosine, and of ones for Jaccard.

    `scale` holds their squared norms. Both go to the `hardware` when a kernel first needs them.
    """

    hardware: Hardware = Cpu()  # noqa: RUF009

    def __reduce__(self) -> tuple[Any, ...]:
        return SparsePoints, (self.rows, self.scale, True)

    @property
    def width(self) -> int:
        """As many dense columns would take about the time and the memory of a row."""
        return ENTRY_BYTES // 8 * int(self.rows.nnz) // max(len(self), 1) + 1

    @property
    def nbytes(self) -> int:
        return ENTRY_BYTES * int(self.rows.nnz) + 16 * len(self)

    @property
    def device_id(self) -> None:
        return None

    def take(self, rows: slice | I64Array) -> "SparsePoints":
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        return SparsePoints(self.rows[rows], self.scale[rows], True, self.hardware)

    def on(self, hardware: Hardware) -> "SparsePoints":
        own, other = (each.index if isinstance(each, Gpu) else None for each in (self.hardware, hardware))
        return self if own == other else dataclasses.replace(self, hardware=hardware)

    def part(self, hardware: Hardware, rows: slice) -> "SparsePoints":
        return self.take(rows)

    def bytes_to_reach(self, hardware: Hardware) -> int:
        return self.nbytes

    @functools.cached_property
    def by_row(self) -> Rows:
        rows = self.rows
        arrays = rows.indptr.astype(np.int64), rows.indices.astype(np.uint32), rows.data, self.scale
        return Rows(*map(self.hardware.upload, arrays))

    @functools.cached_property
    def postings(self) -> Postings:
        rows = self.rows
        order = np.argsort(rows.indices.astype(np.min_scalar_type(rows.shape[1])), kind="stable")
        columns = rows.indices[order].astype(np.int64)
        firsts = np.flatnonzero(np.diff(columns, prepend=-1))
        owners = np.repeat(np.arange(len(self), dtype=np.uint32), np.diff(rows.indptr))
        arrays = columns[firsts].astype(np.uint32), np.append(firsts, len(order)), owners[order], rows.data[order]
        return Postings(*map(self.hardware.upload, arrays))


class Backend(Protocol):
    def sparse_pairs(
        self,
        hardware: Hardware,
        metric: Metric,
        a: SparsePoints,
        rows: I64Array,
        b: SparsePoints,
        thread_pool: ThreadPool,
    ) -> Array:
        """Return, on the device, the distances from some `rows` of `a` to all of `b`. Both are on that device."""
        ...


def sparse_pairs(
    hardware: Hardware, metric: Metric, a: Points, rows: I64Array, b: Points, thread_pool: ThreadPool
) -> Array:
    assert isinstance(a, SparsePoints)
    assert isinstance(b, SparsePoints)
    backend = cast(Backend, get_backend(hardware))
    return backend.sparse_pairs(hardware, metric, a.on(hardware), rows, b.on(hardware), thread_pool)
