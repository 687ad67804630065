"""Matches values that carry their own labels, a pandas Series or a mapping, by those and not by position.

polars and Arrow have no index, so their columns go by position, as arrays do.
"""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.ids import IdIndex, object_array


def is_pandas(value: Any) -> bool:
    """Return whether `value` is a pandas Series or frame, without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.DataFrame)


def index_of(table: Any) -> NDArray[Any] | None:
    """Return the index of a pandas frame or Series, as int64 or objects. Other tables have none. Labels may repeat."""
    if not is_pandas(table):
        return None
    labels: NDArray[Any] = table.index.to_numpy()
    if labels.dtype.kind in "iu" and np.can_cast(labels.dtype, np.int64):
        return labels.astype(np.int64)
    if table.index.nlevels == 1 and table.index.hasnans:  # pandas' NA cannot be compared
        return object_array(
            None if missing else label for label, missing in zip(table.index, table.index.isna(), strict=True)
        )
    return object_array(table.index)


def is_mapping(values: Any) -> bool:
    """Return whether `values` maps labels to values. SciPy's DOK matrices are dicts too, but do not count."""
    return isinstance(values, Mapping) and not hasattr(values, "tocsr")


def is_labelled(values: Any) -> bool:
    return is_mapping(values) or is_pandas(values)


def aligned(values: Any, labels: NDArray[Any] | None, name: str, of: str) -> Any:
    """Put a pandas Series or frame, or a mapping, in the order of `labels`. Anything else is returned as it is.

    `of` names what the labels belong to, such as "row of X". Entries for other labels are left out, as in pandas.
    Where `labels` is None, a Series goes by position, and a mapping's keys are the numbers from 0.
    """
    if not is_labelled(values) or (labels is None and is_pandas(values)):
        return values
    keys = object_array(values) if isinstance(values, Mapping) else index_of(values)
    assert keys is not None
    labels = np.arange(len(keys)) if labels is None else labels
    if keys.dtype == labels.dtype and np.array_equal(keys, labels):
        return list(values.values()) if isinstance(values, Mapping) else values
    if isinstance(values, Mapping):
        entries = list(values.values())
        return [entries[position] for position in _find_all(keys, labels, name, of).tolist()]

    if not values.index.is_unique:
        repeated = keys[values.index.duplicated()].item(0)
        raise ValueError(f"{name} has the label {repeated!r} twice, so it cannot be matched to each {of}")
    advice = f"; pass {name}.to_numpy() if it goes by position"
    positions = _find_all(keys, labels, name, of, advice)
    # One value for each row, of which some would be used twice: as after concat with and without ignore_index.
    if len(keys) == len(labels) and len(np.unique(positions)) < len(positions):
        raise ValueError(f"the labels repeat, so {name} cannot be matched to each {of}{advice}")
    return values.iloc[positions]


def _find_all(keys: NDArray[Any], labels: NDArray[Any], name: str, of: str, advice: str = "") -> NDArray[np.int64]:
    """Return the position of each label among `keys`, or raise with the first that is missing."""
    positions = IdIndex(keys).find(labels)
    if (positions < 0).any():
        missing = labels[positions < 0].item(0)
        raise ValueError(f"{name} needs a value for each {of}, but has none for the label {missing!r}{advice}")
    return positions


def matched_by_index(of: str, **columns: Any) -> list[Any]:
    """Put the columns that have labels in the order of the first pandas Series among them, as a DataFrame would.

    `of` names what a row is, such as "edge".
    """
    leader = next((name for name, column in columns.items() if is_pandas(column)), None)

    def matched(name: str, column: Any) -> Any:
        if leader is None or not is_labelled(column):
            return aligned(column, None, name, of)
        if is_pandas(column) and (column.index.equals(columns[leader].index) or len(column) != len(columns[leader])):
            return column  # the caller refuses a wrong length
        return aligned(column, index_of(columns[leader]), name, f"row of {leader}")

    return [matched(name, column) for name, column in columns.items()]
