"""Finds twins, which are vertices with the same neighbours apart from each other, and merges them.

Twins are equally far from every other vertex, so one search serves them all. A vertex's neighbours are hashed by a
sum, so their order does not matter. A hash table brings equal sums together, and each match is then verified. The
first of a set of twins is their *representative*.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs import HARMONIC, REACHED, TOTAL, Adjacency
from coresift.kernels.bfs.host.rows import AHEAD, ARC_SECONDS, DROPPED
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.jobs import ONE_THREAD, spread_range
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, Vertices
from coresift.kernels.vectors import one, prefetch

Hashes = NDArray[np.uint64]

MAX_CYCLE_CHECKS = 128  # arcs for each vertex, in search of a cycle of 3: more found next to no more in a web graph


class Twins(NamedTuple):
    """The twins among some vertices. Each array has an entry for each of those."""

    representative: Vertices
    """The index of its first twin, or its own."""
    gap: NDArray[np.uint8]
    """Its distance to any twin in an undirected graph: 1, 2, or 0 without one."""


class MergePlan(NamedTuple):
    """How twins become one vertex each, numbered in the order of their representatives."""

    representatives: Vertices
    """For each merged vertex, its representative."""
    merged: Vertices
    """For each vertex, the one that it becomes."""
    kept: Vertices
    """As `merged` for representatives, and `DROPPED` for their twins, since an arc to those would be a repeat."""
    weight: NDArray[np.uint32]
    """For each merged vertex, the total weight of its twins: how many original vertices it stands for."""


def find_twins(rows: MutableCSR, vertices: Vertices, marks: Vertices, thread_pool: ThreadPool = ONE_THREAD) -> Twins:
    """Find the twins among `vertices`. `marks` is scratch space, with a 0 for each vertex before and after."""
    count = len(vertices)
    hashes = np.empty(count, np.uint64)

    def hash_rows(first: int, last: int) -> None:
        _hash_rows(rows, vertices[first:last], hashes[first:last])

    arcs = len(rows.targets) * count / max(len(marks), 1)  # an estimate, by the mean degree
    spread_range(thread_pool, count, arcs * ARC_SECONDS, hash_rows)
    twins = Twins(np.arange(count, dtype=np.uint32), np.zeros(count, np.uint8))
    table = np.zeros(1 << (3 * count).bit_length(), np.uint32)  # a vertex takes up to two entries
    _match(rows, vertices, hashes, table, marks, twins)
    return twins


def short_cycles(graph: Adjacency) -> NDArray[np.uint8]:
    """Return the length of each vertex's shortest directed cycle, or 0 if none of 2 or 3 arcs was found.

    Every cycle of 2 arcs is found.
    """
    lengths = np.zeros(graph.n, np.uint8)
    _find_short_cycles(graph.forward, graph.backward, np.zeros(graph.n, np.uint32), lengths)
    return lengths


@step
def _has_marked_head(rows: MutableCSR, v: Integer, marks: Vertices, mark: Integer, max_arcs: int) -> bool:
    first = one(rows.begin, v)
    for arc in range(first, min(one(rows.end, v), first + max_arcs)):
        if marks[rows.targets[np.uint64(arc)]] == mark:
            return True
    return False


@kernel
def _find_short_cycles(forward: MutableCSR, backward: MutableCSR, marks: Vertices, lengths: NDArray[np.uint8]) -> None:
    for v in range(len(lengths)):
        if forward.begin[v] == forward.end[v] or backward.begin[v] == backward.end[v]:
            continue
        for arc in range(backward.begin[v], backward.end[v]):
            marks[backward.targets[arc]] = v + 1
        if _has_marked_head(forward, v, marks, v + 1, len(marks)):
            lengths[v] = 2
            continue
        arc, checks = one(forward.begin, v), MAX_CYCLE_CHECKS
        while arc < one(forward.end, v) and checks > 0 and not lengths[v]:
            u = forward.targets[np.uint64(arc)]
            lengths[v] = 3 * _has_marked_head(forward, u, marks, v + 1, checks)
            checks -= one(forward.end, u) - one(forward.begin, u)
            arc += 1


def plan_merge(twins: Twins, weight: NDArray[np.uint32]) -> MergePlan:
    """Plan the merging of a whole graph's twins."""
    plan = MergePlan(*np.empty((4, len(weight)), np.uint32))
    size = _merge(twins.representative, weight, plan)
    return plan._replace(representatives=plan.representatives[:size], weight=plan.weight[:size])


@kernel
def _merge(representative: Vertices, weight: NDArray[np.uint32], out: MergePlan) -> int:
    """Fill in `out`, and return the number of merged vertices."""
    size = 0
    for v in range(len(representative)):
        if representative[v] == v:
            out.representatives[size] = v
            out.merged[v] = out.kept[v] = size
            out.weight[size] = weight[v]
            size += 1
        else:
            out.merged[v] = out.merged[representative[v]]
            out.kept[v] = DROPPED
            out.weight[out.merged[v]] += weight[v]
    return size


