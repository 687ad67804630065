"""Changes: those events that do add or remove an edge, or add a vertex."""

from collections.abc import Sequence
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.types import I64Array, Vertices


class Change(NamedTuple):
    """The edge u → v comes or goes. `u` and `v` are indices of labels; if they are equal, only vertices come."""

    u: int
    v: int
    present: bool
    events: int
    """How many events the graph has had after this one."""
    n: int
    """And how many vertices."""


class ChangeTable(Sequence[Change]):
    """Many changes, as an array with a column for each field of `Change`."""

    def __init__(self, table: I64Array) -> None:
        self.table = table

    def __len__(self) -> int:
        return len(self.table)

    @overload
    def __getitem__(self, index: int) -> Change: ...
    @overload
    def __getitem__(self, index: slice) -> "ChangeTable": ...
    def __getitem__(self, index: int | slice) -> "Change | ChangeTable":
        if isinstance(index, slice):
            return ChangeTable(self.table[index])
        u, v, present, events, n = self.table[index].tolist()
        return Change(u, v, bool(present), events, n)


def _columns(changes: Sequence[Change]) -> I64Array:
    """Return the columns `u`, `v` and `present`."""
    table = changes.table if isinstance(changes, ChangeTable) else np.array(changes, np.int64)
    return table[:, :3].T


def edge_keys(tails: NDArray[Any], heads: NDArray[Any], directed: bool) -> I64Array:
    """Pack each edge into one integer. An undirected edge has the same key either way round."""
    if not directed:
        tails, heads = np.minimum(tails, heads), np.maximum(tails, heads)
    return np.asarray(tails.astype(np.int64) << 32 | heads)


def edge_ends(keys: I64Array) -> tuple[Vertices, Vertices]:
    """Unpack `edge_keys`."""
    return (keys >> 32).astype(np.uint32), keys.astype(np.uint32)


def count_edges(changes: Sequence[Change]) -> int:
    """Return how many of the changes add or remove an edge."""
    u, v, _ = _columns(changes)
    return int(np.count_nonzero(u != v))


def peak_edges_gained(changes: Sequence[Change]) -> int:
    """Return the most by which the number of edges is ever above its start."""
    u, v, present = _columns(changes)
    return int(np.cumsum((2 * present - 1) * (u != v)).max(initial=0))


def edges_after(
    tails: Vertices, heads: Vertices, changes: Sequence[Change], directed: bool
) -> tuple[Vertices, Vertices]:
    """Return the edges after some changes. Only the last change of each edge counts."""
    u, v, present = _columns(changes)[:, ::-1]
    changed, last = np.unique(edge_keys(u, v, directed), return_index=True)
    keys = edge_keys(tails, heads, directed)
    unchanged = changed.take(np.searchsorted(changed, keys), mode="clip") != keys
    return edge_ends(np.append(keys[unchanged], changed[present[last] == 1]))
