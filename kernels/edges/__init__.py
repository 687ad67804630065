"""Algorithms that pass over a graph's edges: the contract that the backends `cpu` and `cuda` both keep.

Kernels see a graph piece by piece: as *runs* of consecutive `Arcs`, or as a `CSRBlock` with the neighbours of an
*interval* of consecutive vertices. Sums that cross pieces are integers, so that no result depends on where the pieces
were cut, or on their order.
"""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.hardware import Hardware, ThreadPool, load_backend
from coresift.kernels.sparse import CSR, CSRBlock
from coresift.kernels.types import F64Array, I64Array, Vertices

Reduction = Literal["sum", "min", "max"]
REDUCTIONS: tuple[Reduction, ...] = ("sum", "min", "max")

UNIT = 2.0**58
"""The number 1 in fixed point. Sums up to 32 fit int64, so an accelerated iteration may overshoot."""

NO_WEIGHTS = np.empty(0)
ENDED = 2**32 - 1
"""In place of a walk's vertex: it takes no more steps."""


class Arcs(NamedTuple):
    """Directed edges, as columns. Rank and messages go from an arc's tail to its head."""

    tails: Vertices
    heads: Vertices
    weights: F64Array
    """Empty, if all are 1."""

    @property
    def size(self) -> int:
        return len(self.tails)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    def run(self, first: int, last: int) -> "Arcs":
        """Return a view of the arcs from `first` up to `last`."""
        return Arcs(self.tails[first:last], self.heads[first:last], self.weights[first:last])

    def mapped(self, function: Callable[[NDArray[Any]], Any]) -> "Arcs":
        """Apply a function, such as an upload, to each of the three arrays."""
        return Arcs(function(self.tails), function(self.heads), function(self.weights))

    def reversed(self) -> "Arcs":
        return Arcs(self.heads, self.tails, self.weights)


class SortedGraph(NamedTuple):
    """A whole graph that a device has prepared for PageRank."""

    arcs: Arcs
    """On the device, sorted by head."""
    strengths: F64Array
    """On the host, with the bits that `host.arcs.add_degrees` gives."""


class PageRankInputs(NamedTuple):
    """PageRank's constants for the interval that starts at vertex `first`.

    Those after `strengths` are distributions: a number for each vertex of the interval, or a single one for all.
    """

    first: int
    weighted: bool
    strengths: F64Array
    """The total weight of the arcs out of each vertex. One that has 0 is *dangling*."""
    restart: F64Array
    """Where the surfer restarts."""
    dangling: F64Array
    """Where the rank of dangling vertices goes."""
    start: F64Array
    """The ranks before the first step."""
    previous: F64Array | None = None
    """The ranks one step before those, if the iteration goes on from where it was saved."""
    sorted_arcs: Arcs | None = None
    """Those of this backend's `SortedGraph`, if it has made one. The state then holds them."""


class PageRankState(Protocol):
    """The ranks of an interval, which stay on the device. Totals are in units of 1 / `UNIT`."""

    shares: Any
    """On the device, for each vertex of the whole graph, the rank that it sends along a unit of weight.

    Before each step, the caller copies in those of the other intervals."""
    dangling_rank: int
    """The total rank of the interval's dangling vertices."""

    def hold(self, runs: Iterable[Arcs]) -> None:
        """Keep arcs into the interval, for every step."""
        ...

    def step(
        self, runs: Iterable[Arcs], damping: float, dangling_rank: int, momentum: float, thread_pool: ThreadPool
    ) -> int:
        """Send rank along the held arcs and `runs`, and return the L1 norm of the change.

        `dangling_rank` is that of the whole graph. Afterwards, the new ranks move on by `momentum` times their distance
        from the ranks of two steps ago.
        """
        ...

    def ranks(self, newest: bool) -> F64Array:
        """Return the ranks after the last step, or those before it."""
        ...


class Queries(NamedTuple):
    """The left side of a sparse product with `Pivots`. Each row is a query, and each column names a pivot list.

    A *match* is one term of the product: a query's entry, with a candidate in the list that it names. It counts the
    product of their float64 values, rounded to a whole number. The pivots, or both sides, may have no values, which
    stands for 1. Only candidates whose sum is positive get a score: that sum times the query's scale and the
    candidate's or, if the pivots have `sizes`, Jaccard's measure. The pivots' `overlap` may then lower it.
    """

    rows: CSR
    scales: F64Array
    excluded: CSR
    """The candidates that each query must not get."""


