"""Ratings that a call brings along, as rows over a model's users or items."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.ids import as_array
from coresift.data.labels import aligned, index_of, is_labelled
from coresift.data.ratings import Ratings, are_numbers, as_ratings, as_values, matched_columns
from coresift.data.shards.folder import Shards
from coresift.dispatch.settings import current
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import I64Array
from coresift.recommend.members import Members, Query

ENTRY_BYTES = 56  # for a rating that is looked up and sorted, with the copies on its way
ID_BYTES = 48


def renumbered(rows: CSR, places: I64Array, size: int, adding: bool) -> CSR:
    """Return the rows with entry e in column ``places[e]``, in ascending order, and without those at −1."""
    kept = np.flatnonzero(places >= 0)
    rows = CSR(np.searchsorted(kept, rows.offsets), places[kept].astype(np.uint32), rows.values[kept])
    if sorts.ascends(rows.offsets, rows.columns):
        return rows
    return sorts.transposed(sorts.merged(sorts.transposed(rows, size), adding), rows.n)


def refuse_other_ids(given: Ratings, name: str, users: Members, items: Members) -> None:
    """Refuse ratings with ids of their own for a model of a matrix that was made by numbering such ids."""
    if given._numbered or not (users.numbered or items.numbered):
        return
    same_shape = (given.n_users, given.n_items) == (len(users), len(items))
    if (users.ids_lost or same_shape) and not (same_shape and are_numbers(given.user_ids, given.item_ids)):
        raise ValueError(
            f"{name} has ids of its own, but the model was fitted on a matrix, and knows only its row and column "
            f"numbers; fit it on the Ratings themselves, or pass {name} as a matrix with the same rows and columns"
        )


def _require(entries: int, ids: int, name: str) -> None:
    current().require(ENTRY_BYTES * entries + ID_BYTES * ids, f"matching {entries:,} ratings of {name} to the model")


class Given(NamedTuple):
    """One row for each id of a query."""

    rows: CSR
    ids: NDArray[Any]
    """Of the columns."""
    places: I64Array | None
    """Of each entry among the model's ids, or −1. None if the columns are those places already."""

    def known(self, size: int, adding: bool) -> CSR:
        """Return the rows over the model's `size` ids. Other columns are left out."""
        return self.rows if self.places is None else renumbered(self.rows, self.places, size, adding)

    def with_newcomers(self, size: int, adding: bool) -> tuple[CSR, NDArray[Any]]:
        """Return the rows over the model's `size` ids and then the new ones, and those."""
        if self.places is None:
            return self.rows, self.ids[:0]
        new, numbers = np.unique(self.rows.columns[self.places < 0], return_inverse=True)
        places = self.places.copy()
        places[places < 0] = size + numbers
        return renumbered(self.rows, places, size + len(new), adding), self.ids[new]


def _by_ids(given: Ratings, name: str, query: Query, own: Members, other: Members, adding: bool, strict: bool) -> Given:
    side = int(other.noun == "user")
    refuse_other_ids(given, name, *((other, own) if side else (own, other)))
    if given._ids_lost and not other.numbered:
        raise ValueError(f"{name} was made from a matrix, and has lost the ids that the model knows")
    places = given._indexes[side].find_as_spelled(query.ids, "the call", ("user", "item")[side])
    if strict and (places < 0).any():
        raise ValueError(f"{name} has no ratings of {query.ids.tolist()[np.argmax(places < 0)]!r}")
    if side:
        current().require(2 * given.n_ratings, f"searching {name}")
        wanted = np.zeros(given.n_items, np.bool_)
        wanted[places[places >= 0]] = True
        chosen = wanted[given._rows.columns]
        _require(int(np.count_nonzero(chosen)), given.n_users + given.n_items, name)
        rows = sorts.taken(sorts.transposed(given._where(chosen)._distinct(adding), given.n_items), places)
    else:
        offsets, known = given._rows.offsets, places[places >= 0]
        _require(int((offsets[known + 1] - offsets[known]).sum()), len(places), name)
        rows = given._of_users(places)._distinct(adding)
    ids = given._indexes[1 - side].labels
    few = len(rows.columns) < len(ids)
    columns = other.places_of(ids[rows.columns], name) if few else other.places_of(ids, name)[rows.columns]
    return Given(rows, ids, columns)


def refuse_turned(columns: int, name: str, own: Members, other: Members) -> None:
    """A model of a matrix takes narrower and wider ones, but not one that has a column for each of its rows."""
    if columns == len(own) and (columns > len(other) or other.counts[columns : other.first_size].any()):
        raise ValueError(
            f"{name} has {columns:,} columns, but the model has {len(other):,} {other.noun}s, and {columns:,} "
            f"{own.noun}s; fit takes a matrix with a row for each user, so one of the two seems to be transposed"
        )


