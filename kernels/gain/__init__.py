"""Marginal gains of set functions: the contract that `cpu` and `cuda` both keep.

A candidate's gain is computed in one of two ways:

- From its *list*: sparse entries (item, value), each of which adds something that depends on the item's state.
- For facility location, by a *scan* of all demand rows. A float32 filter sums a bound on the gain, and *marks* the rows
  that the candidate may improve. Only those rows are then measured in float64.

`host` builds an `Oracle` for each kind of function from these calls. Candidates and results are on the host. Arrays
inside the tuples below are on the device, unless a tuple says otherwise.
"""

import enum
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.distance import Array, Metric, MetricSpace, Panels, Points
from coresift.kernels.hardware import Hardware, ThreadPool, load_backend
from coresift.kernels.types import F64Array, I64Array

BLOCK = 1024
"""Demand rows are summed in blocks of this many. Blocks are then added in order, so threads change no bit."""

SKIP = -2
"""In the `starts` of `Backend.exact_gains`: leave this candidate out."""

SUM_ONLY = -1
"""In the `starts` of `Backend.exact_gains`: compute this candidate's gain, but write no list."""

NEAR = 1 / 32
"""Two rows are near if the filter's sum for them is below this share of their norms. Float32 cancels too much there."""

MAX_READS = 50_000_000
"""`Backend.greedy_steps` returns after reading about this many list entries, for progress and Ctrl-C."""

SLAB = 64
"""`KeptRows` has room for so many more picks at a time."""


class Kind(enum.IntEnum):
    """What an entry (item, value) adds to its list's gain, where s is the item's state, and how a pick changes s."""

    COVER = 0
    """It adds s, and a pick sets s to 0. There are no values."""
    BITS = 1
    """It adds the number of bits that value and s, both 64-bit words, have in common. A pick clears them in s."""
    NEAREST = 2
    """It adds max(s − value, 0), and a pick sets s to min(s, value)."""
    SHRINKING = 3
    """As `NEAREST`, but whenever a list is read, it drops the entries that add nothing."""
    SQRT = 4
    """It adds weight × (g(s + value) − g(s)) for g(x) = √x, and a pick adds value to s."""
    LOG = 5
    """The same for g(x) = ln(1 + x)."""
    SIGMOID = 6
    """The same for g(x) = x / (1 + x)."""


class FilterMode(enum.Enum):
    """What `Backend.filter_gains` sums, and which rows it marks."""

    BOUND = enum.auto()
    """It sums an upper bound on the gain, up to the rounding of the sum, and marks every row that would improve."""
    ESTIMATE = enum.auto()
    """It sums an unbiased estimate of the gain. It marks the `NEAR` rows, and leaves them out of the sum."""
    COST = enum.auto()
    """It sums an upper bound on minus the total distance, and marks no row.

    This is for the first pick, where every gain holds a large constant that would swamp the differences in float32.
    """


class GainLists(NamedTuple):
    """A sparse list for each candidate, and the state of the items that the lists name.

    Candidate c has the entries ``begin[c]:end[c]`` of `items` and `values`, with no item twice. `weights` and `state`
    have one number for each item, and `kind` is a `Kind`.
    """

    kind: int
    begin: Array
    end: Array
    items: Array
    values: Array
    weights: Array
    state: Array


class CandidatePool(NamedTuple):
    """The candidates with the highest scores, among which `Backend.greedy_steps` picks. All arrays are on the host."""

    candidates: NDArray[np.uint32]
    """In ascending order. An index into this array is a *slot*."""
    gains: F64Array
    """Upper bounds on their gains. The steps lower them in place."""
    divisors: F64Array
    """A candidate's score is its gain divided by this."""
    costs: F64Array
    groups: NDArray[np.uint32]
    quotas_left: NDArray[np.uint32]
    """For each group, how many more picks it may have. The steps may overwrite it."""


class StepLimits(NamedTuple):
    """When `Backend.greedy_steps` must stop."""

    steps: int
    tie: float
    """Scores within this share of the best are a tie, which the lowest candidate wins."""
    spent: float
    """The cost of the picks so far."""
    budget: float
    floor: float
    """No candidate outside the pool scores more. It is finite."""
    first_outside: int
    """The lowest candidate outside the pool that may tie with `floor`."""


class DeviceProblem(NamedTuple):
    """A facility location problem whose data has been uploaded to one device."""

    space: MetricSpace
    candidates: Points
    demand: Points
    weights: Array
    panels: Panels
    """The demand rows, packed for the filter."""
    filter_weights: Array
    """The weights in float32, scaled to at most 1, and padded with zeros to whole blocks."""
    state: Array
    """Each demand row's cost: its weight times its distance to the nearest pick."""
    stored: Any = None
    """From `Backend.distance_store`."""


class QuickBounds(Protocol):
    """Upper bounds on the gains of a `DeviceProblem`, which take far less time than a scan."""

    def update(self) -> bool:
        """Take note of the problem's state. Return whether the bounds would be tight; if not, they may not be used."""
        ...

    def bounds(self, candidates: I64Array, floors: F64Array, thread_pool: ThreadPool) -> F64Array:
        """Return a bound for each candidate. One that reaches its floor is tight to about the precision of float32."""
        ...