class Overlap(NamedTuple):
    """How a score depends on n, the number of a candidate's matches."""

    bits: int = 0
    """Those of each 64-bit sum that count n. With 0, nothing depends on it."""
    minimum: int = 0
    """With fewer matches, a candidate gets no score."""
    shrinkage: float = 0.0
    """A score is multiplied by n / (n + shrinkage)."""


class Pivots(NamedTuple):
    """The right side of a sparse product: lists of the candidates from `first` up to `last`, held on the device."""

    lists: CSR
    """Their columns may be on the device already. Their values may be float32, which is faster to read."""
    first: int
    last: int
    sizes: F64Array
    """The size of each candidate's set, for Jaccard's measure; or empty."""
    scales: F64Array = NO_WEIGHTS
    """Of the candidates, which are not negative; or empty."""
    overlap: Overlap = Overlap()


class Matcher(Protocol):
    """`Pivots` on one device, which find the best candidates of each query without storing the product."""

    def offer(self, queries: Queries, best: I64Array, thread_pool: ThreadPool) -> None:
        """Update `best`, a host array with a row of `rankings` keys for each query: better candidates displace worse.

        It must hold only `NO_ITEM`, or what this backend left there for other candidates.
        """
        ...


class TriangleCounter(Protocol):
    """Counts triangles in sorted rows that list each edge once, at the lower of its ends by some order of vertices."""

    def hold(self, pivots: CSRBlock) -> None:
        """Keep the rows of some vertices, the pivots, in place of any earlier ones."""
        ...

    def count(self, block: CSRBlock, thread_pool: ThreadPool) -> None:
        """Add the triangles whose lowest vertex has its row in `block`, and whose middle one is a pivot."""
        ...

    def totals(self) -> I64Array:
        """Return the triangles so far at each vertex."""
        ...


class Walks(NamedTuple):
    """The state of random walks, equally many from each of some users. The arrays are on the device."""

    users: Vertices
    bounds: I64Array
    """The first ``bounds[s + 1] - bounds[s]`` walks of each user take step s, from 0. The last two bounds are equal."""
    at: Vertices
    """A row for each user: each walk's vertex, or `ENDED`."""
    steps: NDArray[np.uint16]
    """A row for each user: the steps that each walk has taken."""
    visits: Vertices
    """A row for each user: step s of walk j writes its vertex at the index ``bounds[s] + j``."""
    seed: np.uint64


class Backend(Protocol):
    """What `cpu` and `cuda` each provide. Arrays are on the host, unless they are said not to be."""

    COLUMN_BYTES: int
    """The size of a column of messages at which the device is fastest."""

    def sorted_graph(self, hardware: Hardware, n: int, edges: Arcs, directed: bool) -> SortedGraph | None:
        """Make arcs of all of a graph's edges, sort them and add up the strengths, with no pass on the host.

        Return None if that is left to the host: where memory runs out, or the device is the host.
        """
        ...

    def pagerank_state(self, hardware: Hardware, n: int, inputs: PageRankInputs) -> PageRankState: ...

    def triangle_counter(self, hardware: Hardware, n: int) -> TriangleCounter: ...

    def matcher(self, hardware: Hardware, pivots: Pivots) -> Matcher: ...

    def component_roots(self, hardware: Hardware, n: int, runs: Iterable[Arcs], thread_pool: ThreadPool) -> Vertices:
        """Return the lowest vertex of each vertex's weak component."""
        ...

    def reduce_segments(
        self, hardware: Hardware, messages: Any, offsets: I64Array, how: Reduction, thread_pool: ThreadPool
    ) -> NDArray[Any]:
        """Reduce the rows between each two `offsets` of a float64 or int64 table on the device, like ``reduceat``.

        No segment is empty, and NaN wins. A segment's result depends on that segment alone.
        """
        ...

    def advance_walks(self, hardware: Hardware, walks: Walks, block: CSRBlock, thread_pool: ThreadPool) -> None:
        """Move each walk for as long as its vertex has its row in `block`. It ends at a vertex with no arc out.

        The values of the rows, if there are any, are the running sums of their weights. Each user has a stream of
        SplitMix64 (Steele, Lea and Flood, OOPSLA 2014), in which a step draws the number at the index of its visit.
        """
        ...


def get_backend(hardware: Hardware) -> Backend:
    return cast(Backend, load_backend(__name__, hardware))
