"""Alternating least squares and top-k scoring: the contract that `cpu` and `cuda` both keep.

A half-step holds one side's factors y fixed. For each row of the other side it solves

    (G + ridge + Σ w y yᵀ) x = Σ t y,

summed over the row's entries. An entry stands for c = (value − shift) × scale. For implicit feedback w = |c| − 1,
t = max(c, 0), and G is the Gram matrix of all y. For explicit ratings w = 1, t = c, and there is no G.

A row's result depends on that row alone, bit for bit, however the rows are shared out.
"""

import math
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from coresift.kernels.distance import ROUNDING, Metric, MetricSpace, Points
from coresift.kernels.hardware import Hardware, ThreadPool, load_backend
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F64Array, I64Array

Factors = Any
"""Rows of float32 on a twin's device, padded with zeros to `NormalEquations.width`."""

MOST_FACTORS = 1024
LANES = 16  # factors in a cache line
MOST_LINES = 8  # in a strip, which a CPU holds in registers
SETTLED = 1e-20  # conjugate gradient leaves a row whose squared residual is smaller, as `implicit` does
SINGULAR = 1e-13  # a pivot below this share of its diagonal entry is rounding, and its unknown is set to 0


class NormalEquations(NamedTuple):
    """The equations of one side's rows, and how to solve them."""

    columns: int
    implicit: bool
    steps: int
    """Of conjugate gradient, from the given start. 0 is Cholesky's method, in float64."""
    shift: float
    scale: float
    ridge: float
    ridge_per_entry: float = 0.0
    pinned: int = -1
    """The column that stays 1, and so adds the other side's bias."""
    bias: int = -1
    """The column whose ridge is `bias_ridge` alone."""
    bias_ridge: float = 0.0
    shrink: float = 1.0
    """A power of two by which conjugate gradient scales both sides, so that huge confidences fit float32."""

    @property
    def strips(self) -> tuple[int, int]:
        """A row of factors is so many strips of so many cache lines."""
        strips = -(-self.columns // (LANES * MOST_LINES))
        return strips, -(-self.columns // (LANES * strips))

    @property
    def width(self) -> int:
        return math.prod(self.strips) * LANES

    def terms(self) -> F64Array:
        """Return three numbers for each column: its ridge, its ridge for each entry, and 1 if it is an unknown."""
        terms, place = np.zeros((3, self.width)), np.arange(self.width)
        terms[:, : self.columns] = np.array([[self.ridge], [self.ridge_per_entry], [1]])
        terms[:, place == self.bias] = np.array([[self.bias_ridge], [0], [1]])
        terms[:, place == self.pinned] = 0
        return terms


class Solver(Protocol):
    """Rows made ready on one device. Their columns are rows of `other`, each at most once in a row."""

    def solve(self, gram: F64Array, other: Factors, start: Factors, thread_pool: ThreadPool) -> Factors:
        """Return new factors. `gram` is ``(columns, columns)``, or empty. A row without entries has zeros."""
        ...

    def losses(self, own: Factors, other: Factors | None, thread_pool: ThreadPool) -> F64Array:
        """Return each row's penalty and, given `other`, its entries' squared error. G's share is left out."""
        ...


class Catalogue(NamedTuple):
    """Float32 rows to rank by inner product, on the host."""

    items: Points
    among: I64Array
    """The distinct rows that may be ranked: at least one."""

    @property
    def nbytes(self) -> int:
        return self.items.nbytes + self.among.nbytes

    @property
    def space(self) -> MetricSpace:
        """In it, and with a lean of 0, the distance tile sums minus the inner product."""
        return MetricSpace(Metric.COSINE, self.items.width, np.zeros(self.items.width), 0.0)

    @property
    def error(self) -> float:
        """Times both rows' lengths, a bound on how far the tile lies from the rounded exact score."""
        return 2 * (self.items.width + 8) * ROUNDING


class Ranker(Protocol):
    """A catalogue made ready on one device."""

    def best(self, queries: Points, seen: CSR, size: int, thread_pool: ThreadPool) -> I64Array:
        """Return the `rankings` keys of each query's `size` best rows, in any order. All arrays are on the host.

        A score is the float64 inner product, rounded to float32. `seen` lists, in ascending order, the rows that each
        query must not get; its values are not used.
        """
        ...


class Backend(Protocol):
    """The functions of `cpu` and of `cuda`."""

    def solver(self, hardware: Hardware, rows: CSR, system: NormalEquations) -> Solver:
        """`rows` are on the host."""
        ...

    def scratch_bytes(self, hardware: Hardware, rows: CSR, system: NormalEquations) -> int:
        """Return the memory that a solver takes on the device, beside the factors."""
        ...

    def gram(
        self, hardware: Hardware, factors: Factors, columns: int, bounds: I64Array, thread_pool: ThreadPool
    ) -> F64Array:
        """Sum y yᵀ in float64 within each block of rows, and then the blocks in pairs. They number a power of two."""
        ...

    def ranker(self, catalogue: Catalogue, hardware: Hardware) -> Ranker: ...


def get_backend(hardware: Hardware) -> Backend:
    return cast(Backend, load_backend(__name__, hardware))
