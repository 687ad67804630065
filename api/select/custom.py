"""`SetFunction`: an objective that the user writes, and the oracle that calls it."""

from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from coresift.dispatch.settings import flag, positive_integer
from coresift.kernels.gain.host import Oracle, OracleFactory
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.types import F64Array, I64Array
from coresift.select.evaluate import NO_PICKS
from coresift.select.prepared import PreparedObjective


@runtime_checkable
class SetFunction(Protocol):
    """An objective of your own, for `maximize` and for sums with the others.

    It must be submodular: a candidate's gain may not grow as more is selected. Set ``monotone = True`` if no gain is
    ever negative, to get an upper bound. It is called on the host, from several threads at once.

    Examples
    --------
    >>> import numpy as np, coresift as cs
    >>> class Colours:
    ...     n, colour = 4, np.array([0, 0, 1, 2])
    ...     def gains(self, selected, candidates):
    ...         return ~np.isin(self.colour[candidates], self.colour[selected])
    >>> cs.maximize(Colours(), 3).indices
    array([0, 2, 3])
    """

    @property
    def n(self) -> int:
        """The number of candidates."""
        ...

    def gains(self, selected: NDArray[np.int64], candidates: NDArray[np.int64]) -> ArrayLike:
        """Return what each candidate would add to `selected`."""
        ...


class CustomObjective(PreparedObjective):
    """A `SetFunction` as a `PreparedObjective`."""

    def __init__(self, function: SetFunction) -> None:
        self._function = function
        self.n = positive_integer(function.n, "the objective's n")
        self.monotone = flag(getattr(function, "monotone", False), "the objective's monotone")

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> OracleFactory:
        return lambda *_: _CustomOracle(self._function)


class _CustomOracle(Oracle):
    """Calls the user's function, and checks what it returns."""

    batch = 4  # the user's gains may be slow, so few are asked for in vain
    eager_share = 0.8

    def __init__(self, function: SetFunction) -> None:
        self._function = function
        self._picks = NO_PICKS

    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        if not len(candidates):
            return np.empty(0)
        gains = np.array(self._function.gains(self._picks.copy(), candidates.copy()), np.float64)
        name = f"{type(self._function).__name__}.gains"
        if gains.shape != candidates.shape:
            raise ValueError(f"{name} returned shape {gains.shape} for {len(candidates)} candidates")
        finite = np.isfinite(gains)
        if not finite.all():
            raise ValueError(f"{name} returned {gains[finite.argmin()]} for row {candidates[finite.argmin()]}")
        thread_pool.tick(0)
        return gains

    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        gains = np.empty(len(picks))
        for i in range(len(picks)):
            (gains[i],) = self.gains(picks[i : i + 1], thread_pool)
            self._picks = np.append(self._picks, picks[i])
        return gains
