"""Ratings that a call brings along, as rows over a model's users or items."""

from typing import Any

import numpy as np

from coresift import arrays
from coresift.kernels.als import Rows
from coresift.kernels.als.host import sparse
from coresift.kernels.distance import Indices
from coresift.recommend.members import Members, Query
from coresift.recommend.ratings import Ratings, as_ratings
from coresift.shards.folder import Shards


def renumbered(rows: Rows, places: Indices, size: int, adding: bool) -> Rows:
    """Return the rows with entry e in column ``places[e]``, in ascending order, and without those at −1."""
    kept = np.flatnonzero(places >= 0)
    rows = Rows(np.searchsorted(kept, rows.offsets), places[kept].astype(np.uint32), rows.values[kept])
    if sparse.ascends(rows.offsets, rows.columns):
        return rows
    return sparse.transposed(sparse.merged(sparse.transposed(rows, size), adding), rows.n)


def _by_ids(given: Ratings, name: str, query: Query, other: Members, adding: bool, strict: bool) -> Rows:
    side = int(other.noun == "user")
    places = given._indexes[side].find_as_spelled(query.ids, "the call", ("user", "item")[side])
    if strict and (places < 0).any():
        raise ValueError(f"{name} has no ratings of {query.ids.tolist()[np.argmax(places < 0)]!r}")
    if side:
        rows = given._where(np.isin(given._rows.columns, places))._distinct(adding)
        rows = sparse.taken(sparse.transposed(rows, given.n_items), places)
    else:
        rows = given._of_users(places)._distinct(adding)
    ids = given._indexes[1 - side].labels
    few = len(rows.columns) < len(ids)
    columns = other.places_of(ids[rows.columns], name) if few else other.places_of(ids, name)[rows.columns]
    return renumbered(rows, columns, len(other), adding)


def rows_for(given: Any, name: str, query: Query, other: Members, adding: bool, strict: bool = False) -> Rows:
    """Return one row for each id of `query`, over the places of `other`. Unknown columns are left out.

    `given` is a matrix with one row for each id; or Ratings, whose ids count and, if `strict`, must have each.
    """
    if isinstance(given, Ratings | Shards):
        return _by_ids(as_ratings(given, name), name, query, other, adding, strict)
    ratings = as_ratings(given.reshape(1, -1) if arrays.is_sparse(given) and given.ndim == 1 else given, name)
    if ratings.n_users != len(query.ids):
        raise ValueError(f"{name} must have one row for each of the {len(query.ids):,} id(s), not {ratings.n_users:,}")
    if ratings.n_items != len(other) and not other.numbered:
        raise ValueError(f"{name} must have one column for each of the model's {len(other):,} {other.noun}_ids")
    rows = ratings._distinct(adding)
    if ratings.n_items <= len(other):
        return rows
    return renumbered(rows, np.where(rows.columns < len(other), rows.columns.astype(np.int64), -1), len(other), adding)
