"""What a selection returns, and the user's ids on their way in and out."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data import arrays, labels
from coresift.data.ids import IdIndex, Ids, as_ids, as_objects, object_array
from coresift.kernels.types import I64Array
from coresift.select.constraints import one_for_each


@dataclasses.dataclass(frozen=True, eq=False)
class Selection:
    """The picks, in the order in which they were made.

    Attributes
    ----------
    indices : ndarray
        Their positions among the candidates. Those given as ``selected`` are not among them.
    ids : ndarray
        Their ``ids``, or else their labels in a frame's index, or else the positions again.
    gains : ndarray
        What each added to ``selected`` and the picks before it. For ``"max_min"`` diversity, its distance to them.
    value : float
        The objective of ``selected`` and the picks together.
    upper_bound : float or None
        No allowed set is worth more, so ``value / upper_bound`` is a proven share of the optimum.
    cost : float or None
        For facility location, the weighted sum of the distances to the nearest pick.
    radii : ndarray or None
        From `farthest_points`: after each pick, the largest distance from a row to its nearest pick.
    rows : ndarray or None
        From `CoresetStream`: the picked rows.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.maximize(cs.Modular([1, 5, 2]), 2, ids=["a", "b", "c"]).ids
    array(['b', 'c'], dtype=object)
    """

    indices: NDArray[np.int64]
    ids: NDArray[Any]
    gains: NDArray[np.float64]
    value: float
    upper_bound: float | None = None
    cost: float | None = None
    radii: NDArray[np.float64] | None = None
    rows: NDArray[Any] | None = None

    def __len__(self) -> int:
        return len(self.indices)


def _as_array(ids: Ids) -> NDArray[Any]:
    return np.asarray(ids.to_numpy(zero_copy_only=False) if isinstance(ids, pa.Array) else ids)


def _positions(wanted: Ids, ids: NDArray[Any], among: str) -> I64Array:
    positions = IdIndex(ids).find(wanted)
    if (positions < 0).any():
        raise ValueError(f"selected has {wanted.tolist()[positions.argmin()]!r}, which is not {among}")
    if (repeated := IdIndex(ids[::-1]).find(wanted) != len(ids) - 1 - positions).any():
        raise ValueError(f"selected has {wanted.tolist()[repeated.argmax()]!r}, which is the id of several rows")
    return np.unique(positions)


def as_selected(selected: Any, ids: Ids | None, n: int) -> I64Array:
    """Return the distinct positions of `selected`, which holds ids if there are any."""
    if selected is None or ids is None:
        return np.empty(0, np.int64) if selected is None else np.unique(arrays.as_indices(selected, "selected", n))
    return _positions(as_ids(selected, "selected"), _as_array(ids), "among ids")


def with_ids(found: Selection, ids: Ids | None) -> Selection:
    return found if ids is None else dataclasses.replace(found, ids=_as_array(ids.take(found.indices)))


def row_index(table: Any) -> Any:
    """Return the pandas Index of a frame or Series, the keys of a mapping, or None.

    An Index stays as it is, because a range of millions takes no memory and a frame's columns share it.
    """
    if labels.is_mapping(table):
        keys = object_array(table)
        return keys.astype(np.int64) if all(type(key) is int and abs(key) < 2**63 for key in table) else keys
    return table.index if labels.is_labelled(table) else None


def row_count(table: Any) -> int:
    """Return the rows of a table that has not been checked yet, or 0 if it does not say."""
    shape: Any = getattr(table, "shape", (len(table),) if isinstance(table, list | tuple | Mapping) else ())
    return shape[0] if len(shape) and isinstance(shape[0], int) else 0


def index_labels(index: Any) -> NDArray[Any]:
    """Return what `row_index` gave as int64 or objects."""
    found = index if isinstance(index, np.ndarray) else labels.index_of(index.to_series())
    assert found is not None
    return found


def same_index(first: Any, second: Any) -> bool:
    if hasattr(first, "equals") and hasattr(second, "equals"):
        return bool(first.equals(second))
    return np.array_equal(index_labels(first), index_labels(second))


def by_index(values: Any, index: Any, name: str, of: str) -> Any:
    """`labels.aligned`, for what `row_index` gave."""
    if not labels.is_labelled(values) or index is None:
        return labels.aligned(values, None, name, of)
    if not isinstance(values, Mapping) and same_index(values.index, index):
        return values
    return labels.aligned(values, index_labels(index), name, of)


class RowLabels:
    """What the user calls the `n` candidates: the `index` that they came with, from `row_index`, and the option `ids`.

    A call aligns each value for a row with `aligned`, reads ``selected`` with `selected`, and ends with `attach`.
    """

    def __init__(self, n: int, index: Any, ids: Any) -> None:
        self._n, self._index = n, index
        self._ids = None if ids is None else one_for_each(by_index(ids, index, "ids", "candidate"), "ids", n)
        self._ids_index = row_index(ids) if index is None and not isinstance(ids, Mapping) else None

    def aligned(self, values: Any, name: str) -> Any:
        """Put a Series or a mapping in the candidates' order. It may be keyed by their index or by their ids."""
        if not labels.is_labelled(values):
            return values
        index = self._ids_index if self._index is None else self._index
        if self._ids is not None and self._keyed_by_ids(values, index):
            index = _as_array(self._ids)
        return by_index(values, index, name, "candidate")

    def _keyed_by_ids(self, values: Any, index: Any) -> bool:
        """Where both would fit, a mapping goes by the ids and a Series by the index."""
        own, is_mapping = row_index(values), isinstance(values, Mapping)

        def covers(wanted: NDArray[Any]) -> bool:
            return bool((IdIndex(index_labels(own)).find(wanted) >= 0).all())

        if is_mapping:
            return index is None or covers(_as_array(self._ids)) or not covers(index_labels(index))
        if index is None:  # pandas' default index says nothing about the ids
            ids, numbers = _as_array(self._ids), np.arange(self._n)
            if same_index(own, numbers) or same_index(own, ids) or not covers(ids):
                return False
            if covers(numbers) and len(own) == self._n:
                raise ValueError(
                    "a Series whose index is shuffled row numbers could go by position or by ids; pass its "
                    "to_numpy() for the first, or its to_dict() for the second"
                )
            return True
        return not same_index(own, index) and not covers(index_labels(index)) and covers(_as_array(self._ids))

    def selected(self, selected: Any) -> I64Array:
        """Return the distinct positions of `selected`: ids if there are any, else positions or labels of the index."""
        if selected is None or self._ids is not None or self._index is None:
            return as_selected(selected, self._ids, self._n)
        index = index_labels(self._index)
        if np.array_equal(index, np.arange(self._n)):
            return as_selected(selected, None, self._n)
        if isinstance(selected, str | bytes) or not np.iterable(selected):
            raise TypeError(f"selected must be a sequence of rows, not {selected!r:.60}")
        wanted = as_objects(selected, "selected")
        if any(isinstance(row, bool | np.bool_) for row in wanted):
            raise TypeError("selected must be a sequence of rows, not a mask")
        is_index = hasattr(selected, "get_indexer")
        if is_index or not all(isinstance(row, int | np.integer) and 0 <= row < self._n for row in wanted):
            return _positions(wanted, index, "in the index")
        positions = np.unique(wanted.astype(np.int64))
        by_label = IdIndex(index).find(positions)
        if (by_label >= 0).all() and not np.array_equal(np.sort(by_label), positions):
            raise ValueError(
                "selected could hold positions or labels of the index, and those are different rows; "
                "pass ids=X.index if they are labels, or selected=X.index[positions]"
            )
        return positions

    def attach(self, found: Selection) -> Selection:
        """Give the picks their ids."""
        if self._ids is not None or self._index is None:
            return with_ids(found, self._ids)
        return dataclasses.replace(found, ids=index_labels(self._index.take(found.indices)))
