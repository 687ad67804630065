"""Each query's nearest rows in few columns, by descending the k-d tree of `buckets` (Friedman, Bentley, Finkel 1977).

The nearer child goes first, and a node is skipped if not even its box's nearest point, with its lowest row, would enter
the list. Sums are formed in the order of `exact.distance`, so each bit is as in a search of all pairs.
"""

import math

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance import EARTH_RADIUS, SAME_DIRECTION, TIE, MetricSpace, NearestLists, Subset
from coresift.kernels.distance.cpu import buckets
from coresift.kernels.distance.cpu.buckets import BEGIN, CHILD, END, LOWEST, Tree, from_raw
from coresift.kernels.distance.cpu.exact import COSINE, EUCLIDEAN, HAVERSINE, MANHATTAN
from coresift.kernels.distance.cpu.nearest import ListFields, SubsetFields, comes_after
from coresift.kernels.distance.cpu.packing import rows_of
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.jobs import spread_range
from coresift.kernels.masks import lowest_bit
from coresift.kernels.types import F64Array, I64Array

BUCKET = 48  # the most rows in a leaf
MAX_DEPTH = 1024  # a split leaves each side a sixteenth, so this is enough for 2⁶⁴ rows
ENTRY_SECONDS = 1e-7  # for each entry of a list


@step
def _raw_ceiling(metric: int, distance: float) -> float:
    """Return a raw distance above all that tie with `distance`."""
    if metric == HAVERSINE:
        distance = 2 * math.sin(min(distance / (2 * EARTH_RADIUS), math.pi / 2))
    raw = distance * distance if metric == EUCLIDEAN or metric == HAVERSINE else distance  # noqa: SIM109
    return raw * (1 + TIE) * (2 if metric == COSINE else 1) + SAME_DIRECTION


@step
def _as_distance(metric: int, raw: float) -> float:
    return 0.0 if COSINE <= metric <= HAVERSINE and raw < SAME_DIRECTION else from_raw(metric, raw)


@step
def _raw_to_box(metric: int, tree: Tree, node: Integer, query: F64Array) -> float:
    raw = 0.0
    for column in range(len(query)):
        gap = max(tree.boxes[node, column, 0] - query[column], query[column] - tree.boxes[node, column, 1], 0.0)
        raw += gap if metric == MANHATTAN else gap * gap
    return raw


@step
def _insert(distances: F64Array, indices: I64Array, value: float, index: int) -> None:
    """Drop the first entry of a descending list for a new one, whose index may be lower than others'."""
    at, one = np.uint64(0), np.uint64(1)
    while at + one < len(distances) and comes_after(distances[at + one], indices[at + one], value, index):
        distances[at], indices[at] = distances[at + one], indices[at + one]
        at += one
    distances[at], indices[at] = value, index


@step
def _search_leaf(
    metric: int, tree: Tree, node: Integer, query: F64Array, raws: F64Array, row: Integer, out: ListFields
) -> None:
    distances, indices, end = out[0][row], out[1][row], tree.nodes[node, END]
    for first in range(tree.nodes[node, BEGIN], end, v.DOUBLES):
        raw = v.zeros(raws)
        for column in range(len(query)):
            gap = v.doubles(tree.columns, column * tree.columns.shape[1] + first) - query[column]
            raw = raw + (v.absolute(gap) if metric == MANHATTAN else gap * gap)
        v.store(raws, 0, raw)
        lanes = v.as_bits(raw < _raw_ceiling(metric, distances[0])) & ~(-1 << min(end - first, v.DOUBLES))
        while lanes:
            lane = lowest_bit(lanes)
            lanes &= lanes - 1
            value, index = _as_distance(metric, raws[lane]), tree.rows[first + lane] + out[3]
            if comes_after(distances[0], indices[0], value, index):
                _insert(distances, indices, value, index)


@kernel
def _descend(
    metric: int, tree: Tree, a: SubsetFields, scratch: tuple[F64Array, F64Array, I64Array, F64Array], out: ListFields
) -> None:
    (points, scales), nodes = a[0], tree.nodes
    query, raws, stack, stack_raws = scratch
    for row in a[1]:
        for column in range(len(query)):
            query[column] = points[row, column] * scales[row]
        stack[0], stack_raws[0] = 0, 0.0
        waiting = 1
        while waiting:
            waiting -= 1
            node, gap = np.uint64(stack[waiting]), _as_distance(metric, stack_raws[waiting])
            if not comes_after(out[0][row, 0], out[1][row, 0], gap, nodes[node, LOWEST] + out[3]):
                continue
            child = nodes[node, CHILD]
            if not child:
                _search_leaf(metric, tree, node, query, raws, row, out)
                continue
            left = _raw_to_box(metric, tree, np.uint64(child), query)
            right = _raw_to_box(metric, tree, np.uint64(child + 1), query)
            is_right_first = right < left or (right == left and nodes[child + 1, LOWEST] < nodes[child, LOWEST])
            stack[waiting], stack_raws[waiting] = child + 1 - is_right_first, max(left, right)
            stack[waiting + 1], stack_raws[waiting + 1] = child + is_right_first, min(left, right)
            waiting += 2


def search(space: MetricSpace, a: Subset, b: Subset, out: NearestLists, thread_pool: ThreadPool) -> None:
    """Update the lists of `a` with all rows of `b`."""
    width = b.points.width
    tree = buckets.empty_tree(len(b.rows), width, BUCKET)
    buckets.build(rows_of(b.points.take(b.rows)), tree, BUCKET)
    fields = out.distances, out.indices, out.seen, out.offset

    def job(first: int, last: int) -> None:
        scratch = np.empty(width), np.empty(v.DOUBLES), np.empty(MAX_DEPTH, np.int64), np.empty(MAX_DEPTH)
        _descend(int(space.metric), tree, (rows_of(a.points), a.rows[first:last]), scratch, fields)

    spread_range(thread_pool, len(a.rows), len(a.rows) * out.distances.shape[1] * width * ENTRY_SECONDS, job)
