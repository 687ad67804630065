"""What a selection returns, and the user's ids on their way in and out."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays, frames, labels
from coresift.data.chunks import DaskColumn, join
from coresift.data.columns import column_to_list, one_for_each
from coresift.data.errors import InputError, Option
from coresift.data.frame_rows import as_dask_column, is_dask_pandas
from coresift.data.ids import IdIndex, Ids, as_ids, as_objects
from coresift.data.row_index import align_to_index, as_label_array, index_labels, lazy_labels, row_index, same_index
from coresift.dispatch.settings import Settings, current
from coresift.kernels.types import I64Array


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
    method : str or None
        From `maximize`: the method that ran.
    labels, counts : ndarray or None
        For facility location: each row's nearest pick, as a position in `indices`, and each pick's number of rows.
        A row that is nearest to a ``selected`` one has the label −1. They are computed when first read.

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
    method: str | None = None
    _labelling: Callable[[], I64Array] | None = dataclasses.field(default=None, repr=False)

    @functools.cached_property
    def labels(self) -> NDArray[np.int64] | None:
        return self._labelling() if self._labelling else None

    @property
    def counts(self) -> NDArray[np.int64] | None:
        return None if self.labels is None else np.bincount(self.labels + 1, minlength=len(self) + 1)[1:]

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the labels that were read, and not the data to compute them from."""
        return vars(self) | {"_labelling": None}

    def __len__(self) -> int:
        return len(self.indices)

    def to_frame(self, library: frames.FrameLibrary = "pandas") -> Any:
        """Return a table with one row for each pick, in order.

        The columns are ``rank`` (from 1), ``row`` (`indices`), ``id`` and ``gain``, then ``radius`` if there are any.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}

        Examples
        --------
        >>> import coresift as cs
        >>> cs.maximize(cs.Modular({"a": 1, "b": 5, "c": 2}), 2).to_frame()
           rank  row id  gain
        0     1    1  b   5.0
        1     2    2  c   2.0
        """
        columns = {"rank": np.arange(1, len(self) + 1), "row": self.indices, "id": self.ids, "gain": self.gains}
        if self.radii is not None:
            columns["radius"] = self.radii
        return frames.to_frame(columns, library)


def _matches(ids: NDArray[Any], first_row: int, wanted: NDArray[Any]) -> tuple[I64Array, NDArray[Any]]:
    """Return the rows of one chunk whose ids are wanted, and those ids."""
    rows = np.flatnonzero(IdIndex(wanted).find(ids) >= 0)
    return first_row + rows, ids[rows]


def _find(wanted: Ids, ids: NDArray[Any] | DaskColumn) -> tuple[I64Array, I64Array]:
    """Return a position in `ids` of each wanted id, or −1; and then another position, if it has several."""
    if not isinstance(ids, DaskColumn):
        return IdIndex(ids).find(wanted), len(ids) - 1 - IdIndex(ids[::-1]).find(wanted)
    rows, found = (join(*pieces) for pieces in zip(*ids.summarize(_matches, as_label_array(wanted)), strict=True))
    positions, others = _find(wanted, found)
    rows = np.append(rows, -1)
    return rows[positions], rows[others]


def _positions(wanted: Ids, ids: NDArray[Any] | DaskColumn, where: str) -> I64Array:
    """Return the distinct positions in `ids` of the ids in ``selected``. Each must be there exactly once."""
    positions, others = _find(wanted, ids)
    if (positions < 0).any():
        raise InputError(Option("selected"), f" has {wanted.tolist()[positions.argmin()]!r}, which is not {where}")
    if (others != positions).any():
        repeated = wanted.tolist()[(others != positions).argmax()]
        raise InputError(Option("selected"), f" has {repeated!r}, which is the id of several rows")
    return np.unique(positions)


def _counts_rows(labels: NDArray[Any], first_row: int) -> bool:
    return np.array_equal(labels, np.arange(first_row, first_row + len(labels)))


