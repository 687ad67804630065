"""Alternating least squares (ALS) and top-k by inner product: the contract that `cpu` and `cuda` both keep.

ALS has two sides, the users and the items. A half-step holds one side's factors y fixed. For each row of the other
side it solves the normal equations

    (G + ridge + Σ w y yᵀ) x = Σ t y

for that row's factors x. The sums run over the row's entries, each of which stands for c = (value − shift) × scale.

- Implicit feedback: the weight w is |c| − 1, the target t is max(c, 0), and G is the Gram matrix of all y.
- Explicit ratings: w is 1, t is c, and there is no G.

Cholesky's method can do two more things for explicit ratings:

- *Sample.* G is then a prior: x G x is the penalty of a row x, whose pinned 1 brings in the prior's mean. With the
  matrix on the left factorised as L D Lᵀ, the solution gains L⁻ᵀ D^(−1/2) z. If the *noise* z is normal, with the
  deviation of the ratings' errors, that makes x a draw from its posterior.
- *Threshold.* Of the solution's factors, those with the least x² × (their diagonal entry) are held at 0, the earlier
  of equals first, and the equations are solved again for the rest.

Invariant: a row's result depends on that row alone, bit for bit, however the rows are divided among threads or workers.
"""

import math
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from coresift.kernels.als.starts import RandomStart
from coresift.kernels.distance import ROUNDING, Metric, MetricSpace, Points
from coresift.kernels.hardware import Hardware, ThreadPool, load_backend
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F64Array, I64Array

Factors = Any
"""Rows of float32 on a backend's device (a NumPy or a CuPy array), padded with zeros to `NormalEquations.width`."""
Gram = Any
"""A float64 matrix of shape ``(columns, columns)`` on a backend's device."""

MAX_FACTORS = 1024  # the widest CUDA kernels hold this many, and two bias columns, in shared memory
LANES = 16  # float32 factors in a cache line
MAX_STRIP_LINES = 8  # cache lines of a row that a CPU can hold in registers
MIN_SQUARED_RESIDUAL = 1e-20  # conjugate gradient stops on a row that gets below this, as `implicit` does
MIN_PIVOT_SHARE = 1e-13  # a pivot below this share of its diagonal entry is rounding, and its unknown is set to 0
FIRST_FIELDS = 11  # of `NormalEquations`: those that version 1 of the checkpoints knows


