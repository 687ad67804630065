"""Joins new ratings to all that a model has seen, for `Model.update`.

Invariant: the model's ids keep their indices, and the model does not change.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.ids import IdIndex
from coresift.data.ratings import BYTES_PER_ID, Ratings, as_ratings
from coresift.dispatch.settings import current
from coresift.kernels.sparse import CSR
from coresift.kernels.types import I64Array
from coresift.recommend.decay import Decay
from coresift.recommend.fitted import FittedModel
from coresift.recommend.given import check_not_transposed, check_same_ids, require_memory_to_match
from coresift.recommend.id_table import ID_BYTES, IdTable
from coresift.recommend.rating_rows import overlay, stack_rows
from coresift.recommend.sides import ITEMS, USERS

ARGUMENT = "new_ratings"
MERGED_BYTES = 24  # for a rating: in its batch, in the whole matrix, and in what the batches' merges leave unused


def _with_new_ids(table: IdTable, given: NDArray[Any]) -> tuple[NDArray[Any], I64Array, bool]:
    """Return the table's ids followed by new ones, the index of each `given` id, and whether all are still numbers."""
    current().require(ID_BYTES * (len(table) + len(given)), f"looking up {len(given):,} {table.noun}s")
    if table.numbered and given.dtype == np.int64 and given.min() >= 0:  # as in a matrix, which has no gaps
        size = max(len(table), int(given.max()) + 1)
        current().require(BYTES_PER_ID * size, f"holding {size:,} {table.noun}s")
        if size > arrays.MAX_ROWS:
            raise ValueError(f"at most {arrays.MAX_ROWS:,} {table.noun}s are supported")
        return np.arange(size), given, True
    indices = table.indices_of(given, ARGUMENT)
    is_new = indices < 0
    indices[is_new] = len(table) + np.arange(np.count_nonzero(is_new))
    index = IdIndex(table.ids.copy())
    index.extend(given[is_new])
    return index.labels, indices, False


def _with_ids(given: Any, users: IdTable, items: IdTable) -> Ratings:
    """Return the argument as ratings whose ids mean what the model's do. A matrix goes by position."""
    new = as_ratings(given, ARGUMENT)
    check_same_ids(new, ARGUMENT, users, items)
    if not new._numbered:
        return new
    check_not_transposed(new.n_items, ARGUMENT, users, items)
    ids = [new.user_ids, new.item_ids]
    for axis, table in enumerate((users, items)):
        if not table.numbered:
            if len(ids[axis]) != len(table):
                raise ValueError(
                    f"{ARGUMENT} is a matrix, so it must have one {('row', 'column')[axis]} for each of the model's "
                    f"{len(table):,} {table.noun}_ids; pass Ratings or a frame to add ids"
                )
            ids[axis] = table.ids
    return Ratings._of_rows(ids[USERS], ids[ITEMS], new._rows, new._times)


def new_ratings_of(model: FittedModel[Any], given: Any) -> Ratings:
    """Return the argument of `update` as ratings whose ids begin with the model's."""
    users, items = model._table(USERS), model._table(ITEMS)
    new = _with_ids(given, users, items)
    if not new.n_ratings:
        return new
    require_memory_to_match(new.n_ratings, new.n_users, ARGUMENT)
    user_ids, user_indices, users_numbered = _with_new_ids(users, new.user_ids)
    item_ids, item_indices, items_numbered = _with_new_ids(items, new.item_ids)
    offsets, columns, values = new._rows
    raters, rated = np.repeat(user_indices, np.diff(offsets)), item_indices[columns]
    matched = Ratings(user_ids, item_ids, raters.astype(np.uint32), rated.astype(np.uint32), values, new._times)
    matched._numbered, matched._ids_lost = users_numbered and items_numbered, users.ids_lost
    return matched


def with_history(model: FittedModel[Any], new: Ratings, decay: Decay | None) -> Ratings:
    """Return the model's ratings and `new` ones, with one entry for each pair. Counts add, and stars are replaced.

    With a `decay`, both fade as it says.
    """
    size = int(model._history.counts(np.arange(new.n_users)).sum()) + new.n_ratings
    current().require(
        MERGED_BYTES * size + BYTES_PER_ID * new.n_users, f"an update holds all {size:,} ratings: merging"
    )
    added = (decay(new) if decay else new)._distinct(model._implicit)
    merged: list[CSR] = []
    first = 0
    for batch in model._history.batches(new.n_users):
        if np.isinf(batch.values).any():  # `history.UNKNOWN_VALUE`
            raise ValueError(
                "the model is from an older file, which does not hold the values of its ratings; fit it on all "
                "ratings once, and then it can be updated"
            )
        values = decay.faded(batch.values, model._decay.now) if decay and model._decay else batch.values
        merged.append(overlay(batch._replace(values=values), added.run(first, first + batch.n), model._implicit))
        first += batch.n
    whole = Ratings._of_rows(new._user_ids, new._item_ids, stack_rows(merged), None, new._numbered)
    whole._ids_lost = new._ids_lost
    return whole
