"""Weak components by Rem's union-find with splicing (Patwary, Blair and Manne, SEA 2010).

Invariant: no parent has a higher number than its child. So a tree's root is its lowest vertex.
"""

from collections.abc import Iterable

import numpy as np

from coresift.kernels.edges import Arcs
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import kernel
from coresift.kernels.types import Vertices


@kernel
def _unite(tails: Vertices, heads: Vertices, parents: Vertices) -> None:
    for arc in range(len(tails)):
        u, v = tails[arc], heads[arc]
        while parents[u] != parents[v]:
            if parents[u] < parents[v]:
                u, v = v, u
            parent = parents[u]
            parents[u] = parents[v]
            if parent == u:  # it was a root, and the trees are joined
                break
            u = parent


@kernel
def _flatten(parents: Vertices) -> None:
    """Point each vertex at its root. One pass will do, since its parent comes before it."""
    for v in range(len(parents)):
        parents[v] = parents[parents[v]]


def component_roots(hardware: Hardware, n: int, runs: Iterable[Arcs], thread_pool: ThreadPool) -> Vertices:
    parents = np.arange(n, dtype=np.uint32)
    for run in runs:
        _unite(run.tails, run.heads, parents)
        thread_pool.tick(0)
    _flatten(parents)
    return parents
