"""A tiny job for the check of first use: each pass over the edges of one small graph."""

from typing import Any

import numpy as np

from coresift.kernels.edges import NO_WEIGHTS, Arcs, Pivots, Queries, Surfing, Walks, get_backend
from coresift.kernels.hardware import Hardware
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.rankings import NO_ITEM, decoded
from coresift.kernels.sparse import CSR, CSRBlock

TOLERANCE = 1e-12


def results(hardware: Hardware) -> dict[str, Any]:
    n, backend, rng = 60, get_backend(hardware), np.random.default_rng(0)
    tails, heads = (ends.astype(np.uint32) for ends in np.nonzero(np.triu(rng.random((n, n)) < 0.2, 1)))
    arcs, degrees = Arcs(tails, heads, NO_WEIGHTS), np.bincount(tails, minlength=n)
    lists = CSRBlock(0, CSR(np.append(0, np.cumsum(degrees)), heads, NO_WEIGHTS))

    even = np.array([1 / n])
    pagerank = backend.surfer(hardware, n, Surfing(0, False, degrees.astype(np.float64), even, even, even))
    pagerank.step([arcs], 0.85, pagerank.lost, 0.0, ONE_THREAD)

    triangles = backend.closer(hardware, n)
    triangles.hold(lists)
    triangles.close(lists, ONE_THREAD)

    best = np.full((n, 3), NO_ITEM)
    matcher = backend.matcher(hardware, Pivots(lists.rows, 0, n, NO_WEIGHTS))
    matcher.offer(Queries(lists.rows, np.ones(n), lists.rows), best, ONE_THREAD)

    messages = hardware.upload(rng.random((600, 1)))
    return {
        "PageRank": pagerank.ranks(True),
        "components": backend.roots(hardware, n, [arcs.run(0, 50)], ONE_THREAD),
        "triangles": triangles.counts(),
        "the best matches": decoded(best)[0],
        "sums of messages": backend.reduced(hardware, messages, np.array([0, 1, 10, 600]), "sum", ONE_THREAD),
        "random walks": _visits(hardware, lists),
    }


def _visits(hardware: Hardware, lists: CSRBlock) -> Any:
    """Take 8 walks of two steps from each of two users."""
    users, bounds = np.arange(2, dtype=np.uint32), np.array([0, 8, 16, 16])
    state = users, bounds, users.repeat(8).reshape(2, 8), np.zeros((2, 8), np.uint16), np.zeros((2, 16), np.uint32)
    walks = Walks._make([*map(hardware.upload, state), np.uint64(1)])
    get_backend(hardware).advance(hardware, walks, lists, ONE_THREAD)
    return hardware.download(walks.visits)
