"""The transportation problem with many rows and few centres, by successive shortest paths between the centres.

An edge from one centre to another is the cheapest move of a row between them (see `network`). Each step finds, by
Dijkstra's algorithm, a path from a centre with too much to one with too little. It moves the rows along that path, and
raises the centres' prices. One more node, the sink, takes from each centre an amount between its bounds.

Invariant: each row sits where it pays least under the prices. A centre's price is above the sink's only at its upper
bound, and below only at its lower. So the flows are optimal as soon as no node has an excess.

The *bottleneck* problem makes the highest cost in use least, instead of the sum. It has no prices, and a path is as
long as its longest edge.
"""

import enum
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from coresift.kernels.distance.host.network import FROM, PATHS, TO, Moves, Network, add_moves, build_moves, remove_top
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.heap import Heap, new_heap, offer, pop
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.types import F64Array, I64Array

EDGES_PER_RETURN = 10_000_000  # seen before a return to Python, for progress and Ctrl-C: about 0.1 s
RESIDUE = 1e-13  # the fraction of the whole supply that rounding can leave unplaced, if amounts are not whole
MAX_PATHS = 50  # for each arc and centre, if amounts are not whole: a path may then carry arbitrarily little


class Outcome(enum.IntEnum):
    """Why `_advance` returned."""

    SOLVED = 0
    NEEDS_ARCS = 1
    """The network's arcs do not suffice."""
    HEAPS_FULL = 2
    """The flows and prices are sound, but some moves are not listed."""
    PAUSED = 3


SOLVED, NEEDS_ARCS, HEAPS_FULL, PAUSED = map(int, Outcome)


class _Nodes(NamedTuple):
    """The state of the centres, with the sink last, and of one search for a shortest path among them."""

    lowest: F64Array
    """The least amount that each centre takes."""
    highest: F64Array
    prices: F64Array
    supplies: F64Array
    """The amount of each row."""
    raised: F64Array
    """How distance each price has risen since the arcs were chosen."""
    taken: F64Array
    """The amount that the sink takes from each centre."""
    excess: F64Array
    """What each node holds beyond that; negative if it lacks something."""
    distances: F64Array
    parents: I64Array
    moves: I64Array
    """The move by which each node was reached; 0 for an edge to or from the sink."""
    from_arcs: I64Array
    """The arc from which that move takes its row."""
    reached: I64Array
    """The nodes that the search has reached, and must reset."""
    heap: Heap


@kernel
def _set_excesses(net: Network, nodes: _Nodes) -> None:
    """Find each node's excess while every row is on its best arc, and the sink takes what the prices call for."""
    sink = len(nodes.lowest)
    first_best = net.starts[-1]
    for row in range(len(net.starts) - 1):
        nodes.excess[net.centres[first_best + row]] += net.flows[first_best + row]
    for j in range(sink):
        price = nodes.prices[j] - nodes.prices[sink]
        if price > 0:
            taken = nodes.highest[j]
        elif price < 0:
            taken = nodes.lowest[j]
        else:
            taken = nodes.excess[j]
        nodes.taken[j] = min(max(taken, nodes.lowest[j]), nodes.highest[j])
        nodes.excess[j] -= nodes.taken[j]
        nodes.excess[sink] -= nodes.excess[j]


@step
def _relax(
    nodes: _Nodes, sizes: tuple[int, int], a: int, b: Integer, move: Integer, length: float, bottleneck: bool
) -> tuple[int, int]:
    """Relax the edge from `a` to `b`, as in Dijkstra's algorithm.

    `sizes` has the lengths of the heap and of `nodes.reached`. Return their new values.
    """
    if bottleneck:
        distance = max(nodes.distances[a], length)
    else:
        distance = nodes.distances[a] + max(length + nodes.prices[b] - nodes.prices[a], 0.0)
    if distance >= nodes.distances[b]:
        return sizes
    nodes.reached[sizes[1]] = b
    reached = sizes[1] + (nodes.distances[b] == np.inf)
    nodes.distances[b], nodes.parents[b], nodes.moves[b] = distance, a, move
    return offer(nodes.heap, sizes[0], b, distance), reached


