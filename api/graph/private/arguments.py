"""Checks the users and private edges of a query, and numbers them. For one user, this is most of the query's time."""

import threading
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.ids import IdIndex
from coresift.data.labels import aligned
from coresift.data.vertices import indices_of, is_one_label
from coresift.dispatch.settings import current
from coresift.kernels.edges.host import egos
from coresift.kernels.edges.host.egos import UNMARKED, Egos
from coresift.kernels.types import I64Array, Vertices

USER_BYTES, END_BYTES = 500, 16  # for a user of a batch and each end of its edges, while their arrays are joined
PAIRS = tuple, list, np.ndarray
NO_VERTICES = np.empty(0, np.int64)


class Scratch(threading.local):
    """Each thread's own `marks`, for the kernels of `egos`."""

    def __init__(self, n: int) -> None:
        self.marks: Vertices = np.full(n, UNMARKED, np.uint32)


def _as_pair(private: Any) -> Any:
    if private is None:
        return NO_VERTICES, NO_VERTICES
    if not isinstance(private, PAIRS) or len(private) != 2:
        raise TypeError("a user's private edges must be a pair (sources, targets) of sequences of labels, or None")
    return private


class Reader:
    """Reads the arguments of queries about one graph."""

    def __init__(self, labels: NDArray[Any], directed: bool) -> None:
        self.index, self.scratch = IdIndex(labels), Scratch(len(labels))
        self._labels, self._directed = labels, directed
        self._ascend = labels.dtype == np.int64 and bool((labels[1:] > labels[:-1]).all())

    def _numbered(self, pieces: Sequence[Any]) -> I64Array | None:
        """Return the indices of sequences of known integers, joined; or None, if there is anything else."""
        if not self._ascend:
            return None
        try:
            ids = np.concatenate(pieces)
        except (TypeError, ValueError):
            return None
        if ids.dtype.kind != "i" or ids.ndim != 1 or type(ids) is not np.ndarray:
            return None
        ids = ids.astype(np.int64, copy=False)
        return ids if egos.number(self._labels, ids) else None

    def indices(self, vertices: Any, name: str) -> I64Array:
        found = self._numbered((vertices,))
        return indices_of(self.index, vertices, name).astype(np.int64) if found is None else found

    def _edges(self, private: Any) -> tuple[I64Array, I64Array]:
        sources, targets = pair = _as_pair(private)
        if (found := self._numbered(pair)) is None:
            tails, heads = self.indices(sources, "private"), self.indices(targets, "private")
        else:
            tails, heads = found[: len(sources)], found[len(sources) :]
        if len(tails) != len(heads):
            raise ValueError(f"private has {len(tails):,} sources, but {len(heads):,} targets")
        return tails, heads

    def _batch(self, users: I64Array, private: Any) -> Egos:
        if private is None:
            return Egos(users, np.zeros(len(users) + 1, np.int64), NO_VERTICES, NO_VERTICES)
        private = aligned(private, self._labels[users], "private", "user")
        if not isinstance(private, Collection) or len(private) != len(users):
            raise ValueError(f"private must list a pair (sources, targets), or None, for each of {len(users):,} users")
        pairs = list(map(_as_pair, private))
        try:
            counts = np.array([(len(sources), len(targets)) for sources, targets in pairs], np.int64).reshape(-1, 2)
        except TypeError:  # a single edge, as two integers
            counts = np.array([[0, 1]])
        current().require(USER_BYTES * len(users) + END_BYTES * int(counts.sum()), f"the edges of {len(users):,} users")
        if np.array_equal(*counts.T):
            found = self._numbered([pair[end] for end in (0, 1) for pair in pairs if len(pair[end])])
            if found is not None:
                return Egos(users, np.append(0, np.cumsum(counts[:, 0])), *np.split(found, 2))
        tails, heads = zip((NO_VERTICES, NO_VERTICES), *map(self._edges, pairs), strict=True)
        return Egos(users, np.cumsum(list(map(len, tails))), np.concatenate(tails), np.concatenate(heads))

    def read(self, user: Any, private: Any) -> tuple[Egos, bool]:
        """Return the users with their edges, and whether `user` is a single label."""
        index = self.index.find_one(user)
        is_single = index >= 0 or is_one_label(self.index, user)
        users = np.array([index]) if index >= 0 else self.indices(user, "user")
        if is_single:
            tails, heads = self._edges(private)
            found = Egos(users, np.array([0, len(tails)]), tails, heads)
        else:
            found = self._batch(users, private)
        if (stray := egos.orient(found[:], self._directed, self.scratch.marks)) >= 0:
            owner = users[found.offsets.searchsorted(stray, "right") - 1]
            name, source, target = self._labels[[owner, found.tails[stray], found.heads[stray]]].tolist()
            end = "its source" if self._directed else "one of its ends"
            raise ValueError(
                f"private has an edge from {source!r} to {target!r}, beyond two hops of {name!r}: "
                f"{end} must be that user, or a vertex that the user has a private edge to"
            )
        return found, is_single
