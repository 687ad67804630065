"""`Objective`: the public methods and the arithmetic of all objectives. Also `Modular`, the simplest of them."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from coresift.data import arrays
from coresift.data.ids import IdIndex
from coresift.data.row_index import index_labels, row_count, row_index, same_index
from coresift.dispatch.settings import current, flag
from coresift.kernels.gain.host import Oracle, OracleFactory
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.types import F64Array, I64Array
from coresift.select.base import BaseObjective, as_objective
from coresift.select.custom import SetFunction
from coresift.select.evaluate import gains_after, gather, kept_replica, may_stay, open_executor, reserve_if_large
from coresift.select.maximization import maximize
from coresift.select.prepared import DeviceObjective, PreparedObjective, weighted_sum

EXACT_SECONDS = 0.005  # in a shorter call, float32 would save no time that anyone notices
SCORE_BYTES = 17  # for each score: a copy, and the test for whole numbers
GAINS_BYTES = 64  # for each candidate: its index and its gain, in a few copies


class Objective(BaseObjective):
    """A submodular function. Objectives on the same candidates can be added, and multiplied by numbers.

    Parts of a sum that came with labels, such as a frame's index, are matched by those, in the first one's order.

    Examples
    --------
    >>> import coresift as cs
    >>> f = cs.Coverage([{1, 2, 3}, {3, 4}, {5}]) + 2 * cs.Modular([0, 0, 1])
    >>> f.value([0, 2]), f.gains([0])
    (6.0, array([0., 1., 3.]))
    """

    __array_ufunc__ = None  # so that a NumPy number times an objective is an objective

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self.n:,} candidates>"

    @property
    def n(self) -> int:
        """The number of candidates."""
        return self._prepared.n

    @property
    def monotone(self) -> bool:
        """Whether it is known that no gain is negative."""
        return self._prepared.monotone

    def _scaled(self, factor: float) -> "Objective":
        prepared = weighted_sum([(factor, self._prepared)])
        return Objective(prepared, index=self._index, index_is_ids=self._index_is_ids, fingerprints=self._fingerprints)

    def value(self, indices: ArrayLike, *, device: str | None = None, client: Any = None) -> float:
        """Return the value of a set of candidates."""
        settings = current(device=device, client=client)
        return self._value(arrays.as_indices(indices, "indices", self._ready(settings).n), settings)

    def gains(
        self,
        selected: ArrayLike,
        candidates: ArrayLike | None = None,
        *,
        exact: bool | None = None,
        device: str | None = None,
        client: Any = None,
    ) -> NDArray[np.float64]:
        """Return what each of `candidates`, by default all, would add to `selected`.

        Without a client, the prepared data and the last call's state are kept, so a call that adds a pick is cheap.

        With ``exact=False``, distances between rows are summed in float32, several times faster, and each errs by about
        a millionth. That is the default for large calls on rows of float32 or less. Else all is float64.
        """
        settings = current(device=device, client=client)
        picks = np.unique(arrays.as_indices(selected, "selected", self._ready(settings).n))
        asked = None if candidates is None else arrays.as_indices(candidates, "candidates", self.n)
        held = GAINS_BYTES * (self.n if asked is None else len(asked))
        settings = reserve_if_large(settings, held, f"the gains of {self.n:,} candidates")
        if asked is None:
            wanted = np.delete(np.arange(self.n), picks)
        else:
            wanted = np.sort(asked[~np.isin(asked, picks)])
            wanted = wanted[np.diff(wanted, prepend=-1) > 0]

        prepared = self._prepared.prepare(settings).for_size(len(picks) + 1)
        seconds = prepared.seconds * len(wanted) / self.n
        exact = flag(exact, "exact") if exact is not None else (not prepared.is_float32 or seconds < EXACT_SECONDS)
        kept = self._kept
        with open_executor(prepared, settings, len(wanted) / self.n, kept=kept) as executor:
            self._check_unchanged(seconds if executor.device.gpu is None else math.inf)
            replica = kept_replica(executor, prepared, kept) if may_stay(executor, prepared) else None
            replica = replica or kept.broadcast(
                executor, lambda: gather(prepared, settings), DeviceObjective, prepared.size
            )
            gains = gains_after(executor, replica, seconds, picks, wanted, exact)
            del replica  # the replay below may need its memory
        if self._prepared.needs_size:  # one more pick also changes what those before it are worth
            revalued = math.fsum(self._replay(prepared, picks, settings).gains)
            gains += revalued - self.value(picks, device=device, client=client)

        # A candidate that is selected already gains 0.
        if asked is None:
            return np.insert(gains, picks - np.arange(len(picks)), 0.0)
        return np.append(gains, 0.0)[np.where(np.isin(asked, picks), -1, np.searchsorted(wanted, asked))]

    def normalized(self, k: int, **options: Any) -> "Objective":
        """Return the objective scaled so that its greedy `k` picks are worth 1. `options` go to `maximize`."""
        options.setdefault("bound", False)
        value = maximize(self, k, **options).value
        return self._scaled(1 / value) if value > 0 else self

    def __add__(self, other: "Objective | SetFunction") -> "Objective":
        if not isinstance(other, SetFunction):
            return NotImplemented
        added = as_objective(other)
        if added._prepared.n != self.n:
            raise ValueError(f"cannot add objectives on {self.n:,} and on {added._prepared.n:,} candidates")
        return Objective(
            weighted_sum([(1.0, self._prepared), (1.0, _in_order(added, self._index))]),
            index=_index_of_sum(self, added),
            index_is_ids=self._index_is_ids or added._index_is_ids,
            fingerprints=self._fingerprints + added._fingerprints,
        )

    def __radd__(self, other: "SetFunction | int") -> "Objective":
        if isinstance(other, int) and other == 0:  # the start of the built-in `sum`
            return self
        return self.__add__(other)  # type: ignore[operator]

    def __mul__(self, factor: float) -> "Objective":
        if not isinstance(factor, numbers.Real):
            return NotImplemented
        return self._scaled(arrays.number(factor, "the weight of an objective"))

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Objective":
        return self * (1 / arrays.number(divisor, "the divisor of an objective", positive=True))


def _in_order(objective: BaseObjective, index: Any) -> PreparedObjective:
    """Return the objective with its candidates in the order of another objective's index."""
    prepared = objective._prepared
    if index is None or objective._index is None or same_index(index, objective._index):
        return prepared
    labels = index_labels(index)
    order = IdIndex(index_labels(objective._index)).find(labels)
    advice = "build one of them from an array if they go by position"
    if (order < 0).any():
        missing = labels[order < 0][:1].tolist()[0]
        raise ValueError(f"cannot add objectives of which only one has the label {missing!r}; {advice}")
    if np.bincount(order).max() > 1:
        raise ValueError(f"cannot add objectives whose labels repeat and are in different orders; {advice}")
    objective._check_unchanged()
    current().require(prepared.subset_bytes(prepared.n), "putting an objective in the order of another")
    return prepared.reordered(order)


