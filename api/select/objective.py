"""What every objective can do, and the two that need no kernel: a score for each row, and the user's own."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from coresift.data import arrays
from coresift.data.ids import IdIndex
from coresift.dispatch.settings import Settings, current, flag, positive_integer
from coresift.dispatch.verbs import Replica
from coresift.kernels.gain.host import Oracle, Oracles
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.types import F64Array, I64Array
from coresift.select.evaluate import NONE, Trace, for_replay, gains_after, holding, loaded, opened, trace
from coresift.select.fingerprint import Fingerprint
from coresift.select.prepared import DeviceObjective, PreparedObjective, weighted_sum
from coresift.select.result import RowLabels, index_labels, row_count, row_index, same_index

EXACT_SECONDS = 0.005  # below this, float32 would save no time that anyone notices
SCORE_BYTES = 17  # a copy, and the test for whole numbers
GAINS_BYTES = 64  # for each candidate: its number and its gain, in a few copies
REPLAY_BYTES = 24  # for each demand row: its weight, and its cost in a piece and in the whole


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


class Objective:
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

    def __init__(
        self,
        term: PreparedObjective,
        *,
        index: Any = None,
        index_is_ids: bool = False,
        kept: Sequence[Fingerprint] = (),
    ) -> None:
        # These stay with the caller, while the term goes to workers.
        self._index, self._index_is_ids, self._kept = index, index_is_ids, list(kept)
        self._term = term
        self._bench: Replica | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bench": None}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self.n:,} candidates>"

    @property
    def n(self) -> int:
        """The number of candidates."""
        return self._term.n

    @property
    def monotone(self) -> bool:
        """Whether it is known that no gain is negative."""
        return self._term.monotone

    def _check(self, seconds: float = math.inf) -> None:
        for fingerprint in self._kept:
            fingerprint.check(seconds)

    def _labels(self, ids: Any) -> RowLabels:
        return RowLabels(self.n, self._index, self._index if ids is None and self._index_is_ids else ids)

    def _scaled(self, factor: float) -> "Objective":
        term = weighted_sum([(factor, self._term)])
        return Objective(term, index=self._index, index_is_ids=self._index_is_ids, kept=self._kept)

    def _term_in_order(self, index: Any) -> PreparedObjective:
        """Return the term with its candidates in the order of another objective's index."""
        if index is None or self._index is None or same_index(index, self._index):
            return self._term
        order = IdIndex(index_labels(self._index)).find(labels := index_labels(index))
        advice = "build one of them from an array if they go by position"
        if (order < 0).any():
            missing = labels[order < 0][:1].tolist()[0]
            raise ValueError(f"cannot add objectives of which only one has the label {missing!r}; {advice}")
        if np.bincount(order).max() > 1:
            raise ValueError(f"cannot add objectives whose labels repeat and are in different orders; {advice}")
        self._check()
        current().require(self._term.among_bytes(self.n), "putting an objective in the order of another")
        return self._term.reordered(order)

    def _replayed(self, term: PreparedObjective, picks: I64Array, settings: Settings) -> Trace:
        self._check(term.seconds * len(picks) / self.n)
        held = REPLAY_BYTES * term.demand_rows + term.among_bytes(len(picks))
        settings = for_replay(term, holding(settings, held, f"scoring {len(picks):,} picks"))
        with opened(term, settings, len(picks) / self.n) as run:
            return trace(run, term, picks)

    def value(self, indices: ArrayLike, *, device: str | None = None, client: Any = None) -> float:
        """Return the value of a set of candidates."""
        picks, settings = (
            np.unique(arrays.as_indices(indices, "indices", self.n)),
            current(device=device, client=client),
        )
        return math.fsum(self._replayed(self._term.surveyed(settings).for_size(len(picks)), picks, settings).gains)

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
        picks = np.unique(arrays.as_indices(selected, "selected", self.n))
        asked = None if candidates is None else arrays.as_indices(candidates, "candidates", self.n)
        held = GAINS_BYTES * (self.n if asked is None else len(asked))
        settings = holding(current(device=device, client=client), held, f"the gains of {self.n:,} candidates")
        wanted = np.delete(np.arange(self.n), picks) if asked is None else np.sort(asked[~np.isin(asked, picks)])
        wanted = wanted if asked is None else wanted[np.diff(wanted, prepend=-1) > 0]
        term = self._term.surveyed(settings).for_size(len(picks) + 1)
        seconds = term.seconds * len(wanted) / self.n
        self._check(seconds)
        if self._term.needs_size:
            self._bench = None
        exact = not term.single or seconds < EXACT_SECONDS if exact is None else flag(exact, "exact")
        bench = self._bench = self._bench or Replica(loaded(term, settings), DeviceObjective)
        with opened(term, settings, len(wanted) / self.n) as run:
            found = gains_after(run, bench, seconds, picks, wanted, exact)
        if self._term.needs_size:  # one more pick also changes what those before it are worth
            grown = math.fsum(self._replayed(term, picks, settings).gains)
            found += grown - self.value(picks, device=device, client=client)
        if asked is None:
            return np.insert(found, picks - np.arange(len(picks)), 0.0)
        return np.append(found, 0.0)[np.where(np.isin(asked, picks), -1, np.searchsorted(wanted, asked))]

    def normalized(self, k: int, **options: Any) -> "Objective":
        """Return the objective scaled so that its greedy `k` picks are worth 1. `options` go to `maximize`."""
        from coresift.select.maximization import maximize

        options.setdefault("bound", False)
        value = maximize(self, k, **options).value
        return self._scaled(1 / value) if value > 0 else self

    def __add__(self, other: "Objective | SetFunction") -> "Objective":
        if not isinstance(other, SetFunction):
            return NotImplemented
        added = as_objective(other)
        if added.n != self.n:
            raise ValueError(f"cannot add objectives on {self.n:,} and on {added.n:,} candidates")
        return Objective(
            weighted_sum([(1.0, self._term), (1.0, added._term_in_order(self._index))]),
            index=self._index_with(added),
            index_is_ids=self._index_is_ids or added._index_is_ids,
            kept=self._kept + added._kept,
        )

    def _index_with(self, added: "Objective") -> Any:
        """Return the index of a sum. Beside plain rows, a Series of scores goes by position, and so lends none."""
        labelled = [part for part in (self, added) if part._index is not None]
        if len(labelled) == 1 and not labelled[0]._index_is_ids:
            only_scores = all(isinstance(term, _Scores) for _, term in labelled[0]._term.summands())
            return None if only_scores else labelled[0]._index
        return labelled[0]._index if labelled else None

    def __radd__(self, other: "SetFunction | int") -> "Objective":
        return self if isinstance(other, int) and other == 0 else self.__add__(other)  # type: ignore[operator]

    def __mul__(self, factor: float) -> "Objective":
        if not isinstance(factor, numbers.Real):
            return NotImplemented
        return self._scaled(arrays.number(factor, "the weight of an objective"))

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Objective":
        return self * (1 / arrays.number(divisor, "the divisor of an objective", positive=True))


