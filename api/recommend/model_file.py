"""What all models' ``.npz`` files have in common. The header names the model, which adds its own fields and arrays.

    user_ids, user_counts                     an `IdTable`; and the same two for the items
    seen_offsets, seen_items, seen_values     the `History`, as a CSR matrix

Version 1 holds an ALS model, and its header says only whether that is implicit. In place of `seen_values` it has
`disliked_offsets` and `disliked_items`, the negative entries.
"""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.archive import ArchiveFormat, File, expect, pack_ids, unpack_ids
from coresift.dispatch.settings import current
from coresift.kernels.sparse import CSR, sorts
from coresift.recommend.history import UNKNOWN_VALUE, History
from coresift.recommend.id_table import IdTable
from coresift.recommend.rating_rows import NO_VALUES, pair_keys, stack_rows
from coresift.recommend.sides import NOUNS, USERS

FORMAT = ArchiveFormat("coresift_model_format", 2, "a saved coresift model")
MODULES = {
    "BayesianMF": "bayesian",
    "CLiMF": "climf",
    "EASE": "ease",
    "ExplicitALS": "explicit",
    "FactorizationMachine": "machine.model",
    "ImplicitALS": "implicit",
    "ItemSimilarity": "neighbors",
    "PopularItems": "popular",
    "SVDpp": "svdpp",
}
"""The models that a file can name, and their modules in this package."""

STACKED_ENTRY_BYTES = 48  # must be free for each rating, to put a history together in memory. It takes a third of that.
USER_BYTES = 48  # for the offsets of a user's rows in the file, with their copies

Archive = Mapping[str, NDArray[Any]]


def _spool(batches: Iterable[CSR]) -> list[NDArray[Any]]:
    """Join the columns, and the values, in temporary files that nobody else can open. Return their memory maps."""
    with tempfile.TemporaryFile() as columns, tempfile.TemporaryFile() as values:
        for batch in batches:
            columns.write(batch.columns.data)
            values.write(batch.values.data)
        columns.flush()
        values.flush()
        return [np.memmap(columns, np.uint32, "r"), np.memmap(values, np.float32, "r")]


def _history_matrix(history: History, n_users: int) -> CSR:
    """Return the whole history as one matrix: in memory if it fits, and otherwise mapped from temporary files."""
    if (rows := history.as_one_matrix(n_users)) is not None:
        return rows
    offsets = np.append(0, np.cumsum(history.counts(np.arange(n_users))))
    if STACKED_ENTRY_BYTES * offsets[-1] <= current().free_memory():
        return stack_rows(list(history.batches(n_users)))
    return CSR(offsets, *_spool(history.batches(n_users)))


def write(path: File, header: Mapping[str, Any], tables: Sequence[IdTable], history: History, learned: Archive) -> None:
    """Save a model, whose own arrays are `learned`."""
    n_users = len(tables[USERS])
    current().require(USER_BYTES * n_users, f"saving {n_users:,} users")
    fields = {
        "numbered": [bool(table.numbered) for table in tables],
        "first_sizes": [table.fitted_size for table in tables],
        "ids_lost": bool(tables[USERS].ids_lost),
    }
    arrays = dict(learned)
    for table in tables:
        arrays |= {f"{table.noun}_ids": pack_ids(table.ids), f"{table.noun}_counts": table.counts}
    seen = _history_matrix(history, n_users)
    arrays |= {"seen_offsets": seen.offsets, "seen_items": seen.columns, "seen_values": seen.values}
    FORMAT.write(path, {**header, **fields}, **arrays)


def model_name(header: Mapping[str, Any]) -> str:
    if "model" in header:
        return str(header["model"])
    return "ImplicitALS" if header["implicit"] else "ExplicitALS"


def _read_table(archive: Archive, noun: str, numbered: bool) -> IdTable:
    ids = unpack_ids(archive[f"{noun}_ids"])
    counts = archive[f"{noun}_counts"]
    expect(counts.dtype == np.int64 and counts.ndim == 1 and ids.shape == counts.shape and len(ids))
    return IdTable(noun, ids, counts, numbered)


def check_rows(offsets: NDArray[Any], columns: NDArray[Any], n_rows: int, n_columns: int) -> None:
    """Check that two arrays from a file are those of a CSR matrix of this shape, with sorted rows."""
    expect(offsets.dtype == np.int64 and offsets.shape == (n_rows + 1,))
    expect(columns.dtype == np.uint32 and columns.ndim == 1)
    expect(offsets[0] == 0 and offsets[-1] == len(columns) and np.diff(offsets).min() >= 0)
    expect(columns.max(initial=0) < n_columns and sorts.ascends(offsets, columns))


def _read_pairs(archive: Archive, name: str, n_users: int, n_items: int) -> CSR:
    """Read the matrix ``"seen"`` or ``"disliked"``, without values."""
    offsets, items = archive[f"{name}_offsets"], archive[f"{name}_items"]
    check_rows(offsets, items, n_users, n_items)
    return CSR(offsets, items, NO_VALUES)


def _read_history(archive: Archive, n_users: int, n_items: int) -> History:
    seen = _read_pairs(archive, "seen", n_users, n_items)
    if "seen_values" in list(archive):
        values = archive["seen_values"]
        expect(values.dtype == np.float32 and values.shape == seen.columns.shape)
        expect(not np.isnan(values.max(initial=0)))
        return History(seen._replace(values=values))
    # An older file has only each rating's sign.
    disliked = _read_pairs(archive, "disliked", n_users, n_items)
    entry_bytes = 32 if len(disliked.columns) else 8
    current().require(entry_bytes * len(seen.columns), "reading what the users have rated")
    values = np.full(len(seen.columns), UNKNOWN_VALUE)
    if len(disliked.columns):
        values[np.searchsorted(pair_keys(seen), pair_keys(disliked))] = -UNKNOWN_VALUE
    return History(seen._replace(values=values))


def read(header: Mapping[str, Any], archive: Archive) -> tuple[list[IdTable], History]:
    """Read the users and the items, and the history. Everything that a kernel will trust is checked."""
    users, items = (
        _read_table(archive, noun, bool(numbered)) for noun, numbered in zip(NOUNS, header["numbered"], strict=True)
    )
    users.fitted_size, items.fitted_size = map(int, header.get("first_sizes", (len(users), len(items))))
    users.ids_lost = bool(header.get("ids_lost"))
    return [users, items], _read_history(archive, len(users), len(items))
