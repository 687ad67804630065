"""The transportation problem with few sinks: successive shortest paths between the centres.

Each row sits where it pays least under the centres' prices. An edge from one centre to another is the cheapest move of
a row between them, kept in a pairing heap. A path from a centre with too much to one with too little moves those rows,
and raises the prices so that each row still pays least where it sits. One more node, the sink, takes from each centre
between its bounds; a centre's price is above the sink's only at its upper bound, and below only at its lower.
"""

import enum
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.distance.centres import Arcs, Labels
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.heap import Heap, new_heap, offer, pop
from coresift.kernels.jit import Integer, inner, kernel, step
from coresift.kernels.types import F64Array, I64Array

EDGES_PER_RETURN = 10_000_000  # about 0.1 s
DUST = 1e-13  # of the whole supply: what rounding can leave of real amounts
MOST_PATHS = 50  # for each arc and centre, with real amounts, of which a path may carry ever so little

Links = NDArray[np.int32]


class Outcome(enum.IntEnum):
    SOLVED = 0
    WIDEN = 1
    """The arcs at hand do not suffice."""
    CROWDED = 2
    """The heaps have no room left. The flows and prices are sound, but some moves are not listed."""
    PAUSED = 3


SOLVED, WIDEN, CROWDED, PAUSED = map(int, Outcome)
USED, FREE, PATHS = range(3)  # places in _Moves.state
CHILD, SIBLING, FROM, TO = range(4)  # places in a node of _Moves.links


class Network(NamedTuple):
    """Row i's arcs are those from ``starts[i]`` up to ``starts[i + 1]``, and its best, which follow all of those."""

    rows: Labels
    centres: Labels
    costs: F64Array
    flows: F64Array
    starts: I64Array


class _Moves(NamedTuple):
    """Nodes count from 1."""

    roots: Links
    """For each pair of centres: 0 if there never was a move, and −1 if none is left."""
    lengths: F64Array
    """For each pair: at most its cheapest move, which spares most looks into the heaps."""
    neighbours: Links
    degrees: Links
    keys: F64Array
    links: Links
    state: I64Array


class _Nodes(NamedTuple):
    lowest: F64Array
    highest: F64Array
    prices: F64Array
    supplies: F64Array
    """Of the rows."""
    raised: F64Array
    taken: F64Array
    """By the sink."""
    excess: F64Array
    distances: F64Array
    parents: I64Array
    moves: I64Array
    """By which each was reached; 0 to or from the sink."""
    left: I64Array
    """The arc from which that move takes its row."""
    reached: I64Array
    heap: Heap


@step
def _meld(moves: _Moves, a: Integer, b: Integer) -> Integer:
    if a <= 0 or b <= 0:
        return max(a, b)
    a, b = (b, a) if moves.keys[np.uint64(b)] < moves.keys[np.uint64(a)] else (a, b)
    moves.links[np.uint64(b), SIBLING], moves.links[np.uint64(a), CHILD] = moves.links[np.uint64(a), CHILD], b
    return a


@inner
def _without_top(moves: _Moves, top: Integer) -> int:
    links, pairs, a = moves.links, 0, np.int64(moves.links[top, CHILD])
    links[top, SIBLING], moves.state[FREE] = moves.state[FREE], top
    while a:
        b = np.int64(links[a, SIBLING])
        rest = np.int64(links[b, SIBLING]) if b else np.int64(0)
        pair = _meld(moves, a, b)
        links[pair, SIBLING], pairs, a = pairs, pair, rest
    root = -1
    while pairs:
        later = int(links[pairs, SIBLING])
        root, pairs = _meld(moves, root, pairs), later
    return root


