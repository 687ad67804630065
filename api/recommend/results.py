"""The steps before and after a ranking that all models share: who may be listed, how many, and under which ids."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.ids import labels_at
from coresift.data.ranked import Ranked
from coresift.dispatch.settings import Settings, positive_integer
from coresift.kernels.types import F32Array, I64Array
from coresift.recommend.id_table import IdTable, Lookup

# Memory, with the temporary copies:
SLOT_BYTES = 32  # for a slot in a list
LIST_BYTES = 96  # for a list
CANDIDATE_BYTES = 48  # for an id that may be on the lists
MAX_PADDED_SLOTS = 2**22  # in lists that are over ten times as long as there are candidates: more is surely a mistake

RECOMMENDED_COLUMNS = ("user", "item")
"""`Ranked.names` for recommendations."""


def candidate_mask(table: IdTable, only: Any, excluded: Any) -> NDArray[np.bool_]:
    """Return whether each row of `table` may be listed, given the arguments `items` and `filter_items`, or the users'.

    Either may be None. Unknown ids are skipped.
    """
    allowed = np.full(len(table), only is None)
    if only is not None:
        indices = table.look_up(only, f"{table.noun}s").indices
        allowed[indices[indices >= 0]] = True
    if excluded is not None:
        indices = table.look_up(excluded, f"filter_{table.noun}s").indices
        allowed[indices[indices >= 0]] = False
    return allowed


def list_size(N: Any, n_lists: int, n_candidates: int, padded: bool, settings: Settings) -> int:
    """Check the argument `N` and the memory, and return the length of the lists.

    That is `N` for `padded` lists, and otherwise at most the number of candidates.
    """
    size = positive_integer(N, "N")
    if not padded:
        size = min(size, n_candidates)
    needed = (SLOT_BYTES * size + LIST_BYTES) * n_lists + CANDIDATE_BYTES * n_candidates
    settings.require(needed, f"ranking {n_candidates:,} candidates for {n_lists:,} lists of {size:,}")
    if size > 10 * n_candidates and size * max(n_lists, 1) > MAX_PADDED_SLOTS:
        raise ValueError(
            f"N is {size:,}, but there are only {n_candidates:,} to rank, so the lists would be all padding; lower N"
        )
    return size


def similar_columns(table: IdTable) -> tuple[str, str]:
    """Return `Ranked.names` for similar users or items."""
    return table.noun, "similar"


def as_ranked(
    table: IdTable, indices: I64Array, scores: F32Array, asked: Lookup | None, names: tuple[str, str]
) -> Ranked:
    """Turn padded rows of indices in `table` into the result of a public call.

    `asked` has the ids that the lists are for, or is None for a new user. The list for a single id, or for a new user,
    has one dimension and no padding. `names` are those of the columns of ids in `Ranked.to_frame`.
    """
    if asked is None or asked.single:
        listed = indices >= 0
        indices, scores = indices[listed], scores[listed]
    queries = None if asked is None else asked.ids.copy()  # they may be the caller's own array
    return Ranked((labels_at(table.ids, indices), scores), queries, names)
