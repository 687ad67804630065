"""Bit-parallel BFS: 512 sources cross the graph together, one lane each (Then et al., VLDB 2015).

A vertex's mask holds the sources that have reached it so far. A level writes, into a second buffer, the union of that
mask and its predecessors' masks; the lanes that this adds are counted. Two buffers thus replace the paper's three.

A level either pushes masks along the arcs of the frontier, or pulls them into the `tiles` that the frontier has arcs
to, whichever costs less. Neither looks at the rest of the graph, so a level costs no more than its frontier's arcs.

A vertex is *closed* once it holds every lane that is still spreading, and is not visited again. The others are *open*.
Invariant: the two buffers agree at every open vertex outside the frontier.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from coresift.kernels.bfs import Adjacency
from coresift.kernels.bfs.cpu.counters import PLANES, QUEUE, LaneCounters, count, drain_if_long, take_counts
from coresift.kernels.bfs.cpu.epilogues import (
    ARRIVAL_SUMS,
    LEVEL_SUMS,
    add_arrivals,
    add_level,
    add_shortcuts,
    count_leaves,
)
from coresift.kernels.bfs.cpu.tiles import TILE, TILE_BITS, Tiles
from coresift.kernels.jit import Integer, step, variant
from coresift.kernels.masks import BYTES, LANES, Mask, Masks, any_lane, empty, load, lowest_bit, store, zero_masks
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, Vertices

PUSH_COST = 4  # in pulled arcs: a pushed arc writes a mask and a flag, and its head is visited afterwards

# Indices into Batch.state.
FIRST = 0  # the batch's first source
LEVEL = 1
FRONTIER = 2  # the number of frontier tiles
FRONTIER_COST = 3  # of pushing from them
OPEN_COST = 4  # of pulling into every open vertex
DIRTY = 5  # the number of dirty tiles
LAST_LEVEL = 6  # after which a search is cut off


class Batch(NamedTuple):
    """One thread's searches in progress. Between batches, all is as `new_batch` left it."""

    masks: Masks
    """The two buffers, which swap roles at each level."""
    spreading: Masks
    """The lanes that reached a vertex in the last level."""
    changed: I64Array
    """For each tile, its vertices in the frontier, as bits. The next three are sets of the same form."""
    due: I64Array
    """The vertices to visit in this level."""
    closed: I64Array
    reached: I64Array
    closed_cost: I64Array
    """For each tile, the part of `Tiles.cost` that its closed vertices no longer cause."""
    frontier_tiles: Vertices
    due_tiles: Vertices
    dirty_tiles: Vertices
    """The tiles with a reached vertex: all that must be wiped for the next batch."""
    counts: I64Array
    """For each lane, the weight that it reached in the last level."""
    state: I64Array


def batch_bytes(n: int) -> int:
    """The memory of one thread: two masks a vertex, a few words a tile, and the counters."""
    return (2 * BYTES + 1) * n + (PLANES * QUEUE + 2 * LANES) * BYTES


def new_batch(n: int, tiles: Tiles) -> Batch:
    per_tile = np.zeros((5, len(tiles.cost)), np.int64)
    tile_lists = np.zeros((3, len(tiles.cost) + 1), np.uint32)
    state = np.zeros(LAST_LEVEL + 1, np.int64)
    return Batch._make([zero_masks(2, n), zero_masks(1), *per_tile, *tile_lists, np.zeros(LANES, np.int64), state])


@step
def _make_due(batch: Batch, v: int, due: int) -> Integer:
    """Add `v` to the vertices to visit in this level. `due` is the number of due tiles; return the new number."""
    tile = np.uint32(v >> TILE_BITS)
    others = batch.due[tile]
    batch.due[tile] = others | 1 << (v & (TILE - 1))
    batch.due_tiles[np.uint64(due)] = tile
    return due + (others == 0)


@step
def _seed(batch: Batch, sources: Vertices, common: Vertices, after: Masks) -> int:
    """Level 0: give each source its lane, and the `common` vertices all lanes. Return the number of due tiles."""
    due = 0
    for v in common:
        store(after, v, ~empty())
        due = _make_due(batch, v, due)
    for lane in range(min(LANES, len(sources) - batch.state[FIRST])):
        v = sources[batch.state[FIRST] + lane]
        after[v, lane >> 6] |= 1 << (lane & 63)
        due = _make_due(batch, v, due)
    store(batch.spreading, 0, ~empty())
    return due


