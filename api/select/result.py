"""What a selection returns, and the user's ids on their way in and out."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift import arrays
from coresift.ids import IdIndex, Ids, as_ids
from coresift.kernels.distance import Indices


@dataclasses.dataclass(frozen=True, eq=False)
class Selection:
    """The picks, in the order in which they were made.

    Attributes
    ----------
    indices : ndarray
        Their positions among the candidates. Those given as ``selected`` are not among them.
    ids : ndarray
        Their ids, or else the positions again.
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


def as_selected(selected: Any, ids: Ids | None, n: int) -> Indices:
    """Return the distinct positions of `selected`, which holds ids if there are any."""
    if selected is None or ids is None:
        return np.empty(0, np.int64) if selected is None else np.unique(arrays.as_indices(selected, "selected", n))
    wanted, labels = as_ids(selected, "selected"), _as_array(ids)
    places = IdIndex(labels).find(wanted)
    if (places < 0).any():
        raise ValueError(f"selected has {wanted.tolist()[places.argmin()]!r}, which is not among ids")
    if (repeated := IdIndex(labels[::-1]).find(wanted) != n - 1 - places).any():
        raise ValueError(f"selected has {wanted.tolist()[repeated.argmax()]!r}, which is the id of several rows")
    return np.unique(places)


def with_ids(found: Selection, ids: Ids | None) -> Selection:
    return found if ids is None else dataclasses.replace(found, ids=_as_array(ids.take(found.indices)))
