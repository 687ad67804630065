"""Both backends of the batched BFS, against a plain search from one source at a time."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coresift.kernels import bfs
from coresift.kernels.bfs.host import rows
from tests import oracles
from tests.graphs import grid_edges, random_edges

UNIT = 1 << 31


class Case:
    def __init__(self, n, edges, directed=False, weight=None):
        self.n, self.directed = n, directed
        self.source, self.target = np.array(edges, np.uint32).reshape(2, -1)
        self.weight = np.ones(n, np.uint32) if weight is None else np.array(weight, np.uint32)
        self.graph = rows.from_edges(n, self.source, self.target, directed)._replace(weight=self.weight)

    def check(self, searcher, starts=None):
        starts = np.array(range(self.n) if starts is None else starts, np.uint32)
        ticks = []
        found = searcher.level_sums(starts, UNIT, ticks.append)
        expected = oracles.level_sums(self.n, self.source, self.target, self.directed, self.weight, starts, UNIT)
        np.testing.assert_array_equal(found, expected, strict=True)
        assert sum(ticks) == len(starts)

    def check_on(self, hardware, starts=None):
        self.check(bfs.searcher(self.graph, hardware), starts)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("n", [1, 2, 31, 33, 64, 65, 513, 1025])
def test_awkward_sizes(hardware, n, directed):
    Case(n, random_edges(n, 2 * n, seed=n), directed).check_on(hardware)


@pytest.mark.parametrize("count", [0, 1, 31, 33, 512, 513, 1024, 1025, 2049])
def test_any_number_of_sources_with_repeats(hardware, count):
    Case(150, random_edges(150, 260)).check_on(hardware, np.random.default_rng(count).integers(0, 150, count))


def test_no_edges(hardware):
    Case(70, [[], []]).check_on(hardware)


@pytest.mark.parametrize("directed", [False, True])
def test_deep_graph(hardware, directed):
    Case(600, grid_edges(150, 4), directed).check_on(hardware, [*range(40), 300, 599])


def test_dense_graph(hardware):
    Case(130, random_edges(130, 9000), directed=True).check_on(hardware)


@pytest.mark.parametrize("degree", [31, 32, 33, 63, 64, 65, 129, 1500])
@pytest.mark.parametrize("starts", [None, [1]], ids=["all", "one"])
def test_hubs(hardware, degree, starts):
    spokes = np.arange(1, degree + 1)
    edges = np.hstack([[0 * spokes, spokes], [spokes[::3], 0 * spokes[::3] + degree + 1]])
    Case(degree + 2, edges).check_on(hardware, starts)


def test_a_hub_pushes_in_a_graph_too_large_to_pull(hardware):
    spokes = np.arange(1, 200)
    edges = np.hstack([[0 * spokes, spokes * 7], random_edges(1500, 1500)])
    Case(1500, edges, directed=True).check_on(hardware, [0, 7])


@pytest.mark.parametrize("weights", [[1, 2, 3], [254, 255, 256, 257], [1, 1, 1, 2**22 - 1], [127]])
def test_weights(hardware, weights):
    Case(300, random_edges(300, 900), weight=np.random.default_rng(0).choice(weights, 300)).check_on(hardware)


def test_weights_that_sum_to_the_limit(hardware):
    Case(3, [[0, 0], [1, 2]], weight=[1, 2**30, 2**30 - 2]).check_on(hardware)


def test_rows_with_gaps_and_in_any_order(hardware):
    case = Case(90, random_edges(90, 200))
    begin, end, targets = case.graph.forward
    spread = np.full(90 * 40, 2**32 - 1, np.uint32)
    moved = np.arange(90, dtype=np.uint64)[::-1] * np.uint64(40)
    for v in range(90):
        spread[moved[v] : moved[v] + end[v] - begin[v]] = targets[begin[v] : end[v]]
    gapped = bfs.MutableCSR(moved, moved + end - begin, spread)
    case.check(bfs.searcher(bfs.Adjacency(gapped, gapped, case.weight), hardware))


def test_a_searcher_serves_calls_of_any_size_from_several_threads(hardware):
    case = Case(200, random_edges(200, 280))
    searcher = bfs.searcher(case.graph, hardware)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda count: case.check(searcher, np.arange(count) * 7 % 200), [5, 1100, 200, 1, 600]))


def test_a_searcher_is_sound_after_an_interrupted_call(hardware, monkeypatch):
    monkeypatch.setattr("coresift.kernels.bfs.cpu.ARCS_PER_RETURN", 1)
    case = Case(120, grid_edges(60, 2))
    searcher = bfs.searcher(case.graph, hardware)

    def interrupt(finished):
        assert finished == 0
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        searcher.level_sums(np.arange(9, dtype=np.uint32), UNIT, interrupt)
    case.check(searcher, [100, 3])


@settings(max_examples=25)
@given(st.integers(1, 140), st.floats(0, 4), st.booleans(), st.integers(0, 2**32))
def test_random_graphs(hardware, n, density, directed, seed):
    rng = np.random.default_rng(seed)
    case = Case(n, random_edges(n, int(density * n), seed), directed, rng.geometric(0.4, n))
    case.check_on(hardware, rng.integers(0, n, rng.integers(1, 2 * n + 1)))
