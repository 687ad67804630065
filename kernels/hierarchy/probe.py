"""A tiny job whose results on a GPU are compared with the CPU's, before that GPU is first used.

It is a grid with a cutoff, in both types of lengths, with and without symmetry.
"""

from typing import Any

import numpy as np

from coresift.kernels.bfs.host import rows
from coresift.kernels.hardware import Hardware
from coresift.kernels.hierarchy import Terms, rounder, sweeper
from coresift.kernels.hierarchy.host import contraction, customization
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.sparse import COO

TOLERANCE = 1e-12


def results(hardware: Hardware) -> dict[str, Any]:
    n = 100
    rng = np.random.default_rng(0)
    grid = np.arange(n, dtype=np.uint32).reshape(10, 10)
    tails, heads = np.append(grid[1:], grid[:, 1:]), np.append(grid[:-1], grid[:, :-1])
    graph = rows.from_edges(n, tails, heads, directed=False).forward
    elimination = contraction.eliminate(graph, rng.permutation(grid.ravel()))
    counts = contraction.count_arcs(graph, elimination, n * n)
    assert counts is not None
    arcs = contraction.contract(graph, elimination, counts)

    found = {}
    for harmonic, lengths in [(False, rng.integers(1, 9, len(tails)) * 1.0), (True, 1 + 8 * rng.random(len(tails)))]:
        edges = COO(elimination.new_index[tails], elimination.new_index[heads], lengths)
        hierarchy = customization.customize(elimination.tree, arcs, edges, False, np.arange(1.0, n + 1), ONE_THREAD)
        loaded = sweeper((hierarchy, Terms(harmonic, 0.0, 30.0, rounder(1e6)[0], 0.0)), hardware)
        name = "inverses" if harmonic else "distances"
        found[f"sums of {name}"] = loaded.source_sums(grid.ravel()[::3].copy(), ONE_THREAD.tick).sum(axis=1)
        found[f"sums of {name} by pairs"] = loaded.pair_sums(0, n, ONE_THREAD.tick).sum(axis=1)
    return found
