"""A shortcut for the calls that a web service makes: one known id, and no filter but what the user has seen.

Such a list takes some 20 µs to find, and the general path several times that to prepare. Each function returns None
for anything else, bad arguments included, so that the general path answers or raises. The results are the same.
"""

from typing import Any

import numpy as np
import scipy

from coresift.data.ranked import Ranked
from coresift.dispatch.settings import Settings
from coresift.kernels.types import U32Array
from coresift.recommend.id_table import IdTable
from coresift.recommend.results import RECOMMENDED_COLUMNS, similar_columns
from coresift.recommend.scorer import Lists, Scorer
from coresift.recommend.sides import ITEMS, USERS


def _as_ranked(
    found: Lists | None, listed: IdTable, asked: IdTable, index: int, names: tuple[str, str]
) -> Ranked | None:
    return found and Ranked((listed.ids[found[0]], found[1]), asked.ids[index : index + 1].copy(), names)


def _columns_of(row: Any, n_items: int) -> U32Array | None:
    """Return the columns of a SciPy row whose values are all positive and finite."""
    if (
        not isinstance(row, (scipy.sparse.csr_matrix, scipy.sparse.csr_array))
        or row.shape != (1, n_items)
        or row.indices.dtype != np.int32
    ):
        return None
    columns, values = row.indices, row.data
    if row.indptr.tolist() != [0, len(columns)] or values.shape != columns.shape or values.dtype.kind not in "fiu":
        return None
    is_plain = not len(values) or (values[values.argmin()] > 1e-30 and values[values.argmax()] < 1e30)
    return np.ascontiguousarray(columns).view(np.uint32) if is_plain else None


def recommend_to_one(scorer: Scorer[Any], user: Any, user_items: Any, N: Any, settings: Settings) -> Ranked | None:
    users, items = scorer.table(USERS), scorer.table(ITEMS)
    index, n_items = users.index.find_one(user), len(items)
    if index < 0 or type(N) is not int or not 0 < N <= n_items:
        return None
    if not (users.counts[index] or scorer.is_warm(np.array([index]))[0]):
        return None
    if user_items is not None and scorer.reads_ratings:
        return None
    seen = scorer.history.columns_in_memory(index) if user_items is None else _columns_of(user_items, n_items)
    if seen is None:
        return None
    return _as_ranked(scorer.top_for_one(index, seen, N, settings), items, users, index, RECOMMENDED_COLUMNS)


def similar_to_one(
    scorer: Scorer[Any], axis: int, own: Any, N: Any, include_self: Any, settings: Settings
) -> Ranked | None:
    table = scorer.table(axis)
    index = table.index.find_one(own)
    if index < 0 or type(N) is not int or not 0 < N <= len(table) or type(include_self) is not bool:
        return None
    found = scorer.similar_to_one(axis, index, N, include_self, settings)
    return _as_ranked(found, table, table, index, similar_columns(table))
