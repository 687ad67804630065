"""Passes over edges: the contract that `cpu` and `cuda` both keep.

Kernels see a graph piece by piece, as runs of `Arcs` or as `CSR` of neighbours for an interval of vertices. Sums that
cross pieces are integers, so that no result depends on where the pieces were cut, or on their order.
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
"""1 in fixed point. Sums up to 32 fit, which leaves room for an accelerated iteration to overshoot."""

NO_WEIGHTS = np.empty(0)
ENDED = 2**32 - 1
"""In place of a walk's vertex."""


class Arcs(NamedTuple):
    """What flows along an arc goes from its tail to its head."""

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
        return Arcs(self.tails[first:last], self.heads[first:last], self.weights[first:last])

    def mapped(self, function: Callable[[NDArray[Any]], Any]) -> "Arcs":
        return Arcs(function(self.tails), function(self.heads), function(self.weights))

    def reversed(self) -> "Arcs":
        return Arcs(self.heads, self.tails, self.weights)


class Surfing(NamedTuple):
    """PageRank's constants for an interval: one number for each of its vertices, or a single one for all."""

    first: int
    weighted: bool
    strengths: F64Array
    """The weight of each vertex's arcs out. A dead end has 0."""
    restart: F64Array
    rescue: F64Array
    """Each vertex's share of the rank that reached dead ends."""
    start: F64Array


class Surfer(Protocol):
    """An interval's ranks, which stay on the device. Totals are in units of 1 / `UNIT`."""

    shares: Any
    """What a unit of weight carries from each vertex of the graph. Before each step, the caller copies in those
    of other intervals, from their surfers."""
    lost: int
    """The rank at the interval's dead ends."""

    def hold(self, runs: Iterable[Arcs]) -> None:
        """Keep arcs into the interval, for every step."""
        ...

    def step(self, runs: Iterable[Arcs], damping: float, lost: int, momentum: float, thread_pool: ThreadPool) -> int:
        """Let rank flow along the held arcs and `runs`, and return the L1 norm of what that changes.

        The new ranks then move on by `momentum` times their distance from the ranks of two steps ago.
        """
        ...

    def ranks(self, newest: bool) -> F64Array:
        """Return the ranks after the last step, or those before it."""
        ...


class Queries(NamedTuple):
    """Rows whose columns name held lists. A row scores a candidate by its entries' matches in those lists.

    A match counts 1 or, where both have float64 values, their product, rounded to a whole number. Candidates whose sum
    is positive score it times the row's scale; or, given their `sizes`, by Jaccard's measure.
    """

    rows: CSR
    scales: F64Array
    barred: CSR
    """The candidates that each row must not get."""


class Pivots(NamedTuple):
    """Lists of the candidates from `first` up to `last`. Their columns may be on the device."""

    lists: CSR
    first: int
    last: int
    sizes: F64Array


class Matcher(Protocol):
    def offer(self, queries: Queries, best: I64Array, thread_pool: ThreadPool) -> None:
        """Let each row's candidates displace worse `rankings` keys in its row of `best`, on the host.

        That holds only `NOBODY`, or what this twin left there for other candidates.
        """
        ...


class Closer(Protocol):
    """Counts triangles in rows that ascend, and that hold each edge once, at the lower of its ends by some order."""

    def hold(self, pivots: CSRBlock) -> None: ...

    def close(self, lists: CSRBlock, thread_pool: ThreadPool) -> None:
        """Count the triangles whose lowest vertex has one of `lists`, and whose middle one is a pivot."""
        ...

    def counts(self) -> I64Array:
        """Return the triangles so far at each vertex."""
        ...


class Walks(NamedTuple):
    """Walks from some users, on the device. The first ``bounds[s + 1] - bounds[s]`` of each take step s, from 0."""

    users: Vertices
    bounds: I64Array
    """The last two are equal."""
    at: Vertices
    """A row for each user: each walk's vertex, or `ENDED`."""
    steps: NDArray[np.uint16]
    """How many each walk has taken."""
    visits: Vertices
    """A row for each user. Step s of walk j writes place ``bounds[s] + j``."""
    seed: np.uint64


class Backend(Protocol):
    """The functions of `cpu` and of `cuda`. Arrays are on the host, unless they are said not to be."""

    COLUMN_BYTES: int
    """The best size for a column of messages."""

    def surfer(self, hardware: Hardware, n: int, surfing: Surfing) -> Surfer: ...

    def roots(self, hardware: Hardware, n: int, runs: Iterable[Arcs], thread_pool: ThreadPool) -> Vertices:
        """Return the lowest vertex of each vertex's weak component."""
        ...

    def reduced(
        self, hardware: Hardware, messages: Any, offsets: I64Array, how: Reduction, thread_pool: ThreadPool
    ) -> NDArray[Any]:
        """Reduce segments of the rows of a float64 or int64 table on the device. None is empty, and NaN wins.

        A segment's result depends on that segment alone.
        """
        ...

    def closer(self, hardware: Hardware, n: int) -> Closer: ...

    def matcher(self, hardware: Hardware, pivots: Pivots) -> Matcher: ...

    def advance(self, hardware: Hardware, walks: Walks, lists: CSRBlock, thread_pool: ThreadPool) -> None:
        """Move each walk for as long as its vertex has one of `lists`. It ends at a vertex with no way on.

        The values of the rows, if there are any, are the running sums of their weights. Each user has a stream of
        SplitMix64 (Steele, Lea and Flood, OOPSLA 2014), in which a step draws the number at the place of its visit.
        """
        ...


def get_backend(hardware: Hardware) -> Backend:
    return cast(Backend, load_backend(__name__, hardware))
