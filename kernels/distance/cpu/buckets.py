"""Farthest points in few dimensions, on a k-d tree of buckets (Han et al., IEEE TCAD 2023).

A node knows its box and its farthest row. A pick skips every node whose box lies farther from it than that row is from
the earlier picks. Distances are *raw*: sums of squares, or of absolute values for `MANHATTAN`.
"""

import math
from typing import NamedTuple

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance import CLOSED, EARTH_RADIUS, SAME_DIRECTION, TIE, Picks, Stops
from coresift.kernels.distance.cpu.exact import COSINE, EUCLIDEAN, HAVERSINE, MANHATTAN, ScaledRows
from coresift.kernels.jit import Integer, inner, kernel, step
from coresift.kernels.types import F64Array, I64Array

BUCKET = 128  # rows at most
SAMPLE = 16  # rows from which a node's split is chosen
WORK = 10**8  # rows updated before a return to Python
BEGIN, END, CHILD, LOWEST = range(4)


class Tree(NamedTuple):
    columns: F64Array
    """The rows in tree order, column by column, with room for a vector past the end."""
    rows: I64Array
    far: F64Array
    nodes: I64Array
    """For each: its run of rows, its first child or 0, and its lowest row. Children come after their parent."""
    boxes: F64Array
    tops: F64Array
    queue: I64Array


