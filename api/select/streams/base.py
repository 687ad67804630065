"""`RowStream`: takes in batches, merges, saves and loads. A subclass says how its rows shrink.

New rows wait until they make a full *slice*, which then shrinks together with the kept rows. Slices have a fixed
length, so the result does not depend on how the rows were cut into batches.
"""

import abc
import inspect
import os
from collections.abc import Callable, Mapping, Set
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays, points
from coresift.data.archive import ArchiveFormat, expect, pack_ids, unpack_ids
from coresift.data.chunks import gathered
from coresift.data.columns import one_for_each
from coresift.data.frame_rows import as_dask_column, is_dask_pandas, split_columns
from coresift.data.ids import object_array
from coresift.data.metric_rows import MetricRows, as_metric_rows, reserve_options
from coresift.data.row_index import align_to_index, index_labels, row_index
from coresift.dispatch.settings import Settings, config, current
from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.types import F64Array, I64Array
from coresift.select.streams.state import POSITION_AND_ID_BYTES, StreamRows, StreamState, join, refuse_rounding

METRICS = [name for name in points.METRICS if name != "precomputed"]
WRITE_BUFFER_BYTES = 2**24  # numpy.savez copies this much at a time


class Batch(NamedTuple):
    """A batch whose form is checked."""

    n: int
    columns: int
    rows: Callable[[int, int], NDArray[Any]]
    """Checks the values of the rows from one position up to another, and returns them as the stream holds them."""


def has_no_rows(X: Any) -> bool:
    shape = () if is_dask_pandas(X) else tuple(getattr(X, "shape", ()))
    return shape[:1] == (0,) or (isinstance(X, list | dict) and not shape and not X)


def _check_values(rows: Any, metric: Metric, first: int) -> Any:
    """Check rows of a batch, the first of which is its row `first`, and return them as a stream holds them.

    That is as they came, or as packed bits under "jaccard". Others are encoded only because that may refuse them.
    """
    if metric in (Metric.COSINE, Metric.HAVERSINE, Metric.JACCARD) or rows.dtype in (np.int64, np.uint64):
        encoded = points.encode(rows, metric, "X", first)
        return encoded.rows if metric == Metric.JACCARD else rows
    arrays.check_values(rows, "X", signed=True, first_row=first)
    return rows


