"""Cuts the vertices into tiles of 64 consecutive ones.

A set of vertices is then a list of tiles with one 64-bit word for each, and a level can skip whole tiles.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs import Adjacency
from coresift.kernels.jit import kernel
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, Vertices

TILE_BITS = 6
TILE = 1 << TILE_BITS
# What a vertex costs on top of its arcs, in pulled and in pushed arcs.
PULL_OVERHEAD = 6
PUSH_OVERHEAD = 2


class Tiles(NamedTuple):
    """The graph between tiles, and what it costs to visit them.

    The successors of tile ``t`` are ``successors[start[t]:start[t + 1]]``: itself, and each tile that it has an arc to.
    """

    start: I64Array
    successors: Vertices
    cost: I64Array
    """The cost of pulling every vertex of the tile."""
    heavy: I64Array
    """The tile's vertices of weight above 1, as bits."""
    pull_cost: Vertices
    """For each vertex, padded to whole tiles; likewise `push_cost`."""
    push_cost: Vertices


def tiles_bytes(graph: Adjacency) -> int:
    """A bound on the memory of `tiles_of`."""
    return 32 * graph.n + graph.forward.targets.nbytes


def tile_bits(is_member: NDArray[np.bool_], n: int) -> I64Array:
    """Return a set of some of n vertices as one word for each tile. The mask may end early."""
    padded = np.zeros(-(-n // TILE) * TILE, np.bool_)
    padded[: len(is_member)] = is_member
    return np.packbits(padded, bitorder="little").view(np.int64)


def tiles_of(graph: Adjacency) -> Tiles:
    firsts = np.arange(0, graph.n, TILE)
    count = len(firsts)
    max_links = np.minimum(np.add.reduceat(graph.forward.degrees, firsts) + 1, count).sum()
    start, successors = np.zeros(count + 1, np.int64), np.empty(max_links + 1, np.uint32)
    _link(graph.forward, np.full(count, -1), start, successors)
    pull_cost, push_cost = np.zeros((2, count * TILE), np.uint32)
    pull_cost[: graph.n] = graph.backward.degrees + PULL_OVERHEAD
    push_cost[: graph.n] = graph.forward.degrees + PUSH_OVERHEAD
    cost = pull_cost.reshape(count, TILE).sum(axis=1, dtype=np.int64)
    return Tiles(start, successors, cost, tile_bits(graph.weight > 1, graph.n), pull_cost, push_cost)


@kernel
def _link(rows: MutableCSR, linked_from: I64Array, start: I64Array, successors: Vertices) -> None:
    """Fill in `start` and `successors`. `linked_from` keeps out repeats: it has the last tile that listed each tile."""
    size = 0
    for tile in range(len(linked_from)):
        successors[size] = linked_from[tile] = tile
        size += 1
        for v in range(tile * TILE, min((tile + 1) * TILE, len(rows.begin))):
            for arc in range(rows.begin[v], rows.end[v]):
                other = np.uint32(rows.targets[arc] >> TILE_BITS)
                successors[size] = other
                size += linked_from[other] != tile
                linked_from[other] = tile
        start[tile + 1] = size
