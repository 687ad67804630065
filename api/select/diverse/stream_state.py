"""The rows that a `CoresetStream` holds, and the step that shrinks them to a core-set.

For "max_min", the kept rows start with *anchors*. Invariant: every row seen is within twice the threshold of an
anchor. Anchors are dropped only when the threshold at least doubles (Charikar, Chekuri, Feder and Motwani, STOC 1997),
so the errors form a geometric series. The rest of the core-set holds the next farthest points.

For "max_sum", the anchors are the k picks so far. The rest holds the rows that come nearest to replacing one.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.metric_rows import reserve
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import StopCriteria
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.distance.host.farthest import farthest
from coresift.kernels.types import I64Array
from coresift.select.constraints import size_constraint
from coresift.select.diverse.farthest import farthest_from
from coresift.select.diverse.max_sum import best_swaps, max_sum
from coresift.select.diverse.objectives import doubling_factor
from coresift.select.diverse.pool import DiversityProblem

POSITION_AND_ID_BYTES = 64  # for each row, beside its values


class StreamRows(NamedTuple):
    """Some rows, with their positions in the stream and their ids. Under ``"jaccard"`` the rows are packed bits."""

    rows: NDArray[Any]
    positions: I64Array
    ids: NDArray[Any]
    labelled: NDArray[np.bool_]
    """Where it is False, the row came without a label, and its position is its id."""

    @property
    def n(self) -> int:
        return len(self.positions)

    def take(self, indices: I64Array) -> "StreamRows":
        return StreamRows._make(column[indices] for column in self)

    def view(self, first: int, last: int) -> "StreamRows":
        return StreamRows._make(column[first:last] for column in self)


class StreamState(NamedTuple):
    """All that a stream knows. It is replaced and never changed, so a call that fails leaves the stream as it was."""

    kept: list[StreamRows]
    """The core-set: one piece, or none before the first full slice."""
    waiting: list[StreamRows]
    """The rows that have come since the last full slice."""
    seen: int = 0
    anchors: int = 0
    """How many of the first kept rows are anchors."""
    threshold: float = 0.0
    has_ids: bool = False
    """Whether the option `ids` was given. Frames bring their index without it."""
    columns: int = 0
    names: list[str] | None = None
    """The columns' names, if a batch had any."""

    @property
    def pieces(self) -> list[StreamRows]:
        return self.kept + self.waiting


def joined_bytes(pieces: list[StreamRows]) -> int:
    """Return the memory that the result of `join` takes."""
    itemsize = np.result_type(*(piece.rows.dtype for piece in pieces)).itemsize
    return sum(piece.rows.size * itemsize + POSITION_AND_ID_BYTES * piece.n for piece in pieces)


def join(pieces: list[StreamRows], settings: Settings) -> tuple[StreamRows, Settings]:
    """Copy pieces into one, if that fits, and return it with the settings for work while it is held."""
    settings = reserve(settings, joined_bytes(pieces), f"joining the stream's {sum(p.n for p in pieces):,} rows")
    return StreamRows(*map(np.concatenate, zip(*pieces, strict=True))), settings


def refuse_rounding(pieces: list[StreamRows]) -> None:
    """Refuse large integers that `join` would turn into floats, before `arrays.as_floats` could object."""
    if np.result_type(*(piece.rows.dtype for piece in pieces)).kind == "f":
        for rows in (piece.rows for piece in pieces if piece.rows.dtype.kind in "iu"):
            if max(int(rows.max()), -int(rows.min())) > arrays.EXACT_INTEGERS:
                raise ValueError("integers beyond 2**53 cannot go with rows of another type; give all batches one type")


def plain_problem(n: int, k: int, summing: bool, effort: int | None = 0, seed: int = 0) -> DiversityProblem:
    """Return the problem of picking any `k` of `n` rows."""
    return DiversityProblem(size_constraint(n, k), np.empty(0, np.int64), summing, None, effort, seed)


class Shrunk(NamedTuple):
    """The indices of the rows to keep, anchors first; the number of anchors; and the new threshold."""

    kept: I64Array
    anchors: int
    threshold: float


def shrink_max_min(
    points: DevicePoints, executor: SerialExecutor, k: int, size: int, anchors: int, threshold: float
) -> Shrunk:
    """Choose `size` rows to keep. The first `anchors` of the points are the present anchors."""
    # Each search makes one pick too many, whose distance shows whether the others cover all rows.
    if anchors:
        picks = farthest(points, np.arange(anchors), StopCriteria(size - anchors + 1), None, executor)
        if picks.scores[-1] <= threshold:
            new_anchors = int((picks.scores > threshold).sum())
            return Shrunk(np.append(np.arange(anchors), picks.rows[:-1]), anchors + new_anchors, threshold)
    picks = farthest_from(points, executor, 0, StopCriteria(size + 1))
    threshold = max(doubling_factor(points.space.metric) * threshold, float(picks.scores[-1]))
    return Shrunk(picks.rows[:-1], max(k, int((picks.scores[:-1] > threshold).sum())), threshold)


def shrink_max_sum(
    points: DevicePoints, executor: SerialExecutor, k: int, size: int, anchors: int, threshold: float
) -> Shrunk:
    """As `shrink_max_min`. The threshold plays no part."""
    problem = plain_problem(len(points), k, summing=True)
    picks = max_sum(points, executor, problem, np.arange(k) if anchors else None)
    runners_up, _ = best_swaps(points, executor, problem, picks, size - k)
    return Shrunk(np.append(picks, runners_up), k, threshold)
