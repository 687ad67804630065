"""Counts, unpacks and filters runs of arcs."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.jit import kernel
from coresift.kernels.types import F64Array, I64Array, Vertices

LOW_BITS = 16


class Degrees(NamedTuple):
    """Of each vertex: the stored edges out of it and into it, and the weight of all that leads out of it."""

    out: I64Array
    into: I64Array
    strengths: F64Array


def empty(size: int, weighted: bool) -> Arcs:
    return Arcs(np.empty(size, np.uint32), np.empty(size, np.uint32), np.empty(size) if weighted else NO_WEIGHTS)


def trimmed(arcs: Arcs, size: int) -> Arcs:
    """Return the first arcs, which keep little more memory than their own."""
    some = arcs.run(0, size)
    return some if 8 * size > 7 * arcs.size else some.mapped(np.copy)


def no_degrees(n: int) -> Degrees:
    return Degrees(np.zeros(n, np.int64), np.zeros(n, np.int64), np.zeros(n))


def extremes_of(weights: F64Array) -> tuple[float, float]:
    """Return the least and the greatest of 1 and the weights that are not 0."""
    return float(weights.min(initial=1, where=weights != 0)), float(weights.max(initial=1))


@kernel
def tally(edges: Arcs, directed: bool, degrees: Degrees) -> None:
    """Add a run of edges. Weights add in the order of the edges, and an undirected loop leads out once."""
    for edge in range(len(edges.tails)):
        u, v, weight = edges.tails[edge], edges.heads[edge], edges.weights[edge] if len(edges.weights) else 1.0
        degrees.out[u] += 1
        degrees.into[v] += 1
        degrees.strengths[u] += weight
        if not directed and u != v:
            degrees.strengths[v] += weight


@kernel
def unpack(starts: I64Array, lows: NDArray[np.uint16], out: Vertices) -> None:
    """Restore sorted vertices from their low bits. Those from ``starts[h]`` on have the high bits h."""
    for high in range(len(starts) - 1):
        first, last = starts[high], starts[high + 1]
        own, restored, base = lows[first:last], out[first:last], np.uint32(high << LOW_BITS)
        for edge in range(len(own)):
            restored[edge] = base | own[edge]


@kernel
def sift(arcs: Arcs, first: int, last: int, loops: bool, out: Arcs) -> int:
    """Copy the arcs whose heads are from `first` up to `last`, and return their number. `out` may be `arcs`."""
    size = np.uint64(0)
    for arc in range(len(arcs.tails)):
        tail, head = arcs.tails[arc], arcs.heads[arc]
        out.tails[size], out.heads[size] = tail, head
        if len(arcs.weights):
            out.weights[size] = arcs.weights[arc]
        size += np.uint64((head >= first) & (head < last) & (loops | (tail != head)))
    return int(size)


def where(arcs: Arcs, chosen: NDArray[Any]) -> Arcs:
    """Return some arcs, by a mask or by their places."""
    kept = np.flatnonzero(chosen) if chosen.dtype == np.bool_ else chosen
    return Arcs(arcs.tails[kept], arcs.heads[kept], arcs.weights[kept] if len(arcs.weights) else NO_WEIGHTS)


def downward(arcs: Arcs, levels: Vertices) -> Arcs:
    """Return, without weights, the arcs whose tail is above their head: by level, and then by number."""
    out = empty(arcs.size, False)
    return trimmed(out, _keep_downward(arcs, levels, out))


@kernel
def _keep_downward(arcs: Arcs, levels: Vertices, out: Arcs) -> int:
    size, shift = np.uint64(0), np.uint64(32)
    for arc in range(len(arcs.tails)):
        tail, head = arcs.tails[arc], arcs.heads[arc]
        out.tails[size], out.heads[size] = tail, head
        size += np.uint64(np.uint64(levels[tail]) << shift | tail > np.uint64(levels[head]) << shift | head)
    return int(size)
