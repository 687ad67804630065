"""Closeness by a contraction hierarchy, and within a cutoff by either method."""

import logging

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from tests.graphs import any_graphs, grid_edges, knotted_graphs, random_edges, with_lengths

METHODS = ["search", "hierarchy"]
LENGTHS = {
    "hops": lambda rng, m: None,
    "metres": lambda rng, m: rng.integers(0, 900, m),
    "micrometres": lambda rng, m: rng.integers(1, 10**9, m),
    "fractions": lambda rng, m: rng.lognormal(3, 1, m),
}


def streets(side, lengths="hops", directed=False):
    """A grid with gaps, so with dead ends, bridges and small components. If directed, a fifth of it is one-way."""
    rng = np.random.default_rng(0)
    edges = grid_edges(side, side)
    edges = edges[:, rng.random(edges.shape[1]) < 0.7]
    if directed:
        edges = np.hstack([edges, edges[::-1]])[:, rng.random(2 * edges.shape[1]) < 0.9]
    return cs.Graph.from_edges(*edges, LENGTHS[lengths](rng, edges.shape[1]), directed)


def measures(g, **options):
    return np.array([*cs.farness(g, **options), cs.harmonic(g, **options)])


def by_networkx(graph, weight, cutoff):
    found = [nx.single_source_dijkstra_path_length(graph, v, cutoff, weight).values() for v in graph]
    return np.array([(sum(own), len(own) - 1, sum(1 / d for d in own if d)) for own in found]).T


def swept(caplog, call):
    caplog.clear()
    with caplog.at_level(logging.INFO, "coresift"):
        call()
    return "sweeping a hierarchy" in caplog.text


@given(
    with_lengths(any_graphs() | knotted_graphs()),
    st.sampled_from([None, "length"]),
    st.sampled_from([None, None, 0, 1, 2.72, 1e6 + 0.01]),
    st.sampled_from(METHODS),
)
def test_networkx_agrees(graph, weight, cutoff, method):
    expected = by_networkx(graph, weight or (lambda *_: 1), cutoff and cutoff + 1e-9)
    options = {"weight": weight if graph.number_of_edges() else None, "cutoff": cutoff, "method": method}
    np.testing.assert_allclose(measures(graph, direction="out", **options), expected, 1e-13)
    some = list(graph)[::-3]
    np.testing.assert_allclose(measures(graph, vertices=some, direction="out", **options), expected[:, ::-3], 1e-13)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("lengths", LENGTHS)
@pytest.mark.parametrize("hops", [None, 7])
def test_both_methods_give_the_same(lengths, directed, hops):
    g = streets(30, lengths, directed)
    cutoff = hops and hops * (g.edges()[2].mean() if g.weighted else 1)
    expected = measures(g, cutoff=cutoff, method="search")
    assert (expected[1].max() < 500) == bool(hops)
    for compress in (None, False):
        found = measures(g, cutoff=cutoff, method="hierarchy", compress=compress)
        np.testing.assert_allclose(found, expected, 1e-13 if lengths == "fractions" else 0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("lengths", "cutoff"), [("hops", 3), ("hops", 9), ("metres", 2000), ("fractions", 99)])
def test_every_device_keeps_to_a_cutoff(device, lengths, cutoff, method):
    g = streets(9, lengths, directed=cutoff == 9)
    expected = by_networkx(g.to_networkx(), "weight", cutoff)
    np.testing.assert_allclose(
        measures(g, cutoff=cutoff, method=method, direction="out", device=device), expected, 1e-13
    )


@pytest.mark.parametrize("lengths", ["hops", "fractions"])
def test_threads_and_workers_change_no_bit(client, monkeypatch, lengths):
    monkeypatch.setattr("coresift.graph.phast.SECONDS_PER_ARC", 1e-6)  # so that there are many parts
    for g in (streets(40, lengths), streets(30, lengths, directed=True)):
        with cs.config(threads=1):
            expected = measures(g, method="hierarchy")
        with cs.config(threads=3):
            np.testing.assert_array_equal(measures(g, method="hierarchy"), expected)
        np.testing.assert_array_equal(measures(g, method="hierarchy", client=client), expected)
    np.testing.assert_array_equal(measures(g, cutoff=40, method="search", client=client), measures(g, cutoff=40))


