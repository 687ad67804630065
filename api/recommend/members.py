"""A model's users, or its items: their ids and their factors."""

import weakref
from collections.abc import Callable, Iterable, Set, Sized
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.ids import IdIndex, as_array, to_host
from coresift.dispatch.settings import current
from coresift.kernels.als.host.scores import fingerprint
from coresift.kernels.types import F32Array, F64Array, I64Array

LARGEST_FACTOR = 1e15  # so that a score fits float32
GRAM_BYTES = 2**20  # of rows that are widened at once
ID_BYTES = 64  # for an id that is looked up, with what a call then keeps of it


class Query(NamedTuple):
    ids: NDArray[Any]
    places: I64Array
    """−1 for an unknown id."""
    single: bool


def check_factors(factors: NDArray[Any], name: str) -> None:
    if factors.size and not -LARGEST_FACTOR <= float(factors.min()) <= float(factors.max()) <= LARGEST_FACTOR:
        raise ValueError(f"{name} must be finite, and at most {LARGEST_FACTOR:g} in size")


class Members:
    """`counts` are each one's ratings that say what it likes, or is liked by. `numbered` says whether the ids are a
    matrix's row or column numbers, which leave no gaps. Arrays have spare rows, so that a newcomer copies nothing."""

    ids_lost = False
    """Whether the matrix came from `Ratings.to_sparse`, so that its numbers stand for other ids."""

    def __init__(self, noun: str, ids: NDArray[Any], factors: NDArray[Any], counts: I64Array, numbered: bool) -> None:
        self.noun, self.index, self.numbered = noun, IdIndex(ids), numbered
        self.first_size = len(ids)
        """Their number before any newcomer."""
        self._factors, self._counts, self._derived = factors, counts, dict[str, Any]()
        self._lent: list[weakref.ref[NDArray[Any]]] = []
        self._fingerprint: int | None = None
        self._suspect = False

    @classmethod
    def nobody(cls, noun: str) -> "Members":
        nothing = np.empty(0, np.int64)
        return cls(noun, nothing, nothing, nothing, False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_derived": {}, "_lent": []}

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def ids(self) -> NDArray[Any]:
        return self.index.labels

    @property
    def factors(self) -> NDArray[Any]:
        return self._factors[: len(self)]

    @property
    def counts(self) -> I64Array:
        return self._counts[: len(self)]

    def lend(self) -> NDArray[Any]:
        """Return the factors to a caller, who may write into them for as long as they, or a view of them, are kept."""
        lent = np.asarray(self.factors.data)  # through a buffer, so that its views refer to it, and not to our array
        self._lent = [*(loan for loan in self._lent if loan() is not None), weakref.ref(lent)]
        return lent

    def suspect(self) -> None:
        """Say that a call begins, before which a caller may have written into factors that were lent."""
        self._suspect = self._suspect or bool(self._lent)

    def _recheck(self) -> None:
        self._lent = [loan for loan in self._lent if loan() is not None]
        found = fingerprint(self.factors.reshape(-1).view(f"u{min(self.factors.itemsize, 4)}"))
        if found != self._fingerprint:
            self._derived = {}
        self._fingerprint, self._suspect = found, False

    def derived(self, name: str, make: Callable[[], Any]) -> Any:
        """Return what `make` gives, until the factors change."""
        if self._suspect:
            self._recheck()
        kept = self._derived
        if name not in kept:
            kept[name] = make()
        return kept[name]

    def rows(self, places: I64Array | slice) -> F32Array:
        check_factors(rows := self.factors[places], f"{self.noun}_factors")
        if rows.dtype != np.float32:
            current().require(4 * rows.size, f"converting {self.noun}_factors to float32")
        return np.require(rows, np.float32, ["C", "W"])

    @property
    def singles(self) -> F32Array:
        rows: F32Array = self.derived("singles", lambda: self.rows(slice(None)))
        return rows

    @property
    def gram(self) -> F64Array:
        height = max(GRAM_BYTES // (8 * self.factors.shape[1]), self.factors.shape[1])
        pieces = (self.singles[top : top + height].astype(np.float64) for top in range(0, len(self), height))
        gram: F64Array = self.derived("gram", lambda: sum(piece.T @ piece for piece in pieces))
        return gram

    def find(self, given: Any, name: str) -> Query:
        """Look up one id, or a sequence of them."""
        given = to_host(given)
        single = isinstance(given, str | bytes) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0
        listed = [given.item() if isinstance(given, np.ndarray | np.generic) else given] if single else given
        if isinstance(listed, Sized):
            current().require(ID_BYTES * len(listed), f"looking up {len(listed):,} {self.noun}s")
        ids = as_array(list(listed) if isinstance(listed, Set) else listed, name)
        if len(ids) and isinstance(ids[0], bool | np.bool_):
            raise TypeError(f"{name} must hold ids, not a mask")
        return Query(ids, self.places_of(ids, name), single)

    def places_of(self, ids: NDArray[Any], name: str) -> I64Array:
        return self.index.find_as_spelled(ids, name, self.noun)

    def known(self, given: Any, name: str) -> Query:
        found = self.find(given, name)
        if (found.places < 0).any():
            unknown = found.ids.tolist()[np.argmax(found.places < 0)]
            raise ValueError(f"{name} holds {unknown!r}, which is not one of the model's {self.noun}s")
        return found

    def store(self, query: Query, factors: F32Array, pinned: int) -> I64Array:
        """Set the factors of distinct ids, newcomers' too, and return their places.

        Numbers that are skipped get what no ratings give: 1 in the `pinned` column, if there is one.
        """
        new, before = query.ids[query.places < 0], len(self)
        numbered = self.numbered and (not len(new) or (new.dtype == np.int64 and new.min() >= 0))
        size = max(int(new.max()) + 1, before) if numbered and len(new) else before + len(new)
        if size > len(self._factors) or not self._factors.flags.writeable:
            more = 0, size + size // 8 - before
            current().require(more[1] * (self._factors[:1].nbytes + 16) * 2, f"holding {size:,} {self.noun}s")
            if size > arrays.MAX_ROWS:
                raise ValueError(f"at most {arrays.MAX_ROWS:,} {self.noun}s are supported")
            self._factors, self._counts = np.pad(self.factors, (more, (0, 0))), np.pad(self.counts, more)
        self._factors[before:size] = np.arange(factors.shape[1]) == pinned
        self.index.extend(np.arange(before, size) if numbered else new)
        places, self.numbered = self.index.find(query.ids), numbered
        self._factors[places] = factors
        self._derived, self._fingerprint = {}, None
        return places
