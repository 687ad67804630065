"""A model's users, or its items: their ids and their factors."""

import functools
from collections.abc import Iterable, Set
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift import arrays
from coresift.dispatch.settings import current
from coresift.ids import IdIndex, as_ids, object_array, to_host
from coresift.kernels.als import Rows, Singles
from coresift.kernels.als.host import sparse
from coresift.kernels.distance import Indices, Reals
from coresift.recommend.ratings import Ratings, as_ratings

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


@dataclass(eq=False)
class Members:
    noun: str
    ids: NDArray[Any]
    factors: NDArray[Any]
    counts: Indices
    """Each one's ratings that say what it likes, or is liked by."""
    numbered: bool
    """Whether the ids are a matrix's row or column numbers, which leave no gaps."""

    def __len__(self) -> int:
        return len(self.ids)

    @functools.cached_property
    def _index(self) -> IdIndex:
        return IdIndex(self.ids)

    @functools.cached_property
    def singles(self) -> Singles:
        check_factors(self.factors, f"{self.noun}_factors")
        return np.require(self.factors, np.float32, ["C", "W"])

    @functools.cached_property
    def gram(self) -> Reals:
        pieces = (self.singles[top : top + GRAM_ROWS].astype(np.float64) for top in range(0, len(self), GRAM_ROWS))
        return sum((piece.T @ piece for piece in pieces), np.zeros((self.factors.shape[1],) * 2))

    def forget(self) -> None:
        """Drop what was derived from the factors, which may be about to change."""
        for name in ("singles", "gram"):
            self.__dict__.pop(name, None)

    def find(self, given: Any, name: str) -> Query:
        """Look up one id, or a sequence of them."""
        given = to_host(given)
        single = isinstance(given, str | bytes) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0
        if isinstance(given, int | np.integer) and not isinstance(given, bool) and abs(int(given)) < 2**63:
            ids = np.array([given], np.int64)
        else:
            listed = [given.item() if isinstance(given, np.ndarray) else given] if single else given
            ids = as_ids(list(listed) if isinstance(listed, Set) else listed, name)
            ids = ids if isinstance(ids, np.ndarray) else object_array(ids.to_pylist())
        if len(ids) and isinstance(ids[0], bool | np.bool_):
            raise TypeError(f"{name} must hold ids, not a mask")
        return Query(ids, self.places_of(ids, name), single)

    def places_of(self, ids: NDArray[Any], name: str) -> Indices:
        """An id that is known under the other spelling, 7 or "7", was read with another type: it is no newcomer."""
        places = self._index.find(ids)
        if object in (ids.dtype, self.ids.dtype) and len(unknown := ids[places < 0].tolist()):
            respelled = object_array(map(_respelled, unknown))
            if (known := self._index.find(respelled) >= 0).any():
                given, own = unknown[np.argmax(known)], respelled[np.argmax(known)]
                raise TypeError(f"{name} holds {given!r}, but the model knows that {self.noun} as {own!r}")
        return places

    def known(self, given: Any, name: str) -> Query:
        found = self.find(given, name)
        if (found.places < 0).any():
            unknown = found.ids.tolist()[np.argmax(found.places < 0)]
            raise ValueError(f"{name} holds {unknown!r}, which is not one of the model's {self.noun}s")
        return found

    def active(self, places: Indices) -> NDArray[np.bool_]:
        return np.asarray((places >= 0) & (self.counts[places] > 0))

    def labels(self, places: Indices) -> NDArray[Any]:
        """Return the ids of `places`. −1 stays −1, or becomes None where that could be an id, or ids are text."""
        ids = self.ids[places]
        if (padding := places < 0).any():
            plain = self.ids.dtype == np.int64 and self.ids.min() >= 0
            ids = ids if plain else ids.astype(object)
            ids[padding] = -1 if plain else None
        return ids

    def including(self, query: Query, name: str) -> tuple["Members", Indices]:
        """Return the members with room for the query's newcomers, and the query's places among them."""
        if len(set(query.ids.tolist())) < len(query.ids):
            raise ValueError(f"{name} holds an id twice")
        new, places = query.ids[query.places < 0], query.places.copy()
        if not len(new):
            return self, places
        numbered = self.numbered and new.dtype == np.int64 and new.min() >= 0
        size = int(new.max()) + 1 if numbered else len(self) + len(new)
        current().require(size * (self.factors[:1].nbytes + 16), f"holding {size:,} {self.noun}s")
        if size > arrays.MOST_ROWS:
            raise ValueError(f"{name}: at most {arrays.MOST_ROWS:,} {self.noun}s are supported")
        places[places < 0] = new if numbered else np.arange(len(self), size)
        ids, more = np.arange(size) if numbered else np.concatenate([self.ids, new]), (0, size - len(self))
        grown = {"factors": np.pad(self.factors, (more, (0, 0))), "counts": np.pad(self.counts, more)}
        return replace(self, ids=ids, numbered=numbered, **grown), places  # type: ignore[arg-type]


def _respelled(value: Any) -> Any:
    if isinstance(value, str):
        return int(value) if value.isascii() and len(value) < 21 and value.removeprefix("-").isdecimal() else None
    return str(value)


def renumbered(rows: Rows, places: Indices, size: int, adding: bool) -> Rows:
    """Return the rows with column c as ``places[c]``, in ascending order, and without those at −1."""
    columns = places[rows.columns]
    kept = np.flatnonzero(columns >= 0)
    rows = Rows(np.searchsorted(kept, rows.offsets), columns[kept].astype(np.uint32), rows.values[kept])
    if sparse.ascends(rows.offsets, rows.columns):
        return rows
    return sparse.transposed(sparse.merged(sparse.transposed(rows, size), adding), rows.n)


def ratings_of(given: Any, name: str, query: Query, own: Members, other: Members, adding: bool) -> Rows:
    """Return one row of ratings for each id of `query`, over the places of `other`. Unknown columns are left out.

    `given` is Ratings, whose ids count, or a matrix with one row for each id.
    """
    if isinstance(given, Ratings):
        rows, (own_ids, other_ids) = given._distinct(adding), (given.user_ids, given.item_ids)
        if own.noun == "item":
            rows, own_ids, other_ids = sparse.transposed(rows, given.n_items), other_ids, own_ids
        theirs = Members(own.noun, own_ids, own.factors, own.counts, False).places_of(query.ids, f"{own.noun}s")
        return renumbered(sparse.taken(rows, theirs), other.places_of(other_ids, name), len(other), adding)
    ratings = as_ratings(given.reshape(1, -1) if arrays.is_sparse(given) and given.ndim == 1 else given, name)
    if ratings.n_users != len(query.ids):
        raise ValueError(
            f"{name} must have one row for each of the {len(query.ids):,} {own.noun}(s), but has {ratings.n_users:,}"
        )
    if ratings.n_items != len(other) and not other.numbered:
        raise ValueError(f"{name} must have one column for each of the model's {len(other):,} {other.noun}_ids")
    rows = ratings._distinct(adding)
    if ratings.n_items <= len(other):
        return rows
    return renumbered(rows, np.where(ratings.item_ids < len(other), ratings.item_ids, -1), len(other), adding)
