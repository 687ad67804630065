"""Where the columns of edges or ratings are kept while they are read. `shards.spool` has the store on disk."""

import abc
import collections
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data import graph_memory
from coresift.data.ids import Ids, number_pieces
from coresift.dispatch.settings import current
from coresift.kernels.memory import require

BYTES_PER_ID = 48  # of a matrix, which may have more ids than entries
RUN_ROWS = 2**14  # of a numbered column, that are looked at together

Stored = TypeVar("Stored")


class Store(abc.ABC, Generic[Stored]):
    """Keeps a column for each role while it arrives in pieces. Each of `id_groups` shares one set of ids."""

    def __init__(self, id_groups: list[tuple[str, ...]]) -> None:
        self.id_groups = id_groups
        self.columns: dict[str, Stored] = {}
        """A column of ids is there once it is numbered."""

    @abc.abstractmethod
    def admit(self, origin: str, n_rows: int, n_ids: int, decoder_bytes: int) -> None:
        """Refuse now so many more rows and ids, if they could not be kept. Reading them holds `decoder_bytes`."""

    @abc.abstractmethod
    def append(self, origin: str, pieces: dict[str, Any]) -> None:
        """Add rows, as a piece of each column."""

    @abc.abstractmethod
    def declare(self, role: str, ids: Ids) -> None:
        """Add ids that exist even if no row has them."""

    @abc.abstractmethod
    def number(self, group: tuple[str, ...], as_text: bool) -> NDArray[Any]:
        """Turn columns of ids into indices, and return the labels. With `as_text`, all ids are text if any is."""

    @abc.abstractmethod
    def renumber(self, role: str, indices: NDArray[np.uint32]) -> None:
        """Replace each index i of a numbered column by ``indices[i]``."""

    @abc.abstractmethod
    def indices(self, role: str) -> Iterator[NDArray[Any]]:
        """Yield a numbered column, `RUN_ROWS` at a time."""


class MemoryStore(Store[NDArray[Any]]):
    """Holds the pieces, and refuses them once they outgrow memory. The result needs `row_bytes` for each row."""

    def __init__(self, id_groups: list[tuple[str, ...]], row_bytes: int) -> None:
        super().__init__(id_groups)
        self._pieces: dict[str, list[Any]] = collections.defaultdict(list)
        self._declared: dict[str, list[Ids]] = collections.defaultdict(list)
        self._row_bytes = row_bytes
        self._needed = self._held = self._decoder_bytes = 0
        self._free = current().free_memory()

    def admit(self, origin: str, n_rows: int, n_ids: int, decoder_bytes: int) -> None:
        self._decoder_bytes = decoder_bytes
        what = f"at least {n_rows:,} rows" if n_rows >= n_ids else f"{n_ids:,} ids"
        require(self._needed + n_rows * self._row_bytes + n_ids * BYTES_PER_ID, self._free, f"{origin}: reading {what}")

    def append(self, origin: str, pieces: dict[str, Any]) -> None:
        size = sum(piece.nbytes for piece in pieces.values())
        self._held += size
        self._needed += size + len(next(iter(pieces.values()))) * self._row_bytes
        # The decoder is gone by the time that the result is made.
        require(max(self._needed, self._held + self._decoder_bytes), self._free, f"{origin}: reading this far")
        for role, piece in pieces.items():
            self._pieces[role].append(piece)

    def declare(self, role: str, ids: Ids) -> None:
        self._needed += len(ids) * BYTES_PER_ID
        self._declared[role].append(ids)

    def number(self, group: tuple[str, ...], as_text: bool) -> NDArray[Any]:
        sizes = [sum(map(len, self._pieces[role])) for role in group]
        pieces = [piece for held in (self._pieces, self._declared) for role in group for piece in held.pop(role, [])]
        if as_text and any(isinstance(piece, pa.Array) for piece in pieces):
            pieces = [ids_as_text(piece) if isinstance(piece, np.ndarray) else piece for piece in pieces]
        pa.default_memory_pool().release_unused()
        graph_memory.require_numbering(pieces, self._needed)
        labels, indices = number_pieces(pieces)
        self.columns |= dict(zip(group, np.split(indices, np.cumsum(sizes)), strict=False))
        del pieces
        pa.default_memory_pool().release_unused()
        return labels

    def renumber(self, role: str, indices: NDArray[np.uint32]) -> None:
        self.columns[role] = indices[self.columns[role]]

    def indices(self, role: str) -> Iterator[NDArray[Any]]:
        column = self.columns[role]
        return (column[first : first + RUN_ROWS] for first in range(0, len(column), RUN_ROWS))

    def figures(self, role: str) -> NDArray[Any] | None:
        """Return a column that holds no ids, if any row had it, and let go of its pieces."""
        pieces = self._pieces.pop(role, None)
        return np.concatenate(pieces) if pieces else None


def ids_as_text(ids: NDArray[Any]) -> pa.Array:
    return pa.array(map(str, ids.tolist()), pa.string()) if ids.dtype == object else pa.array(ids).cast(pa.string())