@kernel
def unmerge_sums(
    twins: Twins,
    plan: MergePlan,
    weight: NDArray[np.uint32],
    sums: I64Array,
    column: Vertices,
    sources: Vertices,
    unit: int,
    out: I64Array,
) -> None:
    """Turn the distance sums of the merged graph into those of the `sources`, by adding each source's own twins.

    Merged vertex m has its sums in ``sums[:, column[m]]``. `weight` is that of the vertices before the merge, and
    `unit` is the number 1 in the fixed point of harmonic sums.
    """
    for i in range(len(sources)):
        v = sources[i]
        merged = plan.merged[v]
        gap = np.int64(twins.gap[v])
        others = np.int64(plan.weight[merged] - weight[v])
        own = column[merged]
        out[REACHED, i] = sums[REACHED, own] + others
        out[TOTAL, i] = sums[TOTAL, own] + others * gap
        out[HARMONIC, i] = sums[HARMONIC, own] + others * (unit >> (gap >> 1))  # unit // gap, for a gap of 1 or 2


@step
def _scramble(v: np.uint64) -> np.uint64:
    """Hash a vertex, by two rounds of multiplying and shifting."""
    bits = (v + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
    return bits ^ bits >> np.uint64(29)


@step
def _are_twins(rows: MutableCSR, marks: Vertices, v: Integer, u: Integer, gap: int) -> bool:
    """Return whether `v` and `u` are twins that are adjacent (`gap` is 1), or twins that are not (2)."""
    if rows.end[v] - rows.begin[v] != rows.end[u] - rows.begin[u]:
        return False
    ours, theirs = rows.begin[v], rows.begin[u]
    while ours < rows.end[v] and rows.targets[ours] == rows.targets[theirs]:  # most twins' rows have the same order
        ours, theirs = ours + np.uint64(1), theirs + np.uint64(1)
    if ours == rows.end[v]:
        return gap == 2  # no vertex is its own neighbour, so equal rows are not adjacent
    for arc in range(rows.begin[v], rows.end[v]):
        marks[rows.targets[arc]] = 1
    same = (marks[u] == 1) == (gap == 1)
    for arc in range(rows.begin[u], rows.end[u]):
        same &= (marks[rows.targets[arc]] == 1) | ((rows.targets[arc] == v) & (gap == 1))
    for arc in range(rows.begin[v], rows.end[v]):
        marks[rows.targets[arc]] = 0
    return bool(same)


@kernel
def _hash_rows(rows: MutableCSR, vertices: Vertices, hashes: Hashes) -> None:
    for i in range(len(vertices)):
        total = np.uint64(0)
        for arc in range(rows.begin[vertices[i]], rows.end[vertices[i]]):
            total += _scramble(np.uint64(rows.targets[arc]))
        hashes[i] = total


@step
def _key(hashes: Hashes, vertices: Vertices, i: Integer, gap: int) -> np.uint64:
    """Return the hash that a vertex shares with its twins at `gap`. For adjacent ones, it is its own neighbour."""
    key: np.uint64 = hashes[np.uint64(i)] + np.uint64(gap == 1) * _scramble(np.uint64(one(vertices, i)))
    return key


@kernel
def _match(
    rows: MutableCSR, vertices: Vertices, hashes: Hashes, table: Vertices, marks: Vertices, found: Twins
) -> None:
    """Fill in `found`. The hash table uses linear probing, and an entry is 1 + an index into `vertices`, or 0."""
    representative, gaps = found
    mask = np.uint64(len(table) - 1)  # the length is a power of two
    for i in range(len(vertices)):
        for gap in (2, 1):
            prefetch(table, _key(hashes, vertices, min(i + AHEAD, len(vertices) - 1), gap) & mask)
        if rows.begin[vertices[i]] == rows.end[vertices[i]]:
            continue
        gap = 2  # look for a twin that is not adjacent, and then for one that is
        while gap and not gaps[i]:
            key = _key(hashes, vertices, i, gap)
            slot = key & mask
            while table[slot]:
                j = np.uint64(table[slot] - 1)
                is_free = gaps[j] != 3 - gap  # only in a directed graph can a vertex have twins of both kinds
                if (
                    is_free
                    and _key(hashes, vertices, j, gap) == key
                    and _are_twins(rows, marks, vertices[i], vertices[j], gap)
                ):
                    representative[i] = j
                    gaps[i] = gaps[j] = gap
                    break
                slot = (slot + np.uint64(1)) & mask
            else:
                table[slot] = i + 1
            gap -= 1