class Marks(NamedTuple):
    """What the filter found for a batch of candidates."""

    bits: Any
    """The candidates, and for each a bit for every demand row, in the backend's own layout."""
    sums: F64Array
    """On the host: each candidate's sum, in the filter's scale. For `Metric.GIVEN`, its exact gain."""
    counts: I64Array
    """On the host: the number of rows marked for each candidate."""


class PickedFactor(NamedTuple):
    """A kernel matrix K, and the Cholesky factor of its picked rows and columns, with noise on the diagonal."""

    metric: Metric
    points: Points
    decay: float
    """K is `metric` between the points or, if this is not 0, ``exp(-decay * metric)``."""
    picks: Array
    factor: Array
    """Lower triangular, with the reciprocals of its diagonal, and padded with zeros to a square of whole `SLAB`s."""


class KeptRows(NamedTuple):
    """The first entries of each candidate's row of the Cholesky factor. With no slabs, nothing is kept."""

    entries: Array
    """``(slabs, candidates, SLAB)``, so that more slabs can be appended."""
    lengths: Array


class Backend(Protocol):
    """The functions of `cpu` and of `cuda`."""

    MIN_FILTER_BATCH: int
    """Filtering fewer candidates than this takes no less time."""
    MARK_BYTES: int
    """The size of a batch's marks that works best."""
    LIST_DENSITY: float
    """The share of demand rows up to which making a list costs less than scanning again."""
    LIST_BYTES: int
    """More memory than this for lists gains little."""
    MAX_POOL: int
    """With a larger pool, `greedy_steps` slows down."""
    MOMENT_ROWS_PER_COLUMN: int
    """With fewer rows than this for each column, a pass of the filter is as cheap as the bounds of `host.moments`."""

    def list_gains(
        self, hardware: Hardware, lists: GainLists, candidates: I64Array, mean_length: float, thread_pool: ThreadPool
    ) -> F64Array:
        """Return the gains of `candidates`, whose lists have about `mean_length` entries each.

        For `Kind.SHRINKING`, the candidates must be distinct.
        """
        ...

    def add_picks(self, hardware: Hardware, lists: GainLists, picks: I64Array) -> F64Array:
        """Apply the picks to the state in turn, and return the gain of each."""
        ...

    def greedy_steps(self, hardware: Hardware, lists: GainLists, pool: CandidatePool, limits: StepLimits) -> I64Array:
        """Take lazy greedy steps for as long as no candidate outside `pool` could win. Return the picks' slots."""
        ...

    def move(self, hardware: Hardware, lists: GainLists, candidates: I64Array, starts: I64Array, to: GainLists) -> None:
        """Copy the candidates' lists to `starts` in `to`, which shares `begin` and `end` with `lists`."""
        ...

    def lifted_gram(
        self, hardware: Hardware, problem: DeviceProblem, total_weight: float, thread_pool: ThreadPool
    ) -> F64Array:
        """Return the weighted mean of u uᵀ over the demand rows, where u is a row as `host.moments` lifts it."""
        ...

    def lifted_forms(
        self,
        hardware: Hardware,
        problem: DeviceProblem,
        candidates: I64Array,
        vector: F64Array,
        matrix: F64Array,
        thread_pool: ThreadPool,
    ) -> F64Array:
        """Return three rows, for each candidate's lifted row u: ``u[-2]``, ``u @ vector`` and ``u @ matrix @ u``."""
        ...

    def distance_store(self, hardware: Hardware, problem: DeviceProblem, n_candidates: int, free_bytes: int) -> Any:
        """Return what speeds up `filter_gains` for so many candidates, if it pays: their distances, or FP16 rows."""
        ...

    def quick_bounds(self, problem: DeviceProblem, n_candidates: int, free_bytes: int) -> QuickBounds | None:
        """Return bounds for so many candidates; or None, if there are none that pay."""
        ...

    def filter_gains(
        self,
        hardware: Hardware,
        problem: DeviceProblem,
        candidates: I64Array,
        mode: FilterMode,
        thread_pool: ThreadPool,
    ) -> Marks:
        """Compare the candidates with all demand rows in float32, and sum and mark as `mode` says.

        A row's distance to the picks counts as at most the diameter of the space.
        """
        ...

    def exact_gains(
        self,
        hardware: Hardware,
        problem: DeviceProblem,
        batch: Marks | I64Array,
        starts: I64Array,
        to: GainLists,
        add: bool,
        thread_pool: ThreadPool,
    ) -> F64Array:
        """Return each candidate's gain in float64: over its marked rows or, if `batch` is plain candidates, over all.

        `starts` has `SKIP`, `SUM_ONLY` or an offset for each candidate. At an offset, the rows are also written to `to`
        as the candidate's list. With `add`, the candidates are picked in turn, which changes ``to.state``.
        """
        ...

    def explained_variances(
        self, hardware: Hardware, picked: PickedFactor, kept: KeptRows, candidates: I64Array, thread_pool: ThreadPool
    ) -> F64Array:
        """Return the squared length of each candidate's row of the Cholesky factor, and extend the `kept` rows.

        The candidates are distinct. What was kept changes no bit of the result.
        """
        ...


def get_backend(hardware: Hardware) -> Backend:
    return cast(Backend, load_backend(__name__, hardware))
