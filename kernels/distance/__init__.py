"""Distances between rows: the metrics, and the contract that the `cpu` and `cuda` backends both keep.

A distance is computed in one of two ways:

- *Exactly*: in float64, from the differences of the rows as they were given.
- By the *filter*: in float32, on a centred and scaled copy, with a bias that makes it err on the low side. Its inner
  loop, the *tile*, takes a few rows against a panel of other rows, as a matrix product does.

The filter only rules pairs out, and exact distances decide among the rest, so float32 never changes a result. Other
kernel families put their own epilogues on the same tile.
"""

import enum
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.gpu import Gpu, as_numpy, take
from coresift.kernels.hardware import Hardware, ThreadPool, load_backend
from coresift.kernels.types import F64Array, I64Array

Array = Any
"""An array on the device of a backend."""

EARTH_RADIUS = 6371.0088  # the mean, in kilometres
SAME_DIRECTION = 1e-28  # a smaller squared distance between unit vectors is the rounding of their lengths
FILTER_BITS = 40  # the filter scales the radius to 2**40, so that rows stay above `SLACK` even beside a far outlier
ROUNDING = 2.0**-24  # the unit roundoff of float32

MARGIN = 2.0**-20  # the relative error allowed in a filtered distance, for its last roundings
SLACK = 2.0**-40  # the absolute error allowed in it, for underflow

EXACT_COST = 32  # an exact distance takes about as long as this many filtered ones

MAX_BUCKET_COLUMNS = 5  # with more, a k-d tree's boxes rule out too little
MAX_TREE_LIST = 128  # entries of a list: a search on a tree moves them one at a time
MIN_TREE_QUERIES = 256  # fewer do not pay for building it
MIN_TREE_ROWS = 256  # × 2 for each column: the filter passes over fewer in less time than a descent takes

TIE = 1e-9  # scores that differ by less than this fraction count as equal
NEARER = 1 - 1e-13
"""In a list of nearest rows, one passes another only below this fraction of its distance, so rounding breaks no tie."""

CLOSED = -1.0
"""Stands for the distance of a row that may not be picked."""


class Metric(enum.IntEnum):
    """A way to compare two rows. The order matters: the first four follow from the squared Euclidean distance."""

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
    """The inner product. It has no filter."""
    GIVEN = 9
    """Precomputed: from row i to row j is ``rows[i, j]`` of the first `Points`. It has no filter."""


@dataclass(frozen=True, eq=False)
class Points:
    """Rows to compare, on the host or on a GPU. Row i stands for ``rows[i] * scale[i]``.

    `rows` is contiguous, and holds float32, float64 or packed bits (uint32).
    """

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
        return Points, (as_numpy(self.rows), self.scale)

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
        """Return some of the rows, on the device that holds them."""
        return Points(take(self.rows, rows), take(self.scale, rows), self.converted)

    def on(self, hardware: Hardware) -> "Points":
        """Return the rows on a device. They are copied only if they are elsewhere."""
        return Points(hardware.upload(self.rows), hardware.upload(self.scale))

    def part(self, hardware: Hardware, rows: slice) -> "Points":
        """Return a slice of rows that are on `hardware`."""
        return Points(hardware.take(self.rows, rows), hardware.take(self.scale, rows))

    def bytes_to_reach(self, hardware: Hardware) -> int:
        """Return the memory that the rows cost on a device. The caller's own array, already there, costs none."""
        is_there = self.device_id == (hardware.index if isinstance(hardware, Gpu) else None)
        return int(self.rows.nbytes) * self.converted if is_there else self.nbytes


class MetricSpace(NamedTuple):
    """A metric, and a ball that holds all rows."""

    metric: Metric
    columns: int
    """The number of columns in the user's data, before any packing into bits."""
    centre: F64Array
    """For `update_nearest` and the steps of k-means it may be on the device, which saves an upload in each call."""
    radius: float
    """Euclidean for the first four metrics, and Manhattan for `MANHATTAN`. For `GIVEN`, the largest entry."""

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
        """The power of two by which the filter multiplies centred rows, so that data of any magnitude fits float32."""
        if self.metric in (Metric.EUCLIDEAN, Metric.SQEUCLIDEAN, Metric.MANHATTAN):
            return 2.0 ** (FILTER_BITS - max(math.frexp(self.radius)[1], -400))
        return 1.0

    @property
    def filter_scale(self) -> float:
        """The filter's scale: what it gives for a distance of 1. Its tile sums half the squared distance."""
        return {
            Metric.EUCLIDEAN: self.unit * math.sqrt(0.5),
            Metric.SQEUCLIDEAN: self.unit**2 / 2,
            Metric.HAVERSINE: 0.5 / EARTH_RADIUS,
            Metric.MISMATCH: float(self.columns),
            Metric.HAMMING: float(self.columns),
        }.get(self.metric, self.unit)

    def error_bias(self, side: int) -> float:
        """Return the filter's error bias: the tile starts a pair's sum at this multiple of their two norms.

        A `side` of −1 lowers the sum by the worst rounding error of the packing and of the sum, so that the filter
        never overstates a distance beyond `MARGIN` and `SLACK`. A `side` of 1 raises it likewise, except for
        `MISMATCH`. A `side` of 0 does neither.
        """
        error: float = 2 * (self.centre.shape[0] + 8) * ROUNDING * side
        if self.metric <= Metric.HAVERSINE:
            return 1 + error
        return error if self.metric == Metric.MANHATTAN else 0.0


