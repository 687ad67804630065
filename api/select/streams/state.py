"""The rows that a stream holds, and all else that it knows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.metric_rows import reserve
from coresift.dispatch.settings import Settings
from coresift.kernels.types import F64Array, I64Array

RAGGED_ROW_BYTES, RAGGED_ENTRY_BYTES = 150, 50  # for a row that is a Python object, and for each of its entries
POSITION_AND_ID_BYTES = 64  # for each row, beside its values


class StreamRows(NamedTuple):
    """Some rows, with their positions in the stream and their ids."""

    rows: NDArray[Any]
    """A table; under ``"jaccard"``, of packed bits. Rows of different lengths are a column of objects."""
    positions: I64Array
    ids: NDArray[Any]
    labelled: NDArray[np.bool_]
    """Where it is False, the row came without a label, and its position is its id."""
    facts: F64Array
    """The numbers that the kind of stream keeps for each row, such as a weight."""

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
    summary: Mapping[str, Any] = {}
    """What the kind of stream knows of its kept rows, in values that JSON can hold."""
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
    beside = sum(POSITION_AND_ID_BYTES * piece.n + piece.facts.nbytes for piece in pieces)
    if pieces[0].rows.dtype == object:
        n_entries = sum(sum(map(len, piece.rows)) for piece in pieces)
        return beside + RAGGED_ROW_BYTES * sum(piece.n for piece in pieces) + RAGGED_ENTRY_BYTES * n_entries
    itemsize = np.result_type(*(piece.rows.dtype for piece in pieces)).itemsize
    return beside + itemsize * sum(piece.rows.size for piece in pieces)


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
