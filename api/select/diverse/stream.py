"""`CoresetStream`: a core-set of all the rows that have gone by.

Rows wait until there is a full slice of them, so the result does not depend on how they were cut into batches.

For max_min, the kept rows start with *anchors*, and every row seen lies within twice the threshold of one. Anchors are
dropped only when the threshold at least doubles (Charikar, Chekuri, Feder and Motwani, STOC 1997), so the errors form a
geometric series. The rest of the room holds the next farthest points.
"""

import os
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from coresift import arrays, points
from coresift.dispatch.settings import current, positive_integer
from coresift.dispatch.verbs import SerialExecutor
from coresift.ids import object_array
from coresift.io.archive import Format
from coresift.kernels.distance import Cloud, Indices, Metric, Space, Stops
from coresift.kernels.distance.host import Ground
from coresift.kernels.distance.host.farthest import farthest
from coresift.select.diverse.dispersed import as_effort, solve, value_of
from coresift.select.diverse.farthest import from_start
from coresift.select.diverse.max_sum import best_swaps, max_sum
from coresift.select.diverse.pool import Task
from coresift.select.diverse.rows import OBJECTIVES, Rows, as_rows, on_one_device
from coresift.select.result import Selection
from coresift.select.rules import as_rules, one_for_each

FORMAT = Format("coreset_stream_format", 1, "a saved CoresetStream")
DOUBLE = {Metric.SQEUCLIDEAN: 4, Metric.COSINE: 4}  # their roots are the metrics
KEPT_PER_PICK, FEWEST_KEPT = 8, 256
SLICE_PER_KEPT, SHORTEST_SLICE = 8, 8192


class Held(NamedTuple):
    """Some rows, with their positions in the stream and their ids. Under ``"jaccard"`` they are packed bits."""

    rows: NDArray[Any]
    positions: Indices
    ids: NDArray[Any]

    @property
    def n(self) -> int:
        return len(self.positions)

    def take(self, places: slice | Indices) -> "Held":
        return Held(self.rows[places].copy(), self.positions[places].copy(), self.ids[places].copy())


def _joined(pieces: list[Held]) -> Held:
    return Held(*map(np.concatenate, zip(*pieces, strict=True)))


class State(NamedTuple):
    kept: list[Held]
    """One piece, once a slice has been taken in."""
    waiting: list[Held]
    seen: int = 0
    anchors: int = 0
    threshold: float = 0.0
    has_ids: bool = False
    columns: int = 0
    names: list[str] | None = None


def _plain_task(n: int, k: int, summing: bool) -> Task:
    everyone = np.arange(n)
    return Task(as_rules(n, everyone, k, None, None, None, None), everyone[:0], summing, None, 0, 0)


def _keep_far(
    ground: Ground, run: SerialExecutor, k: int, size: int, anchors: int, threshold: float
) -> tuple[Indices, int, float]:
    if anchors:
        found = farthest(ground, np.arange(anchors), Stops(size - anchors + 1), None, run)
        if found.scores[-1] <= threshold:
            return (
                np.append(np.arange(anchors), found.rows[:-1]),
                anchors + int((found.scores > threshold).sum()),
                threshold,
            )
    found = from_start(ground, run, 0, Stops(size + 1))
    threshold = max(DOUBLE.get(ground.space.metric, 2) * threshold, float(found.scores[-1]))
    return found.rows[:-1], max(k, int((found.scores[:-1] > threshold).sum())), threshold


def _keep_heavy(
    ground: Ground, run: SerialExecutor, k: int, size: int, anchors: int, threshold: float
) -> tuple[Indices, int, float]:
    """For max_sum, the anchors are the picks so far. Beside them are kept the rows that come nearest to a swap."""
    task = _plain_task(len(ground), k, True)
    picks = max_sum(ground, run, task, np.arange(k) if anchors else None)
    return np.append(picks, best_swaps(ground, run, task, picks, size - k)[0]), k, threshold