@step
def _shortest_path(
    net: Network, moves: Moves, nodes: _Nodes, source: int, slack: float, residue: float, bottleneck: bool
) -> tuple[int, int]:
    """Search from `source` for the nearest node that lacks something, and raise the prices as far as they may go.

    Return that node, or −1 if two prices would have to move more than `slack` apart to reach it: an arc that the
    network lacks could then matter. Also return the number of edges seen.
    """
    sink = len(nodes.lowest)
    target = -1
    edges = 0
    distance = 0.0
    # The slack allows a search up to `ceiling + floor`. `floor` is a lower bound on the least rise of any price.
    ceiling, floor = np.inf, 0.0
    nodes.distances[source] = 0.0
    nodes.reached[0] = source
    sizes = offer(nodes.heap, 0, source, 0.0), 1
    while sizes[0]:
        a = pop(nodes.heap, sizes[0])
        sizes = sizes[0] - 1, sizes[1]
        distance = nodes.distances[a]
        if distance > ceiling + floor:
            floor = np.inf
            for b in range(sink):
                floor = min(floor, nodes.raised[b])
            if distance > ceiling + floor:
                break
        if nodes.excess[a] < -residue:
            target = a
            break
        if a == sink:
            for b in range(sink):
                if nodes.taken[b] > nodes.lowest[b]:
                    sizes = _relax(nodes, sizes, a, b, 0, 0.0, bottleneck)
            continue
        ceiling = min(ceiling, slack - nodes.raised[a] + distance)
        edges += moves.degrees[a] + 1
        if nodes.taken[a] < nodes.highest[a]:
            sizes = _relax(nodes, sizes, a, sink, 0, 0.0, bottleneck)
        lengths = moves.lengths[a]
        base = distance - nodes.prices[a]
        for b in moves.neighbours[a, : moves.degrees[a]]:
            at = np.uint64(b)
            bound = max(distance, lengths[at]) if bottleneck else base + lengths[at] + nodes.prices[at]
            if bound >= nodes.distances[at]:
                continue
            top: Integer = np.int64(moves.roots[a, b])
            while top > 0 and net.flows[moves.links[top, FROM]] <= 0:
                top = moves.roots[a, b] = remove_top(moves, top)
            lengths[at] = moves.keys[top] if top > 0 else np.inf
            if top > 0:
                sizes = _relax(nodes, sizes, a, np.int64(b), top, float(moves.keys[top]), bottleneck)

    if target < 0:
        distance = ceiling + floor
    for a in nodes.reached[: sizes[1]]:
        if not bottleneck and nodes.distances[a] < distance < np.inf:
            nodes.prices[a] += distance - nodes.distances[a]
            nodes.raised[a] += distance - nodes.distances[a]
        nodes.distances[a], nodes.heap.slots[a] = np.inf, 0
    return target, edges


@step
def _skip_detour(net: Network, moves: Moves, nodes: _Nodes, source: int, b: Integer) -> None:
    """Shorten a path that moves the same row twice, the second time to `b`, to one move of that row.

    That costs the same, so only rounding chose the detour. But the detour carries no more than the share of the row
    that waits on the way, and leaves such a share behind: with a tiny one, the same path would come up without end.
    """
    nodes.from_arcs[b] = moves.links[nodes.moves[b], FROM]
    row = net.rows[nodes.from_arcs[b]]
    a = nodes.parents[b]
    if net.flows[nodes.from_arcs[b]] == nodes.supplies[row]:  # it is nowhere else
        return
    while a != source:
        if nodes.moves[a] and net.rows[moves.links[nodes.moves[a], FROM]] == row:
            nodes.from_arcs[b], nodes.parents[b] = moves.links[nodes.moves[a], FROM], nodes.parents[a]
        a = nodes.parents[a]


