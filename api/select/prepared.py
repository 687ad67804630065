"""Set functions as the algorithms see them: checked, picklable, and able to start oracles on any device."""

import abc
import functools
import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.settings import Settings
from coresift.kernels.gain.host import Oracle, Oracles
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.types import F64Array, I64Array


class PreparedObjective(abc.ABC):
    """A submodular function on ``range(n)`` that is 0 on the empty set."""

    n: int
    monotone = True
    integral = False
    """Whether every gain is a whole number."""
    ceiling = math.inf
    """No set is worth more."""
    seconds = 0.0
    """Of one core, for the gains of all candidates."""
    nbytes = 0
    """Of its data. A job takes about as much again."""
    own_bytes = 0
    """Of the data that it has built from the caller's, and that its oracles do not count."""
    demand_rows = 0
    """The rows that each have a cost."""
    device_id: int | None = None
    """The GPU that holds its data."""
    families: tuple[str, ...] = ("gain", "distance")
    """Of the kernels that its oracles call."""
    single = False
    """Whether its rows are float32."""
    lazy = False
    """Whether some of its rows are in a Dask array. Then only `delayed` can give it oracles."""

    needs_size = False
    """Whether it is defined only once `for_size` has been told the number of picks."""

    def __len__(self) -> int:
        return self.n

    @abc.abstractmethod
    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> Oracles: ...

    def among(self, candidates: I64Array) -> "PreparedObjective":
        """Return the function on some distinct candidates, numbered from 0."""
        return Among(self, candidates)

    def among_bytes(self, count: int) -> int:
        """Return about the memory that `among` takes for `count` candidates."""
        return 0

    def reordered(self, order: I64Array) -> "PreparedObjective":
        """`among`, for all candidates."""
        return self.among(order)

    def for_size(self, size: int) -> "PreparedObjective":
        """Return the function by which sets of `size` picks are judged."""
        return self

    def remaining_cost(self) -> float:
        """Estimate the cost that many picks leave, if there is such a cost. It scales `ties.Ties`."""
        return math.inf

    def state_bytes(self, picks: int) -> int:
        """Return about the least memory of one search."""
        return 100 * self.n

    def cuts(self, piece_bytes: int) -> list[slice]:
        """Return runs of demand rows, such that the function is the sum of its `serving` each."""
        return [slice(0, 1)]

    def replay_bytes(self, piece_bytes: int) -> int:
        """Return the memory that scoring given picks takes on one of its `cuts`."""
        return 0

    def serving(self, rows: slice) -> "PreparedObjective":
        return self

    def summands(self) -> list[tuple[float, "PreparedObjective"]]:
        return [(1.0, self)]

    def surveyed(self, settings: Settings) -> "PreparedObjective":
        """Return the function with all that takes a pass over a Dask array worked out."""
        return self

    def with_demand_loaded(self, settings: Settings) -> "PreparedObjective":
        return self

    def delayed(self) -> Any:
        """Return the function with its rows loaded, as a Dask value."""
        import dask

        return dask.delayed(self, traverse=False)


class Among(PreparedObjective):
    def __init__(self, whole: PreparedObjective, candidates: I64Array) -> None:
        self._whole, self._candidates, self.n = whole, candidates, len(candidates)
        self.monotone, self.integral, self.nbytes, self.device_id = (
            whole.monotone,
            whole.integral,
            whole.nbytes,
            whole.device_id,
        )
        self.seconds, self.needs_size = whole.seconds * self.n / whole.n, whole.needs_size

    def for_size(self, size: int) -> PreparedObjective:
        return Among(self._whole.for_size(size), self._candidates)

    def state_bytes(self, picks: int) -> int:
        return self._whole.state_bytes(picks)

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> Oracles:
        whole = self._whole.oracles(hardware, thread_pool)
        return lambda *room: _Combined([1.0], [whole(*room)], self._candidates)


