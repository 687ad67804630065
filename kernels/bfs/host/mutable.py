"""A simple graph whose edges change in place.

Each row is sorted and has spare capacity. A row that outgrows it moves to the end of the array, and when that is full
too, all rows are laid out again.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs import Adjacency
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, Vertices

ROW_SLACK = 8  # a row can grow by one arc in so many before it has to move
TAIL_SLACK = 4  # likewise the array of arcs, and the number of vertices, before all is laid out again
MAX_CLIQUE = 16  # checking that all neighbours are adjacent takes time quadratic in their number

# Indices into _GrowableCSR.used: the entries that rows have claimed, spare ones included, and the arcs.
CLAIMED, ARCS = range(2)


class _GrowableCSR(NamedTuple):
    """Sorted rows with spare capacity."""

    rows: MutableCSR
    limits: NDArray[np.uint64]
    """How far each row's end may move."""
    used: I64Array


class _Layout(NamedTuple):
    """All the arrays of a `MutableGraph`. They are replaced together, so that an interrupt cannot mix old and new."""

    graph: Adjacency
    forward: _GrowableCSR
    backward: _GrowableCSR


def _growable_transpose(opposite: MutableCSR, degrees: I64Array, n: int) -> _GrowableCSR:
    """Return the transpose of `opposite`, padded to `n` rows. `degrees` are its own. Transposing sorts each row."""
    capacities = np.pad(degrees + degrees // ROW_SLACK, (0, n - len(degrees))) + 1
    limits = np.cumsum(capacities).view(np.uint64)
    begin = limits - capacities.view(np.uint64)
    claimed = int(capacities.sum())
    tail = claimed // TAIL_SLACK + 4 * int(capacities.max(initial=0)) + 64  # both rows of an edge can move and double
    rows = MutableCSR(begin, begin.copy(), np.zeros(claimed + tail, np.uint32))
    _transpose(opposite, rows)
    return _GrowableCSR(rows, limits, np.array([claimed, degrees.sum()]))


class MutableGraph:
    """A copy of a graph, to which edges can be added and from which they can be removed."""

    def __init__(self, graph: Adjacency) -> None:
        self._lay_out(graph, graph.n)

    def _lay_out(self, graph: Adjacency, n: int) -> None:
        forward = _growable_transpose(graph.backward, graph.forward.degrees, n)
        backward = _growable_transpose(graph.forward, graph.backward.degrees, n) if graph.directed else forward
        self._layout = _Layout(Adjacency(forward.rows, backward.rows, np.ones(n, np.uint32)), forward, backward)

    @property
    def graph(self) -> Adjacency:
        """The graph now, perhaps with spare vertices that have no edges. It is a new object only if its arrays are."""
        return self._layout.graph

    @property
    def arcs(self) -> int:
        """The number of forward arcs. An undirected edge is two."""
        return int(self._layout.forward.used[ARCS])

    def reserve(self, n: int) -> None:
        """Make sure that there are at least `n` vertices."""
        if n > self.graph.n:
            self._lay_out(self.graph, n + n // TAIL_SLACK + 64)

    def has(self, tails: Vertices, heads: Vertices) -> NDArray[np.bool_]:
        """Return whether each of some arcs is there."""
        found = np.empty(len(tails), np.bool_)
        _have(self.graph.forward, tails, heads, found)
        return found

    def set(self, u: int, v: int, present: bool) -> None:
        """Add or remove an edge, in one step that no interrupt can split. It may already be so."""
        while not _set_edge(self._layout.forward, self._layout.backward, u, v, present):
            self._lay_out(self.graph, self.graph.n)


@kernel
def _transpose(rows: MutableCSR, out: MutableCSR) -> None:
    for v in range(len(rows.begin)):
        for arc in range(rows.begin[v], rows.end[v]):
            u = rows.targets[arc]
            out.targets[out.end[u]] = v
            out.end[u] += np.uint64(1)


@step
def _seek(rows: MutableCSR, u: Integer, v: Integer) -> tuple[int, bool]:
    """Return the index at which the arc u → v is or would go, and whether it is there."""
    low = np.int64(rows.begin[u])
    high = end = np.int64(rows.end[u])
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if rows.targets[middle] < v else (low, middle)
    return int(low), bool(low < end and rows.targets[low] == v)


@kernel
def _have(rows: MutableCSR, tails: Vertices, heads: Vertices, out: NDArray[np.bool_]) -> None:
    for i in range(len(out)):
        out[i] = tails[i] < len(rows.begin) and _seek(rows, tails[i], heads[i])[1]


@step
def _may_be_interior(rows: MutableCSR, v: Integer) -> bool:
    if rows.end[v] - rows.begin[v] > MAX_CLIQUE:
        return True
    for arc in range(rows.begin[v], rows.end[v]):
        for other in range(rows.begin[v], arc):
            if not _seek(rows, rows.targets[arc], rows.targets[other])[1]:
                return True
    return False


@kernel
def mark_interior(rows: MutableCSR, u: int, v: int, interior: NDArray[np.bool_]) -> None:
    """Mark the vertices of an undirected graph that may lie inside a shortest path.

    A vertex whose neighbours are all adjacent never does. Only the marks that a change of the edge u–v can affect are
    updated, or all of them if `u` is −1.
    """
    if u < 0:
        for w in range(len(interior)):
            interior[w] = _may_be_interior(rows, w)
        return
    if rows.end[u] - rows.begin[u] > rows.end[v] - rows.begin[v]:
        u, v = v, u
    interior[u], interior[v] = _may_be_interior(rows, u), _may_be_interior(rows, v)
    for arc in range(rows.begin[u], rows.end[u]):
        if _seek(rows, rows.targets[arc], v)[1]:  # a common neighbour
            interior[rows.targets[arc]] = _may_be_interior(rows, rows.targets[arc])


@step
def _reserve_arc(csr: _GrowableCSR, u: int) -> bool:
    """Return whether row `u` can take one more arc. A full row first moves to the end, and doubles, if that fits."""
    begin, end, targets = csr.rows
    if end[u] < csr.limits[u]:
        return True
    degree = np.int64(end[u] - begin[u])
    first = csr.used[CLAIMED]
    limit = first + 2 * degree
    if limit > len(targets):
        return False
    for arc in range(degree):
        targets[first + arc] = targets[np.int64(begin[u]) + arc]
    begin[u], end[u] = first, first + degree
    csr.limits[u] = csr.used[CLAIMED] = limit
    return True


@step
def _set_arc(csr: _GrowableCSR, u: int, v: int, present: bool) -> None:
    index, was_present = _seek(csr.rows, u, v)
    targets = csr.rows.targets
    end = np.int64(csr.rows.end[u])
    if present and not was_present:
        for arc in range(end, index, -1):
            targets[np.uint64(arc)] = targets[np.uint64(arc - 1)]
        targets[index] = v
    elif was_present and not present:
        for arc in range(index, end - 1):
            targets[np.uint64(arc)] = targets[np.uint64(arc + 1)]
    csr.rows.end[u] = end + present - was_present
    csr.used[ARCS] += np.int64(present) - was_present


@kernel
def _set_edge(forward: _GrowableCSR, backward: _GrowableCSR, u: int, v: int, present: bool) -> bool:
    """Return False, with the graph unchanged, if the arrays are full."""
    if present and not (_reserve_arc(forward, u) and _reserve_arc(backward, v)):
        return False
    _set_arc(forward, u, v, present)
    _set_arc(backward, v, u, present)
    return True
