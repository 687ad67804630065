"""A model's file."""

import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.archive import Format, expect, packed_ids, unpacked_ids
from coresift.data.partitions.streaming import value_range
from coresift.dispatch.settings import current
from coresift.kernels.als import MAX_FACTORS
from coresift.kernels.sparse import CSR, sorts
from coresift.recommend.history import NO_VALUES, UNKNOWN, History, no_entries, pair_keys, stacked, where
from coresift.recommend.members import Members, check_factors

FORMAT = Format("coresift_model_format", 1, "a saved coresift model")
NOUNS = ("user", "item")
JOINED_BYTES = 48  # of free memory for each rating of a history that is put together there: it takes a third
USER_BYTES = 48  # for the offsets of a user's rows in a file, with their copies


def _spooled(pieces: Iterable[NDArray[Any]], dtype: type[np.generic]) -> NDArray[Any]:
    """Return the pieces as one array, which is mapped from a file that nobody else can open."""
    with tempfile.TemporaryFile() as file:
        for piece in pieces:
            file.write(piece.data)
        file.flush()
        return np.memmap(file, dtype, "r") if file.tell() else np.empty(0, dtype)


def _whole(history: History, n_users: int) -> CSR:
    if (rows := history.at_hand(n_users)) is not None:
        return rows
    offsets = np.append(0, np.cumsum(np.concatenate([run.counts for run in history.runs(n_users)])))
    if JOINED_BYTES * offsets[-1] <= current().free_memory():
        return stacked(list(history.runs(n_users)))
    columns = _spooled((run.columns for run in history.runs(n_users)), np.uint32)
    return CSR(offsets, columns, _spooled((run.values for run in history.runs(n_users)), np.float32))


def packed(sides: list[Members], history: History, implicit: bool) -> dict[str, NDArray[Any]]:
    current().require(USER_BYTES * (n_users := len(sides[0])), f"saving {n_users:,} users")
    arrays: dict[str, NDArray[Any]] = {}
    for side in sides:
        check_factors(side.factors, f"{side.noun}_factors")
        held = {"ids": packed_ids(side.ids), "factors": side.factors, "counts": side.counts}
        arrays |= {f"{side.noun}_{name}": array for name, array in held.items()}
    seen, disliked = _whole(history, n_users), no_entries(n_users)
    if implicit and value_range(seen.values)[0] < 0:  # for readers that know nothing of the values
        disliked = stacked([where(run._replace(values=NO_VALUES), run.values < 0) for run in history.runs(n_users)])
    arrays |= {"seen_offsets": seen.offsets, "seen_items": seen.columns, "seen_values": seen.values}
    return arrays | {"disliked_offsets": disliked.offsets, "disliked_items": disliked.columns}


def _members(archive: Mapping[str, NDArray[Any]], noun: str, numbered: Any) -> Members:
    ids, factors, counts = unpacked_ids(archive[f"{noun}_ids"]), archive[f"{noun}_factors"], archive[f"{noun}_counts"]
    expect(factors.ndim == 2 and factors.dtype.kind == "f" and counts.dtype == np.int64)
    expect(ids.shape == counts.shape == factors.shape[:1] and len(ids))
    check_factors(factors, noun)
    return Members(noun, ids, np.ascontiguousarray(factors, factors.dtype.newbyteorder("=")), counts, bool(numbered))


def _pairs(archive: Mapping[str, NDArray[Any]], name: str, shape: tuple[int, int]) -> CSR:
    offsets, items = archive[f"{name}_offsets"], archive[f"{name}_items"]
    expect(
        offsets.dtype == np.int64 and offsets.shape == (shape[0] + 1,) and items.dtype == np.uint32 and items.ndim == 1
    )
    expect(offsets[0] == 0 and offsets[-1] == len(items) and np.diff(offsets).min() >= 0)
    expect(items.max(initial=0) < shape[1] and sorts.ascends(offsets, items))
    return CSR(offsets, items, NO_VALUES)


def _history(archive: Mapping[str, NDArray[Any]], shape: tuple[int, int]) -> History:
    seen = _pairs(archive, "seen", shape)
    if "seen_values" in list(archive):
        values = archive["seen_values"]
        expect(
            values.dtype == np.float32 and values.shape == seen.columns.shape and not np.isnan(values.max(initial=0))
        )
        return History(seen._replace(values=values))
    disliked = _pairs(archive, "disliked", shape)
    current().require((8 + 24 * bool(len(disliked.columns))) * len(seen.columns), "reading what the users have rated")
    values = np.full(len(seen.columns), UNKNOWN)
    if len(disliked.columns):
        values[np.searchsorted(pair_keys(seen), pair_keys(disliked))] = -UNKNOWN
    return History(seen._replace(values=values))


def unpacked(
    archive: Mapping[str, NDArray[Any]], header: Mapping[str, Any], extra_columns: int
) -> tuple[Members, Members, History]:
    """Check all that a kernel will trust."""
    users, items = (_members(archive, *side) for side in zip(NOUNS, header["numbered"], strict=True))
    expect(extra_columns < users.factors.shape[1] == items.factors.shape[1] <= MAX_FACTORS + extra_columns)
    shape = len(users), len(items)
    users.first_size, items.first_size = map(int, header.get("first_sizes", shape))
    users.ids_lost = bool(header.get("ids_lost"))
    return users, items, _history(archive, shape)
