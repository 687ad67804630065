"""Stochastic gradient descent (SGD) on a fixed schedule: the contract that `cpu` and `cuda` both keep.

An *epoch* passes over all rows in the *rounds* of a `host.schedule.Schedule`. Weights are of two kinds:

- A row's *own* weights, such as a user's factors, step as soon as one of its entries is seen.
- *Shared* weights, such as the items' factors, stay fixed during a round. Rows add their gradients for them to `Sums`,
  and at the round's end all take one step of AdaGrad (Duchi, Hazan and Singer, JMLR 2011).

So all rows of a round can run at once, also where they have a popular item in common.

Invariant: sums are integers, so no bit depends on how a round's rows are divided among threads, launches or workers.
"""

from typing import Any, NamedTuple, Protocol, cast

from coresift.kernels.hardware import Hardware, ThreadPool, load_backend

Array = Any
"""An array on a backend's device: NumPy's or CuPy's."""

LANES = 16  # float32 weights in a cache line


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


class Backend(Protocol):
    """The functions of the modules `cpu` and `cuda`."""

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