@inner
def _list_moves(net: Network, moves: _Moves, arc: Integer, bottleneck: bool) -> bool:
    """List the moves of a row from an arc that now has flow. Return whether they fitted."""
    row, here, state = net.rows[arc], net.centres[arc], moves.state
    for place in range(net.starts[row], net.starts[row + 1] + 1):
        other = place if place < net.starts[row + 1] else net.starts[-1] + row
        if other == arc:
            continue
        node, there = state[FREE], net.centres[other]
        if node:
            state[FREE] = moves.links[node, SIBLING]
        elif state[USED] + 1 < len(moves.keys):
            node = state[USED] = state[USED] + 1
        else:
            return False
        moves.keys[node] = net.costs[other] - (0.0 if bottleneck else net.costs[arc])
        moves.links[node, CHILD], moves.links[node, FROM], moves.links[node, TO] = 0, arc, other
        if not moves.roots[here, there]:
            moves.neighbours[here, moves.degrees[here]] = there
            moves.degrees[here] += 1
        moves.roots[here, there] = _meld(moves, np.int64(moves.roots[here, there]), node)
        moves.lengths[here, there] = moves.keys[moves.roots[here, there]]
    return True


@kernel
def _list_all(net: Network, moves: _Moves, bottleneck: bool) -> None:
    for arc in range(len(net.flows)):
        if net.flows[arc] > 0 and net.starts[net.rows[arc]] < net.starts[net.rows[arc] + 1]:
            _list_moves(net, moves, arc, bottleneck)


@kernel
def _start(net: Network, nodes: _Nodes) -> None:
    sink, others = len(nodes.lowest), net.starts[-1]
    for row in range(len(net.starts) - 1):
        nodes.excess[net.centres[others + row]] += net.flows[others + row]
    for j in range(sink):
        price, held = nodes.prices[j] - nodes.prices[sink], nodes.excess[j]
        taken = nodes.highest[j] if price > 0 else nodes.lowest[j] if price < 0 else held
        nodes.taken[j] = min(max(taken, nodes.lowest[j]), nodes.highest[j])
        nodes.excess[j] -= nodes.taken[j]
        nodes.excess[sink] -= nodes.excess[j]


@step
def _relax(
    nodes: _Nodes, sizes: tuple[int, int], a: int, b: Integer, move: Integer, length: float, bottleneck: bool
) -> tuple[int, int]:
    """`sizes` are those of the heap and of the list of the reached."""
    distance = (
        max(nodes.distances[a], length)
        if bottleneck
        else nodes.distances[a] + max(length + nodes.prices[b] - nodes.prices[a], 0.0)
    )
    if distance >= nodes.distances[b]:
        return sizes
    nodes.reached[sizes[1]] = b
    reached = sizes[1] + (nodes.distances[b] == np.inf)
    nodes.distances[b], nodes.parents[b], nodes.moves[b] = distance, a, move
    return offer(nodes.heap, sizes[0], b, distance), reached


@step
def _search(
    net: Network, moves: _Moves, nodes: _Nodes, source: int, slack: float, dust: float, bottleneck: bool
) -> tuple[int, int]:
    """Return the nearest node that lacks something, or −1 if prices would have to part by more than `slack`; and the
    number of edges seen. Prices rise as far as they may."""
    sink, target, ceiling, floor, far, edges = len(nodes.lowest), -1, np.inf, 0.0, 0.0, 0
    nodes.distances[source], nodes.reached[0] = 0.0, source
    sizes = offer(nodes.heap, 0, source, 0.0), 1
    while sizes[0]:
        a, sizes = pop(nodes.heap, sizes[0]), (sizes[0] - 1, sizes[1])
        far = nodes.distances[a]
        if far > ceiling + floor:
            floor = np.inf
            for b in range(sink):
                floor = min(floor, nodes.raised[b])
            if far > ceiling + floor:
                break
        if nodes.excess[a] < -dust:
            target = a
            break
        if a == sink:
            for b in range(sink):
                if nodes.taken[b] > nodes.lowest[b]:
                    sizes = _relax(nodes, sizes, a, b, 0, 0.0, bottleneck)
            continue
        ceiling, edges = min(ceiling, slack - nodes.raised[a] + far), edges + moves.degrees[a] + 1
        if nodes.taken[a] < nodes.highest[a]:
            sizes = _relax(nodes, sizes, a, sink, 0, 0.0, bottleneck)
        lengths, base = moves.lengths[a], far - nodes.prices[a]
        for b in moves.neighbours[a, : moves.degrees[a]]:
            at = np.uint64(b)
            if (max(far, lengths[at]) if bottleneck else base + lengths[at] + nodes.prices[at]) >= nodes.distances[at]:
                continue
            top: Integer = np.int64(moves.roots[a, b])
            while top > 0 and net.flows[moves.links[top, FROM]] <= 0:
                top = moves.roots[a, b] = _without_top(moves, top)
            lengths[at] = moves.keys[top] if top > 0 else np.inf
            if top > 0:
                sizes = _relax(nodes, sizes, a, np.int64(b), top, float(moves.keys[top]), bottleneck)
    far = far if target >= 0 else ceiling + floor
    for a in nodes.reached[: sizes[1]]:
        if not bottleneck and nodes.distances[a] < far < np.inf:
            nodes.prices[a] += far - nodes.distances[a]
            nodes.raised[a] += far - nodes.distances[a]
        nodes.distances[a], nodes.heap.slots[a] = np.inf, 0
    return target, edges