def given_rows(
    given: Any, name: str, query: Query, own: Members, other: Members, adding: bool, strict: bool = False
) -> Given:
    """`given` is a matrix with one row for each id of `query`; or Ratings, which must have each if `strict`."""
    if isinstance(given, Ratings | Shards):
        return _by_ids(as_ratings(given, name), name, query, own, other, adding, strict)
    ratings = as_ratings(given.reshape(1, -1) if arrays.is_sparse(given) and given.ndim == 1 else given, name)
    if ratings.n_users != len(query.ids):
        raise ValueError(f"{name} must have one row for each of the {len(query.ids):,} id(s), not {ratings.n_users:,}")
    if ratings.n_items != len(other) and not other.numbered:
        raise ValueError(f"{name} must have one column for each of the model's {len(other):,} {other.noun}_ids")
    if len(own):
        refuse_turned(ratings.n_items, name, own, other)
    rows = ratings._distinct(adding)
    if ratings.n_items <= len(other):
        return Given(rows, ratings.item_ids, None)
    _require(len(rows.columns), rows.n, name)
    return Given(rows, ratings.item_ids, np.where(rows.columns < len(other), rows.columns.astype(np.int64), -1))


def _count_known(labels: Any, catalogue: Members) -> int:
    try:
        return int(np.count_nonzero(catalogue.index.find(as_array(labels, "items")) >= 0))
    except (TypeError, ValueError):  # such as 4.5, which is no id
        return 0


def _counts_rows(series: Any) -> bool:
    """Whether a Series' index only numbers its rows: it is a range, or came with a column of a frame."""
    from_a_frame = getattr(series, "name", None) is not None and series.index.name is None
    return from_a_frame or type(series.index).__name__ == "RangeIndex"


def _holds_values(series: Any, catalogue: Members, values_needed: bool) -> bool:
    """Tell a Series of values by item from a column of items."""
    if series.ndim != 1 or series.dtype.kind not in "biuf":
        return False
    unlabelled = _counts_rows(series) or not series.index.is_unique
    if unlabelled and series.dtype.kind in "iu":
        return False
    if not _count_known(series, catalogue):
        return series.dtype.kind in "bf" or bool(_count_known(series.index, catalogue))
    if unlabelled or not _count_known(series.index, catalogue):
        return False
    if values_needed:
        return True
    raise ValueError(
        "items is a Series whose index and whose values could both be items; pass items.to_dict() if it holds a value "
        "for each item, or items.to_numpy() if it holds the items"
    )


def _values_for(items: Any, ids: NDArray[Any], values: Any) -> Any:
    """Match a mapping by item, and a Series by item or by the index of `items`."""
    if (labels := index_of(values)) is None:
        return aligned(values, ids, "values", "item")
    if (of_series := index_of(items) is not None) and values.index.equals(items.index):
        return values
    if not of_series and _counts_rows(values) and labels.dtype == np.int64 and len(labels) == len(ids):
        return values
    by_item = set(labels.tolist()).intersection(wanted := set(ids.tolist()))
    if of_series and (by_item != wanted or set(values.index) == set(items.index)):
        return matched_columns(items=items, values=values)[1]
    row_numbers = labels.dtype == np.int64 and (not by_item or np.array_equal(labels, np.arange(len(labels))))
    return values if row_numbers and by_item != wanted else aligned(values, ids, "values", "item")


def new_user(items: Any, values: Any, catalogue: Members, adding: bool) -> CSR:
    """Return the one row of a user who gave `items` these `values`. Unless they add, there must be values."""
    if isinstance(items, Mapping):
        if values is not None:
            raise TypeError("items is a mapping, which holds the values too; leave values out")
        items, values = list(items), list(items.values())
    elif values is None and index_of(items) is not None and _holds_values(items, catalogue, not adding):
        items, values = items.index, items.to_numpy()
    if values is None and not adding:
        raise TypeError("values must hold a rating for each of the items")
    if isinstance(items, set | frozenset) and len(items) > 1 and not (values is None or is_labelled(values)):
        raise TypeError("items is a set, which has no order to match values by; pass a mapping from item to value")
    found = catalogue.find(items, "items")
    _require(size := len(found.ids), 0, "items")
    values = as_values([values] if np.isscalar(values) else _values_for(items, found.ids, values), "values", size)
    row = CSR(np.array([0, size]), np.arange(size, dtype=np.uint32), values)
    return sorts.merged(renumbered(row, found.places, len(catalogue), adding), adding)
