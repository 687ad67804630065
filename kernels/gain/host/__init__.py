"""Oracles: objects that hold the picks so far on one device, and answer questions about gains.

They are written once, over `kernels.gain.Backend`. This file has their base class.
"""

import abc
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.gain import CandidatePool, StepLimits
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.types import F64Array, I64Array

MAX_POOLED_LENGTH = 4096  # entries: a longer list is read faster in a batch on all threads than by `greedy_steps`


class Contest(NamedTuple):
    """Of some candidates, the `n_winners` with the highest scores win, if those reach `to_beat`."""

    divisors: F64Array
    """A candidate's score is its gain divided by this."""
    to_beat: float = -np.inf
    n_winners: int = 1


class Oracle(abc.ABC):
    """A set function together with the picks so far. Only one thread may use it at a time.

    `loose_bounds`, `bounds` and `gains` answer the same question, each more precisely and slowly than the last.
    """

    batch = 256
    """How many candidates to pass to `bounds` at once: fewer take about as long."""
    eager_share = np.inf
    """Once a step has to refresh this share of all bounds, finding those takes longer than computing every gain."""
    poolable: NDArray[np.bool_] | None = None
    """Which candidates may be in the pool of `greedy_steps`. None if the oracle takes no steps itself."""
    pool_size = 2048
    """How many candidates that pool should have. A larger one costs more to set up, but lasts for more steps."""
    scans = 0
    """How many times a candidate has been compared with all demand rows."""

    @property
    def costs(self) -> F64Array:
        """For facility location, each demand row's weight times its distance to the picks. Otherwise empty."""
        return np.empty(0)

    @abc.abstractmethod
    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        """Return the exact gains of distinct candidates."""

    @abc.abstractmethod
    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        """Add picks in turn, and return the gain of each."""

    def loose_bounds(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        """Return upper bounds on the gains that take little time. They may be far too high, or infinite."""
        return np.full(len(candidates), np.inf)

    def bounds(self, candidates: I64Array, thread_pool: ThreadPool) -> tuple[F64Array, NDArray[np.bool_]]:
        """Return tight upper bounds on the gains, and which of them are exact."""
        return self.gains(candidates, thread_pool), np.ones(len(candidates), np.bool_)

    def leading_bounds(
        self, candidates: I64Array, contest: Contest, thread_pool: ThreadPool
    ) -> tuple[F64Array, NDArray[np.bool_]]:
        """As `bounds`, except that only those which may win the `contest` need be tight."""
        return self.bounds(candidates, thread_pool)

    def estimates(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        """Return the gains to about the precision of float32, if that is faster."""
        return self.gains(candidates, thread_pool)

    def costs_after(self, candidate: int, thread_pool: ThreadPool) -> F64Array:
        """Return the cost that each row would have if the candidate were picked.

        Any numbers will do whose sum is a constant less the candidate's gain. Compared one by one, they show
        differences between two candidates that the rounding of a large gain hides.
        """
        return -self.gains(np.array([candidate]), thread_pool)

    def greedy_steps(self, pool: CandidatePool, limits: StepLimits) -> I64Array:
        """Make picks as `Backend.greedy_steps` does, and return their slots in the pool."""
        return np.empty(0, np.int64)


OracleFactory = Callable[[int, int], Oracle]
"""A factory of oracles for a function whose data is on one device.

``factory(n_candidates, n_concurrent)`` returns an oracle with no picks. It will be asked about `n_candidates` again and
again, and may speed that up with its share of the free memory, which `n_concurrent` oracles divide.
"""
