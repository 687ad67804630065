"""Matches the ratings that a call is given, such as `user_items`, to a model's users and items.

They come as `Ratings`, which are matched by id, or as a sparse matrix, which is matched by position. Either becomes one
row for each id of the call. Throughout, `own` is the table of those ids, and `other` is the table of the columns.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.rating_columns import are_numbers
from coresift.data.ratings import Ratings, as_ratings, is_snapshot
from coresift.data.shards.folder import Shards
from coresift.dispatch.settings import current
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import I64Array
from coresift.recommend.decay import Decay
from coresift.recommend.id_table import IdTable, Lookup
from coresift.recommend.rating_rows import renumber_columns
from coresift.recommend.sides import NOUNS, USERS

ENTRY_BYTES = 56  # for a rating that is looked up and sorted, with the temporary copies
ID_BYTES = 48  # for a row's offsets and counts, with the same


class GivenRatings(NamedTuple):
    """One row of ratings for each id of a call. The columns are still numbered as the caller's were.

    In the methods, `size` is the model's number of ids for the columns, and `adding` says whether repeats are summed.
    """

    rows: CSR
    column_ids: NDArray[Any]
    indices: I64Array | None
    """For each entry, the model's index of its column, or −1. None if the columns are those indices already."""

    def without_new_ids(self, size: int, adding: bool) -> CSR:
        """Return the rows with the model's indices as columns. Ids that the model lacks are left out."""
        return self.rows if self.indices is None else renumber_columns(self.rows, self.indices, size, adding)

    def with_new_ids(self, size: int, adding: bool) -> tuple[CSR, NDArray[Any]]:
        """Like `without_new_ids`, but those ids are numbered from `size` on. Return the rows, and the new ids."""
        if self.indices is None:
            return self.rows, self.column_ids[:0]
        is_new = self.indices < 0
        new_columns, numbers = np.unique(self.rows.columns[is_new], return_inverse=True)
        indices = self.indices.copy()
        indices[is_new] = size + numbers
        return renumber_columns(self.rows, indices, size + len(new_columns), adding), self.column_ids[new_columns]


def require_memory_to_match(entries: int, ids: int, name: str) -> None:
    current().require(ENTRY_BYTES * entries + ID_BYTES * ids, f"matching {entries:,} ratings of {name} to the model")


def check_same_ids(given: Ratings, name: str, users: IdTable, items: IdTable) -> None:
    """Refuse ratings with ids of their own, if the model was fitted on a matrix that was made by numbering such ids.

    The signs of such a matrix are its mark from `Ratings.to_sparse`, or the same shape as `given`.
    """
    if given._numbered or not (users.numbered or items.numbered):
        return
    same_shape = (given.n_users, given.n_items) == (len(users), len(items))
    if same_shape and are_numbers(given.user_ids, given.item_ids):
        return
    if users.ids_lost or same_shape:
        raise ValueError(
            f"{name} has ids of its own, but the model was fitted on a matrix, and knows only its row and column "
            f"numbers; fit it on the Ratings themselves, or pass {name} as a matrix with the same rows and columns"
        )


def check_not_transposed(columns: int, name: str, own: IdTable, other: IdTable) -> None:
    """Refuse a matrix whose number of `columns` suggests that it, or the matrix of the fit, is transposed.

    A model of a matrix takes narrower and wider ones, but not one that has a column for each row of `own`.
    """
    if columns == len(own) and (columns > len(other) or other.counts[columns : other.fitted_size].any()):
        raise ValueError(
            f"{name} has {columns:,} columns, but the model has {len(other):,} {other.noun}s, and {columns:,} "
            f"{own.noun}s; fit takes a matrix with a row for each user, so one of the two seems to be transposed"
        )


def _distinct(given: Ratings, adding: bool, decay: Decay | None) -> CSR:
    return (decay(given) if decay else given)._distinct(adding)


