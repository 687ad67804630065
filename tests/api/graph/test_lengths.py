"""Weighted distances, sums over some others, and estimates from samples."""

import math

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from tests.graphs import any_graphs, grid_edges, random_edges, random_graph, with_lengths


def weighted(edges, directed=False):
    return cs.Graph.from_edges(*edges, np.random.default_rng(0).lognormal(0, 2, edges.shape[1]), directed)


@given(with_lengths(any_graphs()), st.sampled_from(["in", "out"]), st.sets(st.integers(0, 24)))
def test_networkx_agrees(graph, direction, others):
    g, others = cs.Graph.from_networkx(graph, weight="length"), others & set(graph)
    inward = graph.reverse() if direction == "out" and graph.is_directed() else graph
    np.testing.assert_allclose(
        cs.closeness(g, direction=direction), list(nx.closeness_centrality(inward, distance="length").values()), 1e-13
    )
    for given_, distance in [(g, "length"), (graph, None)]:
        for sources in (None, others):
            expected = nx.harmonic_centrality(inward, distance=distance, sources=sources)
            found = cs.harmonic(given_, direction=direction, sources=sources)
            np.testing.assert_allclose(found, [expected[v] for v in graph], 1e-13)


@pytest.mark.parametrize("directed", [False, True])
def test_every_device_gives_the_cpus_sums(device, directed):
    g = weighted(random_edges(90, 200), directed)
    for call in (cs.farness, cs.harmonic, lambda g, **place: cs.closeness(g, samples=40, **place)):
        np.testing.assert_allclose(call(g, device=device), call(g, device="cpu"), 1e-15)
    np.testing.assert_allclose(
        cs.closeness(g, samples=9, device=device), cs.closeness(g, samples=9, device="cpu"), 1e-15
    )
    hops = random_graph(90, 200, directed)
    np.testing.assert_array_equal(
        cs.closeness(hops, samples=40, device=device), cs.closeness(hops, samples=40, device="cpu")
    )


def test_threads_and_workers_change_no_bit(client):
    g = weighted(grid_edges(40, 30))
    for call in (cs.farness, lambda g, **place: cs.closeness(g, samples=300, **place)):
        with cs.config(threads=1):
            alone = call(g)
        with cs.config(threads=3):
            np.testing.assert_array_equal(call(g), alone)
        np.testing.assert_array_equal(call(g, client=client), alone)


def test_equal_vertices_tie_exactly():
    ring = cs.Graph.from_edges(range(300), np.arange(1, 301) % 300, np.full(300, 0.1))
    assert len(set(cs.closeness(ring))) == 1
    assert cs.closeness(ring, [7]) == cs.closeness(ring)[7]


def test_unit_weights_change_nothing():
    plain, unit = (cs.Graph.from_edges([0, 1], [1, 2], weights, directed=True) for weights in (None, [1, 1]))
    assert cs.closeness(unit).tolist() == [0, 1 / 2, 2 / 3]
    for direction in ("in", "out"):
        for measure in (cs.farness, cs.closeness, cs.harmonic):
            np.testing.assert_array_equal(measure(unit, direction=direction), measure(plain, direction=direction))
    assert cs.farness(unit).total.dtype == np.float64


@pytest.mark.parametrize(
    ("length", "message"), [(-1, "must not be negative"), (np.nan, "has nan"), (1e200, "between"), (1e-200, "between")]
)
def test_bad_lengths_are_refused(length, message):
    with pytest.raises(ValueError, match=message):
        cs.harmonic(cs.Graph.from_edges(["a", "b"], ["b", "c"], [2, length]))


@pytest.mark.parametrize(
    "g", [cs.Graph.from_edges(*grid_edges(60, 30)), weighted(grid_edges(60, 30))], ids=["hops", "lengths"]
)
def test_samples_keep_their_stated_error_and_have_no_bias(g):
    exact, samples = 1 / cs.closeness(g), 200
    longest = exact.max()  # below the diameter, so this asks for more than is promised
    errors = np.array([1 / cs.closeness(g, samples=samples, random_state=seed) - exact for seed in range(30)])
    assert 0 < np.abs(errors).max() <= longest * math.sqrt(math.log(2 * g.n_vertices / 0.01) / (2 * samples))
    assert np.abs(errors.mean(axis=0) / exact).max() < 0.03


@pytest.mark.parametrize("directed", [False, True])
def test_small_components_are_exact_under_sampling(directed):
    g = cs.Graph.from_edges(*np.hstack([random_edges(2000, 5000), [[-1, -2, -4], [-2, -3, -5]]]), directed=directed)
    exact, estimate = cs.closeness(g), cs.closeness(g, samples=1100)
    np.testing.assert_array_equal(estimate[:5], exact[:5])
    assert 0 < np.abs(estimate - exact).max() < 0.03 * exact.max()
    np.testing.assert_array_equal(cs.closeness(g, [9, -1], samples=1100), estimate[np.searchsorted(g.labels, [9, -1])])
    np.testing.assert_array_equal(cs.closeness(g, [9, -1], samples=10**30), cs.closeness(g, [9, -1]))
