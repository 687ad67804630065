"""What `maximize` needs of an objective: its prepared function, and the labels of its candidates.

`Objective` adds the public methods. It is built on this class because one of those methods calls `maximize`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from coresift.dispatch.kept import Kept
from coresift.dispatch.settings import Settings, current
from coresift.kernels.types import I64Array
from coresift.select.assignment import facility_of, nearest_picks
from coresift.select.custom import CustomObjective, SetFunction
from coresift.select.evaluate import (
    ReplayResult,
    kept_replica,
    open_executor,
    replay,
    replay_settings,
    reserve_if_large,
    resident,
)
from coresift.select.fingerprint import Fingerprint
from coresift.select.prepared import PreparedObjective
from coresift.select.result import RowLabels

REPLAY_BYTES = 24  # for each demand row: its weight, and its cost in a slice and in the whole


class BaseObjective:
    """A `PreparedObjective`, which may go to workers, together with what stays with the caller.

    `index` is what `row_index` gave for the candidates. With `index_is_ids`, ``selected`` holds its labels and not
    positions. `fingerprints` are those of the user's arrays that `prepared` refers to.
    """

    def __init__(
        self,
        prepared: PreparedObjective,
        *,
        index: Any = None,
        index_is_ids: bool = False,
        fingerprints: Sequence[Fingerprint] = (),
    ) -> None:
        self._prepared = prepared
        self._index = index
        self._index_is_ids = index_is_ids
        self._fingerprints = list(fingerprints)

    @functools.cached_property
    def _kept(self) -> Kept:
        """The `DeviceObjective` that stays between calls. A call that uses it on a GPU first checks all the data."""
        return Kept()

    def _check_unchanged(self, seconds: float = math.inf) -> None:
        """Refuse to go on if the user's arrays have changed. `seconds` is how long the call itself will take."""
        for fingerprint in self._fingerprints:
            fingerprint.check(seconds)

    def _ready(self, settings: Settings) -> PreparedObjective:
        """Return the prepared function. If a Dask frame has yet to be read for it, `settings` say where."""
        return self._prepared

    def _split_columns(self, settings: Settings, **options: Any) -> tuple["BaseObjective", list[Any]]:
        """Return the objective without the columns that some options name, and the value of each option."""
        for option, value in options.items():
            if isinstance(value, str):
                reason = "only a FacilityLocation of a frame has columns to name; pass the column itself"
                raise TypeError(f"{option} must be a sequence, not {value!r}: {reason}")
        return self, list(options.values())

    def _labels(self, ids: Any, settings: Settings) -> RowLabels:
        if ids is None and self._index_is_ids:
            ids = self._index
        return RowLabels(self._prepared.n, self._index, ids, settings)

    def _replay(
        self,
        prepared: PreparedObjective,
        picks: I64Array,
        settings: Settings,
        variant: Callable[[Any], PreparedObjective] = lambda same: same,
    ) -> ReplayResult:
        """Score distinct picks under ``variant(prepared)``. `prepared` is this objective's, for some size."""
        held = REPLAY_BYTES * prepared.demand_rows + prepared.subset_bytes(len(picks))
        settings = replay_settings(prepared, reserve_if_large(settings, held, f"scoring {len(picks):,} picks"))
        with open_executor(prepared, settings, len(picks) / prepared.n, kept=self._kept) as executor:
            self._check_unchanged(math.inf if executor.has_room else prepared.seconds * len(picks) / prepared.n)
            replica = kept_replica(executor, prepared, self._kept) if len(picks) else None
            return replay(executor, variant(resident(executor, prepared, replica)), picks)

    def _nearest_picks(self, picks: I64Array, selected: I64Array) -> I64Array:
        """Return `Selection.labels`. The objective must have a summand that is facility location."""
        self._check_unchanged()
        facility = facility_of(self._prepared)
        assert facility is not None
        positions = nearest_picks(facility, np.append(selected, picks), current())
        return np.maximum(positions - len(selected), -1)

    def _value(self, indices: I64Array, settings: Settings) -> float:
        picks = np.unique(indices)
        prepared = self._prepared.prepare(settings).for_size(len(picks))
        return math.fsum(self._replay(prepared, picks, settings).gains)


def as_objective(f: BaseObjective | SetFunction) -> BaseObjective:
    """Return a built-in objective as it is, and wrap one of the user's own."""
    if isinstance(f, BaseObjective):
        return f
    if not isinstance(f, SetFunction):
        advice = "such as FacilityLocation(X), or have the attribute n and the method gains(selected, candidates)"
        raise TypeError(f"f is {type(f).__name__}, but must be an objective, {advice}")
    return BaseObjective(CustomObjective(f))
