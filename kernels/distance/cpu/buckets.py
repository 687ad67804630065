"""Farthest points in few dimensions, on a k-d tree whose leaves are buckets of rows (Han et al., IEEE TCAD 2023).

Each node knows its bounding box, and how far its farthest row is from the picks. A new pick that lies farther than that
from the box can lower no distance in the node, and skips it. So the picks are those of the plain greedy.

Distances are kept *raw*: as sums of squares, or of absolute values for `MANHATTAN`.
"""

import math
from typing import NamedTuple

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance import CLOSED, EARTH_RADIUS, SAME_DIRECTION, TIE, Picks, StopCriteria
from coresift.kernels.distance.cpu.exact import COSINE, EUCLIDEAN, HAVERSINE, MANHATTAN, ScaledRows
from coresift.kernels.jit import Integer, inner, kernel, step
from coresift.kernels.types import F64Array, I64Array

BUCKET = 128  # the most rows in a leaf
SPLIT_SAMPLE = 16  # rows from which a node's split is chosen
WORK_PER_CALL = 10**8  # rows updated before a return to Python, for progress and Ctrl-C
BEGIN, END, CHILD, LOWEST = range(4)  # the columns of `Tree.nodes`


class Tree(NamedTuple):
    """A k-d tree, and each row's distance to the picks so far. A *position* is an index in tree order."""

    columns: F64Array
    """The rows in tree order, column by column, padded so that a vector may be read past the end."""
    rows: I64Array
    """The row at each position."""
    distances: F64Array
    """The raw distance from each position to its nearest pick, or `CLOSED` for a pick."""
    nodes: I64Array
    """Each node's range of positions, its first child or 0, and its lowest row. Children follow their parent."""
    boxes: F64Array
    """Each node's least and greatest value in each column."""
    farthest: F64Array
    """The greatest of each node's `distances`."""
    queue: I64Array
    """Scratch for the nodes that a traversal has yet to visit."""


