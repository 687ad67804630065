"""Sums of distances in a graph with small separators: the contract that the `cpu` and `cuda` backends both keep.

`host` builds a customizable contraction hierarchy (Dibbelt, Strasser and Wagner, JEA 2016). In it, every arc joins a
vertex to an ancestor in the *elimination tree*, and some shortest path between any two vertices first climbs and then
descends. So a search climbs from its source to the root, and then *sweeps* the tree from the top (PHAST: Delling,
Goldberg, Nowatzyk and Werneck, IPDPS 2011). Vertices are numbered in preorder, and a vertex needs only the distances of
its ancestors. A sweep therefore holds one distance for each depth, and stays in cache.

Sums are float64. The rows of a result add up without rounding, so no order of batches, parts or atomics changes a bit.
"""

from typing import NamedTuple, Protocol, cast

import numpy as np

from coresift.kernels.bfs import Tick
from coresift.kernels.hardware import Hardware, load_backend
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F64Array, U32Array, Vertices

BATCH = 256
"""Symmetric sweeps are cut at multiples of this."""

WHOLE, COARSE, FINE = range(3)
"""The columns of an array of sums. `Terms` says what they hold."""


class Tree(NamedTuple):
    """An elimination forest in preorder, with one tree for each weak component."""

    parent: Vertices
    """A root is its own parent."""
    root: Vertices
    end: Vertices
    """The subtree of v is ``range(v, end[v])``."""
    depth: U32Array


class Hierarchy(NamedTuple):
    """A contracted graph. Row v of each `CSR` lists ancestors of v by their depths, with lengths as its values.

    The lengths are float32 if every distance is exact in that type, and otherwise float64.
    """

    tree: Tree
    weight: F64Array
    """How many vertices each vertex stands for."""
    upward: CSR
    """The arcs from v."""
    downward: CSR
    """The arcs into v. In an undirected graph, this is the same object as `upward`."""
    gates: CSR
    """For some large subtrees, all the vertices through which a path can enter them. It has no values."""
    longest: float
    """A bound on the finite distances."""

    @property
    def n(self) -> int:
        return len(self.weight)

    @property
    def directed(self) -> bool:
        return self.upward is not self.downward

    @property
    def height(self) -> int:
        return int(self.tree.depth.max()) + 1

    @property
    def nbytes(self) -> int:
        arrays = (*self.tree, self.weight, *self.gates)
        return sum(array.nbytes for array in arrays) + self.upward.nbytes * self.directed + self.downward.nbytes


class Terms(NamedTuple):
    """What a vertex at a distance d of at most `cutoff` adds to a source's sums, times its own weight.

    For farness it adds 1 to `WHOLE`, unless it is the source, and d to the sum of `COARSE` and `FINE`. For `harmonic`
    sums it adds 1 / d to the sum of all three, or ``unit // d`` if there is a `unit`; a distance of 0 adds nothing.
    """

    harmonic: bool
    unit: float
    cutoff: float
    """A finite number."""
    coarse: float
    """The `rounder` of the first two columns."""
    fine: float
    """That of the last, or 0 if its terms need no rounding."""


def is_whole(lengths: F64Array) -> bool:
    return bool((lengths == np.floor(lengths)).all())


def rounder(bound: float) -> tuple[float, float]:
    """Return a *rounder* r and its step: ``(x + r) - r`` is x, rounded to a multiple of the step.

    Such multiples add up exactly in any order, as long as their sums stay within `bound`.
    """
    step = float(np.ldexp(1.0, np.frexp(bound)[1] - 51))
    return 1.5 * 2**52 * step, step


class Sweeper(Protocol):
    """A `Hierarchy` that has been loaded on one device, with the `Terms` to sum. Several threads may share it."""

    def source_sums(self, sources: Vertices, tick: Tick) -> F64Array:
        """Return the sums of distinct, ascending `sources`, as a ``(len(sources), 3)`` array.

        `tick` is called about every 0.2 s, or sooner, with the number of sources newly finished. It may raise.
        """
        ...

    def pair_sums(self, first: int, last: int, tick: Tick) -> F64Array:
        """Credit both ends of each pair whose later vertex is in ``range(first, last)``, in an undirected graph.

        Return a ``(last, 3)`` array. The results of ranges that cover all vertices add up to their `source_sums`, for
        half the work. `first` is a multiple of `BATCH`.
        """
        ...


def sweeper(job: tuple[Hierarchy, Terms], hardware: Hardware) -> Sweeper:
    """Prepare a hierarchy of at least one vertex within the memory of `hardware`, or raise `MemoryLimitError`."""
    return cast(Sweeper, load_backend(__name__, hardware).Sweeper(*job, hardware))
