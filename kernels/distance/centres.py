"""The part of the distance contract that clustering uses: many rows against a few centres."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import distance
from coresift.kernels.distance import Array, MetricSpace, Points
from coresift.kernels.distance.sparse_rows import SparsePoints
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.types import F64Array, I64Array

Labels = NDArray[np.uint32]
FixedPoint = NDArray[np.int64]
"""Sums in fixed point, which have the same bits in any order. The first axis has each one's high and low word."""

LOW_BITS = 31  # the low word of a sum counts in units of 2**-31 of the high word's
NO_LABEL = 2**32 - 1
NEIGHBOURS = 24  # listed for each centre: that many exact distances cost about as much as one row of the tile
PRUNE_RATIO = 4 * (1 + 1e-9)
"""The triangle inequality on squared distances: if d²(a, b) > `PRUNE_RATIO` × d²(x, a), x is nearer to a than to b."""


def scale_for(bound: float) -> float:
    """Return the power of two that brings any sum up to `bound` below 2⁶¹."""
    return 2.0 ** (61 - max(math.frexp(bound)[1], -900))


def fixed_point_sum(values: F64Array) -> FixedPoint:
    """Return the `FixedPoint` sum of values that are already multiplied by a `scale_for`."""
    high = np.trunc(values)
    return np.array([high.astype(np.int64).sum(), ((values - high) * 2.0**LOW_BITS).astype(np.int64).sum()])


def from_fixed_point(words: FixedPoint) -> F64Array:
    """Return fixed-point sums as floats, still multiplied by their scale."""
    return np.asarray(words[0] + words[1] * 2.0**-LOW_BITS)


def unscale(sums: FixedPoint, scales: F64Array) -> tuple[F64Array, F64Array]:
    """Return, from the sums of `Backend.assign`, each cluster's weighted sum of offsets, and its weight."""
    totals = from_fixed_point(sums)
    return totals[:, :-1] / scales[0], totals[:, -1] / scales[1]


class Means(NamedTuple):
    """The centres of a k-means step, in float64 on the device, each with a list of the centres nearest to it."""

    points: Points
    neighbour_distances: Array
    """Squared, and ascending along each list."""
    neighbours: Array


class Membership(NamedTuple):
    """Each row's weight and cluster, on the device. `Backend.assign` updates it in place."""

    weights: Array
    labels: Array
    """`NO_LABEL` at first."""
    distances: Array
    """The squared distance to the labelled centre."""


@dataclass
class StepCache:
    """What `Backend.assign` keeps of one set of rows from step to step. It saves time, and changes no result."""

    free_bytes: int = 0
    """The memory that it may take."""
    kept: Any = None
    """The backend's own."""


class PricedCentres(NamedTuple):
    """Centres with prices, and the limits on which (row, centre) pairs `Backend.find_arcs` lists.

    Row i *pays* ``factors[i] * cost + prices[j]`` at centre j. The cost is their distance, or its square.
    """

    points: Points
    """On the device."""
    indices: I64Array
    """The rows of `points` that are the centres."""
    squared: bool
    factors: Array
    prices: F64Array
    slack: float
    """How much more than at its best centre a row may pay at another. Below 0, no other is listed."""
    limit: float = math.inf
    """The highest cost allowed. Each row has some centre within it."""
    ranks: int = 0
    """If not 0, a row lists only the centres at which it pays one of its `ranks` lowest distinct amounts."""
    reserve: Callable[[int], None] = lambda count: None
    """Called with the number of other arcs before they are stored on the host. It raises if they are too many."""


class AssignmentArcs(NamedTuple):
    """The (row, centre) pairs that an assignment may use, with their costs.

    `labels` and `costs` give the centre at which each row pays least, the lowest of equals. The other three arrays list
    the row's further centres within the slack, sorted by row and then by centre.
    """

    labels: Labels
    costs: F64Array
    other_rows: Labels
    other_centres: Labels
    other_costs: F64Array


def draw_by_weight(weights: F64Array, shares: F64Array) -> tuple[I64Array, F64Array]:
    """Return the indices at which the running sum of `weights` passes these `shares` of its total, and how far in.

    An index without weight is never drawn, so there are no draws if none has any.
    """
    totals = np.cumsum(weights)
    targets = shares * totals[-1] if totals[-1] else shares[:0]
    indices = np.minimum(np.searchsorted(totals, targets, "right"), np.searchsorted(totals, totals[-1]))
    return indices, targets - totals[indices - 1] * (indices > 0)


class SeedCosts(Protocol):
    """Each row's cost during k-means++: its weight times its distance to the nearest centre, or times its square."""

    def totals_with(self, distances: Array) -> F64Array:
        """Return the total cost with each trial centre added, from its row of `distances`, which is overwritten."""
        ...

    def add(self, distances: Array, trial: int) -> None:
        """Add one of the trial centres, given what the last `totals_with` left of its `distances`."""
        ...

    def draw(self, shares: F64Array) -> I64Array:
        """Return the rows that `draw_by_weight` gives for the costs. There must be a centre."""
        ...


class Backend(Protocol):
    """The functions that `cpu` and `cuda` have for clustering."""

    MAX_SORTED: int
    """Up to this many centres, a sort of all their distances on the host is the quickest way to their neighbours."""
    SeedCosts: Callable[[Hardware, F64Array, bool], SeedCosts]
    """Takes the weights, on the host, and whether distances are squared."""

    def wants_neighbours(self, space: MetricSpace, n: int, k: int, cache_bytes: int) -> bool:
        """Return whether `assign` gains from the lists of `Means`, on `n` rows. If not, they may be empty."""
        ...

    def assign(
        self,
        hardware: Hardware,
        space: MetricSpace,
        points: Points,
        means: Means,
        membership: Membership,
        scales: F64Array,
        cache: StepCache,
        thread_pool: ThreadPool,
    ) -> tuple[Array, int]:
        """Take one step of k-means: give each row its nearest centre by exact distance, the lowest of equals.

        Return the change in each centre's `FixedPoint` sums, on the device as ``(2, centres, columns + 1)``, and how
        many labels changed. A row adds weight × (row − `MetricSpace.centre`) × ``scales[0]`` to its centre's sums, and
        weight × ``scales[1]`` to the last column. If `scales` is empty, nothing is summed.

        A `cache` must come with the same `points` every time. The centres may be any, but must not change in place.
        """
        ...

    def assign_sparse(
        self,
        hardware: Hardware,
        points: SparsePoints,
        centres: Array,
        membership: Membership,
        scales: F64Array,
        thread_pool: ThreadPool,
    ) -> tuple[Array, int]:
        """As `assign`, in a space whose centre is 0. Distances come from inner products, and so round as those do."""
        ...

    def move_centres(
        self, hardware: Hardware, space: MetricSpace, sums: Array, scales: F64Array, previous: Array
    ) -> tuple[Array, float] | None:
        """Return the clusters' means, and the sum of their squared moves from `previous`; or None if one is empty.

        The arrays are on the device. The means have the same bits on every backend.
        """
        ...

    def find_arcs(
        self, hardware: Hardware, space: MetricSpace, points: Points, priced: PricedCentres, thread_pool: ThreadPool
    ) -> AssignmentArcs:
        """Return each row's best centre under the prices, and the others that come close, on the host."""
        ...


def get_backend(hardware: Hardware) -> Backend:
    return cast(Backend, distance.get_backend(hardware))
