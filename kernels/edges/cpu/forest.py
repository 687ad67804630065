"""Weak components by Rem's union-find with splicing (Patwary, Blair and Manne, SEA 2010).

No parent is above its child.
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
            above, parents[u] = parents[u], parents[v]
            if above == u:
                break
            u = above


@kernel
def _flatten(parents: Vertices) -> None:
    for v in range(len(parents)):
        parents[v] = parents[parents[v]]


def roots(hardware: Hardware, n: int, runs: Iterable[Arcs], thread_pool: ThreadPool) -> Vertices:
    parents = np.arange(n, dtype=np.uint32)
    for run in runs:
        _unite(run.tails, run.heads, parents)
        thread_pool.tick(0)
    _flatten(parents)
    return parents
