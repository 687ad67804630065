"""Pairs that an edge brings nearer: what each adds to the sums of both its ends."""

from typing import NamedTuple

import numpy as np

from coresift.kernels.bfs import FAR, HARMONIC, REACHED, TOTAL, Side
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.masks import lowest_bit
from coresift.kernels.types import I64Array, Vertices
from coresift.kernels.vectors import one


class Pairs(NamedTuple):
    sources: Side
    targets: Side
    shares: I64Array
    """The harmonic term of each distance."""
    source_changes: I64Array
    target_changes: I64Array


def shares_of(unit: int, longest: int) -> I64Array:
    return unit // np.maximum(np.arange(longest + 1), 1)


def shares_for(n: int, sources: Side, targets: Side, unit: int) -> I64Array:
    """Return enough for the classes of two sides in a graph of `n` vertices."""
    return shares_of(unit, n + sum(int(np.diff(side.bounds).max(initial=0)) for side in (sources, targets)))


def slots_of(side: Side, n: int) -> Vertices:
    """Return each vertex's place in the side plus 1, or 0."""
    slots = np.zeros(n, np.uint32)
    slots[side.vertices] = np.arange(1, len(side.vertices) + 1)
    return slots


def pairs_of(sources: Side, targets: Side, shares: I64Array) -> Pairs:
    return Pairs(sources, targets, shares, *(np.zeros((len(side.counts), 3), np.int64) for side in (sources, targets)))


@step
def _add(changes: I64Array, place: Integer, times: int, reached: int, total: int, harmonic: int) -> None:
    changes[np.uint64(place), REACHED] += times * reached
    changes[np.uint64(place), TOTAL] += times * total
    changes[np.uint64(place), HARMONIC] += times * harmonic


@step
def _credit(pairs: Pairs, source: Integer, target: Integer, through: int, distance: int) -> None:
    """The pair lies `distance` apart without the edge, and `through` with it. Classes lie further in both."""
    sources, targets, shares, source_changes, target_changes = pairs
    first, left = one(sources.bounds, source), one(targets.bounds, target)
    for ours in range(first, one(sources.bounds, source + 1)):
        for theirs in range(left, one(targets.bounds, target + 1)):
            further = ours - first + theirs - left
            if distance == FAR:
                reached, total, harmonic = 1, through + further, one(shares, through + further)
            else:
                reached, total = 0, through - distance
                harmonic = one(shares, through + further) - one(shares, distance + further)
            _add(source_changes, ours, one(targets.counts, theirs), reached, total, harmonic)
            _add(target_changes, theirs, one(sources.counts, ours), reached, total, harmonic)


@step
def credit_lanes(pairs: Pairs, lanes: I64Array, first: int, bits: int, target: Integer, distance: int) -> int:
    """Credit the sources ``lanes[first + bit]`` that get nearer, and count them. Their depths ascend."""
    beyond, credited = one(pairs.targets.depths, target) + 1, 0
    while bits:
        source = one(lanes, first + lowest_bit(bits))
        through = one(pairs.sources.depths, source) + beyond
        if through >= distance:
            break
        _credit(pairs, source, target, through, distance)
        bits, credited = bits & (bits - 1), credited + 1
    return credited


@kernel
def credit_end(pairs: Pairs, distances: I64Array) -> None:
    """Credit the first source, which is its side's end of the edge, from its known distances to the targets."""
    for target in range(len(distances)):
        if pairs.targets.depths[target] + 1 < distances[target]:
            _credit(pairs, 0, target, pairs.targets.depths[target] + 1, distances[target])


def grouped(vertices: Vertices, depths: I64Array, leaders: I64Array) -> tuple[Side, I64Array, I64Array]:
    """Let the vertex at place ``leaders[i]`` stand for vertex i. Return the side, its places, and each one's class."""
    places = np.flatnonzero(leaders == np.arange(len(leaders)))
    bounds, classes, counts = np.zeros(len(places) + 1, np.int64), np.zeros_like(leaders), np.zeros_like(leaders)
    _group(depths, leaders, places, bounds, classes, counts)
    return Side(vertices[places], depths[places], bounds, counts[: bounds[-1]]), places, classes


@kernel
def _group(
    depths: I64Array, leaders: I64Array, places: I64Array, bounds: I64Array, classes: I64Array, counts: I64Array
) -> None:
    for i in range(len(leaders)):
        classes[leaders[i]] = max(classes[leaders[i]], depths[i] - depths[leaders[i]] + 1)
    for i in range(len(places)):
        bounds[i + 1] = bounds[i] + classes[places[i]]
        classes[places[i]] = bounds[i]
    for i in range(len(leaders)):
        classes[i] = classes[leaders[i]] + depths[i] - depths[leaders[i]]
        counts[classes[i]] += 1


Credit = tuple[Vertices, I64Array, I64Array]
"""Vertices, their classes, and the changes of those."""


@kernel
def book(sums: I64Array, sign: int, first: Credit, second: Credit, progress: I64Array, events: int, n: int) -> None:
    """Add an event's changes to the sums and note the `progress`, in one call that no interrupt can part."""
    for vertices, classes, changes in (first, second):
        for i in range(len(vertices)):
            for row in range(3):
                sums[vertices[i], row] += sign * changes[np.uint64(classes[i]), row]
    progress[0], progress[1] = events, n