def as_objective(f: Objective | SetFunction) -> Objective:
    if isinstance(f, Objective):
        return f
    if not isinstance(f, SetFunction):
        advice = "such as FacilityLocation(X), or have the attribute n and the method gains(selected, candidates)"
        raise TypeError(f"f is {type(f).__name__}, but must be an objective, {advice}")
    return Objective(_Custom(f))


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
        super().__init__(_Scores(values), index=row_index(scores), index_is_ids=isinstance(scores, Mapping))


class _Scores(PreparedObjective, Oracle):
    """It has no state, so it is its own oracle."""

    def __init__(self, scores: F64Array) -> None:
        self._scores, self.n = scores, len(scores)
        self.monotone, self.integral = bool(scores.min() >= 0), arrays.are_whole(scores)

    def among(self, candidates: I64Array) -> PreparedObjective:
        return _Scores(self._scores[candidates])

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> Oracles:
        return lambda *_: self

    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._scores[candidates]

    def ceilings(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._scores[candidates]

    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._scores[picks]


class _Custom(PreparedObjective):
    def __init__(self, function: SetFunction) -> None:
        self._function, self.n = function, positive_integer(function.n, "the objective's n")
        self.monotone = flag(getattr(function, "monotone", False), "the objective's monotone")

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> Oracles:
        return lambda *_: _CustomOracle(self._function)


class _CustomOracle(Oracle):
    batch = 4

    def __init__(self, function: SetFunction) -> None:
        self._function, self._picks = function, NONE

    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        if not len(candidates):
            return np.empty(0)
        gains = np.array(self._function.gains(self._picks.copy(), candidates.copy()), np.float64)
        name = f"{type(self._function).__name__}.gains"
        if gains.shape != candidates.shape:
            raise ValueError(f"{name} returned shape {gains.shape} for {len(candidates)} candidates")
        if not (finite := np.isfinite(gains)).all():
            raise ValueError(f"{name} returned {gains[finite.argmin()]} for row {candidates[finite.argmin()]}")
        thread_pool.tick(0)
        return gains

    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        gains = np.empty(len(picks))
        for i in range(len(picks)):
            (gains[i],) = self.gains(picks[i : i + 1], thread_pool)
            self._picks = np.append(self._picks, picks[i])
        return gains
