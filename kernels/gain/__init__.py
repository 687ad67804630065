"""Marginal gains of set functions: the contract that `cpu` and `cuda` both keep.

`host` builds an `Oracle` for each kind of function from these calls. Candidates and results are on the host; every
array inside a tuple below is on the device, except those of `Pool`.
"""

import enum
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.distance import Array, MetricSpace, Panels, Points
from coresift.kernels.hardware import Hardware, ThreadPool, load_backend
from coresift.kernels.types import F64Array, I64Array

BLOCK = 1024
"""Demand rows whose terms are summed together. Blocks are then added in order, so threads change no bit."""

SKIP, SUM_ONLY = -2, -1
"""What `Backend.measure` takes in the place of a list's start."""

NEAR = 1 / 32
"""An estimate leaves to exact arithmetic the pairs whose sum is below this share of their norms."""

RUN_READS = 50_000_000
"""List entries after which a run of greedy steps returns, for progress and Ctrl-C."""


class Kind(enum.IntEnum):
    """What an entry (item, value) adds to its list's gain, where s is the item's state, and how a pick changes s."""

    COVER = 0
    """s, which becomes 0. There are no values."""
    BITS = 1
    """The bits that value and s, both 64-bit words, have in common. s loses them."""
    NEAREST = 2
    """max(s − value, 0). s becomes the smaller."""
    SHRINKING = 3
    """As `NEAREST`, but a list drops the entries that add nothing whenever it is read."""
    SQRT = 4
    """weight × (g(s + value) − g(s)), for g(x) = √x. s grows by value."""
    LOG = 5
    """The same for g(x) = ln(1 + x)."""
    SIGMOID = 6
    """The same for g(x) = x / (1 + x)."""


class Mode(enum.Enum):
    """What the screen sums, and which rows it marks."""

    BOUND = enum.auto()
    """Gains, from above but for the sum's own rounding. Every row that a candidate improves is marked."""
    ESTIMATE = enum.auto()
    """Gains, unbiased and without the `NEAR` rows, which are the ones marked."""
    COST = enum.auto()
    """The negative of all distances, from above; no row is marked. A first gain would bury their differences."""


class Lists(NamedTuple):
    """Candidate c has the entries ``begin[c]:end[c]``, with no item twice."""

    kind: int
    begin: Array
    end: Array
    items: Array
    values: Array
    weights: Array
    state: Array


class Pool(NamedTuple):
    """The leading candidates, ascending, with what a run of greedy steps must know of each."""

    candidates: NDArray[np.uint32]
    gains: F64Array
    """Upper bounds. A run lowers them."""
    divisors: F64Array
    """A candidate's score is its gain over this."""
    costs: F64Array
    groups: NDArray[np.uint32]
    room: NDArray[np.uint32]
    """The picks left to each group. A run lowers them."""


class Limits(NamedTuple):
    steps: int
    tie: float
    spent: float
    budget: float
    floor: float
    """No candidate outside the pool scores more. It is finite."""
    first_outside: int
    """The lowest candidate outside the pool that may tie with `floor`."""


class Field(NamedTuple):
    """Facility location on one device. `state` holds each demand row's weight times its distance to the picks."""

    space: MetricSpace
    candidates: Points
    demand: Points
    weights: Array
    panels: Panels
    shares: Array
    """The weights in float32, at most 1, and padded with zeros to whole blocks."""
    state: Array


class Marks(NamedTuple):
    """For a batch of candidates: a bit for each demand row, in a twin's own layout."""

    batch: Any
    sums: F64Array
    """On the host: the screen's sums of shares times gauged distances, or exact gains for `Metric.GIVEN`."""
    counts: I64Array
    """On the host: the bits set for each candidate."""


class Backend(Protocol):
    """The functions of `cpu` and of `cuda`."""

    NARROWEST: int
    """A screen of fewer candidates takes as long."""
    MARK_BYTES: int
    """The size of a batch's marks that works best."""
    LIST_DENSITY: float
    """The share of demand rows up to which making a list costs less than scanning again."""
    LIST_BYTES: int
    """More memory than this for lists gains little."""
    WIDEST_POOL: int
    """Beyond it, the steps of a run slow down."""

    def list_gains(
        self, hardware: Hardware, lists: Lists, candidates: I64Array, entries: float, thread_pool: ThreadPool
    ) -> F64Array:
        """Return the gains of `candidates`, whose lists hold about `entries` each. `SHRINKING` ones may not repeat."""
        ...

    def take(self, hardware: Hardware, lists: Lists, picks: I64Array) -> F64Array:
        """Add the picks in turn, and return the gain of each."""
        ...

    def run(self, hardware: Hardware, lists: Lists, pool: Pool, limits: Limits) -> I64Array:
        """Take lazy greedy steps for as long as no candidate outside `pool` could win. Return the picks' places."""
        ...

    def move(self, hardware: Hardware, lists: Lists, candidates: I64Array, starts: I64Array, to: Lists) -> None:
        """Copy lists to `starts` in the items and values of `to`, which shares `begin` and `end` with `lists`."""
        ...

    def least_costs(self, hardware: Hardware, field: Field, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        """Return a lower bound on each candidate's weighted sum of distances: 0, unless a better one saves time."""
        ...

    def screen(
        self, hardware: Hardware, field: Field, candidates: I64Array, mode: Mode, thread_pool: ThreadPool
    ) -> Marks:
        """Sum over the demand in float32. A row's distance to the picks counts as at most the space's diameter."""
        ...

    def measure(
        self,
        hardware: Hardware,
        field: Field,
        batch: Marks | I64Array,
        starts: I64Array,
        to: Lists,
        add: bool,
        thread_pool: ThreadPool,
    ) -> F64Array:
        """Sum each candidate's gain exactly, over its marked rows or, without marks, over all.

        Where `starts` is 0 or more, the rows also become the candidate's list in `to`. With `add`, the candidates are
        picked in turn.
        """
        ...

    def residuals(
        self, hardware: Hardware, products: Array, decay: float, inverse: Array, thread_pool: ThreadPool
    ) -> F64Array:
        """Return the squared length of each column of ``inverse @ k``, where `inverse` is lower triangular.

        k is `products` or, if `decay` is not 0, ``exp(-decay * products)``. `products` may be overwritten.
        """
        ...


def get_backend(hardware: Hardware) -> Backend:
    return cast(Backend, load_backend(__name__, hardware))