@pytest.mark.parametrize("directed", [False, True])
def test_lengths_of_very_different_scales(directed):
    rng = np.random.default_rng(0)
    edges = np.hstack([grid_edges(20, 20), grid_edges(3, 3) + 400, grid_edges(20, 20)[::-1]])
    lengths = 10.0 ** rng.choice([-90, -20, 0, 20, 90], edges.shape[1]) * (1 + rng.random(edges.shape[1]))
    g = cs.Graph.from_edges(*edges, np.where(edges[0] < 400, lengths, 1e-50), directed)
    np.testing.assert_allclose(measures(g, method="hierarchy"), measures(g, method="search"), 1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_a_path_as_long_as_the_cutoff_counts_despite_rounding(method):
    g = cs.Graph.from_edges([0, 1], [1, 2], [0.1, 0.2])
    assert cs.farness(g, cutoff=0.3, method=method).reached.tolist() == [2, 2, 2]
    assert cs.farness(g, cutoff=0.29999, method=method).reached.tolist() == [1, 2, 1]


@pytest.mark.parametrize(("lengths", "cutoff"), [("hops", 8), ("metres", 3000)])
def test_samples_and_sums_over_some_keep_to_a_cutoff(lengths, cutoff):
    g = streets(20, lengths)
    np.testing.assert_allclose(cs.harmonic(g, sources=g.labels, cutoff=cutoff), cs.harmonic(g, cutoff=cutoff), 1e-13)
    estimate = cs.closeness(g, samples=g.n_vertices - 2, cutoff=cutoff)
    np.testing.assert_allclose(estimate, cs.closeness(g, cutoff=cutoff), 0.05)


def test_the_estimate_picks_a_hierarchy_only_where_it_gains(caplog):
    town = streets(70, "metres")
    assert swept(caplog, lambda: cs.closeness(town))
    assert swept(caplog, lambda: cs.closeness(streets(160)))
    assert not swept(caplog, lambda: cs.closeness(town, town.labels[:50]))
    assert not swept(caplog, lambda: cs.closeness(town, cutoff=900))
    edges = random_edges(2000, 10_000)
    assert not swept(caplog, lambda: cs.closeness(cs.Graph.from_edges(*edges, 1.0 + edges[0])))
    assert "no small separators" in caplog.text


@pytest.mark.parametrize(("lengths", "directed"), [("hops", False), ("metres", False), ("metres", True)])
def test_the_best_vertices_come_from_one_hierarchy(caplog, monkeypatch, lengths, directed):
    monkeypatch.setattr("coresift.graph.leaders.MIN_BUDGET_PASSES", 1)
    g = streets(160, lengths, directed)
    scores = cs.closeness(g)
    with caplog.at_level(logging.INFO, "coresift"):
        labels, best = cs.top_closeness(g, 5)
    assert caplog.text.count("sweeping a hierarchy") == 1
    np.testing.assert_array_equal(labels, g.labels[np.argsort(-scores, kind="stable")[:5]])
    np.testing.assert_array_equal(best, np.sort(scores)[:-6:-1])


def test_a_hierarchy_that_does_not_fit_is_refused_or_passed_over(caplog):
    g = cs.Graph.from_edges(*random_edges(2000, 10_000))
    with cs.config(memory_limit="10MB"), pytest.raises(MemoryError, match="method='search'"):
        cs.farness(g, method="hierarchy")
    town = streets(70, "metres")
    with cs.config(memory_limit="4MB"):
        assert not swept(caplog, lambda: cs.farness(town))


@pytest.mark.parametrize("call", [cs.farness, cs.closeness, cs.harmonic])
def test_bad_options_are_named(call):
    g = streets(4)
    for cutoff, error in [(-1, ValueError), (np.nan, ValueError), ("5", TypeError), (True, TypeError)]:
        with pytest.raises(error, match="cutoff must"):
            call(g, cutoff=cutoff)
    with pytest.raises(ValueError, match="method must"):
        call(g, method="fast")