def empty_tree(n: int, width: int, bucket: int = BUCKET) -> Tree:
    max_nodes = 2 * (16 * n // bucket) + 3  # no split leaves fewer than a sixteenth of a bucket
    padded = n + v.DOUBLES
    return Tree(
        columns=np.zeros((width, padded)),
        rows=np.arange(n),
        distances=np.full(padded, np.inf),
        nodes=np.empty((max_nodes, 4), np.int64),
        boxes=np.empty((max_nodes, width, 2)),
        farthest=np.empty(max_nodes),
        queue=np.empty(max_nodes, np.int64),
    )


@step
def _split(tree: Tree, begin: Integer, end: Integer) -> int:
    """Partition a node's rows at the mean of the widest column of a sample, and return the split's position."""
    columns = tree.columns
    stride = (end - begin) // SPLIT_SAMPLE
    widest, extent, pivot = 0, -1.0, 0.0
    for column in range(len(columns)):
        low, high, total = np.inf, -np.inf, 0.0
        for i in range(SPLIT_SAMPLE):
            value = columns[column, begin + i * stride]
            low, high, total = min(low, value), max(high, value), total + value
        if high - low > extent:
            widest, extent, pivot = column, high - low, total / SPLIT_SAMPLE
    keys = columns[widest]
    below = np.uint64(begin)
    for position in range(np.uint64(begin), np.uint64(end)):  # swapping every row costs less than a branch
        is_below = np.uint64(keys[position] < pivot)
        for column in range(len(columns)):
            columns[column, position], columns[column, below] = columns[column, below], columns[column, position]
        tree.rows[position], tree.rows[below] = tree.rows[below], tree.rows[position]
        below += is_below
    least = (end - begin) // 16
    return int(min(max(np.int64(below), begin + least), end - least))


@kernel
def build(points: ScaledRows, tree: Tree, bucket: int) -> int:
    """Fill an `empty_tree`, and return its number of nodes. They are split from the root down, and then get boxes."""
    columns, nodes, boxes = tree.columns, tree.nodes, tree.boxes
    n = len(tree.rows)
    for row in range(n):
        for column in range(len(columns)):
            columns[column, row] = points[0][row, column] * points[1][row]
    nodes[0, BEGIN], nodes[0, END] = 0, n
    size = 1
    tree.queue[0] = 0
    waiting = 1
    while waiting:  # depth first, so that a node's rows are still in cache for its children
        waiting -= 1
        node = tree.queue[waiting]
        begin, end = nodes[node, BEGIN], nodes[node, END]
        nodes[node, CHILD] = 0
        if end - begin > bucket:
            middle = _split(tree, begin, end)
            nodes[size, BEGIN], nodes[size, END] = begin, middle
            nodes[size + 1, BEGIN], nodes[size + 1, END] = middle, end
            nodes[node, CHILD] = size
            tree.queue[waiting], tree.queue[waiting + 1] = size + 1, size
            size += 2
            waiting += 2
    for node in range(size - 1, -1, -1):
        begin, end = np.uint64(nodes[node, BEGIN]), np.uint64(nodes[node, END])
        child = nodes[node, CHILD]
        lowest = min(nodes[child, LOWEST], nodes[child + 1, LOWEST]) if child else n
        for position in range(begin, begin if child else end):
            lowest = min(lowest, tree.rows[position])
        nodes[node, LOWEST] = lowest
        tree.farthest[node] = np.inf
        for column in range(len(columns)):
            low = min(boxes[child, column, 0], boxes[child + 1, column, 0]) if child else np.inf
            high = max(boxes[child, column, 1], boxes[child + 1, column, 1]) if child else -np.inf
            for position in range(begin, begin if child else end):
                low, high = min(low, columns[column, position]), max(high, columns[column, position])
            boxes[node, column, 0], boxes[node, column, 1] = low, high
    return size


@step
def from_raw(metric: int, raw: float) -> float:
    if metric == HAVERSINE:
        return 2 * EARTH_RADIUS * math.asin(min(math.sqrt(raw) / 2, 1.0))
    if metric == EUCLIDEAN:
        return math.sqrt(raw)
    return raw / 2 if metric == COSINE else raw


@step
def _tie_threshold(metric: int, raw: float) -> float:
    """Return the least raw distance that ties with `raw`."""
    if metric == HAVERSINE:
        return min(raw, (2 * math.sin(from_raw(metric, raw) * (1 - TIE) / (2 * EARTH_RADIUS))) ** 2)
    return raw * (1 - TIE) ** (2 if metric == EUCLIDEAN else 1)


@step
def _update_bucket(metric: int, tree: Tree, begin: Integer, end: Integer, pick: Integer, lanes: F64Array) -> float:
    """Lower a leaf's distances by a new pick, and return the greatest. `lanes` is 0, 1, …, to mask the tail."""
    columns = tree.columns
    stride = columns.shape[1]
    least = SAME_DIRECTION if COSINE <= metric <= HAVERSINE else 0.0
    farthest = v.doubles(lanes, 0) * 0.0 + CLOSED
    for first in range(begin, end, v.DOUBLES):
        raw = v.doubles(lanes, 0) * 0.0
        for column in range(len(columns)):
            gap = v.doubles(columns, column * stride + first) - columns[column, pick]
            raw = raw + v.absolute(gap) if metric == MANHATTAN else v.add_product(raw, gap, gap)
        old = v.doubles(tree.distances, first)
        inside = v.doubles(lanes, 0) < end - first
        new = v.minimum(old, v.where(raw < least, 0.0, raw))
        v.store(tree.distances, first, v.where(inside, new, old))
        farthest = v.maximum(farthest, v.where(inside, new, CLOSED))
    return v.highest(farthest)


@inner
def _update(metric: int, tree: Tree, pick: Integer, lanes: F64Array) -> int:
    """Add the pick at a position to the tree's distances. Return the work done, in rows and nodes."""
    nodes, queue, farthest = tree.nodes, tree.queue, tree.farthest
    tree.distances[pick] = CLOSED
    queue[0] = 0
    size, done = 1, 0
    work = 0
    while done < size:
        node = np.uint64(queue[done])
        done += 1
        raw = 0.0  # from the pick to the node's box
        for column in range(len(tree.columns)):
            value = tree.columns[column, pick]
            gap = max(tree.boxes[node, column, 0] - value, value - tree.boxes[node, column, 1], 0.0)
            raw += gap if metric == MANHATTAN else gap * gap
        if raw >= farthest[node] and not nodes[node, BEGIN] <= np.int64(pick) < nodes[node, END]:
            continue
        child = nodes[node, CHILD]
        if child:
            queue[size], queue[size + 1] = child, child + 1
            size += 2
        else:
            farthest[node] = _update_bucket(metric, tree, nodes[node, BEGIN], nodes[node, END], pick, lanes)
            work += BUCKET
    for done in range(size - 1, -1, -1):
        child = nodes[queue[done], CHILD]
        if child:
            farthest[queue[done]] = max(farthest[child], farthest[child + 1])
    return work + size


@step
def _lowest_at_least(tree: Tree, least: float) -> int:
    """Return the position of the lowest row whose raw distance is `least` or more."""
    nodes = tree.nodes
    row, found = len(tree.rows), 0
    tree.queue[0] = 0
    waiting = 1
    while waiting:
        waiting -= 1
        node = np.uint64(tree.queue[waiting])
        if tree.farthest[node] < least or nodes[node, LOWEST] >= row:
            continue
        child = nodes[node, CHILD]
        if child:
            lower = child + np.int64(nodes[child + 1, LOWEST] < nodes[child, LOWEST])
            tree.queue[waiting] = 2 * child + 1 - lower  # the other child, which is visited second
            tree.queue[waiting + 1] = lower
            waiting += 2
        else:
            for position in range(np.uint64(nodes[node, BEGIN]), np.uint64(nodes[node, END])):
                if tree.distances[position] >= least and tree.rows[position] < row:
                    row, found = tree.rows[position], int(np.int64(position))
    return found


@kernel
def advance(
    metric: int, tree: Tree, given: I64Array, stops: StopCriteria, done: int, lanes: F64Array, out: Picks
) -> tuple[int, bool]:
    """Add the `given` positions to the tree, then pick farthest points, for about `WORK_PER_CALL`.

    `done` counts the given and the picked so far. Return its new value, and whether there is more to do.
    """
    work = 0
    while work < WORK_PER_CALL:
        taken = done - len(given)
        if taken == stops.steps or (
            taken >= 0 and (tree.farthest[0] < 0 or from_raw(metric, tree.farthest[0]) < stops.floor)
        ):
            return done, False
        pick = given[done] if taken < 0 else _lowest_at_least(tree, _tie_threshold(metric, tree.farthest[0]))
        if taken >= 0:
            out.rows[taken], out.scores[taken] = tree.rows[pick], from_raw(metric, tree.distances[pick])
        work += _update(metric, tree, np.uint64(pick), lanes)
        done += 1
    return done, True
