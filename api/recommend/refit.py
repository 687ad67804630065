"""Partial fits: new ratings of some users or items join a model's history, and their rows are solved again.

The other side's factors stay as they are, but for ids that the new ratings bring with them. Those first join without
factors, so that they do not affect the refitted rows, and are then solved against those rows.

Invariant: the arguments are checked before the model changes.
"""

import abc
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.settings import Settings
from coresift.kernels.als import NormalEquations
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F32Array, I64Array
from coresift.recommend.factor_table import FactorTable
from coresift.recommend.fitted import FittedModel
from coresift.recommend.fold_in import fold_in
from coresift.recommend.history import CHANGED_USER_BYTES, ENTRY_BYTES
from coresift.recommend.id_table import Lookup
from coresift.recommend.rating_rows import empty_rows, overlay, renumber_columns
from coresift.recommend.sides import ITEMS, NO_GRAM, USERS


class Refittable(FittedModel[FactorTable]):
    """A model that can solve more rows against the other side's factors."""

    @abc.abstractmethod
    def _equations_for(self, axis: int, ratings: CSR) -> NormalEquations:
        """Return the equations for `_weighted` new ratings of one side, or refuse values that the model cannot take."""

    def _weighted(self, axis: int, ratings: CSR) -> CSR:
        """Return new ratings of one side with the values that their equations take."""
        return ratings

    def _solve_rows(self, axis: int, ratings: CSR, settings: Settings) -> F32Array:
        """Return the rows of one side's table that these ratings call for. The model does not change."""
        other = self._table(1 - axis)
        gram = other.gram if self._implicit else NO_GRAM
        weights = self._weighted(axis, ratings)
        return fold_in(weights, self._equations_for(axis, weights), gram, other.float32, settings)

    def _solve_and_store(self, axis: int, lookup: Lookup, ratings: CSR) -> I64Array:
        """Give the ids of `lookup` the factors that their rows of `ratings` call for, and return their indices."""
        factors = self._solve_rows(axis, ratings, self._settings())
        return self._table(axis).store(lookup, factors, self._equations_for(axis, empty_rows(0)).pinned)

    def _after_refit(self, axis: int, indices: I64Array, ratings: CSR) -> None:
        """Take note that some rows of one side have been solved from these ratings."""

    def _fold_in(self, axis: int, ratings: CSR, settings: Settings) -> F32Array:
        return self._solve_rows(axis, ratings, settings)


def _earlier_ratings(model: Refittable, axis: int, indices: I64Array) -> CSR:
    """Return the history's row for each of some users, or of some items."""
    if axis == USERS:
        model._history.require_memory_to_change(indices)
        return model._history.of_users(indices, values=True)
    return model._history.of_items(indices, len(model._table(USERS)), len(model._table(ITEMS)))


def _check_values_known(rows: CSR, lookup: Lookup, noun: str) -> None:
    """Refuse rows that hold `history.UNKNOWN_VALUE`."""
    unknown = np.flatnonzero(np.isinf(rows.values))
    if len(unknown):
        owner = lookup.ids.tolist()[np.searchsorted(rows.offsets, unknown[0], "right") - 1]
        raise ValueError(
            f"the model is from an older file, which does not hold the values of the earlier ratings of the {noun} "
            f"{owner!r}; pass those ratings too, or replace=True to forget them"
        )


def _add_ids(model: Refittable, axis: int, ids: NDArray[Any]) -> I64Array:
    """Add new ids with the factors of a row without ratings, and return their indices."""
    table = model._table(axis)
    pinned = model._equations_for(axis, empty_rows(0)).pinned
    blank = (np.arange(table.factors.shape[1]) == pinned).astype(np.float32)[None]
    return table.store(Lookup(ids, np.full(len(ids), -1), single=False), blank, pinned)


def _update_counts(model: Refittable, axis: int, indices: I64Array, before: CSR, after: CSR) -> None:
    """Correct both sides' counts for rows whose ratings changed from `before` to `after`."""
    if model._implicit and not model._table(ITEMS).counts.any():  # the factors did not come from a fit
        model._counts_complete = False
    model._table(axis).counts[indices] = model._rating_counts(after)
    other, touched = model._table(1 - axis), np.append(before.columns, after.columns)
    was_rated = other.counts[touched] > 0
    for rows, change in [(after, 1), (before, -1)]:
        counted = rows.columns[rows.values > 0] if model._implicit else rows.columns
        np.add.at(other.counts, counted, change)
    if (was_rated != (other.counts[touched] > 0)).any():  # other rows may now be listed
        other.forget()


def refit(model: Refittable, axis: int, ids: Any, ratings: Any, replace: bool, from_history: bool) -> None:
    """Add `ratings` to those of some users or items, or `replace` theirs, and solve their factors.

    They are solved from all their ratings if `from_history`, and otherwise from the given ones alone.
    """
    settings = model._begin_call()
    own, other = model._table(axis), model._table(1 - axis)
    lookup = own.look_up(ids, f"{own.noun}ids")
    count = len(lookup.ids)
    settings.require(CHANGED_USER_BYTES * count, f"refitting {count:,} {own.noun}s")
    if len(set(lookup.ids.tolist())) < count:
        raise ValueError(f"{own.noun}ids holds an id twice")
    n_known = len(other)
    given, new_ids = model._match_ratings(axis, lookup, ratings, strict=True).with_new_ids(n_known, model._implicit)
    model._equations_for(axis, model._weighted(axis, given))  # only to check the values
    before = _earlier_ratings(model, axis, lookup.indices)
    entries = len(given.columns) + len(before.columns)
    settings.require(ENTRY_BYTES * entries + CHANGED_USER_BYTES * count, f"merging {entries:,} ratings")
    after = given if replace else overlay(before, given)
    if from_history:
        _check_values_known(after, lookup, own.noun)
    # The history is held by user, so new ratings of items change the rows of all their raters.
    raters = np.union1d(before.columns, given.columns).astype(np.int64) if axis == ITEMS else np.empty(0, np.int64)
    model._history.require_memory_to_change(raters)

    # From here on, the model changes.
    if len(new_ids):
        new_indices = _add_ids(model, 1 - axis, new_ids)
        moved = np.append(np.arange(n_known), new_indices)  # new numbers of a matrix may leave gaps
        given = renumber_columns(given, moved[given.columns], len(other), model._implicit)
        after = renumber_columns(after, moved[after.columns], len(other), model._implicit)
        raters = np.sort(moved[raters])
    indices = model._solve_and_store(axis, lookup, after if from_history else given)
    _update_counts(model, axis, indices, before, after)
    model._after_refit(axis, indices, after)
    if axis == USERS:
        model._history.set_users(indices, after)
    else:
        model._history.set_items(indices, after, raters)
    if len(new_ids):
        rows = sorts.take_rows(sorts.transposed(given, len(other)), new_indices)
        rows = renumber_columns(rows, indices[rows.columns], len(own), model._implicit)
        model._solve_and_store(1 - axis, Lookup(new_ids, new_indices, single=False), rows)
        model._after_refit(1 - axis, new_indices, rows)