class NormalEquations(NamedTuple):
    """The equations of one side's rows, and how to solve them. The module's docstring has the formula.

    A checkpoint's digest covers their `identity`. A new field goes last, and its default must change no result.
    """

    columns: int
    """The length of a row of factors, with the bias and the pinned column."""
    implicit: bool
    cg_steps: int
    """How many steps of conjugate gradient to take from the given start. 0 solves by Cholesky's method, in float64."""
    shift: float
    scale: float
    ridge: float
    ridge_per_entry: float = 0.0
    """Added to `ridge` once for each of a row's entries."""
    pinned: int = -1
    """The column that stays 1, and so adds the other side's bias to a score; or −1."""
    bias: int = -1
    """The column of this side's bias, whose ridge is `bias_ridge` alone; or −1."""
    bias_ridge: float = 0.0
    shrink: float = 1.0
    """A power of two by which conjugate gradient scales the equations, so that huge confidences fit float32."""
    zeros: int = 0
    """How many of a row's factors hard thresholding holds at 0. It spares the bias."""
    sampled: bool = False
    """Whether G is a prior, and a half-step's start is its noise."""

    @property
    def identity(self) -> list[float]:
        """The fields in order, without the last ones that hold their defaults. So older checkpoints stay valid."""
        size = len(self)
        while size > FIRST_FIELDS and self[size - 1] == self._field_defaults[self._fields[size - 1]]:
            size -= 1
        return list(self[:size])

    @property
    def strips(self) -> tuple[int, int]:
        """The number of strips in a row of factors, and of cache lines in a strip. A strip fits a CPU's registers."""
        strips = -(-self.columns // (LANES * MAX_STRIP_LINES))
        lines = -(-self.columns // (LANES * strips))
        return strips, lines

    @property
    def width(self) -> int:
        """The length of a row of factors once it is padded to whole strips."""
        return math.prod(self.strips) * LANES

    def ridge_table(self) -> F64Array:
        """Return a ``(3, width)`` array: each column's ridge, its ridge for each entry, and 1 if it is an unknown."""
        table = np.zeros((3, self.width))
        table[0, : self.columns], table[1, : self.columns], table[2, : self.columns] = (
            self.ridge,
            self.ridge_per_entry,
            1,
        )
        if self.bias >= 0:
            table[:, self.bias] = self.bias_ridge, 0, 1
        if self.pinned >= 0:
            table[:, self.pinned] = 0
        return table


class Noise(NamedTuple):
    """Normal numbers with a mean of 0. Column j of row i is the draw i × `columns` + j of a stream of `draws`."""

    stream: int
    first_row: int
    columns: int
    deviation: float


class Blocks(NamedTuple):
    """The bounds of consecutive blocks of rows, whose number is a power of two."""

    bounds: I64Array
    on_device: Any
    """The same, uploaded once for all half-steps."""

    @classmethod
    def upload(cls, bounds: I64Array, hardware: Hardware) -> "Blocks":
        return cls(bounds, hardware.upload(bounds))


class Solver(Protocol):
    """One side's ratings, made ready on one device.

    An entry's column is the index of a row of `other`, the fixed side's factors. No row has a column twice.
    """

    def solve(self, gram: Gram, other: Factors, start: Factors, thread_pool: ThreadPool) -> Factors:
        """Take a half-step, and return the new factors. A row without entries gets zeros, but for its pinned column.

        `gram` is G, or empty if there is none. `start` does not change: conjugate gradient begins there, and for
        `sampled` equations it is the noise.
        Nothing is copied from the host but a `gram` that is still there.
        """
        ...

    def losses(self, own: Factors, other: Factors | None, thread_pool: ThreadPool) -> F64Array:
        """Return each row's penalty plus, if `other` is given, its entries' squared error. G's share is left out."""
        ...


class Catalogue(NamedTuple):
    """Float32 rows on the host, to be ranked by their inner product with each query."""

    items: Points
    candidates: I64Array
    """The indices of the rows that may be ranked. They are distinct, and there is at least one."""
    uploaded: Points | None = None
    """The items on the ranker's device, if they are there already."""

    @property
    def nbytes(self) -> int:
        return self.items.nbytes + self.candidates.nbytes

    @property
    def space(self) -> MetricSpace:
        """The metric space in which the pairwise-distance tile computes minus the inner product.

        That is the cosine, about the origin, with an error bias of 0.
        """
        return MetricSpace(Metric.COSINE, self.items.width, np.zeros(self.items.width), 0.0)

    @property
    def error(self) -> float:
        """A bound on how far the tile's score lies from the rounded exact one, for two rows of norm 1."""
        return 2 * (self.items.width + 8) * ROUNDING


class Ranker(Protocol):
    """A `Catalogue` made ready on one device."""

    def best(self, queries: Points, seen: CSR, size: int, thread_pool: ThreadPool) -> I64Array:
        """Return each query's `size` best rows, in any order, as keys of `kernels.rankings`.

        A score is the float64 inner product, rounded to float32. `seen` lists, in ascending order, the rows that each
        query must not get; its values are not used. All arrays are on the host.
        """
        ...


class Backend(Protocol):
    """The functions of the modules `cpu` and `cuda`."""

    def solver(self, hardware: Hardware, rows: CSR, equations: NormalEquations) -> Solver:
        """Prepare one side's ratings, whose offsets are on the host. The entries may be on the device already."""
        ...

    def random_factors(self, hardware: Hardware, start: RandomStart, width: int) -> Factors:
        """Draw factors on the device, padded to `width`."""
        ...

    def fill_noise(self, hardware: Hardware, noise: Noise, out: Factors, thread_pool: ThreadPool) -> None:
        """Overwrite the first `noise.columns` of each row of `out`."""
        ...

    def scratch_bytes(self, hardware: Hardware, rows: CSR, equations: NormalEquations) -> int:
        """Return the memory that a solver takes on the device, beside the factors."""
        ...

    def gram(
        self, hardware: Hardware, factors: Factors, equations: NormalEquations, blocks: Blocks, thread_pool: ThreadPool
    ) -> Gram:
        """Return the Gram matrix Σ y yᵀ of the rows in `blocks`.

        Each block is summed by itself, and the blocks are then added in pairs, so that the order of the sum depends on
        their bounds alone. Conjugate gradient rounds the matrix to float32, so for it the products may be rounded too.
        """
        ...

    def ranker(self, catalogue: Catalogue, hardware: Hardware) -> Ranker:
        """Prepare a catalogue for any number of queries."""
        ...


def get_backend(hardware: Hardware) -> Backend:
    return cast(Backend, load_backend(__name__, hardware))
