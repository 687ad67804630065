"""Objectives as the algorithms see them: checked, picklable, and able to start oracles on any device."""

import abc
import functools
import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.parts import Recipe, listed
from coresift.dispatch.settings import Settings
from coresift.kernels.gain.host import Oracle, OracleFactory
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.types import F64Array, I64Array


class PreparedObjective(abc.ABC):
    """A submodular function on the candidates ``range(n)``, which is 0 on the empty set.

    A subclass sets `n` and implements `oracles`. The other members have defaults that suit a small function.
    """

    n: int
    monotone = True
    integral = False
    """Whether every gain is a whole number, so that gains compare exactly."""
    ceiling = math.inf
    """An upper bound on the value of every set."""
    seconds = 0.0
    """One core's time for the gains of all candidates."""
    nbytes = 0
    """The size of its data. A job takes about as much memory again."""
    own_bytes = 0
    """The size of the data that it has built from the caller's, and that its oracles do not count."""
    demand_rows = 0
    """The number of rows that each have a cost, as in facility location."""
    device_id: int | None = None
    """The GPU that holds its data, if one does."""
    families: tuple[str, ...] = ("gain", "distance")
    """The families of kernels that its oracles call."""
    is_float32 = False
    """Whether its rows are float32, so that gains may be summed in float32 by default."""
    on_dask = False
    """Whether some of its rows are in a Dask array. It then has no oracles until its `recipe` has loaded them."""
    needs_size = False
    """Whether it is defined only once `for_size` has been told the number of picks."""
    size: int | None = None
    """That number, if it was needed."""

    def __len__(self) -> int:
        return self.n

    @abc.abstractmethod
    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> OracleFactory:
        """Put the data on a device, and return a factory of oracles that share it."""

    def resident(self, hardware: Hardware) -> "PreparedObjective":
        """Return the function with data that goes to a GPU only once, for its own oracles and those of its parts.

        Only `oracles` and what `evaluate.replay` calls need work on the result.
        """
        return _Resident(self)

    def subset(self, candidates: I64Array) -> "PreparedObjective":
        """Return the function on some distinct candidates, numbered from 0."""
        return SubsetObjective(self, candidates)

    def subset_bytes(self, count: int) -> int:
        """Return about the memory that `subset` takes for `count` candidates."""
        return 0

    def reordered(self, order: I64Array) -> "PreparedObjective":
        """Return the function with all its candidates in another order."""
        return self.subset(order)

    def for_size(self, size: int) -> "PreparedObjective":
        """Return the function by which sets of `size` picks are judged."""
        return self

    def remaining_cost(self) -> float:
        """Estimate the cost that is left after many picks, for `ties.Ties`. Without such a cost, it is infinite."""
        return math.inf

    def state_bytes(self, picks: int) -> int:
        """Return about the least memory of one greedy search for that many picks."""
        return 100 * self.n

    def demand_slices(self, slice_bytes: int) -> list[slice]:
        """Cut the demand rows into slices, such that the function is the sum of `restrict_demand` over them."""
        return [slice(0, 1)]

    def replay_bytes(self, slice_bytes: int) -> int:
        """Return the memory that scoring given picks takes on one of the `demand_slices`."""
        return 0

    def restrict_demand(self, rows: slice) -> "PreparedObjective":
        """Return the part of the function that comes from one of the `demand_slices`."""
        return self

    def summands(self) -> list[tuple[float, "PreparedObjective"]]:
        """Return the function as a weighted sum: pairs of a factor and a function that is not itself a sum."""
        return [(1.0, self)]

    def prepare(self, settings: Settings) -> "PreparedObjective":
        """Work out what takes a pass over a Dask array, such as its diameter, and return the function ready for use."""
        return self

    def with_demand_loaded(self, settings: Settings) -> "PreparedObjective":
        """Return the function with its demand rows in memory. The candidates may stay in a Dask array."""
        return self

    def recipe(self) -> Recipe:
        """Return the recipe for the function with all its rows loaded."""
        return Recipe.of(self)


