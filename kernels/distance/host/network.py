"""The network of a transportation problem, and heaps of the moves that its flows allow.

An *arc* joins a row to a centre. A *move* takes flow from one arc of a row to another, and so from one centre to
another. `transport` needs the cheapest move between two centres again and again, so each ordered pair of centres keeps
its moves in a pairing heap. A move whose arc has lost its flow stays there until it reaches the top.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.distance.centres import AssignmentArcs, Labels
from coresift.kernels.jit import Integer, inner, kernel, step
from coresift.kernels.types import F64Array, I64Array

Links = NDArray[np.int32]

USED, FREE, PATHS = range(3)  # indices in `Moves.state`
CHILD, SIBLING, FROM, TO = range(4)  # columns of `Moves.links`


class Network(NamedTuple):
    """The arcs between rows and centres, each with its cost and its flow.

    Row i has the arcs from ``starts[i]`` up to ``starts[i + 1]``, and also its best arc, at ``starts[-1] + i``.
    """

    rows: Labels
    centres: Labels
    costs: F64Array
    flows: F64Array
    starts: I64Array


class Moves(NamedTuple):
    """A pairing heap of moves for each ordered pair of centres. Moves are numbered from 1, so that 0 means none."""

    roots: Links
    """For each pair: the top of its heap; 0 if there never was a move, and −1 if none is left."""
    lengths: F64Array
    """For each pair: a lower bound on its cheapest move, which spares most looks into the heaps."""
    neighbours: Links
    """For each centre, in its first `degrees` entries: the centres to which it ever had a move."""
    degrees: Links
    keys: F64Array
    """Each move's change in cost. In a bottleneck problem, the cost of the arc that it moves to."""
    links: Links
    """Each move's first child and next sibling in its heap, and the arcs that it goes from and to."""
    state: I64Array
    """The moves allocated, the head of the list of freed ones, and the augmenting paths that are still allowed."""


@kernel
def _count_starts(rows: Labels, starts: I64Array) -> None:
    for row in rows:
        starts[row + 1] += 1
    for row in range(1, len(starts)):
        starts[row] += starts[row - 1]


def build_network(arcs: AssignmentArcs, factors: F64Array | None) -> Network:
    """Return a network without flows. Each row's costs are multiplied by its factor, if there are `factors`."""
    n = len(arcs.labels)
    rows = np.append(arcs.other_rows, np.arange(n, dtype=np.uint32))
    costs = np.append(arcs.other_costs, arcs.costs)
    if factors is not None:
        costs = costs * factors[rows]
    starts = np.zeros(n + 1, np.int64)
    _count_starts(arcs.other_rows, starts)
    return Network(rows, np.append(arcs.other_centres, arcs.labels), costs, np.zeros(len(rows)), starts)


@step
def _meld(moves: Moves, a: Integer, b: Integer) -> Integer:
    """Join two heaps, either of which may be empty, and return the new top."""
    if a <= 0 or b <= 0:
        return max(a, b)
    a, b = (b, a) if moves.keys[np.uint64(b)] < moves.keys[np.uint64(a)] else (a, b)
    moves.links[np.uint64(b), SIBLING] = moves.links[np.uint64(a), CHILD]
    moves.links[np.uint64(a), CHILD] = b
    return a


@inner
def remove_top(moves: Moves, top: Integer) -> int:
    """Free the top of a heap, meld its children in two passes, and return the new top, or −1."""
    links = moves.links
    a = np.int64(links[top, CHILD])
    links[top, SIBLING] = moves.state[FREE]
    moves.state[FREE] = top
    pairs = 0  # the head of a list of the melded pairs
    while a:
        b = np.int64(links[a, SIBLING])
        rest = np.int64(links[b, SIBLING]) if b else np.int64(0)
        pair = _meld(moves, a, b)
        links[pair, SIBLING] = pairs
        pairs = pair
        a = rest
    root = -1
    while pairs:
        later = int(links[pairs, SIBLING])
        root = _meld(moves, root, pairs)
        pairs = later
    return root


@inner
def add_moves(net: Network, moves: Moves, arc: Integer, bottleneck: bool) -> bool:
    """Add the moves from an arc that now has flow to the other arcs of its row. Return whether they all fitted."""
    row, here = net.rows[arc], net.centres[arc]
    state = moves.state
    for index in range(net.starts[row], net.starts[row + 1] + 1):
        other = index if index < net.starts[row + 1] else net.starts[-1] + row
        if other == arc:
            continue
        there = net.centres[other]
        move = state[FREE]
        if move:
            state[FREE] = moves.links[move, SIBLING]
        elif state[USED] + 1 < len(moves.keys):
            move = state[USED] = state[USED] + 1
        else:
            return False
        moves.keys[move] = net.costs[other] - (0.0 if bottleneck else net.costs[arc])
        moves.links[move, CHILD] = 0
        moves.links[move, FROM], moves.links[move, TO] = arc, other
        if not moves.roots[here, there]:
            moves.neighbours[here, moves.degrees[here]] = there
            moves.degrees[here] += 1
        moves.roots[here, there] = _meld(moves, np.int64(moves.roots[here, there]), move)
        moves.lengths[here, there] = moves.keys[moves.roots[here, there]]
    return True


@kernel
def _add_all_moves(net: Network, moves: Moves, bottleneck: bool) -> None:
    for arc in range(len(net.flows)):
        if net.flows[arc] > 0 and net.starts[net.rows[arc]] < net.starts[net.rows[arc] + 1]:
            add_moves(net, moves, arc, bottleneck)


def build_moves(net: Network, k: int, n_moves: int, paths: int, bottleneck: bool) -> Moves:
    """Return heaps of the `n_moves` moves that the flows allow, with capacity for as many again."""
    capacity = 2 * n_moves + 16 * k
    moves = Moves(
        roots=np.zeros((k, k), np.int32),
        lengths=np.empty((k, k)),
        neighbours=np.empty((k, k), np.int32),
        degrees=np.zeros(k, np.int32),
        keys=np.empty(capacity),
        links=np.empty((capacity, 4), np.int32),
        state=np.array([0, 0, paths]),
    )
    _add_all_moves(net, moves, bottleneck)
    return moves
