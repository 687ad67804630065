"""The passes over edges behind the methods of every graph. Each is a task for one part of the edges."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.partitions.edges import Edges
from coresift.data.partitions.streaming import VALUES_AT_ONCE
from coresift.kernels.edges import NO_WEIGHTS, Arcs, get_backend
from coresift.kernels.hardware import Cpu, ThreadPool
from coresift.kernels.types import I64Array, Vertices

RUN_EDGES = VALUES_AT_ONCE // 4  # their temporary arrays are too small to count against a memory limit


def _runs(edges: Edges, thread_pool: ThreadPool) -> Iterator[Arcs]:
    for run in edges.runs(RUN_EDGES):
        thread_pool.tick(0)
        yield run


def pair_keys(tails: Vertices, heads: Vertices, directed: bool) -> I64Array:
    """Return one integer for each edge, which is the same for its repeats."""
    if not directed:
        tails, heads = np.minimum(tails, heads), np.maximum(tails, heads)
    return tails.astype(np.int64) << 32 | heads


def find_pairs(edges: Edges, thread_pool: ThreadPool, keys: I64Array) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which edges are among some ascending `pair_keys`, and which of those keys occur."""
    chosen, occurs = [np.empty(0, np.bool_)], np.zeros(len(keys), np.bool_)
    for run in _runs(edges, thread_pool):
        own = pair_keys(run.tails, run.heads, edges.directed)
        nearest = keys[:-1].searchsorted(own)
        chosen.append(keys[nearest] == own)
        occurs[nearest[chosen[-1]]] = True
    return np.concatenate(chosen), occurs


def sum_at_ends(edges: Edges, thread_pool: ThreadPool, ends: tuple[int, ...], weighted: bool) -> NDArray[Any]:
    """Count the edges, or add their weights, at their sources (0), their targets (1), or both."""
    total = np.zeros(edges.n, np.float64 if weighted else np.int64)
    for end in ends:
        for run in _runs(edges, thread_pool):
            np.add.at(total, (run.tails, run.heads)[end], run.weights if weighted else 1)
    return total


def component_roots(edges: Edges, thread_pool: ThreadPool) -> Vertices:
    """Return the lowest vertex of each one's component."""
    cpu = Cpu()
    return get_backend(cpu).component_roots(cpu, edges.n, edges.runs(RUN_EDGES), thread_pool)


def join_forests(forests: list[Vertices], thread_pool: ThreadPool) -> Vertices:
    """Return the roots for the edges of several forests together."""
    if len(forests) == 1:
        return forests[0]
    cpu, n = Cpu(), len(forests[0])
    vertices = np.arange(n, dtype=np.uint32)
    links = (Arcs(vertices, forest, NO_WEIGHTS) for forest in forests)
    return get_backend(cpu).component_roots(cpu, n, links, thread_pool)
