"""Stochastic gradient descent (SGD) on a fixed schedule: the contract that `cpu` and `cuda` both keep.

An *epoch* passes over all rows in the *rounds* of a `host.schedule.Schedule`. Weights are of two kinds:

- A row's *own* weights, such as a user's factors, step as soon as one of its entries is seen.
- *Shared* weights, such as the items' factors, stay fixed during a round. Rows add their gradients for them to `Sums`,
  and at the round's end all take one step of AdaGrad (Duchi, Hazan and Singer, JMLR 2011).

So all rows of a round can run at once, also where they have a popular item in common.

Invariant: sums are integers, so no bit depends on how a round's rows are divided among threads, launches or workers.
"""

from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from coresift.kernels.hardware import Hardware, ThreadPool, load_backend
from coresift.kernels.sparse import CSR

Array = Any
"""An array on a backend's device: NumPy's or CuPy's."""

LANES = 16  # float32 weights in a cache line
RUN = 8  # ratings for each step of a user. Their errors do not wait for each other, which hides latency
GROUP = 16  # of a user's items, and as many unrated ones, fill a warp
MAX_SCORE = 10  # in size, for `ReciprocalRank`: the product of a group's probabilities then stays within float64


class Sums(NamedTuple):
    """The sums of a round's gradients for shared weights, in fixed point. A gradient points downhill."""

    copies: Array
    """Flat uint32, in two's complement: one or more tables in the shape of the weights, end to end. Each thread of a
    CPU adds to its own."""
    scale: float
    """A gradient g is added as the integer nearest to g × scale. Sums wrap, so only the total must fit."""


class Shared(NamedTuple):
    """Rows of shared weights, and what their steps need. All are float32."""

    values: Array
    """Of shape ``(n, width)``, where the width is a multiple of `LANES`."""
    squares: Array
    """In the same shape: the sum of each weight's squared gradients so far."""
    counts: Array
    """How many entries of an epoch use each row."""
    ridge: Array
    """Of shape ``(3, width)``: each column's ridge, its ridge for each of those entries, and 1 unless it is fixed."""


class Users(NamedTuple):
    """Some users' own weights. All are float32."""

    values: Array
    """As wide as the items' shared weights."""
    losses: Array
    """Each user's loss without penalties, as the last pass over the user's entries met it."""
    ridge: Array
    """As `Shared.ridge`, for a row of factors. The last line scales each column's steps."""


class Batch(NamedTuple):
    """Some rows of one round. Its arrays are on the device."""

    ratings: CSR
    """Each row's columns ascend, and are rows of the items' weights."""
    rows: Array
    """The rows of `ratings` that take part, as int64."""
    users: Array
    """The row of `Users` for each of them. They are distinct."""
    n_entries: int


class Steps(NamedTuple):
    """How a pass moves its users.

    One with n entries takes steps of the length η = rate / (1 + n / half_count) along the summed gradient of a few
    entries. These also bear their share of the user's ridge, and η is divided by 1 + η × that share, to be stable.
    """

    rate: float
    half_count: float
    is_first: bool
    """Whether this is the first epoch of a fit."""
    stream: np.uint64
    """The epoch's stream of `kernels.draws`."""
    first_key: int
    key_stride: int
    """The user u draws from the stream that is draw number ``first_key + u × key_stride`` of `stream`."""


class SquaredError(NamedTuple):
    """Half the squared error of x · q as a prediction of (value − shift) × scale. A step takes a `RUN` of entries.

    Where Σ η g² over the columns exceeds the sum of those squared errors, the user's gradient g is shortened by their
    ratio. That is Polyak's step, with which alike items cannot make a user overshoot.

    With `histories` it is SVD++ (Koren, KDD 2008), and rows have two halves. An item has q and its implicit factors y.
    A user has x = p + z and z, which is the sum of y over the user's n items, divided by √n. The ridge is on p alone.
    A pass first renews z, and with it x unless it `is_first`. Each y gets all gradients of x, before any shortening.
    """

    shift: float
    scale: float
    histories: bool


class ReciprocalRank(NamedTuple):
    """CLiMF's loss (Shi et al., RecSys 2012). With the scores f = x · q and the logistic function s, it is

        −Σⱼ [ln s(fⱼ) + Σₖ ln s(fⱼ − fₖ)]

    A step takes one *group*: of m = ⌈n / GROUP⌉, group g has the entries g, g + m, g + 2m and so on. In the sum, j runs
    over those with a positive value. k runs over all of them, and over as many draws of an item as `negatives` says,
    except for those that the user has. Scores are clipped to `MAX_SCORE`. What that cuts off is added to the loss
    that a pass reports, so that a fit which diverges cannot hide there.
    """

    negatives: int
    """Up to `GROUP`. Number i of group g is the user's draw g × GROUP + i, with its upper half scaled to an item."""


Objective = SquaredError | ReciprocalRank


class Backend(Protocol):
    """The functions of the modules `cpu` and `cuda`."""

    def descend(
        self,
        hardware: Hardware,
        objective: Objective,
        batch: Batch,
        users: Users,
        items: Array,
        sums: Sums,
        steps: Steps,
        thread_pool: ThreadPool,
    ) -> None:
        """Pass over each user's entries: step the user, set its loss, and add the gradients for `items` to `sums`.

        If `sums` has no copies, those gradients are dropped.
        """
        ...

    def step(
        self, hardware: Hardware, shared: Shared, sums: Sums, rate: float, share: float, thread_pool: ThreadPool
    ) -> None:
        """End a round, which is a `share` of the epoch, and set the sums to 0.

        A weight w with the gradient g and the ridge λ becomes (w + η g) / (1 + η λ share), where η is
        rate / √(1 + squares). That form is stable under any ridge.
        """
        ...


def get_backend(hardware: Hardware) -> Backend:
    return cast(Backend, load_backend(__name__, hardware))
