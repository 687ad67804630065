"""Partial fits: new ratings join the history, and the rows that they touch are solved again."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import I64Array
from coresift.recommend.given import renumbered
from coresift.recommend.history import CHANGED_USER_BYTES, ENTRY_BYTES, no_entries, overlaid
from coresift.recommend.members import Query
from coresift.recommend.serving import Recommender
from coresift.recommend.training import ITEMS, USERS


def _earlier(model: Recommender, side: int, places: I64Array) -> CSR:
    if side == USERS:
        model._history.require_for(places)
        return model._history.of(places, values=True)
    return model._history.of_items(places, len(model._side(USERS)), len(model._side(ITEMS)))


def _refuse_unknown_values(rows: CSR, query: Query, noun: str) -> None:
    if len(unknown := np.flatnonzero(np.isinf(rows.values))):
        owner = query.ids.tolist()[np.searchsorted(rows.offsets, unknown[0], "right") - 1]
        raise ValueError(
            f"the model is from an older file, which does not hold the values of the earlier ratings of the {noun} "
            f"{owner!r}; pass those ratings too, or replace=True to forget them"
        )


def _admit(model: Recommender, side: int, ids: NDArray[Any]) -> I64Array:
    """Add new ids with the factors that no ratings give, and return their places."""
    members, pinned = model._side(side), model._system(side, no_entries(0)).pinned
    blank = (np.arange(members.factors.shape[1]) == pinned).astype(np.float32)[None]
    return members.store(Query(ids, np.full(len(ids), -1), False), blank, pinned)


def _solve(model: Recommender, side: int, query: Query, rows: CSR) -> I64Array:
    factors = model._solved(side, rows, model._settings())
    return model._side(side).store(query, factors, model._system(side, rows).pinned)


def refit(model: Recommender, side: int, ids: Any, ratings: Any, replace: bool, from_history: bool) -> None:
    """Add ratings of some users or items, or `replace` theirs. Solve from the new ones alone, unless `from_history`."""
    settings, members, other = model._begin(), model._side(side), model._side(1 - side)
    query, known = members.find(ids, f"{members.noun}ids"), len(other)
    settings.require(CHANGED_USER_BYTES * len(query.ids), f"refitting {len(query.ids):,} {members.noun}s")
    if len(set(query.ids.tolist())) < len(query.ids):
        raise ValueError(f"{members.noun}ids holds an id twice")
    given, newcomers = model._brought(side, query, ratings, strict=True).with_newcomers(known, model._implicit)
    model._system(side, given)  # refuses values before anything changes
    before = _earlier(model, side, query.places)
    entries = len(given.columns) + len(before.columns)
    settings.require(ENTRY_BYTES * entries + CHANGED_USER_BYTES * len(query.ids), f"merging {entries:,} ratings")
    after = given if replace else overlaid(before, given)
    if from_history:
        _refuse_unknown_values(after, query, members.noun)
    raters = np.union1d(before.columns, given.columns).astype(np.int64) if side == ITEMS else query.places[:0]
    model._history.require_for(raters)

    if len(newcomers):
        admitted = _admit(model, 1 - side, newcomers)
        moved = np.append(np.arange(known), admitted)  # a matrix's numbers may leave gaps
        given, after = (renumbered(rows, moved[rows.columns], len(other), model._implicit) for rows in (given, after))
        raters = np.sort(moved[raters])
    places = _solve(model, side, query, after if from_history else given)
    if model._implicit and not model._side(ITEMS).counts.any():
        model._counts_complete = False
    members.counts[places] = model._counts(after)
    for rows, sign in [(after, 1), (before, -1)]:
        np.add.at(other.counts, rows.columns[rows.values > 0] if model._implicit else rows.columns, sign)
    if side == USERS:
        model._history.set_users(places, after)
    else:
        model._history.set_items(places, after, raters)
    if len(newcomers):
        turned = sorts.taken(sorts.transposed(given, len(other)), admitted)
        rows = renumbered(turned, places[turned.columns], len(members), model._implicit)
        _solve(model, 1 - side, Query(newcomers, admitted, False), rows)