class _Resident(PreparedObjective):
    """A function whose oracles, and those of its subsets, all come from one factory."""

    def __init__(self, objective: PreparedObjective) -> None:
        self.n = objective.n
        self._objective = objective
        self._lock = threading.Lock()
        self._factory: OracleFactory | None = None

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> OracleFactory:
        with self._lock:
            self._factory = self._factory or self._objective.oracles(hardware, thread_pool)
        return self._factory


class SubsetObjective(PreparedObjective):
    """A function on some of another's candidates, which only renumbers them. It still holds all the data."""

    def __init__(self, whole: PreparedObjective, candidates: I64Array) -> None:
        self._whole = whole
        self._candidates = candidates
        self.n = len(candidates)
        self.monotone = whole.monotone
        self.integral = whole.integral
        self.nbytes = whole.nbytes
        self.device_id = whole.device_id
        self.seconds = whole.seconds * self.n / whole.n
        self.needs_size = whole.needs_size
        self.size = whole.size

    def for_size(self, size: int) -> PreparedObjective:
        return SubsetObjective(self._whole.for_size(size), self._candidates)

    def state_bytes(self, picks: int) -> int:
        return self._whole.state_bytes(picks)

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> OracleFactory:
        start = self._whole.oracles(hardware, thread_pool)
        return lambda n_candidates, n_concurrent: _SumOracle(
            [1.0], [start(n_candidates, n_concurrent)], self._candidates
        )


class Sum(PreparedObjective):
    """A weighted sum of functions on the same candidates. Sums within it are flattened."""

    def __init__(self, summands: Sequence[tuple[float, PreparedObjective]]) -> None:
        self._summands = [(outer * inner, part) for outer, summand in summands for inner, part in summand.summands()]
        parts = [part for _, part in self._summands]
        self.n = parts[0].n
        self.monotone = all(part.monotone for part in parts)
        self.integral = all(part.integral and factor.is_integer() for factor, part in self._summands)
        self.ceiling = sum(factor * part.ceiling for factor, part in self._summands if factor)
        self.seconds = sum(part.seconds for part in parts)
        self.nbytes = sum(part.nbytes for part in parts)
        self.own_bytes = sum(part.own_bytes for part in parts)
        self.demand_rows = sum(part.demand_rows for part in parts)
        self.device_id = next((part.device_id for part in parts if part.device_id is not None), None)
        self.is_float32 = any(part.is_float32 for part in parts)
        self.on_dask = any(part.on_dask for part in parts)
        self.needs_size = any(part.needs_size for part in parts)
        self.size = next((part.size for part in parts if part.size is not None), None)

    def resident(self, hardware: Hardware) -> PreparedObjective:
        return Sum([(factor, part.resident(hardware)) for factor, part in self._summands])

    def summands(self) -> list[tuple[float, PreparedObjective]]:
        return self._summands

    def state_bytes(self, picks: int) -> int:
        return len(self._summands) * max(part.state_bytes(picks) for _, part in self._summands)

    def subset(self, candidates: I64Array) -> PreparedObjective:
        return Sum([(factor, part.subset(candidates)) for factor, part in self._summands])

    def subset_bytes(self, count: int) -> int:
        return sum(part.subset_bytes(count) for _, part in self._summands)

    def reordered(self, order: I64Array) -> PreparedObjective:
        return Sum([(factor, part.reordered(order)) for factor, part in self._summands])

    def for_size(self, size: int) -> PreparedObjective:
        return Sum([(factor, part.for_size(size)) for factor, part in self._summands]) if self.needs_size else self

    def remaining_cost(self) -> float:
        return min((factor * part.remaining_cost() for factor, part in self._summands if factor), default=math.inf)

    def prepare(self, settings: Settings) -> PreparedObjective:
        return Sum([(factor, part.prepare(settings)) for factor, part in self._summands])

    def with_demand_loaded(self, settings: Settings) -> PreparedObjective:
        return Sum([(factor, part.with_demand_loaded(settings)) for factor, part in self._summands])

    def recipe(self) -> Recipe:
        return Recipe(Sum, Recipe(listed, *(Recipe(listed, factor, part.recipe()) for factor, part in self._summands)))

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> OracleFactory:
        factors = [factor for factor, _ in self._summands]
        factories = [part.oracles(hardware, thread_pool) for _, part in self._summands]

        def start(n_candidates: int, n_concurrent: int) -> Oracle:
            oracles = [factory(n_candidates, n_concurrent * len(factories)) for factory in factories]
            return _SumOracle(factors, oracles, None)

        return start


