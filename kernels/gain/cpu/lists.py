"""Gains from sparse lists, and lazy greedy steps on them (Minoux 1978).

Lazy greedy keeps an upper bound on each candidate's score, and recomputes only the highest bound, until the highest is
exact. The bounds are the leaves of a tournament tree, which also finds the *first* slot that ties with the best.
Once a step has recomputed many, as where each pick lowers every gain, it recomputes the rest in order of memory. If
many of those needed it, the next step starts so.
"""

import math

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.gain import MAX_READS, CandidatePool, GainLists, Kind, StepLimits
from coresift.kernels.jit import Integer, inner, kernel, step
from coresift.kernels.types import F64Array, I64Array, Vertices

COVER, BITS, NEAREST, SHRINKING, SQRT, LOG, SIGMOID = map(int, Kind)
ONE, LANES = np.uint64(1), np.uint64(v.DOUBLES)
TREE_READS = 50  # list entries that take as long as a walk through the tree
IN_ORDER_GAIN = 4  # how many times as fast lists are read one after another as in the order of their scores


@step
def _bits(word: float) -> np.uint64:
    """Reinterpret a float64 as the word that `Kind.BITS` stores in it."""
    return np.float64(word).view(np.uint64)


@step
def _concave_gain(kind: int, total: float, value: float) -> float:
    """Return g(total + value) − g(total), in forms that do not cancel."""
    if kind == SQRT:
        return value / (math.sqrt(total + value) + math.sqrt(total))
    return math.log1p(value / (1 + total)) if kind == LOG else value / ((1 + total) * (1 + total + value))


@step
def _cover_gain(lists: GainLists, candidate: Integer) -> float:
    gain = 0.0
    for entry in range(lists.begin[np.uint64(candidate)], lists.end[np.uint64(candidate)]):
        gain += lists.state[lists.items[entry]]
    return gain


@step
def _are_consecutive(items: Vertices, first: Integer) -> bool:
    differences = 0
    for lane in range(v.DOUBLES):
        differences |= (v.one(items, np.int64(first) + lane) - lane) ^ v.one(items, first)
    return differences == 0


@step
def _root_gain(lists: GainLists, first: Integer, last: Integer) -> tuple[float, Integer]:
    """Add up a `SQRT` list by vectors while its items are consecutive, as in a dense row. Also return their end."""
    sums = v.zeros(lists.values)
    while first + LANES <= last and _are_consecutive(lists.items, first):
        item, value = lists.items[first], v.doubles(lists.values, first)
        total = v.doubles(lists.state, item)
        sums = sums + v.doubles(lists.weights, item) * (value / (v.sqrt(total + value) + v.sqrt(total)))
        first += LANES
    return v.total(sums), first


@inner
def _gain(lists: GainLists, candidate: Integer) -> float:
    """Return a candidate's gain. A `SHRINKING` list is compacted on the way."""
    kind, begin, end, items, values, weights, state = lists
    first, last = begin[candidate], end[candidate]
    gain = 0.0
    if kind == SHRINKING:
        kept = first
        for entry in range(first, last):
            item, value = items[entry], values[entry]
            drop = state[item] - value
            items[kept], values[kept] = item, value
            kept += np.uint64(drop > 0)
            gain += max(drop, 0.0)
        end[candidate] = kept
    elif kind == COVER:
        gain = _cover_gain(lists, candidate)
    elif kind == BITS:
        count = 0
        for entry in range(first, last):
            count += v.popcount(_bits(values[entry]) & _bits(state[items[entry]]))
        gain += count
    elif kind == NEAREST:
        for entry in range(first, last):
            gain += max(state[items[entry]] - values[entry], 0.0)
    else:
        if kind == SQRT:
            gain, first = _root_gain(lists, first, last)
        for entry in range(first, last):
            gain += weights[items[entry]] * _concave_gain(kind, state[items[entry]], values[entry])
    return gain


@inner
def _add_pick(lists: GainLists, pick: Integer) -> None:
    """Change the state of the pick's items as its `Kind` says."""
    kind, begin, end, items, values, _, state = lists
    for entry in range(begin[pick], end[pick]):
        item = items[entry]
        if kind == COVER:
            state[item] = 0.0
        elif kind == BITS:
            state[item] = np.uint64(_bits(state[item]) & ~_bits(values[entry])).view(np.float64)
        else:
            state[item] = min(state[item], values[entry]) if kind <= SHRINKING else state[item] + values[entry]


@kernel
def gains(lists: GainLists, candidates: I64Array, add: bool, out: F64Array) -> None:
    """Write each candidate's gain to `out`. With `add`, each is picked before the next is read."""
    if lists.kind == COVER and not add:  # such lists are often so short that calling `_gain` would dominate
        for i in range(len(candidates)):
            out[i] = _cover_gain(lists, candidates[i])
        return
    for i in range(len(candidates)):
        out[i] = _gain(lists, np.uint32(candidates[i]))
        if add:
            _add_pick(lists, np.uint32(candidates[i]))


