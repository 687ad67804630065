"""Orders the vertices of an undirected graph for elimination: trees and chains first, then by nested dissection.

Eliminating a vertex joins its neighbours to each other. Up to degree 3 that adds no more edges than it removes, so such
vertices are *folded* away first. The rest is cut by a separator, which goes last, and each piece is cut in turn.
"""

import math

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs.host.rows import from_edges
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.hierarchy.host.separators import (
    OPEN,
    SETTLED,
    Workspace,
    breadth_first,
    new_workspace,
    settle_separator,
)
from coresift.kernels.jit import inner, kernel
from coresift.kernels.jobs import spread_range
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, U32Array, Vertices

FOLDED_DEGREES = (2, 3)  # in turn: trees and chains, and then junctions of three
MIN_FOLDED_SHARE = 0.03  # of the vertices that are left: a round that folds fewer is the last of its degree
SMALL_CELL = 3  # vertices, whose order does not matter
CUT_SECONDS = 2e-7  # for each vertex of a cell
SMALL_SEPARATOR = 3  # times √n. A planar graph has one below that (Lipton and Tarjan), and roads far smaller ones


def elimination_order(rows: MutableCSR, only_if_small: bool, thread_pool: ThreadPool) -> Vertices | None:
    """Return the vertices in the order of their elimination, which is the same on any threads.

    With `only_if_small`, return None as soon as a separator turns out to be large.
    """
    left = np.arange(len(rows.begin), dtype=np.uint32)
    max_size = SMALL_SEPARATOR * math.isqrt(len(left)) if only_if_small else len(left)
    folded = []
    for max_degree in FOLDED_DEGREES:
        while len(left):
            is_folded, rows = _fold(rows, max_degree, thread_pool)
            folded.append(left[is_folded])
            left = left[~is_folded]
            thread_pool.tick(0)
            if len(folded[-1]) < MIN_FOLDED_SHARE * len(left):
                break
    order = _dissect(rows, max_size, thread_pool)
    return None if order is None else np.concatenate([*folded, left[order]])


def _fold(rows: MutableCSR, max_degree: int, thread_pool: ThreadPool) -> tuple[NDArray[np.bool_], MutableCSR]:
    """Eliminate vertices of low degree, no two of them neighbours. Return their mask, and the graph of the others.

    A chain loses every other vertex in a round, which keeps the elimination tree low.
    """
    is_folded = np.zeros(len(rows.begin), np.bool_)
    new_index = np.empty(len(rows.begin), np.uint32)
    n = _choose_folded(rows, max_degree, is_folded, new_index)
    tails, heads = np.empty((2, len(rows.targets) // 2), np.uint32)
    m = _edges_left(rows, is_folded, new_index, tails, heads)
    return is_folded, from_edges(n, tails[:m], heads[:m], False, thread_pool).forward


@kernel
def _choose_folded(rows: MutableCSR, max_degree: int, is_folded: NDArray[np.bool_], new_index: Vertices) -> int:
    """Mark the vertices to fold, number the others, and return how many those are."""
    left = 0
    for v in range(len(is_folded)):
        folds = np.int64(rows.end[v] - rows.begin[v]) <= max_degree
        if folds:
            for arc in range(rows.begin[v], rows.end[v]):
                folds &= not is_folded[rows.targets[arc]]
        is_folded[v] = folds
        new_index[v] = left
        left += not folds
    return left


@kernel
def _edges_left(
    rows: MutableCSR, is_folded: NDArray[np.bool_], new_index: Vertices, tails: Vertices, heads: Vertices
) -> int:
    """List the edges that stay, and those between the neighbours of each folded vertex. Return their number."""
    m = 0
    for v in range(len(is_folded)):
        for arc in range(rows.begin[v], rows.end[v]):
            u = rows.targets[arc]
            if is_folded[v]:
                for earlier in range(rows.begin[v], arc):
                    tails[m], heads[m] = new_index[rows.targets[earlier]], new_index[u]
                    m += 1
            elif u < v and not is_folded[u]:
                tails[m], heads[m] = new_index[u], new_index[v]
                m += 1
    return m


def _dissect(rows: MutableCSR, max_size: int, thread_pool: ThreadPool) -> Vertices | None:
    """Return a nested dissection order, or None if a separator has over `max_size` vertices.

    A cell is a slice of the order. ``sizes[i]`` is the size of the cell that starts at i and is still to be cut, or 0.
    """
    n = len(rows.begin)
    order, sizes = np.arange(n, dtype=np.uint32), np.zeros(n, np.uint32)
    work = new_workspace(n)
    _first_cells(rows, order, sizes, work)
    too_large = np.zeros(1, np.bool_)
    while len(starts := np.flatnonzero(sizes)):

        def cut(first: int, last: int, starts: I64Array = starts) -> None:
            _cut_cells(rows, starts[first:last], max_size, order, sizes, work, too_large)

        spread_range(thread_pool, len(starts), CUT_SECONDS * int(sizes.sum()), cut)
        if too_large[0]:
            return None
    return order


@inner
def _regroup(rows: MutableCSR, first: int, last: int, order: Vertices, sizes: U32Array, work: Workspace) -> None:
    """Rearrange a slice of the order into the connected cells of its open vertices, and then the settled ones."""
    filled, settled = first, last
    sizes[first] = 0
    for v in order[first:last]:
        if work.state[v] == SETTLED:
            settled -= 1
            work.queue[settled] = v
        elif work.state[v] == OPEN:
            size = breadth_first(rows, int(np.int64(v)), work.state, work.queue[filled:last])
            sizes[filled] = size if size > SMALL_CELL else 0
            filled += size
    for i in range(first, last):
        order[i] = work.queue[i]
        work.state[order[i]] = OPEN if i < settled else SETTLED


@kernel
def _first_cells(rows: MutableCSR, order: Vertices, sizes: U32Array, work: Workspace) -> None:
    if len(order):
        _regroup(rows, np.int64(0), len(order), order, sizes, work)  # type: ignore[arg-type]


@kernel
def _cut_cells(
    rows: MutableCSR,
    starts: I64Array,
    max_size: int,
    order: Vertices,
    sizes: U32Array,
    work: Workspace,
    too_large: NDArray[np.bool_],
) -> None:
    for first in starts:
        last = first + sizes[first]
        if not settle_separator(rows, order[first:last], first, work, max_size):
            too_large[0] = True
            return
        _regroup(rows, first, last, order, sizes, work)