@step
def _plan_pull(batch: Batch, tiles: Tiles) -> int:
    """Make the open successors of the frontier's tiles due, and return their number; or -1 if pushing costs less."""
    due = cost = looked_at = 0
    for i in range(batch.state[FRONTIER]):
        tile = batch.frontier_tiles[i]
        for link in range(np.uint64(tiles.start[tile]), np.uint64(tiles.start[tile + 1])):
            other = tiles.successors[link]
            # A due tile has all its bits set, so it adds no cost a second time. This saves a branch.
            extra = (tiles.cost[other] - batch.closed_cost[other]) & ~batch.due[other]
            batch.due[other] |= -np.int64(extra != 0)
            batch.due_tiles[np.uint64(due)] = other
            due += extra != 0
            cost += extra
        looked_at += tiles.start[tile + 1] - tiles.start[tile]
        if cost + looked_at > PUSH_COST * batch.state[FRONTIER_COST]:
            for j in range(due):
                batch.due[batch.due_tiles[j]] = 0
            return -1
        if cost == batch.state[OPEN_COST]:
            break
    return due


@step
def _push(batch: Batch, rows: MutableCSR, before: Masks, after: Masks) -> int:
    """Send the mask of each frontier vertex along its arcs. Return the number of due tiles."""
    due = 0
    for i in range(batch.state[FRONTIER]):
        tile = batch.frontier_tiles[i]
        vertices = batch.changed[tile]
        while vertices:
            v = np.uint32(tile * TILE + lowest_bit(vertices))
            vertices &= vertices - 1
            mask = load(before, v)
            store(after, v, load(after, v) | mask)
            for arc in range(rows.begin[v], rows.end[v]):
                u = rows.targets[arc]
                store(after, u, load(after, u) | mask)
                due = _make_due(batch, u, due)
    return due


@step
def _gather(targets: Vertices, arc: Integer, end: Integer, masks: Masks, mask: Mask, spreading: Mask) -> Mask:
    """Add the masks of a row to `mask`, stopping once no lane is missing."""
    while end - arc > 4:
        mask = mask | _union(masks, targets, arc, arc + 1, arc + 2, arc + 3)
        arc += 4
        if end - arc > 8 and not any_lane(spreading & ~mask):
            return mask
    if arc == end:
        return mask
    # One to four arcs are left. Reading some twice costs less than a branch on how many.
    return mask | _union(masks, targets, arc, (arc + end - 1) >> 1, (arc + end) >> 1, end - 1)


@step
def _union(masks: Masks, targets: Vertices, a: int, b: int, c: int, d: int) -> Mask:
    """Return the union of the masks at the heads of four arcs."""
    left = load(masks, targets[np.uint64(a)]) | load(masks, targets[np.uint64(b)])
    return left | load(masks, targets[np.uint64(c)]) | load(masks, targets[np.uint64(d)])


@step
def _visit(
    first: int,
    vertices: int,
    rows: MutableCSR,
    pull: bool,
    before: Masks,
    after: Masks,
    spreading: Mask,
    counters: LaneCounters,
) -> tuple[int, int]:
    """Pull into some vertices of a tile, if the level pulls, and count each lane that is new at one with weight 1.

    `vertices` is a bitset, whose bit 0 is vertex `first`. Return two more: those that changed, and those now closed.
    """
    changed = closed = 0
    waiting = counters.waiting[0]
    while vertices:
        v = np.uint64(first + lowest_bit(vertices))
        bit = vertices & -vertices
        vertices &= vertices - 1
        old = load(before, v)
        if pull:
            new = _gather(rows.targets, np.int64(rows.begin[v]), np.int64(rows.end[v]), before, old, spreading)
            store(after, v, new)
        else:
            new = load(after, v)
        store(counters.queues, waiting, new ^ old)
        waiting += 1
        changed |= bit & -any_lane(new ^ old)
        closed |= bit & (any_lane(spreading & ~new) - 1)
    counters.waiting[0] = waiting
    drain_if_long(counters, 0)
    return changed, closed


@step
def _total(values: Vertices, first: int, vertices: int) -> int:
    """Sum `values` over the given vertices of a tile. The loop has no branch, so that it is vectorised."""
    total = 0
    for i in range(TILE):
        total += values[np.uint64(first + i)] & -(vertices >> i & 1)
    return total


