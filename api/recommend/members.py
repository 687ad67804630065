"""A model's users, or its items: their ids and their factors."""

from collections.abc import Callable, Iterable, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift import arrays
from coresift.dispatch.settings import current
from coresift.ids import IdIndex, as_array, to_host
from coresift.kernels.als import Singles
from coresift.kernels.distance import Indices, Reals

LARGEST_FACTOR = 1e15  # so that a score fits float32
GRAM_ROWS = 2**14  # widened at once


class Query(NamedTuple):
    ids: NDArray[Any]
    places: Indices
    """−1 for an unknown id."""
    single: bool


def check_factors(factors: NDArray[Any], name: str) -> None:
    if factors.size and not -LARGEST_FACTOR <= float(factors.min()) <= float(factors.max()) <= LARGEST_FACTOR:
        raise ValueError(f"{name} must be finite, and at most {LARGEST_FACTOR:g} in size")


class Members:
    """`counts` are each one's ratings that say what it likes, or is liked by. `numbered` says whether the ids are a
    matrix's row or column numbers, which leave no gaps. Arrays have spare rows, so that a newcomer copies nothing."""

    def __init__(self, noun: str, ids: NDArray[Any], factors: NDArray[Any], counts: Indices, numbered: bool) -> None:
        self.noun, self.index, self.numbered = noun, IdIndex(ids), numbered
        self._factors, self._counts, self._derived = factors, counts, dict[str, Any]()

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def ids(self) -> NDArray[Any]:
        return self.index.labels

    @property
    def factors(self) -> NDArray[Any]:
        return self._factors[: len(self)]

    @property
    def counts(self) -> Indices:
        return self._counts[: len(self)]

    def derived(self, name: str, make: Callable[[], Any]) -> Any:
        """Return what `make` gives, until the factors change."""
        if name not in self._derived:
            self._derived[name] = make()
        return self._derived[name]

    def forget(self) -> None:
        self._derived.clear()

    def rows(self, places: Indices | slice) -> Singles:
        check_factors(rows := self.factors[places], f"{self.noun}_factors")
        return np.require(rows, np.float32, ["C", "W"])

    @property
    def singles(self) -> Singles:
        rows: Singles = self.derived("singles", lambda: self.rows(slice(None)))
        return rows

    @property
    def gram(self) -> Reals:
        pieces = (self.singles[top : top + GRAM_ROWS].astype(np.float64) for top in range(0, len(self), GRAM_ROWS))
        gram: Reals = self.derived("gram", lambda: sum(piece.T @ piece for piece in pieces))
        return gram

    def find(self, given: Any, name: str) -> Query:
        """Look up one id, or a sequence of them."""
        given = to_host(given)
        single = isinstance(given, str | bytes) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0
        listed = [given.item() if isinstance(given, np.ndarray | np.generic) else given] if single else given
        ids = as_array(list(listed) if isinstance(listed, Set) else listed, name)
        if len(ids) and isinstance(ids[0], bool | np.bool_):
            raise TypeError(f"{name} must hold ids, not a mask")
        return Query(ids, self.places_of(ids, name), single)

    def places_of(self, ids: NDArray[Any], name: str) -> Indices:
        return self.index.find_as_spelled(ids, name, self.noun)

    def known(self, given: Any, name: str) -> Query:
        found = self.find(given, name)
        if (found.places < 0).any():
            unknown = found.ids.tolist()[np.argmax(found.places < 0)]
            raise ValueError(f"{name} holds {unknown!r}, which is not one of the model's {self.noun}s")
        return found

    def store(self, query: Query, factors: Singles, pinned: int) -> Indices:
        """Set the factors of distinct ids, newcomers' too, and return their places.

        Numbers that are skipped get what no ratings give: 1 in the `pinned` column, if there is one.
        """
        new, before = query.ids[query.places < 0], len(self)
        numbered = self.numbered and (not len(new) or (new.dtype == np.int64 and new.min() >= 0))
        size = max(int(new.max()) + 1, before) if numbered and len(new) else before + len(new)
        if size > len(self._factors) or not self._factors.flags.writeable:
            more = 0, size + size // 8 - before
            current().require(more[1] * (self._factors[:1].nbytes + 16) * 2, f"holding {size:,} {self.noun}s")
            if size > arrays.MOST_ROWS:
                raise ValueError(f"at most {arrays.MOST_ROWS:,} {self.noun}s are supported")
            self._factors, self._counts = np.pad(self.factors, (more, (0, 0))), np.pad(self.counts, more)
        self._factors[before:size] = np.arange(factors.shape[1]) == pinned
        self.index.extend(np.arange(before, size) if numbered else new)
        places, self.numbered = self.index.find(query.ids), numbered
        self._factors[places] = factors
        self.forget()
        return places
