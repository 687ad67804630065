"""`CoresetStream`: a core-set of all the rows that have gone by.

New rows wait until they make a full *slice*. `stream_state` then shrinks the slice and the old core-set to a new
core-set. Slices have a fixed length, so the result does not depend on how the rows were cut into batches.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data import arrays, points
from coresift.data.archive import ArchiveFormat, expect, pack_ids, unpack_ids
from coresift.data.chunks import gathered
from coresift.data.columns import one_for_each
from coresift.data.frame_rows import as_dask_column, is_dask_pandas, split_columns
from coresift.data.ids import object_array
from coresift.data.metric_rows import MetricRows, as_metric_rows, on_one_device, reserve, reserve_options
from coresift.data.row_index import align_to_index, index_labels, row_index
from coresift.dispatch.settings import Settings, config, current, positive_integer
from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.select.diverse.dispersed import as_effort, solve, value_of
from coresift.select.diverse.objectives import OBJECTIVES
from coresift.select.diverse.stream_state import (
    POSITION_AND_ID_BYTES,
    StreamRows,
    StreamState,
    join,
    joined_bytes,
    plain_problem,
    refuse_rounding,
    shrink_max_min,
    shrink_max_sum,
)
from coresift.select.result import Selection

FORMAT = ArchiveFormat("coreset_stream_format", 1, "a saved CoresetStream")
KEPT_PER_PICK, MIN_KEPT = 8, 256  # the default size of the core-set
SLICE_PER_KEPT, MIN_SLICE = (
    8,
    8192,
)  # a slice is long, so that going over the core-set again is a small share of the work
WRITE_BUFFER_BYTES = 2**24  # numpy.savez copies this much at a time


def _check_values(rows: Any, metric: Metric, first: int) -> Any:
    """Check rows of a batch, the first of which is its row `first`, and return them as a stream holds them.

    That is as they came, or as packed bits under "jaccard". Others are encoded only because that may refuse them.
    """
    if metric in (Metric.COSINE, Metric.HAVERSINE, Metric.JACCARD) or rows.dtype in (np.int64, np.uint64):
        encoded = points.encode(rows, metric, "X", first)
        return encoded.rows if metric == Metric.JACCARD else rows
    arrays.check_values(rows, "X", signed=True, first_row=first)
    return rows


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

    _column_orders: frozenset[str] = frozenset()
    """Under haversine, the kinds of batches so far: "swapped" (longitude first), "named" (not so), or "unnamed"."""

    def __init__(
        self, k: int, objective: str = "max_min", metric: str = "euclidean", *, size: int | None = None
    ) -> None:
        self._k = positive_integer(k, "k")
        self._objective = arrays.choice(objective, "objective", OBJECTIVES)
        self._metric = arrays.choice(metric, "metric", [name for name in points.METRICS if name != "precomputed"])
        self._size = max(MIN_KEPT, KEPT_PER_PICK * self.k) if size is None else positive_integer(size, "size")
        if self.size < 2 * self.k:
            raise ValueError(f"size is {size:,}, but must be at least 2 k, {2 * self.k:,}")
        self._state = StreamState([], [])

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
        """The number of rows that have come so far."""
        return self._state.seen

    def _admit(self, new: StreamState, name: str) -> StreamState:
        """Check that rows like those of `new` can follow the stream's, and return its state with them counted."""
        state = self._state
        if state.seen and new.columns != state.columns:
            raise ValueError(f"{name} has {new.columns} columns, but the stream has {state.columns}")
        arrays.refuse_reordered(state.names, new.names, f"{name} and the stream")
        if state.seen and new.has_ids != state.has_ids:
            theirs, ours = ("ids", "none") if new.has_ids else ("no ids", "them")
            raise ValueError(f"{name} has {theirs}, but the stream's rows have {ours}")
        names = state.names or new.names
        return state._replace(seen=state.seen + new.seen, has_ids=new.has_ids, columns=new.columns, names=names)

    def _as_rows(self, held: StreamRows, columns: int, settings: Settings) -> MetricRows:
        if self.metric == "jaccard":
            space = MetricSpace(Metric.JACCARD, columns, np.zeros(held.rows.shape[1]), 0.0)
            return MetricRows(space, Points.unscaled(held.rows))
        with config(memory_limit=settings.memory_limit):
            return as_metric_rows(held.rows, self.metric, settings)

    def update(self, X: Any, *, ids: Any = None) -> Self:
        """Take in a batch, with integer or text `ids` for all batches or for none. A failure changes nothing.

        Without `ids`, a frame's rows go by its index, and other rows by their positions in the stream. `ids` may be
        the name of a frame's column.
        """
        X, (ids,) = split_columns(X, ids=ids)
        ids = gathered(as_dask_column(ids, "ids", current()))
        shape = () if is_dask_pandas(X) else tuple(getattr(X, "shape", ()))
        if shape[:1] == (0,) or (isinstance(X, list) and not X):
            return self
        column_orders = self._column_orders
        if self.metric == "haversine":
            X, column_orders = self._latitude_first(X)
        index = row_index(X)
        table = arrays.as_table(X, "X", sparse=self.metric == "jaccard")
        if arrays.is_sparse(table):
            table = arrays.as_sparse(table, "X")
        n, columns = table.shape
        metric = Metric[self.metric.upper()]
        new = StreamState([], [], n, has_ids=ids is not None, columns=columns, names=arrays.column_names(X))
        state = self._admit(new, "X")
        if metric == Metric.HAVERSINE and columns != 2:
            raise ValueError(f"haversine takes two columns, latitude and longitude in degrees, but X has {columns}")
        settings = reserve_options(current(), n, X, ids=ids)
        given = None if ids is None else one_for_each(align_to_index(ids, index, "ids", "row of X"), "ids", n)

        def piece(first: int, last: int) -> StreamRows:
            settings.require(POSITION_AND_ID_BYTES * (last - first), f"taking {last - first:,} rows into the stream")
            rows = _check_values(table[first:last], metric, first)
            positions = self.n_seen + np.arange(first, last)
            if given is None:
                labels = positions if index is None else index_labels(index[first:last])
            else:
                labels = object_array(given[first:last].tolist())
                if not {*map(type, labels)} <= {int, str}:
                    raise TypeError("ids must be integers or text")
            labelled = np.full(last - first, given is not None or index is not None)
            return StreamRows(rows, positions, labels, labelled)

        self._state = self._absorb(state, n, piece, settings)
        self._column_orders = column_orders
        return self

    def _latitude_first(self, X: Any) -> tuple[Any, frozenset[str]]:
        """Return a batch with latitude first, and `_column_orders` with its kind added."""
        ordered = points.latitude_first(X)
        kind = "unnamed" if arrays.column_names(X) is None else "named"
        if ordered is not X:
            kind = "swapped"
        column_orders = self._column_orders | {kind}
        if column_orders >= {"swapped", "unnamed"}:
            points.refuse_unnamed_beside_swapped("one batch", "another")
        return ordered, column_orders

    def _absorb(
        self, state: StreamState, n: int, piece: Callable[[int, int], StreamRows], settings: Settings
    ) -> StreamState:
        """Return the state after `n` more rows, which ``piece(first, last)`` gives, at most a slice at a time."""
        length = max(MIN_SLICE, SLICE_PER_KEPT * self.size)
        first = 0
        while True:
            last = first + max(length - sum(waiting.n for waiting in state.waiting), 1)
            if last > n:
                break
            state = self._shrink(state, piece(first, last), settings)
            first = last
        if first == n:
            return state

        # The rest waits. It is joined with the last pieces that are no larger, so that single rows make few pieces.
        rest = piece(first, n)
        refuse_rounding([*state.pieces, rest])
        waiting = list(state.waiting)
        tail = [rest]
        while waiting and waiting[-1].n <= sum(each.n for each in tail):
            tail.insert(0, waiting.pop())
        joined, _ = join(tail, settings)
        return state._replace(waiting=[*waiting, joined])

    def _shrink(self, state: StreamState, new: StreamRows, settings: Settings) -> StreamState:
        """Return the state after a full slice, which is the waiting rows and `new`."""
        pieces = [*state.pieces, new]
        refuse_rounding(pieces)
        held, settings = join(pieces, settings)
        settings = reserve(settings, 2 * joined_bytes([held.view(0, self.size)]), "the rows that the stream keeps")
        rows = self._as_rows(held, state.columns, settings)
        shrink = shrink_max_sum if self.objective == "max_sum" else shrink_max_min
        with rows.open_executor(settings, rows.n * self.size) as executor:
            kept, anchors, threshold = on_one_device(
                executor,
                rows,
                self.size,
                shrink,
                k=self.k,
                size=self.size,
                anchors=state.anchors,
                threshold=state.threshold,
            )
        return state._replace(kept=[held.take(kept)], waiting=[], anchors=anchors, threshold=threshold)

    def merge(self, other: "CoresetStream") -> Self:
        """Take in another stream, which stays as it is. Its rows count as coming after this one's."""
        if not isinstance(other, CoresetStream):
            raise TypeError(f"other must be a CoresetStream, not {type(other).__name__}")
        ours, theirs = ((stream.k, stream.objective, stream.metric) for stream in (self, other))
        if theirs != ours:
            raise ValueError(f"the streams must have the same k, objective and metric, but have {ours} and {theirs}")
        if other.n_seen:
            state = self._admit(other._state, "other")
            held, settings = join(other._state.pieces, current())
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
        held, settings = join(self._state.pieces, current())
        settings = reserve(settings, joined_bytes([held.view(0, self.k)]), "the picked rows")
        summing = self.objective == "max_sum"
        seed = arrays.seed_of(random_state) % 2**63
        problem = plain_problem(held.n, min(self.k, held.n), summing, as_effort(effort), seed)
        solution = solve(self._as_rows(held, self._state.columns, settings), problem, settings)
        rows, positions, ids, _ = held.take(solution.picks)
        if self.metric == "jaccard":
            settings.require(len(rows) * self._state.columns, "the picked rows as booleans")
            bits = np.unpackbits(rows.view(np.uint8), axis=1, count=self._state.columns, bitorder="little")
            rows = bits.view(np.bool_)
        if all(type(i) is int and abs(i) < 2**63 for i in ids.tolist()):
            ids = ids.astype(np.int64)
        return Selection(positions, ids, solution.gains, value_of(solution.gains, summing), rows=rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the stream to a file, whole or not at all. It is a NumPy ``.npz`` archive with no pickle in it."""
        state = self._state
        if state.pieces:
            held, settings = join(state.pieces, current())
            settings.require(min(held.rows.nbytes, WRITE_BUFFER_BYTES), "writing the stream's rows")
        else:
            held = StreamRows(np.empty((0, 0)), np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.bool_))
        header = {
            "k": self.k,
            "objective": self.objective,
            "metric": self.metric,
            "size": self.size,
            "seen": state.seen,
            "anchors": state.anchors,
            "threshold": state.threshold,
            "kept": sum(piece.n for piece in state.kept),
            "columns": state.columns,
            "names": state.names,
            "ids": held.ids.tolist() if state.has_ids else None,
        }
        index = {}
        if held.labelled.any() and not state.has_ids:
            index = {"labelled": held.labelled, "labels": pack_ids(held.ids[held.labelled])}
        FORMAT.write(path, header, rows=held.rows, positions=held.positions, **index)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a stream that `save` wrote."""
        with FORMAT.reading(path) as (header, archive):
            return cls._restore(header, _read_rows(header, archive))

    @classmethod
    def _restore(cls, header: dict[str, Any], held: StreamRows) -> Self:
        """Check a saved file's header against its rows, and return the stream."""
        stream = cls(header["k"], header["objective"], header["metric"], size=header["size"])
        seen, kept, anchors, columns = (int(header[name]) for name in ("seen", "kept", "anchors", "columns"))
        threshold = float(header["threshold"])
        names = header["names"]
        packed = stream.metric == "jaccard"
        expect(seen >= held.n >= kept >= anchors >= 0 and kept <= stream.size and bool(seen) == bool(held.n))
        expect(threshold >= 0 and (names is None or all(isinstance(name, str) for name in names)))
        if held.n:
            expect(held.rows.shape[1] == (-(-columns // 32) if packed else columns))
            expect(held.rows.dtype == np.uint32 if packed else held.rows.dtype.kind in "biuf")
        if stream.metric == "haversine" and names:
            ordered = points.latitude_first(pa.table([[]] * len(names), names=names)).column_names
            if ordered != names:  # 0.4.0 took such columns by position, so its distances mean nothing
                held = held._replace(rows=held.rows[:, ::-1])
                names = ordered
                anchors, threshold = 0, 0.0
        coreset = [held.view(0, kept)] if kept else []
        waiting = [held.view(kept, held.n)] if held.n > kept else []
        has_ids = header["ids"] is not None
        stream._state = StreamState(coreset, waiting, seen, anchors, threshold, has_ids, columns, names)
        return stream


def _read_rows(header: dict[str, Any], archive: Mapping[str, NDArray[Any]]) -> StreamRows:
    """Return the rows of a saved stream. Their ids are in the header, or are labels in the archive, or positions."""
    rows = archive["rows"]
    positions = archive["positions"].astype(np.int64)
    expect(rows.ndim == 2 and positions.shape == rows.shape[:1])
    ids = positions
    labelled = np.full(len(rows), header["ids"] is not None)
    if header["ids"] is not None:
        ids = object_array(header["ids"])
    elif "labels" in archive:
        labels = unpack_ids(archive["labels"])
        labelled = archive["labelled"].astype(np.bool_)
        ids = positions.astype(labels.dtype)
        ids[labelled] = labels
    expect(ids.shape == labelled.shape == positions.shape)
    return StreamRows(rows, positions, ids, labelled)
