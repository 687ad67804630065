"""Finds twins: vertices with the same neighbours, each other aside."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs import HARMONIC, REACHED, TOTAL
from coresift.kernels.bfs.host.rows import AHEAD, ARC_SECONDS, DROPPED
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.jobs import ONE_THREAD, spread_range
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, Vertices
from coresift.kernels.vectors import one, prefetch

Hashes = NDArray[np.uint64]


class Twins(NamedTuple):
    """For each of some vertices."""

    leader: Vertices
    """The position of its first twin, or its own."""
    gap: NDArray[np.uint8]
    """Its distance to any twin in an undirected graph: 1, 2, or 0 without one."""


class Merger(NamedTuple):
    """How twins become one vertex each, numbered in the order of their leaders."""

    leaders: Vertices
    merged: Vertices
    """For each vertex, the one that it becomes."""
    kept: Vertices
    """As `merged` for leaders, and `DROPPED` for the others: whoever has an arc to those has one to their leader."""
    weight: NDArray[np.uint32]
    """Of each merged vertex."""


def find_twins(rows: MutableCSR, among: Vertices, marks: Vertices, thread_pool: ThreadPool = ONE_THREAD) -> Twins:
    """`marks` has a 0 for each vertex, before and after."""
    found = Twins(np.arange(len(among), dtype=np.uint32), np.zeros(len(among), np.uint8))
    hashes, seconds = np.empty(len(among), np.uint64), len(rows.targets) * len(among) / max(len(marks), 1) * ARC_SECONDS
    spread_range(
        thread_pool, len(among), seconds, lambda first, last: _hash_rows(rows, among[first:last], hashes[first:last])
    )
    _find(rows, among, hashes, np.zeros(1 << (3 * len(among)).bit_length(), np.uint32), marks, found)
    return found


def merger_of(twins: Twins, weight: NDArray[np.uint32]) -> Merger:
    """`twins` are those of all vertices."""
    merger = Merger(*np.empty((4, len(weight)), np.uint32))
    size = _merge(twins.leader, weight, merger)
    return merger._replace(leaders=merger.leaders[:size], weight=merger.weight[:size])


@kernel
def _merge(leader: Vertices, weight: NDArray[np.uint32], out: Merger) -> int:
    size = 0
    for v in range(len(leader)):
        if leader[v] == v:
            out.leaders[size], out.merged[v], out.kept[v], out.weight[size] = v, size, size, weight[v]
            size += 1
        else:
            out.merged[v], out.kept[v] = out.merged[leader[v]], DROPPED
            out.weight[out.merged[v]] += weight[v]
    return size


@kernel
def unmerge_sums(
    twins: Twins,
    merger: Merger,
    weight: NDArray[np.uint32],
    sums: I64Array,
    column: Vertices,
    sources: Vertices,
    unit: int,
    out: I64Array,
) -> None:
    """Write each source's sums: its merged vertex's, which are in that vertex's `column`, and those over its twins."""
    for i in range(len(sources)):
        v = sources[i]
        merged, gap = merger.merged[v], np.int64(twins.gap[v])
        others, own = np.int64(merger.weight[merged] - weight[v]), column[merged]
        out[REACHED, i] = sums[REACHED, own] + others
        out[TOTAL, i] = sums[TOTAL, own] + others * gap
        out[HARMONIC, i] = sums[HARMONIC, own] + others * (unit >> (gap >> 1))


@step
def _scramble(v: np.uint64) -> np.uint64:
    bits = (v + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
    return bits ^ bits >> np.uint64(29)


@step
def _are_twins(rows: MutableCSR, marks: Vertices, v: Integer, u: Integer, gap: int) -> bool:
    if rows.end[v] - rows.begin[v] != rows.end[u] - rows.begin[u]:
        return False
    ours, theirs = rows.begin[v], rows.begin[u]
    while ours < rows.end[v] and rows.targets[ours] == rows.targets[theirs]:  # most twins' rows have the same order
        ours, theirs = ours + np.uint64(1), theirs + np.uint64(1)
    if ours == rows.end[v]:
        return gap == 2
    for arc in range(rows.begin[v], rows.end[v]):
        marks[rows.targets[arc]] = 1
    same = (marks[u] == 1) == (gap == 1)
    for arc in range(rows.begin[u], rows.end[u]):
        same &= (marks[rows.targets[arc]] == 1) | ((rows.targets[arc] == v) & (gap == 1))
    for arc in range(rows.begin[v], rows.end[v]):
        marks[rows.targets[arc]] = 0
    return bool(same)


@kernel
def _hash_rows(rows: MutableCSR, among: Vertices, hashes: Hashes) -> None:
    for i in range(len(among)):
        total = np.uint64(0)
        for arc in range(rows.begin[among[i]], rows.end[among[i]]):
            total += _scramble(np.uint64(rows.targets[arc]))
        hashes[i] = total


@step
def _key(hashes: Hashes, among: Vertices, i: Integer, gap: int) -> np.uint64:
    """Adjacent twins agree once each counts as its own neighbour."""
    key: np.uint64 = hashes[np.uint64(i)] + np.uint64(gap == 1) * _scramble(np.uint64(one(among, i)))
    return key


@kernel
def _find(rows: MutableCSR, among: Vertices, hashes: Hashes, table: Vertices, marks: Vertices, found: Twins) -> None:
    """An entry of the hash table is a position + 1. Each match of hashes is verified."""
    (leader, gaps), last = found, np.uint64(len(table) - 1)
    for i in range(len(among)):
        for gap in (2, 1):
            prefetch(table, _key(hashes, among, min(i + AHEAD, len(among) - 1), gap) & last)
        if rows.begin[among[i]] == rows.end[among[i]]:
            continue
        gap = 2
        while gap and not gaps[i]:
            key = _key(hashes, among, i, gap)
            slot = key & last
            while table[slot]:
                j = np.uint64(table[slot] - 1)
                if _key(hashes, among, j, gap) == key and _are_twins(rows, marks, among[i], among[j], gap):
                    leader[i] = j
                    gaps[i] = gaps[j] = gap
                    break
                slot = (slot + np.uint64(1)) & last
            else:
                table[slot] = i + 1
            gap -= 1