class Panels(NamedTuple):
    """The filter's float32 copy of some rows. The backend chooses the layout, and pads with rows of zeros."""

    values: Array
    norms: Array
    """Half the squared length; or the Manhattan length; or the number of bits."""


class Subset(NamedTuple):
    """Some `Points`, and the indices of the rows to use, in order. Both are on the device."""

    points: Points
    rows: Array


class NearestLists(NamedTuple):
    """A search for nearest rows in progress, on the device: a list of candidates for each query.

    List i holds the nearest of the first ``seen[i]`` rows searched, in an order that the backend chooses.
    """

    distances: Array
    indices: Array
    seen: Array
    offset: int = 0
    """Added to each new entry's index, for a search that takes the rows a slab at a time."""


class Cells(NamedTuple):
    """Which rows each query meets, on the host. Cell j has those from ``bounds[j]`` up to ``bounds[j + 1]``."""

    bounds: I64Array
    probes: I64Array
    """A row of distinct cells for each query."""

    def pairs(self) -> I64Array:
        """Return how many rows each query meets."""
        counts: I64Array = np.diff(self.bounds)[self.probes].sum(axis=1)
        return counts

    def visitors(self, queries: I64Array | slice) -> tuple[I64Array, I64Array]:
        """Return, as the offsets and entries of a CSR matrix, the positions among `queries` that meet each cell."""
        probes, n_cells = self.probes[queries], len(self.bounds) - 1
        entries = np.flatnonzero((np.diff(self.bounds) > 0)[probes])
        cells = probes.ravel()[entries].astype(np.min_scalar_type(n_cells))  # NumPy sorts narrow ones by radix
        offsets = np.append(0, np.bincount(cells, minlength=n_cells).cumsum())
        return offsets, entries[cells.argsort(kind="stable")] // probes.shape[1]


class Pools(NamedTuple):
    """Sets of candidates for the farthest-point greedy, each of which is picked from independently.

    Pool i has the slots from ``bounds[i]`` up to ``bounds[i + 1]``, and `rows` gives the row in each slot.
    """

    bounds: I64Array
    rows: I64Array
    scores: F64Array
    """Each slot's distance to the picks so far, or `CLOSED`."""
    groups: NDArray[np.uint32]
    remaining: NDArray[np.uint32]
    """The picks left to each group, or nothing if there are no groups. Only a single pool may have them."""


class StopCriteria(NamedTuple):
    """When the farthest-point greedy stops: after `steps` picks, or once the best score is below `floor`."""

    steps: int
    floor: float = 0.0
    """In a pool, this is also a bound on the score of every row outside it."""
    first_outside: int = 2**62
    """The lowest row outside the pool that may tie with `floor`. The caller ensures that it loses the first step."""


class Picks(NamedTuple):
    """The rows that the farthest-point greedy picked, in order."""

    rows: I64Array
    scores: F64Array
    """Each one's distance to those before it."""


class Swaps(NamedTuple):
    """The swaps open to a local search: what dropping each pick costs, and which row may replace which pick."""

    prices: F64Array
    """Infinite for a pick that must stay."""
    pick_groups: F64Array
    row_groups: F64Array
    """Negative for a row that may replace any pick."""


