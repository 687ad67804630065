"""A tiny job for the check of first use: searches that push and pull, through a hub, in two groups of sources."""

from typing import Any

import numpy as np

from coresift.kernels import bfs
from coresift.kernels.bfs.host import rows
from coresift.kernels.hardware import Hardware
from coresift.kernels.jobs import ONE_THREAD

TOLERANCE = 1e-12


def results(hardware: Hardware) -> dict[str, Any]:
    n, rng, tick = 150, np.random.default_rng(0), ONE_THREAD.tick
    tails, heads = rng.integers(n, size=(2, 500), dtype=np.uint32)
    tails[:150] = 0
    graph = rows.from_edges(n, tails, heads, directed=True)._replace(weight=rng.integers(1, 400, n, np.uint32))
    sources = np.arange(1100, dtype=np.uint32) % np.uint32(n)
    searcher = bfs.searcher(graph, hardware)
    measurer = bfs.measurer(bfs.Weighted(graph.forward, rng.random(len(graph.forward.targets))), hardware)
    return {
        "sums of hops": searcher.level_sums(sources, 2**30, tick),
        "sums of arrivals": searcher.arrival_sums(sources[:40], 2**30, tick),
        "sums of lengths": measurer.level_sums(sources[:20], tick),
    }
