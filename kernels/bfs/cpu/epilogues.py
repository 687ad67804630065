"""What the batched BFS does with each level."""

import numpy as np

from coresift.kernels.bfs import FAR, HARMONIC, REACHED, TOTAL
from coresift.kernels.bfs.cpu.tiles import TILE
from coresift.kernels.bfs.host.pairs import Pairs, credit_lanes
from coresift.kernels.jit import step
from coresift.kernels.masks import LANES, WORDS, Masks, lowest_bit
from coresift.kernels.types import I64Array, Vertices
from coresift.kernels.vectors import popcount

LEVEL_SUMS, ARRIVAL_SUMS, SHORTCUTS = range(3)

Frontier = tuple[Vertices, I64Array, Masks, Masks]
"""Its tiles; each tile's vertices in it, as bits; and the masks before and after the level."""


@step
def add_level(output: tuple[I64Array, int], first: int, counts: I64Array, level: int) -> None:
    """Add one level's counts to the sums of the batch's sources."""
    sums, share = output[0], output[1] // max(level, 1)
    for lane in range(min(LANES, sums.shape[1] - first) if level else 0):
        source = np.uint64(first + lane)
        sums[REACHED, source] += counts[lane]
        sums[TOTAL, source] += counts[lane] * level
        sums[HARMONIC, source] += counts[lane] * share


@step
def add_arrivals(output: tuple[I64Array, int], frontier: Frontier, level: int) -> None:
    (tiles, changed, before, after), sums, share = frontier, output[0], output[1] // max(level, 1)
    for tile in tiles[: len(tiles) if level else 0]:
        vertices = changed[tile]
        while vertices:
            v, count = np.uint64(tile * TILE + lowest_bit(vertices)), 0
            vertices &= vertices - 1
            for word in range(WORDS):
                count += popcount(np.uint64(after[v, word] ^ before[v, word]))
            sums[REACHED, v] += count
            sums[TOTAL, v] += count * level
            sums[HARMONIC, v] += count * share


@step
def add_shortcuts(output: tuple[Pairs, I64Array, Vertices], first: int, frontier: Frontier, level: int) -> int:
    """Credit the pairs that met in this level or, after the last, never. Return how many got nearer."""
    (pairs, lanes, slots), (tiles, changed, before, after), credited = output, frontier, 0
    size = min(LANES, len(lanes) - first)
    for tile in tiles:
        vertices = changed[tile]
        while vertices:
            v = np.uint64(tile * TILE + lowest_bit(vertices))
            vertices &= vertices - 1
            if slots[v] and pairs.sources.depths[lanes[first]] + 1 + pairs.targets.depths[slots[v] - 1] < level:
                for word in range((size + 63) // 64):
                    fresh = after[v, word] ^ before[v, word]
                    credited += credit_lanes(pairs, lanes, first + 64 * word, fresh, slots[v] - 1, level)
    for slot in range(0 if len(tiles) else len(pairs.targets.vertices)):
        for word in range((size + 63) // 64):
            seen = after[pairs.targets.vertices[slot], word] | before[pairs.targets.vertices[slot], word]
            credited += credit_lanes(
                pairs, lanes, first + 64 * word, ~seen & ~(-2 << min(size - 64 * word - 1, 63)), slot, FAR
            )
    return credited
