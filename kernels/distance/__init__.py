"""Distances between rows: the metrics, and the contract that `cpu` and `cuda` both keep.

A distance is computed in one of two ways. *Exactly*: in float64, from the differences of the rows as they were given.
Or by the *screen*: a float32 tile on a centred and scaled copy, made to err on the low side. Other families put their
epilogues on that tile, and decide by exact distances.
"""

import enum
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.gpu import Gpu, downloaded
from coresift.kernels.hardware import Hardware, ThreadPool, load_backend
from coresift.kernels.types import F64Array, I64Array

Array = Any
"""An array on the device of a twin."""

EARTH_RADIUS = 6371.0088  # the mean, in kilometres
SAME_DIRECTION = 1e-28  # a smaller squared distance between unit vectors is the rounding of their lengths
SCREEN_BITS = 40  # of the radius in the screen: rows stay above `SLACK` even beside a far outlier
ROUNDING = 2.0**-24

MARGIN, SLACK = 2.0**-20, 2.0**-40
"""A screened distance is trusted to within these, relatively and absolutely: its last roundings, and any underflow."""

EXACT_COST = 32  # in screened pairs

TIE = 1e-9
NEARER = 1 - 1e-13
"""In a list of the nearest, a row passes another only at this share of its distance: rounding breaks no tie."""

CLOSED = -1.0
"""In place of a distance: the row may not be picked."""


class Metric(enum.IntEnum):
    """The first four are functions of the squared Euclidean distance."""

    EUCLIDEAN = 0
    SQEUCLIDEAN = 1
    COSINE = 2
    """Between rows that `Points.scale` makes unit vectors."""
    HAVERSINE = 3
    """Between unit vectors in space."""
    MANHATTAN = 4
    MISMATCH = 5
    """The share of columns whose numbers differ."""
    HAMMING = 6
    """As `MISMATCH`, on packed bits."""
    JACCARD = 7
    """On packed bits."""
    DOT = 8
    """The inner product. It has no screen."""
    GIVEN = 9
    """From row i to row j is ``rows[i, j]`` of the first cloud. It has no screen."""