@step
def _augment(net: Network, moves: Moves, nodes: _Nodes, source: int, target: int, bottleneck: bool) -> bool:
    """Send as much as possible along the path that was found. Return whether the new moves fitted in the heaps."""
    sink = len(nodes.lowest)
    amount = min(nodes.excess[source], -nodes.excess[target])
    b = target
    while b != source:
        if nodes.moves[b]:
            _skip_detour(net, moves, nodes, source, b)
        a = nodes.parents[b]
        if nodes.moves[b]:
            amount = min(amount, net.flows[nodes.from_arcs[b]])
        else:
            amount = min(amount, nodes.highest[a] - nodes.taken[a] if b == sink else nodes.taken[b] - nodes.lowest[b])
        b = a

    fitted = True
    nodes.excess[source] -= amount
    nodes.excess[target] += amount
    b = target
    while b != source:
        a = nodes.parents[b]
        if nodes.moves[b]:
            to = moves.links[nodes.moves[b], TO]
            net.flows[nodes.from_arcs[b]] -= amount
            if net.flows[to] <= 0:
                fitted &= add_moves(net, moves, np.int64(to), bottleneck)
            net.flows[to] += amount
        elif b == sink:  # a bound that is reached is set exactly, so that rounding leaves nothing
            nodes.taken[a] = (
                nodes.highest[a] if amount == nodes.highest[a] - nodes.taken[a] else nodes.taken[a] + amount
            )
        else:
            nodes.taken[b] = nodes.lowest[b] if amount == nodes.taken[b] - nodes.lowest[b] else nodes.taken[b] - amount
        b = a
    return fitted


@kernel
def _advance(
    net: Network, moves: Moves, nodes: _Nodes, slack: float, residue: float, bottleneck: bool, budget: int
) -> int:
    """Augment along shortest paths, and return an `Outcome`. Pause after `budget` edges, or the last allowed path."""
    going = True
    while going:  # the sources take turns, so that prices rise together
        going = False
        for source in range(len(nodes.excess)):
            while nodes.excess[source] > residue * len(nodes.excess):
                target, edges = _shortest_path(net, moves, nodes, source, slack, residue, bottleneck)
                if target < 0:
                    return NEEDS_ARCS
                moves.state[PATHS] -= 1
                if not _augment(net, moves, nodes, source, target, bottleneck):
                    return HEAPS_FULL
                going = True
                budget -= edges
                if budget < 0 or moves.state[PATHS] <= 0:
                    return PAUSED
                if not bottleneck:  # without prices, two sources that took turns could pass a light row to and fro
                    break
    return SOLVED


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
    """Find the cheapest flows that give each centre between `lowest` and `highest` of the rows' `supplies`.

    `prices` has those by which the arcs were chosen, with the sink's last, and is updated in place. Return False if the
    optimum needs arcs beyond their `slack`; the prices are then nearer their goal. Without prices, solve the bottleneck
    problem, starting from each row's nearest centre. `reserve` is as in `PricedCentres`.

    With whole amounts, each path moves at least one unit, so the search ends. Other amounts get `MAX_PATHS`. Should
    those not suffice, the flows place every row but may break a bound.
    """
    k = len(lowest)
    others = int(net.starts[-1])  # the number of arcs that are no row's best
    bottleneck = prices is None
    whole = bool((supplies == np.trunc(supplies)).all() and (highest == np.trunc(highest)).all())
    residue = 0.0 if whole else RESIDUE * float(supplies.sum()) / (k + 1)
    nodes = _Nodes(
        lowest=lowest,
        highest=highest,
        prices=np.zeros(k + 1) if prices is None else prices.copy(),
        supplies=supplies,
        raised=np.zeros(k + 1),
        taken=np.zeros(k + 1),
        excess=np.zeros(k + 1),
        distances=np.full(k + 1, np.inf),
        parents=np.zeros(k + 2, np.int64),
        moves=np.zeros(k + 2, np.int64),
        from_arcs=np.zeros(k + 2, np.int64),
        reached=np.zeros(k + 2, np.int64),
        heap=new_heap(k + 1),
    )
    net.flows[:others], net.flows[others:] = 0, supplies
    _set_excesses(net, nodes)
    paths = 2**62 if whole else MAX_PATHS * (len(net.flows) + k)
    moves = build_moves(net, k, others, paths, bottleneck)
    outcome = PAUSED
    while outcome in (PAUSED, HEAPS_FULL) and paths > 0:
        if outcome == HEAPS_FULL:  # rebuild them, without the moves from arcs that have lost their flow
            del moves
            n_moves = int(np.diff(net.starts)[net.rows[net.flows > 0]].sum())
            reserve(n_moves)
            moves = build_moves(net, k, n_moves, paths, bottleneck)
        outcome = _advance(net, moves, nodes, slack, residue, bottleneck, EDGES_PER_RETURN)
        paths = int(moves.state[PATHS])
        thread_pool.tick(0)
    if prices is not None:
        prices[:] = nodes.prices - nodes.prices[k]
    return outcome != NEEDS_ARCS