@step
def _shorten(net: Network, moves: _Moves, nodes: _Nodes, source: int, b: Integer) -> None:
    """If the path moves the row that it brings to `b` earlier too, bring it straight from there.

    That costs the same, so only rounding chose the detour. But the detour carries no more than the share of the row
    that waits on the way, and leaves such a share behind: with a tiny one, the same path would come up without end.
    """
    nodes.left[b] = moves.links[nodes.moves[b], FROM]
    row, a = net.rows[nodes.left[b]], nodes.parents[b]
    if net.flows[nodes.left[b]] == nodes.supplies[row]:  # it is nowhere else
        return
    while a != source:
        if nodes.moves[a] and net.rows[moves.links[nodes.moves[a], FROM]] == row:
            nodes.left[b], nodes.parents[b] = moves.links[nodes.moves[a], FROM], nodes.parents[a]
        a = nodes.parents[a]


@step
def _augment(net: Network, moves: _Moves, nodes: _Nodes, source: int, target: int, bottleneck: bool) -> bool:
    sink, amount, b, fitted = len(nodes.lowest), min(nodes.excess[source], -nodes.excess[target]), target, True
    while b != source:
        if nodes.moves[b]:
            _shorten(net, moves, nodes, source, b)
        a = nodes.parents[b]
        if nodes.moves[b]:
            amount = min(amount, net.flows[nodes.left[b]])
        else:
            amount = min(amount, nodes.highest[a] - nodes.taken[a] if b == sink else nodes.taken[b] - nodes.lowest[b])
        b = a
    nodes.excess[source] -= amount
    nodes.excess[target] += amount
    b = target
    while b != source:
        a = nodes.parents[b]
        if nodes.moves[b]:
            to = moves.links[nodes.moves[b], TO]
            net.flows[nodes.left[b]] -= amount
            if net.flows[to] <= 0:
                fitted &= _list_moves(net, moves, np.int64(to), bottleneck)
            net.flows[to] += amount
        elif b == sink:
            nodes.taken[a] = (
                nodes.highest[a] if amount == nodes.highest[a] - nodes.taken[a] else nodes.taken[a] + amount
            )
        else:
            nodes.taken[b] = nodes.lowest[b] if amount == nodes.taken[b] - nodes.lowest[b] else nodes.taken[b] - amount
        b = a
    return fitted


@kernel
def _advance(
    net: Network, moves: _Moves, nodes: _Nodes, slack: float, dust: float, bottleneck: bool, budget: int
) -> int:
    """Augment until `budget` edges have been seen, or no more paths are allowed."""
    going = True
    while going:  # the sources take turns, so that prices rise together
        going = False
        for source in range(len(nodes.excess)):
            while nodes.excess[source] > dust * len(nodes.excess):
                target, edges = _search(net, moves, nodes, source, slack, dust, bottleneck)
                if target < 0:
                    return WIDEN
                moves.state[PATHS] -= 1
                if not _augment(net, moves, nodes, source, target, bottleneck):
                    return CROWDED
                going, budget = True, budget - edges
                if budget < 0 or moves.state[PATHS] <= 0:
                    return PAUSED
                if not bottleneck:  # without prices, two that took turns could pass a light row to and fro
                    break
    return SOLVED