def empty_tree(n: int, width: int) -> Tree:
    most, padded = 2 * (16 * n // BUCKET) + 3, n + v.DOUBLES  # no split leaves fewer than a sixteenth of a bucket
    return Tree(
        np.zeros((width, padded)),
        np.arange(n),
        np.full(padded, np.inf),
        np.empty((most, 4), np.int64),
        np.empty((most, width, 2)),
        np.empty(most),
        np.empty(most, np.int64),
    )


@step
def _split(tree: Tree, begin: Integer, end: Integer) -> int:
    """Part the rows at the mean of their widest column, as a sample shows it."""
    columns, stride, widest, extent, pivot = tree.columns, (end - begin) // SAMPLE, 0, -1.0, 0.0
    for column in range(len(columns)):
        low, high, total = np.inf, -np.inf, 0.0
        for i in range(SAMPLE):
            value = columns[column, begin + i * stride]
            low, high, total = min(low, value), max(high, value), total + value
        if high - low > extent:
            widest, extent, pivot = column, high - low, total / SAMPLE
    below, keys = np.uint64(begin), columns[widest]
    for place in range(np.uint64(begin), np.uint64(end)):  # swapping every row costs less than a branch
        goes = np.uint64(keys[place] < pivot)
        for column in range(len(columns)):
            columns[column, place], columns[column, below] = columns[column, below], columns[column, place]
        tree.rows[place], tree.rows[below] = tree.rows[below], tree.rows[place]
        below += goes
    least = (end - begin) // 16
    return int(min(max(np.int64(below), begin + least), end - least))


@kernel
def build(cloud: ScaledRows, tree: Tree) -> None:
    columns, nodes, boxes, n = tree.columns, tree.nodes, tree.boxes, len(tree.rows)
    for row in range(n):
        for column in range(len(columns)):
            columns[column, row] = cloud[0][row, column] * cloud[1][row]
    nodes[0, BEGIN], nodes[0, END], size, waiting = 0, n, 1, 1
    tree.queue[0] = 0
    while waiting:  # depth first, so that a node's rows are still in cache for its children
        waiting -= 1
        node = tree.queue[waiting]
        begin, end, nodes[node, CHILD] = nodes[node, BEGIN], nodes[node, END], 0
        if end - begin > BUCKET:
            middle = _split(tree, begin, end)
            nodes[size, BEGIN], nodes[size, END], nodes[size + 1, BEGIN], nodes[size + 1, END] = (
                begin,
                middle,
                middle,
                end,
            )
            nodes[node, CHILD], tree.queue[waiting], tree.queue[waiting + 1] = size, size + 1, size
            size, waiting = size + 2, waiting + 2
    for node in range(size - 1, -1, -1):
        begin, end, child = np.uint64(nodes[node, BEGIN]), np.uint64(nodes[node, END]), nodes[node, CHILD]
        lowest = min(nodes[child, LOWEST], nodes[child + 1, LOWEST]) if child else n
        for place in range(begin, begin if child else end):
            lowest = min(lowest, tree.rows[place])
        nodes[node, LOWEST], tree.tops[node] = lowest, np.inf
        for column in range(len(columns)):
            low = min(boxes[child, column, 0], boxes[child + 1, column, 0]) if child else np.inf
            high = max(boxes[child, column, 1], boxes[child + 1, column, 1]) if child else -np.inf
            for place in range(begin, begin if child else end):
                low, high = min(low, columns[column, place]), max(high, columns[column, place])
            boxes[node, column, 0], boxes[node, column, 1] = low, high


@step
def _distance(metric: int, raw: float) -> float:
    if metric == HAVERSINE:
        return 2 * EARTH_RADIUS * math.asin(min(math.sqrt(raw) / 2, 1.0))
    return math.sqrt(raw) if metric == EUCLIDEAN else raw / 2 if metric == COSINE else raw


@step
def _tying(metric: int, raw: float) -> float:
    """Return the least raw distance that ties with `raw`."""
    if metric == HAVERSINE:
        return min(raw, (2 * math.sin(_distance(metric, raw) * (1 - TIE) / (2 * EARTH_RADIUS))) ** 2)
    return raw * (1 - TIE) ** (2 if metric == EUCLIDEAN else 1)


@step
def _update_bucket(metric: int, tree: Tree, begin: Integer, end: Integer, pick: Integer, lanes: F64Array) -> float:
    """Return its top. `lanes` counts from 0, to mask the last vector."""
    columns, stride = tree.columns, tree.columns.shape[1]
    least, tops = SAME_DIRECTION if COSINE <= metric <= HAVERSINE else 0.0, v.doubles(lanes, 0) * 0.0 + CLOSED
    for first in range(begin, end, v.DOUBLES):
        raw = v.doubles(lanes, 0) * 0.0
        for column in range(len(columns)):
            gap = v.doubles(columns, column * stride + first) - columns[column, pick]
            raw = raw + v.absolute(gap) if metric == MANHATTAN else v.add_product(raw, gap, gap)
        old, inside = v.doubles(tree.far, first), v.doubles(lanes, 0) < end - first
        new = v.minimum(old, v.where(raw < least, 0.0, raw))
        v.store(tree.far, first, v.where(inside, new, old))
        tops = v.maximum(tops, v.where(inside, new, CLOSED))
    return v.highest(tops)


@inner
def _update(metric: int, tree: Tree, pick: Integer, lanes: F64Array) -> int:
    """Add the pick at a place in the tree, and return the rows read."""
    nodes, queue, tops, size, done, work = tree.nodes, tree.queue, tree.tops, 1, 0, 0
    queue[0], tree.far[pick] = 0, CLOSED
    while done < size:
        node, done, raw = np.uint64(queue[done]), done + 1, 0.0
        for column in range(len(tree.columns)):
            value = tree.columns[column, pick]
            gap = max(tree.boxes[node, column, 0] - value, value - tree.boxes[node, column, 1], 0.0)
            raw += gap if metric == MANHATTAN else gap * gap
        if raw >= tops[node] and not nodes[node, BEGIN] <= np.int64(pick) < nodes[node, END]:
            continue
        child = nodes[node, CHILD]
        if child:
            queue[size], queue[size + 1], size = child, child + 1, size + 2
        else:
            tops[node] = _update_bucket(metric, tree, nodes[node, BEGIN], nodes[node, END], pick, lanes)
            work += BUCKET
    for done in range(size - 1, -1, -1):
        child = nodes[queue[done], CHILD]
        if child:
            tops[queue[done]] = max(tops[child], tops[child + 1])
    return work + size


@step
def _lowest_at(tree: Tree, least: float) -> int:
    """Return the place of the lowest row that is at least that far."""
    nodes = tree.nodes
    waiting, row, found = 1, len(tree.rows), 0
    tree.queue[0] = 0
    while waiting:
        waiting -= 1
        node = np.uint64(tree.queue[waiting])
        if tree.tops[node] < least or nodes[node, LOWEST] >= row:
            continue
        child = nodes[node, CHILD]
        if child:
            lower = child + np.int64(nodes[child + 1, LOWEST] < nodes[child, LOWEST])
            tree.queue[waiting], tree.queue[waiting + 1], waiting = 2 * child + 1 - lower, lower, waiting + 2
        else:
            for place in range(np.uint64(nodes[node, BEGIN]), np.uint64(nodes[node, END])):
                if tree.far[place] >= least and tree.rows[place] < row:
                    row, found = tree.rows[place], int(np.int64(place))
    return found


@kernel
def advance(
    metric: int, tree: Tree, given: I64Array, stops: Stops, done: int, lanes: F64Array, out: Picks
) -> tuple[int, bool]:
    """Add the `given` places, then pick. `done` counts both. Return it, and whether there is more to do."""
    work = 0
    while work < WORK:
        taken = done - len(given)
        if taken == stops.steps or (taken >= 0 and (tree.tops[0] < 0 or _distance(metric, tree.tops[0]) < stops.floor)):
            return done, False
        pick = given[done] if taken < 0 else _lowest_at(tree, _tying(metric, tree.tops[0]))
        if taken >= 0:
            out.rows[taken], out.scores[taken] = tree.rows[pick], _distance(metric, tree.far[pick])
        work, done = work + _update(metric, tree, np.uint64(pick), lanes), done + 1
    return done, True