@kernel
def move(lists: GainLists, candidates: I64Array, starts: I64Array, to: GainLists) -> None:
    for i in range(len(candidates)):
        candidate = candidates[i]
        index = np.uint64(starts[i])
        for entry in range(lists.begin[candidate], lists.end[candidate]):
            to.items[index], to.values[index] = lists.items[entry], lists.values[entry]
            index += ONE
        to.begin[candidate], to.end[candidate] = starts[i], index


@step
def _set_score(tree: F64Array, slot: Integer, score: float) -> None:
    """Set a leaf of the tree, and update the maxima above it."""
    node = np.uint64(len(tree) // 2 + slot)
    tree[node] = score
    while node > ONE:
        score = score if score > tree[node ^ ONE] else tree[node ^ ONE]
        node >>= ONE
        if tree[node] == score:
            break
        tree[node] = score


@step
def _first_at_least(tree: F64Array, least: float, start: int) -> int:
    """Return the first slot whose score reaches `least`. There must be one, and none before `start`."""
    leaves = np.uint64(len(tree) // 2)
    node = leaves + np.uint64(start) if start else ONE
    while tree[node] < least:
        node = (node + ONE) >> (node & ONE)  # to the right, and up from a right child
    while node < leaves:
        node = (node << ONE) + np.uint64(tree[node << ONE] < least)
    return int(np.int64(node - leaves))


@step
def _fill_maxima(tree: F64Array) -> None:
    for node in range(len(tree) // 2 - 1, 0, -1):
        tree[node] = max(tree[2 * node], tree[2 * node + 1])


@step
def _length(lists: GainLists, candidate: Integer) -> int:
    return int(np.int64(lists.end[candidate] - lists.begin[candidate]))


@step
def _exact_score(lists: GainLists, pool: CandidatePool, slot: Integer, spent: float, budget: float) -> float:
    """Recompute a slot's gain and return its score, or return −inf if the constraints rule it out."""
    if not (pool.quotas_left[pool.groups[slot]] and spent + pool.costs[slot] <= budget):
        return -np.inf
    candidate = pool.candidates[slot]
    gain = _cover_gain(lists, candidate) if lists.kind == COVER else _gain(lists, candidate)
    pool.gains[slot] = gain
    return float(gain / pool.divisors[slot])


@kernel
def greedy_steps(
    lists: GainLists, pool: CandidatePool, limits: StepLimits, tree: F64Array, exact_in_step: I64Array, picks: I64Array
) -> int:
    """Write the slots of lazy greedy's picks to `picks`, and return their number.

    The second half of `tree` holds the scores, or −inf for a slot that may not be picked. Node i of the first half is
    the larger of nodes 2i and 2i + 1. `exact_in_step` says when each score was last computed; it starts at −1.
    """
    _fill_maxima(tree)
    leaves = tree[len(tree) // 2 :]
    pool_reads = 0
    for candidate in pool.candidates:
        pool_reads += _length(lists, candidate) + IN_ORDER_GAIN
    spent = limits.spent
    reads = 0
    slot = 0
    sought = np.inf  # no slot before `slot` reaches this score
    expected_walks = 0
    for taken in range(limits.steps):
        tying = np.inf  # the least score that ties with the best, once that is exact
        walks, expected_walks = expected_walks, 0
        while True:
            if tree[1] < limits.floor or reads > MAX_READS:
                return taken
            if IN_ORDER_GAIN * TREE_READS * walks > pool_reads and tying == np.inf:
                best = -np.inf
                for other in range(len(pool.candidates)):
                    tree[other] = leaves[other]  # the maxima are filled anew, so their place can keep the old bounds
                    if leaves[other] > -np.inf and exact_in_step[other] != taken:
                        leaves[other] = _exact_score(lists, pool, np.uint64(other), spent, limits.budget)
                        exact_in_step[other] = taken
                    best = max(best, leaves[other])
                for other in range(len(pool.candidates)):
                    expected_walks += tree[other] > best
                _fill_maxima(tree)
                reads += pool_reads
                walks, sought = 0, np.inf
                continue
            least = min(tying, tree[1])
            slot = _first_at_least(tree, least, slot if least >= sought else 0)
            sought = least
            candidate = pool.candidates[slot]
            if exact_in_step[slot] == taken:
                if tying < np.inf:
                    break
                tying = tree[1] - limits.tie * tree[1]
            else:
                reads += _length(lists, candidate) + TREE_READS
                walks += 1
                exact_in_step[slot] = taken
                _set_score(tree, slot, _exact_score(lists, pool, slot, spent, limits.budget))
        if tying <= limits.floor and candidate > limits.first_outside:  # a candidate outside might win the tie
            return taken
        _add_pick(lists, candidate)
        _set_score(tree, slot, -np.inf)
        picks[taken] = slot
        spent += pool.costs[slot]
        pool.quotas_left[pool.groups[slot]] -= 1
    return limits.steps
