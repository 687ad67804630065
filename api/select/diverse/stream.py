"""`CoresetStream`: a core-set of all the rows that have gone by.

Rows wait until there is a full slice of them, so the result does not depend on how they were cut into batches.

For max_min, the kept rows start with *anchors*, and every row seen lies within twice the threshold of one. Anchors are
dropped only when the threshold at least doubles (Charikar, Chekuri, Feder and Motwani, STOC 1997), so the errors form a
geometric series. The rest of the room holds the next farthest points.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data import arrays, points
from coresift.data.archive import Format, expect, packed_ids, unpacked_ids
from coresift.data.ids import object_array
from coresift.dispatch.settings import Settings, config, current, positive_integer
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import Metric, MetricSpace, Points, Stops
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.distance.host.farthest import farthest
from coresift.kernels.types import I64Array
from coresift.select.constraints import one_for_each
from coresift.select.diverse.dispersed import as_effort, solve, value_of
from coresift.select.diverse.farthest import from_start
from coresift.select.diverse.max_sum import best_swaps, max_sum
from coresift.select.diverse.pool import Task, plain_rules
from coresift.select.diverse.rows import OBJECTIVES, MetricRows, after_options, after_spending, as_rows, on_one_device
from coresift.select.result import Selection, by_index, index_labels, row_index

FORMAT = Format("coreset_stream_format", 1, "a saved CoresetStream")
DOUBLE = {Metric.SQEUCLIDEAN: 4, Metric.COSINE: 4}  # their roots are the metrics
KEPT_PER_PICK, FEWEST_KEPT = 8, 256
SLICE_PER_KEPT, SHORTEST_SLICE = 8, 8192
HELD_BYTES = 64  # beside a row: its position and its id
WRITTEN_AT_ONCE = 2**24  # bytes, which numpy.savez copies


class Held(NamedTuple):
    """Some rows, with their positions in the stream and their ids. Under ``"jaccard"`` they are packed bits."""

    rows: NDArray[Any]
    positions: I64Array
    ids: NDArray[Any]
    labelled: NDArray[np.bool_]
    """Where it is False, the row came without a label, and its position is its id."""

    @property
    def n(self) -> int:
        return len(self.positions)

    def take(self, places: I64Array) -> "Held":
        return Held._make(column[places] for column in self)

    def view(self, first: int, last: int) -> "Held":
        return Held._make(column[first:last] for column in self)


def _joined(pieces: list[Held]) -> Held:
    return Held(*map(np.concatenate, zip(*pieces, strict=True)))


def _bytes_of(pieces: list[Held]) -> int:
    """Return the memory of `_joined`."""
    itemsize = np.result_type(*(piece.rows.dtype for piece in pieces)).itemsize
    return sum(piece.rows.size * itemsize + HELD_BYTES * piece.n for piece in pieces)


def _refuse_rounding(pieces: list[Held]) -> None:
    """Joined with rows of another type, large integers would become floats before `as_floats` can object."""
    if np.result_type(*(piece.rows.dtype for piece in pieces)).kind == "f":
        for rows in (piece.rows for piece in pieces if piece.rows.dtype.kind in "iu"):
            if max(int(rows.max()), -int(rows.min())) > arrays.EXACT_INTEGERS:
                raise ValueError("integers beyond 2**53 cannot go with rows of another type; give all batches one type")


def _checked(rows: Any, metric: Metric, first: int) -> Any:
    """Return rows of a batch as a stream holds them. They are encoded only where that may refuse or pack them."""
    if metric in (Metric.COSINE, Metric.HAVERSINE, Metric.JACCARD) or rows.dtype in (np.int64, np.uint64):
        cloud = points.encode(rows, metric, "X", first)
        return cloud.rows if metric == Metric.JACCARD else rows
    arrays.check_values(rows, "X", signed=True, first_row=first)
    return rows


class State(NamedTuple):
    kept: list[Held]
    """One piece, once a slice has been taken in."""
    waiting: list[Held]
    seen: int = 0
    anchors: int = 0
    threshold: float = 0.0
    has_ids: bool = False
    """Whether the option was given. Frames bring their index without it."""
    columns: int = 0
    names: list[str] | None = None


def _plain_task(n: int, k: int, summing: bool) -> Task:
    return Task(plain_rules(n, k), np.empty(0, np.int64), summing, None, 0, 0)


def _keep_far(
    ground: DevicePoints, run: SerialExecutor, k: int, size: int, anchors: int, threshold: float
) -> tuple[I64Array, int, float]:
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
    ground: DevicePoints, run: SerialExecutor, k: int, size: int, anchors: int, threshold: float
) -> tuple[I64Array, int, float]:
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

    _orders: frozenset[str] = frozenset()
    """Under haversine, the kinds of batches so far: with longitude first, without names, or neither."""

    def __init__(
        self, k: int, objective: str = "max_min", metric: str = "euclidean", *, size: int | None = None
    ) -> None:
        self._k, self._objective = positive_integer(k, "k"), arrays.choice(objective, "objective", OBJECTIVES)
        self._metric = arrays.choice(metric, "metric", [name for name in points.METRICS if name != "precomputed"])
        self._size = max(FEWEST_KEPT, KEPT_PER_PICK * self.k) if size is None else positive_integer(size, "size")
        if self.size < 2 * self.k:
            raise ValueError(f"size is {size:,}, but must be at least 2 k, {2 * self.k:,}")
        self._state = State([], [])

    def __repr__(self) -> str:
        return f"<CoresetStream: {self.objective}, k = {self.k:,}, {self.n_seen:,} rows seen>"

    @property
    def k(self) -> int:
        return self._k

    @property
    def objective(self) -> str:
        return self._objective

    @property
    def metric(self) -> str:
        return self._metric

    @property
    def size(self) -> int:
        return self._size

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

    def _together(self, pieces: list[Held], settings: Settings) -> tuple[Held, Settings]:
        """Join pieces, if that fits, and return the settings for work on the result."""
        purpose = f"joining the stream's {sum(piece.n for piece in pieces):,} rows"
        settings = after_spending(settings, _bytes_of(pieces), purpose)
        return _joined(pieces), settings

    def _as_rows(self, held: Held, columns: int, settings: Settings) -> MetricRows:
        if self.metric == "jaccard":
            space = MetricSpace(Metric.JACCARD, columns, np.zeros(held.rows.shape[1]), 0.0)
            return MetricRows(space, Points.unscaled(held.rows))
        with config(memory_limit=settings.memory_limit):
            return as_rows(held.rows, self.metric, settings)

    def update(self, X: Any, *, ids: Any = None) -> Self:
        """Take in a batch, with integer or text `ids` for all batches or for none. A failure changes nothing.

        Without `ids`, a frame's rows go by its index, and other rows by their positions in the stream.
        """
        if tuple(getattr(X, "shape", ()))[:1] == (0,) or (isinstance(X, list) and not X):
            return self
        X, orders = self._latitude_first(X) if self.metric == "haversine" else (X, self._orders)
        table, index = arrays.as_table(X, "X", sparse=self.metric == "jaccard"), row_index(X)
        if arrays.is_sparse(table):
            table = arrays.as_sparse(table, "X")
        (n, columns), metric = table.shape, Metric[self.metric.upper()]
        new = State([], [], n, has_ids=ids is not None, columns=columns, names=arrays.column_names(X))
        state, settings = self._joining(new, "X"), current()
        if metric == Metric.HAVERSINE and columns != 2:
            raise ValueError(f"haversine takes two columns, latitude and longitude in degrees, but X has {columns}")
        settings = after_options(settings, n, X, ids=ids)
        given = None if ids is None else one_for_each(by_index(ids, index, "ids", "row of X"), "ids", n)

        def piece(first: int, last: int) -> Held:
            settings.require(HELD_BYTES * (last - first), f"taking {last - first:,} rows into the stream")
            rows, positions = _checked(table[first:last], metric, first), self.n_seen + np.arange(first, last)
            if given is None:
                labels = positions if index is None else index_labels(index[first:last])
            elif not {*map(type, labels := object_array(given[first:last].tolist()))} <= {int, str}:
                raise TypeError("ids must be integers or text")
            labelled = np.full(last - first, given is not None or index is not None)
            return Held(rows, positions, labels, labelled)

        self._state = self._absorb(state, n, piece, settings)
        self._orders = orders
        return self

    def _latitude_first(self, X: Any) -> tuple[Any, frozenset[str]]:
        ordered = points.latitude_first(X)
        own = "swapped" if ordered is not X else "unnamed" if arrays.column_names(X) is None else "named"
        if (orders := self._orders | {own}) >= {"swapped", "unnamed"}:
            points.refuse_unnamed_beside_swapped("one batch", "another")
        return ordered, orders

    def _absorb(self, state: State, n: int, piece: Callable[[int, int], Held], settings: Settings) -> State:
        """Take in `n` rows, a slice at a time, so that memory does not grow with `n`."""
        length, first = max(SHORTEST_SLICE, SLICE_PER_KEPT * self.size), 0
        while (last := first + max(length - sum(own.n for own in state.waiting), 1)) <= n:
            state, first = self._shrunk(state, piece(first, last), settings), last
        if first == n:
            return state
        rest = piece(first, n)
        _refuse_rounding([*state.kept, *state.waiting, rest])
        joining, count = [rest], rest.n
        for earlier in reversed(state.waiting):  # so that single rows make few pieces
            if earlier.n > count:
                break
            joining, count = [earlier, *joining], count + earlier.n
        untouched = state.waiting[: len(state.waiting) + 1 - len(joining)]
        return state._replace(waiting=[*untouched, self._together(joining, settings)[0]])

    def _shrunk(self, state: State, new: Held, settings: Settings) -> State:
        """Return the state after a full slice: the waiting rows and `new`."""
        _refuse_rounding(pieces := [*state.kept, *state.waiting, new])
        held, settings = self._together(pieces, settings)
        settings = after_spending(settings, 2 * _bytes_of([held.view(0, self.size)]), "the rows that the stream keeps")
        rows = self._as_rows(held, state.columns, settings)
        with rows.opened(settings, rows.n * self.size) as run:
            keep = _keep_heavy if self.objective == "max_sum" else _keep_far
            marks = {"anchors": state.anchors, "threshold": state.threshold}
            kept, anchors, threshold = on_one_device(run, rows, self.size, keep, k=self.k, size=self.size, **marks)
        return state._replace(kept=[held.take(kept)], waiting=[], anchors=anchors, threshold=threshold)

    def merge(self, other: "CoresetStream") -> Self:
        """Take in another stream, which stays as it is. Its rows count as coming after this one's."""
        if not isinstance(other, CoresetStream):
            raise TypeError(f"other must be a CoresetStream, not {type(other).__name__}")
        if (theirs := (other.k, other.objective, other.metric)) != (ours := (self.k, self.objective, self.metric)):
            raise ValueError(f"the streams must have the same k, objective and metric, but have {ours} and {theirs}")
        if other.n_seen:
            state = self._joining(other._state, "other")
            held, settings = self._together(other._state.kept + other._state.waiting, current())
            positions = held.positions + self.n_seen
            held = held._replace(positions=positions, ids=np.where(held.labelled, held.ids, positions))
            self._state = self._absorb(state, held.n, held.view, settings)
        return self

    def result(self, *, effort: int | None = None, random_state: int | np.random.Generator | None = 0) -> Selection:
        """Return `diversify` on the core-set: `k` picks, or all rows if fewer have come. The stream can go on.

        ``indices`` count from the stream's first row, and ``rows`` holds the rows themselves.
        """
        if not self.n_seen:
            raise ValueError("the stream has no rows yet")
        held, settings = self._together(self._state.kept + self._state.waiting, current())
        settings = after_spending(settings, _bytes_of([held.view(0, self.k)]), "the picked rows")
        summing, seed = self.objective == "max_sum", arrays.seed_of(random_state)
        task = _plain_task(held.n, min(self.k, held.n), summing)._replace(effort=as_effort(effort), seed=seed % 2**63)
        found = solve(self._as_rows(held, self._state.columns, settings), task, settings)
        rows, positions, ids, _ = held.take(found.picks)
        if self.metric == "jaccard":
            settings.require(len(rows) * self._state.columns, "the picked rows as booleans")
            bits = np.unpackbits(rows.view(np.uint8), axis=1, count=self._state.columns, bitorder="little")
            rows = bits.view(np.bool_)
        ids = ids.astype(np.int64) if all(type(i) is int and abs(i) < 2**63 for i in ids.tolist()) else ids
        return Selection(positions, ids, found.gains, value_of(found.gains, summing), rows=rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the stream to a file, whole or not at all. It is a NumPy ``.npz`` archive with no pickle in it."""
        state, pieces, none = self._state, self._state.kept + self._state.waiting, np.empty(0, np.int64)
        held = Held(np.empty((0, 0)), none, none, none.astype(np.bool_))
        if pieces:
            held, settings = self._together(pieces, current())
            settings.require(min(held.rows.nbytes, WRITTEN_AT_ONCE), "writing the stream's rows")
        header = {"k": self.k, "objective": self.objective}
        header |= {"metric": self.metric, "size": self.size, "seen": state.seen, "anchors": state.anchors}
        header |= {"threshold": state.threshold, "kept": sum(piece.n for piece in state.kept)}
        header |= {"columns": state.columns, "names": state.names, "ids": held.ids.tolist() if state.has_ids else None}
        index = {}
        if held.labelled.any() and not state.has_ids:
            index = {"labelled": held.labelled, "labels": packed_ids(held.ids[held.labelled])}
        FORMAT.write(path, header, rows=held.rows, positions=held.positions, **index)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a stream that `save` wrote."""
        with FORMAT.reading(path) as (header, archive):
            return cls._restored(header, _saved_rows(header, archive))

    @classmethod
    def _restored(cls, header: dict[str, Any], held: Held) -> Self:
        stream = cls(header["k"], header["objective"], header["metric"], size=header["size"])
        seen, kept, anchors, columns = (int(header[name]) for name in ("seen", "kept", "anchors", "columns"))
        threshold, names, packed = float(header["threshold"]), header["names"], stream.metric == "jaccard"
        expect(seen >= held.n >= kept >= anchors >= 0 and kept <= stream.size and bool(seen) == bool(held.n))
        expect(threshold >= 0 and (names is None or all(isinstance(name, str) for name in names)))
        if held.n:
            expect(held.rows.shape[1] == (-(-columns // 32) if packed else columns))
            expect(held.rows.dtype == np.uint32 if packed else held.rows.dtype.kind in "biuf")
        if stream.metric == "haversine" and names:
            ordered = points.latitude_first(pa.table([[]] * len(names), names=names)).column_names
            if ordered != names:  # 0.4.0 took such columns by position, so its distances mean nothing
                held, names, anchors, threshold = held._replace(rows=held.rows[:, ::-1]), ordered, 0, 0.0
        pieces = [[piece] * bool(piece.n) for piece in (held.view(0, kept), held.view(kept, held.n))]
        has_ids = header["ids"] is not None
        stream._state = State(pieces[0], pieces[1], seen, anchors, threshold, has_ids, columns, names)
        return stream


def _saved_rows(header: dict[str, Any], archive: Mapping[str, NDArray[Any]]) -> Held:
    rows, positions = archive["rows"], archive["positions"].astype(np.int64)
    expect(rows.ndim == 2 and positions.shape == rows.shape[:1])
    ids, labelled = positions, np.full(len(rows), header["ids"] is not None)
    if header["ids"] is not None:
        ids = object_array(header["ids"])
    elif "labels" in archive:
        labels, labelled = unpacked_ids(archive["labels"]), archive["labelled"].astype(np.bool_)
        ids = positions.astype(labels.dtype)
        ids[labelled] = labels
    expect(ids.shape == labelled.shape == positions.shape)
    return Held(rows, positions, ids, labelled)
