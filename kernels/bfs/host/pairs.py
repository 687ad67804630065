"""Adds up what a new edge changes in the sums of distances, pair by pair.

A source on one side of the edge and a target on the other get nearer if their path through the edge is shorter than
their distance without it. To *credit* such a pair is to add the difference to the changes of both.
"""

from typing import NamedTuple

import numpy as np

from coresift.kernels.bfs import HARMONIC, REACHED, TOTAL, UNREACHABLE, EdgeSide
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.masks import lowest_bit
from coresift.kernels.types import I64Array, Vertices
from coresift.kernels.vectors import one


class Pairs(NamedTuple):
    """The two sides of an edge, and the changes credited to them so far."""

    sources: EdgeSide
    targets: EdgeSide
    harmonic_terms: I64Array
    """``unit // d`` for each distance ``d``."""
    source_changes: I64Array
    """For each class of the sources, the change in the three sums of each of its members."""
    target_changes: I64Array


class Credit(NamedTuple):
    """The changes in the sums of one side: ``vertices[i]`` gets ``changes[classes[i]]``."""

    vertices: Vertices
    classes: I64Array
    changes: I64Array


def harmonic_terms_up_to(longest: int, unit: int) -> I64Array:
    return unit // np.maximum(np.arange(longest + 1), 1)


def harmonic_terms_for(n: int, sources: EdgeSide, targets: EdgeSide, unit: int) -> I64Array:
    """Return the terms of all distances that the classes of two sides can have, in a graph of `n` vertices."""
    deepest_classes = sum(int(np.diff(side.bounds).max(initial=0)) for side in (sources, targets))
    return harmonic_terms_up_to(n + deepest_classes, unit)


def slots_of(side: EdgeSide, n: int) -> Vertices:
    """Return, for each of `n` vertices, 1 + its index in the side, or 0 if it is not there."""
    slots = np.zeros(n, np.uint32)
    slots[side.vertices] = np.arange(1, len(side.vertices) + 1)
    return slots


def new_pairs(sources: EdgeSide, targets: EdgeSide, harmonic_terms: I64Array) -> Pairs:
    source_changes = np.zeros((len(sources.counts), 3), np.int64)
    target_changes = np.zeros((len(targets.counts), 3), np.int64)
    return Pairs(sources, targets, harmonic_terms, source_changes, target_changes)


@step
def _add(changes: I64Array, index: Integer, times: int, reached: int, total: int, harmonic: int) -> None:
    changes[np.uint64(index), REACHED] += times * reached
    changes[np.uint64(index), TOTAL] += times * total
    changes[np.uint64(index), HARMONIC] += times * harmonic


@step
def _credit(pairs: Pairs, source: Integer, target: Integer, through: int, distance: int) -> None:
    """Credit all classes of a source and a target that lie `distance` apart without the edge, and `through` with it."""
    sources, targets, harmonic_terms, source_changes, target_changes = pairs
    source_first, target_first = one(sources.bounds, source), one(targets.bounds, target)
    for source_class in range(source_first, one(sources.bounds, source + 1)):
        for target_class in range(target_first, one(targets.bounds, target + 1)):
            further = source_class - source_first + target_class - target_first  # with and without the edge alike
            if distance == UNREACHABLE:
                reached = 1
                total = through + further
                harmonic = one(harmonic_terms, through + further)
            else:
                reached = 0
                total = through - distance
                harmonic = one(harmonic_terms, through + further) - one(harmonic_terms, distance + further)
            _add(source_changes, source_class, one(targets.counts, target_class), reached, total, harmonic)
            _add(target_changes, target_class, one(sources.counts, source_class), reached, total, harmonic)


@step
def credit_lanes(pairs: Pairs, lanes: I64Array, first: int, bits: int, target: Integer, distance: int) -> int:
    """Credit those of some sources that get nearer to a target, and return their number.

    Each set bit of `bits` stands for the source ``lanes[first + bit]``. All lie at `distance` from the target without
    the edge, and their depths ascend.
    """
    beyond = one(pairs.targets.depths, target) + 1
    credited = 0
    while bits:
        source = one(lanes, first + lowest_bit(bits))
        through = one(pairs.sources.depths, source) + beyond
        if through >= distance:
            break
        _credit(pairs, source, target, through, distance)
        bits &= bits - 1
        credited += 1
    return credited


@kernel
def credit_end(pairs: Pairs, distances: I64Array) -> None:
    """Credit the first source, which is its side's end of the edge, from its known distances to the targets."""
    for target in range(len(distances)):
        if pairs.targets.depths[target] + 1 < distances[target]:
            _credit(pairs, 0, target, pairs.targets.depths[target] + 1, distances[target])


class GroupedSide(NamedTuple):
    """Some vertices, and the `EdgeSide` of those among them that represent the rest."""

    side: EdgeSide
    indices: I64Array | slice
    """Of the side's vertices, among all."""
    classes: I64Array
    """The class of each of all the vertices."""


def group_side(vertices: Vertices, depths: I64Array, representatives: I64Array) -> GroupedSide:
    """Let ``vertices[representatives[i]]`` stand for ``vertices[i]``, which lies at least as deep."""
    indices = np.flatnonzero(representatives == np.arange(len(representatives)))
    bounds = np.zeros(len(indices) + 1, np.int64)
    classes = np.zeros_like(representatives)
    counts = np.zeros_like(representatives)
    _assign_classes(depths, representatives, indices, bounds, classes, counts)
    return GroupedSide(EdgeSide(vertices[indices], depths[indices], bounds, counts[: bounds[-1]]), indices, classes)


@kernel
def _assign_classes(
    depths: I64Array,
    representatives: I64Array,
    indices: I64Array,
    bounds: I64Array,
    classes: I64Array,
    counts: I64Array,
) -> None:
    # At a representative, `classes` holds first its number of classes, and then the first of them.
    for i in range(len(representatives)):
        representative = representatives[i]
        classes[representative] = max(classes[representative], depths[i] - depths[representative] + 1)
    for i in range(len(indices)):
        bounds[i + 1] = bounds[i] + classes[indices[i]]
        classes[indices[i]] = bounds[i]
    for i in range(len(representatives)):
        classes[i] = classes[representatives[i]] + depths[i] - depths[representatives[i]]
        counts[classes[i]] += 1


@kernel
def commit(sums: I64Array, sign: int, first: Credit, second: Credit, progress: I64Array, events: int, n: int) -> None:
    """Add two credits, times `sign`, to the ``(n, 3)`` sums, and write `events` and `n` to `progress`.

    It is one compiled call, so that an interrupt cannot come between the sums and the count of events that they hold.
    """
    for vertices, classes, changes in (first, second):
        for i in range(len(vertices)):
            for row in range(3):
                sums[vertices[i], row] += sign * changes[np.uint64(classes[i]), row]
    progress[0], progress[1] = events, n
