"""Numbers the vertices so that neighbours in the numbering are near in the graph.

Sources near each other arrive at a vertex in the same few levels, so a batch visits it fewer times; and vertices near
each other are in the frontier together, so they share cache lines.

In a small world, plain BFS order from a hub does this best: it puts each vertex beside its siblings. In a deep graph a
BFS level is a long thin ring, so there the order is cut into balls instead.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs import BATCH, Adjacency
from coresift.kernels.bfs.host.rows import inverse, prefetch_row
from coresift.kernels.jit import kernel
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import F64Array, I64Array, Vertices
from coresift.kernels.vectors import one

DEEP = 8  # the mean depth at which balls began to win, over web, random, geometric and road graphs
TILE = 64  # vertices that the CPU backend handles together
DETOUR_ARCS = 64  # for each vertex of a ball, the arcs that it may follow through earlier balls to stay round


class Order(NamedTuple):
    """An order of the vertices, and the BFS forest that it came from."""

    vertices: Vertices
    """All of them, in their new order."""
    tree: Vertices
    """For each vertex, the number of its BFS tree. In an undirected graph, a tree is a component."""
    depth: Vertices
    totals: I64Array
    """For each tree: the number of its vertices and of their arcs, and the sum of their depths."""


def forest(graph: Adjacency) -> Order:
    """Return the order of a BFS that starts each tree at the vertex of highest degree that is left.

    It follows arcs backward. Siblings then have an arc to the same vertex, and so are alike as sources.
    """
    degrees = np.minimum(graph.backward.degrees, 0xFFFF).astype(np.uint16)
    vertices, tree, depth = np.zeros((3, graph.n), np.uint32)
    found = Order(vertices, tree, depth, np.empty((graph.n, 3), np.int64))
    trees = _breadth_first(graph.backward, np.argsort(~degrees, kind="stable"), np.zeros(graph.n, np.bool_), found)
    return found._replace(totals=found.totals[:trees])


def depths_from(rows: MutableCSR, root: int) -> F64Array:
    """Return the hops from one vertex. Those out of reach are infinite."""
    met = np.zeros(len(rows.begin), np.bool_)
    vertices, tree, depth = np.zeros((3, len(met)), np.uint32)
    _breadth_first(rows, np.array([root]), met, Order(vertices, tree, depth, np.empty((1, 3), np.int64)))
    return np.where(met, depth, np.inf)


def locality_order(graph: Adjacency) -> Order:
    """Return the order in which to number the vertices for a search. See the top of this file."""
    rows = graph.backward
    trees = forest(graph)
    vertices = trees.vertices
    if trees.depth.mean() >= DEEP:
        vertices = _balls(rows, vertices, BATCH, trees.tree)
        vertices = _balls(rows, vertices, TILE, inverse(vertices) // np.uint32(BATCH))
    return trees._replace(vertices=_by_degree_in_tiles(rows, vertices))


def arrival_order(graph: Adjacency) -> Vertices:
    """Return a BFS order along the arcs of a directed graph.

    Siblings then have an arc from the same vertex, so a search reaches them together. As sources they are not alike.
    """
    turned = graph._replace(forward=graph.backward, backward=graph.forward)
    return _by_degree_in_tiles(graph.backward, forest(turned).vertices)


def _by_degree_in_tiles(rows: MutableCSR, vertices: Vertices) -> Vertices:
    """Put equal degrees together within each tile, which makes the loops over arcs predictable."""
    keys = np.arange(len(vertices)) // TILE << 38 | np.minimum(rows.degrees.take(vertices), 63) << 32 | vertices
    return np.sort(keys).astype(np.uint32)


@kernel
def _breadth_first(rows: MutableCSR, roots: I64Array, met: NDArray[np.bool_], found: Order) -> int:
    """Fill in `found`, with a tree from each of the `roots` that is not yet `met`. Return the number of trees."""
    queue, tree, depth, totals = found
    done = size = trees = 0
    for root in roots:
        if met[root]:
            continue
        met[root] = True
        tree[root] = trees
        queue[size] = root
        first = size
        size += 1
        while done < size < len(queue):
            prefetch_row(rows, queue, done, size)
            v = queue[done]
            done += 1
            for arc in range(rows.begin[v], rows.end[v]):
                u = rows.targets[arc]
                if not met[u]:
                    met[u] = True
                    tree[u], depth[u] = trees, depth[v] + 1
                    queue[size] = u
                    size += 1
        arcs = depths = 0
        for v in queue[first:size]:
            arcs = arcs + one(rows.end, v) - one(rows.begin, v)
            depths += depth[v]
        totals[trees, 0], totals[trees, 1], totals[trees, 2] = size - first, arcs, depths
        trees += 1
    return trees


def _balls(rows: MutableCSR, centres: Vertices, size: int, region: Vertices) -> Vertices:
    """Reorder `centres` into balls of `size` vertices, each grown within one region from the first one not taken."""
    order, met_from = np.zeros((2, len(centres)), np.uint32)
    taken = np.zeros(len(centres), np.bool_)
    queue = np.empty(len(centres), np.int64)
    _grow(rows, centres, size, region, taken, met_from, queue, order)
    return order


@kernel
def _grow(
    rows: MutableCSR,
    centres: Vertices,
    size: int,
    region: Vertices,
    taken: NDArray[np.bool_],
    met_from: Vertices,
    queue: I64Array,
    order: Vertices,
) -> None:
    """Fill in `order` with a BFS from each centre that is not yet taken, until its ball is full.

    A search may pass through the vertices of earlier balls, which the queue holds as ``~v``, for as long as its budget
    of `detours` lasts. `met_from` has 1 + the last centre whose search met each vertex.
    """
    count = detours = 0
    for centre in centres:
        if taken[centre]:
            continue
        if count % size == 0:
            detours = DETOUR_ARCS * size
        taken[centre] = True
        met_from[centre] = centre + 1
        order[count] = queue[0] = centre
        count += 1
        done, waiting = 0, 1
        while done < waiting and count % size:
            v = max(queue[done], ~queue[done])
            detour = int(np.int64(rows.end[v] - rows.begin[v])) if queue[done] < 0 else 0
            done += 1
            if detour > detours:
                continue
            detours -= detour
            for arc in range(rows.begin[v], rows.end[v]):
                u = rows.targets[arc]
                if met_from[u] == centre + 1 or region[u] != region[centre]:
                    continue
                queue[waiting] = ~np.int64(u) if taken[u] else np.int64(u)
                met_from[u] = centre + 1
                waiting += 1
                if not taken[u]:
                    taken[u] = True
                    order[count] = u
                    count += 1
                    if count % size == 0:
                        break
