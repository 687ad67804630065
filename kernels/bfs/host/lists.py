"""A simple graph whose edges change in place."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs import Adjacency
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, Vertices

ROW_SLACK, TAIL_SLACK = 8, 4  # a row has room for this share more arcs, and so has the array, for rows that outgrow it
LARGEST_CLIQUE = 16  # of neighbours that is looked for


class _Shelf(NamedTuple):
    """Sorted rows with room to grow."""

    rows: MutableCSR
    limits: NDArray[np.uint64]
    used: I64Array
    """The places taken, and the arcs."""


def _shelved(opposite: MutableCSR, degrees: I64Array, n: int) -> _Shelf:
    """Return the transpose of `opposite`, whose rows have `degrees`, for `n` vertices."""
    room = np.pad(degrees + degrees // ROW_SLACK, (0, n - len(degrees))) + 1
    limits, taken = np.cumsum(room).view(np.uint64), int(room.sum())
    begin = limits - room.view(np.uint64)
    rows = MutableCSR(
        begin, begin.copy(), np.zeros(taken + taken // TAIL_SLACK + 4 * int(room.max(initial=0)) + 64, np.uint32)
    )
    _transpose(opposite, rows)
    return _Shelf(rows, limits, np.array([taken, degrees.sum()]))


class Lists:
    """`graph` may have spare vertices without edges. It stays the same object for as long as its arrays do."""

    def __init__(self, graph: Adjacency, n: int = 0) -> None:
        self._repack(graph, max(graph.n, n))

    def _repack(self, graph: Adjacency, n: int) -> None:
        forward = _shelved(graph.backward, graph.forward.degrees, n)
        backward = _shelved(graph.forward, graph.backward.degrees, n) if graph.directed else forward
        self._held = Adjacency(forward.rows, backward.rows, np.ones(n, np.uint32)), forward, backward

    @property
    def graph(self) -> Adjacency:
        return self._held[0]

    @property
    def arcs(self) -> int:
        return int(self._held[1].used[1])

    def reserve(self, n: int) -> None:
        if n > self.graph.n:
            self._repack(self.graph, n + n // TAIL_SLACK + 64)

    def has(self, tails: Vertices, heads: Vertices) -> NDArray[np.bool_]:
        found = np.empty(len(tails), np.bool_)
        _have(self.graph.forward, tails, heads, found)
        return found

    def set(self, u: int, v: int, present: bool) -> None:
        """Put the edge in, or take it out, in one step. It may already be so."""
        while not _set_edge(self._held[1], self._held[2], u, v, present):
            self._repack(self.graph, self.graph.n)


@kernel
def _transpose(rows: MutableCSR, out: MutableCSR) -> None:
    for v in range(len(rows.begin)):
        for arc in range(rows.begin[v], rows.end[v]):
            u = rows.targets[arc]
            out.targets[out.end[u]] = v
            out.end[u] += np.uint64(1)


@step
def _seek(rows: MutableCSR, u: Integer, v: Integer) -> tuple[int, bool]:
    """Return where the arc is or would go, and whether it is there."""
    low, high, end = np.int64(rows.begin[u]), np.int64(rows.end[u]), np.int64(rows.end[u])
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if rows.targets[middle] < v else (low, middle)
    return int(low), bool(low < end and rows.targets[low] == v)


@kernel
def _have(rows: MutableCSR, tails: Vertices, heads: Vertices, out: NDArray[np.bool_]) -> None:
    for i in range(len(out)):
        out[i] = tails[i] < len(rows.begin) and _seek(rows, tails[i], heads[i])[1]


@step
def _relays(rows: MutableCSR, v: Integer) -> bool:
    if rows.end[v] - rows.begin[v] > LARGEST_CLIQUE:
        return True
    for arc in range(rows.begin[v], rows.end[v]):
        for other in range(rows.begin[v], arc):
            if not _seek(rows, rows.targets[arc], rows.targets[other])[1]:
                return True
    return False


@kernel
def find_relays(rows: MutableCSR, u: int, v: int, relays: NDArray[np.bool_]) -> None:
    """Mark the vertices of an undirected graph that may lie inside a shortest path: not those whose neighbours are all
    adjacent. Look only at those that a change of the edge u–v bears on, or at all if `u` is −1."""
    if u < 0:
        for w in range(len(relays)):
            relays[w] = _relays(rows, w)
        return
    if rows.end[u] - rows.begin[u] > rows.end[v] - rows.begin[v]:
        u, v = v, u
    relays[u], relays[v] = _relays(rows, u), _relays(rows, v)
    for arc in range(rows.begin[u], rows.end[u]):
        if _seek(rows, rows.targets[arc], v)[1]:
            relays[rows.targets[arc]] = _relays(rows, rows.targets[arc])


@step
def _make_room(shelf: _Shelf, u: int) -> bool:
    """Move a full row to the end, with room for twice as much, if the array has that."""
    (begin, end, targets), limits, used = shelf
    if end[u] < limits[u]:
        return True
    degree, first = np.int64(end[u] - begin[u]), used[0]
    if first + 2 * degree > len(targets):
        return False
    for arc in range(degree):
        targets[first + arc] = targets[np.int64(begin[u]) + arc]
    begin[u], end[u], limits[u], used[0] = first, first + degree, first + 2 * degree, first + 2 * degree
    return True


@step
def _set_arc(shelf: _Shelf, u: int, v: int, present: bool) -> None:
    (place, there), targets, end = _seek(shelf.rows, u, v), shelf.rows.targets, np.int64(shelf.rows.end[u])
    if present and not there:
        for arc in range(end, place, -1):
            targets[np.uint64(arc)] = targets[np.uint64(arc - 1)]
        targets[place] = v
    elif there and not present:
        for arc in range(place, end - 1):
            targets[np.uint64(arc)] = targets[np.uint64(arc + 1)]
    shelf.rows.end[u] = end + present - there
    shelf.used[1] += np.int64(present) - there


@kernel
def _set_edge(forward: _Shelf, backward: _Shelf, u: int, v: int, present: bool) -> bool:
    if present and not (_make_room(forward, u) and _make_room(backward, v)):
        return False
    _set_arc(forward, u, v, present)
    _set_arc(backward, v, u, present)
    return True
