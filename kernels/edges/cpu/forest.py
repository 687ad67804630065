"""Weak components by Rem's union-find with splicing (Patwary, Blair and Manne, SEA 2010).

No parent is above its child.
"""

from collections.abc import Iterable

import numpy as np

from coresift.kernels.bfs import Vertices
from coresift.kernels.edges import Arcs
from coresift.kernels.hardware import Crew, Hardware
from coresift.kernels.jit import kernel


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


def roots(hardware: Hardware, n: int, runs: Iterable[Arcs], crew: Crew) -> Vertices:
    parents = np.arange(n, dtype=np.uint32)
    for run in runs:
        _unite(run.tails, run.heads, parents)
        crew.tick(0)
    _flatten(parents)
    return parents