class CoresetStream:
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

    def __init__(
        self, k: int, objective: str = "max_min", metric: str = "euclidean", *, size: int | None = None
    ) -> None:
        self.k, self.objective = positive_integer(k, "k"), arrays.choice(objective, "objective", OBJECTIVES)
        self.metric = arrays.choice(metric, "metric", [name for name in points.METRICS if name != "precomputed"])
        self.size = max(FEWEST_KEPT, KEPT_PER_PICK * self.k) if size is None else positive_integer(size, "size")
        if self.size < 2 * self.k:
            raise ValueError(f"size is {size:,}, but must be at least 2 k, {2 * self.k:,}")
        self._state = State([], [])

    def __repr__(self) -> str:
        return f"<CoresetStream: {self.objective}, k = {self.k:,}, {self.n_seen:,} rows seen>"

    @property
    def n_seen(self) -> int:
        """The rows so far."""
        return self._state.seen

    def _joining(self, new: State, name: str) -> State:
        """Check that rows like those of `new` can follow ours, and return our state with them counted."""
        state = self._state
        if state.seen and new.columns != state.columns:
            raise ValueError(f"{name} has {new.columns} columns, but the stream has {state.columns}")
        arrays.refuse_reordered(state.names, new.names, f"{name} and the stream")
        if state.seen and new.has_ids != state.has_ids:
            theirs, ours = ("ids", "none") if new.has_ids else ("no ids", "them")
            raise ValueError(f"{name} has {theirs}, but the stream's rows have {ours}")
        names = state.names or new.names
        return state._replace(seen=state.seen + new.seen, has_ids=new.has_ids, columns=new.columns, names=names)

    def _as_rows(self, held: Held, columns: int) -> Rows:
        if self.metric != "jaccard":
            return as_rows(held.rows, self.metric, current())
        return Rows(Space(Metric.JACCARD, columns, np.zeros(held.rows.shape[1]), 0.0), Cloud.unscaled(held.rows))

    def update(self, X: Any, *, ids: Any = None) -> Self:
        """Take in a batch, with integer or text `ids` for all batches or for none. A failure changes nothing."""
        if tuple(getattr(X, "shape", ()))[:1] == (0,) or (isinstance(X, list) and not X):
            return self
        rows = arrays.as_table(X, "X", sparse=self.metric == "jaccard")
        new = State([], [], rows.shape[0], has_ids=ids is not None, columns=rows.shape[1], names=arrays.column_names(X))
        state, (_, _, (cloud,)) = self._joining(new, "X"), points.as_points(self.metric, X=rows)
        assert isinstance(cloud, Cloud)
        positions = self.n_seen + np.arange(new.seen)
        labels = positions if ids is None else object_array(one_for_each(ids, "ids", new.seen).tolist())
        if ids is not None and not {*map(type, labels)} <= {int, str}:
            raise TypeError("ids must be integers or text")
        self._state = self._absorb(state, Held(cloud.rows if self.metric == "jaccard" else rows, positions, labels))
        return self

    def _absorb(self, state: State, new: Held) -> State:
        length, first = max(SHORTEST_SLICE, SLICE_PER_KEPT * self.size), 0
        while (last := first + length - sum(piece.n for piece in state.waiting)) <= new.n:
            held = _joined([*state.kept, *state.waiting, Held(*(column[first:last] for column in new))])
            rows = self._as_rows(held, state.columns)
            with rows.opened(current(), rows.n * self.size) as run:
                keep = _keep_heavy if self.objective == "max_sum" else _keep_far
                marks = {"anchors": state.anchors, "threshold": state.threshold}
                kept, anchors, threshold = on_one_device(run, rows, self.size, keep, k=self.k, size=self.size, **marks)
            state, first = (
                state._replace(kept=[held.take(kept)], waiting=[], anchors=anchors, threshold=threshold),
                last,
            )
        waiting = [*state.waiting, new.take(slice(first, None))] if first < new.n else state.waiting
        while len(waiting) > 1 and waiting[-2].n <= waiting[-1].n:  # so that single rows make few pieces
            waiting = [*waiting[:-2], _joined(waiting[-2:])]
        return state._replace(waiting=waiting)

    def merge(self, other: "CoresetStream") -> Self:
        """Take in another stream, which stays as it is. Its rows count as coming after this one's."""
        if not isinstance(other, CoresetStream):
            raise TypeError(f"other must be a CoresetStream, not {type(other).__name__}")
        if (theirs := (other.k, other.objective, other.metric)) != (ours := (self.k, self.objective, self.metric)):
            raise ValueError(f"the streams must have the same k, objective and metric, but have {ours} and {theirs}")
        if other.n_seen:
            state, held = self._joining(other._state, "other"), _joined(other._state.kept + other._state.waiting)
            positions = held.positions + self.n_seen
            self._state = self._absorb(state, Held(held.rows, positions, held.ids if state.has_ids else positions))
        return self

    def result(self, *, effort: int | None = None, random_state: int | np.random.Generator | None = 0) -> Selection:
        """Return `diversify` on the core-set: `k` picks, or all rows if fewer have come. The stream can go on.

        ``indices`` count from the stream's first row, and ``rows`` holds the rows themselves.
        """
        if not self.n_seen:
            raise ValueError("the stream has no rows yet")
        held = _joined(self._state.kept + self._state.waiting)
        summing, seed = self.objective == "max_sum", arrays.seed_of(random_state)
        task = _plain_task(held.n, min(self.k, held.n), summing)._replace(effort=as_effort(effort), seed=seed % 2**63)
        found = solve(self._as_rows(held, self._state.columns), task, None, 0, current())
        rows, positions, ids = held.take(found.picks)
        if self.metric == "jaccard":
            rows = np.unpackbits(rows.view(np.uint8), axis=1, count=self._state.columns, bitorder="little").view(
                np.bool_
            )
        ids = ids.astype(np.int64) if all(isinstance(i, int) and abs(i) < 2**63 for i in ids.tolist()) else ids
        return Selection(positions, ids, found.gains, value_of(found.gains, summing), rows=rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the stream to a file, whole or not at all. It is a NumPy ``.npz`` archive with no pickle in it."""
        state, pieces = self._state, self._state.kept + self._state.waiting
        held = _joined(pieces) if pieces else Held(np.empty((0, 0)), np.empty(0, np.int64), np.empty(0))
        header = {"k": self.k, "objective": self.objective}
        header |= {"metric": self.metric, "size": self.size, "seen": state.seen, "anchors": state.anchors}
        header |= {"threshold": state.threshold, "kept": sum(piece.n for piece in state.kept)}
        header |= {"columns": state.columns, "names": state.names, "ids": held.ids.tolist() if state.has_ids else None}
        FORMAT.write(path, header, rows=held.rows, positions=held.positions)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a stream that `save` wrote."""
        with FORMAT.reading(path) as (header, archive):
            return cls._restored(header, archive["rows"], archive["positions"])

    @classmethod
    def _restored(cls, header: dict[str, Any], rows: NDArray[Any], positions: Indices) -> Self:
        stream = cls(header["k"], header["objective"], header["metric"], size=header["size"])
        has_ids, kept, anchors = header["ids"] is not None, int(header["kept"]), int(header["anchors"])
        held = Held(rows, positions.astype(np.int64), object_array(header["ids"]) if has_ids else positions)
        if rows.ndim != 2 or not len(rows) == held.n == len(held.ids) >= kept >= anchors >= 0 or kept > stream.size:
            raise ValueError("its parts disagree")
        pieces = [[piece] * bool(piece.n) for piece in (held.take(slice(kept)), held.take(slice(kept, None)))]
        counts, columns = (int(header["seen"]), anchors, float(header["threshold"])), int(header["columns"])
        packed = stream.metric == "jaccard"
        if held.n and (
            rows.shape[1] != (-(-columns // 32) if packed else columns) or (packed and rows.dtype != np.uint32)
        ):
            raise ValueError("its rows are not of its columns")
        stream._state = State(pieces[0], pieces[1], *counts, has_ids, columns, header["names"])
        return stream