class Sum(PreparedObjective):
    def __init__(self, summands: Sequence[tuple[float, PreparedObjective]]) -> None:
        self._summands = [(outer * inner, term) for outer, each in summands for inner, term in each.summands()]
        terms = [term for _, term in self._summands]
        self.n, self.monotone, self.lazy = terms[0].n, all(t.monotone for t in terms), any(t.lazy for t in terms)
        self.integral = all(term.integral and factor.is_integer() for factor, term in self._summands)
        self.ceiling = sum(factor * term.ceiling for factor, term in self._summands if factor)
        self.seconds, self.nbytes = sum(t.seconds for t in terms), sum(t.nbytes for t in terms)
        self.own_bytes = sum(term.own_bytes for term in terms)
        self.demand_rows = sum(term.demand_rows for term in terms)
        self.single, self.needs_size = any(t.single for t in terms), any(t.needs_size for t in terms)
        self.device_id = next((term.device_id for term in terms if term.device_id is not None), None)

    def summands(self) -> list[tuple[float, PreparedObjective]]:
        return self._summands

    def state_bytes(self, picks: int) -> int:
        return len(self._summands) * max(term.state_bytes(picks) for _, term in self._summands)

    def among(self, candidates: I64Array) -> PreparedObjective:
        return Sum([(factor, term.among(candidates)) for factor, term in self._summands])

    def among_bytes(self, count: int) -> int:
        return sum(term.among_bytes(count) for _, term in self._summands)

    def reordered(self, order: I64Array) -> PreparedObjective:
        return Sum([(factor, term.reordered(order)) for factor, term in self._summands])

    def for_size(self, size: int) -> PreparedObjective:
        return Sum([(factor, term.for_size(size)) for factor, term in self._summands]) if self.needs_size else self

    def remaining_cost(self) -> float:
        return min((factor * term.remaining_cost() for factor, term in self._summands if factor), default=math.inf)

    def surveyed(self, settings: Settings) -> PreparedObjective:
        return Sum([(factor, term.surveyed(settings)) for factor, term in self._summands])

    def with_demand_loaded(self, settings: Settings) -> PreparedObjective:
        return Sum([(factor, term.with_demand_loaded(settings)) for factor, term in self._summands])

    def delayed(self) -> Any:
        import dask

        return dask.delayed(Sum)([(factor, term.delayed()) for factor, term in self._summands])

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> Oracles:
        factors, each = (
            [f for f, _ in self._summands],
            [term.oracles(hardware, thread_pool) for _, term in self._summands],
        )
        return lambda asked, sharers: _Combined(factors, [start(asked, sharers * len(each)) for start in each], None)


def weighted_sum(summands: Sequence[tuple[float, PreparedObjective]]) -> PreparedObjective:
    """A lone term stays as it is, because only its own oracle can take whole runs of steps."""
    return summands[0][1] if len(summands) == 1 and summands[0][0] == 1 else Sum(summands)


class _Combined(Oracle):
    """A weighted sum of oracles, whose candidate i is their ``numbers[i]``."""

    def __init__(self, factors: list[float], oracles: list[Oracle], numbers: I64Array | None) -> None:
        self._parts, self._numbers = list(zip(factors, oracles, strict=True)), numbers
        self.batch = min(oracle.batch for oracle in oracles)

    def _theirs(self, candidates: I64Array) -> I64Array:
        return candidates if self._numbers is None else self._numbers[candidates]

    def _add(self, gains: list[F64Array]) -> F64Array:
        self.scans = sum(oracle.scans for _, oracle in self._parts)
        return np.asarray(sum(factor * each for (factor, _), each in zip(self._parts, gains, strict=True)))

    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._add([oracle.gains(self._theirs(candidates), thread_pool) for _, oracle in self._parts])

    def ceilings(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        if not all(factor for factor, _ in self._parts):  # 0 times infinity
            return super().ceilings(candidates, thread_pool)
        return self._add([oracle.ceilings(self._theirs(candidates), thread_pool) for _, oracle in self._parts])

    def estimates(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._add([oracle.estimates(self._theirs(candidates), thread_pool) for _, oracle in self._parts])

    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._add([oracle.extend(self._theirs(picks), thread_pool) for _, oracle in self._parts])

    def remainders(self, candidate: int, thread_pool: ThreadPool) -> F64Array:
        (theirs,) = self._theirs(np.array([candidate])).tolist()
        return np.concatenate([factor * oracle.remainders(theirs, thread_pool) for factor, oracle in self._parts])

    def bounds(self, candidates: I64Array, thread_pool: ThreadPool) -> tuple[F64Array, NDArray[np.bool_]]:
        found = [oracle.bounds(self._theirs(candidates), thread_pool) for _, oracle in self._parts]
        return self._add([bounds for bounds, _ in found]), np.all([exact for _, exact in found], axis=0)


class DeviceObjective:
    """A term on one device: what a task sees of its replica."""

    def __init__(self, term: PreparedObjective, hardware: Hardware) -> None:
        self.term, self._hardware, self._lock = term, hardware, threading.Lock()
        self._oracles: Oracles | None = None
        self.kept: dict[Any, Any] = {}
        """State between tasks. A task takes an entry out while it works, so that a failed one leaves nothing."""

    @functools.cached_property
    def remaining_cost(self) -> float:
        return self.term.remaining_cost()

    def oracle(self, thread_pool: ThreadPool, asked: int = 0, sharers: int = 1) -> Oracle:
        """As `Oracles`."""
        with self._lock:
            self._oracles = self._oracles or self.term.oracles(self._hardware, thread_pool)
        return self._oracles(asked, sharers)
