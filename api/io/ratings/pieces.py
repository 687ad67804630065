"""Runs of rows as compact arrays, and the `Ratings` that they add up to."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.dispatch.settings import current
from coresift.ids import Ids, as_ids, number_ids
from coresift.io.ratings.spelling import FLOATED, GAP, STRAY_ADVICE
from coresift.io.tables.numerals import matches
from coresift.kernels.memory import require
from coresift.recommend.ratings import Ratings

BYTES_PER_RATING = 48  # in pieces, joined, and then grouped by user
BYTES_PER_ID = 48  # of a matrix, which may have more ids than entries
ID_COPIES = 4  # each piece lists its own ids, and all are numbered together


class Coded(NamedTuple):
    """A column of ids, as places among its distinct ones."""

    distinct: Ids
    places: NDArray[Any]
    declared_text: bool = False
    """Whether the caller or the file's own types say that the ids are text."""


class Piece(NamedTuple):
    origin: str
    """The file and the line where it starts."""
    users: Coded
    items: Coded
    values: NDArray[np.float32] | None
    times: NDArray[Any] | None

    @property
    def kind(self) -> str:
        times = "no times" if self.times is None else "dates" if self.times.dtype.kind == "M" else "numbers for times"
        return f"{'no values' if self.values is None else 'values'} and {times}"


def _settled(columns: tuple[Coded, ...], origins: tuple[str, ...], role: str) -> list[Ids]:
    """Return each piece's distinct ids. Only all pieces together show whether ``1.0`` and ``NA`` are among integers."""
    distinct = [column.distinct for column in columns]
    text = {i: ids for i, ids in enumerate(distinct) if isinstance(ids, pa.Array)}
    if (
        all(column.declared_text for column in columns)
        or not all(matches(ids, f"0|-?[1-9][0-9]*|{FLOATED}|{GAP}").all() for ids in text.values())
        or (len(text) == len(columns) and all(matches(ids, GAP).all() for ids in text.values()))
    ):
        return distinct
    for i, ids in text.items():
        if not columns[i].declared_text and matches(ids, FLOATED).all():
            numbers = pc.replace_substring(ids, ",", ".").cast(pa.float64())
            distinct[i] = as_ids(numbers, f"{origins[i]} onwards: the {role}, among its distinct ids,")
        elif len(stray := ids.filter(matches(ids, f"{FLOATED}|{GAP}"))):
            problem = f"expected an integer for the {role}, but found {stray[0].as_py()!r}"
            raise ValueError(f"{origins[i]} onwards: {problem}; {STRAY_ADVICE}")
    return distinct


def _numbered(
    columns: tuple[Coded, ...], origins: tuple[str, ...], role: str
) -> tuple[NDArray[Any], NDArray[np.uint32]]:
    """Number the ids of all pieces. If any are text, all are."""
    distinct = _settled(columns, origins, role)
    if any(isinstance(ids, pa.Array) for ids in distinct):
        distinct = [
            pa.array(ids).cast(pa.large_string()) if isinstance(ids, np.ndarray) and ids.dtype == np.int64 else ids
            for ids in distinct
        ]
    labels, places = number_ids(*distinct)
    return labels, np.concatenate([among[column.places] for among, column in zip(places, columns, strict=True)])


class Pieces:
    """Collects the pieces, refusing them as soon as they outgrow memory."""

    def __init__(self) -> None:
        self._pieces: list[Piece] = []
        self._free, self._needed = current().free_memory(), 0

    def __len__(self) -> int:
        return len(self._pieces)

    def admit(self, origin: str, rows: int, ids: int = 0) -> None:
        """Refuse now what could not be added later."""
        what = f"{rows:,} ratings" if rows >= ids else f"{ids:,} ids"
        purpose = f"{origin}: reading {'at least another ' * bool(self._pieces)}{what}"
        require(self._needed + rows * BYTES_PER_RATING + ids * BYTES_PER_ID, self._free, purpose)

    def add(self, piece: Piece) -> None:
        if self._pieces and piece.kind != (first := self._pieces[0]).kind:
            raise ValueError(
                f"{piece.origin}: has {piece.kind}, but {first.origin} has {first.kind}; "
                "give value=False or time=False to do without"
            )
        columns = (piece.users.distinct, piece.items.distinct)
        self._needed += len(piece.users.places) * BYTES_PER_RATING
        self._needed += ID_COPIES * sum(ids.nbytes for ids in columns)
        require(self._needed, self._free, f"{piece.origin}: reading this far")
        self._pieces.append(piece)

    def joined(self) -> Ratings:
        """Return the ratings, and let go of the pieces."""
        origins, user_parts, item_parts, value_parts, time_parts = zip(*self._pieces, strict=True)
        self._pieces.clear()
        user_ids, users = _numbered(user_parts, origins, "user")
        item_ids, items = _numbered(item_parts, origins, "item")
        del user_parts, item_parts
        values = np.ones(len(users), np.float32) if value_parts[0] is None else np.concatenate(value_parts)
        times = None if time_parts[0] is None else np.concatenate(time_parts)
        del value_parts, time_parts
        pa.default_memory_pool().release_unused()
        return Ratings(user_ids, item_ids, users, items, values, times)
