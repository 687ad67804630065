"""Runs of rows as compact arrays, and the `Ratings` that they add up to."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data.ids import Ids, as_ids, number_ids
from coresift.data.ratings import Ratings
from coresift.dispatch.settings import current
from coresift.io.ratings.spelling import FLOATED, GAP, STRAY_ADVICE
from coresift.io.tables.numerals import matches
from coresift.kernels.memory import require

BYTES_PER_RATING = 48  # in pieces, joined, and then grouped by user
BYTES_PER_ID = 48  # of a matrix, which may have more ids than entries
ID_COPIES = 4  # each piece lists its own ids, and all are numbered together


class Coded(NamedTuple):
    """A column of ids, as places among its distinct ones. Integers may come as they are, without places."""

    ids: Ids
    places: NDArray[Any] | None
    declared_text: bool = False
    """Whether the caller or the file's own types say that the ids are text."""
    stray: str | None = None
    """What to say of an id such as ``NA``, should all the others be integers."""

    def compact(self) -> "Coded":
        if self.places is not None:
            return self
        encoded = pa.array(self.ids).dictionary_encode()
        return Coded(np.asarray(encoded.dictionary), np.asarray(encoded.indices))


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


class Spelling:
    """Follows a column of ids: only all pieces together show whether ``1.0`` and ``NA`` are among integers."""

    def __init__(self, role: str) -> None:
        self._role = role
        self._all_declared = self._all_gaps = True
        self._any_word = self._any_floated = False
        self._stray: str | None = None

    def add(self, column: Coded, origin: str) -> None:
        ids = column.ids
        self._all_declared &= column.declared_text
        if not isinstance(ids, pa.Array):
            self._all_gaps = False
            return
        self._any_word = self._any_word or not matches(ids, f"0|-?[1-9][0-9]*|{FLOATED}|{GAP}").all()
        if self._any_word:
            return
        self._all_gaps = self._all_gaps and bool(matches(ids, GAP).all())
        self._stray = self._stray or column.stray
        if self._stray:
            return
        if not column.declared_text and matches(ids, FLOATED).all():
            self._any_floated = True
            try:
                as_ids(_as_floats(ids), f"{origin} onwards: the {self._role}, among its distinct ids,")
            except ValueError as error:
                self._stray = str(error)
        elif len(stray := ids.filter(matches(ids, f"{FLOATED}|{GAP}"))):
            problem = f"expected an integer for the {self._role}, but found {stray[0].as_py()!r}"
            self._stray = f"{origin} onwards: {problem}; {STRAY_ADVICE}"

    def respelling(self) -> Callable[[pa.Array], Ids] | None:
        """Refuse a stray id. Return what to apply to the ids that are text, if some of them are integers."""
        if self._all_declared or self._any_word or self._all_gaps:
            return None
        if self._stray:
            raise ValueError(self._stray)
        return _unfloated if self._any_floated else None


def _as_floats(ids: pa.Array) -> pa.Array:
    return pc.replace_substring(ids, ",", ".").cast(pa.float64())


def _unfloated(ids: pa.Array) -> Ids:
    floated = matches(ids, FLOATED)
    integers = _as_floats(ids.filter(floated)).cast(pa.int64())
    return np.asarray(integers) if floated.all() else pc.replace_with_mask(ids, floated, integers.cast(ids.type))


def _numbered(columns: tuple[Coded, ...], spelling: Spelling) -> tuple[NDArray[Any], NDArray[np.uint32]]:
    """Number the ids of all pieces. If any are text, all are."""
    distinct = [column.ids for column in columns]
    if respell := spelling.respelling():
        distinct = [respell(ids) if isinstance(ids, pa.Array) else ids for ids in distinct]
    if any(isinstance(ids, pa.Array) for ids in distinct):
        distinct = [
            pa.array(ids).cast(pa.large_string()) if isinstance(ids, np.ndarray) and ids.dtype == np.int64 else ids
            for ids in distinct
        ]
    labels, places = number_ids(*distinct)
    return labels, np.concatenate([among[column.places] for among, column in zip(places, columns, strict=True)])


class Collector(ABC):
    """Takes the pieces of all files, which must be of one kind."""

    def __init__(self) -> None:
        self._first: tuple[str, str] | None = None
        self._spellings = Spelling("user"), Spelling("item")

    @property
    def is_empty(self) -> bool:
        return self._first is None

    @abstractmethod
    def admit(self, origin: str, rows: int, ids: int = 0) -> None:
        """Refuse now what could not be added later."""

    @abstractmethod
    def _keep(self, piece: Piece) -> None: ...

    def add(self, piece: Piece) -> None:
        origin, kind = self._first = self._first or (piece.origin, piece.kind)
        if piece.kind != kind:
            raise ValueError(
                f"{piece.origin}: has {piece.kind}, but {origin} has {kind}; "
                "give value=False or time=False to do without"
            )
        for spelling, column in zip(self._spellings, (piece.users, piece.items), strict=True):
            spelling.add(column, piece.origin)
        self._keep(piece)


class Pieces(Collector):
    """Holds the pieces, refusing them as soon as they outgrow memory."""

    def __init__(self) -> None:
        super().__init__()
        self._pieces: list[Piece] = []
        self._free, self._needed = current().free_memory(), 0

    def admit(self, origin: str, rows: int, ids: int = 0) -> None:
        what = f"{rows:,} ratings" if rows >= ids else f"{ids:,} ids"
        purpose = f"{origin}: reading {'at least another ' * bool(self._pieces)}{what}"
        require(self._needed + rows * BYTES_PER_RATING + ids * BYTES_PER_ID, self._free, purpose)

    def _keep(self, piece: Piece) -> None:
        rows = len(piece.users.ids if piece.users.places is None else piece.users.places)
        piece = piece._replace(users=piece.users.compact(), items=piece.items.compact())
        columns = (piece.users.ids, piece.items.ids)
        self._needed += rows * BYTES_PER_RATING
        self._needed += ID_COPIES * sum(ids.nbytes for ids in columns)
        require(self._needed, self._free, f"{piece.origin}: reading this far")
        self._pieces.append(piece)

    def joined(self) -> Ratings:
        """Return the ratings, and let go of the pieces."""
        _, user_parts, item_parts, value_parts, time_parts = zip(*self._pieces, strict=True)
        self._pieces.clear()
        user_ids, users = _numbered(user_parts, self._spellings[0])
        item_ids, items = _numbered(item_parts, self._spellings[1])
        del user_parts, item_parts
        values = np.ones(len(users), np.float32) if value_parts[0] is None else np.concatenate(value_parts)
        times = None if time_parts[0] is None else np.concatenate(time_parts)
        del value_parts, time_parts
        pa.default_memory_pool().release_unused()
        return Ratings(user_ids, item_ids, users, items, values, times)
