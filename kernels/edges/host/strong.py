"""Strong components by one depth-first search, in Pearce's form of Tarjan's algorithm (IPL 2016), without recursion."""

from typing import NamedTuple

import numpy as np

from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import kernel
from coresift.kernels.sparse import CSR
from coresift.kernels.types import I64Array, U32Array, Vertices

FINISHED = 2**31  # added to a component's number, it is above every time of discovery
STEPS_PER_TICK = 2**21


class _Search(NamedTuple):
    low: U32Array
    """Of each vertex: 0 until it is found; then the earliest time that it reaches; then FINISHED + its component."""
    path: Vertices
    """From the start of the search to the present vertex."""
    found_at: U32Array
    """Of each vertex on the path: the time of its discovery."""
    next_arc: I64Array
    """Of each vertex on the path."""
    waiting: Vertices
    """The vertices that have left the path, and whose roots have not."""
    counts: I64Array
    """The next start, the time, the sizes of `path` and `waiting`, and the number of components."""


def search_components(rows: CSR, thread_pool: ThreadPool) -> Vertices:
    """Return each vertex's component. They are numbered as the search leaves them, so no arc leads to a higher one."""
    low, path, found_at, waiting = (np.zeros(rows.n, np.uint32) for _ in range(4))
    search = _Search(low, path, found_at, np.empty(rows.n, np.int64), waiting, np.zeros(5, np.int64))
    while not _search(rows.offsets, rows.columns, search):
        thread_pool.tick(0)
    return low - np.uint32(FINISHED)


@kernel
def _search(offsets: I64Array, heads: Vertices, search: _Search) -> bool:
    """Go on for a while, and return whether all vertices are finished."""
    low, path, found_at, next_arc, waiting, counts = search
    start, time, depth, n_waiting, n_components = counts[0], counts[1], counts[2], counts[3], counts[4]
    for _ in range(STEPS_PER_TICK):
        found = -1
        if depth:
            top = np.uint64(depth - 1)
            v = path[top]
            arc, end, earliest = np.uint64(next_arc[top]), np.uint64(offsets[v + 1]), low[v]
            while arc < end and low[heads[arc]]:
                earliest = min(earliest, low[heads[arc]])
                arc += np.uint64(1)
            low[v] = earliest
            if arc < end:  # this arc is looked at again on the way back
                found, next_arc[top] = heads[arc], arc
            elif earliest < found_at[top]:
                waiting[n_waiting] = v
                n_waiting, depth = n_waiting + 1, depth - 1
            else:
                while n_waiting and low[waiting[n_waiting - 1]] >= earliest:
                    n_waiting -= 1
                    low[waiting[n_waiting]] = FINISHED + n_components
                low[v] = FINISHED + n_components
                n_components, depth = n_components + 1, depth - 1
        else:
            while start < len(low) and low[start]:
                start += 1
            if start == len(low):
                return True
            found = start
        if found >= 0:
            time += 1
            low[found] = found_at[depth] = time
            path[depth], next_arc[depth] = found, offsets[found]
            depth += 1
    counts[0], counts[1], counts[2], counts[3], counts[4] = start, time, depth, n_waiting, n_components
    return False
