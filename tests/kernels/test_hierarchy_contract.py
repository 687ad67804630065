"""Both backends of the hierarchy against SciPy's distances, and the order that the host builds it in."""

import numpy as np
import pytest
import scipy.sparse.csgraph

from coresift.kernels.bfs.host import rows
from coresift.kernels.hierarchy import BATCH, WHOLE, Terms, rounder, sweeper
from coresift.kernels.hierarchy.host import contraction, customization, dissection
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.sparse import COO
from tests.graphs import grid_edges

UNIT = 2**52


def eliminated(n, edges):
    graph = rows.from_edges(n, *edges.astype(np.uint32), False).forward
    elimination = contraction.eliminate(graph, dissection.elimination_order(graph, False, ONE_THREAD))
    return graph, elimination, contraction.count_arcs(graph, elimination, n * n)


def built(directed, scale):
    """Return a hierarchy of two grids and some lone vertices, and its distances."""
    rng, n = np.random.default_rng(0), 290
    edges = np.hstack([grid_edges(15, 17), 255 + grid_edges(5, 6)])
    if directed:
        edges = np.hstack([edges, edges[::-1]])[:, rng.random(2 * edges.shape[1]) < 0.8]
    graph, elimination, counts = eliminated(n, edges)
    tails, heads = elimination.new_index[edges]
    lengths = rng.integers(1, 9, len(tails)) * float(scale)
    arcs, weight = contraction.contract(graph, elimination, counts), rng.integers(1, 4, n).astype(float)
    hierarchy = customization.customize(
        elimination.tree, arcs, COO(tails, heads, lengths), directed, weight, ONE_THREAD
    )
    matrix = scipy.sparse.csr_array((lengths, (tails.astype(np.int32), heads.astype(np.int32))), (n, n))
    return hierarchy, scipy.sparse.csgraph.dijkstra(matrix, directed)


@pytest.mark.parametrize(("directed", "scale", "cutoff"), [(False, 1, 1e300), (False, 2**24 + 1, 3e8), (True, 1, 25)])
@pytest.mark.parametrize("harmonic", [False, True])
def test_sums_are_exact(hardware, monkeypatch, directed, scale, cutoff, harmonic):
    monkeypatch.setattr("coresift.kernels.hierarchy.cuda.ARCS_PER_LAUNCH", 500)
    hierarchy, distances = built(directed, scale)
    assert hierarchy.upward.values.dtype == (np.float32 if scale == 1 else np.float64)
    is_near = (distances > 0) & (distances <= cutoff)
    near, weight = np.where(is_near, distances, 1).astype(np.int64), hierarchy.weight.astype(np.int64)
    expected = (UNIT // near if harmonic else near) * is_near @ weight + (0 if harmonic else is_near @ weight)

    coarse, _ = rounder((UNIT if harmonic else hierarchy.longest) * weight.sum())
    loaded = sweeper((hierarchy, Terms(harmonic, float(UNIT), float(cutoff), coarse, 0.0)), hardware)
    ticks, sources = [], np.arange(0, hierarchy.n, 7, dtype=np.uint32)
    found = loaded.source_sums(sources, ticks.append).astype(np.int64)
    np.testing.assert_array_equal(found.sum(axis=1), expected[sources])
    assert harmonic or np.array_equal(found[:, WHOLE], (is_near @ weight)[sources])
    assert sum(ticks) == len(sources)
    if not directed:
        found = loaded.pair_sums(BATCH, hierarchy.n, ONE_THREAD.tick)
        found[:BATCH] += loaded.pair_sums(0, BATCH, ONE_THREAD.tick)
        np.testing.assert_array_equal(found.astype(np.int64).sum(axis=1), expected)


def test_a_grid_and_a_path_get_low_trees_and_few_shortcuts():
    _, elimination, counts = eliminated(64 * 64, grid_edges(64, 64))
    assert elimination.tree.depth.max() < 3.5 * 64  # cutting along the axes gives 3 × 64
    assert counts.mean() < 31 / 4 * 3  # George's bound is twice this
    _, elimination, counts = eliminated(4096, grid_edges(1, 4096))
    assert elimination.tree.depth.max() <= 13
    assert counts.max() == 2