def _user_rows(given: Ratings, name: str, users: I64Array, adding: bool, decay: Decay | None) -> CSR:
    """Return a row of items for each of `users`, which are indices in `given`, or −1."""
    offsets = given._rows.offsets
    known = users[users >= 0]
    require_memory_to_match(int((offsets[known + 1] - offsets[known]).sum()), len(users), name)
    return _distinct(given._of_users(users), adding, decay)


def _item_rows(given: Ratings, name: str, items: I64Array, adding: bool, decay: Decay | None) -> CSR:
    """Return a row of users for each of `items`, which are indices in `given`, or −1."""
    current().require(2 * given.n_ratings, f"searching {name}")
    wanted = np.zeros(given.n_items, np.bool_)
    wanted[items[items >= 0]] = True
    chosen = wanted[given._rows.columns]
    require_memory_to_match(int(np.count_nonzero(chosen)), given.n_users + given.n_items, name)
    return sorts.take_rows(sorts.transposed(_distinct(given._where(chosen), adding, decay), given.n_items), items)


def _match_by_id(
    given: Ratings,
    name: str,
    lookup: Lookup,
    own: IdTable,
    other: IdTable,
    adding: bool,
    strict: bool,
    decay: Decay | None,
) -> GivenRatings:
    axis = NOUNS.index(own.noun)
    users, items = (own, other) if axis == USERS else (other, own)
    check_same_ids(given, name, users, items)
    if given._ids_lost and not other.numbered:
        raise ValueError(f"{name} was made from a matrix, and has lost the ids that the model knows")
    in_given = lookup._replace(indices=given._indexes[axis].find_as_spelled(lookup.ids, "the call", own.noun))
    if strict and (in_given.indices < 0).any():
        raise ValueError(f"{name} has no ratings of {in_given.first_unknown()!r}")
    rows = (_user_rows if axis == USERS else _item_rows)(given, name, in_given.indices, adding, decay)
    column_ids = given._indexes[1 - axis].labels
    if len(rows.columns) < len(column_ids):  # look up whichever are fewer: the entries, or all ids
        return GivenRatings(rows, column_ids, other.indices_of(column_ids[rows.columns], name))
    return GivenRatings(rows, column_ids, other.indices_of(column_ids, name)[rows.columns])


def _match_by_position(
    matrix: Any, name: str, n_rows: int, own: IdTable, other: IdTable, adding: bool, decay: Decay | None
) -> GivenRatings:
    given = as_ratings(matrix.reshape(1, -1) if arrays.is_sparse(matrix) and matrix.ndim == 1 else matrix, name)
    if given.n_users != n_rows:
        raise ValueError(f"{name} must have one row for each of the {n_rows:,} id(s), not {given.n_users:,}")
    if given.n_items != len(other) and not other.numbered:
        raise ValueError(f"{name} must have one column for each of the model's {len(other):,} {other.noun}_ids")
    if len(own):
        check_not_transposed(given.n_items, name, own, other)
    rows = _distinct(given, adding, decay)
    if given.n_items <= len(other):
        return GivenRatings(rows, given.item_ids, None)
    require_memory_to_match(len(rows.columns), rows.n, name)
    return GivenRatings(rows, given.item_ids, np.where(rows.columns < len(other), rows.columns.astype(np.int64), -1))


def match_ratings(
    given: Any,
    name: str,
    lookup: Lookup,
    own: IdTable,
    other: IdTable,
    adding: bool,
    strict: bool = False,
    decay: Decay | None = None,
) -> GivenRatings:
    """Return a row of the argument `name` for each id of `lookup`. Repeated pairs are summed if `adding`.

    A matrix must have one row for each id. `Ratings` that lack an id give it an empty row, or if `strict` an error.
    """
    if isinstance(given, Ratings | Shards) or is_snapshot(given):
        return _match_by_id(as_ratings(given, name), name, lookup, own, other, adding, strict, decay)
    return _match_by_position(given, name, len(lookup.ids), own, other, adding, decay)
