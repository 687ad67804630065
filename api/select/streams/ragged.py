"""Sets and sparse rows as a stream holds them: a column of objects, with one for each row.

A set is a tuple of its items. A row of features is an array with a pair of a column and a value for each entry.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import labels
from coresift.data.archive import expect, pack_ids, unpack_ids
from coresift.data.columns import column_to_list
from coresift.data.frame_rows import gather_lists, is_dask_pandas
from coresift.data.ids import object_array
from coresift.dispatch.settings import current
from coresift.select.coverage import Coverage, is_indicator
from coresift.select.lists import Sparse, positive_entries
from coresift.select.streams.base import Batch


def read_sets(X: Any) -> Batch:
    """Take what `Coverage` does. A matrix's items are the numbers of its columns."""
    if is_dask_pandas(X) and X.ndim == 1:
        X = gather_lists(X, "X", current())
    X = list(X.values()) if labels.is_mapping(X) else X
    X = np.array(X) if is_indicator(X) else X
    if len(getattr(X, "shape", ())) == 2:
        Coverage(X)
        matrix = positive_entries(X, "X")

        def tuples(first: int, last: int) -> NDArray[Any]:
            some = matrix[first:last]
            items = some.indices.tolist()
            return object_array([tuple(items[a:b]) for a, b in itertools.pairwise(some.indptr.tolist())])

        return Batch(matrix.shape[0], 0, tuples)
    sets = list(column_to_list(X)) if np.iterable(X) and not isinstance(X, str | bytes) else X
    Coverage(sets)
    return Batch(len(sets), 0, lambda first, last: object_array(map(tuple, sets[first:last])))


def read_features(X: Any) -> Batch:
    matrix = positive_entries(X, "X")
    return Batch(*matrix.shape, lambda first, last: _as_objects(matrix[first:last]))


def _as_objects(matrix: "Sparse[Any]") -> NDArray[Any]:
    entries = np.column_stack([matrix.indices, matrix.data.astype(np.float64)])
    return object_array([entries[a:b].copy() for a, b in itertools.pairwise(matrix.indptr.tolist())])


def as_matrix(rows: NDArray[Any], columns: int) -> "Sparse[Any]":
    """Join rows of features."""
    entries = np.concatenate([np.empty((0, 2)), *rows])
    return Sparse(
        (entries[:, 1], entries[:, 0].astype(np.int64), np.cumsum([0, *map(len, rows)])), (len(rows), columns)
    )


def packed(rows: NDArray[Any], are_sets: bool) -> dict[str, NDArray[Any]]:
    if are_sets:
        return {"sets": pack_ids(object_array(rows))}
    return {"lengths": np.fromiter(map(len, rows), np.int64), "entries": np.concatenate([np.empty((0, 2)), *rows])}


def unpacked(archive: Mapping[str, NDArray[Any]], are_sets: bool, columns: int) -> NDArray[Any]:
    if are_sets:
        sets = unpack_ids(archive["sets"])
        expect(all(isinstance(own, tuple) for own in sets))
        return sets
    lengths, entries = archive["lengths"].astype(np.int64), archive["entries"].astype(np.float64)
    expect((lengths >= 0).all() and entries.shape == (lengths.sum(), 2))
    expect(np.isfinite(entries).all() and (entries >= 0).all() and (entries[:, 0] < columns).all())
    return object_array([entries[a:b] for a, b in itertools.pairwise([0, *lengths.cumsum().tolist()])])