class RowStream(abc.ABC):
    """The base of `CoresetStream`, `SelectionStream` and `ClusterStream`."""

    _format: ClassVar[ArchiveFormat]
    _metric: str
    _size: int
    _state = StreamState([], [])
    _column_orders: frozenset[str] = frozenset()
    """Under haversine, the kinds of batches so far: "swapped" (longitude first), "named" (not so), or "unnamed"."""

    @abc.abstractmethod
    def _options(self) -> dict[str, Any]:
        """Return the arguments that make such a stream, in values that JSON can hold."""

    @abc.abstractmethod
    def _slice_rows(self) -> int: ...

    @abc.abstractmethod
    def _shrink(self, held: StreamRows, state: StreamState, settings: Settings) -> tuple[StreamRows, Mapping[str, Any]]:
        """Return the rows to keep of those `held`, which are the kept ones and a full slice, and the new summary."""

    @abc.abstractmethod
    def _check_summary(self, header: Mapping[str, Any], n_kept: int) -> Mapping[str, Any]:
        """Return the summary that a saved file's header holds."""

    def _first_facts(self, position: int, count: int) -> F64Array:
        """Return the `StreamRows.facts` of so many new rows, from that position in the stream on."""
        return np.empty((count, 0))

    def _read(self, X: Any) -> Batch:
        metric = Metric[self.metric.upper()]
        table = arrays.as_table(X, "X", sparse=metric == Metric.JACCARD)
        if arrays.is_sparse(table):
            table = arrays.as_sparse(table, "X")
        n, columns = table.shape
        if metric == Metric.HAVERSINE and columns != 2:
            raise ValueError(f"haversine takes two columns, latitude and longitude in degrees, but X has {columns}")
        return Batch(n, columns, lambda first, last: _check_values(table[first:last], metric, first))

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

    @property
    def held_indices(self) -> I64Array:
        """The positions of those rows so far that can still be in a result. Data about the others can be dropped."""
        return np.concatenate([np.empty(0, np.int64), *map(self._candidates, self._state.pieces)])

    def _candidates(self, rows: StreamRows) -> I64Array:
        return rows.positions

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

    def _as_rows(self, held: StreamRows, columns: int, settings: Settings, metric: str | None = None) -> MetricRows:
        if self.metric == "jaccard":
            space = MetricSpace(Metric.JACCARD, columns, np.zeros(held.rows.shape[1]), 0.0)
            return MetricRows(space, Points.unscaled(held.rows))
        with config(memory_limit=settings.memory_limit):
            return as_metric_rows(held.rows, metric or self.metric, settings)

    def update(self, X: Any, *, ids: Any = None) -> Self:
        """Take in a batch, with integer or text `ids` for all batches or for none. A failure changes nothing.

        Without `ids`, a frame's rows go by its index, and other rows by their positions in the stream. `ids` may be
        the name of a frame's column.
        """
        X, (ids,) = split_columns(X, ids=ids)
        ids = gathered(as_dask_column(ids, "ids", current()))
        if has_no_rows(X):
            return self
        column_orders = self._column_orders
        if self.metric == "haversine":
            X, column_orders = self._latitude_first(X)
        index = row_index(X)
        n, columns, rows_of = self._read(X)
        new = StreamState([], [], n, has_ids=ids is not None, columns=columns, names=arrays.column_names(X))
        state = self._admit(new, "X")
        settings = reserve_options(current(), n, X, ids=ids)
        given = None if ids is None else one_for_each(align_to_index(ids, index, "ids", "row of X"), "ids", n)

        def piece(first: int, last: int) -> StreamRows:
            settings.require(POSITION_AND_ID_BYTES * (last - first), f"taking {last - first:,} rows into the stream")
            positions = self.n_seen + np.arange(first, last)
            if given is None:
                labels = positions if index is None else index_labels(index[first:last])
            else:
                labels = object_array(given[first:last].tolist())
                if not {*map(type, labels)} <= {int, str}:
                    raise TypeError("ids must be integers or text")
            labelled = np.full(last - first, given is not None or index is not None)
            return StreamRows(
                rows_of(first, last), positions, labels, labelled, self._first_facts(self.n_seen + first, last - first)
            )

        self._state = self._absorb(state, n, piece, settings)
        self._column_orders = column_orders
        return self

    def _latitude_first(self, X: Any) -> tuple[Any, frozenset[str]]:
        """Return a batch with latitude first, and `_column_orders` with its kind added."""
        ordered = points.latitude_first(X)
        kind = "unnamed" if arrays.column_names(X) is None else "named"
        if ordered is not X:
            kind = "swapped"
        return ordered, self._orders_with({kind})

    def _orders_with(self, others: Set[str]) -> frozenset[str]:
        column_orders = self._column_orders | others
        if column_orders >= {"swapped", "unnamed"}:
            points.refuse_unnamed_beside_swapped("one batch", "another")
        return column_orders

    def _absorb(
        self, state: StreamState, n: int, piece: Callable[[int, int], StreamRows], settings: Settings
    ) -> StreamState:
        """Return the state after `n` more rows, which ``piece(first, last)`` gives, at most a slice at a time."""
        length = self._slice_rows()
        first = 0
        while True:
            last = first + max(length - sum(waiting.n for waiting in state.waiting), 1)
            if last > n:
                break
            state = self._after_slice(state, piece(first, last), settings)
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

    def _after_slice(self, state: StreamState, new: StreamRows, settings: Settings) -> StreamState:
        """Return the state after a full slice, which is the waiting rows and `new`."""
        pieces = [*state.pieces, new]
        refuse_rounding(pieces)
        held, settings = join(pieces, settings)
        kept, summary = self._shrink(held, state, settings)
        return state._replace(kept=[kept], waiting=[], summary=summary)

    def _held(self) -> tuple[StreamRows, Settings]:
        """Return all rows, for a result."""
        if not self.n_seen:
            raise ValueError("the stream has no rows yet")
        return join(self._state.pieces, current())

    def _as_given(self, picked: StreamRows, settings: Settings) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the values and the ids of some rows, as a result has them."""
        rows, ids = picked.rows, picked.ids
        if self.metric == "jaccard" and rows.dtype != object:
            settings.require(len(rows) * self._state.columns, "the picked rows as booleans")
            bits = np.unpackbits(rows.view(np.uint8), axis=1, count=self._state.columns, bitorder="little")
            rows = bits.view(np.bool_)
        return rows, ids.astype(np.int64) if all(type(i) is int and abs(i) < 2**63 for i in ids.tolist()) else ids

    def _must_match(self) -> dict[str, Any]:
        """Return the options that a stream has to share with this one, to be merged."""
        return {name: value for name, value in self._options().items() if name not in ("size", "random_state")}

    def merge(self, other: Self) -> Self:
        """Take in another stream, which stays as it is. Its rows count as coming after this one's."""
        if not isinstance(other, type(self)):
            raise TypeError(f"other must be a {type(self).__name__}, not {type(other).__name__}")
        ours, theirs = self._must_match(), other._must_match()
        for name in (name for name in ours if ours[name] != theirs[name]):
            raise ValueError(f"the streams must have the same {name}, but have {ours[name]!r} and {theirs[name]!r}")
        if other.n_seen:
            state, column_orders = self._admit(other._state, "other"), self._orders_with(other._column_orders)
            held, settings = join(other._state.pieces, current())
            positions = held.positions + self.n_seen
            held = held._replace(positions=positions, ids=np.where(held.labelled, held.ids, positions))
            self._state = self._absorb(state, held.n, held.view, settings)
            self._column_orders = column_orders
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the stream to a file, whole or not at all. It is a NumPy ``.npz`` archive with no pickle in it."""
        state = self._state
        if state.pieces:
            held, settings = join(state.pieces, current())
            settings.require(min(held.rows.nbytes, WRITE_BUFFER_BYTES), "writing the stream's rows")
        else:
            nothing = np.empty(0, np.int64)
            held = StreamRows(np.empty((0, 0)), nothing, nothing, np.empty(0, np.bool_), self._first_facts(0, 0))
        header = {
            **self._options(),
            **state.summary,
            "seen": state.seen,
            "kept": sum(piece.n for piece in state.kept),
            "columns": state.columns,
            "names": state.names,
            "ids": held.ids.tolist() if state.has_ids else None,
        }
        if self._column_orders:
            header["column_orders"] = sorted(self._column_orders)
        index = {}
        if held.labelled.any() and not state.has_ids:
            index = {"labelled": held.labelled, "labels": pack_ids(held.ids[held.labelled])}
        facts = {"facts": held.facts} if held.facts.shape[1] else {}
        self._format.write(path, header, **self._packed_rows(held.rows), positions=held.positions, **index, **facts)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a stream that `save` wrote."""
        with cls._format.reading(path) as (header, archive):
            stream = cls(**{name: header[name] for name in inspect.signature(cls).parameters})
            stream._restore(header, archive)
            return stream

    def _packed_rows(self, rows: NDArray[Any]) -> dict[str, NDArray[Any]]:
        return {"rows": rows}

    def _unpacked_rows(self, archive: Mapping[str, NDArray[Any]], columns: int) -> NDArray[Any]:
        rows, is_packed = archive["rows"], self.metric == "jaccard"
        expect(rows.ndim == 2)
        if len(rows):
            expect(rows.shape[1] == (-(-columns // 32) if is_packed else columns))
            expect(rows.dtype == np.uint32 if is_packed else rows.dtype.kind in "biuf")
        return rows

    def _restore(self, header: dict[str, Any], archive: Mapping[str, NDArray[Any]]) -> None:
        """Check a saved file's header against its rows, and adopt both."""
        seen, kept, columns = (int(header[name]) for name in ("seen", "kept", "columns"))
        held, names = _with_ids(self._unpacked_rows(archive, columns), header, archive), header["names"]
        expect(seen >= held.n >= kept >= 0 and bool(seen) == bool(held.n))
        expect(held.facts.shape == (held.n, self._first_facts(0, 0).shape[1]) and np.isfinite(held.facts).all())
        expect(names is None or all(isinstance(name, str) for name in names))
        coreset = [held.view(0, kept)] if kept else []
        waiting = [held.view(kept, held.n)] if held.n > kept else []
        summary = self._check_summary(header, kept)
        self._column_orders = frozenset(header.get("column_orders", ()))
        self._state = StreamState(coreset, waiting, seen, summary, header["ids"] is not None, columns, names)


def _with_ids(rows: NDArray[Any], header: dict[str, Any], archive: Mapping[str, NDArray[Any]]) -> StreamRows:
    """Return the rows of a saved stream. Their ids are in the header, or are labels in the archive, or positions."""
    positions = archive["positions"].astype(np.int64)
    expect(positions.shape == rows.shape[:1])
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
    facts = archive["facts"].astype(np.float64) if "facts" in archive else np.empty((len(rows), 0))
    return StreamRows(rows, positions, ids, labelled, facts)