class RowLabels:
    """What the user calls the `n` candidates: the `row_index` that they came with, and the option `ids`.

    A public call passes each column of values through `align`, reads ``selected`` with `selected`, and gives its
    result to `attach`. Ids in Dask are read as `settings` say, and only those of picks come to the client.
    """

    def __init__(self, n: int, index: Any, ids: Any, settings: Settings | None = None) -> None:
        self._n = n
        self._index = index
        self._settings = settings or current()
        ids = as_dask_column(ids, "ids", self._settings)
        self._ids = None if ids is None else one_for_each(align_to_index(ids, index, "ids", "candidate"), "ids", n)
        if isinstance(self._ids, DaskColumn):  # so that a missing id is found before the work, and not after it
            self._ids.summarize(lambda *_: None)
        # If the candidates have no index, a Series of ids lends its own for aligning other Series.
        self._ids_index = row_index(ids) if index is None and not isinstance(ids, Mapping) else None

    def align(self, values: Any, name: str) -> Any:
        """Put a pandas Series or a mapping in the candidates' order. It may be keyed by their index or by their ids.

        Values in Dask go by position, and become a `DaskColumn`.
        """
        if not labels.is_labelled(values):
            return as_dask_column(values, name, self._settings)
        index = self._ids_index if self._index is None else self._index
        if self._ids is not None and self._is_keyed_by_ids(values, index):
            index = as_label_array(self._ids)
        return align_to_index(values, index, name, "candidate")

    def _is_keyed_by_ids(self, values: Any, index: Any) -> bool:
        """Return whether `values` is keyed by ids. If `index` fits too, a mapping goes by ids and a Series by it."""
        keys = row_index(values)

        def has_all(wanted: NDArray[Any]) -> bool:
            return bool((IdIndex(index_labels(keys)).find(wanted) >= 0).all())

        if isinstance(values, Mapping):
            return index is None or has_all(as_label_array(self._ids)) or not has_all(index_labels(index))
        if index is not None:
            return (
                not same_index(keys, index) and not has_all(index_labels(index)) and has_all(as_label_array(self._ids))
            )

        ids = as_label_array(self._ids)
        positions = np.arange(self._n)  # pandas' default index, which says nothing about the ids
        if same_index(keys, positions) or same_index(keys, ids) or not has_all(ids):
            return False
        if has_all(positions) and len(keys) == self._n:
            raise ValueError(
                "a Series whose index is shuffled row numbers could go by position or by ids; pass its "
                "to_numpy() for the first, or its to_dict() for the second"
            )
        return True

    def selected(self, selected: Any) -> I64Array:
        """Return the distinct positions of `selected`: ids if there are any, else positions or labels of the index."""
        if selected is None:
            return np.empty(0, np.int64)
        if self._ids is not None:
            ids = self._ids if isinstance(self._ids, DaskColumn) else as_label_array(self._ids)
            return _positions(as_ids(selected, "selected"), ids, "among ids")
        index = None if self._index is None else lazy_labels(self._index, self._settings)
        if index is None or (
            all(index.summarize(_counts_rows)) if isinstance(index, DaskColumn) else _counts_rows(index, 0)
        ):
            return np.unique(arrays.as_indices(selected, "selected", self._n))
        return self._positions_or_labels(selected, index)

    def _positions_or_labels(self, selected: Any, index: NDArray[Any] | DaskColumn) -> I64Array:
        """Read `selected` as positions if it can be, and else as labels. If both fit and disagree, refuse it."""
        if isinstance(selected, str | bytes) or not np.iterable(selected):
            raise TypeError(f"selected must be a sequence of rows, not {selected!r:.60}")
        wanted = as_objects(column_to_list(selected), "selected")
        if any(isinstance(row, bool | np.bool_) for row in wanted):
            raise TypeError("selected must be a sequence of rows, not a mask")
        is_pandas_index = hasattr(selected, "get_indexer")
        if is_pandas_index or not all(isinstance(row, int | np.integer) and 0 <= row < self._n for row in wanted):
            return _positions(wanted, index, "in the index")
        positions = np.unique(wanted.astype(np.int64))
        by_label, _ = _find(positions, index)
        if (by_label >= 0).all() and not np.array_equal(np.sort(by_label), positions):
            raise ValueError(
                "selected could hold positions or labels of the index, and those are different rows; "
                "pass ids=X.index if they are labels, or selected=X.index[positions]"
            )
        return positions

    def attach(self, selection: Selection) -> Selection:
        """Return the selection with the picks' ids or labels in place of their positions."""
        source = self._ids
        if source is None and is_dask_pandas(self._index):
            source = lazy_labels(self._index, self._settings)
        if isinstance(source, DaskColumn):
            return dataclasses.replace(selection, ids=source[selection.indices])
        if self._ids is not None:
            return dataclasses.replace(selection, ids=as_label_array(self._ids.take(selection.indices)))
        if self._index is not None:
            return dataclasses.replace(selection, ids=index_labels(self._index.take(selection.indices)))
        return selection
