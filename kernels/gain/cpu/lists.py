"""Gains from sparse lists, and lazy greedy steps on them (Minoux 1978)."""

import math

import numpy as np

from coresift.kernels.gain import RUN_READS, Kind, Limits, Lists, Pool
from coresift.kernels.jit import Integer, inner, kernel, step
from coresift.kernels.types import F64Array, I64Array
from coresift.kernels.vectors import popcount

COVER, BITS, NEAREST, SHRINKING, SQRT, LOG, SIGMOID = map(int, Kind)
ONE = np.uint64(1)
TREE_READS = 50  # list entries that take as long as a walk through the tree


@step
def _bits(word: float) -> np.uint64:
    return np.float64(word).view(np.uint64)


@step
def _rise(kind: int, total: float, value: float) -> float:
    """Return g(total + value) − g(total), in forms that do not cancel."""
    if kind == SQRT:
        return value / (math.sqrt(total + value) + math.sqrt(total))
    return math.log1p(value / (1 + total)) if kind == LOG else value / ((1 + total) * (1 + total + value))


@step
def _uncovered(lists: Lists, candidate: Integer) -> float:
    gain = 0.0
    for entry in range(lists.begin[np.uint64(candidate)], lists.end[np.uint64(candidate)]):
        gain += lists.state[lists.items[entry]]
    return gain


@inner
def _gain(lists: Lists, candidate: Integer) -> float:
    kind, begin, end, items, values, weights, state = lists
    first, last, gain = begin[candidate], end[candidate], 0.0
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
        gain = _uncovered(lists, candidate)
    elif kind == BITS:
        count = 0
        for entry in range(first, last):
            count += popcount(_bits(values[entry]) & _bits(state[items[entry]]))
        gain += count
    elif kind == NEAREST:
        for entry in range(first, last):
            gain += max(state[items[entry]] - values[entry], 0.0)
    else:
        for entry in range(first, last):
            gain += weights[items[entry]] * _rise(kind, state[items[entry]], values[entry])
    return gain


@inner
def _add(lists: Lists, pick: Integer) -> None:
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
def gains(lists: Lists, candidates: I64Array, add: bool, out: F64Array) -> None:
    if lists.kind == COVER and not add:  # such lists are often shorter than the call of `_gain` is long
        for i in range(len(candidates)):
            out[i] = _uncovered(lists, candidates[i])
        return
    for i in range(len(candidates)):
        out[i] = _gain(lists, np.uint32(candidates[i]))
        if add:
            _add(lists, np.uint32(candidates[i]))


@kernel
def move(lists: Lists, candidates: I64Array, starts: I64Array, to: Lists) -> None:
    for i in range(len(candidates)):
        candidate, place = candidates[i], np.uint64(starts[i])
        for entry in range(lists.begin[candidate], lists.end[candidate]):
            to.items[place], to.values[place] = lists.items[entry], lists.values[entry]
            place += ONE
        to.begin[candidate], to.end[candidate] = starts[i], place


@step
def _put(tree: F64Array, slot: Integer, score: float) -> None:
    node = np.uint64(len(tree) // 2 + slot)
    tree[node] = score
    while node > ONE:
        score = score if score > tree[node ^ ONE] else tree[node ^ ONE]
        node >>= ONE
        if tree[node] == score:
            break
        tree[node] = score


@step
def _first(tree: F64Array, least: float, start: int) -> int:
    """Return the first slot whose score reaches `least`. There must be one, and none before `start`."""
    leaves = np.uint64(len(tree) // 2)
    node = leaves + np.uint64(start) if start else ONE
    while tree[node] < least:
        node = (node + ONE) >> (node & ONE)  # to the right, and up from a right child
    while node < leaves:
        node = (node << ONE) + np.uint64(tree[node << ONE] < least)
    return int(np.int64(node - leaves))


@kernel
def run(lists: Lists, pool: Pool, limits: Limits, tree: F64Array, turns: I64Array, picks: I64Array) -> int:
    """The second half of `tree` holds the scores, −inf if closed, and node i the larger of nodes 2i and 2i + 1."""
    for node in range(len(tree) // 2 - 1, 0, -1):
        tree[node] = max(tree[2 * node], tree[2 * node + 1])
    spent, reads, slot, sought = limits.spent, 0, 0, np.inf
    for taken in range(limits.steps):
        tying = np.inf  # until the highest score is exact
        while True:
            if tree[1] < limits.floor or reads > RUN_READS:
                return taken
            least = min(tying, tree[1])
            slot, sought = _first(tree, least, slot if least >= sought else 0), least
            candidate = pool.candidates[slot]
            if turns[slot] == taken:
                if tying < np.inf:
                    break
                tying = tree[1] - limits.tie * tree[1]
            elif pool.room[pool.groups[slot]] and spent + pool.costs[slot] <= limits.budget:
                reads += int(np.int64(lists.end[candidate] - lists.begin[candidate])) + TREE_READS
                gain = _uncovered(lists, candidate) if lists.kind == COVER else _gain(lists, candidate)
                pool.gains[slot], turns[slot] = gain, taken
                _put(tree, slot, gain / pool.divisors[slot])
            else:
                _put(tree, slot, -np.inf)
        if tying <= limits.floor and candidate > limits.first_outside:
            return taken
        _add(lists, candidate)
        _put(tree, slot, -np.inf)
        picks[taken], spent = slot, spent + pool.costs[slot]
        pool.room[pool.groups[slot]] -= 1
    return limits.steps
