"""Runs each kernel on one small graph, so that a GPU's results can be compared with the CPU's at its first use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.edges import NO_WEIGHTS, Arcs, Overlap, PageRankInputs, Pivots, Queries, Walks, get_backend
from coresift.kernels.edges.host.arcs import add_degrees, zero_degrees
from coresift.kernels.hardware import Hardware
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.rankings import NO_ITEM, decode_keys
from coresift.kernels.sparse import CSR, CSRBlock
from coresift.kernels.types import F64Array

TOLERANCE = 1e-12


def results(hardware: Hardware) -> dict[str, NDArray[Any]]:
    """Return each kernel's result, under the name by which a mismatch is reported."""
    backend = get_backend(hardware)
    rng = np.random.default_rng(0)
    n = 60
    tails, heads = (ends.astype(np.uint32) for ends in np.nonzero(np.triu(rng.random((n, n)) < 0.2, 1)))
    arcs = Arcs(tails, heads, NO_WEIGHTS)
    degrees = np.bincount(tails, minlength=n)
    block = CSRBlock(0, CSR(np.append(0, np.cumsum(degrees)), heads, NO_WEIGHTS))

    uniform = np.array([1 / n])
    inputs = PageRankInputs(0, False, degrees.astype(np.float64), uniform, uniform, uniform)
    pagerank = backend.pagerank_state(hardware, n, inputs)
    pagerank.hold([arcs.run(0, 200)])
    pagerank.step([arcs.run(200, arcs.size)], 0.85, pagerank.dangling_rank, 0.0, ONE_THREAD)

    triangles = backend.triangle_counter(hardware, n)
    triangles.hold(block)
    triangles.count(block, ONE_THREAD)

    best = np.full((n, 3), NO_ITEM)
    matcher = backend.matcher(
        hardware, Pivots(block.rows, 0, n, NO_WEIGHTS, 1 / np.arange(9, 9 + n), Overlap(6, 2, 3.0))
    )
    matcher.offer(Queries(block.rows, np.ones(n), block.rows), best, ONE_THREAD)

    messages = hardware.upload(rng.random((600, 1)))
    return {
        "PageRank": pagerank.ranks(newest=True),
        "sums of weights": _strengths(hardware, rng),
        "components": backend.component_roots(hardware, n, [arcs.run(0, 50)], ONE_THREAD),
        "triangles": triangles.totals(),
        "the best matches": decode_keys(best)[0],
        "sums of messages": backend.reduce_segments(hardware, messages, np.array([0, 1, 10, 600]), "sum", ONE_THREAD),
        "random walks": _visits(hardware, block),
    }


def _strengths(hardware: Hardware, rng: np.random.Generator) -> F64Array:
    """Add up the weights at each vertex of an undirected graph. A GPU sorts its arcs in several passes and tiles."""
    n, size = 300, 1100
    edges = Arcs(
        rng.integers(n, size=size, dtype=np.uint32), rng.integers(n, size=size, dtype=np.uint32), rng.random(size)
    )
    if graph := get_backend(hardware).sorted_graph(hardware, n, edges, directed=False):
        return graph.strengths
    degrees = zero_degrees(n)
    add_degrees(edges, False, degrees)
    return degrees.strengths


def _visits(hardware: Hardware, block: CSRBlock) -> NDArray[Any]:
    """Take 8 walks of two steps from each of two users."""
    users = np.arange(2, dtype=np.uint32)
    walks = Walks(
        users=hardware.upload(users),
        bounds=hardware.upload(np.array([0, 8, 16, 16])),
        at=hardware.upload(users.repeat(8).reshape(2, 8)),
        steps=hardware.upload(np.zeros((2, 8), np.uint16)),
        visits=hardware.upload(np.zeros((2, 16), np.uint32)),
        seed=np.uint64(1),
    )
    get_backend(hardware).advance_walks(hardware, walks, block, ONE_THREAD)
    return hardware.download(walks.visits)