def weighted_sum(summands: Sequence[tuple[float, PreparedObjective]]) -> PreparedObjective:
    """Return the sum. A lone summand of weight 1 stays as it is, because a sum's oracle has no `greedy_steps`."""
    return summands[0][1] if len(summands) == 1 and summands[0][0] == 1 else Sum(summands)


class _SumOracle(Oracle):
    """A weighted sum of oracles. If there is a `subset`, candidate i of the sum is their candidate ``subset[i]``."""

    def __init__(self, factors: list[float], oracles: list[Oracle], subset: I64Array | None) -> None:
        self._parts = list(zip(factors, oracles, strict=True))
        self._subset = subset
        self.batch = min(oracle.batch for oracle in oracles)

    def _inner(self, candidates: I64Array) -> I64Array:
        return candidates if self._subset is None else self._subset[candidates]

    def _combine(self, gains: list[F64Array]) -> F64Array:
        """Return the weighted sum of the oracles' answers, and bring `scans` up to date."""
        self.scans = sum(oracle.scans for _, oracle in self._parts)
        return np.asarray(sum(factor * each for (factor, _), each in zip(self._parts, gains, strict=True)))

    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._combine([oracle.gains(self._inner(candidates), thread_pool) for _, oracle in self._parts])

    def loose_bounds(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        if not all(factor for factor, _ in self._parts):  # 0 times an infinite ceiling would be NaN
            return super().loose_bounds(candidates, thread_pool)
        return self._combine([oracle.loose_bounds(self._inner(candidates), thread_pool) for _, oracle in self._parts])

    def estimates(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._combine([oracle.estimates(self._inner(candidates), thread_pool) for _, oracle in self._parts])

    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._combine([oracle.extend(self._inner(picks), thread_pool) for _, oracle in self._parts])

    def costs_after(self, candidate: int, thread_pool: ThreadPool) -> F64Array:
        (inner,) = self._inner(np.array([candidate])).tolist()
        return np.concatenate([factor * oracle.costs_after(inner, thread_pool) for factor, oracle in self._parts])

    def bounds(self, candidates: I64Array, thread_pool: ThreadPool) -> tuple[F64Array, NDArray[np.bool_]]:
        found = [oracle.bounds(self._inner(candidates), thread_pool) for _, oracle in self._parts]
        return self._combine([bounds for bounds, _ in found]), np.all([exact for _, exact in found], axis=0)


class DeviceObjective:
    """An objective on one device, as tasks see it. Its data is uploaded when the first oracle is asked for."""

    def __init__(self, objective: PreparedObjective, hardware: Hardware, is_kept: bool = False) -> None:
        self._objective = objective
        self._hardware = hardware
        self.resident = objective.resident(hardware) if is_kept else objective
        """If it `is_kept` between calls, a form of the objective that shares the uploaded data."""
        self._shared = _Resident(self.resident)
        self.cache: dict[Any, Any] = {}
        """State between tasks. A task takes an entry out while it works, so that a failed one leaves nothing."""

    @functools.cached_property
    def remaining_cost(self) -> float:
        return self._objective.remaining_cost()

    def oracle(self, thread_pool: ThreadPool, n_candidates: int = 0, n_concurrent: int = 1) -> Oracle:
        """Start an oracle with no picks. `OracleFactory` explains the arguments."""
        return self._shared.oracles(self._hardware, thread_pool)(n_candidates, n_concurrent)
