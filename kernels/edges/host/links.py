"""The steps of the components algorithms that keep only an interval of the forest in one place.

A *link* is an edge as one 64-bit key: its higher end, the tail, in the upper half, and its lower end in the other. So
sorted links are grouped by tail. `parents` are those of the vertices from `first` on. A parent is never higher than its
child, a root is its own parent, and a parent below `first` is in another interval.
"""

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.types import Vertices

Links = NDArray[np.uint64]
Marks = NDArray[np.uint64]
"""A bit for each vertex up to `first`."""

NO_LINKS = np.empty(0, np.uint64)
HALF = np.uint64(32)


def ends_of(links: Links) -> tuple[Vertices, Vertices]:
    """Return the tails and the heads."""
    return (links >> HALF).astype(np.uint32), links.astype(np.uint32)


@step
def _link(tail: Integer, head: Integer) -> Integer:
    return np.uint64(tail) << HALF | np.uint64(head)


def to_roots(vertices: Vertices, roots: Vertices) -> Links:
    """Return a link from each of some ascending vertices to its root, which is given as an index among them."""
    out = np.empty(len(vertices), np.uint64)
    return out[: _to_roots(vertices, roots, out)]


@kernel
def _to_roots(vertices: Vertices, roots: Vertices, out: Links) -> int:
    size = np.uint64(0)
    for i in range(len(vertices)):
        out[size] = _link(vertices[i], vertices[roots[i]])
        size += np.uint64(roots[i] != i)
    return int(size)


def hook(parents: Vertices, first: int, links: Links) -> Links:
    """Make each tail's least neighbour its parent. Return the *spare* links: those to its other neighbours."""
    out = np.empty(len(links), np.uint64)
    return out[: _hook(parents, first, links, out)]


@kernel
def _hook(parents: Vertices, first: int, links: Links, out: Links) -> int:
    size = np.uint64(0)
    for link in links:
        tail, head = np.uint32(link >> HALF), np.uint32(link)
        row = np.uint64(tail - first)
        parent = parents[row]
        parents[row] = min(parent, head)
        out[size] = _link(tail, max(parent, head))
        size += np.uint64((parent != tail) & (parent != head))
    return int(size)


def small_star(parents: Vertices, first: int, tails: Vertices, heads: Vertices) -> tuple[Vertices, Vertices]:
    """Give each tail, which is no root, the least of its parent and its heads. Return edges from the others to that.

    Both columns are overwritten.
    """
    size = _small_star(parents, first, tails, heads)
    return tails[:size], heads[:size]


@kernel
def _small_star(parents: Vertices, first: int, tails: Vertices, heads: Vertices) -> int:
    for i in range(len(tails)):
        row = np.uint64(tails[i] - first)
        parents[row], heads[i] = min(parents[row], heads[i]), max(parents[row], heads[i])
    size = np.uint64(0)
    for i in range(len(tails)):
        other, least = heads[i], parents[np.uint64(tails[i] - first)]
        tails[size], heads[size] = other, least
        size += np.uint64(other != least)
    return int(size)


def unite(parents: Vertices, first: int, links: Links) -> Links:
    """Join the trees at the ends of each link, as far as the interval reaches. Return the links that are left to do.

    This is Rem's union-find, which stops once both ends lie below the interval.
    """
    out = np.empty(len(links), np.uint64)
    return out[: _unite(parents, first, links, out)]


@kernel
def _unite(parents: Vertices, first: int, links: Links, out: Links) -> int:
    size = 0
    for link in links:
        tail, head = np.uint32(link >> HALF), np.uint32(link)
        while tail >= first and tail != head:
            row = np.uint64(tail - first)
            parent = parents[row]
            parents[row] = min(parent, head)
            tail, head = (head, head) if parent == tail else (max(parent, head), min(parent, head))
        if tail != head:
            out[size] = _link(tail, head)
            size += 1
    return size


@kernel
def flatten(parents: Vertices, first: int) -> None:
    """Point each vertex at its root, or at its first ancestor below the interval. A parent comes before its child."""
    for row in range(len(parents)):
        parent = parents[row]
        parents[row] = parents[np.uint64(parent - first if parent >= first else row)]


@step
def _word_and_bit(vertex: Integer) -> tuple[Integer, Integer]:
    return np.uint64(vertex) >> np.uint64(6), np.uint64(1) << (np.uint64(vertex) & np.uint64(63))


@kernel
def unmarked_parents(parents: Vertices, first: int, marks: Marks, out: Vertices) -> int:
    """List the rows whose parents are below the interval, and have no mark. Return their number."""
    size = np.uint64(0)
    for row in range(len(parents)):
        word, bit = _word_and_bit(min(parents[row], first))
        out[size] = row
        size += np.uint64((parents[row] < first) & (marks[word] & bit == 0))
    return int(size)


@kernel
def set_marks(marks: Marks, vertices: Vertices, marked: bool) -> int:
    """Mark or unmark vertices. Move those for which that is a change to the front, and return their number."""
    size = np.uint64(0)
    for vertex in vertices:
        word, bit = _word_and_bit(vertex)
        vertices[size] = vertex
        size += np.uint64((marks[word] & bit != 0) != marked)
        marks[word] = marks[word] | bit if marked else marks[word] & ~bit
    return int(size)


@kernel
def number_components(roots: Vertices, first: int, count: int, numbers: NDArray[np.int64]) -> int:
    """Fill an interval of `numbers`, given those before it, in which `count` components began. Return the new count."""
    for row in range(len(roots)):
        is_root = roots[row] == first + row
        numbers[first + row] = count if is_root else numbers[roots[row]]
        count += is_root
    return count