@dataclass(frozen=True, eq=False)
class Points:
    """Contiguous rows of float32, float64 or packed bits (uint32). Row i stands for ``rows[i] * scale[i]``."""

    rows: Array
    scale: Array
    converted: bool = False
    """Whether the rows are a copy of the caller's, which counts against the memory limit."""

    @classmethod
    def unscaled(cls, rows: Array) -> "Points":
        return cls(rows, np.ones(rows.shape[0]))

    def __len__(self) -> int:
        return int(self.rows.shape[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return Points, (downloaded(self.rows), self.scale)

    @property
    def width(self) -> int:
        return int(self.rows.shape[1])

    @property
    def dtype(self) -> Any:
        return self.rows.dtype

    @property
    def nbytes(self) -> int:
        return int(self.rows.nbytes + self.scale.nbytes)

    @property
    def device_id(self) -> int | None:
        """The GPU that holds the rows."""
        return None if isinstance(self.rows, np.ndarray) else int(self.rows.device.id)

    def take(self, rows: slice | I64Array) -> "Points":
        def of(array: Array) -> Array:
            return array[rows] if isinstance(array, np.ndarray) else Gpu(int(array.device.id)).take(array, rows)

        return Points(of(self.rows), of(self.scale), self.converted)

    def on(self, hardware: Hardware) -> "Points":
        return Points(hardware.upload(self.rows), hardware.upload(self.scale))

    def bytes_to_reach(self, hardware: Hardware) -> int:
        """Return the memory that the rows take there, unless they are the caller's own."""
        is_there = self.device_id == (hardware.index if isinstance(hardware, Gpu) else None)
        return int(self.rows.nbytes) * self.converted if is_there else self.nbytes


class MetricSpace(NamedTuple):
    """A metric, and a ball that holds all rows."""

    metric: Metric
    columns: int
    """As the user counts them."""
    centre: F64Array
    radius: float
    """Euclidean for the first four metrics, and Manhattan for that one. For `GIVEN`, the largest entry."""

    @property
    def diameter(self) -> float:
        """A bound on every distance."""
        across = 2 * self.radius
        return {
            Metric.EUCLIDEAN: across,
            Metric.SQEUCLIDEAN: across**2,
            Metric.COSINE: min(across**2 / 2, 2.0),
            Metric.HAVERSINE: 2 * EARTH_RADIUS * math.asin(min(self.radius, 1.0)),
            Metric.MANHATTAN: across,
            Metric.GIVEN: self.radius,
        }.get(self.metric, 1.0)

    @property
    def unit(self) -> float:
        """The power of two by which the screen scales centred rows, so that no unit overflows float32."""
        if self.metric in (Metric.EUCLIDEAN, Metric.SQEUCLIDEAN, Metric.MANHATTAN):
            return 2.0 ** (SCREEN_BITS - max(math.frexp(self.radius)[1], -400))
        return 1.0

    @property
    def gauge(self) -> float:
        """What the screen gives for a distance of 1. Its tile sums half the squared distance."""
        return {
            Metric.EUCLIDEAN: self.unit * math.sqrt(0.5),
            Metric.SQEUCLIDEAN: self.unit**2 / 2,
            Metric.HAVERSINE: 0.5 / EARTH_RADIUS,
            Metric.MISMATCH: float(self.columns),
            Metric.HAMMING: float(self.columns),
        }.get(self.metric, self.unit)

    def lean(self, side: int) -> float:
        """Return the multiple of two rows' norms from which the tile starts its sum.

        A `side` of −1 lowers it by the worst rounding error of the packing and of the sum, so that the screen never
        overstates a distance beyond `MARGIN` and `SLACK`. 1 raises it likewise, except for `MISMATCH`. 0 does neither.
        """
        error = 2 * (len(self.centre) + 8) * ROUNDING * side
        if self.metric <= Metric.HAVERSINE:
            return 1 + error
        return error if self.metric == Metric.MANHATTAN else 0.0


class Panels(NamedTuple):
    """The screen's copy of some rows, in panels of a twin's own layout, padded with rows of zeros."""

    values: Array
    norms: Array
    """Half the squared length; or the Manhattan length; or the number of bits."""


class Side(NamedTuple):
    """Some rows of a cloud, in order. Both are on the device."""

    cloud: Points
    rows: Array


class Nearest(NamedTuple):
    """For each row of a cloud, on the device: the nearest of the other side's first `seen` rows, in a twin's order."""

    distances: Array
    places: Array
    seen: Array
    offset: int = 0
    """Added to each new entry's place."""


class Pools(NamedTuple):
    """Sets of rows to pick from. Pool i has the slots from ``bounds[i]`` up to ``bounds[i + 1]``."""

    bounds: I64Array
    rows: I64Array
    scores: F64Array
    """Each slot's distance to the picks so far, or `CLOSED`."""
    groups: NDArray[np.uint32]
    room: NDArray[np.uint32]
    """The picks left to each group, or nothing if there are no groups. Only a single pool may have them."""


class Stops(NamedTuple):
    steps: int
    floor: float = 0.0
    """No row outside a pool scores more."""
    first_outside: int = 2**62
    """The lowest row outside that may tie with `floor`. It does not win the first step."""


class Picks(NamedTuple):
    rows: I64Array
    scores: F64Array
    """Each one's distance to those before it."""


class Swaps(NamedTuple):
    """The price of dropping each pick, and the groups that say which row may replace which."""

    prices: F64Array
    """Infinite for a pick that must stay."""
    pick_groups: F64Array
    row_groups: F64Array
    """Negative for a row that may replace any pick."""


class Backend(Protocol):
    """The functions of `cpu` and of `cuda`. Clouds and results are on the device, and indices on the host."""

    POOL: int
    """The leaders among which a run of steps works best."""
    WHOLE_POOL: int
    """A cloud of up to this many numbers is best made one pool."""

    def pairs(
        self,
        hardware: Hardware,
        metric: Metric,
        columns: int,
        a: Points,
        b: Points,
        among: I64Array | range,
        thread_pool: ThreadPool,
    ) -> Array:
        """Return the exact distances from each row of `a` to the rows `among` of `b`, as ``(len(a), len(among))``."""
        ...

    def pack(self, hardware: Hardware, space: MetricSpace, cloud: Points, thread_pool: ThreadPool) -> Panels:
        """Return all rows, for the long side of the tile."""
        ...

    def nearest(
        self,
        hardware: Hardware,
        space: MetricSpace,
        a: Side,
        b: Side,
        screen: bool,
        out: Nearest,
        thread_pool: ThreadPool,
    ) -> None:
        """Bring the lists of the distinct rows of `a` up to date with all of `b`. Of equals, the earlier one stays.

        A list of one holds the least distance to the last bit, and any place that has it.

        Distances are exact. `screen` says whether the tile should rule most pairs out first.
        """
        ...

    def in_order(self, hardware: Hardware, found: Nearest) -> tuple[F64Array, I64Array]:
        """Finish the lists, and return their distances and places on the host, nearest first."""
        ...

    def leaders(
        self, hardware: Hardware, space: MetricSpace, found: Nearest, floor: float, closing: I64Array
    ) -> tuple[Array, Array, int]:
        """Close some rows. Return, on the device and in any order, the rows at `floor` or more from their nearest,
        and those distances. Also return the sum of their `seen`."""
        ...

    def steps(
        self,
        hardware: Hardware,
        space: MetricSpace,
        cloud: Points,
        pools: Pools,
        stops: Stops,
        summing: bool,
        thread_pool: ThreadPool,
    ) -> Picks:
        """In each pool, pick the slot with the highest score and update the rest, until a row outside could win.

        A score is the least distance to the picks or, with `summing`, the sum of those to this call's. Both results are
        ``(pools, steps)``, padded with −1.
        """
        ...

    def swap_bounds(
        self,
        hardware: Hardware,
        space: MetricSpace,
        cloud: Points,
        picks: I64Array,
        swaps: Swaps,
        thread_pool: ThreadPool,
    ) -> F64Array:
        """Bound from above, for each row, the most that its distances to all picks but one exceed that one's price."""
        ...

    def farthest_in_buckets(
        self, space: MetricSpace, cloud: Points, given: I64Array, stops: Stops, thread_pool: ThreadPool
    ) -> Picks | None:
        """Return the farthest points after at least one `given` row, or None if a spatial index would not help."""
        ...


def distances(
    hardware: Hardware,
    metric: Metric,
    columns: int,
    a: Points,
    b: Points,
    among: I64Array | range,
    thread_pool: ThreadPool,
) -> F64Array:
    """Return `Backend.pairs` on the host."""
    found = get_backend(hardware).pairs(hardware, metric, columns, a.on(hardware), b.on(hardware), among, thread_pool)
    return hardware.download(found)


def get_backend(hardware: Hardware) -> Backend:
    return cast(Backend, load_backend(__name__, hardware))