def _index_of_sum(first: BaseObjective, second: BaseObjective) -> Any:
    """Return the index of the first summand that has one.

    A Series of scores that is added to plain rows goes by position, so its index does not count.
    """
    labelled = [part for part in (first, second) if part._index is not None]
    if len(labelled) == 1 and not labelled[0]._index_is_ids:
        only_scores = all(isinstance(summand, Scores) for _, summand in labelled[0]._prepared.summands())
        return None if only_scores else labelled[0]._index
    return labelled[0]._index if labelled else None


class Modular(Objective):
    """The sum of a score for each pick. Scores may be negative, and may be in a Series or a mapping.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.maximize(cs.FacilityLocation([[5], [5]]) + cs.Modular([0, 1]), 1).indices
    array([1])
    """

    def __init__(self, scores: ArrayLike | Mapping[Any, float]) -> None:
        count = row_count(scores)
        current().require(SCORE_BYTES * count, f"an objective on {count:,} scores")
        given = list(scores.values()) if isinstance(scores, Mapping) else scores
        values = arrays.as_column(given, "scores", None, "candidate", signed=True)
        if not len(values):
            raise ValueError("scores is empty")
        super().__init__(Scores(values), index=row_index(scores), index_is_ids=isinstance(scores, Mapping))


class Scores(PreparedObjective, Oracle):
    """The function of `Modular`. No pick changes a gain, so it has no state and is its own oracle."""

    def __init__(self, scores: F64Array) -> None:
        self._scores = scores
        self.n = len(scores)
        self.monotone = bool(scores.min() >= 0)
        self.integral = arrays.are_whole(scores)

    def subset(self, candidates: I64Array) -> PreparedObjective:
        return Scores(self._scores[candidates])

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> OracleFactory:
        return lambda *_: self

    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._scores[candidates]

    def loose_bounds(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._scores[candidates]

    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._scores[picks]