@kernel
def _count_starts(rows: Labels, starts: I64Array) -> None:
    for row in rows:
        starts[row + 1] += 1
    for row in range(1, len(starts)):
        starts[row] += starts[row - 1]


def network(arcs: Arcs, factors: F64Array | None) -> Network:
    """The flows are yet to be found."""
    n = len(arcs.labels)
    rows, costs = np.append(arcs.other_rows, np.arange(n, dtype=np.uint32)), np.append(arcs.other_costs, arcs.costs)
    _count_starts(arcs.other_rows, starts := np.zeros(n + 1, np.int64))
    costs = costs if factors is None else costs * factors[rows]
    return Network(rows, np.append(arcs.other_centres, arcs.labels), costs, np.zeros(len(rows)), starts)


def _listed_moves(net: Network, k: int, listed: int, paths: int, bottleneck: bool) -> _Moves:
    """Return heaps of the `listed` moves that the flows allow, with room for as many again."""
    room = 2 * listed + 16 * k
    pairs = np.zeros((k, k), np.int32), np.empty((k, k)), np.empty((k, k), np.int32), np.zeros(k, np.int32)
    moves = _Moves(*pairs, np.empty(room), np.empty((room, 4), np.int32), np.array([0, 0, paths]))
    _list_all(net, moves, bottleneck)
    return moves


def solve(
    net: Network,
    supplies: F64Array,
    lowest: F64Array,
    highest: F64Array,
    prices: F64Array | None,
    slack: float,
    thread_pool: ThreadPool,
    reserve: Callable[[int], None],
) -> bool:
    """Find the cheapest flows, and move the `prices` (of the centres, and the sink last), by which the arcs were
    chosen.

    Return False if that needs arcs beyond their `slack`; the prices are then nearer their goal. Without prices, make
    the highest cost in use as low as can be, from each row's nearest centre. `reserve` is as in `Offer`.

    With whole amounts, each path moves a unit at least. Real amounts get `MOST_PATHS`; should those not suffice, the
    flows place every row but may pass a bound.
    """
    k, others, bottleneck = len(lowest), int(net.starts[-1]), prices is None
    whole = bool((supplies == np.trunc(supplies)).all() and (highest == np.trunc(highest)).all())
    dust = 0.0 if whole else DUST * float(supplies.sum()) / (k + 1)
    own = np.zeros(k + 1) if prices is None else prices.copy()
    raised, taken, excess = np.zeros((3, k + 1))
    parents, via, left, reached = np.zeros((4, k + 2), np.int64)
    path = np.full(k + 1, np.inf), parents, via, left, reached, new_heap(k + 1)
    nodes = _Nodes(lowest, highest, own, supplies, raised, taken, excess, *path)
    net.flows[:others], net.flows[others:] = 0, supplies
    _start(net, nodes)
    paths = 2**62 if whole else MOST_PATHS * (len(net.flows) + k)
    moves, outcome = _listed_moves(net, k, others, paths, bottleneck), PAUSED
    while outcome in (PAUSED, CROWDED) and paths > 0:
        if outcome == CROWDED:  # of moves from arcs that have lost their flow since
            del moves
            listed = int(np.diff(net.starts)[net.rows[net.flows > 0]].sum())
            reserve(listed)
            moves = _listed_moves(net, k, listed, paths, bottleneck)
        outcome = _advance(net, moves, nodes, slack, dust, bottleneck, EDGES_PER_RETURN)
        paths = int(moves.state[PATHS])
        thread_pool.tick(0)
    if prices is not None:
        prices[:] = own - own[k]
    return outcome != WIDEN
