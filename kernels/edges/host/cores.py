"""Core numbers by peeling, one level at a time (Kabir and Madduri, IPDPSW 2017).

Invariant: when level k begins, every vertex that is left has at least k neighbours among those. So scanning them at
each level costs no more, in all, than the edges do.
"""

import numpy as np

from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import kernel
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, U32Array, Vertices


def peel(rows: MutableCSR, thread_pool: ThreadPool) -> I64Array:
    """Return the core numbers of an undirected graph without loops. A repeated edge counts each time."""
    degrees = rows.degrees.astype(np.uint32)
    left, queue = np.arange(len(degrees), dtype=np.uint32), np.empty(len(degrees) + 1, np.uint32)
    level = 0
    while len(left):
        left = left[: _peel_level(rows, level, degrees, left, queue)]
        level += 1
        thread_pool.tick(0)
    return degrees.astype(np.int64)


@kernel
def _peel_level(rows: MutableCSR, level: int, degrees: U32Array, left: Vertices, queue: Vertices) -> int:
    """Remove the vertices whose degree is `level`, or falls to it. Their degrees stay there, as their core numbers.

    Move the vertices that began with more to the front of `left`, and return their number.
    """
    n_queued = n_left = np.uint64(0)
    for v in left:
        queue[n_queued] = left[n_left] = v
        n_queued += np.uint64(degrees[v] == level)
        n_left += np.uint64(degrees[v] > level)
    done = np.uint64(0)
    while done < n_queued:
        v = queue[done]
        done += np.uint64(1)
        for arc in range(rows.begin[v], rows.end[v]):
            u = queue[n_queued] = rows.targets[arc]
            degree = degrees[u]
            degrees[u] = degree - (degree > level)
            n_queued += np.uint64(degree == level + 1)
    return int(n_left)
