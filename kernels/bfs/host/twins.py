"""Finds twins: vertices with the same neighbours, each other aside."""

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs import Rows, Vertices
from coresift.kernels.jit import Integer, kernel, step


def find_twins(rows: Rows, among: Vertices, marks: Vertices) -> tuple[Vertices, NDArray[np.uint8]]:
    """Return, for each of some vertices, the place of its first twin (or its own), and its distance to any twin in an
    undirected graph: 1, 2, or 0 without one. `marks` has a 0 for each vertex, before and after."""
    leader, gap = np.arange(len(among), dtype=np.uint32), np.zeros(len(among), np.uint8)
    _find(rows, among, np.zeros(1 << (3 * len(among)).bit_length(), np.uint64), marks, leader, gap)
    return leader, gap


@step
def _scramble(v: np.uint64) -> np.uint64:
    bits = (v + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
    return bits ^ bits >> np.uint64(29)


@step
def _are_twins(rows: Rows, marks: Vertices, v: Integer, u: Integer, gap: int) -> bool:
    if rows.end[v] - rows.begin[v] != rows.end[u] - rows.begin[u]:
        return False
    for arc in range(rows.begin[v], rows.end[v]):
        marks[rows.targets[arc]] = 1
    same = (marks[u] == 1) == (gap == 1)
    for arc in range(rows.begin[u], rows.end[u]):
        same &= (marks[rows.targets[arc]] == 1) | ((rows.targets[arc] == v) & (gap == 1))
    for arc in range(rows.begin[v], rows.end[v]):
        marks[rows.targets[arc]] = 0
    return bool(same)


@kernel
def _find(
    rows: Rows, among: Vertices, table: NDArray[np.uint64], marks: Vertices, leader: Vertices, gaps: NDArray[np.uint8]
) -> None:
    """An entry of the hash table is half of a neighbourhood's hash above its place + 1. Each match is verified."""
    half, last = np.uint64(0xFFFFFFFF), np.uint64(len(table) - 1)
    for i in range(len(among)):
        v = among[i]
        if rows.begin[v] == rows.end[v]:
            continue
        key = np.uint64(0)
        for arc in range(rows.begin[v], rows.end[v]):
            key += _scramble(np.uint64(rows.targets[arc]))
        gap = 2
        while gap and not gaps[i]:
            slot = key & last
            while table[slot]:
                j = np.int64(table[slot] & half) - 1
                if (table[slot] ^ key) <= half and _are_twins(rows, marks, v, among[j], gap):
                    leader[i] = j
                    gaps[i] = gaps[j] = gap
                    break
                slot = (slot + np.uint64(1)) & last
            else:
                table[slot] = key & ~half | np.uint64(i + 1)
            key += _scramble(np.uint64(v))  # adjacent twins agree once each counts as its own neighbour
            gap -= 1