@step
def _settle(
    batch: Batch,
    counters: LaneCounters,
    graph: Adjacency,
    tiles: Tiles,
    due: int,
    pull: bool,
    before: Masks,
    after: Masks,
) -> None:
    """Count the lanes that are new at each due vertex, and form the next frontier."""
    spreading, state = load(batch.spreading, 0), batch.state
    state[FRONTIER] = state[FRONTIER_COST] = 0
    for i in range(due - 1, -1, -1):  # each level starts where the last one ended, which is still in cache
        tile = batch.due_tiles[np.uint64(i)]
        first = tile * TILE
        vertices = batch.due[tile] & ~batch.closed[tile]
        if len(before) - first < TILE:  # the last tile may be short
            vertices &= (1 << (len(before) - first)) - 1
        batch.due[tile] = 0
        changed, closed = _visit(first, vertices, graph.backward, pull, before, after, spreading, counters)
        if closed:
            cost = _total(tiles.pull_cost, first, closed)
            batch.closed[tile] |= closed
            batch.closed_cost[tile] += cost
            state[OPEN_COST] -= cost
        if not changed:
            continue
        heavy = changed & tiles.heavy[tile]  # `_visit` counted only 1 of their weight
        while heavy:
            v = np.uint64(first + lowest_bit(heavy))
            heavy &= heavy - 1
            count(counters, load(after, v) ^ load(before, v), graph.weight[v] - 1)
        batch.changed[tile] = changed
        batch.frontier_tiles[state[FRONTIER]] = tile
        state[FRONTIER] += 1
        state[FRONTIER_COST] += _total(tiles.push_cost, first, changed)
        if not batch.reached[tile]:
            batch.dirty_tiles[state[DIRTY]] = tile
            state[DIRTY] += 1
        batch.reached[tile] |= changed


@step
def _wipe(batch: Batch) -> None:
    """Reset the batch for the next sources, in time proportional to what these reached."""
    n = batch.masks.shape[1]
    for i in range(batch.state[DIRTY]):
        tile = batch.dirty_tiles[i]
        vertices = batch.reached[tile]
        while vertices:
            v = tile * TILE + lowest_bit(vertices)
            vertices &= vertices - 1
            store(batch.masks, v, empty())
            store(batch.masks, n + v, empty())
        batch.state[OPEN_COST] += batch.closed_cost[tile]
        batch.reached[tile] = batch.closed[tile] = batch.closed_cost[tile] = 0
    batch.state[DIRTY] = 0


@functools.cache
def level_kernel(epilogue: int) -> Callable[..., None]:
    """Return the search kernel, compiled for one of the `epilogues`."""

    def advance(
        batch: Batch,
        counters: LaneCounters,
        graph: Adjacency,
        tiles: Tiles,
        sources: Vertices,
        common: Vertices,
        output: Any,
        budget: int,
    ) -> None:
        """Run levels, batch after batch, until the sources run out or their frontiers have cost `budget`."""
        state = batch.state
        while state[FIRST] < len(sources) and budget > 0:
            level = state[LEVEL]
            before, after = batch.masks[level & 1], batch.masks[~level & 1]
            due = _plan_pull(batch, tiles) if level else -1
            pull = due >= 0
            if not pull:
                due = _push(batch, graph.forward, before, after) if level else _seed(batch, sources, common, after)
            _settle(batch, counters, graph, tiles, due, pull, before, after)
            store(batch.spreading, 0, take_counts(counters, batch.counts))
            frontier = batch.frontier_tiles[: state[FRONTIER]], batch.changed, before, after
            if epilogue == LEVEL_SUMS:
                add_level(output, state[FIRST], batch.counts, level)
                if level != state[LAST_LEVEL]:
                    count_leaves(output[2], counters, frontier)
            elif epilogue == ARRIVAL_SUMS:
                add_arrivals(output, frontier, level)
            else:
                budget -= add_shortcuts(output, state[FIRST], frontier, level)
            budget -= state[FRONTIER_COST] + LANES
            state[LEVEL] += 1
            if not state[FRONTIER] or level == state[LAST_LEVEL]:
                _wipe(batch)
                state[FIRST] = min(state[FIRST] + LANES, len(sources))
                state[LEVEL] = 0

    return variant(advance, epilogue)
