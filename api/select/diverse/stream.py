"""`CoresetStream`: a core-set of all the rows that have gone by, for diversity. `shrinking` has the method."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data import arrays, points
from coresift.data.archive import ArchiveFormat, expect
from coresift.data.metric_rows import on_one_device, reserve
from coresift.dispatch.settings import Settings, positive_integer
from coresift.select.diverse.dispersed import as_effort, solve, value_of
from coresift.select.diverse.objectives import OBJECTIVES
from coresift.select.diverse.shrinking import plain_problem, shrink_max_min, shrink_max_sum
from coresift.select.result import Selection
from coresift.select.streams.base import METRICS, RowStream
from coresift.select.streams.state import StreamRows, StreamState, joined_bytes

FORMAT = ArchiveFormat("coreset_stream_format", 1, "a saved CoresetStream")
KEPT_PER_PICK, MIN_KEPT = 8, 256  # the default size of the core-set
SLICE_PER_KEPT, MIN_SLICE = 8, 8192  # a slice is long, so that going over the core-set again is little of the work


class CoresetStream(RowStream):
    """A core-set of a stream of rows, in bounded memory, from which to pick `k` far-apart ones at any time.

    Parameters
    ----------
    k : int
    objective : {"max_min", "max_sum"}
    metric : str
        As for `FacilityLocation`, but not ``"precomputed"``.
    size : int, default max(256, 8 k)
        The rows in the core-set: at least 2 k. Up to max(8,192, 8 size) more wait their turn.

    Examples
    --------
    >>> import coresift as cs
    >>> stream = cs.CoresetStream(2).update([[3], [0]]).update([[9], [4]])
    >>> picks = stream.result()
    >>> picks.indices, picks.rows.ravel(), stream.n_seen
    (array([1, 2]), array([0, 9]), 4)
    """

    _format = FORMAT

    def __init__(
        self, k: int, objective: str = "max_min", metric: str = "euclidean", *, size: int | None = None
    ) -> None:
        self._k = positive_integer(k, "k")
        self._objective = arrays.choice(objective, "objective", OBJECTIVES)
        self._metric = arrays.choice(metric, "metric", METRICS)
        self._size = max(MIN_KEPT, KEPT_PER_PICK * self.k) if size is None else positive_integer(size, "size")
        if self.size < 2 * self.k:
            raise ValueError(f"size is {size:,}, but must be at least 2 k, {2 * self.k:,}")
        self._state = StreamState([], [], summary={"anchors": 0, "threshold": 0.0})

    def __repr__(self) -> str:
        return f"<CoresetStream: {self.objective}, k = {self.k:,}, {self.n_seen:,} rows seen>"

    @property
    def k(self) -> int:
        return self._k

    @property
    def objective(self) -> str:
        return self._objective

    def _options(self) -> dict[str, Any]:
        return {"k": self.k, "objective": self.objective, "metric": self.metric, "size": self.size}

    def _slice_rows(self) -> int:
        return max(MIN_SLICE, SLICE_PER_KEPT * self.size)

    def _shrink(self, held: StreamRows, state: StreamState, settings: Settings) -> tuple[StreamRows, Mapping[str, Any]]:
        settings = reserve(settings, 2 * joined_bytes([held.view(0, self.size)]), "the rows that the stream keeps")
        rows = self._as_rows(held, state.columns, settings)
        shrink = shrink_max_sum if self.objective == "max_sum" else shrink_max_min
        with rows.open_executor(settings, rows.n * self.size) as executor:
            kept, anchors, threshold = on_one_device(
                executor, rows, self.size, shrink, k=self.k, size=self.size, **state.summary
            )
        return held.take(kept), {"anchors": anchors, "threshold": threshold}

    def result(self, *, effort: int | None = None, random_state: int | np.random.Generator | None = 0) -> Selection:
        """Return `diversify` on the core-set: `k` picks, or all rows if fewer have come. The stream can go on.

        ``indices`` count from the stream's first row, and ``rows`` holds the rows themselves.
        """
        held, settings = self._held()
        settings = reserve(settings, joined_bytes([held.view(0, self.k)]), "the picked rows")
        summing = self.objective == "max_sum"
        seed = arrays.seed_of(random_state) % 2**63
        problem = plain_problem(held.n, min(self.k, held.n), summing, as_effort(effort), seed)
        solution = solve(self._as_rows(held, self._state.columns, settings), problem, settings)
        picked = held.take(solution.picks)
        rows, ids = self._as_given(picked, settings)
        return Selection(picked.positions, ids, solution.gains, value_of(solution.gains, summing), rows=rows)

    def _check_summary(self, header: Mapping[str, Any], n_kept: int) -> Mapping[str, Any]:
        anchors, threshold = int(header["anchors"]), float(header["threshold"])
        expect(self.size >= n_kept >= anchors >= 0 and threshold >= 0)
        return {"anchors": anchors, "threshold": threshold}

    def _restore(self, header: dict[str, Any], archive: Mapping[str, NDArray[Any]]) -> None:
        super()._restore(header, archive)
        state, names = self._state, self._state.names
        if self.metric == "haversine" and names:
            ordered = points.latitude_first(pa.table([[]] * len(names), names=names)).column_names
            if ordered != names:  # 0.4.0 took such columns by position, so its distances mean nothing
                kept, waiting = ([own._replace(rows=own.rows[:, ::-1]) for own in some] for some in state[:2])
                summary = {"anchors": 0, "threshold": 0.0}
                self._state = state._replace(kept=kept, waiting=waiting, summary=summary, names=ordered)
