"""Rows against a few centres: the part of the distance contract that clustering uses."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import distance
from coresift.kernels.distance import Array, MetricSpace, Points
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.types import F64Array, I64Array

Labels = NDArray[np.uint32]
Words = NDArray[np.int64]

NO_LABEL = 2**32 - 1
NEIGHBOURS = 24  # of a centre: about as many exact distances as cost one row of the tile
BEYOND = 4 * (1 + 1e-9)
"""A centre whose squared distance from a row's own is so many times the row's, is farther from the row too."""
LOW_BITS = 31
"""A sum is kept in two words of fixed point, the second this much finer. So it is exact, in any order."""


def scale_for(bound: float) -> float:
    """Return the power of two that brings any sum up to `bound` below 2⁶¹."""
    return 2.0 ** (61 - max(math.frexp(bound)[1], -900))


def as_words(values: F64Array) -> Words:
    """Return the sum of values that are already scaled."""
    high = np.trunc(values)
    return np.array([high.astype(np.int64).sum(), ((values - high) * 2.0**LOW_BITS).astype(np.int64).sum()])


def as_reals(words: Words) -> F64Array:
    """The two words of each sum lie along the first axis."""
    return np.asarray(words[0] + words[1] * 2.0**-LOW_BITS)


class Means(NamedTuple):
    """Float64 centres on the device, each with the squared distances to its nearest ones, ascending, and their
    places."""

    cloud: Points
    apart: Array
    places: Array


class Members(NamedTuple):
    """For each row of a cloud, on the device."""

    weights: Array
    labels: Array
    """`NO_LABEL` at first."""
    distances: Array
    """Squared, to that centre."""


class Offer(NamedTuple):
    """Row i pays ``factors[i] * cost + prices[j]`` at centre j. The cost is the distance, or its square."""

    centres: Points
    """On the device."""
    among: I64Array
    squared: bool
    factors: Array
    prices: F64Array
    slack: float
    """How much more than at its best centre a row may pay at another. Below 0, no other is listed."""
    limit: float = math.inf
    """The highest cost allowed. Each row has some centre within it."""
    ranks: int = 0
    """Unless 0, a row lists only the centres that ask one of its so many lowest distinct payments."""
    reserve: Callable[[int], None] = lambda count: None
    """Is told the number of other arcs before they are kept on the host. It raises if they are too many."""


class Arcs(NamedTuple):
    """Each row's best centre, the lowest of equals, and its cost; and the others within the slack, by row and
    centre."""

    labels: Labels
    costs: F64Array
    other_rows: Labels
    other_centres: Labels
    other_costs: F64Array


class Backend(Protocol):
    def assign(
        self,
        hardware: Hardware,
        space: MetricSpace,
        cloud: Points,
        means: Means,
        members: Members,
        scales: F64Array,
        thread_pool: ThreadPool,
    ) -> tuple[Words, int]:
        """Give each row its nearest centre by exact squared distance, the lowest of equals.

        Return how many labels changed, after the change in each centre's sums as ``(2, centres, columns + 1)``. They
        add weight × (row − `MetricSpace.centre`) × ``scales[0]``, and last the weight × ``scales[1]``. Without scales,
        nothing is summed.
        """
        ...

    def arcs(
        self, hardware: Hardware, space: MetricSpace, cloud: Points, offer: Offer, thread_pool: ThreadPool
    ) -> Arcs:
        """Return them on the host, by exact distances."""
        ...


def get_backend(hardware: Hardware) -> Backend:
    return cast(Backend, distance.get_backend(hardware))
