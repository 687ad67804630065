"""Oracles: the state of a set function on one device, kept by the same steps for both twins."""

import abc
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.gain import Limits, Pool
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.types import F64Array, I64Array

LONGEST_IN_RUN = 4096  # entries: longer lists are read faster in batches, on all threads


class Oracle(abc.ABC):
    """A set function, and the picks so far. It serves one thread at a time."""

    batch = 256
    """Bounds on fewer candidates take about as long."""
    runnable: NDArray[np.bool_] | None = None
    """The candidates that `run` can take."""
    pool = 2048
    """How many leaders `run` should get. A wide pool costs more to set up, and is used up less often."""
    scans = 0
    """How many times a candidate has been compared with all demand rows."""

    @property
    def costs(self) -> F64Array:
        """What is left to gain on each demand row, where there are such rows."""
        return np.empty(0)

    @abc.abstractmethod
    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        """Return the exact gains of distinct candidates."""

    @abc.abstractmethod
    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        """Add picks in turn, and return the gain of each."""

    def ceilings(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        """Return upper bounds on the gains that take little time. They may be far too high, or infinite."""
        return np.full(len(candidates), np.inf)

    def bounds(self, candidates: I64Array, thread_pool: ThreadPool) -> tuple[F64Array, NDArray[np.bool_]]:
        """Return close upper bounds on the gains, and which of them are exact."""
        return self.gains(candidates, thread_pool), np.ones(len(candidates), np.bool_)

    def estimates(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        """Return the gains to about the precision of float32, if that is faster."""
        return self.gains(candidates, thread_pool)

    def remainders(self, candidate: int, thread_pool: ThreadPool) -> F64Array:
        """Return terms that add up to a constant less the candidate's gain: what it would leave of each row's cost.

        They keep differences between candidates that the rounding of a large gain loses.
        """
        return -self.gains(np.array([candidate]), thread_pool)

    def run(self, pool: Pool, limits: Limits) -> I64Array:
        """As `Backend.run`."""
        return np.empty(0, np.int64)


Oracles = Callable[[int, int], Oracle]
"""A function made ready on one device. ``oracles(candidates, sharers)`` starts an oracle with no picks, which will be
asked about that many candidates again and again, and may use its share of the memory that is left to speed that up."""
