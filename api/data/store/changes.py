"""The difference between two snapshots. Only an edge in a run that they do not share can differ."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.ids import to_host
from coresift.data.store.stack import Stack
from coresift.dispatch.settings import current
from coresift.kernels.store import OUT, Entries
from coresift.kernels.types import I64Array

CHANGE_BYTES = 64  # for each, with its copies


class Moment(NamedTuple):
    """A store at one time, and how a snapshot looks at it."""

    store: str
    """The token that its manifest was made with."""
    stack: Stack
    labels: NDArray[Any]
    removed: I64Array
    edge_type: int
    type_name: Any
    directed: bool

    @property
    def present(self) -> NDArray[np.bool_]:
        return self.present_among(len(self.labels))

    def present_among(self, n: int) -> NDArray[np.bool_]:
        mask = np.arange(n) < len(self.labels)
        mask[self.removed] = False
        return mask

    def linked(self, pairs: Entries) -> NDArray[np.bool_]:
        linked = self.stack.linked(pairs, self.edge_type)
        return linked if self.directed else linked | self.stack.linked(pairs.reversed(), self.edge_type)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Changes:
    """What turns one snapshot into another. `DynamicCloseness.follow` takes it.

    Attributes
    ----------
    source, target : numpy.ndarray
        The labels of each pair that has gained its first edge, or lost its last.
    inserts : numpy.ndarray of bool
        Which of the two.
    added_vertices, removed_vertices : numpy.ndarray
        Labels.
    directed : bool
    """

    source: NDArray[Any]
    target: NDArray[Any]
    inserts: NDArray[np.bool_]
    added_vertices: NDArray[Any]
    removed_vertices: NDArray[Any]
    directed: bool
    _before: NDArray[np.bool_]
    _after: NDArray[np.bool_]

    def __repr__(self) -> str:
        n_inserted = int(self.inserts.sum())
        edges = f"{n_inserted:,} edges inserted, {len(self.inserts) - n_inserted:,} deleted"
        return (
            f"<Changes: {edges}; {len(self.added_vertices):,} vertices added, {len(self.removed_vertices):,} removed>"
        )

    def carry(self, values: Any, fill: Any = 0) -> NDArray[Any]:
        """Put a value for each vertex of the earlier snapshot in the order of the later. New vertices get `fill`."""
        values, count = np.asarray(to_host(values)), int(self._before.sum())
        if values.shape[:1] != (count,):
            raise ValueError(f"values must have one for each of the {count:,} earlier vertices, not {values.shape}")
        carried = np.full((int(self._after.sum()), *values.shape[1:]), fill, np.result_type(values, fill))
        carried[self._before[self._after]] = values[self._after[self._before]]
        return carried


def _changed_pairs(before: Moment, after: Moment, n: int) -> Entries:
    """Return each pair that only one of the two links, once."""
    shared = {run.token for run in before.stack.runs} & {run.token for run in after.stack.runs}
    others = [run for run in (*before.stack.runs, *after.stack.runs) if run.token not in shared]
    found, size = [np.empty(0, np.int64)], 0
    for block in Stack(others, n).blocks(OUT, keep_all=True):
        ends = block.take(before.linked(block) != after.linked(block))[:2]
        first, second = ends if after.directed else np.sort(ends, axis=0)
        found.append(first.astype(np.int64) << 32 | second)
        size += len(first)
        current().require(CHANGE_BYTES * size, f"listing {size:,} changes or more")
    keys = np.sort(np.concatenate(found))
    keys = keys[np.diff(keys, prepend=-1) != 0]
    return Entries((keys >> 32).astype(np.uint32), keys.astype(np.uint32), np.zeros(len(keys), np.uint16))


def changes_between(before: Moment, after: Moment) -> Changes:
    if before.store != after.store:
        raise ValueError("earlier is a snapshot of another store")
    if (before.type_name, before.directed) != (after.type_name, after.directed):
        raise ValueError("earlier was taken with another type or direction than this snapshot")
    labels = max(before.labels, after.labels, key=len)
    pairs = _changed_pairs(before, after, len(labels))
    was, now = before.present_among(len(labels)), after.present_among(len(labels))
    ends = labels[pairs.rows], labels[pairs.neighbors]
    return Changes(*ends, after.linked(pairs), labels[now & ~was], labels[was & ~now], after.directed, was, now)
