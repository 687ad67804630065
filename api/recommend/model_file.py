"""The arrays in a saved model's ``.npz`` file.

    user_ids, user_factors, user_counts       a `FactorTable`; and the same three for the items
    seen_offsets, seen_items, seen_values     the `History`, as a CSR matrix. Files of 0.4.0 lack the values.
    disliked_offsets, disliked_items          its negative entries, for readers that know nothing of the values

`Model` writes the file's header, which has the options.
"""

import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.archive import ArchiveFormat, expect, pack_ids, unpack_ids
from coresift.data.partitions.streaming import value_range
from coresift.dispatch.settings import current
from coresift.kernels.als import MAX_FACTORS
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.recommend.factor_table import FactorTable, check_factors
from coresift.recommend.history import UNKNOWN_VALUE, History
from coresift.recommend.rating_rows import NO_VALUES, empty_rows, entries_at_once, keep_entries, pair_keys, stack_rows
from coresift.recommend.sides import NOUNS

FORMAT = ArchiveFormat("coresift_model_format", 1, "a saved coresift model")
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


def to_arrays(users: FactorTable, items: FactorTable, history: History, implicit: bool) -> dict[str, NDArray[Any]]:
    """Return the arrays to save, by name."""
    n_users = len(users)
    current().require(USER_BYTES * n_users, f"saving {n_users:,} users")
    arrays: dict[str, NDArray[Any]] = {}
    for table in (users, items):
        check_factors(table.factors, f"{table.noun}_factors")
        arrays[f"{table.noun}_ids"] = pack_ids(table.ids)
        arrays[f"{table.noun}_factors"] = table.factors
        arrays[f"{table.noun}_counts"] = table.counts
    seen = _history_matrix(history, n_users)
    disliked = empty_rows(n_users)
    if implicit and value_range(seen.values)[0] < 0:
        batches = (seen.run(*block) for block in cut_blocks(seen.counts, entries_at_once()))
        disliked = stack_rows([keep_entries(batch._replace(values=NO_VALUES), batch.values < 0) for batch in batches])
    arrays |= {"seen_offsets": seen.offsets, "seen_items": seen.columns, "seen_values": seen.values}
    return arrays | {"disliked_offsets": disliked.offsets, "disliked_items": disliked.columns}


def _read_table(archive: Archive, noun: str, numbered: bool) -> FactorTable:
    ids = unpack_ids(archive[f"{noun}_ids"])
    factors = archive[f"{noun}_factors"]
    counts = archive[f"{noun}_counts"]
    expect(factors.ndim == 2 and factors.dtype.kind == "f" and counts.dtype == np.int64)
    expect(ids.shape == counts.shape == factors.shape[:1] and len(ids))
    check_factors(factors, noun)
    return FactorTable(noun, ids, np.ascontiguousarray(factors, factors.dtype.newbyteorder("=")), counts, numbered)


def _read_pairs(archive: Archive, name: str, n_users: int, n_items: int) -> CSR:
    """Read the matrix ``"seen"`` or ``"disliked"``, without values."""
    offsets, items = archive[f"{name}_offsets"], archive[f"{name}_items"]
    expect(offsets.dtype == np.int64 and offsets.shape == (n_users + 1,))
    expect(items.dtype == np.uint32 and items.ndim == 1)
    expect(offsets[0] == 0 and offsets[-1] == len(items) and np.diff(offsets).min() >= 0)
    expect(items.max(initial=0) < n_items and sorts.ascends(offsets, items))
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


def from_arrays(
    archive: Archive, header: Mapping[str, Any], extra_columns: int
) -> tuple[FactorTable, FactorTable, History]:
    """Read the users, the items and the history. Everything that a kernel will trust is checked.

    `extra_columns` is the number of columns that this kind of model has beside its factors.
    """
    users, items = (
        _read_table(archive, noun, bool(numbered)) for noun, numbered in zip(NOUNS, header["numbered"], strict=True)
    )
    expect(extra_columns < users.factors.shape[1] == items.factors.shape[1] <= MAX_FACTORS + extra_columns)
    users.fitted_size, items.fitted_size = map(int, header.get("first_sizes", (len(users), len(items))))
    users.ids_lost = bool(header.get("ids_lost"))
    return users, items, _read_history(archive, len(users), len(items))
