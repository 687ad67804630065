"""Gives the arcs of a contracted graph their lengths, and drops those that no shortest path needs.

These are the basic and the perfect customization of Dibbelt, Strasser and Wagner (JEA 2016). Both visit each triangle
of a vertex v and two ancestors that it is joined to. The first goes up the tree, and finds the shortest paths through
lower vertices. The second goes down, and finds the arcs that a path through a higher vertex can replace.
"""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.hardware import ThreadPool
from coresift.kernels.hierarchy import Hierarchy, Tree, is_whole
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.sparse import COO, CSR
from coresift.kernels.types import F64Array, Vertices
from coresift.kernels.vectors import one

TRIANGLES_PER_RETURN = 20_000_000  # about 0.1 s between chances to stop
MIN_GATED = 16  # vertices: a smaller subtree is swept in about the time that its gates take to check
MAX_EXACT_FLOAT32 = 2**24


class Metric(NamedTuple):
    """For each arc of a contracted graph in one direction, its length, and whether a sweep can do without it."""

    lengths: F64Array
    is_dropped: NDArray[np.bool_]


def customize(
    tree: Tree, arcs: CSR, edges: COO, directed: bool, weight: F64Array, thread_pool: ThreadPool
) -> Hierarchy:
    """`edges` are the graph's, with their lengths and in the tree's numbers. They may have loops and repeats."""
    up = _new_metric(arcs)
    down = _new_metric(arcs) if directed else up
    _enter_edges(arcs, edges, up.lengths, down.lengths)
    work = np.cumsum(arcs.counts**2 // 2 + 1)
    cuts = np.searchsorted(work, np.arange(0, work[-1], TRIANGLES_PER_RETURN)).tolist()
    runs = list(itertools.pairwise([*cuts, arcs.n]))
    for first, last in reversed(runs):
        _through_lower(arcs, first, last, directed, up.lengths, down.lengths)
        thread_pool.tick(0)
    for first, last in runs:
        _through_higher(arcs, first, last, directed, up, down)
        thread_pool.tick(0)

    upward = _needed(arcs, up)
    downward = _needed(arcs, down) if directed else upward
    # A distance is at most that through the root, and at most the longest climb and descent.
    longest = float((_longest_climbs(upward, tree) + _longest_climbs(downward, tree)).min())
    dtype = np.float32 if longest < MAX_EXACT_FLOAT32 and is_whole(edges.values) else np.float64
    upward = _by_depth(upward, tree, dtype)
    downward = _by_depth(downward, tree, dtype) if directed else upward
    return Hierarchy(tree, weight, upward, downward, _by_depth(_gates(arcs, tree), tree, dtype), longest)


def _new_metric(arcs: CSR) -> Metric:
    return Metric(np.full(len(arcs.columns), np.inf), np.zeros(len(arcs.columns), np.bool_))


@step
def _find(columns: Vertices, arc: Integer, head: Integer) -> Integer:
    """Return the arc to `head`, which is `arc` or an earlier one of its row."""
    while columns[np.uint64(arc)] != head:
        arc -= 1
    return arc


@kernel
def _enter_edges(arcs: CSR, edges: COO, up: F64Array, down: F64Array) -> None:
    for edge in range(len(edges.rows)):
        tail, head = edges.rows[edge], edges.columns[edge]
        if tail != head:
            arc = _find(arcs.columns, arcs.offsets[max(tail, head) + 1] - 1, min(tail, head))
            lengths = up if tail > head else down
            lengths[arc] = min(lengths[arc], edges.values[edge])


@kernel
def _through_lower(arcs: CSR, first: int, last: int, directed: bool, up: F64Array, down: F64Array) -> None:
    """Shorten the arcs between the ancestors of some vertices by the paths through those vertices."""
    offsets, columns, _ = arcs
    for v in range(last - 1, first - 1, -1):
        for to_middle in range(offsets[v] + 1, offsets[v + 1]):
            across = offsets[columns[to_middle] + 1] - 1
            from_middle, up_to_middle = down[to_middle], up[to_middle]
            for to_top in range(to_middle - 1, offsets[v] - 1, -1):
                across = _find(columns, across, columns[np.uint64(to_top)])
                side, base = np.uint64(to_top), np.uint64(across)
                up[base] = min(one(up, base), from_middle + one(up, side))
                if directed:
                    down[base] = min(one(down, base), one(down, side) + up_to_middle)


@step
def _offer(metric: Metric, arc: Integer, one_leg: float, other_leg: float) -> None:
    """Shorten an arc to a path of two legs. If that is no longer than the arc, drop it.

    Both legs must count in the sum, or two arcs whose heads are 0 apart could each be dropped for the other.
    """
    through = one_leg + other_leg
    metric.is_dropped[arc] |= (through <= metric.lengths[arc]) & (max(one_leg, other_leg) < through)
    metric.lengths[arc] = min(one(metric.lengths, arc), through)


@kernel
def _through_higher(arcs: CSR, first: int, last: int, directed: bool, up: Metric, down: Metric) -> None:
    """Make the arcs of some vertices as short as their ends are apart. Those of their ancestors are so already."""
    offsets, columns, _ = arcs
    for v in range(first, last):
        for to_middle in range(offsets[v] + 1, offsets[v + 1]):
            across = offsets[columns[to_middle] + 1] - 1
            for to_top in range(to_middle - 1, offsets[v] - 1, -1):
                across = _find(columns, across, columns[np.uint64(to_top)])
                short, side, base = np.uint64(to_middle), np.uint64(to_top), np.uint64(across)
                _offer(up, side, up.lengths[short], up.lengths[base])
                _offer(up, short, up.lengths[side], down.lengths[base])
                if directed:
                    _offer(down, side, down.lengths[short], down.lengths[base])
                    _offer(down, short, down.lengths[side], up.lengths[base])


def _needed(arcs: CSR, metric: Metric) -> CSR:
    kept = np.flatnonzero(~metric.is_dropped & (metric.lengths < np.inf))
    return CSR(np.searchsorted(kept, arcs.offsets), arcs.columns.take(kept), metric.lengths.take(kept))


def _gates(arcs: CSR, tree: Tree) -> CSR:
    """Return the arcs of the vertices that have a sibling and a large subtree. They lead to all its neighbours."""
    sizes = tree.end - np.arange(arcs.n)
    is_gated = (sizes >= MIN_GATED) & (sizes + 1 < sizes.take(tree.parent))
    counts = arcs.counts
    return CSR(np.append(0, np.cumsum(counts * is_gated)), arcs.columns[is_gated.repeat(counts)], arcs.values)


def _by_depth(arcs: CSR, tree: Tree, dtype: type) -> CSR:
    return CSR(arcs.offsets, tree.depth.take(arcs.columns), arcs.values.astype(dtype, copy=False))


def _longest_climbs(arcs: CSR, tree: Tree) -> F64Array:
    """Return the greatest length of a shortest climb to a root, which may be infinite, and that of any climb."""
    climbs = np.zeros((arcs.n, 2))
    _measure_climbs(arcs, tree.depth, climbs)
    return np.array([climbs[:, 0].max(), climbs[:, 1].max()])


@kernel
def _measure_climbs(arcs: CSR, depth: Vertices, climbs: F64Array) -> None:
    for v in range(len(depth)):
        shortest, longest = np.inf if depth[v] else 0.0, 0.0
        for arc in range(arcs.offsets[v], arcs.offsets[v + 1]):
            shortest = min(shortest, arcs.values[arc] + climbs[arcs.columns[arc], 0])
            longest = max(longest, arcs.values[arc] + climbs[arcs.columns[arc], 1])
        climbs[v, 0], climbs[v, 1] = shortest, longest
