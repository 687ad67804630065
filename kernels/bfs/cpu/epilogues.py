"""Epilogues: what the BFS adds to its output after each level. There is one for each method of `bfs.Searcher`."""

from typing import NamedTuple

import numpy as np

from coresift.kernels.bfs import HARMONIC, LEAF_HARMONIC, REACHED, TOTAL, UNREACHABLE
from coresift.kernels.bfs.cpu.counters import LaneCounters, count
from coresift.kernels.bfs.cpu.tiles import TILE
from coresift.kernels.bfs.host.pairs import Pairs, credit_lanes
from coresift.kernels.jit import step
from coresift.kernels.masks import LANES, WORDS, Masks, load, lowest_bit
from coresift.kernels.types import I64Array, U32Array, Vertices
from coresift.kernels.vectors import one, popcount

LEVEL_SUMS, ARRIVAL_SUMS, SHORTCUTS = range(3)

Frontier = tuple[Vertices, I64Array, Masks, Masks]
"""The vertices that a level changed: their tiles, a bitset of them for each tile, and all masks before and after."""


class Leaves(NamedTuple):
    weight: U32Array
    """As `LeafyGraph.leaves`, or empty."""
    parents: I64Array
    """For each tile, its vertices that have leaves, as bits."""


@step
def add_level(output: tuple[I64Array, int, Leaves], first: int, counts: I64Array, level: int) -> None:
    """Add one level's counts to the sums of the sources from `first` on. `output` starts with the sums and the unit."""
    sums, unit, _ = output
    harmonic_term = unit // max(level, 1)
    for lane in range(min(LANES, sums.shape[1] - first) if level else 0):
        source = np.uint64(first + lane)
        sums[REACHED, source] += counts[lane]
        sums[TOTAL, source] += counts[lane] * level
        sums[HARMONIC, source] += counts[lane] * harmonic_term + ((unit == 0) & (counts[lane] > 0))
    leaf_term = unit // (level + 1)
    for lane in range(min(LANES, sums.shape[1] - first) if level and len(sums) > LEAF_HARMONIC else 0):
        sums[LEAF_HARMONIC, np.uint64(first + lane)] += counts[lane] * leaf_term


@step
def count_leaves(leaves: Leaves, counters: LaneCounters, frontier: Frontier) -> None:
    """Count the frontier's leaves. The counters have just been emptied, so they go towards the next level."""
    tiles, changed, before, after = frontier
    for tile in tiles[: len(tiles) if len(leaves.weight) else 0]:
        vertices = changed[tile] & leaves.parents[tile]
        while vertices:
            v = np.uint64(tile * TILE + lowest_bit(vertices))
            vertices &= vertices - 1
            count(counters, load(after, v) ^ load(before, v), one(leaves.weight, v))


@step
def add_arrivals(output: tuple[I64Array, int], frontier: Frontier, level: int) -> None:
    """Add to the sums of each frontier vertex the sources that have just reached it. `output`: the sums and unit."""
    tiles, changed, before, after = frontier
    sums, unit = output
    harmonic_term = unit // max(level, 1)
    for tile in tiles[: len(tiles) if level else 0]:
        vertices = changed[tile]
        while vertices:
            v = np.uint64(tile * TILE + lowest_bit(vertices))
            vertices &= vertices - 1
            arrived = 0
            for word in range(WORDS):
                arrived += popcount(np.uint64(after[v, word] ^ before[v, word]))
            sums[REACHED, v] += arrived
            sums[TOTAL, v] += arrived * level
            sums[HARMONIC, v] += arrived * harmonic_term


@step
def add_shortcuts(output: tuple[Pairs, I64Array, Vertices], first: int, frontier: Frontier, level: int) -> int:
    """Credit the pairs that the new edge brings nearer, and return their number.

    These are the pairs that met in this level or, once the frontier is empty, those that never met. `output` is the
    pairs, each lane's index among their sources, and `slots_of` their targets.
    """
    pairs, lanes, slots = output
    tiles, changed, before, after = frontier
    size = min(LANES, len(lanes) - first)
    credited = 0
    for tile in tiles:
        vertices = changed[tile]
        while vertices:
            v = np.uint64(tile * TILE + lowest_bit(vertices))
            vertices &= vertices - 1
            # The first lane has the least depth: if the edge does not help it, it helps none.
            if slots[v] and pairs.sources.depths[lanes[first]] + 1 + pairs.targets.depths[slots[v] - 1] < level:
                for word in range((size + 63) // 64):
                    fresh = after[v, word] ^ before[v, word]
                    credited += credit_lanes(pairs, lanes, first + 64 * word, fresh, slots[v] - 1, level)
    for target in range(0 if len(tiles) else len(pairs.targets.vertices)):
        for word in range((size + 63) // 64):
            seen = after[pairs.targets.vertices[target], word] | before[pairs.targets.vertices[target], word]
            in_use = ~(-2 << min(size - 64 * word - 1, 63))
            credited += credit_lanes(pairs, lanes, first + 64 * word, ~seen & in_use, target, UNREACHABLE)
    return credited
