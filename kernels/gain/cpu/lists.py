"""Gains from sparse lists, and lazy greedy steps on them (Minoux 1978)."""

import math

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.distance import Indices, Reals
from coresift.kernels.gain import RUN_READS, Kind, Limits, Lists, Pool
from coresift.kernels.jit import Integer, inner, kernel, step
from coresift.kernels.vectors import popcount

COVER, BITS, NEAREST, SHRINKING, SQRT, LOG, SIGMOID = map(int, Kind)
ONE = np.uint64(1)


@step
def _bits(word: float) -> np.uint64:
    return np.float64(word).view(np.uint64)


@step
def _rise(kind: int, total: float, value: float) -> float:
    """Return g(total + value) − g(total), in forms that do not cancel."""
    if kind == SQRT:
        return value / (math.sqrt(total + value) + math.sqrt(total))
    return math.log1p(value / (1 + total)) if kind == LOG else value / ((1 + total) * (1 + total + value))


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
        for entry in range(first, last):
            gain += state[items[entry]]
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
def gains(lists: Lists, candidates: Indices, add: bool, out: Reals) -> None:
    for i in range(len(candidates)):
        out[i] = _gain(lists, np.uint32(candidates[i]))
        if add:
            _add(lists, np.uint32(candidates[i]))


@kernel
def move(lists: Lists, candidates: Indices, starts: Indices, to: Lists) -> None:
    for i in range(len(candidates)):
        candidate, place = candidates[i], np.uint64(starts[i])
        for entry in range(lists.begin[candidate], lists.end[candidate]):
            to.items[place], to.values[place] = lists.items[entry], lists.values[entry]
            place += ONE
        to.begin[candidate], to.end[candidate] = starts[i], place


@step
def _refresh(lists: Lists, pool: Pool, slot: Integer, scores: Reals, fresh: NDArray[np.bool_]) -> int:
    """Make a score exact, and return the entries read for it."""
    if fresh[slot]:
        return 0
    candidate = pool.candidates[slot]
    entries = np.int64(lists.end[candidate] - lists.begin[candidate])
    pool.gains[slot] = _gain(lists, candidate)
    scores[slot], fresh[slot] = pool.gains[slot] / pool.divisors[slot], True
    return int(entries)


@kernel
def run(lists: Lists, pool: Pool, limits: Limits, scores: Reals, fresh: NDArray[np.bool_], picks: Indices) -> int:
    """A closed candidate has the score −inf."""
    size, spent, reads = len(scores), limits.spent, 0
    for taken in range(limits.steps):
        lead, best = 0, -np.inf
        for slot in range(size):
            fresh[slot] = False
            if scores[slot] > best:
                lead, best = slot, scores[slot]
        if best == -np.inf or reads > RUN_READS:
            return taken
        reads += size + _refresh(lists, pool, lead, scores, fresh)
        best = scores[lead]
        for slot in range(size):
            if scores[slot] > best and scores[slot] >= limits.floor:
                reads += _refresh(lists, pool, slot, scores, fresh)
                best = max(best, scores[slot])
        if best < limits.floor:
            return taken

        tying = best - limits.tie * abs(best)
        for slot in range(size):
            if scores[slot] >= tying:
                reads += _refresh(lists, pool, slot, scores, fresh)
                if scores[slot] >= tying:
                    lead = slot
                    break
        if tying <= limits.floor and pool.candidates[lead] > limits.first_outside:
            return taken

        _add(lists, pool.candidates[lead])
        picks[taken], scores[lead], group = lead, -np.inf, pool.groups[lead]
        spent += pool.costs[lead]
        for slot in range(size):
            pool.room[slot] -= pool.groups[slot] == group
            if pool.room[slot] == 0 or spent + pool.costs[slot] > limits.budget:
                scores[slot] = -np.inf
    return limits.steps