class Backend(Protocol):
    """The functions of `cpu` and of `cuda`. Points and results are on the device, and indices on the host."""

    POOL: int
    """The size of pool on which `pick_in_pools` works best."""
    MAX_SINGLE_POOL: int
    """Points of up to this many numbers (rows × columns) are best taken as a single pool."""

    def pairs(
        self,
        hardware: Hardware,
        metric: Metric,
        columns: int,
        a: Points,
        b: Points,
        indices: I64Array | range,
        thread_pool: ThreadPool,
    ) -> Array:
        """Return the exact distances from each row of `a` to ``b[indices]``, as ``(len(a), len(indices))``."""
        ...

    def pack(self, hardware: Hardware, space: MetricSpace, points: Points, thread_pool: ThreadPool) -> Panels:
        """Return the filter's copy of all rows, laid out for the long side of the tile."""
        ...

    def update_nearest(
        self,
        hardware: Hardware,
        space: MetricSpace,
        a: Subset,
        b: Subset,
        use_filter: bool,
        out: NearestLists,
        thread_pool: ThreadPool,
    ) -> None:
        """Update the lists in `out` of the rows of `a`, which are distinct, with the rows of `b` not yet seen.

        The distances in the lists are exact. `use_filter` says whether the filter should rule most pairs out first.

        Of rows that are equally near, the earlier one stays. The exception is a list of one: it holds the least
        distance to the last bit, and any index that has it.
        """
        ...

    def nearest_in_cells(
        self,
        hardware: Hardware,
        space: MetricSpace,
        queries: Points,
        b: Subset,
        cells: Cells,
        out: NearestLists,
        thread_pool: ThreadPool,
    ) -> None:
        """As `update_nearest` with the filter, but a query meets only its `cells` of `b`, in ascending order.

        `out.seen` is scratch.
        """
        ...

    def sorted_lists(self, hardware: Hardware, found: NearestLists) -> tuple[Array, Array]:
        """Finish the lists, and return their distances and indices, nearest first."""
        ...

    def rows_above(
        self, hardware: Hardware, space: MetricSpace, found: NearestLists, floor: float, closing: I64Array
    ) -> tuple[Array, Array, int]:
        """Find the rows that are at least `floor` from their nearest, given lists of one.

        The rows `closing` are first marked `CLOSED`. Return the rows found and their distances, on the device and in
        any order, and the sum of their `seen`.
        """
        ...

    def pick_in_pools(
        self,
        hardware: Hardware,
        space: MetricSpace,
        points: Points,
        pools: Pools,
        stops: StopCriteria,
        summing: bool,
        thread_pool: ThreadPool,
    ) -> Picks:
        """Run the farthest-point greedy in each pool, for as long as no row outside the pool could win.

        A step picks the slot with the highest score, and updates the others. A score is the least distance to the
        picks or, with `summing`, the sum of the distances to this call's picks. Both arrays of the result are
        ``(pools, steps)``, padded with −1.
        """
        ...

    def swap_bounds(
        self,
        hardware: Hardware,
        space: MetricSpace,
        points: Points,
        picks: I64Array,
        swaps: Swaps,
        thread_pool: ThreadPool,
    ) -> F64Array:
        """Return, for each row, an upper bound on the gain of swapping it for one of the `picks`.

        The gain of a swap is the row's sum of distances to the other picks, less the price of the dropped one.
        """
        ...

    def farthest_in_buckets(
        self, space: MetricSpace, points: Points, given: I64Array, stops: StopCriteria, thread_pool: ThreadPool
    ) -> Picks | None:
        """Pick farthest points after at least one `given` row, by a k-d tree. Return None if a tree would not help."""
        ...


def distances(
    hardware: Hardware,
    metric: Metric,
    columns: int,
    a: Points,
    b: Points,
    indices: I64Array | range,
    thread_pool: ThreadPool,
) -> F64Array:
    """Compute `Backend.pairs` for points on any device, and return the distances on the host."""
    found = get_backend(hardware).pairs(hardware, metric, columns, a.on(hardware), b.on(hardware), indices, thread_pool)
    return hardware.download(found)


def exact_seconds(metric: int, width: int) -> float:
    """Return a core's time for one exact distance."""
    return 3e-9 + (0 if metric == Metric.GIVEN else 1e-10 * width)


def tree_pays(space: MetricSpace, n_queries: int, n_rows: int, size: int) -> bool:
    """Return whether the CPU's `Backend.update_nearest` fills new lists of `size` from a k-d tree, for dense rows."""
    width = space.centre.shape[0]
    if space.metric > Metric.MANHATTAN or width > MAX_BUCKET_COLUMNS or not 1 < size <= MAX_TREE_LIST:
        return False
    return bool(n_queries >= MIN_TREE_QUERIES and n_rows >= MIN_TREE_ROWS << width)


def get_backend(hardware: Hardware) -> Backend:
    return cast(Backend, load_backend(__name__, hardware))
