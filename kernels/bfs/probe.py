"""A tiny job whose results on a GPU are compared with the CPU's, before that GPU is first used.

It has levels that push and levels that pull, a hub, and two groups of sources.
"""

from typing import Any

import numpy as np

from coresift.kernels import bfs
from coresift.kernels.bfs.host import rows
from coresift.kernels.hardware import Hardware
from coresift.kernels.jobs import ONE_THREAD

TOLERANCE = 1e-12


def results(hardware: Hardware) -> dict[str, Any]:
    n = 150
    rng = np.random.default_rng(0)
    tails, heads = rng.integers(n, size=(2, 500), dtype=np.uint32)
    tails[:150] = 0  # the hub
    graph = rows.from_edges(n, tails, heads, directed=True)._replace(weight=rng.integers(1, 400, n, np.uint32))
    sources = np.arange(1100, dtype=np.uint32) % np.uint32(n)
    searcher = bfs.searcher(graph, hardware)
    leafy_searcher = bfs.searcher(bfs.LeafyGraph(graph, graph.weight % np.uint32(3)), hardware)
    lengths = rng.random(len(graph.forward.targets))
    length_searcher = bfs.length_searcher(bfs.LengthGraph(graph.forward, lengths), hardware)
    tick = ONE_THREAD.tick
    hops = bfs.LengthGraph(graph.forward, lengths[:0]), bfs.LengthGraph(graph.backward, lengths[:0])
    paths = bfs.path_counter(bfs.PathGraph(*hops, graph.weight, np.ones(n), scores_arcs=False), hardware)
    return {
        "dependencies": paths.dependencies(sources[:40], 2**50, tick) @ [1, 2.0**-50],
        "sums of hops": searcher.level_sums(sources, 2**30, tick),
        "sums with leaves": leafy_searcher.level_sums(sources[:40], 2**30, tick),
        "sums of arrivals": searcher.arrival_sums(sources[:40], 2**30, tick),
        "sums of lengths": length_searcher.level_sums(sources[:20], tick),
    }
