"""A model's file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.io.archive import Format, expect, packed_ids, unpacked_ids
from coresift.kernels.als import MOST_FACTORS, Rows
from coresift.kernels.als.host import sparse
from coresift.recommend.history import NO_VALUES, History, Pairs
from coresift.recommend.members import Members, check_factors

FORMAT = Format("coresift_model_format", 1, "a saved coresift model")
NOUNS = ("user", "item")


def packed(sides: list[Members], history: History) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {}
    for side in sides:
        check_factors(side.factors, f"{side.noun}_factors")
        held = {"ids": packed_ids(side.ids), "factors": side.factors, "counts": side.counts}
        arrays |= {f"{side.noun}_{name}": array for name, array in held.items()}
    for name, pairs in history._asdict().items():
        arrays[f"{name}_offsets"], arrays[f"{name}_items"], _ = pairs.whole(len(sides[0]))
    return arrays


def _members(archive: Mapping[str, NDArray[Any]], noun: str, numbered: Any) -> Members:
    ids, factors, counts = unpacked_ids(archive[f"{noun}_ids"]), archive[f"{noun}_factors"], archive[f"{noun}_counts"]
    expect(factors.ndim == 2 and factors.dtype.kind == "f" and counts.dtype == np.int64)
    expect(ids.shape == counts.shape == factors.shape[:1] and len(ids))
    check_factors(factors, noun)
    return Members(noun, ids, factors, counts, bool(numbered))


def _pairs(offsets: NDArray[Any], items: NDArray[Any], shape: tuple[int, int]) -> Pairs:
    expect(
        offsets.dtype == np.int64 and offsets.shape == (shape[0] + 1,) and items.dtype == np.uint32 and items.ndim == 1
    )
    expect(offsets[0] == 0 and offsets[-1] == len(items) and np.diff(offsets).min() >= 0)
    expect(items.max(initial=0) < shape[1] and sparse.ascends(offsets, items))
    return Pairs(Rows(offsets, items, NO_VALUES))


def unpacked(
    archive: Mapping[str, NDArray[Any]], numbered: list[Any], extra_columns: int
) -> tuple[Members, Members, History]:
    """Check all that a kernel will trust."""
    users, items = (_members(archive, *side) for side in zip(NOUNS, numbered, strict=True))
    expect(extra_columns < users.factors.shape[1] == items.factors.shape[1] <= MOST_FACTORS + extra_columns)
    shape = len(users), len(items)
    pairs = (_pairs(archive[f"{name}_offsets"], archive[f"{name}_items"], shape) for name in History._fields)
    return users, items, History._make(pairs)
