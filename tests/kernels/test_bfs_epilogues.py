"""The other sums of both BFS backends, and their searches with lengths, against plain distances."""

import numpy as np
import pytest
import scipy.sparse.csgraph

from coresift.kernels import bfs
from coresift.kernels.bfs import EdgeSide, LengthGraph, cuda
from coresift.kernels.bfs.host.mutable import MutableGraph
from coresift.kernels.gpu import Gpu
from coresift.kernels.sparse import MutableCSR
from tests import oracles
from tests.graphs import grid_edges, random_edges
from tests.kernels.test_bfs_contract import UNIT, Case


def quiet(_):
    pass


def apart(case):
    """All distances, with −1 for none."""
    return np.array([oracles.distances(case.n, case.source, case.target, case.directed, v) for v in range(case.n)])


def terms(distances):
    return np.array(
        [distances > 0, np.maximum(distances, 0), np.where(distances > 0, UNIT // np.maximum(distances, 1), 0)]
    )


@pytest.mark.parametrize("count", [0, 1, 33, 513, 1025])
def test_arrivals_by_definition(hardware, count):
    case, sources = Case(70, random_edges(70, 130), True), np.random.default_rng(0).integers(70, size=count, dtype="u4")
    found = bfs.searcher(case.graph, hardware).arrival_sums(sources, UNIT, quiet)
    np.testing.assert_array_equal(found, terms(apart(case)[sources]).sum(axis=1))


@pytest.mark.parametrize(("count", "cutoff"), [(1, np.inf), (1025, np.inf), (70, 0), (70, 3)])
def test_leaves_count_as_vertices(hardware, count, cutoff):
    rng, edges = np.random.default_rng(0), random_edges(70, 130)
    weight, leaves = rng.choice([1, 3], 70).astype("u4"), rng.choice([0, 0, 1, 200, 70_000], 70).astype("u4")
    sources = rng.integers(70, size=count, dtype="u4")
    distances = apart(Case(140, np.hstack([edges, [range(70), range(70, 140)]]), True))[sources]
    distances[distances > cutoff] = -1
    from_leaf = terms(np.where(distances > 0, distances + 1, 0))[bfs.HARMONIC :]
    searcher = bfs.searcher(bfs.LeafyGraph(Case(70, edges, True, weight).graph, leaves), hardware, cutoff)
    expected = np.vstack([terms(distances), from_leaf]) @ np.append(weight, leaves)
    np.testing.assert_array_equal(searcher.level_sums(sources, UNIT, quiet), expected)


@pytest.mark.parametrize("common", [[5], range(0, 70, 2)])
def test_common_sources_by_definition(hardware, common):
    case, sources = Case(70, random_edges(70, 100), True), np.arange(70, dtype=np.uint32)
    distances = np.where(apart(case) < 0, 99, apart(case))
    nearest = np.minimum(distances, distances[common].min(axis=0))
    found = bfs.searcher(case.graph, hardware).level_sums(sources, UNIT, quiet, np.array(common, np.uint32))
    np.testing.assert_array_equal(found, terms(np.where(nearest == 99, -1, nearest)).sum(axis=2))


@pytest.mark.parametrize(("n", "size"), [(40, 1), (40, 33), (530, 513), (1100, 1025)])
def test_shortcuts_by_definition(hardware, n, size):
    check_shortcuts(hardware, n, size, quiet)


@pytest.mark.parametrize(("pairs", "slices"), [(1, range(20, 21)), (300, range(3, 10))])
def test_pairs_that_never_meet_are_credited_in_slices_with_ticks_between(shim, monkeypatch, pairs, slices):
    whole, sliced = [], []
    check_shortcuts(Gpu(), 40, 33, whole.append)
    monkeypatch.setattr(cuda, "MAX_UNREACHED_PAIRS", pairs)
    check_shortcuts(Gpu(), 40, 33, sliced.append)
    assert len(sliced) - len(whole) + 1 in slices


def check_shortcuts(hardware, n, size, tick):
    case, rng = Case(n, random_edges(n, 3 * n // 2), True), np.random.default_rng(0)

    def side(size):
        bounds = np.append(0, np.cumsum(rng.choice([1, 1, 1, 3], size)))
        return EdgeSide(
            rng.permutation(n)[:size].astype("u4"), rng.integers(4, size=size), bounds, rng.integers(1, 9, bounds[-1])
        )

    sides = side(size), side(20)
    (a, a_further), (b, b_further) = (
        (owners := np.repeat(np.arange(len(s.depths)), np.diff(s.bounds)), np.arange(len(owners)) - s.bounds[owners])
        for s in sides
    )
    before, further = apart(case)[np.ix_(sides[0].vertices[a], sides[1].vertices[b])], a_further[:, None] + b_further
    through = sides[0].depths[a][:, None] + 1 + sides[1].depths[b]
    changes = (terms(through + further) - terms(np.where(before < 0, -1, before + further))) * (
        (before < 0) | (through < before)
    )
    found = bfs.searcher(case.graph, hardware).shortcuts(*sides, UNIT, tick)
    np.testing.assert_array_equal(found[0].T, changes @ sides[1].counts)
    np.testing.assert_array_equal(found[1].T, sides[0].counts @ changes)


@pytest.mark.parametrize("directed", [False, True])
def test_rows_that_change_in_place(hardware, directed):
    edges = {(0, v) for v in range(1, 67)} | {(v, v + 1) for v in range(100, 700)}
    mutable = MutableGraph(Case(702, list(zip(*edges, strict=True)), directed).graph)
    searcher, graph = bfs.searcher(mutable.graph, hardware), mutable.graph
    for changed in [{(0, v) for v in range(1, 9)}, {(80, 701), (3, 80)}, {(90, v) for v in range(630, 700)}]:
        for u, v in changed:
            mutable.set(u, v, (u, v) not in edges)
        assert mutable.graph is graph
        searcher.refresh(np.unique(list(changed)).astype(np.uint32))
        edges ^= changed
        Case(702, list(zip(*edges, strict=True)), directed).check(searcher, [0, 3, 90] if len(changed) > 2 else [3])


def check_lengths(hardware, n, edges, lengths, sources):
    turn, offsets = np.argsort(edges[0]), np.append(0, np.cumsum(np.bincount(edges[0], minlength=n))).astype(np.uint64)
    length_searcher = bfs.length_searcher(
        LengthGraph(MutableCSR(offsets[:-1], offsets[1:], edges[1][turn].astype("u4")), lengths[turn]), hardware
    )
    matrix, sources, ticks = np.full((n, n), np.inf), np.array(sources, np.uint32), []
    np.minimum.at(matrix, tuple(edges), lengths)
    distances = scipy.sparse.csgraph.dijkstra(scipy.sparse.csgraph.csgraph_from_dense(matrix, np.inf))[sources]
    finite, others = np.where(np.isinf(distances), 0, distances), np.arange(n) != sources[:, None]
    expected = np.array(
        [np.isfinite(distances) & others, finite, np.divide(1, finite, out=0 * finite, where=finite > 0)]
    )
    np.testing.assert_allclose(length_searcher.level_sums(sources, ticks.append), expected.sum(axis=2), 1e-14)
    np.testing.assert_allclose(length_searcher.arrival_sums(sources, quiet), expected.sum(axis=1), 1e-14)
    assert sum(ticks) == len(sources)


@pytest.mark.parametrize(("n", "count"), [(1, 1), (2, 0), (31, 33), (33, 31), (70, 65)])
def test_lengths_at_awkward_sizes(hardware, n, count):
    rng = np.random.default_rng(n)
    check_lengths(
        hardware,
        n,
        random_edges(n, 3 * n),
        rng.lognormal(0, 3, 3 * n) * (rng.random(3 * n) < 0.9),
        rng.integers(n, size=count),
    )


def test_lengths_on_hubs_and_deep_paths(hardware):
    edges = np.hstack([grid_edges(60, 2)[::-1], [np.zeros(70, int), np.arange(50, 120)], [[0], [0]]])
    check_lengths(hardware, 120, edges, np.append(np.full(edges.shape[1] - 71, 0.1), np.arange(71.0) ** 2), [0, 1, 5])


@pytest.mark.parametrize("arcs", [10, 10_000])
def test_the_window_ignores_huge_lengths_and_zeros(arcs):
    lengths = np.concatenate([[1e9], np.zeros(2 * arcs), np.full(arcs, 3.0)])
    assert cuda.lengths._window(lengths) == 3 * cuda.lengths.WINDOW
    assert cuda.lengths._window(0 * lengths) == 0


def test_lengths_in_narrow_batches_when_memory_that_looked_free_is_gone(make_shim):
    shim = make_shim(memory=10**6, hidden=980_000)
    check_lengths(Gpu(), 40, random_edges(40, 90), np.arange(90.0), range(40))
    assert shim.launches["seed"] == 4
